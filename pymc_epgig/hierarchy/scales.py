"""The priors of global scales."""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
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


def uniform_r2_scale(name: str, median: float) -> TensorVariable:
    """Add the adaptive prior's global scale. For t times the median, t²/(1 + t²) is uniform."""
    return pm.CustomDist(
        name,
        floatX(math.log(median)),
        dist=lambda centre, size: pt.exp(pm.Logistic.dist(centre, 0.5, size=size)),
        default_transform=pm.distributions.transforms.log,
        class_name="LogLogistic",
    )
