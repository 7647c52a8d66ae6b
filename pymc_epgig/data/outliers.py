"""Training values that lie so far from the rest of their column that they would decide its fit.

A value is far if, as a new row, it would be beyond the bounds that the other rows set.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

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
    X, shares, ranges = table.numbers, weights / weights.sum(), {}
    suspects = _suspects(X, shares, summary)
    entries = X.nnz if sparse.issparse(X) else len(shares) * len(suspects)
    for columns in np.array_split(suspects, 1 + entries // _BLOCK):
        if not len(columns):
            continue
        values = _Entries.of(X[:, columns], shares)
        distances = np.abs(values.value - summary.mean[columns][values.column])
        for cut in _CUTS:
            apart = distances > cut * summary.distance[columns][values.column]
            for k, usual in _usual_ranges(values, apart, summary.n_rows).items():
                ranges[int(table.numeric[columns[k]])] = usual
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


class _Entries(NamedTuple):
    """Some columns' values and their shares of the weight. A column's zeros are one entry."""

    column: np.ndarray
    value: np.ndarray
    share: np.ndarray

    @classmethod
    def of(cls, X: Matrix, shares: np.ndarray) -> "_Entries":
        stored, width = sparse.coo_array(X), X.shape[1]
        zeros = 1 - np.bincount(stored.col, shares[stored.row], width)
        zeros[zeros < 1e-10] = 0.0
        column = np.append(stored.col, np.arange(width))
        value = np.append(stored.data, np.zeros(width))
        share = np.append(shares[stored.row], zeros)
        counted = share > 0
        return cls(column[counted], value[counted], share[counted])


def _suspects(X: Matrix, shares: np.ndarray, summary: ColumnSummary) -> np.ndarray:
    """Return the columns that could have far values, by tests that read little of X."""
    mean, sd, least, greatest, _ = summary
    # The variance reaches this bound only in a column of two values, whose rest is constant.
    two_valued = sd**2 > (1 - 1e-12) * (greatest - mean) * (mean - least)
    columns = np.flatnonzero((sd > 0) & (summary.distance > LONE_REACH * sd) & ~two_valued)
    if not len(columns):
        return columns
    rows = np.flatnonzero(shares)
    rows = rows[:: max(len(rows) // _SCREEN_ROWS, 1)]
    some = X[rows][:, columns].toarray() if sparse.issparse(X) else X[np.ix_(rows, columns)]
    low, high = np.quantile(some, [0.2, 0.8], axis=0)
    return columns[summary.distance[columns] > _SCREEN * (high - low)]


def _usual_ranges(entries: _Entries, apart: np.ndarray, count: float) -> dict[int, UsualRange]:
    """Return the range of the other entries, for each column in which those set apart are far."""
    column, value, share = entries
    share, width = np.where(apart, 0.0, share), column.max() + 1
    total = np.maximum(np.bincount(column, share), 1e-300)
    mean = np.bincount(column, share * value) / total
    distances = np.abs(value - mean[column])
    sd = np.sqrt(np.bincount(column, share * distances**2) / total)
    farthest, nearest_apart = np.zeros(width), np.full(width, np.inf)
    np.maximum.at(farthest, column[~apart], distances[~apart])
    np.minimum.at(nearest_apart, column[apart], distances[apart])

    # In a nearly empty column, one or two small values say nothing of the usual size.
    enough = np.bincount(column[~apart], minlength=width) >= _FEWEST_OTHERS
    varying = np.flatnonzero((sd > 1e-12 * np.abs(mean)) & (total > 0.5) & enough)
    room = half_widths(sd[varying], farthest[varying], count)
    far = nearest_apart[varying] > room
    return {
        k: UsualRange(mean[k] - half, mean[k] + half)
        for k, half in zip(varying[far], room[far], strict=True)
    }
