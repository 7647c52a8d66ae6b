"""The compiled moves. Each is compiled alone when a schedule first needs it, and called by address.

So a model pays only for the moves that it makes. Addresses hold in one process only.
"""

import threading
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, NamedTuple

from pymc_epgig._runtime.calls import Address, address_of, by_reference
from pymc_epgig._runtime.second_core import compiling_elsewhere
from pymc_epgig.gibbs.likelihood import draw_rows, update_fit
from pymc_epgig.gibbs.moves.hmc import move_hamiltonian
from pymc_epgig.gibbs.moves.latents import draw_large_eta
from pymc_epgig.gibbs.moves.parameters import move_parameters
from pymc_epgig.gibbs.moves.rare import move_rare
from pymc_epgig.gibbs.moves.refresh import refresh
from pymc_epgig.gibbs.moves.scales import move_groups, move_scale
from pymc_epgig.gibbs.moves.scan import begin, finish, visit_groups
from pymc_epgig.gibbs.moves.shape import move_shape, survey
from pymc_epgig.gibbs.moves.swaps import exchange, relocate
from pymc_epgig.gibbs.schedule import Schedule
from pymc_epgig.gibbs.surrogate.metropolis import accept_or_reject, draw_auxiliary

#: Each move, and the fields of ``Periods`` that call for it. Every sweep needs those with none.
CALLED_FOR_BY: dict[Callable[..., Any], tuple[str, ...]] = {
    update_fit: (),
    draw_large_eta: (),
    survey: (),
    draw_rows: (),
    move_scale: ("sigma", "size", "whole", "everything", "spike", "slab"),
    move_shape: ("shape",),
    move_groups: ("groups",),
    exchange: ("exchange",),
    move_hamiltonian: ("hamiltonian",),
    move_rare: ("rare",),
    move_parameters: ("parameters",),
    begin: ("scan", "relocate"),
    visit_groups: ("scan",),
    relocate: ("relocate",),
    finish: ("scan", "relocate"),
    refresh: ("refresh",),
    draw_auxiliary: ("surrogate",),
    accept_or_reject: ("surrogate",),
}
#: These share most of their code, and take about half of the time to compile.
_SECOND_CORE = begin, visit_groups, relocate, finish
_LOCK = threading.Lock()

_FIELDS = [(move.__name__, Annotated[int, Address(move)]) for move in CALLED_FOR_BY]
#: The address of each move under its own name, or 0 if it has not been asked for.
Moves: Any = by_reference(NamedTuple("Moves", _FIELDS))  # type: ignore[type-var]


def compile_moves(needed: list[Callable[..., Any]]) -> Moves:
    """Return the addresses of some moves, which are compiled unless they are cached."""
    # Chains in other threads wait here, so that only one starts a second process.
    with _LOCK, compiling_elsewhere([move for move in needed if move in _SECOND_CORE]):
        for move in needed:
            if move not in _SECOND_CORE:
                address_of(move)
    return Moves(*(address_of(move) if move in needed else 0 for move in CALLED_FOR_BY))


@cache
def moves_for(schedule: Schedule) -> Moves:
    """Return the addresses of the moves that a schedule makes."""
    both = schedule.periods, schedule.surrogate_periods
    due = {name for periods in both for name, period in periods._asdict().items() if period}
    return compile_moves([f for f, names in CALLED_FOR_BY.items() if not names or due & {*names}])
