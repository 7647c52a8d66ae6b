"""Survival curves of new rows."""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from pymc_epgig._checks import check_count
from pymc_epgig.plots.text import add_legend, interval_label
from pymc_epgig.posterior.draws import SAMPLE_DIMS
from pymc_epgig.posterior.importance import interval


def plot_survival(
    predictions: xr.DataTree | xr.Dataset,
    ax: Axes | None = None,
    *,
    n_rows: int = 5,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
) -> Axes:
    """Draw each row's posterior mean survival, with an interval at each time.

    Parameters
    ----------
    predictions : xarray.DataTree or Dataset
        What :func:`~pymc_epgig.predict` returns for a Cox model, or its group ``predictions``.
        The index of the new rows names the curves.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    n_rows : int
        The most curves. Of more rows, those at evenly spaced quantiles of the risk are drawn.
    ci_prob : float, optional
    ci_kind : {"eti", "hdi"}, optional
        By default, these follow ArviZ's ``rcParams``.

    Examples
    --------
    >>> from pymc_epgig import build_model, predict, sample
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 3))
    >>> times = rng.exponential(np.exp(-X[:, 0]))
    >>> y = np.column_stack([times.clip(max=2), times < 2])
    >>> idata = sample(build_model(X, y, family="cox"), draws=200, random_seed=1)
    >>> ax = plot_survival(predict(idata, X[:3]))
    """
    group = getattr(predictions, "children", {}).get("predictions", predictions)
    if "survival" not in getattr(group, "data_vars", ()) or not set(SAMPLE_DIMS) <= set(group.dims):
        raise TypeError("predictions must be what predict returns for a Cox model.")
    curves, risk = group["survival"], group["linear"].mean(SAMPLE_DIMS).to_numpy()
    if "observation" not in curves.dims:
        curves = curves.expand_dims("observation")
    if risk.size > check_count("n_rows", n_rows):
        ranks = ((np.arange(n_rows) + 0.5) * risk.size / n_rows).astype(np.intp)
        curves = curves.isel(observation=np.argsort(risk)[ranks])
    curves = curves.dropna("time", how="all").sortby("time")
    if curves.sizes["time"] < 2:
        raise ValueError(
            "A curve needs two times within the follow-up. Pass more times to predict."
        )
    curves = curves.transpose("observation", *SAMPLE_DIMS, "time")
    # Each curve ends with its stratum's follow-up. Its mean is NaN there, which hides its band too.
    bands = [interval(values, ci_prob, ci_kind) for values in np.nan_to_num(curves.to_numpy())]
    ax = ax or plt.subplots(layout="constrained")[1]
    times, handles = curves["time"].to_numpy(), []
    for mean, band in zip(curves.to_numpy().mean(axis=(1, 2)), bands, strict=True):
        low, high = (np.where(np.isnan(mean), np.nan, bound) for bound in band.values())
        handles += ax.plot(times, mean)
        ax.fill_between(times, low, high, color=handles[-1].get_color(), alpha=0.2, lw=0)
    ylabel = f"survival, with {interval_label(bands[0])}"
    ax.set(xlabel="time", ylabel=ylabel, xlim=times[[0, -1]], ylim=(0, 1.02))
    add_legend(ax, handles, curves["observation"].to_index().tolist(), loc="best")
    return ax
