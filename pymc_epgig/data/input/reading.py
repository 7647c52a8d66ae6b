"""Arrays, sparse matrices and data frames, read as tables."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series
from scipy import sparse

from pymc_epgig.data.input.frames import as_frame, from_narwhals, from_pandas
from pymc_epgig.data.input.labels import EXACT_INTEGERS, Labels, is_blank
from pymc_epgig.data.input.tables import Label, Place, Table

_NOT_SCALAR = Mapping | list | set | np.ndarray | complex


class Partition(NamedTuple):
    """Some rows of a Dask table, which are read as any table is, but for their names in errors."""

    rows: Any
    place: Place


def is_dask(values: Any) -> bool:
    """Tell whether something is a Dask collection, without importing Dask."""
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(values)


def read_table(
    X: Any,
    name: str = "X",
    columns: Sequence[Label] | None = None,
    missing: str | None = None,
    *,
    known: Collection[int] = (),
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
    known : collection of int
        The columns whose labels a fit has learned. Blank text may be one of those, so it is left
        for the caller to judge.
    """
    X, place = X if isinstance(X, Partition) else (X, None)
    if is_dask(X):
        raise TypeError(
            f"{name} is a Dask collection, but this call needs its rows in memory. If they fit, "
            f"pass {name}.compute(). docs/reference/cluster.md lists the Gaussian fits that take "
            "it as it is."
        )
    if is_pandas_dataframe(X):
        table = from_pandas(X, name, columns)
    elif isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame):
        table = from_narwhals(frame, name, columns)
    elif isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame. Collect it first, with {name}.collect().")
    else:
        table = _from_array(X, name)
    table = _sort_out(replace(table, missing=missing, place=place), known)
    for size, unit in zip(table.shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(
                f"{name} is empty: it has 0 {unit}(s) (shape={table.shape}) "
                "while a minimum of 1 is required."
            )
    return table


def read_vector(values: Any, name: str, rows_of: Table, *, known: Collection[int] = ()) -> Table:
    """Read one value for each row of a table, as a table of one column."""
    table = read_columns(values, name, rows_of, known=known)
    if table.shape[1] != 1:
        raise ValueError(
            f"{name} must be one-dimensional, but has shape {table.shape}. Pass a single column."
        )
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
    values: Any,
    name: str,
    rows_of: Table,
    columns: Sequence[Label] | None = None,
    *,
    known: Collection[int] = (),
) -> Table:
    """Read a vector or a table of finite values, whose rows are those of another table."""
    index = _index_of(values)
    if (frame := as_frame(values)) is not None:
        values = frame
    elif not sparse.issparse(values):
        values = _as_array(values)
        values = values.reshape(-1, 1) if values.ndim < 2 else values
    place = rows_of.place
    table = read_table(Partition(values, place) if place else values, name, columns, known=known)
    if table.shape[0] != rows_of.shape[0]:
        where = f" in partition {place.number}" if place else ""
        raise ValueError(
            f"{rows_of.name} has {rows_of.shape[0]} rows but {name} has {table.shape[0]}{where}. "
            "They must describe the same rows, so drop any row from both."
        )
    _require_one_index({rows_of.name: rows_of.index, name: index})
    table.require_finite()
    return table


def require_aligned(**arguments: Any) -> None:
    """Raise an error if the tables and pandas objects among some arguments differ in index.

    The members of a pair, such as times and events, count as arguments of their own.
    """
    indexes: dict[str, Any] = {}
    for name, values in arguments.items():
        if isinstance(values, tuple) and len(values) == 2:
            indexes |= {f"{name}[{k}]": _index_of(part) for k, part in enumerate(values)}
        else:
            indexes[name] = _index_of(values)
    _require_one_index(indexes)


def _index_of(values: Any) -> Any:
    has_index = isinstance(values, Table) or is_pandas_series(values) or is_pandas_dataframe(values)
    return values.index if has_index else None


def _require_one_index(indexes: dict[str, Any]) -> None:
    names = [name for name, index in indexes.items() if index is not None]
    for name in names[1:]:
        first, index = indexes[names[0]], indexes[name]
        # A wrong length has a plainer message of its own.
        if len(index) == len(first) and not index.equals(first):
            raise ValueError(
                f"{names[0]} and {name} have different indexes, so their rows may not match. "
                f"Align them with {name}.loc[{names[0]}.index], or pass {name}.to_numpy() to "
                "match by position."
            )


