"""The columns behind some draws, reduced to the inner products that tell effects apart."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.linalg import orth

from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.data.input.tables import SMALLER_X
from pymc_epgig.linalg.compression import gram_root
from pymc_epgig.linalg.matrices import Matrix, dense
from pymc_epgig.linalg.moments import column_moments
from pymc_epgig.posterior.pooling import Pooling

#: So many directions stand for a group. With all of its own, a wide one could mimic any column.
DIRECTIONS = 8
#: A tall design of up to so many columns is replaced by as many rows with the same inner products.
NARROW = 512


@dataclass(frozen=True, eq=False)
class Columns:
    """Standardised columns, less what the intercept and the unpenalized ones explain of them.

    Their inner products are ``Z.T @ Z - explained.T @ explained``, which keeps a sparse design
    sparse. Only the blocks that are asked for are ever formed.

    Attributes
    ----------
    Z : ndarray or csc_array of shape (row, feature)
    explained : ndarray of shape (direction, feature)
        The first direction is the intercept's. Those of any random intercepts come last.
    count : float
        How many observations the rows stand for.
    """

    Z: Matrix
    explained: np.ndarray
    count: float

    @classmethod
    def of(
        cls,
        X: Matrix,
        counts: np.ndarray,
        free: np.ndarray,
        pooling: Pooling | None,
        strata: Any = (),
    ) -> Self:
        """Take a design, how often each row counts, and a mask of the unpenalized features.

        Any ``strata`` of the rows explain all that differs between them.
        """
        X = sparse.csc_array(X) if sparse.issparse(X) else X
        mean, variance = column_moments(X, counts)
        scale = np.divide(1, np.sqrt(variance), out=np.zeros_like(mean), where=variance > 0)
        root = np.sqrt(counts / counts.sum())
        if sparse.issparse(X):
            Z = sparse.csc_array(sparse.diags_array(root) @ X @ sparse.diags_array(scale))
        else:
            require_memory(X.nbytes, "A standardised copy of X", SMALLER_X)
            Z = X - mean
            Z *= scale
            Z *= root[:, None]
        if len(strata):
            Z = _within_strata(Z, root, strata)
        fixed = dense(Z[:, np.flatnonzero(free)])
        basis = np.column_stack([root, orth(fixed - np.outer(root, root @ fixed))])
        explained = basis.T @ Z
        if pooling:
            explained = np.vstack([explained, pooling.beyond(Z, basis)])
        if Z.shape[1] <= min(NARROW, Z.shape[0] / 4):
            Z = gram_root(dense(Z.T @ Z))
            Z[:, scale == 0] = 0.0
        return cls(Z, explained, float(counts.sum()))

    def take(self, features: np.ndarray) -> Self:
        """Return some of the columns."""
        return type(self)(self.Z[:, features], self.explained[:, features], self.count)

    def combine(self, weights: Any) -> Self:
        """Return combinations of the columns, one for each column of a dense or sparse matrix."""
        return type(self)(self.Z @ weights, self.explained @ weights, self.count)

    def products(self, other: Self) -> np.ndarray:
        """Return the inner products with other columns."""
        return dense(self.Z.T @ other.Z) - self.explained.T @ other.explained

    @cached_property
    def norms(self) -> np.ndarray:
        """The length of each column, or infinity for one of which nothing is left."""
        Z = self.Z
        total = Z.power(2).sum(axis=0) if sparse.issparse(Z) else np.einsum("ij,ij->j", Z, Z)
        left = total - np.square(self.explained).sum(axis=0)
        return np.sqrt(np.where(left > 1e-12 * total, left, np.inf))

    def correlations(self, other: Self) -> np.ndarray:
        """Return the correlations with other columns."""
        return (self.products(other) / self.norms[:, None] / other.norms).clip(-1, 1)

    def principal(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a few orthonormal directions that hold most of some fits, the largest last.

        The results are the fits' coefficients in them, and their weights on the columns. Moments
        are about 0, so what the fits agree on is one direction.
        """
        flat = coef.reshape(-1, coef.shape[-1])
        weights = np.eye(min(flat.shape[1], DIRECTIONS))
        if flat.shape[1] > DIRECTIONS:
            weights = flat[np.linspace(0, len(flat) - 1, DIRECTIONS).astype(np.intp)].T
            for _ in range(3):
                scores = flat @ self.products(self.combine(weights))
                weights = np.linalg.qr(flat.T @ scores).Q
        products = self.products(self.combine(weights))
        variances, axes = np.linalg.eigh(weights.T @ products)
        whitening = axes[:, variances > 1e-12] / np.sqrt(variances[variances > 1e-12])
        scores = flat @ (products @ whitening)
        rotation = np.linalg.eigh(scores.T @ scores).eigenvectors
        shape = *coef.shape[:-1], len(rotation)
        return (scores @ rotation).reshape(shape), weights @ whitening @ rotation


def _within_strata(Z: Matrix, root: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Centre columns in each stratum. Their rows are multiplied by the ``root`` of their shares."""
    require_memory(
        16 * Z.shape[0] * Z.shape[1], "Centring X within strata", "Fit the model to fewer columns."
    )
    lengths = np.sqrt(np.bincount(strata, root**2)) + 1e-300
    basis = sparse.csr_array((root / lengths[strata], (np.arange(len(root)), strata)))
    Z = dense(Z)
    Z -= basis @ (basis.T @ Z)
    # Only rounding error is left of a column that is constant within strata.
    Z[:, np.einsum("ij,ij->j", Z, Z) < 1e-20] = 0.0
    return Z
