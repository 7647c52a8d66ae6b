"""The path and the graph of a Potts model."""

from collections.abc import Sequence
from textwrap import fill, wrap
from typing import TYPE_CHECKING, Literal

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform
from sklearn.utils.validation import check_is_fitted

from pymc_epgig._checks import check_count
from pymc_epgig.data.input.tables import Label
from pymc_epgig.plots.text import BESIDE, LITERAL, add_legend
from pymc_epgig.potts.model import PottsModel
from pymc_epgig.potts.path import PottsPath

if TYPE_CHECKING:
    from pymc_epgig.potts import PottsGraph

#: More edges than this for each variable hide one another.
_EDGES_PER_NODE = 2
#: The most names that fit around the circle.
_MOST_NAMES = 120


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
        add_legend(ax, handles, labels, **BESIDE)
    return ax


def plot_potts_graph(
    fit: "PottsModel | PottsPath | PottsGraph",
    ax: Axes | None = None,
    *,
    max_edges: int | Literal["auto"] | None = "auto",
    reorder: bool = True,
) -> Axes:
    """Draw the variables on a circle, and each edge as wide and dark as it is strong.

    Parameters
    ----------
    fit : PottsModel, PottsGraph or PottsPath
        A model such as ``path[k]``, a fitted estimator, or a cross-validated path.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure, large enough for the names.
    max_edges : int, "auto" or None
        Draw only this many of the strongest edges: by default twice the number of variables, and
        all if None. A caption says if any are left out.
    reorder : bool
        Put strongly coupled variables side by side, if that halves the crossings of the strongest
        edges and every name fits. Otherwise they run clockwise in the order of the columns.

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
    p, strengths = len(model.names), model.strengths
    if max_edges == "auto":
        max_edges = _EDGES_PER_NODE * p
    elif max_edges is not None:
        max_edges = check_count("max_edges", max_edges, least=0)
    may_grow = ax is None
    ax = ax or plt.subplots(layout="constrained")[1]
    ranked = np.argsort(-strengths, kind="stable")[:max_edges]
    seats = np.arange(p)
    if reorder and p <= _MOST_NAMES:
        leading, clustered = model.pairs[ranked[: _EDGES_PER_NODE * p]], _cluster(model)
        if 2 * _crossings(clustered[leading]) < _crossings(leading):
            seats = clustered
    angles = 90 - 360 * seats / p
    nodes = np.column_stack([np.cos(np.radians(angles)), np.sin(np.radians(angles))])

    shown = ranked[::-1]
    # Edges bow towards the centre, so that those between neighbours stand clear of the circle.
    ends, t = nodes[model.pairs[shown]], np.linspace(0, 1, 20)[:, None]
    curves = [(1 - t) ** 2 * a + 0.6 * t * (1 - t) * (a + b) + t**2 * b for a, b in ends]
    top = strengths.max(initial=0.0)
    lines = LineCollection(
        curves,
        array=strengths[shown],
        cmap=ListedColormap(plt.get_cmap("Blues")(np.linspace(0.3, 1, 256))),
        norm=Normalize(0, top),
        linewidths=0.4 + 3.6 * strengths[shown] / top,
    )
    ax.add_collection(lines)
    if len(shown):
        caption = "Frobenius norm of the block"
        if len(shown) < len(strengths):
            caption += f"\nthe {len(shown):,} strongest of {len(strengths):,} edges"
        ax.figure.colorbar(lines, ax=ax, shrink=0.6, label=caption)

    ax.scatter(nodes[:, 0], nodes[:, 1], s=min(40, 900 / p), color="black", zorder=3)
    _name_nodes(ax, model.names, nodes, angles, may_grow)
    ax.set_axis_off()
    return ax


def _name_nodes(
    ax: Axes, names: Sequence[Label], nodes: np.ndarray, angles: np.ndarray, may_grow: bool
) -> None:
    """Write the names outwards from the circle, and make room for them inside the axes."""
    p, texts, reach = len(names), [], 0.0
    size, most_lines = np.clip(600 / p, 6, 10), max(60 // p, 1)
    for j in range(0, p, -(-p // _MOST_NAMES)):
        left, name, width = nodes[j, 0] < -1e-9, str(names[j]), 24
        while len(wrap(name, width)) > most_lines:
            width += 4
        text = ax.text(
            1.05 * nodes[j, 0],
            1.05 * nodes[j, 1],
            fill(name, width),
            rotation_mode="anchor",
            ha="right" if left else "left",
            va="center",
            size=size,
            **LITERAL,
        )
        reach = max(reach, text.get_window_extent().width)
        text.set_rotation(angles[j] + 180 if left else angles[j])
        texts.append(text)
    if may_grow and isinstance(figure := ax.figure, Figure):
        figure.set_size_inches(figure.get_size_inches() + 2 * reach / figure.dpi)
    # The names may take half of the axes' width. Beyond that their type shrinks.
    share = 2 * reach / min(ax.bbox.size)
    if share > 0.5:
        plt.setp(texts, fontsize=size * 0.5 / share)
    limit = 1.08 / (1 - min(share, 0.5))
    ax.set(xlim=(-limit, limit), ylim=(-limit, limit), aspect="equal")


def _cluster(model: PottsModel) -> np.ndarray:
    """Return each variable's place in an order that keeps strongly coupled ones together."""
    closeness = np.zeros((len(model.names),) * 2)
    closeness[*model.pairs.T] = model.strengths
    distances = closeness.max() - squareform(closeness, checks=False)
    return leaves_list(linkage(distances, "average", optimal_ordering=True)).argsort()


def _crossings(chords: np.ndarray) -> int:
    """Count the crossings among chords, each given by the places of its ends on a circle."""
    low, high = np.sort(chords).T
    return int(np.sum((low[:, None] < low) & (low < high[:, None]) & (high[:, None] < high)))
