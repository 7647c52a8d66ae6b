"""Scalar kernels that draw GIG, inverse Gaussian and exponential power variates."""

import math
import sys

import numpy as np
from numpy.typing import NDArray

from pymc_epgig._runtime.jit import inner, kernel, shared
from pymc_epgig.special.elementary import exp
from pymc_epgig.special.normalizer import concentration, is_proper

_TINY, _HUGE = sys.float_info.min, sys.float_info.max
#: The shape of the workspace that :func:`fill_gig` needs for its best speed.
STRIPS = 512, 4


@inner(forceinline=True)
def _representable(draw: float) -> float:
    """Move a draw that underflowed or overflowed to the nearest positive, finite number."""
    return _TINY if draw < _TINY else _HUGE if draw > _HUGE else draw


@inner(forceinline=True)
def draw_inverse_gaussian(rng: np.random.Generator, mean: float, shape: float) -> float:
    """Draw an inverse Gaussian variate. An infinite mean gives the Lévy limit.

    This is the method of Michael, Schucany and Haas, with the smaller root of their quadratic
    written as the reciprocal of a sum, which cannot cancel.
    """
    half = abs(rng.standard_normal()) / (2 * math.sqrt(shape))
    root = 1 / (half + math.sqrt(half * half + 1 / mean))
    draw = root * root
    if rng.random() * (1 + draw / mean) > 1.0:
        draw = (mean / root) * (mean / root)
    return _representable(draw)


@inner
def _log_gig_fall(u: float, nu: float, root: float) -> tuple[float, float]:
    """Return how far the log density of log η lies below its peak, at a distance u, and its slope.

    For γ = ν ≥ 0 that is ν (e^u - 1 - u) + (2 root sinh(u/2))². With h = √(ν² + αβ), the peak
    is at η = (h + ν)/α and ``root`` is √((h - ν)/2), in which form it does not underflow.
    """
    if abs(u) < 1e-3:
        excess = u * u * (1 / 2 + u * (1 / 6 + u * (1 / 24 + u / 120)))
        growth = u + excess
        sinh, cosh = root * u * (1 + u * u / 24), root * (2 + u * u / 4)
    else:
        half = math.exp(u / 2)
        growth = min(half * half - 1, _HUGE)
        excess = growth - u
        up, down = root * half, root / half if root else 0.0
        sinh, cosh = up - down, up + down
    return nu * excess + sinh * sinh, nu * growth + sinh * cosh


@inner
def _outline(nu: float, x: float, rate: float) -> tuple[float, float, float, float]:
    """Return ``root``, √η at the peak, and how far to its left and right the fall is about 1."""
    h = math.hypot(nu, x)
    root = x / math.sqrt(2 * (h + nu))
    right = math.log1p(math.sqrt(2 / h) + 1 / max(h, _TINY))
    left = min(right + 1 / nu, 2 * math.log1p(0.6 / max(root, _TINY)))
    return root, math.sqrt(h + nu) / math.sqrt(rate), left, right


@inner
def _draw_by_rejection(rng: np.random.Generator, nu: float, x: float, rate: float) -> float:
    """Draw GIG(ν, x²/rate, rate) for ν ≥ 0 and x > 0.

    The density of log η is log-concave, so, as in Devroye (2014), a flat top and two tangents
    bound it. They touch where it has fallen by about 1; any other points would be valid too.
    """
    root, peak, left, right = _outline(nu, x, rate)
    right_fall, right_slope = _log_gig_fall(right, nu, root)
    left_fall, left_slope = _log_gig_fall(-left, nu, root)
    right_scale, left_scale = 1 / right_slope, -1 / left_slope
    start, stop = left_fall * left_scale - left, right - right_fall * right_scale
    while True:
        u = start + rng.random() * (stop - start + right_scale + left_scale)
        hat = 0.0
        if u > stop:
            hat = rng.standard_exponential()
            u = stop + hat * right_scale if u < stop + right_scale else start - hat * left_scale
        if _log_gig_fall(u, nu, root)[0] <= hat + rng.standard_exponential():
            half = math.exp(u / 2) * peak
            return half * half


@inner(forceinline=True)
def _draw_quarters(rng: np.random.Generator, nu: float, x: float) -> float:
    """Draw GIG(ν, x², 1) for ν = 1/4 or 3/4: the default prior's orders, and so a hot path."""
    while nu == 0.25 and x < 1.0:
        # At x = 0, (η / 2)^(1/4) has the density exp(-y⁴), which a half-normal bounds closely.
        square = 0.5 * rng.standard_normal() ** 2
        fourth = square * square
        if (square - 0.5) ** 2 + 0.25 * x * x / fourth < rng.standard_exponential():
            return 2 * fourth
    # The proposal has ν = 1/2 and one rate a little lower. The ratio to it is (t e^(1 - t))^(1/4).
    peak = x + 2 * nu
    other, rate = (x * x, 1 - 0.5 / peak) if nu > 0.5 else (x * x - 0.5 * peak, 1.0)
    while True:
        draw = 1 / draw_inverse_gaussian(rng, math.sqrt(rate / other), rate)
        t = draw / peak if nu > 0.5 else peak / draw
        bound = 4 * rng.standard_exponential()
        # The first test is a squeeze, which spares the logarithm.
        if t + 1 / t - 2 < bound or t - 1 - math.log(t) < bound:
            return draw


