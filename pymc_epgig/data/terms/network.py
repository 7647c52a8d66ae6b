"""A normal distribution of many columns, as a regression of each on a few of those before it.

This is a Gaussian Bayesian network, or a sparse Cholesky factor of the precision. Unlike a
covariance matrix, it grows linearly with the columns, and cannot span the rows when p > n.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import cg

#: EM ends once a step moves the standardised fills by this root mean square, or after so many.
TOLERANCE, MOST_STEPS = 3e-3, 50
#: This is added to each variance, so that exact copies of a column keep a density.
RIDGE = 1e-6
#: The covariance of up to so many linked gaps of a row is exact.
LARGEST_BLOCK = 32
#: Larger sets are split, by leaving out the partial correlations below each of these in turn.
CUTS = 0.05, 0.1, 0.2, 0.4, np.inf
#: Work on many columns at once is done in batches of about so many numbers.
BATCH = 2**21


@dataclass(frozen=True, eq=False)
class Network:
    """The distribution of ``z = intercepts + slopes @ z + sds * noise``.

    Attributes
    ----------
    slopes : csr_array of shape (child, parent)
        Its graph has no cycle.
    intercepts, sds : ndarray
    """

    slopes: sparse.csr_array
    intercepts: np.ndarray
    sds: np.ndarray

    @classmethod
    def fit(cls, Z: np.ndarray, weights: np.ndarray, links: sparse.csr_array) -> "Network":
        """Estimate the slopes of some links by EM, from standardised columns with gaps.

        The estimate is consistent if gaps depend only on what the table shows.
        """
        shares, p = weights / weights.sum(), Z.shape[1]
        network = Network(sparse.csr_array((p, p)), np.zeros(p), np.ones(p))
        before = np.array(np.inf)
        for _ in range(MOST_STEPS):
            gaps = Conditional(network, Z)
            fills = gaps.mean(rtol=TOLERANCE / 10)
            network = _regress(Z, shares, links, gaps, fills)
            counts = shares[gaps.rows]
            if counts @ (fills - before) ** 2 <= TOLERANCE**2 * counts.sum():
                break
            before = fills
        # A new row's error also holds that of the coefficients: Akaike's final prediction error.
        # A parent that was picked from many columns counts for more than one.
        count = weights.clip(1) @ ~np.isnan(Z)
        used = 1 + np.diff(links.indptr) * max(np.log(p) / 2, 1)
        return replace(network, sds=network.sds * np.sqrt((count + used) / (count - used)))

    def ancestors(self, columns: np.ndarray) -> np.ndarray:
        """Extend a mask of columns to all that their regressions need, and theirs in turn."""
        links = abs(self.slopes).T
        while ((wider := columns | (links @ columns > 0)) != columns).any():
            columns = wider
        return columns

    def take(self, columns: np.ndarray) -> Self:
        """Return the distribution of a mask of columns that holds its own ancestors."""
        slopes = self.slopes[columns][:, columns]
        return type(self)(slopes, self.intercepts[columns], self.sds[columns])


class Conditional:
    """The normal distribution of the gaps in some rows, given the rest of each row.

    Attributes
    ----------
    rows, columns : ndarray of int
        The place of each gap, row by row.
    covariance : csr_array
        That of the gaps. Where a row has many that are linked, it leaves out the weaker links and
        is a little too small. :meth:`mean` and :meth:`deviations` use them all.
    """

    def __init__(self, network: Network, Z: np.ndarray) -> None:
        missing, p = np.isnan(Z), Z.shape[1]
        self.rows, self.columns = np.nonzero(missing)
        # Each cell of Z has a standardised residual, which is linear in the gaps of its row.
        whitening = sparse.diags_array(1 / network.sds) @ (sparse.eye_array(p) - network.slopes)
        known = np.where(missing, 0.0, Z) @ whitening.T - network.intercepts / network.sds
        picked = sparse.csr_array(whitening.T)[self.columns]
        cells = picked.indices + p * np.repeat(self.rows, np.diff(picked.indptr))
        self._slopes = sparse.csr_array(
            (picked.data, cells, picked.indptr), (len(self.rows), Z.size)
        )
        self._pull = -(self._slopes @ known.ravel())
        self._precision = self._slopes @ self._slopes.T
        self._precision.sort_indices()
        self.covariance = _block_inverse(self._precision)

    def mean(self, rtol: float = 1e-11) -> np.ndarray:
        """Return the expected value of each gap."""
        return self._solve(self._pull, rtol)

    def deviations(self, rng: np.random.Generator) -> np.ndarray:
        """Draw the gaps, less their mean, by perturbing the residuals and solving again."""
        return self._solve(self._slopes @ rng.standard_normal(self._slopes.shape[1]), 1e-4)

    def _solve(self, pull: np.ndarray, rtol: float) -> np.ndarray:
        # If the covariance is exact, the start is the solution.
        start = self.covariance @ pull
        return cg(self._precision, pull, start, rtol=rtol, maxiter=1000, M=self.covariance)[0]


def batches(items: np.ndarray, size: int) -> list[np.ndarray]:
    """Split some items, each of which takes so many numbers, into batches that stay small."""
    step = max(BATCH // size, 1)
    return [items[start : start + step] for start in range(0, len(items), step)]


def _regress(
    Z: np.ndarray, shares: np.ndarray, links: sparse.csr_array, gaps: Conditional, fills: np.ndarray
) -> Network:
    """Make the M step: regress each column on its parents, by their expected moments."""
    (n, p), roots = Z.shape, np.sqrt(shares)
    columns = Z.T.copy()
    columns[gaps.columns, gaps.rows] = fills
    means = columns @ shares
    columns -= means[:, None]
    columns *= roots
    cells = np.arange(len(fills))
    by_column = sparse.csr_array((roots[gaps.rows], (gaps.columns, cells)), (p, len(cells)))
    doubt = by_column @ gaps.covariance @ by_column.T + RIDGE * sparse.eye_array(p)

    data, variances, counts = np.empty(links.nnz), np.empty(p), np.diff(links.indptr)
    for count in np.unique(counts).tolist():
        for children in batches(np.flatnonzero(counts == count), n * (count + 1)):
            entries = links.indptr[children, None] + np.arange(count)
            families = np.column_stack([children, links.indices[entries]])
            values = columns[families]
            moments = values @ values.mT + _submatrices(doubt, families)
            found = np.linalg.solve(moments[:, 1:, 1:], moments[:, 1:, :1])[..., 0]
            data[entries] = found
            variances[children] = moments[:, 0, 0] - np.vecdot(found, moments[:, 0, 1:])
    slopes = sparse.csr_array((data, links.indices, links.indptr), links.shape, copy=True)
    return Network(slopes, means - slopes @ means, np.sqrt(variances))


def _submatrices(matrix: sparse.csr_array, sets: np.ndarray) -> np.ndarray:
    """Return the dense square part of a matrix for each row of ``sets``."""
    rows, columns = np.broadcast_arrays(sets[:, :, None], sets[:, None, :])
    return matrix[rows.ravel(), columns.ravel()].reshape(rows.shape)


def _block_inverse(precision: sparse.csr_array) -> sparse.csr_array:
    """Invert a matrix within each of the blocks that :func:`_blocks` finds."""
    if not precision.nnz:
        return precision
    labels = _blocks(precision)
    sizes = np.bincount(labels)[labels]
    order, starts = np.argsort(labels, kind="stable"), np.append(0, sizes.cumsum())
    values, columns = np.empty(starts[-1]), np.empty(starts[-1], dtype=np.intp)
    for size in np.unique(sizes).tolist():
        for members in batches(order[sizes[order] == size].reshape(-1, size), size**2):
            entries = starts[members][..., None] + np.arange(size)
            values[entries] = np.linalg.inv(_submatrices(precision, members))
            columns[entries] = members[:, None, :]
    return sparse.csr_array((values, columns, starts), precision.shape)


def _blocks(precision: sparse.csr_array) -> np.ndarray:
    """Label the sets of linked gaps, and split those that are too large at their weakest links."""
    scale = sparse.diags_array(precision.diagonal() ** -0.5)
    links = abs(scale @ precision @ scale)
    labels = connected_components(links, directed=False)[1]
    for least in CUTS:
        crowded = np.bincount(labels)[labels] > LARGEST_BLOCK
        if not crowded.any():
            break
        links.data[np.repeat(crowded, np.diff(links.indptr)) & (links.data < least)] = 0.0
        links.eliminate_zeros()
        labels = connected_components(links, directed=False)[1]
    return labels
