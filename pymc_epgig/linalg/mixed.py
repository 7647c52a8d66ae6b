"""Henderson's mixed model equations, solved by eliminating the random effects first.

The levels of one grouping share no row, so their block of the equations is diagonal. EM and the
summaries start from that :class:`Elimination`, whose cost is linear in the number of levels.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve

from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.linalg.matrices import Matrix, dense

#: Multiplies a vector, or some columns, by the inverse of a matrix.
type Solve = Callable[[Matrix], Matrix]

#: A matrix with more entries in each row would fill in as it is factored, as crossed levels do.
_SPARSE_ROW = 10
#: This share is added to the diagonal, so that collinear columns have a factor.
_JITTER = 1e-9


class Elimination:
    """The equations ``[[A, B], [Bᵀ, C]] @ [u, v] = [f, g]``, with u eliminated.

    It takes the solver of A, and B and C, which may be sparse. What is left for the caller to
    solve is ``complement @ v = reduce(f, g)``.

    Attributes
    ----------
    multipliers : ndarray or sparse array
        A⁻¹B.
    complement : ndarray or sparse array
        The Schur complement, C − BᵀA⁻¹B.
    """

    def __init__(self, solve: Solve, cross: Matrix, corner: Matrix) -> None:
        self._solve, self.multipliers = solve, solve(cross)
        self.complement = corner - cross.T @ self.multipliers

    def reduce(self, f: np.ndarray, g: np.ndarray) -> np.ndarray:
        """Return the right-hand side of the equations in v."""
        return g - self.multipliers.T @ f

    def back_substitute(self, f: np.ndarray, v: np.ndarray) -> np.ndarray:
        """Return u, given v."""
        return self._solve(f) - self.multipliers @ v


def diagonal_solver(pivots: np.ndarray) -> Solve:
    """Return the solver of a diagonal matrix, which keeps sparse columns sparse."""

    def solve(values: Matrix) -> Matrix:
        if sparse.issparse(values):
            return sparse.diags_array(1 / pivots) @ values
        return (values.T / pivots).T

    return solve


class Levels:
    """A factor of ZᵀWZ + diag(ridges).

    It takes the masks of one grouping's intercepts and of each of its slopes. The columns of a mask
    share no row, and so their block stays diagonal while the masks before it are eliminated.

    Attributes
    ----------
    weighted : sparse array
        ZᵀW.
    solve : callable
        Multiplies a vector, or some columns, by the inverse.
    log_determinant : float
    """

    def __init__(
        self,
        Z: sparse.csc_array,
        weights: np.ndarray,
        ridges: np.ndarray,
        disjoint: Sequence[np.ndarray],
    ) -> None:
        self.weighted = Z.T @ sparse.diags_array(weights)
        matrix = self.weighted @ Z + sparse.diags_array(ridges)
        self.solve, self.log_determinant = _eliminate(matrix, disjoint)


def _eliminate(matrix: Matrix, disjoint: Sequence[np.ndarray]) -> tuple[Solve, float]:
    """Do as :func:`_factor`, beginning with some masks of columns whose blocks are diagonal."""
    if not disjoint:
        return _factor(matrix)
    mask, matrix = disjoint[0], matrix.tocsr()
    pivots, rest = matrix.diagonal()[mask], matrix[~mask]
    first = Elimination(diagonal_solver(pivots), rest[:, mask].T, rest[:, ~mask])
    solve_rest, log_determinant = _eliminate(first.complement, [m[~mask] for m in disjoint[1:]])

    def solve(values: np.ndarray) -> np.ndarray:
        result = np.empty_like(values)
        result[~mask] = others = solve_rest(first.reduce(values[mask], values[~mask]))
        result[mask] = first.back_substitute(values[mask], others)
        return result

    return solve, np.log(pivots).sum() + log_determinant


class Equations:
    """The curvature in the levels and in some other columns X, which have ridges of their own.

    Attributes
    ----------
    log_determinant : float
    freedom : float
        The degrees of freedom that X uses.
    """

    def __init__(self, levels: Levels, X: Matrix, weights: np.ndarray, ridges: np.ndarray) -> None:
        cross, own = dense(levels.weighted @ X), dense(X.T @ (X * weights[:, None]))
        prior = np.diag(ridges + _JITTER * own.diagonal() + 1e-300)
        self._X, self._levels = X, Elimination(levels.solve, cross, own)
        self._solve, log_determinant = _factor(self._levels.complement + prior)
        self.log_determinant = levels.log_determinant + log_determinant
        self.freedom = len(ridges) - self._solve(prior).trace()

    def shift(self, Z: sparse.csc_array, scores: np.ndarray) -> np.ndarray:
        """Return how far a change in the levels' scores moves the linear predictor."""
        coef = self._solve(self._levels.reduce(scores, np.zeros(self._X.shape[1])))
        return self._X @ coef + Z @ self._levels.back_substitute(scores, coef)


def _factor(matrix: Matrix) -> tuple[Solve, float]:
    """Return the solver of a positive definite matrix, and the log of its determinant."""
    size = matrix.shape[0]
    if sparse.issparse(matrix) and 0 < matrix.nnz <= _SPARSE_ROW * size:
        from scipy.sparse.linalg import splu

        lu = splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        return lu.solve, np.log(np.abs(lu.U.diagonal())).sum()
    require_memory(32 * size**2, f"A fit of {size:,} crossed levels", "Merge rare ones.")
    factor = cho_factor(dense(matrix), check_finite=False)
    return partial(cho_solve, factor, check_finite=False), 2 * np.log(factor[0].diagonal()).sum()
