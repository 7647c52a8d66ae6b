"""The coordinates in which NUTS sees the coefficients and the intercept."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable

from pymc_epgig.model.description import matching_scale
from pymc_epgig.priors import ShrinkagePrior

#: Steps are even up to this many standard errors, and proportional beyond.
LINEAR_RANGE = 10.0
#: The least gamma * q of a pole that can be flattened. Below it, typical draws underflow.
SHARPEST = 0.05


def is_sharp(prior: ShrinkagePrior) -> bool:
    """Return whether a prior has a pole too sharp for NUTS."""
    return prior.eta is None and prior.beta == 0 and prior.gamma * prior.q < SHARPEST


@dataclass(frozen=True, eq=False)
class Stretch:
    """A map from u to z under which a spike, a tail and a likelihood all have width about 1.

    A group keeps its direction. Its length grows as ``core * sinh(|u|)**power`` through the spike
    and the tail, until it reaches the standard error, and then by one standard error a unit.
    So it is non-centred where the data are silent and centred where they speak.

    Attributes
    ----------
    groups : ndarray of int or None
        The group of each element, numbered from 0.
    core : float or ndarray
        The width of each group's spike.
    power : float or ndarray
        Above 1 for a prior with a pole, which it flattens.
    cusp : float or ndarray
        The slope of the penalty beside 0. Each crossing of a cusp costs the leapfrog integrator an
        error of first order, so u is first bent in a way whose Jacobian cancels it.
    """

    groups: np.ndarray | None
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

    def _total(self, x: TensorVariable) -> TensorVariable:
        if self.groups is None:
            return x
        return pt.zeros(self.groups.max() + 1)[self.groups].inc(x)

    def _rescale(self, x: TensorVariable, factor: TensorVariable) -> TensorVariable:
        return x * (factor if self.groups is None else factor[self.groups])

    def _length(self, x: TensorVariable) -> TensorVariable:
        # The floor keeps the gradient finite at the origin.
        return pt.sqrt(self._total(x * x) + 1e-200)

    def _sizes(self, error: TensorVariable) -> tuple[TensorVariable, ...]:
        """Return each group's standard error, its spike's width in that unit, and its bend."""
        if self.groups is not None and error.ndim:
            error = self._total(error) / np.bincount(self.groups)
        ratio = self.core / pt.sqrt(self.core**2 + error**2)
        return error, ratio, self.cusp * error * ratio

    def backward(
        self, u: TensorVariable, error: TensorVariable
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

    def forward(self, z: TensorVariable, error: TensorVariable) -> TensorVariable:
        """Invert :meth:`backward`."""
        (error, ratio, bend), length = self._sizes(error), self._length(z)
        middle = pt.sinh(LINEAR_RANGE * pt.arcsinh(length / (LINEAR_RANGE * error)))
        u = self._rescale(z, pt.arcsinh((middle / ratio) ** (1 / self.power)) / length)
        return u * (1 + 1 / (1 + self._rescale(abs(u), bend))) / 2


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
