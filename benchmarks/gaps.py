"""Intervals, credible sets and predictions when a column that matters has gaps."""

import argparse
import json
import logging
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

import pymc_epgig as eg
from benchmarks.tables import print_table
from benchmarks.timing import timed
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
    "means": [Design()],
    "logistic": [Design("logistic", "b")],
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
    y = rng.normal(linear) if design.family == "gaussian" else rng.binomial(1, expit(linear))
    if everywhere:
        return np.where(rng.random(X.shape) < SHARE, np.nan, X), y, linear
    driver = {"chance": np.zeros(n), "b": X[:, 0], "y": (y - y.mean()) / y.std()}[design.cause]
    score = 1.5 * driver + rng.logistic(size=n)
    X[score > np.quantile(score, 1 - SHARE), 1] = np.nan
    return X, y, linear


def with_means(X: np.ndarray, n: int) -> tuple[np.ndarray, dict]:
    """Return the design and the groups that release 0.2 made from the first ``n`` rows."""
    gaps = np.isnan(X)
    marked = np.flatnonzero(gaps[:n].any(axis=0))
    design = np.hstack([np.where(gaps, np.nanmean(X[:n], axis=0), X), gaps[:, marked]])
    return design, {"groups": [f"x{j}" for j in (*range(X.shape[1]), *marked)]}


def with_gaps(X: np.ndarray, n: int) -> tuple[np.ndarray, dict]:
    return X, {"missing": "fill"}


def trial(seed: int, design: Design, encode: Callable) -> list[float]:
    """Return an estimate and its coverage, whether a set is false, and the coverage of new rows."""
    (X, y, linear), n, family = simulate(seed, design), design.n, design.family
    new = n + np.flatnonzero(np.isnan(X[n:, 1]))
    X, options = encode(X, n)
    model = eg.build_model(X[:n], y[:n], family=family, unpenalized=[0] * design.treated, **options)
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


def coverage(runs: int, designs: list[Design], encode: Callable) -> Iterator[tuple]:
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
        means = np.mean([trial(FIRST_SEED + k, design, encode) for k in range(runs)], axis=0)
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
    # These short runs do not all meet the sampler's own standard of convergence.
    logging.getLogger("pymc").disabled = True
    if arguments.table == "cost":
        print_table(cost())
    else:
        encode = with_means if arguments.table == "means" else with_gaps
        print_table(coverage(arguments.runs, TABLES[arguments.table], encode))
