"""The Poisson and negative binomial likelihoods, with a log link."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import gammaln

from pymc_epgig._runtime.jit import inner
from pymc_epgig.families.base import Family, Fault, Parameter, Values, per_row
from pymc_epgig.families.offsets import LOGARITHM, WIDEST, exposure_fault, fits_better_linked
from pymc_epgig.families.response import Response
from pymc_epgig.families.rows import sum_rows
from pymc_epgig.special.elementary import exp, log1p

#: Stirling's series is exact to rounding from here up.
_STIRLING = 16.0
#: A Poisson fit is reported if the counts' variance is this many times its own, and the excess
#: is this many standard errors.
_OVERDISPERSED, _DECISIVE = 1.2, 4.0
#: With about as many columns as rows, a fit follows the excess and leaves none in its residuals.
#: So it is also reported if it takes this share of the degrees of freedom, given so many.
_ABSORBED, _FEWEST_LEFT = 0.6, 20
#: The prior reaches beyond this predictor, where no data lie and NumPy cannot draw counts.
_GREATEST = 32.0
#: A fitted alpha is at least this, and at most so many times the mean count or 1. Counts that vary
#: no more than Poisson's would send it to infinity.
_LEAST_ALPHA, _MOST_ALPHA = 1e-6, 1e6


@inner(forceinline=True)
def _poisson_row(y: float, trials: float, linear: float, _: float) -> tuple[float, float, float]:
    mean = exp(linear)
    return y * linear - mean, y - mean, mean


def _evaluate_poisson(
    response: Response,
    parameters: np.ndarray,
    predictor: np.ndarray,
    terms: np.ndarray,
    gradient: np.ndarray,
    curvature: np.ndarray,
) -> float:
    return sum_rows(_poisson_row, response, 0.0, predictor, terms, gradient, curvature)


@inner(forceinline=True)
def _stirling_rest(x: float) -> float:
    r = 1 / (x * x)
    return (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / x


@inner
def _log_rising(alpha: float, count: float) -> float:
    """Return log Γ(α + count) − log Γ(α) − count log α, which keeps its digits for a huge α."""
    product, steps = 1.0, 0.0
    while steps < count and alpha + steps < _STIRLING:
        product, steps = product * (1 + steps / alpha), steps + 1
    if steps == count:
        return math.log(product)
    low, rest = alpha + steps, count - steps
    series = _stirling_rest(low + rest) - _stirling_rest(low) - rest
    series += (low + rest - 0.5) * math.log1p(rest / low)
    return series + (math.log(product) + rest * math.log(low / alpha) if steps else 0.0)


@inner(forceinline=True)
def _dispersed_row(
    y: float, trials: float, linear: float, alpha: float
) -> tuple[float, float, float]:
    excess = linear - math.log(alpha)
    odds = exp(-abs(excess))
    term, likelier = y * linear - (y + alpha) * (max(excess, 0.0) + log1p(odds)), 1 / (1 + odds)
    # The mean's share of the mean plus alpha, and alpha's.
    share, rest = (likelier, odds * likelier) if excess > 0 else (odds * likelier, likelier)
    return term, y * rest - alpha * share, (y + alpha) * share * rest


def _evaluate_negative_binomial(
    response: Response,
    parameters: np.ndarray,
    predictor: np.ndarray,
    terms: np.ndarray,
    gradient: np.ndarray,
    curvature: np.ndarray,
) -> float:
    alpha = parameters[0]
    total = sum_rows(_dispersed_row, response, alpha, predictor, terms, gradient, curvature)
    if len(terms):
        for i in range(len(response.y)):
            constant = response.weights[i] * _log_rising(alpha, response.y[i])
            terms[i], total = terms[i] + constant, total + constant
    return total


@inner(forceinline=True)
def _digamma_rest(x: float) -> tuple[float, float]:
    """Return ψ(x) − log x and its derivative, for an x at which Stirling's series holds."""
    r = 1 / (x * x)
    value = -0.5 / x - r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132))))
    return value, r * (0.5 + (1 / 6 - r * (1 / 30 - r * (1 / 42 - r / 30))) / x)


@inner(forceinline=True)
def _alpha_slopes(alpha: float, count: float, mean: float) -> tuple[float, float]:
    """Return the first two derivatives in α of one count's log density."""
    first, second, low, high = 0.0, 0.0, alpha, alpha + count
    while low < min(high - 0.5, _STIRLING):
        first, second, low = first + 1 / low, second - 1 / (low * low), low + 1
    if low < high - 0.5:
        above, below = _digamma_rest(high), _digamma_rest(low)
        first += math.log1p((high - low) / low) + (above[0] - below[0])
        second += above[1] - below[1] - (high - low) / (high * low)
    excess = (mean - count) / (alpha + mean)
    first += excess - math.log1p(mean / alpha)
    return first, second + (mean / alpha - excess) / (alpha + mean)


