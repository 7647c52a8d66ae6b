"""What a draw of the posterior holds, whichever sampler made it."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from pymc_epgig.data.input.weights import are_counts
from pymc_epgig.families import Family, Response
from pymc_epgig.linalg.matrices import Matrix
from pymc_epgig.model.random_effects import values_of

#: What the fit implies.
DERIVED = ("r2", "n_effects")
#: Unless the user asks for them, no more pointwise scores than this are stored.
MOST_POINTWISE = 20_000_000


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


def row_predictor(
    X: Matrix,
    response: Response,
    coef: np.ndarray,
    intercept: np.ndarray,
    effects: np.ndarray | None,
) -> np.ndarray:
    """Return the predictor with random effects but no offset: (chain, draw, *classes, row).

    ``response.levels`` holds positions along the last axis of ``effects``, which is shaped
    (chain, draw, *classes, level).
    """
    predictor = linear_predictor(X, coef, intercept)
    for codes, values in zip(response.levels, values_of(response), strict=True):
        if effects is None:
            raise ValueError(
                "This call needs 'random_effect', which idata.posterior no longer holds. Use a "
                "result from which it has not been removed."
            )
        for total, draws in zip(predictor, effects, strict=True):
            total += draws[..., codes] * values
    return predictor


def count_needed(coef: np.ndarray, n_unshrunk: int, n_rows: int) -> int:
    """Return how many parameters a fit surely needs, given draws shaped (chain, draw, ...).

    They are the intercept, those that are not shrunk, and the effects that are three posterior sds
    from 0. Effects in greater number than a third of the rows may only be following noise.
    """
    clear = np.abs(coef.mean(axis=(0, 1))) > 3 * coef.std(axis=(0, 1))
    return 1 + n_unshrunk + min(int(clear.sum()), n_rows // 3)


def repeats_rows(weights: np.ndarray) -> bool:
    """Tell whether the weights make a table of counts, in which a row is several observations.

    ArviZ knows nothing of weights, so it must be given a score for each of those observations.
    """
    return bool(weights.max() > 1) and are_counts(weights)


def count_observations(weights: np.ndarray) -> int:
    """Return the length of :func:`observation_rows`, without making it."""
    return round(weights.sum()) if repeats_rows(weights) else len(weights)


def observation_rows(weights: np.ndarray) -> np.ndarray:
    """Return the row behind each observation: each row once, or as often as it is counted."""
    rows = np.arange(len(weights))
    return rows.repeat(weights.round().astype(np.intp)) if repeats_rows(weights) else rows


def sum_by_subject(values: np.ndarray, response: Response) -> np.ndarray:
    """Add up the values of each subject's rows, which lie along the last axis."""
    rows = np.arange(len(response.subjects))
    members = sparse.csr_array((np.ones(len(rows)), (rows, response.subjects)))
    return (values.reshape(-1, len(rows)) @ members).reshape(*values.shape[:-1], -1)


def pointwise_log_likelihood(
    family: Family, response: Response, parameters: Any, predictor: np.ndarray
) -> np.ndarray:
    """Return what ``az.loo`` needs, shaped (chain, draw, observation or subject)."""
    if repeats_rows(response.weights) and not len(response.subjects):
        rows = observation_rows(response.weights)
        response = response.take(rows)._replace(weights=np.ones(len(rows)))
        predictor = predictor[..., rows]
    density = family.log_density(response, parameters, predictor)
    if len(response.subjects):
        density = sum_by_subject(density, response)
    # az.loo raises on a row that is 0 in every draw: one that is certain, or has no weight.
    # This tilt tells its draws apart, and is lost in the rounding of any other row.
    density -= 1e-300 * np.arange(density[..., 0].size).reshape(*density.shape[:2], 1)
    return density
