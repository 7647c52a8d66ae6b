"""Pólya-Gamma variates, which turn a logistic likelihood into a Gaussian one."""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner
from pymc_epgig.special.variates import draw_inverse_gaussian

#: Where the two series for the density meet.
_JOIN = 0.64
#: The mass of the left envelope at z = 0.
_LEFT = 2 * math.erfc(1 / math.sqrt(2 * _JOIN))


@inner
def draw_polya_gamma(rng: np.random.Generator, b: float, z: float) -> float:
    """Draw exactly from PG(b, z), for any real b ≥ 0 and finite z, at a cost linear in b."""
    if b == 1.0:
        return _draw_unit(rng, z)
    if b == 0.0:
        return 0.0
    z = abs(z)
    # Each piece takes at most e proposals on average.
    count, total = 1 + int(b * math.log1p(math.exp(-z))), 0.0
    for _ in range(count):
        total += _draw_piece(rng, b / count, z)
    return total


@inner
def _draw_piece(rng: np.random.Generator, b: float, z: float) -> float:
    """Draw exactly, by rejection from the first term of the density's alternating series.

    That term is an inverse Gaussian density times (1 + exp(−z))^b. It is an envelope everywhere,
    because the inverse Gaussian variable is this one plus a compound Poisson one.
    """
    while True:
        x = b * b * draw_inverse_gaussian(rng, 2 / (b * z), 1.0)
        # By Chernoff's bound, less than exp(-50) of the mass lies out here.
        if x > 50 + 2 * b:
            continue
        uniform, total, term, n = rng.random(), 1.0, 1.0, 0
        while True:
            n += 1
            ratio = (b + (n - 1)) / n * (2 * n + b) / (b + (2 * n - 2))
            ratio *= math.exp(-2 * (2 * n - 1 + b) / x)
            term *= ratio
            total += -term if n % 2 else term
            # Once the terms fall, the partial sums bracket the density.
            if not ratio >= 1 and (uniform > total) == (n % 2 == 0):
                break
        if n % 2:
            return 0.25 * x


@inner
def _draw_unit(rng: np.random.Generator, z: float) -> float:
    """Draw from PG(1, z).

    This is Devroye's alternating-series method (Polson, Scott and Windle 2013), with an
    exponential envelope to the right of the join and an inverse Gaussian one to its left.
    """
    z = 0.5 * abs(z)
    rate = 0.125 * math.pi**2 + 0.5 * z * z
    # The masses of the two envelopes, both times exp(z) if z is large. The left one is then
    # not truncated: a draw beyond the join is rejected, which spares two error functions.
    tilted = z > 1 / _JOIN
    tilt, left = (z, 2.0) if tilted else (0.0, _LEFT)
    right = 0.5 * math.pi / rate * math.exp(tilt - rate * _JOIN)
    while True:
        if rng.random() * (left + right) < right:
            x = _JOIN + rng.standard_exponential() / rate
            decay = 0.5 * math.pi**2 * x
        else:
            x = draw_inverse_gaussian(rng, 1 / z, 1.0) if tilted else _draw_short_levy(rng)
            if x > _JOIN or (not tilted and rng.standard_exponential() < 0.5 * z * z * x):
                continue
            decay = 2 / x
        # Each term of the series over its first. The second is below 0.006.
        uniform, total, n = rng.random(), 1.0, 0
        while uniform > 0.994:
            n += 1
            term = (2 * n + 1) * math.exp(-decay * n * (n + 1))
            total += -term if n % 2 else term
            if (uniform <= total) == (n % 2 == 1):
                break
        if n % 2 == 1 or n == 0:
            return 0.25 * x


@inner
def _draw_short_levy(rng: np.random.Generator) -> float:
    """Draw 1 / N(0, 1)^2, given that it is below the join."""
    while True:
        step = rng.standard_exponential()
        if step * step * _JOIN <= 2 * rng.standard_exponential():
            return _JOIN / (1 + _JOIN * step) ** 2
