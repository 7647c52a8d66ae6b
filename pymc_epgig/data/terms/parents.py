"""Which columns predict which: the links of a network, by forward selection."""

import math

import numpy as np
from scipy import sparse

from pymc_epgig.data.terms.network import RIDGE, batches

#: A column's parents are chosen from so many candidates, and number at most so many.
CANDIDATES, MOST_PARENTS = 24, 12
#: A regression needs so many rows for each parent, which keeps it far from fitting them exactly.
ROWS_PER_PARENT = 10
#: The mean of fewer values says too much about each of them to be shared with a fit.
FEWEST = 5
#: A regression would pass almost through a row of more leverage, and so give its value away.
MOST_LEVERAGE = 0.9
#: A wider table is searched in runs of adjacent columns, so that the work stays linear.
LONGEST_RUN = 10_000


def find_parents(
    Z: np.ndarray, weights: np.ndarray, tiers: np.ndarray, children: np.ndarray
) -> sparse.csr_array:
    """Return a mask of links that has no cycle, shaped (child, parent).

    Parameters
    ----------
    Z : ndarray
        Standardised columns with gaps, in rows of positive weight.
    weights : ndarray
    tiers : ndarray of int
        No column gets a parent from a higher tier.
    children : ndarray of bool
        The columns that need parents.
    """
    (n, p), columns = Z.shape, np.ascontiguousarray(Z.T)
    ranks, found = _ranks(columns, weights, tiers), [np.empty((2, 0), dtype=np.intp)]
    for run in np.array_split(np.arange(p), math.ceil(p / LONGEST_RUN)):
        run = run[np.argsort(ranks[run])]
        places = 1 + np.flatnonzero(children[run[1:]])
        candidates = _most_correlated(columns[run], weights, places)
        for some in batches(np.arange(len(places)), n * CANDIDATES):
            own, others = run[places[some]], run[candidates[some]]
            earlier = candidates[some] < places[some, None]
            # The best of m useless columns has a squared z statistic of about 2 log m.
            thresholds = 2 + 2 * np.log(places[some])
            chosen = _select(columns[own], columns[others], weights, earlier, thresholds)
            found.append(np.array([own[chosen.nonzero()[0]], others[chosen]]))
    links = np.hstack(found)
    return sparse.csr_array((np.ones(links.shape[1], dtype=bool), tuple(links)), (p, p))


def _ranks(columns: np.ndarray, weights: np.ndarray, tiers: np.ndarray) -> np.ndarray:
    """Rank the columns by their tier, and then by their share of gaps.

    What they hold breaks the ties, so that their order in the table does not matter.
    """
    shares, squares = weights / weights.sum(), np.nan_to_num(columns) ** 2
    content = squares @ (shares * squares.mean(axis=0))
    return np.lexsort((content.round(9), (np.isnan(columns) @ shares).round(9), tiers)).argsort()


def _most_correlated(columns: np.ndarray, weights: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return candidates for the columns at some places. Later ones make up for too few earlier."""
    count = min(CANDIDATES, len(columns))
    # A column's sum of products with a useless one then has the same variance, whatever its gaps.
    scaled = np.nan_to_num(columns) * np.sqrt(weights / (~np.isnan(columns) @ weights)[:, None])
    scaled = scaled.astype(np.float32)
    found = [np.empty((0, count), dtype=np.intp)]
    for some in batches(places, len(columns)):
        end = max(some[-1], count)
        sizes = np.abs(scaled[some] @ scaled[:end].T)
        sizes[np.arange(end) >= some[:, None]] = -1
        found.append(np.argpartition(sizes, -count)[:, -count:].copy())
    return np.vstack(found)


def _select(
    children: np.ndarray,
    candidates: np.ndarray,
    weights: np.ndarray,
    allowed: np.ndarray,
    thresholds: np.ndarray,
) -> np.ndarray:
    """Return which of its candidates each child takes, on the rows where the child is known.

    ``children`` is shaped (child, row), and ``candidates`` (child, candidate, row).
    """
    known, each = ~np.isnan(children), np.arange(len(children))
    allowed = allowed & _hides_rows(children[:, None], candidates)
    room = np.minimum(known.sum(axis=1) // ROWS_PER_PARENT, MOST_PARENTS)
    counts = known @ weights
    shares = known * weights / counts[:, None]
    values, lost = _centred(np.concatenate([children[:, None], candidates], axis=1), shares)
    # A candidate's gap counts as noise with the column's own mean and variance.
    moments = values @ values.mT + lost[..., None] * np.eye(values.shape[1])
    chosen, basis = np.zeros_like(allowed), np.sqrt(shares)[:, None]
    while True:
        variances = moments.diagonal(axis1=1, axis2=2).clip(RIDGE)
        explained = moments[:, 0, 1:] ** 2 / (variances[:, :1] * variances[:, 1:])
        # A candidate's gaps shrink its correlation, and the noise in that correlation too.
        evidence = counts[:, None] * explained / (1 - lost[:, 1:]).clip(RIDGE)
        evidence[~allowed | (variances[:, 1:] <= RIDGE)] = 0.0
        best = evidence.argmax(axis=1)
        helps = (evidence[each, best] > thresholds) & (chosen.sum(axis=1) < room)
        if not helps.any():
            return chosen
        basis = _extended(basis, values[each, best + 1])
        enters = helps & (np.square(basis).sum(axis=1).max(axis=1) < MOST_LEVERAGE)
        basis[~enters, -1] = 0.0
        allowed[each, best], chosen[each[enters], best[enters]] = False, True
        # The sweep leaves the moments of the residuals.
        pivot = moments[each, best + 1] * (enters / np.sqrt(variances[each, best + 1]))[:, None]
        moments -= pivot[:, :, None] * pivot[:, None, :]


def _centred(values: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fill, centre and weight the columns in place. Return them and their shares of gaps."""
    missing = np.isnan(values)
    values[missing] = 0.0
    values -= values @ shares[..., None]
    values *= np.sqrt(shares)[:, None]
    return values, np.vecdot(missing, shares[:, None])


def _extended(basis: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Add a column to each orthonormal basis. Its squares then sum to the rows' leverages."""
    new = columns[:, None] - columns[:, None] @ basis.mT @ basis
    return np.hstack([basis, new / np.linalg.norm(new, axis=2, keepdims=True).clip(RIDGE)])


def _hides_rows(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Tell whether two columns are known together in enough rows on both sides of either's mean.

    Otherwise, as with a rare indicator, a slope between them would show those few rows' values.
    """
    both = ~np.isnan(first) & ~np.isnan(second)
    total = np.count_nonzero(both, axis=-1)
    # A value that equals the mean must not change sides by rounding.
    above = np.array([np.count_nonzero(both & (z > 1e-9), axis=-1) for z in (first, second)])
    return np.minimum(above, total - above).min(axis=0) >= FEWEST