@shared
def draw_gig(rng: np.random.Generator, gamma: float, beta: float, alpha: float) -> float:
    """Draw a GIG variate, which is positive and finite, or NaN if the density is improper."""
    if not is_proper(gamma, beta, alpha):
        return math.nan
    # 1/η is GIG(-γ, α, β), so only γ ≥ 0 needs a method.
    nu = abs(gamma)
    other, rate = (beta, alpha) if gamma >= 0.0 else (alpha, beta)
    if nu == 0.5:
        draw = draw_inverse_gaussian(rng, math.sqrt(rate) / math.sqrt(other), rate)
        return _representable(1 / draw) if gamma > 0.0 else draw
    x = concentration(beta, alpha)
    if x == 0.0:
        draw = 2 * rng.standard_gamma(nu) / rate
    elif abs(nu - 0.5) == 0.25 and x < 1e100:
        draw = _draw_quarters(rng, nu, x) / rate
    elif nu == 1.5:
        # The Laplace transform factors into an inverse Gaussian's and that of a chi-squared
        # variate with 3 degrees of freedom, with probability 1/(1 + x), or else with 2.
        chi2 = 2 * rng.standard_exponential()
        if rng.random() * (1 + x) < 1.0:
            chi2 += rng.standard_normal() ** 2
        draw = chi2 / rate + draw_inverse_gaussian(rng, x / rate, other)
    else:
        draw = _draw_by_rejection(rng, nu, x, rate)
    return _representable(draw if gamma >= 0.0 else 1 / draw)


@kernel(_nrt=False)
def fill_gig(
    rng: np.random.Generator,
    gamma: float,
    beta: float,
    alpha: float,
    out: NDArray[np.float64],
    strips: NDArray[np.float64],
) -> None:
    """Fill a vector with draws from one GIG. ``strips`` is a workspace with rows of four numbers.

    Rectangles of equal area cover the density of log η (Ahrens's method). Nearly every point lies
    below the lower end of its rectangle's arc, and is accepted unseen.
    """
    nu, x, count = abs(gamma), concentration(beta, alpha), 0
    root, peak, left, right = _outline(nu, x, alpha if gamma >= 0 else beta)
    # If log η is flat, or all but a point, the rectangles would be too many.
    covered = len(out) >= 40 and is_proper(gamma, beta, alpha) and 1e-2 <= math.hypot(nu, x) < 1e100
    area = (left + right) / min(2 * math.sqrt(len(out)), 0.5 * len(strips))
    for side in 1.0, -1.0:
        start, height = 0.0, 1.0
        while covered and height > 1e-30:
            width, row = side * area / height, strips[count]
            end_height = math.exp(-_log_gig_fall(start + width, nu, root)[0])
            row[0], row[1], row[2], row[3] = start, width, height, end_height
            start, height, count = start + width, end_height, count + 1
            covered = count < len(strips)
    if not covered:
        for i in range(len(out)):
            out[i] = draw_gig(rng, gamma, beta, alpha)
        return
    for i in range(len(out)):
        while True:
            position = rng.random() * count
            row = strips[int(position)]
            out[i], level = row[0] + row[1] * rng.random(), row[2] * (position - int(position))
            if level < row[3] or level < math.exp(-_log_gig_fall(out[i], nu, root)[0]):
                break
    # In a loop of their own, the exponentials are vectorised.
    for i in range(len(out)):
        half = exp(out[i] / 2) * peak
        out[i] = _representable(half * half if gamma >= 0.0 else 1 / (half * half))


@inner
def draw_exponential_power(rng: np.random.Generator, q: float, eta: float) -> float:
    """Draw a variate with density proportional to exp(-|b|^q / (2η))."""
    if q == 2.0:
        return math.sqrt(eta) * rng.standard_normal()
    uniform = 2 * rng.random() - 1
    if q == 1.0:
        return math.copysign(2 * eta * rng.standard_exponential(), uniform)
    # A uniform times a power of Gamma(1 + 1/q): Gamma(1/q) itself underflows for large q.
    return uniform * (2 * eta * rng.standard_gamma(1 + 1 / q)) ** (1 / q)
