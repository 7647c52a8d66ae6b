"""Feature-grouping sparse PCA against the fits of the R package FGSPCA, and its speed."""

import argparse
import json
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.potts import seconds
from pymc_epgig import FeatureGroupingSparsePCA


def hidden_factors(n: int, p: int, seed: int = 0) -> np.ndarray:
    """Draw the example of Zou, Hastie and Tibshirani (2006), widened to p columns."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(n, 2)) * np.sqrt([290, 300])
    factors = np.column_stack([factors, factors @ [-0.3, 0.925] + rng.normal(size=n)])
    return factors.repeat([p * 2 // 5, p * 2 // 5, p // 5], axis=1) + rng.normal(size=(n, p))


def against_r(files: list[Path]) -> None:
    print("| fit | H | R's H | explained variance | R's | seconds | R's seconds |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for file in files:
        case = json.loads(file.read_text())
        settings, x = case["settings"], np.array(case["x"])
        penalties = {name: settings[name] for name in ("tau", "lambda1", "lambda2", "lambda3")}
        model = FeatureGroupingSparsePCA(settings["K"], **penalties)
        # R takes a Gram matrix for XᵀX with n = p.
        gram = settings["type"] == "Gram"
        time = seconds(
            partial(model.fit_covariance, x / len(x)) if gram else partial(model.fit, x), 3
        )
        ours = model.objective_, model.explained_variance_ratio_.sum(), time
        theirs = case["H"], sum(case["pev"]), case["cpu_seconds"]
        cells = (f"{a:.4g} | {b:.4g} |" for a, b in zip(ours, theirs, strict=True))
        print(f"| {file.stem.removeprefix('fgspca_fit_')} |", *cells)


def speed(files: list[Path]) -> None:
    cases = {file.stem: np.loadtxt(file, delimiter=",") for file in files}
    cases |= {f"{n} × {p}": hidden_factors(n, p) for n, p in ((20_000, 200), (100, 20_000))}
    print("\n| data | H | seconds | peak MB | seconds with tuning |\n|---|--:|--:|--:|--:|")
    for name, X in cases.items():
        p = X.shape[1]
        model = FeatureGroupingSparsePCA(
            tau=0.15 * np.sqrt(10 / p), lambda1=1, lambda2=1 / p, lambda3=1
        )
        given = seconds(partial(model.fit, X), 2 if p < 1000 else 1)
        tuned = seconds(partial(FeatureGroupingSparsePCA().fit, X), 1)
        tracemalloc.start()
        model.fit(X)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"| {name} | {model.objective_:.2f} | {given:.2g} | {peak:.1f} | {tuned:.2g} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="hold R's fits and the CSV inputs")
    files = sorted(file for folder in parser.parse_args().folders for file in folder.iterdir())
    against_r([file for file in files if file.match("fgspca_fit_*.json")])
    speed([file for file in files if file.match("fgspca_bench_*.csv")])
