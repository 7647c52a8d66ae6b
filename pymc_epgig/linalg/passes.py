"""Kernels that take several columns in one pass over the rows.

They share the loads of a vector, and hide each other's waits for memory. A panel is four dense
columns.
"""

import numpy as np
from numpy.typing import DTypeLike

from pymc_epgig._runtime.jit import inner, vectorized
from pymc_epgig.linalg.columns import Four, Packed, column_add, column_dot, column_score, four_dots

#: The bytes in a line of the cache. A vector load or store across two of them costs double.
_LINE = 64


def aligned(size: int, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Return an empty vector that begins on a line of the cache."""
    buffer = np.empty(size + _LINE, dtype)
    start = -buffer.ctypes.data % _LINE // buffer.itemsize
    return buffer[start : start + size]


@inner(forceinline=True)
def _pair(X: Packed, j: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    return X.values[X.starts[j] : X.starts[j + 1]], X.values[X.starts[k] : X.starts[k + 1]]


@vectorized
def panel_dots(X: Packed, js: Four[int], vector: np.ndarray) -> Four[float]:
    """Return the inner products of four dense columns and a vector."""
    (a, b), (c, d) = _pair(X, js[0], js[1]), _pair(X, js[2], js[3])
    return four_dots(vector[: len(a)], a, b, c, d)


@vectorized
def panel_subtract(
    X: Packed, js: Four[int], by: Four[float], weights: np.ndarray, vector: np.ndarray
) -> None:
    """Subtract the weights times a combination of four dense columns from a vector."""
    (a, b), (c, d) = _pair(X, js[0], js[1]), _pair(X, js[2], js[3])
    for i in range(len(a)):
        vector[i] -= weights[i] * (by[0] * a[i] + by[1] * b[i] + by[2] * c[i] + by[3] * d[i])


@vectorized
def subtract_and_dot(
    X: Packed, j: int, by: float, weights: np.ndarray, vector: np.ndarray, other: int
) -> float:
    """Subtract a multiple of ``W x`` from a vector, and return its product with another column."""
    (a, b), total = _pair(X, j, other), 0.0
    for i in range(len(a)):
        vector[i] = value = vector[i] - by * weights[i] * a[i]
        total += value * b[i]
    return total


@vectorized(forceinline=False)
def add_product(X: Packed, factors: np.ndarray, vector: np.ndarray) -> None:
    """Add ``X @ factors`` to a vector, without reading a column whose factor is 0."""
    n = X.height
    for copy in range(X.copies):
        own, out = factors[copy :: X.copies], vector[copy * n :]
        # Dense columns wait until they fill a panel.
        newest = middle = oldest = waiting = 0
        for j in range(len(own)):
            if not own[j]:
                continue
            if X.sparse:
                column_add(X, j * X.copies + copy, own[j], vector)
            elif waiting < 3:
                newest, middle, oldest = j, newest, middle
                waiting += 1
            else:
                a, b = X.values[oldest * n :], X.values[middle * n :]
                c, d = X.values[newest * n :], X.values[j * n :]
                s, t, u, v = own[oldest], own[middle], own[newest], own[j]
                for i in range(n):
                    out[i] += (s * a[i] + t * b[i]) + (u * c[i] + v * d[i])
                waiting = 0
        for _ in range(waiting):
            column_add(X, newest * X.copies + copy, own[newest], vector)
            newest, middle = middle, oldest


@vectorized(forceinline=False)
def all_dots(X: Packed, vector: np.ndarray, out: np.ndarray) -> None:
    """Write ``vector @ X``."""
    n, count = X.height, len(X.starts) - 1
    whole = 0 if X.sparse else count - count % 4
    for j in range(0, whole, 4):
        a, b = X.values[j * n :], X.values[(j + 1) * n :]
        c, d = X.values[(j + 2) * n :], X.values[(j + 3) * n :]
        for copy in range(X.copies):
            own, at = vector[copy * n : (copy + 1) * n], out[j * X.copies + copy :: X.copies]
            at[0], at[1], at[2], at[3] = four_dots(own, a, b, c, d)
    for j in range(whole * X.copies, count * X.copies):
        out[j] = column_dot(X, j, vector)


@vectorized
def add_and_score(
    X: Packed, added: int, factor: float, j: int, weights: np.ndarray, residual: np.ndarray
) -> tuple[float, float]:
    """Add a multiple of one column to r. Then return ``x' W x`` and ``x' W r`` for column ``j``."""
    if X.sparse or X.copies > 1:
        if factor:
            column_add(X, added, factor, residual)
        return column_score(X, j, weights, residual)
    x, other, norm, score = X.values[j * X.height :], X.values[added * X.height :], 0.0, 0.0
    for i in range(X.height):
        residual[i] = value = residual[i] + factor * other[i]
        weighted = weights[i] * x[i]
        norm, score = norm + weighted * x[i], score + weighted * value
    return norm, score
