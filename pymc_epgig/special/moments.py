"""The GIG normaliser together with its derivatives, which are moments of η.

∂ log Z is E[log η] in γ, -E[1/η]/2 in β and -E[η]/2 in α.
"""

import math

from numpy.typing import ArrayLike

from pymc_epgig._runtime.jit import inner, kernel
from pymc_epgig.special.bessel import LOG_2, is_elementary, log_k_dnu, scaled_k
from pymc_epgig.special.broadcasting import Floats, broadcast
from pymc_epgig.special.normalizer import (
    concentration,
    inverse_mean,
    log_scaled_from_bessel,
    log_scaled_normalizer,
)


@kernel
def tilted_normalizer(
    gamma: float, beta: float, alpha: float, t: float
) -> tuple[float, float, float]:
    """Return log Z(γ, β + t, α) + √(αβ), and E[1/η] and E[η] there, from one Bessel call.

    The added term is the same above and below the line of a density. It keeps the digits of
    that ratio when αβ is large.
    """
    total = beta + t
    if total == math.inf:
        return -math.inf, 0.0, math.inf
    if alpha == math.inf:
        return -math.inf, math.inf, 0.0
    # 1/η is GIG(-γ, α, β), so the two moments change places with the sign of γ.
    nu = abs(gamma)
    other, rate = (total, alpha) if gamma >= 0.0 else (alpha, total)
    x = concentration(total, alpha)
    if x == 0.0 or is_elementary(nu, x):
        value, lower = log_scaled_normalizer(gamma, total, alpha), inverse_mean(nu, other, rate)
    else:
        k, shift, ratio = scaled_k(nu, x)
        value, lower = log_scaled_from_bessel(k, shift, nu, x, rate), ratio * (x / other)
    upper = (2 * nu + (lower * other if other else 0.0)) / rate if rate else math.inf
    if x and t:
        value -= alpha * (t / (x + concentration(beta, alpha)))
    return (value, lower, upper) if gamma >= 0.0 else (value, upper, lower)


@inner
def _digamma(x: float) -> float:
    total = 0.0
    while x < 20.0:
        total -= 1 / x
        x += 1.0
    s = 1 / (x * x)
    series = s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s / 132))))
    return total + math.log(x) - 0.5 / x - series


@kernel
def log_mean(gamma: float, beta: float, alpha: float) -> float:
    """Return E[log η]. Where Z diverges or vanishes it has no slope, and the result is 0."""
    if beta == 0.0:
        return _digamma(gamma) + LOG_2 - math.log(alpha) if gamma > 0.0 else 0.0
    if beta == math.inf:
        return 0.0
    if alpha == 0.0:
        return math.log(beta) - LOG_2 - _digamma(-gamma) if gamma < 0.0 else 0.0
    return (math.log(beta) - math.log(alpha)) / 2 + log_k_dnu(gamma, concentration(beta, alpha))


@kernel
def _tilted_normalizer_loop(v: Floats) -> None:
    for i in range(v.shape[1]):
        v[4, i], v[5, i], v[6, i] = tilted_normalizer(v[0, i], v[1, i], v[2, i], v[3, i])


def tilted_normalizer_array(*arguments: ArrayLike) -> tuple[Floats, Floats, Floats]:
    """Broadcast :func:`tilted_normalizer`."""
    return broadcast(_tilted_normalizer_loop, *arguments, outputs=3)


@kernel
def _log_mean_loop(v: Floats) -> None:
    for i in range(v.shape[1]):
        v[3, i] = log_mean(v[0, i], v[1, i], v[2, i])


def log_mean_array(*arguments: ArrayLike) -> Floats:
    """Broadcast :func:`log_mean`."""
    return broadcast(_log_mean_loop, *arguments)
