"""Weighted means, variances and extremes of columns, with no copy of the matrix."""

import numpy as np
from scipy import sparse

from pymc_epgig._runtime.jit import kernel
from pymc_epgig.linalg.matrices import Matrix


def column_moments(X: Matrix, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance of each column; the variance of a constant is exactly 0.

    A column with NaN or infinity, in a row of any weight, has a variance that is not finite.
    """
    share = weights / weights.sum()
    # Sums are taken about one of the rows, so that a large mean cancels no digits.
    row = int(share.argmax())
    first, second = np.zeros((2, X.shape[1]))
    if sparse.issparse(X):
        origin = np.empty(X.shape[1])
        _sparse_sums(X.data, X.indices, X.indptr, share, row, origin, first, second)
    else:
        origin = X[row].copy()
        if X.flags.f_contiguous:
            _column_sums(read_only(X.T), share, origin, first, second)
        else:
            _row_sums(read_only(X), share, origin, first, second)
    with np.errstate(all="ignore"):
        mean, variance = origin + first, second - first**2
        # Values that differ only by rounding, like 0.3 and 0.1 + 0.2, are constant too.
        variance[variance < (1e-15 * mean) ** 2] = 0.0
    return mean, variance


def column_extremes(X: Matrix, rows: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and greatest value of each column, among the rows of a mask if given."""
    if rows is not None and rows.all():
        rows = None
    if sparse.issparse(X):
        return _sparse_extremes(sparse.csc_array(X if rows is None else X[rows]))
    where = True if rows is None else rows[:, None]
    return X.min(axis=0, initial=np.inf, where=where), X.max(axis=0, initial=-np.inf, where=where)


def _sparse_extremes(X: sparse.csc_array) -> tuple[np.ndarray, np.ndarray]:
    """Return the extremes of columns with no duplicate entries, in a third of SciPy's time."""
    counts, (least, greatest) = np.diff(X.indptr), np.zeros((2, X.shape[1]))
    filled, has_zeros = np.flatnonzero(counts), counts < X.shape[0]
    for extreme, out in (np.minimum, least), (np.maximum, greatest):
        out[filled] = extreme.reduceat(X.data[: X.nnz], X.indptr[filled])
        extreme(out, 0.0, out=out, where=has_zeros)
    return least, greatest


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a view that cannot be written to, so that a kernel compiles for one type only."""
    view = array.view()
    view.flags.writeable = False
    return view


@kernel(fastmath={"reassoc", "contract"})
def _column_sums(
    columns: np.ndarray,
    share: np.ndarray,
    origin: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
) -> None:
    for j in range(len(columns)):
        total = squares = 0.0
        for i in range(len(share)):
            deviation = columns[j, i] - origin[j]
            total += share[i] * deviation
            squares += share[i] * deviation * deviation
        first[j], second[j] = total, squares


@kernel(fastmath={"contract"})
def _row_sums(
    rows: np.ndarray, share: np.ndarray, origin: np.ndarray, first: np.ndarray, second: np.ndarray
) -> None:
    for i in range(len(share)):
        weight = share[i]
        for j in range(len(origin)):
            deviation = rows[i, j] - origin[j]
            first[j] += weight * deviation
            second[j] += weight * deviation * deviation


@kernel
def _sparse_sums(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    share: np.ndarray,
    row: int,
    origin: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
) -> None:
    n_weighted = 0
    for weight in share:
        n_weighted += weight > 0
    for j in range(len(origin)):
        shift = 0.0
        for k in range(indptr[j], indptr[j + 1]):
            if indices[k] == row:
                shift = data[k]
        total = squares = stored = 0.0
        n_stored = 0
        for k in range(indptr[j], indptr[j + 1]):
            weight, deviation = share[indices[k]], data[k] - shift
            total += weight * deviation
            squares += weight * deviation * deviation
            stored += weight
            n_stored += weight > 0
        zeros = 0.0 if n_stored == n_weighted else 1.0 - stored
        origin[j], first[j], second[j] = shift, total - zeros * shift, squares + zeros * shift**2
