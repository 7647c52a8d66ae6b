"""Kernels on many columns, which share the loads of a vector if they are dense."""

import numpy as np

from pymc_epgig._runtime.jit import vectorized
from pymc_epgig.linalg.columns import Packed, column_add, column_dot, column_score


@vectorized(forceinline=False)
def add_product(X: Packed, factors: np.ndarray, vector: np.ndarray) -> None:
    """Add ``X @ factors`` to a vector, without reading a column whose factor is 0."""
    n = X.height
    for copy in range(X.copies):
        own, out = factors[copy :: X.copies], vector[copy * n :]
        first = second = third = waiting = 0
        for j in range(len(own)):
            if not own[j]:
                continue
            if X.sparse:
                column_add(X, j * X.copies + copy, own[j], vector)
            elif waiting < 3:
                first, second, third, waiting = j, first, second, waiting + 1
            else:
                a, b = X.values[third * n :], X.values[second * n :]
                c, d = X.values[first * n :], X.values[j * n :]
                s, t, u, v, waiting = own[third], own[second], own[first], own[j], 0
                for i in range(n):
                    out[i] += (s * a[i] + t * b[i]) + (u * c[i] + v * d[i])
        for _ in range(waiting):
            column_add(X, first * X.copies + copy, own[first], vector)
            first, second = second, third


@vectorized(forceinline=False)
def all_dots(X: Packed, vector: np.ndarray, out: np.ndarray) -> None:
    """Write ``vector @ X``."""
    n, count = X.height, len(X.starts) - 1
    whole = 0 if X.sparse else count - count % 4
    for j in range(0, whole, 4):
        a, b = X.values[j * n :], X.values[(j + 1) * n :]
        c, d = X.values[(j + 2) * n :], X.values[(j + 3) * n :]
        for copy in range(X.copies):
            own, at = vector[copy * n :], out[j * X.copies + copy :: X.copies]
            s = t = u = v = 0.0
            for i in range(n):
                s, t = s + a[i] * own[i], t + b[i] * own[i]
                u, v = u + c[i] * own[i], v + d[i] * own[i]
            at[0], at[1], at[2], at[3] = s, t, u, v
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
