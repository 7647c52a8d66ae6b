"""A regression problem, checked and standardised, with the way back to the user's units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from pymc_epgig.data.bounds import find_bounds
from pymc_epgig.data.gather import gather
from pymc_epgig.data.memory import require_memory
from pymc_epgig.data.moments import column_moments
from pymc_epgig.data.schema import Schema, find_factors, read_groups, read_unpenalized
from pymc_epgig.data.tables import Label, Matrix, Table, listing, plain, read_table, read_vector


@dataclass(frozen=True, eq=False)
class Problem:
    """What an engine needs to fit a model. Make one with :func:`prepare`.

    Constant features are left out: ``X`` and the arrays with an entry per column describe the
    features listed in ``kept``. :meth:`to_user` gives the others a coefficient of 0.

    Attributes
    ----------
    schema : Schema
        Names, levels, groups and classes of all the features.
    family : {"gaussian", "logistic"}
    raw : ndarray or csc_array
        All the features in the user's units. It may be the caller's memory: never write to it.
    y : ndarray
        The Gaussian response less ``y_center``, or the classes as 0 and 1.
    y_center : float
    weights : ndarray
        How many times each row counts.
    kept : ndarray of int
        The feature behind each column of ``X``.
    center, scale : ndarray
        Column ``k`` stands for ``(raw[:, kept[k]] - center[k]) / scale[k]``.
    norms : ndarray
        The weighted root mean square of each such column: 1 if they are standardised.
    groups : ndarray of int
        The group of each column, numbered from 0 with no gaps. Penalized groups come first;
        each unpenalized column then has a number to itself.
    penalized : ndarray of bool
    fit_intercept, standardize : bool
    """

    schema: Schema
    family: str
    raw: Matrix
    y: np.ndarray
    y_center: float
    weights: np.ndarray
    kept: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    norms: np.ndarray
    groups: np.ndarray
    penalized: np.ndarray
    fit_intercept: bool
    standardize: bool

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of ``X``."""
        return len(self.y), len(self.kept)

    @property
    def is_sparse(self) -> bool:
        """Whether ``X`` is sparse."""
        return sparse.issparse(self.raw)

    @cached_property
    def X(self) -> Matrix:
        """The standardised design, copied on first use: in Fortran order, or CSC.

        A sparse design is scaled but not centred. It stands for ``X - offset``.
        """
        n, p = self.shape
        if not self.is_sparse:
            require_memory(8 * n * p, f"A copy of X ({n:,} by {p:,})", "Pass a sparse matrix.")
        return self.take(np.arange(p))

    def take(
        self, columns: np.ndarray, rows: np.ndarray | None = None, out: np.ndarray | None = None
    ) -> Matrix:
        """Return some columns and rows of ``X``, without forming the rest.

        A dense result is written to ``out``, if that is given: a contiguous array of its shape.
        """
        features, scale = self.kept[columns], self.scale[columns]
        if self.is_sparse:
            X = self.raw[:, features]
            X.data /= np.repeat(scale, np.diff(X.indptr))
            return X if rows is None else X[rows]
        rows = np.arange(len(self.y)) if rows is None else rows
        if out is None:
            out = np.empty((len(rows), len(columns)), order="F")
        gather(self.raw, rows, features, self.center[columns], scale, out)
        return out

    def products(self, rows: np.ndarray) -> np.ndarray:
        """Return ``rows @ (X - offset)``, without forming ``X``."""
        products = rows @ self.raw
        if len(self.kept) < products.shape[1]:
            products = products[:, self.kept]
        products -= np.outer(rows.sum(axis=1), self.center)
        products /= self.scale
        return products

    def reweighted(self, weights: np.ndarray) -> Self:
        """Return the problem with other weights, standardised afresh: a fold, if some are 0.

        It has the same columns. One that has become constant gets an infinite scale.
        """
        center, spread = _locate(*column_moments(self.raw, weights), self.fit_intercept)
        spread, shift = spread[self.kept], 0.0
        scale = np.where(spread == 0, np.inf, spread if self.standardize else 1.0)
        if self.fit_intercept and self.family == "gaussian":
            shift = _mean(self.y, weights)
        return replace(
            self,
            y=self.y - shift,
            y_center=self.y_center + shift,
            weights=weights,
            center=center[self.kept],
            scale=scale,
            norms=np.where(spread == 0, 1.0, spread / scale),
        )

    @property
    def offset(self) -> np.ndarray:
        """What remains to be subtracted from each column of ``X``: 0 unless it is sparse."""
        return self.center / self.scale if self.is_sparse else np.zeros(len(self.kept))

    @property
    def feature_scale(self) -> np.ndarray:
        """The scale of every feature, which is 0 for a constant one."""
        scale = np.zeros(self.raw.shape[1])
        scale[self.kept] = self.scale
        return scale

    def to_user(
        self, coef: np.ndarray, intercept: Any = 0.0, columns: np.ndarray | None = None
    ) -> tuple[np.ndarray, Any]:
        """Map coefficients of ``X - offset`` to all the features, in the user's units.

        Leading axes, such as strengths or draws, are kept. ``intercept`` is that of ``y``. If
        ``columns`` is given, ``coef`` covers only those, and the others are zero.
        """
        which = slice(None) if columns is None else columns
        slopes = coef / self.scale[which]
        intercept = intercept + self.y_center - slopes @ self.center[which]
        if columns is None and len(self.kept) == self.raw.shape[1]:
            return slopes, intercept
        full = np.zeros((*slopes.shape[:-1], self.raw.shape[1]))
        full[..., self.kept[which]] = slopes
        return full, intercept


