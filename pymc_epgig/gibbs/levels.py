"""The solver for the block of a grouping's levels, whose Gram matrix is diagonal."""

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.gaussian import Marginal
from pymc_epgig.gibbs.law import State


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
    """Gives the solver for all the columns of a design that begins with a grouping's levels."""

    def __init__(self, design: Design) -> None:
        count, width = design.levels, design.X.copies
        Z = sparse.kron(sparse.eye_array(width), design.block[:, :count].T, format="csr")
        self.Z = Z[np.arange(count * width).reshape(width, count).T.ravel()]
        self.F = np.ascontiguousarray(design.columns(np.arange(count * width, design.n_columns)))

    def __call__(self, _: Design, state: State, __: np.ndarray, sd: np.ndarray, ___: int) -> Arrow:
        """Take the arguments of ``choose_solver``."""
        return Arrow(self.Z, self.F, np.sqrt(state.weights), sd)
