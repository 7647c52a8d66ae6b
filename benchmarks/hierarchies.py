"""Random intercepts against Bambi with nutpie, and what blocks gain and cost."""

import argparse
import logging
from collections.abc import Iterator
from functools import partial

import numpy as np
import nutpie
import pandas as pd

import pymc_epgig as eg
from benchmarks.accuracy import posterior
from benchmarks.simulations import Simulation, ar1_design, simulate
from benchmarks.tables import medians, print_table
from benchmarks.timing import timed
from pymc_epgig.gibbs.convergence import diagnose

#: Long enough that the peer's least ESS is in the hundreds.
RUN = {"draws": 2000, "chains": 2, "cores": 1}


def time_levels(rows: int, subjects: int, seed: int) -> Iterator[tuple]:
    import bambi

    # Nothing was tuned on these seeds.
    data, rng = simulate(rows, 10, signals=4, seed=11 + seed), np.random.default_rng([11, seed])
    X = pd.DataFrame(data.X).add_prefix("x").assign(subject=rng.integers(subjects, size=rows))
    # One column is a trait of the subject, as a treatment would be.
    X["trait"] = rng.standard_normal(subjects)[X["subject"]]
    y = data.y + 0.3 * X["trait"] + rng.standard_normal(subjects)[X["subject"]]
    model = eg.build_model(X, y, random="subject")
    eg.sample(model, draws=5, tune=50, chains=1, progressbar=False)
    jobs = {"`sample`": (model, partial(eg.sample, model, random_seed=seed, progressbar=False))}
    formula = f"y ~ {' + '.join(X.columns.drop('subject'))} + (1 | subject)"
    for form in "non-centred", "centred":
        peer = bambi.Model(formula, X.assign(y=y), noncentered=form != "centred")
        peer.build()
        model = peer.backend.model
        compiled = nutpie.compile_pymc_model(model, var_names=[v.name for v in model.free_RVs])
        # With only 200 subjects, nutpie's low-rank adaptation is already 50 times slower.
        job = partial(nutpie.sample, compiled, seed=seed, progress_bar=False)
        jobs[f"Bambi, {form}"] = model, job
    speeds = []
    for name, (model, job) in jobs.items():
        seconds, idata = timed(partial(job, **RUN))
        parts = (idata["posterior"][variable.name].to_numpy() for variable in model.free_RVs)
        rhat, ess = diagnose(np.dstack([part.reshape(*part.shape[:2], -1) for part in parts]))
        speeds.append(np.nanmin(ess) / seconds)
        yield name, seconds, np.nanmax(rhat), speeds[-1], speeds[0] / speeds[-1]


def levels() -> Iterator[tuple]:
    yield "sampler", "CPU s", "worst R-hat", "ESS/s", "our speed-up"
    for name, seconds, rhat, *speeds in medians(partial(time_levels, 20_000, 2000)):
        yield name, seconds, f"{rhat:.3f}", *speeds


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
