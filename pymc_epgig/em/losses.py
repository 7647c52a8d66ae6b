"""The losses of fits to a problem, without a copy of all its rows."""

import math
import warnings
from collections.abc import Callable

import numpy as np

from pymc_epgig.data import Problem
from pymc_epgig.em.solver.fits import Fits, Position
from pymc_epgig.em.solver.rotation import effective_rows
from pymc_epgig.families import Family, Response

#: A held-out row is far if its predictor lies this many times further out than any training row's.
FAR = 3.0
#: One fit of a path in so many is searched for such rows.
_FAR_STRIDE = 8
#: A fit has separated the classes once its log loss, summed over the training rows, is this low.
_SURE = 0.1


def mean_error(problem: Problem, fits: Fits, weights: np.ndarray) -> np.ndarray:
    """Return the family's prediction error for each fit, as a weighted mean over the rows.

    A partial likelihood has no term for each row. Held-out rows are scored by what they add to
    that of the training rows (Verweij and van Houwelingen, 1993).
    """
    family, train = problem.family, problem.weights

    def gain(response: Response, predictor: np.ndarray) -> np.ndarray:
        fitted = response._replace(weights=train[train + weights > 0])
        before, after = (family.log_likelihood(rows, (), predictor) for rows in (fitted, response))
        return before - after

    if family.censored:
        return _total(gain, problem, fits, train + weights) / weights.sum()
    if family.ordered:
        return mean_deviance(problem, fits, weights) / 2
    return _total(family.prediction_error, problem, fits, weights) / weights.sum()


def mean_deviance(problem: Problem, fits: Fits, weights: np.ndarray | None = None) -> np.ndarray:
    """Return -2 times the mean log likelihood of each fit, or its mean square if quadratic."""
    family, weights = problem.family, problem.weights if weights is None else weights
    if family.quadratic:
        return mean_error(problem, fits, weights)

    def deviance(response: Response, predictor: np.ndarray) -> np.ndarray:
        if family.parameters:
            # Only the rows' own terms are sure to hold all that the parameters affect.
            return -2 * family.log_density(response, fits.parameters.T, predictor).sum(axis=-1)
        return -2 * family.log_likelihood(response, (), predictor)

    return _total(deviance, problem, fits, weights) / weights.sum()


def without_far_rows(problem: Problem, fits: Fits, weights: np.ndarray) -> np.ndarray:
    """Return the weights of some held-out rows, with 0 for those that a path extrapolates to.

    The loss of one such row can exceed that of all the rest, and it falls with every coefficient.
    """
    if problem.reduction:
        return weights
    some = fits.coef[::-_FAR_STRIDE]
    coef = some.reshape(math.prod(some.shape[:-1]), len(fits.columns))
    predictors = problem.predictor(coef, fits.columns)
    distances = np.abs(predictors - (predictors @ problem.shares)[:, None])
    reach = distances.max(axis=1, where=problem.weights > 0, initial=0.0, keepdims=True)
    near = weights * (distances <= FAR * reach + 1e-8 * problem.y_scale).all(axis=0)
    return near if near.any() else weights


def first_separating(problem: Problem, fits: Fits) -> int | None:
    """Find the first of a path's fits that is all but sure of every training row's class."""

    def is_sure(some: Fits) -> np.ndarray:
        return effective_rows(problem) * mean_error(problem, some, problem.weights) <= _SURE

    if problem.family.labelled and is_sure(fits.take(slice(-1, None)))[0]:
        return int(is_sure(fits).argmax())
    return None


def predictor_of(problem: Problem, fit: Position) -> np.ndarray:
    """Return one fit's linear predictor in every row, less the offset."""
    columns, coef, intercept = fit
    intercept = intercept - coef @ problem.offset[columns]
    parts = np.array_split(
        np.arange(len(problem.y)), _count_bands(problem, len(problem.y), len(columns))
    )
    return np.concatenate([problem.take(columns, rows) @ coef.T + intercept for rows in parts]).T


def warn_unsuited(problem: Problem, fit: Position, stacklevel: int) -> None:
    """Pass on the family's warning, if a fit shows that it does not suit y."""
    family = problem.family
    # Most families have none to give, and are spared the predictor.
    if type(family).caution is not Family.caution and (
        message := family.caution(problem.response, predictor_of(problem, fit))
    ):
        warnings.warn(message, stacklevel=stacklevel)


def _count_bands(problem: Problem, n_rows: int, n_columns: int) -> int:
    """Return into how many bands to cut some rows, so that a copy of each is small."""
    width = n_columns + 100 * math.prod(problem.family.axes)
    return 1 if problem.is_sparse else math.ceil(n_rows / max((1 << 19) // width, 64))


def _total(
    loss: Callable[[Response, np.ndarray], np.ndarray],
    problem: Problem,
    fits: Fits,
    weights: np.ndarray,
) -> np.ndarray:
    response, rows = problem.response._replace(weights=weights), np.flatnonzero(weights)
    coef = fits.coef.reshape(fits.intercept.size, len(fits.columns))
    used = coef.any(axis=0)
    columns, coef = fits.columns[used], coef[:, used].T
    intercept = fits.intercept.ravel() - problem.offset[columns] @ coef
    bands = np.array_split(rows, _count_bands(problem, len(rows), len(columns)))
    blocks = (problem.take(columns, some) @ coef + intercept for some in bands)
    if problem.family.censored:
        # Risk sets reach across the bands.
        return loss(response.take(rows), np.vstack(list(blocks)).T)
    total = np.zeros(len(fits.intercept))
    for some, linear in zip(bands, blocks, strict=True):
        total += loss(response.take(some), linear.T.reshape(*fits.intercept.shape, len(some)))
    return total
