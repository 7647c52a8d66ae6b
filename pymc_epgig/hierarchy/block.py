"""A block of shrunk coefficients as one PyMC variable, with a transform that lets NUTS mix."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from pymc_epgig._checks import check_number
from pymc_epgig.distributions import EPGIG, ExponentialPower, GroupEPGIG
from pymc_epgig.gibbs.target import DEFAULT_SHAPE, check_prior
from pymc_epgig.hierarchy.transforms import SHARPEST, Stretch, is_sharp
from pymc_epgig.priors import ShrinkagePrior
from pymc_epgig.priors.groups import group_codes


class Coefficients(Transform):
    """The law of ``unit * scale * z``, where z follows a prior, and its transform for NUTS.

    Parameters
    ----------
    prior : ShrinkagePrior
    shape : tuple of int
    groups : ndarray of int
        The group of each shrunk element, numbered from 0.
    resolution : float
        About the standard error of ``scale * z``.
    unit : ndarray, optional
    normal_sd : ndarray, optional
        Where it is positive, the element is instead normal, with this many units as its sd.
    fixed_slab : bool
        Whether ``scale`` widens the spike alone.
    """

    name = "stretched"

    def __init__(
        self,
        prior: ShrinkagePrior,
        shape: tuple[int, ...],
        groups: np.ndarray,
        resolution: float,
        *,
        unit: np.ndarray | None = None,
        normal_sd: np.ndarray | None = None,
        fixed_slab: bool = False,
    ) -> None:
        self.prior, self.shape, self.ndim_supp = prior, shape, len(shape)
        self.resolution, self.fixed_slab = resolution, fixed_slab
        self.unit = np.ones(math.prod(shape)) if unit is None else unit
        normal_sd = np.zeros(len(self.unit)) if normal_sd is None else normal_sd
        self.shrunk, self.normal = np.flatnonzero(normal_sd == 0), np.flatnonzero(normal_sd)
        self.normal_sd = normal_sd[self.normal]
        # A fixed eta leaves a group nothing to share.
        shared = prior.eta is None and groups.max() + 1 < len(groups)
        self.groups = groups if shared else None
        self.stretch = Stretch.of(DEFAULT_SHAPE if fixed_slab else prior, self.groups)

    def register(self, name: str, scale: Any, dims: Sequence[str] | None) -> TensorVariable:
        """Add the variable to the model in context."""
        scale = pt.as_tensor(scale).astype("float64")
        axes = ",".join(f"n{axis}" for axis in range(len(self.shape)))
        return pm.CustomDist(
            name,
            pt.broadcast_to(scale, self.shape).ravel() if scale.ndim else scale,
            dist=self._draw,
            logp=self._logp,
            support_point=self._support_point,
            signature=f"({'m' * bool(scale.ndim)})->({axes})",
            default_transform=self,
            dims=dims,
            class_name="Shrinkage",
        )

    def _law(self, scale: TensorVariable) -> TensorVariable:
        prior = self.prior
        if prior.eta is not None:
            return ExponentialPower.dist(q=prior.q, eta=prior.eta, shape=len(self.shrunk))
        alpha = prior.alpha * scale**prior.q if self.fixed_slab else prior.alpha
        parameters = {"q": prior.q, "gamma": prior.gamma, "beta": prior.beta, "alpha": alpha}
        if self.groups is None:
            return EPGIG.dist(**parameters, shape=len(self.shrunk))
        return GroupEPGIG.dist(**parameters, groups=self.groups)

    def _split(self, x: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        return (x[self.shrunk] if len(self.normal) else x), x[self.normal]

    def _join(self, shrunk: TensorVariable, normal: Any) -> TensorVariable:
        if not len(self.normal):
            return shrunk
        return pt.concatenate([shrunk, normal])[np.argsort(np.append(self.shrunk, self.normal))]

    def _value(self, scale: TensorVariable, z: TensorVariable, normal: Any) -> TensorVariable:
        return (self.unit * self._join(scale * z, normal)).reshape(self.shape)

    def _log_volume(self, scale: TensorVariable) -> TensorVariable:
        """Return the log Jacobian determinant of :meth:`_value`."""
        return np.log(self.unit).sum() + len(self.shrunk) * pt.log(scale).mean()

    def _draw(self, scale: TensorVariable, size: Any) -> TensorVariable:
        return self._value(scale, self._law(scale), pm.Normal.dist(0, self.normal_sd))

    def _support_point(self, rv: TensorVariable, size: Any, scale: TensorVariable) -> Any:
        # Off the origin, where the prior may have a pole.
        return self.backward(pt.full(self.shape, 0.1), size, scale)

    def _logp(self, value: TensorVariable, scale: TensorVariable) -> TensorVariable:
        shrunk, normal = self._split(value.ravel() / self.unit)
        density = pm.logp(self._law(scale), shrunk / scale).sum() - self._log_volume(scale)
        if len(self.normal):
            density += pm.logp(pm.Normal.dist(0, self.normal_sd), normal).sum()
        return pm.distributions.dist_math.check_parameters(density, scale > 0, msg="scale > 0")

    def forward(self, value: TensorVariable, size: Any, scale: TensorVariable, *rngs: Any) -> Any:
        """Return the coordinates that NUTS sees."""
        shrunk, normal = self._split(value.ravel() / self.unit)
        u = self.stretch.forward(shrunk / scale, self.resolution / scale)
        return self._join(u, normal).reshape(self.shape)

    def backward(self, value: TensorVariable, size: Any, scale: TensorVariable, *rngs: Any) -> Any:
        """Invert :meth:`forward`."""
        u, normal = self._split(value.ravel())
        return self._value(scale, self.stretch.backward(u, self.resolution / scale)[0], normal)

    def log_jac_det(
        self, value: TensorVariable, size: Any, scale: TensorVariable, *rngs: Any
    ) -> Any:
        """Return the log Jacobian determinant of :meth:`backward`."""
        u = self._split(value.ravel())[0]
        return self.stretch.backward(u, self.resolution / scale)[1] + self._log_volume(scale)


def shrinkage(
    name: str,
    prior: ShrinkagePrior | None = None,
    *,
    dims: str | Sequence[str] | None = None,
    shape: int | Sequence[int] | None = None,
    groups: Any = None,
    scale: Any = 1.0,
    resolution: float = 0.1,
) -> TensorVariable:
    """Add coefficients with a shrinkage prior to the model in context, in a form that NUTS mixes.

    They are ``scale`` times a draw from ``prior``.

    Parameters
    ----------
    name : str
    prior : ShrinkagePrior, optional
        Any proper prior. The default has a spike of width ``scale``, a Cauchy-like tail, and a
        slab of width about 1 that does not move with ``scale``.
    dims : str or sequence of str, optional
        Dimensions of the model.
    shape : int or sequence of int, optional
        The shape, if there are no ``dims``. It defaults to that of ``groups``.
    groups : array-like, optional
        A label for each coefficient, broadcast to the shape. A group shares one local scale.
    scale : float or tensor
        The global scale, often a random variable. With a ``prior`` it may vary by coefficient.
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
    ...     coef = shrinkage("coef", shape=50, scale=pm.HalfCauchy("scale", 0.01))
    >>> [variable.name for variable in model.free_RVs]
    ['scale', 'coef']
    """
    model, fixed_slab = pm.modelcontext(None), prior is None
    prior = check_prior(prior, slab=1.0)
    if is_sharp(prior):
        raise ValueError(
            f"prior has a pole too sharp for NUTS, as gamma * q < {SHARPEST}. Give it a small "
            "positive beta."
        )
    if isinstance(groups, str | Mapping):
        raise TypeError(f"groups must hold a label for each coefficient, not {groups!r}.")
    dims = (dims,) if isinstance(dims, str) else dims
    shape = _read_shape(model, dims, shape, groups)
    if fixed_slab and pt.as_tensor(scale).ndim:
        raise ValueError("The default prior takes one scale. Name a prior to give several.")
    if not isinstance(scale, Variable) and not np.all(_spread("scale", scale, shape) > 0):
        raise ValueError(f"scale must be positive, not {scale!r}.")
    codes = np.arange(math.prod(shape))
    if groups is not None:
        codes = group_codes(_spread("groups", groups, shape).ravel())
    resolution = check_number("resolution", resolution, positive=True)
    block = Coefficients(prior, shape, codes, resolution, fixed_slab=fixed_slab)
    return block.register(name, scale, dims)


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
