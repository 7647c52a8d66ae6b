"""What a draw of the posterior holds, whichever sampler made it."""

import math
from typing import Any

import numpy as np

from pymc_epgig.data.tables import Matrix
from pymc_epgig.families import Family, Response

#: The prior's own parameters, and what the fit implies.
SHARED, DERIVED = ("global_scale", "sparsity"), ("r2", "n_effects")


def row_shapes(family: Family) -> dict[str, tuple[int, ...]]:
    """Return the names and shapes of what follows the coefficients in a row of draws."""
    own = {parameter.name: np.shape(parameter.start) for parameter in family.parameters}
    return own | {"intercept": family.axes} | dict.fromkeys(SHARED + DERIVED, ())


def row_length(family: Family, n_features: int) -> int:
    """Return how many numbers a draw has."""
    return n_features * math.prod(family.axes) + sum(map(math.prod, row_shapes(family).values()))


def split_row(rows: Any, family: Family) -> dict[str, Any]:
    """Return the parts of rows of draws, by the model's names and in its shapes."""
    at = -row_length(family, 0)
    parts = {"coef": rows[..., :at]}
    if family.axes:
        parts["coef"] = parts["coef"].reshape((*tuple(rows.shape)[:-1], -1, *family.axes))
    for name, shape in row_shapes(family).items():
        end = at + math.prod(shape)
        parts[name], at = rows[..., at : end or None] if shape else rows[..., at], end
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
