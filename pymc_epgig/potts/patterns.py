"""Rows grouped by the levels that they take in a few columns."""

from typing import NamedTuple

import numpy as np

from pymc_epgig._runtime.jit import kernel


class Trie(NamedTuple):
    """The observed combinations of levels in short runs of adjacent columns.

    Node 0 is the root. Any other node is its parent's combination extended by one level, and
    comes after its parent. A sum or product over a row's p levels is then one over its few leaves.
    """

    parent: np.ndarray
    level: np.ndarray
    #: Rows by runs: the node that holds the row's combination in that run.
    leaves: np.ndarray
    #: The run of each column.
    run: np.ndarray


@kernel
def refine(pattern: np.ndarray, count: int, codes: np.ndarray, size: int, first: np.ndarray) -> int:
    """Split ``count`` patterns by a column of ``size`` levels, in place; return the new count.

    ``first`` receives the first row of each new pattern.
    """
    number = np.zeros(count * size, np.int64)
    count = 0
    for row in range(len(pattern)):
        key = pattern[row] * size + codes[row]
        if number[key] == 0:
            first[count] = row
            count += 1
            number[key] = count
        pattern[row] = number[key] - 1
    return count


def build_trie(codes: np.ndarray, offsets: np.ndarray) -> Trie:
    """Build the trie of ``codes``, which has one row for each variable."""
    n = codes.shape[1]
    # A node costs about as much as two rows do, and the nodes should stay in the cache.
    limit = min(n // 6, 64)
    parents, levels, leaves = [np.zeros(1, np.int64)], [np.zeros(1, np.int64)], []
    pattern, first = np.zeros(n, np.int64), np.empty(n, np.int64)
    node, count, total = np.zeros(n, np.int64), 1, 1
    run = []
    for j, size in enumerate(np.diff(offsets).tolist()):
        if j > 0 and count * size > limit:
            leaves.append(node)
            pattern[:], node, count = 0, np.zeros(n, np.int64), 1
        count = refine(pattern, count, codes[j], size, first)
        parents.append(node[first[:count]])
        levels.append(offsets[j] + codes[j, first[:count]])
        node = total + pattern
        total += count
        run.append(len(leaves))
    parts = np.concatenate(parents), np.concatenate(levels), np.column_stack([*leaves, node])
    return Trie(*(np.array(part, dtype=np.uint32) for part in (*parts, run)))


@kernel
def count_levels(
    pattern: np.ndarray, weights: np.ndarray, levels: np.ndarray, counts: np.ndarray
) -> None:
    """Fill ``counts`` with the weight of the rows that have each pattern and each level."""
    counts[:] = 0.0
    for row in range(len(pattern)):
        k, weight = np.uint64(pattern[row]), weights[row]
        for j in range(levels.shape[1]):
            counts[k, levels[row, j]] += weight
