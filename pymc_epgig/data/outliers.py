"""Training values that lie so far from the rest of their column that they would decide its fit.

A value is far if, as a new row, it would be beyond the bounds that the other rows set.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymc_epgig._runtime.jit import kernel
from pymc_epgig._runtime.warnings import warn_at_call
from pymc_epgig.data.input.tables import Table
from pymc_epgig.data.terms.bounds import (
    LONE_REACH,
    ColumnSummary,
    half_widths,
    name_other_columns,
    name_rows,
)
from pymc_epgig.families import Family, Response
from pymc_epgig.linalg.columns import Packed, pack
from pymc_epgig.linalg.matrices import Matrix
from pymc_epgig.linalg.moments import column_extremes, column_moments

#: Values are set apart from the rest at these shares of the greatest distance from the mean. The
#: second finds codes of two sizes, such as 99 and 999.
_CUTS = (1 / 2, 1 / 16)
#: A column is examined only if it reaches this many times the middle 60% of a few of its rows.
_SCREEN, _SCREEN_ROWS = 20.0, 50
#: A value is judged only against at least this many others, of which all the zeros count as one.
_FEWEST_OTHERS = 10
#: The most entries that are examined at once.
_BLOCK = 1 << 20


class UsualRange(NamedTuple):
    """The bounds of a column's values but for the far ones."""

    low: float
    high: float

    def excludes(self, values: np.ndarray) -> np.ndarray:
        """Return a mask of the far values."""
        return (values < self.low) | (values > self.high)


def check_far_values(
    table: Table, weights: np.ndarray, summary: ColumnSummary
) -> dict[int, UsualRange]:
    """Warn of a table's far values, and return the usual range of each column that has any."""
    ranges = _find_ranges(table, weights, summary)
    _warn(
        table,
        weights,
        ranges,
        "One such value can determine its column's effect, or hide it. If it is a code for a "
        'missing value, replace it with NaN and fit with missing="fill". If it is real, consider a '
        "logarithm.",
    )
    return ranges


def check_far_outcomes(table: Table, response: Response, family: Family) -> None:
    """Warn of far values of y, if they are measurements or counts that the fit would follow."""
    if family.quadratic:
        remedy = 'use family="student_t" or a logarithm'
    elif family.scaled or family.labelled or family.censored or response.offset.any():
        # Student's t resists them, and a large exposure would explain a large count.
        return
    else:
        remedy = "see whether the fit holds without it"
    y, weights = (response.y - response.offset)[:, None], response.counts
    mean, variance = column_moments(y, weights)
    extremes = column_extremes(y, weights > 0)
    summary = ColumnSummary(mean, np.sqrt(variance), *extremes, int(np.count_nonzero(weights)))
    name = "y less the offset" if response.offset.any() else "y"
    outcomes = Table(name, None, y, index=table.index)
    _warn(
        outcomes,
        weights,
        _find_ranges(outcomes, weights, summary),
        "One such value can dominate the fit. If it is a code for a missing value, drop the row. "
        f"If it is real, {remedy}.",
    )


