"""Tail probabilities and quantiles of s = log V, where V is GIG or a gamma mixture over it.

A *variable* is ``(k, gamma, beta, alpha)``. With η ~ GIG(γ, β, α), V is η itself if k = 0, and
otherwise Gamma(k) with scale 2η, which is how |b|^q is distributed for k = 1/q.

In both cases the density of s is log-concave. So a tail that runs away from the mode falls
steadily, and can be integrated relative to its first value, however small that is.
"""

import math

from numpy.polynomial.legendre import leggauss

from pymc_epgig._runtime.jit import inner, shared
from pymc_epgig.special.bessel import LOG_2
from pymc_epgig.special.fractions import lower_fraction, upper_gamma_fraction
from pymc_epgig.special.moments import tilted_normalizer
from pymc_epgig.special.normalizer import concentration

type Variable = tuple[float, float, float, float]

#: Beyond ±EDGE, e^s nears the limits of a float, and the log density continues as a line.
EDGE = 690.0
_NODES, _WEIGHTS = leggauss(16)
# The rule is exact to rounding on a panel this narrow, if the log density falls no further.
_SAFE_WIDTH, _SAFE_FALL = 2.0, 12.0
# The complement of a log probability above this would lose its digits.
_NEARLY_ALL = -1e-2
# Beyond this, continued fractions converge slowly and cancel.
_LARGE_SHAPE = 1e3


@inner
def log_mass(variable: Variable) -> float:
    """Return the term that :func:`log_density` leaves out, to be subtracted from it."""
    k, gamma, beta, alpha = variable
    mass = tilted_normalizer(gamma, beta, alpha, 0.0)[0]
    return mass + (k * LOG_2 + math.lgamma(k)) if k else mass


@inner
def log_density(s: float, variable: Variable) -> tuple[float, float]:
    """Return the log density of s, not normalised, and its slope."""
    k, gamma, beta, alpha = variable
    inside = min(max(s, -EDGE), EDGE)
    v = math.exp(inside)
    if k:
        value, inverse, _ = tilted_normalizer(gamma - k, beta, alpha, v)
        value, slope = value + k * inside, k - v * inverse / 2
    else:
        up, down = math.sqrt(alpha * v), math.sqrt(beta / v)
        value, slope = gamma * inside - (up - down) ** 2 / 2, gamma - (up - down) * (up + down) / 2
    return (value if s == inside else value + slope * (s - inside)), slope


@inner
def _integrate_outwards(s: float, top: float, slope: float, variable: Variable) -> float:
    """Integrate exp(log density - top) from s, where it is 1, away from the mode."""
    direction = -math.copysign(1.0, slope)
    tolerance = 1e-14 * (10 + abs(top) + variable[0] * abs(s))
    width = min(_SAFE_WIDTH, 8 / abs(slope))
    total, level = 0.0, 0.0
    # By concavity the tangent bounds what is left of the integral.
    while abs(s) < EDGE and math.exp(level) > 1e-17 * total * abs(slope):
        end = s + direction * width
        if end == s:
            break
        end_level, end_slope = log_density(end, variable)
        end_level -= top
        if level - end_level > _SAFE_FALL:
            width /= 2
            continue
        area = change = 0.0
        for i in range(_NODES.size):
            value, node_slope = log_density(s + (end - s) * (1 + _NODES[i]) / 2, variable)
            term = _WEIGHTS[i] * math.exp(value - top) * width / 2
            area += term
            change += term * node_slope * direction
        # A wide panel may hide a bend. The integral of the derivative is known, and reveals it.
        error = abs(change - (math.exp(end_level) - math.exp(level)))
        if width > _SAFE_WIDTH and error * width > tolerance * (total + area):
            width /= 2
            continue
        s, level, slope = end, end_level, end_slope
        total += area
        width *= 2
    return total + math.exp(level) / abs(slope)


