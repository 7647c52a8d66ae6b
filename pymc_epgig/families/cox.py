"""Cox's partial likelihood for right-censored times, with Breslow's rule for ties.

It is the marginal likelihood of a hazard that jumps at the event times, under the prior dΛ/Λ on
each jump. A weight thus repeats its row, as in every other family.
"""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pymc_epgig.families.base import Family, Fault, Values
from pymc_epgig.families.counts import Poisson
from pymc_epgig.families.offsets import exposure_fault
from pymc_epgig.families.response import Response
from pymc_epgig.families.risk_sets import (
    add_one,
    as_counts,
    expect_events,
    leave_one_out,
    partial_likelihood,
    symbolic_terms,
)


def _evaluate(
    response: Response,
    parameters: np.ndarray,
    predictor: np.ndarray,
    terms: np.ndarray,
    gradient: np.ndarray,
    curvature: np.ndarray,
) -> float:
    total = partial_likelihood(response, predictor, curvature)
    if len(gradient):
        expect_events(response, curvature)
        for i in range(len(response.y)):
            gradient[i] = response.weights[i] * response.events[i] - curvature[i]
    return total


def unknown(times: np.ndarray, end: float) -> np.ndarray:
    """Return NaN for each time after the baseline's end, with a warning, and 0 for the others."""
    if (times > end).any():
        warnings.warn(
            f"times go beyond {end:g}, where the baseline hazard ends. Survival is NaN there.",
            stacklevel=4,
        )
    return np.where(times > end, np.nan, 0.0)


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
        return Poisson(), as_counts(response, predictor, rng)

    def log_density(self, response: Response, parameters: Values, predictor: Any) -> np.ndarray:
        """Return what the log partial likelihood would lose without each row.

        These terms do not sum to it, but they are the ones that leave-one-out validation needs.
        """
        return leave_one_out(response, predictor)

    def log_predictive(self, response: Response, parameters: Values, predictor: Any) -> np.ndarray:
        """Return what the log partial likelihood would gain from one more row like each."""
        return add_one(response, predictor)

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
            terms, expected = symbolic_terms(pm.math, times, predictor, events, weights)
            # The rows' expected events sum to the events. They only share the total out fairly.
            return terms - disconnected_grad(expected)

        inputs = predictor, given["events"], given.get("sample_weight", 1.0)
        return pm.CustomDist(name, *inputs, dist=dist, logp=logp, class_name="Cox", **options)
