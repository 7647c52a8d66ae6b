"""The submodels nearest to a posterior's draws, in Kullback-Leibler divergence.

Projecting a draw is fitting the submodel to that draw's mean response rather than to y
(Piironen, Paasiniemi and Vehtari 2020).

Where y is the predictor plus noise, the fit is by least squares, and its mean squared error joins
the squared noise scale. That is exact for normal noise. For other noise it is the divergence to
second order that is least, since every observation holds the same information. The noise's own
likelihood would not do: it would take the rows that a submodel fits worst for outliers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from pymc_epgig.data.tables import Matrix
from pymc_epgig.families import Family, Response
from pymc_epgig.linalg.gram import dense_room, gram_root
from pymc_epgig.linalg.newton import newton
from pymc_epgig.posterior.draws import Draws, Rows

#: Added to the curvature of standardised columns, so that collinear ones have a projection too.
#: Where classes can be separated, it must also keep the coefficients finite.
RIDGE, SEPARABLE_RIDGE = 1e-6, 1e-4
#: Newton's method stops after a step that gains fewer nats than this.
GAIN = 1e-7
#: The most products of pairs of columns that are kept, which take 32 MB.
MOST_PAIRS = 2**22


def ridge(family: Family) -> float:
    """Return what is added to the curvature of a family's projections."""
    return SEPARABLE_RIDGE if family.separable else RIDGE


def columns_of(X: Matrix, features: np.ndarray) -> np.ndarray:
    """Return some columns as a dense array."""
    return X[:, features].toarray() if sparse.issparse(X) else X[:, features]


def condense(draws: Draws, rows: Rows) -> Rows:
    """Return what a projection needs of some rows: no y, and a weight in place of the trials.

    Least squares needs no offset either, and of X only the means and covariances. So tall data
    become 2p rows, and the cost is then independent of n.
    """
    X, (n, p), counts = rows.X, rows.X.shape, rows.response.counts
    scaled = draws.family.scaled
    whole = Rows(X, Response.of(np.zeros(n), counts, None if scaled else rows.response.offset))
    if not scaled or n <= 10 * p or p * p > dense_room(X):
        return whole
    shares, sd = counts / counts.sum(), np.array(draws.record.feature_sd)
    mean, roots = shares @ X, np.sqrt(shares)[:, None]
    if sparse.issparse(X):
        # Sparse columns are not centred, so a large mean would cancel their covariances.
        if np.any((abs(mean) > 1e3 * sd) & (sd > 0)):
            return whole
        spread = sparse.csr_array(X * roots)
        covariance = (spread.T @ spread).toarray() - np.outer(mean, mean)
    else:
        spread = X - mean
        spread *= roots
        covariance = spread.T @ spread
    unit = np.where(sd > 0, sd, np.inf)
    root = gram_root(p * covariance / np.outer(unit, unit)) * sd
    response = Response.of(np.zeros(2 * p), counts.sum() / (2 * p))
    return Rows(mean + np.vstack([root, -root]), response)


