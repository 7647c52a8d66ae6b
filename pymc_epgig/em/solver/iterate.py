"""The position of the compiled solver, and its scratch space."""

from typing import NamedTuple, Self

import numpy as np

from pymc_epgig._runtime.calls import Indices, Table, by_reference
from pymc_epgig.em.solver.quadratic import Quadratic
from pymc_epgig.linalg.passes import aligned

# The rows of ``Iterate.work``, which have an entry for each coefficient.
#: The loss's negative gradient; the penalty's gradient; the curvature of the penalty's majoriser.
NEG_GRADIENT, PENALTY_SLOPE, PENALTY_BEND = 0, 1, 2
#: Scratch space: a proposal, the way to it, the curvature times that, and the gap to stationarity.
TRIAL, DIRECTION, BENDING, RESIDUAL = 3, 4, 5, 6
#: The coefficients before this Newton step, before the last sweep, at the strength before the
#: last, and at the end of the last Newton step before its acceleration.
SAVED, LAST, PAST, PLAIN = 7, 8, 9, 10
N_ROWS = 11


@by_reference
class Iterate(NamedTuple):
    """The solver's position and its scratch space.

    Attributes
    ----------
    first, sizes : ndarray of int
        Group g owns the coefficients from ``first[g]`` to ``first[g] + sizes[g]``.
    coef : ndarray
    state, spare, past : ndarray
        The state of the loss; a workspace like it; and the state or predictor at ``PAST``.
    scores : ndarray
        The latest gradient norm of each group.
    spread : ndarray
        For each group, the curvature met within it over the largest along one of its columns.
    work : ndarray of shape (N_ROWS, columns)
    free, every : ndarray of int
        A workspace for a list of columns, and the list of them all.
    """

    first: Indices
    sizes: Indices
    coef: np.ndarray
    state: np.ndarray
    spare: np.ndarray
    past: np.ndarray
    scores: np.ndarray
    spread: np.ndarray
    work: Table
    free: Indices
    every: Indices

    @classmethod
    def start(
        cls,
        first: np.ndarray,
        sizes: np.ndarray,
        coef: np.ndarray,
        scores: np.ndarray,
        spread: np.ndarray,
        loss: Quadratic,
    ) -> Self:
        """Add scratch space to a solver's arrays, which are not copied. The state is not set."""
        length, width = len(loss.weights), coef.size
        return cls(
            first=first,
            sizes=sizes,
            coef=coef.reshape(-1),
            state=aligned(length),
            spare=aligned(length),
            past=np.zeros(length),
            scores=scores,
            spread=spread,
            work=np.zeros((N_ROWS, width)),
            free=np.empty(width, dtype=np.int64),
            every=np.arange(width, dtype=np.int64),
        )
