"""Unpenalized columns in a basis where the solver can fit them exactly.

A small gradient says little about nearly collinear columns, so they are made orthonormal. The
basis also makes the prior on separating effects a ridge on single columns.
"""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import qr

from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.data import Problem
from pymc_epgig.data.unpenalized import Separation, orthonormal_basis
from pymc_epgig.linalg.matrices import Matrix

#: Columns with a lower condition number are left as they are. Sparse ones are costly to rotate.
_DENSE_CONDITION, _SPARSE_CONDITION = 30.0, 1e3
#: An entry of a new column, whose mean square is about 1, is rounding if it is this small.
_ZERO = 1e-11


@dataclass(frozen=True, eq=False)
class Rotated(Problem):
    """A problem whose unpenalized columns are replaced by combinations of them.

    Attributes
    ----------
    original : Problem
    basis : ndarray of shape (k, k)
        The combinations. Those that would be collinear are zero.
    block : ndarray or csc_array of shape (n, k)
        The new columns less their ``means``, once ``offset`` is subtracted.
    means, ridges : ndarray of shape (k,)
        A new coefficient b adds ``ridge * b² / 2`` to the mean loss.
    """

    original: Problem
    basis: np.ndarray
    block: Matrix
    means: np.ndarray
    ridges: np.ndarray

    def take(
        self, columns: np.ndarray, rows: np.ndarray | None = None, out: np.ndarray | None = None
    ) -> Matrix:
        """Return some columns and rows, as :meth:`Problem.take` does."""
        X, free = self.original.take(columns, rows, out), ~self.penalized[columns]
        block = self.block if rows is None else self.block[rows]
        block = block[:, np.searchsorted(np.flatnonzero(~self.penalized), columns[free])]
        if self.is_sparse:
            joined = sparse.hstack([X[:, ~free], block], format="csc")
            return joined[:, np.argsort(np.argsort(free, kind="stable"))]
        X[:, free] = block
        return X

    def products(self, rows: np.ndarray) -> np.ndarray:
        """Return ``rows @ (X - offset)``."""
        products, free = self.original.products(rows), ~self.penalized
        products[:, free] = rows @ self.block - np.outer(rows.sum(axis=1), self.center[free])
        products[:, free] /= self.scale[free]
        return products

    def reweighted(self, weights: np.ndarray) -> Problem:  # type: ignore[override]
        """Return the original problem with other weights, which call for another basis."""
        return self.original.reweighted(weights)

    @property
    def feature_scale(self) -> np.ndarray:
        """The scales of the original features."""
        return self.original.feature_scale

    def to_user(
        self, coef: np.ndarray, intercept: Any = 0.0, columns: np.ndarray | None = None
    ) -> tuple[np.ndarray, Any]:
        """Map coefficients to the user's units. ``columns`` must cover the unpenalized ones."""
        listed = np.arange(self.shape[1]) if columns is None else columns
        order = np.argsort(listed)
        free, coef = order[~self.penalized[listed[order]]], coef.copy()
        intercept = intercept - coef[..., free] @ self.means
        coef[..., free] = coef[..., free] @ self.basis.T
        return self.original.to_user(coef, intercept, columns)


def rotate(problem: Problem, separated: Separation) -> Problem:
    """Return the problem in a basis that suits the solver, which for most is their own."""
    free = np.flatnonzero(~problem.penalized)
    basis, null = orthonormal_basis(problem)
    (k, rank), n = basis.shape, problem.shape[0]
    if not rank:
        return problem
    limit = _SPARSE_CONDITION if problem.is_sparse else _DENSE_CONDITION
    collinear = np.linalg.cond(basis * problem.norms[free, None]) > limit
    center, scale, norms = problem.center.copy(), problem.scale.copy(), problem.norms.copy()
    if not collinear and not len(separated.penalty):
        if rank == np.isfinite(scale[free]).sum():
            return problem
        # Redundant columns are switched off, like those that are constant in a fold.
        scale[free[_pivots(null)[: k - rank]]] = np.inf
        return replace(problem, scale=scale)

    require_memory(32 * n * k, f"A basis for {k:,} unpenalized columns", "Penalize some of them.")
    left, sizes, axes = np.linalg.svd(separated.penalty @ basis)
    basis, r = basis @ axes.T, len(sizes)
    if not collinear:
        # The other columns need only be clear of the prior, which changes few of their rows.
        others = np.sort(_pivots(np.hstack([basis[:, :r], null]))[k - rank + r :])
        cleared = np.eye(k) - (basis[:, :r] / sizes) @ left.T @ separated.penalty
        basis[:, r:] = cleared[:, others] / problem.norms[free[others]]
    basis, used = np.pad(basis, [(0, 0), (0, k - rank)]), np.arange(k) < rank
    shares = problem.shares
    block = problem.take(free) @ basis - problem.offset[free] @ basis
    means = shares @ block * problem.fit_intercept
    block -= means
    center[free], scale[free] = 0.0, np.where(used, 1.0, np.inf)
    norms[free] = np.where(used, np.sqrt(shares @ block**2), 1.0)
    if problem.is_sparse:
        center[free] = -np.median(block, axis=0) * problem.fit_intercept
        block += center[free]
        block = sparse.csc_array(block * (np.abs(block) > _ZERO))
    moved = replace(problem, center=center, scale=scale, norms=norms)
    return Rotated(
        **{field.name: getattr(moved, field.name) for field in fields(Problem)},
        original=problem,
        basis=basis,
        block=block,
        means=means,
        ridges=np.pad(sizes**2, (0, k - len(sizes))) / effective_rows(problem),
    )


def _pivots(directions: np.ndarray) -> np.ndarray:
    """Order the coefficients so that the first can best be replaced by these directions."""
    return qr(directions.T, mode="r", pivoting=True)[1]


def effective_rows(problem: Problem) -> float:
    """Return the number of rows, which weights count unless they sum to less."""
    return float(max(problem.weights.sum(), problem.n_counted))