def standardize(draws: Draws, rows: Rows, features: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return a column of ones and some standardised features, with their means and sds."""
    raw, scale = columns_of(rows.X, features), np.take(draws.record.feature_sd, features)
    center = rows.response.weights @ raw / rows.response.weights.sum()
    # The submodels take leading columns, which this order keeps contiguous.
    design = np.ones((len(raw), 1 + len(features)), order="F")
    design[:, 1:] = (raw - center) / scale
    return design, center, scale


def pair_products(Z: np.ndarray) -> np.ndarray | None:
    """Return a row with the product of each pair of columns, unless there are too many.

    They give the Hessians of many draws in one matrix product, which is several times as fast.
    """
    if Z.size * (Z.shape[1] + 1) > 2 * MOST_PAIRS:
        return None
    return np.concatenate([Z.T[: k + 1] * column for k, column in enumerate(Z.T)])


def curvature(
    Z: np.ndarray, weights: np.ndarray, family: Family, pairs: np.ndarray | None = None
) -> np.ndarray:
    """Return the ridged Hessian for each vector of row weights.

    ``pairs`` are the :func:`pair_products` of a design that begins with ``Z``.
    """
    k = np.arange(Z.shape[1])
    if pairs is None:
        hessian = (Z.T * weights[..., None, :]) @ Z
    else:
        places = k.cumsum()[np.maximum.outer(k, k)] + np.minimum.outer(k, k)
        hessian = (weights @ pairs[: places.max() + 1].T).take(places, axis=-1)
    hessian[..., k, k] += ridge(family)
    return hessian


def fit(
    Z: np.ndarray,
    target: Response,
    family: Family,
    start: np.ndarray,
    pairs: np.ndarray | None = None,
) -> np.ndarray:
    """Return the coefficients that best reproduce each vector of mean responses in ``target.y``.

    ``start`` holds a guess at the leading coefficients of each, if at any.
    """
    means, weights = target.y, target.weights
    if family.scaled:
        # The first column is the intercept's, which takes the level without shrinkage or rounding.
        level = means @ weights[:, None] / weights.sum()
        products = (means - level) @ (Z * weights[:, None])
        coef = np.linalg.solve(curvature(Z, weights, family), products.T).T
        coef[:, :1] += level
        return coef
    # Likewise the intercept takes up the level of the offset.
    origin, parameters = np.zeros(Z.shape[1]), family.start()
    origin[0] = -np.average(target.offset, weights=weights)

    def loss(coef: np.ndarray, which: np.ndarray) -> np.ndarray:
        density = family.log_likelihood(target._replace(y=means[which]), parameters, coef @ Z.T)
        return ridge(family) / 2 * np.square(coef - origin).sum(axis=1) - density

    def step(coef: np.ndarray, which: np.ndarray) -> np.ndarray:
        slopes, bends = family.derivatives(target._replace(y=means[which]), parameters, coef @ Z.T)
        descent = slopes @ Z - ridge(family) * (coef - origin)
        return np.linalg.solve(curvature(Z, bends, family, pairs), descent[..., None])[..., 0]

    coef = np.tile(origin, (len(means), 1))
    coef[:, : start.shape[1]] = start
    return newton(loss, step, coef, gain=GAIN)


def mean_response(draws: Draws, rows: Rows) -> np.ndarray:
    """Return each draw's mean response at some rows, with the chains end to end."""
    predictor = draws.predictor(rows.X).reshape(-1, rows.X.shape[0])
    predictor += rows.response.offset
    return draws.family.mean(draws.parameters, predictor)


def project(
    draws: Draws, rows: Rows, features: np.ndarray, widths: Sequence[int]
) -> Iterator[Draws]:
    """Project every draw onto the first so many of some features, for each of the rising widths.

    What a submodel cannot explain of a draw's mean is added to that draw's noise scale, if any.
    """
    rows = condense(draws, rows)
    design, center, scale = standardize(draws, rows, features)
    shape, family = draws.intercept.shape, draws.family
    shares = rows.response.weights / rows.response.weights.sum()
    solutions: list[list[np.ndarray]] = [[] for _ in widths]
    misfits: list[list[np.ndarray]] = [[] for _ in widths]
    # What one draw's fit holds at once: a vector, and for Newton's method what its Hessian takes.
    pairs, room = None, len(design)
    if not family.scaled:
        pairs = pair_products(design)
        room = design.size if pairs is None else 4 * len(design) + design.shape[1] ** 2
    for batch in draws.batches(room):
        target = rows.response._replace(y=mean_response(batch, rows))
        coef = np.empty((len(target.y), 0))
        for k, width in enumerate(widths):
            draws.checkpoint()
            Z = design[:, : 1 + width]
            coef = fit(Z, target, family, coef, pairs)
            solutions[k].append(coef)
            if family.scaled:
                misfits[k].append(np.square(target.y - coef @ Z.T) @ shares)
    for width, solution, misfit in zip(widths, solutions, misfits, strict=True):
        coef, own = np.concatenate(solution).reshape(*shape, 1 + width), draws.parameters
        slopes = coef[..., 1:] / scale[:width]
        if family.scaled:
            own = np.sqrt(own[0] ** 2 + np.concatenate(misfit).reshape(shape)), *own[1:]
        intercept = coef[..., 0] - slopes @ center[:width]
        yield replace(
            draws, features=features[:width], coef=slopes, intercept=intercept, parameters=own
        )
