"""The order in which features or groups join a submodel."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.posterior.draws import Draws, Rows
from pymc_epgig.posterior.importance import Terms
from pymc_epgig.posterior.selection.divergences import Divergence
from pymc_epgig.posterior.selection.expansion import Expansion, ridged
from pymc_epgig.posterior.selection.projection import condense, standardize

#: The search is among this many of the most important terms, or five for each that it ranks.
CANDIDATES = 200


@dataclass(frozen=True, eq=False)
class Ranking:
    """Nested submodels: that of size k has the first k ``terms``, or ``widths[k]`` ``features``.

    The unpenalized features come first, and belong to every submodel. ``gains`` holds what each
    term adds to the log density of as many new rows as there were old, if the posterior is right.
    """

    terms: np.ndarray
    features: np.ndarray
    widths: np.ndarray
    gains: np.ndarray


def candidates(terms: Terms) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Return the unpenalized features, and those of each term that can join, by importance."""
    draws = terms.draws
    free, varies = np.isin(draws.features, draws.spec.unpenalized), draws.unit > 0
    members: dict[int, list[int]] = {term: [] for term in terms.ranking.tolist()}
    for feature in np.flatnonzero(varies & ~free).tolist():
        members[terms.codes[feature]].append(feature)
    return np.flatnonzero(varies & free), {t: np.array(f) for t, f in members.items() if f}


def rank(terms: Terms, rows: Rows, size: int, *, gains: bool = True) -> Ranking:
    """Rank up to ``size`` terms by how well they reproduce the posterior's mean response.

    A forward search picks them, and backward elimination orders them. With many more features than
    rows, a forward search often begins with one that happens to resemble the sum of the true
    effects. That one adds nothing once they have joined, and so is the first to be eliminated.
    The ``gains`` cost as much as the search, and are left empty unless asked for.
    """
    draws, (free, members) = terms.draws, candidates(terms)
    rows = condense(draws, rows)
    pool = list(members)[: max(CANDIDATES, 5 * size)]
    features = np.concatenate([free, *(members[term] for term in pool)])
    require_memory(
        32 * rows.X.shape[0] * len(features),
        f"A search among {len(features):,} features of {rows.X.shape[0]:,} rows",
        "Lower max_size, or pass by='feature'.",
    )
    design = standardize(draws, rows, features)[0]
    bounds = np.cumsum([1 + len(free), *(len(members[term]) for term in pool)])
    search = _Search(draws, design, bounds, _mean_divergence(draws, rows))
    chosen: list[int] = []
    for _ in range(min(size, len(pool))):
        chosen.append(search.best_addition(chosen))
    for last in range(len(chosen) - 1, 0, -1):
        weakest = search.least_loss(chosen[: last + 1])
        chosen.insert(last, chosen.pop(weakest))
    widths = np.cumsum([len(free), *np.diff(bounds)[chosen]])
    worth = []
    if gains:
        nested = (design[:, search.columns(chosen[:k])] for k in range(len(chosen) + 1))
        worth = [search.divergence.gain(*pair) for pair in pairwise(nested)]
    # The design's first column is the intercept's.
    features = features[search.columns(chosen)[1:] - 1]
    return Ranking(np.array(pool, int)[chosen], features, widths, np.array(worth))


def _mean_divergence(draws: Draws, rows: Rows) -> Divergence:
    """Return the divergence from the whole posterior, as if from one draw."""
    total: Any = 0.0
    for batch in draws.batches(rows.X.shape[0] * max(draws.family.n_classes, 1)):
        divergence = Divergence.of(batch, rows)
        total += divergence.target.sum(axis=0, keepdims=True)
    # A noise scale counts by its square, and a dispersion may have no mean.
    values = np.reshape(draws.parameters, (-1, draws.size))
    typical = np.median(values, axis=1, keepdims=True)
    if draws.family.scaled:
        typical[0] = np.sqrt(np.mean(values[0] ** 2))
    return replace(divergence, target=total / draws.size, parameters=typical)


@dataclass(frozen=True, eq=False)
class _Search:
    """Changes in divergence, to second order: exact if Gaussian, and score or Wald tests if not.

    Candidate k has the columns from ``bounds[k]`` to ``bounds[k + 1]``. Those before are fixed.
    """

    draws: Draws
    design: np.ndarray
    bounds: np.ndarray
    divergence: Divergence
    #: The latest value of the cutpoints, at -1, and of each column's coefficients.
    _latest: dict[int, np.ndarray] = field(default_factory=dict)

    def columns(self, chosen: list[int]) -> np.ndarray:
        blocks = (np.arange(self.bounds[k], self.bounds[k + 1]) for k in chosen)
        return np.concatenate([np.arange(self.bounds[0]), *blocks])

    def _fit(self, chosen: list[int]) -> tuple[np.ndarray, np.ndarray, Expansion, np.ndarray]:
        """Return a submodel's columns and coefficients, and the expansion and Hessian there."""
        self.draws.checkpoint()
        columns, divergence, latest = self.columns(chosen), self.divergence, self._latest
        Z, keys, own = self.design[:, columns], [-1, *columns.tolist()], divergence.n_cutpoints
        # Newton's method starts from the latest fit, where a new column has no value yet.
        start = np.hstack([latest[key] for key in keys if key in latest])[None] if latest else None
        points, parameters = divergence.project(Z, start)
        parts = points[0, :own], *points[0, own:].reshape(len(columns), -1)
        latest.update(zip(keys, parts, strict=True))
        local = replace(divergence, parameters=parameters).expand(points, Z)
        hessian = ridged(local.hessian(Z)[0], divergence.ridge)
        return Z, points[0, own:], local, hessian

    def best_addition(self, chosen: list[int]) -> int:
        """Return the candidate that would lower the divergence most."""
        Z, _, local, hessian = self._fit(chosen)
        cross, width = local.between(Z.T, self.design.T)[0], len(local.bends)
        explained = solve_triangular(np.linalg.cholesky(hessian), cross, lower=True).T
        slopes, sizes = local.gradient(self.design)[0], np.diff(self.bounds)
        gains = np.empty(len(sizes))
        for size in np.unique(sizes):
            firsts = self.bounds[:-1][sizes == size, None]
            columns = self.design.T[firsts + np.arange(size)]
            index = width * firsts + np.arange(width * size)
            hessians = ridged(local.between(columns, columns), self.divergence.ridge)
            hessians -= explained[index] @ explained[index].mT
            steps = np.linalg.solve(hessians, slopes[index, None])[..., 0]
            gains[sizes == size] = (steps * slopes[index]).sum(axis=1)
        gains[chosen] = -np.inf
        return int(gains.argmax())

    def least_loss(self, chosen: list[int]) -> int:
        """Return the position of the member whose removal would raise the divergence least."""
        _, coef, local, hessian = self._fit(chosen)
        inverse = np.linalg.inv(hessian)
        ends = len(local.bends) * np.cumsum([self.bounds[0], *np.diff(self.bounds)[chosen]])
        blocks = [slice(start, stop) for start, stop in pairwise(ends)]
        return int(np.argmin([coef[b] @ np.linalg.solve(inverse[b, b], coef[b]) for b in blocks]))
