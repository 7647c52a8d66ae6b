"""Simulated responses with known effects, and short posteriors of them, for ``benchmarks.sets``."""

import pickle
from functools import cache
from pathlib import Path

import numpy as np
import xarray as xr

import pymc_epgig as eg
from benchmarks.datasets import load
from benchmarks.simulations import ar1_design

#: The shares of the response's variance that the effects explain, taken in turn.
WEAK, STRONG = (0.05, 0.1, 0.2, 0.4), (0.2, 0.4, 0.7, 0.9)
#: The columns, the family and the shares of each study.
STUDIES = {
    "independent": ("independent", "gaussian", STRONG),
    "AR(1)": ("AR(1)", "gaussian", STRONG),
    "nir_glucose": ("nir_glucose", "gaussian", STRONG),
    "geno_n3": ("geno_n3", "gaussian", WEAK),
    "geno_n3, logistic": ("geno_n3", "logistic", WEAK),
    "geno_n3, Cox": ("geno_n3", "cox", WEAK),
    "pure noise": (None, "gaussian", (0.0,)),
}
#: The warm-up and the draws of each of two chains, for a Gaussian response and for the others.
SHORT, SHORTER = {"tune": 100, "draws": 300}, {"tune": 75, "draws": 200}


@cache
def columns(folder: Path, name: str) -> np.ndarray:
    """Return a standardised design: a public one, or 200 rows of 300 normal columns."""
    if name in ("independent", "AR(1)"):
        X = ar1_design(200, 300, 0.95 * (name == "AR(1)"), np.random.default_rng(0))
    else:
        X = load(folder, name)[0].to_numpy(float)
    return (X - X.mean(axis=0)) / X.std(axis=0)


def simulate(folder: Path, study: str, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return X, a response with 1 to 5 normal effects, and their columns."""
    name, family, shares = STUDIES[study]
    # Pure noise takes the four designs in turn.
    X = columns(folder, name or list(STUDIES)[seed % 4])
    rng, share = np.random.default_rng([seed, *study.encode()]), shares[seed % len(shares)]
    truth = rng.choice(X.shape[1], 1 + seed % 5, replace=False)
    signal, n = X[:, truth] @ rng.standard_normal(len(truth)), len(X)
    signal *= np.sqrt(share / (1 - share)) / signal.std()
    # The other families have the same shares on the scale of their latent noise.
    if family == "logistic":
        y = 1.0 * (signal * np.pi / np.sqrt(3) + rng.logistic(size=n) > 0)
    elif family == "cox":
        event, end = rng.exponential(np.exp(-signal * np.pi / np.sqrt(6))), rng.exponential(3, n)
        y = np.column_stack([np.minimum(event, end), event <= end])
    else:
        y = signal + rng.standard_normal(n)
    return X, y, truth if share else truth[:0]


def posterior(X: np.ndarray, y: np.ndarray, family: str, seed: int, **options: int) -> xr.DataTree:
    """Sample on one core."""
    model = eg.build_model(X, y, family=family)
    quiet = {"cores": 1, "progressbar": False, "log_likelihood": False}
    return eg.sample(model, random_seed=seed, **quiet, **options)


def short_posterior(folder: Path, study: str, seed: int, store: Path | None) -> xr.DataTree:
    """Return a short run on a simulated response, from a folder of earlier ones if it is there."""
    file = store and store / f"{study} {seed}.pickle"
    if file and file.exists():
        return pickle.loads(file.read_bytes())
    X, y, _ = simulate(folder, study, seed)
    family = STUDIES[study][1]
    length = SHORT if family == "gaussian" else SHORTER
    idata = posterior(X, y, family, seed, chains=2, thin=1, **length)
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(pickle.dumps(idata))
    return idata
