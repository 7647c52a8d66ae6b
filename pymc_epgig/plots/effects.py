"""A column's average effects: intervals for its levels, or a curve along its values."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from pymc_epgig.plots.text import (
    BESIDE,
    LITERAL,
    add_legend,
    add_rug,
    enlarge_figure,
    interval_label,
    label_ticks,
    wrap,
)
from pymc_epgig.posterior.marginal.table import effects, name_effect, observed_values

#: A curve passes through about so many values. A table with fewer than the least gets intervals.
POINTS, LEAST_POINTS = 24, 4
#: The most curves that can be told apart.
MOST_CURVES = 10


def plot_effects(
    result: xr.DataTree | pd.DataFrame, column: Any = None, ax: Axes | None = None, **options: Any
) -> Axes:
    """Draw a column's average effects, each against the reference.

    Levels, subgroups and a few values get a mean and an interval each. A numeric column gets a
    curve with a pointwise band, and a colour for each subgroup, class or time.

    Parameters
    ----------
    result : xarray.DataTree or pandas.DataFrame
        A posterior, or a table from :func:`~pymc_epgig.effects`, which is drawn as it is.
    column : str or int
        It goes with a posterior. Unless ``at`` is given, a numeric column's curve covers all but
        the outer 1% of its values at each end, against a round number near their median.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    **options
        The keywords of :func:`~pymc_epgig.effects`, such as ``scale``, ``by`` and ``ci_prob``.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from pymc_epgig import build_model, sample
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> idata = sample(build_model(X, y, smooth=["bmi"]), draws=200, random_seed=1)
    >>> ax = plot_effects(idata, "bmi", reference=25)
    """
    observed = None
    if isinstance(result, pd.DataFrame):
        if isinstance(column, Axes):
            column, ax = None, column
        if column is not None or options:
            raise TypeError(
                "A table from effects is drawn as it is, so plot_effects takes no column or "
                "options with it. Pass those to effects instead."
            )
        if "measure" not in result.attrs or result.attrs["column"] not in result.index.names:
            raise ValueError("result must be a table from effects, or some of its rows.")
        table = result
    elif column is None:
        raise TypeError(
            "plot_effects needs the column whose effect to draw, as in plot_effects(idata, 'age')."
        )
    else:
        if options.get("at") is None:
            observed = observed_values(result, column, options.get("X"))
        if observed is not None:
            options |= _grid(observed, options.get("reference"))
        table = effects(result, column, **options)

    values = table.index.unique(table.attrs["column"])
    if table.attrs["categorical"] or len(values) < LEAST_POINTS:
        return _draw_intervals(table, ax)
    ax = _draw_curves(table, ax)
    if observed is not None:
        add_rug(ax, observed[(values.min() <= observed) & (observed <= values.max())])
    return ax


def _grid(observed: np.ndarray, reference: Any) -> dict[str, Any]:
    """Return the values of a curve and its reference, or a column's own values if they are few."""
    if len(distinct := np.unique(observed)) <= LEAST_POINTS:
        return {"at": distinct} if len(distinct) > 1 else {}
    low, high = np.quantile(observed, [0.01, 0.99])
    if low == high:
        low, high = distinct[[0, -1]]
    if reference is None:
        ticks = np.asarray(MaxNLocator(20, steps=[1, 2, 5, 10]).tick_values(low, high))
        reference = float(f"{ticks[np.abs(ticks - np.median(observed)).argmin()]:.12g}")
    return {"at": np.linspace(low, high, POINTS), "reference": reference}


