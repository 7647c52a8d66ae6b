"""Spread the independent runs of a study over the processors."""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator

from joblib import Parallel, delayed


def in_parallel[Case, Result](
    function: Callable[[Case], Result], cases: Iterable[Case]
) -> Iterator[Result]:
    """Yield the result of each case, in order."""
    return Parallel(-1, return_as="generator")(delayed(_quietly)(function, case) for case in cases)


def _quietly[Case, Result](function: Callable[[Case], Result], case: Case) -> Result:
    # A study's chains are short on purpose, and do not all meet the sampler's own standard.
    logging.disable(logging.WARNING)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return function(case)
