"""The scalar kernel of a prior, for use inside compiled solvers.

It describes a group of ``m`` coefficients through t = Σ|b|^q, and takes the prior as
:attr:`ShrinkagePrior.parameters`.
"""

from pymc_epgig._runtime.jit import kernel
from pymc_epgig.special.normalizer import inverse_mean

type Parameters = tuple[float, float, float, float, float]


@kernel(forceinline=True)
def em_weight(t: float, m: float, parameters: Parameters) -> float:
    """Return E[1/η | b], which is -2 times the slope of the log density in t and may be +inf."""
    q, gamma, beta, alpha, eta = parameters
    return 1 / eta if eta > 0.0 else inverse_mean(gamma - m / q, beta + t, alpha)
