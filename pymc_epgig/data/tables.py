"""Arrays, sparse matrices and data frames, read as columns of numbers or of labels."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, is_pandas_dataframe, is_pandas_series
from scipy import sparse

type Label = str | int | float | bool
#: A float64 array, or a float64 SciPy array in canonical CSC form.
type Matrix = Any

_NUMBER = re.compile(
    r"[<>≤≥]?=?\s?[-+−–(]?[$€£]?\s?[-+−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?\s?[-%$€£)]?"
)
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_DAY, _YEAR = r"[0-3]?\d(st|nd|rd|th)?", r"(1[89]|2[01])\d\d"
# A year must be there: date parsers would also take the band "10-20" and the name "May".
_DATE = re.compile(
    rf"""((mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
    ( {_YEAR} [-/.年]\ ? (0?[1-9]|1[0-2]|{_MONTH}) ([-/.月]\ ? {_DAY} 日? | 月)
    | {_YEAR} [-/] (0[1-9]|1[0-2]) | (0?[1-9]|1[0-2]) / {_YEAR}
    | {_DAY} [-/.]\ ? {_DAY} [-/.]\ ? ({_YEAR}|\d\d)
    | ({_DAY} [-/.\ ]*)? {_MONTH} [-/,\ ]* ({_DAY} [-/,\ ]+)? ({_YEAR}|\d\d)
    ) ([t,\ ]+ \d\d?:\d\d.*)?""",
    re.VERBOSE,
)
_TIMES = "holds dates or durations. Convert them to numbers, such as days since a start."
_OR_DECLARE = "or give it a categorical dtype if these are categories."


def plain(label: Any) -> Label:
    """Return a name or level as a value that JSON keeps; intervals, dates and such become text."""
    if isinstance(label, np.number | np.bool_ | np.str_):
        label = label.item()
    return label if isinstance(label, str | int | float) else str(label)


def listing(labels: Sequence[Any]) -> str:
    """Quote the first few labels, for a message."""
    more = f" and {len(labels) - 5} more" if len(labels) > 5 else ""
    return ", ".join(repr(plain(label)) for label in labels[:5]) + more


@dataclass(frozen=True, eq=False)
class Table:
    """The columns of a user's table.

    Attributes
    ----------
    name : str
        The argument's name, for messages.
    columns : tuple or None
        The column names of a data frame.
    numbers : ndarray or csc_array
        The numeric columns side by side, as float64. This may be the caller's own memory, so
        never write to it. It may hold NaN until :meth:`require_finite` has been called.
    labels : dict
        The other columns by position: object arrays, with None for a missing value to be filled.
    declared : dict
        The levels, in order, of those among ``labels`` that have a categorical dtype.
    index : pandas.Index or None
        The row labels of a pandas object.
    missing : {"error", "fill"} or None
        What becomes of missing values. None refuses them where the user has no choice.
    """

    name: str
    columns: tuple[Label, ...] | None
    numbers: Matrix
    labels: dict[int, np.ndarray] = field(default_factory=dict)
    declared: dict[int, list[Label]] = field(default_factory=dict)
    index: Any = None
    missing: str | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return self.numbers.shape[0], self.numbers.shape[1] + len(self.labels)

    @property
    def numeric(self) -> np.ndarray:
        """The positions of the columns in ``numbers``."""
        return np.delete(np.arange(self.shape[1]), list(self.labels))

    def describe(self, j: int) -> str:
        """Name a column, for a message."""
        if self.columns is None:
            return self.name if self.shape[1] == 1 else f"Column {j} of {self.name}"
        return f"Column {self.columns[j]!r} of {self.name}"

    def describe_row(self, i: int) -> str:
        """Name a row, for a message."""
        unlabelled = self.index is None or self.index[i] == i
        return f"row {i}" if unlabelled else f"row {i} (index {self.index[i]})"

    def column(self, j: int) -> np.ndarray:
        """Return one column, of numbers or of labels."""
        if j in self.labels:
            return self.labels[j]
        values = self.numbers[:, [j - sum(k < j for k in self.labels)]]
        return (values.toarray() if sparse.issparse(values) else values)[:, 0]

    def require_finite(self) -> None:
        """Raise an error that locates the first infinite number, or gap not to be filled."""
        with np.errstate(all="ignore"):
            suspects = self.numeric[~np.isfinite(self.numbers.sum(axis=0))]
        for j in suspects:
            values = self.column(j)
            faults = np.isinf(values) if self.missing == "fill" else ~np.isfinite(values)
            for i in np.flatnonzero(faults)[:1]:
                raise ValueError(self._bad_cell(i, j, "NaN" if np.isnan(values[i]) else None))

    def require_numbers(self, j: int) -> None:
        """Raise an error if a column holds labels, quoting one that is least like a number."""
        if j in self.labels:
            values = self.labels[j]
            i = next((i for i, v in enumerate(values) if v and not _reads_as_float(v)), 0)
            raise ValueError(
                f"{self.describe(j)} must be numeric, but holds text or categories, such as "
                f"{values[i]!r} in row {i}. Convert it to numbers."
            )

    def levels(self, j: int) -> list[Label]:
        """Return the levels that occur in a column of labels, in declared or else sorted order.

        Text that was probably not meant as categories is refused.
        """
        seen = set(self.labels[j]) - {None}
        if j in self.declared:
            return [level for level in self.declared[j] if level in seen]
        levels = sorted(seen, key=str)
        dates = [level for level in levels if _DATE.fullmatch(_spelling(level))]
        if 2 * len(dates) >= len(levels):
            raise ValueError(
                f"{self.describe(j)} holds dates as text: {listing(dates)}. Convert them to "
                f"numbers, such as days since a start, {_OR_DECLARE}"
            )
        numbers = [level for level in levels if _NUMBER.fullmatch(str(level).strip())]
        amounts = len(levels) > 10 and all(_NUMBER.match(str(level)) for level in levels)
        if amounts or 2 * len(numbers) >= len(levels):
            examples = sorted(levels, key=_reads_as_float)
            raise ValueError(
                f"{self.describe(j)} holds numbers as text: {listing(examples)}. Convert it to "
                f"numbers (check the decimal mark and the code for missing values), {_OR_DECLARE}"
            )
        if len(levels) > max(10, self.shape[0] / 2):
            raise ValueError(
                f"{self.describe(j)} has {len(levels)} different texts in {self.shape[0]} rows, "
                f"like an identifier: {listing(levels)}. Drop it, {_OR_DECLARE}"
            )
        self.require_distinct(j, levels)
        return levels

    def require_distinct(self, j: int, levels: Sequence[Label]) -> None:
        """Raise an error if two levels of a column, not declared as such, read as the same word."""
        spellings: dict[str, Label] = {}
        for level in () if j in self.declared else levels:
            other = spellings.setdefault(_spelling(level), level)
            if other is not level:
                # Escapes show the difference between texts that are drawn alike.
                alike = len({unicodedata.normalize("NFC", str(v)) for v in (other, level)}) == 1
                quote = ascii if alike else repr
                raise ValueError(
                    f"{self.describe(j)} has both {quote(other)} and {quote(level)}, which differ "
                    "only in spacing, case, Unicode form, a final full stop or type. Make them "
                    f"equal, {_OR_DECLARE}"
                )

    def codes(self, j: int, levels: Sequence[Label | None]) -> np.ndarray:
        """Return the position in ``levels`` of each value of a column."""
        position = {level: k for k, level in enumerate(levels)}
        values = self.column(j).tolist()
        if j not in self.labels and None in position:
            values = [None if math.isnan(value) else value for value in values]
        codes = np.array([position.get(value, -1) for value in values])
        for i in np.flatnonzero(codes < 0)[:1]:
            raise ValueError(
                f"{self.describe(j)} has the unseen level {values[i]!r} in row {i}. "
                f"The fit knew {listing([level for level in levels if level is not None])}."
            )
        return codes

    def _bad_cell(self, i: int, j: int, gap: str | None) -> str:
        """Word the refusal of a missing value of some kind or, with no ``gap``, an infinite one."""
        what = f"a missing value ({gap})" if gap else "an infinite value"
        option = ', or fit with missing="fill"' if gap and self.missing else ""
        place = self.describe_row(i)
        return f"{self.describe(j)} has {what} in {place}. Drop the row or fill it in{option}."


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
    if is_pandas_dataframe(X):
        table = _from_pandas(X, name, columns)
    elif isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame):
        table = _from_narwhals(frame, name, columns)
    elif isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame. Collect it first.")
    else:
        table = _from_array(X, name)
    table = _sort_out(replace(table, missing=missing))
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
    table = read_table(values, name, columns)
    if table.shape[0] != rows_of.shape[0]:
        raise ValueError(
            f"{rows_of.name} has {rows_of.shape[0]} rows but {name} has {table.shape[0]}."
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


def positions_of(keys: list[Any], table: Table, argument: str) -> list[int]:
    """Locate columns by name or, for an integer that names no column, by position."""
    p = table.shape[1]
    named = {column: j for j, column in enumerate(table.columns or ())}
    keys = [plain(key) for key in keys]
    found: list[Any] = [named.get(key, key) for key in keys]
    if unknown := [key for key in found if not (isinstance(key, int) and -p <= key < p)]:
        has = f"has {p} unnamed columns" if table.columns is None else "has no such column"
        raise ValueError(f"{argument} refers to {listing(unknown)}, but X {has}.")
    return found


def _spelling(label: Label) -> str:
    """Return a label without what varies by accident between keyboards, programs and typists."""
    text = str(label)
    if not (text.isascii() and text.isprintable()):
        # Format and control characters, such as the zero-width space and NUL, are invisible.
        text = "".join(
            c for c in text if c.isspace() or unicodedata.category(c) not in ("Cf", "Cc")
        )
        text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    text = " ".join(text.lower().split())
    return text.removesuffix(".").removesuffix("。").rstrip()


def _reads_as_float(value: Any) -> bool:
    try:
        float(value)
    except ValueError:
        return False
    return True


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
                    raise ValueError(table._bad_cell(i, j, gap))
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
