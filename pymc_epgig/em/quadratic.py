"""A quadratic loss in the loaded coefficients, seen one column at a time.

The solver keeps a *state* that is linear in the coefficients. For dense and sparse columns it
is the weighted residual followed by its sum, through which the intercept is profiled out, so no
column needs centring. For rows of a Gram matrix it is the negative gradient itself.
"""

from typing import NamedTuple

import numpy as np

from pymc_epgig._jit import inner
from pymc_epgig.linalg.columns import (
    Packed,
    column_add,
    column_add_weighted,
    column_dot,
    column_sums,
)


class Quadratic(NamedTuple):
    """The loaded columns. One type serves all three storages, so the solver compiles once.

    Attributes
    ----------
    columns : Packed
    gram : bool
        Whether they are rows of the Gram matrix. ``columns.rows`` then holds the place of each
        column in such a row.
    weights : ndarray
        The curvature of the loss in each row, then 1 over their sum (0 without an intercept).
    totals, means, diagonal : ndarray
        For each column: its weighted sum; its weighted mean if there is an intercept, and else
        0; and the curvature of the loss along it, which is negative while they are out of date.
    norms : ndarray
        The scale of each column, against which its gradient is judged.
    """

    columns: Packed
    gram: bool
    weights: np.ndarray
    totals: np.ndarray
    means: np.ndarray
    diagonal: np.ndarray
    norms: np.ndarray


@inner(forceinline=True)
def force(loss: Quadratic, state: np.ndarray, j: int) -> float:
    """Return the negative derivative of the loss in coefficient j."""
    if loss.gram:
        return state[loss.columns.rows[j]]
    return column_dot(loss.columns, j, state) - loss.means[j] * state[-1]


@inner(forceinline=True)
def move(loss: Quadratic, state: np.ndarray, j: int, step: float) -> None:
    """Update the state for a step in coefficient j."""
    if loss.gram:
        column_add(loss.columns, j, -step, state)
    else:
        column_add_weighted(loss.columns, j, -step, loss.weights, state)
        state[-1] -= step * loss.totals[j]


@inner
def measure(loss: Quadratic, j: int) -> None:
    """Renew a column's sums after a change of weights."""
    total, squares = column_sums(loss.columns, j, loss.weights)
    inverse_mass = loss.weights[-1]
    loss.totals[j], loss.means[j] = total, total * inverse_mass
    loss.diagonal[j] = max(squares - total * total * inverse_mass, 1e-12 * squares)
