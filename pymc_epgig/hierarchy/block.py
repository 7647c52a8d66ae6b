"""Shrunk coefficients for a model of the user's own."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import floatX
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from pymc_epgig._checks import check_number
from pymc_epgig.distributions.adaptive import spike_width
from pymc_epgig.hierarchy.coefficients import Coefficients
from pymc_epgig.hierarchy.scales import uniform_r2_scale
from pymc_epgig.hierarchy.transforms import SHARPEST, Probit, is_sharp
from pymc_epgig.hierarchy.units import UNIT_RECORD, LikelihoodUnit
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

    The coefficients are ``unit * scale`` times a draw from ``prior``. Nothing is standardised, so
    the columns that they multiply should be on a common scale.

    Parameters
    ----------
    name : str
        The name of the coefficients, and the prefix of the other variables that are added.
    prior : ShrinkagePrior or AdaptivePrior, optional
        Any proper prior. The default, :func:`~pymc_epgig.priors.adaptive`, has variance 1, and
        learns its shape through one more variable, ``{name}_sparsity``. A prior with ``beta = 0``
        needs ``gamma * q`` to be at least 0.05, because NUTS cannot sample a sharper pole.
    dims : str or sequence of str, optional
        The coefficients' dimensions, which must be among the model's coords. At least one of
        ``dims``, ``shape`` and ``groups`` is needed.
    shape : int or sequence of int, optional
        The coefficients' shape. It defaults to that of ``dims``, or else to that of ``groups``.
    groups : array-like, optional
        A label for each coefficient, broadcast to the shape. The coefficients of a group share one
        local scale, so they are shrunk together.
    scale : float, array-like or tensor, optional
        The global scale, relative to the unit. It is often a random variable, and it may vary by
        coefficient. By default the adaptive prior learns it, as ``{name}_scale``, and any other
        prior has a scale of 1.
    unit : float, array-like or tensor, optional
        The size of a large effect, which may vary by coefficient. For columns of variance 1, use
        the sd of the noise or of y, or 1 under a log or logit link. ``unit=sigma`` gives the prior
        of :func:`~pymc_epgig.build_model`. The default is read from the data, as the notes
        explain. If you give a ``scale`` or a prior of fixed shape, the default is 1.
    expected_nonzero : float, optional
        A guess at how many coefficients are not zero, which must be below their number. It centres
        the prior of the sparsity, which is otherwise uniform. Only the adaptive prior takes it.
    resolution : float, optional
        About the standard error of a coefficient, in the same units as the coefficient. It shapes
        the coordinates that NUTS sees, so it affects the speed and not the posterior, except where
        it stands in for the unit (see the notes). The default is a tenth of the unit, which suits
        about a hundred noisy rows. Set it if your standard errors are several times smaller or
        larger.

    Returns
    -------
    TensorVariable
        The coefficients.

    Notes
    -----
    The default unit is read when the model is first compiled, so y may be in dollars. If the centre
    of an observed variable is linear in the coefficients, the unit is the spread of its data over
    the median sd of the columns. Under any other link it is 1, and a unit between 1/5 and 5 is
    rounded to 1. It is also 1 if the spread is in that range and another variable multiplies the
    coefficients, as in ``sigma * coef``. A result stores it as ``{name}_unit`` in its
    ``constant_data``. That is only a record, and it is NaN until the unit has been read.

    A ``Potential``, a ``CustomDist`` with only a ``logp``, ``pm.Minibatch``, a normal truncated on
    one side, and data that ``pm.observe`` adds do not show the unit. It is then ten times
    ``resolution``, or else 1 with a logged warning.

    New data do not change the unit, and a copy of a model keeps that of the original. If you sample
    a copy whose data are in other units, a warning is logged, and you should pass ``unit``.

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
            f"prior has a pole at zero that is too sharp for NUTS, because beta is 0 and gamma * q "
            f"is below {SHARPEST}. Give it a small positive beta, or a larger gamma."
        )
    if isinstance(groups, str | Mapping):
        raise TypeError(
            f"groups must hold a label for each coefficient, but it is {groups!r}. Pass a list or "
            "an array of labels, in the order of the coefficients."
        )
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
        if learned:
            # PyMC refuses to create data with a NaN, which here means that nothing is read yet.
            pm.Data(UNIT_RECORD.format(name), 1.0).set_value(floatX(np.nan))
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
        raise ValueError(
            f"{name} must be positive and finite, but it is {value!r}. Pass a positive number, an "
            "array of them or a tensor, or leave it out."
        )


def _read_share(expected_nonzero: Any, count: int, prior: Prior) -> float | None:
    """Return the guessed share of the coefficients that are not zero."""
    if expected_nonzero is None:
        return None
    if not isinstance(prior, AdaptivePrior):
        raise ValueError(
            f"expected_nonzero guides the adaptive prior's sparsity, but {prior.name} has a fixed "
            "shape. Leave out prior, or leave out expected_nonzero and pass a scale."
        )
    if (guess := check_number("expected_nonzero", expected_nonzero, positive=True)) >= count:
        raise ValueError(
            f"expected_nonzero must be below the number of coefficients, {count}, but it is "
            f"{guess:g}. Lower it, or leave it out."
        )
    return guess / count


def _read_shape(model: pm.Model, dims: Any, shape: Any, groups: Any) -> tuple[int, ...]:
    def lengths(shape: Any) -> tuple[int, ...]:
        return tuple(np.atleast_1d(pt.as_tensor(shape).eval(mode="FAST_COMPILE")).tolist())

    if dims is None and shape is None and groups is None:
        raise ValueError(
            "The number of coefficients is unknown. Give them dims, a shape or groups."
        )
    if unknown := [dim for dim in dims or () if dim not in model.dim_lengths]:
        raise ValueError(
            f"dims has {unknown}, which the model does not know. Add each to the model's coords, "
            "or pass a shape instead."
        )
    named = dims and lengths([model.dim_lengths[dim] for dim in dims])
    shape = (named or np.shape(groups)) if shape is None else lengths(shape)
    if named and named != shape:
        raise ValueError(
            f"shape is {shape}, but dims have the lengths {named}. Make them agree, or leave out "
            "shape."
        )
    if not shape or not all(isinstance(length, int) and length > 0 for length in shape):
        raise ValueError(
            f"shape must hold positive integers, but it is {shape}. Pass the number of "
            "coefficients along each axis."
        )
    return shape


def _spread(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        return np.broadcast_to(np.asarray(values, dtype=object), shape)
    except ValueError:
        raise ValueError(
            f"{name} has shape {np.shape(values)}, but the coefficients have shape {shape}. Give "
            "it one entry for each coefficient, or a shape that broadcasts to theirs."
        ) from None


def _record_groups(name: str, labels: np.ndarray, codes: np.ndarray, dims: Any) -> None:
    """Add the groups as data, which every sampler copies into its result for the summaries."""
    model, first = pm.modelcontext(None), np.unique(codes, return_index=True)[1]
    dim = GROUP_LABELS.format(model.name_for(name))
    model.add_coord(dim, [str(label) for label in labels.ravel()[first]])
    pm.Data(GROUP_CODES.format(name), codes.reshape(labels.shape), dims=dims)
    pm.Data(GROUP_LABELS.format(name) + "_size", np.bincount(codes), dims=dim)
