"""All the coefficients in one block, by the method that suits the design's shape.

This is what mixes when many correlated coefficients matter at once. Where a factorisation is
affordable, the scales first move with the coefficients integrated out.
"""

import math

import numpy as np
from scipy.linalg import blas, lapack
from scipy.sparse.linalg import LinearOperator, cg

from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.law import LEAST_WIDTH, Law, State, eta_law, log_hyperprior
from pymc_epgig.gibbs.scales import ROUNDING
from pymc_epgig.special.normalizer import log_normalizer


def _cholesky(matrix: np.ndarray) -> np.ndarray | None:
    """Return the lower factor of ``I + matrix``, or None if rounding would swamp a pivot."""
    matrix.flat[:: len(matrix) + 1] += 1
    diagonal = matrix.diagonal().copy()
    factor, failed = lapack.dpotrf(matrix, lower=1, clean=0, overwrite_a=1)
    return None if failed or not np.all(factor.diagonal() ** 2 > 1e-11 * diagonal) else factor


class _Tall:
    """The marginal likelihood and the draw in p dimensions.

    Both classes take the penalized prior sds times ``c``, and the noise sd times ``noise``.
    """

    def __init__(self, design: Design, state: State, sd: np.ndarray, penalized: int) -> None:
        self.sd, self.penalized = sd, penalized
        self.root = np.sqrt(state.weights)
        self.X, self.y = design.matrix, self.root * state.response
        if design.gram.size:
            self.gram = design.gram * state.weights[0]
        else:
            self.gram = blas.dsyrk(1.0, self.X * self.root[:, None], trans=1, lower=1)
        self.score = (self.root * self.y) @ self.X

    def factorise(self, c: float, noise: float) -> tuple[float, tuple]:
        """Return the log marginal likelihood without ``noise**-n``, and what a draw needs."""
        sd = self.sd / noise
        sd[: self.penalized] *= c
        precision = np.multiply(self.gram, sd, order="F")
        precision *= sd[:, None]
        if (factor := _cholesky(precision)) is None:
            return -math.inf, ()
        mean = lapack.dpotrs(factor, sd * self.score, lower=1)[0]
        # A sum of squares, where the usual y'y - mean'score would cancel in a close fit.
        residual = self.y - self.root * (self.X @ (sd * mean))
        squares = (residual @ residual + mean @ mean) / noise**2
        return -np.log(factor.diagonal()).sum() - 0.5 * squares, (factor, sd, mean, noise)

    def draw(
        self,
        rng: np.random.Generator,
        factor: np.ndarray,
        sd: np.ndarray,
        mean: np.ndarray,
        noise: float,
    ) -> np.ndarray:
        """Draw the coefficients."""
        deviation = blas.dtrsv(factor, rng.standard_normal(len(sd)), lower=1, trans=1)
        return sd * (mean + noise * deviation)


class _Wide:
    """The same in n dimensions (Bhattacharya, Chakraborty and Mallick 2016)."""

    def __init__(self, design: Design, state: State, sd: np.ndarray, penalized: int) -> None:
        self.sd, self.penalized = sd, penalized
        self.root = np.sqrt(state.weights)
        self.X, self.y = design.matrix, self.root * state.response
        scaled, outer = self.X * sd, np.outer(self.root, self.root).T
        self.shrunk = blas.dsyrk(1.0, scaled[:, :penalized], lower=1) * outer
        self.free = blas.dsyrk(1.0, scaled[:, penalized:], lower=1) * outer

    def factorise(self, c: float, noise: float) -> tuple[float, tuple]:
        """Return the log marginal likelihood without ``noise**-n``, and what a draw needs."""
        covariance = (c / noise) ** 2 * self.shrunk + self.free / noise**2
        if (factor := _cholesky(covariance)) is None:
            return -math.inf, ()
        white = blas.dtrsv(factor, self.y / noise, lower=1)
        return -np.log(factor.diagonal()).sum() - 0.5 * white @ white, (factor, c, noise)

    def draw(
        self, rng: np.random.Generator, factor: np.ndarray, c: float, noise: float
    ) -> np.ndarray:
        """Draw the coefficients."""
        sd = self.sd.copy()
        sd[: self.penalized] *= c
        prior = sd * rng.standard_normal(len(sd))
        gap = (self.y - self.root * (self.X @ prior)) / noise - rng.standard_normal(len(self.y))
        solved = lapack.dpotrs(factor, gap, lower=1)[0]
        return prior + sd * sd * ((self.root / noise * solved) @ self.X)


