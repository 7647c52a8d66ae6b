"""The weights of the rows."""

from typing import Any

import numpy as np

from pymc_epgig.data.reading import read_numbers
from pymc_epgig.data.tables import Table

ALL_ZERO = "Every sample_weight is zero. At least one must be positive."


def read_weights(sample_weight: Any, table: Table) -> np.ndarray:
    """Return a checked weight for each row of a table."""
    if (weights := read_numbers(sample_weight, "sample_weight", table)) is None:
        return np.ones(table.shape[0])
    if weights.min() < 0:
        row = table.describe_row(int(weights.argmin()))
        raise ValueError(f"sample_weight is negative in {row}.")
    if not (weights.any() or table.place):
        raise ValueError(ALL_ZERO)
    return weights
