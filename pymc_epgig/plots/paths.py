"""The coefficient paths of EM, and the surface of scores on which it was tuned."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from sklearn.utils.validation import check_is_fitted

from pymc_epgig.em import PathResult
from pymc_epgig.em.fitting import EPGIGModel
from pymc_epgig.families import get_family
from pymc_epgig.plots.text import BESIDE, add_legend


def plot_path(
    fit: PathResult | EPGIGModel,
    ax: Axes | None = None,
    *,
    n_labels: int = 10,
    standardize: bool = True,
) -> Axes:
    """Draw the MAP coefficients as the strength falls, and any strength that was chosen.

    A feature with a coefficient for each class is drawn as their Euclidean norm.

    Parameters
    ----------
    fit : PathResult, EPGIGRegressor, EPGIGClassifier or EPGIGSurvival
        The result of :func:`~pymc_epgig.em_path`, or a fitted estimator.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    n_labels : int
        How many features get a colour and a name: the largest at the chosen strength, or else
        over the whole path. A feature keeps its colour from one fit to the next, unless a larger
        one has taken it.
    standardize : bool
        Whether to show the coefficients on the scale on which they are penalized.

    Examples
    --------
    >>> from pymc_epgig import em_path
    >>> X = np.random.default_rng(0).standard_normal((50, 200))
    >>> ax = plot_path(em_path(X, 3 * X[:, 7] - X[:, 9]))
    """
    path = fit if isinstance(fit, PathResult) else _fitted(fit, "the result of em_path or ").path_
    by_class = path.coef.ndim == 3
    coef = np.linalg.norm(path.coef, axis=1) if by_class else path.coef
    order, active = np.argsort(path.strengths), np.flatnonzero(coef.any(axis=0))
    strengths, coef = path.strengths[order], coef[np.ix_(order, active)]
    sizes = np.abs(coef) * path.scale[active]
    keys = [sizes.sum(axis=0)]
    if not isinstance(fit, PathResult):
        keys.append(sizes[np.abs(strengths - fit.strength_).argmin()])
    ranked = np.lexsort(keys)[::-1]
    named, others = ranked[:n_labels], ranked[n_labels:]
    coef = coef * path.scale[active] if standardize else coef

    ax = ax or plt.subplots(layout="constrained")[1]
    handles: list[Any] = ax.plot(
        strengths, coef[:, named], marker="o" if len(strengths) == 1 else ""
    )
    for line, colour in zip(handles, _colours(active[named]), strict=True):
        line.set_color(colour)
    labels = [path.feature_names[j] for j in active[named]]
    if len(others):
        curves = [np.column_stack([strengths, coef[:, j]]) for j in others]
        grey = LineCollection(curves, colors="0.75", linewidths=0.7, zorder=1)
        handles.append(ax.add_collection(grey))
        labels.append(f"{len(others):,} more")
    if not isinstance(fit, PathResult):
        handles.append(ax.axvline(fit.strength_, color="black", linestyle=":"))
        labels.append("chosen strength")
    ax.axhline(0, color="0.4", linewidth=0.6)
    label = "standardised coefficient" if standardize else "coefficient"
    ax.set_ylabel(f"norm of the classes' {label}s" if by_class else label)
    _strength_axis(ax, strengths, f"strength, at concavity {path.concavity:g}")
    if handles:
        add_legend(ax, handles, labels, **BESIDE)
    return ax


def plot_cv(fit: EPGIGModel, ax: Axes | None = None) -> Axes:
    """Draw the tuning score against strength, with a curve for each concavity.

    The score is the squared error, the absolute error for Student's t, the log loss, or the
    extended BIC. The chosen pair is marked, and its curve has a band of one standard error.

    Parameters
    ----------
    fit : EPGIGRegressor, EPGIGClassifier or EPGIGSurvival
        Fitted with a search, by cross-validation or by the extended BIC.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Examples
    --------
    >>> from pymc_epgig import EPGIGRegressor
    >>> X = np.random.default_rng(0).standard_normal((50, 200))
    >>> ax = plot_cv(EPGIGRegressor().fit(X[:, 1:], X[:, 0] + 3 * X[:, 7]))
    """
    surface = _fitted(fit).surface_
    if surface is None:
        raise ValueError(
            "fit has no scores, because its strength and concavity were both given. Fit it with "
            "strength='cv', or draw it with plot_path."
        )
    strengths, (row, column) = surface.strengths, surface.chosen
    mean, error = np.ma.masked_invalid(surface.mean), surface.standard_error[row]

    ax = ax or plt.subplots(layout="constrained")[1]
    colours = plt.get_cmap("viridis")(np.linspace(0, 0.85, len(mean)))
    handles = [
        ax.plot(strengths, scores, color=colour, marker="o" if len(strengths) < 10 else "")[0]
        for scores, colour in zip(mean, colours, strict=True)
    ]
    handles += ax.plot(strengths[column], mean[row, column], "*", color="C3", markersize=12)
    band = mean[row] - error, mean[row] + error
    ax.fill_between(strengths, *band, color=colours[row], alpha=0.15, linewidth=0)
    # Overfitted models can score so badly that the rest would look flat.
    best, ceiling = mean.min(), max(mean[:, 0].max(), np.ma.median(mean))
    if mean.max() > 2 * ceiling - best > best:
        ax.set_ylim(
            best - max(0.1 * (ceiling - best), np.nan_to_num(error[column])), 2 * ceiling - best
        )
    family = get_family(fit.path_.family or fit.family)
    error_kind = "squared" if family.quadratic else "absolute"
    loss = f"mean {error_kind} error" if family.scaled else "log loss"
    loss = "partial log loss" if family.censored else loss
    ax.set_ylabel(f"held-out {loss}" if surface.criterion == "cv" else "extended BIC")
    _strength_axis(ax, strengths, "strength")
    labels = [*(f"concavity {c:g}" for c in surface.concavities), "chosen"]
    add_legend(ax, handles, labels, **BESIDE)
    return ax


def _colours(columns: np.ndarray) -> Iterator[str]:
    """Give each column its own place in the colour cycle, or the next that is still free."""
    size, taken = len(plt.rcParams["axes.prop_cycle"]), set[int]()
    for column in columns:
        place = next(k % size for k in count(column) if k % size not in taken)
        taken = taken | {place} if len(taken) + 1 < size else set()
        yield f"C{place}"


def _fitted(fit: Any, other: str = "") -> EPGIGModel:
    if not isinstance(fit, EPGIGModel):
        raise TypeError(
            f"fit must be {other}an EPGIGRegressor, EPGIGClassifier or EPGIGSurvival, "
            f"not {type(fit).__name__}."
        )
    check_is_fitted(fit)
    return fit


def _strength_axis(ax: Axes, strengths: np.ndarray, label: str) -> None:
    """Let the strength fall, and so the model grow, from left to right."""
    ax.set(xscale="log", xlabel=label, xlim=(1.1 * strengths.max(), strengths.min() / 1.1))
