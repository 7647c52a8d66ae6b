"""The exponential and the logarithm, for loops that fill vector registers.

LLVM cannot vectorise a loop that calls libm. These have no call and no branch, and are right to
a few units in the last place. One at a time they are no faster than ``math``'s.
"""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner

#: log 2 in two parts. A whole number of up to 2²⁰ times the first is exact.
_LOG_2, _LOG_2_REST = 0.6931471803691238, 1.9082149292705877e-10
#: Adding this rounds to a whole number, which the sum's last bits then hold.
_ROUNDER = 1.5 * 2.0**52
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, 0, -1))
_ATANH_SERIES = tuple(2 / k for k in range(21, 1, -2))

# Sums must not be reordered here, whatever the caller allows.
_exact = inner(fastmath={"contract"}, forceinline=True)


@_exact
def _power_of_two(k: int) -> float:
    return np.int64((k + 1023) << 52).view(np.float64)


@_exact
def _split_exp(x: float) -> tuple[int, float]:
    """Return k and f for which e^x is 2^k (1 + f), and f is small."""
    x = -750.0 if x < -750.0 else 710.0 if x > 710.0 else x
    rounded = x * (1 / math.log(2.0)) + _ROUNDER
    whole, series = rounded - _ROUNDER, 0.0
    rest = x - whole * _LOG_2 - whole * _LOG_2_REST
    for coefficient in _EXP_SERIES:
        series = series * rest + coefficient
    k = int(np.float64(rounded).view(np.int64) - np.float64(_ROUNDER).view(np.int64))
    return k, series * rest


@_exact
def exp(x: float) -> float:
    """Return e^x."""
    k, excess = _split_exp(x)
    # Two factors reach overflow and the subnormal numbers.
    return (1 + excess) * _power_of_two(k >> 1) * _power_of_two(k - (k >> 1))


@_exact
def expm1(x: float) -> float:
    """Return e^x - 1, for x up to 700."""
    k, excess = _split_exp(-700.0 if x < -700.0 else x)
    power = _power_of_two(k)
    return power * excess + (power - 1)


@_exact
def _log_of_sum(x: float, shift: float) -> float:
    # With 2^k the nearest power, the rest is 2 atanh(s), and |s| is below 0.172.
    k = (np.float64((x + shift) * math.sqrt(2.0)).view(np.int64) >> 52) - 1023
    power, series = _power_of_two(k), 0.0  # type: ignore[arg-type]
    s = (x + (shift - power)) / (x + (shift + power))
    for coefficient in _ATANH_SERIES:
        series = series * (s * s) + coefficient
    return k * _LOG_2 + (2 * s + (s * (s * s) * series + k * _LOG_2_REST))


@_exact
def log(x: float) -> float:
    """Return log x, for x from 10⁻³⁰⁷ to 10³⁰⁷."""
    return _log_of_sum(x, 0.0)


@_exact
def log1p(x: float) -> float:
    """Return log(1 + x), for x from 0 to 10³⁰⁷."""
    return _log_of_sum(x, 1.0)
