"""A Dask table, reduced where it lies to a few weighted rows with the same Gaussian likelihood.

That likelihood sees only the total weight, and the means and covariances of X and y. So p + 2 rows
can replace any number, and the engines take them as they would any weighted rows. Each cell,
a set of rows that every fold treats alike, gets its own, which makes a fold a choice of weights.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import is_dask_dataframe
from scipy import sparse

from pymc_epgig._checks import make_rng
from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.data.dask.lineage import moves
from pymc_epgig.data.dask.partitions import Partitions, by_rows, merge_all
from pymc_epgig.data.folds import Fold, count_folds, read_folds
from pymc_epgig.data.input.reading import Partition, is_dask, read_table
from pymc_epgig.data.input.response import read_response
from pymc_epgig.data.input.tables import Label, Table, plain
from pymc_epgig.data.input.weights import ALL_ZERO, are_counts, rescale
from pymc_epgig.data.terms.schema import Schema
from pymc_epgig.families import Response, get_family
from pymc_epgig.linalg.compression import Triangle
from pymc_epgig.linalg.matrices import dense

#: Takes a partition and its offset. Returns its table, and the offset that y is still to lose.
type Reader = Callable[[Partition, Any], tuple[Table, Any]]

#: About so many numbers of a partition are copied at a time.
_BAND = 2**18


class Folding(NamedTuple):
    """The arguments of :func:`~pymc_epgig.data.folds.make_folds` that a reduction needs."""

    cv: Any
    seed: Any
    keywords: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Reduction:
    """What the reduced rows of a table do not say about it.

    Attributes
    ----------
    counts : ndarray
        For how many of the table's rows of positive weight each one stands.
    effective_size : float
        The number of equally weighted rows that would be as informative (Kish's).
    folds : list of pairs of ndarray
        Their weights in the fit and the test of each fold.
    """

    counts: np.ndarray
    effective_size: float
    folds: list[Fold]


class Reduced(NamedTuple):
    """A table, reduced.

    Attributes
    ----------
    table : Table
        It has the extremes of each numeric column and the levels of the others, and no real row.
    rows : ndarray
        The numeric columns, and then an indicator for every declared level.
    response : Response
        Its y is less any offset.
    reduction : Reduction
    counted : bool
        Whether the table's weights are all whole numbers.
    """

    table: Table
    rows: np.ndarray
    response: Response
    reduction: Reduction
    counted: bool

    def with_fitting_weights(self) -> "Reduced":
        """Return the reduction under the whole table's :func:`~.weights.fitting_weights`."""
        if self.counted:
            return self
        given = self.response.weights
        weights = rescale(given, self.reduction.counts.sum())
        folds = [(a / given * weights, b / given * weights) for a, b in self.reduction.folds]
        return self._replace(
            response=self.response._replace(weights=weights),
            reduction=replace(self.reduction, folds=folds),
        )

    def design(self, schema: Schema) -> np.ndarray:
        """Return the features that a schema of the table has."""
        table, source = self.table, np.empty(len(schema.feature_columns), dtype=np.intp)
        start = len(table.numeric)
        source[schema.first_features[table.numeric]] = np.arange(start)
        for factor in schema.factors:
            place: dict = {v: k for k, v in enumerate(table.declared[factor.column], start)}
            source[schema.feature_columns == factor.column] = [place[v] for v in factor.indicated]
            start += len(place)
        return self.rows[:, source]


class _Summary(NamedTuple):
    """Some partitions: their cells' triangles, extremes, levels, and whether weights are counts."""

    cells: dict[int, Triangle]
    least: Any = np.inf
    greatest: Any = -np.inf
    seen: Any = False
    counted: bool = True


def refuse_rows(options: dict[str, bool]) -> None:
    """Raise an error for the first option that is set, since it needs the rows themselves."""
    if given := [option for option, is_set in options.items() if is_set]:
        raise ValueError(
            f"{given[0]} needs the rows of X, but a Dask table is reduced to sums over them, which "
            "serve only a Gaussian model of the columns as they are. If X fits in memory, pass "
            "X.compute()."
        )


def outline_of(X: Any) -> Table:
    """Return a table with the columns of a Dask table and a made-up row, computing nothing."""
    if not is_dask_dataframe(X := by_rows(X)):
        return read_table(np.zeros((1, X.shape[1]), dtype=X.dtype))
    import pandas as pd

    columns = []
    for name, dtype in X.dtypes.items():
        if dtype.name == "category" and X[name].cat.known:
            columns.append(pd.Series(dtype.categories[:1], dtype=dtype))
        elif dtype.kind in "biufmM":
            columns.append(pd.Series([0 if dtype.kind in "biuf" else pd.Timedelta(0)]))
        else:
            raise ValueError(
                f"Column {plain(name)!r} of X has the dtype {dtype}, and its levels are unknown. "
                f"Declare them with X.astype({{{name!r}: pd.CategoricalDtype(levels)}}), find them "
                "with X.categorize(), or convert it to numbers."
            )
    return read_table(pd.DataFrame(dict(enumerate(columns))).set_axis(X.columns, axis=1))


def reduce_table(
    X: Any,
    outline: Table,
    folding: Folding | None = None,
    read: Reader = lambda part, offset: (read_table(part), offset),
    **vectors: Any,
) -> Reduced:
    """Reduce a Dask table, with its ``y``, ``sample_weight`` and ``offset``, in one pass.

    ``read`` turns a partition into a table with the columns of ``outline``.
    """
    partitions, cells = Partitions(X, **vectors), None
    # ``uses`` says how often each cell counts, by (fold, fit or test, cell).
    count, entropy, uses = 1, 0, np.zeros((0, 2, 1))
    if folding and (count := count_folds(folding.cv)):
        entropy = int(make_rng(folding.seed).integers(2**63))
        uses = np.stack([1 - np.eye(count), np.eye(count)], axis=1)
    elif folding:
        if (folding.keywords or not hasattr(folding.cv, "split")) and moves(X):
            raise ValueError(
                "cv or its groups name rows by position, but the rows of X may have been moved by "
                "a merge, a shuffle or a sort. Pass a number of folds, or X.compute() if it fits "
                "in memory."
            )
        cells, uses = _find_cells(folding, sum(partitions.count()), vectors["y"])
    # Each cell becomes m rows: two more than there are features.
    m = len(outline.numeric) + sum(map(len, outline.declared.values())) + 2
    require_memory(
        32 * uses.shape[2] * m * m,
        f"Summing the cross products of {m - 2:,} features in {uses.shape[2]:,} sets of rows",
        "Use fewer columns or levels, or folds that do not overlap.",
    )
    task = partial(_summarize, read, outline.declared, count, entropy)
    total = merge_all(_merge, partitions.map(task, cells=cells))
    if not total.cells:
        raise ValueError(
            "X is empty: it has 0 rows. Check any filter or merge that made it."
            if total.seen is False
            else ALL_ZERO
        )

    order = sorted(total.cells)
    rows = np.vstack([total.cells[cell].rows() for cell in order])
    counts, weights, squares = np.repeat([total.cells[c].sums for c in order], m, axis=0).T / m
    folds = [(weights * a, weights * b) for a, b in uses[..., order].repeat(m, axis=2)]
    return Reduced(
        _outline_again(outline, total),
        rows[:, :-1],
        Response.of(rows[:, -1], weights),
        Reduction(counts, weights.sum() ** 2 / squares.sum(), folds),
        total.counted,
    )


def _find_cells(folding: Folding, n: int, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's cell, and how often each fold's fit and test use each cell."""
    # A splitter learns from X only how many rows there are.
    folds = read_folds(
        folding.cv, np.empty((n, 0)), None if is_dask(y) else y, n, **folding.keywords
    )
    cells = np.zeros(n, dtype=np.intp)
    # Each fit and each test splits the cells by how often it uses a row. They are then renumbered.
    for train, test in folds:
        for rows in train, test:
            times = np.bincount(rows, minlength=n)
            cells = cells * (times.max() + 1) + times
            cells = (np.cumsum(np.bincount(cells) > 0) - 1)[cells]
    sizes = np.bincount(cells)
    uses = [[np.bincount(cells[rows], minlength=len(sizes)) for rows in fold] for fold in folds]
    return cells.astype(np.min_scalar_type(len(sizes))), np.array(uses) / sizes


def _summarize(
    read: Reader,
    declared: dict[int, list[Label]],
    count: int,
    entropy: int,
    part: Partition,
    cells: np.ndarray | None,
    **vectors: Any,
) -> _Summary:
    """Reduce one partition. Unless its rows have ``cells``, they are dealt into ``count``."""
    if not (n := part.rows.shape[0]) and not len(vectors["y"]):
        return _Summary({})
    table, vectors["offset"] = read(part, vectors["offset"])
    for j in table.labels.keys() - declared:
        table.require_numbers(j)
    table.require_finite()
    response = read_response(get_family("gaussian"), table, **vectors)[0]
    y, weights, offset = response.y, response.weights, response.offset
    if cells is None:
        rng = np.random.default_rng([entropy, part.place.number])
        cells = (rng.permutation(n) + rng.integers(count)) % count
    coded = [(table.codes(j, levels), np.arange(len(levels))) for j, levels in declared.items()]
    seen = [flag for codes, levels in coded for flag in np.isin(levels, codes)]
    total = _Summary({}, seen=np.array(seen, dtype=bool), counted=are_counts(weights))
    width = len(table.numeric) + len(seen)
    X = table.numbers.tocsr() if sparse.issparse(table.numbers) else table.numbers
    for cell in np.unique(cells[weights > 0]).tolist():
        rows = np.flatnonzero((cells == cell) & (weights > 0))
        for some in np.array_split(rows, 1 + len(rows) // max(_BAND // width, 4 * width)):
            numbers = dense(X[some])
            indicators = (codes[some, None] == levels for codes, levels in coded)
            block = np.column_stack([numbers, *indicators, y[some] - offset[some]])
            triangle = Triangle.of(block, weights[some])
            total = _merge(total, _Summary({cell: triangle}, numbers.min(0), numbers.max(0)))
    return total


def _merge(total: _Summary, *others: _Summary) -> _Summary:
    for cells, least, greatest, seen, counted in others:
        both = {cell: total.cells[cell].merge(cells[cell]) for cell in cells.keys() & total.cells}
        extremes = np.minimum(total.least, least), np.maximum(total.greatest, greatest)
        total = _Summary(
            total.cells | cells | both, *extremes, total.seen | seen, total.counted and counted
        )
    return total


def _outline_again(outline: Table, total: _Summary) -> Table:
    """Return a table with the extremes and the levels that the pass has found."""
    n, seen = max([2, *map(len, outline.declared.values())]), iter(total.seen)
    labels = {
        j: np.resize(np.array([level for level in levels if next(seen)], dtype=object), n)
        for j, levels in outline.declared.items()
    }
    numbers = np.resize([total.least, total.greatest], (n, len(outline.numeric)))
    return Table(outline.name, outline.columns, numbers, labels, outline.declared)
