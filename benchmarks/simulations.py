"""The simulated regression problems that the benchmarks share."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, ndtri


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


def respond(
    rng: np.random.Generator, family: str, X: np.ndarray, coef: np.ndarray, mean_count: float
) -> np.ndarray:
    """Draw a response. Effects on counts and hazards are halved, and there are four classes."""
    linear, n = X @ coef, len(X)
    match family:
        case "logistic":
            return rng.binomial(1, expit(linear))
        case "poisson" | "negative_binomial":
            means = np.exp(linear / 2) * (1 if family == "poisson" else rng.gamma(3, size=n))
            return rng.poisson(mean_count * means / means.mean())
        case "ordinal":
            return np.digitize(linear + rng.logistic(size=n), [-2, 0, 2])
        case "multinomial":
            effects = coef[:, None] * rng.standard_normal((len(coef), 4)) / np.sqrt(2)
            return (X @ effects + rng.gumbel(size=(n, 4))).argmax(axis=1)
        case "cox":
            times, ends = rng.exponential(np.exp(-linear / 2)), rng.exponential(2, n)
            return np.column_stack([np.minimum(times, ends).round(2), times < ends])
    return linear + (rng.standard_normal(n) if family == "gaussian" else rng.standard_t(4, n))


def simulate(
    n: int,
    p: int,
    *,
    correlation: float = 0.5,
    signals: int = 8,
    smallest: float = 0.5,
    family: str = "gaussian",
    group_size: int = 1,
    mean_count: float = 3.0,
    seed: int = 0,
) -> Simulation:
    """Simulate ``signals`` active columns (or groups) of sizes up to 1.5, with noise sd 1."""
    rng = np.random.default_rng(seed)
    X = ar1_design(n, p, correlation, rng)
    groups = np.arange(p) // group_size
    active = np.isin(groups, rng.choice(groups[-1] + 1, signals, replace=False))
    coef = active * rng.uniform(smallest, 1.5, p) * rng.choice([-1, 1], p)
    y = respond(rng, family, X, coef, mean_count)
    return Simulation(X, y, coef, correlation, groups if group_size > 1 else None)


def wide(seed: int = 0, **options: object) -> Simulation:
    """Simulate 100 rows and 1,000 columns of correlation 0.5, with 8 signals."""
    return simulate(100, 1000, seed=seed, **options)


def tall(seed: int = 0, **options: object) -> Simulation:
    """Simulate 500 rows and 100 columns of correlation 0.7, with 10 signals."""
    return simulate(500, 100, correlation=0.7, signals=10, smallest=0.25, seed=seed, **options)


def rare(seed: int = 0) -> Simulation:
    """Simulate 5,000 rows and 100 columns, with 5 signals and 55 events."""
    data = simulate(5000, 100, signals=5, smallest=0.25, seed=seed)
    coef = data.coef / 2
    latent = data.X @ coef + np.random.default_rng(seed).logistic(size=5000)
    return replace(data, y=latent > np.sort(latent)[-56], coef=coef)


def strong_ordinal(seed: int = 0) -> Simulation:
    """Simulate five ordered classes of equal size, from :func:`tall` with its effects doubled."""
    data = tall(seed)
    latent = data.X @ (2 * data.coef) + np.random.default_rng(seed).logistic(size=len(data.X))
    y = np.digitize(latent, np.quantile(latent, [0.2, 0.4, 0.6, 0.8]))
    return replace(data, y=y, coef=2 * data.coef)


def polygenic(seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Simulate 1,600 genotypes at 2,600 linked loci. A fifth of them explain half of a trait."""
    rng = np.random.default_rng(seed)
    cuts = ndtri(rng.uniform(0.05, 0.5, 2600))
    X = sum(1.0 * (ar1_design(1600, 2600, 0.9, rng) < cuts) for _ in range(2))
    genetic = X @ (rng.standard_normal(2600) * (rng.random(2600) < 0.2))
    return X, genetic / genetic.std() + rng.standard_normal(1600)