def _refit(
    response: Response, parameters: np.ndarray, predictor: np.ndarray, _: float, __: np.ndarray
) -> float:
    """Take Newton's steps in log alpha. Return a usual count's variance over its mean."""
    y, weights, offset = response.y, response.weights, response.offset
    total = mass = last = 0.0
    for i in range(len(y)):
        total, mass = total + weights[i] * y[i], mass + weights[i]
    usual, alpha, reach = total / mass, parameters[0], 2.0
    for _step in range(100):
        slope = bend = 0.0
        for i in range(len(y)):
            if weights[i]:
                mean = math.exp(min(predictor[i] + offset[i], 300.0))
                first, second = _alpha_slopes(alpha, y[i], mean)
                slope, bend = slope + weights[i] * first, bend + weights[i] * second
        # The likelihood is not concave, so steps are limited, and more so after each reversal.
        reach, curvature = reach / 2 if slope * last < 0.0 else reach, -slope - alpha * bend
        step = slope / curvature if abs(slope) < reach * curvature else math.copysign(reach, slope)
        moved = min(max(alpha * math.exp(step), _LEAST_ALPHA), _MOST_ALPHA * max(usual, 1.0))
        alpha, last, change = moved, slope, abs(moved / alpha - 1)
        if change < 1e-5:
            break
    parameters[0] = alpha
    return 1 + usual / alpha


def _alpha_prior(pm: Any, name: str, unit: float) -> Any:
    """Give 1/√α, the extra noise on the log scale, an exponential prior whose mode is Poisson."""
    return pm.CustomDist(
        name,
        dist=lambda size: pm.math.exp(pm.Gumbel.dist(0.0, 2.0, size=size)),
        default_transform=pm.distributions.transforms.log,
        class_name="Frechet",
    )


def _log_prior(parameters: np.ndarray) -> float:
    return -0.5 * math.log(parameters[0]) - parameters[0] ** -0.5


@dataclass(frozen=True)
class _Counts(Family):
    """A family of counts, whose mean is the exponential of the predictor."""

    #: The logarithm of the mean count.
    usual_predictor: float = 0.0

    link = "log mean"

    def adapted(self, response: Response, n_classes: int) -> Self:
        """Take note of the mean count, which sets how noisy a row is."""
        total = max(response.weights @ response.y, 0.5 * response.weights.max())
        return replace(self, usual_predictor=math.log(total / response.weights.sum()))

    def faults(self, response: Response) -> list[Fault]:
        """Require whole numbers that are not negative, and an offset of logarithms."""
        y = response.y
        return [((y < 0) | (y % 1 != 0), "y", y, "must be a count"), exposure_fault(response)]

    def check_offset(
        self, offset: np.ndarray, predictor: np.ndarray, describe_row: Callable[[int], str]
    ) -> None:
        """Refuse an offset that is too large for a count, unless the intercept makes up for it."""
        lowest = predictor.reshape(-1, len(offset)).min(axis=0)
        wrong = np.flatnonzero((offset > WIDEST) & (lowest > WIDEST - 10))
        if len(wrong):
            row = int(wrong[0])
            raise ValueError(f"offset {LOGARITHM}: it is {offset[row]:g} in {describe_row(row)}.")

    def caution(self, response: Response, predictor: np.ndarray, n_free: int = 0) -> str | None:
        """Report an offset of exposures."""
        if fits_better_linked(Poisson(self.usual_predictor), response, predictor, np.log):
            return (
                "offset must be a logarithm, but the counts grow in proportion to it, and not to "
                "its exponential. If it is an exposure, pass np.log(exposure)."
            )
        return None

    def require_outcomes(self, response: Response) -> None:
        """Require a count above zero."""
        if not response.weights @ response.y:
            raise ValueError("y is 0 in every row. A fit needs some counts above 0.")

    def log_constant(self, response: Response) -> Any:
        """Return −log y!."""
        return -gammaln(response.y + 1)

    def fold_labels(self, response: Response) -> np.ndarray | None:
        """Tell zeros from the rest, if they are most of the rows."""
        positive = response.y > 0
        return positive if 1 < positive.sum() < len(positive) / 2 else None

    def mean(self, parameters: Values, predictor: np.ndarray) -> np.ndarray:
        """Return the expected count."""
        return np.exp(predictor)

    def latent_sd(self, parameters: Values) -> Any:
        """Return the sd of the log of a lognormal variable with a usual count's moments."""
        excess = math.exp(-self.usual_predictor) + sum(1 / alpha for alpha in parameters)
        return np.log1p(excess) ** 0.5


