"""A model laid out for the sampler, and the way from its states to the user's units and back."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pymc_epgig.gibbs.blocked import Block
from pymc_epgig.gibbs.design import Design, make_design
from pymc_epgig.gibbs.members import level_blocks, shrunk_block
from pymc_epgig.gibbs.state import Position, Prior, Scales
from pymc_epgig.linalg.matrices import Matrix
from pymc_epgig.model.description import Description
from pymc_epgig.model.draws import describe_fit, split_row
from pymc_epgig.priors import AdaptivePrior, bridge, default


@dataclass(frozen=True, eq=False)
class Target:
    """The posterior of a model, as the sampler sees it."""

    model: Description

    @cached_property
    def design(self) -> Design:
        """The data."""
        return self.lay_out()

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        """The terms, if the model has ``several``."""
        return *(shrunk_block(self, part) for part in self.parts), *level_blocks(self)

    @cached_property
    def parts(self) -> tuple["Target", ...]:
        """The posterior of each block, were it alone."""
        return tuple(map(Target, self.model.parts))

    @property
    def data(self) -> Any:
        """What a chain, or a blocked one, advances on."""
        return self.blocks if self.model.several else self.design

    def lay_out(self, *, compressed: bool = True) -> Design:
        """Return the design, with few rows if that is allowed and the likelihood lets it."""
        model, (n, p) = self.model, self.model.problem.shape
        out = None if model.problem.is_sparse else np.empty((n, p + 1), order="F")
        X = self.matrix(None if out is None else out[:, :p])
        data = X, self.shift, model.response, model.family, model.intercept_sd
        return make_design(*data, compressed=compressed, out=out)

    def matrix(self, out: np.ndarray | None = None) -> Matrix:
        """Return a new copy of the standardised columns, which are centred but for ``shift``."""
        problem, mix = self.model.problem, self.model.free[0]
        X = problem.take(self._order, out=out)
        start = X.shape[1] - len(mix)
        if problem.is_sparse:
            ones = sparse.csc_array(np.ones((X.shape[0], 1)))
            X = X - ones @ sparse.csc_array([problem.offset[self._order] - self.shift])
            free = sparse.csc_array(X[:, start:].toarray() @ mix)
            X = sparse.hstack([X[:, :start], free], format="csc")
        else:
            X[:, start:] = X[:, start:] @ mix
        return X

    @cached_property
    def prior(self) -> Prior:
        """The prior."""
        model, given = self.model, self.model.prior
        sizes = np.bincount(model.problem.groups[model.problem.penalized])
        width = model.family.basis.shape[1]
        if isinstance(given, AdaptivePrior):
            given = given.at(0.0, 1)
        if given.eta is not None and given.q <= 1:
            # The same prior as a mixture, whose local scales can jump. They belong to no group.
            given = bridge(q=2 * given.q, alpha=(2 * given.eta) ** -2)
            sizes = np.ones(sizes.sum(), dtype=np.int64)
        if given.q > 2:
            raise ValueError(
                f"The Gibbs sampler needs a prior with q <= 2, not {given.q}. Use pm.sample."
            )
        intercept_sd = math.inf if self.design.pseudo_precision else model.intercept_sd
        return Prior(
            *given.parameters,
            adaptive=model.adaptive,
            knee=model.knee,
            sparsity_prior=model.sparsity_prior,
            global_scale=model.global_scale,
            learned=model.learned,
            bounds=np.concatenate([[0], width * sizes.cumsum()]),
            free_sd=np.append(model.free[1], intercept_sd).repeat(width),
        )

    @property
    def contrast(self) -> np.ndarray:
        """The groups that a mode far from zero would make huge."""
        positions = np.argsort(self._order)[self.model.contrast] * self.design.X.copies
        return np.unique(self.prior.bounds.searchsorted(positions, side="right") - 1)

    @property
    def row_length(self) -> int:
        """How many numbers a draw has."""
        return sum(map(math.prod, self.model.shapes.values()))

    def to_user(self, rng: np.random.Generator, rows: np.ndarray) -> None:
        """Turn a chain's rows into draws in the user's units, which ``split_row`` takes apart."""
        model, design, p = self.model, self.design, len(self._order)
        family, y_scale, mix = model.family, model.problem.y_scale, model.free[0]
        count, width, shrunk = len(rows), design.X.copies, p - len(mix)
        # The axes are the draw, the contrast of classes, and the column.
        coef = rows[:, : design.n_columns].reshape(count, p + 1, width).mT.copy()
        sigma, spreads, values = self._scales(rows)
        others = rows[:, design.n_columns :][:, : len(family.start()) - family.scaled].T.copy()
        parameters = [sigma] * family.scaled + list(others)
        mean = coef[..., :p] @ self.shift * bool(design.pseudo_precision)
        # A blocked chain's intercept is that of the centred columns already.
        centred, coef[..., p] = coef[..., p] + mean * (not model.several), -mean
        # The fits of all the draws at once could be as large as a tall X.
        few = np.array_split(coef.reshape(-1, p + 1), 1 + count * design.n_rows // 2**19)
        fits = ((some @ design.block.T)[:, : len(design.shares)] for some in few)
        squares = np.concatenate([np.square(fit, out=fit) @ design.shares for fit in fits])
        variance = squares.reshape(count, width).mean(axis=1)
        noise = np.sqrt(family.latent_sd(parameters) ** 2 + np.square(spreads).sum(axis=0))
        values |= describe_fit(variance, noise, coef[..., :shrunk].mT)
        if model.problem.schema.random:
            start, size = design.n_columns + len(others), width * model.shapes["random_effect"][0]
            levels = rows[:, start : start + size].reshape(count, -1, width)
            values["random_effect"] = y_scale * levels @ design.basis.T
        coef[..., shrunk:p] = coef[..., shrunk:p] @ mix.T
        effects = np.empty((count, width, len(model.unit)))
        if p < len(model.unit):
            rng.standard_normal(out=effects)
        effects[..., self.features] = coef[..., :p]
        effects *= model.unit
        # Only the prior knows the level of a fit that the likelihood compares with itself.
        intercept = y_scale * centred * (not family.censored) - effects @ model.center
        if family.axes:
            effects, intercept = effects.mT @ design.basis.T, intercept @ design.basis.T
        intercept = model.level + intercept.reshape(count, *family.axes)
        if family.ordered:
            parameters, intercept = list(others - intercept), 0 * intercept
        values |= family.named([y_scale * sigma] * family.scaled + parameters[family.scaled :])
        values |= {"coef": effects, "intercept": intercept}
        for name, part in split_row(rows, model.shapes).items():
            part[:] = np.reshape(values[name], part.shape)

    def _scales(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        """Return sigma, the groupings' sds, and the priors' parameters in the user's units."""
        parts, groupings = self.model.parts, len(self.model.problem.schema.random)
        tail = rows[:, -1 - 2 * len(parts) - groupings :].T.copy()
        (sigma,), sizes, spreads, shapes = np.split(tail, np.cumsum([1, len(parts), groupings]))
        for part, size, shape in zip(parts, sizes, shapes, strict=True):
            # Rounding must not make what is fixed look like a parameter that fails to mix.
            size[:] = size / sigma if part.learned else part.global_scale
            shape[:] = 1 - default.fullness(shape, part.knee) if part.adaptive else 0.5
        values = {"global_scale": sizes.T, "sparsity": shapes.T}
        return sigma, spreads, values | {"random_sd": self.model.problem.y_scale * spreads.T}

    def from_user(self, row: np.ndarray) -> Position:
        """Return the position behind a draw in the user's units."""
        model, family, y_scale = self.model, self.model.family, self.model.problem.y_scale
        values, mix, basis = split_row(row, model.shapes), model.free[0], self.design.basis
        effects = values["coef"].reshape(-1, len(basis)) @ basis
        coef = (effects / model.unit[:, None])[self.features]
        coef[len(coef) - len(mix) :] = np.linalg.solve(mix, coef[len(coef) - len(mix) :])
        raw = bool(self.design.pseudo_precision) and not model.several
        own, intercept = np.array(family.listed(values), dtype=float), values["intercept"]
        if family.ordered:
            intercept = -own[np.abs(family.start()).argmin()]
            own += intercept
        centred = (np.ravel(intercept - model.level) @ basis + model.center @ effects) / y_scale
        centred = centred * (not family.censored) - self.shift @ coef * raw
        sigma = float(own[0] / y_scale) if family.scaled else 1.0
        sparsities = zip(np.ravel(values["sparsity"]), model.parts, strict=True)
        shape = np.array([default.shape_of(sparsity, part.knee) for sparsity, part in sparsities])
        s = np.append(
            sigma * values["global_scale"], np.divide(values.get("random_sd", []), y_scale)
        )
        levels = np.reshape(values.get("random_effect", []), (-1, len(basis))) @ basis / y_scale
        scales = Scales(sigma, s, shape) if model.several else Scales(sigma, s.item(), shape.item())
        return Position(
            np.concatenate([coef, centred[None], levels]).ravel(), scales, own[family.scaled :]
        )

    @cached_property
    def _order(self) -> np.ndarray:
        """The problem's columns in the design's order: by group, and the unpenalized last."""
        return np.argsort(self.model.problem.groups, kind="stable")

    @cached_property
    def features(self) -> np.ndarray:
        """The feature behind each column of the design."""
        return self.model.problem.kept[self._order]

    @cached_property
    def shift(self) -> np.ndarray:
        """What a sparse design leaves uncentred.

        A mean beyond one sd would cancel in inner products. Its column is over half full, and so
        costs little to centre outright. So do the unpenalized ones, which are mixed anyway.
        """
        problem = self.model.problem
        offset = problem.offset[self._order]
        return np.where((np.abs(offset) > 1) | ~problem.penalized[self._order], 0.0, offset)
