"""The normal likelihood."""

import math
from typing import Any

import numpy as np

from pymc_epgig._runtime.jit import vectorized
from pymc_epgig.families.base import SIGMA, LocationScale, Values, per_row
from pymc_epgig.families.response import Response


@vectorized(forceinline=True)
def _term(response: Response, predictor: np.ndarray, i: int, precision: float, log: float) -> float:
    residual = response.y[i] - response.offset[i] - predictor[i]
    return -response.weights[i] * (0.5 * precision * residual * residual + log)


@vectorized
def _total(response: Response, predictor: np.ndarray, precision: float, log: float) -> float:
    total = 0.0
    for i in range(len(response.y)):
        total += _term(response, predictor, i, precision, log)
    return total


def _evaluate(
    response: Response,
    parameters: np.ndarray,
    predictor: np.ndarray,
    terms: np.ndarray,
    gradient: np.ndarray,
    curvature: np.ndarray,
) -> float:
    y, weights, offset = response.y, response.weights, response.offset
    precision, log = 1 / parameters[0] ** 2, math.log(math.sqrt(2 * math.pi) * parameters[0])
    if len(terms):
        for i in range(len(y)):
            terms[i] = _term(response, predictor, i, precision, log)
    if len(gradient):
        for i in range(len(y)):
            curvature[i] = weights[i] * precision
            gradient[i] = curvature[i] * (y[i] - offset[i] - predictor[i])
    return _total(response, predictor, precision, log)


def _refit(
    response: Response, parameters: np.ndarray, predictor: np.ndarray, _: float, __: np.ndarray
) -> float:
    squares, weight = _total(response, predictor, 2.0, 0.0), _total(response, predictor, 0.0, 1.0)
    parameters[0] = math.sqrt(squares / weight)
    return squares / weight


def _draw_rows(
    rng: np.random.Generator,
    response: Response,
    parameters: np.ndarray,
    predictor: np.ndarray,
    precisions: np.ndarray,
    pseudo: np.ndarray,
) -> None:
    precision = 1 / parameters[0] ** 2
    for i in range(len(response.y)):
        precisions[i] = response.weights[i] * precision
        pseudo[i] = response.y[i] - response.offset[i]


class Gaussian(LocationScale):
    """y ~ Normal(predictor, sigma)."""

    name = "gaussian"
    parameters = (SIGMA,)
    quadratic = True
    most_curvature = 1.0
    evaluate, refit, draw_rows = _evaluate, _refit, _draw_rows

    def center(self, response: Response) -> float:
        """Return the weighted mean, which for a constant is exact."""
        values = response.y - response.offset
        origin = values[response.weights.argmax()]
        return float(origin + np.average(values - origin, weights=response.weights))

    def unit(self, response: Response) -> float:
        """Return the root mean square."""
        shares = response.weights / response.weights.sum()
        return math.sqrt(shares @ (response.y - response.offset) ** 2)

    def prediction_error(self, response: Response, predictor: np.ndarray) -> np.ndarray:
        """Return the weighted sum of squared errors."""
        errors = response.y - response.offset - predictor
        return np.square(errors, out=errors) @ response.weights

    def random(
        self, rng: np.random.Generator, parameters: Values, predictor: np.ndarray, trials: Any = 1
    ) -> np.ndarray:
        """Add normal noise."""
        return predictor + per_row(parameters)[0] * rng.standard_normal(predictor.shape)

    def information(self, parameters: Values, predictor: np.ndarray) -> np.ndarray:
        """Return 1/σ²."""
        return np.ones_like(predictor) / per_row(parameters)[0] ** 2

    def distribution(self, pm: Any, parameters: Values, predictor: Any, trials: Any) -> Any:
        """Return ``pm.Normal``."""
        return pm.Normal, {"mu": predictor, "sigma": parameters[0]}
