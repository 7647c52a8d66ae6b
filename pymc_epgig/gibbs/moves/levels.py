"""Moves of a grouping's levels, which share no row."""

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from pymc_epgig.families import Family
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.moves.marginal import Marginal
from pymc_epgig.gibbs.state import State

#: How many steps each level is offered in a transition.
STEPS = 5


class Arrow:
    """For columns that share no row, beside a few others. Its cost is linear in their number."""

    def __init__(
        self, Z: sparse.csr_array, F: np.ndarray, root: np.ndarray, sd: np.ndarray
    ) -> None:
        self.Z, self.F, self.root, self.sd = Z, F, root, sd
        weighted = F * np.square(root)[:, None]
        self.diagonal, self.cross, self.gram = Z.power(2) @ root**2, Z @ weighted, F.T @ weighted

    def marginal(self, c: float, noise: float, y: np.ndarray) -> Marginal:
        """Integrate out the first columns, and then the others, given what is left of them."""
        count, pulled = len(self.diagonal), self.root * y
        own, other = (noise / (c * self.sd[:count])) ** 2, (noise / self.sd[count:]) ** 2
        pivots, scores = self.diagonal + own, self.Z @ pulled
        shares = self.cross / pivots[:, None]
        # The ridge is the rounding error of the subtraction.
        schur = self.gram - self.cross.T @ shares + np.diag(other + 1e-14 * self.gram.diagonal())
        factor, rest = np.linalg.cholesky(schur), pulled @ self.F - scores @ shares
        white = blas.dtrsv(factor, rest, lower=1)

        def draw(rng: np.random.Generator) -> np.ndarray:
            last = blas.dtrsv(
                factor, white + noise * rng.standard_normal(len(white)), lower=1, trans=1
            )
            first = (scores + noise * np.sqrt(pivots) * rng.standard_normal(count)) / pivots
            return np.append(first - shares @ last, last)

        density = 0.5 * np.log(own / pivots).sum() + np.log(noise / factor.diagonal()).sum()
        return Marginal(
            density - 0.5 * (y @ y - scores**2 @ (1 / pivots) - white @ white) / noise**2, draw
        )


class Levels:
    """A design that begins with a grouping's levels. Calling it gives the solver for its block."""

    def __init__(self, design: Design) -> None:
        count, width = design.levels, design.X.copies
        Z = sparse.kron(sparse.eye_array(width), design.block[:, :count].T, format="csr")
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
        """Offer every level random steps under the exact likelihood, and accept each on its own.

        A stand-in takes or refuses all of them together, and so allows only tiny steps.
        """
        width, n = design.X.copies, len(design.response.y)
        effects = state.coef[: design.levels * width].reshape(-1, width)

        def spread(fit: np.ndarray) -> np.ndarray:
            return (design.basis @ fit).reshape(*family.axes, n)

        predictor = spread(design.times(state.coef).reshape(width, -1)[:, :n])
        given, response = family.apart(rng, design.response, predictor)
        sd = (information[: effects.size].reshape(effects.shape) + 1 / state.eta[:, None]) ** -0.5

        def score(effects: np.ndarray, predictor: np.ndarray) -> np.ndarray:
            terms = given.log_density(response, state.parameters, predictor)
            return self.rows @ terms - 0.5 * np.square(effects).sum(axis=1) / state.eta

        current = score(effects, predictor)
        for _ in range(STEPS):
            step = 2.4 / width**0.5 * sd * rng.standard_normal(effects.shape)
            offered = score(effects + step, predictor + spread((self.rows.T @ step).T))
            taken = offered > current - rng.standard_exponential(len(current))
            step *= taken[:, None]
            effects += step
            predictor, current = (
                predictor + spread((self.rows.T @ step).T),
                np.where(taken, offered, current),
            )
