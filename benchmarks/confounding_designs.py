"""Simulated studies of a treatment, in the first column, that has no effect."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

#: The correlation of neighbouring columns, where they are correlated.
NEIGHBOURS = 0.5


class Design(NamedTuple):
    """The first ``active`` columns each add so much to the treatment, and to y's predictor."""

    rows: int
    columns: int
    active: int
    to_treatment: float
    to_outcome: float
    binary: bool = False


DESIGNS = {
    "300 × 100, all confound": Design(300, 100, 100, 0.1, 0.05),
    "300 × 100, ten confound a binary treatment": Design(300, 100, 10, 0.5, 0.12, binary=True),
    "150 × 300, ten confound": Design(150, 300, 10, 0.5, 0.12),
    "150 × 300, all confound": Design(150, 300, 300, 0.08, 0.03),
    "150 × 300, randomised": Design(150, 300, 10, 0.0, 0.12),
    "300 × 100, six predict the treatment alone": Design(300, 100, 6, 0.5, 0.0),
}
#: The family of each setting, and whether its columns are correlated.
SETTINGS = {
    "Gaussian": ("gaussian", False),
    "correlated": ("gaussian", True),
    "logistic": ("logistic", False),
    "Poisson": ("poisson", False),
    "Cox": ("cox", False),
}


def simulate(design: Design, setting: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the treatment beside the other columns, and the outcome."""
    family, correlated = SETTINGS[setting]
    rng = np.random.default_rng([seed, list(SETTINGS).index(setting), *design[:3]])
    X = rng.standard_normal((design.rows, design.columns))
    if correlated:
        X[:, 1:] *= np.sqrt(1 - NEIGHBOURS**2)
        X = lfilter([1.0], [1.0, -NEIGHBOURS], X)
    total = X[:, : design.active].sum(axis=1)
    treatment = design.to_treatment * total + rng.standard_normal(design.rows)
    if design.binary:
        treatment = treatment > 0
    return np.column_stack([treatment, X]), outcome(rng, family, design.to_outcome * total)


def outcome(rng: np.random.Generator, family: str, predictor: np.ndarray) -> np.ndarray:
    if family == "logistic":
        return rng.binomial(1, expit(predictor))
    if family == "poisson":
        return rng.poisson(np.exp(predictor))
    if family == "cox":
        # About a quarter of the times are censored.
        time, end = rng.exponential(np.exp(-predictor)), rng.exponential(3.0, len(predictor))
        return np.column_stack([np.minimum(time, end), time <= end])
    return predictor + rng.standard_normal(len(predictor))
