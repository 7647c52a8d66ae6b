"""The likelihood of a few columns once the large coefficients have been integrated out.

The *active* columns are those whose coefficients are integrated out; ``coef`` holds 0 for them.
With ``L L' = X_A' W X_A + V_A^-1``, a block of other columns has a Gaussian likelihood whose
precision and score cost O(nk + k^2) a column, for k active ones.
"""

import math
from typing import NamedTuple

import numpy as np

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


class Active(NamedTuple):
    """The active columns. Only the first ``size[0]`` entries count."""

    size: np.ndarray
    columns: np.ndarray
    #: The row of ``weighted`` that holds ``W x`` for each column; spare rows follow.
    slots: np.ndarray
    weighted: np.ndarray
    #: The transpose of L, so that a forward solve runs along rows.
    factor: np.ndarray
    #: The response less the fit of the columns that are not active.
    residual: np.ndarray
    #: ``L^-1 X_A' W residual``.
    score: np.ndarray


class Block(NamedTuple):
    """A few inactive columns, and their likelihood ``exp(score' b - b' precision b / 2)``."""

    columns: np.ndarray
    #: The prior standard deviations D to try.
    sd: np.ndarray
    #: ``L^-1 X_A' W x`` for each column.
    cross: np.ndarray
    precision: np.ndarray
    score: np.ndarray
    #: The Cholesky factor of ``I + D precision D``, and its solve with ``D score``.
    factor: np.ndarray
    solved: np.ndarray


def allocate(n_rows: int, capacity: int, width: int) -> tuple[Active, Block]:
    """Return room for ``capacity`` active columns and for a block of ``width`` columns."""
    active = Active(
        size=np.zeros(1, dtype=np.int64),
        columns=np.zeros(capacity, dtype=np.int64),
        slots=np.arange(capacity + 1, dtype=np.int64),
        weighted=np.zeros((capacity + 1, n_rows)),
        factor=np.zeros((capacity, capacity)),
        residual=np.zeros(n_rows),
        score=np.zeros(capacity),
    )
    block = Block(
        columns=np.zeros(width, dtype=np.int64),
        sd=np.zeros(width),
        cross=np.zeros((width, capacity)),
        precision=np.zeros((width, width)),
        score=np.zeros(width),
        factor=np.zeros((width, width)),
        solved=np.zeros(width),
    )
    return active, block


@inner(forceinline=True)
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


@inner(forceinline=True)
def activate(design: Design, state: State, active: Active, block: Block, j: int, sd: float) -> None:
    """Integrate out the coefficient of column ``j``, which must be 0."""
    k, cross = active.size[0], block.cross[0]
    if k == len(active.columns):
        raise OverflowError
    precision, score = _project(design, state, active, j, cross)
    for i in range(k):
        active.factor[i, k] = cross[i]
    active.factor[k, k] = math.sqrt(precision + 1 / (sd * sd))
    active.score[k] = score / active.factor[k, k]
    active.columns[k] = j
    active.size[0] += 1


@inner(forceinline=True)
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


@inner(forceinline=True)
def project(design: Design, state: State, active: Active, block: Block, m: int) -> None:
    """Compute the likelihood of the block's first ``m`` columns."""
    k = active.size[0]
    spare = active.weighted[active.slots[k]]
    for i in range(m):
        j = block.columns[i]
        block.precision[i, i], block.score[i] = _project(design, state, active, j, block.cross[i])
        for c in range(i):
            block.precision[i, c] = block.precision[c, i] = column_dot(
                design.X, block.columns[c], spare
            ) - dot(block.cross[i], block.cross[c], k)
        column_clear(design.X, j, spare)
    # The residual still has the block's own fit taken out.
    for i in range(m):
        for c in range(m):
            block.score[i] += block.precision[i, c] * state.coef[block.columns[c]]


@inner(forceinline=True)
def log_evidence(block: Block, m: int) -> float:
    """Return the log likelihood with the block integrated out under its ``sd``, less that at 0."""
    factor, solved, sd, total = block.factor, block.solved, block.sd, 0.0
    for i in range(m):
        pivot, value = 0.0, sd[i] * block.score[i]
        for c in range(i):
            entry = sd[i] * block.precision[i, c] * sd[c] - dot(factor[i], factor[c], c)
            factor[i, c] = entry = entry / factor[c, c]
            pivot -= entry * entry
            value -= entry * solved[c]
        factor[i, i] = math.sqrt(1 + max(pivot + sd[i] * block.precision[i, i] * sd[i], 0.0))
        solved[i] = value / factor[i, i]
        total += 0.5 * solved[i] * solved[i] - math.log(factor[i, i])
    return total


@inner(forceinline=True)
def draw_block(
    rng: np.random.Generator,
    design: Design,
    state: State,
    active: Active,
    block: Block,
    m: int,
    explicit: int,
) -> None:
    """Draw the block after :func:`log_evidence`. Keep ``explicit`` values, and zero the rest."""
    solved = block.solved
    for i in range(m - 1, -1, -1):
        solved[i] += rng.standard_normal()
        for c in range(i + 1, m):
            solved[i] -= block.factor[c, i] * solved[c]
        solved[i] /= block.factor[i, i]
        j, value = block.columns[i], solved[i] * block.sd[i] if i < explicit else 0.0
        change = value - state.coef[j]
        if change:
            state.coef[j] = value
            column_add(design.X, j, -change, active.residual)
            cross = block.cross[i]
            for c in range(active.size[0]):
                active.score[c] -= change * cross[c]
