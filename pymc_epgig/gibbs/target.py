"""The hierarchy in NumPy: one description, from which the PyMC model and the sampler are made."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from pymc_epgig import priors
from pymc_epgig._checks import check_number
from pymc_epgig.data import Problem
from pymc_epgig.gibbs.design import Design, make_design
from pymc_epgig.gibbs.law import Law
from pymc_epgig.priors import ShrinkagePrior

#: Standardised prior sds, by family. Logistic ones stay moderate in case the classes separate.
INTERCEPT_SD = {"gaussian": 1.0, "logistic": 5.0}
UNPENALIZED_SD = {"gaussian": 100.0, "logistic": 10.0}
#: The data say nothing of a constant column. Its effect is 0 to this many digits, and not exactly,
#: so that it has a density and diagnostics like any other.
CONSTANT_SD = 1e-12
#: The default prior's alpha, on the standardised scale.
SLAB = {"gaussian": 4.0, "logistic": 1.0}
#: The default prior without its slab, which is what the global scale stretches.
DEFAULT_SHAPE = priors.generalized_t(q=1, nu=1, lam=1)
#: What follows the coefficients in a row of draws.
SCALARS = ("intercept", "sigma", "global_scale")


def split_row(rows: Any) -> dict[str, Any]:
    """Return the parts of rows made by :meth:`Target.to_user`, by the model's names."""
    scalars = {name: rows[..., k] for k, name in enumerate(SCALARS, -len(SCALARS))}
    return {"coef": rows[..., : -len(SCALARS)]} | scalars


def check_prior(prior: ShrinkagePrior | None, *, slab: float) -> ShrinkagePrior:
    """Return a prior that can be sampled: the caller's, or the default with a given slab."""
    if prior is None:
        return priors.epgig(q=1, gamma=-0.5, beta=1, alpha=slab)
    if not isinstance(prior, ShrinkagePrior):
        raise TypeError(f"prior must be made by a function in pymc_epgig.priors, not {prior!r}.")
    if not prior.proper:
        raise ValueError(f"prior must be proper to have a posterior, but {prior.name} is not.")
    return prior


def matching_scale(prior: ShrinkagePrior, share: float, threshold: float) -> float:
    """Return the scale at which a given share of a prior's draws exceeds a threshold."""
    log_b = np.arange(-600, 600, 0.01) / max(prior.q, 1)
    mass = np.exp(prior.logpdf(np.exp(log_b)) + log_b)
    tail = 2 * (log_b[1] - log_b[0]) * (mass[::-1].cumsum() - mass[::-1] / 2)
    return threshold * math.exp(-np.interp(share, tail, log_b[::-1]))


