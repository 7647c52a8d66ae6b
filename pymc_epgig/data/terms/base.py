"""What a term is: a rule that makes some features from some columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from pymc_epgig.data.input.tables import Label, Table
from pymc_epgig.data.terms.doubt import Doubt
from pymc_epgig.linalg.matrices import Matrix

#: The positions of some columns of the table that was fitted.
type Positions = Sequence[int] | np.ndarray


class Features(NamedTuple):
    """What the engines and the summaries need to know of a term's features.

    Each feature belongs to a column, whose block it shares: the term's first input, unless the
    term is ``columnwise``.

    Attributes
    ----------
    suffixes : sequence of str
        What follows the column's name in each feature's.
    group : str or None
        What follows it in the name of the features' own group. With None they join the column's
        group, and are unpenalized if it is.
    prior_scale : float or ndarray
        The prior scale of each standardised feature, relative to that of a plain column.
    always_shrunk : bool
        Whether a group of their own is shrunk even if the column is not.
    """

    suffixes: Sequence[str]
    group: str | None = None
    prior_scale: float | np.ndarray = 1.0
    always_shrunk: bool = True


class Request(NamedTuple):
    """A training table, and what the user asked of it.

    Attributes
    ----------
    table : Table
    weights : ndarray
    keywords : mapping
        The value of each term's keyword, if it was given.
    unpenalized : ndarray of bool
        A mask of the columns.
    fit_intercept : bool
    groupings : tuple of Term
        Those that ``random`` names. They are read first, with the levels of the rows.
    unpenalized_pairs : tuple
        The positions of the pairs of columns that ``unpenalized`` names.
    row_labels : tuple of Term
        Those for ``strata`` and ``subject``, which are read with the response.
    """

    table: Table
    weights: np.ndarray
    keywords: Mapping[str, Any]
    unpenalized: np.ndarray
    fit_intercept: bool
    groupings: tuple["Term", ...]
    unpenalized_pairs: tuple[tuple[int, ...], ...] = ()
    row_labels: tuple["Term", ...] = ()

    @property
    def labelling(self) -> list[int]:
        """The columns that only label the rows."""
        return sorted({j for term in self.groupings + self.row_labels for j in term.inputs})


class Inputs(NamedTuple):
    """The columns of some rows, which a term asks for by their positions in the fit.

    Attributes
    ----------
    given, filled : Table
        The rows as they came, and with their missing numbers filled.
    positions : ndarray of int
        The position of each of their columns, in rising order. A submodel's rows may lack some.
    doubt : Doubt or None
        The distribution of the numbers that were filled, if any were.
    level_fills : mapping or None
        For each categorical column and level, what its indicator holds in each row that has a gap.
        This is the level's expected value less its share of the rows, so a row's sum to 0.
    """

    given: Table
    filled: Table
    positions: np.ndarray
    doubt: Doubt | None = None
    level_fills: Mapping[tuple[int, Label | None], np.ndarray] | None = None

    @classmethod
    def of(cls, table: Table, positions: np.ndarray | None = None) -> Self:
        """Take a table that has all the columns of the fit, or those at some positions."""
        return cls(table, table, np.arange(table.shape[1]) if positions is None else positions)

    def imputed(self, rng: np.random.Generator) -> Self:
        """Return the rows as if they had come with a random draw in each gap."""
        if self.doubt is None:
            return self
        numbers, columns = self.filled.numbers.copy(), self.positions[self.filled.numeric]
        numbers[self.doubt.rows, columns.searchsorted(self.doubt.columns)] = self.doubt.draw(rng)
        return self.of(replace(self.given, numbers=numbers), self.positions)

    def numbers(self, columns: Positions, *, filled: bool = True) -> Matrix:
        """Return some numeric columns, sparse if the table is. Never write to them."""
        table = self.filled if filled else self.given
        if not table.labels and np.array_equal(columns, self.positions):
            return table.numbers
        places, numeric = self.positions.searchsorted(columns), table.numeric
        if np.array_equal(places, numeric):
            return table.numbers
        for j in sorted(table.labels.keys() & places.tolist()):
            table.require_numbers(j)
        return table.numbers[:, numeric.searchsorted(places)]

    def values(self, column: int, *, filled: bool = True) -> np.ndarray:
        """Return one numeric column as a vector."""
        table, j = self.filled if filled else self.given, int(self.positions.searchsorted(column))
        table.require_numbers(j)
        return table.column(j)

    def codes(self, column: int, levels: Sequence[Label | None]) -> np.ndarray:
        """Return the position in ``levels`` of each row's label in a categorical column."""
        return self.given.codes(int(self.positions.searchsorted(column)), levels)


