"""What comes after the fit: how long it takes, and how well ``select`` finds the signals.

python -m benchmarks.posterior speed FOLDER [NAME]
python -m benchmarks.posterior recovery [REPLICATES]
"""

import io
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import arviz as az
import matplotlib.pyplot as plt
import numpy as np

import pymc_epgig as eg
from benchmarks import datasets, simulations
from pymc_epgig.posterior.selection import choose_size

QUIET = {"random_seed": 0, "progressbar": False}


def render(axes: Any) -> None:
    figure = np.ravel(axes)[0].figure
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


def speed(folder: str, name: str = "riboflavin") -> None:
    """Time each step once, first call included, on one thread."""
    X, y, groups = datasets.load(Path(folder), name)
    logistic = name in datasets.LOGISTIC
    model = eg.build_model(X, y, groups=groups, family="logistic" if logistic else "gaussian")
    fit = (eg.EPGIGClassifier if logistic else eg.EPGIGRegressor)(groups=groups).fit(X, y)
    priors = [eg.priors.epgig(q=1, gamma=gamma, beta=0.1, alpha=1) for gamma in (-0.5, 0.5, 1.5)]
    # Loading the compiled sampler would flatter every ratio.
    eg.sample(model, draws=4, tune=1, cores=1, **QUIET)
    seconds: dict[str, float] = {}
    print(f"| {name} | seconds | over `sample` |\n|---|---|---|")

    def timed(label: str, step: Callable[[], Any]) -> Any:
        start = perf_counter()
        result = step()
        seconds[label] = perf_counter() - start
        ratio = seconds[label] / seconds["sample"]
        print(f"| `{label}` | {seconds[label]:.2f} | {ratio:.3f} |", flush=True)
        return result

    idata = timed("sample", lambda: eg.sample(model, cores=1, **QUIET))
    timed("summary", lambda: eg.summary(idata))
    timed("predict", lambda: eg.predict(idata, X))
    selection = timed("select", lambda: eg.select(idata, n_jobs=1, **QUIET))
    timed("Selection.predict", lambda: selection.predict(X))
    subjects = {"forest": idata, "traces": idata, "selection": selection, "path": fit, "cv": fit}
    subjects |= dict.fromkeys(("density", "penalty", "thresholding"), priors)
    for plot, subject in subjects.items():
        timed(f"plot_{plot}", lambda p=plot, s=subject: render(getattr(eg.plots, f"plot_{p}")(s)))
    with TemporaryDirectory() as scratch:
        timed("to_netcdf", lambda: idata.to_netcdf(f"{scratch}/fit.nc"))
        timed("az.from_netcdf", lambda: az.from_netcdf(f"{scratch}/fit.nc").load().close())
    timed("az.summary", lambda: az.summary(idata, var_names="coef"))
    print(f"\n{selection}", file=sys.stderr)


def recovery(replicates: str = "10") -> None:
    """Count the signals and the false discoveries on the wide simulation."""
    counts: dict[str, list[tuple[int, int]]] = {}
    for seed in range(int(replicates)):
        data = simulations.wide(seed)
        idata = eg.sample(eg.build_model(data.X, data.y), cores=1, **QUIET)
        selection, table = eg.select(idata, n_jobs=1, **QUIET), eg.summary(idata, ci_prob=0.95)
        choices = {
            "`select`": selection.features,
            "`select`, `min_gain=inf`": selection.ranking[
                : choose_size(selection.curve, np.inf)[0]
            ],
            "`p_nonzero` over 0.5": table.index[table["p_nonzero"] > 0.5],
            "95% interval excludes 0": table.index[table["eti95_lb"] * table["eti95_ub"] > 0],
        }
        signals = {f"x{j}" for j in np.flatnonzero(data.coef)}
        for rule, chosen in choices.items():
            counts.setdefault(rule, []).append((len(signals & set(chosen)), len(chosen)))
        print(seed, [rule[-1] for rule in counts.values()], file=sys.stderr, flush=True)
    print("| rule | signals found | false discovery rate |\n|---|---|---|")
    for rule, pairs in counts.items():
        found, chosen = np.transpose(pairs)
        rate = np.mean((chosen - found) / np.maximum(chosen, 1))
        print(f"| {rule} | {found.mean() / len(signals):.1%} | {rate:.1%} |")


if __name__ == "__main__":
    {"speed": speed, "recovery": recovery}[sys.argv[1]](*sys.argv[2:])
