"""Wide bounds on each column, beyond which a new value is more likely a mistake than a datum."""

import warnings
from pathlib import Path

import numpy as np

from pymc_epgig.data.moments import column_extremes
from pymc_epgig.data.tables import Table, listing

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

_PACKAGE = str(Path(__file__).parents[1])


def find_bounds(
    table: Table, mean: np.ndarray, sd: np.ndarray, counted: np.ndarray
) -> tuple[Bounds, Bounds]:
    """Return the lower and upper bounds, from the numeric columns' moments over some rows.

    The bounds are shared with a fit, so how far a column reaches, which is a fact about one row,
    is first rounded up to a power of two.
    """
    least, greatest = column_extremes(table.numbers, counted)
    bounds = np.full((2, table.shape[1]), None)
    varies = sd > 0
    reach = np.maximum(greatest - mean, mean - least)[varies] / sd[varies]
    mean, sd = mean[varies], sd[varies]
    lone = (reach > LONE_REACH) & (2 * reach**2 > counted.sum())
    width = sd * np.maximum(TAIL_ROOM * _power_above(reach) ** 2, LEAST_WIDTH)
    width[lone] *= LONE_FACTOR
    # Round numbers are short in a saved file, and do not give the mean away.
    step = _power_above(sd)
    ends = np.floor((mean - width) / step), np.ceil((mean + width) / step)
    bounds[:, table.numeric[varies]] = step * ends
    return tuple(bounds[0]), tuple(bounds[1])


def warn_beyond(table: Table, lower: Bounds, upper: Bounds) -> None:
    """Issue one warning, on behalf of the user's call, if any value is out of bounds."""
    # None becomes NaN, which no value is beyond.
    low, high = np.array([lower, upper], dtype=float)
    numeric, (least, greatest) = table.numeric, column_extremes(table.numbers)
    beyond = numeric[(least < low[numeric]) | (greatest > high[numeric])].tolist()
    if not beyond:
        return
    j, *others = beyond
    values = table.column(j)
    i, *more = np.flatnonzero((values < low[j]) | (values > high[j])).tolist()
    rows = f" and {len(more):,} more" if more else ""
    names = [table.columns[k] if table.columns else k for k in others]
    also = f" The same goes for the columns {listing(names)}." if others else ""
    warnings.warn(
        f"{table.describe(j)} is far outside its training range in {table.describe_row(i)}{rows}, "
        f"with the value {values[i]:g}.{also} Predictions there may be absurd. Check the units, "
        "and any code for missing values.",
        skip_file_prefixes=(_PACKAGE,),
    )


def _power_above(values: np.ndarray) -> np.ndarray:
    return np.exp2(np.ceil(np.log2(values)))
