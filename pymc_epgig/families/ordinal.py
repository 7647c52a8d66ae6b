"""Ordered classes, with cumulative logits."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit

from pymc_epgig._runtime.jit import inner
from pymc_epgig._runtime.stack import BATCH, scratch
from pymc_epgig.families.base import Family, Parameter, Values, per_row
from pymc_epgig.families.response import Response
from pymc_epgig.families.rows import write_weighted
from pymc_epgig.special.elementary import exp, expm1, log

#: The scale of the gamma prior on each gap between cutpoints.
GAP_SCALE = 5.0


def gap_shape(n_gaps: int) -> float:
    """Return that prior's shape. It adds so many rows to each class, and so three at most."""
    return 3 / max(n_gaps, 3)


_gap_shape = inner(gap_shape)


@inner(forceinline=True)
def _row(low: float, high: float, linear: float) -> tuple[float, float, float]:
    """Return the log probability of a class between two cutpoints, its slope and its curvature."""
    # With s the logistic function, s(a) − s(b) = s(a) s(−b) (1 − exp(b − a)).
    above, below = linear - low, high - linear
    odds_above, odds_below = exp(-abs(above)), exp(-abs(below))
    first, second = 1 / (1 + odds_above), 1 / (1 + odds_below)
    factor = -expm1(low - high) * first * second
    term = min(above, 0.0) + min(below, 0.0) + (log(factor) if factor > 1e-307 else -math.inf)
    slope = first * (odds_above if above > 0 else 1.0) - second * (odds_below if below > 0 else 1.0)
    return term, slope, odds_above * first * first + odds_below * second * second


def _evaluate(
    response: Response,
    parameters: np.ndarray,
    predictor: np.ndarray,
    terms: np.ndarray,
    gradient: np.ndarray,
    curvature: np.ndarray,
) -> float:
    total = 0.0
    for start in range(0, len(response.y), BATCH):
        rows = slice(start, min(start + BATCH, len(response.y)))
        y, weights, offset = response.y[rows], response.weights[rows], response.offset[rows]
        # The cutpoints are looked up first, since that would keep the next loop from vectorising.
        low, high, own = scratch(len(y)), scratch(len(y)), predictor[rows]
        for i in range(len(y)):
            k = int(y[i])
            low[i] = parameters[k - 1] if k > 0 else -math.inf
            high[i] = parameters[k] if k < len(parameters) else math.inf
        logs, slopes, bends = scratch(len(y)), scratch(len(y)), scratch(len(y))
        for i in range(len(y)):
            logs[i], slopes[i], bends[i] = _row(low[i], high[i], own[i] + offset[i])
        total += write_weighted(weights, logs, terms[rows])
        if len(gradient):
            write_weighted(weights, slopes, gradient[rows])
            write_weighted(weights, bends, curvature[rows])
    return total


def _refit(
    response: Response, parameters: np.ndarray, predictor: np.ndarray, _: float, work: np.ndarray
) -> float:
    """Take Newton's steps in all the cutpoints, whose curvature is tridiagonal."""
    y, weights, offset, m = response.y, response.weights, response.offset, len(parameters)
    steps, bends, links = work[:m], work[m : 2 * m], work[2 * m : 3 * m]
    for _step in range(200):
        mass = 0.0
        for k in range(3 * m):
            work[k] = 0.0
        for i in range(len(y)):
            k, mass = int(y[i]), mass + weights[i]
            if weights[i]:
                for edge in range(max(k - 1, 0), min(k + 1, m)):
                    side = 1.0 if edge < k else -1.0
                    miss = 1 / (1 + math.exp(side * (predictor[i] + offset[i] - parameters[edge])))
                    steps[edge] -= weights[i] * side * miss
                    bends[edge] += weights[i] * miss * (1 - miss)
            if k < m:
                links[k] += weights[i]
        # A trace of a row keeps the cutpoints of an absent class apart, and finite.
        trace = 1e-13 * mass
        bends[0] += trace
        for k in range(1, m):
            odds = 1 / math.expm1(parameters[k] - parameters[k - 1])
            push = (links[k] + trace) * odds
            steps[k], steps[k - 1] = steps[k] + push, steps[k - 1] - push
            links[k] = link = push * (1 + odds)
            # Thomas's elimination, written so that a stiff link cancels nothing.
            share = link / (bends[k - 1] + link)
            bends[k] += trace + share * bends[k - 1]
            steps[k] += share * steps[k - 1]
        steps[m - 1] /= bends[m - 1]
        # A step is sure to gain if it moves no cutpoint by over 1, and no gap by over a half.
        size = abs(steps[m - 1])
        for k in range(m - 1, 0, -1):
            steps[k - 1] = (steps[k - 1] + links[k] * steps[k]) / (bends[k - 1] + links[k])
            closing = abs(steps[k - 1] - steps[k]) / (parameters[k] - parameters[k - 1])
            size = max(size, abs(steps[k - 1]), 2 * closing)
        if math.isfinite(size):
            for k in range(m):
                parameters[k] += steps[k] / max(size, 1.0)
        if not size > 1e-5:
            break
    return 1.0


