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
from pymc_epgig.gibbs.state import Prior, State, in_turn, power, scales_of
from pymc_epgig.gibbs.surrogate.metropolis import Surrogate, accept_or_reject, draw_auxiliary
from pymc_epgig.gibbs.workspace import Workspace

#: The move of the shape, among the kinds of ray.
_SHAPE = -1


@inner
def _expect(prior: Prior, state: State, work: Workspace, tuning: Tuning) -> tuple[float, float]:
    """Return the ``eta`` that few columns exceed, and the share of groups that are not quiet.

    These may depend on the shared scales, which the moves that use them hold, but not on ``eta``.
    """
    if prior.adaptive and len(state.mixing) > MOST_ACTIVE:
        share = MOST_ACTIVE / len(state.mixing)
        return survey(prior, scales_of(state), work, share, QUIET * tuning.visible)
    return tuning.crowd * power(state.s[0], prior.q), tuning.busy


@inner(forceinline=True)
def _due(period: int, number: int) -> bool:
    return period > 0 and number % period == 0


@inner
def _move_scales(
    rng: np.random.Generator,
    design: Design,
    prior: Prior,
    state: State,
    work: Workspace,
    tuning: Tuning,
    every: Periods,
    number: int,
    forward: bool,
) -> None:
    """Make the moves of the shared scales that are due."""
    exact, visible = _due(every.exact, number), tuning.visible
    moves = (
        (every.sigma, SIGMA, 0.0),
        (every.size, SIZE, 0.0 if prior.eta else visible),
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
            move_sigma(rng, design, prior, state, work, exact)
        elif kind == _SHAPE:
            move_shape(rng, design, prior, state, work, tuning.stride, reach, exact)
        else:
            move_scale(rng, design, prior, state, work, kind, reach, exact)


@inner
def _move_coefficients(
    rng: np.random.Generator,
    design: Design,
    prior: Prior,
    state: State,
    work: Workspace,
    tuning: Tuning,
    every: Periods,
    number: int,
    forward: bool,
) -> None:
    """Make the other moves that are due. Those that see the exact likelihood only go forward."""
    exact, visible = _due(every.exact, number), tuning.visible
    crowd, busy = _expect(prior, state, work, tuning)
    # A scan costs a visit for each busy group. The fewer these are, the more it is the scan that
    # moves the fit, and the less a pass over the whole spike matters.
    rest = min(2 ** round(math.log2(1 + VISIT_COST * busy)), tuning.longest)
    pause = 1 if busy > BUSY[0] else 2 if busy > BUSY[1] else 4
    scans, relocates = _due(every.scan * rest, number), _due(every.relocate * rest, number)
    if _due(every.groups, number) and (exact or design.quadratic):
        move_groups(rng, design, prior, state, work, STRONG * max(visible, crowd), exact)
    if _due(every.exchange * rest, number) and exact:
        exchange(rng, design, prior, state, work, STRONG * max(visible, crowd))
    if _due(every.hamiltonian, number):
        if prior.eta:
            # A fixed eta has yet to follow the scale.
            draw_eta(rng, prior, state, visible)
        move_hamiltonian(rng, design, prior, state, work, tuning)
    if _due(every.parameters, number):
        move_parameters(rng, design, state, work, tuning.width)

    for turn in in_turn(0, 3, 1, forward):
        if turn == 0 and every.latents:
            # The moves above integrate these variables out, so they are drawn before they are used.
            draw_eta(rng, prior, state, visible)
            if every.rows and (exact or _due(every.rows, number) or _due(every.parameters, number)):
                draw_rows(rng, design, state, work)
        elif turn == 1 and (scans or relocates):
            threshold, strong = max(ACTIVE * visible, crowd), max(STRONG * visible, crowd)
            begin(design, prior, state, work, threshold)
            for part in in_turn(0, 2, 1, forward):
                if part == 0 and scans:
                    visit_groups(rng, design, prior, state, work, threshold, busy, tuning, forward)
                elif part == 1 and relocates:
                    relocate(rng, design, prior, state, work, threshold, strong)
            finish(rng, design, state, work)
        elif turn == 2 and _due(every.refresh * pause, number):
            refresh(rng, design, prior, state, work, STRONG * visible, forward)


@kernel(_nrt=False)
def transitions(
    rng: np.random.Generator,
    design: Design,
    prior: Prior,
    state: State,
    work: Workspace,
    surrogate: Surrogate,
    tuning: Tuning,
    first: int,
    places: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Make a transition for each of ``places``, and write its result to that row.

    Each sweep on the data may be followed by batches of sweeps on a surrogate. These run backwards
    half of the time, which makes a batch reversible. A row starts with the coefficients and the
    family's other parameters, and ends with the scales.
    """
    for t in range(len(places)):
        # Starting afresh keeps rounding errors from adding up.
        multiply(design, state.coef, work.fit)
        if design.augmented and (first + t == 0 or len(prior.others)):
            draw_rows(rng, design, state, work)
        for number in range((first + t) * tuning.sweeps, (first + t + 1) * tuning.sweeps):
            sweep = design, prior, state, work, tuning, tuning.periods, number
            batches = tuning.batches * _due(tuning.periods.surrogate, number)
            # One call serves both kinds of sweep, since a second would be compiled again.
            forward, batch = number >= 0, tuning.batch
            for count in range(-1, batches * batch):
                k = count % batch if count >= 0 else -1
                if k == 0:
                    draw_auxiliary(rng, design, state, work, surrogate, count == 0)
                    forward = rng.random() < 0.5
                if k >= 0:
                    turn = number // tuning.periods.surrogate * batches * batch + count - k
                    turn += k if forward else batch - 1 - k
                    model, own = surrogate.design, surrogate.work
                    sweep = model, prior, state, own, tuning, tuning.proposed, turn
                for half in in_turn(0, 2, 1, forward):
                    if half:
                        _move_coefficients(rng, *sweep, forward)
                    else:
                        _move_scales(rng, *sweep, forward)
                if prior.eta and not forward and tuning.proposed.latents:
                    # A fixed eta follows the scale, in either order.
                    draw_eta(rng, prior, state, tuning.visible)
                refused = 0 <= k == batch - 1 and not accept_or_reject(
                    rng, design, state, work, surrogate
                )
                # The shape keeps its direction in both orders, so a refusal must turn it round.
                if refused and tuning.proposed.shape:
                    state.direction[0] = -state.direction[0]
        row = rows[places[t]]
        for j in range(len(state.coef)):
            row[j] = state.coef[j]
        for k in range(len(state.parameters)):
            row[len(state.coef) + k] = state.parameters[k]
        row[-3], row[-2], row[-1] = scales_of(state)