def _draw_intervals(table: pd.DataFrame, ax: Axes | None) -> Axes:
    column, new = table.attrs["column"], ax is None
    height = 1.2 + 0.3 * min(len(table), 60)
    ax = ax or plt.subplots(figsize=(6, height), layout="constrained")[1]
    rows, (lower, upper) = np.arange(len(table)), _bounds(table)
    ax.scatter(table["mean"], rows, 30, "C0", zorder=3)
    ax.hlines(rows, table[lower], table[upper], "C0", linewidth=1.5)
    ax.axvline(_null(table), color="0.6", linewidth=0.8, zorder=0)

    keys = table.index.to_frame(index=False)
    if "reference" in table:
        keys[column] = [f"{_text(v)} vs {_text(table['reference'].iloc[0])}" for v in keys[column]]
    # What all the rows share goes in the title.
    varying = [name for name in keys if keys[name].nunique() > 1] or [column]
    label_ticks(ax.yaxis, _describe(keys[varying]), most=60)
    if shared := [name for name in keys if name not in varying]:
        ax.set_title(_describe(keys[shared])[0], fontsize="medium", **LITERAL)
    ax.set_ylim(len(table) - 0.4, -0.6)
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    _label_effect(ax, table, "x")
    if new:
        enlarge_figure(ax, ax.yaxis, 4.6)
    return ax


def _draw_curves(table: pd.DataFrame, ax: Axes | None) -> Axes:
    column, reference = table.attrs["column"], table["reference"].iloc[0]
    keys = table.index.to_frame(index=False)
    x, names = keys.pop(column).to_numpy(float), np.array(_describe(keys))
    if len(distinct := list(dict.fromkeys(names))) > MOST_CURVES:
        raise ValueError(
            f"{len(distinct)} curves cannot be told apart. Ask for at most {MOST_CURVES} "
            "subgroups, or draw some rows of the table from effects."
        )
    several, handles = len(distinct) > 1, []
    ax = ax or plt.subplots(figsize=(7 if several else 5, 3.4), layout="constrained")[1]
    for name in distinct:
        # The reference has no row, and its effect is none for certain.
        points = np.append(x[names == name], reference)
        heights = table[["mean", *_bounds(table)]].to_numpy()[names == name]
        order = points.argsort()
        mean, lower, upper = np.vstack([heights, np.full(3, _null(table))])[order].T
        handles += ax.plot(points[order], mean)
        ax.fill_between(points[order], lower, upper, color=handles[-1].get_color(), alpha=0.2, lw=0)
    ax.axhline(_null(table), color="0.6", linewidth=0.8, zorder=0)
    ax.set_xlabel(wrap(f"{column} (against {_text(reference)})"), **LITERAL)
    _label_effect(ax, table, "y")
    if several:
        add_legend(ax, handles, distinct, **BESIDE)
    elif distinct[0]:
        ax.set_title(distinct[0], fontsize="medium", **LITERAL)
    return ax


def _label_effect(ax: Axes, table: pd.DataFrame, which: str) -> None:
    """Name the axis of the effects. That of ratios is logarithmic, so that 2 mirrors a half."""
    label, axis = name_effect(table), ax.xaxis if which == "x" else ax.yaxis
    if table.attrs["scale"] == "ratio":
        ax.set(**{f"{which}scale": "log"})
        low, high = axis.get_view_interval()
        steps = (1, 2, 5) if high < 300 * low else (1,)
        axis.set_major_locator(MaxNLocator(6) if high < 8 * low else LogLocator(subs=steps))
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axis.set_minor_locator(NullLocator())
    separator = ", " if which == "x" else ",\n"
    axis.set_label_text(f"{label}{separator}with {interval_label(_bounds(table))}", **LITERAL)


def _bounds(table: pd.DataFrame) -> list[str]:
    return [name for name in table if name.endswith(("_lb", "_ub"))]


def _null(table: pd.DataFrame) -> float:
    return 1.0 if table.attrs["scale"] == "ratio" else 0.0


def _describe(keys: pd.DataFrame) -> list[str]:
    """Name each row by its labels, as in "sex: F, arm: b vs a"."""
    columns = [[f"{name}: {_text(value)}" for value in keys[name]] for name in keys]
    return [", ".join(column[i] for column in columns) for i in range(len(keys))]


def _text(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)
