"""The hierarchy in NumPy: one description, from which the PyMC model and the sampler are made."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from pymc_epgig._checks import check_number
from pymc_epgig.data import Problem
from pymc_epgig.data.contrasts import needed_contrasts
from pymc_epgig.data.unpenalized import Separation, orthonormal_basis, separation
from pymc_epgig.gibbs.design import Design, make_design
from pymc_epgig.gibbs.law import LEAST_WIDTH, Law, Scales
from pymc_epgig.priors import AdaptivePrior, ShrinkagePrior, adaptive, bridge, default, normal
from pymc_epgig.priors.default import Prior
from pymc_epgig.special.logistic import LOGISTIC_SD

#: The standardised prior sd of the intercept, by family.
INTERCEPT_SD = {"gaussian": 1.0, "logistic": 5.0}
#: That of each orthonormal combination of the unpenalized columns.
UNPENALIZED_SD = 100.0
#: The data say nothing of a constant column. Its effect is 0 to this many digits, and not exactly,
#: so that it has a density and diagnostics like any other.
CONSTANT_SD = 1e-12
#: What follows the coefficients in a row of draws: the parameters, and then what they imply.
PARAMETERS = ("intercept", "sigma", "global_scale", "sparsity")
SCALARS = (*PARAMETERS, "r2", "n_effects")


def split_row(rows: Any) -> dict[str, Any]:
    """Return the parts of rows made by :meth:`Target.to_user`, by the model's names."""
    scalars = {name: rows[..., k] for k, name in enumerate(SCALARS, -len(SCALARS))}
    return {"coef": rows[..., : -len(SCALARS)]} | scalars


def describe_fit(variance: Any, noise: Any, effects: Any) -> dict[str, Any]:
    """Return R² and the effective number of effects, from NumPy arrays or PyTensor variables.

    ``variance`` is that of the linear predictor, and ``effects`` are standardised.
    """
    sizes = abs(effects) + LEAST_WIDTH
    count = sizes.sum(axis=-1) ** 2 / ((sizes**2).sum(axis=-1) + 1e-300)
    return {"r2": variance / (variance + noise**2), "n_effects": count}


