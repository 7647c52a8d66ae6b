"""A weighted sum of logarithms, in which terms of equal weight share one call of ``log``."""

import math

from pymc_epgig._runtime.jit import inner

#: A total, a product and a power, which stand for ``total + power * log(product)``.
type LogSum = tuple[float, float, float]
NO_LOGS = (0.0, 1.0, 0.0)


@inner(forceinline=True)
def add_log(logs: LogSum, weight: float, factor: float) -> LogSum:
    """Add ``weight * log(factor)``."""
    total, product, power = logs
    if weight == power and 1e-290 < product * factor < 1e290:
        return total, product * factor, power
    return sum_of(logs), factor, weight


@inner(forceinline=True)
def sum_of(logs: LogSum) -> float:
    """Return the sum."""
    return logs[0] + logs[2] * math.log(logs[1])
