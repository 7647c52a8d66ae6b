"""The data as the sampler sees it."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pymc_epgig.data.memory import require_memory
from pymc_epgig.data.tables import Matrix
from pymc_epgig.families import Family, Response
from pymc_epgig.linalg.columns import Packed, pack, unpack
from pymc_epgig.linalg.gram import compress, dense_room


class Design(NamedTuple):
    """A design whose last column is the intercept's, dense or sparse, with its response.

    Attributes
    ----------
    X : Packed
    gram : ndarray
        The inner products of the columns, if they are few and the likelihood is ``quadratic``.
    response : Response
        A quadratic likelihood has its weights and offset taken into X and y.
    shares : ndarray
        What each row's squared fit adds to the variance of the linear predictor.
    n_observations : float
        The sum of the weights, which is how often a noise scale divides the likelihood.
    scaled, quadratic, separable : bool
        As the family says.
    loose : bool
        Whether there are so many columns that the rows' Gaussian form holds the fit much more
        tightly than the likelihood does.
    anchor : float
        Sparse columns cannot be centred. The prior on the *centred* intercept is then one more
        row of X, the last, that holds the column means and has this precision. It is 0 if dense.
    kernels : Kernels or None
        The family's compiled code. It holds in one process only, so a chain adds it for each call.
    """

    X: Packed
    gram: np.ndarray
    response: Response
    shares: np.ndarray
    n_observations: float
    scaled: bool
    quadratic: bool
    separable: bool
    loose: bool
    anchor: float
    kernels: Any = None

    @property
    def n_rows(self) -> int:
        """The number of rows of X."""
        return len(self.response.y) + bool(self.anchor)

    @property
    def matrix(self) -> Matrix:
        """The columns as a matrix, without a copy."""
        return unpack(self.X, self.n_rows)

    def columns(self, columns: np.ndarray) -> np.ndarray:
        """Return a dense copy of some columns."""
        X = self.matrix[:, columns]
        return X.toarray(order="F") if self.anchor else X


def make_design(
    X: Matrix, offset: np.ndarray, response: Response, family: Family, intercept_sd: float
) -> Design:
    """Lay out the centred design ``X - offset``, where ``offset`` is 0 unless ``X`` is sparse.

    A dense ``X`` may be overwritten.
    """
    (n, p), room, counts = X.shape, dense_room(X), response.counts
    total, shares, ones = float(response.weights.sum()), counts / counts.sum(), np.ones(n)
    gram, anchor, loose = np.empty((0, 0)), 0.0, not family.quadratic and p > counts.sum() / 3
    if family.quadratic:
        ones = np.sqrt(response.weights)
        if (ones != 1).any():
            X = X * ones[:, None] if sparse.issparse(X) else np.multiply(X, ones[:, None], out=X)
        response = Response.of(ones * (response.y - response.offset))
    if family.quadratic and n > p + 2 and p * p <= room:
        # So few rows have the same likelihood, and then the cost of a sweep does not depend on n.
        require_memory(56 * p * p, f"The Gram matrix of {p:,} columns", "Screen the columns first.")
        X = X.tocsr() if sparse.issparse(X) else X
        rows = compress(X, offset, np.column_stack([ones, response.y]))
        matrix, response = rows[:, :-1], Response.of(rows[:, -1])
        gram = matrix.T @ matrix
    elif n * p <= room:
        matrix = np.empty((n, p + 1), order="F")
        matrix[:, :p] = X.toarray() - np.outer(ones, offset) if sparse.issparse(X) else X
        matrix[:, p] = ones
    else:
        blocks = [[X, ones[:, None]], [offset[None, :], np.ones((1, 1))]]
        matrix, anchor = sparse.block_array(blocks, format="csc"), intercept_sd**-2
    shares = np.full(len(response.y), 1 / total) if family.quadratic else shares
    flags = family.scaled, family.quadratic, family.separable, bool(loose)
    return Design(pack(matrix), gram, response, shares, total, *flags, anchor)
