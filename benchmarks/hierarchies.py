"""Random intercepts against Bambi with nutpie, and what blocks gain and cost."""

import argparse
import logging
import time
from collections.abc import Iterator

import numpy as np
import nutpie
import pandas as pd

import pymc_epgig as eg
from benchmarks.accuracy import posterior
from benchmarks.mcmc_speed import CHAINS, DRAWS, run_gibbs
from benchmarks.simulations import Simulation, ar1_design, simulate
from benchmarks.tables import print_table
from pymc_epgig.gibbs.convergence import diagnose


def levels() -> Iterator[tuple]:
    import bambi

    data, rng = simulate(20_000, 10, signals=4, seed=11), np.random.default_rng(11)
    X = pd.DataFrame(data.X).add_prefix("x").assign(subject=rng.integers(2000, size=20_000))
    # One column is a trait of the subject, as a treatment would be.
    X["trait"] = rng.standard_normal(2000)[X["subject"]]
    y = data.y + 0.3 * X["trait"] + rng.standard_normal(2000)[X["subject"]]
    runs = [run_gibbs(eg.build_model(X, y, random="subject"))[:3]]
    formula = f"y ~ {' + '.join(X.columns.drop('subject'))} + (1 | subject)"
    for centred in False, True:
        peer = bambi.Model(formula, X.assign(y=y), noncentered=not centred)
        peer.build()
        free = [variable.name for variable in peer.backend.model.free_RVs]
        compiled = nutpie.compile_pymc_model(peer.backend.model, var_names=free)
        began, options = time.process_time(), {"seed": 1, "progress_bar": False}
        draws = nutpie.sample(compiled, draws=DRAWS, chains=CHAINS, cores=1, **options)["posterior"]
        seconds = time.process_time() - began
        parts = [draws[name].to_numpy().reshape(CHAINS, DRAWS, -1) for name in free]
        runs.append((f"Bambi, {'non-' * (not centred)}centred", np.dstack(parts), seconds))
    yield "sampler", "CPU s", "worst R-hat", "ESS/s", "our speed-up"
    speeds = []
    for name, draws, seconds in runs:
        rhat, ess = diagnose(draws)
        speeds.append(np.nanmin(ess) / seconds)
        yield name, seconds, f"{np.nanmax(rhat):.3f}", speeds[-1], speeds[0] / speeds[-1]


def blocks(seeds: range) -> Iterator[tuple]:
    yield "effects", "error without blocks", "with", "ratio"
    for name, reach in ("20 in the block", 40), ("20 anywhere", 2040):
        errors = []
        for seed in seeds:
            rng = np.random.default_rng([seed, reach])
            X, coef = ar1_design(100, 2040, 0.3, rng), np.zeros(2040)
            coef[rng.choice(reach, 20, replace=False)] = rng.normal(0, 0.4, 20)
            data = Simulation(X, X @ coef + rng.standard_normal(100), coef, 0.3, None)
            fits = (posterior(X, data.y, blocks=b).mean("sample") for b in (None, {"a": range(40)}))
            errors.append([data.model_error(f["coef"].values, f["intercept"].item()) for f in fits])
        plain, blocked = np.mean(errors, axis=0)
        yield name, plain, blocked, blocked / plain


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["levels", "blocks"])
    logging.disable(logging.WARNING)
    print_table({"levels": levels(), "blocks": blocks(range(100, 108))}[parser.parse_args().part])
