"""Many rows replaced by a few with the same inner products: a square root R of the Gram matrix.

Eigenvectors of the Gram matrix are the fast way, which profits from zeros but squares the condition
number. A QR decomposition keeps all the digits, and takes the rows a band at a time.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg.lapack import dgeqrf

from pymc_epgig.linalg.matrices import Matrix, dense

#: An eigenvalue of a Gram matrix that is this far below the largest has under seven good digits.
_SMALL = 1e-9


def eigen_root(values: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return R such that RᵀR has these eigenvalues and vectors. Negative ones are rounding."""
    return (vectors * np.sqrt(values.clip(0))).T


def gram_root(gram: np.ndarray) -> np.ndarray:
    """Return rows with the inner products in a lower triangle, even if columns are collinear."""
    return eigen_root(*linalg.eigh(gram, lower=True, driver="evd"))


def compress(X: Matrix, offset: np.ndarray, extra: np.ndarray) -> np.ndarray:
    """Return a square matrix with the inner products of ``[X - extra[:, :1] * offset, extra]``.

    ``X`` may be sparse, so it is centred only in its products. The first of the dense ``extra``
    columns is the intercept's.
    """
    n, p = X.shape

    def products(columns: np.ndarray, rows: slice) -> np.ndarray:
        return np.vstack([X[rows].T @ columns, extra[rows].T @ columns])

    gram = np.empty((p + extra.shape[1],) * 2)
    gram[:p, :p] = dense(X.T @ X)
    gram[:, p:] = products(extra, slice(None))
    gram[p:, :p] = gram[:p, p:].T
    gram[:p] -= np.outer(offset, gram[p])
    gram[:, :p] -= np.outer(gram[:, p], offset)
    values, vectors = linalg.eigh(gram, lower=True, driver="evd")
    root, lost = eigen_root(values, vectors), values < _SMALL * values[-1]
    if not lost.any():
        return root

    # Squaring has lost these directions, so their products are taken again from the rows.
    centring = np.eye(len(gram))
    centring[p, :p] = -offset
    directions, band = vectors[:, lost], max(2**22 // int(lost.sum()), 1)
    coef, own, cross = centring @ directions, 0.0, 0.0
    for start in range(0, n, band):
        rows = slice(start, start + band)
        fit = X[rows] @ coef[:p] + extra[rows] @ coef[p:]
        own += fit.T @ fit
        cross += products(fit, rows)
    shared = vectors[:, ~lost].T @ (centring.T @ cross) / np.sqrt(values[~lost, None])
    root[~lost] += shared @ directions.T
    root[lost] = gram_root(own - shared.T @ shared) @ directions.T
    return root


def qr_update(root: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the R of a QR decomposition of a square upper triangle with more rows below it."""
    k = len(root)
    stack = np.empty((k + len(rows), k), order="F")
    stack[:k], stack[k:] = root, rows
    # Unlike NumPy's QR, this lets other threads run.
    return np.triu(dgeqrf(stack, lwork=64 * k, overwrite_a=True)[0][:k])


class Triangle(NamedTuple):
    """The weighted sums of some rows and of their products, in a form that can be merged.

    Attributes
    ----------
    origin : ndarray
        One of the rows. About it a large mean cancels no digits, and a constant is exactly 0.
    root : ndarray
        The triangular factor of ``[1, rows - origin]``, times the roots of the weights.
    sums : ndarray
        The sums of the weights' powers 0, 1 and 2: the first is the number of rows.

    Examples
    --------
    >>> parts = (Triangle.of(np.array([[x], [x + 2]]), np.ones(2)) for x in (1e9, 1e9 + 4))
    >>> rows = Triangle.merge(*parts).rows()
    >>> rows.shape, float(rows.mean()), round(float(rows.var()), 5)
    ((2, 1), 1000000003.0, 5.0)
    """

    origin: np.ndarray
    root: np.ndarray
    sums: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray) -> "Triangle":
        """Reduce rows whose weights are positive."""
        origin, (n, k) = rows[weights.argmax()].copy(), rows.shape
        block = np.ones((n, k + 1), order="F")
        np.subtract(rows, origin, out=block[:, 1:])
        block *= np.sqrt(weights)[:, None]
        sums = np.array([n, weights.sum(), weights @ weights])
        return cls(origin, qr_update(np.zeros((k + 1, k + 1)), block), sums)

    def merge(self, other: "Triangle") -> "Triangle":
        """Return the reduction of both sets of rows."""
        # The heavier set keeps its origin.
        if other.sums[1] > self.sums[1]:
            return other.merge(self)
        moved = other.root.copy()
        moved[0, 1:] += moved[0, 0] * (other.origin - self.origin)
        return Triangle(self.origin, qr_update(self.root, moved), self.sums + other.sums)

    def rows(self) -> np.ndarray:
        """Return a row more than there are columns, with the same means and covariances."""
        m, root = len(self.root), self.root / self.root[0, 0]
        # The reflection that turns the first column into a constant is applied to the others.
        spread = math.sqrt(m) * root[1:, 1:]
        total = spread.sum(axis=0)
        rows = np.vstack([-total / math.sqrt(m), spread - total / (m + math.sqrt(m))])
        return self.origin + (root[0, 1:] + rows)
