"""The path and the graph of a Potts model."""

from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from sklearn.utils.validation import check_is_fitted

from pymc_epgig.plots.text import LITERAL, add_legend
from pymc_epgig.potts.model import PottsModel
from pymc_epgig.potts.path import PottsPath

if TYPE_CHECKING:
    from pymc_epgig.potts import PottsGraph


def plot_potts_path(path: PottsPath, ax: Axes | None = None, *, n_labels: int = 8) -> Axes:
    """Draw the strength of each edge against time, and any cross-validated stopping time.

    Parameters
    ----------
    path : PottsPath
        The result of :func:`~pymc_epgig.potts_path`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    n_labels : int
        How many of the first edges to enter get a colour and a name.

    Examples
    --------
    >>> from pymc_epgig import potts_path
    >>> ax = plot_potts_path(potts_path(np.random.default_rng(0).integers(2, size=(50, 4))))
    """
    ax = ax or plt.subplots(layout="constrained")[1]
    handles: list[Artist] = []
    order, labels, others = np.argsort(path.times), [], []
    times = path.times[order]
    for (first, second), strengths in path.strengths().items():
        if len(handles) < n_labels:
            handles += ax.plot(times, strengths[order], marker="o" if len(times) == 1 else "")
            labels.append(f"{first} – {second}")
        else:
            others.append(np.column_stack([times, strengths[order]]))
    ax.add_collection(LineCollection(others, colors="0.75", linewidths=0.7, zorder=1))
    if path.cv_scores is not None:
        handles.append(ax.axvline(path.best_time, color="black", linestyle=":"))
        labels.append("cross-validated time")
    ax.set(xlabel="time", ylabel="Frobenius norm of the block")
    ax.set_xscale("log" if times[0] > 0 else "linear")
    ax.autoscale_view()
    if handles:
        add_legend(ax, handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def plot_potts_graph(
    fit: "PottsModel | PottsPath | PottsGraph",
    ax: Axes | None = None,
    *,
    max_edges: int | None = None,
) -> Axes:
    """Draw the variables clockwise on a circle, and each edge as wide as it is strong.

    Parameters
    ----------
    fit : PottsModel, PottsGraph or PottsPath
        A model such as ``path[k]``, a fitted estimator, or a cross-validated path.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    max_edges : int, optional
        Draw only this many of the strongest edges.

    Examples
    --------
    >>> from pymc_epgig import potts_path
    >>> ax = plot_potts_graph(potts_path(np.random.default_rng(0).integers(2, size=(50, 4)))[30])
    """
    if isinstance(fit, PottsPath):
        model = fit.best
    elif isinstance(fit, PottsModel):
        model = fit
    else:
        check_is_fitted(fit)
        model = fit.model_
    ax = ax or plt.subplots(layout="constrained")[1]
    p = len(model.names)
    angles = 90 - 360 * np.arange(p) / p
    nodes = np.column_stack([np.cos(np.radians(angles)), np.sin(np.radians(angles))])

    shown = np.argsort(-model.strengths, kind="stable")[:max_edges][::-1]
    shares = model.strengths[shown] / model.strengths.max(initial=0.0)
    # Edges bow towards the centre, so that those between neighbours stand clear of the circle.
    ends, t = nodes[model.pairs[shown]], np.linspace(0, 1, 20)[:, None]
    curves = [(1 - t) ** 2 * a + 0.6 * t * (1 - t) * (a + b) + t**2 * b for a, b in ends]
    colours = plt.get_cmap("Blues")(0.3 + 0.7 * shares)
    ax.add_collection(LineCollection(curves, linewidths=0.4 + 2.6 * shares, colors=colours))

    ax.scatter(nodes[:, 0], nodes[:, 1], s=min(40, 900 / p), color="black", zorder=3)
    for j in range(0, p, -(-p // 120)):
        left = nodes[j, 0] < -1e-9
        ax.annotate(
            str(model.names[j]),
            1.05 * nodes[j],
            rotation=angles[j] + 180 * left,
            rotation_mode="anchor",
            ha="right" if left else "left",
            va="center",
            size=np.clip(600 / p, 6, 10),
            **LITERAL,
        )
    ax.set(xlim=(-1.15, 1.15), ylim=(-1.15, 1.15), aspect="equal")
    ax.set_axis_off()
    return ax