@dataclass(frozen=True, eq=False)
class Target:
    """A regression problem with its prior.

    With the columns of X and a Gaussian y scaled to variance 1, the penalized coefficients are
    ``sigma * global_scale`` times a draw from ``prior``. ``sigma`` is half-normal, or 1 if
    the response is a class.

    Attributes
    ----------
    problem : Problem
    prior : ShrinkagePrior
    fixed_slab : bool
        Whether that factor widens the spike alone, leaving the slab where ``prior.alpha`` puts it.
    global_scale : float
        The scale of its half-Cauchy prior if it is ``learned``, or else its value.
    learned : bool
    """

    problem: Problem
    prior: ShrinkagePrior
    fixed_slab: bool
    global_scale: float
    learned: bool

    @classmethod
    def with_defaults(
        cls,
        problem: Problem,
        prior: ShrinkagePrior | None = None,
        expected_nonzero: float | None = None,
        global_scale: float | None = None,
    ) -> Self:
        """Fill in the prior and the global scale that suit a problem."""
        if expected_nonzero is not None and global_scale is not None:
            raise ValueError(
                "Give expected_nonzero to guide the global scale or global_scale to fix it, "
                "not both."
            )
        if not problem.penalized.any():
            raise ValueError("X has no column to shrink: each is constant or unpenalized.")
        if not np.ptp(problem.y):
            raise ValueError("y is constant, so there is no noise level to estimate.")
        fixed_slab, prior = prior is None, check_prior(prior, slab=SLAB[problem.family])
        if global_scale is not None:
            scale = check_number("global_scale", global_scale, positive=True)
            return cls(problem, prior, fixed_slab, scale, learned=False)
        groups = problem.groups[problem.penalized]
        share = min(5 / (groups.max() + 1), 0.5)
        if expected_nonzero is not None:
            share = check_number("expected_nonzero", expected_nonzero, positive=True) / len(groups)
            if share >= 1:
                raise ValueError(
                    f"expected_nonzero must be below the number of penalized features, "
                    f"{len(groups)}, but is {expected_nonzero}."
                )
        # A coefficient counts as non-zero beyond two standard errors. A logistic row has at most
        # a quarter of the information of a Gaussian one.
        threshold = (4 if problem.family == "logistic" else 2) / math.sqrt(len(problem.y))
        shape = DEFAULT_SHAPE if fixed_slab else prior
        return cls(problem, prior, fixed_slab, matching_scale(shape, share, threshold), True)

    @property
    def logistic(self) -> bool:
        """Whether the response is a class."""
        return self.problem.family == "logistic"

    @cached_property
    def y_scale(self) -> float:
        """The unit of the standardised response."""
        return 1.0 if self.logistic else float(self.problem.y.std())

    @cached_property
    def center(self) -> np.ndarray:
        """The mean of every feature."""
        first = self.problem.raw[:1]
        center = np.array(first.toarray() if sparse.issparse(first) else first, dtype=float)[0]
        center[self.problem.kept] = self.problem.center
        return center

    @cached_property
    def unit(self) -> np.ndarray:
        """What a standardised coefficient of 1 is in the user's units, for every feature."""
        unit = CONSTANT_SD / np.maximum(np.abs(self.center), 1.0)
        unit[self.problem.kept] = 1 / self.problem.scale
        return self.y_scale * unit

    @cached_property
    def _order(self) -> np.ndarray:
        """The problem's columns in the design's order: by group, and the unpenalized last."""
        return np.argsort(self.problem.groups, kind="stable")

    @cached_property
    def design(self) -> Design:
        """The data, laid out for the sampler."""
        problem = self.problem
        X = problem.X[:, self._order]
        if problem.is_sparse:
            ones = sparse.csc_array(np.ones((X.shape[0], 1)))
            X = X - ones @ sparse.csc_array([problem.offset[self._order] - self._offset])
        return make_design(
            X,
            self._offset,
            problem.y / self.y_scale,
            logistic=self.logistic,
            intercept_sd=INTERCEPT_SD[problem.family],
        )

    @cached_property
    def law(self) -> Law:
        """The prior, laid out for the sampler."""
        problem, prior = self.problem, self.prior
        sizes = np.bincount(problem.groups[problem.penalized])
        if prior.eta is not None and prior.q <= 1:
            # The same law as a mixture, whose local scales can jump. They belong to no group.
            prior = priors.bridge(q=2 * prior.q, alpha=(2 * prior.eta) ** -2)
            sizes = np.ones(sizes.sum(), dtype=np.int64)
        if prior.q > 2:
            raise ValueError(
                f"The Gibbs sampler needs a prior with q <= 2, not {prior.q}. Use pm.sample."
            )
        free_sd = np.full(np.count_nonzero(~problem.penalized) + 1, UNPENALIZED_SD[problem.family])
        free_sd[-1] = math.inf if self.design.anchor else INTERCEPT_SD[problem.family]
        bounds = np.concatenate([[0], sizes.cumsum()])
        return Law(
            *prior.parameters, self.fixed_slab, self.global_scale, self.learned, bounds, free_sd
        )

    def to_user(self, rng: np.random.Generator, coef: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """Return a state as one row in the user's units: the coefficients, then ``SCALARS``."""
        problem, row = self.problem, np.empty(self.row_length)
        effects = row[: len(self.unit)]
        if len(problem.kept) < len(effects):
            rng.standard_normal(out=effects)
        effects[self._features] = coef[:-1]
        effects *= self.unit
        centred = coef[-1] + (self._offset @ coef[:-1] if self.design.anchor else 0.0)
        row[len(effects) :] = (
            problem.y_center + self.y_scale * centred - self.center @ effects,
            self.y_scale * scales[0],
            # Rounding must not make a fixed scale look like a parameter that fails to mix.
            scales[1] / scales[0] if self.learned else self.global_scale,
        )
        return row

    def from_user(self, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Invert :meth:`to_user`."""
        effects, intercept, sigma, global_scale = split_row(row).values()
        coef = (effects / self.unit)[self._features]
        centred = (intercept + self.center @ effects - self.problem.y_center) / self.y_scale
        centred -= self._offset @ coef if self.design.anchor else 0.0
        return np.append(coef, centred), sigma / self.y_scale * np.array([1, global_scale])

    @property
    def row_length(self) -> int:
        """How many numbers :meth:`to_user` returns."""
        return len(self.unit) + len(SCALARS)

    @cached_property
    def _features(self) -> np.ndarray:
        return self.problem.kept[self._order]

    @cached_property
    def _offset(self) -> np.ndarray:
        """What a sparse design leaves uncentred.

        A mean beyond one sd would cancel in inner products. Its column is over half full, and so
        costs little to centre outright.
        """
        offset = self.problem.offset[self._order]
        return np.where(np.abs(offset) > 1, 0.0, offset)

    def disperse(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return a random start: a noise level, a global scale and coefficients to match."""
        sigma = 1.0 if self.logistic else rng.uniform(0.2, 1.2)
        s = sigma * self.global_scale * (math.exp(rng.normal(0, 1.5)) if self.learned else 1.0)
        coef = rng.standard_normal(len(self._order) + 1) / math.sqrt(len(self._order))
        penalized = self.law.bounds[-1]
        shrunk = s * self.prior.rvs(size=penalized, random_state=rng)
        coef[:penalized] = shrunk.clip(-1, 1)
        return coef, np.array([sigma, s])
