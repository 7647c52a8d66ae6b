"""The order in which features or groups join a submodel."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from pymc_epgig.data.memory import require_memory
from pymc_epgig.families import Response
from pymc_epgig.posterior.draws import Draws, Rows
from pymc_epgig.posterior.effects import Terms
from pymc_epgig.posterior.projection import (
    condense,
    curvature,
    fit,
    mean_response,
    ridge,
    standardize,
)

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
    free, varies = np.isin(draws.features, draws.record.unpenalized), draws.unit > 0
    members: dict[int, list[int]] = {term: [] for term in terms.ranking.tolist()}
    for feature in np.flatnonzero(varies & ~free).tolist():
        members[terms.codes[feature]].append(feature)
    return np.flatnonzero(varies & free), {t: np.array(f) for t, f in members.items() if f}


def rank(terms: Terms, rows: Rows, size: int) -> Ranking:
    """Rank up to ``size`` terms by how well they reproduce the posterior's mean response.

    A forward search picks them, and backward elimination orders them. With many more features than
    rows, a forward search often begins with one that happens to resemble the sum of the true
    effects. That one adds nothing once they have joined, and so is the first to be eliminated.
    """
    draws, (free, members) = terms.draws, candidates(terms)
    rows = condense(draws, rows)
    pool = list(members)[: max(CANDIDATES, 5 * size)]
    features = np.concatenate([free, *(members[term] for term in pool)])
    require_memory(
        32 * rows.X.shape[0] * len(features),
        f"A search among {len(features):,} features of {rows.X.shape[0]:,} rows",
        "Lower max_size, or select by feature.",
    )
    design = standardize(draws, rows, features)[0]
    target = np.zeros(len(design))
    for batch in draws.batches(len(design)):
        target += mean_response(batch, rows).sum(axis=0) / draws.intercept.size
    bounds = np.cumsum([1 + len(free), *(len(members[term]) for term in pool)])
    search = _Search(draws, design, bounds, rows.response._replace(y=target[None]))
    chosen: list[int] = []
    for _ in range(min(size, len(pool))):
        chosen.append(search.best_addition(chosen))
    for last in range(len(chosen) - 1, 0, -1):
        chosen.insert(last, chosen.pop(search.least_loss(chosen[: last + 1])))
    widths = np.cumsum([len(free), *np.diff(bounds)[chosen]])
    gains = np.diff([search.density(chosen[:k]) for k in range(len(chosen) + 1)])
    features = features[search.columns(chosen)[1:] - 1]
    return Ranking(np.array(pool, int)[chosen], features, widths, gains)


@dataclass(frozen=True, eq=False)
class _Search:
    """Changes in divergence, to second order: exact if Gaussian, and score or Wald tests if not.

    Candidate k has the columns from ``bounds[k]`` to ``bounds[k + 1]``. Those before are fixed.
    """

    draws: Draws
    design: np.ndarray
    bounds: np.ndarray
    target: Response

    def columns(self, chosen: list[int]) -> np.ndarray:
        blocks = (np.arange(self.bounds[k], self.bounds[k + 1]) for k in chosen)
        return np.concatenate([np.arange(self.bounds[0]), *blocks])

    def _fit(self, chosen: list[int]) -> tuple[np.ndarray, ...]:
        """Return a submodel's columns and coefficients, and each row's slope and curvature."""
        self.draws.checkpoint()
        Z, family, target = self.design[:, self.columns(chosen)], self.draws.family, self.target
        coef = fit(Z, target, family, np.empty((1, 0)))
        if family.scaled:
            return Z, coef[0], target.weights * (target.y - coef @ Z.T)[0], target.weights
        slopes, bends = family.derivatives(target, family.start(), coef @ Z.T)
        return Z, coef[0], slopes[0], bends[0]

    def density(self, chosen: list[int]) -> float:
        """Return a submodel's expected log density of the rows, less a constant."""
        (Z, coef, *_), family, target = self._fit(chosen), self.draws.family, self.target
        if not family.scaled:
            return family.log_likelihood(target, family.start(), coef[None] @ Z.T).item()
        # Normal noise of this variance would hide a small misfit as well as the family's does.
        variance = np.mean(1 / family.information(self.draws.parameters, np.zeros(1)))
        misfit = np.average((target.y[0] - Z @ coef) ** 2, weights=target.weights)
        return -0.5 * target.weights.sum() * np.log(variance + misfit)

    def best_addition(self, chosen: list[int]) -> int:
        """Return the candidate that would lower the divergence most."""
        Z, _, residual, weights = self._fit(chosen)
        root = np.linalg.cholesky(curvature(Z, weights, self.draws.family))
        basis = solve_triangular(root, Z.T * np.sqrt(weights), lower=True)
        fresh = self.design * np.sqrt(weights)[:, None]
        fresh -= basis.T @ (basis @ fresh)
        slopes, sizes = residual @ self.design, np.diff(self.bounds)
        gains = np.empty(len(sizes))
        for size in np.unique(sizes):
            index = self.bounds[:-1][sizes == size, None] + np.arange(size)
            blocks = fresh.T[index]
            hessians = blocks @ blocks.mT + ridge(self.draws.family) * np.eye(size)
            steps = np.linalg.solve(hessians, slopes[index, None])[..., 0]
            gains[sizes == size] = (steps * slopes[index]).sum(axis=1)
        gains[chosen] = -np.inf
        return int(gains.argmax())

    def least_loss(self, chosen: list[int]) -> int:
        """Return the position of the member whose removal would raise the divergence least."""
        Z, coef, _, weights = self._fit(chosen)
        inverse = np.linalg.inv(curvature(Z, weights, self.draws.family))
        ends = np.cumsum([self.bounds[0], *np.diff(self.bounds)[chosen]])
        blocks = map(slice, ends[:-1], ends[1:])
        return int(np.argmin([coef[b] @ np.linalg.solve(inverse[b, b], coef[b]) for b in blocks]))
