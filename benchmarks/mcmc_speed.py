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
from itertools import chain
from pathlib import Path

import numpy as np
import nutpie
import pymc as pm
import xarray as xr

import pymc_epgig as eg
from benchmarks.em_peers import best_time
from benchmarks.parametrisations import FORMS, rebuild
from benchmarks.simulations import Simulation, rare, simulate, tall, wide
from benchmarks.tables import print_table
from pymc_epgig.gibbs.convergence import diagnose
from pymc_epgig.gibbs.starts import start_chains
from pymc_epgig.hierarchy.built import gibbs_target

CHAINS, DRAWS, SHAPES = 2, 1000, ("tall", "wide")
PROBLEMS: dict[str, Callable[..., Simulation]] = {
    "tall": tall,
    "wide": wide,
    "grouped": partial(simulate, 150, 500, signals=3, group_size=5),
    "student_t wide": partial(wide, family="student_t"),
    "logistic rare": rare,
} | {
    f"{family} {shape.__name__}": partial(shape, family=family)
    for family in ("logistic", "poisson", "negative_binomial", "ordinal", "multinomial", "cox")
    for shape in (tall, wide)
}


def build(name: str, **options: object) -> pm.Model:
    # Nothing was tuned on this seed.
    data, family = PROBLEMS[name](seed=11), name.rpartition(" ")[0] or "gaussian"
    return eg.build_model(data.X, data.y, family=family, groups=data.groups, **options)


def stack(idata: xr.DataTree) -> np.ndarray:
    # Not every form of the model has the derived quantities.
    names = {"coef", "intercept", "sigma", "nu", "alpha", "cutpoints", "global_scale", "sparsity"}
    names |= {"random_sd", "random_effect"}
    names &= set(idata["posterior"].data_vars)
    parts = (idata["posterior"][name].to_numpy() for name in names)
    return np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], axis=-1)


#: A sampler's name, its draws, its CPU seconds and its divergences.
type Run = tuple[str, np.ndarray, float, object]


def compare(names: list[str], peers: Callable[..., Iterator[Run]], **options: object) -> Iterator:
    yield "problem", "sampler", "CPU s", "worst R-hat", "divergences", "ESS/s", "our speed-up"
    for name in names:
        model, speeds = build(name, **options), []
        for sampler, draws, seconds, diverging in chain([run_gibbs(model)], peers(name, model)):
            rhat, ess = diagnose(draws)
            speeds.append(np.nanmin(ess) / seconds)
            row = name, sampler, seconds, f"{np.nanmax(rhat):.3f}", diverging
            yield *row, speeds[-1], speeds[0] / speeds[-1]


def run_gibbs(model: pm.Model) -> Run:
    eg.sample(model, draws=5, tune=50, chains=1, progressbar=False)
    began = time.process_time()
    idata = eg.sample(model, draws=DRAWS, chains=CHAINS, cores=1, random_seed=1, progressbar=False)
    return "`sample`", stack(idata), time.process_time() - began, ""


def run_nutpie(name: str, model: pm.Model) -> Iterator[Run]:
    target = gibbs_target(model, alone=True)
    # The other forms are far slower already here, and take hours on wide data.
    for form in "builder", *(FORMS if name == "tall" else ()):
        peer = model if form == "builder" else rebuild(target.model, FORMS[form])
        compiled, began = nutpie.compile_pymc_model(peer), time.process_time()
        idata = nutpie.sample(
            compiled, draws=DRAWS, chains=CHAINS, cores=1, seed=1, progress_bar=False
        )
        seconds, diverging = time.process_time() - began, idata["sample_stats"]["diverging"]
        yield f"nutpie, {form}", stack(idata), seconds, diverging.sum().item()


def run_bayes_bridge(python: str, name: str, model: pm.Model) -> Iterator[Run]:
    problem = gibbs_target(model, alone=True).model.problem
    with tempfile.TemporaryDirectory() as folder:
        job, result = Path(folder, "job.npz"), Path(folder, "result.npz")
        data = {"X": problem.X, "y": problem.y, "logistic": problem.family.labelled}
        np.savez(job, **data, chains=CHAINS, draws=DRAWS, tune=200)
        script = Path(__file__).with_name("bayes_bridge.py")
        subprocess.run([python, script, job, result], check=True)
        with np.load(result) as peer:
            yield "bayes-bridge", peer["draws"], peer["seconds"].item(), ""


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
        peak, began = tracemalloc.get_traced_memory()[1], time.process_time()
        tracemalloc.stop()
        sampler.advance(target.design, row, 100)
        cost = (time.process_time() - began) / 100 / sampler.tuning.sweeps
        peer = best_time(partial(gradient, data))[0]
        yield n, p, 1000 * cost, cost / peer, data.X.nbytes / 1e6, peak / 1e6


def first_call() -> Iterator[tuple]:
    script = (
        "import pymc as pm, pymc_epgig as eg; from sklearn.datasets import load_diabetes; "
        "{}.sample(model=eg.build_model(*load_diabetes(return_X_y=True)), progressbar=False)"
    )
    times = []
    for module in "eg", "pm":
        with tempfile.TemporaryDirectory() as cache:
            caches = {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
            command = [sys.executable, "-c", script.format(module)]
            run = partial(subprocess.check_output, command, env=os.environ | caches)
            times.append([best_time(run, 1e-9)[0] for _ in range(2)])
    yield "caches", "`sample`, s", "`pm.sample` with nutpie, s", "our speed-up"
    for name, ours, theirs in zip(("empty", "warm"), *times, strict=True):
        yield name, ours, theirs, theirs / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["nutpie", "bayes-bridge", "scaling", "first-call"])
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--python", help="an interpreter that has bayes-bridge")
    options = parser.parse_args()
    logging.getLogger("pymc").setLevel(logging.ERROR)
    tables = {
        "nutpie": compare(options.problems, run_nutpie),
        "bayes-bridge": compare(
            [name for name in options.problems if name.removeprefix("logistic ") in SHAPES],
            partial(run_bayes_bridge, options.python),
            prior=eg.priors.exponential_power(q=0.5, eta=1),
        ),
        "scaling": scaling(),
        "first-call": first_call(),
    }
    print_table(tables[options.part])


if __name__ == "__main__":
    main()
