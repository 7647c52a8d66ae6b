"""Scalar kernels for K_ν(x), the modified Bessel function of the second kind.

======================  =========================================================
small half-integer ν    a polynomial
other ν up to 50        two orders in [-1/2, 3/2], then the recurrence upwards.
                        They come from Temme's series if x ≤ 2, else from a table
larger ν                Debye's uniform expansion
======================  =========================================================

Each method gives ``(k, shift, ratio)`` for ν ≥ 0, with e^x K_ν(x) = k e^shift and
ratio = K_(ν-1)(x) / K_ν(x). None of the three overflows, and the ratio takes no logarithm.
The methods are analytic in ν and accept a complex one, which is how they are differentiated.
"""

import math

import numpy as np
from numpy.typing import NDArray

from pymc_epgig._runtime.jit import inner, kernel, shared
from pymc_epgig.special.bessel_tables import (
    DEBYE,
    PIECES,
    RECIPROCAL_FACTORIALS,
    RECIPROCAL_GAMMA,
    TAIL,
    TERMS,
)

LOG_2 = math.log(2)
_ROOT_HALF_PI = math.sqrt(math.pi / 2)
_LARGE_ORDER = 50.0
_COMPLEX_STEP = 1e-30


@inner
def is_elementary(nu: float, x: float) -> bool:
    """Tell whether :func:`bessel_polynomials` applies to ν ≥ 0 and cannot overflow."""
    return nu < 16.0 and nu - np.floor(nu) == 0.5 and x < 1e15


@inner
def bessel_polynomials(nu: float, x: float) -> tuple[float, float]:
    """Return √(2/π) x^ν e^x times K_(ν-1)(x) and K_ν(x), for ν = 1/2, 3/2, ..."""
    lower, upper = 1.0, 1.0
    order = 0.5
    while order < nu:
        lower, upper = x * upper, 2 * order * upper + x * lower
        order += 1.0
    return lower, upper


@inner(fastmath={"contract"})
def _evaluate(table: NDArray[np.float64], u: complex, v: complex) -> tuple[complex, complex]:
    """Evaluate both polynomials of a table by Horner's rule."""
    first = second = 0 * v
    for i in range(TERMS - 1, -1, -1):
        a, b = table[i, TERMS - 1, 0], table[i, TERMS - 1, 1]
        for j in range(TERMS - 2, -1, -1):
            a, b = a * v + table[i, j, 0], b * v + table[i, j, 1]
        first, second = first * u + a, second * u + b
    return first, second


@inner(fastmath={"contract"})
def _temme(mu: complex, x: float, log_scale: float) -> tuple[complex, complex]:
    """Return K_μ(x) and (x/2) K_(μ+1)(x) for |μ| ≤ 1/2 and x ≤ 2; ``log_scale`` is log(2/x)."""
    mu2 = mu * mu
    even = odd = 0 * mu
    for i in range(20, -1, -2):
        even, odd = even * mu2 + RECIPROCAL_GAMMA[i], odd * mu2 + RECIPROCAL_GAMMA[i + 1]
    exponent = mu * log_scale
    power = np.exp(exponent)
    inverse = 1 / power
    if abs(exponent.real) < 0.5:
        sinhc = 0 * mu
        for i in range(15, 0, -2):
            sinhc = sinhc * (exponent * exponent) + RECIPROCAL_FACTORIALS[i]
    else:
        sinhc = (power - inverse) / (2 * exponent)
    gammas = 1 / (even * even - mu2 * odd * odd)  # Γ(1 + μ) Γ(1 - μ)
    f = gammas * (even * sinhc * log_scale - odd * (power + inverse) / 2)
    p = gammas * (even - mu * odd) * power / 2
    q = gammas * (even + mu * odd) * inverse / 2
    lower, upper = f, p
    size, k = 1.0, 0.0
    while size > 1e-18:
        k += 1.0
        factor = x * x / (4 * k * (k * k - mu2))
        f, p, q = (k * f + (p + q)) * factor, p * ((k + mu) * factor), q * ((k - mu) * factor)
        lower += f
        upper += p - k * f
        size *= k * factor.real
    return lower, upper


