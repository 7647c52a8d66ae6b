"""Matrices that may be dense or sparse."""

from typing import Any

import numpy as np
from scipy import sparse

#: A float64 array, or a float64 SciPy array in canonical CSC form.
type Matrix = Any


def dense(matrix: Matrix) -> np.ndarray:
    """Return a matrix as an array, which is the same one if it is dense already."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def dense_limit(X: Matrix) -> float:
    """Return how many entries a dense form of X may have, which keeps memory O(size of X)."""
    return max(4 * X.nnz, 2**20) if sparse.issparse(X) else np.inf
