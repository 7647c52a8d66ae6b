"""A Cox model's cumulative baseline hazard in each stratum, and times that are drawn from it."""

import numpy as np

from pymc_epgig._runtime.jit import kernel
from pymc_epgig._runtime.warnings import warn_at_call
from pymc_epgig.data.input.tables import listing
from pymc_epgig.families import Family, Response
from pymc_epgig.families.risk_sets import EventTimes, event_times, log_jumps

#: A time in a baseline that is kept without its rows is shared by so many, or is their mean.
POOLED = 5
#: Logarithms are cut off here, so that the product of two exponentials is finite.
GREATEST_LOG = 300.0


def follow_up(response: Response, strata: np.ndarray) -> np.ndarray:
    """Return the last time at which a row of each of some strata is at risk, or else -inf."""
    counted, codes = response.weights > 0, response.stratum_codes
    ends = np.full(max(codes.max(), strata.max(initial=0)) + 2, -np.inf)
    np.maximum.at(ends, codes[counted], response.y[counted])
    return ends[strata]


def warn_of_late_times(times: np.ndarray, ends: np.ndarray | float) -> None:
    """Warn if some times come after the end of a baseline. One with no rows has no end."""
    known = np.extract(np.isfinite(ends), ends)
    if (times > known.min(initial=np.inf)).any():
        whose = "the baseline hazard" if len(known) == 1 else "a stratum's baseline hazard"
        warn_at_call(
            f"times go beyond {known.min():g}, where {whose} ends. Survival is NaN there. Ask for "
            "earlier times."
        )


def warn_of_unknown_strata(labels: list[str]) -> None:
    """Warn if some new rows are of strata that have no baseline."""
    if labels:
        warn_at_call(
            f"The fit has no baseline hazard for {listing(labels)}, so survival is NaN there. "
            f"Either no training row was of that stratum, or it had fewer than {POOLED} subjects "
            "with events, whose times are not stored apart from the data. Check the label, or "
            "predict from a posterior that still has its training data."
        )


def poolable_strata(response: Response) -> dict[int, np.ndarray]:
    """Return the rows of each stratum that has events of ``POOLED`` subjects, by its code."""
    strata, weights = response.strata, response.weights
    dead = np.flatnonzero(weights * response.events)
    if len(response.subjects):
        pairs = np.column_stack([strata, response.subjects])[dead]
        dead = dead[np.unique(pairs, axis=0, return_index=True)[1]]
    counts = np.bincount(strata[dead], weights[dead] if response.unit_weight else None)
    rows = np.split(np.argsort(strata, kind="stable"), np.bincount(strata).cumsum())
    return {code: rows[code] for code in np.flatnonzero(counts >= POOLED).tolist()}


def _draw_totals(
    family: Family, response: Response, predictor: np.ndarray, rng: np.random.Generator
) -> tuple[EventTimes, np.ndarray]:
    """Draw the cumulative hazard at each event time, for each row of ``predictor``."""
    events, logs = event_times(response), log_jumps(response, family.efron, predictor, rng)
    totals = np.exp(logs.clip(max=GREATEST_LOG), order="C")
    _accumulate(totals, events.strata)
    return events, totals


@kernel
def _accumulate(jumps: np.ndarray, strata: np.ndarray) -> None:
    for totals in jumps:
        for t in range(1, len(strata)):
            if strata[t] == strata[t - 1]:
                totals[t] += totals[t - 1]


def cumulative_hazard(
    family: Family,
    response: Response,
    predictor: np.ndarray,
    strata: np.ndarray,
    times: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw the baseline of some strata at some times, for each row of ``predictor``.

    ``strata`` and ``times`` broadcast together. After the last event a baseline is flat.
    """
    events, totals = _draw_totals(family, response, predictor, rng)
    # Complex numbers sort by their real part and then by their imaginary one.
    passed = (events.strata + 1j * events.times).searchsorted(strata + 1j * times, "right")
    return np.where(passed > events.strata.searchsorted(strata), totals[:, passed - 1], 0.0)


def replicate_times(
    family: Family, response: Response, predictor: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw an uncensored time for each row, after its start, for each row of ``predictor``.

    ArviZ counts tied times once. So each jump of the hazard is spread over the time since the last,
    and the rows that outlive their stratum's follow-up get distinct times within 1% after it.
    """
    events, totals = _draw_totals(family, response, predictor, rng)
    linear = (predictor + response.offset).clip(-GREATEST_LOG, GREATEST_LOG)
    strata, first = response.stratum_codes, response.risk_sets.first
    opening, closing = (events.strata.searchsorted(strata, side) for side in ("left", "right"))
    reached = np.where(first > opening, totals[:, first - 1], 0.0) + family.random(rng, (), linear)
    starts = response.starts if len(response.starts) else np.zeros(len(strata))
    ends = np.maximum(follow_up(response, strata), response.y)
    times = ends * (1.01 - 0.01 * rng.random(reached.shape))
    for draw, (hazard, wanted) in enumerate(zip(totals, reached, strict=True)):
        found = (events.strata + 1j * hazard).searchsorted(strata + 1j * wanted, "right")
        rows = np.flatnonzero(found < closing)
        at = found[rows]
        before = np.where(at > first[rows], events.times[at - 1], starts[rows])
        times[draw, rows] = before + (events.times[at] - before) * rng.random(len(rows))
    return times
