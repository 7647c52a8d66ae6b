"""The memory that the moves of one chain share. Kernels allocate nothing themselves."""

from typing import NamedTuple

import numpy as np

from pymc_epgig._runtime.calls import Indices, Table, by_reference
from pymc_epgig.gibbs.active import Active, Visit, allocate
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.state import State
from pymc_epgig.special.variates import STRIPS

#: Larger groups are visited a column at a time, since a jump costs the cube of the size.
LARGEST_BLOCK = 32
#: The probabilities at which quantiles are tabulated: even in log odds, up to the largest of 10⁷.
LEVELS = 1 / (1 + np.exp(-np.linspace(-18, 18, 129)))


@by_reference
class Workspace(NamedTuple):
    """Only ``fit`` keeps its meaning from one move to the next."""

    #: The linear predictor of the state's coefficients.
    fit: np.ndarray
    per_row: np.ndarray
    slopes: np.ndarray
    curvatures: np.ndarray
    #: The predictor and the parameters at which the family's code is called, and two rows for it.
    trial: np.ndarray
    parameters: np.ndarray
    terms: Table
    per_column: np.ndarray
    #: With one entry to spare, and a second such vector.
    per_group: np.ndarray
    spare: np.ndarray
    strips: Table
    #: A cumulative density, and two rows of quantiles from it, with the slopes between them.
    cumulative: np.ndarray
    quantiles: Table
    #: The columns on a trajectory, and their precisions, masses, positions and momenta.
    hmc_columns: Indices
    hmc_vectors: Table
    active: Active
    visit: Visit

    @classmethod
    def make(cls, design: Design, state: State, capacity: int) -> "Workspace":
        """Return a workspace for the moves of a state, and for ``capacity`` active columns."""
        rows, columns, groups = design.n_rows, len(state.coef), len(state.eta)
        # The table's error adds up over the groups, so more of them need a finer one.
        cells = min(128 + groups // 8, 4096)
        active, visit = allocate(rows, capacity, 2 * LARGEST_BLOCK)
        return cls(
            fit=np.zeros(rows),
            per_row=np.zeros(rows),
            slopes=np.zeros(rows),
            curvatures=np.zeros(rows),
            trial=np.zeros(len(design.response.offset)),
            parameters=np.zeros(design.scaled + len(state.parameters)),
            terms=np.zeros((2, len(design.response.offset))),
            per_column=np.zeros(columns),
            per_group=np.zeros(groups + 1),
            spare=np.zeros(groups + 1),
            strips=np.zeros(STRIPS),
            cumulative=np.zeros(cells + 1),
            quantiles=np.zeros((3, len(LEVELS))),
            hmc_columns=np.zeros(columns, dtype=np.int64),
            hmc_vectors=np.zeros((4, columns)),
            active=active,
            visit=visit,
        )
