"""Compare the modes that find_map and pm.find_MAP reach, in PyMC's own log density.

Run as ``python -m benchmarks.mode``.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pymc as pm

import pymc_epgig as eg
from benchmarks.datasets import FRESH_R_TABLES, R_TABLES, family_of, load
from benchmarks.tables import print_table
from benchmarks.workers import in_parallel
from pymc_epgig.mode import MAXIMISED

#: These would take PyMC's Python backend too long, which spares compiling every model.
LEFT_OUT = ("modeldata::pd_speech", "modeldata::permeability_qsar")
PYTHON = {"mode": "FAST_COMPILE"}


def compare(name: str) -> tuple:
    """Return how much higher find_map ends than pm.find_MAP, from two starts of the latter."""
    X, y, _ = load(Path(), name)
    model = eg.build_model(X, y, family=family_of(name))
    idata = eg.sample(model, draws=300, chains=2, cores=1, random_seed=0, progressbar=False)
    point, logp = eg.find_map(idata), model.compile_logp(jacobian=False, **PYTHON)
    moving = [v for v in model.free_RVs if v.name in MAXIMISED]
    held = {v.name: point[v.name] for v in model.free_RVs if v not in moving}
    means = {v.name: idata.posterior[v.name].mean(["chain", "draw"]).to_numpy() for v in moving}

    def height(point: dict) -> float:
        return float(logp({v.name: point[v.name] for v in model.value_vars}))

    gains = []
    for start in (held, held | means):
        options = {"jitter": False, "progressbar": False, "compile_kwargs": PYTHON}
        with warnings.catch_warnings(action="ignore"):
            end = pm.find_MAP(vars=moving, initvals=start, model=model, maxiter=300, **options)
        gains.append(np.round(height(point) - height(end), 2) + 0.0)
    return name, family_of(name), "{} × {}".format(*X.shape), *gains


def rows(names: list[str]) -> Iterator[tuple]:
    yield "data", "family", "size", "gain over its own start", "gain over the posterior mean's"
    yield from in_parallel(compare, names)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [name for name in R_TABLES | FRESH_R_TABLES if name not in LEFT_OUT]
    parser.add_argument("--sets", nargs="+", default=usual)
    print_table(rows(parser.parse_args().sets))
