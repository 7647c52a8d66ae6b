"""The simulated regression problems that the benchmarks share."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit


def ar1_design(n: int, p: int, correlation: float, rng: np.random.Generator) -> np.ndarray:
    """Draw rows of unit-variance columns whose correlation decays geometrically."""
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return X


@dataclass(frozen=True)
class Simulation:
    """A data set and the truth behind it."""

    X: np.ndarray
    y: np.ndarray
    coef: np.ndarray
    correlation: float
    groups: np.ndarray | None

    def model_error(self, coef: np.ndarray, intercept: float = 0.0) -> float:
        """Return the expected squared error of the linear predictor on a new row."""
        error = coef - self.coef
        lags = np.arange(1 - len(error), len(error))
        return np.correlate(error, error, "full") @ self.correlation ** np.abs(lags) + intercept**2


def simulate(
    n: int,
    p: int,
    *,
    correlation: float = 0.5,
    signals: int = 8,
    smallest: float = 0.5,
    family: str = "gaussian",
    group_size: int = 1,
    seed: int = 0,
) -> Simulation:
    """Simulate ``signals`` active columns (or groups) of sizes up to 1.5, with noise sd 1."""
    rng = np.random.default_rng(seed)
    X = ar1_design(n, p, correlation, rng)
    groups = np.arange(p) // group_size
    active = np.isin(groups, rng.choice(groups[-1] + 1, signals, replace=False))
    coef = active * rng.uniform(smallest, 1.5, p) * rng.choice([-1, 1], p)
    mean = X @ coef
    if family == "logistic":
        y = rng.binomial(1, expit(mean))
    else:
        y = mean + (rng.standard_normal(n) if family == "gaussian" else rng.standard_t(4, n))
    return Simulation(X, y, coef, correlation, groups if group_size > 1 else None)


def wide(seed: int = 0, **options: object) -> Simulation:
    """Simulate 100 rows and 1,000 columns of correlation 0.5, with 8 signals."""
    return simulate(100, 1000, seed=seed, **options)


def tall(seed: int = 0, **options: object) -> Simulation:
    """Simulate 500 rows and 100 columns of correlation 0.7, with 10 signals."""
    return simulate(500, 100, correlation=0.7, signals=10, smallest=0.25, seed=seed, **options)
