"""Every sum over the risk sets, and the baseline hazard that follows.

A row's *risk* is its weight times its hazard ratio, exp(predictor + offset). At an event time, let
S be the risk of the rows that survive it and D that of those that die. By Efron's rule, d tied
events of total weight W take d *steps*, and step j gives the partial likelihood the factor
(S + D j / d)^(-W / d). Breslow's rule takes a single step, as if d were 1.

Where weights count rows, d is the sum of the counts. Otherwise it is the number of rows that have
any weight, as in R's ``coxph``.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_epgig._runtime.jit import inner, kernel, vectorized
from pymc_epgig.families.response import Response
from pymc_epgig.special.elementary import exp
from pymc_epgig.special.logs import NO_LOGS, LogSum, add_log, sum_of

#: Risks are summed as logarithms if the log hazard ratios span more than this.
_WIDEST = 400.0
#: So many steps of a tie are taken singly. Each later doubling takes this many blocks of them.
_SINGLE, _BLOCKS = 64, 16
#: More tied events than this make no difference.
_MOST_TIED = 2.0**40


class EventTimes(NamedTuple):
    """The time, the stratum and the weight of the events at each time of ``Response.risk_sets``."""

    times: np.ndarray
    strata: np.ndarray
    counts: np.ndarray


class Steps(NamedTuple):
    """The position of each step's event time, the fraction of D in it, and its weight."""

    times: np.ndarray
    fractions: np.ndarray
    weights: np.ndarray


def event_times(response: Response) -> EventTimes:
    """Return the distinct event times of each stratum in turn. Some may have a count of 0."""
    dead = np.flatnonzero(response.events)
    places = response.risk_sets.end[dead]
    examples = np.empty(response.risk_sets.n_times, dtype=np.intp)
    examples[places] = dead
    counts = np.bincount(places, response.weights[dead])
    return EventTimes(response.y[examples], response.stratum_codes[examples], counts)


