"""Kernels on several columns or vectors at once, which hide each other's waits for memory."""

import numpy as np
from numpy.typing import DTypeLike

from pymc_epgig._runtime.jit import inner, kernel, vectorized
from pymc_epgig.linalg.columns import Packed

#: The bytes in a line of the cache. A vector load or store across two of them costs double.
_LINE = 64

type Four[T] = tuple[T, T, T, T]


def aligned(size: int, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Return an empty vector that begins on a line of the cache."""
    room = np.empty(size + _LINE, dtype)
    return room[-room.ctypes.data % _LINE // room.itemsize :][:size]


@inner(forceinline=True)
def _pair(X: Packed, j: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    return X.values[X.starts[j] : X.starts[j + 1]], X.values[X.starts[k] : X.starts[k + 1]]


@vectorized
def panel_dots(X: Packed, js: Four[int], vector: np.ndarray) -> Four[float]:
    """Return the inner products of four dense columns and a vector."""
    (a, b), (c, d) = _pair(X, js[0], js[1]), _pair(X, js[2], js[3])
    sum_a = sum_b = sum_c = sum_d = 0.0
    for i in range(len(a)):
        sum_a += a[i] * vector[i]
        sum_b += b[i] * vector[i]
        sum_c += c[i] * vector[i]
        sum_d += d[i] * vector[i]
    return sum_a, sum_b, sum_c, sum_d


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


@kernel(_nrt=False, fastmath={"contract"})
def sparse_dots(X: Packed, vectors: np.ndarray, out: np.ndarray) -> None:
    """Write the products of every sparse column with four vectors, whose entries interleave."""
    for j in range(len(X.starts) - 1):
        values, rows = X.values[X.starts[j] : X.starts[j + 1]], X.rows[X.starts[j] :]
        a = b = c = d = 0.0
        for i in range(len(values)):
            value, row = values[i], 4 * rows[i]
            a, b = a + value * vectors[row], b + value * vectors[row + 1]
            c, d = c + value * vectors[row + 2], d + value * vectors[row + 3]
        out[0, j], out[1, j], out[2, j], out[3, j] = a, b, c, d
