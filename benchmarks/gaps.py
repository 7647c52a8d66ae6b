"""Intervals, credible sets and predictions when a column that matters has gaps."""

import argparse
import json
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

import pymc_epgig as eg
from benchmarks.tables import print_table
from benchmarks.timing import timed
from benchmarks.workers import in_parallel
from pymc_epgig.data import prepare

#: The method was developed on seeds below this.
FIRST_SEED = 1000
SHARE, NEW_ROWS = 0.3, 100
SIZES = (500, 10), (150, 300), (200, 3000), (200, 30_000), (10_000, 40), (100_000, 40)
RUN = {"draws": 250, "chains": 2, "thin": 1, "cores": 1, "log_likelihood": False}


class Design(NamedTuple):
    """y depends on a, which is column 1, and not on b, which is column 0."""

    family: str = "gaussian"
    cause: str = "chance"
    n: int = 500
    p: int = 10
    effect: float = 1.0
    correlation: float = 0.7
    #: Whether b is an unpenalized treatment, whose interval is then the one that is judged.
    treated: bool = False


TABLES = {
    "fills": [
        *(Design(f, cause) for f in ("gaussian", "logistic") for cause in ("chance", "b", "y")),
        Design(cause="chance, in every column", n=150, p=300),
    ],
    "treatment": [Design(effect=effect, correlation=0.3, treated=True) for effect in (1.0, 3.0)],
}


def chain(rng: np.random.Generator, n: int, p: int, linked: int, correlation: float) -> np.ndarray:
    """Return standard normal columns. Each of the first few is correlated with the one before."""
    X = rng.standard_normal((n, p))
    for j in range(1, linked):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return X


def simulate(seed: int, design: Design) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return X with gaps, y and the linear predictor, of the training rows and some new ones."""
    rng, n, everywhere = np.random.default_rng(seed), design.n + NEW_ROWS, "every" in design.cause
    X = chain(rng, n, design.p, design.p if everywhere else 2, design.correlation)
    linear = design.effect * X[:, 1]
    risk = special.expit(linear)
    y = rng.normal(linear) if design.family == "gaussian" else rng.binomial(1, risk)
    if everywhere:
        return np.where(rng.random(X.shape) < SHARE, np.nan, X), y, linear
    driver = {"chance": np.zeros(n), "b": X[:, 0], "y": (y - y.mean()) / y.std()}[design.cause]
    score = 1.5 * driver + rng.logistic(size=n)
    X[score > np.quantile(score, 1 - SHARE), 1] = np.nan
    return X, y, linear


def trial(design: Design, seed: int) -> list[float]:
    """Return an estimate and its coverage, whether a set is false, and the coverage of new rows."""
    (X, y, linear), n, family = simulate(seed, design), design.n, design.family
    new = n + np.flatnonzero(np.isnan(X[n:, 1]))
    options = {"family": family, "unpenalized": [0] * design.treated, "missing": "fill"}
    model = eg.build_model(X[:n], y[:n], **options)
    idata = eg.sample(model, random_seed=seed, progressbar=False, **RUN)
    feature, effect = ("x0", 0.0) if design.treated else ("x1", design.effect)
    draws = idata["posterior"]["coef"].sel(feature=feature).to_numpy()
    false = any("x1" not in groups for groups in eg.credible_sets(idata)["groups"])
    predictions = eg.predict(idata, X[new], random_seed=seed)["predictions"]
    # An interval for a class says nothing, so a logistic model's is for the row's probability.
    name, truth = ("y", y) if family == "gaussian" else ("linear", linear)
    held = holds(predictions[name].to_numpy(), truth[new])
    return [draws.mean(), holds(draws, effect), false, held.mean()]


def holds(draws: np.ndarray, truth: np.ndarray | float) -> np.ndarray:
    low, high = np.quantile(draws, [0.05, 0.95], axis=(0, 1))
    return (low <= truth) & (truth <= high)


def coverage(runs: int, designs: list[Design]) -> Iterator[tuple]:
    yield (
        *(
            "family",
            "gaps by",
            "size",
            "effect of a",
            "runs",
            "mean estimate",
            "90% interval holds",
        ),
        *("runs with a false set", "90% intervals of new rows with gaps hold"),
    )
    for design in designs:
        seeds = range(FIRST_SEED, FIRST_SEED + runs)
        means = np.mean(list(in_parallel(partial(trial, design), seeds)), axis=0)
        size, figures = f"{design.n} × {design.p}", (f"{mean:.2f}" for mean in means)
        yield design.family, design.cause, size, design.effect, runs, *figures


def cost() -> Iterator[tuple]:
    yield "size", "CPU seconds", "bytes saved for a column", "squared error of a new fill"
    for n, p in SIZES:
        rng = np.random.default_rng(FIRST_SEED)
        whole = chain(rng, n + NEW_ROWS, p, p, 0.7)
        X = np.where(rng.random(whole.shape) < 0.2, np.nan, whole)
        options = {"X": X[:n], "y": rng.standard_normal(n), "family": "gaussian", "missing": "fill"}
        seconds, problem = timed(lambda options=options: prepare(**options))
        errors = problem.schema.read_inputs(X[n:]).filled.numbers - whole[n:]
        size = len(json.dumps(problem.schema.terms[-1].to_dict())) // p
        yield f"{n:,} × {p:,}", seconds, size, np.mean(errors[np.isnan(X[n:])] ** 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=[*TABLES, "cost"])
    parser.add_argument("--runs", type=int, default=100)
    arguments = parser.parse_args()
    if arguments.table == "cost":
        print_table(cost())
    else:
        print_table(coverage(arguments.runs, TABLES[arguments.table]))
