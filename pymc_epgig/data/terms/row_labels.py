"""The columns of a Cox model that say which stratum, and which subject, each row belongs to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from pymc_epgig.data.input.arguments import positions_of
from pymc_epgig.data.input.frames import column_names
from pymc_epgig.data.input.tables import Table
from pymc_epgig.data.terms.base import Features, Inputs, Request, Term
from pymc_epgig.data.terms.random_effects import _labels_of


@dataclass(frozen=True)
class RowLabels(Term):
    """Columns that only label the rows. It does not hold the labels, which may identify people.

    Attributes
    ----------
    role : {"strata", "subject"}
        The argument that names them.
    name : str
    columns : tuple of int
        The columns whose values together make a label.
    """

    kind, learns = "row_labels", False

    role: str
    name: str
    columns: tuple[int, ...]

    @classmethod
    def of(cls, role: str, given: Any, table: Table) -> "RowLabels":
        """Locate the column that an argument names, or its several columns."""
        several = isinstance(given, tuple | list)
        keys = list(given) if several else [given]
        if not keys or len(keys) > table.shape[1] or not (several or np.ndim(given) == 0):
            raise ValueError(
                f"{role} must name a column of X, or a few. If it holds a label for each row, add "
                "it to X as a column, and pass that column's name or position."
            )
        columns = tuple(positions_of(keys, table, role))
        for j in table.labels.keys() & columns:
            table.require_distinct(j, sorted(set(table.labels[j]) - {None}, key=str))
        name = ":".join(str(table.columns[j]) if table.columns else f"x{j}" for j in columns)
        return cls(role, name, columns)

    @classmethod
    def find(cls, request: Request) -> tuple[Term, ...]:
        """Return those that were read with the response."""
        return request.row_labels

    @property
    def inputs(self) -> tuple[int, ...]:
        """The columns."""
        return self.columns

    def features(self, name: Callable[[int], str]) -> Features:
        """Describe no features."""
        return Features(())

    def transform(self, inputs: Inputs) -> np.ndarray:
        """Return no features."""
        return np.empty((inputs.given.shape[0], 0))

    def read(self, table: Table) -> tuple[tuple[str, ...], np.ndarray]:
        """Return the distinct labels, such as ``site[Oslo]``, and each row's position in them.

        The table has all the columns of the fit, or just these in their order.
        """
        term = self
        if table.shape[1] == len(self.columns) and table.columns:
            term = replace(self, columns=tuple(np.argsort(np.argsort(self.columns)).tolist()))
        rows = _labels_of(self.name, term.columns, table, known=())
        labels = tuple(sorted(set(rows), key=lambda text: (len(text), text)))
        position = {label: k for k, label in enumerate(labels)}
        return labels, np.array([position[label] for label in rows], dtype=np.int64)


def with_placeholders(X: Any, names: Sequence[Any]) -> Any:
    """Return a data frame with a column of zeros for each of some names that it lacks."""
    given = column_names(X) if names else None
    absent = [name for name in names if given and isinstance(name, str) and name not in given]
    if not absent:
        return X
    return nw.from_native(X).with_columns(nw.lit(0).alias(name) for name in absent).to_native()
