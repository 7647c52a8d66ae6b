"""Categorical columns, coded by the declared or else the natural order of their levels."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pymc_epgig.data.input.frames import column_names
from pymc_epgig.data.input.labels import name_of, sort_names
from pymc_epgig.data.input.reading import read_table
from pymc_epgig.data.input.tables import Label, Table
from pymc_epgig.data.input.weights import read_weights

#: A hyphen is a minus sign only at the start: elsewhere it joins a range, such as "18-24".
_NUMBER = re.compile(r"((?:^[-+])?\d+(?:\.\d+)?)")


@dataclass(frozen=True)
class Variables:
    """The columns' names, if the input had any, and each column's levels as they were given."""

    columns: tuple[Label, ...] | None
    levels: list[list[Any]]

    @property
    def names(self) -> tuple[Label, ...]:
        """The columns' names, or else their positions."""
        return self.columns or tuple(range(len(self.levels)))

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of levels of each variable."""
        return np.array([len(levels) for levels in self.levels])

    @cached_property
    def offsets(self) -> np.ndarray:
        """The first level of each variable among all d, and then d."""
        return np.concatenate([[0], np.cumsum(self.sizes)])

    def index(self, j: int | None = None) -> Any:
        """Return a pandas index of the levels of one variable, or of all (variable, level)."""
        import pandas as pd

        if j is not None:
            return pd.Index(self.levels[j], name=self.names[j])
        columns = zip(self.names, self.levels, strict=True)
        pairs = [(name, level) for name, levels in columns for level in levels]
        return pd.MultiIndex.from_tuples(pairs, names=["variable", "level"])

    def encode(
        self, X: Any, sample_weight: Any = None, unread: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the codes (variables by rows) and the weights of new rows.

        The ``unread`` variable gets the code 0. Its column may hold anything, or be left out of a
        data frame.
        """
        read = [j for j in range(len(self.levels)) if j != unread]
        if self.columns and column_names(X):
            columns, places = [self.columns[j] for j in read], list(range(len(read)))
        else:
            columns, places = None, read
        table = read_table(X, columns=columns, known=places)
        if columns is None and table.shape[1] != len(self.levels):
            raise ValueError(
                f"X has {table.shape[1]} columns, but the model has {len(self.levels)} variables. "
                "Pass the same columns as in the fit."
            )
        # Where the unread column is present, the search for each level refuses the others' gaps.
        if len(places) == table.shape[1]:
            table.require_finite()
        codes = np.zeros((len(self.levels), table.shape[0]), dtype=np.int64)
        for j, place in zip(read, places, strict=True):
            codes[j] = table.codes(place, [name_of(level) for level in self.levels[j]])
        return codes, read_weights(sample_weight, table)


def read_sample(X: Any, sample_weight: Any) -> tuple[Variables, np.ndarray, np.ndarray]:
    """Return the variables of a training sample, its codes (variables by rows) and its weights."""
    table = read_table(X)
    table.require_finite()
    weights = read_weights(sample_weight, table)
    # Rows of weight zero name no level. Their codes stay 0, which nothing then depends on.
    rows, codes = np.flatnonzero(weights), np.zeros(table.shape[::-1], np.int64)
    levels = []
    for j in range(table.shape[1]):
        found, codes[j, rows] = _code_column(table, j, rows)
        levels.append(found)
    if (varying := sum(len(found) > 1 for found in levels)) < 2:
        raise ValueError(
            f"A Potts model needs two columns that are not constant, but X has {varying} "
            f"(its shape is {table.shape}). Pass a row for each observation and a column for each "
            "variable."
        )
    return Variables(table.columns, levels), codes, weights


def _code_column(table: Table, j: int, rows: np.ndarray) -> tuple[list[Any], np.ndarray]:
    labels = table.read_labels(j)
    given = labels.seen(rows)
    if j in table.labels:
        table.require_distinct(j, list(given))
    if j in table.declared:
        names = [name for name in table.declared[j] if name in given]
    elif any(isinstance(level, str) for level in given.values()):
        names = sorted(given, key=_natural_key)
    else:
        names = sort_names(given)
    codes, found = labels.find(names)[rows], [given[name] for name in names]
    levels = [int(v) if isinstance(v, float) and v.is_integer() else v for v in found]
    # Up to 25 levels, as in a short protein alignment, pass unless no two rows agree.
    if j not in table.declared and (
        len(levels) > max(25, len(rows) / 2) or len(levels) == len(rows) > 10
    ):
        raise ValueError(
            f"{table.describe(j)} has {len(levels)} different values in {len(rows)} rows, like a "
            "measurement or an identifier. Bin it or drop it, or give it a categorical dtype if "
            "these are categories."
        )
    return levels, codes


def _natural_key(level: Label) -> tuple[list[str | float], str]:
    """Order labels of any types as text, in any case, with the numbers in them taken by value."""
    parts = _NUMBER.split(str(level).strip().casefold().replace("−", "-"))
    return [float(part) if k % 2 else part for k, part in enumerate(parts)], str(level)
