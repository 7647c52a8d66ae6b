"""Checks of a Cox model: hazard ratios over time, the Brier score and the calibration."""

import math
from collections.abc import Iterable
from itertools import islice
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from scipy.special import ndtri

from pymc_epgig._checks import check_count, check_number
from pymc_epgig.data.input.tables import listing
from pymc_epgig.plots.text import LITERAL, add_legend, wrap
from pymc_epgig.posterior.hazards.proportional import Course, find_courses, find_terms, trend_tests
from pymc_epgig.posterior.hazards.schoenfeld import Schoenfeld
from pymc_epgig.posterior.hazards.scores import SurvivalScores, find_time
from pymc_epgig.posterior.importance import read_probability
from pymc_epgig.posterior.references import find_column

#: Where along the clock a curve is drawn.
POINTS = np.linspace(0, 1, 100)
#: The panels in a row, and the most residuals in one.
ACROSS, MOST_RESIDUALS = 3, 500


def plot_hazards(
    idata: xr.DataTree,
    ax: Any = None,
    *,
    columns: Any = None,
    n_top: int = 6,
    transform: str = "km",
    ci_prob: float | None = None,
) -> np.ndarray:
    """Draw log hazard ratios against time. If hazards are proportional, they are flat.

    A panel has a feature's scaled Schoenfeld residuals, their smooth with a pointwise band, and
    the constant that the model fitted, dashed. The smooth is not shrunk, so it may lie beside that
    line: read its shape. The title has the column's p-value from :func:`~pymc_epgig.check_hazards`.

    Parameters
    ----------
    idata : xarray.DataTree
        A posterior of a Cox model, with its training data.
    ax : matplotlib.axes.Axes or array of them, optional
        One for each panel. By default, a new figure.
    columns : sequence, optional
        Which to draw: rows of that function's table, or positions in X. A categorical column has a
        panel for each level against the first.
    n_top : int
        Without ``columns``, so many panels are drawn, for the least p-values.
    transform : {"km", "log", "identity"}
        The scale of time, as in that function.
    ci_prob : float, optional
        By default, it follows ArviZ's ``rcParams``.

    Returns
    -------
    ndarray of matplotlib.axes.Axes

    Examples
    --------
    >>> from pymc_epgig import build_model, sample
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 3))
    >>> times = rng.weibull(np.exp(X[:, 0] / 2))
    >>> y = np.column_stack([times.clip(max=2), times < 2])
    >>> axes = plot_hazards(sample(build_model(X, y, family="cox"), draws=200, random_seed=1))
    """
    n_top, ci_prob = check_count("n_top", n_top), read_probability(ci_prob)
    fit = Schoenfeld.read(idata, transform, "plot_hazards")
    terms = _choose_terms(fit, columns)
    p_values = trend_tests(fit, terms)["p_value"]
    if columns is None:
        p_values = p_values.dropna().sort_values(kind="stable")
    elif untested := p_values.index[p_values.isna()].tolist():
        raise ValueError(
            f"columns has {listing(untested)}, which varies in too few risk sets to be "
            "tested. Remove it from columns."
        )
    each = ((c, p) for name, p in p_values.items() for c in find_courses(fit, terms[name], POINTS))
    if not (courses := list(islice(each, n_top if columns is None else None))):
        raise ValueError("There is no column to draw. Name some that vary among the rows at risk.")
    axes = _panels(len(courses)) if ax is None else np.ravel(ax)
    if len(axes) != len(courses):
        raise ValueError(f"ax must hold {len(courses)} Axes, one for each panel, not {len(axes)}.")
    for panel, (course, p_value) in zip(axes, courses, strict=True):
        _draw_course(panel, fit, course, ci_prob)
        result = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
        panel.set_title(f"{wrap(course.name)}\n{result}", fontsize="medium", **LITERAL)
        if ax is not None or panel.get_subplotspec().is_first_col():
            panel.set_ylabel(f"log hazard ratio,\nwith {100 * ci_prob:g}% band")
    return axes


def _choose_terms(fit: Schoenfeld, columns: Any) -> dict[str, np.ndarray]:
    terms, schema = find_terms(fit), fit.draws.spec.schema
    if columns is None:
        return terms
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        columns = [columns]
    names = [
        key if key in terms else schema.column_name(find_column(schema, key, "columns"))
        for key in columns
    ]
    return {name: terms.get(name, np.empty(0, dtype=np.intp)) for name in names}


def _panels(count: int) -> np.ndarray:
    down = math.ceil(count / ACROSS)
    across = math.ceil(count / down)
    figure = plt.figure(figsize=(0.6 + 3.2 * across, 2.9 * down), layout="constrained")
    return np.array([figure.add_subplot(down, across, k + 1) for k in range(count)])


