"""Scalar kernels for the GIG normaliser, Z(γ, β, α) = ∫ η^(γ-1) exp(-(αη + β/η)/2) dη.

With ν = |γ| and x = √(αβ), Z = 2 (x/rate)^ν K_ν(x), where the rate is α if γ ≥ 0 and β if not.
The other parameter may be 0, which gives the gamma and inverse gamma limits.
"""

import math

from pymc_epgig._runtime.jit import inner, kernel
from pymc_epgig.special.bessel import LOG_2, bessel_polynomials, is_elementary, scaled_k

_ROOT_2_PI = math.sqrt(2 * math.pi)


@inner
def concentration(beta: float, alpha: float) -> float:
    """Return √(αβ), also where the product is out of range."""
    product = alpha * beta
    if 1e-300 < product < 1e300 and alpha > 0.0:
        return math.sqrt(product)
    return math.sqrt(alpha) * math.sqrt(beta)


@inner
def is_proper(gamma: float, beta: float, alpha: float) -> bool:
    """Tell whether the parameters are finite and Z converges."""
    return (
        abs(gamma) < math.inf
        and (0.0 < beta < math.inf or (beta == 0.0 and gamma > 0.0))
        and (0.0 < alpha < math.inf or (alpha == 0.0 and gamma < 0.0))
    )


@inner
def log_scaled_from_bessel(k: float, shift: float, nu: float, x: float, rate: float) -> float:
    """Return log Z + x, given e^x K_ν(x) = k e^shift."""
    return math.log(2 * k) + (shift + nu * (math.log(x) - math.log(rate)))


@inner
def _log_scaled(gamma: float, beta: float, alpha: float, x: float) -> float:
    nu, rate = abs(gamma), alpha if gamma >= 0.0 else beta
    if x == 0.0:
        return math.lgamma(nu) + nu * (LOG_2 - math.log(rate)) if nu else math.inf
    k, shift, _ = scaled_k(nu, x)
    return log_scaled_from_bessel(k, shift, nu, x, rate)


@inner(forceinline=True)
def log_scaled_normalizer(gamma: float, beta: float, alpha: float) -> float:
    """Return log Z + √(αβ), whose differences keep their digits when αβ is large."""
    nu, rate = abs(gamma), alpha if gamma >= 0.0 else beta
    x = concentration(beta, alpha)
    if not is_elementary(nu, x):
        return _log_scaled(gamma, beta, alpha, x)
    k = _ROOT_2_PI * bessel_polynomials(nu, x)[1]
    if nu < 4.0 and 1e-50 < rate < 1e50:  # The power is in range, so one logarithm will do.
        power = math.sqrt(rate)
        for _ in range(int(nu)):
            power *= rate
        return math.log(k / power)
    return math.log(k) - nu * math.log(rate)


@kernel
def log_normalizer(gamma: float, beta: float, alpha: float) -> float:
    """Return log Z, which is +inf where the integral diverges."""
    if beta == math.inf or alpha == math.inf:
        return -math.inf
    return log_scaled_normalizer(gamma, beta, alpha) - concentration(beta, alpha)


@kernel(forceinline=True)
def inverse_mean(gamma: float, beta: float, alpha: float) -> float:
    """Return E[1/η] = Z(γ - 1) / Z(γ), which is +inf where it diverges."""
    if beta == 0.0:
        return alpha / (2 * (gamma - 1)) if gamma > 1.0 else math.inf
    # A negative order adds 2ν/β, by K_(ν+1) = K_(ν-1) + (2ν/x) K_ν. No term cancels.
    nu, tail = abs(gamma), max(-2 * gamma, 0.0)
    if alpha == 0.0 or beta == math.inf:
        return tail / beta
    x = concentration(beta, alpha)
    if is_elementary(nu, x) and x > 1e-150:
        lower, upper = bessel_polynomials(nu, x)
        return (x * lower / upper + tail) / beta
    return scaled_k(nu, x)[2] * (x / beta) + tail / beta
