"""The compiled part of a transition: every move whose cost is linear in the size of the design."""

import math

import numpy as np

from pymc_epgig._jit import inner, kernel
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.latents import draw_eta
from pymc_epgig.gibbs.law import Law, State, power, scales_of
from pymc_epgig.gibbs.likelihood import draw_rows
from pymc_epgig.gibbs.refresh import refresh
from pymc_epgig.gibbs.scales import SIZE, SLAB, SPIKE, move_groups, move_scale, move_sigma
from pymc_epgig.gibbs.scan import begin, finish, visit_groups
from pymc_epgig.gibbs.shape import move_shape, survey
from pymc_epgig.gibbs.swaps import exchange, relocate
from pymc_epgig.gibbs.tuning import ACTIVE, BUSY, MOST_ACTIVE, QUIET, STRONG, VISIT_COST, Tuning
from pymc_epgig.gibbs.workspace import Workspace
from pymc_epgig.linalg.columns import column_add


@inner
def _expect(law: Law, state: State, room: Workspace, tuning: Tuning) -> tuple[float, float]:
    """Return the ``eta`` that few columns exceed, and the share of groups that are not quiet.

    These may depend on the shared scales, which the moves that use them hold, but not on ``eta``.
    """
    if law.adaptive and len(state.mixing) > MOST_ACTIVE:
        share = MOST_ACTIVE / len(state.mixing)
        return survey(law, scales_of(state), room, share, QUIET * tuning.visible)
    return tuning.crowd * power(state.s[0], law.q), tuning.busy


@inner
def _sweep(
    rng: np.random.Generator,
    design: Design,
    law: Law,
    state: State,
    room: Workspace,
    tuning: Tuning,
    number: int,
) -> None:
    """Make the moves that are due in a chain's sweep of this number."""

    def due(period: int) -> bool:
        return period > 0 and number % period == 0

    every, visible = tuning.periods, tuning.visible
    exact = due(every.exact)
    if due(every.sigma):
        move_sigma(rng, design, law, state, room, exact)
    if due(every.size):
        move_scale(rng, design, law, state, room, SIZE, 0.0 if law.eta else visible, exact)
    if due(every.whole):
        move_scale(rng, design, law, state, room, SIZE, math.inf, exact)
    if due(every.spike):
        move_scale(rng, design, law, state, room, SPIKE, visible, exact)
    if due(every.slab):
        move_scale(rng, design, law, state, room, SLAB, 0.0, exact)
    if due(every.shape):
        move_shape(rng, design, law, state, room, tuning.stride, ACTIVE * visible, exact)

    crowd, busy = _expect(law, state, room, tuning)
    # A scan costs a visit for each busy group. The fewer these are, the more it is the scan that
    # moves the fit, and the less a pass over the whole spike matters.
    rest = min(2 ** round(math.log2(1 + VISIT_COST * busy)), tuning.sweeps)
    pause = 1 if busy > BUSY[0] else 2 if busy > BUSY[1] else 4
    if due(every.groups) and (exact or design.quadratic):
        move_groups(rng, design, law, state, room, STRONG * max(visible, crowd), exact)
    if due(every.exchange * rest) and exact:
        exchange(rng, design, law, state, room, STRONG * max(visible, crowd))

    # The moves above integrate these variables out, so they are drawn before they are used.
    draw_eta(rng, law, state, visible)
    if exact or due(every.rows):
        draw_rows(rng, design, state, room)

    if due(every.scan * rest) or due(every.relocate * rest):
        threshold = max(ACTIVE * visible, crowd)
        begin(design, law, state, room, threshold)
        if due(every.scan * rest):
            visit_groups(rng, design, law, state, room, threshold, busy, tuning)
        if due(every.relocate * rest):
            relocate(rng, design, law, state, room, threshold, max(STRONG * visible, crowd))
        finish(rng, design, state, room)
    if due(every.refresh * pause):
        refresh(rng, design, law, state, room, STRONG * visible)


@kernel(_nrt=False)
def transitions(
    rng: np.random.Generator,
    design: Design,
    law: Law,
    state: State,
    room: Workspace,
    tuning: Tuning,
    first: int,
    places: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Make a transition for each of ``places``, and write its result to that row.

    A row starts with the coefficients and the family's other parameters, and ends with the scales.
    """
    for t in range(len(places)):
        # Starting afresh keeps rounding errors from adding up.
        for i in range(len(room.fit)):
            room.fit[i] = 0.0
        for j in range(len(state.coef)):
            column_add(design.X, j, state.coef[j], room.fit)
        if first + t == 0:
            draw_rows(rng, design, state, room)
        for number in range((first + t) * tuning.sweeps, (first + t + 1) * tuning.sweeps):
            _sweep(rng, design, law, state, room, tuning, number)
        row = rows[places[t]]
        for j in range(len(state.coef)):
            row[j] = state.coef[j]
        for k in range(len(state.parameters)):
            row[len(state.coef) + k] = state.parameters[k]
        row[-3], row[-2], row[-1] = scales_of(state)
