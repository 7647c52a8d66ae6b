"""What the log partial likelihood owes to each row, which has no term of its own in it.

The notation is that of :mod:`~pymc_epgig.families.risk_sets`. The rows of a subject share no risk
set unless their times overlap, so their scores add up to the subject's.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_epgig._runtime.jit import inner, kernel
from pymc_epgig.families.response import Response
from pymc_epgig.families.risk_sets import (
    as_draws,
    count_steps,
    count_ties,
    sum_risks,
    tie_step,
    time_risks,
)

#: So many terms of the series for log(1 + x) are exact to rounding up to this x.
_TERMS, _SMALL = 12, 0.05
#: A run of event times ends where the log risk has risen this far above its least.
_RISE = 1.0


class _Times(NamedTuple):
    """What one draw gives at each event time.

    Attributes
    ----------
    counts, n_tied : ndarray
        W and d.
    units, survivors, dying : ndarray
        The log of a unit, and S and D in it.
    levels : ndarray
        The mean log denominator of the steps.
    runs : ndarray of int
        Where its run began. Within a run the denominators fall, or nearly so.
    floors : ndarray
        The log of the least denominator of the run so far.
    moments : ndarray of shape (times, _TERMS)
        For each power p, the run's weighted sum so far of (least / denominator)^p.
    """

    counts: np.ndarray
    n_tied: np.ndarray
    units: np.ndarray
    survivors: np.ndarray
    dying: np.ndarray
    levels: np.ndarray
    runs: np.ndarray
    floors: np.ndarray
    moments: np.ndarray


def leave_one_out(response: Response, efron: bool, predictor: np.ndarray) -> np.ndarray:
    """Return what the log partial likelihood would lose without each row.

    A matched set is left out whole. Its rows get terms that add up to its own partial likelihood.
    """
    gains = _gains_of(response, efron, predictor, -response.weights, response.in_own_stratum)
    return np.negative(gains, out=gains)


def add_one(response: Response, efron: bool, predictor: np.ndarray) -> np.ndarray:
    """Return what the log partial likelihood would gain from one more row like each."""
    ones = np.ones(len(response.weights))
    return _gains_of(response, efron, predictor, ones, ones == 0)


def _gains_of(
    response: Response, efron: bool, predictor: np.ndarray, changes: np.ndarray, whole: np.ndarray
) -> np.ndarray:
    draws = as_draws(response, predictor)
    return _gains(response.for_kernels(), efron, draws, changes, whole).reshape(predictor.shape)


@kernel
def _gains(
    response: Response, efron: bool, predictors: np.ndarray, changes: np.ndarray, whole: np.ndarray
) -> np.ndarray:
    """Return the gain from a change in each row's weight, or in its stratum's if ``whole``."""
    sets, m = response.risk_sets, response.risk_sets.n_times
    out, nodes, work = np.zeros(predictors.shape), np.empty(sets.n_nodes), np.empty((5, m))
    counts, n_tied = count_ties(response, efron)
    runs, moments = np.empty(m, np.int64), np.empty((m, _TERMS))
    at = _Times(counts, n_tied, work[0], work[1], work[2], work[3], runs, work[4], moments)
    for draw in range(len(predictors)):
        _describe_times(response, predictors[draw], nodes, at)
        for i in range(len(changes)):
            linear, change, t = predictors[draw, i] + response.offset[i], changes[i], sets.end[i]
            if not change:
                continue
            if not whole[i]:
                out[draw, i] = _gain_in_survival(at, sets.first[i], t, linear, change)
            if response.events[i] and whole[i]:
                out[draw, i] = change * (linear - at.levels[t])
            elif response.events[i]:
                more = change / response.unit_weight if response.unit_weight else np.sign(change)
                tied = np.rint(n_tied[t] + more) if efron and counts[t] else 1.0
                out[draw, i] += _gain_at(at, t, linear, change, True, max(tied, 1.0))
    return out


@inner
def _describe_times(
    response: Response, predictor: np.ndarray, nodes: np.ndarray, at: _Times
) -> None:
    peak, logs = sum_risks(response, predictor, nodes)
    floor, run, moments = math.inf, 0, at.moments
    for t in range(len(at.runs)):
        unit, survivors, dying = time_risks(response, nodes, t, logs)
        at.units[t], at.survivors[t], at.dying[t] = peak + unit, survivors, dying
        count, n_tied, fall = at.counts[t], at.n_tied[t], 1.0
        least, at.levels[t] = survivors + dying / n_tied, 0.0
        if count:
            at.levels[t] = lowest = at.units[t] + math.log(least)
            if n_tied > 1:
                at.levels[t] = at.units[t] + _mean_log(survivors, dying, n_tied)
            if lowest > floor + _RISE:
                floor, run = math.inf, t
            if lowest < floor:
                floor, fall = lowest, math.exp(lowest - floor)
            else:
                least *= math.exp(floor - lowest)
        at.floors[t], at.runs[t], power = floor, run, 1.0
        for p in range(_TERMS):
            power *= fall
            moments[t, p] = power * moments[t - 1, p] if t > run else 0.0
        for k in range(count_steps(n_tied) if count else 0):
            rank, number = tie_step(k, n_tied)
            ratio, term = least / (survivors + rank * dying / n_tied), number * count / n_tied
            for p in range(_TERMS):
                term *= ratio
                moments[t, p] += term


@inner
def _gain_in_survival(at: _Times, first: int, end: int, linear: float, change: float) -> float:
    """Return the gain over the times that a row survives.

    It is a small part of all but a few risk sets, and a series gives a whole run of those at once.
    """
    gain, t = 0.0, end - 1
    while t >= first:
        share = change * math.exp(min(linear - at.floors[t], 700.0))
        if abs(share) < _SMALL:
            gain -= _sum_series(at.moments, t, share)
            if first > at.runs[t]:
                share = change * math.exp(linear - at.floors[first - 1])
                gain += _sum_series(at.moments, first - 1, share)
            t = at.runs[t]
        elif at.counts[t]:
            gain += _gain_at(at, t, linear, change, False, at.n_tied[t])
        t -= 1
    return gain


@inner(forceinline=True)
def _sum_series(moments: np.ndarray, t: int, share: float) -> float:
    """Return a run's weighted sum of log(1 + share × least / denominator)."""
    total = 0.0
    for p in range(_TERMS, 0, -1):
        total = share * (moments[t, p - 1] * (1 / p) - total)
    return total


