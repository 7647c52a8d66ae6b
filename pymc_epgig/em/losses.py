"""The losses of fits to a problem, without a copy of all its rows."""

from collections.abc import Callable

import numpy as np

from pymc_epgig.data import Problem
from pymc_epgig.em.solver import Fits
from pymc_epgig.families import Response


def mean_error(problem: Problem, fits: Fits, weights: np.ndarray) -> np.ndarray:
    """Return the family's prediction error for each fit, as a weighted mean over the rows."""
    return _average(problem.family.prediction_error, problem, fits, weights)


def mean_deviance(problem: Problem, fits: Fits) -> np.ndarray:
    """Return -2 times the mean log likelihood of each fit, or its mean square if quadratic."""
    family = problem.family
    if family.quadratic:
        return mean_error(problem, fits, problem.weights)

    def total(response: Response, predictor: np.ndarray) -> np.ndarray:
        return -2 * family.log_likelihood(response, fits.parameters.T, predictor)

    return _average(total, problem, fits, problem.weights)


def _average(
    loss: Callable[[Response, np.ndarray], np.ndarray],
    problem: Problem,
    fits: Fits,
    weights: np.ndarray,
) -> np.ndarray:
    response = problem.response._replace(weights=weights)
    used, rows = fits.coef.any(axis=0), np.flatnonzero(weights)
    columns, coef = fits.columns[used], fits.coef[:, used].T
    intercept = fits.intercept - problem.offset[columns] @ coef
    band = len(rows) if problem.is_sparse else max((1 << 19) // (len(columns) + 100), 64)
    total = np.zeros(len(intercept))
    for start in range(0, len(rows), band):
        some = rows[start : start + band]
        linear = problem.take(columns, some) @ coef + intercept
        total += loss(response.take(some), linear.T)
    return total / weights.sum()
