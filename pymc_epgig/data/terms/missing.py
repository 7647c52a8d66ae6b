"""Missing values: where they are, and what fills them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.data.input.tables import SMALLER_X, Label, Table
from pymc_epgig.data.terms.base import Features, Inputs, Positions, Request, Term
from pymc_epgig.data.terms.bounds import power_above
from pymc_epgig.data.terms.doubt import Doubt
from pymc_epgig.data.terms.factors import suffix_of
from pymc_epgig.data.terms.network import Conditional, Network
from pymc_epgig.data.terms.parents import FEWEST, find_parents
from pymc_epgig.linalg.matrices import Matrix, dense
from pymc_epgig.linalg.moments import column_extremes, column_moments

#: Of a sparse table, the fullest columns are made dense to predict each other, up to so many cells.
MOST_DENSE_CELLS = 2**24
#: The standardised regressions are kept to so many decimals, which makes a saved fit short.
DECIMALS = 6


@dataclass(frozen=True)
class Fill(Term):
    """The expected value of each missing number, and an indicator of each column's gaps.

    The values come from a :class:`Network`, which never sees y. Its nodes are numbered as the
    columns are, and the indicators of levels follow them. It leaves out those that have no link.

    Attributes
    ----------
    gaps : tuple of int
        The columns that had gaps in the training rows, and so have an indicator, in rising order.
    values, sds : tuple of float
        The mean and sd of every column, since new rows may have gaps anywhere. A fit of release
        0.2 has no sds, and fills with the means alone.
    labelling : tuple of int
        The columns that only label the rows, and so predict nothing.
    categories : tuple of int
        The categorical columns that had gaps in the training rows. Their indicators are filled too.
    indicators : tuple
        The column, the level and its share of the rows, for each level that is not rare.
    nodes : tuple
        The number, the intercept and the residual sd of each linked node, in standardised units.
    links : tuple
        The positions in ``nodes`` of a child and of its parent, and the slope.
    """

    kind, columnwise = "fill", True

    gaps: tuple[int, ...]
    values: tuple[float, ...] = field(default=(), repr=False)
    sds: tuple[float, ...] = field(default=(), repr=False)
    labelling: tuple[int, ...] = field(default=(), repr=False)
    categories: tuple[int, ...] = field(default=(), repr=False)
    indicators: tuple[tuple[int, Label | None, float], ...] = field(default=(), repr=False)
    nodes: tuple[tuple[int, float, float], ...] = field(default=(), repr=False)
    links: tuple[tuple[int, int, float], ...] = field(default=(), repr=False)

    @classmethod
    def find(cls, request: Request) -> list[Self]:
        """Look for gaps, if the table was read with ``missing="fill"``."""
        table = request.table
        if table.missing != "fill":
            return []
        counts = gaps_of(table.numbers)[request.weights > 0].sum(axis=0)
        gaps, labelling = tuple(table.numeric[counts > 0].tolist()), tuple(request.labelling)
        factors = sorted(table.labels.keys() - labelling)
        categories = tuple(j for j in factors if None in table.labels[j])
        return [cls(gaps, labelling=labelling, categories=categories)]

    @property
    def inputs(self) -> tuple[int, ...]:
        """The columns that have an indicator."""
        return self.gaps

    @property
    def learns(self) -> bool:
        """Whether any training row was filled."""
        return bool(self.gaps or self.categories)

    def features(self, name: Callable[[int], str]) -> Features:
        """Name each indicator ``column[missing]``."""
        return Features([suffix_of(None)] * len(self.gaps))

    def learn(self, inputs: Inputs, weights: np.ndarray) -> Self:
        """Fit the network: at first for all the columns, and in a fold for those that have gaps."""
        table, in_fold = inputs.given, bool(self.values)
        values, sds = np.zeros((2, table.shape[1]))
        values[table.numeric], sds[table.numeric] = known_moments(table.numbers, weights)
        if in_fold and not self.sds:
            return replace(self, values=tuple(values.tolist()))
        sds[list(self.labelling)] = 0.0
        factors = sorted(table.labels.keys() - self.labelling)
        indicators = tuple(found for j in factors for found in _common_levels(table, j, weights))
        moments = tuple(values.tolist()), tuple(sds.tolist())
        unlinked = type(self)(self.gaps, *moments, self.labelling, self.categories, indicators)
        return unlinked._linked(inputs, weights, in_fold)

    def _linked(self, inputs: Inputs, weights: np.ndarray, only_gaps: bool) -> Self:
        """Return the term with the links that some rows support."""
        columns = _affordable(inputs.given)
        columns = columns[np.take(self.sds, columns) > 0]
        nodes = np.append(len(self.values) + np.arange(len(self.indicators)), columns)
        if not len(columns) and not (self.categories and self.indicators):
            return self
        rows = np.flatnonzero(weights)
        Z = self._standardized(inputs, rows, nodes)
        # Complete factors come first, then complete numbers. So a fill needs no regression of them.
        tiers = np.where(nodes < len(self.values), 1, 0)
        tiers[np.isin(self._sources[nodes], self.gaps + self.categories)] = 2
        links = find_parents(Z, weights[rows], tiers, tiers >= (2 if only_gaps else 1))
        if not links.nnz:
            return self
        kept = np.unique(links.nonzero())
        kept = kept[np.argsort(nodes[kept])]
        network = Network.fit(Z[:, kept], weights[rows], links[kept][:, kept])
        slopes = network.slopes.tocoo()
        return replace(
            self,
            nodes=_records(nodes[kept], network.intercepts, network.sds),
            links=_records(slopes.row, slopes.col, slopes.data),
        )

    def fill(self, inputs: Inputs) -> Inputs:
        """Put in each gap its expected value, given the rest of its row."""
        table, inputs = inputs.filled, inputs._replace(level_fills=self._level_fills(inputs))
        columns = inputs.positions[table.numeric]
        numbers = filled(table.numbers, np.take(self.values, columns))
        if numbers is table.numbers or not self.sds:
            return inputs._replace(filled=replace(table, numbers=numbers))
        # An infinite value would spread to the gaps of its row, and then be blamed on them.
        table.require_finite()
        rows, places = gaps_of(table.numbers).nonzero()
        order = np.lexsort((places, rows))
        rows, places = rows[order], places[order]
        doubt = self._doubt(inputs, rows, columns[places])
        numbers[rows, places] = doubt.fills
        return inputs._replace(filled=replace(table, numbers=numbers), doubt=doubt)

    def _level_fills(self, inputs: Inputs) -> dict[tuple[int, Label | None], np.ndarray]:
        """Return what the rest of each row says of the levels that are missing in it."""
        gaps, first = self._missing_levels(inputs), len(self.values)
        nodes = first + np.flatnonzero(np.isin(self._sources[first:], list(gaps)))
        if not len(nodes):
            return {}
        inputs.given.require_finite()
        sources = self._sources[nodes]
        rows, places = np.nonzero(np.column_stack([gaps[j] for j in sources]))
        doubt = self._doubt(inputs, rows, nodes[places])
        fills = np.zeros((inputs.given.shape[0], len(nodes)))
        fills[rows, places] = doubt.fills - doubt.means
        for j in np.unique(sources):
            # Separate regressions do not quite keep the sum of the probabilities.
            own = sources == j
            fills[:, own] -= np.outer(fills[:, own].sum(axis=1), self._moments[0][nodes[own]])
        return {self.indicators[node - first][:2]: fills[:, k] for k, node in enumerate(nodes)}

    def _missing_levels(self, inputs: Inputs) -> dict[int, np.ndarray]:
        """Return a mask of the gaps for each of ``categories`` that has any in some rows."""
        places = np.flatnonzero(np.isin(inputs.positions, self.categories)).tolist()
        masks = {k: inputs.given.read_labels(k).find([None]) == 0 for k in places}
        return {int(inputs.positions[k]): mask for k, mask in masks.items() if mask.any()}

    def _doubt(self, inputs: Inputs, rows: np.ndarray, columns: np.ndarray) -> Doubt:
        """Return the distribution of the gaps in some rows and nodes, which are in order."""
        means, sds = self._moments[:, columns]
        linked = np.isin(columns, self._numbers)
        if not linked.any():
            return Doubt(rows, columns, means, means, sds, linked, None, rows[:0])
        # The columns that a submodel's rows lack are gaps too, and are integrated out.
        needed = self._network.ancestors(np.isin(self._sources[self._numbers], inputs.positions))
        nodes, (some, own_rows) = self._numbers[needed], np.unique_inverse(rows[linked])
        joint = Conditional(self._network.take(needed), self._standardized(inputs, some, nodes))
        cells = own_rows * len(nodes) + nodes.searchsorted(columns[linked])
        places = np.searchsorted(joint.rows * len(nodes) + joint.columns, cells)
        fills = means.copy()
        fills[linked] += sds[linked] * joint.mean()[places]
        return Doubt(rows, columns, fills, means, sds, linked, joint, places)

    def _standardized(self, inputs: Inputs, rows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Return some nodes' values. They are NaN for a rare level, and for a column not given."""
        require_memory(
            100 * len(rows) * len(nodes),
            f"Filling the gaps of {len(rows):,} rows from {len(nodes):,} columns",
            "Use fewer columns, or pass fewer rows at a time.",
        )
        Z, sources = np.full((len(rows), len(nodes)), np.nan), self._sources[nodes]
        given, numeric = np.isin(sources, inputs.positions), nodes < len(self.values)
        Z[:, given & numeric] = dense(inputs.numbers(nodes[given & numeric], filled=False)[rows])
        for j in np.unique(sources[given & ~numeric]).tolist():
            own = np.flatnonzero(self._sources == j)[1:]
            levels = [self.indicators[node - len(self.values)][1] for node in own]
            labels = inputs.given.read_labels(int(inputs.positions.searchsorted(j)))
            codes = labels.find(levels)[rows, None]
            Z[:, sources == j] = np.where(codes < 0, np.nan, own[codes] == nodes[sources == j])
        Z -= self._moments[0][nodes]
        Z /= self._moments[1][nodes]
        return Z

    @cached_property
    def _moments(self) -> np.ndarray:
        """The mean and the sd for each number that a node can have, as two rows."""
        shares = np.array([share for _, _, share in self.indicators])
        return np.hstack([[self.values, self.sds], [shares, np.sqrt(shares * (1 - shares))]])

    @cached_property
    def _sources(self) -> np.ndarray:
        """The column behind each number that a node can have."""
        return np.array([*range(len(self.values)), *(j for j, _, _ in self.indicators)])

    @cached_property
    def _numbers(self) -> np.ndarray:
        """The numbers of the linked nodes, in rising order."""
        return np.array([number for number, _, _ in self.nodes], dtype=np.intp)

    @cached_property
    def _network(self) -> Network:
        _, intercepts, sds = np.transpose(self.nodes)
        children, parents, slopes = zip(*self.links, strict=True)
        return Network(
            sparse.csr_array((slopes, (children, parents)), 2 * sds.shape), intercepts, sds
        )

    def helpful(self, inputs: Inputs) -> Positions:
        """Return the linked columns, if the rows have a gap to fill."""
        if gaps_of(inputs.given.numbers).sum() or self._missing_levels(inputs):
            return self._sources[self._numbers]
        return ()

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
        require_memory(X.nbytes, "A filled copy of X", SMALLER_X)
        return np.where(gaps, fills, X)
    X = X.copy()
    X.data[gaps] = np.repeat(fills, np.diff(X.indptr))[gaps]
    return X


