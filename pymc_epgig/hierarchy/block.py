"""Shrunk coefficients for a model of the user's own."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from pymc_epgig._checks import check_number
from pymc_epgig.hierarchy.coefficients import Coefficients
from pymc_epgig.hierarchy.scales import uniform_r2_scale
from pymc_epgig.hierarchy.transforms import SHARPEST, is_sharp
from pymc_epgig.model.block_priors import check_prior
from pymc_epgig.priors import AdaptivePrior
from pymc_epgig.priors.default import Prior
from pymc_epgig.priors.groups import group_codes


def shrinkage(
    name: str,
    prior: Prior | None = None,
    *,
    dims: str | Sequence[str] | None = None,
    shape: int | Sequence[int] | None = None,
    groups: Any = None,
    scale: Any = None,
    resolution: float = 0.1,
) -> TensorVariable:
    """Add coefficients with a shrinkage prior to the model in context, in a form that NUTS mixes.

    They are ``scale`` times a draw from ``prior``.

    Parameters
    ----------
    name : str
    prior : ShrinkagePrior or AdaptivePrior, optional
        Any proper prior. The default, :func:`~pymc_epgig.priors.adaptive`, has variance 1, and
        learns its shape through one more variable, ``{name}_sparsity``.
    dims : str or sequence of str, optional
        Dimensions of the model.
    shape : int or sequence of int, optional
        The shape, if there are no ``dims``. It defaults to that of ``groups``.
    groups : array-like, optional
        A label for each coefficient, broadcast to the shape. A group shares one local scale.
    scale : float or tensor, optional
        The global scale, often a random variable. It may vary by coefficient. By default the
        adaptive prior learns it, as ``{name}_scale``, for columns and noise of variance about 1.
        For other priors the default is 1.
    resolution : float
        About the standard error of a coefficient. It affects the speed, never the posterior,
        and need only be right within a factor of ten.

    Returns
    -------
    TensorVariable

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     coef = shrinkage("coef", shape=50)
    >>> [variable.name for variable in model.free_RVs]
    ['coef_scale', 'coef_sparsity', 'coef']
    """
    model, prior = pm.modelcontext(None), check_prior(prior)
    if not isinstance(prior, AdaptivePrior) and is_sharp(prior):
        raise ValueError(
            f"prior has a pole too sharp for NUTS, as gamma * q < {SHARPEST}. Give it a small "
            "positive beta."
        )
    if isinstance(groups, str | Mapping):
        raise TypeError(f"groups must hold a label for each coefficient, not {groups!r}.")
    dims = (dims,) if isinstance(dims, str) else dims
    shape = _read_shape(model, dims, shape, groups)
    if not isinstance(scale, Variable | None) and not np.all(_spread("scale", scale, shape) > 0):
        raise ValueError(f"scale must be positive, not {scale!r}.")
    codes = np.arange(math.prod(shape))
    if groups is not None:
        codes = group_codes(_spread("groups", groups, shape).ravel())
    resolution = check_number("resolution", resolution, positive=True)
    block = Coefficients(prior, shape, codes, resolution)
    if not isinstance(prior, AdaptivePrior):
        return block.register(name, 1.0 if scale is None else scale, 0.0, dims)
    if scale is None:
        scale = uniform_r2_scale(f"{name}_scale", len(codes) ** -0.5)
    return block.register(name, scale, pm.Beta(f"{name}_sparsity", 1, 1), dims)


def _read_shape(model: pm.Model, dims: Any, shape: Any, groups: Any) -> tuple[int, ...]:
    def lengths(shape: Any) -> tuple[int, ...]:
        return tuple(np.atleast_1d(pt.as_tensor(shape).eval(mode="FAST_COMPILE")).tolist())

    if dims is None and shape is None and groups is None:
        raise ValueError("Give the coefficients dims, a shape or groups.")
    if unknown := [dim for dim in dims or () if dim not in model.dim_lengths]:
        raise ValueError(f"dims has {unknown}, which the model's coords do not.")
    named = dims and lengths([model.dim_lengths[dim] for dim in dims])
    shape = (named or np.shape(groups)) if shape is None else lengths(shape)
    if named and named != shape:
        raise ValueError(f"shape is {shape}, but dims have the lengths {named}.")
    if not shape or not all(isinstance(length, int) and length > 0 for length in shape):
        raise ValueError(f"shape must hold positive integers, not {shape}.")
    return shape


def _spread(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        return np.broadcast_to(np.asarray(values, dtype=object), shape)
    except ValueError:
        raise ValueError(
            f"{name} has shape {np.shape(values)}, but the coefficients have shape {shape}."
        ) from None
