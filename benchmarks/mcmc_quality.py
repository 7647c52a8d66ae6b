"""Whether `sample` converges at its defaults, is calibrated, and predicts as well as the lasso."""

import argparse
import logging
import warnings
from pathlib import Path

import numpy as np
from scipy.stats import gmean, norm
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pymc_epgig as eg
from benchmarks.datasets import LOGISTIC, REGRESSION, load
from benchmarks.mcmc_speed import stack
from benchmarks.simulations import ar1_design, tall, wide
from pymc_epgig.gibbs.convergence import diagnose

#: Means and intervals need fewer draws than R-hat does. The extra noise counts against us.
SHORT = {"draws": 500, "chains": 2, "progressbar": False, "log_likelihood": False}


def convergence(folder: Path, names: list[str]) -> None:
    print("| data | n | p | thinning | worst R-hat | least ESS | seconds |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in names:
        if name in ("tall", "wide"):
            data = {"tall": tall, "wide": wide}[name](seed=11)
            X, y, groups = data.X, data.y, None
        else:
            X, y, groups = load(folder, name)
        family = "logistic" if name in LOGISTIC else "gaussian"
        model = eg.build_model(X, y, family=family, groups=groups)
        idata = eg.sample(model, random_seed=1, progressbar=False)
        (rhat, ess), attrs = diagnose(stack(idata)), idata["posterior"].attrs
        cells = (
            f"{attrs['thin']} | {rhat.max():.3f} | {ess.min():,.0f} | {attrs['sampling_time']:.0f}"
        )
        print(f"| {name} | {len(X)} | {X.shape[1]:,} | {cells} |", flush=True)


def calibration() -> None:
    rows = []
    for seed in range(100, 120):
        data, rng = wide(seed), np.random.default_rng(seed + 100)
        draws = eg.sample(eg.build_model(data.X, data.y), random_seed=seed, **SHORT)["posterior"]
        coef = draws["coef"].to_numpy().reshape(-1, len(data.coef))
        intercept, sigma = (draws[name].to_numpy().ravel() for name in ("intercept", "sigma"))
        X = ar1_design(1000, len(data.coef), data.correlation, rng)
        y = X @ data.coef + rng.standard_normal(len(X))
        level = norm.cdf(y[:, None], X @ coef.T + intercept, sigma).mean(axis=1)
        lasso = LassoCV().fit(data.X, data.y)
        errors = (coef.mean(axis=0), intercept.mean()), (lasso.coef_, lasso.intercept_)
        rows.append(
            [
                sigma.mean(),
                np.mean(abs(level - 0.5) < 0.45),
                *(data.model_error(*e) for e in errors),
            ]
        )
    sigma, coverage, ours, lasso = np.mean(rows, axis=0)
    print("| noise sd | 90% coverage | error above the noise | `LassoCV`'s | ratio |")
    print("|--:|--:|--:|--:|--:|")
    print(f"| {sigma:.3f} | {coverage:.3f} | {ours:.3f} | {lasso:.3f} | {ours / lasso:.2f} |")


def prediction(folder: Path) -> None:
    print("| data | test error over `LassoCV`'s |\n|---|--:|")
    ratios = []
    for name in REGRESSION:
        X, y, groups = load(folder, name)
        X, y, errors = X.to_numpy(float), y.to_numpy(float), np.zeros(2)
        for train, test in KFold(5, shuffle=True, random_state=0).split(X):
            model = eg.build_model(X[train], y[train], groups=groups)
            mean = eg.sample(model, random_seed=0, **SHORT)["posterior"].mean(["chain", "draw"])
            ours = X[test] @ mean["coef"].to_numpy() + mean["intercept"].item()
            lasso = make_pipeline(StandardScaler(), LassoCV()).fit(X[train], y[train])
            errors += ((y[test] - [ours, lasso.predict(X[test])]) ** 2).sum(axis=1)
        ratios.append(errors[0] / errors[1])
        print(f"| {name} | {ratios[-1]:.2f} |", flush=True)
    print(f"| geometric mean | {gmean(ratios):.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["convergence", "calibration", "prediction"])
    parser.add_argument("folder", type=Path, nargs="?", help="the folder of the real data sets")
    parser.add_argument("--data", nargs="+", default=["tall", "wide", *REGRESSION, *LOGISTIC])
    options = parser.parse_args()
    logging.getLogger("pymc").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", ConvergenceWarning)
    if options.part == "convergence":
        convergence(options.folder, options.data)
    elif options.part == "calibration":
        calibration()
    else:
        prediction(options.folder)


if __name__ == "__main__":
    main()
