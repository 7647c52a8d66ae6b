"""Shrunk coefficients for a model of the user's own."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from pymc_epgig._checks import check_number
from pymc_epgig.distributions.adaptive import spike_width
from pymc_epgig.hierarchy.coefficients import Coefficients
from pymc_epgig.hierarchy.scales import uniform_r2_scale
from pymc_epgig.hierarchy.transforms import SHARPEST, Probit, is_sharp
from pymc_epgig.hierarchy.units import LikelihoodUnit
from pymc_epgig.model.block_priors import check_prior
from pymc_epgig.model.spec import GROUP_CODES, GROUP_LABELS
from pymc_epgig.priors import AdaptivePrior
from pymc_epgig.priors.default import Prior, sparsity_prior
from pymc_epgig.priors.groups import group_codes

#: The standard error of a coefficient, in its unit, from a hundred rows.
USUAL_RESOLUTION = 0.1


def shrinkage(
    name: str,
    prior: Prior | None = None,
    *,
    dims: str | Sequence[str] | None = None,
    shape: int | Sequence[int] | None = None,
    groups: Any = None,
    scale: Any = None,
    unit: Any = None,
    expected_nonzero: float | None = None,
    resolution: float | None = None,
) -> TensorVariable:
    """Add coefficients with a shrinkage prior to the model in context, in a form that NUTS mixes.

    They are ``unit * scale`` times a draw from ``prior``.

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
        adaptive prior learns it, as ``{name}_scale``. For other priors the default is 1.
    unit : float or tensor, optional
        The size of a large effect: for columns of variance 1, the noise's sd or y's, or 1 under a
        log or logit link. It may vary by coefficient. If the scale is learned, the default is read
        from the model's observed variables when it is first compiled. Otherwise it is 1.
    expected_nonzero : float, optional
        A guess at how many coefficients are non-zero. It centres the prior of the adaptive prior's
        sparsity, which is otherwise uniform.
    resolution : float, optional
        About the standard error of a coefficient, in the coefficient's own terms. The default is a
        tenth of the unit. It affects the speed, and need only be right within a factor of ten. If
        the observed variables do not show the unit, that is taken to be ten times this.

    Returns
    -------
    TensorVariable

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     coef = shrinkage("coef", shape=50)
    >>> [variable.name for variable in model.free_RVs]
    ['coef_sparsity', 'coef_scale', 'coef']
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
    for argument, value in {"scale": scale, "unit": unit}.items():
        _check_size(argument, value, shape)
    codes = np.arange(math.prod(shape))
    if groups is not None:
        codes = group_codes(_spread("groups", groups, shape).ravel())
    if resolution is not None:
        resolution = check_number("resolution", resolution, positive=True)
    share = _read_share(expected_nonzero, len(codes), prior)

    block = Coefficients(prior, shape, codes, resolution or USUAL_RESOLUTION)
    learned = scale is None and isinstance(prior, AdaptivePrior)
    if unit is None:
        guess = resolution / USUAL_RESOLUTION if resolution else None
        # A prior that the user has sized keeps its size. Only its resolution needs the unit.
        usual = LikelihoodUnit(model, name, guess if learned else 1.0)()
        unit = usual if learned else 1.0
    else:
        usual = unit = pt.as_tensor(unit if isinstance(unit, Variable) else np.asarray(unit, float))

    if groups is not None:
        _record_groups(name, _spread("groups", groups, shape), codes, dims)
    sparsity = 0.0
    if isinstance(prior, AdaptivePrior):
        weights = sparsity_prior(len(np.unique(codes)), share)
        sparsity = pm.Beta(f"{name}_sparsity", *weights, default_transform=Probit())
    if learned:
        # The stretch absorbs much of a change in the spike's width, so half the shear is enough.
        width = pt.sqrt(spike_width(sparsity, block.knee))
        scale = uniform_r2_scale(f"{name}_scale", len(codes) ** -0.5, width)
    elif scale is None:
        scale = 1.0
    scale = unit * pt.as_tensor(scale if isinstance(scale, Variable) else np.asarray(scale, float))
    return block.register(name, scale, sparsity, dims, 1.0 if resolution else usual)


def _check_size(name: str, value: Any, shape: tuple[int, ...]) -> None:
    if isinstance(value, Variable | None):
        return
    sizes = _spread(name, value, shape)
    if not all(isinstance(size, Real) and 0 < float(size) < math.inf for size in sizes.flat):
        raise ValueError(f"{name} must be positive and finite, not {value!r}.")


def _read_share(expected_nonzero: Any, count: int, prior: Prior) -> float | None:
    """Return the guessed share of the coefficients that are not zero."""
    if expected_nonzero is None:
        return None
    if not isinstance(prior, AdaptivePrior):
        raise ValueError(
            f"expected_nonzero guides the adaptive prior's sparsity, but {prior.name} has a fixed "
            "shape. Leave out the prior, or give it a scale instead."
        )
    if (guess := check_number("expected_nonzero", expected_nonzero, positive=True)) >= count:
        raise ValueError(
            f"expected_nonzero must be below the number of coefficients, {count}, but is {guess:g}."
        )
    return guess / count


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


def _record_groups(name: str, labels: np.ndarray, codes: np.ndarray, dims: Any) -> None:
    """Add the groups as data, which every sampler copies into its result for the summaries."""
    model, first = pm.modelcontext(None), np.unique(codes, return_index=True)[1]
    dim = GROUP_LABELS.format(model.name_for(name))
    model.add_coord(dim, [str(label) for label in labels.ravel()[first]])
    pm.Data(GROUP_CODES.format(name), codes.reshape(labels.shape), dims=dims)
    pm.Data(GROUP_LABELS.format(name) + "_size", np.bincount(codes), dims=dim)
