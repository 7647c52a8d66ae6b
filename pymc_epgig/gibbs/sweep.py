"""The compiled part of a transition: every move whose cost is linear in the size of the design."""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner, kernel
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.likelihood import draw_rows, multiply
from pymc_epgig.gibbs.moves.hmc import move_hamiltonian
from pymc_epgig.gibbs.moves.latents import draw_eta
from pymc_epgig.gibbs.moves.parameters import move_parameters
from pymc_epgig.gibbs.moves.refresh import refresh
from pymc_epgig.gibbs.moves.scales import (
    EVERYTHING,
    SIGMA,
    SIZE,
    SLAB,
    SPIKE,
    move_groups,
    move_scale,
    move_sigma,
)
from pymc_epgig.gibbs.moves.scan import begin, finish, visit_groups
from pymc_epgig.gibbs.moves.shape import move_shape, survey
from pymc_epgig.gibbs.moves.swaps import exchange, relocate
from pymc_epgig.gibbs.schedule import (
    ACTIVE,
    BUSY,
    MOST_ACTIVE,
    QUIET,
    STRONG,
    VISIT_COST,
    Periods,
    Tuning,
)
from pymc_epgig.gibbs.state import Law, State, in_turn, power, scales_of
from pymc_epgig.gibbs.surrogate.metropolis import StandIn, offer, settle
from pymc_epgig.gibbs.workspace import Workspace

#: The move of the shape, among the kinds of ray.
_SHAPE = -1


@inner
def _expect(law: Law, state: State, room: Workspace, tuning: Tuning) -> tuple[float, float]:
    """Return the ``eta`` that few columns exceed, and the share of groups that are not quiet.

    These may depend on the shared scales, which the moves that use them hold, but not on ``eta``.
    """
    if law.adaptive and len(state.mixing) > MOST_ACTIVE:
        share = MOST_ACTIVE / len(state.mixing)
        return survey(law, scales_of(state), room, share, QUIET * tuning.visible)
    return tuning.crowd * power(state.s[0], law.q), tuning.busy


@inner(forceinline=True)
def _due(period: int, number: int) -> bool:
    return period > 0 and number % period == 0


@inner
def _move_scales(
    rng: np.random.Generator,
    design: Design,
    law: Law,
    state: State,
    room: Workspace,
    tuning: Tuning,
    every: Periods,
    number: int,
    forward: bool,
) -> None:
    """Make the moves of the shared scales that are due."""
    exact, visible = _due(every.exact, number), tuning.visible
    moves = (
        (every.sigma, SIGMA, 0.0),
        (every.size, SIZE, 0.0 if law.eta else visible),
        (every.whole, SIZE, math.inf),
        (every.everything, EVERYTHING, math.inf),
        (every.spike, SPIKE, visible),
        (every.slab, SLAB, 0.0),
        (every.shape, _SHAPE, ACTIVE * visible),
    )
    for turn in in_turn(0, len(moves), 1, forward):
        period, kind, reach = moves[turn]
        if not _due(period, number):
            continue
        if kind == SIGMA:
            move_sigma(rng, design, law, state, room, exact)
        elif kind == _SHAPE:
            move_shape(rng, design, law, state, room, tuning.stride, reach, exact)
        else:
            move_scale(rng, design, law, state, room, kind, reach, exact)


