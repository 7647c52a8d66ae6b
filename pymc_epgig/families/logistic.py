"""The Bernoulli and binomial likelihoods, with a logit link."""

import math
from typing import Any

import numpy as np
from scipy.special import betaln, expit, logit

from pymc_epgig._runtime.jit import inner
from pymc_epgig.families.base import Family, Fault, Values
from pymc_epgig.families.offsets import fits_better_linked
from pymc_epgig.families.response import Response
from pymc_epgig.families.rows import sum_rows
from pymc_epgig.special.elementary import exp, log1p
from pymc_epgig.special.polya_gamma import draw_polya_gamma


@inner(forceinline=True)
def _row(y: float, trials: float, linear: float, _: float) -> tuple[float, float, float]:
    # Everything is written for the less likely outcome, so that nothing cancels.
    odds, side = exp(-abs(linear)), math.copysign(1.0, linear)
    surprises, likelier = trials - y if side > 0 else y, 1 / (1 + odds)
    expected = trials * odds * likelier
    term = -surprises * abs(linear) - trials * log1p(odds)
    return term, side * (expected - surprises), expected * likelier


def _evaluate(
    response: Response,
    parameters: np.ndarray,
    predictor: np.ndarray,
    terms: np.ndarray,
    gradient: np.ndarray,
    curvature: np.ndarray,
) -> float:
    return sum_rows(_row, response, 0.0, predictor, terms, gradient, curvature)


def _draw_rows(
    rng: np.random.Generator,
    response: Response,
    parameters: np.ndarray,
    predictor: np.ndarray,
    precisions: np.ndarray,
    pseudo: np.ndarray,
) -> None:
    y, weights, offset, trials = response.y, response.weights, response.offset, response.trials
    for i in range(len(y)):
        drawn = draw_polya_gamma(rng, weights[i] * trials[i], predictor[i] + offset[i])
        precisions[i] = drawn
        pseudo[i] = weights[i] * (y[i] - 0.5 * trials[i]) / drawn - offset[i] if drawn else 0.0


class Logistic(Family):
    """y ~ Binomial(trials, expit(predictor)), which is Bernoulli for one trial."""

    name, link, n_classes = "logistic", "log odds", 2
    separable = labelled = has_trials = True
    most_curvature = 0.25
    evaluate, draw_rows = _evaluate, _draw_rows

    def faults(self, response: Response) -> list[Fault]:
        """Require whole numbers, and no more successes than trials."""
        y, trials = response.y, response.trials
        return [
            ((trials < 0) | (trials % 1 != 0), "trials", trials, "must be a count"),
            ((y < 0) | (y > trials) | (y % 1 != 0), "y", y, "must be a count from 0 to trials"),
        ]

    def require_outcomes(self, response: Response) -> None:
        """Refuse counts that hold one class only."""
        for name, counts in (("success", response.y), ("failure", response.trials - response.y)):
            if not response.weights @ counts:
                raise ValueError(
                    f"y and trials hold no {name}. A fit needs both outcomes. Check that y counts "
                    "the successes, and that trials counts successes and failures together."
                )

    def caution(self, response: Response, predictor: np.ndarray, n_free: int = 0) -> str | None:
        """Report an offset of probabilities."""
        if fits_better_linked(self, response, predictor, logit):
            return (
                "offset must be log odds, but it lies between 0 and 1, and y fits far better if it "
                "is taken for a probability. If it is one, pass scipy.special.logit(offset)."
            )
        return None

    def log_constant(self, response: Response) -> Any:
        """Return the logarithm of the binomial coefficient."""
        y, trials = response.y, response.trials
        if trials.max(initial=0) <= 1:
            return 0.0
        return -np.log1p(trials) - betaln(y + 1, trials - y + 1)

    def mean(self, parameters: Values, predictor: np.ndarray) -> np.ndarray:
        """Return the probability of a success."""
        return expit(predictor)

    def random(
        self, rng: np.random.Generator, parameters: Values, predictor: np.ndarray, trials: Any = 1
    ) -> np.ndarray:
        """Draw numbers of successes."""
        if np.all(trials == 1):
            return (rng.random(predictor.shape) < expit(predictor)).astype(np.int64)
        return rng.binomial(np.asarray(trials).astype(np.int64), expit(predictor))

    def information(self, parameters: Values, predictor: np.ndarray) -> np.ndarray:
        """Return p(1 − p)."""
        return expit(predictor) * expit(-predictor)

    def latent_sd(self, parameters: Values) -> float:
        """Return the standard deviation of the logistic distribution."""
        return math.pi / math.sqrt(3)

    def distribution(self, pm: Any, parameters: Values, predictor: Any, trials: Any) -> Any:
        """Return ``pm.Bernoulli``, or ``pm.Binomial`` if there are trials."""
        if trials is None:
            return pm.Bernoulli, {"logit_p": predictor}
        return pm.Binomial, {"n": trials, "logit_p": predictor}
