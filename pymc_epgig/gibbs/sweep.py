"""The compiled part of a transition: every move whose cost is linear in the size of the design."""

import math

import numpy as np

from pymc_epgig._jit import inner, kernel
from pymc_epgig.gibbs.design import Design, column_add
from pymc_epgig.gibbs.latents import draw_eta, draw_rows
from pymc_epgig.gibbs.law import Law, State, power, scales_of
from pymc_epgig.gibbs.refresh import refresh
from pymc_epgig.gibbs.scales import SIZE, SLAB, SPIKE, move_groups, move_scale, move_sigma
from pymc_epgig.gibbs.scan import begin, finish, visit_groups
from pymc_epgig.gibbs.shape import move_shape, upper_quantile
from pymc_epgig.gibbs.swaps import exchange, relocate
from pymc_epgig.gibbs.tuning import ACTIVE, MOST_ACTIVE, STRONG, Tuning
from pymc_epgig.gibbs.workspace import Workspace


@inner
def _crowd(law: Law, state: State, room: Workspace, tuning: Tuning) -> float:
    """Return the ``eta`` that few columns exceed. It must not depend on the ``eta`` themselves."""
    if law.adaptive and len(state.mixing) > MOST_ACTIVE:
        return upper_quantile(law, scales_of(state), room, MOST_ACTIVE / len(state.mixing))
    return tuning.crowd * power(state.s[0], law.q)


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
        move_sigma(rng, design, law, state, room)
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

    scans = due(every.scan) or due(every.relocate)
    crowd = _crowd(law, state, room, tuning) if scans or design.logistic else 0.0
    if exact and due(every.groups):
        move_groups(rng, design, law, state, room, STRONG * max(visible, crowd))
    if exact and due(every.exchange):
        exchange(rng, design, law, state, room, STRONG * max(visible, crowd))

    # The moves above integrate these variables out, so they are drawn before they are used.
    draw_eta(rng, law, state, visible)
    if exact or due(every.rows):
        draw_rows(rng, design, state, room.fit)

    if scans:
        threshold = max(ACTIVE * visible, crowd)
        begin(design, law, state, room, threshold)
        if due(every.scan):
            visit_groups(rng, design, law, state, room, threshold, tuning)
        if due(every.relocate):
            relocate(rng, design, law, state, room, threshold, max(STRONG * visible, crowd))
        finish(rng, design, state, room)
    if due(every.refresh):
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

    A row starts with the coefficients, and ends with the shared scales.
    """
    for t in range(len(places)):
        # Starting afresh keeps rounding errors from adding up.
        for i in range(len(room.fit)):
            room.fit[i] = 0.0
        for j in range(len(state.coef)):
            column_add(design, j, state.coef[j], room.fit)
        for number in range((first + t) * tuning.sweeps, (first + t + 1) * tuning.sweeps):
            _sweep(rng, design, law, state, room, tuning, number)
        row = rows[places[t]]
        for j in range(len(state.coef)):
            row[j] = state.coef[j]
        row[-3], row[-2], row[-1] = scales_of(state)
