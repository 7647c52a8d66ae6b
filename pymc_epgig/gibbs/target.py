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
            bounds=np.concatenate([[0], sizes.cumsum()]),
            free_sd=np.append(model.free[1], intercept_sd),
        )

    @property
    def contrast(self) -> np.ndarray:
        """The groups that a mode far from zero would make huge."""
        positions = np.argsort(self._order)[self.model.contrast]
        return np.unique(self.law.bounds.searchsorted(positions, side="right") - 1)

    @property
    def row_length(self) -> int:
        """How many numbers a draw has."""
        return row_length(self.model.family, len(self.model.unit))

    def to_user(self, rng: np.random.Generator, rows: np.ndarray) -> None:
        """Turn a chain's rows into draws in the user's units, which ``split_row`` takes apart."""
        model, design, p = self.model, self.design, len(self._order)
        family, y_scale, mix = model.family, model.problem.y_scale, model.free[0]
        coef, (sigma, s, shape) = rows[:, : p + 1].copy(), rows[:, -3:].T.copy()
        others = rows[:, p + 1 : p + 1 + len(family.parameters) - family.scaled].T.copy()
        parameters = [sigma] * family.scaled + list(others)
        mean = coef[:, :p] @ self._offset * bool(design.anchor)
        centred, coef[:, p] = coef[:, p] + mean, -mean
        fit = (coef @ design.matrix.T)[:, : len(design.shares)]
        values = describe_fit(
            np.square(fit, out=fit) @ design.shares,
            family.latent_sd(parameters),
            coef[:, : p - len(mix), None],
        )
        coef[:, p - len(mix) : p] = coef[:, p - len(mix) : p] @ mix.T
        effects = rows[:, : len(model.unit)]
        if p < len(model.unit):
            effects[:] = rng.standard_normal(effects.shape)
        effects[:, self._features] = coef[:, :p]
        effects *= model.unit
        for parameter, value in zip(family.parameters, parameters, strict=True):
            values[parameter.name] = value * (y_scale if parameter.in_y_units else 1.0)
        values |= {
            "intercept": model.level + y_scale * centred - effects @ model.center,
            # Rounding must not make what is fixed look like a parameter that fails to mix.
            "global_scale": s / sigma if model.learned else model.global_scale,
            "sparsity": 1 - default.fullness(shape, self.law.knee) if model.adaptive else 0.5,
        }
        for name, part in split_row(rows, family).items():
            part[:] = values.get(name, part)

    def from_user(self, row: np.ndarray) -> Position:
        """Return the position behind a draw in the user's units."""
        model, family, y_scale = self.model, self.model.family, self.model.problem.y_scale
        values, mix = split_row(row, family), model.free[0]
        coef = (values["coef"] / model.unit)[self._features]
        coef[len(coef) - len(mix) :] = np.linalg.solve(mix, coef[len(coef) - len(mix) :])
        centred = (values["intercept"] + model.center @ values["coef"] - model.level) / y_scale
        centred -= self._offset @ coef * bool(self.design.anchor)
        own = [values[p.name] / (y_scale if p.in_y_units else 1.0) for p in family.parameters]
        sigma = float(own.pop(0)) if family.scaled else 1.0
        shape = float(default.shape_of(values["sparsity"], self.law.knee))
        scales = Scales(sigma, sigma * float(values["global_scale"]), shape)
        return Position(np.append(coef, centred), scales, np.array(own, dtype=float))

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
