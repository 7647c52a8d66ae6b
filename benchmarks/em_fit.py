"""The default estimators against the cross-validated lasso: error, time and memory."""

import argparse
import resource
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV, LogisticRegressionCV
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.datasets import LOGISTIC, REGRESSION, load
from benchmarks.em_paths import SHAPES, sparse_problem
from benchmarks.simulations import simulate, wide
from benchmarks.tables import print_table
from benchmarks.timing import timed
from pymc_epgig import EPGIGClassifier, EPGIGRegressor

#: Of the folds on real data, and of the simulated data.
SEEDS = (0, 1, 2)


def fit_lasso(
    X: Any, y: Any, logistic: bool = False, scale: bool = True, seed: int = 0, **options: Any
) -> Any:
    """Fit scikit-learn's cross-validated lasso, to standardised columns if ``scale``."""
    model = LassoCV()
    if logistic:
        model = LogisticRegressionCV(
            l1_ratios=[1], solver="liblinear", scoring="neg_log_loss", random_state=0
        )
    # Some files are sorted, and scikit-learn's own folds are not shuffled.
    folds = (StratifiedKFold if logistic else KFold)(shuffle=True, random_state=seed)
    model.set_params(cv=folds, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", FutureWarning)
        return (make_pipeline(StandardScaler(), model) if scale else model).fit(X, y)


def fit_ours(X: Any, y: Any, logistic: bool = False, groups: Any = None, seed: int = 0) -> Any:
    model = EPGIGClassifier if logistic else EPGIGRegressor
    return model(groups=groups, random_state=seed, progressbar=False).fit(X, y)


def real_data(folder: Path | None) -> Iterator[tuple[str, np.ndarray, np.ndarray, Any]]:
    for name in REGRESSION + LOGISTIC if folder else ():
        X, y, groups = load(folder, name)
        yield name, X.to_numpy(float), y.to_numpy(), groups


def simulation(_: Path | None) -> Iterator[tuple]:
    yield "wide, 20 replicates", "model error", "over the lasso's", "false positives", "missed"
    rows: dict[str, list] = {}
    for data in map(wide, range(20)):
        for name, model in {
            "EPGIGRegressor()": EPGIGRegressor(),
            'EPGIGRegressor(strength="ebic")': EPGIGRegressor(strength="ebic"),
            "LassoCV()": LassoCV(cv=KFold(shuffle=True, random_state=0)),
        }.items():
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.fit(data.X, data.y)
            chosen, true = model.coef_ != 0, data.coef != 0
            error = data.model_error(model.coef_, model.intercept_)
            rows.setdefault(name, []).append([error, sum(chosen & ~true), sum(true & ~chosen)])
    for name, values in rows.items():
        error, *counts = np.mean(values, axis=0)
        yield f"`{name}`", error, error / np.mean(rows["LassoCV()"], axis=0)[0], *counts


def race(X: Any, y: Any, logistic: bool, groups: Any, seed: int) -> tuple[float, float, float]:
    """Return our time, the lasso's and the speed-up."""
    ours = timed(partial(fit_ours, X, y, logistic, groups, seed), 0.5)[0]
    theirs = timed(partial(fit_lasso, X, y, logistic, seed=seed), 0.5)[0]
    return ours, theirs, theirs / ours


def time(folder: Path | None) -> Iterator[tuple]:
    yield "data", "ours, s", "the lasso, s", "speed-up"
    for name, X, y, groups in real_data(folder):
        yield name, *np.median([race(X, y, name in LOGISTIC, groups, k) for k in SEEDS], axis=0)
    for n, p in SHAPES:
        sets = (simulate(n, p, seed=seed) for seed in SEEDS)
        yield f"{n:,} × {p:,}", *np.median([race(d.X, d.y, False, None, 0) for d in sets], axis=0)


def brief_lasso(X: Any, y: Any, logistic: bool) -> Any:
    """Fit the lasso at two strong penalties, which needs no more memory than its whole search."""
    grid = {"Cs": [1e-3, 1e-2]} if logistic else {"alphas": 2, "eps": 0.5}
    return fit_lasso(X, y, logistic, scale=False, **grid)


def added_memory(fit: Callable, family: str, n: int, p: int) -> tuple[float, float]:
    """Return the bytes of X, and those that a fit adds to this process at its peak."""
    if family == "sparse":
        X, y = sparse_problem(n, p, 0.001)
        size = X.data.nbytes + X.indices.nbytes
    else:
        data = simulate(n, p, family=family)
        X, y, size = data.X, data.y, data.X.nbytes
    fit(X[:200, :1100], y[:200], family == "logistic")  # Loads the compiled code.
    before = psutil.Process().memory_info().rss
    fit(X, y, family == "logistic")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return size, peak * (1 if sys.platform == "darwin" else 1024) - before


def memory(_: Path | None) -> Iterator[tuple]:
    yield "default fit", "X, MB", "added by our fit, MB", "by the lasso's", "ratio"
    cases = [(family, *shape) for family in ("gaussian", "logistic") for shape in SHAPES]
    # A spawned process would inherit this one's peak.
    with ProcessPoolExecutor(2, get_context("forkserver"), max_tasks_per_child=1) as pool:
        for family, n, p in [*cases, ("sparse", 100_000, 50_000)]:
            measure = partial(added_memory, family=family, n=n, p=p)
            (size, ours), (_, theirs) = pool.map(measure, (fit_ours, brief_lasso))
            yield f"{family}, {n:,} × {p:,}", size / 1e6, ours / 1e6, theirs / 1e6, ours / theirs


def main() -> None:
    studies = {study.__name__: study for study in (simulation, time, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", choices=list(studies), help="default: all")
    parser.add_argument("--data", type=Path, help="the folder of real data sets")
    args = parser.parse_args()
    for name in args.studies or studies:
        print_table(studies[name](args.data))


if __name__ == "__main__":
    main()
