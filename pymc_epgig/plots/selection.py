"""The score of each submodel against its size."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

from pymc_epgig.plots.text import add_legend, enlarge_figure, label_ticks
from pymc_epgig.posterior.selection.submodels import Selection


def plot_selection(selection: Selection, ax: Axes | None = None) -> Axes:
    """Draw each size's cross-validated elpd less the full model's, with one standard error.

    Parameters
    ----------
    selection : Selection
        The result of :func:`~pymc_epgig.select`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from pymc_epgig import build_model, sample, select
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> ax = plot_selection(select(sample(build_model(X, y), draws=200), cv=3))
    """
    if not isinstance(selection, Selection):
        raise TypeError(f"selection must be the result of select, not {type(selection).__name__}.")
    curve, new = selection.curve, ax is None
    ax = ax or plt.subplots(layout="constrained")[1]
    entries: dict[str, Any] = {
        "submodel": ax.errorbar(
            curve.index, curve["elpd_diff"], curve["dse"], marker="o", markersize=4, elinewidth=0.8
        ),
        "full model": ax.axhline(0, color="0.4", linestyle="--", linewidth=1),
        f"selected size, {selection.size}": ax.axvline(selection.size, color="C3", linestyle=":"),
    }
    labels = [f"{name}  {size}" for size, name in enumerate(["", *selection.ranking])]
    label_ticks(ax.xaxis, labels, rotation=90, size="small")
    ax.set(
        xlabel=f"size, and the {selection.by} added",
        ylabel="cross-validated elpd, less the full model's",
    )
    add_legend(ax, list(entries.values()), list(entries), loc="lower right")
    if new:
        enlarge_figure(ax, ax.xaxis, 4.2)
    return ax
