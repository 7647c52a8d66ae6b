"""A quadratic loss in the loaded coefficients, seen one column at a time.

The solver keeps a *state* that is linear in the coefficients. For dense and sparse columns it
is the weighted residual followed by its sum, through which the intercept is profiled out, so no
column needs centring. For rows of a Gram matrix it is the negative gradient itself.

With a predictor for each class, every column has a coefficient in each, side by side. The state
then holds the residuals of one class after another, and then the sum of each.
"""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, NamedTuple

import numba
import numpy as np
from numba import types

from pymc_epgig._runtime.calls import Address, Indices, address_of, by_reference, caller
from pymc_epgig._runtime.jit import inner
from pymc_epgig.linalg.columns import (
    Four,
    Packed,
    column_add,
    column_add_weighted,
    column_dot,
    column_sums,
    pack,
)
from pymc_epgig.linalg.passes import panel_dots, panel_subtract, subtract_and_dot


class Operations(NamedTuple):
    """The addresses that the functions of these names call, for the reason in ``methods.py``."""

    negative_gradients: int
    move: int
    moves: int
    add_column: int
    measure: int


_PACKED = numba.typeof(pack(np.empty((0, 0))))
_OPERATIONS = types.NamedUniTuple(types.int64, len(Operations._fields), Operations)


@by_reference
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
        The place in ``columns`` of each coefficient, and where the state has its class's rows and
        their sum.
    weights : ndarray
        The curvature of the loss in each row, then 1 over their sum (0 without an intercept).
        They are all 1 for a Gram matrix.
    totals, means, diagonal : ndarray
        For each coefficient's column: its weighted sum; its weighted mean if there is an
        intercept, and else 0; and the curvature of the loss along it, which is negative while they
        are out of date.
    norms : ndarray
        The scale of each column, against which its gradient is judged.
    operations : Operations
        From :func:`compile_operations`.
    """

    columns: Annotated[Packed, _PACKED]
    singles: Annotated[np.ndarray, types.float32[::1]]
    gram: bool
    n_rows: int
    n_classes: int
    places: Annotated[np.ndarray, types.uint32[:, ::1]]
    weights: np.ndarray
    totals: np.ndarray
    means: np.ndarray
    diagonal: np.ndarray
    norms: np.ndarray
    operations: Annotated[Operations, _OPERATIONS]


@cache
def compile_operations(gram: bool) -> Operations:
    """Return the operations on rows of a Gram matrix, or else on columns, for this process."""
    if gram:
        # Only Newton's method adds columns and changes weights, and it never has a Gram matrix.
        return Operations(
            negative_gradients=address_of(_gradients_from_gram),
            move=address_of(_move_gram),
            moves=address_of(_moves_gram),
            add_column=0,
            measure=0,
        )
    return Operations(
        negative_gradients=address_of(_gradients_from_rows),
        move=address_of(_move_rows),
        moves=address_of(_moves_rows),
        add_column=address_of(_add_column),
        measure=address_of(_measure),
    )


@inner(inline="always")
def negative_gradients(
    loss: Quadratic, state: np.ndarray, listed: Indices, out: np.ndarray
) -> None:
    """Write the loss's negative gradient in each listed coefficient to its place in ``out``."""
    _call_on_list(loss.operations.negative_gradients, (loss, state, listed, out))


@inner(inline="always")
def move(loss: Quadratic, state: np.ndarray, j: int, step: float) -> None:
    """Update the state for a step in coefficient j."""
    _call_on_one(loss.operations.move, (loss, state, j, step))


@inner(inline="always")
def moves(loss: Quadratic, state: np.ndarray, listed: Indices, steps: np.ndarray) -> None:
    """Update the state for a step in each listed coefficient, found at its place in ``steps``."""
    _call_on_list(loss.operations.moves, (loss, state, listed, steps))


@inner(inline="always")
def add_column(loss: Quadratic, vector: np.ndarray, j: int, factor: float) -> None:
    """Add a multiple of coefficient j's column to a vector, such as the linear predictor."""
    _call_on_one(loss.operations.add_column, (loss, vector, j, factor))


@inner(inline="always")
def measure(loss: Quadratic, start: int, stop: int) -> None:
    """Renew the sums of a range of columns after a change of weights."""
    _call_measure(loss.operations.measure, (loss, start, stop))


@inner(inline="always")
def _on_columns(operation: Callable[..., Any], loss: Quadratic, arguments: tuple[Any, ...]) -> Any:
    """Return ``operation(columns, *arguments)``, in whichever precision the columns are held."""
    X = loss.columns
    # With one copy of the columns stated, the compiler drops the search for a column's block.
    if len(loss.singles):
        return operation(Packed(loss.singles, X.starts, X.rows, False, 1, 0), *arguments)
    return operation(Packed(X.values, X.starts, X.rows, X.sparse, 1, 0), *arguments)


@inner(forceinline=True)
def _entry(X: Packed, j: int, row: int) -> float:
    return X.values[X.starts[j] + row]


@inner(inline="always")
def _gradient_from_rows(loss: Quadratic, state: np.ndarray, j: int) -> float:
    column, first, last = loss.places[j, 0], loss.places[j, 1], loss.places[j, 2]
    return _on_columns(column_dot, loss, (column, state[first:])) - loss.means[j] * state[last]


