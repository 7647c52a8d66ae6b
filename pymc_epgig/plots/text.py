"""Users' labels, drawn as they are written."""

from collections.abc import Sequence
from textwrap import fill
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.legend import Legend

#: Text properties that keep matplotlib from reading ``$``, ``^`` or ``\`` as mathematics.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def _wrap(label: Any) -> str:
    """Break a long label into lines, or it would leave the axes no room."""
    text = str(label)
    return fill(text, 36) if len(text) > 36 else text


def label_ticks(axis: Axis, labels: Sequence[Any], most: int = 40, **style: Any) -> None:
    """Label the positions 0, 1, ... of an axis, evenly thinned to at ``most`` so many ticks."""
    shown = range(0, len(labels), -(-len(labels) // most))
    axis.set_ticks(shown, [_wrap(labels[k]) for k in shown], **LITERAL, **style)


def add_legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[Any], **style: Any) -> Legend:
    """Add a legend. A label that starts with an underscore is shown like any other."""
    legend = ax.legend(handles, [" "] * len(handles), **style)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=_wrap(label), **LITERAL)
    return legend
