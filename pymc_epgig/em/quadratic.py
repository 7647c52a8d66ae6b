"""A quadratic loss in the loaded coefficients, seen one column at a time.

The solver keeps a *state* that is linear in the coefficients. For dense and sparse columns it
is the weighted residual followed by its sum, through which the intercept is profiled out, so no
column needs centring. For rows of a Gram matrix it is the negative gradient itself.

With a predictor for each class, every column has a coefficient in each, side by side. The state
then holds the residuals of one class after another, and then the sum of each.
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
    n_rows, n_classes : int
        There is one class unless each has a predictor.
    places : ndarray of int, shape (coefficients, 3)
        The column of each coefficient, and where the state has its class's rows and their sum.
    weights : ndarray
        The curvature of the loss in each row, then 1 over their sum (0 without an intercept).
    totals, means, diagonal : ndarray
        For each coefficient's column: its weighted sum; its weighted mean if there is an
        intercept, and else 0; and the curvature of the loss along it, which is negative while they
        are out of date.
    norms : ndarray
        The scale of each column, against which its gradient is judged.
    """

    columns: Packed
    gram: bool
    n_rows: int
    n_classes: int
    places: np.ndarray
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
    column, first, last = loss.places[j, 0], loss.places[j, 1], loss.places[j, 2]
    return column_dot(loss.columns, column, state[first:]) - loss.means[j] * state[last]


@inner(forceinline=True)
def move(loss: Quadratic, state: np.ndarray, j: int, step: float) -> None:
    """Update the state for a step in coefficient j."""
    if loss.gram:
        column_add(loss.columns, j, -step, state)
    else:
        column, first, last = loss.places[j, 0], loss.places[j, 1], loss.places[j, 2]
        column_add_weighted(loss.columns, column, -step, loss.weights[first:], state[first:])
        state[last] -= step * loss.totals[j]


@inner
def move_predictor(loss: Quadratic, linear: np.ndarray, j: int, step: float) -> None:
    """Update the linear predictor for a step in coefficient j."""
    column_add(loss.columns, loss.places[j, 0], step, linear[loss.places[j, 1] :])


@inner
def measure(loss: Quadratic, j: int) -> None:
    """Renew a column's sums after a change of weights."""
    total, squares = column_sums(loss.columns, loss.places[j, 0], loss.weights[loss.places[j, 1] :])
    inverse_mass = loss.weights[loss.places[j, 2]]
    loss.totals[j], loss.means[j] = total, total * inverse_mass
    loss.diagonal[j] = max(squares - total * total * inverse_mass, 1e-12 * squares)
