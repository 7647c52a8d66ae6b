"""What follows a Cox fit: Breslow's baseline hazard, and Harrell's concordance."""

from typing import NamedTuple, Self

import numpy as np

from pymc_epgig._jit import kernel
from pymc_epgig.data.memory import require_memory
from pymc_epgig.families import Response
from pymc_epgig.families.cox import follow_up, log_jumps, unknown


class Baseline(NamedTuple):
    """The times of events, the log of the hazard accumulated by each, and the end of follow-up."""

    times: np.ndarray
    log_hazard: np.ndarray
    end: float

    @classmethod
    def of(cls, response: Response, predictor: np.ndarray) -> Self:
        """Estimate the hazard of a row whose linear predictor is 0."""
        times, jumps = log_jumps(response, predictor)
        return cls(times, np.logaddexp.accumulate(jumps), follow_up(response))

    def survival(self, linear: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the probability that each row outlives each time."""
        what = f"Survival curves of {len(linear):,} rows at {len(times):,} times"
        require_memory(24 * len(linear) * len(times), what, "Ask for fewer at once.")
        logs = np.append(-np.inf, self.log_hazard)[self.times.searchsorted(times, "right")]
        logs += unknown(times, self.end)
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(linear[:, None] + logs))


def concordance(response: Response, risks: np.ndarray) -> float:
    """Return the weighted share of comparable pairs that the risks put in order, in O(n log n)."""
    # A row censored at the time of an event outlived it.
    order = np.lexsort((response.events, -response.y))
    ranks = np.unique(risks, return_inverse=True)[1]
    times, events, weights = response.y[order], response.events[order], response.weights[order]
    return _concordance(times, events, weights, ranks[order])


@kernel
def _concordance(
    times: np.ndarray, events: np.ndarray, weights: np.ndarray, ranks: np.ndarray
) -> float:
    """Go back in time, with the weights of the later rows in a Fenwick tree over their ranks."""
    tree = np.zeros(len(ranks) + 1)
    agreeing = pairs = later = 0.0
    added = 0
    for i in range(len(times)):
        if not events[i]:
            continue
        while times[added] > times[i] or not events[added]:
            node = ranks[added] + 1
            while node < len(tree):
                tree[node] += weights[added]
                node += node & -node
            later, added = later + weights[added], added + 1
        pairs += weights[i] * later
        # The mean of the weights below this rank and up to it counts ties a half.
        for node in range(ranks[i], ranks[i] + 2):
            while node:
                agreeing += weights[i] * tree[node] / 2
                node &= node - 1
    return agreeing / pairs if pairs else np.nan
