"""What comes after the fit: how long it takes, and how well ``select`` finds the signals."""

import argparse
import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy.stats import sem

import pymc_epgig as eg
from benchmarks import datasets, simulations
from benchmarks.em_fit import fit_lasso
from benchmarks.tables import medians, print_table
from benchmarks.timing import timed
from benchmarks.workers import in_parallel
from pymc_epgig.posterior.selection.submodels import choose_size

QUIET = {"random_seed": 0, "progressbar": False}


def render(plot: Callable, *args: Any, **options: Any) -> None:
    plot(*args, **options)
    plt.savefig(io.BytesIO(), format="png")
    plt.close("all")


def once(step: Callable, *args: Any, **options: Any) -> tuple[float, Any]:
    return timed(partial(step, *args, **options))


def speed(folder: Path, name: str) -> Iterator[tuple]:
    """Time each step once, first call included, on one thread."""
    X, y, groups = datasets.load(folder, name)
    logistic = name in datasets.LOGISTIC
    model = eg.build_model(X, y, groups=groups, family="logistic" if logistic else "gaussian")
    fit = (eg.EPGIGClassifier if logistic else eg.EPGIGRegressor)(groups=groups).fit(X, y)
    priors = [eg.priors.epgig(q=1, gamma=gamma, beta=0.1, alpha=1) for gamma in (-0.5, 0.5, 1.5)]
    # Loading the compiled sampler would flatter every ratio.
    eg.sample(model, draws=4, tune=1, cores=1, **QUIET)
    sampling, idata = once(eg.sample, model, cores=1, **QUIET)

    def row(label: str, seconds: float, peer: str = "", theirs: float = 0) -> tuple:
        comparison = (f"`{peer}`", theirs, theirs / seconds) if peer else ("", "", "")
        return f"`{label}`", seconds, seconds / sampling, *comparison

    yield "step", "seconds", "over `sample`", "peer", "its seconds", "speed-up"
    seconds, table = once(eg.summary, idata)
    yield row("summary", seconds, "az.summary", once(az.summary, idata, var_names="coef")[0])
    theirs = once(pm.sample_posterior_predictive, idata, model, **QUIET)[0]
    yield row("predict", once(eg.predict, idata, X)[0], "pm.sample_posterior_predictive", theirs)
    selection = eg.select(idata, n_jobs=1, **QUIET)
    yield row("Selection.predict", once(selection.predict, X)[0])
    subjects = {"selection": selection, "path": fit, "cv": fit, "traces": idata}
    subjects |= dict.fromkeys(("density", "penalty", "thresholding"), priors)
    for plot, subject in subjects.items():
        yield row(f"plot_{plot}", once(render, getattr(eg.plots, f"plot_{plot}"), subject)[0])
    shown = {"var_names": "coef", "coords": {"feature": list(table.index[:20])}, "combined": True}
    theirs = once(render, az.plot_forest, idata, **shown)[0]
    yield row("plot_forest", once(render, eg.plots.plot_forest, idata)[0], "az.plot_forest", theirs)
    with TemporaryDirectory() as scratch:
        yield row("to_netcdf", once(idata.to_netcdf, file := f"{scratch}/fit.nc")[0])
        yield row("az.from_netcdf", once(lambda: az.from_netcdf(file).load().close())[0])


def refits(folder: Path, names: list[str], seed: int) -> Iterator[tuple]:
    """Time ``kfold`` and ``select`` against the sampling, all at their defaults."""
    yield "data", "shape", "`sample`, s", "`kfold` over it", "`select` over it", "elpd", "its se"
    for name in names:
        X, y, groups = datasets.load(folder, name)
        model = eg.build_model(X, y, groups=groups, family=datasets.family_of(name))
        options = QUIET | {"random_seed": seed}
        # Loading the kernels is not timed.
        eg.select(eg.sample(model, draws=20, tune=20, **QUIET), cv=2, draws=20, n_jobs=1, **QUIET)
        sampling, idata = once(eg.sample, model, cores=1, **options)
        seconds, score = once(eg.kfold, idata, n_jobs=1, **options)
        ratios = seconds / sampling, once(eg.select, idata, n_jobs=1, **options)[0] / sampling
        yield name, "{:,} × {:,}".format(*X.shape), sampling, *ratios, score.elpd, score.se


def discoveries(seed: int) -> dict[str, tuple[float, float]]:
    """Return each rule's share of the signals, and its share of false discoveries."""
    data = simulations.wide(seed)
    idata = eg.sample(eg.build_model(data.X, data.y), cores=1, **QUIET)
    selection, table = eg.select(idata, n_jobs=1, **QUIET), eg.summary(idata, ci_prob=0.95)
    lasso = fit_lasso(data.X, data.y, scale=False)
    choices = {
        "`select`": selection.features,
        "`select`, `min_gain=inf`": selection.ranking[: choose_size(selection.curve, np.inf)[0]],
        "`p_nonzero` over 0.5": table.index[table["p_nonzero"] > 0.5],
        "95% interval excludes 0": table.index[table["eti95_lb"] * table["eti95_ub"] > 0],
        "`LassoCV`": [f"x{j}" for j in np.flatnonzero(lasso.coef_)],
    }
    signals = {f"x{j}" for j in np.flatnonzero(data.coef)}
    return {
        rule: (len(signals & chosen) / len(signals), len(chosen - signals) / max(len(chosen), 1))
        for rule, chosen in zip(choices, map(set, choices.values()), strict=True)
    }


def recovery(replicates: int) -> Iterator[tuple]:
    runs = list(in_parallel(discoveries, range(replicates)))
    lasso = np.mean([run["`LassoCV`"][1] for run in runs])
    yield "rule", "signals found", "false discovery rate", "over `LassoCV`'s"
    for rule in runs[0]:
        found, false = np.transpose([run[rule] for run in runs])
        rate = f"{false.mean():.1%} ± {sem(false):.1%}"
        yield rule, f"{found.mean():.1%}", rate, f"{false.mean() / lasso:.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "refits", "recovery"])
    parser.add_argument("folder", type=Path, nargs="?", help="the folder of the real data sets")
    parser.add_argument("--data", nargs="+", default=["riboflavin"])
    parser.add_argument("--replicates", type=int, default=10)
    args = parser.parse_args()
    tables = {
        "speed": speed(args.folder, args.data[0]),
        "refits": medians(partial(refits, args.folder, args.data)),
        "recovery": recovery(args.replicates),
    }
    print_table(tables[args.part])
