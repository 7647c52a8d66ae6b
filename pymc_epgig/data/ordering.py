"""An order of the rows that follows from what they hold, so that folds survive a shuffle."""

import numpy as np

from pymc_epgig.data.problem import Problem
from pymc_epgig.data.unpenalized import orthonormal_basis

#: Keys are rounded to this many decimals, so that rounding error does not break their ties.
_DECIMALS = 11


def content_order(problem: Problem) -> np.ndarray:
    """Return the rows, sorted by a summary of their outcome and their columns.

    The summary does not depend on the order, units or coding of the columns, or on the names of
    classes and levels. Only rows that the model cannot tell apart are left in the order given.
    """
    response, shares = problem.response, problem.shares
    basis = orthonormal_basis(problem)[0]
    keys = _outcome_keys(problem, basis)
    # The second round separates rows whose columns happen to have equal sums with the outcome.
    for _ in range(2):
        context = _standardized(_similarity(problem, basis, keys[None])[0], shares)
        for levels in *response.levels, *filter(len, (response.strata, response.subjects)):
            context += _standardized(np.bincount(levels, shares * keys)[levels], shares)
        # An even function, so that the sign of y does not matter.
        keys = np.cos(keys + context / 2)
    offsets = np.abs(response.offset).reshape(-1, len(shares)).sum(axis=0)
    return np.lexsort((response.weights, offsets, keys.round(_DECIMALS)))


def _outcome_keys(problem: Problem, basis: np.ndarray) -> np.ndarray:
    """Return a number for each row's outcome, which does not depend on its unit or its name."""
    family, response, shares = problem.family, problem.response, problem.shares
    if family.labelled:
        # A row's class is known by its size, and by how like its members the row is.
        codes = response.y.astype(np.intp)
        members = codes == np.arange(codes.max() + 1)[:, None]
        likeness = _similarity(problem, basis, members)[codes, np.arange(len(codes))]
        return (members @ shares)[codes] + _standardized(likeness, shares)
    if family.censored:
        keys = response.events + _quantiles(response.y, shares)
        return keys + _quantiles(response.starts, shares) / 3 if len(response.starts) else keys
    return _standardized(response.y - response.offset, shares)


def _quantiles(times: np.ndarray, shares: np.ndarray) -> np.ndarray:
    ranks = np.unique(times, return_inverse=True)[1]
    return np.bincount(ranks, shares).cumsum()[ranks]


def _similarity(problem: Problem, basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return ``values @ W @ Z @ Z.T``, for the rows' shares W and the standardised design Z.

    Its unpenalized columns are made orthonormal by ``basis``, since their coding is arbitrary.
    """
    coef, free = problem.products(problem.shares * values), ~problem.penalized
    coef[:, free] = coef[:, free] @ basis @ basis.T
    coef[:, ~free] /= problem.norms[~free] ** 2
    return problem.predictor(coef)


def _standardized(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return values with a mean of 0 and an sd of 1, unless they are all but constant."""
    values = np.where(shares > 0, values, 0.0)
    deviations = values - shares @ values
    sd = np.sqrt(shares @ deviations**2)
    if sd <= 1e-12 * np.abs(values).max():
        return np.zeros(len(values))
    return deviations / sd
