"""A wide problem in its principal components, on which ridge makes the same predictions."""

from dataclasses import replace

import numpy as np

from pymc_epgig.data import Problem
from pymc_epgig.em.solver.design import Columns

#: With more rows, finding the components costs more than passes over the columns do.
_MOST_ROWS = 1000
#: The columns that are copied at a time.
_BAND = 1024
#: A component is rounding error if its variance is this share of the greatest.
_TINY = 1e-12


def has_few_components(design: Columns) -> bool:
    """Tell whether a design is wide, dense, and shrunk alike in all its columns."""
    problem, (n, p) = design.problem, design.problem.shape
    alike = problem.penalized.all() and (design.factors == 1).all()
    return bool(alike and not problem.is_sparse and n <= _MOST_ROWS and p > 2 * n)


def principal_components(problem: Problem) -> Problem:
    """Return the problem of the components of the rows that have weight.

    The other rows get their scores too, so that fits can be judged on them. The coefficients have
    no way back to the user's columns.
    """
    n, p = problem.shape
    products = np.zeros((n, n))
    for start in range(0, p, _BAND):
        band = problem.take(np.arange(start, min(start + _BAND, p)))
        products += band @ band.T
    rows = np.flatnonzero(problem.weights)
    roots = np.sqrt(problem.shares[rows])
    variances, axes = np.linalg.eigh(products[np.ix_(rows, rows)] * np.outer(roots, roots))
    used = variances > _TINY * variances[-1]
    sds, k = np.sqrt(variances[used]), np.count_nonzero(used)
    return replace(
        problem,
        raw=(products[:, rows] * roots) @ (axes[:, used] / sds),
        kept=np.arange(k),
        center=np.zeros(k),
        scale=np.ones(k),
        norms=sds,
        groups=np.arange(k),
        penalized=np.ones(k, dtype=bool),
        standardize=False,
        usual_ranges={},
    )
