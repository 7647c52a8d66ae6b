"""The coordinates in which NUTS sees the coefficients and the intercept."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable

from pymc_epgig.distributions.adaptive import adaptive_member
from pymc_epgig.distributions.formula_op import Formula, FormulaOp
from pymc_epgig.model.description import matching_scale
from pymc_epgig.priors import AdaptivePrior, ShrinkagePrior
from pymc_epgig.priors.default import Prior, knee_of

#: Steps are even up to this many standard errors, and proportional beyond.
LINEAR_RANGE = 10.0
#: The least gamma * q of a pole that can be flattened. Below it, typical draws underflow.
SHARPEST = 0.05
#: The adaptive prior's stretch starts from v + CUBIC v³, where v is a multiple of u.
CUBIC = 0.008
#: That stretch takes the data to confine each of this many groups, or fewer, to one standard error.
FEW_GROUPS = 25
#: More groups get more room, up to this many standard errors. Their columns are more often
#: correlated, and each one that is centred too soon slows the sparsity down.
MOST_ROOM = 2.0
#: The signal is strong if the prior's sd is over this many standard errors.
STRONG = 6.0
#: The stretch then treats large coefficients as it would if √(αβ) were at most this.
FAR_OMEGA = 0.1
#: Beyond this, asinh(ratio sinh(a)) has slope 1 to the last digit, and sinh² nears overflow.
_STRAIGHT = 300.0


def is_sharp(prior: ShrinkagePrior) -> bool:
    """Return whether a prior has a pole too sharp for NUTS."""
    return prior.eta is None and prior.beta == 0 and prior.gamma * prior.q < SHARPEST


@dataclass(frozen=True, eq=False)
class _Radial:
    """A map that changes the length of each group, and keeps its direction.

    Attributes
    ----------
    groups : ndarray of int or None
        The group of each element, numbered from 0.
    """

    groups: np.ndarray | None

    def _total(self, x: TensorVariable) -> TensorVariable:
        if self.groups is None:
            return x
        return pt.zeros(self.groups.max() + 1)[self.groups].inc(x)

    def _rescale(self, x: TensorVariable, factor: TensorVariable) -> TensorVariable:
        return x * (factor if self.groups is None else factor[self.groups])

    def _length(self, x: TensorVariable) -> TensorVariable:
        # The floor keeps the gradient finite at the origin.
        return pt.sqrt(self._total(x * x) + 1e-200)

    def _mean(self, x: TensorVariable) -> TensorVariable:
        if self.groups is None or not x.ndim:
            return x
        return self._total(x) / np.bincount(self.groups)


@dataclass(frozen=True, eq=False)
class Stretch(_Radial):
    """A map from u to z under which a spike, a tail and a likelihood all have width about 1.

    A group's length grows as ``core * sinh(|u|)**power`` through the spike and the tail, until it
    reaches the standard error, and then by one standard error a unit. So it is non-centred where
    the data are silent and centred where they speak.

    Attributes
    ----------
    core : float or ndarray
        The width of each group's spike.
    power : float or ndarray
        Above 1 for a prior with a pole, which it flattens.
    cusp : float or ndarray
        The slope of the penalty beside 0. Each crossing of a cusp costs the leapfrog integrator an
        error of first order, so u is first bent in a way whose Jacobian cancels it.
    """

    core: float | np.ndarray
    power: float | np.ndarray
    cusp: float | np.ndarray

    @classmethod
    def of(cls, prior: ShrinkagePrior, groups: np.ndarray | None) -> Self:
        """Return the map that suits a prior."""
        size = np.float64(1) if groups is None else np.bincount(groups)
        if is_sharp(prior):
            prior = replace(prior, gamma=SHARPEST / prior.q)
        quartile, median = (1 / matching_scale(prior, share, 1.0) for share in (0.75, 0.5))
        if prior.eta is None and prior.beta == 0 and np.any(size > prior.gamma * prior.q):
            power = np.maximum(size / (prior.gamma * prior.q), 1.0)
            radius = 0.7 * np.sqrt(size)
            return cls(groups, median * np.sqrt(size) / np.sinh(radius) ** power, power, 0 * size)

        @cache
        def cusp(m: int) -> float:
            """Return the slope for one of m coefficients, with the others at their median."""
            step, labels = 0.01 * quartile, np.zeros(m, dtype=int)
            rows = [np.append(b, np.full(m - 1, median)) for b in (step, 2 * step)]
            low, high = (np.sum(prior.penalty(row, groups=labels)) for row in rows)
            return (high - low) / step

        return cls(groups, 2 * quartile, 1.0, np.vectorize(cusp)(size.astype(int)))

    def _sizes(self, error: TensorVariable) -> tuple[TensorVariable, ...]:
        """Return each group's standard error, its spike's width in that unit, and its bend."""
        error = self._mean(error)
        ratio = self.core / pt.sqrt(self.core**2 + error**2)
        return error, ratio, self.cusp * error * ratio

    def backward(
        self, u: TensorVariable, error: TensorVariable, sparsity: TensorVariable
    ) -> tuple[TensorVariable, TensorVariable]:
        """Return z and the log Jacobian determinant, given the standard errors of z."""
        error, ratio, bend = self._sizes(error)
        turn = self._rescale(abs(u), bend)
        root = pt.sqrt(1 + turn**2)
        u = u * (1 + turn / (1 + root))
        radius = self._length(u)
        inner = pt.sinh(radius)
        middle = ratio * inner**self.power
        outer = pt.sinh(pt.arcsinh(middle) / LINEAR_RANGE)
        factor = LINEAR_RANGE * error * outer / radius
        slope = pt.sqrt((1 + inner**2) / (1 + middle**2) * (1 + outer**2))
        log_det = pt.log(error * ratio * self.power * inner ** (self.power - 1) * slope)
        if self.groups is not None:
            log_det += (np.bincount(self.groups) - 1) * pt.log(factor)
        return self._rescale(u, factor), log_det.sum() + pt.log(1 + turn / root).sum()

    def forward(
        self, z: TensorVariable, error: TensorVariable, sparsity: TensorVariable
    ) -> TensorVariable:
        """Invert :meth:`backward`."""
        (error, ratio, bend), length = self._sizes(error), self._length(z)
        middle = pt.sinh(LINEAR_RANGE * pt.arcsinh(length / (LINEAR_RANGE * error)))
        u = self._rescale(z, pt.arcsinh((middle / ratio) ** (1 / self.power)) / length)
        return u * (1 + 1 / (1 + self._rescale(abs(u), bend))) / 2


def cubic_stretch(xp: Any) -> Formula:
    """Return the formula of y = asinh(ratio sinh(u + cubic u³)), and of log(dy/du / ratio)."""

    def formula(u: Any, ratio: Any, cubic: Any) -> tuple[Any, ...]:
        sign = xp.where(u < 0, -1.0, 1.0)
        a, pace = sign * u * (1 + cubic * u * u), 1 + 3 * cubic * u * u
        curved = xp.where(a > _STRAIGHT, _STRAIGHT, a)
        growth = xp.exp(curved)
        sinh = xp.where(a < 1e-5, a, (growth - 1 / growth) / 2)
        cosh, middle = (growth + 1 / growth) / 2, ratio * sinh
        root = xp.sqrt(1 + middle * middle)
        y = xp.log1p(middle + middle * middle / (1 + root)) + (a - curved)
        slope, in_ratio = pace * cosh / root, sinh / root
        bend = sign * (pace * sinh / cosh - ratio * ratio * in_ratio * slope) + 6 * cubic * u / pace
        return sign * y, xp.log(slope), ratio * slope, bend, sign * in_ratio, -ratio * in_ratio**2

    return formula


@dataclass(frozen=True, eq=False)
class AdaptiveStretch(_Radial):
    """The stretch of the adaptive prior, under which u is about standard normal at any sparsity.

    If the distribution of u changed with the sparsity, hundreds of coordinates would together pin
    the sparsity down, and it would mix slowly. So z is the prior's quantile at Φ(u), for which
    ``step * asinh(ratio * sinh(v + CUBIC * v**3))`` with ``v = pace * u`` is a close match.

    The data cut the prior's tail short, much as a larger α does. So the quantile is that of a
    member whose α includes their precision. It is non-centred for a coefficient far below its
    standard error, and centred for one above it.

    Attributes
    ----------
    n_groups : int
        How many groups, or single coefficients, the prior is for.
    """

    n_groups: int

    def _sizes(self, error: TensorVariable, sparsity: TensorVariable) -> tuple[TensorVariable, ...]:
        """Return each group's pace, step and ratio."""
        member = adaptive_member(sparsity, knee_of(self.n_groups))
        # In units of √β, a member depends only on ω = √(αβ), which is its tail's rate of decay.
        own_omega = pt.sqrt(member["alpha"] * member["beta"])
        error = self._mean(error)
        room = np.clip(math.sqrt(self.n_groups / FEW_GROUPS), 1.0, MOST_ROOM)
        precision = member["beta"] / (room * error) ** 2
        # The data's precision adds to α, and also to the spike's own precision once that is wide.
        decay = pt.sqrt(own_omega**2 + precision)
        omega = decay + precision
        # If the signal is strong, the far part of the map must stop changing with ω, or each move
        # of the hyperparameters would drag the large coefficients along. So ω has a ceiling there,
        # which lifts quickly as the signal weakens. z has variance 1.
        ceiling = FAR_OMEGA * (1 + (STRONG * error) ** 4)
        far_omega = omega / (1 + omega / ceiling)
        # These curves, and CUBIC, are rounded from a least-squares fit to the exact quantiles for
        # log ω from -24 to 3, which also minimised the information that u holds about ω.
        slope_at_zero = 2 / pt.sqrt(1 + pt.sqrt(omega) + 4 * omega)
        pace = 2.6 / pt.sqrt(1 + 6 * pt.sqrt(far_omega) + 6 * far_omega)
        step = 0.17 * (1 + 16 * pt.sqrt(far_omega) + 3 * far_omega) / decay
        return pace, pt.sqrt(member["beta"]) * step, slope_at_zero / (pace * step)

    def backward(
        self, u: TensorVariable, error: TensorVariable, sparsity: TensorVariable
    ) -> tuple[TensorVariable, TensorVariable]:
        """Return z and the log Jacobian determinant, given the standard errors of z."""
        pace, step, ratio = self._sizes(error, sparsity)
        radius = u if self.groups is None else self._length(u)
        y, log_slope = FormulaOp(cubic_stretch).on_tensors(pace * radius, ratio, CUBIC)
        log_det = (log_slope + pt.log(pace * step * ratio)).sum()
        if self.groups is None:
            return step * y, log_det
        factor = step * y / radius
        log_det += ((np.bincount(self.groups) - 1) * pt.log(factor)).sum()
        return self._rescale(u, factor), log_det

    def forward(
        self, z: TensorVariable, error: TensorVariable, sparsity: TensorVariable
    ) -> TensorVariable:
        """Invert :meth:`backward`."""
        (pace, step, ratio), length = self._sizes(error, sparsity), self._length(z)
        curved = pt.minimum(length / step, _STRAIGHT)
        a = pt.arcsinh(pt.sinh(curved) / ratio) + (length / step - curved)
        # The cubic has one real root.
        size = np.float64(2 / math.sqrt(3 * CUBIC))
        v = size * pt.sinh(pt.arcsinh(3 * a / size) / 3)
        return self._rescale(z, v / (pace * length))


