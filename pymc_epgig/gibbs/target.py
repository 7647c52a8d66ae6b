"""A model laid out for the sampler, and the way from its states to the user's units and back."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_epgig.gibbs.design import Design, make_design
from pymc_epgig.gibbs.law import Law, Position, Scales
from pymc_epgig.model.description import Description
from pymc_epgig.model.draws import describe_fit, row_length, split_row
from pymc_epgig.priors import AdaptivePrior, bridge, default


@dataclass(frozen=True, eq=False)
class Target:
    """The posterior of a model, as the sampler sees it."""

    model: Description

    @cached_property
    def design(self) -> Design:
        """The data."""
        problem, mix = self.model.problem, self.model.free[0]
        X = problem.take(self._order)
        start = X.shape[1] - len(mix)
        if problem.is_sparse:
            ones = sparse.csc_array(np.ones((X.shape[0], 1)))
            X = X - ones @ sparse.csc_array([problem.offset[self._order] - self._offset])
            free = sparse.csc_array(X[:, start:].toarray() @ mix)
            X = sparse.hstack([X[:, :start], free], format="csc")
        else:
            X[:, start:] = X[:, start:] @ mix
        return make_design(
            X, self._offset, self.model.response, problem.family, self.model.intercept_sd
        )

    @cached_property
    def law(self) -> Law:
        """The prior."""
        model, prior = self.model, self.model.prior
        sizes = np.bincount(model.problem.groups[model.problem.penalized])
        width = model.family.basis.shape[1]
        if isinstance(prior, AdaptivePrior):
            prior = prior.at(0.0, 1)
        if prior.eta is not None and prior.q <= 1:
            # The same law as a mixture, whose local scales can jump. They belong to no group.
            prior = bridge(q=2 * prior.q, alpha=(2 * prior.eta) ** -2)
            sizes = np.ones(sizes.sum(), dtype=np.int64)
        if prior.q > 2:
            raise ValueError(
                f"The Gibbs sampler needs a prior with q <= 2, not {prior.q}. Use pm.sample."
            )
        intercept_sd = math.inf if self.design.anchor else model.intercept_sd
        return Law(
            *prior.parameters,
            adaptive=model.adaptive,
            knee=default.knee_of(max(model.n_groups, 1)),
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
        return np.unique(self.law.bounds.searchsorted(positions, side="right") - 1)

    @property
    def row_length(self) -> int:
        """How many numbers a draw has."""
        return row_length(self.model.family, len(self.model.unit))

    def to_user(self, rng: np.random.Generator, rows: np.ndarray) -> None:
        """Turn a chain's rows into draws in the user's units, which ``split_row`` takes apart."""
        model, design, p = self.model, self.design, len(self._order)
        family, y_scale, mix = model.family, model.problem.y_scale, model.free[0]
        count, width, shrunk = len(rows), design.X.copies, p - len(mix)
        # The axes are the draw, the contrast of classes, and the column.
        coef = rows[:, : design.n_columns].reshape(count, p + 1, width).mT.copy()
        sigma, s, shape = rows[:, -3:].T.copy()
        others = rows[:, design.n_columns :][:, : len(family.start()) - family.scaled].T.copy()
        parameters = [sigma] * family.scaled + list(others)
        mean = coef[..., :p] @ self._offset * bool(design.anchor)
        centred, coef[..., p] = coef[..., p] + mean, -mean
        fit = (coef.reshape(-1, p + 1) @ design.block.T)[:, : len(design.shares)]
        variance = (np.square(fit, out=fit) @ design.shares).reshape(count, width).mean(axis=1)
        values = describe_fit(variance, family.latent_sd(parameters), coef[..., :shrunk].mT)
        coef[..., shrunk:p] = coef[..., shrunk:p] @ mix.T
        effects = np.empty((count, width, len(model.unit)))
        if p < len(model.unit):
            rng.standard_normal(out=effects)
        effects[..., self._features] = coef[..., :p]
        effects *= model.unit
        # Only the prior knows the level of a fit that the likelihood compares with itself.
        intercept = y_scale * centred * (not family.censored) - effects @ model.center
        if family.axes:
            effects, intercept = effects.mT @ design.basis.T, intercept @ design.basis.T
        intercept = model.level + intercept.reshape(count, *family.axes)
        if family.ordered:
            parameters, intercept = list(others - intercept), 0.0
        values |= family.named([y_scale * sigma] * family.scaled + parameters[family.scaled :]) | {
            "coef": effects.reshape(count, -1, *family.axes),
            "intercept": intercept,
            # Rounding must not make what is fixed look like a parameter that fails to mix.
            "global_scale": s / sigma if model.learned else model.global_scale,
            "sparsity": 1 - default.fullness(shape, self.law.knee) if model.adaptive else 0.5,
        }
        for name, part in split_row(rows, family).items():
            part[:] = values[name]

    def from_user(self, row: np.ndarray) -> Position:
        """Return the position behind a draw in the user's units."""
        model, family, y_scale = self.model, self.model.family, self.model.problem.y_scale
        values, mix, basis = split_row(row, family), model.free[0], self.design.basis
        effects = values["coef"].reshape(len(model.unit), -1) @ basis
        coef = (effects / model.unit[:, None])[self._features]
        coef[len(coef) - len(mix) :] = np.linalg.solve(mix, coef[len(coef) - len(mix) :])
        own, intercept = np.array(family.listed(values), dtype=float), values["intercept"]
        if family.ordered:
            intercept = -own[np.abs(family.start()).argmin()]
            own += intercept
        centred = (np.ravel(intercept - model.level) @ basis + model.center @ effects) / y_scale
        centred = centred * (not family.censored) - self._offset @ coef * bool(self.design.anchor)
        sigma = float(own[0] / y_scale) if family.scaled else 1.0
        shape = float(default.shape_of(values["sparsity"], self.law.knee))
        scales = Scales(sigma, sigma * float(values["global_scale"]), shape)
        return Position(np.append(coef, centred), scales, own[family.scaled :])

    @cached_property
    def _order(self) -> np.ndarray:
        """The problem's columns in the design's order: by group, and the unpenalized last."""
        return np.argsort(self.model.problem.groups, kind="stable")

    @cached_property
    def _features(self) -> np.ndarray:
        return self.model.problem.kept[self._order]

    @cached_property
    def _offset(self) -> np.ndarray:
        """What a sparse design leaves uncentred.

        A mean beyond one sd would cancel in inner products. Its column is over half full, and so
        costs little to centre outright. So do the unpenalized ones, which are mixed anyway.
        """
        problem = self.model.problem
        offset = problem.offset[self._order]
        return np.where((np.abs(offset) > 1) | ~problem.penalized[self._order], 0.0, offset)
