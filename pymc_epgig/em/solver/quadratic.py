"""A quadratic loss in the loaded coefficients, seen one column at a time.

The solver keeps a *state* that is linear in the coefficients. For dense and sparse columns it
is the weighted residual followed by its sum, through which the intercept is profiled out, so no
column needs centring. For rows of a Gram matrix it is the negative gradient itself.

With a predictor for each class, every column has a coefficient in each, side by side. The state
then holds the residuals of one class after another, and then the sum of each.
"""

from typing import NamedTuple

import numpy as np

from pymc_epgig._runtime.jit import inner
from pymc_epgig.linalg.columns import (
    Four,
    Packed,
    column_add,
    column_add_weighted,
    column_dot,
    column_sums,
)
from pymc_epgig.linalg.passes import panel_dots, panel_subtract, subtract_and_dot


class Quadratic(NamedTuple):
    """The loaded columns. One type serves all three storages, so the solver compiles once.

    Attributes
    ----------
    columns : Packed
    singles : ndarray of float32
        If it is not empty, it stands for the values of dense columns. That halves a pass's reading.
    gram : bool
        Whether they are rows of the Gram matrix. ``columns.rows`` then holds the place of each
        column in such a row.
    n_rows, n_classes : int
        There is one class unless each has a predictor.
    places : ndarray of int, shape (coefficients, 3)
        The column of each coefficient, and where the state has its class's rows and their sum.
    weights : ndarray
        The curvature of the loss in each row, then 1 over their sum (0 without an intercept).
        They are all 1 for a Gram matrix.
    totals, means, diagonal : ndarray
        For each coefficient's column: its weighted sum; its weighted mean if there is an
        intercept, and else 0; and the curvature of the loss along it, which is negative while they
        are out of date.
    norms : ndarray
        The scale of each column, against which its gradient is judged.
    """

    columns: Packed
    singles: np.ndarray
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
def _single(loss: Quadratic) -> Packed:
    return Packed(loss.singles, loss.columns.starts, loss.columns.rows, False, 1, 0)


@inner(forceinline=True)
def force(loss: Quadratic, state: np.ndarray, j: int) -> float:
    """Return the negative derivative of the loss in coefficient j."""
    if loss.gram:
        return state[loss.columns.rows[j]]
    column, first, last = loss.places[j, 0], loss.places[j, 1], loss.places[j, 2]
    if len(loss.singles):
        return column_dot(_single(loss), column, state[first:]) - loss.means[j] * state[last]
    return column_dot(loss.columns, column, state[first:]) - loss.means[j] * state[last]


@inner(forceinline=True)
def move_predictor(loss: Quadratic, linear: np.ndarray, j: int, step: float) -> None:
    """Update the linear predictor for a step in coefficient j."""
    column, linear = loss.places[j, 0], linear[loss.places[j, 1] :]
    if len(loss.singles):
        column_add(_single(loss), column, step, linear)
    else:
        column_add(loss.columns, column, step, linear)


@inner(forceinline=True)
def move(loss: Quadratic, state: np.ndarray, j: int, step: float) -> None:
    """Update the state for a step in coefficient j."""
    if loss.gram:
        move_predictor(loss, state, j, -step)
        return
    column, first, last = loss.places[j, 0], loss.places[j, 1], loss.places[j, 2]
    if len(loss.singles):
        column_add_weighted(_single(loss), column, -step, loss.weights[first:], state[first:])
    else:
        column_add_weighted(loss.columns, column, -step, loss.weights[first:], state[first:])
    state[last] -= step * loss.totals[j]


@inner(forceinline=True)
def force_after(loss: Quadratic, state: np.ndarray, moved: int, step: float, j: int) -> float:
    """Make a step in one coefficient, and return the force on another. There must be one class."""
    if not step:
        return force(loss, state, j)
    if loss.gram:
        # Found first, the force can be worked on while the state is still being written.
        place = loss.columns.rows[j]
        entry = loss.columns.starts[moved] + place
        product = loss.singles[entry] if len(loss.singles) else loss.columns.values[entry]
        result = state[place] - step * product
        move(loss, state, moved, step)
        return result
    if loss.columns.sparse:
        move(loss, state, moved, step)
        return force(loss, state, j)
    state[-1] -= step * loss.totals[moved]
    if len(loss.singles):
        product = subtract_and_dot(_single(loss), moved, step, loss.weights, state, j)
    else:
        product = subtract_and_dot(loss.columns, moved, step, loss.weights, state, j)
    return product - loss.means[j] * state[-1]


@inner(forceinline=True)
def _panel(listed: np.ndarray, k: int) -> Four[int]:
    """Return four of the listed coefficients. The last one is repeated if they run out."""
    last = len(listed) - 1
    return listed[k], listed[k + 1], listed[min(k + 2, last)], listed[min(k + 3, last)]


@inner
def forces(loss: Quadratic, state: np.ndarray, listed: np.ndarray, out: np.ndarray) -> None:
    """Write the force on each listed coefficient to its place in ``out``."""
    k, panels = 0, not (loss.gram or loss.columns.sparse) and loss.n_classes == 1
    while panels and k + 1 < len(listed):
        js, k = _panel(listed, k), k + 4
        if len(loss.singles):
            products = panel_dots(_single(loss), js, state)
        else:
            products = panel_dots(loss.columns, js, state)
        for i in range(4):
            out[js[i]] = products[i] - loss.means[js[i]] * state[-1]
    for j in listed[k:]:
        out[j] = force(loss, state, j)


@inner
def moves(loss: Quadratic, state: np.ndarray, listed: np.ndarray, steps: np.ndarray) -> None:
    """Update the state for a step in each listed coefficient, found at its place in ``steps``."""
    k, panels = 0, not loss.columns.sparse and loss.n_classes == 1
    while panels and k + 1 < len(listed):
        js, left, k = _panel(listed, k), len(listed) - k, k + 4
        by = steps[js[0]], steps[js[1]], steps[js[2]] * (left > 2), steps[js[3]] * (left > 3)
        if len(loss.singles):
            panel_subtract(_single(loss), js, by, loss.weights, state)
        else:
            panel_subtract(loss.columns, js, by, loss.weights, state)
        for i in range(0 if loss.gram else 4):
            state[-1] -= by[i] * loss.totals[js[i]]
    for j in listed[k:]:
        move(loss, state, j, steps[j])


@inner
def measure(loss: Quadratic, j: int) -> None:
    """Renew a column's sums after a change of weights."""
    column, weights = loss.places[j, 0], loss.weights[loss.places[j, 1] :]
    if len(loss.singles):
        total, squares = column_sums(_single(loss), column, weights)
    else:
        total, squares = column_sums(loss.columns, column, weights)
    inverse_mass = loss.weights[loss.places[j, 2]]
    loss.totals[j], loss.means[j] = total, total * inverse_mass
    loss.diagonal[j] = max(squares - total * total * inverse_mass, 1e-12 * squares)
