"""The univariate random variables. Each states its form, and the base derives the rest."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_icdf_parameters, check_parameters
from pytensor.link.numba.dispatch.basic import numba_njit
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from pymc_epgig._runtime.jit import source_digest
from pymc_epgig.distributions.densities import (
    PYTENSOR,
    Conditions,
    absolute_power,
    gig_conditions,
    mixed_logp,
    positive,
    start_offset,
)
from pymc_epgig.distributions.kernel_op import as_float
from pymc_epgig.distributions.ops import GIGExponent, LogCDF, Quantile
from pymc_epgig.priors.density import fixed_terms
from pymc_epgig.special.canonical import FIXED, MIXED, POSITIVE, draw, draw_array

#: ``(mu, kind, q, gamma, beta, alpha)``: a location, and a form of ``special.canonical``.
type Canonical = tuple[Any, float, Any, Any, Any, Any]


class CanonicalRV(RandomVariable):
    """A random variable in canonical form, with compiled draws and what PyMC asks of it."""

    dtype = "floatX"
    #: Maps the parameters to that form by plain arithmetic, which numba, NumPy and PyTensor share.
    canonical: Callable[..., Canonical]
    #: Maps the parameters to the conditions that they must meet.
    conditions: Callable[..., Conditions]

    @property
    def _print_name(self) -> tuple[str, str]:
        name = type(self).__name__.removesuffix("RV")
        return name, f"\\operatorname{{{name}}}"

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> Any:
        """Draw outside numba's backend. The last argument is the size."""
        with np.errstate(divide="ignore"):
            mu, *form = self.canonical(*arguments[:-1])
        size = np.broadcast(*arguments[:-1]).shape if arguments[-1] is None else arguments[-1]
        return mu + draw_array(rng, *form, size=size)

    def density(self, value: TensorVariable, *parameters: Any) -> TensorVariable:
        """Return the log density, with no check on the parameters."""
        mu, _, q, gamma, beta, alpha = self.canonical(*parameters)
        return mixed_logp(absolute_power(value - mu, q, beta), 1, q, gamma, beta, alpha)

    def start(self, *parameters: Any) -> TensorVariable:
        """Return a central point of finite density."""
        mu, _, *mixture = self.canonical(*parameters)
        return mu + start_offset(1, *mixture)

    def _checked(self, result: Any, parameters: Any, check: Any = check_parameters) -> Any:
        conditions = self.conditions(*parameters)
        return check(result, *conditions.values(), msg=", ".join(conditions))

    def methods(self) -> tuple[Callable[..., TensorVariable], ...]:
        """Return ``logp``, ``logcdf``, ``logccdf``, ``icdf`` and ``support_point``, for PyMC."""

        def logp(value: Any, *parameters: Any) -> TensorVariable:
            value, *floats = map(as_float, (value, *parameters))
            return self._checked(self.density(value, *floats), floats)

        def log_probability(side: float, value: Any, *parameters: Any) -> TensorVariable:
            value, *floats = map(as_float, (value, *parameters))
            mu, *form = self.canonical(*floats)
            return self._checked(LogCDF().on_tensors(value - mu, side, *form), floats)

        def icdf(value: Any, *parameters: Any) -> TensorVariable:
            value, *floats = map(as_float, (value, *parameters))
            mu, *form = self.canonical(*floats)
            result = mu + Quantile().on_tensors(value, *form)
            return self._checked(result, floats, check_icdf_parameters)

        def support_point(rv: TensorVariable, size: Any, *parameters: Any) -> TensorVariable:
            return pt.full_like(rv, self.start(*parameters))

        return (
            logp,
            partial(log_probability, 1.0),
            partial(log_probability, -1.0),
            icdf,
            support_point,
        )


@numba_core_rv_funcify.register(CanonicalRV)
def _numba_draw(op: CanonicalRV, node: Any) -> tuple[Callable[..., float], int]:
    canonical = numba_njit(op.canonical, error_model="numpy")

    @numba_njit
    def core(rng: np.random.Generator, *parameters: float) -> float:
        mu, kind, q, gamma, beta, alpha = canonical(*parameters)
        return mu + draw(rng, kind, float(q), float(gamma), float(beta), float(alpha))

    return core, int(source_digest(__name__), 16)


