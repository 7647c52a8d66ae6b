"""The distributions for :mod:`pymc.dims`, whose parameters broadcast by dimension name."""

# The methods are PyMC's hooks, and the plain classes document their parameters.
# ruff: noqa: D102

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt
import pytensor.xtensor as ptx
from numpy.typing import ArrayLike
from pymc.dims.distributions.core import (
    DimDistribution,
    PositiveDimDistribution,
    VectorDimDistribution,
)
from pytensor import config
from pytensor.xtensor.random import as_xrv
from pytensor.xtensor.type import XTensorVariable

from pymc_epgig.distributions import grouped, univariate

__all__ = ["EPGIG", "GIG", "EPGamma", "ExponentialPower", "GeneralizedT", "GroupEPGIG"]


class ExponentialPower(DimDistribution):
    """:class:`pymc_epgig.ExponentialPower`, with named dimensions."""

    xrv_op = as_xrv(univariate.ExponentialPower.rv_op)

    @classmethod
    def dist(cls, *, q: Any = 1.0, eta: Any = 1.0, mu: Any = 0.0, **kwargs: Any) -> XTensorVariable:
        return super().dist([q, eta, mu], **kwargs)


class GIG(PositiveDimDistribution):
    """:class:`pymc_epgig.GIG`, with named dimensions."""

    xrv_op = as_xrv(univariate.GIG.rv_op)

    @classmethod
    def dist(cls, *, gamma: Any, beta: Any, alpha: Any = 1.0, **kwargs: Any) -> XTensorVariable:
        return super().dist([gamma, beta, alpha], **kwargs)


class EPGIG(DimDistribution):
    """:class:`pymc_epgig.EPGIG`, with named dimensions."""

    xrv_op = as_xrv(univariate.EPGIG.rv_op)

    @classmethod
    def dist(
        cls, *, q: Any = 1.0, gamma: Any, beta: Any, alpha: Any = 1.0, mu: Any = 0.0, **kwargs: Any
    ) -> XTensorVariable:
        return super().dist([q, gamma, beta, alpha, mu], **kwargs)


class GeneralizedT(DimDistribution):
    """:class:`pymc_epgig.GeneralizedT`, with named dimensions."""

    xrv_op = as_xrv(univariate.GeneralizedT.rv_op)

    @classmethod
    def dist(
        cls, *, q: Any = 1.0, nu: Any = 1.0, lam: Any = 1.0, mu: Any = 0.0, **kwargs: Any
    ) -> XTensorVariable:
        return super().dist([q, nu, lam, mu], **kwargs)


class EPGamma(DimDistribution):
    """:class:`pymc_epgig.EPGamma`, with named dimensions."""

    xrv_op = as_xrv(univariate.EPGamma.rv_op)

    @classmethod
    def dist(
        cls, *, q: Any = 1.0, gamma: Any, alpha: Any = 1.0, mu: Any = 0.0, **kwargs: Any
    ) -> XTensorVariable:
        return super().dist([q, gamma, alpha, mu], **kwargs)


class GroupEPGIG(VectorDimDistribution):
    """:class:`pymc_epgig.GroupEPGIG`, with ``core_dims`` to name the dimension of ``groups``."""

    @classmethod
    def xrv_op(cls, *parameters: XTensorVariable, **kwargs: Any) -> Any:
        core = grouped.GroupEPGIGRV.rv_op(*[pt.vector(dtype=x.dtype) for x in parameters])
        return as_xrv(core.owner.op)(*parameters, **kwargs)

    @classmethod
    def dist(
        cls,
        *,
        q: Any = 1.0,
        gamma: Any,
        beta: Any,
        alpha: Any = 1.0,
        groups: ArrayLike,
        core_dims: str | Sequence[str] | None = None,
        **kwargs: Any,
    ) -> XTensorVariable:
        names = [core_dims] if isinstance(core_dims, str) else list(core_dims or ())
        if len(names) != 1:
            raise ValueError(
                f"core_dims must name exactly one dimension, but it is {core_dims!r}. Pass the "
                "name of the dimension along which the labels in groups run."
            )
        [name] = names
        lengths = {f"dimension {name!r}": (kwargs.get("dim_lengths") or {}).get(name)}
        leaders = ptx.as_xtensor(grouped.group_leaders(groups, lengths), dims=names)
        parameters = [cls._as_xtensor(x).astype(config.floatX) for x in (q, gamma, beta, alpha)]
        # A core dimension must be present, at full length, in every parameter.
        parameters = [ptx.broadcast(x, leaders)[0] for x in parameters]
        return super().dist([*parameters, leaders], core_dims=names, **kwargs)