def _find_ranges(
    table: Table, weights: np.ndarray, summary: ColumnSummary
) -> dict[int, UsualRange]:
    """Return the usual range of each column that has far values, by its position in the table."""
    X, shares = table.numbers, weights / weights.sum()
    ranges: dict[int, UsualRange] = {}
    suspects = _suspects(X, shares, summary)
    entries = X.nnz if sparse.issparse(X) else len(shares) * len(suspects)
    for columns in np.array_split(suspects, 1 + entries // _BLOCK):
        if not len(columns):
            continue
        packed = pack(sparse.csc_array(X[:, columns]))
        for cut in _CUTS:
            reach = cut * summary.distance[columns]
            usual = _usual_ranges(packed, shares, summary.mean[columns], reach, summary.n_rows)
            ranges |= {int(table.numeric[columns[k]]): bounds for k, bounds in usual.items()}
    return dict(sorted(ranges.items()))


def _warn(table: Table, weights: np.ndarray, ranges: dict[int, UsualRange], advice: str) -> None:
    """Name the first far cell of a table, and the other columns that have any."""
    if not ranges:
        return
    first, *others = ranges
    values = table.column(first)
    rows = np.flatnonzero(ranges[first].excludes(values) & (weights > 0)).tolist()
    warn_at_call(
        f"{table.describe(first)} has the value {values[rows[0]]:g}, far from all its others, in "
        f"{name_rows(table, rows)}.{name_other_columns(table, others)} {advice}"
    )


def _suspects(X: Matrix, shares: np.ndarray, summary: ColumnSummary) -> np.ndarray:
    """Return the columns that could have far values, by tests that read little of X."""
    mean, sd, least, greatest, _ = summary
    # The variance reaches this bound only in a column of two values, whose rest is constant.
    two_valued = sd**2 > (1 - 1e-12) * (greatest - mean) * (mean - least)
    columns = np.flatnonzero((sd > 0) & (summary.distance > LONE_REACH * sd) & ~two_valued)
    # The middle of a mostly empty column is all zeros, so it need not be read.
    stored = np.diff(X.indptr)[columns] if sparse.issparse(X) else np.full(len(columns), np.inf)
    filled, middle = stored > len(shares) / 5, np.zeros(len(columns))
    if filled.any():
        rows = np.flatnonzero(shares)
        rows, read = rows[:: max(len(rows) // _SCREEN_ROWS, 1)], columns[filled]
        some = X[:, read][rows].toarray() if sparse.issparse(X) else X[np.ix_(rows, read)]
        low, high = np.quantile(some, [0.2, 0.8], axis=0)
        middle[filled] = high - low
    return columns[summary.distance[columns] > _SCREEN * middle]


def _usual_ranges(
    X: Packed, shares: np.ndarray, center: np.ndarray, reach: np.ndarray, count: float
) -> dict[int, UsualRange]:
    """Return the range of the values within ``reach``, for each column whose others are far."""
    mean, sd, farthest, nearest_apart = found = np.zeros((4, len(center)))
    _describe_within(X, shares, center, reach, found)
    varying = np.flatnonzero(sd > 1e-12 * np.abs(mean))
    room = half_widths(sd[varying], farthest[varying], count)
    far = nearest_apart[varying] > room
    return {
        k: UsualRange(mean[k] - half, mean[k] + half)
        for k, half in zip(varying[far], room[far], strict=True)
    }


@kernel(_nrt=False)
def _describe_within(
    X: Packed, shares: np.ndarray, center: np.ndarray, reach: np.ndarray, out: np.ndarray
) -> None:
    """Describe the values of each sparse column that lie within ``reach`` of its ``center``.

    ``out`` gets their mean and sd, and the distances from that mean of the farthest of them and of
    the nearest other value. It gets nothing if they are too few.
    """
    for j in range(len(center)):
        values, rows = X.values[X.starts[j] : X.starts[j + 1]], X.rows[X.starts[j] :]
        # In a nearly empty column, one or two small values say nothing of the usual size.
        if len(values) + 1 < _FEWEST_OTHERS:
            continue
        zeros, total, moment, count = 1.0, 0.0, 0.0, 0
        for i in range(len(values)):
            share = shares[rows[i]] * (abs(values[i] - center[j]) <= reach[j])
            zeros, total = zeros - shares[rows[i]], total + share
            moment, count = moment + share * values[i], count + (share > 0)
        zeros = zeros if zeros >= 1e-10 else 0.0
        if zeros and abs(center[j]) <= reach[j]:
            total, count = total + zeros, count + 1
        if count < _FEWEST_OTHERS or total <= 0.5:
            continue
        mean, squares, farthest, nearest_apart = moment / total, 0.0, 0.0, np.inf
        # The zeros are one last entry.
        for i in range(len(values) + 1):
            value, share = (values[i], shares[rows[i]]) if i < len(values) else (0.0, zeros)
            distance = abs(value - mean)
            if share and abs(value - center[j]) <= reach[j]:
                squares, farthest = squares + share * distance**2, max(farthest, distance)
            elif share:
                nearest_apart = min(nearest_apart, distance)
        out[0, j], out[1, j] = mean, np.sqrt(squares / total)
        out[2, j], out[3, j] = farthest, nearest_apart