def stretch_for(
    prior: Prior, groups: np.ndarray | None, n_groups: int
) -> Stretch | AdaptiveStretch:
    """Return the map that suits a prior. Only the adaptive prior's map reads the sparsity."""
    if isinstance(prior, AdaptivePrior):
        return AdaptiveStretch(groups, n_groups)
    return Stretch.of(prior, groups)


class Probit(Transform):
    """The normal quantile of a variable between 0 and 1.

    A posterior that reaches an end of that range has a long, flat tail in the log odds, in which
    NUTS lingers. Here that tail is normal.
    """

    name = "probit"
    ndim_supp = 0

    def forward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """Return the quantile."""
        # JAX has erfinv, but not the erfcinv that PyMC's probit uses.
        return (math.sqrt(2) * pt.erfinv(2 * value - 1)).astype(value.dtype)

    def backward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """Invert :meth:`forward`."""
        return (pt.erfc(-value / math.sqrt(2)) / 2).astype(value.dtype)

    def log_jac_det(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """Return the log density of the standard normal."""
        return -(value * value + math.log(2 * math.pi)) / 2


class Standardize(Transform):
    """The non-centred form of a normal variable."""

    name = "standardized"
    ndim_supp = 0

    def forward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """Subtract the mean and divide by the standard deviation."""
        return ((value - inputs[-2]) / inputs[-1]).astype(value.dtype)

    def backward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """Invert :meth:`forward`."""
        return (inputs[-2] + inputs[-1] * value).astype(value.dtype)

    def log_jac_det(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """Return the log of the standard deviation."""
        return pt.log(inputs[-1])
