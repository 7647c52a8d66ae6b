"""Kernels on one column of a dense or sparse matrix. Only other kernels may call them."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pymc_epgig._runtime.jit import inner, vectorized

type Four[T] = tuple[T, T, T, T]


class Packed(NamedTuple):
    """Columns end to end. One type serves dense and sparse ones, so a kernel compiles once.

    Attributes
    ----------
    values, starts : ndarray
        Column ``j`` is ``values[starts[j]:starts[j + 1]]``.
    rows : ndarray of uint32
        The row of each sparse entry. Unsigned indices spare numba's test for negative ones.
    sparse : bool
    copies, height : int
        The matrix may be so many copies of these columns, each in its own block of so many rows.
        Column ``j`` is then stored column ``j // copies``, in block ``j % copies``.
    """

    values: np.ndarray
    starts: np.ndarray
    rows: np.ndarray
    sparse: bool
    copies: int = 1
    height: int = 0


def pack(X: Any, copies: int = 1) -> Packed:
    """Lay out a float64 matrix. The values are not copied if it is CSC, or in Fortran order."""
    if sparse.issparse(X):
        X = X.tocsc()
        rows = X.indices.astype(np.uint32)
        return Packed(X.data, X.indptr.astype(np.int64), rows, True, copies, X.shape[0])
    starts = np.arange(X.shape[1] + 1, dtype=np.int64) * len(X)
    return Packed(X.ravel(order="F"), starts, np.empty(0, dtype=np.uint32), False, copies, len(X))


def unpack(X: Packed, n_rows: int) -> Any:
    """Return the stored columns as a matrix that shares their values."""
    shape = n_rows, len(X.starts) - 1
    if X.sparse:
        return sparse.csc_array((X.values, X.rows, X.starts), shape=shape)
    return X.values.reshape(shape, order="F")


@inner(forceinline=True)
def _locate(X: Packed, j: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the values of a column, their rows if it is sparse, and where its block begins."""
    top = 0
    if X.copies > 1:
        j, top = j // X.copies, j % X.copies * X.height
    return X.values[X.starts[j] : X.starts[j + 1]], X.rows[X.starts[j] : X.starts[j + 1]], top


@vectorized
def column_dot(X: Packed, j: int, vector: np.ndarray) -> float:
    """Return the inner product of column ``j`` and a vector."""
    values, rows, top = _locate(X, j)
    vector, total = vector[top:], 0.0
    if X.sparse:
        for i in range(len(values)):
            total += values[i] * vector[rows[i]]
    else:
        for i in range(len(values)):
            total += values[i] * vector[i]
    return total


@vectorized
def four_dots(
    x: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray
) -> Four[float]:
    """Return the inner products of ``x`` and four vectors that are at least as long.

    Four at a time share the loads of ``x``, and hide each other's latency.
    """
    sum_a = sum_b = sum_c = sum_d = 0.0
    for i in range(len(x)):
        sum_a += x[i] * a[i]
        sum_b += x[i] * b[i]
        sum_c += x[i] * c[i]
        sum_d += x[i] * d[i]
    return sum_a, sum_b, sum_c, sum_d


@vectorized
def column_dots(
    X: Packed, j: int, vectors: np.ndarray, slots: np.ndarray, k: int, out: np.ndarray
) -> None:
    """Write the inner products of column ``j`` and the rows ``slots[:k]`` of ``vectors``."""
    values, _, top = _locate(X, j)
    whole = 0 if X.sparse else k - k % 4
    for r in range(0, whole, 4):
        a, b = vectors[slots[r], top:], vectors[slots[r + 1], top:]
        c, d = vectors[slots[r + 2], top:], vectors[slots[r + 3], top:]
        out[r], out[r + 1], out[r + 2], out[r + 3] = four_dots(values, a, b, c, d)
    for r in range(whole, k):
        out[r] = column_dot(X, j, vectors[slots[r]])


@vectorized
def column_add(X: Packed, j: int, factor: float, vector: np.ndarray) -> None:
    """Add a multiple of column ``j`` to a vector."""
    values, rows, top = _locate(X, j)
    vector = vector[top:]
    if X.sparse:
        for i in range(len(values)):
            vector[rows[i]] += factor * values[i]
    else:
        for i in range(len(values)):
            vector[i] += factor * values[i]


@vectorized
def column_add_weighted(
    X: Packed, j: int, factor: float, weights: np.ndarray, vector: np.ndarray
) -> None:
    """Add a multiple of ``W x`` to a vector, where x is column ``j``."""
    values, rows, top = _locate(X, j)
    weights, vector = weights[top:], vector[top:]
    if X.sparse:
        for i in range(len(values)):
            vector[rows[i]] += factor * weights[rows[i]] * values[i]
    else:
        for i in range(len(values)):
            vector[i] += factor * weights[i] * values[i]


@vectorized
def column_sums(X: Packed, j: int, weights: np.ndarray) -> tuple[float, float]:
    """Return the weighted sums of column ``j`` and of its squares."""
    values, rows, top = _locate(X, j)
    weights, total, squares = weights[top:], 0.0, 0.0
    if X.sparse:
        for i in range(len(values)):
            total += weights[rows[i]] * values[i]
            squares += weights[rows[i]] * values[i] * values[i]
    else:
        for i in range(len(values)):
            total += weights[i] * values[i]
            squares += weights[i] * values[i] * values[i]
    return total, squares


@vectorized
def column_weigh(
    X: Packed, j: int, weights: np.ndarray, residual: np.ndarray, out: np.ndarray
) -> tuple[float, float]:
    """Write ``W x`` into ``out``, which must be clear, and return ``x' W x`` and ``x' W r``."""
    values, rows, top = _locate(X, j)
    weights, residual, out, norm, score = weights[top:], residual[top:], out[top:], 0.0, 0.0
    if X.sparse:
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
    X: Packed, j: int, weights: np.ndarray, residual: np.ndarray
) -> tuple[float, float]:
    """Return ``x' W x`` and ``x' W r``."""
    values, rows, top = _locate(X, j)
    weights, residual, norm, score = weights[top:], residual[top:], 0.0, 0.0
    if X.sparse:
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


@inner(forceinline=True)
def column_clear(X: Packed, j: int, out: np.ndarray) -> None:
    """Make a vector written by :func:`column_weigh` fit for another column."""
    values, rows, top = _locate(X, j)
    out = out[top:]
    if X.sparse:
        for i in range(len(rows)):
            out[rows[i]] = 0.0
    elif X.copies > 1:
        # A dense column overwrites its own block, but the next may lie in another.
        for i in range(len(values)):
            out[i] = 0.0
