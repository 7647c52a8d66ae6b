"""The scores of all groups, which are the norms of their gradients, at 16 fits in one pass over X.

Every table here has a column for each fit. BLAS would first repack X, and SciPy's sparse product
is not vectorised across the fits.
"""

from typing import Any

import numpy as np

from pymc_epgig._runtime.jit import inner, kernel
from pymc_epgig.linalg import lanes
from pymc_epgig.linalg.columns import Packed
from pymc_epgig.linalg.passes import aligned


def table(n_rows: int, dtype: Any) -> np.ndarray:
    """Return a table of zeros."""
    values = aligned(n_rows * lanes.WIDTH, dtype).reshape(n_rows, lanes.WIDTH)
    values.fill(0.0)
    return values


@inner(forceinline=True)
def _add_square(squares: np.ndarray, g: int, gradient: Any) -> None:
    lanes.store(squares, g, lanes.load(squares, g) + gradient * gradient)


@inner(forceinline=True)
def _add_row(sums: Any, residual: Any, entries: np.ndarray, k: int) -> Any:
    """Add the terms of one row to the sums of the three columns from k on."""
    first, second, third = entries[k], entries[k + 1], entries[k + 2]
    return sums[0] + residual * first, sums[1] + residual * second, sums[2] + residual * third


@kernel(_nrt=False)
def add_dense_squares(
    columns: np.ndarray, residuals: np.ndarray, groups: np.ndarray, squares: np.ndarray
) -> None:
    """Add each column's squared gradient to its group's row. ``columns`` is the transpose of X."""
    zero, whole = lanes.load(residuals, 0) * 0.0, len(columns) - len(columns) % 6
    # Six running sums hide each other's latency, and fit in the registers of AVX2.
    for j in range(0, whole, 6):
        left = right = zero, zero, zero
        for i in range(len(residuals)):
            residual, entries = lanes.load(residuals, i), columns[j:, i]
            left, right = (
                _add_row(left, residual, entries, 0),
                _add_row(right, residual, entries, 3),
            )
        for k in range(3):
            _add_square(squares, groups[j + k], left[k])
            _add_square(squares, groups[j + 3 + k], right[k])
    for j in range(whole, len(columns)):
        gradient = zero
        for i in range(len(residuals)):
            gradient = gradient + lanes.load(residuals, i) * columns[j, i]
        _add_square(squares, groups[j], gradient)


@kernel(_nrt=False)
def add_sparse_squares(
    raw: Packed,
    kept: np.ndarray,
    center: np.ndarray,
    scale: np.ndarray,
    residuals: np.ndarray,
    groups: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Do the same for the columns ``(raw[:, kept] - center) / scale``."""
    total = lanes.load(residuals, 0)
    for i in range(1, len(residuals)):
        total = total + lanes.load(residuals, i)
    for k in range(len(kept)):
        start, stop = raw.starts[kept[k]], raw.starts[kept[k] + 1]
        values, rows, gradient = raw.values[start:stop], raw.rows[start:stop], total * -center[k]
        for i in range(len(values)):
            gradient = gradient + lanes.load(residuals, rows[i]) * values[i]
        _add_square(squares, groups[k], gradient * (1 / scale[k]))


@kernel(_nrt=False)
def finish_scores(
    squares: np.ndarray, unit: float, margins: np.ndarray, weights: np.ndarray, greatest: np.ndarray
) -> None:
    """Turn each sum of squares into ``unit`` times its root, plus the one row of ``margins``.

    The one row of ``greatest`` is raised to each group's scores times its weight.
    """
    margin, most = lanes.load(margins, 0), lanes.load(greatest, 0)
    for g in range(len(squares)):
        scores = lanes.sqrt(lanes.load(squares, g)) * unit + margin
        lanes.store(squares, g, scores)
        most = lanes.maximum(most, scores * weights[g])
    lanes.store(greatest, 0, most)