def check_prior(prior: Prior | None) -> Prior:
    """Return a prior that can be sampled: the caller's, or the default."""
    if prior is None or isinstance(prior, AdaptivePrior):
        return adaptive()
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
    prior : ShrinkagePrior or AdaptivePrior
    global_scale : float
        The median of its prior if it is ``learned``, or else its value.
    learned : bool
    share : float or None
        The user's guess at the share of non-zero coefficients.
    """

    problem: Problem
    prior: Prior
    global_scale: float
    learned: bool
    share: float | None = None

    @classmethod
    def with_defaults(
        cls,
        problem: Problem,
        prior: Prior | None = None,
        expected_nonzero: float | None = None,
        global_scale: float | None = None,
    ) -> Self:
        """Fill in the prior and the global scale that suit a problem."""
        if expected_nonzero is not None and global_scale is not None:
            raise ValueError(
                "Give expected_nonzero to guide the global scale or global_scale to fix it, "
                "not both."
            )
        if not np.ptp(problem.y):
            raise ValueError("y is constant, so there is no noise level to estimate.")
        prior, logistic = check_prior(prior), problem.family == "logistic"
        if not problem.penalized.any():
            return cls(problem, normal(), 1.0, False)
        if global_scale is not None:
            return cls(
                problem, prior, check_number("global_scale", global_scale, positive=True), False
            )
        groups, share = problem.groups[problem.penalized], None
        if expected_nonzero is not None:
            share = check_number("expected_nonzero", expected_nonzero, positive=True) / len(groups)
            if share >= 1:
                raise ValueError(
                    f"expected_nonzero must be below the number of penalized features, "
                    f"{len(groups)}, but is {expected_nonzero}."
                )
        if isinstance(prior, AdaptivePrior):
            scale = (LOGISTIC_SD if logistic else 1.0) / math.sqrt(len(groups))
        else:
            # A coefficient counts as non-zero beyond two standard errors. A logistic row has at
            # most a quarter of the information of a Gaussian one.
            threshold = (4 if logistic else 2) / math.sqrt(len(problem.y))
            scale = matching_scale(prior, share or min(5 / (groups.max() + 1), 0.5), threshold)
        return cls(problem, prior, scale, True, share)

    @property
    def adaptive(self) -> bool:
        """Whether the prior learns its shape."""
        return isinstance(self.prior, AdaptivePrior)

    @property
    def n_groups(self) -> int:
        """The number of penalized groups."""
        return int(self.problem.groups[self.problem.penalized].max(initial=-1)) + 1

    @property
    def sparsity_prior(self) -> tuple[float, float]:
        """The parameters of the sparsity's beta law."""
        return default.sparsity_prior(self.n_groups, self.share)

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
    def separation(self) -> Separation:
        """The unpenalized effects, if any, that separate the classes."""
        return separation(self.problem)

    @cached_property
    def contrast(self) -> np.ndarray:
        """The penalized columns of the problem that a mode far from zero would make huge."""
        if not self.n_groups:
            return np.empty(0, dtype=np.intp)
        return needed_contrasts(self.problem, len(self.problem.y))

    def groups_of(self, columns: np.ndarray) -> np.ndarray:
        """Return the sampler's groups that hold some columns of the problem."""
        positions = np.argsort(self._order)[columns]
        return np.unique(self.law.bounds.searchsorted(positions, side="right") - 1)

    @cached_property
    def free(self) -> tuple[np.ndarray, np.ndarray]:
        """A matrix that maps independent normals to the unpenalized coefficients, and their sds.

        The normals are effects of orthonormal columns, so collinearity does not shrink them.
        """
        basis, null = orthonormal_basis(self.problem)
        penalty = self.separation.penalty @ basis
        precisions, axes = np.linalg.eigh(penalty.T @ penalty)
        precisions = np.append(precisions, np.zeros(null.shape[1])) + UNPENALIZED_SD**-2
        return np.hstack([basis @ axes, null]), precisions**-0.5

    @cached_property
    def design(self) -> Design:
        """The data, laid out for the sampler."""
        problem, mix = self.problem, self.free[0]
        X = problem.take(self._order)
        start = X.shape[1] - len(mix)
        if problem.is_sparse:
            ones = sparse.csc_array(np.ones((X.shape[0], 1)))
            X = X - ones @ sparse.csc_array([problem.offset[self._order] - self._offset])
            X = sparse.hstack([X[:, :start], X[:, start:].toarray() @ mix], format="csc")
        else:
            X[:, start:] = X[:, start:] @ mix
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
        intercept_sd = math.inf if self.design.anchor else INTERCEPT_SD[problem.family]
        return Law(
            *prior.parameters,
            adaptive=self.adaptive,
            knee=default.knee_of(max(self.n_groups, 1)),
            sparsity_prior=self.sparsity_prior,
            global_scale=self.global_scale,
            learned=self.learned,
            bounds=np.concatenate([[0], sizes.cumsum()]),
            free_sd=np.append(self.free[1], intercept_sd),
        )

    def to_user(self, rng: np.random.Generator, rows: np.ndarray) -> None:
        """Turn a chain's rows into the user's units: the coefficients, and then ``SCALARS``."""
        problem, design, mix, p = self.problem, self.design, self.free[0], len(self._order)
        coef, (sigma, s, shape) = rows[:, : p + 1].copy(), rows[:, -3:].T.copy()
        centred, coef[:, p] = coef[:, p].copy(), 0.0
        fit = coef @ design.matrix.T
        if design.anchor:
            centred, fit = centred + fit[:, -1], fit[:, :-1] - fit[:, -1:]
        values = describe_fit(
            np.einsum("ij,ij->i", fit, fit) / design.n_observations,
            LOGISTIC_SD if self.logistic else sigma,
            coef[:, : p - len(mix)],
        )
        coef[:, p - len(mix) : p] = coef[:, p - len(mix) : p] @ mix.T
        effects = rows[:, : len(self.unit)]
        if p < len(self.unit):
            effects[:] = rng.standard_normal(effects.shape)
        effects[:, self._features] = coef[:, :p]
        effects *= self.unit
        values |= {
            "intercept": problem.y_center + self.y_scale * centred - effects @ self.center,
            "sigma": self.y_scale * sigma,
            # Rounding must not make a fixed scale look like a parameter that fails to mix.
            "global_scale": s / sigma if self.learned else self.global_scale,
            "sparsity": 1 - default.fullness(shape, self.law.knee) if self.adaptive else 0.5,
        }
        for name, value in values.items():
            split_row(rows)[name][:] = value

    def from_user(self, row: np.ndarray) -> tuple[np.ndarray, Scales]:
        """Return the coefficients and the scales behind a row in the user's units."""
        values, mix = split_row(row), self.free[0]
        coef = (values["coef"] / self.unit)[self._features]
        coef[len(coef) - len(mix) :] = np.linalg.solve(mix, coef[len(coef) - len(mix) :])
        centred = values["intercept"] + self.center @ values["coef"] - self.problem.y_center
        centred = centred / self.y_scale - (self._offset @ coef if self.design.anchor else 0.0)
        sigma = float(values["sigma"]) / self.y_scale
        shape = float(default.shape_of(values["sparsity"], self.law.knee))
        return np.append(coef, centred), Scales(sigma, sigma * float(values["global_scale"]), shape)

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
        costs little to centre outright. So do the unpenalized ones, which are mixed anyway.
        """
        offset = self.problem.offset[self._order]
        return np.where((np.abs(offset) > 1) | ~self.problem.penalized[self._order], 0.0, offset)
