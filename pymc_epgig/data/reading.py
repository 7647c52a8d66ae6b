"""Arrays, sparse matrices and data frames, read as tables."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, is_pandas_dataframe, is_pandas_series
from scipy import sparse

from pymc_epgig.data.tables import Label, Place, Table, listing, plain

_TIMES = "holds dates or durations. Convert them to numbers, such as days since a start."


class Partition(NamedTuple):
    """Some rows of a Dask table, which are read as any table is, but for their names in errors."""

    rows: Any
    place: Place


def is_dask(values: Any) -> bool:
    """Tell whether something is a Dask collection, without importing Dask."""
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(values)


def read_table(
    X: Any, name: str = "X", columns: Sequence[Label] | None = None, missing: str | None = None
) -> Table:
    """Read an array, a sparse matrix or a data frame, without copying float64 numbers.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame
        Two-dimensional, with at least one row and one column.
    name : str
        The argument's name, for messages.
    columns : sequence, optional
        Take only these columns of a data frame, in this order. Arrays have no names to match.
    missing : {"error", "fill"}, optional
        The user's choice for missing values, where there is one.
    """
    X, place = X if isinstance(X, Partition) else (X, None)
    if is_dask(X):
        raise TypeError(
            f"{name} is a Dask collection, but this call needs its rows in memory. If they fit, "
            f"pass {name}.compute(). docs/cluster.md lists the Gaussian fits that take it as it is."
        )
    if is_pandas_dataframe(X):
        table = _from_pandas(X, name, columns)
    elif isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame):
        table = _from_narwhals(frame, name, columns)
    elif isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame. Collect it first.")
    else:
        table = _from_array(X, name)
    table = _sort_out(replace(table, missing=missing, place=place))
    for size, unit in zip(table.shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(
                f"{name} is empty: it has 0 {unit}(s) (shape={table.shape}) "
                "while a minimum of 1 is required."
            )
    return table


def read_vector(values: Any, name: str, rows_of: Table) -> Table:
    """Read one value for each row of a table, as a table of one column."""
    table = read_columns(values, name, rows_of)
    if table.shape[1] != 1:
        raise ValueError(f"{name} must be one-dimensional, but has shape {table.shape}.")
    return table


def read_numbers(values: Any, name: str, table: Table) -> np.ndarray | None:
    """Return a finite number for each row of a table, from a vector or from one number for all."""
    if values is None:
        return None
    if np.isscalar(values):
        values = np.full(table.shape[0], values)
    vector = read_vector(values, name, table)
    vector.require_numbers(0)
    return vector.column(0)


def read_columns(
    values: Any, name: str, rows_of: Table, columns: Sequence[Label] | None = None
) -> Table:
    """Read a vector or a table of finite values, whose rows are those of another table."""
    # A bare pandas Categorical has no index, but as an array it would lose its order.
    bare = hasattr(values, "categories") and not is_pandas_series(values)
    if bare:
        values = get_pandas().Series(values)
    series = nw.from_native(values, allow_series=True, pass_through=True)
    if is_pandas_series(values):
        values = values.to_frame()
    elif isinstance(series, nw.Series):
        values = series.to_frame().to_native()
    elif not isinstance(series, nw.DataFrame) and not sparse.issparse(values):
        values = _as_array(values)
        values = values.reshape(-1, 1) if values.ndim < 2 else values
    place = rows_of.place
    table = read_table(Partition(values, place) if place else values, name, columns)
    if table.shape[0] != rows_of.shape[0]:
        where = f" in partition {place.number}" if place else ""
        raise ValueError(
            f"{rows_of.name} has {rows_of.shape[0]} rows but {name} has {table.shape[0]}{where}."
        )
    index = None if bare else table.index
    if not (index is None or rows_of.index is None or index.equals(rows_of.index)):
        raise ValueError(
            f"{rows_of.name} and {name} have different indexes, so their rows may not match. "
            f"Align them with {name}.loc[{rows_of.name}.index], or pass {name}.to_numpy() to "
            "match by position."
        )
    table.require_finite()
    return table


def _as_array(values: Any) -> np.ndarray:
    if np.ma.is_masked(values):
        filled = values.data.astype(object)
        filled[values.mask] = None
        return filled
    array = np.asarray(values)
    # NumPy would turn the numbers in a list that also holds text into text.
    return np.asarray(values, dtype=object) if array.dtype.kind == "U" else array


def _select(
    names: Sequence[Any], wanted: Sequence[Label] | None, name: str
) -> tuple[tuple[Label, ...], list[int] | None]:
    """Return the names to read, and their positions unless they are all the columns in order."""
    found = tuple(label if type(label) is str else plain(label) for label in names)
    chosen = found if wanted is None else tuple(wanted)
    counts = Counter(found)
    if repeated := [label for label in dict.fromkeys(chosen) if counts[label] > 1]:
        raise ValueError(f"{name} has several columns named {listing(repeated)}. Rename them.")
    if missing := [label for label in chosen if label not in counts]:
        raise ValueError(f"{name} lacks columns that the fit had: {listing(missing)}.")
    position = {label: j for j, label in enumerate(found)}
    return chosen, None if chosen == found else [position[label] for label in chosen]


def _from_pandas(X: Any, name: str, wanted: Sequence[Label] | None) -> Table:
    # pandas is read directly: narwhals visits columns one by one, which is slow on wide frames.
    columns, positions = _select(X.columns.tolist(), wanted, name)
    X = X if positions is None else X.iloc[:, positions]
    numeric = np.array([dtype.kind in "biuf" for dtype in X.dtypes], dtype=bool)
    others, declared = {}, {}
    for j in np.flatnonzero(~numeric).tolist():
        series = X.iloc[:, j]
        if series.dtype.kind in "mM":
            raise ValueError(f"Column {columns[j]!r} of {name} {_TIMES}")
        if series.dtype.name == "category":
            declared[j] = [plain(level) for level in series.cat.categories]
        others[j] = series.astype(object).to_numpy(na_value=None)
    block = X if numeric.all() else X.iloc[:, numeric]
    numbers = block.to_numpy(dtype=np.float64, na_value=np.nan)
    return Table(name, columns, numbers, others, declared, X.index)


def _from_narwhals(X: Any, name: str, wanted: Sequence[Label] | None) -> Table:
    columns, positions = _select(X.columns, wanted, name)
    X = X if positions is None else X[:, positions]
    numeric, others, declared = [], {}, {}
    for j, (column, dtype) in enumerate(X.schema.items()):
        if dtype.is_temporal():
            raise ValueError(f"Column {column!r} of {name} {_TIMES}")
        if dtype.is_integer() or dtype.is_float():
            numeric.append(j)
            continue
        others[j] = np.fromiter(X[column].to_list(), dtype=object)
        if dtype == nw.Enum:
            declared[j] = list(dtype.categories)
        elif dtype == nw.Categorical:
            declared[j] = sorted(set(others[j]) - {None})
    numbers = X[:, numeric].to_numpy() if numeric else np.empty((len(X), 0))
    return Table(name, columns, numbers.astype(np.float64, copy=False), others, declared)


def _from_array(X: Any, name: str) -> Table:
    X = X if sparse.issparse(X) else _as_array(X)
    if X.ndim != 2:
        raise ValueError(
            f"{name} must be two-dimensional, but has shape {X.shape}. Reshape your data with "
            "reshape(-1, 1) if it is one column, or reshape(1, -1) if it is one row. Take one "
            "row of a data frame as X.iloc[[i]]."
        )
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {X.dtype}.")
    if X.dtype.kind in "mM":
        raise ValueError(f"{name} {_TIMES}")
    if sparse.issparse(X):
        # A matrix that is not canonical is copied, since summing duplicates works in place.
        shared = X.format == "csc" and not X.has_canonical_format
        X = sparse.csc_array(X, dtype=np.float64, copy=shared)
        X.sum_duplicates()
        return Table(name, None, X)
    if X.dtype.kind in "biuf":
        return Table(name, None, X.astype(np.float64, copy=False))
    return Table(name, None, np.empty((len(X), 0)), dict(enumerate(X.T.astype(object))))


def _sort_out(table: Table) -> Table:
    """Check the columns of Python objects, and move those that hold only numbers to ``numbers``."""
    labels, converted = {}, {}
    for j, values in table.labels.items():
        kinds = set(map(type, values))
        if j not in table.declared and _are_numbers(kinds):
            converted[j] = values.astype(np.float64)
            continue
        # pandas' Period is the one type of time that does not derive from Python's.
        times = (issubclass(k, date | time | timedelta) or k.__name__ == "Period" for k in kinds)
        if j not in table.declared and any(times):
            raise ValueError(f"{table.describe(j)} {_TIMES}")
        # Rows are read one by one only to find a fault, which the distinct texts may rule out.
        sound = kinds == {str} and all(text.strip() for text in set(values))
        gaps = np.zeros(len(values), dtype=bool)
        for i, value in enumerate(() if sound else values):
            if isinstance(value, Mapping | list | set | np.ndarray | complex):
                raise TypeError(
                    f"{table.describe(j)} has a {type(value).__name__} in row {i}: each entry of "
                    "the argument must be a string or a real number."
                )
            blank = isinstance(value, str) and j not in table.declared and not value.strip()
            # NaN and pandas' NA are the values that do not equal themselves.
            if blank or value is None or str(value == value) != "True":
                if table.missing != "fill":
                    gap = "blank text" if blank else "NaN or None"
                    raise ValueError(table.bad_cell(i, j, gap))
                gaps[i] = True
        if gaps.any() and j not in table.declared and _are_numbers(set(map(type, values[~gaps]))):
            converted[j] = np.where(gaps, np.nan, values).astype(np.float64)
            continue
        values = values if kinds == {str} else np.array([plain(v) for v in values], dtype=object)
        labels[j] = np.where(gaps, np.array(None), values) if gaps.any() else values
    numbers = table.numbers
    if converted:
        order = np.argsort([*table.numeric, *converted])
        numbers = np.column_stack([numbers, *converted.values()])[:, order]
    return replace(table, numbers=numbers, labels=labels)


def _are_numbers(kinds: set[type]) -> bool:
    return all(issubclass(kind, Real | Decimal | np.bool_) for kind in kinds)
