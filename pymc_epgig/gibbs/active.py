"""The likelihood of a few columns once the large coefficients have been integrated out.

The *active* columns are those whose coefficients are integrated out; ``coef`` holds 0 for them.
With ``L L' = X_A' W X_A + V_A^-1``, the other columns of a visit have a Gaussian likelihood whose
precision and score cost O(nk + k^2) a column, for k active ones.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_epgig._runtime.calls import Indices, Table, by_reference
from pymc_epgig._runtime.jit import inner
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.state import State
from pymc_epgig.linalg.cholesky import dot, remove, solve_forward
from pymc_epgig.linalg.columns import (
    column_add,
    column_clear,
    column_dot,
    column_dots,
    column_weigh,
)


@by_reference
class Active(NamedTuple):
    """The active columns. Only the first ``size[0]`` entries count."""

    size: Indices
    columns: Indices
    #: The row of ``weighted`` that holds ``W x`` for each column; spare rows follow.
    slots: Indices
    weighted: Table
    #: The transpose of L, so that a forward solve runs along rows.
    factor: Table
    #: The response less the fit of the columns that are not active.
    residual: np.ndarray
    #: ``L^-1 X_A' W residual``.
    score: np.ndarray


@by_reference
class Visit(NamedTuple):
    """A few inactive columns, and their likelihood ``exp(score' b - b' precision b / 2)``."""

    columns: Indices
    #: The prior standard deviations D to try.
    sd: np.ndarray
    #: ``L^-1 X_A' W x`` for each column.
    cross: Table
    precision: Table
    score: np.ndarray
    #: The Cholesky factor of ``I + D precision D``, and its solve with ``D score``.
    factor: Table
    solved: np.ndarray


def allocate(n_rows: int, capacity: int, width: int) -> tuple[Active, Visit]:
    """Return a workspace for ``capacity`` active columns and for a visit to ``width`` columns."""
    active = Active(
        size=np.zeros(1, dtype=np.int64),
        columns=np.zeros(capacity, dtype=np.int64),
        slots=np.arange(capacity + 1, dtype=np.int64),
        weighted=np.zeros((capacity + 1, n_rows)),
        factor=np.zeros((capacity, capacity)),
        residual=np.zeros(n_rows),
        score=np.zeros(capacity),
    )
    visit = Visit(
        columns=np.zeros(width, dtype=np.int64),
        sd=np.zeros(width),
        cross=np.zeros((width, capacity)),
        precision=np.zeros((width, width)),
        score=np.zeros(width),
        factor=np.zeros((width, width)),
        solved=np.zeros(width),
    )
    return active, visit


@inner
def _project(
    design: Design, state: State, active: Active, j: int, cross: np.ndarray
) -> tuple[float, float]:
    """Return the precision and score of column ``j``, leaving ``W x`` in the first spare row."""
    k = active.size[0]
    spare = active.weighted[active.slots[k]]
    norm, score = column_weigh(design.X, j, state.weights, active.residual, spare)
    if design.gram.size:
        precision = 1 / state.sigma[0] ** 2
        for i in range(k):
            cross[i] = design.gram[j, active.columns[i]] * precision
    else:
        column_dots(design.X, j, active.weighted, active.slots, k, cross)
    solve_forward(active.factor, k, cross)
    return max(norm - dot(cross, cross, k), 0.0), score - dot(cross, active.score, k)


@inner(inline="always")
def activate(design: Design, state: State, active: Active, visit: Visit, j: int, sd: float) -> None:
    """Integrate out the coefficient of column ``j``, which must be 0. The set must have space."""
    k, cross = active.size[0], visit.cross[0]
    precision, score = _project(design, state, active, j, cross)
    for i in range(k):
        active.factor[i, k] = cross[i]
    active.factor[k, k] = math.sqrt(precision + 1 / (sd * sd))
    active.score[k] = score / active.factor[k, k]
    active.columns[k] = j
    active.size[0] += 1


@inner
def deactivate(design: Design, active: Active, j: int) -> None:
    """Take column ``j`` out of the active set, with a coefficient of 0."""
    active.size[0] = k = active.size[0] - 1
    position = 0
    while active.columns[position] != j:
        position += 1
    slot = active.slots[position]
    column_clear(design.X, j, active.weighted[slot])
    remove(active.factor, k, position, active.score)
    for i in range(position, k):
        active.columns[i], active.slots[i] = active.columns[i + 1], active.slots[i + 1]
    active.slots[k] = slot


@inner
def project(design: Design, state: State, active: Active, visit: Visit, m: int) -> None:
    """Compute the likelihood of the visit's first ``m`` columns."""
    k = active.size[0]
    spare = active.weighted[active.slots[k]]
    for i in range(m):
        j = visit.columns[i]
        visit.precision[i, i], visit.score[i] = _project(design, state, active, j, visit.cross[i])
        for c in range(i):
            visit.precision[i, c] = visit.precision[c, i] = column_dot(
                design.X, visit.columns[c], spare
            ) - dot(visit.cross[i], visit.cross[c], k)
        column_clear(design.X, j, spare)
    # The residual still has the visit's own fit taken out.
    for i in range(m):
        for c in range(m):
            visit.score[i] += visit.precision[i, c] * state.coef[visit.columns[c]]


@inner
def log_evidence(visit: Visit, m: int) -> float:
    """Return the log likelihood with the visited columns integrated out, less that at 0."""
    factor, solved, sd, total = visit.factor, visit.solved, visit.sd, 0.0
    for i in range(m):
        pivot, value = 0.0, sd[i] * visit.score[i]
        for c in range(i):
            entry = sd[i] * visit.precision[i, c] * sd[c] - dot(factor[i], factor[c], c)
            factor[i, c] = entry = entry / factor[c, c]
            pivot -= entry * entry
            value -= entry * solved[c]
        factor[i, i] = math.sqrt(1 + max(pivot + sd[i] * visit.precision[i, i] * sd[i], 0.0))
        solved[i] = value / factor[i, i]
        total += 0.5 * solved[i] * solved[i] - math.log(factor[i, i])
    return total


@inner
def draw_visit(
    rng: np.random.Generator,
    design: Design,
    state: State,
    active: Active,
    visit: Visit,
    m: int,
    explicit: int,
) -> None:
    """Draw the visited columns after :func:`log_evidence`. Zero all but the first ``explicit``."""
    solved = visit.solved
    for i in range(m - 1, -1, -1):
        solved[i] += rng.standard_normal()
        for c in range(i + 1, m):
            solved[i] -= visit.factor[c, i] * solved[c]
        solved[i] /= visit.factor[i, i]
        j, value = visit.columns[i], solved[i] * visit.sd[i] if i < explicit else 0.0
        change = value - state.coef[j]
        if change:
            state.coef[j] = value
            column_add(design.X, j, -change, active.residual)
            cross = visit.cross[i]
            for c in range(active.size[0]):
                active.score[c] -= change * cross[c]
