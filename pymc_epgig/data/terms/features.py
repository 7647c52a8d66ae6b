"""Reading and writing some features of a design, dense or sparse."""

import numpy as np
from scipy import sparse

from pymc_epgig.linalg.matrices import Matrix


def values_of(X: Matrix, feature: int) -> np.ndarray:
    """Return one column as a vector."""
    return (X[:, [feature]].toarray() if sparse.issparse(X) else X[:, [feature]])[:, 0]


def spread_out(X: Matrix, features: np.ndarray, width: int) -> Matrix:
    """Return a sparse matrix's columns at some rising positions of a wider, empty one."""
    lengths = np.zeros(width + 1, dtype=X.indptr.dtype)
    lengths[features + 1] = np.diff(X.indptr)
    starts = lengths.cumsum(dtype=lengths.dtype)
    return sparse.csc_array((X.data, X.indices, starts), (X.shape[0], width))


def overwritten(X: Matrix, features: np.ndarray, block: Matrix) -> Matrix:
    """Return a design with other values in some features. A dense one is changed in place."""
    if not sparse.issparse(X):
        X[:, features] = block
        return X
    source = np.arange(X.shape[1])
    source[features] = X.shape[1] + np.arange(len(features))
    joined = sparse.hstack([X, sparse.csc_array(block, dtype=np.float64)], format="csc")
    return joined[:, source]


def emptied(X: Matrix, gaps: Matrix) -> Matrix:
    """Return a copy with NaN wherever another matrix of the same kind is not zero."""
    if not sparse.issparse(X):
        return np.where(gaps != 0, np.nan, X)
    return sparse.csc_array(X + (gaps != 0) * np.nan)
