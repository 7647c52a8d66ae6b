"""Which rows are at risk at which event times, as a list of additions that sums every risk set.

A running total would have to subtract the rows that enter late, and that cancels once hazard ratios
differ by many orders. So nothing is subtracted. The rows that are at risk from the start join a
running total from their stratum's last event time back. Each other row is added to the few nodes of
a segment tree that cover its times, and each node is then added to its two children.
"""

from typing import NamedTuple, Self

import numpy as np


class RiskSets(NamedTuple):
    """The distinct event times, numbered by stratum and then by time, and who is at risk at each.

    Weights play no part, so the events at a time may have no weight.

    Attributes
    ----------
    order : ndarray of int
        The rows by stratum and time, with the events of a time before its censored rows.
    first, end : ndarray of int
        A row is at risk at the times in ``range(first, end)``, and survives them. If it has an
        event, that is at the time ``end``.
    links : ndarray of shape (additions, 2)
        A node and the node to which it is added, in the order of the additions. The nodes are the
        rows, each time's dying rows, each time's survivors, and any inner nodes of the tree.
    n_times, n_nodes : int
    """

    order: np.ndarray = np.empty(0, dtype=np.int64)
    first: np.ndarray = np.empty(0, dtype=np.int64)
    end: np.ndarray = np.empty(0, dtype=np.int64)
    links: np.ndarray = np.empty((0, 2), dtype=np.uint32)
    n_times: int = 0
    n_nodes: int = 0

    @classmethod
    def of(
        cls, starts: np.ndarray, stops: np.ndarray, events: np.ndarray, strata: np.ndarray
    ) -> Self:
        """Index rows that are at risk over (start, stop]. ``starts`` may be empty."""
        dies = events == 1
        times = np.unique(stops[dies])
        # These keys sort by stratum and then by time.
        origins = strata * (len(times) + 1)
        exits = origins + times.searchsorted(stops, "right")
        keys = np.unique(exits[dies])
        first = opening = keys.searchsorted(origins, "right")
        if len(starts):
            first = keys.searchsorted(origins + times.searchsorted(starts, "right"), "right")
        end = keys.searchsorted(exits, "right") - dies

        n, m = len(stops), len(keys)
        dying, survivors = n, n + m
        dead = np.flatnonzero(dies)
        early = np.flatnonzero((first == opening) & (first < end))
        late = np.flatnonzero((first > opening) & (first < end))
        followed = np.flatnonzero(np.diff(keys // (len(times) + 1)) == 0)[::-1]
        links = [
            (dead, dying + end[dead]),
            (early, survivors + end[early] - 1),
            (survivors + followed + 1, survivors + followed),
        ]
        if len(late):
            # The tree's leaves, from m on, are the survivors' nodes.
            places = survivors + np.roll(np.arange(2 * m), m)
            ranges, nodes = cover(first[late], end[late], m)
            children = np.arange(2, 2 * m)
            links += [(late[ranges], places[nodes]), (places[children // 2], places[children])]
        pairs = np.ascontiguousarray(np.hstack(links).T, dtype=np.uint32)
        order = np.lexsort((~dies, stops, strata))
        return cls(order, first, end, pairs, m, n + (3 if len(late) else 2) * m)

    @property
    def nested(self) -> bool:
        """Whether no row joins its stratum's risk set after the first event."""
        return self.n_nodes == len(self.order) + 2 * self.n_times


def cover(first: np.ndarray, end: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return pairs of a range and a node of a segment tree, whose leaves make up each range once.

    The leaves are the nodes from ``size`` on, and the parent of node k is k // 2.

    Examples
    --------
    >>> cover(np.array([1]), np.array([4]), 4)
    (array([0, 0]), array([5, 3]))
    """
    ranges, low, high = np.arange(len(first)), first + size, end + size
    pairs = [(ranges[:0], low[:0])]
    while (left := low < high).any():
        ranges, low, high = ranges[left], low[left], high[left]
        for node, needed in (low, low % 2 == 1), (high - 1, high % 2 == 1):
            pairs.append((ranges[needed], node[needed]))
        low, high = (low + 1) // 2, high // 2
    ranges, nodes = np.hstack(pairs)
    return ranges, nodes
