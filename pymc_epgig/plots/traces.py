"""The traces of the parameters that mixed worst."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from pymc_epgig._checks import check_count
from pymc_epgig.gibbs.convergence import diagnose
from pymc_epgig.gibbs.driver import ESS_PER_CHAIN, RHAT
from pymc_epgig.model.draws import DERIVED
from pymc_epgig.model.spec import is_built, require_tree
from pymc_epgig.plots.text import LITERAL
from pymc_epgig.posterior.draws import SAMPLE_DIMS, Draws, read_variable
from pymc_epgig.posterior.layout import in_order
from pymc_epgig.posterior.own import read_posterior


def plot_traces(
    idata: xr.DataTree,
    ax: Axes | Sequence[Axes] | None = None,
    *,
    n_worst: int = 5,
    var_name: str | Sequence[str] | None = None,
) -> np.ndarray:
    """Draw every chain of the parameters that are furthest from having converged.

    The coefficients and the other parameters, such as ``nu`` and cutpoints, are ranked by the worse
    of two ratios: R-hat - 1 over 0.01, and 100 a chain over the bulk ESS.

    Parameters
    ----------
    idata : xarray.DataTree
        A posterior of a model made by :func:`~pymc_epgig.build_model`, or of your own.
    ax : matplotlib.axes.Axes or a sequence of them, optional
        Where to draw, with a parameter in each. By default, a new figure.
    n_worst : int
        How many parameters a new figure shows.
    var_name : str or sequence of str, optional
        The variables to choose from. One from :func:`~pymc_epgig.shrinkage` brings its scale and
        its sparsity along. By default, all those of a model of your own.

    Returns
    -------
    ndarray of matplotlib.axes.Axes
        With the worst parameter in the first.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from pymc_epgig import build_model, sample
    >>> idata = sample(build_model(*load_diabetes(return_X_y=True)), draws=200, random_seed=1)
    >>> len(plot_traces(idata, n_worst=3))
    3
    """
    names, parts = _read_traces(idata, var_name)
    parts = [part.reshape(*part.shape[:2], -1) for part in parts]
    traces = [trace for part in parts for trace in np.moveaxis(part, -1, 0)]
    rhat, ess = np.concatenate([diagnose(part) for part in parts], axis=1)
    badness = np.fmax((rhat - 1) / (RHAT - 1), ESS_PER_CHAIN * len(parts[0]) / ess)
    count = check_count("n_worst", n_worst) if ax is None else np.size(np.array(ax))
    worst = np.argsort(-badness, kind="stable")[: min(count, np.count_nonzero(badness > 0))]
    if not len(worst):
        raise ValueError(
            "idata has too few draws to judge convergence. Sample at least four in each chain."
        )

    if ax is None:
        size = 7, 0.5 + 1.25 * len(worst)
        ax = plt.subplots(len(worst), sharex=True, figsize=size, layout="constrained")[1]
    axes = np.ravel(np.array(ax))[: len(worst)]
    for panel, k in zip(axes, worst, strict=True):
        panel.plot(
            idata["posterior"].to_dataset()["draw"].to_numpy(),
            traces[k].T,
            linewidth=0.6,
            alpha=0.7,
        )
        panel.set_title(names[k], loc="left", size="medium", **LITERAL)
        panel.set_title(f"R-hat {rhat[k]:.3f}, ESS {ess[k]:,.0f}", loc="right", size="small")
        panel.margins(x=0)
        if names[k].split("[")[0].endswith("_scale") and traces[k].min() > 0:
            panel.set_yscale("log")
    axes[-1].set_xlabel("draw")
    return axes


def _read_traces(idata: xr.DataTree, var_name: Any) -> tuple[list[str], list[np.ndarray]]:
    """Return the name of every entry of the variables to judge, and each variable's draws."""
    require_tree(idata)
    names, parts = [], []
    if var_name is None and is_built(idata):
        idata = in_order(idata)
        draws = Draws.read(idata)
        classes = [f", {c}" for c in draws.spec.labels["class"]] if draws.family.axes else [""]
        names = [f"coef[{name}{label}]" for label in classes for name in draws.names]
        parts = [draws.coef] if names else []
        own = [parameter.name for parameter in draws.family.parameters]
        shared = ["intercept", "global_scale", "sparsity", "random_sd", "random_effect"]
        posterior, chosen = idata["posterior"].to_dataset(), [*own, *shared, *DERIVED]
    else:
        given = [var_name] if isinstance(var_name, str) else list(var_name or ())
        posterior = read_posterior(idata, given)
        chosen = [name + suffix for name in given for suffix in ("", "_scale", "_sparsity")]
    for name in dict.fromkeys(chosen or map(str, posterior.data_vars)):
        if name not in posterior:
            continue
        dims = [str(dim) for dim in posterior[name].dims if dim not in SAMPLE_DIMS]
        parts.append(read_variable(posterior, name, *dims))
        entries = product(*(map(str, posterior[dim].to_numpy()) for dim in dims))
        names += [f"{name}[{', '.join(entry)}]" if entry else name for entry in entries]
    return names, parts