def _as_array(values: Any) -> np.ndarray:
    if np.ma.is_masked(values):
        filled = values.data.astype(object)
        filled[values.mask] = None
        return filled
    array = np.asarray(values)
    # NumPy turns a list's numbers into text if it also holds text, and rounds its long integers
    # if it also holds floats.
    is_list_of_floats = isinstance(values, list | tuple) and array.dtype.kind == "f"
    if array.dtype.kind == "U" or (is_list_of_floats and (abs(array) >= EXACT_INTEGERS).any()):
        return np.asarray(values, dtype=object)
    return array


def _from_array(X: Any, name: str) -> Table:
    X = X if sparse.issparse(X) else _as_array(X)
    if X.ndim != 2:
        raise ValueError(
            f"{name} must be two-dimensional, but has shape {X.shape}. Reshape your data with "
            "reshape(-1, 1) if it is one column, or reshape(1, -1) if it is one row. Take one "
            "row of a data frame as X.iloc[[i]]."
        )
    if X.dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported: {name} has dtype {X.dtype}. Pass real numbers."
        )
    if sparse.issparse(X):
        # A matrix that is not canonical is copied, since summing duplicates works in place.
        shared = X.format == "csc" and not X.has_canonical_format
        X = sparse.csc_array(X, dtype=np.float64, copy=shared)
        X.sum_duplicates()
        return Table(name, None, X)
    if X.dtype.kind not in "biufmM":
        X = X.astype(object, copy=False)
    source = partial(_array_values, X)
    if X.dtype.kind in "biuf":
        return Table(name, None, X.astype(np.float64, copy=False), source=source)
    return Table(name, None, np.empty((len(X), 0)), dict(enumerate(X.T)), source=source)


def _array_values(X: np.ndarray, j: int) -> np.ndarray:
    return X[:, j]


def _sort_out(table: Table, known: Collection[int]) -> Table:
    """Name the labels in the columns of objects. Move those of mere numbers to ``numbers``."""
    names, parsed, converted = {}, {}, {}
    for j, values in table.labels.items():
        kinds = set(map(type, values)) if values.dtype == object else {values.dtype.type}
        if j not in table.declared and _are_numbers(kinds):
            converted[j] = values.astype(np.float64)
            continue
        if any(issubclass(kind, _NOT_SCALAR) for kind in kinds):
            i = next(i for i, value in enumerate(values) if isinstance(value, _NOT_SCALAR))
            raise TypeError(
                f"{table.describe(j)} has a {type(values[i]).__name__} in row {i}: each entry of "
                "the argument must be a string or a real number."
            )
        labels = Labels.of(values)
        gaps = _find_gaps(table, j, labels, j in known)
        present = {type(value) for value, gap in zip(labels.given, gaps, strict=True) if not gap}
        if j not in table.declared and j not in known and _are_numbers(present):
            numbers = np.where(gaps, np.nan, np.fromiter(labels.given, dtype=object))
            converted[j] = numbers.astype(np.float64)[labels.codes]
            continue
        own = np.fromiter(labels.names, dtype=object)
        own[gaps] = None
        names[j], parsed[j] = own[labels.codes], labels
    numbers = table.numbers
    if converted:
        order = np.argsort([*table.numeric, *converted])
        numbers = np.column_stack([numbers, *converted.values()])[:, order]
    return replace(table, numbers=numbers, labels=names, parsed=parsed)


def _find_gaps(table: Table, j: int, labels: Labels, may_be_blank: bool) -> np.ndarray:
    """Return which of a column's distinct values are missing, or raise an error if none may be."""
    absent = np.array([name is None for name in labels.names], dtype=bool)
    blank = np.array([j not in table.declared and is_blank(n) for n in labels.names], dtype=bool)
    refused = absent if may_be_blank else absent | blank
    if table.missing != "fill" and refused.any():
        i = int(refused[labels.codes].argmax())
        gap = "blank text" if blank[labels.codes[i]] else "NaN or None"
        raise ValueError(table.bad_cell(i, j, gap))
    return absent | blank


def _are_numbers(kinds: set[type]) -> bool:
    # NumPy derives its durations from its integers.
    numbers = (issubclass(kind, Real | Decimal | np.bool_) for kind in kinds)
    return all(numbers) and np.timedelta64 not in kinds
