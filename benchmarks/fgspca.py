"""Feature-grouping sparse PCA against the fits of the R package FGSPCA, and its speed."""

import argparse
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.decomposition import MiniBatchSparsePCA, SparsePCA

from benchmarks.potts import peak_mb
from benchmarks.tables import medians, print_table
from benchmarks.timing import timed
from pymc_epgig import FeatureGroupingSparsePCA

REFERENCE = Path(__file__).parents[1] / "tests" / "reference"


def hidden_factors(n: int, p: int, seed: int) -> np.ndarray:
    """Draw the example of Zou, Hastie and Tibshirani (2006), widened to p columns."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(n, 2)) * np.sqrt([290, 300])
    factors = np.column_stack([factors, factors @ [-0.3, 0.925] + rng.normal(size=n)])
    return factors.repeat([p * 2 // 5, p * 2 // 5, p // 5], axis=1) + rng.normal(size=(n, p))


def against_r(folder: Path) -> Iterator[tuple]:
    yield "fit", "H", "H / R's", "explained variance", "R's", "seconds", "R's recorded seconds"
    for name, place in ("pitprops", folder), ("pitprops_doc", folder), ("hidden", REFERENCE):
        case = json.loads((place / f"fgspca_fit_{name}.json").read_text())
        settings, x = case["settings"], np.array(case["x"])
        penalties = {name: settings[name] for name in ("tau", "lambda1", "lambda2", "lambda3")}
        model = FeatureGroupingSparsePCA(settings["K"], **penalties)
        # R takes a Gram matrix for XᵀX with n = p.
        gram = settings["type"] == "Gram"
        job = partial(model.fit_covariance, x / len(x)) if gram else partial(model.fit, x)
        time, H = timed(job, 10)[0], model.objective_
        shares = f"{model.explained_variance_ratio_.sum():.2%}", f"{sum(case['pev']):.2%}"
        yield name, H, f"{H / case['H']:.2f}×", *shares, time, case["cpu_seconds"]


def describe(X: np.ndarray, components: np.ndarray) -> tuple[int, int, float]:
    """Count the non-zero and distinct loadings; find the % of variance left by the scores."""
    X = X - X.mean(axis=0)
    explained = np.linalg.qr(X @ components.T)[0].T @ X
    left, loadings = 1 - np.vdot(explained, explained) / np.vdot(X, X), components[components != 0]
    return len(loadings), len(np.unique(loadings)), 100 * left


def time_fits(n: int, p: int, seed: int) -> Iterator[tuple]:
    X, times = hidden_factors(n, p, seed), []
    lasso = {"alpha": 3 * np.sqrt(n), "method": "cd", "random_state": seed}
    given = {"tau": 0.15 * np.sqrt(10 / p), "lambda1": 1, "lambda2": 1 / p, "lambda3": 1}
    models = {
        "`SparsePCA`": SparsePCA(2, **lasso),
        "`MiniBatchSparsePCA`": MiniBatchSparsePCA(2, batch_size=100, **lasso),
        "ours, given penalties": FeatureGroupingSparsePCA(**given),
        "ours, tuned": FeatureGroupingSparsePCA(),
    }
    for name, model in models.items():
        times.append(timed(partial(model.fit, X), 1)[0])
        # Tracing slows the peers down, and their first pass allocates as much as any other.
        traced = model if name.startswith("ours") else clone(model).set_params(max_iter=1)
        row = f"{n:,} × {p:,}", name, times[-1], times[0] / times[-1]
        yield *row, peak_mb(partial(traced.fit, X)), *describe(X, model.components_)


def speed() -> Iterator[tuple]:
    header = "data", "method", "seconds", "vs `SparsePCA`", "peak MB"
    yield *header, "non-zero", "distinct", "unexplained, %"
    for shape in (100, 50), (100, 200), (20_000, 200), (100, 20_000):
        yield from medians(partial(time_fits, *shape))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds R's fits to pitprops")
    print_table(against_r(parser.parse_args().folder))
    print_table(speed())
