"""The smallest bulk ESS per CPU second of `sample` and of its peers, and how its cost grows."""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import nutpie
import pymc as pm
import xarray as xr

import pymc_epgig as eg
from benchmarks import datasets
from benchmarks.nuts import CHAINS, Nutpie, draws_of, speed
from benchmarks.simulations import Simulation, rare, simulate, strong_ordinal, tall, wide
from benchmarks.tables import medians, print_table
from benchmarks.timing import timed
from pymc_epgig.gibbs.starts import start_chains
from pymc_epgig.hierarchy.built import gibbs_target

HERE = Path(__file__).parent
#: Nothing was tuned on these seeds.
SEEDS = 11, 12, 13
PROBLEMS: dict[str, Callable[..., Simulation]] = {
    "tall": tall,
    "wide": wide,
    "student_t-wide": partial(wide, family="student_t"),
    "logistic-rare": rare,
    "ordinal-strong": strong_ordinal,
} | {
    f"{family}-{shape.__name__}": partial(shape, family=family)
    for family in ("logistic", "poisson", "negative_binomial", "ordinal", "multinomial", "cox")
    for shape in (tall, wide)
}


def build(name: str, seed: int) -> pm.Model:
    data, family = PROBLEMS[name](seed=seed), name.rpartition("-")[0] or "gaussian"
    return eg.build_model(data.X, data.y, family=family)


def stack(idata: xr.DataTree) -> np.ndarray:
    # Not every form of the model has the derived quantities.
    names = {"coef", "intercept", "sigma", "nu", "alpha", "cutpoints", "global_scale", "sparsity"}
    names |= {"random_sd", "random_effect"}
    return draws_of(idata, sorted(names & set(idata["posterior"].data_vars)))


def run_gibbs(model: pm.Model, draws: int, seed: int) -> tuple[float, xr.DataTree]:
    eg.sample(model, draws=5, tune=50, chains=1, progressbar=False)
    options = {"chains": CHAINS, "cores": 1, "thin": 1, "log_likelihood": False}
    return timed(
        partial(eg.sample, model, draws=draws, random_seed=seed, progressbar=False, **options)
    )


def against_nutpie(names: list[str], draws: int) -> Iterator[tuple]:
    header = "problem", "our ESS/s", "nutpie's", "its least ESS", "its adaptation"
    yield *header, "our speed-up", "least", "most"
    for name in names:
        rows, peer = [], Nutpie(draws, stack)
        for seed in SEEDS:
            seconds, idata = run_gibbs(model := build(name, seed), draws, seed)
            ours = speed(seconds, stack(idata)).per_second
            theirs = peer.speed(nutpie.compile_pymc_model(model), seed)
            rows.append((ours, *theirs, ours / theirs.per_second))
        *middle, ratios = zip(*rows, strict=True)
        yield name, *map(median, middle), f"`{peer.adaptation}`", *np.quantile(ratios, [0.5, 0, 1])


def against_bglr(rscript: str, folder: Path, draws: int) -> Iterator[tuple]:
    """Compare with BayesB on ``wheat``, by the coefficients and the noise, which both have."""
    X, y, _ = datasets.load(folder, "wheat")

    def rows(seed: int) -> Iterator[tuple]:
        seconds, idata = run_gibbs(eg.build_model(X, y), draws, seed)
        ours = speed(seconds, np.dstack([idata["posterior"][name] for name in ("coef", "sigma")]))
        with tempfile.TemporaryDirectory() as scratch:
            X.copy().assign(y=y).to_csv(Path(scratch, "data.csv"), index=False)
            arguments = map(str, (CHAINS, draws, seed))
            subprocess.run([rscript, HERE / "mcmc_bglr.R", *arguments], cwd=scratch, check=True)
            seconds, *values = np.fromfile(Path(scratch, "result"))
        theirs = speed(seconds, np.reshape(values, (CHAINS, -1, draws)).mT)
        yield "wheat", ours[0], *theirs, ours[0] / theirs[0]

    yield "data", "our ESS/s", "BayesB's", "its least ESS", "our speed-up"
    yield from medians(rows)


def gradient(data: Simulation) -> np.ndarray:
    return (data.y - data.X @ data.coef) @ data.X


def scaling() -> Iterator[tuple]:
    yield "n", "p", "ms a sweep", "over a NumPy gradient", "X, MB", "peak of a chain, MB"
    for n, p in (100, 2000), (100, 20_000), (2000, 100), (200_000, 100):
        data, rng = simulate(n, p), np.random.default_rng(0)
        target = gibbs_target(eg.build_model(data.X, data.y), alone=True)
        tracemalloc.start()
        [sampler], row = start_chains(target, [rng]), np.empty((1, target.row_length))
        sampler.advance(target.design, row, 100, tune=True)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        seconds = timed(partial(sampler.advance, target.design, row, 100), 1.0)[0]
        cost = seconds / 100 / sampler.tuning.schedule.sweeps
        peer = timed(partial(gradient, data), 1.0)[0]
        yield n, p, 1000 * cost, cost / peer, data.X.nbytes / 1e6, peak / 1e6


def cores() -> Iterator[tuple]:
    """Time four chains by the clock, on one core and on two."""

    def rows(k: int) -> Iterator[tuple]:
        for name in "tall", "wide", "logistic-tall", "logistic-wide", "multinomial-tall":
            run = partial(eg.sample, build(name, SEEDS[k]), random_seed=k, progressbar=False)
            run(draws=5, tune=50)
            one, two = (timed(partial(run, cores=c), clock=time.perf_counter)[0] for c in (1, 2))
            yield name, one, two, two / one

    yield "problem", "seconds on one core", "on two", "ratio"
    yield from medians(rows)


def first_call() -> Iterator[tuple]:
    """Time each job by the clock in a new process, with empty caches and then with full ones."""
    start = "import pymc_epgig as eg; from sklearn.datasets import load_diabetes; "
    start += "X, y = load_diabetes(return_X_y=True); "
    jobs = {
        "`pm.sample` with nutpie": "import pymc as pm; "
        "pm.sample(model=eg.build_model(X, y), nuts_sampler='nutpie', progressbar=False)",
        "`sample`": "eg.sample(eg.build_model(X, y), progressbar=False)",
        "`EPGIGRegressor`": "eg.EPGIGRegressor(progressbar=False).fit(X, y)",
    }
    times = []
    for job in jobs.values():
        with tempfile.TemporaryDirectory() as cache:
            caches = {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
            command = [sys.executable, "-c", start + job]
            run = partial(subprocess.check_output, command, env=os.environ | caches)
            times.append([timed(run, clock=time.perf_counter)[0] for _ in range(2)])
    yield "job", "empty caches, s", "over nutpie's", "full caches, s", "over nutpie's"
    for name, (first, later) in zip(jobs, times, strict=True):
        yield name, first, first / times[0][0], later, later / times[0][1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = "nutpie", "bglr", "scaling", "cores", "first-call"
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path, nargs="?", help="the folder of the real data sets")
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--draws", type=int, default=3000, help="in each chain")
    parser.add_argument("--peer", help="an Rscript with BGLR")
    options = parser.parse_args()
    logging.getLogger("pymc").setLevel(logging.ERROR)
    tables = {
        "nutpie": against_nutpie(options.problems, options.draws),
        "bglr": against_bglr(options.peer, options.folder, options.draws),
        "scaling": scaling(),
        "cores": cores(),
        "first-call": first_call(),
    }
    print_table(tables[options.part])


if __name__ == "__main__":
    main()
