"""Credible sets along the columns."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from pymc_epgig.plots.text import BESIDE, add_legend, enlarge_figure, label_ticks
from pymc_epgig.posterior.importance import Terms
from pymc_epgig.posterior.sets.credible import Search, tabulate
from pymc_epgig.posterior.sets.inclusion import p_nonzero
from pymc_epgig.posterior.source import Source

#: These leave out the cycle's grey, which is for the columns in no set. Further sets are black.
COLOURS = "C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9"


def plot_sets(
    idata: xr.DataTree,
    ax: Axes | None = None,
    *,
    fdr: float = 0.05,
    by: Any = "group",
    var_name: str | Sequence[str] | None = None,
    X: Any = None,
) -> Axes:
    """Draw each feature's ``p_nonzero`` in the order of the columns, and shade the credible sets.

    A set is named by its likeliest member. The features of a group all show the group's value.

    Parameters
    ----------
    idata : xarray.DataTree
        A posterior of a model made by :func:`~pymc_epgig.build_model`, or any with ``var_name``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    fdr, by, var_name, X
        As in :func:`~pymc_epgig.credible_sets`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from pymc_epgig import build_model, sample
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> ax = plot_sets(sample(build_model(X, y), draws=200, random_seed=1))
    """
    source = Source.read(idata, var_name, X)
    terms = Terms.of(source.draws, by)
    table = tabulate(Search.run(source, terms, fdr), None, None)
    heights, names = p_nonzero(source, terms)[terms.codes], source.draws.names.tolist()
    position = {name: k for k, name in enumerate(names)}

    new = ax is None
    ax = ax or plt.subplots(figsize=(8, 3.6), layout="constrained")[1]
    handles, labels, rest = [], [], terms.shrunk.copy()
    for k, row in enumerate(table.itertuples()):
        members = np.sort([position[name] for name in row.features])
        colour = COLOURS[k] if k < len(COLOURS) else "k"
        rest[members] = False
        handle = ax.scatter(members, heights[members], 16, colour, zorder=3)
        runs = np.split(members, np.flatnonzero(np.diff(members) > 1) + 1)
        spans = [(run[0] - 0.5, len(run)) for run in runs]
        ax.broken_barh(spans, (-0.04, 1.08), color=colour, alpha=0.2, linewidth=0.5)
        first, *others = getattr(row, "groups", row.features)
        name = f"{first} or {len(others)} more" if others else first
        label = f"{name} ({row.error:.0%})"
        if k <= len(COLOURS):
            handles.append(handle)
            labels.append(label if k < len(COLOURS) else f"{len(table) - k} more sets")
    handles.append(ax.scatter(np.flatnonzero(rest), heights[rest], 8, "0.6"))

    ax.set(xlim=(-1 - 0.01 * len(names), 1.01 * len(names)), ylim=(-0.04, 1.04), ylabel="p_nonzero")
    label_ticks(ax.xaxis, names, most=25, rotation=90, size="small")
    style = BESIDE | {"fontsize": "small"}
    legend = add_legend(ax, handles, [*labels, "in no set"], title="set (error)", **style)
    if new:
        enlarge_figure(ax, ax.xaxis, 3.2, legend)
    return ax
