"""Rank-normalised split R-hat and bulk ESS (Vehtari et al. 2021), for thousands of variables.

These are ArviZ's statistics, and are tested against it. ArviZ needs longer for the coefficients of
a wide model than the sampler needs to draw them, which would make it too slow as a stopping rule.
"""

import math

import numpy as np
from scipy.special import ndtri

from pymc_epgig._runtime.jit import inner, kernel, vectorized


def diagnose(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return R-hat and the bulk ESS of draws shaped (chain, draw, variable).

    Both are NaN for a constant variable, or with fewer than four draws.
    """
    chains, length, count = draws.shape
    half = length // 2
    result = np.full((2, count), np.nan)
    size = 2 * chains * half
    # The normal scores of all ranks, and of the half ranks that ties give.
    scores = ndtri((np.arange(2, 2 * size + 1) / 2 - 0.375) / (size + 0.25))
    if half < 2:
        return result[0], result[1]
    for start in range(0, count, 128):
        part = draws[:, :, start : start + 128]
        split = np.concatenate([part[:, :half], part[:, length - half :]]).reshape(size, -1)
        split = np.ascontiguousarray(split.T, dtype=np.float64)
        order = split.argsort()
        result[:, start : start + 128] = _diagnose(split, order, scores, 2 * chains)
    return result[0], result[1]


@kernel
def _diagnose(values: np.ndarray, order: np.ndarray, scores: np.ndarray, chains: int) -> np.ndarray:
    count, size = values.shape
    result = np.empty((2, count))
    z, ranked, folded = np.empty(size), np.empty(size), np.empty(size)
    outward = np.empty(size, dtype=order.dtype)
    for v in range(count):
        for i in range(size):
            ranked[i] = values[v, order[v, i]]
        # Walking out from the median sorts the folded values without a second sort.
        below, above = size // 2 - 1, size // 2
        median = 0.5 * (ranked[below] + ranked[above])
        for i in range(size):
            down = above == size or (below >= 0 and median - ranked[below] < ranked[above] - median)
            k = below if down else above
            outward[i], folded[i] = order[v, k], abs(ranked[k] - median)
            if down:
                below -= 1
            else:
                above += 1
        _normalise(folded, outward, scores, z)
        tail_within, tail_total = _centre(z, chains)
        _normalise(ranked, order[v], scores, z)
        within, total = _centre(z, chains)
        result[0, v] = math.sqrt(max(total / within, tail_total / tail_within))
        result[1, v] = size / _autocorrelation_time(z, chains, within, total)
        if not ranked[0] < ranked[-1]:
            result[0, v] = result[1, v] = np.nan
    return result


@inner
def _normalise(ranked: np.ndarray, order: np.ndarray, scores: np.ndarray, z: np.ndarray) -> None:
    first = 0
    for last in range(len(z)):
        if last + 1 == len(z) or ranked[last + 1] != ranked[first]:
            for i in range(first, last + 1):
                z[order[i]] = scores[first + last]
            first = last + 1


@vectorized(forceinline=False)
def _centre(z: np.ndarray, chains: int) -> tuple[float, float]:
    """Centre each chain, and return the variance within chains and the pooled variance."""
    n = len(z) // chains
    total = squares = within = 0.0
    for c in range(chains):
        chain, mean = z[c * n : (c + 1) * n], 0.0
        for i in range(n):
            mean += chain[i]
        mean /= n
        for i in range(n):
            chain[i] -= mean
            within += chain[i] * chain[i]
        total, squares = total + mean, squares + mean * mean
    between = (squares - total * total / chains) / (chains - 1)
    return within / (chains * (n - 1)), within / (chains * n) + between


@vectorized(forceinline=False)
def _correlation(z: np.ndarray, chains: int, within: float, total: float, lag: int) -> float:
    n, covariance = len(z) // chains, 0.0
    for c in range(chains):
        early, late = z[c * n : (c + 1) * n - lag], z[c * n + lag : (c + 1) * n]
        for i in range(len(early)):
            covariance += early[i] * late[i]
    return 1 - (within - covariance / len(z)) / total


@inner
def _autocorrelation_time(z: np.ndarray, chains: int, within: float, total: float) -> float:
    """Sum pairs of autocorrelations while they are positive and falling (Geyer 1992)."""
    even, odd = 1.0, _correlation(z, chains, within, total, 1)
    time, ceiling, lag = -1.0, math.inf, 2
    while lag < len(z) // chains - 2 and even + odd > 0:
        ceiling = min(ceiling, even + odd)
        time += 2 * ceiling
        even = _correlation(z, chains, within, total, lag)
        odd = _correlation(z, chains, within, total, lag + 1)
        lag += 2
    last = even if even > 0 or even + odd >= 0 else 0.0
    return max(time + last, 1 / math.log10(len(z)))
