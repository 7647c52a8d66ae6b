"""The effects of the unpenalized columns' predictions, which move the centre of ``coef``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pymc.pytensorf import floatX
from pytensor.tensor import TensorVariable

from pymc_epgig.hierarchy.coefficients import Blocks, Coefficients, register_prior
from pymc_epgig.hierarchy.transforms import Standardize
from pymc_epgig.model.confounding import DIRECTIONS, EFFECT, PREDICTION
from pymc_epgig.model.description import Description


def with_confounding(
    description: Description, prior: Coefficients | Blocks
) -> "Coefficients | Blocks | Shifted":
    """Add any such effects to the model in context, and return the prior of ``coef`` given them."""
    if not (confounding := description.confounding):
        return prior
    pm.modelcontext(None).add_coord(PREDICTION, range(len(confounding)))
    directions = pm.Data(DIRECTIONS, confounding.directions, dims=("feature", PREDICTION))
    sd = description.confounding_sd
    if description.family.axes:
        effects = pm.ZeroSumNormal(EFFECT, sd, dims=(PREDICTION, "class"))
    else:
        # The transform's Jacobian takes its shape from the sds.
        sds = np.full(len(confounding), sd)
        effects = pm.Normal(EFFECT, 0, sds, dims=PREDICTION, default_transform=Standardize())
    return Shifted(prior, directions @ effects)


class Shifted(Transform):
    """A prior of coefficients about a centre. NUTS sees their distance from it, as it would."""

    name = "stretched"

    def __init__(self, prior: Coefficients | Blocks, centre: TensorVariable) -> None:
        self.prior, self.centre, self.ndim_supp = prior, centre, prior.ndim_supp

    def register(self, name: str, scale: Any, sparsity: Any, dims: Sequence[str]) -> TensorVariable:
        """Add the variable to the model in context."""
        centre = pt.specify_shape(self.centre, self.prior.shape)
        # A built model's resolution needs no coarsening.
        return register_prior(self, name, (scale, sparsity, 1), dims, centre)

    def _draw(self, centre: TensorVariable, *inputs: Any) -> Any:
        return floatX(centre + self.prior._draw(*inputs))

    def _logp(self, value: TensorVariable, centre: TensorVariable, *inputs: Any) -> Any:
        return self.prior._logp(value - centre, *inputs)

    def _support_point(self, rv: TensorVariable, size: Any, centre: Any, *inputs: Any) -> Any:
        return (centre + self.prior._support_point(rv, size, *inputs)).astype(rv.dtype)

    def forward(self, value: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        """Return the coordinates that NUTS sees."""
        return self.prior.forward((value - inputs[0]).astype(value.dtype), size, *inputs[1:])

    def backward(self, value: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        """Invert :meth:`forward`."""
        return (inputs[0] + self.prior.backward(value, size, *inputs[1:])).astype(value.dtype)

    def log_jac_det(self, value: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        """Return the log Jacobian determinant of :meth:`backward`."""
        return self.prior.log_jac_det(value, size, *inputs[1:])
