"""Candidate sets of correlated terms, and the best disjoint choice among them.

The choice is an integer program, as in Spector and Janson's BLiP.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, linprog, milp

#: Sure sets keep the mean error low enough to admit doubtful ones, but none worse than this.
WORST = 0.25
#: Sets grow from so many terms, and from two more for each that a draw needs.
PEAKS = 200
#: They also grow from every term that one of so many draws needs. An effect that many columns share
#: leaves each too unlikely to be among the first, yet nearly every draw needs one of them.
SAMPLED = 3
#: Beside the band of all its neighbours, a peak takes the likeliest of those this close to it.
CLOSE = (0.9, 0.7, 0.5, 0.0)
#: Errors or sizes that differ by less than this share are not worth weighing against each other.
STEP = 0.05
#: The integer program chooses among the relaxed program's sets and so many runners-up.
RUNNERS_UP = 60

#: The terms of a set, and the probability that none of them has an effect.
type Candidates = dict[frozenset[int], float]


def candidates(
    needed: np.ndarray, closeness: Callable[[np.ndarray], np.ndarray], fdr: float
) -> Candidates:
    """Grow sets from the likeliest terms. They overlap, so no boundary cuts a band in advance.

    ``needed`` is shaped (term, draw). ``closeness`` gives the correlation of some terms with every
    term, or 0 where they may not share a set. An effect just outside a set counts against it.
    """
    shares, worst = needed.mean(axis=1), max(WORST, fdr)
    tally = _Tally(needed)
    found: Candidates = {}
    waiting, budget = shares > 0, PEAKS + 2 * shares.sum()
    ranking = np.argsort(-shares, kind="stable")
    sampled = needed[:, np.linspace(0, needed.shape[1] - 1, SAMPLED).astype(np.intp)].any(axis=1)
    while len(peaks := ranking[waiting[ranking]][:64]):
        for peak, close in zip(peaks, closeness(peaks), strict=True):
            if not waiting[peak]:
                continue
            waiting[peak] = False
            budget -= 1
            # The band begins with the peak, even beside an exact copy of it.
            close[peak] = np.inf
            band = np.flatnonzero(close)
            if shares[band].sum() < 1 - worst:
                continue
            band = band[np.argsort(-close[band], kind="stable")]
            errors = tally.errors(band, band)
            # A peak in the very middle of a wide band would give the same sets again.
            waiting[band[: np.argmax(errors <= worst) // 10]] = False
            found.update(_prefixes(band, errors, fdr, worst))
            for least in CLOSE:
                near = band[close[band] >= least]
                if len(near) > 2 and shares[near].max() <= shares[peak]:
                    for terms, error in _prefixes(*tally.likeliest(near), fdr, worst):
                        found.setdefault(terms, error)
        if budget <= 0:
            waiting &= sampled
    return found


class _Tally:
    """Counts of the draws that need none of some terms, from bits for each half of the draws."""

    def __init__(self, needed: np.ndarray) -> None:
        self.halves = [np.packbits(half, axis=1) for half in np.array_split(needed, 2, axis=1)]
        self.total = needed.shape[1]

    def errors(self, *orders: np.ndarray) -> np.ndarray:
        """Return the error of the first term, of the first two..., given an order for each half."""
        parts = zip(self.halves, orders, strict=True)
        held = sum(_count(np.bitwise_or.accumulate(bits[order])) for bits, order in parts)
        return 1 - held / self.total

    def likeliest(self, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first term and then those that most often take its place, with the errors.

        In a wide band, chance decides which terms the draws visit, and a set of those would look
        surer than it is. So each half of the draws scores the order that the other half gives.
        """
        peak, others = terms[0], terms[1:]

        def ranked(gains: np.ndarray) -> np.ndarray:
            return np.append(peak, others[np.argsort(-gains, kind="stable")])

        first, second = (_count(bits[others] & ~bits[peak]) for bits in self.halves)
        order, crossed = ranked(first + second), self.errors(ranked(second), ranked(first))
        return order, np.maximum(self.errors(order, order), crossed)


def _count(bits: np.ndarray) -> np.ndarray:
    return np.bitwise_count(bits).sum(axis=1, dtype=np.intp)


def _prefixes(
    order: np.ndarray, errors: np.ndarray, fdr: float, worst: float
) -> Iterator[tuple[frozenset[int], float]]:
    """Yield the starts of an order that differ enough, among them the shortest within ``fdr``."""
    levels = np.ceil(np.log(np.maximum(errors / fdr, 0.02)) / STEP)
    last = -1
    for k in np.flatnonzero((errors <= worst) & (np.diff(levels, prepend=np.inf) < 0)).tolist():
        if k >= (1 + STEP) * last or errors[k] <= fdr < errors[last]:
            last = k
            yield frozenset(order[: k + 1].tolist()), float(errors[k])


def choose(found: Candidates, fdr: float) -> Candidates:
    """Return disjoint sets with the greatest Σ (1 - error) / size at a mean error of ``fdr``."""
    sets, errors = list(found), np.array(list(found.values()))
    if not (errors <= fdr).any():
        return {}
    sizes = np.array([len(terms) for terms in sets])
    rows = np.unique([term for terms in sets for term in terms], return_inverse=True)[1]
    members = sparse.csc_array((np.ones(len(rows)), rows, np.append(0, sizes.cumsum())))
    # The scale puts the solver's tolerance far below one draw's share of an error.
    matrix = sparse.vstack([members, 1e3 * (errors - fdr)[None]], format="csc")
    limits, costs = np.append(np.ones(members.shape[0]), 0.0), (errors - 1) / sizes

    relaxed = linprog(costs, matrix, limits, options={"presolve": False})
    regret = np.argsort(relaxed.lower.marginals / -costs, kind="stable")
    used = np.flatnonzero(relaxed.x > 0)
    pool = np.union1d(used, regret[: len(used) + RUNNERS_UP])
    best = milp(
        costs[pool],
        constraints=LinearConstraint(matrix[:, pool], ub=limits),
        integrality=1,
        bounds=Bounds(0, 1),
        # With its presolve, HiGHS now and then prints a line of its own.
        options={"node_limit": 200, "presolve": False},
    )
    return {sets[k]: found[sets[k]] for k in pool[best.x > 0.5]}
