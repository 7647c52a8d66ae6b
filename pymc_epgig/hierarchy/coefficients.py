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
from pymc_epgig.distributions.adaptive import LARGEST_GROUP, adaptive_logp, adaptive_member
from pymc_epgig.hierarchy.transforms import stretch_for
from pymc_epgig.priors import AdaptivePrior, default
from pymc_epgig.priors.default import Prior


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
        # A fixed eta leaves a group nothing to share.
        shares = isinstance(prior, AdaptivePrior) or prior.eta is None
        self.parts = _Parts(normal or Affine(), groups, shares)
        self.view = _Parts(direct or Affine(), groups, shares)
        n_groups = max(len(np.unique(groups[self.parts.rest])), 1)
        self.knee = default.knee_of(n_groups)
        self.stretch = stretch_for(prior, self.view.groups, n_groups)

    def register(
        self, name: str, scale: Any, sparsity: Any, dims: Sequence[str] | None, coarseness: Any = 1
    ) -> TensorVariable:
        """Add the variable to the model in context.

        Only the adaptive prior reads ``sparsity``. ``coarseness`` multiplies the resolution, and
        unlike it may be a random variable.
        """
        scale, coarseness = (
            pt.broadcast_to(x, self.inner).ravel() if x.ndim else x
            for x in map(pt.as_tensor, (scale, coarseness))
        )
        self.scales = bool(scale.ndim)
        return register_prior(self, name, (scale, sparsity, coarseness), dims)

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

    def _draw(self, scale: Any, sparsity: Any, coarseness: Any, size: Any) -> TensorVariable:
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

    def _shrunk_logp(self, z: TensorVariable, sparsity: TensorVariable) -> TensorVariable:
        groups = self.parts.groups
        largest = 1 if groups is None else np.bincount(groups).max()
        if isinstance(self.prior, AdaptivePrior) and largest <= LARGEST_GROUP:
            return adaptive_logp(z, groups, sparsity, self.knee)
        terms = pm.logp(self._shrunk(sparsity, tuple(z.shape)[:-1]), z)
        return terms.sum(axis=-1) if terms.ndim == z.ndim else terms

    def _logp(self, value: TensorVariable, scale: Any, sparsity: Any, coarseness: Any) -> Any:
        shrunk, normal = self.parts.split(self._flatten(value) / self.unit)
        affine, each = self.parts.affine, self._each(scale)
        density = -np.log(self.unit).sum() - affine.log_volume
        if count := len(self.parts.rest):
            density += self._shrunk_logp(shrunk / each, sparsity)
            density -= count * pt.log(each).mean(axis=-1)
        if len(affine.positions):
            density += pm.logp(pm.Normal.dist(), affine.forward(normal)).sum(axis=-1)
        return pm.distributions.dist_math.check_parameters(density, scale > 0, msg="scale > 0")

    def forward(self, value: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        """Return the coordinates that NUTS sees."""
        shrunk, direct = self.view.split(self._flatten(value) / self.unit)
        scale, sparsity, coarseness = inputs[:3]
        u = self.stretch.forward(shrunk / scale, self.resolution * coarseness / scale, sparsity)
        return (
            self.view.join(u, self.view.affine.forward(direct))
            .reshape(self.inner)
            .astype(value.dtype)
        )

    def backward(self, value: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        """Invert :meth:`forward`."""
        u, direct = self.view.split(value.ravel())
        values = self.view.join(self._stretched(u, *inputs)[0], self.view.affine.backward(direct))
        return self._unflatten(self.unit * values).astype(value.dtype)

    def log_jac_det(self, value: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        """Return the log Jacobian determinant of :meth:`backward`."""
        u = self.view.split(value.ravel())[0]
        volume = np.log(self.unit).sum() + self.view.affine.log_volume
        return self._stretched(u, *inputs)[1] + volume

    def _stretched(
        self, u: TensorVariable, scale: Any, sparsity: Any, coarseness: Any, *rngs: Any
    ) -> tuple[TensorVariable, TensorVariable]:
        """Return ``scale * z`` for the stretched elements, and the log Jacobian determinant."""
        z, log_det = self.stretch.backward(u, self.resolution * coarseness / scale, sparsity)
        return scale * z, log_det + len(self.view.rest) * pt.log(scale).mean()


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
        return register_prior(self, name, (scale, sparsity, 1), dims)

    def _each(self, value: Any, inputs: Sequence[TensorVariable]) -> Iterator[tuple]:
        """Yield each block with its part of a value, and its own inputs."""
        for k, (block, rows) in enumerate(zip(self.blocks, self.rows, strict=True)):
            part = None if value is None else value.take(rows, axis=-self.ndim_supp)
            yield block, part, (inputs[0][..., k], inputs[1][..., k], inputs[2])

    def _join(self, parts: Iterable[TensorVariable]) -> TensorVariable:
        return pt.concatenate(list(parts), -self.ndim_supp).take(self.order, axis=-self.ndim_supp)

    def _draw(self, *inputs: Any) -> TensorVariable:
        size = inputs[-1]
        return self._join(b._draw(*own, size) for b, _, own in self._each(None, inputs))

    def _support_point(self, rv: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        return self._join(b._support_point(x, size, *own) for b, x, own in self._each(rv, inputs))

    def _logp(self, value: TensorVariable, *inputs: TensorVariable) -> Any:
        return sum(b._logp(x, *own) for b, x, own in self._each(value, inputs))

    def forward(self, value: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        """Return the coordinates that NUTS sees."""
        return self._join(b.forward(x, size, *own) for b, x, own in self._each(value, inputs))

    def backward(self, value: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        """Invert :meth:`forward`."""
        return self._join(b.backward(x, size, *own) for b, x, own in self._each(value, inputs))

    def log_jac_det(self, value: TensorVariable, size: Any, *inputs: TensorVariable) -> Any:
        """Return the log Jacobian determinant of :meth:`backward`."""
        return sum(b.log_jac_det(x, size, *own) for b, x, own in self._each(value, inputs))


def register_prior(
    prior: Any, name: str, inputs: Sequence[Any], dims: Sequence[str] | None, centre: Any = None
) -> TensorVariable:
    """Add a variable whose density, draws and transform are a prior's. Any centre comes first."""
    tensors = [pt.as_tensor(value).astype("float64") for value in inputs]
    cores = ",".join(f"({'m' * tensor.ndim})" for tensor in tensors)
    axes = ",".join(f"n{axis}" for axis in range(prior.ndim_supp))
    if centre is not None:
        tensors, cores = [centre, *tensors], f"({axes}),{cores}"
    return pm.CustomDist(
        name,
        *tensors,
        dist=prior._draw,
        logp=prior._logp,
        support_point=prior._support_point,
        signature=f"{cores}->({axes})",
        default_transform=prior,
        dims=dims,
        class_name="Shrinkage",
    )
