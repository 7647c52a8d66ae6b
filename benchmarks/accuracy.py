"""The default posterior against cross-validated glmnet, on a grid of truths and on real data."""

import argparse
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import xarray as xr
from scipy import special
from scipy.stats import gmean
from sklearn.model_selection import KFold, StratifiedKFold

import pymc_epgig as eg
from benchmarks.datasets import LOGISTIC, OTHERS, REGRESSION, family_of, load
from benchmarks.simulations import Simulation, ar1_design
from benchmarks.tables import print_table
from benchmarks.workers import in_parallel
from pymc_epgig.data import prepare
from pymc_epgig.families import Family, Response

#: Means and intervals need fewer draws than R-hat does. The extra noise counts against us.
SHORT = {"draws": 500, "chains": 2, "cores": 1, "progressbar": False, "log_likelihood": False}
#: The correlation of neighbouring columns, the number of effects and their R².
CELLS = list(product((0.3, 0.95), (3, 12, 40, 400), (0.5, 0.9)))
LASSO, ELASTIC_NET, RIDGE = 1.0, 0.5, 0.0
#: The nearest likelihood that glmnet has, by its name there and here.
PEERS = {
    "logistic": ("binomial", "logistic"),
    "negative_binomial": ("poisson", "poisson"),
    "ordinal": ("multinomial", "multinomial"),
}


def glmnet(problems: list[tuple], family: str, *alphas: float) -> list[np.ndarray]:
    """Return the intercept and the coefficients for each (X, y), with a row for each alpha."""
    with tempfile.TemporaryDirectory() as folder:
        for k, (X, y) in enumerate(problems, 1):
            X.T.astype(float).tofile(Path(folder, f"X{k}"))
            y.astype(float).tofile(Path(folder, f"y{k}"))
        script = Path(__file__).with_name("cv_glmnet.R")
        arguments = folder, len(problems), family, *alphas
        subprocess.run(["Rscript", script, *map(str, arguments)], check=True)
        files = (Path(folder, f"coef{k + 1}") for k in range(len(problems)))
        return [np.fromfile(file).reshape(len(alphas), -1) for file in files]


def posterior(X: np.ndarray, y: np.ndarray, **options: object) -> xr.Dataset:
    idata = eg.sample(eg.build_model(X, y, **options), random_seed=0, **SHORT)
    return idata["posterior"].to_dataset().stack(sample=["chain", "draw"])


def simulate_cell(correlation: float, effects: int, r2: float, seed: int) -> Simulation:
    """Simulate 100 rows and 400 columns, with normal effects and noise of sd 1."""
    rng = np.random.default_rng([seed, effects, round(100 * correlation), round(100 * r2)])
    X, coef = ar1_design(100, 400, correlation, rng), np.zeros(400)
    coef[rng.choice(400, effects, replace=False)] = rng.standard_normal(effects)
    data = Simulation(X, np.empty(0), coef, correlation, None)
    coef = coef * np.sqrt(r2 / (1 - r2) / data.model_error(0 * coef))
    return replace(data, y=X @ coef + rng.standard_normal(100), coef=coef)


def score_cell(seeds: range, cell: tuple[float, int, float]) -> tuple[float, float, float]:
    """Return our mean error, its ratio to the better peer's, and the coverage of σ."""
    sets, results = [simulate_cell(*cell, seed) for seed in seeds], []
    peers = glmnet([(data.X, data.y) for data in sets], "gaussian", LASSO, RIDGE)
    for data, fits in zip(sets, peers, strict=True):
        draws = posterior(data.X, data.y)
        ours = np.append(draws["intercept"].mean(), draws["coef"].mean("sample"))
        low, high = np.quantile(draws["sigma"], [0.05, 0.95])
        errors = [data.model_error(fit[1:], fit[0]) for fit in (ours, *fits)]
        results.append([*errors, low < 1 < high])
    ours, lasso, ridge, coverage = np.mean(results, axis=0)
    return ours, ours / min(lasso, ridge), coverage


