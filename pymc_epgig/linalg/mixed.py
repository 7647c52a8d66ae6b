"""Henderson's mixed model equations, factored with the levels eliminated first."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve

from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.linalg.matrices import Matrix, dense

#: A matrix with more entries in each row would fill in as it is factored, as crossed levels do.
_SPARSE_ROW = 10
#: This share is added to the diagonal, so that collinear columns have a factor.
_JITTER = 1e-9


class Levels:
    """A factor of ZᵀWZ + diag(ridges), given a mask of levels no two of which share a row."""

    def __init__(
        self, Z: sparse.csc_array, weights: np.ndarray, ridges: np.ndarray, apart: np.ndarray
    ) -> None:
        self.weighted = Z.T @ sparse.diags_array(weights)
        matrix = (self.weighted @ Z + sparse.diags_array(ridges)).tocsr()
        self._apart, self._pivots, rest = apart, matrix.diagonal()[apart], matrix[~apart]
        self._links = rest[:, apart] @ sparse.diags_array(1 / self._pivots)
        self._solve, logs = _factor(rest[:, ~apart] - self._links @ rest[:, apart].T)
        self.log_determinant = np.log(self._pivots).sum() + logs

    def solve(self, values: np.ndarray) -> np.ndarray:
        """Multiply some columns by the inverse."""
        first, result = values[self._apart], np.empty_like(values)
        result[~self._apart] = rest = self._solve(values[~self._apart] - self._links @ first)
        result[self._apart] = first / self._pivots[:, None] - self._links.T @ rest
        return result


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
        ridges = ridges + _JITTER * own.diagonal() + 1e-300
        self._levels, self._X, self._links = levels, X, levels.solve(cross)
        self._solve, logs = _factor(own - cross.T @ self._links + np.diag(ridges))
        self.log_determinant = levels.log_determinant + logs
        self.freedom = len(ridges) - self._solve(np.diag(ridges)).trace()

    def shift(self, Z: sparse.csc_array, forces: np.ndarray) -> np.ndarray:
        """Return how far forces on the levels move the linear predictor."""
        coef = -self._solve(self._links.T @ forces)
        return self._X @ coef + Z @ (self._levels.solve(forces[:, None])[:, 0] - self._links @ coef)


def _factor(matrix: Matrix) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
    """Return the solver of a positive definite matrix, and the log of its determinant."""
    size = matrix.shape[0]
    if sparse.issparse(matrix) and 0 < matrix.nnz <= _SPARSE_ROW * size:
        from scipy.sparse.linalg import splu

        lu = splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        return lu.solve, np.log(np.abs(lu.U.diagonal())).sum()
    require_memory(32 * size**2, f"A fit of {size:,} crossed levels", "Merge rare ones.")
    factor = cho_factor(dense(matrix), check_finite=False)
    return partial(cho_solve, factor, check_finite=False), 2 * np.log(factor[0].diagonal()).sum()
