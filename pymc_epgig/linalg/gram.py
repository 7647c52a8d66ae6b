"""A few rows with the inner products of many."""

from typing import Any

import numpy as np
from scipy import linalg, sparse

#: An eigenvalue of a Gram matrix that is this far below the largest has under seven good digits.
_FAINT = 1e-9


def dense_room(X: Any) -> float:
    """Return how many entries a dense form of X may have, which keeps memory O(size of X)."""
    return max(4 * X.nnz, 2**20) if sparse.issparse(X) else np.inf


def gram_root(gram: np.ndarray) -> np.ndarray:
    """Return rows with the inner products in a lower triangle, even if columns are collinear."""
    values, vectors = linalg.eigh(gram, lower=True, driver="evd")
    return (vectors * np.sqrt(values.clip(0))).T


def compress(X: Any, offset: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return a square matrix with the inner products of ``[X - ends[:, :1] * offset, ends]``.

    ``X`` may be sparse, and the first column of ``ends`` is the one in which it is to be centred.
    """
    n, p = X.shape
    lift = np.eye(p + ends.shape[1])
    lift[p, :p] = -offset

    def products(fit: np.ndarray, rows: Any) -> np.ndarray:
        return np.vstack([X[rows].T @ fit, ends[rows].T @ fit])

    gram = np.empty_like(lift)
    gram[:p, :p] = (X.T @ X).toarray() if sparse.issparse(X) else X.T @ X
    gram[:, p:] = products(ends, slice(None))
    gram[p:, :p] = gram[:p, p:].T
    gram[:p] -= np.outer(offset, gram[p])
    gram[:, :p] -= np.outer(gram[:, p], offset)
    values, vectors = linalg.eigh(gram, lower=True, driver="evd")
    root = (vectors * np.sqrt(values.clip(0))).T
    if (lost := values < _FAINT * values[-1]).any():
        # Squaring loses these directions, so their products are taken again from the rows.
        faint, band = vectors[:, lost], max(2**22 // int(lost.sum()), 1)
        mix, small, cross = lift @ faint, 0.0, 0.0
        for rows in (slice(start, start + band) for start in range(0, n, band)):
            fit = X[rows] @ mix[:p] + ends[rows] @ mix[p:]
            small, cross = small + fit.T @ fit, cross + products(fit, rows)
        shared = vectors[:, ~lost].T @ (lift.T @ cross) / np.sqrt(values[~lost, None])
        root[~lost] += shared @ faint.T
        root[lost] = gram_root(small - shared.T @ shared) @ faint.T
    return root
