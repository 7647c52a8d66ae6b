"""The loadings of feature-grouping sparse PCA."""

from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from pymc_epgig.plots.text import label_ticks

if TYPE_CHECKING:
    from pymc_epgig.fgspca import FeatureGroupingSparsePCA


def plot_loadings(fit: "FeatureGroupingSparsePCA", ax: Axes | None = None) -> Axes:
    """Draw the loadings as a heat map: zeros are blank, and tied loadings share a colour.

    Parameters
    ----------
    fit : FeatureGroupingSparsePCA
        A fitted transformer. If it has up to 30 features, the cells also show their values.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Examples
    --------
    >>> from pymc_epgig import FeatureGroupingSparsePCA
    >>> X = np.random.default_rng(0).normal(size=(50, 2)).repeat(3, axis=1)
    >>> ax = plot_loadings(FeatureGroupingSparsePCA(2).fit(X))
    """
    check_is_fitted(fit, "components_")
    ax = ax or plt.subplots(layout="constrained")[1]
    loadings = fit.components_.T
    limit = float(abs(loadings).max()) or 1.0
    image = ax.imshow(
        np.ma.masked_equal(loadings, 0.0),
        cmap="RdBu_r",
        vmin=-limit,
        vmax=limit,
        aspect="auto",
        interpolation="nearest",
    )
    if len(loadings) <= 30:
        for j, k in np.argwhere(loadings):
            value = loadings[j, k]
            ink = "white" if abs(value) > 0.6 * limit else "black"
            # Only an exact zero may look like one.
            text = format(value, ".2f" if abs(value) > 0.005 else ".1g")
            ax.text(k, j, text, ha="center", va="center", color=ink, size=8)
    shares = fit.explained_variance_ratio_
    label_ticks(ax.xaxis, [f"{k}\n{share:.0%}" for k, share in enumerate(shares)], most=15)
    label_ticks(ax.yaxis, fit.names_, most=30)
    ax.set(xlabel="component and its adjusted explained variance", ylabel="feature")
    ax.figure.colorbar(image, ax=ax, label="loading")
    return ax
