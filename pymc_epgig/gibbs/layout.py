"""A model laid out in blocks: for each chain, the columns that it updates and their prior.

Most models are one block. With several priors, the columns of each are a block of their own.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_epgig.gibbs.design import Design, make_design
from pymc_epgig.gibbs.levels.state import LevelLayout
from pymc_epgig.gibbs.response import compress_response
from pymc_epgig.gibbs.state import Prior
from pymc_epgig.linalg.matrices import Matrix
from pymc_epgig.model.description import Description
from pymc_epgig.priors import AdaptivePrior, bridge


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
    """What one chain updates: some shrunk columns, and then the unpenalized ones.

    Attributes
    ----------
    design, full : Design
        The chain's, and the same with all its rows if other terms need its fit.
    prior : Prior
    columns : ndarray of int
        Where the coefficients lie among those of the whole model.
    shift : ndarray
        The means of the columns, in a design that stays sparse.
    levels : LevelLayout or None
        Any random effects, which move with it.
    """

    design: Design
    full: Design
    prior: Prior
    columns: np.ndarray
    shift: np.ndarray
    levels: LevelLayout | None = None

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
        fit = self.full.times(_shifted(coef, -self.means(self.full))).reshape(
            self.full.X.copies, -1
        )
        # A pseudo-observation is no part of it.
        fit[:, len(self.full.shares) :] = 0.0
        return fit

    def given(self, others: np.ndarray) -> Design:
        """Return the design with a new y or offset, in which the others' fit is taken as known."""
        design, response, n = self.design, self.full.response, len(self.full.shares)
        if not design.quadratic:
            offset = response.offset + (design.basis @ others[:, :n]).ravel()
            return design._replace(response=response._replace(offset=offset))
        residual = -others[0]
        residual[:n] += response.y
        y = residual[:n]
        if design.gram.size:
            y, scores = np.empty(design.n_rows), np.empty(design.n_columns)
            compress_response(self.full.X, *self.compression, residual, scores, y)
        return design._replace(response=design.response._replace(y=y))

    @cached_property
    def compression(self) -> tuple[np.ndarray, np.ndarray]:
        """What turns scores into a compressed response, and the direction of its residual."""
        if not self.design.gram.size:
            return np.empty((0, 0)), np.empty(0)
        rows = self.design.block
        # A sparse design's scores are those of its uncentred columns.
        centring = np.eye(rows.shape[1])
        centring[:-1, -1] = -self.means(self.full)
        return np.linalg.pinv(rows.T, 1e-11) @ centring, np.linalg.svd(rows).U[:, -1].copy()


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


def _shifted(coef: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Return the coefficients of the same fit once ``shift`` is taken from the columns."""
    table = coef.reshape(*coef.shape[:-1], len(shift) + 1, -1).copy()
    table[..., -1, :] += shift @ table[..., :-1, :]
    return table.reshape(coef.shape)


def _contrasts(columns: np.ndarray, width: int) -> np.ndarray:
    return (width * columns[:, None] + np.arange(width)).ravel()
