"""The submodels nearest to a posterior's draws, in Kullback-Leibler divergence.

Projecting a draw is fitting the submodel to that draw's mean response rather than to y
(Piironen, Paasiniemi and Vehtari 2020).
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from pymc_epgig.families import Response
from pymc_epgig.linalg.compression import gram_root
from pymc_epgig.linalg.matrices import dense, dense_limit
from pymc_epgig.posterior.draws import Draws, Rows
from pymc_epgig.posterior.pooling import integrate_levels, restore_levels
from pymc_epgig.posterior.selection.divergences import Divergence
from pymc_epgig.posterior.selection.expansion import pair_products


def condense(draws: Draws, rows: Rows) -> Rows:
    """Return what a projection needs of the rows that count, with a weight for the trials.

    Least squares needs no offset, and of X only the means and covariances. So tall data
    become 2p rows, and the cost is then independent of n. Random intercepts are integrated out.
    """
    rows = integrate_levels(draws, rows)
    if not (counts := rows.response.counts).all():
        rows, counts = rows.weighted(counts), counts[counts > 0]
    X, (n, p), scaled = rows.X, rows.X.shape, draws.family.scaled
    offset = np.zeros(n) if scaled else rows.response.offset
    whole = Rows(X, rows.response._replace(weights=counts, offset=offset, trials=np.ones(n)))
    if not (scaled and p) or n <= 10 * p or p * p > dense_limit(X):
        return whole
    shares, sd = counts / counts.sum(), np.array(draws.spec.feature_sd)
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
    raw, scale = dense(rows.X[:, features]), np.take(draws.spec.feature_sd, features)
    center = rows.response.weights @ raw / rows.response.weights.sum()
    # The submodels take leading columns, which this order keeps contiguous.
    design = np.ones((len(raw), 1 + len(features)), order="F")
    design[:, 1:] = (raw - center) / scale
    return design, center, scale


def project(
    draws: Draws, rows: Rows, features: np.ndarray, widths: Sequence[int], rough: bool = False
) -> Iterator[Draws]:
    """Project every draw onto the first so many of some features, for each of the rising widths.

    What a submodel cannot explain of a draw's mean joins its noise scale or dispersion, if any.
    The part that differs between levels joins their intercepts instead.
    ``rough`` projections are near enough to be scored.
    """
    given, rows = rows, condense(draws, rows)
    design, center, scale = standardize(draws, rows, features)
    family, (n, k) = draws.family, design.shape
    # What one draw's fit holds at once: a vector, and for Newton's method what its Hessian takes.
    pairs, size = None, n
    if not family.scaled:
        pairs = pair_products(design)
        size = n * max(family.n_classes, 4) + k * k * family.basis.shape[1]
        if pairs is None or family.censored:
            size += design.size
    solutions: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in widths]
    for batch in draws.batches(size):
        divergence, points = Divergence.of(batch, rows, rough), None
        for width, solution in zip(widths, solutions, strict=True):
            draws.checkpoint()
            points, own = divergence.project(design[:, : 1 + width], points, pairs)
            solution.append((divergence.coefficients(points), own.T))
    for width, solution in zip(widths, solutions, strict=True):
        coef, own = (np.concatenate(part) for part in zip(*solution, strict=True))
        coef = coef.reshape(*draws.intercept.shape, 1 + width)
        own, slopes = own.T.reshape(own.shape[1], *draws.shape), coef[..., 1:] / scale[:width]
        intercept = coef[..., 0] - slopes @ center[:width]
        if family.ordered:
            own, intercept = own - intercept, np.zeros(draws.shape)
        submodel = replace(
            draws, features=features[:width], coef=slopes, intercept=intercept, parameters=(*own,)
        )
        yield restore_levels(draws, submodel, given)