def _draw_course(ax: Axes, fit: Schoenfeld, course: Course, ci_prob: float) -> None:
    clock, times = fit.clock[fit.places], fit.events.times[fit.places]
    order = np.argsort(times)
    shown = order[:: -(-len(order) // MOST_RESIDUALS)]
    low, high = course.mean + np.outer([-1, 1], ndtri(0.5 + ci_prob / 2) * course.sd)
    ax.plot(POINTS, course.mean)
    ax.fill_between(POINTS, low, high, alpha=0.25, lw=0)
    ax.axhline(course.fitted, color="C3", linestyle="--", linewidth=1)
    ax.axhline(0, color="0.6", linewidth=0.8, zorder=0)
    ax.plot(clock[shown], course.residuals[shown], ".", color="0.65", markersize=3, zorder=0)
    # A few far residuals would flatten the curve.
    inside = [*np.quantile(course.residuals, [0.05, 0.95]), *low, *high, course.fitted]
    margin = 0.05 * np.ptp(inside)
    ax.set(xlabel="time", ylim=(min(inside) - margin, max(inside) + margin))
    ticks = np.interp(np.linspace(0.05, 0.95, 5), clock[order], times[order])
    decimals = -math.floor(math.log10(np.diff(ticks).min() or np.ptp(times)))
    ticks = np.unique(ticks.round(decimals).clip(times.min(), times.max()))
    ax.set_xticks(np.interp(ticks, times[order], clock[order]), [f"{tick:g}" for tick in ticks])


def plot_brier(scores: SurvivalScores, ax: Axes | None = None) -> Axes:
    """Draw the held-out Brier score against time, beside that of one curve for everyone.

    Parameters
    ----------
    scores : SurvivalScores
        The result of :func:`~pymc_epgig.survival_scores`, whose ``ci_prob`` is the band's.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Examples
    --------
    >>> from pymc_epgig import build_model, kfold, sample, survival_scores
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 3))
    >>> y = np.column_stack([rng.exponential(np.exp(-X[:, 0])), np.ones(100)])
    >>> idata = sample(build_model(X, y, family="cox"), draws=200, random_seed=1)
    >>> ax = plot_brier(survival_scores(idata, kfold(idata, cv=3, draws=200)))
    """
    table = _scored(scores)
    ax = ax or plt.subplots(layout="constrained")[1]
    margin = ndtri(0.5 + scores.ci_prob / 2) * table["se"]
    marker = "o" if len(table) < 10 else ""
    (model,) = ax.plot(table["brier"], marker=marker)
    bounds = table["brier"] - margin, table["brier"] + margin
    ax.fill_between(table.index, *bounds, color=model.get_color(), alpha=0.2, lw=0)
    (reference,) = ax.plot(table["reference"], color="0.4", linestyle="--", marker=marker)
    ax.set(xlabel="time", ylabel=f"held-out Brier score, with {100 * scores.ci_prob:g}% band")
    ax.set_ylim(bottom=0)
    add_legend(ax, [model, reference], ["model", "Kaplan-Meier, for everyone"], loc="best")
    return ax


def plot_calibration(scores: SurvivalScores, ax: Axes | None = None, *, times: Any = None) -> Axes:
    """Draw the observed risk against the held-out prediction, for groups of rising risk.

    Parameters
    ----------
    scores : SurvivalScores
        The result of :func:`~pymc_epgig.survival_scores`, whose ``ci_prob`` is the bars'.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    times : float or sequence of float, optional
        By when the event happens: some of the scores' times. By default, the middle one.

    Examples
    --------
    >>> from pymc_epgig import build_model, kfold, sample, survival_scores
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 3))
    >>> y = np.column_stack([rng.exponential(np.exp(-X[:, 0])), np.ones(100)])
    >>> idata = sample(build_model(X, y, family="cox"), draws=200, random_seed=1)
    >>> scores = survival_scores(idata, kfold(idata, cv=3, draws=200, times=[0.5, 1]))
    >>> ax = plot_calibration(scores, times=1)
    """
    scored, known = _scored(scores).index, scores.brier.index
    times = np.ravel(scored[len(scored) // 2] if times is None else times).tolist()
    times = [known[find_time(known, check_number("times", time), "times")] for time in times]
    if late := [time for time in times if time not in scored]:
        raise ValueError(
            f"times has {late[0]:g}, when no subject with a curve is followed. "
            "Choose an earlier time."
        )
    ax = ax or plt.subplots(figsize=(4.8, 4.8), layout="constrained")[1]
    handles = []
    for time in times:
        groups = scores.calibration.loc[time]
        bars = (groups[["lower", "upper"]].T - groups["observed"]).abs()
        style: dict[str, Any] = {"marker": "o", "markersize": 4, "elinewidth": 0.8}
        handles.append(ax.errorbar(groups["predicted"], groups["observed"], bars, **style))
    ax.axline((0, 0), slope=1, color="0.4", linestyle="--", linewidth=1)
    limits = 0, min(max(ax.get_xlim()[1], ax.get_ylim()[1]), 1.02)
    ylabel = f"observed risk, with {100 * scores.ci_prob:g}% interval"
    ax.set(xlabel="held-out predicted risk", ylabel=ylabel, xlim=limits, ylim=limits, aspect=1)
    ax.legend(handles, [f"by time {time:g}" for time in times], loc="upper left")
    return ax


def _scored(scores: SurvivalScores) -> Any:
    """Return the Brier scores at the times that have one."""
    if not isinstance(scores, SurvivalScores):
        name = type(scores).__name__
        raise TypeError(f"scores must be the result of survival_scores, not {name}.")
    if (table := scores.brier.dropna(subset="brier")).empty:
        raise ValueError(
            "scores has no time with both held-out curves and subjects at risk. Pass earlier times "
            "to kfold. Matched sets have no curves, and only a concordance."
        )
    return table
