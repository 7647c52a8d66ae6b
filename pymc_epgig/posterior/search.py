"""The order in which features or groups join a submodel."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import expit

from pymc_epgig.data.memory import require_memory
from pymc_epgig.data.tables import Matrix
from pymc_epgig.posterior.effects import Terms
from pymc_epgig.posterior.projection import (
    RIDGE,
    condense,
    curvature,
    fit,
    mean_response,
    standardize,
)
from pymc_epgig.special.logistic import softplus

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


def rank(terms: Terms, X: Matrix, size: int) -> Ranking:
    """Rank up to ``size`` terms by how well they reproduce the posterior's mean response.

    A forward search picks them, and backward elimination orders them. With many more features than
    rows, a forward search often begins with one that happens to resemble the sum of the true
    effects. That one adds nothing once they have joined, and so is the first to be eliminated.
    """
    draws, (free, members) = terms.draws, candidates(terms)
    n, X = X.shape[0], condense(draws, X)
    pool = list(members)[: max(CANDIDATES, 5 * size)]
    features = np.concatenate([free, *(members[term] for term in pool)])
    require_memory(
        32 * X.shape[0] * len(features),
        f"A search among {len(features):,} features of {X.shape[0]:,} rows",
        "Lower max_size, or select by feature.",
    )
    design = standardize(draws, X, features)[0]
    target = np.zeros(len(design))
    for batch in draws.batches(len(design)):
        target += mean_response(batch, X).sum(axis=0) / draws.intercept.size
    bounds = np.cumsum([1 + len(free), *(len(members[term]) for term in pool)])
    search = _Search(design, bounds, target, draws.record.family)
    chosen: list[int] = []
    for _ in range(min(size, len(pool))):
        chosen.append(search.best_addition(chosen))
    for last in range(len(chosen) - 1, 0, -1):
        chosen.insert(last, chosen.pop(search.least_loss(chosen[: last + 1])))
    widths = np.cumsum([len(free), *np.diff(bounds)[chosen]])
    variance = None if draws.sigma is None else np.mean(draws.sigma**2)
    gains = n * np.diff([search.density(chosen[:k], variance) for k in range(len(chosen) + 1)])
    features = features[search.columns(chosen)[1:] - 1]
    return Ranking(np.array(pool, int)[chosen], features, widths, gains)


@dataclass(frozen=True, eq=False)
class _Search:
    """Changes in divergence, to second order: exact if Gaussian, and score or Wald tests if not.

    Candidate k has the columns from ``bounds[k]`` to ``bounds[k + 1]``. Those before are fixed.
    """

    design: np.ndarray
    bounds: np.ndarray
    target: np.ndarray
    family: str

    def columns(self, chosen: list[int]) -> np.ndarray:
        blocks = (np.arange(self.bounds[k], self.bounds[k + 1]) for k in chosen)
        return np.concatenate([np.arange(self.bounds[0]), *blocks])

    def _fit(self, chosen: list[int]) -> tuple[np.ndarray, ...]:
        """Return a submodel's columns, coefficients, residuals and row weights."""
        Z = self.design[:, self.columns(chosen)]
        coef = fit(Z, self.target[None], self.family, np.empty((1, 0)))[0]
        if self.family == "gaussian":
            return Z, coef, self.target - Z @ coef, np.ones(len(Z))
        fitted = expit(Z @ coef)
        return Z, coef, self.target - fitted, fitted * (1 - fitted)

    def density(self, chosen: list[int], variance: float | None) -> float:
        """Return a submodel's expected log density a row, less a constant, given any variance."""
        Z, coef, residual, _ = self._fit(chosen)
        if variance is None:
            return np.mean(self.target * (Z @ coef) - softplus(Z @ coef))
        return -0.5 * np.log(variance + np.mean(residual**2))

    def best_addition(self, chosen: list[int]) -> int:
        """Return the candidate that would lower the divergence most."""
        Z, _, residual, weights = self._fit(chosen)
        root = np.linalg.cholesky(curvature(Z, weights, self.family))
        basis = solve_triangular(root, Z.T * np.sqrt(weights), lower=True)
        fresh = self.design * np.sqrt(weights)[:, None]
        fresh -= basis.T @ (basis @ fresh)
        slopes, sizes = residual @ self.design, np.diff(self.bounds)
        gains = np.empty(len(sizes))
        for size in np.unique(sizes):
            index = self.bounds[:-1][sizes == size, None] + np.arange(size)
            blocks = fresh.T[index]
            hessians = blocks @ blocks.mT + RIDGE[self.family] * np.eye(size)
            steps = np.linalg.solve(hessians, slopes[index, None])[..., 0]
            gains[sizes == size] = (steps * slopes[index]).sum(axis=1)
        gains[chosen] = -np.inf
        return int(gains.argmax())

    def least_loss(self, chosen: list[int]) -> int:
        """Return the position of the member whose removal would raise the divergence least."""
        Z, coef, _, weights = self._fit(chosen)
        inverse = np.linalg.inv(curvature(Z, weights, self.family))
        ends = np.cumsum([self.bounds[0], *np.diff(self.bounds)[chosen]])
        blocks = map(slice, ends[:-1], ends[1:])
        return int(np.argmin([coef[b] @ np.linalg.solve(inverse[b, b], coef[b]) for b in blocks]))