@inner(_nrt=True)
def count_ties(response: Response, efron: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return W and d at each event time, and one spare entry."""
    sets, weights, events = response.risk_sets, response.weights, response.events
    counts, n_tied = np.zeros(sets.n_times + 1), np.zeros(sets.n_times + 1)
    for i in range(len(events)):
        counts[sets.end[i]] += weights[i] * events[i]
    if efron and not response.unit_weight:
        for i in range(len(events)):
            n_tied[sets.end[i]] += events[i] * (weights[i] > 0)
    for t in range(len(counts)):
        n_tied[t] = tie_size(response, counts[t], n_tied[t]) if efron else 1.0
    return counts, n_tied


@inner(forceinline=True)
def tie_size(response: Response, count: float, n_rows: float) -> float:
    """Return Efron's d for events of a total weight, in so many rows that have any."""
    n_tied = np.rint(count / response.unit_weight) if response.unit_weight else n_rows
    return min(max(n_tied, 1.0), _MOST_TIED)


@inner(forceinline=True)
def count_steps(n_tied: float) -> int:
    """Return how many calls of :func:`tie_step` cover a tie."""
    if n_tied <= _SINGLE:
        return int(n_tied)
    doublings = int(math.log2((n_tied - 1) / _SINGLE))
    width = (_SINGLE // _BLOCKS) << doublings
    return _SINGLE + 3 * (_BLOCKS * (doublings - 1) + math.ceil(n_tied / width))


@inner(forceinline=True)
def tie_step(k: int, n_tied: float) -> tuple[float, float]:
    """Return a step's j, and how many steps it stands for.

    A table of counts may tie millions. So later steps go in blocks, each summed by Gauss's rule for
    evenly spaced points. Its three nodes give the log of each factor to within 10⁻⁹.
    """
    if k < _SINGLE:
        return k + 1.0, 1.0
    block, node = divmod(k - _SINGLE, 3)
    width = (_SINGLE // _BLOCKS) << (block // _BLOCKS)
    before = (_BLOCKS + block % _BLOCKS) * width
    size = min(float(width), n_tied - before)
    middle, square = before + (size + 1) / 2, max(3 * size**2 - 7, 5.0) / 20
    outer = size * (size**2 - 1) / (24 * square)
    if node == 1:
        return middle, max(size - 2 * outer, 0.0)
    return middle + (node - 1) * math.sqrt(square) * (size > 1), outer


def tie_steps(response: Response, efron: bool) -> Steps:
    """Return all the steps, in order. Every event time has at least one, perhaps of no weight."""
    return Steps(*_list_steps(response.for_kernels(), efron))


@kernel
def _list_steps(response: Response, efron: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    counts, n_tied = count_ties(response, efron)
    size = 0
    for t in range(response.risk_sets.n_times):
        size += count_steps(n_tied[t])
    times, fractions, weights, at = np.empty(size, np.int64), np.empty(size), np.empty(size), 0
    for t in range(response.risk_sets.n_times):
        for k in range(count_steps(n_tied[t])):
            rank, number = tie_step(k, n_tied[t])
            times[at], fractions[at] = t, rank / n_tied[t]
            weights[at] = number * counts[t] / n_tied[t]
            at += 1
    return times, fractions, weights


@vectorized(forceinline=False)
def _start_sums(response: Response, predictor: np.ndarray, nodes: np.ndarray) -> tuple[float, bool]:
    """Give the rows' nodes their risks over the greatest hazard ratio, and the other nodes none.

    Return the log of that ratio, and whether the nodes hold logarithms.
    """
    weights, offset = response.weights, response.offset
    least, peak = math.inf, -math.inf
    for i in range(len(weights)):
        linear = predictor[i] + offset[i]
        least = min(least, linear if weights[i] else math.inf)
        peak = max(peak, linear if weights[i] else -math.inf)
    logs = peak - least > _WIDEST
    nodes[:] = -math.inf if logs else 0.0
    if logs:
        for i in range(len(weights)):
            if weights[i]:
                nodes[i] = math.log(weights[i]) + (predictor[i] + offset[i] - peak)
    else:
        for i in range(len(weights)):
            nodes[i] = weights[i] * exp(predictor[i] + offset[i] - peak if weights[i] else 0.0)
    return peak, logs


@inner(forceinline=True)
def _add(first: float, second: float, logs: bool) -> float:
    return np.logaddexp(first, second) if logs else first + second


@inner
def sum_risks(response: Response, predictor: np.ndarray, nodes: np.ndarray) -> tuple[float, bool]:
    """Fill the nodes of ``Response.risk_sets``, and return what :func:`_start_sums` does."""
    peak, logs = _start_sums(response, predictor, nodes)
    links = response.risk_sets.links
    for k in range(len(links)):
        source, target = links[k, 0], links[k, 1]
        nodes[target] = _add(nodes[target], nodes[source], logs)
    return peak, logs


@inner
def _sum_jumps(links: np.ndarray, nodes: np.ndarray, logs: bool) -> None:
    """Run the additions backwards, which gives each row the sum of the jumps that it meets."""
    for k in range(len(links) - 1, -1, -1):
        source, target = links[k, 0], links[k, 1]
        nodes[source] = _add(nodes[source], nodes[target], logs)


@inner(forceinline=True)
def time_risks(
    response: Response, nodes: np.ndarray, t: int, logs: bool
) -> tuple[float, float, float]:
    """Return the log of a unit, and S and D in that unit, from the nodes at an event time."""
    n = len(response.weights)
    survivors, dying = nodes[n + response.risk_sets.n_times + t], nodes[n + t]
    if not logs:
        return 0.0, survivors, dying
    unit = max(survivors, dying)
    if unit == -math.inf:
        return 0.0, 0.0, 0.0
    return unit, math.exp(survivors - unit), math.exp(dying - unit)


@inner(forceinline=True)
def _take_steps(
    factors: LogSum, survivors: float, dying: float, count: float, n_tied: float
) -> tuple[LogSum, float, float]:
    """Add a time's log denominators, and return its jumps in hazard for survivors and the dying."""
    if n_tied == 1:
        jump = count / (survivors + dying)
        return add_log(factors, count, survivors + dying), jump, jump
    whole, part, each, stride = 0.0, 0.0, count / n_tied, dying / n_tied
    for k in range(count_steps(n_tied)):
        rank, number = tie_step(k, n_tied)
        risk = survivors + rank * stride
        factors, jump = add_log(factors, number * each, risk), number * each / risk
        whole += jump
        part += rank * jump
    return factors, whole, part / n_tied


@inner(_nrt=True)
def partial_likelihood(
    response: Response, efron: bool, predictor: np.ndarray, slopes: np.ndarray, expected: np.ndarray
) -> float:
    """Return its log. Unless they are empty, write each row's slope and its expected events."""
    sets, weights, events = response.risk_sets, response.weights, response.events
    n, m, nodes = len(weights), sets.n_times, np.empty(sets.n_nodes)
    counts, n_tied = count_ties(response, efron)
    peak, logs = sum_risks(response, predictor, nodes)
    total, factors, nothing = 0.0, NO_LOGS, -math.inf if logs else 0.0
    for i in range(n):
        linear = predictor[i] + response.offset[i] - peak
        total += weights[i] * events[i] * (linear if weights[i] else 0.0)
    for t in range(m):
        whole = part = nothing
        if counts[t]:
            unit, survivors, dying = time_risks(response, nodes, t, logs)
            factors, whole, part = _take_steps(factors, survivors, dying, counts[t], n_tied[t])
            if logs:
                total -= counts[t] * unit
                whole, part = math.log(whole) - unit, math.log(part) - unit
        nodes[n + m + t], nodes[n + t] = whole, part
    if len(slopes):
        for i in range(n):
            expected[i], nodes[i] = nodes[i], nothing
        nodes[n + 2 * m :] = nothing
        _sum_jumps(sets.links, nodes, logs)
        for i in range(n):
            expected[i] = math.exp(expected[i] + nodes[i]) if logs else expected[i] * nodes[i]
            slopes[i] = weights[i] * events[i] - expected[i]
    return total - sum_of(factors)


def as_draws(response: Response, predictor: np.ndarray) -> np.ndarray:
    """Return predictors as the rows of a matrix that kernels take. They check no bounds."""
    if np.shape(predictor)[-1] != len(response.risk_sets.order):
        raise ValueError(f"A predictor of shape {np.shape(predictor)} does not fit the response.")
    return np.require(predictor, np.float64, ["C", "W"]).reshape(-1, len(response.weights))


def log_risks(response: Response, predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return log S and log D, with the event times in the place of the predictor's rows."""
    logs = _log_risks(response.for_kernels(), as_draws(response, predictor))
    logs = logs.reshape(*predictor.shape[:-1], 2, response.risk_sets.n_times)
    return logs[..., 1, :], logs[..., 0, :]


@kernel
def _log_risks(response: Response, predictors: np.ndarray) -> np.ndarray:
    sets, n = response.risk_sets, len(response.weights)
    out, nodes = np.empty((len(predictors), 2 * sets.n_times)), np.empty(sets.n_nodes)
    for draw in range(len(predictors)):
        peak, logs = sum_risks(response, predictors[draw], nodes)
        for k in range(2 * sets.n_times):
            risk = nodes[n + k]
            out[draw, k] = peak + (risk if logs else math.log(risk) if risk else -math.inf)
    return out


def _log_step_jumps(
    response: Response, steps: Steps, predictor: np.ndarray, rng: np.random.Generator | None
) -> np.ndarray:
    """Return the log of the baseline hazard's jump in each step: drawn, or else its mean."""
    survivors, dying = (logs[..., steps.times] for logs in log_risks(response, predictor))
    risks = np.logaddexp(survivors, dying + np.log(steps.fractions))
    sizes = steps.weights if rng is None else rng.standard_gamma(steps.weights, risks.shape)
    return np.where(steps.weights > 0, np.log(sizes + 1e-300) - risks, -np.inf)


def _by_time(steps: Steps, logs: np.ndarray) -> np.ndarray:
    """Sum the exponentials of each event time's steps, and return the log."""
    firsts = np.flatnonzero(np.diff(steps.times, prepend=-1))
    return logs if len(firsts) == logs.shape[-1] else np.logaddexp.reduceat(logs, firsts, axis=-1)


def log_jumps(
    response: Response, efron: bool, predictor: np.ndarray, rng: np.random.Generator | None = None
) -> np.ndarray:
    """Return the log of the baseline hazard's jump at each of :func:`event_times`.

    Given the predictor, a step's jump is a gamma variable. With a generator they are drawn, and
    without one they are at their means, which is the estimate of R's ``survfit``.
    """
    steps = tie_steps(response, efron)
    return _by_time(steps, _log_step_jumps(response, steps, predictor, rng))


def _log_exposures(
    response: Response, steps: Steps, jumps: np.ndarray, log_factors: np.ndarray
) -> np.ndarray:
    """Return the log of the hazard that each row meets, for each row of the times' factors."""
    sets, n = response.risk_sets, len(response.weights)
    # A row that dies is exposed to only its fraction of each step at that time.
    met = np.concatenate([_by_time(steps, jumps + np.log(steps.fractions)), _by_time(steps, jumps)])
    logs = np.full((len(log_factors), sets.n_nodes), -np.inf)
    logs[:, n : n + len(met)] = met + np.tile(log_factors, 2)
    for nodes in logs:
        _sum_log_jumps(sets.links, nodes)
    return logs[:, :n]


def expected_events(
    response: Response, efron: bool, predictor: np.ndarray, factors: np.ndarray
) -> np.ndarray:
    """Return the rows' expected events, for each row of factors of the :func:`event_times`."""
    steps = tie_steps(response, efron)
    jumps = _log_step_jumps(response, steps, predictor, None)
    with np.errstate(divide="ignore"):
        log_factors, log_weights = np.log(factors), np.log(response.weights)
    logs = _log_exposures(response, steps, jumps, log_factors)
    return np.exp(logs + log_weights + predictor + response.offset)


@kernel
def _sum_log_jumps(links: np.ndarray, nodes: np.ndarray) -> None:
    _sum_jumps(links, nodes, True)


def risk_set_means(
    response: Response, efron: bool, predictor: np.ndarray, Z: np.ndarray
) -> np.ndarray:
    """Return the mean of each column of Z over the risk at each of :func:`event_times`.

    The event times and the columns take the place of the predictor's rows. The mean is over a tie's
    steps too, so an event's row of Z less this is its Schoenfeld residual. The curvature in the
    columns is that of the rows' expected events, less the cross products of these means weighted
    by the counts. Under Efron's rule that leaves it slightly too great where there are ties.
    """
    Z, draws = np.asarray(Z), as_draws(response, predictor)
    means = np.zeros((response.risk_sets.n_nodes, Z.shape[1]))
    means[: len(response.weights)] = Z
    out = _risk_set_means(response.for_kernels(), efron, draws, means)
    return out.reshape(*predictor.shape[:-1], *out.shape[1:])


@kernel
def _risk_set_means(
    response: Response, efron: bool, predictors: np.ndarray, means: np.ndarray
) -> np.ndarray:
    sets, n, width = response.risk_sets, len(response.weights), means.shape[1]
    counts, n_tied = count_ties(response, efron)
    out, nodes = np.zeros((len(predictors), sets.n_times, width)), np.empty(sets.n_nodes)
    for draw in range(len(predictors)):
        logs = _start_sums(response, predictors[draw], nodes)[1]
        for k in range(len(sets.links)):
            source, target = sets.links[k, 0], sets.links[k, 1]
            risk = nodes[source]
            if risk > (-math.inf if logs else 0.0):
                nodes[target] = total = _add(nodes[target], risk, logs)
                # A node's first share is 1, which clears what the last draw left in it.
                share = math.exp(risk - total) if logs else risk / total
                for j in range(width):
                    means[target, j] = (1 - share) * means[target, j] + share * means[source, j]
        for t in range(sets.n_times):
            if counts[t]:
                _, survivors, dying = time_risks(response, nodes, t, logs)
                part = _take_steps(NO_LOGS, survivors, dying, counts[t], n_tied[t])[2]
                share, living = part * dying / counts[t], n + sets.n_times + t
                for j in range(width):
                    out[draw, t, j] = (1 - share) * means[living, j] + share * means[n + t, j]
    return out
