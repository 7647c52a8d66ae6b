"""What a fit remembers of its input, so that new rows are treated as the old ones were."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from narwhals.dependencies import is_into_dataframe
from scipy import sparse

from pymc_epgig._migrations import upgrade_schema
from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.data.input.frames import column_names
from pymc_epgig.data.input.labels import name_of, time_dtype
from pymc_epgig.data.input.reading import read_table
from pymc_epgig.data.input.tables import SMALLER_X, Label, Table, listing, plain
from pymc_epgig.data.terms import TERMS
from pymc_epgig.data.terms.base import Inputs, Term, as_tuples
from pymc_epgig.data.terms.bounds import Bounds, check_values
from pymc_epgig.data.terms.factors import Factor
from pymc_epgig.data.terms.layout import Layout
from pymc_epgig.data.terms.missing import Fill
from pymc_epgig.data.terms.numeric import Numeric
from pymc_epgig.data.terms.random_effects import Grouping
from pymc_epgig.data.terms.row_labels import RowLabels, with_placeholders
from pymc_epgig.data.terms.splines import Curve
from pymc_epgig.linalg.matrices import Matrix, dense


@dataclass(frozen=True)
class Schema(Layout):
    """The map from a user's columns to features, which are the columns of the numeric design.

    A numeric column is one feature. A categorical column is one indicator per level, named
    ``column[level]``. A numeric column that had gaps is followed by ``column[missing]``, and
    a smooth one by ``column[curve 1]`` and so on, which form the group ``column[curve]``.
    An interaction follows the first of its columns, as the group ``a:b``.

    Attributes
    ----------
    n_columns : int
        The number of input columns.
    columns : tuple or None
        Their names, if the input was a data frame.
    terms : tuple of Term
        The rules that make the features. By default every column is numeric.
    column_groups : tuple or None
        The user's group label of each column; ``None`` for a column in no group.
    column_blocks : tuple or None
        The name of each column's block; ``None`` for a column that is not shrunk.
    classes : tuple or None
        The names of a response's classes, which codes them from 0: numbers, or else text.
    lower, upper : tuple
        Bounds on each column, far outside its training range, beyond which a new value draws a
        warning; ``None`` for a constant or categorical column. If empty, nothing is checked.
    class_dtype : str or None
        NumPy's dtype of the classes if they are dates or durations, whose names are text.
    given_classes : tuple or None
        The classes as y held them, where ``classes`` has their names. JSON does not keep these.
    """

    classes: tuple[Label, ...] | None = None
    lower: Bounds = field(default=(), repr=False, compare=False)
    upper: Bounds = field(default=(), repr=False, compare=False)
    class_dtype: str | None = field(default=None, repr=False)
    given_classes: tuple[Any, ...] | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not self.terms:
            object.__setattr__(self, "terms", (Numeric(tuple(range(self.n_columns))),))

    def with_classes(self, given: tuple[Any, ...] | None) -> Self:
        """Return the schema of a response with these classes, if it has any."""
        if given is None:
            return self
        names: tuple = tuple(map(name_of, given))
        return replace(self, classes=names, class_dtype=time_dtype(given), given_classes=given)

    def terms_of[T: Term](self, kind: type[T]) -> tuple[T, ...]:
        """Return the terms of one kind."""
        return tuple(term for term in self.terms if isinstance(term, kind))

    @cached_property
    def numeric(self) -> Numeric:
        """The numeric columns."""
        return self.terms_of(Numeric)[0]

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        """The categorical columns."""
        return self.terms_of(Factor)

    @cached_property
    def random(self) -> tuple[Grouping, ...]:
        """Each grouping's intercept and slopes. Its columns are factors with no levels."""
        return self.terms_of(Grouping)

    def row_labels(self, role: str) -> RowLabels | None:
        """Return the term whose labels are those of the ``"strata"``, or of the ``"subject"``."""
        return {term.role: term for term in self.terms_of(RowLabels)}.get(role)

    def read_strata(self, X: Any, n_rows: int) -> tuple[tuple[str, ...], np.ndarray]:
        """Return the labels of new rows' strata, and each row's position in them."""
        if (strata := self.row_labels("strata")) is None:
            return ("",), np.zeros(n_rows, dtype=np.int64)
        if self.columns and (given := column_names(X)) is not None:
            names = [self.columns[j] for j in strata.columns]
            if lacking := [name for name in names if name not in set(map(plain, given))]:
                raise ValueError(
                    f"X lacks {listing(lacking)}. Each stratum has its own baseline hazard, so "
                    "survival curves and scores need the stratum of each row. Add it to X. Hazard "
                    "ratios do not need it, so you can get those from an estimator's predict, or "
                    "from pymc_epgig.predict with times=[]."
                )
        return strata.read(self.read(X, np.unique(strata.columns)))

    @cached_property
    def curves(self) -> tuple[Curve, ...]:
        """The curves of the smooth columns, in rising order."""
        return self.terms_of(Curve)

    @property
    def smooth(self) -> list[Label]:
        """The smooth columns: their names, or positions if they had none."""
        return [self.columns[c.column] if self.columns else c.column for c in self.curves]

    def parts(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take a value for each feature; return that of each line, and each curve's greatest."""
        lines = self.first_features[[curve.column for curve in self.curves]]
        curves = [values[self.features_of(curve)].max(initial=0) for curve in self.curves]
        return values[lines], np.array(curves)

    @cached_property
    def fills(self) -> tuple[float, ...]:
        """The mean of each column, if missing numbers are filled. If empty, they are refused."""
        return next((fill.values for fill in self.terms_of(Fill)), ())

    @property
    def gaps(self) -> tuple[int, ...]:
        """The numeric columns that have an indicator of missing values, in rising order."""
        return next((fill.gaps for fill in self.terms_of(Fill)), ())

    @property
    def grouped(self) -> bool:
        """Whether the groups may be other than the single features."""
        others = (term for term in self.terms if term is not self.numeric)
        return self.column_groups is not None or any(len(term.inputs) for term in others)

    def read(self, X: Any, positions: np.ndarray | None = None) -> Table:
        """Read new rows, with the columns of the fit and its choice for missing values.

        Of a data frame, only the columns at some ``positions`` are read, if any are given.
        """
        names, known = self.columns, [factor.column for factor in self.factors]
        if names and (labelling := self.terms_of(RowLabels)):
            # A row's features do not depend on its subject or its stratum.
            unused = {j for term in labelling for j in term.columns}
            unused -= {j for grouping in self.random for j in grouping.inputs}
            X = with_placeholders(X, [names[j] for j in unused])
        if names and positions is not None:
            names = tuple(names[j] for j in positions)
            known = np.flatnonzero(np.isin(positions, known)).tolist()
        missing = "fill" if self.fills else "error"
        return read_table(X, columns=names, missing=missing, known=set(known))

    def encode(self, X: Any, model: str = "the model") -> Matrix:
        """Return the numeric design of new rows, in the user's units, one column per feature.

        Columns of a data frame are matched by name if the fit had names, and others are ignored.
        The result is sparse if ``X`` is, and may share memory with it. ``model`` is for messages.
        Values beyond ``lower`` and ``upper`` draw one warning.
        """
        return self.design(self.read_inputs(X, model=model))

    def read_inputs(
        self, X: Any, features: np.ndarray | None = None, model: str = "the model"
    ) -> Inputs:
        """Read, fill and check new rows, for all the features or for some."""
        if features is None or len(features) == len(self.feature_columns):
            inputs = self.fill(self._read_whole(X, model))
            check_values(inputs.filled, self.lower, self.upper)
            return inputs
        used = self.subset(features)[0].inputs
        if self.columns is None or not is_into_dataframe(X):
            inputs = self.fill(self._read_whole(X, model))
        elif len(used):
            inputs = self.fill(self._read_some(X, used))
        else:
            return Inputs.of(Table("X", (), np.empty((len(X), 0))))
        lower, upper = ({j: ends[j] for j in used if ends} for ends in (self.lower, self.upper))
        low, high = (tuple(map(ends.get, inputs.positions.tolist())) for ends in (lower, upper))
        check_values(inputs.filled, low, high)
        return inputs

    def _read_whole(self, X: Any, model: str) -> Inputs:
        table = self.read(X)
        if table.shape[1] != self.n_columns:
            raise ValueError(
                f"X has {table.shape[1]} features, but {model} is expecting {self.n_columns} "
                "features as input. Pass the same columns as in the fit, in the same order."
            )
        return Inputs.of(table)

    def _read_some(self, X: Any, used: np.ndarray) -> Inputs:
        """Read some columns of a data frame, and any others that it has and that help with them."""
        inputs = Inputs.of(self.read(X, used), used)
        names, given = self.columns or (), set(map(plain, column_names(X) or ()))
        helpful = [j for term in self.terms for j in term.helpful(inputs) if names[j] in given]
        if not helpful:
            return inputs
        positions = np.union1d(used, helpful)
        return Inputs.of(self.read(X, positions), positions)

    def fill(self, inputs: Inputs) -> Inputs:
        """Fill the gaps of some rows. To ask what if a column were otherwise, set it afterwards."""
        for term in self.terms:
            inputs = term.fill(inputs)
        return inputs

    def learn(self, table: Table, weights: np.ndarray) -> tuple[Self, Inputs]:
        """Fit each term in turn to some rows. Return the new schema, and the rows, filled."""
        terms, inputs = [], Inputs.of(table)
        for term in self.terms:
            terms.append(term.learn(inputs, weights))
            inputs = terms[-1].fill(inputs)
        return replace(self, terms=tuple(terms)), inputs

    def relearn(self, X: Matrix, weights: np.ndarray) -> tuple[Self, Matrix]:
        """Encode a design again, with terms that owe nothing to rows of no weight.

        The features stay the same. If none of them is learned, the design is not copied.
        """
        if not any(term.learns for term in self.terms):
            return self, X
        schema, inputs = self.learn(self.decode(X), weights)
        return schema, schema.design(inputs)

    def decode(self, X: Matrix) -> Table:
        """Return the table behind a design of training rows, gaps and all, less any groupings."""
        if sparse.issparse(X):
            X = sparse.csc_array(X)
        else:
            require_memory(3 * X.nbytes, "Rebuilding the table from the features of X", SMALLER_X)
        table = Table("X", self.columns, X[:, :0], missing="fill" if self.fills else "error")
        for term, features in zip(self.terms, self.places, strict=True):
            table = term.restore(table, X, features)
        return table

    def design(self, inputs: Inputs) -> Matrix:
        """Return the features of some filled rows. They are sparse if the rows are."""
        parts = [part for part in zip(self.terms, self.places, strict=True) if len(part[1])]
        if len(parts) == 1 and parts[0][0].columnwise:
            return parts[0][0].transform(inputs)
        n, width = inputs.given.shape[0], len(self.feature_columns)
        dense_widths = [len(features) for term, features in parts if not term.columnwise]
        if parts and sparse.issparse(inputs.given.numbers):
            size = 48 * n * sum(dense_widths)
            remedy = "Name fewer columns in smooth and interactions."
            require_memory(size, "The curves and interactions, which are dense,", remedy)
            blocks = [sparse.csc_array(term.transform(inputs)) for term, _ in parts]
            return sparse.hstack(blocks, format="csc")[:, np.argsort(np.concatenate(self.places))]
        require_memory(
            8 * n * (width + max(dense_widths, default=0)),
            f"A design of {n:,} rows and {width:,} features",
            "Encode any categorical columns as a SciPy sparse matrix, or ask for fewer curves and "
            "interactions.",
        )
        design = np.empty((n, width), order="F")
        for term, features in parts:
            design[:, features] = dense(term.transform(inputs))
        return design

    def design_of(self, inputs: Inputs, features: np.ndarray) -> Matrix:
        """Return some features of filled rows, which need only the columns behind them."""
        if np.array_equal(features, np.arange(len(self.feature_columns))):
            return self.design(inputs)
        narrow, places = self.subset(features)
        return narrow.design(inputs)[:, places]

    def to_dict(self) -> dict[str, Any]:
        """Return the schema as JSON keeps it."""
        entries = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "given_classes"}
        return entries | {"terms": [term.to_dict() for term in self.terms]}

    @classmethod
    def from_dict(cls, entries: Mapping[str, Any]) -> Self:
        """Invert :meth:`to_dict`, or read what an earlier release kept."""
        entries = {name: as_tuples(value) for name, value in upgrade_schema(entries).items()}
        if unknown := [term["kind"] for term in entries["terms"] if term["kind"] not in TERMS]:
            raise ValueError(f"This release has no term {unknown[0]!r}. Upgrade pymc_epgig.")
        terms = tuple(TERMS[term["kind"]].from_dict(term) for term in entries.pop("terms"))
        return cls(**entries, terms=terms)

    def to_json(self) -> str:
        """Return the schema as JSON text."""
        return json.dumps(self.to_dict())

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Rebuild a schema from the result of :meth:`to_json`."""
        return cls.from_dict(json.loads(text))

    def __getstate__(self) -> dict[str, Any]:
        # So a pickle names no term's module, and holds nothing that was cached.
        return self.to_dict() | {"given_classes": self.given_classes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self.from_dict(state)))
