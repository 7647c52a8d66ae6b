"""The composite conditional likelihood of a Potts model, and its gradient.

The couplings are one packed vector: the blocks of the pairs i < j, one after another, each in
row-major order. The gradient never forms the n x d indicator matrix. A variable with few
neighbours is handled once for each *pattern* of its neighbours' levels. The others are handled
row by row, eight at a time, through a trie of the data.
"""

from math import exp, log, sqrt
from typing import NamedTuple

import numpy as np

from pymc_epgig._runtime.jit import inner, kernel
from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.potts.lanes import LANES, add, load, multiply, store
from pymc_epgig.potts.patterns import Trie, build_trie, count_levels, refine

#: The most memory that the counts by pattern may take, in bytes.
_PATTERN_BYTES = 2**28


class Layout(NamedTuple):
    """Where each variable's levels and each pair's couplings lie."""

    #: The first level of each variable among all d, and then d.
    offsets: np.ndarray
    #: The two variables of each block.
    pairs: np.ndarray
    #: The start of each block in the packed vector, and then that vector's length.
    bounds: np.ndarray
    #: d by d: the packed position of a coupling, or -1 where there is none.
    slot: np.ndarray


class Likelihood(NamedTuple):
    """A weighted sample, its sufficient statistics, and the patterns of the latest graph."""

    layout: Layout
    trie: Trie
    #: Variables by rows: the level within its variable.
    codes: np.ndarray
    #: Rows by variables: the level among all d.
    levels: np.ndarray
    #: The weights of the rows, which sum to 1.
    weights: np.ndarray
    #: The frequency of each level, and (packed) of each two levels together.
    single: np.ndarray
    joint: np.ndarray
    #: The variables in order of size, so that those handled together are alike.
    by_size: np.ndarray
    #: The graph for which the patterns below were found.
    linked: np.ndarray
    #: For each variable: how many patterns it has (0 if too many), a row that shows each, and
    #: the frequency of each together with each level.
    n_patterns: np.ndarray
    examples: np.ndarray
    counts: np.ndarray


def working_bytes(sizes: np.ndarray) -> float:
    """Return the memory of one fit: about twelve packed vectors, and some numbers for each pair."""
    return 48.0 * float(sizes.sum()) ** 2 + 64.0 * len(sizes) ** 2


def build_layout(sizes: np.ndarray) -> Layout:
    """Lay out the couplings of variables with the given numbers of levels."""
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    d = int(offsets[-1])
    require_memory(
        working_bytes(sizes),
        f"A Potts model of {len(sizes):,} variables with {d:,} levels in all",
        "Use fewer variables, or merge rare levels.",
    )
    # A constant variable gets no couplings: they would be fields in disguise.
    pairs = np.argwhere(np.triu(np.outer(sizes > 1, sizes > 1), 1)).copy()
    bounds = np.concatenate([[0], np.cumsum(sizes[pairs].prod(axis=1))])
    slot = np.full((d, d), -1, np.int32 if bounds[-1] < 2**31 else np.int64)
    _fill_slots(offsets, pairs, slot)
    return Layout(offsets, pairs, bounds, slot)


@kernel
def _fill_slots(offsets: np.ndarray, pairs: np.ndarray, slot: np.ndarray) -> None:
    k = 0
    for e in range(len(pairs)):
        i, j = pairs[e, 0], pairs[e, 1]
        for a in range(offsets[i], offsets[i + 1]):
            for b in range(offsets[j], offsets[j + 1]):
                slot[a, b] = slot[b, a] = k
                k += 1


