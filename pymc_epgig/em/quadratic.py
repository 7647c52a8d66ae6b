"""A quadratic loss in the loaded coefficients, seen one column at a time.

The solver keeps a *state* that is linear in the coefficients. For dense and sparse columns it
is the weighted residual followed by its sum, through which the intercept is profiled out, so no
column needs centring. For rows of a Gram matrix it is the negative gradient itself.
"""

from typing import NamedTuple

import numpy as np

from pymc_epgig._jit import vectorized

DENSE, SPARSE, GRAM = range(3)


class Quadratic(NamedTuple):
    """The loaded columns. One type serves all three storages, so the solver compiles once.

    Attributes
    ----------
    storage : int
    data, indptr : ndarray
        Column j is ``data[indptr[j]:indptr[j + 1]]``.
    indices : ndarray of uint32
        The row of each sparse entry, or the place of each column in a row of the Gram matrix.
    weights : ndarray
        The curvature of the loss in each row, then 1 over their sum (0 without an intercept).
    totals, means, diagonal : ndarray
        For each column: its weighted sum; its weighted mean if there is an intercept, and else
        0; and the curvature of the loss along it, which is negative while they are out of date.
    norms : ndarray
        The scale of each column, against which its gradient is judged.
    """

    storage: int
    data: np.ndarray
    indptr: np.ndarray
    indices: np.ndarray
    weights: np.ndarray
    totals: np.ndarray
    means: np.ndarray
    diagonal: np.ndarray
    norms: np.ndarray


@vectorized(forceinline=True)
def force(loss: Quadratic, state: np.ndarray, j: int) -> float:
    """Return the negative derivative of the loss in coefficient j."""
    if loss.storage == GRAM:
        return state[loss.indices[j]]
    column, total = loss.data[loss.indptr[j] : loss.indptr[j + 1]], 0.0
    if loss.storage == DENSE:
        for i in range(len(column)):
            total += column[i] * state[i]
    else:
        rows = loss.indices[loss.indptr[j] : loss.indptr[j + 1]]
        for i in range(len(column)):
            total += column[i] * state[rows[i]]
    return total - loss.means[j] * state[-1]


@vectorized(forceinline=True)
def add_column(loss: Quadratic, vector: np.ndarray, j: int, multiple: float) -> None:
    """Add a multiple of column j to a vector."""
    column = loss.data[loss.indptr[j] : loss.indptr[j + 1]]
    if loss.storage == SPARSE:
        rows = loss.indices[loss.indptr[j] : loss.indptr[j + 1]]
        for i in range(len(column)):
            vector[rows[i]] += multiple * column[i]
    else:
        for i in range(len(column)):
            vector[i] += multiple * column[i]


@vectorized(forceinline=True)
def move(loss: Quadratic, state: np.ndarray, j: int, step: float) -> None:
    """Update the state for a step in coefficient j."""
    column = loss.data[loss.indptr[j] : loss.indptr[j + 1]]
    if loss.storage == GRAM:
        add_column(loss, state, j, -step)
        return
    if loss.storage == DENSE:
        for i in range(len(column)):
            state[i] -= step * loss.weights[i] * column[i]
    else:
        rows = loss.indices[loss.indptr[j] : loss.indptr[j + 1]]
        for i in range(len(column)):
            state[rows[i]] -= step * loss.weights[rows[i]] * column[i]
    state[-1] -= step * loss.totals[j]


@vectorized
def measure(loss: Quadratic, j: int) -> None:
    """Renew a column's sums after a change of weights."""
    column, total, squares = loss.data[loss.indptr[j] : loss.indptr[j + 1]], 0.0, 0.0
    if loss.storage == DENSE:
        for i in range(len(column)):
            total += loss.weights[i] * column[i]
            squares += loss.weights[i] * column[i] * column[i]
    else:
        rows = loss.indices[loss.indptr[j] : loss.indptr[j + 1]]
        for i in range(len(column)):
            total += loss.weights[rows[i]] * column[i]
            squares += loss.weights[rows[i]] * column[i] * column[i]
    inverse_mass = loss.weights[-1]
    loss.totals[j], loss.means[j] = total, total * inverse_mass
    loss.diagonal[j] = max(squares - total * total * inverse_mass, 1e-12 * squares)
