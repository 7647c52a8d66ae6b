"""What follows a Cox fit: a pooled baseline hazard."""

import math
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp

from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.data.input.weights import are_counts
from pymc_epgig.families import Response
from pymc_epgig.families.risk_sets import event_times, log_jumps
from pymc_epgig.model.baseline import POOLED, warn_of_late_times, warn_of_unknown_strata

#: Beyond ``POOLED``, a knot takes at most this share of all the events, and of those still to come.
_OF_ALL, _OF_REST = 0.005, 0.05


class Baseline(NamedTuple):
    """A cumulative hazard, on a grid that gives no subject's time away.

    Attributes
    ----------
    times : ndarray
        The knots, in order. A time at which five or more subjects had events comes twice, for
        before and after its jump. The last is where the hazard stops rising, to judge by the
        others. Any other is 0, or the mean of five or more event times.
    log_hazard : ndarray
        The log of the cumulative hazard at each.
    end : float
        The end of follow-up, rounded up unless five subjects share it.
    interpolated : bool
        Whether the hazard is constant between knots. Release 0.2 pickled steps at every event.
    """

    times: np.ndarray
    log_hazard: np.ndarray
    end: float
    interpolated: bool = False

    @classmethod
    def of(cls, response: Response, predictor: np.ndarray, efron: bool) -> Self:
        """Estimate the hazard at a linear predictor of 0, from the rows of one stratum."""
        subjects = _count_subjects(response)
        times, _, counts = event_times(subjects)
        jumps = log_jumps(response, efron, predictor)[counts > 0]
        times, counts = times[counts > 0], counts[counts > 0]
        after = np.logaddexp.accumulate(jumps)
        before = np.append(-np.inf, after[:-1])
        midway = np.logaddexp(before, after) - math.log(2)
        passed = np.append(0, counts.cumsum())

        knots, start = [(0.0, -np.inf)], 0
        for stop in [*np.flatnonzero(counts >= POOLED), len(times)]:
            pools = _pools(passed, start, stop)
            for pool in pools:
                shares = counts[pool] / counts[pool].sum()
                knots.append((shares @ times[pool], logsumexp(midway[pool], b=shares)))
            if stop < len(times):
                # Events too few for a knot join the next jump, or its foot would show them.
                foot = before[stop] if pools else before[start]
                knots += [(times[stop], foot), (times[stop], after[stop])]
            start = stop + 1
        end = _coarse_end(subjects)
        knots.append((_time_of_total(knots, after[-1], end), after[-1]))
        grid, logs = np.array(knots).T.copy()
        return cls(grid, logs, end, interpolated=True)

    def survival(self, linear: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the probability that each row outlives each time, or NaN after ``end``."""
        logs = np.where(times > self.end, np.nan, self._log_hazard_at(times))
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(linear[:, None] + logs))

    def _log_hazard_at(self, times: np.ndarray) -> np.ndarray:
        passed = self.times.searchsorted(times, "right")
        logs = np.append(-np.inf, self.log_hazard)[passed]
        if self.interpolated:
            between = (passed > 0) & (passed < len(self.times))
            low, high = passed[between] - 1, passed[between]
            share = (times[between] - self.times[low]) / (self.times[high] - self.times[low])
            # The hazard itself overflows where a column separates the rows.
            logs[between] = logsumexp(self.log_hazard[[low, high]], axis=0, b=[1 - share, share])
        return logs


def survival_curves(
    baselines: dict[str, Baseline],
    labels: tuple[str, ...],
    strata: np.ndarray,
    linear: np.ndarray,
    times: np.ndarray,
) -> np.ndarray:
    """Return the curve of each row, given the position of its stratum among some labels."""
    what = f"Survival curves of {len(linear):,} rows at {len(times):,} times"
    require_memory(32 * len(linear) * len(times), what, "Ask for fewer at once.")
    warn_of_unknown_strata([label for label in labels if label not in baselines])
    warn_of_late_times(times, np.array([baselines[k].end for k in labels if k in baselines]))
    curves = np.full((len(linear), len(times)), np.nan)
    members = np.split(np.argsort(strata), np.bincount(strata).cumsum()[:-1])
    for label, rows in zip(labels, members, strict=True):
        if label in baselines:
            curves[rows] = baselines[label].survival(linear[rows], times)
    return curves


def _count_subjects(response: Response) -> Response:
    """Return the response with each row's number of subjects as its weight."""
    if are_counts(response.weights):
        return response
    return response._replace(weights=(response.weights > 0).astype(np.float64))


def _pools(passed: np.ndarray, start: int, stop: int) -> list[slice]:
    """Split a run of event times into pools of ``POOLED`` events or more, if it has so many.

    ``passed`` is the number of events before each time, and at last the number of all.
    """
    edges = [start]
    while passed[stop] - passed[edges[-1]] >= POOLED:
        done, total = passed[edges[-1]], passed[-1]
        # The last pools are smaller, since each event there is a larger jump.
        size = max(POOLED, min(_OF_ALL * total, _OF_REST * (total - done)))
        edge = int(passed.searchsorted(done + size))
        edges.append(edge if edge < stop and passed[stop] - passed[edge] >= POOLED else stop)
    return [slice(first, last) for first, last in pairwise(edges)]


def _time_of_total(knots: list[tuple[float, float]], log_total: float, end: float) -> float:
    """Return when the hazard would reach its total at its latest rate, or ``end`` if sooner.

    Follow-up may go on long after the last event. Only the knots are read, so no time shows.
    """
    time, log_hazard = knots[-1]
    earlier = [knot for knot in knots if knot[0] < time]
    if not earlier or log_hazard == log_total:
        return end
    time_before, log_before = earlier[-1]
    share = math.exp(log_hazard - log_total)
    rate = (share - math.exp(log_before - log_total)) / (time - time_before)
    return min(time + (1 - share) / rate, end) if rate > 0 else end


def _coarse_end(subjects: Response) -> float:
    """Return the end of follow-up if enough subjects share it, or else a round time after it."""
    last = float(subjects.y[subjects.weights > 0].max())
    if subjects.weights[subjects.y == last].sum() >= POOLED:
        return last
    # Where times are whole years, say, a step must span two of them to hide which one it was.
    distinct = np.unique(np.append(0.0, subjects.y[subjects.weights > 0]))
    least = max(last / 16, 2 * np.diff(distinct).min(initial=last))
    step = 2.0 ** math.ceil(math.log2(least or 1.0))
    return step * (last // step + 1)
