"""How well risks put times in order, in O(n log n)."""

from typing import NamedTuple

import numpy as np

from pymc_epgig._runtime.jit import kernel
from pymc_epgig.families import Response


class Concordance(NamedTuple):
    """The share of pairs that are in order, and its slope in the log of each row's weight."""

    value: float
    influence: np.ndarray


def concordance(
    response: Response, risks: np.ndarray, factors: np.ndarray | float = 1.0
) -> Concordance:
    """Return the weighted share of comparable pairs that the risks put in order, or else NaN.

    A pair is an event and a row that is at risk then, in the same stratum, and survives it. It
    counts by the product of their weights and of the event's entry in ``factors``.
    """
    sets, weights, n = response.risk_sets, response.weights, len(risks)
    living = np.flatnonzero((sets.first < sets.end) & (weights > 0))
    dead = np.flatnonzero(response.events)
    # At each event time rows leave, then others enter, and then the events are compared with them.
    times = np.concatenate([sets.end[living], sets.first[living], sets.end[dead]])
    order = np.argsort(times, kind="stable")
    rows = np.concatenate([living, living, dead])[order]
    signs = np.repeat([-1, 1, 0], [len(living), len(living), len(dead)])[order]
    ranks = np.unique(risks, return_inverse=True)[1][rows]
    entering = signs * weights[rows]
    # With nobody at risk, the running sums hold only rounding error.
    dying = (weights * factors)[rows] * (signs == 0) * (signs.cumsum() > 0)

    pairs, agreeing = dying * entering.cumsum(), dying * _weight_below(ranks, entering, n)
    if not (total := pairs.sum()):
        return Concordance(np.nan, np.full(n, np.nan))
    value = agreeing.sum() / total
    # A survivor meets the events before it leaves, less those before it enters.
    surplus = _weight_below(n - 1 - ranks, dying, n) - value * dying.cumsum()
    influence = np.bincount(rows, agreeing - value * pairs - entering * surplus, n) / total
    return Concordance(float(value), influence)


@kernel
def _weight_below(ranks: np.ndarray, weights: np.ndarray, size: int) -> np.ndarray:
    """Return the weight of the earlier entries of lower rank than each, by a Fenwick tree."""
    tree, below = np.zeros(size + 1), np.zeros(len(ranks))
    for k in range(len(ranks)):
        # The mean of the weights below this rank and up to it counts ties a half.
        for node in range(ranks[k], ranks[k] + 2):
            while node:
                below[k] += tree[node] / 2
                node &= node - 1
        node = ranks[k] + 1
        while node < len(tree):
            tree[node] += weights[k]
            node += node & -node
    return below
