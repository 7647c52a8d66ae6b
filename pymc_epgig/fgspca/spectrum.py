"""A covariance matrix held as a factor, so that wide data need no p × p array."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import eigh, orth, qr

from pymc_epgig.linalg.compression import eigen_root


def orient(B: np.ndarray) -> np.ndarray:
    """Flip each row that is more negative than positive, which no order of features affects."""
    lean = np.sum(B * abs(B), axis=1)
    # A balanced row is led by its first large entry.
    first = np.argmax(abs(B) > 0.5 * abs(B).max(axis=1, keepdims=True), axis=1)
    lean = np.where(abs(lean) > 1e-9 * np.sum(B * B, axis=1), lean, B[range(len(B)), first])
    return np.where(lean[:, None] < 0, 0.0 - B, B)


def unit_rows(B: np.ndarray) -> np.ndarray:
    """Scale each row that is not zero to unit length."""
    lengths = np.linalg.norm(B, axis=1, keepdims=True)
    return B / np.where(lengths > 0, lengths, 1.0)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """S = FᵀF, where row k of F is the k-th eigenvector times the root of its eigenvalue."""

    factor: np.ndarray
    variances: np.ndarray

    @classmethod
    def of_rows(cls, X: np.ndarray) -> Self:
        """Factor XᵀX / n."""
        n, p = X.shape
        if n >= p:
            return cls.of_covariance(X.T @ X / n)
        variances, vectors = eigh(X @ X.T / n, driver="evd")
        return cls(orient(vectors[:, ::-1].T @ X / np.sqrt(n)), variances[::-1].clip(0))

    @classmethod
    def of_covariance(cls, S: np.ndarray) -> Self:
        """Factor S. Negative eigenvalues beyond those of rounded entries are refused."""
        variances, vectors = eigh(S, driver="evd")
        if variances[0] < -0.01 * variances[-1]:
            raise ValueError(
                f"covariance is not positive semi-definite: its eigenvalues run from "
                f"{variances[0]:.3g} to {variances[-1]:.3g}. If it was computed pair by pair, "
                "compute it from complete rows instead."
            )
        variances = variances[::-1].clip(0)
        factor = orient(eigen_root(variances, vectors[:, ::-1]))
        return cls(np.ascontiguousarray(factor), variances)

    def adjusted_variances(self, components: np.ndarray) -> np.ndarray:
        """Return the variance of each score that the earlier ones do not explain.

        This is the diagonal of a QR factorisation, squared (Zou, Hastie and Tibshirani 2006), but
        it stays right after a component that is zero or redundant.
        """
        scores = self.factor @ components.T
        variances = np.empty(len(components))
        for k, score in enumerate(scores.T):
            basis = orth(scores[:, :k])
            variances[k] = np.sum((score - basis @ (basis.T @ score)) ** 2)
        return variances

    def rank_components(self, components: np.ndarray) -> np.ndarray:
        """Return the order in which each component adds the most variance to those before it."""
        return qr(self.factor @ components.T, mode="r", pivoting=True)[1]

    def residual_variance(self, B: np.ndarray) -> float:
        """Return the variance that a regression of the features on the scores leaves."""
        explained = orth(self.factor @ unit_rows(B).T) ** 2
        return self.variances @ (1 - explained.sum(axis=1))
