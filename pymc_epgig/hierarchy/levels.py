"""The variable that sets the level of the fit: an intercept, one for each class, or cutpoints.

Its prior is on the fit at the mean of X, which does not depend on where each column's 0 is.
"""

from abc import abstractmethod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pymc.pytensorf import floatX
from pytensor.tensor import TensorVariable

from pymc_epgig.families.ordinal import GAP_SCALE, gap_shape
from pymc_epgig.hierarchy.transforms import Standardize
from pymc_epgig.model.description import Description


def add_level(description: Description, coef: TensorVariable) -> TensorVariable:
    """Add the variable to the model in context, and return it."""
    family, centre = description.family, description.level - description.center @ coef
    sd = description.intercept_sd * description.problem.y_scale
    if family.censored:
        return pm.Deterministic("intercept", centre)
    if family.ordered:
        return _Cutpoints(family.start(), sd).register("cutpoints", -centre[None], "cutpoint")
    if family.axes:
        return _ZeroSum(family.basis, sd).register("intercept", centre, "class")
    return pm.Normal("intercept", centre, sd, default_transform=Standardize())


class _Vector(Transform):
    """The distribution of a vector about a centre, and its transform for NUTS."""

    name, ndim_supp = "standardized", 1

    @abstractmethod
    def _draw(self, centre: TensorVariable, batch: tuple) -> TensorVariable: ...

    @abstractmethod
    def _logp(self, value: TensorVariable, centre: TensorVariable) -> TensorVariable: ...

    def register(self, name: str, centre: TensorVariable, dim: str) -> TensorVariable:
        def draw(centre: TensorVariable, size: Any) -> TensorVariable:
            single = pm.distributions.shape_utils.rv_size_is_none(size)
            return floatX(self._draw(centre, () if single else tuple(size)))

        def start(rv: TensorVariable, size: Any, centre: TensorVariable, *_: Any) -> Any:
            return floatX(pt.broadcast_to(centre + self.usual, rv.shape))

        options = {"signature": "(m)->(n)", "default_transform": self, "class_name": "Level"}
        return pm.CustomDist(
            name, centre, dist=draw, logp=self._logp, support_point=start, dims=dim, **options
        )

    usual: np.ndarray


class _ZeroSum(_Vector):
    """Normal intercepts that sum to zero."""

    def __init__(self, basis: np.ndarray, sd: float) -> None:
        self.basis, self.sd, self.usual = basis, sd, np.zeros(len(basis))

    def _draw(self, centre: TensorVariable, batch: tuple) -> TensorVariable:
        return self.backward(pm.Normal.dist(shape=(*batch, self.basis.shape[1])), None, centre)

    def _logp(self, value: TensorVariable, centre: TensorVariable) -> TensorVariable:
        return pm.logp(pm.Normal.dist(0, self.sd), (value - centre) @ self.basis).sum(axis=-1)

    def forward(self, value: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        return ((value - inputs[0]) @ self.basis / self.sd).astype(value.dtype)

    def backward(self, value: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        return (inputs[0] + self.sd * value @ self.basis.T).astype(value.dtype)

    def log_jac_det(self, value: TensorVariable, *inputs: TensorVariable) -> Any:
        return pt.full_like(value[..., 0], self.basis.shape[1] * np.log(self.sd))


class _Cutpoints(_Vector):
    """A normal middle cutpoint, and gamma gaps."""

    def __init__(self, usual: np.ndarray, sd: float) -> None:
        self.usual, self.sd, self.middle = usual, sd, int(np.abs(usual).argmin())
        self.gaps = {"alpha": gap_shape(len(usual) - 1), "beta": 1 / GAP_SCALE}

    def _place(self, middle: TensorVariable, gaps: TensorVariable) -> TensorVariable:
        steps = pt.concatenate([pt.zeros_like(middle), gaps], axis=-1).cumsum(axis=-1)
        return middle + steps - steps[..., [self.middle]]

    def _draw(self, centre: TensorVariable, batch: tuple) -> TensorVariable:
        gaps = pm.Gamma.dist(**self.gaps, shape=(*batch, len(self.usual) - 1))
        return self._place(pm.Normal.dist(centre, self.sd, shape=(*batch, 1)), gaps)

    def _logp(self, value: TensorVariable, centre: TensorVariable) -> TensorVariable:
        middle = pm.logp(pm.Normal.dist(centre[..., 0], self.sd), value[..., self.middle])
        return middle + pm.logp(pm.Gamma.dist(**self.gaps), pt.diff(value)).sum(axis=-1)

    def forward(self, value: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        middle = (value[..., [self.middle]] - inputs[0]) / self.sd
        return pt.concatenate([middle, pt.log(pt.diff(value))], axis=-1).astype(value.dtype)

    def backward(self, value: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        middle = inputs[0] + self.sd * value[..., :1]
        return self._place(middle, pt.exp(value[..., 1:])).astype(value.dtype)

    def log_jac_det(self, value: TensorVariable, *inputs: TensorVariable) -> Any:
        return np.log(self.sd) + value[..., 1:].sum(axis=-1)
