"""Cox's partial likelihood for right-censored times, with Breslow's rule for ties.

It is the marginal likelihood of a hazard that jumps at the event times, under the prior dΛ/Λ on
each jump. A weight thus repeats its row, as in every other family.
"""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pymc_epgig._runtime.jit import kernel
from pymc_epgig.families.base import Family, Fault, Values
from pymc_epgig.families.counts import Poisson
from pymc_epgig.families.offsets import exposure_fault
from pymc_epgig.families.response import Response
from pymc_epgig.special.logs import NO_LOGS, add_log, sum_of

#: So many terms of the series for log(1 + x) are exact to rounding up to this x.
_TERMS, _SMALL = 12, 0.05


def _evaluate(
    response: Response,
    parameters: np.ndarray,
    predictor: np.ndarray,
    terms: np.ndarray,
    gradient: np.ndarray,
    curvature: np.ndarray,
) -> float:
    times, weights, offset, _, events, order = response[:6]
    # From the last time back, the total risk is kept relative to the greatest so far.
    total, logs, risk, peak, end = 0.0, NO_LOGS, 0.0, -math.inf, len(order)
    while end:
        start, highest, count = end, peak, 0.0
        while start and times[order[start - 1]] == times[order[end - 1]]:
            start -= 1
            if weights[order[start]]:
                highest = max(highest, predictor[order[start]] + offset[order[start]])
        if highest > peak:
            risk, peak = risk * math.exp(peak - highest), highest
        for k in range(start, end):
            i, own = order[k], 0.0
            if weights[i]:
                linear = predictor[i] + offset[i] - peak
                own, count = weights[i] * math.exp(linear), count + weights[i] * events[i]
                risk, total = risk + own, total + weights[i] * events[i] * linear
            if len(gradient):
                curvature[i] = own
        if count:
            logs = add_log(logs, count, risk)
        for k in range(start, end if len(gradient) and risk else 0):
            curvature[order[k]] /= risk
        end = start
    # A row expects its share of the risk, times the hazard so far in units of that risk.
    hazard = 0.0
    while len(gradient) and end < len(order):
        start, left = end, 1.0
        while end < len(order) and times[order[end]] == times[order[start]]:
            hazard, end = hazard + weights[order[end]] * events[order[end]], end + 1
        for k in range(start, end):
            i = order[k]
            left, curvature[i] = left - curvature[i], curvature[i] * hazard
            gradient[i] = weights[i] * events[i] - curvature[i]
        hazard *= max(left, 0.0)
    return total - sum_of(logs)


def log_risk(response: Response, predictor: np.ndarray, times: np.ndarray) -> np.ndarray:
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

    Given the predictor the jumps have gamma laws. With a generator they are drawn, and without one
    they are at their means, which is Breslow's estimate.
    """
    times, counts = event_times(response)
    logs = log_risk(response, predictor, times)
    sizes = counts if rng is None else rng.standard_gamma(counts, logs.shape) + 1e-300
    return times, np.log(sizes) - logs


def follow_up(response: Response) -> float:
    """Return the last time at which a row is at risk."""
    return float(response.y[response.weights > 0].max())


def unknown(times: np.ndarray, end: float) -> np.ndarray:
    """Return NaN for each time after the baseline's end, with a warning, and 0 for the others."""
    if (times > end).any():
        warnings.warn(
            f"times go beyond {end:g}, where the baseline hazard ends. Survival is NaN there.",
            stacklevel=4,
        )
    return np.where(times > end, np.nan, 0.0)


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
                if abs(x) < _SMALL and not (own[i] and k == last[i]):
                    series = 0.0
                    for m in range(_TERMS, 0, -1):
                        series = x * (moments[k + 1, m - 1] / m - series)
                    total += series
                    break
                total += (counts[k] - own[i] * (k == last[i])) * math.log1p(max(x, 1e-16 - 1))
            out[draw, i] = total
    return out


