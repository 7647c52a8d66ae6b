"""A table of four times the workers' memory: the cost of a fit, and the result beside NumPy's."""

import resource
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import pymc_epgig as eg
from benchmarks.tables import print_table
from benchmarks.timing import timed

WORKERS, LIMIT, COLUMNS, CHUNK = 2, 400_000_000, 100, 10_000
ROWS = 4 * WORKERS * LIMIT // (8 * COLUMNS)
NAMES = ["coef", "intercept", "sigma"]


def simulate(n: int) -> tuple[da.Array, da.Array]:
    """Return lazy X and y. Column 0 is a time in seconds, and some effects are barely seen."""
    rng = da.random.default_rng(0)
    Z = rng.standard_normal((n, COLUMNS), chunks=(CHUNK, COLUMNS))
    coef = np.append(np.geomspace(1, 1e-3, 10), np.zeros(COLUMNS - 10))
    y = Z.map_blocks(np.dot, coef, drop_axis=1, dtype=float) + rng.standard_normal(n, chunks=CHUNK)
    first = np.arange(COLUMNS) == 0
    return Z.map_blocks(lambda z: z * np.where(first, 1e5, 1) + 1.7e9 * first, dtype=float), y


def fit(X: Any, y: Any, cv: Any = 5) -> Any:
    # At the default tolerance, the solver's own error would hide that of the reduction.
    return eg.EPGIGRegressor(cv=cv, tol=1e-9, progressbar=False).fit(X, y)


def sample(X: Any, y: Any, seed: int = 1) -> Any:
    return eg.sample(eg.build_model(X, y), cores=1, random_seed=seed, progressbar=False)


def costs(client: Client, posteriors: list) -> Iterator[tuple]:
    """Time three sizes, and add each one's posterior to a list."""

    def clock() -> float:
        return time.process_time() + sum(client.run(lambda: time.process_time()).values())

    yield (
        *("rows", "X over the workers' memory", "EM, CPU s", "per million rows"),
        *("`build_model` and `sample`, CPU s", "per million rows", "a worker's peak, MB"),
    )
    for n in ROWS // 4, ROWS // 2, ROWS:
        X, y = simulate(n)
        (em, _), (gibbs, posterior) = (
            timed(partial(job, X, y), clock=clock) for job in (fit, sample)
        )
        posteriors.append(posterior)
        peaks = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        share, peak = X.nbytes / (WORKERS * LIMIT), 1024 * max(peaks.values()) / 1e6
        yield n, share, em, 1e6 * em / n, gibbs, 1e6 * gibbs / n, peak


def differences(lazy: tuple, eager: tuple) -> Iterator[tuple]:
    import arviz as az

    def relative(a: np.ndarray, b: np.ndarray) -> float:
        return float(np.max(np.abs(a - b) / np.where(b == 0, 1, np.abs(b))))

    yield "quantity", "measure", "largest difference"
    yield (
        "EM's held-out errors",
        "relative",
        relative(*(r[0].surface_.scores for r in (lazy, eager))),
    )
    yield "EM's coefficients", "relative", relative(lazy[0].coef_, eager[0].coef_)
    a, b = (az.summary(r[1], var_names=NAMES, round_to="none") for r in (lazy, eager))
    for name in "mean", "sd":
        errors = (a[name] - b[name]) / np.hypot(a[f"mcse_{name}"], b[f"mcse_{name}"])
        yield f"{len(a)} posterior {name}s", "in Monte Carlo errors", errors.abs().max()


def main() -> None:
    from sklearn.model_selection import KFold

    # The workers may not spill to disk, and are killed if they pass their limit.
    dask.config.set({f"distributed.worker.memory.{name}": False for name in ("target", "spill")})
    cluster = LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        memory_limit=LIMIT,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    table, folds = simulate(ROWS), KFold(5, shuffle=True, random_state=0)
    with cluster, Client(cluster) as client:
        for job in fit, sample:
            job(*simulate(4 * CHUNK))
        print_table(costs(client, posteriors := []))
        lazy = fit(*table, folds), posteriors[-1]
    X, y = np.empty(table[0].shape), np.empty(ROWS)
    da.store(table, (X, y), scheduler="synchronous")
    print_table(differences(lazy, (fit(X, y, folds), sample(X, y, seed=2))))


if __name__ == "__main__":
    main()
