"""The Schoenfeld residuals of a Cox posterior, and their variances along a scale of time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.families.risk_sets import EventTimes, event_times, expected_events, risk_set_means
from pymc_epgig.linalg.matrices import dense
from pymc_epgig.posterior.draws import Draws, Rows
from pymc_epgig.posterior.hazards.kaplan_meier import KaplanMeier
from pymc_epgig.posterior.references import against_references

#: Scores are taken at so many draws. Their variances change less and cost more, so at fewer.
SCORE_DRAWS, VARIANCE_DRAWS = 400, 32


def read_cox(idata: Any, caller: str) -> tuple[Draws, Rows]:
    """Return the draws and the training rows of a Cox model, and refuse any other."""
    draws = Draws.read(idata)
    if not draws.family.censored:
        raise ValueError(
            f"{caller} is for family='cox', not for a {draws.family.name} model. Check other "
            "models with with_predictive or kfold."
        )
    return draws, Rows.read(idata)


@dataclass(frozen=True, eq=False)
class Schoenfeld:
    """A Cox posterior, its rows, and a scale of time.

    Attributes
    ----------
    draws : Draws
    rows : Rows
    events : EventTimes
    clock : ndarray
        The transformed time of each of those, from 0 at the first event to 1 at the last.
    """

    draws: Draws
    rows: Rows
    events: EventTimes
    clock: np.ndarray

    @classmethod
    def read(cls, idata: Any, transform: str, caller: str) -> Self:
        """Read a result, and transform its event times."""
        draws, rows = read_cox(idata, caller)
        rows = rows if rows.response.weights.all() else rows.weighted(rows.response.weights)
        if sparse.issparse(rows.X):
            rows = rows._replace(X=sparse.csc_array(rows.X))
        events = event_times(rows.response)
        if not np.ptp(events.times):
            raise ValueError(
                "All the events are at one time, so no effect can be seen to change over time. "
                "Check that y holds the times first, and then the event."
            )
        clock = _transformed(events.times, rows, transform)
        return cls(draws, rows, events, (clock - clock.min()) / (np.ptp(clock) or 1.0))

    @cached_property
    def contrasts(self) -> Draws:
        """The draws, with each level against the first. The first's own feature has an sd of 0."""
        return against_references(self.draws, None)[0]

    @cached_property
    def sd(self) -> np.ndarray:
        """The sd of each feature, or 0 if it has no effect of its own."""
        return np.array(self.contrasts.spec.feature_sd)

    @cached_property
    def dead(self) -> np.ndarray:
        """The rows that have events."""
        return np.flatnonzero(self.rows.response.events)

    @property
    def places(self) -> np.ndarray:
        """The position of each of those rows' time among the ``events``."""
        return self.rows.response.risk_sets.end[self.dead]

    def scores(self) -> np.ndarray:
        """Return the sum of the residuals, and of them times the clock: (2, feature, draw)."""
        (X, response), powers = self.rows, np.vander(self.clock, 2, increasing=True).T
        draws = self.draws.spaced(min(SCORE_DRAWS, self.draws.size))
        size = 48 * draws.size * X.shape[1]
        require_memory(size, f"Checking {X.shape[1]:,} features", "Fit the model to fewer columns.")
        observed = np.zeros((2, X.shape[0]))
        observed[:, self.dead] = response.weights[self.dead] * powers[:, self.places]
        parts = []
        for batch in draws.batches(X.shape[0]):
            expected = [self._expected(predictor, powers) for predictor in batch.at(self.rows)[0]]
            parts.append((observed - expected).reshape(-1, X.shape[0]) @ X)
        scores = np.concatenate(parts).reshape(draws.size, 2, -1)
        return np.moveaxis(scores, 0, -1) / np.where(self.sd, self.sd, np.inf)[:, None]

    def moments(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return posterior means for some terms, whose features are the rows of an array.

        The first result has the standardised residuals, shaped (term, event, feature). The second
        sums the covariance in each event's risk set, times the powers 0, 1 and 2 of the clock. It
        is shaped (3, term, feature, feature).
        """
        (X, response), efron = self.rows, self.draws.family.efron
        size = 8 * features.size * (10 * X.shape[0] + 16 * features.shape[1])
        require_memory(
            size, f"A test of {features.shape[1]:,} features", "Test fewer features together."
        )
        Z = dense(X[:, features.ravel()])
        Z = np.ascontiguousarray((Z - Z.mean(axis=0)) / self.sd[features.ravel()])

        def by_term(values: np.ndarray) -> np.ndarray:
            return values.reshape(len(values), *features.shape).swapaxes(0, 1)

        def products(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
            return np.array([by_term(values * w[:, None]).mT @ by_term(values) for w in weights])

        residuals, information = Z[self.dead], products(Z, self._mean_expected)
        counts, count = self.events.counts * self._powers, len(self._predictors)
        for predictor in self._predictors:
            means = risk_set_means(response, efron, predictor, Z)
            residuals -= means[self.places] / count
            information -= products(means, counts) / count
        return by_term(residuals), information

    @cached_property
    def centre(self) -> np.ndarray:
        """The mean of the contrasts over the draws at which :meth:`moments` are taken."""
        return self.contrasts.spaced(len(self._predictors)).coef.mean(axis=(0, 1))

    @cached_property
    def _predictors(self) -> np.ndarray:
        return self.draws.spaced(min(VARIANCE_DRAWS, self.draws.size)).at(self.rows)[0]

    @cached_property
    def _powers(self) -> np.ndarray:
        return np.vander(self.clock, 3, increasing=True).T

    @cached_property
    def _mean_expected(self) -> np.ndarray:
        each = (self._expected(predictor, self._powers) for predictor in self._predictors)
        return sum(each, np.zeros(1)) / len(self._predictors)

    def _expected(self, predictor: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return expected_events(self.rows.response, self.draws.family.efron, predictor, factors)


def _transformed(times: np.ndarray, rows: Rows, transform: str) -> np.ndarray:
    if transform == "identity":
        return times
    if transform == "log":
        if not times.all():
            raise ValueError("transform='log' cannot take an event at time 0. Use transform='km'.")
        return np.log(times)
    if transform != "km":
        raise ValueError(f"transform must be 'km', 'log' or 'identity', not {transform!r}.")
    curve = KaplanMeier.of(rows.response)
    # If all who are at risk die before others enter, the curve would stay at 0 from there on.
    dying = np.where(curve.dying < curve.at_risk, curve.dying, 0.0)
    return 1 - curve._replace(dying=dying).survival(times, before=True)