def build_likelihood(layout: Layout, codes: np.ndarray, weights: np.ndarray) -> Likelihood:
    """Prepare the likelihood of ``codes`` (variables by rows). One thread at a time may use it."""
    (p, n), offsets = codes.shape, layout.offsets
    d, sizes = offsets[-1], np.diff(offsets)
    codes, weights = np.ascontiguousarray(codes), weights / weights.sum()
    levels = np.ascontiguousarray(codes.T + offsets[:-1], dtype=np.uint32)
    single, joint = np.empty((1, d)), np.zeros(layout.bounds[-1])
    count_levels(np.zeros(n, np.int64), weights, levels, single)
    _count_pairs(layout, codes, weights, joint)
    trie = build_trie(codes, offsets)
    # With more patterns than this, going row by row is faster.
    capacity = max(1, min(trie.leaves.size // d, _PATTERN_BYTES // (8 * p * d)))
    counts = np.empty((p, capacity, d))
    counts[:, 0] = single
    return Likelihood(
        layout,
        trie,
        codes,
        levels,
        weights,
        single[0],
        joint,
        by_size=np.argsort(sizes, kind="stable"),
        linked=np.zeros((p, p), bool),
        n_patterns=np.ones(p, np.int64),
        examples=np.zeros((p, capacity), np.int64),
        counts=counts,
    )


@kernel
def _count_pairs(layout: Layout, codes: np.ndarray, weights: np.ndarray, joint: np.ndarray) -> None:
    offsets, pairs, bounds, _ = layout
    for e in range(len(pairs)):
        i, j, start = pairs[e, 0], pairs[e, 1], bounds[e]
        width = offsets[j + 1] - offsets[j]
        for row in range(len(weights)):
            joint[np.uint64(start + codes[i, row] * width + codes[j, row])] += weights[row]


def null_fields(data: Likelihood) -> np.ndarray:
    """Return the best fields for the empty graph, finite even for a level that a fold lacks."""
    return np.log(np.maximum(data.single, 1e-15))


@kernel
def evaluate(
    data: Likelihood,
    couplings: np.ndarray,
    fields: np.ndarray,
    gradient: np.ndarray,
    field_gradient: np.ndarray,
) -> float:
    """Return the loss, the mean over rows of -sum_j log P(x_j | rest), and fill in its gradient."""
    _follow_graph(data, couplings)
    # The loss is the mean log normaliser less terms that are linear in the parameters.
    joint, single, n_patterns = data.joint, data.single, data.n_patterns
    loss = -2.0 * np.dot(couplings, joint) - np.dot(fields, single)
    for k in range(len(gradient)):
        gradient[k] = -2.0 * joint[k]
    for a in range(len(single)):
        field_gradient[a] = -single[a]
    crowded, count = np.empty(len(n_patterns), np.int64), 0
    for j in data.by_size:
        if n_patterns[j] > 0:
            loss += _by_pattern(data, j, couplings, fields, gradient, field_gradient)
        else:
            crowded[count] = j
            count += 1
    for start in range(0, count, LANES):
        targets = crowded[start : min(start + LANES, count)]
        loss += _by_row(data, targets, couplings, fields, gradient, field_gradient)
    return loss


@inner(_nrt=True)
def _follow_graph(data: Likelihood, couplings: np.ndarray) -> None:
    """Find the patterns anew for each variable whose neighbours have changed."""
    offsets, pairs, bounds, _ = data.layout
    linked, n_patterns, codes = data.linked, data.n_patterns, data.codes
    p, n = codes.shape
    stale = np.zeros(p, np.bool_)
    for e in range(len(pairs)):
        active = False
        for k in range(bounds[e], bounds[e + 1]):
            if couplings[np.uint64(k)] != 0.0:
                active = True
                break
        i, j = pairs[e, 0], pairs[e, 1]
        if active != linked[i, j]:
            linked[i, j] = linked[j, i] = active
            # One more neighbour cannot rescue a variable that has too many patterns.
            for end in i, j:
                if n_patterns[end] > 0 or not active:
                    stale[end] = True
    for j in range(p):
        if not stale[j]:
            continue
        limit = max(1, min(data.counts.shape[1], n // (2 * (offsets[j + 1] - offsets[j]))))
        pattern, first = np.zeros(n, np.int64), np.zeros(n, np.int64)
        # A literal 1 would make numba compile a second version of refine.
        count = min(limit, 1)
        for i in range(p):
            if linked[j, i] and count <= limit:
                count = refine(pattern, count, codes[i], offsets[i + 1] - offsets[i], first)
        n_patterns[j] = count if count <= limit else 0
        if count <= limit:
            for m in range(count):
                data.examples[j, m] = first[m]
            count_levels(pattern, data.weights, data.levels, data.counts[j, :count])


@inner(_nrt=True)
def _by_pattern(
    data: Likelihood,
    j: int,
    couplings: np.ndarray,
    fields: np.ndarray,
    gradient: np.ndarray,
    field_gradient: np.ndarray,
) -> float:
    """Return the mean log normaliser of variable j, and add its gradient."""
    offsets, slot, levels = data.layout.offsets, data.layout.slot, data.levels
    start, size = offsets[j], offsets[j + 1] - offsets[j]
    counts, examples = data.counts[j, : data.n_patterns[j]], data.examples[j]
    probability = np.empty((size, len(counts)))
    for b in range(size):
        for m in range(len(counts)):
            probability[b, m] = fields[start + b]
    linked = data.linked[j]
    for i in range(len(linked)):
        if linked[i]:
            for m in range(len(counts)):
                a = levels[examples[m], i]
                for b in range(size):
                    probability[b, m] += couplings[slot[a, start + b]]
    loss = 0.0
    for m in range(len(counts)):
        top, total, weight = -np.inf, 0.0, 0.0
        for b in range(size):
            top = max(top, probability[b, m])
        for b in range(size):
            probability[b, m] = exp(probability[b, m] - top)
            total += probability[b, m]
            weight += counts[m, start + b]
        for b in range(size):
            probability[b, m] /= total
            field_gradient[start + b] += weight * probability[b, m]
        loss += weight * (top + log(total))
    expected = np.dot(probability, counts)
    for b in range(size):
        own = np.uint64(start + b)
        for a in range(expected.shape[1]):
            if slot[own, a] >= 0:
                gradient[np.uint64(slot[own, a])] += expected[b, a]
    return loss


@inner(_nrt=True)
def _by_row(
    data: Likelihood,
    targets: np.ndarray,
    couplings: np.ndarray,
    fields: np.ndarray,
    gradient: np.ndarray,
    field_gradient: np.ndarray,
) -> float:
    """Return the mean log normalisers of up to eight variables, and add their gradient.

    Each variable has a lane. The odds of a level against the first are a product of one factor
    for each level in the row, so that no row needs an exponential.
    """
    offsets, slot = data.layout.offsets, data.layout.slot
    single, weights = data.single, data.weights
    odds, scale = _odds(data, targets, couplings, fields)

    # ``scale`` has the sum of the odds, and becomes what turns odds into weighted probabilities.
    loss = 0.0
    for row in range(len(weights)):
        normaliser = 1.0
        for lane in range(LANES):
            normaliser *= scale[row, lane]
            scale[row, lane] = weights[row] / scale[row, lane]
        loss += weights[row] * log(normaliser)

    # The first level gets all the probability, less what the others are found to have.
    for j in targets:
        reference = slot[offsets[j]]
        loss += fields[offsets[j]]
        field_gradient[offsets[j]] += 1.0
        for a in range(len(single)):
            if reference[a] >= 0:
                loss += couplings[np.uint64(reference[a])] * single[a]
                gradient[np.uint64(reference[a])] += single[a]
    _add_later_levels(data, targets, odds, scale, gradient, field_gradient)
    return loss


@inner(_nrt=True)
def _odds(
    data: Likelihood, targets: np.ndarray, couplings: np.ndarray, fields: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the odds of each level after the first, by level, row and lane; and 1 plus their sum.

    Each level's factors are multiplied down the trie, and then across each row's leaves.
    """
    offsets, slot = data.layout.offsets, data.layout.slot
    parent, level, leaves, run_of = data.trie
    (n, runs), d = leaves.shape, len(data.single)
    largest = offsets[targets[-1] + 1] - offsets[targets[-1]]
    odds, scale = np.empty((largest, n, LANES)), np.ones((n, LANES))
    by_level, by_node = np.empty((d, LANES)), np.empty((len(parent), LANES))
    base = np.empty((1, LANES))
    # Only the runs that hold a neighbour affect the odds.
    near, n_near, linked = np.empty(runs, np.uint32), 0, data.linked
    for i in range(len(run_of)):
        for j in targets:
            if linked[j, i] and (n_near == 0 or near[n_near - 1] != run_of[i]):
                near[n_near] = run_of[i]
                n_near += 1

    for b in range(1, largest):
        by_level[:], base[:] = 1.0, 0.0
        for lane in range(len(targets)):
            first = offsets[targets[lane]]
            if first + b < offsets[targets[lane] + 1]:
                base[0, lane] = exp(fields[first + b] - fields[first])
                own, reference = slot[first + b], slot[first]
                for a in range(d):
                    if own[a] >= 0:
                        shift = couplings[np.uint64(own[a])] - couplings[np.uint64(reference[a])]
                        if shift != 0.0:
                            by_level[a, lane] = exp(shift)
        by_node[0, :] = 1.0
        for k in range(1, len(parent)):
            store(by_node, k, multiply(load(by_node, parent[k]), load(by_level, level[k])))
        out = odds[b]
        for row in range(n):
            product = load(base, 0)
            for k in range(n_near):
                product = multiply(product, load(by_node, leaves[row, near[k]]))
            store(out, row, product)
            store(scale, row, add(load(scale, row), product))
    return odds, scale


@inner(_nrt=True)
def _add_later_levels(
    data: Likelihood,
    targets: np.ndarray,
    odds: np.ndarray,
    scale: np.ndarray,
    gradient: np.ndarray,
    field_gradient: np.ndarray,
) -> None:
    """Add the gradient of the levels after the first, whose probabilities are ``odds * scale``.

    The probabilities are summed into the leaves, and then up the trie into the levels.
    """
    offsets, slot = data.layout.offsets, data.layout.slot
    parent, level, leaves, _ = data.trie
    (n, runs), d = leaves.shape, len(data.single)
    by_level, by_node = np.empty((d, LANES)), np.empty((len(parent), LANES))
    for b in range(1, len(odds)):
        by_level[:], by_node[:], out = 0.0, 0.0, odds[b]
        for row in range(n):
            share = multiply(load(out, row), load(scale, row))
            for run in range(runs):
                leaf = leaves[row, run]
                store(by_node, leaf, add(load(by_node, leaf), share))
        for k in range(len(parent) - 1, 0, -1):
            share = load(by_node, k)
            store(by_node, parent[k], add(load(by_node, parent[k]), share))
            store(by_level, level[k], add(load(by_level, level[k]), share))
        for lane in range(len(targets)):
            first = offsets[targets[lane]]
            if first + b < offsets[targets[lane] + 1]:
                field_gradient[first + b] += by_node[0, lane] / runs
                field_gradient[first] -= by_node[0, lane] / runs
                own, reference = slot[first + b], slot[first]
                for a in range(d):
                    if own[a] >= 0:
                        gradient[np.uint64(own[a])] += by_level[a, lane]
                        gradient[np.uint64(reference[a])] -= by_level[a, lane]


@kernel
def block_norms(packed: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return the Frobenius norm of each block of a packed vector."""
    norms = np.empty(len(bounds) - 1)
    for e in range(len(norms)):
        total = 0.0
        for k in range(np.uint64(bounds[e]), np.uint64(bounds[e + 1])):
            total += packed[k] * packed[k]
        norms[e] = sqrt(total)
    return norms
