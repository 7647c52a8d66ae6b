"""The numeric columns, each of which is a feature as it stands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from pymc_epgig.data.input.tables import Table
from pymc_epgig.data.terms.base import Features, Inputs, Request, Term
from pymc_epgig.linalg.matrices import Matrix


@dataclass(frozen=True)
class Numeric(Term):
    """All the numeric columns, as one term, since there may be a million of them.

    Attributes
    ----------
    columns : sequence of int
        Their positions, in rising order: a range if they are a table's first columns.
    """

    kind, columnwise, learns = "numeric", True, False

    columns: Sequence[int] = field(repr=False)

    def __post_init__(self) -> None:
        # A tuple would keep a Python integer for each column of a wide table.
        if not self.columns or self.columns[-1] == len(self.columns) - 1:
            object.__setattr__(self, "columns", range(len(self.columns)))

    @classmethod
    def find(cls, request: Request) -> list[Self]:
        """Take every column of numbers that does not label the rows."""
        numeric = request.table.numeric
        return [cls(tuple(numeric[~np.isin(numeric, request.labelling)].tolist()))]

    @cached_property
    def inputs(self) -> np.ndarray:
        """The columns."""
        if isinstance(self.columns, range):
            return np.arange(len(self.columns))
        return np.array(self.columns, dtype=np.intp)

    def features(self, name: Callable[[int], str]) -> Features:
        """Name each feature as its column."""
        suffixes: Any = np.broadcast_to("", len(self.columns))
        return Features(suffixes)

    def transform(self, inputs: Inputs) -> Matrix:
        """Return the columns. If they are all the table's numbers, they are not copied."""
        return inputs.numbers(self.inputs)

    def restore(self, table: Table, X: Matrix, features: np.ndarray) -> Table:
        """Give the table a copy of the numbers."""
        return replace(table, numbers=X[:, features])

    def to_dict(self) -> dict[str, Any]:
        """List the columns, since JSON has no range."""
        return {"kind": self.kind, "columns": list(self.columns)}

    def subset(self, features: np.ndarray) -> tuple[Term, np.ndarray]:
        """Keep only those columns."""
        return Numeric(tuple(self.inputs[features].tolist())), np.arange(len(features))
