"""Penalties chosen from the data, by a BIC that also charges for the grouping."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.special import entr

from pymc_epgig.fgspca.fusion import Graph
from pymc_epgig.fgspca.penalty import Penalty
from pymc_epgig.fgspca.solver import ROUGH, Solution, Solver

#: The thresholds that λ₁ may set, as shares of τ.
_THRESHOLDS = (0.0, 0.25, 0.5, 1.0, 2.0)
#: The share of one feature's noise variance that each non-zero loading must explain. With many
#: rows every small cross-loading is significant, and BIC alone would pick a rotation by chance.
_RELEVANCE = 1e-3
#: The most that this may cost a dense component, as a share of the weakest component's signal.
_SIGNAL_SHARE = 0.02
#: How many of the best candidates get the full set of starts.
_FINALISTS = 3


def _grouping_entropy(b: np.ndarray, graph: Graph | None) -> float:
    """Return the information, in nats, that it takes to say which loadings are tied."""
    entropy = len(b) * entr(np.unique(b, return_counts=True)[1] / len(b)).sum()
    if graph is not None and len(graph.head):
        # Groups that follow the graph are described more briefly by the edges between them.
        cut = np.mean(np.repeat(b, np.diff(graph.start)) != b[graph.head])
        if cut < 0.5:
            entropy = min(entropy, len(graph.head) / 2 * (entr(cut) + entr(1 - cut)))
    return entropy


def tune(
    solver: Solver,
    given: dict[str, Any],
    n_components: int,
    n_samples: float,
    starts: Callable[[Penalty], Iterator[np.ndarray]],
    n_starts: int,
    report: Callable[[float], None],
) -> tuple[Penalty, Solution]:
    """Choose the settings of a penalty that are missing from ``given``; return it and its fit.

    The scale comes from the model of K components plus noise of variance σ², in which a unit
    loading of a component of variance s has the standard error σ / √(n s). The misfit is what
    a regression of the features on the scores leaves. ``report`` is told the share of the work
    that has been done since its last call.
    """
    spectrum, graph = solver.spectrum, given["graph"]
    p, floor = spectrum.factor.shape[1], 1e-10 * spectrum.variances[0]
    leading = np.maximum(spectrum.variances[:n_components], floor)
    noise = max(spectrum.variances[n_components:].sum() / max(p - n_components, 1), floor)

    # This ridge gives the first and the last component the same standard error.
    balanced = np.sqrt(leading[0] * leading[-1]) / 2
    lambda3 = given.get("lambda3", np.inf if given["nonnegative"] else balanced)
    ridge = 0.0 if given["nonnegative"] else 2 * lambda3
    error = np.median(np.sqrt(noise * leading / n_samples) / (leading + ridge))
    curvature = ridge + noise * max(1.0, p / n_samples)
    plain = {"tau": 1.0, "lambda1": np.zeros(n_components), "lambda2": 0.0, "lambda3": lambda3}
    start = next(starts(Penalty(**(plain | given))))
    # τ runs from the noise in the loadings up to the largest of them.
    top = 0.7 * np.median(abs(start).max(axis=1))
    widths = np.geomspace(np.clip(2 * error, top / 30, top / 2), top, 7)
    degree = p if graph is None else max(len(graph.head) / p, 1.0)
    fusions = np.geomspace(1 / degree, 2 if graph is None else 8, 6)
    relevance = min(_RELEVANCE, _SIGNAL_SHARE * max(leading[-1] / noise - 1, 0.0) / p)

    def candidate(width: int, threshold: int, fusion: int) -> Penalty:
        tau = given.get("tau", widths[width])
        lambda1 = _THRESHOLDS[threshold] * curvature * tau * (tau if given["truncated"] else 1.0)
        chosen = {"tau": tau, "lambda1": np.full(n_components, lambda1), "lambda3": lambda3}
        return Penalty(**(chosen | {"lambda2": fusions[fusion] * curvature * tau**2} | given))

    def criterion(solution: Solution) -> tuple[int, float]:
        bic = n_samples * spectrum.residual_variance(solution.B) / noise
        for b in solution.B:
            # Grouping by noise alone gains this share of its entropy in fit.
            variance = np.sum((spectrum.factor @ b) ** 2) / max(b @ b, 1e-300)
            share = noise / max(variance - noise, noise)
            # The share of non-zeros tells apart bases of one span, which fit equally well.
            bic += np.log(n_samples) * (np.count_nonzero(np.unique(b)) + np.mean(b != 0))
            bic += relevance * n_samples * np.count_nonzero(b)
            bic += 2 * share * _grouping_entropy(b, graph)
        return solution.n_lost, round(bic, 3)

    scores: dict[tuple[int, ...], tuple[int, float]] = {}

    def score(point: tuple[int, ...]) -> tuple[int, float]:
        if point not in scores:
            scores[point] = criterion(solver.descend(candidate(*point), start, ROUGH))
            report(0.005)
        return scores[point]

    # One setting is varied at a time, until none of them moves.
    axes = {"tau": (0, len(widths)), "lambda2": (2, len(fusions)), "lambda1": (1, len(_THRESHOLDS))}
    searched = [axes[name] for name in axes if name not in given]
    point: tuple[int, ...] = (3, 3, 2)
    last = None
    while point != last:
        last = point
        score(point)
        for axis, size in searched:
            line = [(*point[:axis], k, *point[axis + 1 :]) for k in range(size)]
            point = min([point, *line], key=score)

    fits = []
    for point in sorted(scores, key=score)[:_FINALISTS]:
        penalty = candidate(*point)
        fits.append((penalty, solver.best_of(penalty, starts(penalty), n_starts, criterion)))
        report((1 - 0.005 * len(scores)) / _FINALISTS)
    return min(fits, key=lambda fit: criterion(fit[1]))
