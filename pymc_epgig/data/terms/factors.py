"""Categorical columns, and which of their levels get an indicator."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_epgig.data.input.tables import Label, Table


@dataclass(frozen=True)
class Factor:
    """A categorical column.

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

    column: int
    levels: tuple[Label | None, ...]
    has_reference: bool
    absent: tuple[Label | None, ...] = ()
    neutral: float = 0.0

    @property
    def indicated(self) -> tuple[Label | None, ...]:
        """The levels that have a feature."""
        return self.levels[self.has_reference :]


def suffix_of(level: Label | None) -> str:
    """Return what follows a column's name in that of a level's indicator."""
    return "[missing]" if level is None else f"[{level}]"


def find_factors(
    table: Table, free: np.ndarray, fit_intercept: bool, labelling: Sequence[int] = ()
) -> tuple[Factor, ...]:
    """Choose the coding of each categorical column, given the mask of unpenalized columns.

    A prior on differences from a reference level would make the fit depend on which level comes
    first. So a level is dropped only where that cannot matter. Columns that are
    ``labelling`` the rows get no features.
    """
    factors, spanned = [Factor(j, (), False) for j in labelling], fit_intercept
    for j in (j for j in table.labels if j not in labelling):
        gaps = (None,) if table.missing == "fill" else ()
        levels = (*table.levels(j), *(gap for gap in gaps if gap in table.labels[j]))
        redundant = spanned if free[j] else fit_intercept and len(levels) == 2
        has_reference, seen = bool(redundant) and len(levels) > 1, set(levels)
        absent = tuple(level for level in (*table.declared.get(j, ()), *gaps) if level not in seen)
        # Zeros mean no effect only where every level's effect is shrunk to 0. Elsewhere they mean
        # the reference level, or no intercept, so an absent level gets the mean of the others.
        neutral = 1 / len(levels) if has_reference or free[j] else 0.0
        factors.append(Factor(j, levels, has_reference, absent, neutral))
        spanned = spanned or free[j]
    return tuple(factors)
