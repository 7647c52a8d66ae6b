"""The function behind every logistic loss in NumPy."""

import math

import numpy as np

#: The standard deviation of the noise behind a logistic response.
LOGISTIC_SD = math.pi / math.sqrt(3)


def softplus(x: np.ndarray) -> np.ndarray:
    """Return ``log(1 + exp(x))``, several times as fast as ``np.logaddexp`` does."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
