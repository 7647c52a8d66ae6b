"""A Cholesky factor of the curvature in the non-zero coefficients, kept along a path.

With it, conjugate gradients take a few steps however correlated the columns are. It is built only
once passes without it have cost about as much, so easy problems never pay for it.
"""

import math
from typing import Annotated, NamedTuple, Self

import numpy as np
from numba import types

from pymc_epgig._runtime.calls import Indices, Table, by_reference
from pymc_epgig._runtime.jit import inner, shared
from pymc_epgig.em.solver.quadratic import Quadratic, move, negative_gradients
from pymc_epgig.linalg.cholesky import dot, remove, solve_backward, solve_forward

#: The most columns in a factor, which then takes 8 MB.
MOST = 1000
#: This share is added to the diagonal, so that collinear columns have a factor.
_JITTER = 1e-7


@by_reference
class Factor(NamedTuple):
    """The factor, its first ``size[0]`` columns, and the passes that may be spent on it."""

    upper: Table
    columns: Indices
    size: Indices
    credit: np.ndarray
    #: Whether it holds each loaded column.
    held: Annotated[np.ndarray, types.boolean[::1]]
    vector: np.ndarray

    @classmethod
    def empty(cls, shape: tuple[int, int], selects: bool) -> Self:
        """Return an empty factor. A penalty that ``selects`` keeps about n columns at most."""
        n, p = shape
        most = min(p, 2 * n if selects else p, MOST)
        columns, size = np.empty(most, dtype=np.int64), np.zeros(1, dtype=np.int64)
        held = np.zeros(p, dtype=bool)
        return cls(np.empty((most, most)), columns, size, np.zeros(1), held, np.zeros(most))


@inner
def afford(factor: Factor, loss: Quadratic, coef: np.ndarray, varying: bool) -> bool:
    """Pay for bringing the factor up to date, if the credit allows, and clear what has to go.

    If the curvature is ``varying``, all of it goes whenever a new factor can be paid for.
    """
    if not (factor.credit[0] or factor.size[0]):
        return False
    count = missing = entries = 0
    for j in range(len(coef)):
        if coef[j]:
            count += 1
            if not factor.held[j]:
                missing += 1
            column = loss.places[j, 0]
            entries += loss.columns.starts[column + 1] - loss.columns.starts[column]
    # The passes that a column costs. They rise as the factor outgrows the processor's caches.
    work = count * count / 2 + (0 if loss.gram else entries)
    price = (0.3 + count / 150) * work / (1 + 2 * entries + 600 * count)
    price *= 1 if loss.gram else 2
    if count > len(factor.columns) or factor.credit[0] < price * missing:
        return False
    if varying and factor.credit[0] >= price * count / 2:
        for j in factor.columns[: factor.size[0]]:
            factor.held[j] = False
        factor.credit[0], factor.size[0] = 0.0, 0
    else:
        factor.credit[0] -= price * missing
        drop_zeros(factor, coef)
    return True


@shared
def drop_zeros(factor: Factor, coef: np.ndarray) -> None:
    """Take out the columns whose coefficients are zero."""
    for position in range(factor.size[0] - 1, -1, -1):
        if not coef[factor.columns[position]]:
            factor.held[factor.columns[position]] = False
            factor.size[0] = k = factor.size[0] - 1
            remove(factor.upper, k, position, factor.vector)
            for i in range(position, k):
                factor.columns[i] = factor.columns[i + 1]


@inner
def append(
    factor: Factor, loss: Quadratic, j: int, stiffness: float, spare: np.ndarray, row: np.ndarray
) -> None:
    """Add column j, whose penalty has a given curvature. ``spare`` and ``row`` are overwritten."""
    k, cross = factor.size[0], factor.vector
    for i in range(len(spare)):
        spare[i] = 0.0
    move(loss, spare, j, -1.0)
    negative_gradients(loss, spare, factor.columns[:k], row)
    for i in range(k):
        cross[i] = row[factor.columns[i]]
    solve_forward(factor.upper, k, cross)
    diagonal = (1 + _JITTER) * (loss.diagonal[j] + stiffness)
    pivot = diagonal - dot(cross, cross, k)
    # Rows made under other curvatures may leave this one no positive pivot. It then stands alone.
    fits = pivot > 0.5 * _JITTER * diagonal
    for i in range(k):
        factor.upper[i, k] = cross[i] if fits else 0.0
    factor.upper[k, k] = math.sqrt(pivot if fits else diagonal)
    factor.columns[k], factor.held[j], factor.size[0] = j, True, k + 1


@inner
def precondition(factor: Factor, values: np.ndarray) -> None:
    """Multiply the held columns' values by the inverse of the curvature, in place."""
    k = factor.size[0]
    for i in range(k):
        factor.vector[i] = values[factor.columns[i]]
    solve_forward(factor.upper, k, factor.vector)
    solve_backward(factor.upper, k, factor.vector)
    for i in range(k):
        values[factor.columns[i]] = factor.vector[i]