@dataclass(frozen=True)
class Term(ABC):
    """A frozen dataclass of numbers, text and tuples of them. It holds nothing of single rows.

    A subclass needs ``kind`` and the abstract members. Most also have a ``keyword`` and
    :meth:`learn`. The other methods are for the terms that encode or fill the columns themselves.

    Attributes
    ----------
    kind : str
        Its name in saved results.
    keyword : str or None
        The argument that asks for it, which ``build_model``, ``em_path`` and the estimators take.
    columnwise : bool
        Whether it has one feature for each input, made from that column alone. So one object
        serves any number of columns. Its features are sparse only if the table is.
    """

    kind: ClassVar[str]
    keyword: ClassVar[str | None] = None
    columnwise: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def find(cls, request: Request) -> Sequence["Term"]:
        """Return the terms of this kind that a request calls for. They have yet to learn."""

    @property
    @abstractmethod
    def inputs(self) -> Positions:
        """Every column that it reads."""

    @abstractmethod
    def features(self, name: Callable[[int], str]) -> Features:
        """Describe its features, given a function that names the column at a position."""

    @abstractmethod
    def transform(self, inputs: Inputs) -> Matrix:
        """Return the features of any rows, dense or sparse."""

    @property
    def learns(self) -> bool:
        """Whether :meth:`learn` can change its features. If no term's can, folds share a design."""
        return True

    def learn(self, inputs: Inputs, weights: np.ndarray) -> Self:
        """Return the term fitted to some rows. It must owe nothing to those of no weight.

        This runs again in each fold, and must leave :meth:`features` as they are.
        """
        return self

    def fill(self, inputs: Inputs) -> Inputs:
        """Return the inputs with any gaps filled that this term is there to fill."""
        return inputs

    def helpful(self, inputs: Inputs) -> Positions:
        """Return the further columns that would help with some rows, but are not required."""
        return ()

    def restore(self, table: Table, X: Matrix, features: np.ndarray) -> Table:
        """Return a table with whatever this term's features of a design tell of its inputs."""
        return table

    def subset(self, features: np.ndarray) -> tuple["Term", np.ndarray] | None:
        """Return the least term that makes some of these features, and their positions in it.

        None means that new rows do not need the term.
        """
        return (self, features) if len(features) else None

    def without_constants(self, constant: np.ndarray) -> Self:
        """Forget what was learned of a mask of constant columns, which is some row's own value."""
        return self

    def to_dict(self) -> dict[str, Any]:
        """Return the term as JSON keeps it."""
        return {"kind": self.kind} | {f.name: getattr(self, f.name) for f in fields(self)}

    @classmethod
    def from_dict(cls, entries: Mapping[str, Any]) -> Self:
        """Invert :meth:`to_dict`."""
        return cls(**{name: as_tuples(value) for name, value in entries.items() if name != "kind"})


def as_tuples(value: Any) -> Any:
    """Return a value from JSON with its lists, which are nested evenly if at all, as tuples."""
    if not isinstance(value, list):
        return value
    return tuple(map(as_tuples, value)) if value and isinstance(value[0], list) else tuple(value)
