"""What the moves of the random effects read and write.

They update the effects together with some *joint* columns of a block: the unpenalized ones, the
intercept, and shrunk ones that the levels explain. A *cluster* is some groupings whose equations
have a sparse factor, such as nested ones, followed by those columns. Clusters are updated in turn.

A vector over the rows has the layout of ``Design.times``, with one contrast of classes after the
other.
"""

from typing import Annotated, Any, NamedTuple

import numba
import numpy as np

from pymc_epgig._runtime.calls import Indices, Table, by_reference
from pymc_epgig.linalg.columns import Packed, pack

Columns = Annotated[Packed, numba.typeof(pack(np.ones((1, 1))))]
#: The rows of ``LevelState.surrogate``: the mean predictor, and the likelihood's mean slope and
#: curvature there, at a noise scale of 1.
CENTRE, SLOPE, CURVATURE = range(3)


@by_reference
class LevelLayout(NamedTuple):
    """The random effects as they stand beside one block. The chains share it.

    Attributes
    ----------
    A : Packed
        The columns of every cluster. The joint ones are centred.
    bounds : ndarray of int
        Cluster ``c`` holds the columns ``bounds[c]:bounds[c + 1]``.
    places : ndarray of int
        For each column, its position among the effects, or -1 if it is a joint one.
    pattern : Packed
        That of the Cholesky factor of the clusters' precision.
    slots : ndarray of int
        For each of its entries, the position in ``LevelWork.precisions`` of what the prior adds.
    joint, groups : ndarray of int
        The block's column behind each joint one, and its group if it is shrunk.
    counts, homes : ndarray
        For each row of the covariance, the number of its levels, and where their cluster begins.
    shapes : ndarray
        Those of the partial correlations' priors, below the diagonal. Elsewhere they are 0.
    usual_noise : float
        The median of each sd's prior, at a noise scale of 1.
    intercept_sd : float
        It is infinite if the likelihood ignores the intercept.
    X, base :
        The block's columns with all their rows, and its own y if it is quadratic, or else offset.
    means, recentring : ndarray
        The mean of each column in the chain's design, and that less its mean in ``X``.
    lift, null : ndarray
        What compresses a response, if the chain's design is compressed.
    """

    A: Columns
    bounds: Indices
    places: Indices
    pattern: Columns
    slots: Indices
    joint: Indices
    groups: Indices
    counts: np.ndarray
    homes: Indices
    shapes: Table
    usual_noise: float
    intercept_sd: float
    X: Columns
    base: np.ndarray
    means: np.ndarray
    recentring: np.ndarray
    lift: Table
    null: np.ndarray


@by_reference
class LevelState(NamedTuple):
    """What a chain carries from move to move. The chains of a model's blocks share the first two.

    Attributes
    ----------
    effects : ndarray of shape (effects, contrasts)
        For the standardised slopes.
    covariance : ndarray
        The logs of their sds on the diagonal, and atanh of their partial correlations below it.
    strides, steps : ndarray
        The lengths of the steps in each of those, and of each cluster's leapfrog steps.
    visits : ndarray of length 2
        How many states warm-up has seen, and how many of them ``moments`` has not forgotten.
    moments, surrogate : ndarray of shape (3, rows)
        Running means, and the copy of them that makes the Gaussian surrogate of the likelihood.
    gram : ndarray
        The surrogate's curvature in the columns, on the factor's pattern.
    """

    effects: Table
    covariance: Table
    strides: Table
    steps: np.ndarray
    visits: np.ndarray
    moments: Table
    surrogate: Table
    gram: np.ndarray

    @classmethod
    def start(
        cls, layout: LevelLayout, effects: np.ndarray, covariance: np.ndarray
    ) -> "LevelState":
        """Return a state that has learned nothing yet."""
        rows = layout.A.copies * layout.A.height
        return cls(
            effects=effects,
            covariance=covariance,
            strides=np.tile(2 / np.sqrt(layout.counts), (len(covariance), 1)),
            steps=np.full(len(layout.bounds) - 1, 0.5),
            visits=np.zeros(2),
            moments=np.zeros((3, rows)),
            surrogate=np.zeros((3, rows)),
            gram=np.zeros(len(layout.slots)),
        )


@by_reference
class LevelWork(NamedTuple):
    """Memory that keeps no meaning from one move to the next."""

    #: The linear predictor, that of all but a cluster's columns, and a spare such vector.
    predictor: np.ndarray
    rest: np.ndarray
    per_row: np.ndarray
    per_column: np.ndarray
    #: Vectors over the columns of A, with a row for each contrast of classes.
    coef: Table
    scores: Table
    mode: Table
    white: Table
    saved: Table
    momentum: Table
    #: The factor, and a clear row for it.
    factor: Columns
    row: np.ndarray
    #: The inverse of the covariance's own factor.
    inverse: Table
    #: A 0, the inverse of the covariance, and the prior precision of each joint column.
    precisions: np.ndarray

    @classmethod
    def make(cls, layout: LevelLayout) -> "LevelWork":
        """Return a workspace for a layout."""
        width, size, count = layout.A.copies, len(layout.places), len(layout.counts)
        by_row = "predictor", "rest", "per_row"
        by_column = "coef", "scores", "mode", "white", "saved", "momentum"
        vectors: dict[str, Any] = {name: np.zeros(width * layout.A.height) for name in by_row}
        vectors |= {name: np.zeros((width, size)) for name in by_column}
        return cls(
            **vectors,
            per_column=np.zeros(width * len(layout.means)),
            factor=layout.pattern._replace(values=np.zeros(len(layout.slots))),
            row=np.zeros(size),
            inverse=np.zeros((count, count)),
            precisions=np.zeros(1 + count * count + len(layout.joint)),
        )


@by_reference
class Levels(NamedTuple):
    """All that one call needs.

    Attributes
    ----------
    others : ndarray
        The fit of any other blocks.
    records : ndarray
        It has a row for each of the chain's, which gets the effects and then the covariance.
    tune : bool
    """

    layout: LevelLayout
    state: LevelState
    work: LevelWork
    others: np.ndarray
    records: Table
    tune: bool