def _absorbed_share(
    mean: np.ndarray, predictor: np.ndarray, weights: np.ndarray, n_free: int
) -> float:
    """Return the share of the residual degrees of freedom that doubtful effects take, from draws.

    A row's leverage is its information times the posterior variance of its predictor. The
    leverages sum to the effective number of parameters, of which ``n_free`` are accounted for.
    """
    draws, left = predictor.reshape(-1, len(weights)), weights.sum() - n_free
    if len(draws) < 2 or left < _FEWEST_LEFT:
        return 0.0
    means = mean.reshape(draws.shape)
    # The covariance of the mean and its logarithm is that product, and stays bounded at a 0 count.
    leverages = ((means - means.mean(axis=0)) * draws).sum(axis=0) / (len(draws) - 1)
    return float((leverages @ weights - n_free) / left)


class Poisson(_Counts):
    """y ~ Poisson(exp(predictor))."""

    name = "poisson"
    evaluate = _evaluate_poisson

    def caution(self, response: Response, predictor: np.ndarray, n_free: int = 0) -> str | None:
        """Report overdispersion too, by the score test of Dean and Lawless (1989)."""
        if caution := super().caution(response, predictor):
            return caution
        y, weights = response.y, response.weights
        mean = np.exp((predictor + response.offset).clip(max=_GREATEST))
        squares = np.square(y - mean) @ weights
        score = (squares - y @ weights) / np.sqrt(2 * np.square(mean) @ weights)
        ratio = np.median(squares / (mean @ weights))
        if np.median(score) > _DECISIVE and ratio > _OVERDISPERSED:
            return (
                f"The counts are overdispersed: they vary {ratio:.1f} times as much about the fit "
                "as Poisson counts would. So this fit is overconfident, and finds effects that are "
                "not there. Use family='negative_binomial'."
            )
        if (share := _absorbed_share(mean, predictor, weights, n_free)) > _ABSORBED:
            return (
                f"The counts look overdispersed: effects with little evidence use {share:.0%} of "
                "the remaining degrees of freedom, which would hide any excess variance. So this "
                "fit may find effects that are not there. Use family='negative_binomial'."
            )
        return None

    def random(
        self, rng: np.random.Generator, parameters: Values, predictor: np.ndarray, trials: Any = 1
    ) -> np.ndarray:
        """Draw counts."""
        return rng.poisson(np.exp(predictor.clip(max=_GREATEST)))

    def information(self, parameters: Values, predictor: np.ndarray) -> np.ndarray:
        """Return the mean."""
        return np.exp(predictor)

    def distribution(self, pm: Any, parameters: Values, predictor: Any, trials: Any) -> Any:
        """Return ``pm.Poisson``."""
        return pm.Poisson, {"mu": pm.math.exp(pm.math.minimum(predictor, _GREATEST))}


class NegativeBinomial(_Counts):
    """y has the mean μ = exp(predictor), and the variance μ + μ²/alpha."""

    name = "negative_binomial"
    parameters = (Parameter("alpha", _alpha_prior, False, 2.0),)
    evaluate, log_prior = _evaluate_negative_binomial, _log_prior
    refit = _refit

    def prediction_error(self, response: Response, predictor: np.ndarray) -> np.ndarray:
        """Return the log loss at the alpha that suits these rows, so that only the mean counts."""
        parameters = self.fit_parameters(response, predictor)
        return -self.log_density(response, parameters, predictor).sum(axis=-1)

    def random(
        self, rng: np.random.Generator, parameters: Values, predictor: np.ndarray, trials: Any = 1
    ) -> np.ndarray:
        """Draw Poisson counts whose means are gamma variables."""
        [alpha] = per_row(parameters)
        noise = rng.gamma(alpha, 1 / alpha, predictor.shape)
        return rng.poisson(noise * np.exp(predictor.clip(max=_GREATEST)))

    def widen(self, parameters: Values, weights: np.ndarray, means: Any, fitted: Any) -> Values:
        """Lower alpha as far as would be best for gamma variables, which large counts are."""
        alpha = wider = parameters[0]
        ratios = (means + 1e-100) / (fitted + 1e-100)
        misfits = ratios - 1 - np.log(ratios)
        for _ in range(3):
            shares = weights * np.square(fitted / (fitted + wider[..., None]))
            # This is log α − ψ(α) to within 2%, and has an inverse.
            gap = (3 + 1 / alpha) / (6 * alpha + 1) + np.average(misfits, -1, shares)
            wider = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        return (wider,)

    def information(self, parameters: Values, predictor: np.ndarray) -> np.ndarray:
        """Return 1 / (1/μ + 1/α)."""
        return 1 / (np.exp(-predictor) + 1 / per_row(parameters)[0])

    def distribution(self, pm: Any, parameters: Values, predictor: Any, trials: Any) -> Any:
        """Return ``pm.NegativeBinomial``."""
        return pm.NegativeBinomial, {
            "mu": pm.math.exp(pm.math.minimum(predictor, _GREATEST)),
            "alpha": parameters[0],
        }
