"""Weighted ridge regression with more columns than rows, solved in the space of the rows."""

import numpy as np
from scipy.linalg import cholesky, lstsq, solve_triangular

from pymc_epgig.data import Problem
from pymc_epgig.linalg.newton import newton

#: The least curvature of an observation, which keeps its working response finite.
_FLAT = 1e-10


def wide_ridge(problem: Problem, factors: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Minimise the mean loss plus ½ Σ factors b², by Newton's method.

    ``start`` and the result hold the coefficients and then the intercept.
    """
    X, family, shares = problem.X, problem.family, problem.shares
    response, parameters = problem.response.rescaled(), family.start()
    if family.quadratic:
        return _least_squares(problem, response.y - response.offset, np.sqrt(shares), factors)

    def objective(points: np.ndarray, _: np.ndarray) -> np.ndarray:
        linear = points[:, :-1] @ X.T + points[:, -1:]
        ridge = points[:, :-1] ** 2 @ factors / 2
        return ridge - family.log_likelihood(response, parameters, linear)

    def step(points: np.ndarray, _: np.ndarray) -> np.ndarray:
        linear = X @ points[0, :-1] + points[0, -1]
        slopes, curvature = family.derivatives(response, parameters, linear)
        curvature = np.maximum(curvature, _FLAT * shares)
        target = linear + slopes / np.where(shares > 0, curvature, 1.0)
        return _least_squares(problem, target, np.sqrt(curvature), factors) - points

    return newton(objective, step, start[None])[0]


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
