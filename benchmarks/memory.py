"""The peak resident memory that build_model and sample add to the caller's own X."""

import logging
import resource
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import psutil

import pymc_epgig as eg
from benchmarks.tables import print_table

SHAPES = (200_000, 100), (500, 40_000)
RUN = {"draws": 10, "tune": 10, "cores": 1, "log_likelihood": False, "progressbar": False}


def simulate(n: int, p: int, family: str, kind: str) -> tuple[Any, np.ndarray]:
    rng = np.random.default_rng(0)
    if kind == "NumPy":
        X = rng.standard_normal((n, p))
        y = X[:, 0] + rng.standard_normal(n)
    else:
        # Each column has its own memory, as after read_csv.
        X = pd.DataFrame({f"x{j}": rng.standard_normal(n) for j in range(p)}, copy=False)
        y = X["x0"].to_numpy() + rng.standard_normal(n)
    return X, y > 0 if family == "logistic" else y


def peaks(n: int, p: int, family: str, kind: str) -> list[float]:
    """Return the copies of X that have been added at the peak, after each call. For Linux."""
    logging.disable(logging.WARNING)
    # A small problem of the same shape loads the libraries and the kernels.
    small = simulate(*((2000, 20) if n > p else (50, 200)), family, kind)
    eg.sample(eg.build_model(*small, family=family), random_seed=1, **RUN)
    X, y = simulate(n, p, family, kind)
    before = psutil.Process().memory_info().rss

    def added() -> float:
        return (1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / (8 * n * p)

    model = eg.build_model(X, y, family=family)
    built = added()
    draws = eg.sample(model, random_seed=1, **RUN)["posterior"].nbytes
    return [built, added() - draws / (8 * n * p)]


def rows() -> Iterator[tuple]:
    yield "X", "family", "input", "copies after `build_model`", "after `sample`, less the draws"
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for (n, p), *case in product(SHAPES, ("gaussian", "logistic"), ("NumPy", "pandas")):
            if case[1] == "NumPy":
                # Compiling would set the peak, so another process does it.
                pool.submit(peaks, n // 10, p // 10, *case).result()
            yield f"{n:,} × {p:,}", *case, *pool.submit(peaks, n, p, *case).result()


if __name__ == "__main__":
    print_table(rows())
