"""Columns whose values label the rows: a grouping's levels, strata or subjects."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from pymc_epgig.data.input.arguments import positions_of
from pymc_epgig.data.input.labels import former_name_of, is_rounded, name_of, text_of
from pymc_epgig.data.input.tables import Table
from pymc_epgig.data.terms.base import Features, Inputs, Term


class Labelling(Term):
    """A term that adds nothing to the design. It holds no labels, which may identify people."""

    learns = False

    columns: tuple[int, ...]

    @property
    def inputs(self) -> tuple[int, ...]:
        """The columns that label the rows."""
        return self.columns

    def features(self, name: Callable[[int], str]) -> Features:
        """Describe no features."""
        return Features(())

    def transform(self, inputs: Inputs) -> np.ndarray:
        """Return no features."""
        return np.empty((inputs.given.shape[0], 0))


def column_name(table: Table, j: int) -> str:
    """Return a column's name as it stands in a label."""
    return str(table.columns[j]) if table.columns else f"x{j}"


def locate_labels(keys: list[Any], table: Table, argument: str) -> tuple[str, tuple[int, ...]]:
    """Return the joint name and the positions of some columns, and refuse any misspelt labels."""
    columns = tuple(positions_of(keys, table, argument))
    for j in table.labels.keys() & columns:
        table.require_distinct(j, sorted(set(table.labels[j]) - {None}, key=str))
    return ":".join(column_name(table, j) for j in columns), columns


def distinct(labels: Iterable[str]) -> list[str]:
    """Return each label once, with shorter ones first so that whole numbers are in order."""
    return sorted(set(labels), key=lambda text: (len(text), text))


def labels_of(
    name: str, columns: tuple[int, ...], table: Table, known: Collection[str] = ()
) -> list[str]:
    """Return each row's label, such as ``subject[308]``."""
    parts = [table.read_labels(j) for j in columns]

    def refuse(j: int, i: Any, fault: str) -> ValueError:
        role = "labels rows in random, strata or subject"
        return ValueError(f"{table.describe(j)} {role}, but {table.describe_row(i)} {fault}.")

    def join(naming: Callable[[Any], Any]) -> list[str]:
        texts = []
        for part in parts:
            own = [text_of(naming(value)) for value in part.given]
            if len(parts) > 1:
                # A colon within a label must not read as the one between two.
                own = [text.replace(":", "::") for text in own]
            texts.append(np.array(own, dtype=object)[part.codes])
        return [f"{name}[{':'.join(row)}]" for row in zip(*texts, strict=True)]

    for j, part in zip(columns, parts, strict=True):
        for k, value in enumerate(part.names):
            if value is None or is_rounded(value):
                too_large = "is too large a float to be exact. Make the column integers or text"
                missing = "is missing. Drop the row, or give it a label"
                fault = missing if value is None else too_large
                raise refuse(j, np.argmax(part.codes == k), fault)
    rows = join(name_of)
    if not all(label in known for label in rows) and known:
        formerly = zip(rows, join(former_name_of), strict=True)
        rows = [old if new not in known and old in known else new for new, old in formerly]
    # Blank text is a gap, unless the fit learned it as a category.
    for j in table.labels.keys() & columns:
        for i in np.flatnonzero(np.equal(table.labels[j], np.array(None))):
            if rows[i] not in known:
                raise refuse(j, i, "is missing")
    return rows
