"""Moves that hand a large coefficient's role to a correlated predictor."""

import math

import numpy as np

from pymc_epgig._cholesky import dot, solve_backward, solve_forward
from pymc_epgig._jit import inner
from pymc_epgig.gibbs.active import (
    Active,
    Block,
    deactivate,
    draw_block,
    log_evidence,
    project,
)
from pymc_epgig.gibbs.design import Design, column_add, column_dot
from pymc_epgig.gibbs.law import Law, State
from pymc_epgig.gibbs.scan import enter, is_active, set_widths

#: How many destinations a relocation tries.
TRIES = 12


@inner
def relocate(
    rng: np.random.Generator,
    design: Design,
    law: Law,
    state: State,
    active: Active,
    block: Block,
    threshold: float,
    strong: float,
    cumulative: np.ndarray,
    work: np.ndarray,
) -> None:
    """Offer the variances of one group with ``eta > strong`` to inactive groups of its size.

    Jumps alone would have to pass through a model with both or neither of two correlated
    predictors. Groups are exchangeable, so the prior cancels from the ratio of a swap.
    """
    holder, count = -1, 0
    for g in range(len(state.eta)):
        if is_active(law, state, g, strong):
            count += 1
            holder = g if rng.random() * count < 1 else holder
    if holder < 0:
        return
    m = law.bounds[holder + 1] - law.bounds[holder]
    for j in range(law.bounds[holder], law.bounds[holder + 1]):
        deactivate(design, active, j)
    _rank_candidates(design, law, state, active, block, holder, threshold, cumulative, work)
    for _ in range(TRIES):
        target = rng.random() * cumulative[-1]
        other, high = 0, len(state.eta) - 1
        while other < high:
            middle = (other + high) // 2
            other, high = (other, middle) if cumulative[middle + 1] > target else (middle + 1, high)
        weight = cumulative[other + 1] - cumulative[other]
        if other == holder or not weight > 0:
            continue
        held, offered = law.bounds[holder], law.bounds[other]
        for i in range(m):
            block.columns[i], block.columns[m + i] = held + i, offered + i
        project(design, state, active, block, 2 * m)
        set_widths(law, state, block, 0, held, m, state.eta[holder])
        set_widths(law, state, block, m, offered, m, state.eta[other])
        ratio = math.log((cumulative[holder + 1] - cumulative[holder]) / weight)
        ratio -= log_evidence(block, 2 * m)
        for i in range(m):
            block.sd[i], block.sd[m + i] = block.sd[m + i], block.sd[i]
        if ratio + log_evidence(block, 2 * m) > -rng.standard_exponential():
            draw_block(rng, design, state, active, block, 2 * m, m)
            state.eta[holder], state.eta[other] = state.eta[other], state.eta[holder]
            for i in range(m):
                a, b = held + i, offered + i
                state.mixing[a], state.mixing[b] = state.mixing[b], state.mixing[a]
            holder = other
    enter(design, law, state, active, block, holder)


@inner
def _rank_candidates(
    design: Design,
    law: Law,
    state: State,
    active: Active,
    block: Block,
    holder: int,
    threshold: float,
    cumulative: np.ndarray,
    work: np.ndarray,
) -> None:
    """Weigh each place for the holder by how well it fits what the active columns leave.

    The inactive coefficients are ignored, so the weights are the same after a swap as before.
    """
    mean, n = block.cross[0], len(work)
    for i in range(active.size[0]):
        mean[i] = dot(active.weighted[active.slots[i]], state.response, n)
    solve_forward(active.factor, active.size[0], mean)
    solve_backward(active.factor, active.size[0], mean)
    for i in range(n):
        work[i] = state.response[i]
    for i in range(active.size[0]):
        column_add(design, active.columns[i], -mean[i], work)
    for i in range(n):
        work[i] *= state.weights[i]
    m = law.bounds[holder + 1] - law.bounds[holder]
    cumulative[0] = 0.0
    for g in range(len(state.eta)):
        score = 0.0
        if law.bounds[g + 1] - law.bounds[g] == m and (g == holder or state.eta[g] <= threshold):
            for j in range(law.bounds[g], law.bounds[g + 1]):
                score += column_dot(design, j, work) ** 2
        cumulative[g + 1] = cumulative[g] + score**5
