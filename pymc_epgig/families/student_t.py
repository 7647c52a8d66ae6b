"""Student's t likelihood, under which outliers in y lose their pull."""

import math
from typing import Any

import numpy as np

from pymc_epgig._runtime.jit import inner
from pymc_epgig.families.base import SIGMA, LocationScale, Parameter, Values, per_row
from pymc_epgig.families.response import Response
from pymc_epgig.special.logs import NO_LOGS, add_log, sum_of

#: The gamma prior on nu of Juárez and Steel (2010), cut off where the mean ceases to exist.
NU_SHAPE, NU_RATE, LEAST_NU = 2.0, 0.1, 1.0
#: The range of a point estimate of nu. With 3% gross outliers a floor of 2 raises the error by a
#: further 5 to 15%. This floor still resists up to a fifth. Above the range the noise is as good
#: as normal.
FITTED_NU = (4.0, 100.0)
#: The least estimate of sigma in units of y, which only an exact fit reaches.
_LEAST_SIGMA = 1e-8
#: Newton's method for the parameters ends with a step this small, whose error is about its square.
_TOLERANCE, _MOST_STEPS = 1e-6, 100
#: The median absolute value of a standard normal variable.
_NORMAL_MAD = 0.6744897501960817
_TIED = (
    "y has the same value in {:.0%} of the rows, by weight, so a student_t model would fit those "
    "exactly and ignore the rest. Use another family."
)


def _nu_prior(pm: Any, name: str, unit: float) -> Any:
    return pm.Truncated(name, pm.Gamma.dist(NU_SHAPE, NU_RATE), lower=LEAST_NU)


def _evaluate(
    response: Response,
    parameters: np.ndarray,
    predictor: np.ndarray,
    terms: np.ndarray,
    gradient: np.ndarray,
    curvature: np.ndarray,
) -> float:
    y, weights, offset = response.y, response.weights, response.offset
    sigma, nu = parameters[0], parameters[1]
    half, inverse = 0.5 * (nu + 1), 1 / (nu * sigma * sigma)
    peak = math.lgamma(half) - math.lgamma(0.5 * nu) - math.log(math.sqrt(math.pi * nu) * sigma)
    total, logs = 0.0, NO_LOGS
    for i in range(len(y)):
        weight, residual = weights[i], y[i] - offset[i] - predictor[i]
        excess = residual * residual * inverse if weight else 0.0
        if weight:
            total, logs = total + weight * peak, add_log(logs, weight, 1 + excess)
        if len(terms):
            terms[i] = weight * (peak - half * math.log1p(excess))
        if len(gradient):
            # The second derivative changes sign. This is the curvature of a minorising parabola.
            curvature[i] = weight * 2 * half * inverse / (1 + excess)
            gradient[i] = curvature[i] * residual
    return total - half * sum_of(logs)


@inner
def _digamma_gap(nu: float) -> tuple[float, float]:
    """Return ψ((ν + 1)/2) − ψ(ν/2) and its derivative, by recurrence and an asymptotic series."""
    gap = slope = 0.0
    while nu < 40:
        gap += 2 / nu - 2 / (nu + 1)
        slope += 2 / (nu + 1) ** 2 - 2 / nu**2
        nu += 2
    x = 1 / nu
    gap += x + x**2 / 2 - x**4 / 4 + x**6 / 2 - 17 * x**8 / 8
    return gap, slope - x**2 - x**3 + x**5 - 3 * x**7


def _refit(
    response: Response, parameters: np.ndarray, predictor: np.ndarray, unit: float, _: np.ndarray
) -> float:
    """Take Newton's steps in s = log sigma, in which the likelihood is concave, and t = log nu."""
    y, weights, offset = response.y, response.weights, response.offset
    sigma, nu, reach = parameters[0], parameters[1], 1.0
    last_s = last_t = 0.0
    for _step in range(_MOST_STEPS):
        mass = logs = shares = spread = 0.0
        for i in range(len(y)):
            if weights[i]:
                excess = ((y[i] - offset[i] - predictor[i]) / sigma) ** 2 / nu
                rest = 1 / (1 + excess)
                mass += weights[i]
                logs += weights[i] * math.log1p(excess)
                shares += weights[i] * excess * rest
                spread += weights[i] * excess * rest * rest
        logs, shares, spread = logs / mass, shares / mass, (nu + 1) * spread / mass + 1e-300
        slope_s, bend_s, cross = (nu + 1) * shares - 1, 2 * spread, nu * shares - spread
        t = 0.0
        # Far from the best sigma, the profile in nu is not known well enough to move on it.
        if abs(slope_s) < 0.3 * bend_s:
            gap, gap_slope = _digamma_gap(nu)
            slope_t = 0.5 * (nu * (gap - logs) + slope_s) + cross * slope_s / bend_s
            bend_t = 0.5 * (spread - nu * (gap + nu * gap_slope - logs)) - nu * shares
            t = slope_t / max(bend_t - cross * cross / bend_s, abs(slope_t) / reach, 1e-300)
            t = min(max(t, math.log(FITTED_NU[0] / nu)), math.log(FITTED_NU[1] / nu))
        s = min(max((slope_s + cross * t) / bend_s, -reach), reach)
        s = max(s, math.log(_LEAST_SIGMA * unit / sigma))
        sigma, nu = sigma * math.exp(s), nu * math.exp(t)
        if abs(s) + abs(t) < _TOLERANCE:
            break
        # Steps that are cut to the same length could go to and fro for ever.
        if min(s * last_s, t * last_t) < -0.5 * reach * reach:
            reach /= 2
        last_s, last_t = s, t
    parameters[0], parameters[1] = sigma, nu
    return sigma * sigma