@inner
def _area_at_limit(s: float, variable: Variable) -> tuple[float, bool]:
    """Return a tail over the density at s, and whether it is the upper one, if α or β is 0.

    V or 1/V is then gamma, or V is beta prime if it is a mixture.
    """
    k, gamma, beta, alpha = variable
    v, nu = math.exp(s), abs(gamma)
    if k:
        below, above = v / (beta + v), beta / (beta + v)
        upper = below * (k + nu + 2) > k + 1
        a, b, x = (nu, k, above) if upper else (k, nu, below)
        return lower_fraction(a, b * x, x), upper
    y = alpha * v / 2 if alpha else beta / v / 2
    upper = y >= nu + 1
    area = upper_gamma_fraction(nu, y) if upper else lower_fraction(nu, y, 0.0)
    return area, upper == (gamma > 0.0)


@inner
def _log_complement(log_p: float) -> float:
    return math.log1p(-math.exp(log_p)) if log_p < -LOG_2 else math.log(-math.expm1(log_p))


@shared
def log_tail(s: float, upper: bool, variable: Variable) -> float:
    """Return the log probability that log V is above s, or below it."""
    if abs(s) == math.inf:
        return -math.inf if upper == (s > 0) else 0.0
    k, gamma, beta, alpha = variable
    mass = log_mass(variable)
    if k == 1.0 and s < EDGE:
        # Exponential tails mix in closed form.
        result = tilted_normalizer(gamma, beta, alpha, math.exp(s))[0] + LOG_2 - mass
        if result < _NEARLY_ALL:
            return result if upper else _log_complement(result)
    top, slope = log_density(s, variable)
    # So far out, the tangent's integral is as good as the rounding of the density allows.
    far = top - mass < -1e8
    at_limit = alpha == 0.0 or (k == 0.0 and beta == 0.0)
    if at_limit and not far and abs(s) < EDGE and k + abs(gamma) < _LARGE_SHAPE:
        area, is_upper = _area_at_limit(s, variable)
        result = top - mass + math.log(area)
        if result < _NEARLY_ALL:
            return result if upper == is_upper else _log_complement(result)
    area = 1 / abs(slope) if far else _integrate_outwards(s, top, slope, variable)
    result = min(top - mass + math.log(area), 0.0)
    return result if upper == (slope < 0.0) else _log_complement(result)


@inner
def centre(variable: Variable) -> float:
    """Return the mode of s, or if V is a mixture, the sum of the modes of its two terms."""
    k, gamma, beta, alpha = variable
    total = math.hypot(gamma, concentration(beta, alpha)) + abs(gamma)
    above, below = (total, alpha) if gamma >= 0.0 else (beta, total)
    return math.log(above) - math.log(below) + (math.log(2 * k) if k else 0.0)


@inner
def tail_quantile(p: float, upper: bool, variable: Variable) -> float:
    """Return the s at which the upper or lower tail has probability p."""
    if p > 0.5:
        p, upper = 1 - p, not upper
    outwards = 1.0 if upper else -1.0
    if p == 0.0:
        return outwards * math.inf
    s, mass = centre(variable), log_mass(variable)
    low, high, reach = -math.inf, math.inf, 4.0
    for _ in range(200):
        # Newton's method on log(-log tail), which is nearly linear even in the steepest tail.
        tail = log_tail(s, upper, variable)
        excess = math.log(abs(tail / math.log(p)))
        step = outwards * excess * tail * math.exp(tail + mass - log_density(s, variable)[0])
        if abs(excess) < 1e-9:
            return s + step
        low, high = (low, s) if outwards * excess > 0.0 else (s, high)
        # Far out, the step's exponent is a difference of huge numbers, and so is noise.
        if low < s + step < high and abs(step) < reach and tail > -1e8:
            s += step
        elif high - low < math.inf:
            s = (low + high) / 2
        else:
            s -= math.copysign(reach, outwards * excess)
        if s in (low, high):
            break
        reach *= 2
    return s
