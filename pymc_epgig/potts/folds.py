"""Cross-validation of Potts models by their held-out composite likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_epgig._runtime.memory import require_memory
from pymc_epgig._runtime.parallel import run_tasks
from pymc_epgig.data.folds import Units, make_folds
from pymc_epgig.potts.likelihood import Likelihood, build_layout, build_likelihood, working_bytes
from pymc_epgig.potts.model import PottsModel
from pymc_epgig.potts.variables import Variables

#: A fall of the log-likelihood of all test rows that chance is unlikely to explain.
_FALL = 15.0


@dataclass(frozen=True, eq=False)
class Fold:
    """A sample, and the weights of its rows in a fit and in its test."""

    variables: Variables
    codes: np.ndarray
    train: np.ndarray
    test: np.ndarray
    #: The effective number of independent rows in the test.
    size: float

    def likelihood(self) -> Likelihood:
        """Return the likelihood of the training rows."""
        layout, rows = build_layout(self.variables.sizes), self.train > 0
        return build_likelihood(layout, self.codes[:, rows], self.train[rows])

    def score(self, data: Likelihood, couplings: np.ndarray, fields: np.ndarray) -> float:
        """Return the composite log-likelihood per test row of a model fitted to ``data``.

        Cells whose level the training rows lack are left out: every model finds them impossible.
        """
        model = PottsModel.from_packed(self.variables, data.layout, couplings, fields)
        rows = self.test > 0
        return model.score_codes(self.codes[:, rows], self.test[rows], data.single > 0)

    def overfits(self, scores: list[float]) -> bool:
        """Return whether the last two of these scores lie far below the best of them."""
        return (max(scores) - max(scores[-2:])) * self.size > _FALL


def split(
    cv: Any,
    variables: Variables,
    codes: np.ndarray,
    weights: np.ndarray,
    random_state: Any,
    keywords: dict[str, Any] | None = None,
) -> list[Fold]:
    """Return the folds that ``cv`` describes. A number of folds shuffles the rows."""
    units = Units.find(codes.T, None, weights)
    pairs = make_folds(cv, codes.T, None, units, random_state, keywords)
    density = units.effective_size / weights.sum()
    return [Fold(variables, codes, train, test, density * test.sum()) for train, test in pairs]


def cross_validate(
    trace: Callable[[Fold, int], np.ndarray],
    folds: list[Fold],
    n_jobs: int | None,
    advance: Callable[[], None],
) -> list[np.ndarray]:
    """Trace each fold, in threads unless another joblib backend is active.

    ``trace(fold, least)`` gives a row for each setting, which starts with the score. It may stop
    early, though not before ``least`` rows. Every fold is taken as far as the last fold's peak.
    """
    from joblib import effective_n_jobs

    at_once = min(effective_n_jobs(n_jobs), len(folds))
    require_memory(
        at_once * working_bytes(folds[0].variables.sizes),
        f"Fitting {at_once} folds",
        "Lower n_jobs.",
    )
    tables = []
    for table in run_tasks(trace, ((fold, 0) for fold in folds), n_jobs):
        tables.append(table)
        advance()
    # A fold that overfits early must not hide times at which the mean score still rises.
    least = 1 + max(table[:, 0].argmax() for table in tables)
    if short := [k for k, table in enumerate(tables) if len(table) < least]:
        longer = run_tasks(trace, ((folds[k], least) for k in short), n_jobs)
        for k, table in zip(short, longer, strict=True):
            tables[k] = table
    return tables
