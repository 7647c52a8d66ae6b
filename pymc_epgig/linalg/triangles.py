"""Many rows reduced to a triangular factor, which has their inner products and all their digits."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgeqrf


def absorb(root: np.ndarray, rows: np.ndarray) -> np.ndarray:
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
        The number of rows, the sum of their weights, and that of the weights' squares.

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
        return cls(origin, absorb(np.zeros((k + 1, k + 1)), block), sums)

    def merge(self, other: "Triangle") -> "Triangle":
        """Return the reduction of both sets of rows."""
        if other.sums[1] > self.sums[1]:
            return other.merge(self)
        moved = other.root.copy()
        moved[0, 1:] += moved[0, 0] * (other.origin - self.origin)
        return Triangle(self.origin, absorb(self.root, moved), self.sums + other.sums)

    def rows(self) -> np.ndarray:
        """Return a row more than there are columns, with the same means and covariances."""
        m, root = len(self.root), self.root / self.root[0, 0]
        # The reflection that turns the first column into a constant is applied to the others.
        spread = math.sqrt(m) * root[1:, 1:]
        total = spread.sum(axis=0)
        rows = np.vstack([-total / math.sqrt(m), spread - total / (m + math.sqrt(m))])
        return self.origin + (root[0, 1:] + rows)