def prepare(
    X: Any,
    y: Any,
    *,
    family: str,
    groups: Any = None,
    unpenalized: Any = None,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    standardize: bool = True,
    declared_classes: bool = False,
) -> Problem:
    """Check a user's data and describe the standardised problem.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame of shape (n, p)
        A categorical or text column becomes one group of indicators.
    y : array-like of shape (n,)
        Numbers, or any two labels. Of the two, the one that sorts last is coded 1.
    family : {"gaussian", "logistic"}
    groups : sequence or mapping, optional
        A label for each column, or a mapping from some columns to labels.
    unpenalized : sequence, optional
        Names, positions or a mask of the columns that get no shrinkage.
    sample_weight : array-like of shape (n,), optional
        How many times each row counts.
    fit_intercept : bool
        Whether to centre the columns, and a Gaussian response.
    standardize : bool
        Whether to scale the columns to a mean square of 1.
    declared_classes : bool
        Whether a categorical y sorts as it declares. scikit-learn's metrics assume not.

    Examples
    --------
    >>> problem = prepare([[1, 5], [3, 5]], [0.0, 4.0], family="gaussian")
    >>> problem.X.T, problem.to_user(np.array([2.0]))[0]
    (array([[-1.,  1.]]), array([2., 0.]))
    """
    if family not in ("gaussian", "logistic"):
        raise ValueError(f"family must be 'gaussian' or 'logistic', got {family!r}.")
    if y is None:
        raise ValueError("The fit requires y to be passed, but the target y is None.")
    table = read_table(X)
    weights = read_weights(sample_weight, table)
    response, classes = _read_response(y, table, family, weights, declared_classes)
    free = read_unpenalized(unpenalized, table)
    factors = find_factors(table, free, fit_intercept)
    schema = Schema(table.shape[1], table.columns, factors, read_groups(groups, table), classes)

    raw = schema.design(table)
    if not (sparse.issparse(raw) or raw.flags.forc):
        raw = raw.copy(order="K")
    mean, variance = column_moments(raw, weights)
    center, spread = _locate(mean, variance, fit_intercept)
    for j in schema.feature_columns[~np.isfinite(spread)][:1]:
        table.require_finite()
        raise ValueError(f"{table.describe(j)} has values too large to square. Rescale it.")
    numeric = np.searchsorted(schema.feature_columns, table.numeric)
    lower, upper = find_bounds(table, mean[numeric], np.sqrt(variance[numeric]), weights > 0)
    kept = np.flatnonzero(spread)
    scale = spread[kept] if standardize else np.ones(len(kept))

    penalized = ~free[schema.feature_columns[kept]]
    labels = np.where(penalized, schema.feature_groups[kept], raw.shape[1] + kept)
    y_center = _mean(response, weights) if fit_intercept and family == "gaussian" else 0.0
    return Problem(
        schema=replace(schema, lower=lower, upper=upper),
        family=family,
        raw=raw,
        y=response - y_center,
        y_center=y_center,
        weights=weights,
        kept=kept,
        center=center[kept],
        scale=scale,
        norms=spread[kept] / scale,
        groups=(np.cumsum(np.bincount(labels) > 0) - 1)[labels],
        penalized=penalized,
        fit_intercept=bool(fit_intercept),
        standardize=bool(standardize),
    )


def _locate(
    mean: np.ndarray, variance: np.ndarray, centered: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the point about which each column is taken, and its root mean square about that."""
    if centered:
        return mean, np.sqrt(variance)
    return np.zeros_like(mean), np.hypot(np.sqrt(variance), mean)


def _mean(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the weighted mean, which for a constant is exact."""
    origin = values[weights.argmax()]
    return float(origin + np.average(values - origin, weights=weights))


def read_weights(sample_weight: Any, table: Table) -> np.ndarray:
    """Return a checked weight for each row of a table."""
    if sample_weight is None:
        return np.ones(table.shape[0])
    if np.isscalar(sample_weight):
        sample_weight = np.full(table.shape[0], sample_weight)
    vector = read_vector(sample_weight, "sample_weight", table)
    vector.require_numbers(0)
    weights = vector.column(0)
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative in row {weights.argmin()}.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero. At least one must be positive.")
    return weights


def _read_response(
    y: Any, table: Table, family: str, weights: np.ndarray, declared: bool
) -> tuple[np.ndarray, tuple[Label, ...] | None]:
    vector = read_vector(y, "y", table)
    if family == "gaussian":
        if vector.labels and len(labels := set(vector.labels[0])) == 2:
            raise ValueError(
                f"y holds the two labels {listing(sorted(labels, key=str))}. Convert it to "
                "numbers, or use family='logistic' or EPGIGClassifier."
            )
        vector.require_numbers(0)
        if np.abs(vector.numbers).max() > 1e150:
            raise ValueError("y has values too large to square. Rescale it.")
        return vector.column(0), None
    # Numeric labels are read again, to keep their type: True, 1 or 1.0.
    values = vector.labels[0] if vector.labels else np.asarray(y).ravel()
    distinct = {plain(label) for label in set(values[weights > 0].tolist())}
    classes: list[Any] = sorted(distinct, key=lambda label: (isinstance(label, str), label))
    if vector.labels:
        vector.require_distinct(0, classes)
    if declared and vector.declared:
        classes = vector.levels(0)
    if len(classes) == 1:
        raise ValueError(f"y has only one class, {classes[0]!r}. A logistic model needs two.")
    if len(classes) > 2:
        fractional = any(isinstance(label, float) and label % 1 for label in classes)
        raise ValueError(
            f"Only binary classification is supported, but y "
            f"{'is continuous, with' if fractional else 'has'} {len(classes)} values: "
            f"{listing(classes)}."
        )
    return (values == classes[1]).astype(np.float64), tuple(classes)
