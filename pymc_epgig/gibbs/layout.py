"""A model laid out in blocks: for each chain, the columns that it updates and their prior.

Most models are one block. With several terms, each has a block of its own.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_epgig.data.terms.random_effects import grouping_of, indicators
from pymc_epgig.gibbs.design import Design, make_design
from pymc_epgig.gibbs.state import Prior
from pymc_epgig.linalg.matrices import Matrix, dense
from pymc_epgig.model.description import Description
from pymc_epgig.priors import AdaptivePrior, bridge

#: Another term's column is drawn with a grouping's levels if they explain this share of it. Apart,
#: the two would trade their common part only slowly.
ALIASED, MOST_JOINT = 0.3, 64


class Columns:
    """A model's standardised columns in the sampler's order: by group, and the unpenalized last.

    After those come any predictions of them, which are no features.

    Attributes
    ----------
    order, features : ndarray of int
        The problem's column, and the feature, behind each.
    shift : ndarray
        The mean that each keeps if X is sparse.
    """

    def __init__(self, model: Description) -> None:
        self.model, problem = model, model.problem
        self.order = np.argsort(problem.groups, kind="stable")
        self.features, offset = problem.kept[self.order], problem.offset[self.order]
        # A mean beyond one sd would cancel in inner products. Its column is over half full, and so
        # costs little to centre outright. So do the unpenalized ones, which are mixed anyway.
        self.shift = np.where((np.abs(offset) > 1) | ~problem.penalized[self.order], 0.0, offset)
        self.shift = np.pad(self.shift, (0, len(model.confounding)))

    def matrix(self, out: np.ndarray | None = None) -> Matrix:
        """Return a new copy of the columns, which are centred but for ``shift``."""
        problem, mix = self.model.problem, self.model.free[0]
        (n, p), predictions = problem.shape, self.model.confounding.predictions
        start = p - len(mix)
        if problem.is_sparse:
            X, ones = problem.take(self.order), sparse.csc_array(np.ones((n, 1)))
            X = X - ones @ sparse.csc_array([problem.offset[self.order] - self.shift[:p]])
            free = sparse.csc_array(np.hstack([X[:, start:].toarray() @ mix, predictions]))
            return sparse.hstack([X[:, :start], free], format="csc")
        X = np.empty((n, len(self.shift)), order="F") if out is None else out
        problem.take(self.order, out=X[:, :p])
        X[:, start:] = np.hstack([X[:, start:p] @ mix, predictions])
        return X

    def design(self, *, compressed: bool) -> Design:
        """Return the design, with few rows if that is allowed and the likelihood lets it."""
        model, n, p = self.model, len(self.model.problem.y), len(self.shift)
        out = None if model.problem.is_sparse else np.empty((n, p + 1), order="F")
        X = self.matrix(None if out is None else out[:, :p])
        data = X, self.shift, model.response, model.family, model.intercept_sd
        return make_design(*data, compressed=compressed, out=out)


@dataclass(frozen=True, eq=False)
class Block:
    """What one chain updates: a term's columns, and then those that move with them.

    Attributes
    ----------
    design, full : Design
        The chain's, and the same with all its rows if other blocks need its fit.
    prior : Prior
    columns : ndarray of int
        Where the coefficients lie among those of the whole model.
    shift : ndarray
        The means of the columns, in a design that stays sparse.
    joint : int
        How many columns after its own belong to other terms, which set their prior sds.
    """

    design: Design
    full: Design
    prior: Prior
    columns: np.ndarray
    shift: np.ndarray
    joint: int = 0

    def means(self, design: Design) -> np.ndarray:
        """Return the mean of each column but the intercept's, as one of the designs stores it."""
        return self.shift if design.pseudo_precision else np.zeros_like(self.shift)

    def centred(self, coef: np.ndarray) -> np.ndarray:
        """Return a chain's coefficients with the intercepts of the centred columns."""
        return _shifted(coef, self.means(self.design))

    def uncentred(self, coef: np.ndarray) -> np.ndarray:
        """Undo :meth:`centred`."""
        return _shifted(coef, -self.means(self.design))

    def fit(self, coef: np.ndarray) -> np.ndarray:
        """Return the fit of the centred columns, with a row for each contrast of classes."""
        fit = self.full.times(_shifted(coef, -self.means(self.full)))
        return fit.reshape(self.full.X.copies, -1)[:, : len(self.full.shares)]

    def given(self, others: np.ndarray) -> Design:
        """Return the design with the other terms' fit taken as known."""
        design, response = self.design, self.full.response
        if not design.quadratic:
            offset = response.offset + (design.basis @ others).ravel()
            return design._replace(response=response._replace(offset=offset))
        y = response.y - others[0]
        if design.gram.size:
            lift, null = self._compression
            scores = lift @ self.full.scores(np.append(y, 0.0) if self.full.pseudo_precision else y)
            y = scores + null * max(y @ y - scores @ scores, 0.0) ** 0.5
        return design._replace(response=design.response._replace(y=y))

    @cached_property
    def _compression(self) -> tuple[np.ndarray, np.ndarray]:
        """What turns scores into a compressed response, and the direction of its residual."""
        rows = self.design.block
        # A sparse design's scores are those of its uncentred columns.
        centring = np.eye(rows.shape[1])
        centring[:-1, -1] = -self.means(self.full)
        return np.linalg.pinv(rows.T, 1e-11) @ centring, np.linalg.svd(rows).U[:, -1]


