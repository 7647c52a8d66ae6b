"""The baseline hazard of a Cox model, whole or pooled, and the survival curves that follow."""

import math
from typing import Any

import numpy as np
import xarray as xr

from pymc_epgig.families import Family, Response, risk_sets
from pymc_epgig.families.cox import unknown
from pymc_epgig.families.risk_sets import GREATEST_LOG, POOLED, follow_up
from pymc_epgig.model.provenance import digest
from pymc_epgig.posterior.draws import SAMPLE_DIMS, Draws, Rows, read_variable
from pymc_epgig.posterior.layout import in_order

#: The cumulative hazard that a result without its rows keeps, and the dimension of its times.
BASELINE, KNOT = "baseline_hazard", "knot"
#: The most steps of the default times, and about the most of a pooled baseline.
STEPS = 50
#: The default times are fewer, if the curves would otherwise have more values than this (256 MB).
_MOST_VALUES = 2**25


def cumulative_hazard(
    draws: Draws, rows: Rows, times: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw the baseline at some times, shaped (chain, draw, time)."""
    batches = draws.batches(rows.X.shape[0])
    parts = [risk_sets.cumulative_hazard(rows.response, b.at(rows)[0], times, rng) for b in batches]
    return np.concatenate(parts).reshape(*draws.shape, len(times))


def survival(hazard: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """Return curves (..., row, time), from a baseline (..., time) and a predictor (..., row)."""
    curves = -np.exp(linear.clip(max=GREATEST_LOG))[..., None] * hazard[..., None, :]
    return np.exp(curves, out=curves)


def bounded(family: Family, linear: np.ndarray) -> np.ndarray:
    """Return a predictor, cut off if it is a log hazard ratio: separated rows make those huge."""
    return linear.clip(-GREATEST_LOG, GREATEST_LOG) if family.censored else linear


def find_knots(response: Response) -> np.ndarray:
    """Return rising times that are no single row's, the last of them near the end of follow-up.

    A knot is the mean time of ``POOLED`` rows, or a coarse time after the last event. A step
    between two has at least as many events, or none.
    """

    def pool(times: np.ndarray) -> np.ndarray:
        # Rounding must not move the mean of tied times to just before them.
        return times.mean(axis=-1).clip(times[..., 0], times[..., -1])

    end = float(pool(np.sort(response.y[response.weights > 0])[-POOLED:]))
    events = np.sort(response.y[response.weights * response.events > 0])
    means = pool(events[np.arange(len(events) - POOLED + 1)[:, None] + np.arange(POOLED)])
    total, knots, before = events.searchsorted(end, "right"), [], 0
    for time, passed in zip(means, events.searchsorted(means, "right"), strict=True):
        # The last steps are shorter, since each event there is a larger jump.
        least = max(POOLED, min(total / STEPS, (total - before) / 5))
        if passed - before >= least and time < end and not 0 < total - passed < POOLED:
            knots.append(time)
            before = passed
    if total - before >= POOLED and means[-1] < end:
        # Follow-up may go on long after the last event, and the hazard must not be spread over it.
        # These times are so far apart that the choice says little of when that event was.
        halvings = means[-1] + (end - means[-1]) / 2.0 ** np.arange(1, 11)
        knots.extend(halvings[halvings > events[-1]][-1:])
    return np.array([*knots, end])


def pooled_baseline(draws: Draws, rows: Rows) -> xr.DataArray:
    """Return draws of the cumulative hazard at the knots."""
    knots = find_knots(rows.response)
    # The same data give the same draws, yet nobody without the data can take their noise out.
    rng = np.random.default_rng(int(digest(rows.response.y), 16))
    hazard = cumulative_hazard(draws, rows, knots, rng)
    return xr.DataArray(hazard, {KNOT: knots}, (*SAMPLE_DIMS, KNOT))


def read_times(times: Any, end: float, n_curves: int) -> np.ndarray:
    """Return the user's times, or round ones from 0 to at most ``end``."""
    if times is None:
        if not end:
            return np.zeros(1)
        least = end / np.clip(_MOST_VALUES // n_curves, 5, STEPS)
        power = math.floor(math.log10(least))
        step = next(step for step in (1, 2, 5, 10) if step * 10.0**power >= least)
        # Read as decimals, they equal the numbers that a user would type.
        grid = np.array([float(f"{k * step}e{power}") for k in range(STEPS + 1)])
        return grid[grid <= end]
    values = np.atleast_1d(times)
    if values.ndim > 1 or values.dtype.kind not in "iuf":
        raise ValueError(f"times must be a list of numbers in the unit of y, not {times!r}.")
    invalid = values[~(np.isfinite(values) & (values >= 0))]
    if len(invalid):
        raise ValueError(f"times must be finite and not negative, but holds {invalid[0]}.")
    return values.astype(np.float64)


def read_baseline(
    idata: xr.DataTree, draws: Draws, times: Any, n_rows: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the times for some new rows, and draws of a result's cumulative hazard at them."""
    posterior = in_order(idata)["posterior"]
    if KNOT not in posterior.dims or "observed_data" in idata.children:
        rows = Rows.read(idata)
        times = read_times(times, find_knots(rows.response)[-1], draws.size * n_rows)
        gaps = unknown(times, follow_up(rows.response))
        return times, cumulative_hazard(draws, rows, times, rng) + gaps
    hazard, knots = read_variable(posterior, BASELINE, KNOT), posterior[KNOT].to_numpy()
    times = read_times(times, knots[-1], draws.size * n_rows)
    # The hazard is constant between knots, so each of them has a share in each time.
    shares = [np.interp(times, np.append(0, knots), row) for row in np.eye(len(knots) + 1)[1:]]
    return times, hazard @ np.array(shares) + unknown(times, knots[-1])


def replicate_times(
    draws: Draws, rows: Rows, reached: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the times at which each draw's baseline reaches some values (chain, draw, row).

    ArviZ counts tied times once. So the hazard is spread evenly between knots, and the rows that
    outlive the follow-up get distinct times within 1% after it.
    """
    end = follow_up(rows.response)
    knots = np.unique([*find_knots(rows.response), end])
    hazard, times = cumulative_hazard(draws, rows, knots, rng), np.empty(reached.shape)
    for at in np.ndindex(draws.shape):
        within = np.interp(reached[at], np.append(0, hazard[at]), np.append(0, knots))
        later = end * (1.01 - 0.01 * rng.random(len(within)))
        times[at] = np.where(reached[at] > hazard[at][-1], later, within)
    return times
