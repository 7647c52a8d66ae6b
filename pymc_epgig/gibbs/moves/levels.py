"""Moves of a grouping's levels, which share no row."""

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from pymc_epgig.families import Family
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.moves.marginal import Marginal
from pymc_epgig.gibbs.state import State
from pymc_epgig.linalg.mixed import Elimination, diagonal_solver

#: How many steps each level proposes in a transition.
STEPS = 5


class Arrow:
    """The solver for the levels, the rows of Z, beside a few dense columns F.

    Their precision is an arrowhead matrix, so the cost is linear in the number of levels.
    """

    def __init__(
        self, Z: sparse.csr_array, F: np.ndarray, root: np.ndarray, sd: np.ndarray
    ) -> None:
        self.Z, self.F, self.root, self.sd = Z, F, root, sd
        weighted = F * np.square(root)[:, None]
        self.diagonal, self.cross, self.gram = Z.power(2) @ root**2, Z @ weighted, F.T @ weighted

    def marginal(self, c: float, noise: float, y: np.ndarray) -> Marginal:
        """Integrate out the levels, whose prior sds are multiplied by c, and then the others."""
        count, weighted = len(self.diagonal), self.root * y
        own, other = (noise / (c * self.sd[:count])) ** 2, (noise / self.sd[count:]) ** 2
        pivots, scores = self.diagonal + own, self.Z @ weighted
        levels = Elimination(diagonal_solver(pivots), self.cross, self.gram)
        # The ridge is the rounding error of the Schur complement.
        ridge = 1e-14 * self.gram.diagonal()
        factor = np.linalg.cholesky(levels.complement + np.diag(other + ridge))
        white = blas.dtrsv(factor, levels.reduce(scores, weighted @ self.F), lower=1)

        def draw(rng: np.random.Generator) -> np.ndarray:
            noisy = white + noise * rng.standard_normal(len(white))
            coef = blas.dtrsv(factor, noisy, lower=1, trans=1)
            noisy = scores + noise * np.sqrt(pivots) * rng.standard_normal(count)
            return np.append(levels.back_substitute(noisy, coef), coef)

        determinants = 0.5 * np.log(own / pivots).sum() + np.log(noise / factor.diagonal()).sum()
        unexplained = y @ y - scores**2 @ (1 / pivots) - white @ white
        return Marginal(determinants - 0.5 * unexplained / noise**2, draw)


class Levels:
    """A design that begins with a grouping's levels. Calling it gives the solver for its block."""

    def __init__(self, design: Design) -> None:
        count, width = design.levels, design.X.copies
        Z = sparse.kron(sparse.eye_array(width), design.block[:, :count].T, format="csr")
        # The design orders its columns by level, and within a level by contrast of classes.
        self.Z = Z[np.arange(count * width).reshape(width, count).T.ravel()]
        self.rows = self.Z[::width, : len(design.response.y)]
        self.F = np.ascontiguousarray(design.columns(np.arange(count * width, design.n_columns)))

    def __call__(self, _: Design, state: State, __: np.ndarray, sd: np.ndarray, ___: int) -> Arrow:
        """Take the arguments of ``choose_solver``."""
        return Arrow(self.Z, self.F, np.sqrt(state.weights), sd)

    def walk(
        self,
        rng: np.random.Generator,
        design: Design,
        family: Family,
        state: State,
        information: np.ndarray,
    ) -> None:
        """Run random-walk Metropolis on every level under the exact likelihood, each on its own.

        A surrogate accepts or rejects all of them together, and so allows only tiny steps.
        """
        width, n = design.X.copies, len(design.response.y)
        effects = state.coef[: design.levels * width].reshape(-1, width)

        def by_class(fit: np.ndarray) -> np.ndarray:
            return (design.basis @ fit).reshape(*family.axes, n)

        predictor = by_class(design.times(state.coef).reshape(width, -1)[:, :n])
        given, response = family.apart(rng, design.response, predictor)
        sd = (information[: effects.size].reshape(effects.shape) + 1 / state.eta[:, None]) ** -0.5

        def log_density(effects: np.ndarray, predictor: np.ndarray) -> np.ndarray:
            terms = given.log_density(response, state.parameters, predictor)
            return self.rows @ terms - 0.5 * np.square(effects).sum(axis=1) / state.eta

        current = log_density(effects, predictor)
        for _ in range(STEPS):
            step = 2.4 / width**0.5 * sd * rng.standard_normal(effects.shape)
            proposed = log_density(effects + step, predictor + by_class((self.rows.T @ step).T))
            accepted = proposed > current - rng.standard_exponential(len(current))
            step[~accepted] = 0.0
            effects += step
            predictor = predictor + by_class((self.rows.T @ step).T)
            current = np.where(accepted, proposed, current)
