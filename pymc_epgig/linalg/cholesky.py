"""Kernels on a Cholesky factor L whose variables come and go.

``upper[:k, :k]`` holds the transpose of L, so that every loop runs along a row.
"""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner, vectorized


@vectorized
def dot(a: np.ndarray, b: np.ndarray, k: int) -> float:
    """Return the inner product of the first ``k`` entries."""
    total = 0.0
    for i in range(k):
        total += a[i] * b[i]
    return total


@vectorized
def solve_forward(upper: np.ndarray, k: int, vector: np.ndarray) -> None:
    """Multiply a vector by ``L^-1`` in place."""
    for i in range(k):
        vector[i] = value = vector[i] / upper[i, i]
        row, rest = upper[i, i + 1 : k], vector[i + 1 : k]
        for j in range(len(row)):
            rest[j] -= value * row[j]


@inner(forceinline=True)
def solve_backward(upper: np.ndarray, k: int, vector: np.ndarray) -> None:
    """Multiply a vector by ``L'^-1`` in place."""
    for i in range(k - 1, -1, -1):
        row = upper[i]
        vector[i] = (vector[i] - dot(row[i + 1 :], vector[i + 1 :], k - i - 1)) / row[i]


@inner
def remove(upper: np.ndarray, k: int, position: int, solved: np.ndarray) -> None:
    """Take one of ``k + 1`` variables out of the factor, and out of a vector ``L^-1 v``."""
    for i in range(k + 1):
        row = upper[i, max(position, i - 1) : k + 1]
        for c in range(len(row) - 1):
            row[c] = row[c + 1]
    for i in range(position, k):
        # A Givens rotation removes the entry that the shift left below the diagonal.
        length = math.sqrt(upper[i, i] ** 2 + upper[i + 1, i] ** 2)
        cos, sin = upper[i, i] / length, upper[i + 1, i] / length
        top, bottom = upper[i, i:k], upper[i + 1, i:k]
        for c in range(len(top)):
            top[c], bottom[c] = cos * top[c] + sin * bottom[c], cos * bottom[c] - sin * top[c]
        solved[i], solved[i + 1] = (
            cos * solved[i] + sin * solved[i + 1],
            cos * solved[i + 1] - sin * solved[i],
        )
