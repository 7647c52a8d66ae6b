"""The likelihood of many columns with their coefficients integrated out, and a draw of those.

The method suits the shape of the columns. Each takes rows whose precisions are ``state.weights``
over ``noise**2``, and prior standard deviations, the first few of them times c.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack
from scipy.sparse.linalg import LinearOperator, cg

from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.state import State

#: A squared pivot this far below its diagonal entry has lost too many digits.
LEAST_PIVOT = 1e-9


class Marginal(NamedTuple):
    """The log marginal likelihood, less the rows' own normaliser, and a way to draw."""

    density: float
    draw: Callable[[np.random.Generator], np.ndarray]


def cholesky(matrix: np.ndarray, ridge: np.ndarray | float) -> np.ndarray | None:
    """Add to a diagonal in place, and return the lower factor unless rounding swamps a pivot."""
    matrix.ravel()[:: len(matrix) + 1] += ridge
    diagonal = matrix.diagonal().copy()
    factor, failed = lapack.dpotrf(matrix.T, lower=1, clean=0, overwrite_a=1)
    return None if failed or not (factor.diagonal() ** 2 > LEAST_PIVOT * diagonal).all() else factor


class Tall:
    """In as many dimensions as there are columns."""

    def __init__(self, X: np.ndarray, sd: np.ndarray, moving: int, gram: np.ndarray) -> None:
        self.X, self.sd, self.moving, self.gram = X, sd, moving, gram

    def under(self, sd: np.ndarray) -> "Tall":
        """Return the solver for other prior standard deviations."""
        return Tall(self.X, sd, self.moving, self.gram)

    def marginal(self, c: float, noise: float, y: np.ndarray) -> Marginal:
        """Integrate the coefficients out: by QR, if the Gram matrix is not good enough."""
        root, k = noise / self.sd, len(self.sd)
        root[: self.moving] /= c
        if (factor := cholesky(self.gram.copy(), root**2)) is not None:
            mean = lapack.dpotrs(factor, y @ self.X, lower=1)[0]
        else:
            rows = np.block([[self.X, y[:, None]], [np.diag(root), np.zeros((k, 1))]])
            upper = np.linalg.qr(rows, mode="r")
            factor, mean = upper[:k, :k].T, linalg.solve_triangular(upper[:k, :k], upper[:k, k])
        # A sum of squares, where the usual y'y - mean'score would cancel in a close fit.
        residual, prior = y - self.X @ mean, root * mean
        # A flat prior has no normaliser, but its precision follows the noise like the others.
        density = np.log(np.where(root > 0, root, noise) / np.abs(factor.diagonal())).sum()

        def draw(rng: np.random.Generator) -> np.ndarray:
            return mean + noise * blas.dtrsv(factor, rng.standard_normal(k), lower=1, trans=1)

        return Marginal(density - 0.5 * (residual @ residual + prior @ prior) / noise**2, draw)


class Wide:
    """In as many dimensions as there are rows (Bhattacharya, Chakraborty and Mallick 2016)."""

    def __init__(
        self, design: Design, roots: np.ndarray, columns: np.ndarray, sd: np.ndarray, moving: int
    ) -> None:
        self.design, self.roots, self.columns = design, roots, columns
        self.sd, self.moving = sd, moving
        self.moved, self.held = self._products(0, moving), self._products(moving, len(sd))

    def _products(self, start: int, stop: int) -> np.ndarray:
        """Return the rows' covariance from some columns, without a copy of them all."""
        n = len(self.roots)
        total, band = np.zeros((n, n), order="F"), max(2**17 // n, 128)
        for some in (slice(k, min(k + band, stop)) for k in range(start, stop, band)):
            X = self.design.columns(self.columns[some])
            X *= self.sd[some]
            blas.dsyrk(1.0, X, 1.0, total, lower=1, overwrite_c=1)
        total *= self.roots
        total *= self.roots[:, None]
        return total.T

    def under(self, sd: np.ndarray) -> "Wide":
        """Return the solver for other prior standard deviations."""
        return Wide(self.design, self.roots, self.columns, sd, self.moving)

    def marginal(self, c: float, noise: float, y: np.ndarray) -> Marginal:
        """Integrate the coefficients out."""
        design, roots, columns, sd = self.design, self.roots, self.columns, self.sd.copy()
        sd[: self.moving] *= c
        if (factor := cholesky(c * c * self.moved + self.held, noise * noise)) is None:
            # QR finds the same factor without squaring, and so keeps a close fit's digits.
            rows = np.vstack([(design.columns(columns) * sd).T * roots, noise * np.eye(len(y))])
            factor = np.linalg.qr(rows, mode="r").T
        white, n = blas.dtrsv(factor, y, lower=1), len(y)

        def draw(rng: np.random.Generator) -> np.ndarray:
            prior = np.zeros(design.n_columns)
            prior[columns] = sd * rng.standard_normal(len(sd))
            gap = y - roots * design.times(prior) - noise * rng.standard_normal(n)
            scores = design.scores(roots * lapack.dpotrs(factor, gap, lower=1)[0])
            return prior[columns] + sd * sd * scores[columns]

        density = np.log(noise / np.abs(factor.diagonal())).sum() - 0.5 * white @ white
        return Marginal(density, draw)


def choose_solver(
    design: Design, state: State, columns: np.ndarray, sd: np.ndarray, moving: int
) -> Tall | Wide:
    """Return the solver for some columns, of which c multiplies the first ``moving``."""
    roots = np.sqrt(state.weights)
    if len(columns) > len(roots) and not design.pseudo_precision:
        return Wide(design, roots, columns, sd, moving)
    X = design.columns(columns)
    X *= roots[:, None]
    known = design.gram[columns][:, columns] / state.sigma[0] ** 2 if design.gram.size else X.T @ X
    return Tall(X, sd, moving, known)


def draw_by_conjugate_gradients(
    rng: np.random.Generator, design: Design, state: State, sd: np.ndarray
) -> None:
    """Solve for a perturbed mean, preconditioned by the prior (Nishimura and Suchard 2023)."""
    weights, penalized = state.weights, len(state.mixing)
    # The prior says little about an unpenalized coefficient, so the likelihood sets its unit.
    unit = sd.copy()
    unit[penalized:] = (design.squares(weights)[penalized:] + sd[penalized:] ** -2) ** -0.5
    prior = unit / sd
    noisy = weights * state.response + np.sqrt(weights) * rng.standard_normal(len(weights))
    target = unit * design.scores(noisy) + prior * rng.standard_normal(len(sd))
    precision = LinearOperator(
        (len(sd), len(sd)),
        lambda x: unit * design.scores(weights * design.times(unit * x)) + prior**2 * x,
        dtype=float,
    )
    # The residual bounds the error in posterior sds. A draw that does not get there is not used.
    solution, failed = cg(precision, target, rtol=0, atol=1e-7, maxiter=5000)
    if not failed:
        state.coef[:] = unit * solution
