"""Classes, levels and subjects of any type, and the names by which a fit knows them."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

type Label = str | int | float | bool

#: From here on, a float cannot tell neighbouring integers apart.
EXACT_INTEGERS = 2**53


class Labels(NamedTuple):
    """A column that is read as labels.

    Attributes
    ----------
    given : list
        Its distinct values, as the user gave them.
    names : list
        The :func:`name_of` each.
    codes : ndarray of int
        The position among them of each row's value.
    """

    given: list[Any]
    names: list[Any]
    codes: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """Read a vector of any dtype."""
        if values.dtype == object:
            rows = values.tolist()
            position = {value: k for k, value in enumerate(dict.fromkeys(rows))}
            given = list(position)
            codes = np.fromiter(map(position.__getitem__, rows), np.intp, len(rows))
        else:
            distinct, codes = np.unique(values, return_inverse=True)
            # tolist would turn nanoseconds into integers.
            given = list(distinct) if values.dtype.kind in "mM" else distinct.tolist()
        return cls(given, [name_of(value) for value in given], codes)

    def seen(self, rows: np.ndarray) -> dict[Label, Any]:
        """Return the labels that some rows have, as they were given, by their names."""
        present = np.flatnonzero(np.bincount(self.codes[rows])).tolist()
        return {self.names[k]: self.given[k] for k in present}

    def find(self, known: Sequence[Label | None]) -> np.ndarray:
        """Return the position of each row's label among some names, or -1.

        Blank text counts as missing, which is None, unless it is known as a label.
        """
        position = {name: k for k, name in enumerate(known)}
        found = []
        for name, given in zip(self.names, self.given, strict=True):
            if name not in position:
                name = None if is_blank(name) else former_name_of(given)
            found.append(position.get(name, -1))
        return np.array(found, dtype=np.intp)[self.codes]


def name_of(label: Any) -> Label | None:
    """Return a value that JSON keeps, and that is equal for equal labels. A missing one has None.

    Examples
    --------
    >>> [name_of(label) for label in (Decimal("2.50"), datetime(2024, 1, 31), np.nan)]
    [2.5, '2024-01-31', None]
    """
    if type(label) is str:
        return label
    if isinstance(label, np.datetime64 | np.timedelta64 | timedelta):
        import pandas as pd

        label = pd.Timestamp(label) if isinstance(label, np.datetime64) else pd.Timedelta(label)
    elif isinstance(label, np.generic):
        label = label.item()
    # NaN, NaT and pandas' NA are the values that do not equal themselves.
    if label is None or str(label == label) != "True":
        return None
    if isinstance(label, str | int | float):
        return label
    if isinstance(label, Decimal) and label.is_finite():
        if label == int(label):
            return int(label)
        fits_a_float = Decimal(repr(float(label))) == label
        return float(label) if fits_a_float else f"{label:f}".rstrip("0")
    if isinstance(label, Real | Decimal):
        return float(label)
    if isinstance(label, datetime):
        moment = label.astimezone(UTC) if label.tzinfo else label
        return str(moment).removesuffix(" 00:00:00")
    return str(label)


def former_name_of(label: Any) -> Label | None:
    """Return the name that a fit saved by release 0.2 has for a category, such as a date."""
    name = name_of(label)
    if isinstance(name, bool):
        return str(name)
    return name if name is None or isinstance(label, str | int | float | np.generic) else str(label)


def text_of(name: Label | None) -> str:
    """Return a name as text that is the same for 308, 308.0 and "308", and for True and 1."""
    return str(int(name) if isinstance(name, int | float) and name.is_integer() else name)


def is_blank(name: Any) -> bool:
    """Tell whether a label is text with nothing but spaces."""
    return isinstance(name, str) and not name.strip()


def is_rounded(name: Any) -> bool:
    """Tell whether a label is a float so large that it may stand for several integers."""
    return isinstance(name, float) and abs(name) >= EXACT_INTEGERS


def is_time(label: Any) -> bool:
    """Tell whether a label is a date, a time or a duration."""
    # pandas' Period is the one type of time that derives from neither Python's nor NumPy's.
    kinds = date | time | timedelta | np.datetime64 | np.timedelta64
    return isinstance(label, kinds) or type(label).__name__ == "Period"


def time_dtype(labels: Sequence[Any]) -> str | None:
    """Return NumPy's dtype for labels that are all durations, or all dates with no time zone."""
    if all(isinstance(label, timedelta | np.timedelta64) for label in labels):
        return "timedelta64[ns]"
    dates = all(isinstance(label, date | np.datetime64) for label in labels)
    zoned = any(getattr(label, "tzinfo", None) for label in labels)
    return "datetime64[us]" if dates and not zoned else None


def sort_names(labels: Mapping[Label, Any]) -> list[Label]:
    """Sort names by the values of their labels. Of mixed types, numbers come before text."""
    try:
        return sorted(labels, key=labels.__getitem__)
    except TypeError:
        return sorted(labels, key=lambda name: (isinstance(name, str), name))


def as_vector(labels: Iterable[Any]) -> np.ndarray:
    """Return labels in a vector that changes none: of objects, unless NumPy has their type."""
    labels = list(labels)
    if all(isinstance(label, np.datetime64 | np.timedelta64) for label in labels):
        return np.array(labels)
    if all(isinstance(label, int | float | np.number | np.bool_) for label in labels):
        numbers = np.array(labels)
        if numbers.tolist() == labels:
            return numbers
    return np.fromiter(labels, dtype=object)
