"""The largest effects of a posterior, with their intervals."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from pymc_epgig._checks import check_count
from pymc_epgig.plots.text import add_legend, enlarge_figure, interval_label, label_ticks
from pymc_epgig.posterior.importance import Terms, interval
from pymc_epgig.posterior.sets.inclusion import p_nonzero
from pymc_epgig.posterior.source import Source
from pymc_epgig.posterior.table import em_estimate

#: By default so many ranked effects are shown, and so many unpenalized ones below them.
RANKED, UNPENALIZED = 20, 10


def plot_forest(
    idata: xr.DataTree,
    ax: Axes | None = None,
    *,
    n_top: int | None = None,
    by: Any = "feature",
    em: Any = False,
    var_name: str | Sequence[str] | None = None,
    X: Any = None,
    standardize: bool = True,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
) -> Axes:
    """Draw the means and intervals of the most important effects, and any separate EM fit.

    A model of groupings alone shows its random intercepts, as ``var_name="random_effect"`` does.

    Parameters
    ----------
    idata : xarray.DataTree
        A posterior of a model made by :func:`~pymc_epgig.build_model`, or any with ``var_name``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    n_top : int, optional
        How many features or groups to show. By default the first 20 of the ranking, and on a grey
        band up to 10 unpenalized ones.
    standardize : bool
        Whether to put the features on one scale, rather than in their own units. Groups always are.
    by, em, var_name, X, ci_prob, ci_kind
        As in :func:`~pymc_epgig.summary`, whose first rows these are.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from pymc_epgig import build_model, sample
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> ax = plot_forest(sample(build_model(X, y), draws=200, random_seed=1), em=True)
    """
    source = Source.read(idata, var_name, X)
    if not source.draws.unit.any() and source.draws.spreads is not None:
        dim, name = ("level", "effect") if source.draws.levels else ("grouping", "sd")
        ax = plot_forest(
            idata, ax, n_top=n_top, var_name=f"random_{name}", ci_prob=ci_prob, ci_kind=ci_kind
        )
        ax.set(xlabel=f"random {name}", ylabel=ax.get_ylabel().replace("feature", dim))
        return ax
    draws, terms = source.draws, Terms.of(source.draws, by)
    if not draws.unit.any():
        raise ValueError("idata has no feature that varies, so there is nothing to draw.")
    order = terms.listed(terms.widths.max() > 1 and p_nonzero(source, terms) <= 0.5)
    free, grouped = terms.unpenalized[order], terms.names.name == "group"
    if n_top is None:
        top = order[np.where(free, free.cumsum() <= UNPENALIZED, (~free).cumsum() <= RANKED)]
    else:
        top = order[: check_count("n_top", n_top)]
    classes = () if grouped or draws.coef.ndim < 4 else draws.spec.schema.classes or ()

    def shown(coef: np.ndarray) -> np.ndarray:
        if grouped:
            return terms.sizes(coef)[..., top]
        coef = coef[..., top] * (draws.unit[top] if standardize else 1.0)
        return coef.swapaxes(-1, -2).reshape(*coef.shape[:-2], -1) if classes else coef

    values = np.stack([shown(chain) for chain in draws.coef])
    wide, narrow = interval(values, ci_prob, ci_kind), interval(values, 0.5, ci_kind)
    estimate = em_estimate(em, idata, source)
    # A feature's classes lie side by side at its tick, each in its colour.
    lanes = len(classes) or 1
    rows = np.add.outer(np.arange(len(top)), (np.arange(lanes) - (lanes - 1) / 2) / (lanes + 1))
    rows, colours = rows.ravel(), [f"C{k}" for k in range(lanes)] * len(top)

    new, height = ax is None, 1.5 + 0.11 * (lanes + 1) * min(len(top), 60)
    ax = ax or plt.subplots(figsize=(6.4, height), layout="constrained")[1]
    ax.axvline(0, color="0.6", linewidth=0.8)
    (lower, upper), (first, third) = wide.values(), narrow.values()
    entries: dict[str, Any] = {
        "mean": ax.scatter(values.mean(axis=(0, 1)), rows, 22, "white", ec=colours, zorder=3),
        "50%": ax.hlines(rows, first, third, colours, linewidth=3.5),
        interval_label(wide): ax.hlines(rows, lower, upper, colours, lw=1.2),
    }
    if estimate is not None:
        colour = "k" if classes else "C1"
        entries["separate EM fit"] = ax.scatter(
            shown(estimate), rows, 28, colour, marker="x", zorder=4
        )
    if len(apart := np.flatnonzero(terms.unpenalized[top])):
        entries["unpenalized"] = ax.axhspan(apart[0] - 0.5, apart[-1] + 0.5, color="0.92", zorder=0)
    handles = [*entries.values(), *(Patch(color=f"C{k}") for k in range(len(classes)))]
    style = {"loc": "lower right", "bbox_to_anchor": (1, 1), "frameon": False}
    ncols = 4 if max((len(str(label)) for label in classes), default=0) < 10 else 2
    add_legend(ax, handles, [*entries, *classes], ncols=ncols, **style)

    label_ticks(ax.yaxis, terms.names[top], most=60)
    ax.set(xlabel=_axis_label(source, grouped, standardize), ylim=(len(top) - 0.4, -0.6))
    if len(top) < len(terms.names):
        ax.set_ylabel(f"top {len(top)} of {len(terms.names):,} {terms.names.name}s")
    if new:
        enlarge_figure(ax, ax.yaxis, 5.6)
    return ax


def _axis_label(source: Source, grouped: bool, standardize: bool) -> str:
    if source.foreign and source.rows is None:
        return "norm of the group's coefficients" if grouped else "coefficient"
    family = source.draws.family
    response = "sd of y" if family.scaled and not source.foreign else family.link
    if grouped:
        return f"norm of the group's standardised effects ({response})"
    return f"{response} per sd of the feature" if standardize else "coefficient"
