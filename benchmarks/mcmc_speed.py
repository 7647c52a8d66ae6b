"""The smallest bulk ESS per CPU second of `sample` and of its peers, and how its cost grows."""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import nutpie
import pymc as pm
import xarray as xr

import pymc_epgig as eg
from benchmarks.parametrisations import FORMS, rebuild
from benchmarks.simulations import Simulation, simulate, tall, wide
from pymc_epgig.gibbs.convergence import diagnose
from pymc_epgig.gibbs.transition import Chain
from pymc_epgig.hierarchy.model import gibbs_target

CHAINS, DRAWS = 2, 1000
PROBLEMS: dict[str, Callable[..., Simulation]] = {
    "tall": tall,
    "wide": wide,
    "grouped": partial(simulate, 150, 500, signals=3, group_size=5),
    "logistic tall": partial(tall, family="logistic"),
    "logistic wide": partial(wide, family="logistic"),
}


def build(name: str, **options: object) -> pm.Model:
    # Nothing was tuned on this seed.
    data, family = PROBLEMS[name](seed=11), "logistic" if "logistic" in name else "gaussian"
    return eg.build_model(data.X, data.y, family=family, groups=data.groups, **options)


def stack(idata: xr.DataTree) -> np.ndarray:
    names = {"coef", "intercept", "sigma", "global_scale"} & set(idata["posterior"].data_vars)
    return np.concatenate([np.atleast_3d(idata["posterior"][name]) for name in names], axis=-1)


def report(
    problem: str,
    sampler: str,
    draws: np.ndarray,
    seconds: float,
    ours: float = 0,
    note: object = "",
) -> float:
    rhat, ess = diagnose(draws)
    speed = np.nanmin(ess) / seconds
    cells = f"{seconds:.1f} | {np.nanmax(rhat):.3f} | {note} | {speed:.3g}"
    print(f"| {problem} | {sampler} | {cells} | {(ours or speed) / speed:.1f} |", flush=True)
    return speed


def time_gibbs(name: str, model: pm.Model) -> float:
    eg.sample(model, draws=5, tune=5, chains=1)
    began = time.process_time()
    idata = eg.sample(model, draws=DRAWS, chains=CHAINS, cores=1, random_seed=1, progressbar=False)
    return report(name, "`sample`", stack(idata), time.process_time() - began)


def against_nutpie(names: list[str], forms: list[str]) -> None:
    for name in names:
        model = build(name)
        ours, target = time_gibbs(name, model), gibbs_target(model, alone=True)
        for form in forms:
            peer = model if form == "builder" else rebuild(target, FORMS[form])
            compiled, began = nutpie.compile_pymc_model(peer), time.process_time()
            idata = nutpie.sample(
                compiled, draws=DRAWS, chains=CHAINS, cores=1, seed=1, progress_bar=False
            )
            seconds, diverging = time.process_time() - began, idata["sample_stats"]["diverging"]
            report(name, f"nutpie, {form}", stack(idata), seconds, ours, diverging.sum().item())


def against_bayes_bridge(names: list[str], python: str) -> None:
    for name in names:
        model = build(name, prior=eg.priors.exponential_power(q=0.5, eta=1))
        ours, target = time_gibbs(name, model), gibbs_target(model, alone=True)
        with tempfile.TemporaryDirectory() as folder:
            job, result = Path(folder, "job.npz"), Path(folder, "result.npz")
            data = {"X": target.problem.X, "y": target.problem.y, "logistic": target.logistic}
            np.savez(job, **data, chains=CHAINS, draws=DRAWS, tune=200)
            script = Path(__file__).with_name("bayes_bridge.py")
            subprocess.run([python, script, job, result], check=True)
            with np.load(result) as peer:
                report(name, "bayes-bridge", peer["draws"], peer["seconds"], ours)


def scaling() -> None:
    print("| n | p | ms a sweep | X, MB | peak of a chain, MB |\n|--:|--:|--:|--:|--:|")
    for n, p in (100, 2000), (100, 20_000), (2000, 100), (200_000, 100):
        data, rng = simulate(n, p), np.random.default_rng(0)
        target = gibbs_target(eg.build_model(data.X, data.y), alone=True)
        tracemalloc.start()
        chain = Chain(rng, target.design, target.law, *target.disperse(rng))
        for _ in range(100):
            chain.step(target.design, tune=True)
        peak, began = tracemalloc.get_traced_memory()[1], time.process_time()
        tracemalloc.stop()
        for _ in range(100):
            chain.step(target.design)
        cost = 10 * (time.process_time() - began) / chain.tuning.sweeps
        print(f"| {n:,} | {p:,} | {cost:.2f} | {data.X.nbytes / 1e6:.0f} | {peak / 1e6:.0f} |")


def first_call() -> None:
    script = (
        "import pymc as pm, pymc_epgig as eg; from sklearn.datasets import load_diabetes; "
        "{}.sample(model=eg.build_model(*load_diabetes(return_X_y=True)), progressbar=False)"
    )
    print("| new process | empty caches, s | warm caches, s |\n|---|--:|--:|")
    for name, module in {"`sample`": "eg", "`pm.sample` (nutpie)": "pm"}.items():
        with tempfile.TemporaryDirectory() as cache:
            caches = {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
            times = [time.perf_counter()]
            for _ in range(2):
                command = [sys.executable, "-c", script.format(module)]
                subprocess.run(command, env=os.environ | caches, check=True, capture_output=True)
                times.append(time.perf_counter())
        print("| {} | {:.0f} | {:.1f} |".format(name, *np.diff(times)), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["nutpie", "bayes-bridge", "scaling", "first-call"])
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--forms", nargs="+", default=["builder", *FORMS])
    parser.add_argument("--python", help="an interpreter that has bayes-bridge")
    options = parser.parse_args()
    logging.getLogger("pymc").setLevel(logging.ERROR)
    if options.part == "scaling":
        return scaling()
    if options.part == "first-call":
        return first_call()
    print("| problem | sampler | CPU s | worst R-hat | divergences | ESS/s | our speed-up |")
    print("|---|---|--:|--:|--:|--:|--:|")
    if options.part == "nutpie":
        return against_nutpie(options.problems, options.forms)
    return against_bayes_bridge([p for p in options.problems if p != "grouped"], options.python)


if __name__ == "__main__":
    main()
