"""Categorical columns, and which of their levels get an indicator."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_epgig.data.input.labels import Labels
from pymc_epgig.data.input.tables import Label, Table
from pymc_epgig.data.terms.base import Features, Inputs, Request, Term
from pymc_epgig.linalg.matrices import Matrix, dense


@dataclass(frozen=True)
class Factor(Term):
    """A categorical column. One that only labels the rows has no levels, and so no features.

    Attributes
    ----------
    column : int
        Its position.
    levels : tuple
        The levels in the training rows. None is that of the missing values.
    has_reference : bool
        Whether the first of them has no indicator.
    absent : tuple
        The levels that only its dtype declared, and None if only new rows can have gaps.
    neutral : float
        The value of every indicator for those, which gives them no effect of their own.
    """

    kind, learns = "factor", False

    column: int
    levels: tuple[Label | None, ...]
    has_reference: bool
    absent: tuple[Label | None, ...] = ()
    neutral: float = 0.0

    @classmethod
    def find(cls, request: Request) -> list[Self]:
        """Choose the coding of each categorical column.

        A prior on differences from a reference level would make the fit depend on which level comes
        first. So a level is dropped only where that cannot matter.
        """
        table, labelling = request.table, request.labelling
        factors, spanned = [cls(j, (), False) for j in labelling], request.fit_intercept
        gaps = (None,) if table.missing == "fill" else ()
        for j in table.labels:
            if j in labelling:
                continue
            free, declared = request.unpenalized[j], table.declared.get(j, ())
            levels = (*table.levels(j), *(gap for gap in gaps if gap in table.labels[j]))
            redundant = spanned if free else request.fit_intercept and len(levels) == 2
            has_reference, seen = bool(redundant) and len(levels) > 1, set(levels)
            absent = tuple(level for level in (*declared, *gaps) if level not in seen)
            # Zeros mean no effect only where every level's effect is shrunk to 0. Elsewhere they
            # mean the reference level, or no intercept, so an absent level gets the others' mean.
            neutral = 1 / len(levels) if has_reference or free else 0.0
            factors.append(cls(j, levels, has_reference, absent, neutral))
            spanned = spanned or free
        return factors

    @property
    def inputs(self) -> tuple[int]:
        """The column."""
        return (self.column,)

    @property
    def indicated(self) -> tuple[Label | None, ...]:
        """The levels that have a feature."""
        return self.levels[1:] if self.has_reference else self.levels

    def features(self, name: Callable[[int], str]) -> Features:
        """Name each indicator ``column[level]``."""
        return Features([suffix_of(level) for level in self.indicated])

    def transform(self, inputs: Inputs) -> np.ndarray:
        """Return the indicators. A gap is a level, and leans towards those that it may hide."""
        codes = inputs.codes(self.column, self.levels + self.absent)
        indicators = np.zeros((len(codes), len(self.levels)), order="F")
        seen = codes < len(self.levels)
        indicators[seen, codes[seen]] = 1.0
        indicators[~seen] = self.neutral
        if inputs.level_fills and None in self.levels:
            gaps = codes == self.levels.index(None)
            for k, level in enumerate(self.levels):
                if (fills := inputs.level_fills.get((self.column, level))) is not None:
                    indicators[gaps, k] = fills[gaps]
        return indicators[:, 1:] if self.has_reference else indicators

    def restore(self, table: Table, X: Matrix, features: np.ndarray) -> Table:
        """Give the table each row's level, or None if the column has no levels."""
        levels = list(self.levels or [None])
        codes = X[:, features] @ np.arange(len(self.levels) - len(features), len(self.levels))
        if self.levels and self.levels[-1] is None:
            # The other indicators of a gap hold fills.
            codes[dense(X[:, features[-1:]])[:, 0] == 1] = len(self.levels) - 1
        labels = Labels(levels, levels, codes.astype(np.intp))
        return replace(
            table,
            labels=table.labels | {self.column: np.array(levels, dtype=object)[labels.codes]},
            parsed=table.parsed | {self.column: labels},
        )


def suffix_of(level: Label | None) -> str:
    """Return what follows a column's name in that of a level's indicator."""
    return "[missing]" if level is None else f"[{level}]"
