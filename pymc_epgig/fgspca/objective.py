"""The objective function of feature-grouping sparse PCA."""

from typing import Any

import numpy as np

from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.data.input.reading import read_table
from pymc_epgig.data.input.tables import Table
from pymc_epgig.fgspca.penalty import Penalty, read_edges, read_setting
from pymc_epgig.linalg.matrices import dense


def dense_numbers(table: Table) -> np.ndarray:
    """Return a table of finite numbers as a dense array, which may be the caller's own."""
    for j in table.labels:
        table.require_numbers(j)
    table.require_finite()
    n, p = table.shape
    require_memory(
        24.0 * n * p + 24.0 * min(n, p) ** 2,
        f"Principal components of {n:,} rows and {p:,} features",
        "Use fewer rows or features.",
    )
    return dense(table.numbers)


def fgspca_objective(
    x: Any,
    A: Any,
    B: Any,
    *,
    tau: float = 0.05,
    lambda1: Any = 0.1,
    lambda2: float = 0.1,
    lambda3: float = 0.1,
    nonnegative: bool = False,
    truncated: bool = True,
    edges: Any = None,
) -> float:
    """Return the objective J of feature-grouping sparse PCA.

    J = ‖X − XBAᵀ‖² / (2np) + Σ_k (λ₁ₖ p₁(b_k) + λ₂ p₂(b_k) + λ₃ p₃(b_k)), over the columns of B:

    - ``p₁(b) = Σ min(|b_i| / τ, 1)``, or ``Σ |b_i|`` if not ``truncated``;
    - ``p₂(b) = Σ min(|b_i − b_l| / τ, 1)`` over the edges;
    - ``p₃(b) = Σ b_i²``, or ``Σ min(b_i, 0)²`` if ``nonnegative``.

    This is ``ObjFun_FG_S_PCA_L2`` of the R package FGSPCA. :class:`FeatureGroupingSparsePCA`
    minimises H, whose first term is p times larger: H(λ) = p J(λ / p).

    Parameters
    ----------
    x : array-like or data frame of shape (n, p)
        The data, used as given, without centring.
    A, B : array-like of shape (p, K)
        The directions of reconstruction and the loadings. A need not be orthonormal.
    tau : float
        The size beyond which a loading or a difference costs no more.
    lambda1 : float or array-like of shape (K,)
        The weight of sparsity.
    lambda2, lambda3 : float
        The weights of grouping and of p₃.
    nonnegative, truncated : bool
        The forms of p₃ and p₁.
    edges : list of pairs, optional
        The features that may be grouped, by name or position. By default, all pairs.

    Examples
    --------
    >>> b = [[0.6], [0.6], [0.0]]
    >>> round(fgspca_objective([[1, 1, 0]], b, b, lambda1=0.5, lambda2=0.25, lambda3=0), 4)
    1.5261
    """
    table = read_table(x, "x")
    X = dense_numbers(table)
    A, B = dense_numbers(read_table(A, "A")), dense_numbers(read_table(B, "B"))
    if A.shape != B.shape or len(B) != X.shape[1]:
        raise ValueError(
            f"A and B must have the same shape, with a row for each of the {X.shape[1]} columns "
            f"of x, but have shapes {A.shape} and {B.shape}."
        )
    given = {"tau": tau, "lambda1": lambda1, "lambda2": lambda2, "lambda3": lambda3}
    penalty = Penalty(
        **{name: read_setting(name, v, B.shape[1], nonnegative) for name, v in given.items()},
        nonnegative=bool(nonnegative),
        truncated=bool(truncated),
        graph=read_edges(edges, len(B), table.columns),
    )
    return float(np.mean((X - X @ B @ A.T) ** 2) / 2 + penalty.linearize(B.T.copy())[0])