def _log_prior(parameters: np.ndarray) -> float:
    nu = parameters[0]
    return NU_SHAPE * math.log(nu) - NU_RATE * nu if nu > LEAST_NU else -math.inf


def _draw_rows(
    rng: np.random.Generator,
    response: Response,
    parameters: np.ndarray,
    predictor: np.ndarray,
    precisions: np.ndarray,
    pseudo: np.ndarray,
) -> None:
    y, weights, offset = response.y, response.weights, response.offset
    sigma, nu = parameters[0], parameters[1]
    for i in range(len(y)):
        pseudo[i], precisions[i] = y[i] - offset[i], 0.0
        if weights[i]:
            # A power of the density is a gamma mixture too: the weight multiplies the shape.
            rate = 0.5 * (nu * sigma * sigma + (pseudo[i] - predictor[i]) ** 2)
            precisions[i] = rng.standard_gamma(0.5 * weights[i] * (nu + 1)) / rate


def _median(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the median of the values, each repeated as often as its weight says."""
    order = np.argsort(values)
    below = np.cumsum(weights[order])
    # The margin keeps rounding from breaking a tie, which a change of the weights' scale would.
    middle = np.searchsorted(below, below[-1] * (0.5 + np.array([-1e-12, 1e-12])))
    return float(values[order[middle]].mean())


def _heaviest_tie(response: Response) -> float:
    """Return the greatest weight of rows that have one value of y, less the offset."""
    codes = np.unique(response.y - response.offset, return_inverse=True)[1]
    return float(np.bincount(codes, response.weights).max())


class StudentT(LocationScale):
    """y ~ StudentT(nu, predictor, sigma)."""

    name = "student_t"
    parameters = (SIGMA, Parameter("nu", _nu_prior, False, 10.0))
    most_curvature, least_tail_index = 1 + 1 / LEAST_NU, LEAST_NU
    evaluate, refit, log_prior, draw_rows = _evaluate, _refit, _log_prior, _draw_rows

    def require_posterior(self, response: Response) -> None:
        """Refuse so many ties that sigma would sink to 0, with all other rows as outliers."""
        tied, total = _heaviest_tie(response), response.weights.sum()
        if tied - LEAST_NU * (total - tied) >= 1:
            raise ValueError(_TIED.format(tied / total))

    def caution(self, response: Response, predictor: np.ndarray, n_free: int = 0) -> str | None:
        """Report so many ties that a point estimate takes all other rows for outliers."""
        tied, total = _heaviest_tie(response), response.weights.sum()
        return _TIED.format(tied / total) if tied > FITTED_NU[0] * (total - tied) else None

    def center(self, response: Response) -> float:
        """Return the weighted median."""
        return _median(response.y - response.offset, response.weights)

    def unit(self, response: Response) -> float:
        """Return the median size, scaled to be the sd of normal data. Zeros count only if few."""
        sizes, weights = np.abs(response.y - response.offset), response.weights
        median = _median(sizes, weights)
        if not median and (others := weights * (sizes > 0)).any():
            median = _median(sizes, others)
        return median / _NORMAL_MAD

    def prediction_error(self, response: Response, predictor: np.ndarray) -> np.ndarray:
        """Return the weighted sum of absolute errors, in which no outlier has much of a say."""
        return np.abs(response.y - response.offset - predictor) @ response.weights

    def random(
        self, rng: np.random.Generator, parameters: Values, predictor: np.ndarray, trials: Any = 1
    ) -> np.ndarray:
        """Add Student's noise."""
        sigma, nu = per_row(parameters)
        return predictor + sigma * rng.standard_t(nu, predictor.shape)

    def information(self, parameters: Values, predictor: np.ndarray) -> np.ndarray:
        """Return (ν + 1) / ((ν + 3) σ²)."""
        sigma, nu = per_row(parameters)
        return np.ones_like(predictor) * (nu + 1) / ((nu + 3) * sigma**2)

    def distribution(self, pm: Any, parameters: Values, predictor: Any, trials: Any) -> Any:
        """Return ``pm.StudentT``."""
        return pm.StudentT, {"nu": parameters[1], "mu": predictor, "sigma": parameters[0]}
