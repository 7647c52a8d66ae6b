"""The baseline hazard of a Cox model, whole or pooled, and the survival curves that follow."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.families import Family, Response
from pymc_epgig.model.baseline import (
    GREATEST_LOG,
    POOLED,
    cumulative_hazard,
    follow_up,
    poolable_strata,
    warn_of_late_times,
    warn_of_unknown_strata,
)
from pymc_epgig.model.provenance import digest
from pymc_epgig.model.spec import THIN
from pymc_epgig.posterior.draws import SAMPLE_DIMS, Draws, Rows, read_variable
from pymc_epgig.posterior.layout import in_order

#: The cumulative hazard that a result without its rows keeps, and the dimension of its times.
BASELINE, KNOT = "baseline_hazard", "knot"
#: With strata the knots are numbered, and these coordinates give each one's stratum and time.
KNOT_STRATUM, KNOT_TIME = "knot_stratum", "knot_time"
#: The most steps of the default times, and about the most of a pooled baseline.
STEPS = 50
#: The default times are fewer, if the curves would otherwise have more values than this (256 MB).
_MOST_VALUES = 2**25


class Hazards(NamedTuple):
    """Draws of the baseline hazards of some rows.

    Attributes
    ----------
    times : ndarray
    cumulative : ndarray of shape (chain, draw, stratum, time)
        It is NaN where a stratum's baseline is not known.
    strata : ndarray of int
        Each row's position along that axis.
    """

    times: np.ndarray
    cumulative: np.ndarray
    strata: np.ndarray

    @classmethod
    def draw(
        cls,
        draws: Draws,
        fitted: Rows,
        times: np.ndarray,
        codes: np.ndarray,
        rng: np.random.Generator,
        extended: bool = False,
    ) -> Self:
        """Draw from the rows that were fitted, for rows of the strata with these codes.

        An ``extended`` baseline stays flat after the end of its stratum's follow-up.
        """
        strata, positions = np.unique(codes, return_inverse=True)
        hazard = _draw_hazard(draws, fitted, strata[:, None], times, rng)
        ends = follow_up(fitted.response, strata)
        if extended:
            ends[np.isfinite(ends)] = np.inf
        hazard[..., times > ends[:, None]] = np.nan
        return cls(times, hazard, positions)

    def survival(self, linear: np.ndarray) -> np.ndarray:
        """Return curves (chain, draw, row, time), from the rows' predictor."""
        curves = self.cumulative.take(self.strata, axis=-2)
        curves *= -np.exp(linear.clip(max=GREATEST_LOG))[..., None]
        return np.exp(curves, out=curves)


