"""The columns of pandas, polars and Arrow tables, with their values and their declared levels."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_polars, get_pyarrow, is_pandas_dataframe

from pymc_epgig.data.input.labels import name_of, sort_names
from pymc_epgig.data.input.tables import Label, Table, listing, plain


def column_names(X: Any) -> list[Any] | None:
    """Return the names of a data frame's columns as they are, or None for anything else."""
    if is_pandas_dataframe(X):
        return X.columns.tolist()
    frame = nw.from_native(X, pass_through=True)
    return frame.columns if isinstance(frame, nw.DataFrame) else None


def as_frame(values: Any) -> Any | None:
    """Return a library's column as a data frame, which keeps its dtype, or else None."""
    pandas, arrow = get_pandas(), get_pyarrow()
    if pandas and isinstance(values, pandas.Series):
        return values.to_frame()
    if pandas and isinstance(values, pandas.Index | pandas.api.extensions.ExtensionArray):
        return pandas.Series(values).to_frame()
    if arrow and isinstance(values, arrow.Array):
        values = arrow.chunked_array([values])
    series = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(series, nw.Series):
        return series.to_frame().to_native()
    return values if isinstance(series, nw.DataFrame) else None


def from_pandas(X: Any, name: str, wanted: Sequence[Label] | None) -> Table:
    """Return some columns of a pandas frame, whose labels are still to be checked."""
    # pandas is read directly: narwhals visits columns one by one, which is slow on wide frames.
    columns, positions = _select(X.columns.tolist(), wanted, name)
    X = X if positions is None else X.iloc[:, positions]
    numeric = np.array([dtype.kind in "biuf" for dtype in X.dtypes], dtype=bool)
    others, declared, ordered = {}, {}, set()
    for j in np.flatnonzero(~numeric).tolist():
        others[j], dtype = _pandas_values(X, j), X.dtypes.iloc[j]
        if dtype.name == "category":
            declared[j], is_ordered = _names(dtype.categories), dtype.ordered
        elif isinstance(dtype, get_pandas().ArrowDtype) and _is_dictionary(dtype.pyarrow_dtype):
            column = get_pyarrow().table({"": X.iloc[:, j]})[0]
            declared[j] = _arrow_levels(column, f"Column {columns[j]!r} of {name}")
            is_ordered = column.type.ordered
        else:
            continue
        if is_ordered:
            ordered.add(j)
    block = X if numeric.all() else X.iloc[:, numeric]
    numbers = block.to_numpy(dtype=np.float64, na_value=np.nan)
    source = partial(_pandas_values, X)
    return Table(name, columns, numbers, others, declared, X.index, ordered=ordered, source=source)


def from_narwhals(X: Any, name: str, wanted: Sequence[Label] | None) -> Table:
    """Return some columns of any other frame, whose labels are still to be checked."""
    columns, positions = _select(X.columns, wanted, name)
    X = X if positions is None else X[:, positions]
    numeric, others, declared, ordered = [], {}, {}, set()
    for j, (column, dtype) in enumerate(X.schema.items()):
        if dtype.is_integer() or dtype.is_float():
            numeric.append(j)
            continue
        others[j] = _narwhals_values(X, j)
        if dtype == nw.Enum:
            declared[j] = _names(dtype.categories)
            ordered.add(j)
        elif dtype == nw.Categorical and X.implementation.is_pyarrow():
            declared[j] = _arrow_levels(X[column].to_native(), f"Column {column!r} of {name}")
            if nw.is_ordered_categorical(X[column]):
                ordered.add(j)
        elif dtype == nw.Categorical:
            declared[j] = _sorted_names(set(others[j]))
    numbers = _narwhals_numbers(X[:, numeric]) if numeric else np.empty((len(X), 0))
    source = partial(_narwhals_values, X)
    return Table(name, columns, numbers, others, declared, ordered=ordered, source=source)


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
        raise ValueError(
            f"{name} lacks columns that the fit had: {listing(missing)}. Add them under those "
            "names."
        )
    position = {label: j for j, label in enumerate(found)}
    return chosen, None if chosen == found else [position[label] for label in chosen]


def _pandas_values(X: Any, j: int) -> np.ndarray:
    series = X.iloc[:, j]
    if isinstance(series.dtype, np.dtype):
        return series.to_numpy()
    return series.astype(object).to_numpy(na_value=None)


def _narwhals_values(X: Any, j: int) -> np.ndarray:
    # NumPy would round the integers in a column with gaps, and has no type for 128 bits.
    return np.fromiter(X[:, j].to_list(), dtype=object)


def _narwhals_numbers(X: Any) -> np.ndarray:
    if X.implementation.is_polars():
        # polars cannot give NumPy an Int128, which is also its common type of Int64 and UInt64.
        X = X.to_native().cast(get_polars().Float64)
    return X.to_numpy().astype(np.float64, copy=False)


def _is_dictionary(arrow_type: Any) -> bool:
    return get_pyarrow().types.is_dictionary(arrow_type)


def _arrow_levels(column: Any, described: str) -> list[Label]:
    """Return the levels of a chunked Arrow dictionary, in their order if they have one."""
    if not column.type.ordered:
        # Such a dictionary lists the levels as the rows happened to bring them.
        return _sorted_names(column.unique().to_pylist())
    orders = [_names(chunk.dictionary.to_pylist()) for chunk in column.chunks]
    longest = max(orders, key=len, default=[])
    for order in orders:
        members = set(order)
        if [level for level in longest if level in members] != order:
            raise ValueError(
                f"{described} has chunks that order its levels as {listing(longest)} and as "
                f"{listing(order)}. Give them all one dictionary."
            )
    return longest


def _names(levels: Any) -> list[Label]:
    return [name for name in dict.fromkeys(map(name_of, levels)) if name is not None]


def _sorted_names(levels: Any) -> list[Label]:
    return sort_names({name: level for level in levels if (name := name_of(level)) is not None})
