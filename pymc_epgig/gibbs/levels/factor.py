"""A sparse Cholesky factor L on a known pattern, and its solves. Only kernels may call these.

``Packed`` column i holds row i of L in rising order, so its last entry is on the diagonal. That
entry is stored as its inverse. Each function works on the rows ``start:stop``, which must be a
block on the diagonal, and in place.
"""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner
from pymc_epgig.linalg.columns import Packed
from pymc_epgig.special.logs import NO_LOGS, add_log, sum_of

#: A pivot below this share of its entry is rounding error.
_ROUNDING = 1e-14


@inner(forceinline=True)
def _row_dot(L: Packed, i: int, vector: np.ndarray) -> float:
    """Return the product of a vector and the entries of row i that are before the diagonal."""
    total = 0.0
    for e in range(np.uint64(L.starts[i]), np.uint64(L.starts[i + 1] - 1)):
        total += L.values[e] * vector[L.rows[e]]
    return total


@inner(forceinline=True)
def _row_add(L: Packed, i: int, factor: float, vector: np.ndarray) -> None:
    """Add a multiple of those entries to a vector."""
    for e in range(np.uint64(L.starts[i]), np.uint64(L.starts[i + 1] - 1)):
        vector[L.rows[e]] += factor * L.values[e]


@inner(forceinline=True)
def _inverse_pivot(L: Packed, i: int) -> float:
    return L.values[np.uint64(L.starts[i + 1] - 1)]


@inner
def factorize(L: Packed, start: int, stop: int, row: np.ndarray) -> float:
    """Turn the lower triangle of a matrix into its factor, and return that one's log determinant.

    The pattern must have room for all that fills in. ``row`` must be clear, and is left so.
    """
    values, logs = L.values, NO_LOGS
    for i in range(start, stop):
        first, last = np.uint64(L.starts[i]), np.uint64(L.starts[i + 1] - 1)
        pivot = values[last]
        for e in range(first, last):
            j = L.rows[e]
            values[e] = row[j] = (values[e] - _row_dot(L, j, row)) * _inverse_pivot(L, j)
            pivot -= values[e] * values[e]
        for e in range(first, last):
            row[L.rows[e]] = 0.0
        values[last] = 1 / math.sqrt(max(pivot, _ROUNDING * values[last]))
        logs = add_log(logs, -1.0, values[last])
    return sum_of(logs)


@inner
def solve_lower(L: Packed, start: int, stop: int, vector: np.ndarray) -> None:
    """Multiply a vector by L⁻¹."""
    for i in range(start, stop):
        vector[i] = (vector[i] - _row_dot(L, i, vector)) * _inverse_pivot(L, i)


@inner
def solve_upper(L: Packed, start: int, stop: int, vector: np.ndarray) -> None:
    """Multiply a vector by the inverse of Lᵀ."""
    for i in range(stop - 1, start - 1, -1):
        vector[i] *= _inverse_pivot(L, i)
        _row_add(L, i, -vector[i], vector)


@inner
def times_upper(L: Packed, start: int, stop: int, vector: np.ndarray) -> None:
    """Multiply a vector by Lᵀ."""
    for i in range(start, stop):
        _row_add(L, i, vector[i], vector)
        vector[i] /= _inverse_pivot(L, i)