@inner(fastmath={"contract"})
def _recur(nu: complex, x: float) -> tuple[complex, complex, complex]:
    steps = int(nu.real + 0.5)
    # With no step to take, K_(1-ν) = K_(ν-1) is the neighbour that the ratio needs.
    mu = nu - steps if steps else -nu
    # Each order carries one more factor `scale` than the last, which prevents overflow.
    if x <= 2.0:
        log_scale = LOG_2 - math.log(x)
        lower, upper = _temme(mu, x, log_scale)
        scale, slope, shift = x / 2, 1.0, x + steps * log_scale
    else:
        scale, slope, shift = 1.0, 2 / x, 0.0
        piece = min(int(slope * PIECES), PIECES - 1)
        lower, fall = _evaluate(TAIL[piece], 2 * (slope * PIECES - piece) - 1, 8 * mu * mu - 1)
        root = math.sqrt(slope / 2)
        lower, upper = root * lower, root * (fall + mu * lower * (slope / 2))
    if steps == 0:
        return lower, shift + 0 * mu, upper / lower / scale
    for step in range(1, steps):
        lower, upper = upper, (mu + step) * slope * upper + scale * scale * lower
    return upper, shift + 0 * mu, scale * (lower / upper)


@inner
def _debye(nu: complex, x: float) -> tuple[complex, complex, complex]:
    largest = max(nu.real, x)
    a, b = nu / largest, x / largest
    h = largest * np.sqrt(a * a + b * b)
    u = 1 / h
    series, slope = _evaluate(DEBYE, u, (nu * u) * (nu * u))
    arcsinh = np.log(nu + h) - math.log(x) if x < 1.0 else np.log(nu / x + h / x)
    ratio = x / (nu + h) + x * u * u * (0.5 + slope / series)
    return _ROOT_HALF_PI * np.sqrt(u) * series, nu * (arcsinh - nu / (h + x)), ratio


@shared
def scaled_k(nu: float, x: float) -> tuple[float, float, float]:
    """Return ``(k, shift, ratio)``, as the module describes them, for ν ≥ 0."""
    if not (0.0 < x < math.inf and nu < math.inf):
        if x == math.inf and nu < math.inf:
            return 0.0, 0.0, 1.0
        if x >= 0.0 and nu >= 0.0:
            return math.inf, 0.0, 0.0
        return math.nan, math.nan, math.nan
    if is_elementary(nu, x):
        lower, upper = bessel_polynomials(nu, x)
        return _ROOT_HALF_PI * upper, -nu * math.log(x), lower / upper
    # Both are real for a real order.
    return _recur(nu, x) if nu <= _LARGE_ORDER else _debye(nu, x)  # type: ignore[return-value]


@kernel
def k_ratio(nu: float, x: float) -> float:
    """Return K_(ν+1)(x) / K_ν(x)."""
    return scaled_k(abs(nu), x)[2] + (2 * nu / x if nu > 0.0 else 0.0)


@kernel
def log_k_and_dx(nu: float, x: float) -> tuple[float, float]:
    """Return log K_ν(x) and its derivative in x."""
    k, shift, ratio = scaled_k(abs(nu), x)
    return math.log(k) + (shift - x), -math.inf if x == 0.0 else -ratio - abs(nu) / x


@kernel
def log_k_dnu(nu: float, x: float) -> float:
    """Return the derivative of log K_ν(x) in ν, by a complex step, which cancels nothing."""
    if not (0.0 < x < math.inf and abs(nu) < math.inf):
        return 0.0 if x == math.inf else math.nan
    order = complex(abs(nu), _COMPLEX_STEP)
    k, shift, _ = _recur(order, x) if abs(nu) <= _LARGE_ORDER else _debye(order, x)
    return np.sign(nu) * (k.imag / k.real + shift.imag) / _COMPLEX_STEP
