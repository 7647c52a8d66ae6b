"""Effects that lie in the small difference of nearly collinear columns.

With start and end times as columns, a duration has an effect that neither shows alone. It takes
huge coefficients of opposite sign, which no path or chain reaches by small steps from zero.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular

from pymc_epgig.data.problem import Problem
from pymc_epgig.data.products import bands, cross_products
from pymc_epgig.linalg.compression import qr_update
from pymc_epgig.linalg.matrices import dense

#: A column is nearly collinear if the others leave less than this share of its variance.
_COLLINEAR = 0.01
#: The least squared t statistic that is decisive, before 2 log p is added for the search.
_DECISIVE = 16.0
#: A column is in a crowd if more columns than this have such a correlation with it.
_CROWD, _ALIKE = 8, 0.9
#: The most dense and sparse columns whose Gram matrix costs little beside the search.
_MOST_DENSE, _MOST_SPARSE = 2000, 100
#: Near-duplicates are found among this many random projections of the columns.
_PROJECTIONS = 8
#: Forward selection, which only has to lower the noise, stops at this many columns.
_MOST_STEPS = 30
#: A row is influential above this leverage, if that is also three times the mean.
_LEVERAGE = 0.15
#: A contrast is tested again without this many such rows, and then needs only this squared t.
_MOST_INFLUENTIAL, _CONFIRMING = 2, 6.0
#: Rounding in a Gram matrix, and in the columns themselves, as shares of their size.
_GRAM_ERROR, _COLUMN_ERROR = 1e-10, 1e-12


def needed_contrasts(problem: Problem, n: float, gram: np.ndarray | None = None) -> np.ndarray:
    """Return the nearly collinear penalized columns that least squares cannot do without.

    What is regressed is each row's score under the intercept alone: y about its mean, with any
    outliers tamed by the family. ``n`` is the number of independent rows, and ``gram`` the mean
    products of all the columns, if they are at hand.
    """
    columns = _needed_in_any_view(problem, n, gram, _DECISIVE + 2 * np.log(problem.shape[1] or 1))
    # The rows of a reduced table are not the user's.
    if not len(columns) or problem.reduction:
        return columns
    # A few odd rows can be fitted by any contrast that is large in them, so it must hold without.
    influential = _influential_rows(problem, columns, n)
    if not influential.any():
        return columns
    rest = problem.reweighted(np.where(influential, 0.0, problem.weights))
    confirmed = _needed_in_any_view(rest, n * (1 - problem.shares @ influential), None, _CONFIRMING)
    # One column alone may have been confirmed in a contrast with another partner.
    if np.isin(columns, confirmed).sum() >= min(len(columns), 2):
        return columns
    return columns[:0]


def _needed_in_any_view(
    problem: Problem, n: float, gram: np.ndarray | None, threshold: float
) -> np.ndarray:
    """Return the columns whose squared t passes a threshold, for y or for one of its classes."""
    views = (
        replace(problem, family=f, response=r) for f, r in problem.family.views(problem.response)
    )
    return np.unique(np.concatenate([_needed(view, n, gram, threshold) for view in views]))


def _influential_rows(problem: Problem, columns: np.ndarray, n: float) -> np.ndarray:
    """Return a mask of the few rows with the most leverage on some columns, if it is high."""
    X = dense(problem.take(columns)) - problem.offset[columns]
    root = np.linalg.qr(X * np.sqrt(problem.shares)[:, None], mode="r")
    leverage = np.square(X @ np.linalg.pinv(root)).sum(axis=1) / n * (problem.shares > 0)
    # Copies of a row have the same leverage, and go with it.
    highest = np.unique(leverage.round(9))[-_MOST_INFLUENTIAL:][0]
    return (leverage.round(9) >= highest) & (leverage > max(_LEVERAGE, 3 * len(columns) / n))


def _needed(problem: Problem, n: float, gram: np.ndarray | None, threshold: float) -> np.ndarray:
    p, shares = problem.shape[1], problem.shares
    y = _scores(problem)
    y /= np.sqrt(shares @ y**2) or 1.0
    # The indicators of a factor are collinear by design.
    schema, numeric = problem.schema, np.zeros(problem.raw.shape[1], dtype=bool)
    wide = [factor.column for factor in schema.factors if len(factor.indicated) != 1]
    numeric[np.delete(schema.first_features, wide)] = True
    eligible = problem.penalized & numeric[problem.kept]
    if 2 * p < n and p <= (_MOST_SPARSE if problem.is_sparse else _MOST_DENSE):
        columns = np.arange(p)
    else:
        columns = _shortlist(problem, shares, y, eligible, n)
    if len(columns) < 2:
        return columns[:0]
    if gram is None or len(columns) < p:
        gram = cross_products(problem, shares, columns)
    norms = problem.norms[columns]
    gram = gram / np.outer(norms, norms) + _GRAM_ERROR * np.eye(len(columns))
    inflation = cho_solve(cho_factor(gram), np.eye(len(columns))).diagonal()
    suspect = eligible[columns] & (inflation * _COLLINEAR > 1)
    if not suspect.any():
        return columns[:0]
    root = _partial_root(problem, shares, y, columns, gram, suspect)
    needed, irreplaceable = _eliminate(root, n - len(columns) - 1, threshold)
    # In a crowd, such as a spectrum, shrinking all the columns beats picking among equals.
    crowded = (np.abs(gram[suspect]) > _ALIKE).sum(axis=1) > _CROWD
    if (needed & crowded & ~irreplaceable).any():
        needed &= ~crowded
    return columns[suspect][needed]


def unpenalize(problem: Problem, columns: np.ndarray) -> Problem:
    """Return the problem with these columns taken out of their groups and the penalty."""
    penalized, p = problem.penalized.copy(), problem.shape[1]
    penalized[columns] = False
    labels = np.where(penalized, problem.groups, p + np.arange(p))
    return replace(problem, penalized=penalized, groups=np.unique(labels, return_inverse=True)[1])


def _scores(problem: Problem) -> np.ndarray:
    """Return the slope of one observation's log likelihood in each row, up to a factor."""
    family, response = problem.family, problem.response
    if family.quadratic:
        return response.y - response.offset
    parameters = family.start(problem.y_scale)
    level = family.fit_intercept(response, parameters) if problem.fit_intercept else 0.0
    slopes = family.derivatives(response, parameters, np.full(len(response.y), level))[0]
    return problem.y_scale * slopes / np.where(response.counts > 0, response.counts, 1.0)


