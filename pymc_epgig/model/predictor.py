"""The linear predictor of some rows under some draws, with any random intercepts."""

import numpy as np

from pymc_epgig.linalg.matrices import Matrix
from pymc_epgig.model.draws import linear_predictor


def row_predictor(
    X: Matrix,
    levels: np.ndarray,
    coef: np.ndarray,
    intercept: np.ndarray,
    effects: np.ndarray | None,
) -> np.ndarray:
    """Return the predictor less any offset, shaped (chain, draw, *classes, row).

    ``levels`` is shaped (grouping, row), and holds positions along the last axis of ``effects``,
    which is shaped (chain, draw, *classes, level).
    """
    predictor = linear_predictor(X, coef, intercept)
    for codes in levels:
        if effects is None:
            raise ValueError("This needs 'random_effect', which idata.posterior no longer holds.")
        for total, draws in zip(predictor, effects, strict=True):
            total += draws[..., codes]
    return predictor
