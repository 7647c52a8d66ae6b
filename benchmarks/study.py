"""The paper's worked priors and our defaults against the lasso, MCP and the horseshoe."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Memory, Parallel, delayed
from scipy.stats import sem
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.preprocessing import StandardScaler

from benchmarks.datasets import load
from benchmarks.simulations import simulate
from benchmarks.study_methods import METHODS, Fit, Training
from benchmarks.tables import print_table

SIMULATIONS: dict[str, dict[str, Any]] = {
    "linear": {"n": 60, "p": 8, "signals": 3},
    "wide": {"n": 60, "p": 100, "signals": 5},
    "grouped": {"n": 80, "p": 40, "signals": 3, "group_size": 4},
    "logistic": {"n": 120, "p": 20, "signals": 4, "family": "logistic"},
}
#: The outer folds of each real data set. The samplers are slow on NIR's near-collinear columns.
REAL = {"pyrim": 5, "triazines": 5, "nir_glucose": 3}

#: Errors, fits, and a row for each count of zeros.
Result = tuple[np.ndarray, list[Fit], np.ndarray]


def training(
    X: np.ndarray, y: np.ndarray, family: str = "gaussian", groups: np.ndarray | None = None
) -> tuple[Training, StandardScaler]:
    """Standardise the columns, and draw the five folds that every method is tuned on."""
    splitter = StratifiedKFold if family == "logistic" else KFold
    folds = np.empty(len(y), dtype=int)
    for k, (_, test) in enumerate(splitter(5, shuffle=True, random_state=0).split(X, y)):
        folds[test] = k
    scaler = StandardScaler().fit(X)
    groups = np.arange(X.shape[1]) if groups is None else groups
    return Training(scaler.transform(X), y.astype(float), family, groups, folds), scaler


def simulated(method: str, design: dict[str, Any], replicates: int) -> Result:
    """Return each replicate's model error, its fit, and its correct and incorrect zeros."""
    truths = [simulate(**design, seed=seed) for seed in range(replicates)]
    family = design.get("family", "gaussian")
    sets, scalers = zip(*(training(t.X, t.y, family, t.groups) for t in truths), strict=True)
    errors, fits, zeros = [], list(METHODS[method](list(sets))), []
    for truth, scaler, fit in zip(truths, scalers, fits, strict=True):
        coef, null = fit.coef / scaler.scale_, truth.coef == 0
        errors.append(truth.model_error(coef, fit.intercept - scaler.mean_ @ coef))
        zeros.append([sum(fit.zero & null), sum(fit.zero & ~null)])
    return np.array(errors), fits, np.transpose(zeros)


def real(method: str, X: np.ndarray, y: np.ndarray, folds: int) -> Result:
    """Return each row's held-out squared error over var(y), and each fold's fit and zeros."""
    trains, tests = zip(*KFold(folds, shuffle=True, random_state=0).split(X), strict=True)
    sets, scalers = zip(*(training(X[rows], y[rows]) for rows in trains), strict=True)
    predictions, fits = np.empty(len(y)), list(METHODS[method](list(sets)))
    for test, scaler, fit in zip(tests, scalers, fits, strict=True):
        predictions[test] = fit.intercept + scaler.transform(X[test]) @ fit.coef
    return (y - predictions) ** 2 / y.var(), fits, np.array([[sum(fit.zero) for fit in fits]])


def estimate(values: np.ndarray, digits: int) -> str:
    return f"{values.mean():.{digits}f} ± {sem(values):.{digits}f}"


def block(name: str, results: dict[str, Result]) -> Iterator[list[str]]:
    """Yield the table's rows for one problem. Gaps to its best method are paired."""
    best = min((errors for errors, _, _ in results.values()), key=np.mean)
    for k, (method, (errors, _, zeros)) in enumerate(results.items()):
        yield [
            "" if k else f"**{name}**",
            method,
            estimate(errors, 3),
            f"{errors.mean() / results['lasso'][0].mean():.2f}",
            "**best**" if errors is best else estimate(errors - best, 3),
            estimate(zeros[0], 1),
            estimate(zeros[1], 2) if len(zeros) > 1 else "",
        ]


def comparison(results: dict[str, dict[str, Result]]) -> Iterator[Sequence]:
    header = "data", "method", "error", "over the lasso's", "behind the best"
    yield *header, "correct zeros", "incorrect zeros"
    for name, by_method in results.items():
        yield from block(name, by_method)


def sampling(results: dict[str, dict[str, Result]]) -> Iterator[tuple]:
    yield "data", "worst R-hat of `sample`", "of the horseshoe", "its divergent draws"
    for name, by_method in results.items():
        runs = [by_method[method][1] for method in ("posterior default", "horseshoe")]
        rhats = (f"{max(fit.rhat for fit in fits):.2f}" for fits in runs)
        yield name, *rhats, f"{np.mean([fit.divergent for fit in runs[1]]):.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real data sets")
    parser.add_argument("--only", nargs="+", choices=[*SIMULATIONS, *REAL], help="default: all")
    parser.add_argument("--replicates", type=int, default=20, help="of each simulation")
    parser.add_argument("--cache", type=Path, help="a folder of results to resume from")
    args = parser.parse_args()
    keep = Memory(args.cache, verbose=0).cache

    results = {}
    for name in args.only or [*SIMULATIONS, *REAL]:
        if name in SIMULATIONS:
            score, inputs = keep(simulated), (SIMULATIONS[name], args.replicates)
        else:
            X, y, _ = load(args.data, name)
            score, inputs = keep(real), (X.to_numpy(float), y.to_numpy(float), REAL[name])
        scores = Parallel(-1)(delayed(score)(method, *inputs) for method in METHODS)
        results[name] = dict(zip(METHODS, scores, strict=True))
    print_table(comparison(results))
    print_table(sampling(results))


if __name__ == "__main__":
    main()
