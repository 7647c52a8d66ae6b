"""The priors of global scales."""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pymc.pytensorf import floatX
from pytensor.tensor import TensorVariable


def block_scales(name: str, medians: np.ndarray, adaptive: np.ndarray, dim: str) -> TensorVariable:
    """Add a global scale for each block: :func:`uniform_r2_scale` if adaptive, or half-Cauchy."""

    def draw(median: TensorVariable, size: Any) -> TensorVariable:
        u = pm.Uniform.dist(size=size)
        return median * pt.where(adaptive, pt.sqrt(u / (1 - u)), pt.tan(floatX(math.pi / 2) * u))

    def logp(value: TensorVariable, median: TensorVariable) -> TensorVariable:
        t = value / median
        density = pt.where(adaptive, 2 * t / (1 + t * t), floatX(2 / math.pi)) / (1 + t * t)
        return pt.where(value > 0, pt.log(density / median), -np.inf)

    options = {"default_transform": pm.distributions.transforms.log, "class_name": "GlobalScale"}
    return pm.CustomDist(
        name,
        floatX(medians),
        dist=draw,
        logp=logp,
        support_point=lambda rv, size, median: median,
        dims=dim,
        **options,
    )


class _Sheared(Transform):
    """The logarithm of a global scale, plus a share of that of the spike's relative width.

    Given the coordinates of the coefficients, the data fix the spike's own width, which is the
    product of the two. Given nothing, they fix the scale. NUTS mixes best with a compromise.
    """

    name, ndim_supp, share = "sheared", 0, 0.5

    def forward(self, value: TensorVariable, size: Any, width: TensorVariable, *rngs: Any) -> Any:
        """Return the coordinate that NUTS sees."""
        return (pt.log(value) + self.share * pt.log(width)).astype(value.dtype)

    def backward(self, value: TensorVariable, *inputs: Any) -> Any:
        """Invert :meth:`forward`."""
        return pt.exp(self.log_jac_det(value, *inputs))

    def log_jac_det(
        self, value: TensorVariable, size: Any, width: TensorVariable, *rngs: Any
    ) -> Any:
        """Return the logarithm of the scale."""
        return (value - self.share * pt.log(width)).astype(value.dtype)


def uniform_r2_scale(name: str, median: float, width: Any = None) -> TensorVariable:
    """Add the adaptive prior's global scale. For t times the median, t²/(1 + t²) is uniform.

    The ``width`` of the prior's spike changes only the coordinate that NUTS sees.
    """

    def draw(width: TensorVariable, size: Any) -> TensorVariable:
        return pt.exp(pm.Logistic.dist(floatX(math.log(median)), 0.5, size=size))

    def logp(value: TensorVariable, width: TensorVariable) -> TensorVariable:
        t = value / floatX(median)
        return pt.where(value > 0, pt.log(floatX(2 / median) * t) - 2 * pt.log1p(t * t), -np.inf)

    return pm.CustomDist(
        name,
        1.0 if width is None else width,
        dist=draw,
        logp=logp,
        support_point=lambda rv, size, width: pt.full_like(rv, median),
        default_transform=pm.distributions.transforms.log if width is None else _Sheared(),
        class_name="LogLogistic",
    )
