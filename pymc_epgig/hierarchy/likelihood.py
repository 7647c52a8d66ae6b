"""The likelihood of the hierarchy in NumPy, for many draws at once."""

import math

import numpy as np

from pymc_epgig.data.tables import Matrix


def linear_predictor(X: Matrix, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    """Return ``intercept + X @ coef``, shaped (chain, draw, row)."""
    predictor = np.empty((*intercept.shape, X.shape[0]))
    for chain, draws in enumerate(coef):
        np.add(draws @ X.T, intercept[chain, :, None], out=predictor[chain])
    return predictor


def log_likelihood(y: np.ndarray, predictor: np.ndarray, sigma: np.ndarray | None) -> np.ndarray:
    """Return the log density of each row. Without draws of ``sigma``, ``y`` holds classes."""
    if sigma is None:
        return -np.logaddexp(0, (1 - 2 * y) * predictor)
    sigma = sigma[..., None]
    return -0.5 * ((y - predictor) / sigma) ** 2 - np.log(math.sqrt(2 * math.pi) * sigma)