def grid(seeds: range) -> Iterator[tuple]:
    yield "correlation", "effects", "R²", "error", "over the best peer's", "σ's coverage"
    scores = list(in_parallel(partial(score_cell, seeds), CELLS))
    for cell, score in zip(CELLS, scores, strict=True):
        yield *cell, *score
    errors, ratios, coverages = np.transpose(scores)
    yield "all", "", "", gmean(errors), gmean(ratios), coverages.mean()


def held_out_loss(
    family: Family, response: Response, test: np.ndarray, parameters: tuple, predictors: np.ndarray
) -> float:
    """Return the total loss of the mean prediction of some draws, on the test rows.

    That is the squared error, the Poisson deviance of counts, or else the log loss.
    """
    if family.labelled or family.censored:
        train = response._replace(weights=1.0 - np.isin(np.arange(len(response.y)), test))
        log_p = family.log_predictive(train, parameters, predictors)[:, test]
        return -special.logsumexp(log_p, axis=0, b=1 / len(log_p)).sum()
    y, mean = response.y[test], family.mean(parameters, predictors[..., test]).mean(axis=0)
    return np.sum((y - mean) ** 2 if family.scaled else 2 * special.kl_div(y, mean))


def mean_losses(folder: Path, name: str) -> np.ndarray:
    """Return the held-out loss of a row: ours, the lasso's, the elastic net's and ridge's."""
    (X, y, groups), family = load(folder, name), family_of(name)
    X, y, losses = X.to_numpy(float), y.to_numpy(float), np.zeros(4)
    link, nearest = PEERS.get(family, (family, family))
    ours, theirs = (prepare(X, y, family=f, fit_intercept=False) for f in (family, nearest))
    strata = ours.response.outcome if ours.family.separable else None
    splitter = (KFold if strata is None else StratifiedKFold)(5, shuffle=True, random_state=0)
    folds, A = list(splitter.split(X, strata)), np.column_stack([np.ones(len(X)), X])
    peers = glmnet([(X[t], y[t]) for t, _ in folds], link, LASSO, ELASTIC_NET, RIDGE)
    for (train, test), fits in zip(folds, peers, strict=True):
        draws = posterior(X[train], y[train], family=family, groups=groups)
        draws = {k: v.transpose("sample", ...).to_numpy() for k, v in draws.items()}
        linear = np.moveaxis(draws["coef"], 1, -1) @ X.T
        linear += np.asarray(draws.get("intercept", 0))[..., None]
        own = ours.family.listed(draws)
        losses[0] += held_out_loss(ours.family, ours.response, test, own, linear)
        for k, fit in enumerate(fits.reshape(3, 1, *theirs.family.axes, -1), 1):
            linear = fit @ A[:, -fit.shape[-1] :].T
            losses[k] += held_out_loss(theirs.family, theirs.response, test, (), linear)
    return losses / len(y)


def real(folder: Path, names: list[str]) -> Iterator[tuple]:
    yield "data", "loss", "over the lasso's", "the elastic net's", "ridge's", "the best"
    ratios = []
    for name, losses in zip(names, in_parallel(partial(mean_losses, folder), names), strict=True):
        ours, theirs = losses[0], losses[1:]
        ratios.append([*ours / theirs, ours / theirs.min()])
        yield name, ours, *ratios[-1]
    yield "geometric mean", "", *gmean(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["grid", "real", "others"])
    parser.add_argument("folder", type=Path, nargs="?", help="the folder of the real data sets")
    parser.add_argument("--data", nargs="+", default=[*REGRESSION, *LOGISTIC])
    # The prior was chosen on seeds below 100.
    parser.add_argument("--seeds", nargs=2, type=int, default=[100, 110], help="first and stop")
    options = parser.parse_args()
    tables = {"grid": grid(range(*options.seeds)), "real": real(options.folder, options.data)}
    tables["others"] = real(options.folder, list(OTHERS))
    print_table(tables[options.part])


if __name__ == "__main__":
    main()
