"""The data as the sampler sees it."""

from typing import Annotated, Any, NamedTuple

import numba
import numpy as np
from scipy import sparse

from pymc_epgig._runtime.calls import Table, by_reference
from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.families import Family, Response
from pymc_epgig.families.kernels import Kernels
from pymc_epgig.linalg.columns import Packed, pack, unpack
from pymc_epgig.linalg.compression import compress
from pymc_epgig.linalg.matrices import Matrix, dense_limit


@by_reference
class Design(NamedTuple):
    """A design whose last column is the intercept's, dense or sparse, with its response.

    Attributes
    ----------
    X : Packed
        It has a copy of the columns for each contrast of classes.
    basis : ndarray
        What each of those contrasts adds to the predictor of each class: a single 1 if none.
    gram : ndarray
        The inner products of the columns, if they are few and the likelihood is ``quadratic``.
    response : Response
        A quadratic likelihood has its weights and offset taken into X and y.
    shares : ndarray
        What each row's squared fit adds to the variance of the linear predictor.
    n_observations : float
        The sum of the weights, which is how often a noise scale divides the likelihood.
    scaled, quadratic, separable, ordered : bool
        As the family says.
    loose : bool
        Whether there are so many columns that the rows' Gaussian form holds the fit much more
        tightly than the likelihood does.
    augmented : bool
        Whether latent variables make the rows Gaussian. If not, a surrogate for them is corrected.
    pseudo_precision : float
        Sparse columns cannot be centred. The prior on the *centred* intercept is then one more
        row of X, the last, that holds the column means and has this precision. It is 0 if dense.
    kernels : Kernels or None
        The family's compiled code. It holds in one process only, so a chain adds it for each call.
    """

    X: Annotated[Packed, numba.typeof(pack(np.ones((1, 1))))]
    basis: Table
    gram: Table
    response: Annotated[Response, numba.typeof(Response.of([0.0]))]
    shares: np.ndarray
    n_observations: float
    scaled: bool
    quadratic: bool
    separable: bool
    ordered: bool
    loose: bool
    augmented: bool
    pseudo_precision: float
    kernels: Annotated[Any, numba.typeof(Kernels())] = None

    @property
    def n_rows(self) -> int:
        """The number of rows of X."""
        return self.X.copies * self.X.height

    @property
    def n_columns(self) -> int:
        """The number of columns of X."""
        return self.X.copies * (len(self.X.starts) - 1)

    @property
    def block(self) -> Matrix:
        """One copy of the columns as a matrix, which shares their values."""
        return unpack(self.X, self.X.height)

    def times(self, coef: np.ndarray) -> np.ndarray:
        """Return ``X @ coef``."""
        return (self.block @ coef.reshape(-1, self.X.copies)).T.ravel()

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Return ``values @ X``."""
        return (values.reshape(self.X.copies, -1) @ self.block).T.ravel()

    def squares(self, weights: np.ndarray) -> np.ndarray:
        """Return ``weights @ X**2``."""
        X, weights = self.block, weights.reshape(self.X.copies, -1)
        sums = (weights @ X**2).T if self.X.sparse else np.einsum("ij,ij,ci->jc", X, X, weights)
        return sums.ravel()

    def columns(self, columns: np.ndarray) -> np.ndarray:
        """Return a dense copy of some columns."""
        stored, blocks = np.divmod(columns, self.X.copies)
        X = self.block[:, stored]
        X = X.toarray(order="F") if self.X.sparse else X
        if self.X.copies == 1:
            return X
        return np.concatenate([X * (blocks == c) for c in range(self.X.copies)])


def make_design(
    X: Matrix,
    offset: np.ndarray,
    response: Response,
    family: Family,
    intercept_sd: float,
    *,
    compressed: bool = True,
    out: np.ndarray | None = None,
) -> Design:
    """Lay out the centred design ``X - offset``, where ``offset`` is 0 unless ``X`` is sparse.

    A dense ``X`` may be overwritten. It is not copied if it is all but the last column of ``out``.
    """
    (n, p), limit, counts = X.shape, dense_limit(X), response.counts
    total, shares, ones = float(response.weights.sum()), counts / counts.sum(), np.ones(n)
    # Copies of a row do nothing to keep the columns from fitting it.
    distinct = min(counts.sum(), np.sign(response.weights) @ response.trials)
    gram, pseudo_precision, loose = np.empty((0, 0)), 0.0, not family.quadratic and p > distinct / 3
    if family.quadratic:
        ones = np.sqrt(response.weights)
        if (ones != 1).any():
            X = X * ones[:, None] if sparse.issparse(X) else np.multiply(X, ones[:, None], out=X)
        response = Response.of(ones * (response.y - response.offset))
    if compressed and family.quadratic and n >= p + 2 and p * p <= limit:
        # So few rows have the same likelihood, and then the cost of a sweep does not depend on n.
        require_memory(56 * p * p, f"The Gram matrix of {p:,} columns", "Screen the columns first.")
        X = X.tocsr() if sparse.issparse(X) else X
        rows = compress(X, offset, np.column_stack([ones, response.y]))
        matrix, response = rows[:, :-1], Response.of(rows[:, -1])
        gram = matrix.T @ matrix
    elif n * p <= limit:
        matrix = np.empty((n, p + 1), order="F") if out is None else out
        matrix[:, :p] = X.toarray() - np.outer(ones, offset) if sparse.issparse(X) else X
        matrix[:, p] = ones
    else:
        blocks = [[X, ones[:, None]], [offset[None, :], np.ones((1, 1))]]
        matrix, pseudo_precision = sparse.block_array(blocks, format="csc"), intercept_sd**-2
    shares = np.full(len(response.y), 1 / total) if family.quadratic else shares
    # Where the likelihood holds the fit tightly, latent rows overstate what a rare outcome says.
    # Their cost grows with the counts.
    cheap = counts.sum() <= 30 * n and loose
    augmented = type(family).draw_rows is not None and (family.scaled or cheap)
    return Design(
        X=pack(matrix, family.basis.shape[1]),
        basis=family.basis,
        gram=gram,
        response=response,
        shares=shares,
        n_observations=total,
        scaled=family.scaled,
        quadratic=family.quadratic,
        separable=family.separable,
        ordered=family.ordered,
        loose=bool(loose),
        augmented=bool(augmented),
        pseudo_precision=pseudo_precision,
    )
