"""The PyMC distribution of a vector whose groups share one scale."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike, NDArray
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Continuous, SymbolicRandomVariable
from pymc.distributions.shape_utils import convert_shape, implicit_size_from_params, rv_size_is_none
from pymc.pytensorf import normalize_rng_param
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, Variable
from pytensor.tensor import TensorLike, TensorVariable
from pytensor.tensor.basic import infer_static_shape
from pytensor.tensor.random.utils import normalize_size_param

from pymc_epgig.distributions.densities import (
    absolute_power,
    gig_conditions,
    mixed_logp,
    positive,
    start_offset,
)
from pymc_epgig.distributions.kernel_op import as_float
from pymc_epgig.distributions.random_variables import GIGRV, ExponentialPowerRV
from pymc_epgig.priors.groups import group_codes


def group_leaders(groups: ArrayLike, lengths: dict[str, Any]) -> NDArray[np.intp]:
    """Return for each element the position of the first in its group.

    ``lengths`` are those of other arguments. Those that are already known must match.
    """
    if isinstance(groups, Variable):
        raise TypeError(
            "groups must be an array of labels, not a PyTensor variable or pm.Data, because the "
            "groups are fixed when the model is built. Pass the labels themselves."
        )
    codes = group_codes(groups)
    for name, length in lengths.items():
        if isinstance(length, SharedVariable | Constant):
            length = length.get_value() if isinstance(length, SharedVariable) else length.data
        if not isinstance(length, Variable | None) and length != len(codes):
            raise ValueError(
                f"groups has {len(codes)} labels, but {name} has length {length}. Give groups one "
                "label for each element of the vector."
            )
    return np.unique(codes, return_index=True)[1][codes]


def _totals(x: TensorVariable, leaders: TensorVariable) -> TensorVariable:
    """Put the sum of each group at the position of its first element."""
    return pt.zeros_like(x)[..., leaders].inc(x)


def _take(parameter: TensorVariable, positions: TensorVariable) -> TensorVariable:
    return parameter if parameter.type.broadcastable[-1] else parameter[..., positions]


def _agree(parameters: Sequence[TensorVariable], leaders: TensorVariable) -> TensorVariable:
    """Tell whether each element's parameters are those of its group."""
    return reduce(pt.and_, (pt.isclose(x, _take(x, leaders), atol=0) for x in parameters))


class GroupEPGIGRV(SymbolicRandomVariable):
    """The grouped variable. The last axis of a parameter has length 1 or that of the vector."""

    name = "group_epgig"
    extended_signature = "[rng],[size],(a),(b),(c),(d),(p)->[rng],(p)"
    _print_name = ("GroupEPGIG", "\\operatorname{GroupEPGIG}")

    @classmethod
    def rv_op(cls, *parameters: Any, size: Any = None, rng: Any = None) -> TensorVariable:
        """Build the variable from q, gamma, beta, alpha and the leaders."""
        size = normalize_size_param(size)
        if rv_size_is_none(size):
            size = implicit_size_from_params(*parameters, ndims_params=cls.ndims_params)
        outer = [normalize_rng_param(rng), size, *parameters]
        # Fresh inputs, since one variable may be given for two parameters.
        rng, size, q, gamma, beta, alpha, leaders = inputs = [value.type() for value in outer]
        options = {"size": (*size, leaders.shape[-1]), "return_next_rng": True}
        rng, eta = GIGRV()(gamma, beta, alpha, rng=rng, **options)
        rng, draws = ExponentialPowerRV()(q, eta[..., leaders.ravel()], 0.0, rng=rng, **options)
        draws = pt.switch(_agree([q, gamma, beta, alpha], leaders.ravel()), draws, np.nan)
        # A fresh size has lost its known lengths, and with them the axes that may broadcast.
        draws = pt.specify_shape(draws, (*infer_static_shape(outer[1])[1], None))
        return cls(inputs=inputs, outputs=[rng, draws])(*outer)


class GroupEPGIG(Continuous):
    r"""A vector of :class:`EPGIG` coefficients in which each group shares one scale η.

    A group of m elements with :math:`t = \sum_j |x_j|^q` has the density

    .. math::

        f(x) = \frac{Z(\gamma - m/q,\ \beta + t,\ \alpha)}
                    {(2^{1 + 1/q}\,\Gamma(1 + 1/q))^m\,Z(\gamma, \beta, \alpha)}

    and groups are independent. The last axis is the vector, and ``logp`` sums over it.

    Parameters
    ----------
    q, gamma, beta, alpha : tensor_like of float
        As for :class:`EPGIG`. They broadcast against the value, so a vector holds one entry per
        *element*. Entries must be equal within a group.
    groups : array_like
        A label for each element, in any order.

    References
    ----------
    Zhang, Wang, Liu and Jordan (2012), EP-GIG priors and applications in Bayesian sparse
    learning, JMLR 13.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model():
    ...     b = GroupEPGIG("b", q=2, gamma=-0.5, beta=0.1, groups=["age", "age", "dose"])
    """

    rv_type = GroupEPGIGRV
    rv_op = GroupEPGIGRV.rv_op

    @classmethod
    def dist(
        cls,
        *,
        q: TensorLike = 1.0,
        gamma: TensorLike,
        beta: TensorLike,
        alpha: TensorLike = 1.0,
        groups: ArrayLike,
        **kwargs: Any,
    ) -> TensorVariable:
        """Create the variable outside a model."""
        given = {"q": q, "gamma": gamma, "beta": beta, "alpha": alpha}
        parameters = {name: pt.atleast_1d(as_float(value)) for name, value in given.items()}
        lengths = {
            name: x.type.shape[-1] for name, x in parameters.items() if x.type.shape[-1] != 1
        }
        if shape := convert_shape(kwargs.get("shape")):
            lengths["the last axis"] = shape[-1]
        leaders = pt.as_tensor(group_leaders(groups, lengths))
        return super().dist([*parameters.values(), leaders], **kwargs)

    @staticmethod
    def support_point(rv: TensorVariable, size: Any, *inputs: Any) -> TensorVariable:
        """Return zeros, except in groups whose density has a pole there."""
        leaders = inputs[-1].ravel()
        sizes = _totals(pt.ones(leaders.shape), leaders)[leaders]
        return pt.full_like(rv, start_offset(sizes, *inputs[:-1]))

    @staticmethod
    def logp(value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Return the log density of the whole vector."""
        *parameters, leaders = inputs
        q, gamma, beta, alpha = parameters
        leaders = leaders.ravel()
        first = pt.flatnonzero(pt.eq(leaders, pt.arange(leaders.size)))
        value = pt.specify_shape(as_float(value), (*[None] * (value.ndim - 1), leaders.size))
        t = _totals(absolute_power(value, q, beta), leaders)[..., first]
        sizes = _totals(pt.ones(leaders.shape), leaders)[first]
        result = mixed_logp(t, sizes, *(_take(x, first) for x in parameters)).sum(axis=-1)
        conditions = positive(q=q) | gig_conditions(gamma, beta, alpha)
        message = ", ".join([*conditions, "parameters equal within each group"])
        return check_parameters(
            result, *conditions.values(), _agree(parameters, leaders), msg=message
        )
