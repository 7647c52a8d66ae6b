"""Cox models: their agreement with R's survival package, and the speed of `sample`."""

import argparse
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import nutpie

import pymc_epgig as eg
from benchmarks.mcmc_speed import run_gibbs, stack
from benchmarks.nuts import Nutpie, speed
from benchmarks.simulations import simulate
from benchmarks.survival_tables import COXPH, TABLES, arguments, matched_sets
from benchmarks.tables import print_table
from benchmarks.timing import timed

SHAPES = (100, 1000), (2000, 100)
SAMPLES = ["chain", "draw"]


def cohort(n: int, p: int, kind: str, seed: int = 11) -> tuple[np.ndarray, np.ndarray, dict]:
    """Return X, y and the keywords of a simulation with 8 effects and about 60% events."""
    data, rng = simulate(n, p, seed=seed), np.random.default_rng(seed + 1)
    X, linear, options = data.X, data.X @ data.coef / 2, {"family": "cox"}
    if kind == "strata":
        strata = np.arange(n) // 10
        linear = linear + rng.standard_normal(n // 10)[strata]
        X, options = np.column_stack([X, strata]), options | {"strata": p}
    times, ends = rng.exponential(np.exp(-linear)), rng.exponential(2, n)
    stops = np.minimum(times, ends)
    if kind == "heavy ties":
        stops = np.ceil(4 * stops)
    starts = [stops * rng.random(n)] if kind == "late entry" else []
    return X, np.column_stack([*starts, stops, times < ends]), options


def against_nutpie(shapes: list[tuple[int, int]]) -> Iterator[tuple]:
    yield "shape", "times", "our ESS/s", "nutpie's", "its least ESS", "its adaptation", "speed-up"
    for n, p in shapes:
        for kind in "heavy ties", "strata":
            X, y, options = cohort(n, p, kind)
            model, peer = eg.build_model(X, y, **options), Nutpie(3000 if n > p else 1000, stack)
            seconds, idata = run_gibbs(model, 3000, 11)
            ours = speed(seconds, stack(idata)).per_second
            theirs = peer.speed(nutpie.compile_pymc_model(model), 11)
            ratio = ours / theirs.per_second
            yield f"{n:,} × {p:,}", kind, ours, *theirs, f"`{peer.adaptation}`", ratio


def growth(sizes: tuple[int, ...] = (1000, 10_000, 100_000)) -> Iterator[tuple]:
    yield "times", "fit", *(f"µs a row at {n:,}" for n in sizes)
    run = {"draws": 50, "tune": 50, "chains": 1, "thin": 1, "log_likelihood": False}

    def gibbs(X: np.ndarray, y: np.ndarray, options: dict) -> None:
        eg.sample(eg.build_model(X, y, **options), random_seed=0, progressbar=False, **run)

    def em(X: np.ndarray, y: np.ndarray, options: dict) -> None:
        eg.em_path(X, y, strengths=20, concavity=0.1, progressbar=False, **options)

    for fit, name in (gibbs, "`sample`"), (em, "`em_path`"):
        for kind in "heavy ties", "strata", "late entry":
            fit(*cohort(500, 20, kind))
            costs = (timed(partial(fit, *cohort(n, 20, kind)))[0] / n for n in sizes)
            yield kind, name, *(1e6 * cost for cost in costs)


def agreement() -> Iterator[tuple]:
    curves = "posterior mean", "median", "mean hazard", "estimator"
    yield "table", "coefficients", "least sd ratio", "greatest", *(f"curves: {k}" for k in curves)
    run = {"chains": 2, "cores": 1, "random_seed": 0, "log_likelihood": False, "progressbar": False}
    for name in *TABLES, "infert":
        errors, ratios, gaps = [], [], []
        for case, peer in ((case, peer) for case, peer in COXPH.items() if case.startswith(name)):
            if name == "infert":
                (X, y), weights, options = (
                    matched_sets(),
                    None,
                    {"strata": 2, "unpenalized": [0, 1]},
                )
            else:
                X, y, weights, options = arguments(case)
            fit = eg.EPGIGSurvival(strength=1.0, concavity=0, **options).fit(X, y, weights)
            errors.append(np.abs(fit.coef_ - peer["coef"]).max())
            if weights is not None and "efron strata" not in case:
                continue
            model = eg.build_model(X, y, family="cox", sample_weight=weights, **options)
            idata = eg.sample(model, **run)
            ratios.extend(idata.posterior["coef"].std(SAMPLES).to_numpy() / peer["se"])
            for curve in peer.get("curves", ()):
                row, times = X.iloc[[curve["row"]]], curve["time"]
                drawn = eg.predict(idata, row, times=times, random_seed=0).predictions["survival"]
                by_hazard = np.exp(np.log(drawn + 1e-300).mean(SAMPLES))
                ours = drawn.mean(SAMPLES), drawn.median(SAMPLES), by_hazard
                # An estimator keeps no baseline for a stratum with few events.
                with warnings.catch_warnings(action="ignore"):
                    ours = np.vstack([*ours, fit.predict_survival(row, times)])
                gaps.append(np.abs(ours - curve["survival"]).max(axis=1))
        yield (
            name,
            max(errors),
            min(ratios),
            max(ratios),
            *(np.nanmax(gaps, 0) if gaps else [""] * 4),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=["agreement", "tall", "wide", "rows"])
    given = parser.parse_args()
    if "agreement" in given.tables:
        print_table(agreement())
    if shapes := [s for s, k in zip(SHAPES, ("wide", "tall"), strict=True) if k in given.tables]:
        print_table(against_nutpie(shapes))
    if "rows" in given.tables:
        print_table(growth())
