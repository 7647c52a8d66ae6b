"""A response, a family and terms, with the units and the priors that follow from the data."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pymc_epgig.data import Problem
from pymc_epgig.data.collinearity import needed_contrasts, unpenalize
from pymc_epgig.data.terms.random_effects import pair_names
from pymc_epgig.data.unpenalized import Separation, orthonormal_basis, separation
from pymc_epgig.families import Family, Response
from pymc_epgig.linalg.matrices import dense
from pymc_epgig.model.block_priors import BlockPrior
from pymc_epgig.model.confounding import EFFECT, Confounding
from pymc_epgig.model.draws import DERIVED
from pymc_epgig.model.random_effects import RandomDesign
from pymc_epgig.priors import AdaptivePrior, ShrinkagePrior, default, normal
from pymc_epgig.priors.default import Prior

#: The standardised prior sd of each orthonormal combination of the unpenalized columns.
UNPENALIZED_SD = 100.0
#: The data say nothing of a constant column. Its effect is 0 to this many digits, and not exactly,
#: so that it has a density and diagnostics like any other.
CONSTANT_SD = 1e-12
#: How many groups a prior of fixed shape expects to be non-zero, if the user has no guess.
USUAL_NONZERO = 5
#: A column whose sd is this many times its bulk's needs a huge coefficient for an ordinary effect.
SWOLLEN = 10.0
#: A Gibbs sweep passes over all the rows for each class. This many leave room for a score of 0-100.
MOST_GIBBS_CLASSES = 128


def matching_scale(prior: ShrinkagePrior, share: float, threshold: float) -> float:
    """Return the scale at which a given share of a prior's draws exceeds a threshold."""
    log_b = np.arange(-600, 600, 0.01) / max(prior.q, 1)
    mass = np.exp(prior.logpdf(np.exp(log_b)) + log_b)
    tail = 2 * (log_b[1] - log_b[0]) * (mass[::-1].cumsum() - mass[::-1] / 2)
    return threshold * math.exp(-np.interp(share, tail, log_b[::-1]))


