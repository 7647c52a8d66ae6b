"""The submodels nearest to a posterior's draws, in Kullback-Leibler divergence.

Projecting a draw is fitting the submodel to that draw's mean response rather than to y
(Piironen, Paasiniemi and Vehtari 2020).
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import expit

from pymc_epgig.data.tables import Matrix
from pymc_epgig.gibbs.design import dense_room, gram_root
from pymc_epgig.posterior.draws import Draws
from pymc_epgig.special.logistic import softplus

#: Added to the curvature of standardised columns, so that collinear ones have a projection too.
RIDGE = {"gaussian": 1e-6, "logistic": 1e-4}
#: Newton's method stops when it expects to gain fewer nats than this, or after so many steps.
GAIN, STEPS = 1e-7, 100


def columns_of(X: Matrix, features: np.ndarray) -> np.ndarray:
    """Return some columns as a dense array."""
    return X[:, features].toarray() if sparse.issparse(X) else X[:, features]


def condense(draws: Draws, X: Matrix) -> Matrix:
    """Replace tall Gaussian data by 2p rows with the same means and covariances.

    A Gaussian projection depends on nothing else, so its cost is then independent of n.
    """
    n, p = X.shape
    if draws.sigma is None or n <= 10 * p or p * p > dense_room(X):
        return X
    mean, sd = X.mean(axis=0), np.array(draws.record.feature_sd)
    if sparse.issparse(X):
        # Sparse columns are not centred, so a large mean would cancel their covariances.
        if np.any((abs(mean) > 1e3 * sd) & (sd > 0)):
            return X
        covariance = (X.T @ X).toarray() / n - np.outer(mean, mean)
    else:
        covariance = np.cov(X, rowvar=False, bias=True)
    unit = np.where(sd > 0, sd, 1.0)
    root = gram_root(p * covariance / np.outer(unit, unit)) * sd
    return mean + np.vstack([root, -root])


def standardize(draws: Draws, X: Matrix, features: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return a column of ones and some standardised features, with their means and sds."""
    raw, scale = columns_of(X, features), np.take(draws.record.feature_sd, features)
    center = raw.mean(axis=0)
    return np.column_stack([np.ones(len(raw)), (raw - center) / scale]), center, scale


def curvature(Z: np.ndarray, weights: np.ndarray, family: str) -> np.ndarray:
    """Return the ridged Hessian for each vector of row weights."""
    return (Z.T * weights[..., None, :]) @ Z + RIDGE[family] * np.eye(Z.shape[1])


def fit(Z: np.ndarray, means: np.ndarray, family: str, start: np.ndarray) -> np.ndarray:
    """Return the coefficients that best reproduce each vector of mean responses.

    ``start`` holds a guess at the leading coefficients of each.
    """
    if family == "gaussian":
        # The first column is the intercept's, which takes the level without shrinkage or rounding.
        level = means.mean(axis=1, keepdims=True)
        coef = np.linalg.solve(curvature(Z, np.ones(len(Z)), family), ((means - level) @ Z).T).T
        coef[:, :1] += level
        return coef

    def loss(coef: np.ndarray, rows: np.ndarray) -> np.ndarray:
        linear = coef @ Z.T
        ridge = RIDGE[family] / 2 * (coef**2).sum(1)
        return (softplus(linear) - means[rows] * linear).sum(1) + ridge

    coef, moving = np.pad(start, ((0, 0), (0, Z.shape[1] - start.shape[1]))), np.arange(len(means))
    losses = loss(coef, moving)
    for _ in range(STEPS):
        fitted = expit(coef[moving] @ Z.T)
        descent = (means[moving] - fitted) @ Z - RIDGE[family] * coef[moving]
        step = np.linalg.solve(curvature(Z, fitted * (1 - fitted), family), descent[..., None])
        step = step[..., 0]
        far = (step * descent).sum(axis=1) > 2 * GAIN
        coef[moving[~far]] += step[~far]
        trying = moving = moving[far]
        if not len(moving):
            break
        step = step[far]
        while len(trying):
            trial = loss(coef[trying] + step, trying)
            worse = trial > losses[trying] + GAIN
            coef[trying[~worse]] += step[~worse]
            losses[trying[~worse]] = trial[~worse]
            trying, step = trying[worse], step[worse] / 2
    return coef


def mean_response(draws: Draws, X: Matrix) -> np.ndarray:
    """Return each draw's mean response at some rows, with the chains end to end."""
    predictor = draws.predictor(X).reshape(-1, X.shape[0])
    return expit(predictor) if draws.sigma is None else predictor


def project(
    draws: Draws, X: Matrix, features: np.ndarray, widths: Sequence[int]
) -> Iterator[Draws]:
    """Project every draw onto the first so many of some features, for each of the rising widths.

    What a Gaussian submodel cannot explain of a draw's mean is added to that draw's noise.
    """
    X = condense(draws, X)
    design, center, scale = standardize(draws, X, features)
    shape, family = draws.intercept.shape, draws.record.family
    solutions: list[list[np.ndarray]] = [[] for _ in widths]
    misfits: list[list[np.ndarray]] = [[] for _ in widths]
    for batch in draws.batches(design.size if draws.sigma is None else len(design)):
        means = mean_response(batch, X)
        coef = np.empty((len(means), 0))
        for k, width in enumerate(widths):
            Z = design[:, : 1 + width]
            coef = fit(Z, means, family, coef)
            solutions[k].append(coef)
            if draws.sigma is not None:
                misfits[k].append(np.square(means - coef @ Z.T).mean(axis=1))
    for width, solution, misfit in zip(widths, solutions, misfits, strict=True):
        coef, sigma = np.concatenate(solution).reshape(*shape, 1 + width), draws.sigma
        slopes = coef[..., 1:] / scale[:width]
        if sigma is not None:
            sigma = np.sqrt(sigma**2 + np.concatenate(misfit).reshape(shape))
        intercept = coef[..., 0] - slopes @ center[:width]
        yield replace(
            draws, features=features[:width], coef=slopes, intercept=intercept, sigma=sigma
        )