@inner(forceinline=True)
def _move_rows(loss: Quadratic, state: np.ndarray, j: int, step: float) -> None:
    column, first, last = loss.places[j, 0], loss.places[j, 1], loss.places[j, 2]
    _on_columns(column_add_weighted, loss, (column, -step, loss.weights[first:], state[first:]))
    state[last] -= step * loss.totals[j]


@inner(forceinline=True)
def _add_column(loss: Quadratic, vector: np.ndarray, j: int, factor: float) -> None:
    _on_columns(column_add, loss, (loss.places[j, 0], factor, vector[loss.places[j, 1] :]))


@inner(inline="always")
def move_and_read(loss: Quadratic, state: np.ndarray, moved: int, step: float, j: int) -> float:
    """Make a step in one coefficient, and return the negative gradient in coefficient j.

    Unless the step is 0, there must be one class.
    """
    if loss.gram:
        place = loss.columns.rows[j]
        gradient = state[place]
        if step:
            # Found first, the gradient can be worked on while the state is still being written.
            gradient -= step * _on_columns(_entry, loss, (moved, place))
            _add_column(loss, state, moved, -step)
        return gradient
    if step:
        state[-1] -= step * loss.totals[moved]
        if not loss.columns.sparse:
            column, other = loss.places[moved, 0], loss.places[j, 0]
            product = _on_columns(
                subtract_and_dot, loss, (column, step, loss.weights, state, other)
            )
            return product - loss.means[j] * state[-1]
        column_add_weighted(loss.columns, moved, -step, loss.weights, state)
    return _gradient_from_rows(loss, state, j)


@inner(inline="always")
def _panel(listed: Indices, k: int) -> Four[int]:
    """Return four of the listed coefficients. The last one is repeated if they run out."""
    last = len(listed) - 1
    return listed[k], listed[k + 1], listed[min(k + 2, last)], listed[min(k + 3, last)]


@inner(forceinline=True)
def _columns_of(loss: Quadratic, js: Four[int]) -> Four[int]:
    places = loss.places
    return places[js[0], 0], places[js[1], 0], places[js[2], 0], places[js[3], 0]


@inner(inline="always")
def _move_panels(loss: Quadratic, state: np.ndarray, listed: Indices, steps: np.ndarray) -> int:
    """Subtract dense columns from the state four at a time; return where in the list that ended."""
    k = 0
    while k + 1 < len(listed):
        js, left = _panel(listed, k), len(listed) - k
        # A repeated coefficient must move only once.
        third, fourth = steps[js[2]] if left > 2 else 0.0, steps[js[3]] if left > 3 else 0.0
        by = steps[js[0]], steps[js[1]], third, fourth
        _on_columns(panel_subtract, loss, (_columns_of(loss, js), by, loss.weights, state))
        k += 4
    return k


def _gradients_from_gram(
    loss: Quadratic, state: np.ndarray, listed: Indices, out: np.ndarray
) -> None:
    for j in listed:
        out[j] = state[loss.columns.rows[j]]


def _move_gram(loss: Quadratic, state: np.ndarray, j: int, step: float) -> None:
    _add_column(loss, state, j, -step)


def _moves_gram(loss: Quadratic, state: np.ndarray, listed: Indices, steps: np.ndarray) -> None:
    k = _move_panels(loss, state, listed, steps)
    for j in listed[k:]:
        move(loss, state, j, steps[j])


def _gradients_from_rows(
    loss: Quadratic, state: np.ndarray, listed: Indices, out: np.ndarray
) -> None:
    k = 0
    if not loss.columns.sparse and loss.n_classes == 1:
        while k + 1 < len(listed):
            js = _panel(listed, k)
            products = _on_columns(panel_dots, loss, (_columns_of(loss, js), state))
            for i in range(4):
                out[js[i]] = products[i] - loss.means[js[i]] * state[-1]
            k += 4
    for j in listed[k:]:
        out[j] = _gradient_from_rows(loss, state, j)


def _moves_rows(loss: Quadratic, state: np.ndarray, listed: Indices, steps: np.ndarray) -> None:
    k = 0
    if not loss.columns.sparse and loss.n_classes == 1:
        k = _move_panels(loss, state, listed, steps)
    for j in listed[:k]:
        state[-1] -= steps[j] * loss.totals[j]
    for j in listed[k:]:
        _move_rows(loss, state, j, steps[j])


def _measure(loss: Quadratic, start: int, stop: int) -> None:
    for j in range(start, stop):
        column, first, last = loss.places[j, 0], loss.places[j, 1], loss.places[j, 2]
        total, squares = _on_columns(column_sums, loss, (column, loss.weights[first:]))
        inverse_mass = loss.weights[last]
        loss.totals[j], loss.means[j] = total, total * inverse_mass
        loss.diagonal[j] = max(squares - total * total * inverse_mass, 1e-12 * squares)


# The operations on a Gram matrix have the same signatures as these.
_call_on_list, _call_on_one, _call_measure = (
    caller(types.void, Address(operation).signature.args)
    for operation in (_moves_rows, _move_rows, _measure)
)
