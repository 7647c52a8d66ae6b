"""Weighted ridge regression with more columns than rows, solved in the space of the rows."""

import numpy as np
from scipy.linalg import cholesky, lstsq, solve_triangular
from scipy.special import expit

from pymc_epgig.data import Problem
from pymc_epgig.em.losses import row_losses


def wide_ridge(problem: Problem, factors: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Minimise the mean loss plus ½ Σ factors b², by Newton's method.

    ``start`` and the result hold the coefficients and then the intercept.
    """
    X, y, shares = problem.X, problem.y, problem.weights / problem.weights.sum()
    logistic = problem.family == "logistic"

    def objective(point: np.ndarray) -> float:
        loss = shares @ row_losses(problem.family, y, X @ point[:-1] + point[-1])
        return loss / (1 if logistic else 2) + factors @ point[:-1] ** 2 / 2

    point, value = start, objective(start)
    for _ in range(100 if logistic else 1):
        target, curvature = y, shares
        if logistic:
            linear = X @ point[:-1] + point[-1]
            variance = np.maximum(expit(linear) * expit(-linear), 1e-10)
            target, curvature = linear + (y - expit(linear)) / variance, shares * variance
        step = _least_squares(problem, target, np.sqrt(curvature), factors) - point
        # Halving ends at the latest when the step is lost in rounding.
        while (lower := objective(point + step)) > value * (1 + 1e-14):
            step /= 2
        point, gain, value = point + step, value - lower, lower
        if gain <= 1e-12 * value:
            break
    return point


def _least_squares(
    problem: Problem, target: np.ndarray, roots: np.ndarray, factors: np.ndarray
) -> np.ndarray:
    """Minimise ‖roots (target - Xb - intercept)‖² + Σ factors b², by Woodbury's identity."""
    X, (n, p) = problem.X, problem.shape
    # Columns with next to no penalty would swamp the n by n matrix, so they are solved apart.
    loose = factors <= 1e-10 * problem.norms**2
    variances = np.where(loose, 0.0, 1 / np.where(loose, 1.0, factors))
    covariance = np.zeros((n, n))
    for start in range(0, p, 1024):
        block = X[:, start : start + 1024] * np.sqrt(variances[start : start + 1024])
        covariance += block @ block.T
    lower = cholesky(covariance * np.outer(roots, roots) + np.eye(n), lower=True)
    columns = np.column_stack([X[:, loose], np.full(n, float(problem.fit_intercept)), target])
    whitened = solve_triangular(lower, roots[:, None] * columns, lower=True)
    ridge = np.diag(np.sqrt(np.append(factors[loose], 0.0)))
    apart = lstsq(np.vstack([whitened[:, :-1], ridge]), np.append(whitened[:, -1], 0 * ridge[0]))[0]
    residual = whitened[:, -1] - whitened[:, :-1] @ apart
    coef = variances * ((roots * solve_triangular(lower, residual, lower=True, trans="T")) @ X)
    coef[loose] = apart[:-1]
    return np.append(coef, apart[-1])
