"""The likelihood of the hierarchy in NumPy, for many draws at once."""

import math

import numpy as np

from pymc_epgig.data.tables import Matrix
from pymc_epgig.special.logistic import softplus


def linear_predictor(X: Matrix, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    """Return ``intercept + X @ coef``, shaped (chain, draw, row)."""
    predictor = np.empty((*intercept.shape, X.shape[0]))
    for chain, draws in enumerate(coef):
        np.add(draws @ X.T, intercept[chain, :, None], out=predictor[chain])
    return predictor


def log_likelihood(y: np.ndarray, predictor: np.ndarray, sigma: np.ndarray | None) -> np.ndarray:
    """Return the log density of each row. Without draws of ``sigma``, ``y`` holds classes."""
    if sigma is None:
        return -softplus((1 - 2 * y) * predictor)
    sigma, density = sigma[..., None], y - predictor
    density *= math.sqrt(0.5) / sigma
    np.square(density, out=density)
    return np.subtract(-np.log(math.sqrt(2 * math.pi) * sigma), density, out=density)
