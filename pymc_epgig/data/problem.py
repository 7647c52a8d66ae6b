"""A regression problem, checked and standardised, with the way back to the user's units."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from pymc_epgig.data.arguments import read_groups, read_mask
from pymc_epgig.data.blocks import read_blocks
from pymc_epgig.data.bounds import find_bounds
from pymc_epgig.data.factors import find_factors
from pymc_epgig.data.gather import gather
from pymc_epgig.data.levels import read_random
from pymc_epgig.data.memory import require_memory
from pymc_epgig.data.moments import column_moments
from pymc_epgig.data.reading import is_dask, read_table
from pymc_epgig.data.reduction import Folding, Reduction, outline_of, reduce_table, refuse_rows
from pymc_epgig.data.response import read_response
from pymc_epgig.data.schema import Schema
from pymc_epgig.data.tables import Matrix
from pymc_epgig.families import Family, Response, get_family


@dataclass(frozen=True, eq=False)
class Problem:
    """What an engine needs to fit a model. Make one with :func:`prepare`.

    Constant features are left out: ``X`` and the arrays with an entry per column describe the
    features listed in ``kept``. :meth:`to_user` gives the others a coefficient of 0.

    Attributes
    ----------
    schema : Schema
        Names, levels, groups and classes of all the features.
    family : Family
    raw : ndarray or csc_array
        All the features in the user's units. It may be the caller's memory: never write to it.
    response : Response
        Its y is less ``y_center``. Classes are coded from 0.
    y_center : float
    kept : ndarray of int
        The feature behind each column of ``X``.
    center, scale : ndarray
        Column ``k`` stands for ``(raw[:, kept[k]] - center[k]) / scale[k]``.
    norms : ndarray
        The weighted root mean square of each such column: 1 if they are standardised, except in
        a curve, whose rougher directions are smaller.
    groups : ndarray of int
        The group of each column, numbered from 0 with no gaps. Penalized groups come first;
        each unpenalized column then has a number to itself.
    penalized : ndarray of bool
    fit_intercept, standardize : bool
    level_labels : tuple of str
        The name of each level of the groupings, such as ``subject[308]``.
    reduction : Reduction or None
        If there is one, the rows only stand in for those of a Dask table.
    """

    schema: Schema
    family: Family
    raw: Matrix
    response: Response
    y_center: float
    kept: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    norms: np.ndarray
    groups: np.ndarray
    penalized: np.ndarray
    fit_intercept: bool
    standardize: bool
    level_labels: tuple[str, ...]
    reduction: Reduction | None = field(default=None, kw_only=True)

    @property
    def y(self) -> np.ndarray:
        """The outcome of each row, less ``y_center``."""
        return self.response.y

    @property
    def weights(self) -> np.ndarray:
        """How many times each row counts."""
        return self.response.weights

    @property
    def n_counted(self) -> int:
        """The number of the user's rows that have a positive weight."""
        counted = self.weights > 0
        return round(self.reduction.counts @ counted) if self.reduction else int(counted.sum())

    @property
    def shares(self) -> np.ndarray:
        """Each row's share of the observations, in which every trial counts."""
        counts = self.response.counts
        return counts / counts.sum()

    @cached_property
    def y_scale(self) -> float:
        """The unit of y and of its offset: 1 if the family has no noise scale, or y no spread."""
        return self.family.unit(self.response) or 1.0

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
        """Return the problem with other weights, encoded and scaled afresh: a fold, if some are 0.

        It has the same columns. One that has become constant gets an infinite scale.
        """
        response = self.response._replace(weights=weights)
        schema, raw = self.schema.relearn(self.raw, response.counts)
        center, spread = _locate(*column_moments(raw, response.counts), self.fit_intercept)
        spread = spread[self.kept]
        scale = np.where(spread == 0, np.inf, spread if self.standardize else 1.0)
        shift = self.family.center(response) if self.fit_intercept else 0.0
        return replace(
            self,
            schema=schema,
            raw=raw,
            response=response._replace(y=self.y - shift),
            y_center=self.y_center + shift,
            center=center[self.kept],
            scale=scale,
            norms=np.where(spread == 0, 1.0, spread / scale),
        ).damped(schema.damping)

    def damped(self, damping: np.ndarray) -> Self:
        """Return the problem with each standardised feature multiplied by a factor."""
        factors = damping[self.kept] if self.standardize else 1.0
        return replace(self, scale=self.scale / factors, norms=self.norms * factors)

    def restricted(self, columns: np.ndarray) -> Self:
        """Return the problem of some columns alone, given as a mask, with no blocks or levels."""
        parts = {
            k: getattr(self, k)[columns] for k in ("kept", "center", "scale", "norms", "penalized")
        }
        schema = replace(self.schema, column_blocks=None, random=())
        groups = np.unique(self.groups[columns], return_inverse=True)[1]
        return replace(self, schema=schema, groups=groups, **parts)

    def single_trials(self) -> tuple[Self, np.ndarray]:
        """Return the same problem with one trial in each row, and where its rows came from.

        A row's successes and its failures become a weighted row each.
        """
        y, weights, offset, trials = self.response[:4]
        if (trials == 1).all():
            return self, np.arange(len(y))
        parts = np.column_stack([y, trials - y])
        rows, failed = np.nonzero(np.column_stack([y > 0, (y < trials) | (y == 0)]))
        if not self.is_sparse:
            size = 8 * len(rows) * self.raw.shape[1]
            require_memory(size, "A row of X for each outcome", "Pass a sparse matrix.")
        response = Response.of(1 - failed, weights[rows] * parts[rows, failed], offset[rows])
        response = response._replace(levels=self.response.take(rows).levels)
        return replace(self, raw=self.raw[rows], response=response), rows

    @property
    def offset(self) -> np.ndarray:
        """What remains to be subtracted from each column of ``X``: 0 unless it is sparse.

        The offset of the linear predictor is ``response.offset``.
        """
        return self.center / self.scale if self.is_sparse else np.zeros(len(self.kept))

    @property
    def feature_scale(self) -> np.ndarray:
        """The scale of every feature, which is 0 for a constant one."""
        scale = np.zeros(self.raw.shape[1])
        scale[self.kept] = self.scale
        return scale

    @property
    def feature_sd(self) -> np.ndarray:
        """The root mean square of every feature about its centre, in the user's units."""
        sd = self.feature_scale
        sd[self.kept] *= self.norms
        return sd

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
    family: str | Family,
    groups: Any = None,
    unpenalized: Any = None,
    blocks: Any = None,
    random: Any = None,
    smooth: Any = None,
    missing: str = "error",
    sample_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    fit_intercept: bool = True,
    standardize: bool = True,
    declared_classes: bool = False,
    folding: Folding | None = None,
) -> Problem:
    """Check a user's data and describe the standardised problem.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame of shape (n, p)
        A categorical or text column becomes one group of indicators. A Dask table is reduced.
    y : array-like of shape (n,) or (n, 2), or Response
        Numbers, labels that are coded in their order, or times and events. With ``trials``, the
        number of successes. A response that has been read already needs no other part.
    family : str or Family
    groups : sequence or mapping, optional
        A label for each column, or a mapping from some columns to labels.
    unpenalized : sequence, optional
        Names, positions or a mask of the columns that get no shrinkage.
    blocks : mapping, optional
        The columns of each block, by its name.
    random : sequence, optional
        Names or positions of columns that label groups of rows. A tuple of them makes one label.
    smooth : sequence, optional
        Names, positions or a mask of the columns that get a curve.
    missing : {"error", "fill"}
    sample_weight : array-like of shape (n,), optional
        How many times each row counts.
    offset : array-like of shape (n,) or (n, classes), optional
        A known part of the linear predictor.
    trials : array-like of shape (n,), optional
        The number of trials in each row, for a family that has them.
    fit_intercept : bool
        Whether to centre the columns, and a response that has a location.
    standardize : bool
        Whether to scale the columns to a mean square of 1.
    declared_classes : bool
        Whether a categorical y sorts as it declares. scikit-learn's metrics assume not.
    folding : Folding, optional
        The folds that the reduction of a Dask table must keep apart.

    Examples
    --------
    >>> problem = prepare([[1, 5], [3, 5]], [0.0, 4.0], family="gaussian")
    >>> problem.X.T, problem.to_user(np.array([2.0]))[0]
    (array([[-1.,  1.]]), array([2., 0.]))
    """
    family = get_family(family)
    if isinstance(X, str):
        raise TypeError(
            f"X must be a table, not the text {X[:60]!r}: there is no formula language. Pass the "
            "columns and y, or a design made by formulaic. See 'Formulas' in docs/terms.md."
        )
    if y is None:
        raise ValueError("The fit requires y to be passed, but the target y is None.")
    if not (isinstance(missing, str) and missing in ("error", "fill")):
        raise ValueError(f"missing must be 'error' or 'fill', not {missing!r}.")
    rows, reduced = {"y": y, "sample_weight": sample_weight, "offset": offset}, None
    if is_dask(X):
        options = {"random": random, "smooth": smooth, "trials": trials}
        refuse_rows(
            {f"A {family.name} model": not family.quadratic, 'missing="fill"': missing == "fill"}
            | {name: value is not None for name, value in options.items()}
        )
        table = outline_of(X)
        # A mistake in these should not wait for the pass over the data.
        read_groups(groups, table)
        read_blocks(blocks, table, read_mask(unpenalized, table, "unpenalized"))
        reduced = reduce_table(X, table, folding, **rows)
        table, response, classes = reduced.table, reduced.response, None
    else:
        table = read_table(X, missing=missing)
        response, classes = read_response(
            family, table, **rows, trials=trials, declared_classes=declared_classes
        )
    family.require_outcomes(response)
    family = family.adapted(response, len(classes or ()))
    weights = response.counts
    free = read_mask(unpenalized, table, "unpenalized")
    groupings, labels, levels = read_random(random, table)
    labelling = sorted({j for grouping in groupings for j in grouping.columns})
    if groupings:
        response = response._replace(levels=levels)
    for j in (j for j in labelling if free[j]):
        raise ValueError(
            f"{table.describe(j)} is in random, so it has no coefficient to leave unpenalized. "
            "To have both, add a copy of it under another name."
        )
    free[labelling] = True
    factors = find_factors(table, free, fit_intercept, labelling)
    schema = Schema(table.shape[1], table.columns, factors, read_groups(groups, table), classes)
    schema = schema.learn(table, weights, read_mask(smooth, table, "smooth"))
    # The curve of an unpenalized column is shrunk, and so needs a block.
    unshrunk = free & ~np.isin(np.arange(len(free)), schema.feature_columns[schema.curved])
    schema = replace(schema, column_blocks=read_blocks(blocks, table, unshrunk), random=groupings)

    raw, table = (
        reduced.design(schema) if reduced else schema.design(table),
        schema.without_gaps(table),
    )
    if not (sparse.issparse(raw) or raw.flags.forc):
        raw = raw.copy(order="K")
    mean, variance = column_moments(raw, weights)
    center, spread = _locate(mean, variance, fit_intercept)
    for j in schema.feature_columns[~np.isfinite(spread)][:1]:
        table.require_finite()
        raise ValueError(f"{table.describe(j)} has values too large to square. Rescale it.")
    numeric = schema.first_features[table.numeric]
    # A column of labels has no feature, and a spread of 0 gives it no bounds.
    numeric[np.isin(table.numeric, labelling)] = -1
    mean, variance = np.append(mean, 0.0)[numeric], np.append(variance, 0.0)[numeric]
    counted = (
        (None, reduced.reduction.counts.sum()) if reduced else (weights > 0, (weights > 0).sum())
    )
    lower, upper = find_bounds(table, mean, np.sqrt(variance), *counted)
    kept = np.flatnonzero(spread)
    scale = spread[kept] if standardize else np.ones(len(kept))

    penalized = ~free[schema.feature_columns[kept]] | schema.curved[kept]
    codes = np.where(penalized, schema.feature_groups[kept], table.shape[1] + raw.shape[1] + kept)
    if blocks is not None:
        pairs = np.unique([codes[penalized], schema.feature_blocks[kept][penalized]], axis=1)
        for group in pairs[0, 1:][np.diff(pairs[0]) == 0][:1]:
            raise ValueError(f"The group {schema.group_names[group]!r} lies in several blocks.")
    y_center = family.center(response) if fit_intercept else 0.0
    return Problem(
        schema=replace(schema, lower=lower, upper=upper),
        family=family,
        raw=raw,
        response=response._replace(y=response.y - y_center),
        y_center=y_center,
        kept=kept,
        center=center[kept],
        scale=scale,
        norms=spread[kept] / scale,
        groups=(np.cumsum(np.bincount(codes) > 0) - 1)[codes],
        penalized=penalized,
        fit_intercept=bool(fit_intercept),
        standardize=bool(standardize),
        level_labels=labels,
        reduction=reduced.reduction if reduced else None,
    ).damped(schema.damping)


def _locate(
    mean: np.ndarray, variance: np.ndarray, centered: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the point about which each column is taken, and its root mean square about that."""
    if centered:
        return mean, np.sqrt(variance)
    return np.zeros_like(mean), np.hypot(np.sqrt(variance), mean)
