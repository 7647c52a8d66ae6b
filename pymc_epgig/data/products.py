"""Products of a problem's standardised columns, with no copy of the whole design."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg.blas import dsyrk

from pymc_epgig.data.problem import Problem

#: The number of entries in a block of work that stays in the cache.
_BLOCK = 1 << 18


def bands(
    problem: Problem, weights: np.ndarray, columns: np.ndarray, band: int | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield bands of rows, and their dense, centred columns times the roots of the weights."""
    rows, band = np.flatnonzero(weights), band or max(_BLOCK // len(columns), 256)
    X = problem.take(columns).tocsr() if problem.is_sparse else None
    for start in range(0, len(rows), band):
        some = rows[start : start + band]
        if X is None:
            block = problem.take(columns, some, np.empty((len(some), len(columns))))
        else:
            block = X[some].toarray() - problem.offset[columns]
        block *= np.sqrt(weights[some])[:, None]
        yield some, block


def cross_products(problem: Problem, weights: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return XᵀWX for some columns."""
    upper = np.zeros((len(columns), len(columns)), order="F")
    for _, block in bands(problem, weights, columns):
        dsyrk(1.0, block.T, beta=1.0, c=upper, overwrite_c=True)
    upper += np.triu(upper, 1).T
    return upper.T
