"""Kaplan and Meier's estimate, with weights and late entry, and what weights do to its error."""

from typing import Any, NamedTuple, Self

import numpy as np

from pymc_epgig.families import Response
from pymc_epgig.families.risk_sets import event_times, log_risks


class KaplanMeier(NamedTuple):
    """The event times of all the strata together, with the weight that is at risk and that dies."""

    times: np.ndarray
    at_risk: np.ndarray
    dying: np.ndarray

    @classmethod
    def of(cls, response: Response) -> Self:
        """Count the rows of a response, whatever their offsets."""
        pooled = Response.of(response.y, response.weights)
        pooled = pooled.timed(events=response.events, starts=response.starts)
        survivors, dying = np.exp(log_risks(pooled, np.zeros(len(pooled.y))))
        seen = dying > 0
        return cls(event_times(pooled).times[seen], (survivors + dying)[seen], dying[seen])

    def survival(self, times: Any, *, before: bool = False) -> Any:
        """Return the share that survives some times, or that reaches them."""
        curve = np.append(1.0, np.cumprod(1 - self.dying / self.at_risk))
        return curve[self.times.searchsorted(times, "left" if before else "right")]

    def population_shares(self, response: Response) -> np.ndarray:
        """Return the share of the population that a unit of weight stands for at a row's event.

        It is proportional to one over the chance of being under observation then. It is 0 for a
        censored row.
        """
        shares = np.append(self.survival(self.times, before=True) / self.at_risk, 0.0)
        return response.events * shares[self.times.searchsorted(response.y)]


def are_counts(weights: np.ndarray) -> bool:
    """Tell whether weights repeat rows. Any others are taken for sampling weights."""
    return bool((weights == weights.round()).all())


def design_effect(weights: np.ndarray) -> float:
    """Return Kish's factor for a variance that took sampling weights for counts."""
    return 1.0 if are_counts(weights) else float(weights @ weights / weights.sum())