def _compare(
    response: Response, predictor: np.ndarray, copies: np.ndarray, own: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log of the risk at each row's time over its own, and :func:`_survived`."""
    (times, counts), n = event_times(response), len(response.y)
    linear, last = predictor + response.offset, times.searchsorted(response.y, "right") - 1
    logs = log_risk(response, predictor, np.append(response.y, times))
    at_events = np.ascontiguousarray(logs.reshape(-1, n + len(times))[:, n:])
    rest = _survived(linear.reshape(-1, n), copies, own, last, counts, at_events)
    return logs[..., :n] - linear, rest.reshape(linear.shape)


@dataclass(frozen=True)
class Cox(Family):
    """The hazard of a row is exp(predictor) times a baseline of any shape."""

    #: The share of the observations that are events.
    event_share: float = 1.0

    name, link = "cox", "log hazard ratio"
    separable = censored = coupled = True
    evaluate = _evaluate

    def adapted(self, response: Response, n_classes: int) -> Self:
        """Take note of the share of events, which hold all the information."""
        share = np.average(response.events, weights=response.weights)
        return replace(self, event_share=float(share))

    def faults(self, response: Response) -> list[Fault]:
        """Require times that are not negative, events of 0 or 1, and an offset of logarithms."""
        times, events = response.y, response.events
        return [
            (times < 0, "The time in y", times, "must not be negative"),
            ((events != 0) & (events != 1), "The event in y", events, "must be 0 or 1"),
            exposure_fault(response),
        ]

    def require_outcomes(self, response: Response) -> None:
        """Require an event."""
        if not response.weights @ response.events:
            raise ValueError("y has no events: every row is censored. A fit needs some.")

    def strata(self, response: Response) -> np.ndarray | None:
        """Return the events, unless all the rows but one are alike."""
        events = response.events[response.weights > 0]
        return response.events if 1 < events.sum() < len(events) - 1 else None

    def fit_intercept(self, response: Response, parameters: Values) -> float:
        """Return 0, since the baseline takes up any constant."""
        return 0.0

    def apart(
        self, rng: np.random.Generator, response: Response, predictor: np.ndarray
    ) -> tuple[Family, Response]:
        """Draw the baseline hazard, given which each row's event is a Poisson count."""
        times, jumps = log_jumps(response, predictor, rng)
        last = times.searchsorted(response.y, "right") - 1
        offset = response.offset + np.logaddexp.accumulate(jumps)[last]
        return Poisson(), Response.of(response.events, response.weights * (last >= 0), offset)

    def log_density(self, response: Response, parameters: Values, predictor: Any) -> np.ndarray:
        """Return what the log partial likelihood would lose without each row.

        These terms do not sum to it, but they are the ones that leave-one-out validation needs.
        """
        counts = response.weights * response.events
        excess, rest = _compare(response, predictor, -response.weights, counts)
        return rest - counts * np.where(counts > 0, excess, 0.0)

    def log_predictive(self, response: Response, parameters: Values, predictor: Any) -> np.ndarray:
        """Return what the log partial likelihood would gain from one more row like each."""
        ones = np.ones_like(response.y)
        excess, rest = _compare(response, predictor, ones, 0 * ones)
        return -response.events * np.logaddexp(0, excess) - rest

    def mean(self, parameters: Values, predictor: np.ndarray) -> np.ndarray:
        """Return the hazard ratio."""
        return np.exp(predictor)

    def random(
        self, rng: np.random.Generator, parameters: Values, predictor: np.ndarray, trials: Any = 1
    ) -> np.ndarray:
        """Draw the cumulative baseline hazard at each row's event, which rises with its time."""
        return rng.standard_exponential(predictor.shape) * np.exp(-predictor)

    def information(self, parameters: Values, predictor: np.ndarray) -> np.ndarray:
        """Return the share of events."""
        return np.full_like(predictor, self.event_share)

    def latent_sd(self, parameters: Values) -> float:
        """Return the standard deviation of the Gumbel noise in the log cumulative hazard."""
        return math.pi / math.sqrt(6)

    def observe(
        self, pm: Any, name: str, parameters: Any, predictor: Any, given: Any, **options: Any
    ) -> Any:
        """Add the partial likelihood. Draws from it are times under a baseline hazard of 1."""
        from pytensor.gradient import disconnected_grad

        def dist(predictor: Any, _: Any, __: Any, size: Any) -> Any:
            return pm.Exponential.dist(pm.math.exp(predictor), size=size)

        def logp(times: Any, predictor: Any, events: Any, weights: Any) -> Any:
            linear, order = predictor - predictor.max(), times.argsort()
            own, counts = weights * pm.math.exp(linear), weights * events
            first, end = (times[order].searchsorted(times, side) for side in ("left", "right"))
            risk = own[order][::-1].cumsum()[::-1][first] + 1e-300
            # The rows' expected events sum to the events. They only share the total out fairly.
            expected = disconnected_grad(own * (counts / risk)[order].cumsum()[end - 1])
            return counts * (linear - pm.math.log(risk) + 1) - expected

        inputs = predictor, given["events"], given.get("sample_weight", 1.0)
        return pm.CustomDist(name, *inputs, dist=dist, logp=logp, class_name="Cox", **options)
