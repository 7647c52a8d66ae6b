"""A block of coefficients as one PyMC variable, with a transform that lets NUTS mix."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pymc.pytensorf import floatX
from pytensor.tensor import TensorVariable

from pymc_epgig.distributions import EPGIG, ExponentialPower, GroupEPGIG
from pymc_epgig.distributions.ops import BesselKRatio
from pymc_epgig.hierarchy.transforms import Stretch
from pymc_epgig.priors import AdaptivePrior, default, generalized_t
from pymc_epgig.priors.default import Prior

#: The adaptive prior without its slab, in units of its spike.
_SPIKE_AND_TAIL = generalized_t(q=2, nu=-2 * default.GAMMA, lam=-2 * default.GAMMA)


class Affine(NamedTuple):
    """Some elements as ``centre + matrix @ u``, and others as they are."""

    mixed: np.ndarray = np.empty(0, dtype=int)
    matrix: np.ndarray = np.empty((0, 0))
    centre: np.ndarray | float = 0.0
    plain: np.ndarray = np.empty(0, dtype=int)

    @property
    def positions(self) -> np.ndarray:
        """The elements that it covers."""
        return np.append(self.mixed, self.plain)

    @property
    def log_volume(self) -> float:
        """The log Jacobian determinant of :meth:`backward`."""
        return np.linalg.slogdet(self.matrix)[1]

    def repeated(self, times: int) -> "Affine":
        """Return the map for a vector in which each element has become so many in a row."""
        mixed, plain = (
            (times * k[:, None] + np.arange(times)).ravel() for k in (self.mixed, self.plain)
        )
        return Affine(mixed, np.kron(self.matrix, np.eye(times)), self.centre, plain)

    def backward(self, u: TensorVariable) -> TensorVariable:
        """Return the elements at ``positions``, which is the last axis."""
        if not (k := len(self.mixed)):
            return u
        return pt.concatenate([self.centre + u[..., :k] @ self.matrix.T, u[..., k:]], axis=-1)

    def forward(self, values: TensorVariable) -> TensorVariable:
        """Invert :meth:`backward`."""
        if not (k := len(self.mixed)):
            return values
        u = (values[..., :k] - self.centre) @ np.linalg.inv(self.matrix).T
        return pt.concatenate([u, values[..., k:]], axis=-1)


class _Parts:
    """The elements of a vector that an affine map covers, and the rest with their groups."""

    def __init__(self, affine: Affine, groups: np.ndarray, shares: bool) -> None:
        self.affine, self.rest = affine, np.delete(np.arange(len(groups)), affine.positions)
        codes = np.unique(groups[self.rest], return_inverse=True)[1]
        self.groups = codes if shares and codes.max(initial=-1) + 1 < len(codes) else None

    def split(self, x: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        covered = self.affine.positions
        return (x[..., self.rest] if len(covered) else x), x[..., covered]

    def join(self, rest: TensorVariable, covered: TensorVariable) -> TensorVariable:
        if not len(self.affine.positions):
            return rest
        order = np.argsort(np.append(self.rest, self.affine.positions))
        return pt.concatenate([rest, covered], axis=-1)[..., order]


class Coefficients(Transform):
    """The distribution of ``unit * scale * z``, where z follows a prior, and its transform.

    Parameters
    ----------
    prior : ShrinkagePrior or AdaptivePrior
    shape : tuple of int
    groups : ndarray of int
        The group of each element.
    resolution : float
        About the standard error of ``scale * z``.
    unit : ndarray, optional
    normal : Affine, optional
        Elements that are instead so many units as this makes of standard normals.
    direct : Affine, optional
        Elements that NUTS sees through this map, and not stretched. It covers the normal ones.
    basis : ndarray, optional
        Orthonormal columns in whose span the last axis lies. All the arguments but ``shape`` then
        describe the coordinates in that basis.
    """

    name, scales = "stretched", False

    def __init__(
        self,
        prior: Prior,
        shape: tuple[int, ...],
        groups: np.ndarray,
        resolution: Any,
        *,
        unit: np.ndarray | None = None,
        normal: Affine | None = None,
        direct: Affine | None = None,
        basis: np.ndarray | None = None,
    ) -> None:
        self.prior, self.shape, self.ndim_supp = prior, shape, len(shape)
        self.resolution, self.basis = resolution, basis
        self.inner = shape if basis is None else (*shape[:-1], basis.shape[1])
        self.unit = np.ones(math.prod(shape)) if unit is None else unit
        member = _SPIKE_AND_TAIL if isinstance(prior, AdaptivePrior) else prior
        # A fixed eta leaves a group nothing to share.
        self.parts = _Parts(normal or Affine(), groups, member.eta is None)
        self.view = _Parts(direct or Affine(), groups, member.eta is None)
        self.stretch = Stretch.of(member, self.view.groups)
        self.knee = default.knee_of(max(len(np.unique(groups[self.parts.rest])), 1))

    def register(
        self, name: str, scale: Any, sparsity: Any, dims: Sequence[str] | None
    ) -> TensorVariable:
        """Add the variable to the model in context. Only the adaptive prior reads ``sparsity``."""
        self.scales = bool(pt.as_tensor(scale).ndim)
        scale = pt.broadcast_to(scale, self.inner).ravel() if self.scales else scale
        return _register(self, name, scale, sparsity, dims)

    def _member(self, sparsity: TensorVariable) -> dict[str, Any]:
        """Return the parameters of z."""
        prior = self.prior
        if not isinstance(prior, AdaptivePrior):
            return {"q": prior.q, "gamma": prior.gamma, "beta": prior.beta, "alpha": prior.alpha}
        return adaptive_member(sparsity, self.knee)

    def _shrunk(self, sparsity: TensorVariable, batch: Any = ()) -> TensorVariable:
        shape = (*batch, len(self.parts.rest))
        if eta := getattr(self.prior, "eta", None):
            return ExponentialPower.dist(q=self._member(sparsity)["q"], eta=eta, shape=shape)
        if self.parts.groups is None:
            return EPGIG.dist(**self._member(sparsity[..., None]), shape=shape)
        return GroupEPGIG.dist(**self._member(sparsity), groups=self.parts.groups, shape=shape)

    def _each(self, scale: TensorVariable) -> TensorVariable:
        return scale if self.scales else scale[..., None]

    def _flatten(self, value: TensorVariable) -> TensorVariable:
        value = value if self.basis is None else value @ self.basis
        return value.reshape((*tuple(value.shape)[: -len(self.shape)], len(self.unit)))

    def _unflatten(self, values: TensorVariable, batch: Any = ()) -> TensorVariable:
        values = values.reshape((*batch, *self.inner))
        return values if self.basis is None else values @ self.basis.T

    def _draw(self, scale: TensorVariable, sparsity: TensorVariable, size: Any) -> TensorVariable:
        batch, affine = (
            () if pm.distributions.shape_utils.rv_size_is_none(size) else size,
            self.parts.affine,
        )
        normal = affine.backward(pm.Normal.dist(shape=(*batch, len(affine.positions))))
        values = self.parts.join(self._each(scale) * self._shrunk(sparsity, batch), normal)
        return floatX(self._unflatten(self.unit * values, batch))

    def _support_point(self, rv: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        # Off the origin, where the prior may have a pole.
        point = self.backward(pt.full(self.inner, 0.1), size, *inputs)
        return pt.broadcast_to(point, rv.shape).astype(rv.dtype)

    def _logp(self, value: TensorVariable, scale: TensorVariable, sparsity: Any) -> TensorVariable:
        shrunk, normal = self.parts.split(self._flatten(value) / self.unit)
        affine, each = self.parts.affine, self._each(scale)
        density = -np.log(self.unit).sum() - affine.log_volume
        if count := len(self.parts.rest):
            prior = self._shrunk(sparsity, tuple(shrunk.shape)[:-1])
            terms = pm.logp(prior, shrunk / each)
            density += terms.sum(axis=-1) if terms.ndim == shrunk.ndim else terms
            density -= count * pt.log(each).mean(axis=-1)
        if len(affine.positions):
            density += pm.logp(pm.Normal.dist(), affine.forward(normal)).sum(axis=-1)
        return pm.distributions.dist_math.check_parameters(density, scale > 0, msg="scale > 0")

    def _width(self, scale: TensorVariable, sparsity: TensorVariable) -> TensorVariable:
        """Return the unit in which the stretch works: for the adaptive prior, that of its spike."""
        if not isinstance(self.prior, AdaptivePrior):
            return scale
        member = self._member(sparsity)
        return scale * pt.sqrt(member["beta"] / (1 + 4 * pt.sqrt(member["beta"] * member["alpha"])))

    def forward(self, value: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        """Return the coordinates that NUTS sees."""
        (shrunk, direct), width = (
            self.view.split(self._flatten(value) / self.unit),
            self._width(*inputs[:2]),
        )
        u = self.stretch.forward(shrunk / width, self.resolution / width)
        return (
            self.view.join(u, self.view.affine.forward(direct))
            .reshape(self.inner)
            .astype(value.dtype)
        )

    def backward(self, value: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        """Invert :meth:`forward`."""
        (u, direct), width = self.view.split(value.ravel()), self._width(*inputs[:2])
        shrunk = width * self.stretch.backward(u, self.resolution / width)[0]
        values = self.view.join(shrunk, self.view.affine.backward(direct))
        return self._unflatten(self.unit * values).astype(value.dtype)

    def log_jac_det(self, value: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        """Return the log Jacobian determinant of :meth:`backward`."""
        u, width = self.view.split(value.ravel())[0], self._width(*inputs[:2])
        volume = np.log(self.unit).sum() + self.view.affine.log_volume
        volume += len(self.view.rest) * pt.log(width).mean()
        return self.stretch.backward(u, self.resolution / width)[1] + volume


class Blocks(Transform):
    """Coefficients whose rows fall into blocks, each with its own prior, scale and sparsity."""

    name = "stretched"

    def __init__(self, blocks: Sequence[Coefficients], rows: Sequence[np.ndarray]) -> None:
        self.blocks, self.rows, self.order = blocks, rows, np.argsort(np.concatenate(rows))
        self.shape, self.ndim_supp = (len(self.order), *blocks[0].shape[1:]), blocks[0].ndim_supp

    def register(
        self, name: str, scale: Any, sparsity: Any, dims: Sequence[str] | None
    ) -> TensorVariable:
        """Add the variable to the model in context."""
        return _register(self, name, scale, sparsity, dims)

    def _each(self, value: Any, inputs: Sequence[TensorVariable]) -> Iterator[tuple]:
        """Yield each block with its part of a value, and its scale and sparsity."""
        for k, (block, rows) in enumerate(zip(self.blocks, self.rows, strict=True)):
            part = None if value is None else value.take(rows, axis=-self.ndim_supp)
            yield block, part, (inputs[0][..., k], inputs[1][..., k])

    def _join(self, parts: Iterable[TensorVariable]) -> TensorVariable:
        return pt.concatenate(list(parts), -self.ndim_supp).take(self.order, axis=-self.ndim_supp)

    def _draw(self, scale: TensorVariable, sparsity: TensorVariable, size: Any) -> TensorVariable:
        return self._join(b._draw(*own, size) for b, _, own in self._each(None, (scale, sparsity)))

    def _support_point(self, rv: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        return self._join(b._support_point(x, size, *own) for b, x, own in self._each(rv, inputs))

    def _logp(self, value: TensorVariable, scale: TensorVariable, sparsity: Any) -> Any:
        return sum(b._logp(x, *own) for b, x, own in self._each(value, (scale, sparsity)))

    def forward(self, value: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        """Return the coordinates that NUTS sees."""
        return self._join(b.forward(x, size, *own) for b, x, own in self._each(value, inputs))

    def backward(self, value: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        """Invert :meth:`forward`."""
        return self._join(b.backward(x, size, *own) for b, x, own in self._each(value, inputs))

    def log_jac_det(self, value: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        """Return the log Jacobian determinant of :meth:`backward`."""
        return sum(b.log_jac_det(x, size, *own) for b, x, own in self._each(value, inputs))


def _register(
    prior: Coefficients | Blocks, name: str, scale: Any, sparsity: Any, dims: Sequence[str] | None
) -> TensorVariable:
    scale, sparsity = (pt.as_tensor(value).astype("float64") for value in (scale, sparsity))
    axes = ",".join(f"n{axis}" for axis in range(len(prior.shape)))
    return pm.CustomDist(
        name,
        scale,
        sparsity,
        dist=prior._draw,
        logp=prior._logp,
        support_point=prior._support_point,
        signature=f"({'m' * scale.ndim}),({'m' * sparsity.ndim})->({axes})",
        default_transform=prior,
        dims=dims,
        class_name="Shrinkage",
    )


def adaptive_member(sparsity: TensorVariable, knee: float) -> dict[str, Any]:
    """Return the parameters of :meth:`AdaptivePrior.at` as PyTensor variables."""
    omega = pt.exp(default.shape_of(sparsity, knee, pt))
    ratio = BesselKRatio().on_tensors(default.GAMMA, omega)
    return {"q": 2, "gamma": default.GAMMA, "beta": omega / ratio, "alpha": omega * ratio}
