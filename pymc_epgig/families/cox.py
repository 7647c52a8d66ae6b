"""Cox's partial likelihood, with strata, late entry, and Efron's or Breslow's rule for ties.

It is the marginal likelihood of a hazard that jumps at the event times, under the prior dΛ/Λ on
each jump. Under Efron's rule a time has a jump for each of its events.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pymc_epgig._runtime.calls import address_of
from pymc_epgig.families.base import Family, Fault, Values
from pymc_epgig.families.kernels import EVALUATE, Kernels
from pymc_epgig.families.offsets import exposure_fault
from pymc_epgig.families.response import Response
from pymc_epgig.families.risk_scores import add_one, leave_one_out
from pymc_epgig.families.risk_sets import partial_likelihood


def _efron(
    response: Response,
    parameters: np.ndarray,
    predictor: np.ndarray,
    terms: np.ndarray,
    gradient: np.ndarray,
    curvature: np.ndarray,
) -> float:
    return partial_likelihood(response, True, predictor, gradient, curvature)


def _breslow(
    response: Response,
    parameters: np.ndarray,
    predictor: np.ndarray,
    terms: np.ndarray,
    gradient: np.ndarray,
    curvature: np.ndarray,
) -> float:
    return partial_likelihood(response, False, predictor, gradient, curvature)


@dataclass(frozen=True)
class Cox(Family):
    """The hazard of a row is exp(predictor) times a baseline of any shape."""

    #: The share of the observations that are events.
    event_share: float = 1.0
    #: The rule for tied events.
    ties: str = "efron"

    name, link = "cox", "log hazard ratio"
    separable = censored = coupled = True
    # The likelihood ignores the fit's level, and no result shows it. A level that wandered would
    # leave behind the Gibbs sampler's surrogate, which is centred where it was in warm-up.
    intercept_sd = 0.1

    def __post_init__(self) -> None:
        if not (isinstance(self.ties, str) and self.ties in ("efron", "breslow")):
            raise ValueError(f"ties must be 'efron' or 'breslow', not {self.ties!r}.")

    @property
    def efron(self) -> bool:
        """Whether tied events follow Efron's rule, and not Breslow's."""
        return self.ties == "efron"

    def kernels(self, *, fitting: bool = False, sampling: bool = False) -> Kernels:
        """Return the address of the partial likelihood under the rule for ties."""
        return Kernels(address_of(_efron if self.efron else _breslow, EVALUATE))

    def adapted(self, response: Response, n_classes: int) -> Self:
        """Take note of the share of events, which hold all the information."""
        share = np.average(response.events, weights=response.weights)
        return replace(self, event_share=float(share))

    def faults(self, response: Response) -> list[Fault]:
        """Require times that are not negative, events of 0 or 1, and an offset of logarithms."""
        times, events, starts = response.y, response.events, response.starts
        return [
            (times < 0, "The time in y", times, "must not be negative"),
            ((events != 0) & (events != 1), "The event in y", events, "must be 0 or 1"),
            (starts < 0, "The start in y", starts, "must not be negative"),
            (starts >= times[: len(starts)], "The start in y", starts, "must be before the stop"),
            exposure_fault(response),
        ]

    def require_outcomes(self, response: Response) -> None:
        """Require an event."""
        if not response.weights @ response.events:
            raise ValueError(
                "y has no events: every row is censored. Check that the event flag is 1 where the "
                "event happened."
            )

    def fold_labels(self, response: Response) -> np.ndarray | None:
        """Return the events, unless all the rows but one are alike."""
        events = response.events[response.weights > 0]
        return response.events if 1 < events.sum() < len(events) - 1 else None

    def fit_intercept(self, response: Response, parameters: Values) -> float:
        """Return 0, since the baseline takes up any constant."""
        return 0.0

    def log_density(self, response: Response, parameters: Values, predictor: Any) -> np.ndarray:
        """Return what the log partial likelihood would lose without each row.

        These terms do not sum to it, but they are the ones that leave-one-out validation needs.
        """
        return leave_one_out(response, self.efron, predictor)

    def log_predictive(self, response: Response, parameters: Values, predictor: Any) -> np.ndarray:
        """Return what the log partial likelihood would gain from one more row like each."""
        return add_one(response, self.efron, predictor)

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
