"""The loops of ``evaluate``, for a family whose rows are independent."""

from collections.abc import Callable

import numpy as np

from pymc_epgig._runtime.jit import vectorized
from pymc_epgig.families.response import Response


@vectorized
def sum_rows(
    row: Callable[[float, float, float, float], tuple[float, float, float]],
    response: Response,
    parameter: float,
    predictor: np.ndarray,
    terms: np.ndarray,
    gradient: np.ndarray,
    curvature: np.ndarray,
) -> float:
    """Evaluate ``row(y, trials, linear, parameter)``: a log density, its slope and curvature.

    Each kind of call has its own loop. One that tests for an empty array cannot be vectorised.
    """
    y, weights, offset, trials = response.y, response.weights, response.offset, response.trials
    total = 0.0
    if len(terms):
        for i in range(len(y)):
            linear = predictor[i] + offset[i] if weights[i] * trials[i] else 0.0
            terms[i] = term = weights[i] * row(y[i], trials[i], linear, parameter)[0]
            total += term
    if len(gradient):
        total = 0.0
        for i in range(len(y)):
            linear = predictor[i] + offset[i] if weights[i] * trials[i] else 0.0
            term, slope, bend = row(y[i], trials[i], linear, parameter)
            total += weights[i] * term
            gradient[i], curvature[i] = weights[i] * slope, weights[i] * bend
    elif not len(terms):
        for i in range(len(y)):
            linear = predictor[i] + offset[i] if weights[i] * trials[i] else 0.0
            total += weights[i] * row(y[i], trials[i], linear, parameter)[0]
    return total


@vectorized
def write_weighted(weights: np.ndarray, values: np.ndarray, out: np.ndarray) -> float:
    """Write the weighted values, unless ``out`` is empty, and return their sum.

    A row of no weight gives 0, whatever its value.
    """
    for i in range(len(out)):
        out[i] = weights[i] * values[i] if weights[i] else 0.0
    total = 0.0
    for i in range(len(values)):
        total += weights[i] * values[i] if weights[i] else 0.0
    return total
