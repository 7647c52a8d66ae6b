"""A regression problem, checked and standardised, with the way back to the user's units."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.data.dask.reduction import Reduction
from pymc_epgig.data.input.tables import SMALLER_X
from pymc_epgig.data.outliers import UsualRange
from pymc_epgig.data.terms.schema import Schema
from pymc_epgig.families import Family, Response
from pymc_epgig.linalg.gather import gather
from pymc_epgig.linalg.matrices import Matrix, dense
from pymc_epgig.linalg.moments import column_moments


@dataclass(frozen=True, eq=False)
class Problem:
    """What an engine needs to fit a model. It comes from :func:`prepare` or a ``ModelSpec``.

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
    stratum_labels : tuple of str
        The name of each stratum, if there are strata.
    reduction : Reduction or None
        If there is one, the rows only have the moments of those of a Dask table.
    usual_ranges : dict
        For each feature that has far values, the range of the others.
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
    stratum_labels: tuple[str, ...] = field(default=(), kw_only=True)
    reduction: Reduction | None = field(default=None, kw_only=True)
    usual_ranges: dict[int, UsualRange] = field(default_factory=dict, kw_only=True)

    @classmethod
    def standardized(
        cls,
        schema: Schema,
        family: Family,
        raw: Matrix,
        response: Response,
        moments: tuple[np.ndarray, np.ndarray],
        *,
        unpenalized: np.ndarray,
        fit_intercept: bool,
        standardize: bool,
        **details: Any,
    ) -> Self:
        """Centre and scale a design, given its features' means and variances.

        ``unpenalized`` is a mask of the features, and ``details`` are the last four attributes.
        """
        center, spread = locate(*moments, fit_intercept)
        kept = np.flatnonzero(spread)
        scale = spread[kept] if standardize else np.ones(len(kept))
        penalized, groups = ~unpenalized[kept], schema.feature_groups[kept]
        # Each unpenalized feature is a group of its own, after all the others.
        groups = np.where(penalized, groups, groups.max(initial=0) + 1 + kept)
        y_center = family.center(response) if fit_intercept else 0.0
        return cls(
            schema=schema,
            family=family,
            raw=raw,
            response=response._replace(y=response.y - y_center),
            y_center=y_center,
            kept=kept,
            center=center[kept],
            scale=scale,
            norms=spread[kept] / scale,
            groups=(np.cumsum(np.bincount(groups) > 0) - 1)[groups],
            penalized=penalized,
            fit_intercept=bool(fit_intercept),
            standardize=bool(standardize),
            **details,
        ).with_prior_scale(schema.prior_scale)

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
            require_memory(8 * n * p, f"A copy of X ({n:,} by {p:,})", SMALLER_X)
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

    def predictor(self, coef: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        """Return ``coef @ (X - offset).T``, without forming ``X``. See :meth:`to_user`."""
        slopes, intercept = self.to_user(coef, -self.y_center, columns)
        return (self.raw @ slopes.T + intercept).T

    def reweighted(self, weights: np.ndarray) -> Self:
        """Return the problem with other weights, encoded and scaled afresh: a fold, if some are 0.

        It has the same columns. One that has become constant gets an infinite scale.
        """
        response = self.response._replace(weights=weights)
        schema, raw = self.schema.relearn(self.raw, response.counts)
        center, spread = locate(*column_moments(raw, response.counts), self.fit_intercept)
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
        ).with_prior_scale(schema.prior_scale)

    def with_prior_scale(self, prior_scale: np.ndarray) -> Self:
        """Return the problem with each standardised feature multiplied by a factor."""
        factors = prior_scale[self.kept] if self.standardize else 1.0
        return replace(self, scale=self.scale / factors, norms=self.norms * factors)

    def scaled_by_usual_rows(self) -> Self:
        """Return the problem with each column's far values left out of its scale.

        They would multiply its penalty, even where the likelihood all but ignores their rows.
        """
        if not self.usual_ranges:
            return self
        factors, counts = np.ones(self.raw.shape[1]), self.response.counts
        for feature, usual in self.usual_ranges.items():
            values = dense(self.raw[:, [feature]])[:, 0]
            rest = np.where(usual.excludes(values), 0.0, counts)
            spread, usual_spread = (
                locate(*column_moments(values[:, None], weights), self.fit_intercept)[1].item()
                for weights in (counts, rest)
            )
            if usual_spread > 0:
                factors[feature] = spread / usual_spread
        return self.with_prior_scale(factors)

    def restricted(self, columns: np.ndarray) -> Self:
        """Return the problem of some columns alone, given as a mask, with no blocks or levels."""
        parts = {
            k: getattr(self, k)[columns] for k in ("kept", "center", "scale", "norms", "penalized")
        }
        terms = tuple(term for term in self.schema.terms if term not in self.schema.random)
        schema = replace(self.schema, terms=terms, column_blocks=None)
        groups = np.unique(self.groups[columns], return_inverse=True)[1]
        return replace(self, schema=schema, groups=groups, **parts)

    def single_trials(self) -> tuple[Self, np.ndarray]:
        """Return the same problem with one trial in each row, and where its rows came from.

        A row's successes and its failures become a weighted row each.
        """
        y, trials = self.y, self.response.trials
        if (trials == 1).all():
            return self, np.arange(len(y))
        parts = np.column_stack([y, trials - y])
        rows, failed = np.nonzero(np.column_stack([y > 0, (y < trials) | (y == 0)]))
        if not self.is_sparse:
            size = 8 * len(rows) * self.raw.shape[1]
            require_memory(size, "Splitting the rows of X into successes and failures", SMALLER_X)
        weights, ones = self.weights[rows] * parts[rows, failed], np.ones(len(rows))
        response = self.response.take(rows)._replace(y=ones - failed, weights=weights, trials=ones)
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


def locate(mean: np.ndarray, variance: np.ndarray, centered: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the point about which each column is taken, and its root mean square about that."""
    if centered:
        return mean, np.sqrt(variance)
    return np.zeros_like(mean), np.hypot(np.sqrt(variance), mean)
