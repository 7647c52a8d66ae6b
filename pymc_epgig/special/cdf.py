"""Distribution functions and quantiles of the forms in :mod:`pymc_epgig.special.canonical`.

``side`` is 1 for the probability below x, and -1 for the probability above.
"""

import math

from numpy.typing import ArrayLike

from pymc_epgig._runtime.jit import inner, kernel
from pymc_epgig.special.bessel import LOG_2
from pymc_epgig.special.broadcasting import Floats, broadcast
from pymc_epgig.special.canonical import MIXED, POSITIVE, is_valid
from pymc_epgig.special.moments import tilted_normalizer
from pymc_epgig.special.tails import EDGE, Variable, log_density, log_mass, log_tail, tail_quantile

#: The arguments in which :func:`log_cdf_slope` differentiates.
X, Q, GAMMA, BETA, ALPHA = 0.0, 1.0, 2.0, 3.0, 4.0
_STEP = 2e-5


@inner
def as_variable(kind: float, q: float, gamma: float, beta: float, alpha: float) -> Variable:
    """Return |x|^q as a variable of :mod:`pymc_epgig.special.tails`."""
    return 1 / q if kind == MIXED else 0.0, gamma, beta, alpha


@kernel
def log_cdf(
    x: float, side: float, kind: float, q: float, gamma: float, beta: float, alpha: float
) -> float:
    """Return the log probability on one side of x, or NaN if the form is not valid."""
    if math.isnan(x) or not is_valid(q, gamma, beta, alpha):
        return math.nan
    positive = kind == POSITIVE
    s = math.log(max(x, 0.0)) if positive else q * math.log(abs(x))
    tail = log_tail(s, side < 0.0 or not positive, as_variable(kind, q, gamma, beta, alpha))
    if positive:
        return tail
    return tail - LOG_2 if side * x < 0.0 else math.log1p(-math.exp(tail) / 2)


@kernel
def log_cdf_slope(
    argument: float,
    x: float,
    side: float,
    kind: float,
    q: float,
    gamma: float,
    beta: float,
    alpha: float,
) -> float:
    """Return a derivative of :func:`log_cdf`: by central differences in q and γ, else exact."""
    if math.isnan(x) or not is_valid(q, gamma, beta, alpha):
        return math.nan
    if abs(x) == math.inf or (x <= 0.0 and kind == POSITIVE) or (x == 0.0 and argument != X):
        return 0.0
    if argument in (Q, GAMMA):
        # At a limit, γ must keep its sign.
        unit = 1.0 if beta and alpha else min(abs(gamma), 1.0)
        dq = _STEP * q if argument == Q else 0.0
        dg = _STEP * unit * math.sqrt(1 + abs(gamma)) if argument == GAMMA else 0.0
        above = log_cdf(x, side, kind, q + dq, gamma + dg, beta, alpha)
        below = log_cdf(x, side, kind, q - dq, gamma - dg, beta, alpha)
        return (above - below) / (2 * (dq + dg)) if below > -math.inf else 0.0
    value = log_cdf(x, side, kind, q, gamma, beta, alpha)
    if value == -math.inf:
        return 0.0
    if argument == X:
        variable = as_variable(kind, q, gamma, beta, alpha)
        s = q * math.log(abs(x)) if x else -EDGE
        density = log_density(s, variable)[0] - log_mass(variable) - s / q
        return side * math.exp(density - value) * (1.0 if kind == POSITIVE else q / 2)
    # Differentiating in β or α multiplies the density of η by 1/η or η, which shifts γ by one.
    _, inverse, mean = tilted_normalizer(gamma, beta, alpha, 0.0)
    shift, moment = (-1.0, inverse) if argument == BETA else (1.0, mean)
    if moment == math.inf:
        return math.copysign(moment, shift * side * x)
    return -moment / 2 * math.expm1(log_cdf(x, side, kind, q, gamma + shift, beta, alpha) - value)


@kernel
def quantile(p: float, kind: float, q: float, gamma: float, beta: float, alpha: float) -> float:
    """Return the x below which lies probability p, or NaN if p or the form is not valid."""
    if not (0.0 <= p <= 1.0 and is_valid(q, gamma, beta, alpha)):
        return math.nan
    positive = kind == POSITIVE
    tail = p if positive else 2 * min(p, 1 - p)
    size = math.exp(tail_quantile(tail, not positive, as_variable(kind, q, gamma, beta, alpha)) / q)
    return size if positive or p >= 0.5 else -size


@kernel
def _log_cdf_loop(v: Floats) -> None:
    for i in range(v.shape[1]):
        v[7, i] = log_cdf(v[0, i], v[1, i], v[2, i], v[3, i], v[4, i], v[5, i], v[6, i])


def log_cdf_array(*arguments: ArrayLike) -> Floats:
    """Broadcast :func:`log_cdf`."""
    return broadcast(_log_cdf_loop, *arguments)


@kernel
def _slope_loop(v: Floats) -> None:
    for i in range(v.shape[1]):
        form = v[3, i], v[4, i], v[5, i], v[6, i], v[7, i]
        v[8, i] = log_cdf_slope(v[0, i], v[1, i], v[2, i], *form)


def log_cdf_slope_array(*arguments: ArrayLike) -> Floats:
    """Broadcast :func:`log_cdf_slope`."""
    return broadcast(_slope_loop, *arguments)


@kernel
def _quantile_loop(v: Floats) -> None:
    for i in range(v.shape[1]):
        v[6, i] = quantile(v[0, i], v[1, i], v[2, i], v[3, i], v[4, i], v[5, i])


def quantile_array(*arguments: ArrayLike) -> Floats:
    """Broadcast :func:`quantile`."""
    return broadcast(_quantile_loop, *arguments)