@dataclass(frozen=True, eq=False)
class Description:
    """A regression problem with its priors.

    With the columns of X scaled to variance 1, and y to its family's unit, the shrunk coefficients
    are ``sigma * global_scale`` times a draw from ``prior``. ``sigma`` is 1 unless the family has a
    noise scale.

    Attributes
    ----------
    problem : Problem
    shrunk : BlockPrior
        The prior of the problem's penalized columns.
    blocks : tuple of BlockPrior
        If there are any, these take its place. :attr:`parts` then describes their priors.
    adjust_confounding : bool
        Whether the prior leaves room for the :attr:`confounding` of the unpenalized columns.
    """

    problem: Problem
    shrunk: BlockPrior
    blocks: tuple[BlockPrior, ...] = ()
    adjust_confounding: bool = False

    def __post_init__(self) -> None:
        if self.family.scaled and not self.family.unit(self.problem.response):
            raise ValueError(
                "y is constant, so there is no noise level to estimate. Check that y is the right "
                "column."
            )
        self.family.require_posterior(self.problem.response)
        orders = (getattr(block.prior, "q", 2) for block in self.blocks or [self.shrunk])
        if self.family.axes and (q := next((q for q in orders if q != 2), None)):
            raise ValueError(
                f"prior has q = {q:g}, but only q = 2 treats the classes of a {self.family.name} "
                "model alike. Use the default prior, or another with q = 2, such as "
                "priors.normal() or priors.cauchy()."
            )
        if (self.share or 0) >= 1:
            raise ValueError(
                "expected_nonzero must be below the number of penalized features, "
                f"{self.problem.penalized.sum()}, but is {self.shrunk.expected_nonzero}. Lower it, "
                "or leave it out."
            )

    def require_few_classes(self) -> None:
        """Refuse a y with more classes than the Gibbs sampler takes."""
        if self.family.n_classes > MOST_GIBBS_CLASSES:
            raise ValueError(
                f"y has {self.family.n_classes:,} classes, but the Gibbs sampler takes at most "
                f"{MOST_GIBBS_CLASSES}, since each costs a pass over the rows. Merge classes, for "
                "example with pd.qcut(y, 20) if they are ordered, or use a family for numbers. "
                "EPGIGClassifier and pm.sample take y as it is."
            )

    @property
    def family(self) -> Family:
        """The likelihood."""
        return self.problem.family

    @property
    def several(self) -> bool:
        """Whether there are blocks or random effects, and so several scales."""
        return bool(self.blocks or self.problem.schema.random)

    @cached_property
    def parts(self) -> tuple["Description", ...]:
        """The model of each block, or of all the shrunk columns, beside the unpenalized ones."""
        if not self.several:
            return (self,)
        problem, priors = self.problem, self.blocks or (self.shrunk,)
        codes = problem.schema.feature_blocks[problem.kept].clip(0)
        columns = ((codes == k) | ~problem.penalized for k in range(len(priors)))
        return tuple(
            Part(problem.restricted(own), prior, whole=self)
            for own, prior in zip(columns, priors, strict=True)
        )

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The name and the shape of each part of a row of draws."""
        family, random = self.family, self.problem.schema.random
        shapes = {"coef": (len(self.unit), *family.axes)}
        shapes |= {parameter.name: np.shape(parameter.start) for parameter in family.parameters}
        shapes |= {"intercept": family.axes, "global_scale": (), "sparsity": ()}
        if self.blocks:
            # Each block has a place, which is not reported unless its prior is adaptive.
            shapes |= dict.fromkeys(("global_scale", "sparsity"), (len(self.blocks),))
        if random:
            levels = sum(grouping.count for grouping in random)
            shapes |= {"random_sd": (len(random),), "random_effect": (levels, *family.axes)}
        if pairs := len(pair_names(random)):
            shapes |= {"random_corr": (pairs,)}
            shapes |= {"random_scale": (len(random),), "random_partial": (pairs,)}
        if self.confounding:
            shapes[EFFECT] = (len(self.confounding), *family.axes)
        return shapes | dict.fromkeys(DERIVED, ())

    @property
    def derived(self) -> tuple[str, ...]:
        """The parts of a row of draws that follow from the others."""
        return (*DERIVED, "random_sd", "random_corr") if "random_corr" in self.shapes else DERIVED

    @cached_property
    def random(self) -> RandomDesign:
        """The design of any random effects."""
        return RandomDesign.of(self.problem.schema.random, self.problem.response)

    @property
    def usual_noise(self) -> float:
        """The size of the noise on the predictor's scale, where any noise scale is 1."""
        return float(self.family.latent_sd(self.family.start()))

    @cached_property
    def n_groups(self) -> int:
        """The number of penalized groups."""
        return int(self.problem.groups[self.problem.penalized].max(initial=-1)) + 1

    @property
    def prior(self) -> Prior:
        """The prior of the shrunk coefficients. If there are none, the simplest will do."""
        return (self.shrunk.prior or AdaptivePrior()) if self.n_groups else normal()

    @property
    def adaptive(self) -> bool:
        """Whether the prior learns its shape."""
        return isinstance(self.prior, AdaptivePrior)

    @property
    def learned(self) -> bool:
        """Whether the global scale is learned."""
        return bool(self.n_groups) and self.shrunk.global_scale is None

    @property
    def share(self) -> float | None:
        """The user's guess at the share of the shrunk coefficients that are not zero."""
        guess, count = self.shrunk.expected_nonzero, self.problem.penalized.sum()
        return guess / count if guess and count else None

    @property
    def knee(self) -> float:
        """The shape of the adaptive prior below which the number of effects is uniform."""
        return default.knee_of(max(self.n_groups, 1))

    @property
    def sparsity_prior(self) -> tuple[float, float]:
        """The parameters of the sparsity's beta prior."""
        return default.sparsity_prior(self.n_groups, self.share)

    @cached_property
    def standard_error(self) -> float:
        """The least standard error of a standardised coefficient, at a noise scale of 1."""
        return (self.problem.response.counts.sum() * self.family.usual_information) ** -0.5

    @cached_property
    def global_scale(self) -> float:
        """The median of the global scale's prior if it is ``learned``, or else its value."""
        if not self.learned:
            return self.shrunk.global_scale or 1.0
        if isinstance(self.prior, AdaptivePrior):
            return self.usual_noise / math.sqrt(self.problem.penalized.sum())
        # A coefficient counts as non-zero beyond two standard errors.
        share = self.share or min(USUAL_NONZERO / self.n_groups, 0.5)
        return matching_scale(self.prior, share, 2 * self.standard_error)

    @cached_property
    def level(self) -> Any:
        """Where the prior of the fit at the mean of X is centred, which allows for the offset."""
        problem, family = self.problem, self.family
        if family.scaled:
            return problem.y_center
        level = family.usual_predictor - problem.response.offsets @ problem.shares
        return level - level.mean() if family.axes else level

    @cached_property
    def response(self) -> Response:
        """The response on the standardised scale, for a predictor that leaves out ``level``."""
        problem, response = self.problem, self.problem.response
        offset = (response.offsets.T + self.level - problem.y_center).T.ravel()
        return response._replace(y=response.y / problem.y_scale, offset=offset / problem.y_scale)

    @cached_property
    def center(self) -> np.ndarray:
        """The mean of every feature."""
        center = np.array(dense(self.problem.raw[[self.problem.shares.argmax()]]), dtype=float)[0]
        center[self.problem.kept] = self.problem.center
        return center

    @cached_property
    def unit(self) -> np.ndarray:
        """What a standardised coefficient of 1 is in the user's units, for every feature."""
        unit = CONSTANT_SD / np.maximum(np.abs(self.center), 1.0)
        unit[self.problem.kept] = 1 / self.problem.scale
        return self.problem.y_scale * unit

    @cached_property
    def _bulk(self) -> tuple[np.ndarray, np.ndarray]:
        """How many of its bulk's sds each column's mean is from its median, and its sd is wide.

        A few far rows may set a column's mean and sd. If the likelihood saturates they say nothing
        of its effect, which can then be huge on the standardised scale, as can the intercept.
        """
        problem, (n, p) = self.problem, self.problem.shape
        shift, swelling = np.zeros(p), np.ones(p)
        # The bulk of a column that is mostly zero has no spread.
        filled = np.diff(problem.raw.indptr)[problem.kept] if problem.is_sparse else np.full(p, n)
        # Among many columns some are always skewed, and the classes may separate. Wider priors
        # would then only let all the coefficients grow.
        counted = ~problem.penalized | (p <= problem.response.counts.sum() / 3)
        columns = np.flatnonzero((not self.family.scaled) & counted & (filled > 0.1 * n))
        if not len(columns):
            return shift, swelling
        for some in np.array_split(columns, 1 + n * len(columns) // 2**19):
            X = dense(problem.take(some)) - problem.offset[some]
            low, median, high = np.quantile(
                X, [0.1, 0.5, 0.9], axis=0, weights=problem.shares, method="inverted_cdf"
            )
            # A normal distribution has 2.56 sds between these quantiles.
            spread = np.where(high > low, (high - low) / 2.56, problem.norms[some])
            shift[some], swelling[some] = np.abs(median) / spread, problem.norms[some] / spread
        return shift, swelling

    @property
    def intercept_sd(self) -> float:
        """The prior sd of the fit at the mean of X, wider if that may be far from most rows'."""
        return self.family.intercept_sd * float(self._bulk[0].max(initial=self._reach))

    @cached_property
    def _reach(self) -> float:
        """The spread of y in its unit. A robust unit leaves out far rows that X may explain."""
        if not self.family.scaled:
            return 1.0
        return max(
            math.sqrt(self.problem.shares @ (self.response.y - self.response.offset) ** 2), 1
        )

    @cached_property
    def separation(self) -> Separation:
        """The unpenalized effects, if any, that separate the classes."""
        return separation(self.problem)

    @cached_property
    def free(self) -> tuple[np.ndarray, np.ndarray]:
        """A matrix that maps independent normals to the unpenalized coefficients, and their sds.

        The normals are effects of orthonormal columns, so collinearity does not shrink them.
        """
        basis, null = orthonormal_basis(self.problem)
        penalty = self.separation.penalty @ basis
        precisions, axes = np.linalg.eigh(penalty.T @ penalty)
        widest = UNPENALIZED_SD * self._bulk[1][~self.problem.penalized].max(initial=self._reach)
        precisions = np.append(precisions.clip(0), np.zeros(null.shape[1])) + widest**-2
        return np.hstack([basis @ axes, null]), precisions**-0.5

    @cached_property
    def confounding(self) -> Confounding:
        """The predictions of the unpenalized columns, whose effects are not shrunk either."""
        return (Confounding.find if self.adjust_confounding else Confounding.none)(self.problem)

    @property
    def confounding_sd(self) -> float:
        """The prior sd of those effects, which lets each explain as much as the noise does."""
        return self.usual_noise * self._reach

    @property
    def normal_sd(self) -> np.ndarray:
        """The prior sds of the normals behind :attr:`free`, and then of the predictions."""
        return np.append(self.free[1], np.full(len(self.confounding), self.confounding_sd))

    @cached_property
    def contrast(self) -> np.ndarray:
        """The penalized columns of the problem that a mode far from zero would make huge."""
        if not self.n_groups:
            return np.empty(0, dtype=np.intp)
        swollen = np.flatnonzero(self.problem.penalized & (self._bulk[1] > SWOLLEN))
        collinear = needed_contrasts(self.problem, self.problem.response.counts.sum())
        # Too many could not be fitted without a penalty.
        if len(swollen) > len(self.problem.y) / 20:
            return np.unique(collinear)
        return np.union1d(collinear, swollen)

    @cached_property
    def freed(self) -> "Description":
        """The model in which the ``contrast`` is unpenalized. It has the far mode alone."""
        problem = unpenalize(self.problem, self.contrast)
        return _Freed(problem, BlockPrior.of(self.shrunk.prior), origin=self)


@dataclass(frozen=True, eq=False)
class _Freed(Description):
    """A model with more unpenalized columns than its origin, but the same predictions."""

    origin: Description = field(kw_only=True)

    @cached_property
    def confounding(self) -> Confounding:
        return self.origin.confounding


@dataclass(frozen=True, eq=False)
class Part(Description):
    """One block of a model, beside the unpenalized columns, whose priors are the whole model's."""

    whole: Description = field(kw_only=True)

    @cached_property
    def global_scale(self) -> float:
        """As for a model of one block, but adaptive blocks share the prior's variance equally."""
        rivals = len(self.whole.parts) if self.adaptive else 1
        return super().global_scale / math.sqrt(rivals)

    @property
    def intercept_sd(self) -> float:
        """The whole model's."""
        return self.whole.intercept_sd

    @cached_property
    def free(self) -> tuple[np.ndarray, np.ndarray]:
        """The whole model's."""
        return self.whole.free

    @cached_property
    def confounding(self) -> Confounding:
        """The whole model's."""
        return self.whole.confounding
