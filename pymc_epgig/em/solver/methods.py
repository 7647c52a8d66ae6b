"""Sweeps and conjugate gradients, each compiled alone and called by address.

numba optimises a callee again within each of its callers. These two, with the operations of
``quadratic.py``, are most of the solver. This way they are optimised once, and least squares and
Newton's method share their machine code.
"""

from typing import NamedTuple

import numba
from numba import types

from pymc_epgig._runtime.calls import address_of, caller
from pymc_epgig.em.penalty.base import Penalty
from pymc_epgig.em.solver.conjugate import conjugate_gradients
from pymc_epgig.em.solver.iterate import Iterate
from pymc_epgig.em.solver.preconditioner import Factor
from pymc_epgig.em.solver.quadratic import Quadratic
from pymc_epgig.em.solver.steps import sweep

_PAIR = types.UniTuple(types.float64, 2)
#: ``call_sweep(methods.sweep, arguments)`` is ``sweep(*arguments)``, and likewise the other.
call_sweep, call_conjugate_gradients = caller(_PAIR), caller(types.int64)
#: The addresses, by whether the penalty has tables. No other argument's type varies.
_ADDRESSES: dict[bool, tuple[int, int]] = {}


class Methods(NamedTuple):
    """The addresses of the two methods in this process, and the second's preconditioner."""

    sweep: int
    conjugate_gradients: int
    factor: Factor


def methods_for(loss: Quadratic, penalty: Penalty, at: Iterate, factor: Factor) -> Methods:
    """Return the methods for arguments like these, which are compiled on first use."""
    if numba.config.DISABLE_JIT:
        return Methods(address_of(sweep), address_of(conjugate_gradients), factor)
    tabled = penalty.tables is not None
    if tabled not in _ADDRESSES:
        # Both begin with the loss, the penalty, the strength, the iterate, the groups and ``tol``.
        first = [numba.typeof(value) for value in (loss, penalty, 1.0, at, at.every, 1.0)]
        of_sweep = _PAIR(*first, types.float64, types.boolean)
        of_conjugate = types.int64(*first, types.int64, numba.typeof(factor), types.boolean)
        _ADDRESSES[tabled] = (
            address_of(sweep, of_sweep, tabled),
            address_of(conjugate_gradients, of_conjugate, tabled),
        )
    return Methods(*_ADDRESSES[tabled], factor)
