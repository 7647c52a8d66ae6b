"""Checks of the arguments that the EM functions and estimators share."""

import warnings
from typing import Any

import numpy as np

from pymc_epgig._checks import check_number
from pymc_epgig.priors.prior import ShrinkagePrior


def check_prior(prior: Any) -> ShrinkagePrior:
    """Return a prior that EM can fit."""
    if not isinstance(prior, ShrinkagePrior):
        raise TypeError(
            f"prior must be a ShrinkagePrior, such as pymc_epgig.priors.laplace(), not {prior!r}. "
            "For the mode under a prior that learns its own shape, use find_map(build_model(X, y))."
        )
    if prior.q > 2:
        raise ValueError(
            f"EM needs a prior with q at most 2, but q is {prior.q}. Choose a smaller q."
        )
    return prior


def check_values(name: str, values: Any, *, positive: bool) -> np.ndarray:
    """Return one or several numbers, none negative, as a vector."""
    several = list(values) if np.ndim(values) else [values]
    numbers = np.array([check_number(name, value, positive=positive) for value in several])
    if not len(numbers) or numbers.min() < 0:
        raise ValueError(f"{name} must hold at least one number, none negative, not {values!r}.")
    return numbers


def warn_convergence(message: str, stacklevel: int = 3) -> None:
    """Issue scikit-learn's warning, on behalf of the user's call."""
    from sklearn.exceptions import ConvergenceWarning

    warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel)


def warn_unconverged(failed: int, total: int, max_iter: int, stacklevel: int = 4) -> None:
    """Issue one warning for all the fits that did not converge, if there were any."""
    if failed:
        message = f"{failed} of {total} fits did not converge within max_iter={max_iter}. Raise it."
        warn_convergence(message, stacklevel)
