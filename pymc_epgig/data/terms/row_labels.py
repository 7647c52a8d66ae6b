"""The columns of a Cox model that say which stratum, and which subject, each row belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from pymc_epgig.data.input.frames import column_names
from pymc_epgig.data.input.tables import Table
from pymc_epgig.data.terms.base import Request, Term
from pymc_epgig.data.terms.labelling import Labelling, distinct, labels_of, locate_labels


@dataclass(frozen=True)
class RowLabels(Labelling):
    """The columns that ``strata`` or ``subject`` names.

    Attributes
    ----------
    role : {"strata", "subject"}
        The argument that names them.
    name : str
    columns : tuple of int
        The columns whose values together make a label.
    """

    kind = "row_labels"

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
        return cls(role, *locate_labels(keys, table, role))

    @classmethod
    def find(cls, request: Request) -> tuple[Term, ...]:
        """Return those that were read with the response."""
        return request.row_labels

    def read(self, table: Table) -> tuple[tuple[str, ...], np.ndarray]:
        """Return the distinct labels, such as ``site[Oslo]``, and each row's position in them.

        The table has all the columns of the fit, or just these in their order.
        """
        term = self
        if table.shape[1] == len(self.columns) and table.columns:
            term = replace(self, columns=tuple(np.argsort(np.argsort(self.columns)).tolist()))
        rows = labels_of(self.name, term.columns, table)
        labels = tuple(distinct(rows))
        position = {label: k for k, label in enumerate(labels)}
        return labels, np.array([position[label] for label in rows], dtype=np.int64)


def with_placeholders(X: Any, names: Sequence[Any]) -> Any:
    """Return a data frame with a column of zeros for each of some names that it lacks."""
    given = column_names(X) if names else None
    absent = [name for name in names if given and isinstance(name, str) and name not in given]
    if not absent:
        return X
    return nw.from_native(X).with_columns(nw.lit(0).alias(name) for name in absent).to_native()
