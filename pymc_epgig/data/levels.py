"""The columns that label groups of rows, whose levels each get a random intercept."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from pymc_epgig.data.arguments import positions_of
from pymc_epgig.data.tables import Table, plain

#: A grouping with at least so many levels marks subjects: new rows will be of new ones.
FEWEST_SUBJECTS = 10


@dataclass(frozen=True)
class Grouping:
    """A grouping of the rows. It does not hold the labels, which may identify people.

    Attributes
    ----------
    name : str
    columns : tuple of int
        The columns whose values together make a level.
    count : int
        The number of levels in the training rows.
    """

    name: str
    columns: tuple[int, ...]
    count: int


def read_random(
    random: Any, table: Table
) -> tuple[tuple[Grouping, ...], tuple[str, ...], np.ndarray]:
    """Return the groupings that ``random`` names, all their levels' labels, and the rows' codes."""
    if random is None:
        return (), (), np.empty((0, 0), dtype=np.int64)
    entries = (
        list(random)
        if isinstance(random, Iterable) and not isinstance(random, str | tuple)
        else [random]
    )
    groupings: dict[str, Grouping] = {}
    labels: list[str] = []
    rows = []
    for entry in entries:
        keys = list(entry) if isinstance(entry, tuple | list) else [entry]
        columns = tuple(j % table.shape[1] for j in positions_of(keys, table, "random"))
        name = ":".join(str(table.columns[j]) if table.columns else f"x{j}" for j in columns)
        if name in groupings or not columns:
            raise ValueError(f"random must name each grouping once, but has {entry!r}.")
        for j in table.labels.keys() & columns:
            table.require_distinct(j, sorted(set(table.labels[j]) - {None}, key=str))
        rows.append(_labels_of(name, columns, table))
        levels = sorted(set(rows[-1]), key=lambda text: (len(text), text))
        if len(levels) < 2:
            raise ValueError(f"random has {name!r}, which is the same in every row.")
        groupings[name], labels = Grouping(name, columns, len(levels)), labels + levels
    return tuple(groupings.values()), tuple(labels), _code(rows, labels, table)


def level_codes(groupings: Sequence[Grouping], labels: Sequence[str], table: Table) -> np.ndarray:
    """Return the position in ``labels`` of each row's level, shaped (grouping, row).

    Levels that are not among them get the numbers that follow.
    """
    return _code([_labels_of(g.name, g.columns, table) for g in groupings], labels, table)


def _code(rows: list[list[str]], labels: Sequence[str], table: Table) -> np.ndarray:
    known = {label: code for code, label in enumerate(labels)}
    codes = [[known.setdefault(label, len(known)) for label in own] for own in rows]
    return np.array(codes, dtype=np.int64).reshape(len(rows), table.shape[0])


def grouping_of(groupings: Sequence[Grouping]) -> np.ndarray:
    """Return the grouping of each level."""
    return np.repeat(np.arange(len(groupings)), [grouping.count for grouping in groupings])


def indicators(codes: np.ndarray, count: int) -> sparse.csc_array:
    """Return the matrix that adds up the effects of each row's levels, out of so many."""
    rows = np.tile(np.arange(codes.shape[1]), len(codes))
    return sparse.csc_array((np.ones(codes.size), (rows, codes.ravel())), (codes.shape[1], count))


def subjects(groupings: Sequence[Grouping]) -> int | None:
    """Return the grouping whose levels default folds keep whole: the coarsest with enough."""
    counts = {k: g.count for k, g in enumerate(groupings) if g.count >= FEWEST_SUBJECTS}
    return min(counts, key=counts.__getitem__, default=None)


def _labels_of(name: str, columns: tuple[int, ...], table: Table) -> list[str]:
    """Return each row's label, as text that is the same for 308, 308.0 and "308"."""
    parts = []
    for j in columns:
        values = [plain(value) if value is not None else np.nan for value in table.column(j)]
        for i, value in enumerate(values):
            if isinstance(value, float) and not abs(value) < 2**53:
                fault = "is missing" if np.isnan(value) else "is too large a number. Make it text"
                raise ValueError(
                    f"{table.describe(j)} labels rows, but {table.describe_row(i)} {fault}."
                )
        parts.append(
            [f"{v:.0f}" if isinstance(v, float) and v.is_integer() else str(v) for v in values]
        )
    # A colon within a label must not read as the one between two.
    return [
        f"{name}[{':'.join(t.replace(':', '::') if len(row) > 1 else t for t in row)}]"
        for row in zip(*parts, strict=True)
    ]
