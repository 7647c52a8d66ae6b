"""The largest effects of a posterior, with their intervals."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from pymc_epgig._checks import check_count
from pymc_epgig.plots.text import add_legend, label_ticks
from pymc_epgig.posterior.draws import Draws
from pymc_epgig.posterior.effects import Terms, interval, map_estimate


def plot_forest(
    idata: xr.DataTree,
    ax: Axes | None = None,
    *,
    n_top: int = 20,
    by: str = "feature",
    em: Any = False,
    standardize: bool = True,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
) -> Axes:
    """Draw the means and intervals of the most important effects, and any separate EM fit.

    Parameters
    ----------
    idata : xarray.DataTree
        A posterior of a model made by :func:`~pymc_epgig.build_model`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    n_top : int
        How many effects to show.
    standardize : bool
        Whether to put the features on one scale, rather than in their own units. Groups always are.
    by, em, ci_prob, ci_kind
        As in :func:`~pymc_epgig.summary`, whose first rows these are.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from pymc_epgig import build_model, sample
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> ax = plot_forest(sample(build_model(X, y), draws=200, random_seed=1), em=True)
    """
    draws = Draws.read(idata)
    terms = Terms.of(draws, by)
    top = terms.ranking[: check_count("n_top", n_top)]
    if not draws.unit.any():
        raise ValueError("idata has no feature that varies, so there is nothing to draw.")

    def shown(coef: np.ndarray) -> np.ndarray:
        if by == "group":
            return terms.sizes(coef)[..., top]
        return coef[..., top] * (draws.unit[top] if standardize else 1.0)

    values, rows = np.stack([shown(chain) for chain in draws.coef]), np.arange(len(top))
    wide, narrow = interval(values, ci_prob, ci_kind), interval(values, 0.5, ci_kind)
    estimate = None if em is False or em is None else shown(map_estimate(em, idata, draws))

    ax = ax or plt.subplots(figsize=(6.4, 1.5 + 0.22 * min(len(top), 60)), layout="constrained")[1]
    ax.axvline(0, color="0.6", linewidth=0.8)
    (name, lower), (_, upper) = wide.items()
    first, third = narrow.values()
    entries: dict[str, Any] = {
        "mean": ax.scatter(values.mean(axis=(0, 1)), rows, 22, "white", ec="C0", zorder=3),
        "50%": ax.hlines(rows, first, third, color="C0", linewidth=3.5),
        f"{name[3:-3]}% {name[:3].upper()}": ax.hlines(rows, lower, upper, color="C0", lw=1.2),
    }
    if estimate is not None:
        entries["separate EM fit"] = ax.scatter(estimate, rows, 28, "C1", marker="x", zorder=4)
    label_ticks(ax.yaxis, terms.names[top], most=60)
    link = draws.family.link
    response = "sd of y" if draws.family.scaled else link
    label = f"{response} per sd of the feature" if standardize else "coefficient"
    if by == "group":
        label = f"norm of the group's standardised effects ({response})"
    ax.set(xlabel=label, ylim=(len(top) - 0.4, -0.6))
    if len(top) < len(terms.names):
        ax.set_ylabel(f"top {len(top)} of {len(terms.names):,} {by}s")
    style = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 4, "frameon": False}
    add_legend(ax, list(entries.values()), list(entries), **style)
    return ax
