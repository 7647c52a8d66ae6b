"""Pieces of the PyTensor log densities that the univariate and grouped distributions share."""

from typing import Any

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_epgig.distributions.ops import TiltedNormalizer
from pymc_epgig.priors.density import Backend, mixed_terms, power_law_terms

PYTENSOR = Backend(pt.log, pt.log1p, pt.gammaln, TiltedNormalizer().on_tensors)

#: Conditions on parameters, under the text that describes them.
type Conditions = dict[str, Any]


def positive(**parameters: TensorVariable) -> Conditions:
    """Return the conditions that some parameters are positive."""
    return {f"{name} > 0": value > 0 for name, value in parameters.items()}


def gig_conditions(gamma: Any, beta: Any, alpha: Any) -> Conditions:
    """Return the conditions under which a GIG density is proper."""
    return {
        "beta > 0 (or 0 if gamma > 0)": (beta > 0) | (pt.eq(beta, 0) & (gamma > 0)),
        "alpha > 0 (or 0 if gamma < 0)": (alpha > 0) | (pt.eq(alpha, 0) & (gamma < 0)),
    }


def absolute_power(z: Any, q: Any, beta: Any = 1.0) -> TensorVariable:
    """Return |z|^q, with a slope of 0 at z = 0 even if the density has a cusp or a pole there.

    Where q = 2 and β > 0 the density is smooth, and the curvature at 0 is kept too.
    """
    zero = pt.eq(z, 0)
    at_zero = pt.switch(pt.eq(q, 2) & pt.gt(beta, 0), z * z, 0)
    return pt.switch(zero, at_zero, pt.abs(pt.switch(zero, 1, z)) ** q)


def mixed_logp(t: Any, m: Any, q: Any, gamma: Any, beta: Any, alpha: Any) -> TensorVariable:
    """Return the EP-GIG log density of ``m`` coefficients with t = Σ|b|^q."""
    if pt.get_underlying_scalar_constant_value(alpha, raise_not_constant=False) == 0:
        return pt.add(*power_law_terms(PYTENSOR, t, m, q, gamma, beta))
    return pt.add(*mixed_terms(PYTENSOR, t, m, q, gamma, beta, alpha))


def start_offset(m: Any, q: Any, gamma: Any, beta: Any, alpha: Any) -> TensorVariable:
    """Return 0, or a typical size of a coefficient if the density has a pole at 0."""
    pole = pt.eq(beta, 0) & (gamma <= m / q)
    return pt.switch(pole, (4 * gamma / (pt.switch(pole, alpha, 1) * q)) ** (1 / q), 0)
