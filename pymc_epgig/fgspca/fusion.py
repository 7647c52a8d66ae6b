"""The penalty on differences between loadings, and its exact proximal map.

Each comes twice: on the complete graph, where sorting replaces the pairs, and on given edges.
"""

from typing import NamedTuple

import numpy as np

from pymc_epgig._runtime.jit import kernel


class Graph(NamedTuple):
    """An undirected graph as arcs in both directions, grouped by the node that they leave."""

    start: np.ndarray
    head: np.ndarray
    #: The position of the opposite arc.
    twin: np.ndarray


def build_graph(edges: np.ndarray, p: int) -> Graph:
    """Return the graph of p nodes with the given distinct edges."""
    tail, head = edges.T.ravel(), edges[:, ::-1].T.ravel()
    order = np.argsort(tail, kind="stable")
    twin = np.roll(order.argsort(), len(edges))[order]
    return Graph(np.searchsorted(tail[order], np.arange(p + 1)), head[order], twin)


@kernel
def gaps_sorted(b: np.ndarray, order: np.ndarray, tau: float, slope: np.ndarray) -> float:
    """Return Σ min(|b_i - b_l|, τ) over all pairs, given an ``order`` that sorts b.

    ``slope`` receives the slope of what truncation removes, Σ max(|b_i - b_l| - τ, 0).
    """
    p, total, window, low, high = len(b), 0.0, 0.0, 0, 0
    previous = b[order[0]]
    for i in range(p):
        value = b[order[i]]
        # The window is the sum of the gaps down to the values from ``low`` on.
        window += (i - low) * (value - previous)
        while value - b[order[low]] > tau:
            window -= value - b[order[low]]
            low += 1
        if low == i:
            window = 0.0
        while high < p and b[order[high]] - value <= tau:
            high += 1
        total += window + low * tau
        slope[order[i]], previous = low - (p - high), value
    return total


@kernel
def gaps_graph(b: np.ndarray, graph: Graph, tau: float, slope: np.ndarray) -> float:
    """Do as :func:`gaps_sorted`, over the edges of a graph."""
    start, head, _ = graph
    total = 0.0
    for i in range(len(b)):
        slope[i] = 0.0
        for arc in range(start[i], start[i + 1]):
            gap = b[i] - b[head[arc]]
            total += min(abs(gap), tau)
            slope[i] += (gap > tau) - (gap < -tau)
    return total / 2


@kernel
def fuse_sorted(z: np.ndarray, order: np.ndarray, weight: float) -> None:
    """Replace z by argmin ‖b - z‖²/2 + weight Σ|b_i - b_l| over all pairs; ``order`` sorts z.

    The minimiser keeps the order of z, and for a fixed order the penalty is linear. What is left
    is an isotonic regression, solved by pooling adjacent violators.
    """
    p, top = len(z), -1
    sums, sizes = np.empty(p), np.empty(p)
    for i in range(p):
        total, size = z[order[i]] - weight * (2 * i + 1 - p), 1.0
        while top >= 0 and sums[top] * size >= total * sizes[top]:
            total, size, top = total + sums[top], size + sizes[top], top - 1
        top += 1
        sums[top], sizes[top] = total, size
    i = 0
    for pool in range(top + 1):
        for _ in range(int(sizes[pool])):
            z[order[i]] = sums[pool] / sizes[pool]
            i += 1


@kernel
def fuse_graph(z: np.ndarray, graph: Graph, weight: float, flow: np.ndarray) -> None:
    """Do as :func:`fuse_sorted`, over the edges of a graph, by divide and conquer.

    A connected set of nodes ties at its mean if flows of at most ``weight`` along its edges can
    level it. If not, a maximum flow leaves saturated edges that split it into a higher and a
    lower part (Hochbaum 2001). ``flow`` holds a multiple of ``weight`` for each arc, and warm
    starts the next call.
    """
    start, head, twin = graph
    p = len(z)
    height = z / weight
    for i in range(p):
        for arc in range(start[i], start[i + 1]):
            height[i] -= flow[arc]
    slack = 1e-13 * (1.0 + np.abs(height).max())
    # Nodes share a part until a cut comes between them. Part -1 is finished.
    part, n_parts = np.zeros(p, np.int64), 0
    members, queue = np.empty(p, np.int64), np.empty(p, np.int64)
    depth, inlet = np.empty(p, np.int64), np.empty(p, np.int64)
    for root in range(p):
        while part[root] >= 0:
            # A breadth-first search makes a new part of all that the root reaches in its old one.
            old = part[root]
            n_parts += 1
            members[0], part[root] = root, n_parts
            size, done, mean = 1, 0, 0.0
            while done < size:
                i = members[done]
                done += 1
                mean += height[i]
                for arc in range(start[i], start[i + 1]):
                    j = head[arc]
                    if part[j] == old:
                        members[size], part[j], inlet[j] = j, n_parts, twin[arc]
                        size += 1
            mean /= size
            # One pass up a spanning tree does most of the levelling.
            for m in range(size - 1, 0, -1):
                i, arc = members[m], inlet[members[m]]
                amount = min(max(height[i] - mean, -1.0 - flow[arc]), 1.0 - flow[arc])
                flow[arc], flow[twin[arc]] = flow[arc] + amount, -(flow[arc] + amount)
                height[i] -= amount
                height[head[arc]] += amount
            reached = _drain(graph, members[:size], part, mean, slack, height, flow, depth, queue)
            # Either the part is level, or the nodes that cannot drain become a part of their own.
            n_parts += 1
            for i in members[:size]:
                if reached == 0 or reached == size:
                    part[i], z[i] = -1, weight * mean
                elif depth[i] < 0:
                    part[i] = n_parts


@kernel
def _drain(
    graph: Graph,
    members: np.ndarray,
    part: np.ndarray,
    mean: float,
    slack: float,
    height: np.ndarray,
    flow: np.ndarray,
    depth: np.ndarray,
    queue: np.ndarray,
) -> int:
    """Push what lies above the mean along shortest unsaturated paths to the nodes below it.

    Return how many nodes can still reach one of those. The others have a negative ``depth``.
    """
    start, head, twin = graph
    while True:
        # Search backwards from the nodes below the mean, and then push from the farthest inwards.
        reached = done = 0
        for i in members:
            depth[i] = -1
            if height[i] < mean - slack:
                depth[i], queue[reached], reached = 0, i, reached + 1
        while done < reached:
            i, done = queue[done], done + 1
            for arc in range(start[i], start[i + 1]):
                j = head[arc]
                if part[j] == part[i] and depth[j] < 0 and flow[twin[arc]] < 1.0 - slack:
                    depth[j], queue[reached], reached = depth[i] + 1, j, reached + 1
        moved = False
        for m in range(reached - 1, -1, -1):
            i = queue[m]
            for arc in range(start[i], start[i + 1]):
                if height[i] <= mean + slack or depth[i] == 0:
                    break
                j = head[arc]
                if part[j] == part[i] and depth[j] == depth[i] - 1 and flow[arc] < 1.0 - slack:
                    amount, moved = min(height[i] - mean, 1.0 - flow[arc]), True
                    flow[arc], flow[twin[arc]] = flow[arc] + amount, -(flow[arc] + amount)
                    height[i] -= amount
                    height[j] += amount
        if not moved:
            return reached
