"""What a draw of the posterior holds, whichever sampler made it."""

import math
from typing import Any

import numpy as np

from pymc_epgig.data.tables import Matrix
from pymc_epgig.families import Family, Response

#: What the fit implies.
DERIVED = ("r2", "n_effects")


def split_row(rows: Any, shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    """Return the parts of rows of draws, by a description's names and in its shapes."""
    parts, at = {}, 0
    for name, shape in shapes.items():
        part, at = rows[..., at : at + math.prod(shape)], at + math.prod(shape)
        parts[name] = part.reshape((*tuple(rows.shape)[:-1], *shape)) if shape else part[..., 0]
    return parts


def describe_fit(variance: Any, noise: Any, effects: Any) -> dict[str, Any]:
    """Return R² and the effective number of effects, from NumPy arrays or PyTensor variables.

    ``variance`` is that of the linear predictor, in the mean over any contrasts of classes.
    ``effects`` are standardised, and have a last axis over the classes, or of length 1.
    """
    # The floors keep the count finite for effects that underflow, and 0 if there are none.
    squares = (effects**2).sum(axis=-1) + 1e-280
    count = (squares**0.5).sum(axis=-1) ** 2 / (squares.sum(axis=-1) + 1e-300)
    return dict(zip(DERIVED, (variance / (variance + noise**2), count), strict=True))


def linear_predictor(X: Matrix, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    """Return ``intercept + X @ coef``, shaped (chain, draw, *classes, row).

    ``coef`` is shaped (chain, draw, *classes, feature).
    """
    predictor = np.empty((*intercept.shape, X.shape[0]))
    for chain, draws in enumerate(coef):
        fit = draws.reshape(intercept[chain].size, X.shape[1]) @ X.T
        np.add(fit.reshape(predictor.shape[1:]), intercept[chain, ..., None], out=predictor[chain])
    return predictor


def pointwise_log_likelihood(
    family: Family, response: Response, parameters: Any, predictor: np.ndarray
) -> np.ndarray:
    """Return what ``az.loo`` needs, shaped (chain, draw, row)."""
    density = family.log_density(response, parameters, predictor)
    # az.loo raises on a row that is 0 in every draw: one that is certain, or has no weight.
    # This tilt tells its draws apart, and is lost in the rounding of any other row.
    density -= 1e-300 * np.arange(density[..., 0].size).reshape(*density.shape[:2], 1)
    return density
