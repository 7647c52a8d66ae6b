"""The one clock of the benchmarks. Peers' environments import it, so it needs only Python."""

import time
from collections.abc import Callable
from typing import Any


def timed(
    function: Callable[[], Any], budget: float = 0.0, clock: Callable[[], float] = time.process_time
) -> tuple[float, Any]:
    """Return the processor seconds of a call, and its result.

    The call is made up to five times while ``budget`` seconds last, and the least time counts.
    Work in other processes needs ``clock=time.perf_counter``.
    """
    times: list[float] = []
    while not times or (len(times) < 5 and sum(times) < budget):
        start = clock()
        result = function()
        times.append(clock() - start)
    return min(times), result
