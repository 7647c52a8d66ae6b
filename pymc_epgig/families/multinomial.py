"""Unordered classes, each with its own predictor, and no reference among them."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from pymc_epgig._runtime.jit import inner
from pymc_epgig._runtime.stack import BATCH, scratch
from pymc_epgig.families.base import Family, Values
from pymc_epgig.families.logistic import Logistic
from pymc_epgig.families.response import Response
from pymc_epgig.families.rows import write_weighted
from pymc_epgig.special.elementary import exp, log1p

#: Over so many classes need so many rows each on average. With fewer, the classes all but separate,
#: and a fit takes minutes to learn nothing.
MANY_CLASSES, FEWEST_ROWS = 50, 5


@inner
def _find_likeliest(
    response: Response, predictor: np.ndarray, start: int, top: np.ndarray, peak: np.ndarray
) -> None:
    """Write the likeliest class, and its predictor, for a batch of rows."""
    n = len(response.y)
    for i in range(len(top)):
        top[i], peak[i] = 0.0, -math.inf
    for k in range(len(predictor) // n):
        own, offset = predictor[k * n + start :], response.offset[k * n + start :]
        for i in range(len(top)):
            linear = own[i] + offset[i]
            top[i], peak[i] = (float(k), linear) if linear > peak[i] else (top[i], peak[i])


def _evaluate(
    response: Response,
    parameters: np.ndarray,
    predictor: np.ndarray,
    terms: np.ndarray,
    gradient: np.ndarray,
    curvature: np.ndarray,
) -> float:
    n, total = len(response.y), 0.0
    # The rows of a batch are the inner loop, which fills vector registers.
    for start in range(0, n, BATCH):
        rows = slice(start, min(start + BATCH, n))
        y, weights = response.y[rows], response.weights[rows]
        top, peak, rest, logs = scratch(len(y)), scratch(len(y)), scratch(len(y)), scratch(len(y))
        _find_likeliest(response, predictor, start, top, peak)
        for i in range(len(y)):
            rest[i] = logs[i] = 0.0
        for k in range(len(predictor) // n):
            own, offset = predictor[k * n + start :], response.offset[k * n + start :]
            odds = gradient[k * n + start :] if len(gradient) else scratch(len(y))
            for i in range(len(y)):
                gap = own[i] + offset[i] - peak[i]
                odds[i] = exp(gap)
                # The odds against the likeliest class are summed apart, so that nothing cancels.
                rest[i] += 0.0 if top[i] == k else odds[i]
                logs[i] += gap if y[i] == k else 0.0
        for i in range(len(y)):
            logs[i] -= log1p(rest[i])
        total += write_weighted(weights, logs, terms[rows])
        for k in range(len(gradient) // n):
            slopes, bends = gradient[k * n + start :], curvature[k * n + start :]
            for i in range(len(y)):
                likeliest = 1 / (1 + rest[i])
                share = slopes[i] * likeliest
                others = rest[i] * likeliest if top[i] == k else 1 - share
                slopes[i] = weights[i] * (others if y[i] == k else -share)
                bends[i] = weights[i] * share * others
    return total


@dataclass(frozen=True)
class Multinomial(Family):
    """y ~ Categorical(softmax(predictor)), where the predictor is shaped (..., classes, rows)."""

    n_classes: int = 2

    name, link = "multinomial", "log odds"
    separable = labelled = coupled = True
    most_curvature = 0.5
    evaluate = _evaluate

    @property
    def axes(self) -> tuple[int, ...]:
        """One axis, over the classes."""
        return (self.n_classes,)

    def adapted(self, response: Response, n_classes: int) -> Self:
        """Take note of the number of classes, and refuse many that have few rows each."""
        mean_size = response.weights.sum() / max(n_classes, 1)
        # A fold of a model that was accepted has these classes already.
        if n_classes != self.n_classes and n_classes > MANY_CLASSES and mean_size < FEWEST_ROWS:
            raise ValueError(
                f"y has {n_classes} classes of {mean_size:.1f} rows on average, but a multinomial "
                f"model of over {MANY_CLASSES} classes needs {FEWEST_ROWS} rows for each. Merge "
                "the rare classes. If y is a number, use family='ordinal' or a family for numbers."
            )
        return replace(self, n_classes=n_classes)

    def views(self, response: Response) -> list[tuple[Family, Response]]:
        """Return each class against the rest."""
        present = np.unique(response.y[response.weights > 0])
        return [(Logistic(), Response.of(response.y == k, response.weights)) for k in present]

    def fit_intercept(self, response: Response, parameters: Values) -> Any:
        """Return about the most likely constant of each class, if need be for half a row."""
        weights = response.weights
        counts = np.bincount(response.y.astype(np.intp), weights, self.n_classes)
        logs = np.log(np.where(counts > 0, counts, 0.5 * weights[weights > 0].min()))
        logs -= response.offsets @ weights / weights.sum()
        return logs - logs.mean()

    def mean(self, parameters: Values, predictor: np.ndarray) -> np.ndarray:
        """Return the probabilities."""
        return softmax(predictor, axis=-2)

    def random(
        self, rng: np.random.Generator, parameters: Values, predictor: np.ndarray, trials: Any = 1
    ) -> np.ndarray:
        """Draw the codes of classes."""
        below = self.mean(parameters, predictor)[..., :-1, :].cumsum(axis=-2)
        return (below < rng.random(below[..., :1, :].shape)).sum(axis=-2)

    def information(self, parameters: Values, predictor: np.ndarray) -> np.ndarray:
        """Return p(1 − p) for each class."""
        shares = self.mean(parameters, predictor)
        return shares * (1 - shares)

    def latent_sd(self, parameters: Values) -> float:
        """Return the standard deviation of the Gumbel noise in each class's utility."""
        return math.pi / math.sqrt(6)

    def observe(
        self, pm: Any, name: str, parameters: Any, predictor: Any, given: Any, **options: Any
    ) -> Any:
        """Add ``pm.Categorical``, with a density that keeps its digits in the tails."""

        def dist(logits: Any, _: Any, size: Any) -> Any:
            return pm.Categorical.dist(logit_p=logits, size=size)

        def logp(y: Any, logits: Any, weights: Any) -> Any:
            own = (logits * pm.math.eq(y[..., None], np.arange(self.n_classes))).sum(axis=-1)
            return weights * (own - pm.math.logsumexp(logits, axis=-1, keepdims=False))

        inputs = predictor.T, given.get("sample_weight", 1.0)
        options |= {"signature": "(k),()->()", "dtype": "int64", "class_name": "Multinomial"}
        return pm.CustomDist(name, *inputs, dist=dist, logp=logp, **options)