def known_moments(X: Matrix, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted mean and sd of each column's values: 0 if no row of any weight has one.

    Those of very few values are rounded.

    Examples
    --------
    >>> known_moments(np.array([[1, 3, np.nan, 4, 5, 7, 99]]).T, np.array([1, 1, 1, 1, 1, 1, 0]))
    (array([4.]), array([2.]))
    """
    counted, gaps = weights > 0, gaps_of(X)
    greatest = column_extremes(filled(X, np.full(X.shape[1], -np.inf)), counted)[1]
    origin = np.where(greatest > -np.inf, greatest, 0.0)
    # About one of its own values, a constant column gets exactly that value, and stays constant.
    X, count = filled(X, origin), counted.sum() - gaps[counted].sum(axis=0)
    # NumPy's product would first turn the mask into floats.
    lost = weights @ gaps if sparse.issparse(X) else np.einsum("i,ij->j", weights, gaps)
    share = np.where(count > 0, 1 - lost / weights.sum(), 1.0)
    share, (mean, variance) = share.clip(np.finfo(float).eps), column_moments(X, weights)
    shift = (mean - origin) / share
    with np.errstate(all="ignore"):
        sds = np.sqrt(variance / share - (1 - share) * shift**2)
    # Values that are too large to square are refused later, by name.
    fills, sds = origin + shift, np.where((variance > 0) & np.isfinite(sds), sds, 0.0)
    spread = origin - column_extremes(X, counted)[0]
    few = (count < FEWEST) & (spread > 0)
    step = power_above(spread[few])
    fills[few], sds[few] = step * np.round(fills[few] / step), step / 2
    return fills, sds


def _common_levels(
    table: Table, j: int, weights: np.ndarray
) -> list[tuple[int, Label | None, float]]:
    """Return the entries of ``Fill.indicators`` for a column: none, unless it has two."""
    labels = table.read_labels(j)
    names = sorted(set(table.labels[j]) - {None}, key=str)
    codes = labels.find(names)
    known = (codes >= 0) & (weights > 0)
    common = np.flatnonzero(np.bincount(codes[known]) >= FEWEST)
    totals = np.bincount(codes[known], weights[known])[common]
    shares = (totals / totals.sum()).tolist()
    found = [(j, names[k], share) for k, share in zip(common, shares, strict=True)]
    return found if len(found) > 1 else []


def _affordable(table: Table) -> np.ndarray:
    """Return the numeric columns, or of a large sparse table those with the most entries."""
    if not sparse.issparse(X := table.numbers):
        return table.numeric
    most = max(MOST_DENSE_CELLS, X.nnz) // X.shape[0]
    return np.sort(table.numeric[np.argsort(-np.diff(X.indptr), kind="stable")[:most]])


def _records(*fields: np.ndarray) -> tuple:
    """Return a tuple of rounded Python numbers for each entry of some vectors."""
    return tuple(zip(*(values.round(DECIMALS).tolist() for values in fields), strict=True))
