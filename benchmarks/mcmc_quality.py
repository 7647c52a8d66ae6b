"""Whether `sample` converges at its defaults, and is calibrated."""

import argparse
import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import norm

import pymc_epgig as eg
from benchmarks.accuracy import SHORT
from benchmarks.datasets import LOGISTIC, OTHERS, REGRESSION, family_of, load
from benchmarks.em_fit import fit_lasso
from benchmarks.mcmc_speed import stack
from benchmarks.simulations import ar1_design, tall, wide
from benchmarks.tables import print_table
from benchmarks.timing import timed
from pymc_epgig.gibbs.convergence import diagnose

#: Simulated counts, by their family, shape and mean.
COUNTS = [
    f"{family},{shape},{mean}"
    for family in ("poisson", "negative_binomial")
    for shape in ("tall", "wide")
    for mean in (0.05, 10_000)
]


def convergence(folder: Path, names: list[str]) -> Iterator[tuple]:
    yield "data", "n", "p", "thinning", "worst R-hat", "least ESS", "CPU s"
    # Loading the compiled sampler is not timed.
    eg.sample(eg.build_model(np.eye(3), np.arange(3)), draws=5, tune=5, progressbar=False)
    for name in names:
        family, shape, mean = name.split(",") if "," in name else (family_of(name), name, 1)
        if shape in ("tall", "wide"):
            data = {"tall": tall, "wide": wide}[shape](11, family=family, mean_count=float(mean))
            X, y, groups = data.X, data.y, None
        else:
            X, y, groups = load(folder, name)
        model = eg.build_model(X, y, family=family, groups=groups)
        seconds, idata = timed(partial(eg.sample, model, random_seed=1, cores=1, progressbar=False))
        (rhat, ess), attrs = diagnose(stack(idata)), idata["posterior"].attrs
        row = name.replace(",", ", "), *X.shape, attrs["thin"], f"{rhat.max():.3f}"
        yield *row, round(ess.min()), seconds


def calibration() -> Iterator[tuple]:
    rows = []
    for seed in range(100, 120):
        data, rng = wide(seed), np.random.default_rng(seed + 100)
        draws = eg.sample(eg.build_model(data.X, data.y), random_seed=seed, **SHORT)["posterior"]
        coef = draws["coef"].to_numpy().reshape(-1, len(data.coef))
        intercept, sigma = (draws[name].to_numpy().ravel() for name in ("intercept", "sigma"))
        X = ar1_design(1000, len(data.coef), data.correlation, rng)
        y = X @ data.coef + rng.standard_normal(len(X))
        level = norm.cdf(y[:, None], X @ coef.T + intercept, sigma).mean(axis=1)
        lasso = fit_lasso(data.X, data.y, scale=False)
        errors = (coef.mean(axis=0), intercept.mean()), (lasso.coef_, lasso.intercept_)
        rows.append(
            [
                sigma.mean(),
                np.mean(abs(level - 0.5) < 0.45),
                *(data.model_error(*e) for e in errors),
            ]
        )
    sigma, coverage, ours, lasso = np.mean(rows, axis=0)
    yield "noise sd", "90% coverage", "error above the noise", "`LassoCV`'s", "ratio"
    yield sigma, coverage, ours, lasso, ours / lasso


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["convergence", "calibration"])
    parser.add_argument("folder", type=Path, nargs="?", help="the folder of the real data sets")
    parser.add_argument(
        "--data", nargs="+", default=["tall", "wide", *REGRESSION, *LOGISTIC, *OTHERS, *COUNTS]
    )
    options = parser.parse_args()
    logging.getLogger("pymc").setLevel(logging.ERROR)
    tables = {
        "convergence": convergence(options.folder, options.data),
        "calibration": calibration(),
    }
    print_table(tables[options.part])


if __name__ == "__main__":
    main()
