"""Missing numbers: where they are, and what stands in for them."""

import numpy as np
from scipy import sparse

from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.data.terms.bounds import power_above
from pymc_epgig.linalg.matrices import Matrix
from pymc_epgig.linalg.moments import column_extremes, column_moments

#: The mean of fewer values says too much about each of them to be shared with a fit.
FEWEST = 5


def gaps_of(X: Matrix) -> Matrix:
    """Return whether each cell is missing, as a dense or sparse mask."""
    if not sparse.issparse(X):
        return np.isnan(X)
    mask = sparse.csc_array((np.isnan(X.data), X.indices, X.indptr), X.shape, copy=True)
    mask.eliminate_zeros()
    return mask


def filled(X: Matrix, fills: np.ndarray) -> Matrix:
    """Return a matrix with a value of each column in its gaps. With no gap, it is not copied."""
    gaps = np.isnan(X.data if sparse.issparse(X) else X)
    if not gaps.any():
        return X
    if not sparse.issparse(X):
        require_memory(X.nbytes, "A filled copy of X", "Pass a sparse matrix.")
        return np.where(gaps, fills, X)
    X = X.copy()
    X.data[gaps] = np.repeat(fills, np.diff(X.indptr))[gaps]
    return X


def find_fills(X: Matrix, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean of each column's values, or 0 if no row of any weight has one.

    Examples
    --------
    >>> find_fills(np.array([[1, 2, np.nan, 3, 4, 5, 99]]).T, np.array([1, 1, 1, 1, 1, 1, 0]))
    array([3.])
    """
    counted, gaps = weights > 0, gaps_of(X)
    greatest = column_extremes(filled(X, np.full(X.shape[1], -np.inf)), counted)[1]
    origin = np.where(greatest > -np.inf, greatest, 0.0)
    # About one of its own values, a constant column gets exactly that value, and stays constant.
    X, count = filled(X, origin), counted.sum() - gaps[counted].sum(axis=0)
    # NumPy's product would first turn the mask into floats.
    lost = weights @ gaps if sparse.issparse(X) else np.einsum("i,ij->j", weights, gaps)
    share = np.where(count > 0, 1 - lost / weights.sum(), 1.0)
    fills = origin + (column_moments(X, weights)[0] - origin) / share.clip(np.finfo(float).eps)
    spread = origin - column_extremes(X, counted)[0]
    few = (count < FEWEST) & (spread > 0)
    step = power_above(spread[few])
    fills[few] = step * np.round(fills[few] / step)
    return fills
