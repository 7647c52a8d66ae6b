"""A model as the sampler sees it, and the way from its positions to the user's units and back."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_epgig.gibbs.clusters import lay_out
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.layout import Block, Columns, shrunk_block, single_block
from pymc_epgig.gibbs.state import Position, Scales
from pymc_epgig.model.confounding import EFFECT
from pymc_epgig.model.description import Description
from pymc_epgig.model.draws import describe_fit, split_row
from pymc_epgig.model.random_effects import cholesky_of, mix_effects, sds_and_correlations
from pymc_epgig.priors import default


@dataclass(frozen=True, eq=False)
class Target:
    """The posterior of a model. It is laid out when a chain first needs it."""

    model: Description

    @cached_property
    def columns(self) -> Columns:
        """The standardised columns."""
        return Columns(self.model)

    @cached_property
    def whole(self) -> Block:
        """All the columns, for the one chain of a model that does not have ``several`` terms."""
        return single_block(self.columns)

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        """The blocks of shrunk columns, each with any random effects, if there are ``several``."""
        shrunk = (shrunk_block(part.whole, part.columns, self.columns) for part in self.parts)
        if not self.model.problem.schema.random:
            return tuple(shrunk)
        return tuple(replace(block, levels=lay_out(block, self.model)) for block in shrunk)

    @cached_property
    def parts(self) -> tuple["Target", ...]:
        """The posterior of each block of shrunk columns, were it alone."""
        return tuple(map(Target, self.model.parts))

    @property
    def design(self) -> Design:
        """The data."""
        return self.whole.design

    @property
    def data(self) -> Any:
        """What a chain, or a blocked one, advances on."""
        return self.blocks if self.model.several else self.design

    @property
    def contrast(self) -> np.ndarray:
        """The groups that a mode far from zero would make huge."""
        positions = np.argsort(self.columns.order)[self.model.contrast] * self.design.X.copies
        return np.unique(self.whole.prior.bounds.searchsorted(positions, side="right") - 1)

    @property
    def row_length(self) -> int:
        """How many numbers a draw has. A position has no more, so one row can hold either."""
        return sum(map(math.prod, self.model.shapes.values()))

    @cached_property
    def position_shapes(self) -> dict[str, tuple[int, ...]]:
        """The parts of ``Position.as_row``, as ``model.shapes`` has those of a draw."""
        model, width = self.model, self.design.X.copies
        groupings = len(model.problem.schema.random)
        return {
            "coef": (len(self.columns.shift), width),
            "intercept": (width,),
            "levels": (model.shapes["random_effect"][0] if groupings else 0, width),
            "sigma": (),
            "s": (len(model.parts),),
            "level_sd": (groupings,),
            "level_partial": model.shapes.get("random_partial", (0,)),
            "shape": (len(model.parts),),
            "parameters": (len(model.family.start()) - model.family.scaled,),
        }

    def to_user(self, rng: np.random.Generator | None, rows: np.ndarray) -> np.ndarray:
        """Return the draws, laid out by ``model.shapes``, for rows that hold a chain's positions.

        ``rng`` draws the features that the data say nothing of from their prior. Without it
        they are 0.
        """
        model, family, y_scale = self.model, self.model.family, self.model.problem.y_scale
        position, basis = split_row(rows, self.position_shapes), self.design.basis
        # The axes of these are the draw, the contrast of classes, and the column.
        coef = position["coef"].mT
        effects = self._effects(rng, coef)
        confounding = coef[..., len(self.columns.order) :]
        effects += confounding @ model.confounding.directions.T
        standardised = (effects / model.unit)[..., model.problem.kept[model.problem.penalized]]
        mean_fit = coef @ self.whole.means(self.design)
        if family.censored:
            # Only the prior knows the level of a fit that the likelihood compares with itself.
            centred = np.zeros_like(mean_fit)
        elif model.several:
            centred = position["intercept"]
        else:
            centred = position["intercept"] + mean_fit
        intercept = y_scale * centred - effects @ model.center
        if family.axes:
            effects, intercept = effects.mT @ basis.T, intercept @ basis.T
        intercept = model.level + intercept.reshape(len(rows), *family.axes)
        parameters = position["parameters"].T
        if family.ordered:
            # The user's cutpoints take in the intercept.
            parameters, intercept = parameters - intercept, np.zeros_like(intercept)
        noise_scale = [y_scale * position["sigma"]] if family.scaled else []
        random, between = self._random(position)
        values = {
            "coef": effects,
            "intercept": intercept,
            EFFECT: confounding.mT @ basis.T,
            **random,
            **family.named([*noise_scale, *parameters]),
            **self._hyperparameters(position),
            **self._derived(position, mean_fit, standardised.mT, between),
        }
        return np.hstack([np.reshape(values[name], (len(rows), -1)) for name in model.shapes])

    def from_user(self, row: np.ndarray) -> Position:
        """Return the position behind a draw in the user's units."""
        model, family, y_scale = self.model, self.model.family, self.model.problem.y_scale
        values, mix, basis = split_row(row, model.shapes), model.free[0], self.design.basis
        effects = values["coef"].reshape(-1, len(basis)) @ basis
        confounding = np.reshape(values.get(EFFECT, []), (-1, len(basis))) @ basis
        coef = effects - model.confounding.directions @ confounding
        coef = (coef / model.unit[:, None])[self.columns.features]
        shrunk = len(coef) - len(mix)
        coef[shrunk:] = np.linalg.solve(mix, coef[shrunk:])
        coef = np.vstack([coef, confounding])
        parameters, intercept = np.array(family.listed(values), dtype=float), values["intercept"]
        if family.ordered:
            # The chain holds one cutpoint at 0, and has an intercept instead.
            intercept = -parameters[np.abs(family.start()).argmin()]
            parameters += intercept
        centred = (np.ravel(intercept - model.level) @ basis + model.center @ effects) / y_scale
        coef = np.append(coef, np.zeros_like(centred) if family.censored else centred)
        sigma = 1.0
        if family.scaled:
            sigma, parameters = float(parameters[0] / y_scale), parameters[1:]
        s = sigma * np.ravel(values["global_scale"])
        sparsities = zip(np.ravel(values["sparsity"]), model.parts, strict=True)
        shape = np.array([default.shape_of(sparsity, part.knee) for sparsity, part in sparsities])
        if not model.several:
            return Position(self.whole.uncentred(coef), Scales(sigma, *s, *shape), parameters)
        if model.problem.schema.random:
            levels, scales = self._standardised_levels(values)
            coef, s = np.append(coef, levels), np.append(s, scales)
        return Position(coef, Scales(sigma, s, shape), parameters)

    def _standardised_levels(self, values: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return a draw's random effects, and their sds followed by any partial correlations."""
        random, y_scale, basis = self.model.random, self.model.problem.y_scale, self.design.basis
        effects = values["random_effect"].reshape(-1, len(basis)) @ basis / y_scale
        sds = values.get("random_scale", values["random_sd"]) / y_scale
        scales = np.append(sds, values.get("random_partial", []))
        return mix_effects(random.from_user, effects.T, random.groupings).T, scales

    def _random(self, position: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], Any]:
        """Return the draws of any random effects by name, and the variance that they add."""
        if not (groupings := self.model.problem.schema.random):
            return {}, 0.0
        random, y_scale = self.model.random, self.model.problem.y_scale
        scales, partials = position["level_sd"], position["level_partial"]
        root, to_user = cholesky_of(scales, partials, groupings), y_scale * random.to_user
        sds, correlations = sds_and_correlations(to_user @ root, groupings)
        effects = mix_effects(to_user, position["levels"].mT, groupings).mT @ self.design.basis.T
        values = {"random_effect": effects, "random_sd": sds, "random_corr": correlations}
        values |= {"random_scale": y_scale * scales, "random_partial": partials}
        return values, random.variance(root)

    def _effects(self, rng: np.random.Generator | None, coef: np.ndarray) -> np.ndarray:
        """Return every feature's coefficient in the user's units, but for any predictions' part."""
        unit, mix, features = self.model.unit, self.model.free[0], self.columns.features
        shrunk, effects = len(features) - len(mix), np.zeros((*coef.shape[:2], len(unit)))
        if rng is not None and len(features) < len(unit):
            rng.standard_normal(out=effects)
        effects[..., features[:shrunk]] = coef[..., :shrunk]
        effects[..., features[shrunk:]] = coef[..., shrunk : len(features)] @ mix.T
        return effects * unit

    def _hyperparameters(self, position: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return each block's global scale and sparsity."""
        size = position["s"] / position["sigma"][:, None]
        sparsity = np.full(size.shape, 0.5)
        for k, part in enumerate(self.model.parts):
            if not part.learned:
                # Rounding must not make what is fixed look like a parameter that fails to mix.
                size[:, k] = part.global_scale
            if part.adaptive:
                sparsity[:, k] = 1 - default.fullness(position["shape"][:, k], part.knee)
        return {"global_scale": size, "sparsity": sparsity}

    def _derived(
        self,
        position: dict[str, np.ndarray],
        mean_fit: np.ndarray,
        shrunk: np.ndarray,
        between: Any,
    ) -> dict[str, Any]:
        """Return R² and the effective number of effects.

        It takes the standardised shrunk ones, and the variance that random effects add.
        """
        design, family, coef = self.design, self.model.family, position["coef"]
        # With this intercept the fit has a mean of 0.
        rows = np.dstack([coef.mT, -mean_fit]).reshape(mean_fit.size, -1)
        squares = []
        # The fits of all the draws at once could be as large as a tall X.
        for some in np.array_split(rows, 1 + len(coef) * design.n_rows // 2**19):
            fit = (some @ design.block.T)[:, : len(design.shares)]
            squares.append(np.square(fit, out=fit) @ design.shares)
        variance = np.concatenate(squares).reshape(mean_fit.shape).mean(axis=1)
        noise_scale = [position["sigma"]] if family.scaled else []
        noise = family.latent_sd([*noise_scale, *position["parameters"].T]) ** 2
        noise = np.sqrt(noise + between)
        return describe_fit(variance, noise, shrunk)
