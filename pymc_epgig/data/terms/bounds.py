"""Wide bounds on each column, beyond which a new value is more likely a mistake than a datum."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymc_epgig._runtime.jit import kernel
from pymc_epgig._runtime.warnings import warn_at_call
from pymc_epgig.data.input.tables import Table, listing
from pymc_epgig.linalg.matrices import Matrix
from pymc_epgig.linalg.moments import column_extremes, read_only

#: A bound for each column of a table, or None where it has none.
type Bounds = tuple[float | None, ...]

#: Bounds lie at least this many sds from the mean. For most columns they lie just there, and so
#: say nothing of the extremes.
LEAST_WIDTH = 64.0
#: A column that reaches r sds gets this many times r² sds, since long tails need more room. It is
#: the most that still catches a value 100 sds outside any column with r up to 16.
TAIL_ROOM = 0.375
#: A row stands alone if it is over this many sds out and holds most of its column's variance...
LONE_REACH = 4.0
#: ...as in a sparse column. One value says little of the next, so the bounds are this much wider.
LONE_FACTOR = 64.0


class ColumnSummary(NamedTuple):
    """The moments and extremes of a table's numeric columns, over ``n_rows`` rows."""

    mean: np.ndarray
    sd: np.ndarray
    least: np.ndarray
    greatest: np.ndarray
    n_rows: float

    @property
    def distance(self) -> np.ndarray:
        """How far each column's farthest value lies from its mean."""
        return np.maximum(self.greatest - self.mean, self.mean - self.least)


def half_widths(sd: np.ndarray, distance: np.ndarray, count: float) -> np.ndarray:
    """Return how far from their means the bounds of some columns lie.

    The bounds are shared with a fit, so the ``distance`` of a column's farthest value, which is a
    fact about one row, is first rounded up to a power of two sds.
    """
    reach = distance / sd
    lone = (reach > LONE_REACH) & (2 * reach**2 > count)
    width = sd * np.maximum(TAIL_ROOM * power_above(reach) ** 2, LEAST_WIDTH)
    return np.where(lone, LONE_FACTOR * width, width)


def find_bounds(table: Table, summary: ColumnSummary) -> tuple[Bounds, Bounds]:
    """Return the lower and upper bounds of a table's columns."""
    bounds = np.full((2, table.shape[1]), None)
    varies = summary.sd > 0
    mean, sd = summary.mean[varies], summary.sd[varies]
    width = half_widths(sd, summary.distance[varies], summary.n_rows)
    # Round numbers are short in a saved file, and do not give the mean away.
    step = power_above(sd)
    ends = np.floor((mean - width) / step), np.ceil((mean + width) / step)
    bounds[:, table.numeric[varies]] = step * ends
    return tuple(bounds[0].tolist()), tuple(bounds[1].tolist())


def check_values(table: Table, lower: Bounds, upper: Bounds) -> None:
    """Refuse numbers that are not finite, and warn once, at the user's call, of far ones."""
    # A column with no bounds gets the widest finite ones, so that one pass serves both checks.
    bounds = np.array([lower, upper], dtype=float) if lower else np.nan
    widest = np.full(table.shape[1], np.finfo(float).max) * [[-1], [1]]
    low, high = np.where(np.isnan(bounds), widest, bounds)
    numeric = table.numeric
    beyond = numeric[~_within(table.numbers, low[numeric], high[numeric])].tolist()
    if not beyond:
        return
    table.require_finite()
    j, *others = beyond
    values = table.column(j)
    rows = np.flatnonzero((values < low[j]) | (values > high[j])).tolist()
    warn_at_call(
        f"{table.describe(j)} is far outside its training range in {name_rows(table, rows)}, "
        f"with the value {values[rows[0]]:g}.{name_other_columns(table, others)} Predictions "
        "there may be absurd. Check the units, and any code for missing values."
    )


def name_rows(table: Table, rows: list[int]) -> str:
    """Name the first of some rows and count the rest, for a message."""
    more = f" and {len(rows) - 1:,} more" if len(rows) > 1 else ""
    return table.describe_row(rows[0]) + more


def name_other_columns(table: Table, columns: list[int]) -> str:
    """Return a sentence that extends a message to more columns, if there are any."""
    if not columns:
        return ""
    names = [table.columns[j] if table.columns else j for j in columns]
    return f" The same goes for the columns {listing(names)}."


def _within(X: Matrix, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Tell for each column whether all its values lie within bounds, as NaN does not."""
    # NumPy's minimum and maximum take two passes, which are slow along short rows.
    X = np.array(column_extremes(X)) if sparse.issparse(X) else X
    within = np.ones(X.shape[1], dtype=bool)
    if X.flags.f_contiguous:
        _scan_columns(read_only(X.T), low, high, within)
    else:
        _scan_rows(read_only(X), low, high, within)
    return within


@kernel
def _scan_columns(
    columns: np.ndarray, low: np.ndarray, high: np.ndarray, within: np.ndarray
) -> None:
    for j in range(len(columns)):
        count = 0
        for i in range(columns.shape[1]):
            count += (low[j] <= columns[j, i]) & (columns[j, i] <= high[j])
        within[j] = count == columns.shape[1]


@kernel
def _scan_rows(rows: np.ndarray, low: np.ndarray, high: np.ndarray, within: np.ndarray) -> None:
    for i in range(len(rows)):
        for j in range(len(within)):
            within[j] &= (low[j] <= rows[i, j]) & (rows[i, j] <= high[j])


def power_above(values: np.ndarray) -> np.ndarray:
    """Round up to a power of two."""
    return np.exp2(np.ceil(np.log2(values)))