def _draw_by_conjugate_gradients(
    rng: np.random.Generator, design: Design, state: State, sd: np.ndarray, penalized: int
) -> np.ndarray:
    """Solve for a perturbed mean, preconditioned by the prior (Nishimura and Suchard 2023)."""
    X, weights = design.matrix, state.weights
    # The prior says little about an unpenalized coefficient, so the likelihood sets its unit.
    unit = sd.copy()
    unit[penalized:] = (weights @ X[:, penalized:] ** 2 + sd[penalized:] ** -2) ** -0.5
    prior = unit / sd
    noisy = weights * state.response + np.sqrt(weights) * rng.standard_normal(len(weights))
    target = unit * (noisy @ X) + prior * rng.standard_normal(len(sd))
    precision = LinearOperator(
        (len(sd), len(sd)),
        lambda x: unit * ((weights * (X @ (unit * x))) @ X) + prior**2 * x,
        dtype=float,
    )
    # The residual bounds the error in posterior sds. A draw that does not get there is not used.
    solution, failed = cg(precision, target, rtol=0, atol=1e-7, maxiter=5000)
    return state.coef if failed else unit * solution


def draw_all(rng: np.random.Generator, design: Design, law: Law, state: State) -> None:
    """Update ``sigma`` and ``s`` with the coefficients integrated out, then draw them all."""
    widths = np.maximum(state.eta ** (1 / law.q), LEAST_WIDTH)
    sd = np.concatenate([np.repeat(widths, np.diff(law.bounds)) * state.mixing, law.free_sd])
    penalized = len(state.mixing)
    if design.anchor:
        state.coef[:] = _draw_by_conjugate_gradients(rng, design, state, sd, penalized)
        return
    solver = (_Tall if len(design.y) >= len(sd) else _Wide)(design, state, sd, penalized)
    (sigma, s), total = state.scales, state.eta.sum()

    def log_density(c: float, noise: float) -> tuple[float, tuple]:
        density, factors = solver.factorise(c, noise)
        density += log_hyperprior(law, sigma * noise, s * c)
        if not design.logistic:
            floor = 0.5 * ROUNDING / (sigma * noise) ** 2
            density -= design.n_observations * (math.log(noise) + floor)
        if law.fixed_slab:
            gamma, beta, alpha = eta_law(law, s * c)
            log_z = log_normalizer(gamma, beta, alpha) - gamma * law.q * math.log(c)
            density -= len(state.eta) * log_z + 0.5 * alpha * total * c**law.q
        return density, factors

    c = noise = 1.0
    density, factors = log_density(c, noise)
    if not factors:
        return
    for _ in range(2 if law.learned or not design.logistic else 0):
        # Steps of random length need no tuning.
        steps = np.exp(rng.standard_normal(2) * rng.uniform([0.05, 0], [0.8, 0.3]))
        if design.logistic:
            steps[1] = 1.0
        elif not law.learned:
            steps[0] = steps[1]
        proposal = log_density(c * steps[0], noise * steps[1])
        if proposal[0] > density - rng.standard_exponential():
            (density, factors), c, noise = proposal, c * steps[0], noise * steps[1]
    state.coef[:] = solver.draw(rng, *factors)
    state.scales[:] *= noise, c
    state.eta[:] *= c**law.q
