"""Users' labels, drawn as they are written."""

from collections.abc import Iterable, Sequence
from textwrap import fill
from typing import Any, cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.legend import Legend

#: Text properties that keep matplotlib from reading ``$``, ``^`` or ``\`` as mathematics.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
#: Legend properties that put it to the right of the axes.
BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}


def wrap(label: Any) -> str:
    """Break a long label into lines, or it would leave the axes no room."""
    text = str(label)
    return fill(text, 36) if len(text) > 36 else text


def interval_label(bounds: Iterable[str]) -> str:
    """Name an interval, such as "89% ETI", given ArviZ's names for its bounds."""
    name = next(iter(bounds)).removesuffix("_lb")
    return f"{name[3:]}% {name[:3].upper()}"


def label_ticks(axis: Axis, labels: Sequence[Any], most: int = 40, **style: Any) -> None:
    """Label the positions 0, 1, ... of an axis, evenly thinned to at ``most`` so many ticks."""
    shown = range(0, len(labels), -(-len(labels) // most))
    axis.set_ticks(shown, [wrap(labels[k]) for k in shown], **LITERAL, **style)


def enlarge_figure(ax: Axes, axis: Axis, across: float, beside: Legend | None = None) -> None:
    """Enlarge a figure for an axis's tick labels, and for any legend ``beside`` the axes.

    The tick labels leave so many inches ``across`` the axis for all else.
    """
    figure, along = cast(Figure, ax.figure), int(axis is ax.yaxis)
    labels = np.array([label.get_window_extent().size for label in axis.get_ticklabels()])
    largest = labels.max(axis=0) / figure.dpi
    width, height = np.array(beside.get_window_extent().size) / figure.dpi if beside else (0.0, 0.0)
    needed = np.full(2, max(across, height + 0.5) + largest[1 - along])
    needed[along] = 1.5 + 1.2 * len(labels) * largest[along] + width
    figure.set_size_inches(*np.maximum(figure.get_size_inches(), needed))


def add_legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[Any], **style: Any) -> Legend:
    """Add a legend. A label that starts with an underscore is shown like any other."""
    legend = ax.legend(handles, [" "] * len(handles), **style)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=wrap(label), **LITERAL)
    return legend


def add_rug(ax: Axes, values: np.ndarray, most: int = 200) -> None:
    """Mark some values along the foot of the axes: if they are many, evenly spaced ranks."""
    marks = np.sort(values)[np.linspace(0, len(values) - 1, min(most, len(values))).astype(int)]
    style: dict[str, Any] = {"color": "0.3", "alpha": 0.4, "markersize": 5, "scaley": False}
    ax.plot(marks, np.full(len(marks), 0.025), "|", transform=ax.get_xaxis_transform(), **style)
