"""Missing numbers: where they are, and what fills them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy import sparse

from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.data.input.tables import Table
from pymc_epgig.data.terms.base import Features, Inputs, Request, Term
from pymc_epgig.data.terms.bounds import power_above
from pymc_epgig.data.terms.factors import suffix_of
from pymc_epgig.linalg.matrices import Matrix
from pymc_epgig.linalg.moments import column_extremes, column_moments

#: The mean of fewer values says too much about each of them to be shared with a fit.
FEWEST = 5


@dataclass(frozen=True)
class Fill(Term):
    """The means that fill the numeric columns' gaps, and an indicator of each column's gaps.

    Attributes
    ----------
    gaps : tuple of int
        The columns that had gaps in the training rows, and so have an indicator, in rising order.
    values : tuple of float
        The fill of every column, since new rows may have gaps anywhere.
    """

    kind, columnwise = "fill", True

    gaps: tuple[int, ...]
    values: tuple[float, ...] = field(default=(), repr=False)

    @classmethod
    def find(cls, request: Request) -> list[Self]:
        """Look for gaps, if the table was read with ``missing="fill"``."""
        table = request.table
        if table.missing != "fill":
            return []
        counts = gaps_of(table.numbers)[request.weights > 0].sum(axis=0)
        return [cls(tuple(table.numeric[counts > 0].tolist()))]

    @property
    def inputs(self) -> tuple[int, ...]:
        """The columns that have an indicator."""
        return self.gaps

    @property
    def learns(self) -> bool:
        """Whether any training row was filled."""
        return bool(self.gaps)

    def features(self, name: Callable[[int], str]) -> Features:
        """Name each indicator ``column[missing]``."""
        return Features([suffix_of(None)] * len(self.gaps))

    def learn(self, inputs: Inputs, weights: np.ndarray) -> Self:
        """Find the means: at first of all the columns, and in a fold of those that have gaps."""
        if self.values:
            values, columns = np.array(self.values), np.array(self.gaps, dtype=np.intp)
        else:
            values, columns = np.zeros(inputs.given.shape[1]), inputs.given.numeric
        values[columns] = find_fills(inputs.numbers(columns, filled=False), weights)
        return replace(self, values=tuple(values.tolist()))

    def fill(self, inputs: Inputs) -> Inputs:
        """Put each column's mean in its gaps."""
        table = inputs.filled
        numbers = filled(table.numbers, np.take(self.values, inputs.positions[table.numeric]))
        return inputs._replace(filled=replace(table, numbers=numbers))

    def transform(self, inputs: Inputs) -> Matrix:
        """Return the indicators."""
        return gaps_of(inputs.numbers(self.gaps, filled=False)).astype(np.float64)

    def restore(self, table: Table, X: Matrix, features: np.ndarray) -> Table:
        """Put NaN back wherever an indicator marks a gap."""
        numbers, columns = table.numbers, table.numeric.searchsorted(self.gaps)
        rows, marked = X[:, features].nonzero()
        cells = rows, columns[marked]
        if sparse.issparse(numbers):
            numbers = numbers + sparse.csc_array((np.full(len(rows), np.nan), cells), numbers.shape)
        else:
            numbers[cells] = np.nan
        return replace(table, numbers=numbers)

    def subset(self, features: np.ndarray) -> tuple[Term, np.ndarray]:
        """Keep only those indicators, and all the fills."""
        return replace(self, gaps=tuple(self.gaps[k] for k in features)), np.arange(len(features))

    def without_constants(self, constant: np.ndarray) -> Self:
        """Fill those columns with 0, which changes no prediction."""
        return replace(self, values=tuple(np.where(constant, 0.0, self.values).tolist()))


def gaps_of(X: Matrix) -> Matrix:
    """Return whether each cell is missing, as a dense or sparse mask."""
    if not sparse.issparse(X):
        return np.isnan(X)
    mask = sparse.csc_array((np.isnan(X.data), X.indices, X.indptr), X.shape, copy=True)
    mask.eliminate_zeros()
    return mask


def filled(X: Matrix, fills: np.ndarray) -> Matrix:
    """Return a matrix with a value of each column in its gaps. With no gap, it is not copied."""
    gaps = np.isnan(X.data if sparse.issparse(X) else X)
    if not gaps.any():
        return X
    if not sparse.issparse(X):
        require_memory(X.nbytes, "A filled copy of X", "Pass a sparse matrix.")
        return np.where(gaps, fills, X)
    X = X.copy()
    X.data[gaps] = np.repeat(fills, np.diff(X.indptr))[gaps]
    return X


def find_fills(X: Matrix, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean of each column's values, or 0 if no row of any weight has one.

    Examples
    --------
    >>> find_fills(np.array([[1, 2, np.nan, 3, 4, 5, 99]]).T, np.array([1, 1, 1, 1, 1, 1, 0]))
    array([3.])
    """
    counted, gaps = weights > 0, gaps_of(X)
    greatest = column_extremes(filled(X, np.full(X.shape[1], -np.inf)), counted)[1]
    origin = np.where(greatest > -np.inf, greatest, 0.0)
    # About one of its own values, a constant column gets exactly that value, and stays constant.
    X, count = filled(X, origin), counted.sum() - gaps[counted].sum(axis=0)
    # NumPy's product would first turn the mask into floats.
    lost = weights @ gaps if sparse.issparse(X) else np.einsum("i,ij->j", weights, gaps)
    share = np.where(count > 0, 1 - lost / weights.sum(), 1.0)
    fills = origin + (column_moments(X, weights)[0] - origin) / share.clip(np.finfo(float).eps)
    spread = origin - column_extremes(X, counted)[0]
    few = (count < FEWEST) & (spread > 0)
    step = power_above(spread[few])
    fills[few] = step * np.round(fills[few] / step)
    return fills
