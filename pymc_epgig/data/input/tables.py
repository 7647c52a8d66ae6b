"""A user's table, as columns of numbers or of labels."""

import unicodedata
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pymc_epgig.data.input.labels import Label as Label
from pymc_epgig.data.input.labels import Labels, is_blank, is_rounded, is_time
from pymc_epgig.data.input.text import (
    are_amounts,
    loose_spelling,
    reads_as_date,
    reads_as_float,
    spelling,
)
from pymc_epgig.linalg.matrices import Matrix, dense

#: The remedy for a dense copy of X that would not fit in memory.
SMALLER_X = "If X is mostly zeros, pass a sparse matrix. Otherwise use fewer rows or columns."
_OR_DECLARE = "or give it a categorical dtype if these are categories."


def plain(label: Any) -> Label:
    """Return a column's name as a value that JSON keeps; intervals, dates and such become text."""
    if isinstance(label, np.number | np.bool_ | np.str_):
        label = label.item()
    return label if isinstance(label, str | int | float) else str(label)


def listing(labels: Sequence[Any]) -> str:
    """Quote the first few labels, for a message."""
    more = f" and {len(labels) - 5} more" if len(labels) > 5 else ""
    return ", ".join(repr(plain(label)) for label in labels[:5]) + more


class Place(NamedTuple):
    """Which partition of a Dask table some rows are, and the first one's position if known."""

    number: int
    start: int | None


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
        The other columns by position: object arrays of their labels' names, with None for a gap.
    declared : dict
        The levels, in order, of those among ``labels`` that have a categorical dtype.
    index : pandas.Index or None
        The row labels of a pandas object.
    missing : {"error", "fill"} or None
        What becomes of missing values. None refuses them where the user has no choice.
    place : Place or None
        Where the rows lie, if they are only a partition.
    ordered : set
        Those among ``declared`` whose dtype ranks the levels.
    source : callable or None
        Returns a column as it was given, which ``numbers`` may have rounded.
    parsed : dict
        The columns that :meth:`read_labels` need not read again.
    """

    name: str
    columns: tuple[Label, ...] | None
    numbers: Matrix
    labels: dict[int, np.ndarray] = field(default_factory=dict)
    declared: dict[int, list[Label]] = field(default_factory=dict)
    index: Any = None
    missing: str | None = None
    place: Place | None = None
    ordered: Set[int] = frozenset()
    source: Callable[[int], np.ndarray] | None = None
    parsed: dict[int, Labels] = field(default_factory=dict)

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
        number, start = self.place or (0, 0)
        row = f"row {i} of partition {number}" if start is None else f"row {start + i}"
        unlabelled = self.index is None or self.index[i] == i + (start or 0)
        return row if unlabelled else f"{row} (index {self.index[i]})"

    def column(self, j: int) -> np.ndarray:
        """Return one column, of numbers or of labels."""
        if j in self.labels:
            return self.labels[j]
        values = self.numbers[:, [j - sum(k < j for k in self.labels)]]
        return dense(values)[:, 0]

    def read_labels(self, j: int) -> Labels:
        """Return any column as labels. Classes, levels and subjects are all read through this."""
        if j in self.parsed:
            return self.parsed[j]
        return Labels.of(self.source(j) if self.source else self.column(j))

    def require_finite(self) -> None:
        """Raise an error that locates the first infinite number, or gap not to be filled."""
        with np.errstate(all="ignore"):
            suspects = self.numeric[~np.isfinite(self.numbers.sum(axis=0))]
        for j in suspects:
            values = self.column(j)
            faults = np.isinf(values) if self.missing == "fill" else ~np.isfinite(values)
            for i in np.flatnonzero(faults)[:1]:
                raise ValueError(self.bad_cell(i, j, "NaN" if np.isnan(values[i]) else None))

    def require_numbers(self, j: int) -> None:
        """Raise an error if a column holds labels, quoting one that is least like a number."""
        if j in self.labels:
            self._refuse_times(j)
            values = self.labels[j]
            i = next((i for i, v in enumerate(values) if v and not reads_as_float(v)), 0)
            raise ValueError(
                f"{self.describe(j)} must be numeric, but holds text or categories, such as "
                f"{values[i]!r} in {self.describe_row(i)}. Convert it to numbers."
            )

    def levels(self, j: int) -> list[Label]:
        """Return the levels that occur in a column of labels, in declared or else sorted order.

        Text that was probably not meant as categories is refused.
        """
        seen = set(self.labels[j]) - {None}
        if j in self.declared:
            return [level for level in self.declared[j] if level in seen]
        self._refuse_times(j)
        levels = sorted(seen, key=str)
        dates = [level for level in levels if reads_as_date(level)]
        if 2 * len(dates) >= len(levels):
            raise ValueError(
                f"{self.describe(j)} holds dates as text: {listing(dates)}. Convert them to "
                f"numbers, such as days since a start, {_OR_DECLARE}"
            )
        if are_amounts(levels):
            examples = sorted(levels, key=reads_as_float)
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
            other = spellings.setdefault(spelling(level), level)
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
        labels = self.read_labels(j)
        if any(map(is_rounded, labels.names)) and not any(map(is_rounded, levels)):
            raise ValueError(
                f"{self.describe(j)} has floats that are too large to tell its levels apart. Pass "
                "them as integers or text."
            )
        codes = labels.find(levels)
        if codes.min() < 0:
            i = int(codes.argmin())
            raise ValueError(self.unseen(i, j, labels.names[labels.codes[i]], levels))
        return codes

    def unseen(self, i: int, j: int, name: Label | None, levels: Sequence[Label | None]) -> str:
        """Word the refusal of a label that is not among some levels, with any near match."""
        if name is None or (is_blank(name) and j not in self.declared):
            return self.bad_cell(i, j, "NaN or None" if name is None else "blank text")
        known = [level for level in levels if level is not None]
        near = [level for level in known if loose_spelling(level) == loose_spelling(name)]
        advice = (
            f"If it stands for {near[0]!r}, write it so."
            if near
            else "Drop the row, or fit again with that level among the categories."
        )
        return (
            f"{self.describe(j)} has the unseen level {name!r} in {self.describe_row(i)}. The fit "
            f"knew {listing(known)}. {advice}"
        )

    def _refuse_times(self, j: int) -> None:
        if j not in self.declared and any(map(is_time, self.read_labels(j).given)):
            raise ValueError(
                f"{self.describe(j)} holds dates or durations. Convert them to numbers, such as "
                "days since a start."
            )

    def bad_cell(self, i: int, j: int, gap: str | None) -> str:
        """Word the refusal of a missing value of some kind or, with no ``gap``, an infinite one."""
        what = f"a missing value ({gap})" if gap else "an infinite value"
        option = ', or fit with missing="fill"' if gap and self.missing else ""
        place = self.describe_row(i)
        return f"{self.describe(j)} has {what} in {place}. Drop the row or fill it in{option}."
