"""The compiled loop in which the random effects take turns with the sweeps of a block."""

from typing import Annotated, NamedTuple

import numpy as np

from pymc_epgig._runtime.calls import Address, by_reference, call
from pymc_epgig._runtime.jit import kernel
from pymc_epgig.gibbs.levels.moves import move_levels
from pymc_epgig.gibbs.levels.state import Levels
from pymc_epgig.gibbs.moves.table import Moves
from pymc_epgig.gibbs.schedule import Tuning
from pymc_epgig.gibbs.surrogate.metropolis import Surrogate
from pymc_epgig.gibbs.sweep import Arrays, transitions


@by_reference
class LevelMove(NamedTuple):
    """The address of :func:`move_levels` in this process, and what it works on."""

    address: Annotated[int, Address(move_levels)]
    levels: Levels


@kernel(_nrt=False)
def mixed_transitions(
    rng: np.random.Generator,
    arrays: Arrays,
    surrogate: Surrogate | None,
    moves: Moves,
    tuning: Tuning,
    first: int,
    places: np.ndarray,
    rows: np.ndarray,
    move: LevelMove,
) -> None:
    """Do as ``transitions``, with a move of the random effects before each.

    In this order, any latent rows are fresh for the moves that Python makes next.
    """
    design, prior, state, work = arrays
    for t in range(len(places)):
        record = move.levels.records[places[t]]
        call(move.address, rng, design, prior, state, work, move.levels, record)
        transitions(rng, arrays, surrogate, moves, tuning, first + t, places[t : t + 1], rows)
