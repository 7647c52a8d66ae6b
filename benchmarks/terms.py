"""Curves among many columns: model error beside mgcv's, and how often each shape is named."""

import argparse
import logging
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import pymc_epgig as eg
from benchmarks.tables import print_table
from benchmarks.timing import timed

#: The basis was chosen on seeds below this.
FIRST_SEED = 1000
ROWS, COLUMNS, NEW_ROWS = 300, 50, 2000
SHAPES = np.array(["curved", "curved", "linear"] + ["none"] * (COLUMNS - 3))


def truth(X: np.ndarray) -> np.ndarray:
    return 2 * np.sin(np.pi * X[:, 0]) + np.exp(2 * X[:, 1]) + 2 * X[:, 2]


def simulate(seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    X, new = np.split(rng.uniform(size=(ROWS + NEW_ROWS, COLUMNS)), [ROWS])
    return X, truth(X) + rng.standard_normal(ROWS), new


def posterior(seed: int) -> tuple[float, float, np.ndarray]:
    """Return the model error, the CPU seconds of the fit, and the shape of each column."""
    X, y, new = simulate(seed)
    run = {"draws": 500, "chains": 2, "cores": 1, "random_seed": seed, "progressbar": False}
    seconds, idata = timed(lambda: eg.sample(eg.build_model(X, y, smooth=range(COLUMNS)), **run))
    mean = eg.predict(idata, new).predictions["mean"]
    error = np.mean((mean.mean(["chain", "draw"]).to_numpy() - truth(new)) ** 2)
    return error, seconds, eg.shapes(idata)["shape"].to_numpy()


def estimator(seed: int, strength: str) -> tuple[float, float, np.ndarray]:
    X, y, new = simulate(seed)
    fit = eg.EPGIGRegressor(smooth=range(COLUMNS), strength=strength, progressbar=False)
    seconds, shapes = timed(lambda: fit.fit(X, y))[0], np.array(list(fit.shapes_.values()))
    return np.mean((fit.predict(new) - truth(new)) ** 2), seconds, shapes


def mgcv(seed: int, store: Path | None) -> tuple[float, float]:
    X, y, new = simulate(seed)
    with TemporaryDirectory() as folder:
        if not (saved := (store or Path(folder)) / f"mgcv_{seed}.txt").exists():
            np.savetxt(train := f"{folder}/train", np.column_stack([X, y]))
            np.savetxt(test := f"{folder}/new", new)
            command = ["Rscript", Path(__file__).with_name("terms_mgcv.R"), train, test]
            saved.write_bytes(subprocess.check_output(command))
        output = np.loadtxt(saved)
    return np.mean((output[1:] - truth(new)) ** 2), output[0]


def compare(count: int, shared: int, store: Path | None) -> Iterator[tuple]:
    yield (
        *("method", "runs", "model error", f"in the first {shared}", "CPU seconds"),
        *("sine: curved", "exponential: curved", "line: linear", "the other 47: none"),
    )
    seeds = range(FIRST_SEED, FIRST_SEED + count)
    methods = {
        "posterior": posterior,
        "`EPGIGRegressor`": lambda seed: estimator(seed, "cv"),
        'with `strength="1se"`': lambda seed: estimator(seed, "1se"),
    }
    for name, method in methods.items():
        errors, seconds, shapes = map(np.array, zip(*map(method, seeds), strict=True))
        right = (shapes == SHAPES).mean(axis=0)
        rates = (f"{rate:.1%}" for rate in (*right[:3], right[3:].mean()))
        yield name, count, errors.mean(), errors[:shared].mean(), np.median(seconds), *rates
    errors, seconds = np.transpose([mgcv(seed, store) for seed in seeds[:shared]])
    yield "mgcv", shared, errors.mean(), errors.mean(), np.median(seconds), *[""] * 4


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--mgcv", type=int, default=3, help="how many of them mgcv fits too")
    parser.add_argument("--store", type=Path, help="a folder that keeps mgcv's slow fits")
    arguments = parser.parse_args()
    # These short runs do not all meet the sampler's own standard of convergence.
    logging.getLogger("pymc").disabled = True
    print_table(compare(arguments.runs, min(arguments.mgcv, arguments.runs), arguments.store))