@inner
def _gain_at(at: _Times, t: int, linear: float, change: float, dies: bool, n_tied: float) -> float:
    """Return the gain at one event time, where d becomes ``n_tied``."""
    unit, survivors, dying, count = at.units[t], at.survivors[t], at.dying[t], at.counts[t]
    if linear > unit or survivors + dying == 0:
        shrink = math.exp(min(unit - linear, 0.0))
        unit, survivors, dying, risk = linear, shrink * survivors, shrink * dying, change
    else:
        risk = change * math.exp(linear - unit)
    # If a row is all but the whole risk, what is left without it is known only to this share.
    if dies:
        dying, count = max(dying + risk, 1e-16 * dying), count + change
    else:
        survivors = max(survivors + risk, 1e-16 * survivors)
    gain = at.counts[t] * (at.levels[t] - unit) + dies * change * (linear - unit)
    if count > 1e-14 * at.counts[t]:
        gain -= count * _mean_log(survivors, dying, n_tied)
    return gain


@inner(forceinline=True)
def _mean_log(survivors: float, dying: float, n_tied: float) -> float:
    """Return the mean of log(S + D j / d) over the steps, at a cost that does not grow with d."""
    if n_tied == 1 or dying <= 1e-17 * survivors:
        return math.log(survivors + dying + 1e-320)
    stride = dying / n_tied
    if survivors < 1000 * stride:
        ahead = survivors / stride + 1
        return math.log(stride) + (math.lgamma(ahead + n_tied) - math.lgamma(ahead)) / n_tied
    # The gamma functions would cancel here. This is the integral, with its first correction.
    low = survivors + stride / 2
    high, ratio = low + dying, dying / low
    return math.log(high) + math.log1p(ratio) / ratio - 1 + stride / low * stride / high / 24