class ExponentialPowerRV(CanonicalRV):
    """The exponential power variable."""

    name = "exponential_power"
    signature = "(),(),()->()"

    @staticmethod
    def canonical(q: Any, eta: Any, mu: Any) -> Canonical:
        """Return the location and the canonical form."""
        return mu, FIXED, q, 1 / q, 0.0, 1 / eta

    def conditions(self, q: Any, eta: Any, mu: Any) -> Conditions:
        """Return the conditions on the parameters."""
        return positive(q=q, eta=eta)

    def density(self, value: TensorVariable, *parameters: Any) -> TensorVariable:
        """Return the log density, with no check on the parameters."""
        q, eta, mu = parameters
        return pt.add(*fixed_terms(PYTENSOR, absolute_power(value - mu, q), 1, q, eta))

    def start(self, *parameters: Any) -> TensorVariable:
        """Return the location."""
        return parameters[-1]


class GIGRV(CanonicalRV):
    """The generalized inverse Gaussian variable."""

    name = "gig"
    signature = "(),(),()->()"
    conditions = staticmethod(gig_conditions)

    @staticmethod
    def canonical(gamma: Any, beta: Any, alpha: Any) -> Canonical:
        """Return the location and the canonical form."""
        return 0.0, POSITIVE, 1.0, gamma, beta, alpha

    def density(self, value: TensorVariable, *parameters: Any) -> TensorVariable:
        """Return the log density, with no check on the parameters."""
        gamma, beta, alpha = parameters
        inside = (value > 0) & (value < np.inf)
        eta = pt.switch(inside, value, 1)
        result = (gamma - 1) * pt.log(eta) + GIGExponent().on_tensors(eta, beta, alpha)
        result -= PYTENSOR.tilted_normalizer(gamma, beta, alpha, 0.0)[0]
        return pt.switch(inside, result, -np.inf)

    def start(self, *parameters: Any) -> TensorVariable:
        """Return the mode on the log scale, which unlike the mean is always finite."""
        gamma, beta, alpha = parameters
        total = pt.abs(gamma) + pt.sqrt(gamma**2 + alpha * beta)
        return pt.switch(gamma < 0, beta, total) / pt.switch(gamma < 0, total, alpha)


class EPGIGRV(CanonicalRV):
    """The exponential power variable with a GIG scale."""

    name = "epgig"
    signature = "(),(),(),(),()->()"

    @staticmethod
    def canonical(q: Any, gamma: Any, beta: Any, alpha: Any, mu: Any) -> Canonical:
        """Return the location and the canonical form."""
        return mu, MIXED, q, gamma, beta, alpha

    def conditions(self, q: Any, gamma: Any, beta: Any, alpha: Any, mu: Any) -> Conditions:
        """Return the conditions on the parameters."""
        return positive(q=q) | gig_conditions(gamma, beta, alpha)


class GeneralizedTRV(CanonicalRV):
    """The exponential power variable with an inverse gamma scale."""

    name = "generalized_t"
    signature = "(),(),(),()->()"

    @staticmethod
    def canonical(q: Any, nu: Any, lam: Any, mu: Any) -> Canonical:
        """Return the location and the canonical form."""
        return mu, MIXED, q, -nu / 2, nu / lam, 0.0

    def conditions(self, q: Any, nu: Any, lam: Any, mu: Any) -> Conditions:
        """Return the conditions on the parameters."""
        return positive(q=q, nu=nu, lam=lam)


class EPGammaRV(CanonicalRV):
    """The exponential power variable with a gamma scale."""

    name = "ep_gamma"
    signature = "(),(),(),()->()"

    @staticmethod
    def canonical(q: Any, gamma: Any, alpha: Any, mu: Any) -> Canonical:
        """Return the location and the canonical form."""
        return mu, MIXED, q, gamma, 0.0, alpha

    def conditions(self, q: Any, gamma: Any, alpha: Any, mu: Any) -> Conditions:
        """Return the conditions on the parameters."""
        return positive(q=q, gamma=gamma, alpha=alpha)