def _draw_hazard(
    draws: Draws, rows: Rows, strata: np.ndarray, times: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw the baseline at strata and times that broadcast together, after (chain, draw)."""
    shape = np.broadcast_shapes(strata.shape, times.shape)
    if not (size := math.prod(shape)):
        return np.empty((*draws.shape, *shape))
    require_memory(
        16 * draws.size * size,
        f"Keeping {draws.size:,} draws of the baseline hazard at {size:,} times and strata",
        THIN,
    )
    parts = [
        cumulative_hazard(draws.family, rows.response, batch.at(rows)[0], strata, times, rng)
        for batch in draws.batches(rows.X.shape[0])
    ]
    return np.concatenate(parts).reshape(*draws.shape, *shape)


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

    rows = np.flatnonzero(response.weights)
    if len(response.subjects):
        # A subject's earlier rows may end at known visits, which would give its last time away.
        latest_first = rows[np.argsort(-response.y[rows])]
        rows = latest_first[np.unique(response.subjects[latest_first], return_index=True)[1]]
    end = float(pool(np.sort(response.y[rows])[-POOLED:]))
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


def stratum_labels(idata: xr.DataTree) -> list[str]:
    """Return the labels of the strata of a result that has its rows, in the order of their codes.

    A model without strata has one, whose label is empty.
    """
    constants = idata["constant_data"].data_vars
    if "stratum_code" not in constants:
        return [""]
    codes, count = constants["stratum_code"], int(constants["strata"].max()) + 1
    if not np.array_equal(np.sort(codes, axis=None), np.arange(count)):
        raise ValueError(
            "The dimension 'stratum' of idata must be whole, but some strata were removed. Pass "
            "the whole result, and select from the output instead."
        )
    return codes["stratum"].to_numpy()[np.argsort(codes.to_numpy())].tolist()


def pooled_baseline(draws: Draws, rows: Rows, labels: list[str]) -> dict[str, xr.DataArray]:
    """Return the variable with draws of the cumulative hazard at the knots, if there are any."""
    response = rows.response
    coords: dict[str, Any]
    if len(response.strata):
        parts = poolable_strata(response).items()
        if not (knots := {code: find_knots(response.take(own)) for code, own in parts}):
            return {}
        strata = np.repeat(list(knots), [len(own) for own in knots.values()])
        times = np.concatenate(list(knots.values()))
        coords = {KNOT: np.arange(len(times)), KNOT_TIME: (KNOT, times)}
        coords[KNOT_STRATUM] = KNOT, np.array([labels[code] for code in strata])
    else:
        strata, times = np.zeros(1, dtype=np.int64), find_knots(response)
        coords = {KNOT: times}
    # The same data give the same draws, yet nobody without the data can take their noise out.
    rng = np.random.default_rng(int(digest(response.y), 16))
    hazard = _draw_hazard(draws, rows, strata, times, rng)
    return {BASELINE: xr.DataArray(hazard, coords, (*SAMPLE_DIMS, KNOT))}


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
    idata: xr.DataTree,
    draws: Draws,
    times: Any,
    n_rows: int,
    rng: np.random.Generator,
    X: Any = None,
) -> Hazards:
    """Draw a result's baseline hazard for the new rows X, or else for its training rows.

    The default times may go beyond the follow-up of some strata, which draws no warning.
    """
    idata, n_curves, schema = in_order(idata), draws.size * n_rows, draws.spec.schema
    if times is not None and not np.size(times):
        return Hazards(np.empty(0), np.empty((*draws.shape, 1, 0)), np.zeros(n_rows, np.intp))
    may_be_pooled = KNOT in idata["posterior"].dims or schema.row_labels("strata")
    if may_be_pooled and "observed_data" not in idata.children:
        labels, strata = schema.read_strata(X, n_rows)
        grid, cumulative, ends = _interpolate(idata["posterior"], draws, times, n_curves, labels)
        hazards = Hazards(grid, cumulative, strata)
    else:
        rows, known = Rows.read(idata), {label: k for k, label in enumerate(stratum_labels(idata))}
        labels, strata = tuple(known), rows.response.stratum_codes
        if X is not None:
            labels, strata = schema.read_strata(X, n_rows)
        codes = np.array([known.get(label, -1) for label in labels])
        grid = read_times(times, find_knots(rows.response)[-1], n_curves)
        hazards = Hazards.draw(draws, rows, grid, codes[strata], rng)
        ends = follow_up(rows.response, codes)
    warn_of_unknown_strata([labels[k] for k in np.flatnonzero(np.isinf(ends))])
    if times is not None:
        warn_of_late_times(grid, ends)
    return hazards


def _interpolate(
    posterior: Any, draws: Draws, times: Any, n_curves: int, labels: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the times, the pooled baselines of some strata at them, and where each one ends."""
    hazard, knots, owners = np.empty((*draws.shape, 0)), np.empty(0), np.empty(0, dtype=str)
    if KNOT in posterior.dims:
        hazard = read_variable(posterior, BASELINE, KNOT)
        stratified = KNOT_STRATUM in posterior.coords
        knots = posterior[KNOT_TIME if stratified else KNOT].to_numpy()
        owners = posterior[KNOT_STRATUM].to_numpy() if stratified else np.full(len(knots), "")
    times = read_times(times, knots.max(initial=0.0), n_curves)
    size = 8 * draws.size * len(labels) * len(times)
    require_memory(
        size,
        f"The baseline hazard of {len(labels):,} strata",
        "Predict the rows of fewer strata at a time.",
    )
    cumulative = np.full((*draws.shape, len(labels), len(times)), np.nan)
    ends = np.full(len(labels), -np.inf)
    for k in np.flatnonzero(np.isin(labels, owners)):
        own = np.flatnonzero(owners == labels[k])
        # The hazard is constant between knots, so each of them has a share in each time.
        grid, units = np.append(0, knots[own]), np.eye(len(own) + 1)[1:]
        shares = np.array([np.interp(times, grid, unit, right=np.nan) for unit in units])
        cumulative[..., k, :], ends[k] = hazard[..., own] @ shares, grid[-1]
    return times, cumulative, ends
