"""The weights of the rows.

Whole numbers are counts: a weight of 2 stands for two rows. Any other weights are relative, and a
fit rescales them to a mean of 1, so that it has as many observations as rows.
"""

import logging
import math
from typing import Any

import numpy as np

from pymc_epgig.data.input.reading import read_numbers
from pymc_epgig.data.input.tables import Table

ALL_ZERO = "Every sample_weight is zero. At least one must be positive."
#: A count that was computed, as a share times a total, may be off by this share of itself.
_ROUNDING = 4 * np.finfo(np.float64).eps

_log = logging.getLogger(__name__)


def read_weights(sample_weight: Any, table: Table) -> np.ndarray:
    """Return a checked weight for each row of a table."""
    if (weights := read_numbers(sample_weight, "sample_weight", table)) is None:
        return np.ones(table.shape[0])
    if weights.min() < 0:
        row = table.describe_row(int(weights.argmin()))
        raise ValueError(
            f"sample_weight is negative in {row}. Weights must be at least 0, and a weight of 0 "
            "drops its row."
        )
    if not (weights.any() or table.place):
        raise ValueError(ALL_ZERO)
    return weights


def are_counts(weights: np.ndarray) -> bool:
    """Tell whether all the weights are whole numbers, to within rounding."""
    return bool((np.abs(weights - weights.round()) <= _ROUNDING * weights).all())


def fitting_weights(weights: np.ndarray) -> np.ndarray:
    """Return counts as they are, and other weights with a mean of 1 where they are positive.

    Examples
    --------
    >>> fitting_weights(np.array([0.0, 2.0, 6.0])), fitting_weights(np.array([0.0, 0.25, 0.75]))
    (array([0., 2., 6.]), array([0. , 0.5, 1.5]))
    """
    if are_counts(weights):
        return weights.round()
    return rescale(weights, int(np.count_nonzero(weights)))


def rescale(weights: np.ndarray, n_rows: float) -> np.ndarray:
    """Return relative weights that sum to the number of rows, and log any change of scale."""
    # Dividing by the largest first makes equal weights exactly 1, and keeps the sum finite.
    relative = weights / weights.max()
    relative_mean = relative.sum() / n_rows
    mean = relative_mean * weights.max()
    if not math.isclose(mean, 1, rel_tol=1e-5):
        # The lowest level that Python shows when logging is not set up.
        _log.warning(
            "sample_weight is not all whole numbers, so it does not count rows. It was rescaled "
            f"from a mean of {mean:.6g} to a mean of 1."
        )
    return relative / relative_mean
