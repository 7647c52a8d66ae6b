"""The coordinates in which NUTS sees the coefficients and the intercept."""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable

#: Steps are even up to this many standard errors, and proportional beyond.
LINEAR_RANGE = 10.0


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
    """

    groups: np.ndarray | None
    core: float | np.ndarray
    power: float | np.ndarray

    def _total(self, x: TensorVariable) -> TensorVariable:
        if self.groups is None:
            return x
        return pt.zeros(self.groups.max() + 1)[self.groups].inc(x)

    def _rescale(self, x: TensorVariable, factor: TensorVariable) -> TensorVariable:
        return x * (factor if self.groups is None else factor[self.groups])

    def _length(self, x: TensorVariable) -> TensorVariable:
        # The floor keeps the gradient finite at the origin.
        return pt.sqrt(self._total(x * x) + 1e-200)

    def _knee(self, error: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        """Return each group's standard error, and its spike's width in that unit, at most 1."""
        if self.groups is not None and error.ndim:
            error = self._total(error) / np.bincount(self.groups)
        return error, self.core / pt.sqrt(self.core**2 + error**2)

    def backward(
        self, u: TensorVariable, error: TensorVariable
    ) -> tuple[TensorVariable, TensorVariable]:
        """Return z and the log Jacobian determinant, given the standard errors of z."""
        (error, ratio), radius = self._knee(error), self._length(u)
        inner = pt.sinh(radius)
        middle = ratio * inner**self.power
        outer = pt.sinh(pt.arcsinh(middle) / LINEAR_RANGE)
        factor = LINEAR_RANGE * error * outer / radius
        slope = pt.sqrt((1 + inner**2) / (1 + middle**2) * (1 + outer**2))
        log_det = pt.log(error * ratio * self.power * inner ** (self.power - 1) * slope)
        if self.groups is not None:
            log_det += (np.bincount(self.groups) - 1) * pt.log(factor)
        return self._rescale(u, factor), log_det.sum()

    def forward(self, z: TensorVariable, error: TensorVariable) -> TensorVariable:
        """Invert :meth:`backward`."""
        (error, ratio), length = self._knee(error), self._length(z)
        middle = pt.sinh(LINEAR_RANGE * pt.arcsinh(length / (LINEAR_RANGE * error)))
        return self._rescale(z, pt.arcsinh((middle / ratio) ** (1 / self.power)) / length)


class Standardize(Transform):
    """The non-centred form of a normal variable."""

    name = "standardized"
    ndim_supp = 0

    def forward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """Subtract the mean and divide by the standard deviation."""
        return (value - inputs[-2]) / inputs[-1]

    def backward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """Invert :meth:`forward`."""
        return inputs[-2] + inputs[-1] * value

    def log_jac_det(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """Return the log of the standard deviation."""
        return pt.log(inputs[-1])
