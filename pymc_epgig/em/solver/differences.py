"""Columns in which the curvature of a partial likelihood is diagonal, if its risk sets are nested.

Going back in time, each row's entry loses the mean of the later rows' entries, weighted by their
risks. By Welford's recurrence, the variance in every risk set is a weighted sum of the squares of
these differences. Tied events are first differenced among themselves, and their mean then joins the
later rows as one row would, in the place of the tie's last row.
"""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner
from pymc_epgig.families import Response
from pymc_epgig.families.risk_sets import count_steps, tie_size, tie_step


@inner(forceinline=True)
def _first_of_tie(response: Response, last: int) -> int:
    """Return where in the order of the rows a tie begins. A censored row is one by itself."""
    sets, events, first = response.risk_sets, response.events, last
    order, time = sets.order, sets.end[sets.order[last]]
    while first and events[order[first]] and events[order[first - 1]]:
        if sets.end[order[first - 1]] != time:
            break
        first -= 1
    return first


@inner
def difference_columns(
    response: Response,
    shares: np.ndarray,
    values: np.ndarray,
    listed: np.ndarray,
    means: np.ndarray,
) -> None:
    """Difference some of the columns that lie end to end in ``values``, in place.

    The last row of a stratum has a share of 1. ``means`` is a workspace with an entry for each
    column. Several go together because each waits for its own running mean.
    """
    order, n = response.risk_sets.order, len(response.risk_sets.order)
    for c in range(len(listed)):
        means[c] = 0.0
    last = n - 1
    while last >= 0:
        first, head = _first_of_tie(response, last), order[last]
        for k in range(last - 1, first - 1, -1):
            i = order[k]
            for j in listed:
                own, tied = values[j * n + i], values[j * n + head]
                values[j * n + i] = own - tied
                values[j * n + head] = (1 - shares[i]) * tied + shares[i] * own
        share = shares[head]
        for c in range(len(listed)):
            place = np.uint64(listed[c] * n + head)
            tied = values[place]
            values[place], means[c] = tied - means[c], (1 - share) * means[c] + share * tied
        last = first - 1


@inner(forceinline=True)
def _join(before: float, added: float) -> tuple[float, float, float]:
    """Take two log risks. Return the log of their sum, and the share of each in it."""
    if added == -math.inf:
        return before, 1.0, 0.0
    ratio = math.exp(-abs(added - before))
    total, lesser = max(before, added) + math.log1p(ratio), ratio / (1 + ratio)
    return (total, lesser, 1 - lesser) if added > before else (total, 1 - lesser, lesser)


@inner(forceinline=True)
def _log_risk(response: Response, linear: np.ndarray, i: int) -> float:
    weight = response.weights[i]
    return math.log(weight) + linear[i] + response.offset[i] if weight else -math.inf


@inner
def _efron_curvature(survivors: float, dying: float, count: float, n_tied: float) -> float:
    """Return what Efron's rule adds to the curvature between the dying and the survivors."""
    total = 0.0
    for k in range(count_steps(n_tied)):
        rank, number = tie_step(k, n_tied)
        fraction = rank / n_tied
        total += number * fraction * (1 - fraction) / (survivors + fraction * dying) ** 2
    return total * survivors * dying**2 * count / n_tied


@inner
def difference_rows(
    response: Response,
    efron: bool,
    linear: np.ndarray,
    floor: float,
    weights: np.ndarray,
    state: np.ndarray,
    new_weights: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Turn an expansion at ``linear`` into that of differenced columns, which needs no intercept.

    The slopes in ``state`` change in place, and ``new_weights`` gets the curvatures. ``shares``
    gets each row's share of the risk that it has joined, for :func:`difference_columns`.
    """
    order, strata = response.risk_sets.order, response.strata
    last, stratum, later, taken = len(order) - 1, -1, -math.inf, 0.0
    while last >= 0:
        first, head = _first_of_tie(response, last), order[last]
        if len(strata) and strata[head] != stratum:
            stratum, later, taken = strata[head], -math.inf, 0.0
        tied, slope, expected, count, n_rows = -math.inf, 0.0, 0.0, 0.0, 0.0
        for k in range(last, first - 1, -1):
            i = order[k]
            tied, rest, shares[i] = _join(tied, _log_risk(response, linear, i))
            slope, expected = slope + state[i], expected + weights[i]
            count, n_rows = count + response.weights[i], n_rows + (response.weights[i] > 0)
            new_weights[i] = weights[i] * rest + floor * response.weights[i]
            state[i] -= shares[i] * slope
        later, rest, shares[head] = _join(later, tied)
        new_weights[head] = expected * rest + floor * count
        n_tied = tie_size(response, count, n_rows)
        if efron and response.events[head] and n_tied > 1:
            new_weights[head] += _efron_curvature(rest, shares[head], count, n_tied)
        # A stratum's slopes sum to zero, so those still to come are the negative of those taken.
        taken += slope
        state[head] = slope - shares[head] * taken
        last = first - 1
    state[-1] = new_weights[-1] = 0.0