def _log_prior(parameters: np.ndarray) -> float:
    total = 0.0
    for k in range(1, len(parameters)):
        gap = parameters[k] - parameters[k - 1]
        total += _gap_shape(len(parameters) - 1) * math.log(gap) - gap / GAP_SCALE
    return total


@dataclass(frozen=True)
class Ordinal(Family):
    """P(y ≤ k) = expit(cutpoints[k] − predictor).

    An intercept would only shift the cutpoints. The engines keep one, and hold the middle cutpoint
    at 0. Results have none.
    """

    #: Those that give the classes their shares, less the middle one.
    usual_cutpoints: tuple[float, ...] = (0.0,)

    name, link = "ordinal", "log odds"
    separable = labelled = ordered = True
    most_curvature = 0.5
    evaluate, log_prior = _evaluate, _log_prior
    refit = _refit

    @property
    def n_classes(self) -> int:  # type: ignore[override]
        """One more than there are cutpoints."""
        return len(self.usual_cutpoints) + 1

    @property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        """The cutpoints."""
        return (Parameter("cutpoints", None, False, self.usual_cutpoints, "cutpoint"),)

    def adapted(self, response: Response, n_classes: int) -> Self:
        """Take note of the classes' shares. Half a row keeps that of an absent class above 0."""
        weights = response.weights
        counts = np.bincount(response.y.astype(np.intp), weights, n_classes)
        counts = np.where(counts > 0, counts, 0.5 * weights[weights > 0].min())
        logits = logit(counts.cumsum()[:-1] / counts.sum())
        middle = logits[np.abs(logits).argmin()]
        return replace(self, usual_cutpoints=tuple((logits - middle).tolist()))

    def mean(self, parameters: Values, predictor: np.ndarray) -> np.ndarray:
        """Return the probabilities, shaped (..., classes, rows)."""
        edges: list[Any] = [-np.inf, *per_row(parameters), np.inf]
        shares = (
            expit(high - predictor) * expit(predictor - low) * -np.expm1(low - high)
            for low, high in pairwise(edges)
        )
        return np.stack(list(shares), axis=-2)

    def random(
        self, rng: np.random.Generator, parameters: Values, predictor: np.ndarray, trials: Any = 1
    ) -> np.ndarray:
        """Count the cutpoints below the predictor plus logistic noise."""
        latent = predictor + rng.logistic(size=predictor.shape)
        return np.asarray(sum(latent > cutpoint for cutpoint in per_row(parameters)), np.int64)

    def information(self, parameters: Values, predictor: np.ndarray) -> np.ndarray:
        """Return (1 − Σ p³) / 3."""
        return (1 - np.sum(self.mean(parameters, predictor) ** 3, axis=-2)) / 3

    def latent_sd(self, parameters: Values) -> float:
        """Return the standard deviation of the logistic distribution."""
        return math.pi / math.sqrt(3)

    def observe(
        self, pm: Any, name: str, parameters: Any, predictor: Any, given: Any, **options: Any
    ) -> Any:
        """Add ``pm.OrderedLogistic``, with a density that keeps its digits in the tails."""

        def dist(predictor: Any, cutpoints: Any, _: Any, size: Any) -> Any:
            return pm.OrderedLogistic.dist(predictor, cutpoints, size=size)

        def logp(y: Any, predictor: Any, cutpoints: Any, weights: Any) -> Any:
            # Infinite edges would spoil the gradient.
            edges = pm.math.concatenate([[-1e30], cutpoints.ravel(), [1e30]])
            density = pm.math.log1mexp(edges[:-1] - edges[1:])[y]
            density -= pm.math.log1pexp(predictor - edges[y + 1])
            return weights * (density - pm.math.log1pexp(edges[y] - predictor))

        inputs = predictor, parameters[0], given.get("sample_weight", 1.0)
        options |= {"signature": "(),(k),()->()", "dtype": "int64", "class_name": "Ordinal"}
        return pm.CustomDist(name, *inputs, dist=dist, logp=logp, **options)