def _shortlist(
    problem: Problem, shares: np.ndarray, y: np.ndarray, eligible: np.ndarray, n: float
) -> np.ndarray:
    """Return the near-duplicates of a wide design and the columns of a sparse fit, or nothing."""
    from scipy.spatial import KDTree

    if not eligible.any():
        return np.empty(0, dtype=np.intp)
    noise = np.random.default_rng(0).standard_normal((_PROJECTIONS, np.count_nonzero(shares)))
    probes = np.zeros((_PROJECTIONS, len(shares)))
    probes[:, shares > 0] = noise * np.sqrt(shares[shares > 0] / _PROJECTIONS)
    points = (problem.products(probes) / problem.norms).T
    points *= np.sign(points[:, :1])
    # An exact copy adds no contrast, and would hide the nearest column that does.
    distinct = np.unique(points[:, 0].round(12), return_index=True)[1]
    points = points[distinct]
    reach = np.sqrt(_COLLINEAR)
    distances = KDTree(points).query(points, [2], distance_upper_bound=reach)[0][:, 0]
    twins = distinct[distances < reach]
    # Where most columns have a twin, as in spectra, a test of each contrast would fit noise.
    if not eligible[twins].any() or len(twins) > n / 4:
        return twins[:0]
    columns = np.union1d(twins, np.flatnonzero(~problem.penalized))
    # Forward selection takes out other clear effects, which would hide a contrast in their noise.
    for _ in range(_MOST_STEPS):
        if len(columns) >= 3 * n / 4:
            return columns[:0]
        gram = cross_products(problem, shares, columns)
        fit = np.linalg.lstsq(gram, problem.products((shares * y)[None])[0, columns], 1e-13)[0]
        residual = y - problem.take(columns) @ fit + problem.offset[columns] @ fit
        gains = (problem.products((shares * residual)[None])[0] / problem.norms) ** 2
        if (
            n * gains.max() <= 2 * np.log(len(gains)) * (shares @ residual**2)
            or len(columns) > n / 3
        ):
            break
        columns = np.union1d(columns, [gains.argmax()])
    return columns


def _partial_root(
    problem: Problem,
    shares: np.ndarray,
    y: np.ndarray,
    columns: np.ndarray,
    gram: np.ndarray,
    suspect: np.ndarray,
) -> np.ndarray:
    """Return the R of a QR decomposition of the suspects and y, less their fit on the others."""
    m, norms = np.count_nonzero(suspect), problem.norms[columns]
    scores = problem.products((shares * y)[None])[0, columns] / norms
    mix = np.zeros((len(columns), m + 1))
    mix[suspect, :m] = np.eye(m)
    others = np.column_stack([gram[:, suspect], scores])[~suspect]
    mix[~suspect] = -np.linalg.solve(gram[np.ix_(~suspect, ~suspect)], others)
    # A ridge at the level of rounding gives exactly collinear columns a t statistic of zero.
    offsets = np.abs(problem.center / problem.scale)[columns] / norms
    errors = _COLUMN_ERROR + np.finfo(float).eps * offsets[suspect]
    root = np.diag(np.append(errors, np.sqrt(_GRAM_ERROR)))
    for rows, block in bands(problem, shares, columns):
        block = block @ (mix / norms[:, None])
        block[:, m] += np.sqrt(shares[rows]) * y[rows]
        root = qr_update(root, block)
    return root


def _eliminate(root: np.ndarray, freedom: float, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Drop the weakest column until all are decisive.

    Return masks of those that are left and still collinear, and of those decisive from the start.
    """
    # The coefficients are ``inverse @ effects``, with the covariance ``inverse @ inverse.T``.
    inverse = solve_triangular(root[:-1, :-1], np.eye(len(root) - 1))
    effects, least = root[:-1, -1], threshold * root[-1, -1] ** 2 / freedom
    irreplaceable = (inverse @ effects) ** 2 > least * (inverse**2).sum(axis=1)
    kept, needed = np.arange(len(inverse)), np.zeros(len(inverse), dtype=bool)
    while len(kept):
        inflation = (inverse**2).sum(axis=1)
        gains = (inverse @ effects) ** 2 / inflation
        weakest = gains.argmin()
        if gains[weakest] > least:
            needed[kept] = inflation * _COLLINEAR > 1
            break
        axis = inverse[weakest] / np.sqrt(inflation[weakest])
        inverse, kept = np.delete(inverse, weakest, axis=0), np.delete(kept, weakest)
        inverse -= np.outer(inverse @ axis, axis)
    return needed, irreplaceable
