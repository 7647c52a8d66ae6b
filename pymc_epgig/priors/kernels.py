"""Scalar kernels of a prior, for use inside compiled solvers and samplers.

They describe a group of ``m`` coefficients through t = Σ|b|^q, and take the prior as
:attr:`ShrinkagePrior.parameters`.
"""

import math

from pymc_epgig._jit import kernel
from pymc_epgig.special.normalizer import inverse_mean, log_normalizer

type Parameters = tuple[float, float, float, float, float]


@kernel(forceinline=True)
def log_kernel(t: float, m: float, parameters: Parameters) -> float:
    """Return the log density of the group, up to a term that does not depend on t."""
    q, gamma, beta, alpha, eta = parameters
    if eta > 0.0:
        return -t / (2 * eta)
    if alpha == 0.0:
        return (gamma - m / q) * math.log(beta + t)
    return log_normalizer(gamma - m / q, beta + t, alpha)


@kernel(forceinline=True)
def em_weight(t: float, m: float, parameters: Parameters) -> float:
    """Return E[1/η | b], which is -2 times the slope of :func:`log_kernel` and may be +inf."""
    q, gamma, beta, alpha, eta = parameters
    return 1 / eta if eta > 0.0 else inverse_mean(gamma - m / q, beta + t, alpha)
