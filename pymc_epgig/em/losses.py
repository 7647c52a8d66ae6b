"""The squared error and the log loss of fits to a problem."""

import numpy as np

from pymc_epgig.data import Problem
from pymc_epgig.em.solver import Fits
from pymc_epgig.special.logistic import softplus


def row_losses(family: str, y: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """Return the squared error or the log loss of each linear predictor."""
    return softplus((1 - 2 * y) * linear) if family == "logistic" else (y - linear) ** 2


def mean_loss(problem: Problem, fits: Fits, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean of :func:`row_losses` for each fit."""
    used, rows = fits.coef.any(axis=0), np.flatnonzero(weights)
    columns, coef = fits.columns[used], fits.coef[:, used].T
    intercept = fits.intercept - problem.offset[columns] @ coef
    band = len(rows) if problem.is_sparse else max((1 << 19) // (len(columns) + 100), 64)
    total = np.zeros(len(intercept))
    for start in range(0, len(rows), band):
        some = rows[start : start + band]
        linear = problem.take(columns, some) @ coef + intercept
        total += weights[some] @ row_losses(problem.family, problem.y[some, None], linear)
    return total / weights.sum()
