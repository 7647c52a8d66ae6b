import numpy as np
import pytest
from scipy.special import log_softmax


class Dense:
    """The composite likelihood written the slow way, from the indicator matrix."""

    def __init__(self, X, levels, weights=None):
        columns = zip(np.asarray(X).T, levels, strict=True)
        self.D = np.hstack([column[:, None] == np.array(own) for column, own in columns]) * 1.0
        self.owner = np.repeat(range(len(levels)), [len(own) for own in levels])
        weights = np.ones(len(X)) if weights is None else weights
        self.weights = weights / weights.sum()

    def log_proba(self, couplings, fields):
        logits = fields + self.D @ couplings
        parts = [log_softmax(logits[:, self.owner == j], axis=1) for j in np.unique(self.owner)]
        return np.hstack(parts)

    def evaluate(self, couplings, fields):
        log_proba = self.log_proba(couplings, fields)
        residual = self.weights[:, None] * (np.exp(log_proba) - self.D)
        M = residual.T @ self.D * (self.owner[:, None] != self.owner)
        return -self.weights @ (log_proba * self.D).sum(axis=1), M + M.T, residual.sum(axis=0)


@pytest.fixture
def dense():
    return Dense


@pytest.fixture
def chain():
    """400 rows in which each of six columns often copies the one before it."""
    rng = np.random.default_rng(1)
    X = rng.integers(3, size=(400, 6))
    for j in range(1, 6):
        X[:, j] = np.where(rng.random(400) < 0.4, X[:, j - 1], X[:, j])
    return X