@inner
def _move_coefficients(
    rng: np.random.Generator,
    design: Design,
    law: Law,
    state: State,
    room: Workspace,
    tuning: Tuning,
    every: Periods,
    number: int,
    forward: bool,
) -> None:
    """Make the other moves that are due. Those that see the exact likelihood only go forward."""
    exact, visible = _due(every.exact, number), tuning.visible
    crowd, busy = _expect(law, state, room, tuning)
    # A scan costs a visit for each busy group. The fewer these are, the more it is the scan that
    # moves the fit, and the less a pass over the whole spike matters.
    rest = min(2 ** round(math.log2(1 + VISIT_COST * busy)), tuning.longest)
    pause = 1 if busy > BUSY[0] else 2 if busy > BUSY[1] else 4
    scans, relocates = _due(every.scan * rest, number), _due(every.relocate * rest, number)
    if _due(every.groups, number) and (exact or design.quadratic):
        move_groups(rng, design, law, state, room, STRONG * max(visible, crowd), exact)
    if _due(every.exchange * rest, number) and exact:
        exchange(rng, design, law, state, room, STRONG * max(visible, crowd))
    if _due(every.hamiltonian, number):
        if law.eta:
            # A fixed eta has yet to follow the scale.
            draw_eta(rng, law, state, visible)
        move_hamiltonian(rng, design, law, state, room, tuning)
    if _due(every.parameters, number):
        move_parameters(rng, design, state, room, tuning.width)

    for turn in in_turn(0, 3, 1, forward):
        if turn == 0 and every.latents:
            # The moves above integrate these variables out, so they are drawn before they are used.
            draw_eta(rng, law, state, visible)
            if every.rows and (exact or _due(every.rows, number) or _due(every.parameters, number)):
                draw_rows(rng, design, state, room)
        elif turn == 1 and (scans or relocates):
            threshold, strong = max(ACTIVE * visible, crowd), max(STRONG * visible, crowd)
            begin(design, law, state, room, threshold)
            for part in in_turn(0, 2, 1, forward):
                if part == 0 and scans:
                    visit_groups(rng, design, law, state, room, threshold, busy, tuning, forward)
                elif part == 1 and relocates:
                    relocate(rng, design, law, state, room, threshold, strong)
            finish(rng, design, state, room)
        elif turn == 2 and _due(every.refresh * pause, number):
            refresh(rng, design, law, state, room, STRONG * visible, forward)


@kernel(_nrt=False)
def transitions(
    rng: np.random.Generator,
    design: Design,
    law: Law,
    state: State,
    room: Workspace,
    stand_in: StandIn,
    tuning: Tuning,
    first: int,
    places: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Make a transition for each of ``places``, and write its result to that row.

    Each sweep on the data may be followed by batches of sweeps on a stand-in. These run backwards
    half of the time, which makes a batch reversible. A row starts with the coefficients and the
    family's other parameters, and ends with the scales.
    """
    for t in range(len(places)):
        # Starting afresh keeps rounding errors from adding up.
        multiply(design, state.coef, room.fit)
        if design.augmented and (first + t == 0 or len(law.others)):
            draw_rows(rng, design, state, room)
        for number in range((first + t) * tuning.sweeps, (first + t + 1) * tuning.sweeps):
            sweep = design, law, state, room, tuning, tuning.periods, number
            offers = tuning.offers * _due(tuning.periods.offer, number)
            # One call serves both kinds of sweep, since a second would be compiled again.
            forward, batch = number >= 0, tuning.batch
            for count in range(-1, offers * batch):
                k = count % batch if count >= 0 else -1
                if k == 0:
                    offer(rng, design, state, room, stand_in, count == 0)
                    forward = rng.random() < 0.5
                if k >= 0:
                    turn = number // tuning.periods.offer * offers * batch + count - k
                    turn += k if forward else batch - 1 - k
                    model, own = stand_in.design, stand_in.room
                    sweep = model, law, state, own, tuning, tuning.proposed, turn
                for half in in_turn(0, 2, 1, forward):
                    if half:
                        _move_coefficients(rng, *sweep, forward)
                    else:
                        _move_scales(rng, *sweep, forward)
                if law.eta and not forward and tuning.proposed.latents:
                    # A fixed eta follows the scale, in either order.
                    draw_eta(rng, law, state, tuning.visible)
                refused = 0 <= k == batch - 1 and not settle(rng, design, state, room, stand_in)
                # The shape keeps its heading in both orders, so a refusal must turn it round.
                if refused and tuning.proposed.shape:
                    state.heading[0] = -state.heading[0]
        row = rows[places[t]]
        for j in range(len(state.coef)):
            row[j] = state.coef[j]
        for k in range(len(state.parameters)):
            row[len(state.coef) + k] = state.parameters[k]
        row[-3], row[-2], row[-1] = scales_of(state)