def single_block(columns: Columns) -> Block:
    """Return all of a model's columns as one block."""
    model, design = columns.model, columns.design(compressed=True)
    sizes, width = np.bincount(model.problem.groups[model.problem.penalized]), design.X.copies
    given = model.prior.at(0.0, 1) if isinstance(model.prior, AdaptivePrior) else model.prior
    if given.eta is not None and given.q <= 1:
        # The same prior as a mixture, whose local scales can jump. They belong to no group.
        given = bridge(q=2 * given.q, alpha=(2 * given.eta) ** -2)
        sizes = np.ones(sizes.sum(), dtype=np.int64)
    if given.q > 2:
        raise ValueError(
            f"The Gibbs sampler needs a prior with q <= 2, not {given.q}. Use pm.sample."
        )
    intercept_sd = math.inf if design.pseudo_precision else model.intercept_sd
    prior = Prior(
        *given.parameters,
        adaptive=model.adaptive,
        knee=model.knee,
        sparsity_prior=model.sparsity_prior,
        global_scale=model.global_scale,
        learned=model.learned,
        bounds=np.concatenate([[0], width * sizes.cumsum()]),
        free_sd=np.append(model.normal_sd, intercept_sd).repeat(width),
    )
    return Block(design, design, prior, np.arange(design.n_columns), columns.shift)


def shrunk_block(alone: Block, part: Columns, whole: Columns) -> Block:
    """Return the :func:`single_block` of a part of a model, as one of the whole model's blocks."""
    order, design = np.argsort(whole.features), alone.design
    places = order[whole.features[order].searchsorted(part.features)]
    full = part.design(compressed=False) if design.gram.size else design
    # The predictions and the intercept follow the features.
    places = np.append(places, np.arange(len(order), len(whole.shift) + 1))
    return replace(alone, full=full, columns=_contrasts(places, design.X.copies))


def level_blocks(whole: Columns) -> list[Block]:
    """Return a block for each grouping of the rows.

    Its columns are the grouping's levels, the other levels and the shrunk columns that these
    explain, the unpenalized columns and the intercept.
    """
    model, problem = whole.model, whole.model.problem
    if not problem.schema.random:
        return []
    grouping, width = grouping_of(problem.schema.random), model.family.basis.shape[1]
    X, Z = whole.matrix(), indicators(model.response.levels, len(grouping))
    # The whole model's coefficients are those of X, the intercept, and those of Z.
    p, shrunk, blocks = X.shape[1], X.shape[1] - len(model.normal_sd), []
    for k in range(len(problem.schema.random)):
        own, shares = np.flatnonzero(grouping == k), np.zeros(p + 1 + len(grouping))
        shares[:shrunk] = _explained(Z[:, own], X[:, :shrunk])
        shares[p + 1 :] = np.where(grouping == k, 0.0, _explained(Z[:, own], Z))
        joint = np.argsort(-shares, kind="stable")[: min((shares > ALIASED).sum(), MOST_JOINT)]
        levels, fixed = joint[joint > p], np.append(joint[joint < p], np.arange(shrunk, p))
        centred = dense(X[:, fixed]) - whole.shift[fixed]
        matrix = sparse.hstack([Z[:, own], Z[:, levels - p - 1], centred], format="csc")
        shift = np.zeros(matrix.shape[1])
        data = matrix, shift, model.response, model.family, model.intercept_sd
        design = make_design(*data, levels=len(own))
        prior = Prior(
            q=2.0,
            gamma=0.0,
            beta=0.0,
            alpha=0.0,
            eta=1.0,
            adaptive=False,
            knee=0.0,
            sparsity_prior=(1.0, 1.0),
            global_scale=model.usual_noise,
            learned=True,
            bounds=width * np.arange(len(own) + 1),
            free_sd=np.concatenate([np.ones(len(joint)), model.normal_sd, [np.inf]]).repeat(width),
        )
        columns = _contrasts(np.concatenate([p + 1 + own, levels, fixed, [p]]), width)
        blocks.append(Block(design, design, prior, columns, shift, width * len(joint)))
    return blocks


def _shifted(coef: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Return the coefficients of the same fit once ``shift`` is taken from the columns."""
    table = coef.reshape(len(shift) + 1, -1).copy()
    table[-1] += shift @ table[:-1]
    return table.ravel()


def _contrasts(columns: np.ndarray, width: int) -> np.ndarray:
    return (width * columns[:, None] + np.arange(width)).ravel()


def _explained(Z: sparse.csc_array, X: np.ndarray | sparse.csc_array) -> np.ndarray:
    """Return the share of each column's variance that lies between the levels of a grouping."""
    n, counts = X.shape[0], Z.sum(axis=0)
    level = X.sum(axis=0) ** 2 / n
    between = (1 / np.maximum(counts, 1)) @ (Z.T @ X) ** 2
    return (between - level) / ((X**2).sum(axis=0) - level + 1e-9)
