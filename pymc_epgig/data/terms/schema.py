"""What a fit remembers of its input, so that new rows are treated as the old ones were."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from narwhals.dependencies import is_into_dataframe
from scipy import sparse

from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.data.input.labels import name_of, time_dtype
from pymc_epgig.data.input.reading import read_table
from pymc_epgig.data.input.tables import Label, Table
from pymc_epgig.data.terms.bounds import Bounds, check_values
from pymc_epgig.data.terms.factors import Factor, suffix_of
from pymc_epgig.data.terms.features import emptied, overwritten, spread_out, values_of
from pymc_epgig.data.terms.missing import filled, find_fills, gaps_of
from pymc_epgig.data.terms.random_effects import Grouping
from pymc_epgig.data.terms.splines import Curve
from pymc_epgig.linalg.matrices import Matrix


@dataclass(frozen=True)
class Schema:
    """The map from a user's columns to features, which are the columns of the numeric design.

    A numeric column is one feature. A categorical column is one indicator per level, named
    ``column[level]``. A numeric column that had gaps is followed by ``column[missing]``, and
    a smooth one by ``column[curve 1]`` and so on, which form the group ``column[curve]``.

    Attributes
    ----------
    n_columns : int
        The number of input columns.
    columns : tuple or None
        Their names, if the input was a data frame.
    factors : tuple of Factor
        The categorical columns.
    column_groups : tuple or None
        The user's group label of each column; ``None`` for a column in no group.
    column_blocks : tuple or None
        The name of each column's block; ``None`` for a column that is not shrunk.
    random : tuple of Grouping
        The groupings of the rows. Their columns are factors with no levels, and so no features.
    classes : tuple or None
        The names of a response's classes, which codes them from 0: numbers, or else text.
    lower, upper : tuple
        Bounds on each column, far outside its training range, beyond which a new value draws a
        warning; ``None`` for a constant or categorical column. If empty, nothing is checked.
    fills : tuple of float
        What stands in for a missing number in each column. If empty, missing values are refused.
    gaps : tuple of int
        The numeric columns that have an indicator of missing values, in rising order.
    curves : tuple of Curve
        The smooth columns, in rising order.
    class_dtype : str or None
        NumPy's dtype of the classes if they are dates or durations, whose names are text.
    given_classes : tuple or None
        The classes as y held them, where ``classes`` has their names. JSON does not keep these.
    """

    n_columns: int
    columns: tuple[Label, ...] | None = None
    factors: tuple[Factor, ...] = ()
    column_groups: tuple[Label | None, ...] | None = None
    classes: tuple[Label, ...] | None = None
    lower: Bounds = field(default=(), repr=False, compare=False)
    upper: Bounds = field(default=(), repr=False, compare=False)
    column_blocks: tuple[str | None, ...] | None = None
    random: tuple[Grouping, ...] = ()
    fills: tuple[float, ...] = field(default=(), repr=False)
    gaps: tuple[int, ...] = ()
    curves: tuple[Curve, ...] = field(default=(), repr=False)
    class_dtype: str | None = field(default=None, repr=False)
    given_classes: tuple[Any, ...] | None = field(default=None, repr=False, compare=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle also holds what was cached, which an earlier release laid out differently.
        vars(self).update({f.name: state[f.name] for f in fields(self) if f.name in state})

    def with_classes(self, given: tuple[Any, ...] | None) -> Self:
        """Return the schema of a response with these classes, if it has any."""
        if given is None:
            return self
        names: tuple = tuple(map(name_of, given))
        return replace(self, classes=names, class_dtype=time_dtype(given), given_classes=given)

    @cached_property
    def block_names(self) -> tuple[str, ...]:
        """The blocks, in the order of their first columns."""
        return tuple(name for name in dict.fromkeys(self.column_blocks or ()) if name is not None)

    @cached_property
    def feature_blocks(self) -> np.ndarray:
        """The position in ``block_names`` of each feature's block, or -1 if it has none."""
        codes: dict[str | None, int] = {name: k for k, name in enumerate(self.block_names)}
        names = self.column_blocks or [None] * self.n_columns
        return np.array([codes.get(name, -1) for name in names])[self.feature_columns]

    @cached_property
    def feature_columns(self) -> np.ndarray:
        """The input column that each feature comes from."""
        widths = np.ones(self.n_columns, dtype=np.intp)
        for factor in self.factors:
            widths[factor.column] = len(factor.indicated)
        widths[list(self.gaps)] += 1
        for curve in self.curves:
            widths[curve.column] += curve.width
        return np.repeat(np.arange(self.n_columns), widths)

    @cached_property
    def first_features(self) -> np.ndarray:
        """The first feature of each column, which for a numeric one holds its values."""
        return np.searchsorted(self.feature_columns, np.arange(self.n_columns))

    def curve_features(self, curve: Curve) -> np.ndarray:
        """Return the features of a curve, which are its column's last."""
        stop = np.searchsorted(self.feature_columns, curve.column, side="right")
        return np.arange(stop - curve.width, stop)

    @cached_property
    def curved(self) -> np.ndarray:
        """Whether each feature belongs to a curve."""
        curved = np.zeros(len(self.feature_columns), dtype=bool)
        for curve in self.curves:
            curved[self.curve_features(curve)] = True
        return curved

    @property
    def derived(self) -> np.ndarray:
        """Whether each feature belongs to a curve or marks a numeric column's gaps."""
        derived = self.curved.copy()
        derived[self.first_features[list(self.gaps)] + 1] = True
        return derived

    @property
    def damping(self) -> np.ndarray:
        """The sd to which each feature is standardised: the lower, the more it is shrunk."""
        damping = np.ones(len(self.feature_columns))
        for curve in self.curves:
            damping[self.curve_features(curve)] = curve.damping
        return damping

    @property
    def smooth(self) -> list[Label]:
        """The smooth columns: their names, or positions if they had none."""
        return [self.columns[c.column] if self.columns else c.column for c in self.curves]

    def parts(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take a value for each feature; return that of each line, and each curve's greatest."""
        lines = self.first_features[[curve.column for curve in self.curves]]
        curves = [values[self.curve_features(curve)].max(initial=0) for curve in self.curves]
        return values[lines], np.array(curves)

    @property
    def grouped(self) -> bool:
        """Whether the groups may be other than the single features."""
        return self.column_groups is not None or bool(self.factors or self.gaps or self.curves)

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        """A unique, readable name for each feature. Columns of an array are ``x0``, ``x1``..."""
        suffixes = {f.column: list(map(suffix_of, f.indicated)) for f in self.factors}
        suffixes |= {j: ["", suffix_of(None)] for j in self.gaps}
        for curve in self.curves:
            own = suffixes.setdefault(curve.column, [""])
            own += [f"[curve {k + 1}]" for k in range(curve.width)]
        return _unique(
            name + suffix
            for j, name in enumerate(self._column_names)
            for suffix in suffixes.get(j, [""])
        )

    @cached_property
    def feature_groups(self) -> np.ndarray:
        """The position in ``group_names`` of each feature's group."""
        if self.column_groups is None and not self.curves:
            return self.feature_columns
        # In the list of all the parts, a column comes after the curves of those before it.
        earlier = np.searchsorted(self._bent, self.feature_columns)
        return np.array(self._grouping[0])[self.feature_columns + earlier + self.curved]

    @cached_property
    def group_names(self) -> tuple[str, ...]:
        """A unique name for each group. A column in no group forms one under its own name."""
        own = self._column_names
        keys = self._grouping[1]
        return _unique(own[k[0]] + k[1] if isinstance(k, tuple) else str(k) for k in keys)

    @property
    def _bent(self) -> list[int]:
        return [curve.column for curve in self.curves if curve.width]

    @property
    def _column_names(self) -> list[str]:
        if self.columns is None:
            return [f"x{j}" for j in range(self.n_columns)]
        return [str(column) for column in self.columns]

    @cached_property
    def _grouping(self) -> tuple[list[int], list]:
        """Number the groups by first appearance; return each part's number, and the keys.

        The parts are the columns, each followed by its curve if it has one.
        """
        labels = self.column_groups or [None] * self.n_columns
        keys: list = [(j, "") if label is None else label for j, label in enumerate(labels)]
        for j in reversed(self._bent):
            keys.insert(j + 1, (j, "[curve]"))
        number = {key: g for g, key in enumerate(dict.fromkeys(keys))}
        return [number[key] for key in keys], list(number)

    def read(self, X: Any) -> Table:
        """Read new rows, with the columns of the fit and its choice for missing values."""
        missing, known = "fill" if self.fills else "error", {f.column for f in self.factors}
        return read_table(X, columns=self.columns, missing=missing, known=known)

    def encode(self, X: Any, model: str = "the model") -> Matrix:
        """Return the numeric design of new rows, in the user's units, one column per feature.

        Columns of a data frame are matched by name if the fit had names, and others are ignored.
        The result is sparse if ``X`` is, and may share memory with it. ``model`` is for messages.
        Values beyond ``lower`` and ``upper`` draw one warning.
        """
        table = self.read(X)
        if table.shape[1] != self.n_columns:
            raise ValueError(
                f"X has {table.shape[1]} features, but {model} is expecting {self.n_columns} "
                "features as input."
            )
        check_values(self.without_gaps(table), self.lower, self.upper)
        return self.design(table)

    def without_gaps(self, table: Table) -> Table:
        """Return a table with its missing numbers filled, if the fit fills them."""
        if not self.fills:
            return table
        return replace(table, numbers=filled(table.numbers, np.take(self.fills, table.numeric)))

    def encode_features(self, X: Any, features: np.ndarray) -> Matrix:
        """Return some features of new rows. A data frame needs only the columns behind them."""
        if np.array_equal(features, np.arange(len(self.feature_columns))):
            return self.encode(X)
        used = np.unique(self.feature_columns[features]).tolist()
        lower, upper = ({j: ends[j] for j in used if ends} for ends in (self.lower, self.upper))
        if self.columns is None or not is_into_dataframe(X):
            low, high = (tuple(map(ends.get, range(self.n_columns))) for ends in (lower, upper))
            return replace(self, lower=low, upper=high).encode(X)[:, features]
        if not used:
            return np.empty((len(X), 0))
        narrow = Schema(
            len(used),
            tuple(self.columns[j] for j in used),
            tuple(
                replace(f, column=used.index(f.column)) for f in self.factors if f.column in used
            ),
            lower=tuple(lower.values()),
            upper=tuple(upper.values()),
            fills=tuple(self.fills[j] for j in used if self.fills),
            gaps=tuple(np.flatnonzero(np.isin(used, self.gaps)).tolist()),
            curves=tuple(
                replace(c, column=used.index(c.column)) for c in self.curves if c.column in used
            ),
        )
        encoded = np.flatnonzero(np.isin(self.feature_columns, used))
        return narrow.encode(X)[:, np.searchsorted(encoded, features)]

    def design(self, table: Table) -> Matrix:
        """Return the features of a table whose columns are those of the fit."""
        return self._derive(self._expand(table))

    def learn(self, table: Table, weights: np.ndarray, smooth: np.ndarray) -> Self:
        """Return the schema with the fills, and the curves of a mask of columns, for some rows."""
        fills, gaps = np.zeros(self.n_columns * (table.missing == "fill")), np.empty(0, dtype=int)
        if len(fills) or smooth.any():
            table.require_finite()
        if len(fills):
            fills[table.numeric] = find_fills(table.numbers, weights)
            gaps = table.numeric[gaps_of(table.numbers)[weights > 0].sum(axis=0) > 0]
        columns = np.flatnonzero(smooth).tolist()
        for j in set(columns) & {factor.column for factor in self.factors}:
            raise ValueError(
                f"{table.describe(j)} is categorical or labels rows, so it cannot be in smooth."
            )
        curves = tuple(Curve.of(j, table.column(j), weights) for j in columns)
        return replace(self, fills=tuple(fills.tolist()), gaps=tuple(gaps.tolist()), curves=curves)

    def relearn(self, X: Matrix, weights: np.ndarray) -> tuple[Self, Matrix]:
        """Encode a design again, with fills and curves that owe nothing to rows of no weight.

        The features stay the same. If none of them is learned, the design is not copied.
        """
        if not self.derived.any():
            return self, X
        X, first, fills = self.unfilled(X), self.first_features, np.array(self.fills)
        if gaps := list(self.gaps):
            fills[gaps] = find_fills(X[:, first[gaps]], weights)
        curves = tuple(c.relearn(values_of(X, first[c.column]), weights) for c in self.curves)
        schema = replace(self, fills=tuple(fills.tolist()), curves=curves)
        return schema, schema._derive(X)

    def unfilled(self, X: Matrix) -> Matrix:
        """Return a copy of a design, with NaN again wherever an indicator marks a gap."""
        if not sparse.issparse(X):
            require_memory(3 * X.nbytes, "Encoding X again", "Pass a sparse matrix.")
        X = sparse.csc_array(X) if sparse.issparse(X) else X.copy(order="K")
        first = self.first_features[list(self.gaps)]
        return overwritten(X, first, emptied(X[:, first], X[:, first + 1]))

    def _derive(self, X: Matrix) -> Matrix:
        """Complete a design whose first features hold the columns as they came, gaps and all."""
        first = self.first_features
        if gaps := list(self.gaps):
            X = overwritten(X, first[gaps] + 1, gaps_of(X[:, first[gaps]]))
        if len(features := np.flatnonzero(self.curved)):
            size = X.shape[0] * len(features) * (48 if sparse.issparse(X) else 16)
            require_memory(size, "The curves, which are dense,", "Name fewer columns in smooth.")
            bases = [curve.basis(values_of(X, first[curve.column])) for curve in self.curves]
            X = overwritten(X, features, np.hstack(bases))
        return filled(X, np.take(self.fills, self.feature_columns)) if self.fills else X

    def _expand(self, table: Table) -> Matrix:
        """Put each numeric column in its first feature, and indicate the levels of the others."""
        categorical = [factor.column for factor in self.factors]
        for j in table.labels.keys() - categorical:
            table.require_numbers(j)
        n, source, first = table.shape[0], self.feature_columns, self.first_features
        if not categorical and len(source) == self.n_columns:
            return table.numbers
        if sparse.issparse(table.numbers) and not any(factor.levels for factor in self.factors):
            used = np.unique(source)
            return spread_out(table.numbers[:, used], first[used], len(source))
        require_memory(
            8 * n * len(source),
            f"A design of {n:,} rows and {len(source):,} features",
            "Encode any categorical columns as a SciPy sparse matrix, or smooth fewer columns.",
        )
        design = np.zeros((n, len(source)), order="F")
        numbers = table.numbers.toarray() if sparse.issparse(table.numbers) else table.numbers
        for k, j in enumerate(table.numeric):
            if j not in categorical:
                design[:, first[j]] = numbers[:, k]
        for factor in (factor for factor in self.factors if factor.levels):
            codes = table.codes(factor.column, factor.levels + factor.absent) - factor.has_reference
            start, width = first[factor.column], len(factor.indicated)
            rows = np.flatnonzero((codes >= 0) & (codes < width))
            design[rows, start + codes[rows]] = 1.0
            design[codes >= width, start : start + width] = factor.neutral
        return design

    def to_json(self) -> str:
        """Return the schema as JSON text."""
        entries = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "given_classes"}
        # Release 0.2 reads this format too, but refuses a field that it does not know.
        if self.class_dtype is None:
            del entries["class_dtype"]
        return json.dumps(entries, default=vars)

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Rebuild a schema from the result of :meth:`to_json`."""

        def build(entries: dict[str, Any]) -> Any:
            entries = {k: tuple(v) if isinstance(v, list) else v for k, v in entries.items()}
            kinds: dict[str, Any] = {"count": Grouping, "levels": Factor, "knots": Curve}
            return next((kinds[key] for key in kinds if key in entries), cls)(**entries)

        return json.loads(text, object_hook=build)


def _unique(names: Iterable[str]) -> tuple[str, ...]:
    """Make names unique by numbering the repeats."""
    result: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for name in names:
        candidate = name
        while candidate in result:
            repeats[name] += 1
            candidate = f"{name} ({repeats[name] + 1})"
        result[candidate] = None
    return tuple(result)
