"""Every sum over the risk sets of right-censored times, and the baseline hazard that follows.

A row is at risk at every time up to its own, so the sets are nested and one pass from the latest
time back sums them all. Tied events share the whole set at their time, which is Breslow's rule. A
row's *risk* is its weight times its hazard ratio, exp(predictor + offset).
"""

import math
from typing import Any

import numpy as np

from pymc_epgig._runtime.jit import inner, kernel
from pymc_epgig.families.response import Response
from pymc_epgig.special.logs import NO_LOGS, add_log, sum_of

#: A time in a baseline that is kept without its rows is shared by so many, or is their mean.
POOLED = 5
#: Logarithms are cut off here, so that the product of two exponentials is finite.
GREATEST_LOG = 300.0
#: So many terms of the series for log(1 + x) are exact to rounding up to this x.
_TERMS, _SMALL = 12, 0.05


@inner
def partial_likelihood(response: Response, predictor: np.ndarray, shares: np.ndarray) -> float:
    """Return its log. Unless ``shares`` is empty, write each row's share of its own risk set."""
    times, weights, offset = response.y, response.weights, response.offset
    events, order = response.events, response.order
    # The total risk is kept relative to ``peak``, the greatest log hazard ratio so far.
    total, logs, risk, peak = 0.0, NO_LOGS, 0.0, -math.inf
    end = len(order)
    while end:
        start, highest = end, peak
        while start and times[order[start - 1]] == times[order[end - 1]]:
            start -= 1
            if weights[order[start]]:
                highest = max(highest, predictor[order[start]] + offset[order[start]])
        if highest > peak:
            risk, peak = risk * math.exp(peak - highest), highest
        n_events = 0.0
        for k in range(start, end):
            i, own = order[k], 0.0
            if weights[i]:
                linear = predictor[i] + offset[i] - peak
                own = weights[i] * math.exp(linear)
                risk += own
                n_events += weights[i] * events[i]
                total += weights[i] * events[i] * linear
            if len(shares):
                shares[i] = own
        if n_events:
            logs = add_log(logs, n_events, risk)
        if len(shares) and risk:
            for k in range(start, end):
                shares[order[k]] /= risk
        end = start
    return total - sum_of(logs)


@inner
def expect_events(response: Response, shares: np.ndarray) -> None:
    """Turn the shares from :func:`partial_likelihood` into the events that each row expects."""
    times, order = response.y, response.order
    # The cumulative hazard is kept in units of the risk that is left.
    hazard, end = 0.0, 0
    while end < len(order):
        start, left = end, 1.0
        while end < len(order) and times[order[end]] == times[order[start]]:
            hazard += response.weights[order[end]] * response.events[order[end]]
            end += 1
        for k in range(start, end):
            left -= shares[order[k]]
            shares[order[k]] *= hazard
        hazard *= max(left, 0.0)


def symbolic_terms(ops: Any, times: Any, predictor: Any, events: Any, weights: Any) -> Any:
    """Return tensors of the rows' terms in the log partial likelihood, and their expected events.

    ``ops`` is ``pymc.math``. Each event adds 1 to its term, which the expected events take back.
    """
    linear, order = predictor - predictor.max(), times.argsort()
    own, counts = weights * ops.exp(linear), weights * events
    first, end = (times[order].searchsorted(times, side) for side in ("left", "right"))
    risk = own[order][::-1].cumsum()[::-1][first] + 1e-300
    expected = own * (counts / risk)[order].cumsum()[end - 1]
    return counts * (linear - ops.log(risk) + 1), expected


