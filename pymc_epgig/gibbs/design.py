"""The data as the sampler sees it, and the few operations that touch its columns."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from pymc_epgig._jit import inner, vectorized
from pymc_epgig.data.memory import require_memory
from pymc_epgig.data.tables import Matrix

#: An eigenvalue of a Gram matrix that is this far below the largest has under seven good digits.
_FAINT = 1e-9


class Design(NamedTuple):
    """A design whose last column is the intercept's, dense or sparse, with its response.

    Attributes
    ----------
    values, rows, starts : ndarray
        Column ``j`` is ``values[starts[j]:starts[j + 1]]``. ``rows`` is empty if it is dense.
    gram : ndarray
        The inner products of the columns, if they are few and the rows have equal weights.
    y : ndarray
        The Gaussian response, or the classes as 0 and 1.
    n_observations : int
        The number of rows before any were compressed or added.
    logistic : bool
    anchor : float
        Sparse columns cannot be centred. The prior on the *centred* intercept is then one more
        row, the last, that holds the column means and has this precision. It is 0 if dense.
    """

    values: np.ndarray
    rows: np.ndarray
    starts: np.ndarray
    gram: np.ndarray
    y: np.ndarray
    n_observations: int
    logistic: bool
    anchor: float

    @property
    def matrix(self) -> Matrix:
        """The columns as a matrix, without a copy."""
        shape = len(self.y), len(self.starts) - 1
        if self.anchor:
            return sparse.csc_array((self.values, self.rows, self.starts), shape=shape)
        return self.values.reshape(shape, order="F")


def dense_room(X: Matrix) -> float:
    """Return how many entries a dense form of X may have, which keeps memory O(size of X)."""
    return max(4 * X.nnz, 2**20) if sparse.issparse(X) else np.inf


def make_design(
    X: Matrix, offset: np.ndarray, y: np.ndarray, *, logistic: bool, intercept_sd: float
) -> Design:
    """Lay out the centred design ``X - offset``, where ``offset`` is 0 unless ``X`` is sparse."""
    n, p = X.shape
    room = dense_room(X)
    gram = np.empty((0, 0))
    if not logistic and n > p + 2 and p * p <= room:
        matrix, y = _compress(X, offset, y)
        gram = matrix.T @ matrix
    elif n * p <= room:
        matrix = np.ones((n, p + 1), order="F")
        np.subtract(X.toarray() if sparse.issparse(X) else X, offset, out=matrix[:, :p])
    else:
        blocks = [[X, np.ones((n, 1))], [offset[None, :], np.ones((1, 1))]]
        csc = sparse.block_array(blocks, format="csc")
        rows, starts = csc.indices.astype(np.int64), csc.indptr.astype(np.int64)
        return Design(csc.data, rows, starts, gram, np.append(y, 0), n, logistic, intercept_sd**-2)
    rows, starts = np.empty(0, dtype=np.int64), np.arange(p + 2) * len(y)
    return Design(matrix.ravel(order="F"), rows, starts, gram, y.copy(), n, logistic, 0.0)


def _compress(X: Matrix, offset: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return p + 2 rows with the inner products of ``[X - offset, 1, y]``.

    They have the same Gaussian likelihood, so the cost of a sweep does not depend on n.
    """
    n, p = X.shape
    require_memory(48 * p * p, f"The Gram matrix of {p:,} columns", "Screen the columns first.")
    gram = np.zeros((p + 2, p + 2))
    gram[:p, :p] = X.T @ X if not sparse.issparse(X) else (X.T @ X).toarray()
    gram[:p, :p] -= n * np.outer(offset, offset)
    gram[p, p] = n
    gram[-1] = np.append(y @ X - y.sum() * offset, [y.sum(), y @ y])
    values, vectors = linalg.eigh(gram, lower=True, driver="evd")
    root = (vectors * np.sqrt(values.clip(0))).T
    if (lost := values < _FAINT * values[-1]).any():
        # Squaring loses these directions, so their products are taken again from the rows.
        faint, small, cross = vectors[:, lost], 0.0, 0.0
        for rows in np.array_split(np.arange(n), 1 + n * lost.sum() // 2**22):
            band, part = X[rows], np.column_stack([np.ones(len(rows)), y[rows]])
            fit = band @ faint[:p] - offset @ faint[:p] + part @ faint[p:]
            small += fit.T @ fit
            cross += np.vstack([band.T @ fit - np.outer(offset, fit.sum(axis=0)), part.T @ fit])
        shared = vectors[:, ~lost].T @ cross / np.sqrt(values[~lost, None])
        root[~lost] += shared @ faint.T
        root[lost] = gram_root(small - shared.T @ shared) @ faint.T
    return root[:, :-1], root[:, -1]


def gram_root(gram: np.ndarray) -> np.ndarray:
    """Return rows with the inner products in a lower triangle, even if columns are collinear."""
    values, vectors = linalg.eigh(gram, lower=True, driver="evd")
    return (vectors * np.sqrt(values.clip(0))).T


@vectorized
def column_dot(design: Design, j: int, vector: np.ndarray) -> float:
    """Return the inner product of column ``j`` and a vector."""
    start, stop = design.starts[j], design.starts[j + 1]
    values, total = design.values[start:stop], 0.0
    if design.anchor:
        rows = design.rows[start:stop]
        for i in range(len(values)):
            total += values[i] * vector[rows[i]]
    else:
        for i in range(len(values)):
            total += values[i] * vector[i]
    return total


@vectorized
def column_dots(
    design: Design, j: int, vectors: np.ndarray, slots: np.ndarray, k: int, out: np.ndarray
) -> None:
    """Write the inner products of column ``j`` and the rows ``slots[:k]`` of ``vectors``."""
    values = design.values[design.starts[j] : design.starts[j + 1]]
    # Four at a time share the loads of the column, and hide each other's latency.
    whole = 0 if design.anchor else k - k % 4
    for r in range(0, whole, 4):
        a, b = vectors[slots[r]], vectors[slots[r + 1]]
        c, d = vectors[slots[r + 2]], vectors[slots[r + 3]]
        sum_a = sum_b = sum_c = sum_d = 0.0
        for i in range(len(values)):
            sum_a += values[i] * a[i]
            sum_b += values[i] * b[i]
            sum_c += values[i] * c[i]
            sum_d += values[i] * d[i]
        out[r], out[r + 1], out[r + 2], out[r + 3] = sum_a, sum_b, sum_c, sum_d
    for r in range(whole, k):
        out[r] = column_dot(design, j, vectors[slots[r]])


@vectorized
def column_add(design: Design, j: int, factor: float, vector: np.ndarray) -> None:
    """Add a multiple of column ``j`` to a vector."""
    start, stop = design.starts[j], design.starts[j + 1]
    values = design.values[start:stop]
    if design.anchor:
        rows = design.rows[start:stop]
        for i in range(len(values)):
            vector[rows[i]] += factor * values[i]
    else:
        for i in range(len(values)):
            vector[i] += factor * values[i]


@vectorized
def column_weigh(
    design: Design, j: int, weights: np.ndarray, residual: np.ndarray, out: np.ndarray
) -> tuple[float, float]:
    """Write ``W x`` into ``out``, which must be clear, and return ``x' W x`` and ``x' W r``."""
    start, stop = design.starts[j], design.starts[j + 1]
    values, norm, score = design.values[start:stop], 0.0, 0.0
    if design.anchor:
        rows = design.rows[start:stop]
        for i in range(len(values)):
            out[rows[i]] = weighted = weights[rows[i]] * values[i]
            norm += weighted * values[i]
            score += weighted * residual[rows[i]]
    else:
        for i in range(len(values)):
            out[i] = weighted = weights[i] * values[i]
            norm += weighted * values[i]
            score += weighted * residual[i]
    return norm, score


@vectorized
def column_score(
    design: Design, j: int, weights: np.ndarray, residual: np.ndarray
) -> tuple[float, float]:
    """Return ``x' W x`` and ``x' W r``."""
    start, stop = design.starts[j], design.starts[j + 1]
    values, norm, score = design.values[start:stop], 0.0, 0.0
    if design.anchor:
        rows = design.rows[start:stop]
        for i in range(len(values)):
            weighted = weights[rows[i]] * values[i]
            norm += weighted * values[i]
            score += weighted * residual[rows[i]]
    else:
        for i in range(len(values)):
            weighted = weights[i] * values[i]
            norm += weighted * values[i]
            score += weighted * residual[i]
    return norm, score


@inner
def column_clear(design: Design, j: int, out: np.ndarray) -> None:
    """Make a vector written by :func:`column_weigh` fit for another column."""
    if design.anchor:
        for i in range(design.starts[j], design.starts[j + 1]):
            out[design.rows[i]] = 0.0
