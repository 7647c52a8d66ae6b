"""The compiled part of a transition: the order of the moves whose cost is linear in the design.

A sweep makes the moves that are due, by its number and their ``Periods``. If latent variables make
the rows Gaussian, all of them run on the data. If not, those that need Gaussian rows run on a
surrogate, in batches between the sweeps on the data.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_epgig._runtime.calls import call
from pymc_epgig._runtime.jit import inner, kernel
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.moves.scales import EVERYTHING, SIGMA, SIZE, SLAB, SPIKE
from pymc_epgig.gibbs.moves.table import Moves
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
from pymc_epgig.gibbs.state import Prior, State, in_turn, power
from pymc_epgig.gibbs.surrogate.metropolis import Surrogate
from pymc_epgig.gibbs.workspace import Workspace

#: The move of the shape, among the kinds of ray.
_SHAPE = -1
#: The first arguments of a move. The design and the workspace may be a surrogate's.
type Model = tuple[np.random.Generator, Design, Prior, State, Workspace]
#: The same as Python passes them. numba is slow to find the type of a tuple with a generator.
type Arrays = tuple[Design, Prior, State, Workspace]


class Sweep(NamedTuple):
    """What decides the moves of one sweep, and their order."""

    moves: Moves
    tuning: Tuning
    every: Periods
    number: int
    forward: bool


class Crowding(NamedTuple):
    """The ``eta`` that few columns exceed, and the share of groups that are not quiet.

    These may depend on the shared scales, which the moves that use them hold, but not on ``eta``.
    """

    crowd: float
    busy: float
    #: The factor by which the periods of the scan and the swaps are lengthened.
    rest: int


@inner(forceinline=True)
def _due(period: int, number: int) -> bool:
    return period > 0 and number % period == 0


@inner
def _crowding(model: Model, sweep: Sweep) -> Crowding:
    _, _, prior, state, work = model
    tuning = sweep.tuning
    if prior.adaptive and len(state.mixing) > MOST_ACTIVE:
        share, quiet = MOST_ACTIVE / len(state.mixing), QUIET * tuning.visible
        crowd, busy = call(sweep.moves.survey, prior, state, work, share, quiet)
    else:
        crowd, busy = tuning.crowd * power(state.s[0], prior.q), tuning.busy
    # A scan costs a visit for each busy group. The fewer these are, the more it is the scan that
    # moves the fit, and the less a pass over the whole spike matters.
    return Crowding(crowd, busy, min(1 << round(math.log2(1 + VISIT_COST * busy)), tuning.longest))


@inner
def _move_scales(model: Model, sweep: Sweep) -> None:
    """Make the moves of the shared scales that are due."""
    moves, tuning, every, number, forward = sweep
    _, _, prior, _, _ = model
    exact, visible = _due(every.exact, number), tuning.visible
    steps = (
        (every.sigma, SIGMA, 0.0),
        (every.size, SIZE, 0.0 if prior.eta else visible),
        (every.whole, SIZE, math.inf),
        (every.everything, EVERYTHING, math.inf),
        (every.spike, SPIKE, visible),
        (every.slab, SLAB, 0.0),
        (every.shape, _SHAPE, ACTIVE * visible),
    )
    for k in in_turn(0, len(steps), 1, forward):
        period, kind, reach = steps[k]
        if not _due(period, number):
            continue
        if kind == _SHAPE:
            call(moves.move_shape, *model, tuning.stride, reach, exact)
        else:
            call(moves.move_scale, *model, kind, reach, exact)


@inner
def _draw_eta(model: Model, sweep: Sweep) -> None:
    rng, _, prior, state, _ = model
    call(sweep.moves.draw_large_eta, rng, prior, state, sweep.tuning.visible)


@inner
def _scan(model: Model, sweep: Sweep, crowding: Crowding) -> None:
    """Visit the groups and try a swap, as each is due, with the large groups integrated out."""
    rng, design, prior, state, work = model
    moves, tuning, every, number, forward = sweep
    visits = _due(every.scan * crowding.rest, number)
    swaps = _due(every.relocate * crowding.rest, number)
    if not (visits or swaps):
        return
    active = max(ACTIVE * tuning.visible, crowding.crowd)
    strong = max(STRONG * tuning.visible, crowding.crowd)
    if not call(moves.begin, design, prior, state, work, active):
        raise OverflowError
    if swaps and not forward:
        call(moves.relocate, *model, active, strong)
    if visits and not call(moves.visit_groups, *model, active, crowding.busy, tuning, forward):
        raise OverflowError
    if swaps and forward:
        call(moves.relocate, *model, active, strong)
    call(moves.finish, rng, design, state, work)


@inner
def _refresh(model: Model, sweep: Sweep, crowding: Crowding) -> None:
    pause = 1 if crowding.busy > BUSY[0] else 2 if crowding.busy > BUSY[1] else 4
    if _due(sweep.every.refresh * pause, sweep.number):
        # It runs against the other passes over X, and so starts with what they left in the cache.
        call(sweep.moves.refresh, *model, STRONG * sweep.tuning.visible, not sweep.forward)


@inner
def exact_sweep(model: Model, sweep: Sweep) -> None:
    """Make a sweep on the data. Each move leaves the posterior invariant, so it needs no test."""
    rng, design, prior, state, work = model
    moves, tuning, every, number, _ = sweep
    _move_scales(model, sweep)
    crowding, exact = _crowding(model, sweep), _due(every.exact, number)
    strong = STRONG * max(tuning.visible, crowding.crowd)
    rest = crowding.rest if tuning.hmc.rests else 1
    if _due(every.groups * rest, number) and (exact or design.quadratic):
        call(moves.move_groups, *model, strong, exact)
    if _due(every.exchange * crowding.rest, number) and exact:
        call(moves.exchange, *model, strong)
    hamiltonian, rare = _due(every.hamiltonian * rest, number), _due(every.rare, number)
    if prior.eta and (hamiltonian or rare):
        # A fixed eta has yet to follow the scale.
        _draw_eta(model, sweep)
    if hamiltonian:
        call(moves.move_hamiltonian, *model, tuning.hmc)
    if rare:
        call(moves.move_rare, *model, tuning)
    if _due(every.parameters, number):
        call(moves.move_parameters, rng, design, state, work, tuning.width)
    # The moves above integrate the latent variables out, so they are drawn before they are used.
    if every.latents:
        _draw_eta(model, sweep)
    if every.rows and (exact or _due(every.rows, number) or _due(every.parameters, number)):
        call(moves.draw_rows, rng, design, state, work)
    _scan(model, sweep, crowding)
    _refresh(model, sweep, crowding)


@inner
def _surrogate_sweep(model: Model, sweep: Sweep) -> None:
    """Make the moves that need only Gaussian rows, in one order or in its mirror image."""
    _, _, prior, _, _ = model
    if sweep.forward:
        _move_scales(model, sweep)
        crowding = _crowding(model, sweep)
        if sweep.every.latents:
            _draw_eta(model, sweep)
        _scan(model, sweep, crowding)
        _refresh(model, sweep, crowding)
    else:
        crowding = _crowding(model, sweep)
        _refresh(model, sweep, crowding)
        _scan(model, sweep, crowding)
        if sweep.every.latents:
            _draw_eta(model, sweep)
        _move_scales(model, sweep)
        if sweep.every.latents and prior.eta:
            # A fixed eta follows the scale, in either order.
            _draw_eta(model, sweep)


@inner
def surrogate_batch(
    data: Model, surrogate: Surrogate, moves: Moves, tuning: Tuning, number: int
) -> None:
    """Propose a batch of sweeps on the surrogate, and accept or reject it under the likelihood.

    The Metropolis ratio holds only for a proposal that is reversible under the surrogate. Each move
    is, but a sequence of them is not: its reversal is the same moves in the opposite order. So a
    fair coin picks the order, of the sweeps and of all within them. An even mixture of a kernel
    and its reversal is reversible.
    """
    rng, design, prior, state, work = data
    schedule, every = tuning.schedule, tuning.schedule.surrogate_periods
    # After the first batch in a row, the likelihood and its slope are known from the last test.
    fresh = number % schedule.batches == 0
    call(moves.draw_auxiliary, rng, design, state, work, surrogate, fresh)
    model, forward = (rng, surrogate.design, prior, state, surrogate.work), rng.random() < 0.5
    first = number * schedule.batch_length
    for k in in_turn(first, first + schedule.batch_length, 1, forward):
        _surrogate_sweep(model, Sweep(moves, tuning, every, k, forward))
    accepted = call(moves.accept_or_reject, rng, design, state, work, surrogate)
    if every.shape and not accepted:
        # The guided walk keeps its direction in both orders, so a rejection must turn it round.
        state.direction[0] = -state.direction[0]


@inner
def _record(state: State, row: np.ndarray) -> None:
    """Write the position to the start of a row, as ``Position.as_row`` would."""
    at = 0
    for part in state.coef, state.sigma, state.s, state.shape, state.parameters:
        for i in range(len(part)):
            row[at + i] = part[i]
        at += len(part)


@kernel(_nrt=False)
def transitions(
    rng: np.random.Generator,
    arrays: Arrays,
    surrogate: Surrogate | None,
    moves: Moves,
    tuning: Tuning,
    first: int,
    places: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Make a transition for each of ``places``, and record its result in that one of ``rows``.

    They are numbered from ``first``. ``OverflowError`` means that the workspace is too small.
    """
    design, prior, state, work = arrays
    data = rng, design, prior, state, work
    schedule, every = tuning.schedule, tuning.schedule.periods
    for t in range(first, first + len(places)):
        # Starting afresh keeps rounding errors from adding up.
        call(moves.update_fit, design, state, work)
        # A new position has no latent rows yet, and another block's turn leaves them stale.
        if design.augmented and (t == 0 or len(prior.others) > 0):
            call(moves.draw_rows, rng, design, state, work)
        for number in range(t * schedule.sweeps, (t + 1) * schedule.sweeps):
            exact_sweep(data, Sweep(moves, tuning, every, number, True))
            if surrogate is not None:  # noqa: SIM102  (numba prunes only a test that stands alone)
                if _due(every.surrogate, number):
                    made = number // every.surrogate * schedule.batches
                    for batch in range(made, made + schedule.batches):
                        surrogate_batch(data, surrogate, moves, tuning, batch)
        _record(state, rows[places[t - first]])


@kernel(_nrt=False)
def before_proposal(
    rng: np.random.Generator, arrays: Arrays, surrogate: Surrogate, moves: Moves
) -> None:
    """Draw the surrogate's response, for a move that is made in Python."""
    design, _, state, work = arrays
    call(moves.update_fit, design, state, work)
    call(moves.draw_auxiliary, rng, design, state, work, surrogate, True)


@kernel(_nrt=False)
def after_proposal(
    rng: np.random.Generator, arrays: Arrays, surrogate: Surrogate, moves: Moves
) -> None:
    """Accept or undo the move that followed :func:`before_proposal`."""
    design, _, state, work = arrays
    call(moves.update_fit, surrogate.design, state, surrogate.work)
    call(moves.accept_or_reject, rng, design, state, work, surrogate)