def _log_risk(response: Response, predictor: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the log of the weighted sum of hazard ratios over the rows at risk at some times."""
    with np.errstate(divide="ignore"):
        logs = (predictor + response.offset + np.log(response.weights))[..., response.order[::-1]]
    later = len(response.y) - 1 - response.y[response.order].searchsorted(times)
    return np.logaddexp.accumulate(logs, axis=-1)[..., later]


def event_times(response: Response) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct times of events, and the weight of the events at each."""
    times, codes = np.unique(response.y, return_inverse=True)
    counts = np.bincount(codes, response.weights * response.events)
    return times[counts > 0], counts[counts > 0]


def log_jumps(
    response: Response, predictor: np.ndarray, rng: np.random.Generator | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the times of events, and the log of the baseline hazard's jump at each.

    Given the predictor the jumps are gamma variables. With a generator they are drawn, and without
    one they are at their means, which is Breslow's estimate.
    """
    times, counts = event_times(response)
    logs = _log_risk(response, predictor, times)
    sizes = counts if rng is None else rng.standard_gamma(counts, logs.shape) + 1e-300
    return times, np.log(sizes) - logs


def cumulative_hazard(
    response: Response, predictor: np.ndarray, times: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw the cumulative baseline hazard at some times, for each row of ``predictor``."""
    events, logs = log_jumps(response, predictor, rng)
    totals = np.exp(logs.clip(max=GREATEST_LOG)).cumsum(axis=1)
    return np.pad(totals, ((0, 0), (1, 0)))[:, events.searchsorted(times, "right")]


def as_counts(response: Response, predictor: np.ndarray, rng: np.random.Generator) -> Response:
    """Draw the baseline, and return the events as counts whose exposure is each row's hazard."""
    times, jumps = log_jumps(response, predictor, rng)
    last = times.searchsorted(response.y, "right") - 1
    offset = response.offset + np.logaddexp.accumulate(jumps)[last]
    # A row that leaves before the first event is exposed to nothing.
    return Response.of(response.events, np.where(last >= 0, response.weights, 0.0), offset)


def follow_up(response: Response) -> float:
    """Return the last time at which a row is at risk."""
    return float(response.y[response.weights > 0].max())


def leave_one_out(response: Response, predictor: np.ndarray) -> np.ndarray:
    """Return what the log partial likelihood would lose without each row."""
    counts = response.weights * response.events
    excess, rest = _compare(response, predictor, -response.weights, counts)
    return rest - counts * np.where(counts > 0, excess, 0.0)


def add_one(response: Response, predictor: np.ndarray) -> np.ndarray:
    """Return what the log partial likelihood would gain from one more row like each."""
    ones = np.ones_like(response.y)
    excess, rest = _compare(response, predictor, ones, np.zeros_like(ones))
    return -response.events * np.logaddexp(0, excess) - rest


def _compare(
    response: Response, predictor: np.ndarray, copies: np.ndarray, own: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log of the risk at each row's time over its own, and :func:`_survived`."""
    (times, counts), n = event_times(response), len(response.y)
    linear, last = predictor + response.offset, times.searchsorted(response.y, "right") - 1
    logs = _log_risk(response, predictor, np.append(response.y, times))
    at_events = np.ascontiguousarray(logs.reshape(-1, n + len(times))[:, n:])
    rest = _survived(linear.reshape(-1, n), copies, own, last, counts, at_events)
    return logs[..., :n] - linear, rest.reshape(linear.shape)


@kernel
def _survived(
    linear: np.ndarray,
    copies: np.ndarray,
    own: np.ndarray,
    last: np.ndarray,
    counts: np.ndarray,
    log_risks: np.ndarray,
) -> np.ndarray:
    """Sum count × log(1 + copies × exp(linear) / risk) over the event times up to a row's ``last``.

    There the count is less by ``own``. Risks only fall, so all but the latest terms are small, and
    running moments give their sum at once.
    """
    out, moments = np.zeros(linear.shape), np.zeros((len(counts) + 1, _TERMS))
    for draw, logs in enumerate(log_risks):
        for k in range(len(counts)):
            fall, power = math.exp(logs[k] - logs[max(k - 1, 0)]), 1.0
            for m in range(_TERMS):
                power *= fall
                moments[k + 1, m] = moments[k, m] * power + counts[k]
        for i in range(len(last)):
            total = 0.0
            for k in range(last[i], -1, -1):
                x = copies[i] * math.exp(min(linear[draw, i] - logs[k], 700.0))
                removed = own[i] if k == last[i] else 0.0
                if abs(x) < _SMALL and not removed:
                    series = 0.0
                    for m in range(_TERMS, 0, -1):
                        series = x * (moments[k + 1, m - 1] / m - series)
                    total += series
                    break
                total += (counts[k] - removed) * math.log1p(max(x, 1e-16 - 1))
            out[draw, i] = total
    return out


def risk_set_means(response: Response, predictor: np.ndarray, Z: np.ndarray) -> np.ndarray:
    """Return each column's mean over the risk at each event time, times the root of its count.

    The shape is (draws, event times, columns). The exact curvature in the columns is that of the
    rows alone, less the cross products of these.
    """
    times, counts = event_times(response)
    linear = predictor + response.offset
    risks = response.weights * np.exp(linear - linear.max(axis=1, keepdims=True))
    firsts = response.y[response.order].searchsorted(times)
    return _running_means(np.array(Z, order="C"), risks, response.order, firsts, counts)


@kernel
def _running_means(
    Z: np.ndarray, risks: np.ndarray, order: np.ndarray, firsts: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    out = np.empty((len(risks), len(firsts), Z.shape[1]))
    for draw in range(len(risks)):
        sums, total, end = np.zeros(Z.shape[1]), 1e-300, len(order)
        for k in range(len(firsts) - 1, -1, -1):
            for at in range(firsts[k], end):
                risk, row = risks[draw, order[at]], Z[order[at]]
                total += risk
                for j in range(len(sums)):
                    sums[j] += risk * row[j]
            factor, end = np.sqrt(counts[k]) / total, firsts[k]
            for j in range(len(sums)):
                out[draw, k, j] = factor * sums[j]
    return out


@inner
def difference_column(response: Response, shares: np.ndarray, column: np.ndarray) -> None:
    """Subtract from each entry the mean of the later rows' entries, weighted by their risks.

    By Welford's recurrence, the variance in every risk set is a weighted sum of the squares of
    these differences. So in such columns the curvature of the partial likelihood is diagonal.
    """
    mean = 0.0
    for k in range(len(response.order) - 1, -1, -1):
        i = response.order[k]
        column[i], mean = column[i] - mean, (1 - shares[i]) * mean + shares[i] * column[i]


@inner
def difference_rows(
    response: Response,
    linear: np.ndarray,
    floor: float,
    weights: np.ndarray,
    state: np.ndarray,
    new_weights: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Turn an expansion at ``linear`` into that of differenced columns, which needs no intercept.

    The slopes in ``state`` change in place, and ``new_weights`` gets the curvatures. ``shares``
    gets each row's share of the risk among it and the later rows, for :func:`difference_column`.
    """
    order, risk, peak, taken = response.order, 0.0, -math.inf, 0.0
    for k in range(len(order) - 1, -1, -1):
        i = order[k]
        shares[i] = new_weights[i] = 0.0
        if response.weights[i]:
            excess = linear[i] + response.offset[i] - peak
            own, ratio = response.weights[i], math.exp(-abs(excess))
            if excess > 0.0:
                risk, peak = risk * ratio, linear[i] + response.offset[i]
            else:
                own *= ratio
            shares[i] = own / (risk + own)
            new_weights[i] = weights[i] * risk / (risk + own) + floor * response.weights[i]
            risk += own
        # The slopes sum to zero, so those still to come are the negative of those taken.
        taken += state[i]
        state[i] -= shares[i] * taken
    state[-1] = new_weights[-1] = 0.0
