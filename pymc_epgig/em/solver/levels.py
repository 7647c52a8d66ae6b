"""Random effects as the solver meets them: sparse columns under a ridge, after all others."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from pymc_epgig.data import Problem
from pymc_epgig.linalg.matrices import Matrix
from pymc_epgig.model.random_effects import RandomDesign


@dataclass(frozen=True, eq=False)
class Leveled(Problem):
    """A problem with a column for each random effect, unscaled and spared the sparse penalty.

    It counts as sparse, so dense columns are stored that way too once the solver loads them.

    Attributes
    ----------
    fixed : Problem
        The other columns.
    random : RandomDesign
    axes : ndarray
        A level's standardised effects are this matrix times its coefficients. Those are
        uncorrelated, so that their prior is a ridge on each.
    Z : csc_array of shape (rows, levels)
        A level that the weights leave out has an infinite scale.
    """

    fixed: Problem
    random: RandomDesign
    axes: np.ndarray
    Z: sparse.csc_array

    @classmethod
    def of(cls, problem: Problem, axes: np.ndarray | None = None) -> Self:
        """Add the levels of a problem's groupings to its columns."""
        random = RandomDesign.of(problem.schema.random, problem.response)
        axes = np.eye(len(random.groupings)) if axes is None else axes
        Z, count = random.matrix(axes.T @ random.values), len(random.owner)
        squares, center = problem.shares @ Z.power(2), problem.shares @ Z * problem.fit_intercept
        variance = squares - center**2
        used = variance > 1e-12 * squares
        added = {
            "kept": np.full(count, -1),
            "center": center * used,
            "scale": np.where(used, 1.0, np.inf),
            "norms": np.sqrt(np.where(used, variance, 1.0)),
            "groups": problem.groups.max(initial=-1) + 1 + np.arange(count),
            "penalized": np.zeros(count, dtype=bool),
        }
        parts = {field.name: getattr(problem, field.name) for field in fields(Problem)}
        parts |= {name: np.append(parts[name], values) for name, values in added.items()}
        return cls(**parts, fixed=problem, random=random, axes=axes, Z=Z)

    @property
    def levels(self) -> slice:
        """The columns of the levels."""
        return slice(self.fixed.shape[1], None)

    @property
    def is_sparse(self) -> bool:
        """True, whatever the other columns are."""
        return True

    @cached_property
    def offset(self) -> np.ndarray:
        """What remains to be subtracted from each column."""
        return np.append(self.fixed.offset, self.center[self.levels])

    def take(
        self, columns: np.ndarray, rows: np.ndarray | None = None, out: np.ndarray | None = None
    ) -> Matrix:
        """Return some columns and rows, as a sparse matrix."""
        level = columns >= self.levels.start
        X = self.fixed.take(columns[~level], rows)
        if not sparse.issparse(X):
            # SciPy would search for zeros, which takes many times as long as the copy.
            n, k = X.shape
            places = np.tile(np.arange(n), k), n * np.arange(k + 1)
            X = sparse.csc_array((X.ravel(order="F"), *places), (n, k))
        Z = self.Z[:, columns[level] - self.levels.start]
        Z.data /= np.repeat(self.scale[columns[level]], np.diff(Z.indptr))
        joined = sparse.hstack([X, Z if rows is None else Z[rows]], format="csc")
        return joined[:, np.argsort(np.argsort(level, kind="stable"))]

    def products(self, rows: np.ndarray) -> np.ndarray:
        """Return ``rows @ (X - offset)``."""
        sums = rows @ self.Z - np.outer(rows.sum(axis=1), self.center[self.levels])
        return np.hstack([self.fixed.products(rows), sums / self.scale[self.levels]])

    def reweighted(self, weights: np.ndarray) -> Problem:  # type: ignore[override]
        """Return the problem of the other columns, with other weights."""
        return self.fixed.reweighted(weights)

    @property
    def feature_scale(self) -> np.ndarray:
        """The scales of the features."""
        return self.fixed.feature_scale

    def to_user(
        self, coef: np.ndarray, intercept: Any = 0.0, columns: np.ndarray | None = None
    ) -> tuple[np.ndarray, Any]:
        """Map coefficients to the features, and to the intercept of a level with no effect."""
        columns = np.arange(self.shape[1]) if columns is None else columns
        level = columns >= self.levels.start
        intercept = intercept - coef[..., level] @ self.center[columns[level]]
        return self.fixed.to_user(coef[..., ~level], intercept, columns[~level])
