"""Sparse and ridge regressions of several targets, tuned by their marginal likelihood.

They need no folds and no compiling, and read the columns only through products.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from scipy.special import betaln, chdtrc, softmax

#: A share of a sum of squares that is this small is rounding.
ROUNDING = 1e-9
#: Forward selection stops at this many columns, or so many after its best fit so far.
MOST_STEPS, PATIENCE = 100, 15
#: Once some columns are evident, more join at this false discovery rate. To adjust for a needless
#: column costs a little precision, but to leave out a weak one costs bias.
LENIENT_FDR = 0.5
#: The greatest ratio of signal to noise that ridge tries. More would interpolate a wide design.
MOST_SIGNAL = 9.0
#: The powers of the eigenvalues that it tries, and the evidence that each must gain over ridge.
POWERS, POWER_COST = (1.0, 2.0, 3.0), 3.0
#: The spectrum is exact if the shorter side, and the number of entries, are at most these.
EXACT_SIDE, EXACT_SIZE = 400, 2**23
#: Otherwise it comes from a Krylov space of so many random probes, and at most so many steps.
PROBES, DEPTH = 12, 20


@dataclass(frozen=True, eq=False)
class Regressors:
    """Columns whose inner products are mean products over some independent observations.

    Attributes
    ----------
    X : LinearOperator
    squares : ndarray
        The squared length of each column: about 1, until other columns are taken out of it.
    count : float
        The number of observations, less one for each direction that has been taken out.
    """

    X: LinearOperator
    squares: np.ndarray
    count: float

    def dense(self, columns: np.ndarray) -> np.ndarray:
        """Return some columns as an array."""
        picks = np.zeros((len(self.squares), len(columns)))
        picks[columns, np.arange(len(columns))] = 1.0
        return self.X @ picks

    def take(self, columns: np.ndarray) -> Self:
        """Return some of the columns."""
        picks = sparse.eye_array(len(self.squares), format="csc")[:, columns]
        return replace(self, X=self.X @ aslinearoperator(picks), squares=self.squares[columns])

    def without(self, basis: np.ndarray) -> Self:
        """Return the residuals of the columns on some orthonormal ones."""
        if not basis.size:
            return self
        explained = (self.X.T @ basis).T
        X = self.X - aslinearoperator(basis) @ aslinearoperator(explained)
        squares = self.squares - np.square(explained).sum(axis=0)
        return type(self)(X, squares.clip(0), self.count - basis.shape[1])


class Fit(NamedTuple):
    """A regression of some targets.

    Attributes
    ----------
    coef : ndarray of shape (column, target)
    evidence : float
        Twice the log Bayes factor against no relation.
    doubt : ndarray of shape (column, target), optional
        One sd of the change in ``coef`` that the choice of its prior leaves open, but for its size.
    """

    coef: np.ndarray
    evidence: float
    doubt: np.ndarray | None = None


def span(columns: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of columns whose length was about 1, less what is rounding."""
    vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, sizes**2 > ROUNDING]


def fit_sparse(regressors: Regressors, targets: np.ndarray) -> tuple[Fit, np.ndarray]:
    """Regress orthonormal targets on the columns that forward selection finds for all of them.

    Return the fit, and an orthonormal basis of those columns.
    """
    p, width = len(regressors.squares), targets.shape[1]
    basis, deviances, evidences = np.empty((len(targets), 0)), [0.0], [0.0]
    for column, deviance in _forward_steps(regressors, targets):
        basis = np.column_stack([basis, column])
        deviances.append(deviance)
        evidences.append(_subset_evidence(deviance, basis.shape[1], width, p))
        if basis.shape[1] >= np.argmax(evidences) + PATIENCE:
            break
    size, p_values = int(np.argmax(evidences)), chdtrc(width, np.diff(deviances).clip(0))
    while 0 < size < len(p_values) and p_values[size] < LENIENT_FDR * (size + 1) / p:
        size += 1
    basis, coef = basis[:, :size], np.zeros((p, width))
    if size:
        # Any copies of the chosen columns share their coefficients, so that order does not matter.
        members = regressors.without(basis).squares <= ROUNDING
        coordinates = (regressors.X.T @ basis)[members].T
        coef[members] = np.linalg.lstsq(coordinates, basis.T @ targets)[0]
    return Fit(coef, max(evidences)), basis


def _forward_steps(
    regressors: Regressors, targets: np.ndarray
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the direction that each best column adds, and the fall in the deviance so far."""
    X, width, basis = regressors.X, targets.shape[1], np.empty((len(targets), 0))
    # These describe what the chosen columns leave of the others and of the targets.
    squares, products = regressors.squares.copy(), X.T @ targets
    residual = (1 + ROUNDING) * np.eye(width)
    for size in range(1, min(MOST_STEPS, int(regressors.count / 3) - width + 1) + 1):
        if not len(usable := np.flatnonzero(squares > ROUNDING)):
            return
        gains = np.vecdot(products[usable] @ np.linalg.inv(residual), products[usable])
        column = regressors.dense(usable[[np.argmax(gains / squares[usable])]])[:, 0]
        column -= basis @ (basis.T @ column)
        column /= np.linalg.norm(column)
        basis = np.column_stack([basis, column])
        overlaps, explained = X.T @ column, column @ targets
        squares -= overlaps**2
        products -= np.outer(overlaps, explained)
        residual -= np.outer(explained, explained)
        yield column, -(regressors.count - size) * np.linalg.slogdet(residual)[1]


def _subset_evidence(deviance: float, size: int, width: int, p: int) -> float:
    """Return that of ``size`` columns out of p, which lower the deviance by so much.

    The coefficients have Zellner's prior, with the g that suits them best. The subsets of a size
    share a prior probability that falls as 1 / (size + 1).
    """
    n_coef = size * width
    occam = n_coef * (1 + math.log(max(deviance / n_coef, 1.0)))
    log_subsets = -math.log(p + 1) - betaln(p - size + 1, size + 1)
    return deviance - occam - 2 * (log_subsets + math.log(size + 1))


def fit_ridge(regressors: Regressors, targets: np.ndarray) -> Fit:
    """Regress orthonormal targets on all the columns, averaging over normal priors.

    The prior variance of the fit along a principal component is in proportion to a power of its
    eigenvalue. The first power is ridge, and higher ones favour the leading components. The R² has
    a uniform prior. The evidence is that of the best of these priors, as REML would choose it.
    """
    (p, width), count = (len(regressors.squares), targets.shape[1]), regressors.count
    if regressors.squares.max(initial=0) <= ROUNDING:
        return Fit(np.zeros((p, width)), 0.0)
    values, vectors, repeats = _spectrum(regressors.X, targets)
    scores = vectors.T @ (regressors.X.T @ targets) / np.sqrt(values)[:, None]
    grid = np.geomspace(1 / count, MOST_SIGNAL, 50)
    signals, powers = (axis.ravel() for axis in np.meshgrid(grid, POWERS))
    # Each row is a prior. It holds the ratio of signal to noise in every component.
    ratios = values ** powers[:, None]
    ratios *= (count * signals / (ratios @ repeats))[:, None]
    kept = ratios / (1 + ratios)
    residuals = ((1 + ROUNDING) * np.eye(width) - scores.T * row @ scores for row in kept)
    evidences = -count * np.array([np.linalg.slogdet(residual)[1] for residual in residuals])
    evidences -= width * np.log1p(ratios) @ repeats + POWER_COST * (powers > 1)
    weights = softmax(evidences / 2 + np.log(signals / (1 + signals) ** 2))
    mean, doubt = _mean_and_doubt(kept, weights, np.square(scores).sum(axis=1))
    coef = scores / np.sqrt(values)[:, None]
    return Fit(vectors @ (mean[:, None] * coef), evidences.max(), vectors @ (doubt[:, None] * coef))


def _mean_and_doubt(
    kept: np.ndarray, weights: np.ndarray, squares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of some fits, and one sd of the main way in which their shapes differ.

    Each fit keeps some share of each component, in which the targets have these ``squares``.
    """
    mean, lengths = weights @ kept, np.sqrt(kept**2 @ squares).clip(ROUNDING)
    shapes = kept * (math.sqrt(mean**2 @ squares) / lengths)[:, None]
    deviations = np.sqrt(weights)[:, None] * (shapes - weights @ shapes)
    # Most of the priors are out of the question.
    deviations = deviations[weights > ROUNDING]
    return mean, np.linalg.eigh(deviations * squares @ deviations.T)[1][:, -1] @ deviations


def _spectrum(X: LinearOperator, targets: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the positive eigenvalues of XᵀX, their vectors, and for how many each one stands."""
    n, p = X.shape
    if min(n, p) > EXACT_SIDE or n * p > EXACT_SIZE:
        return _ritz_spectrum(X, targets)
    # The smaller of the two Gram matrices has them all.
    tall = X @ np.eye(p) if p <= n else X.T @ np.eye(n)
    values, vectors = _positive_part(tall.T @ tall)
    return values, vectors if p <= n else tall @ vectors / np.sqrt(values), np.ones(len(values))


def _ritz_spectrum(X: LinearOperator, targets: np.ndarray) -> tuple[np.ndarray, ...]:
    """Approximate :func:`_spectrum` by stochastic Lanczos quadrature, with fixed probes."""
    probes = X.T @ np.random.default_rng(0).choice([-1.0, 1.0], (X.shape[0], PROBES))
    block, images = np.hstack([X.T @ targets, probes]), []
    basis = np.empty((X.shape[1], 0))
    # Many targets make a large space in few steps.
    for _ in range(np.clip(EXACT_SIDE // block.shape[1], 4, DEPTH)):
        block = block / np.linalg.norm(block, axis=0).clip(ROUNDING)
        # Once would leave a rounding error that grows at each step.
        for _ in range(2):
            block -= basis @ (basis.T @ block)
        if not (block := span(block)).size:
            break
        basis, block = np.hstack([basis, block]), X.T @ (X @ block)
        images.append(block)
    values, vectors = _positive_part(basis.T @ np.hstack(images))
    vectors = basis @ vectors
    return values, vectors, np.square(vectors.T @ probes).mean(axis=1) / values


def _positive_part(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(gram)
    return values[values > ROUNDING], vectors[:, values > ROUNDING]
