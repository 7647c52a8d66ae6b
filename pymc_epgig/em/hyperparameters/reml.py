"""The sd of each grouping's intercepts, by REML with Laplace's approximation.

The non-zero coefficients are integrated out with the levels. In the solver's units a grouping's
ridge is the dispersion over the number of rows and its variance.
"""

from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from pymc_epgig.data.terms.random_effects import grouping_of
from pymc_epgig.em.hyperparameters.expansion import Expansion
from pymc_epgig.em.penalty.base import Penalty
from pymc_epgig.em.solver.design import Columns
from pymc_epgig.em.solver.levels import Leveled
from pymc_epgig.em.solver.rotation import effective_rows
from pymc_epgig.em.solver.working_set import TIGHT, Fits, Solver
from pymc_epgig.linalg.matrices import Matrix, dense
from pymc_epgig.linalg.mixed import Equations, Levels

#: The bounds on a ridge, over the curvature of a usual level. At the upper one the sd is 0.
_LEAST, _MOST = 1e-7, 1e5
#: The step in the log of a ridge by which determinants are differenced.
_STEP = 1e-4
#: The most updates at the chosen fit, and the step in the log of a ridge that ends them.
_UPDATES, _TOLERANCE = 100, 1e-5
#: After so many, each change of direction shortens the longest step.
_FREE_UPDATES = 12
#: A fit with more non-zero columns than this, or than half the rows, keeps the pilot's variances.
_MOST_COLUMNS = 1000


class Variances:
    """The variances of a design's groupings. It sets the design's dispersion and levels' ridges.

    Attributes
    ----------
    logs : ndarray
        The log of each grouping's ridge.
    freedom : float
        The degrees of freedom that the levels used in the last fit seen, for one predictor.
    """

    def __init__(self, design: Columns) -> None:
        self.design, self.problem = design, cast(Leveled, design.problem)
        self.grouping = grouping_of(self.problem.schema.random)
        family, counts = self.problem.family, np.bincount(self.grouping)
        self._apart = self.grouping == counts.argmax()
        self._usual = np.log(family.usual_information / counts)
        self.freedom, self._estimates = 0.0, np.zeros(len(counts))
        self.move(self._usual)

    def move(self, logs: np.ndarray) -> None:
        """Give the levels these ridges, as far as the bounds allow."""
        self.logs = logs.clip(self._usual + np.log(_LEAST), self._usual + np.log(_MOST))
        self.design.ridges[-len(self.grouping) :] = np.exp(self.logs)[self.grouping]

    @property
    def sd(self) -> np.ndarray:
        """The sd of each grouping's intercepts."""
        return np.sqrt(self._estimates) * (self.logs < self._usual + np.log(_MOST))

    def steps(self, fit: Expansion, stiffness: np.ndarray | float = 0.0) -> np.ndarray:
        """Return the changes in ``logs`` of MacKay's update, which are 0 at the REML estimate.

        ``stiffness`` is the curvature that the penalty adds to each group.
        """
        problem, n, count = self.problem, effective_rows(self.problem), len(self.logs)
        X, ridges = self._columns(fit, stiffness)
        effects, own = fit.coef[:, problem.levels], np.exp(self.logs)[self.grouping]
        # Classes are taken one at a time, each with its share of the contrasts between them.
        share = fit.n_contrasts / len(effects)
        weights = fit.derivatives()[1] / share

        def equations(weights: np.ndarray, own: np.ndarray) -> Equations:
            return Equations(self._levels(weights, own), X, weights, ridges)

        def slope(weights: np.ndarray, own: np.ndarray) -> float:
            rows = zip(weights, base, strict=True)
            gain = sum(equations(w, own).log_determinant - b.log_determinant for w, b in rows)
            return share * gain / _STEP

        base = [equations(w, own) for w in weights]
        freedom, bending = np.zeros(count), np.zeros(count)
        for k in range(count):
            mask = self.grouping == k
            freedom[k] = fit.n_contrasts * mask.sum() - slope(weights, own * np.exp(_STEP * mask))
            if not problem.family.scaled:
                # A ridge moves the fit, and so the curvature. Without this, binary sds are too low.
                pairs = zip(base, -own * mask * effects, strict=True)
                shift = np.array([b.shift(problem.indicators, slopes) for b, slopes in pairs])
                bending[k] = slope(fit.derivatives(_STEP * shift)[1] / share, own)
        dispersion, self.freedom = fit.dispersion, freedom.sum() / fit.n_contrasts
        if problem.family.scaled:
            dispersion /= max(1 - (self.freedom + base[0].freedom) / n, 1e-6)
        self.design.dispersion = dispersion
        squares = np.bincount(self.grouping, own * (effects**2).sum(axis=0)) * n / dispersion
        # Each side stays positive. The margin keeps a variance of which the data say nothing.
        down, up = squares + bending.clip(0), freedom.clip(0) - bending.clip(max=0)
        ratios = (up + 1e-8) / (down + 1e-8)
        # These hold even where there is so little noise that a ridge is at its bound.
        self._estimates = dispersion / n / np.exp(self.logs) / ratios
        return np.log(ratios).clip(-3, 3)

    def spreads(self, fit: Expansion) -> np.ndarray:
        """Return the share of each column's sd that the levels leave to it.

        A column that is constant within levels has little. Its gradient is smaller by as much, so
        at the common strength its effect would be left to the levels.
        """
        fixed, weights = self.problem.fixed, fit.derivatives()[1].mean(axis=0)
        levels = self._levels(weights, np.exp(self.logs)[self.grouping])
        spreads, totals = np.ones(self.problem.shape[1]), levels.weighted.sum(axis=1)
        shrunk = np.flatnonzero(fixed.penalized & np.isfinite(fixed.scale))
        height = len(totals) if fixed.is_sparse else max(len(totals), len(weights))
        for columns in np.array_split(shrunk, 1 + len(shrunk) * height // 2**20):
            X = fixed.take(columns)
            means = weights @ X / weights.sum() * fixed.fit_intercept
            cross = dense(levels.weighted @ X) - np.outer(totals, means)
            whole = weights @ (X * X) - weights.sum() * means**2
            taken = (cross * levels.solve(cross)).sum(axis=0) / np.maximum(whole, 1e-300)
            spreads[columns] = np.sqrt((1 - taken).clip(_LEAST))
        return spreads

    def _levels(self, weights: np.ndarray, ridges: np.ndarray) -> Levels:
        return Levels(self.problem.indicators, weights, ridges, self._apart)

    def _columns(self, fit: Expansion, stiffness: np.ndarray | float) -> tuple[Matrix, np.ndarray]:
        """Return the intercept and the other columns in the fit, and their ridges."""
        fixed = self.problem.fixed
        used = fit.coef[:, : fixed.shape[1]].any(axis=0) | ~fixed.penalized
        columns = np.flatnonzero(used & np.isfinite(fixed.scale))
        X, ones = fixed.take(columns), np.ones((fixed.shape[0], int(fixed.fit_intercept)))
        X = sparse.hstack([ones, X], format="csr") if fixed.is_sparse else np.hstack([ones, X])
        ridges = (self.design.ridges + stiffness)[fixed.groups[columns]]
        return X, np.append(np.zeros(ones.shape[1]), ridges)


class Intercepts(NamedTuple):
    """The sd of each grouping, the effect of each level, and any noise scale."""

    sd: dict[str, float]
    effects: dict[str, float | np.ndarray]
    noise: float | None


def fit_reml(
    solver: Solver, penalty: Penalty, fits: Fits, variances: Variances, strength: float
) -> tuple[Fits, Intercepts]:
    """Move from a fit to one that agrees with its own variances."""
    design, problem = solver.design, variances.problem
    fit, shrunk = Expansion.of(design, fits), problem.penalized
    gains, last = np.ones(len(variances.logs)), np.zeros(len(variances.logs))
    small = fit.coef[:, shrunk].any(axis=0).sum() <= min(effective_rows(problem) / 2, _MOST_COLUMNS)
    reach = np.full(len(gains), 2.0)
    for update in range(_UPDATES * small):
        stiffness: np.ndarray | float = 0.0
        if not penalty.selects:
            norms = design.gradient_norms(fit.coef, 2)[0] + 1e-10 * design.unit
            stiffness = solver.penalty.slope(norms, strength) / norms * (solver.penalty.factors > 0)
        steps, before = variances.steps(fit, stiffness), variances.logs
        # The secant rule, held back because groupings interact and columns come and go.
        rates = np.divide(steps, last, out=np.zeros_like(steps), where=last != 0)
        gains *= np.where(rates < -0.5, 0.4, 1 / (1 - rates.clip(max=0.6)))
        # A column that enters can change the variances so that it leaves again.
        reach[(rates < 0) & (update > _FREE_UPDATES)] /= 4
        gains = np.minimum(gains, reach / np.maximum(np.abs(steps), 1e-3 * reach))
        variances.move(before + gains * steps)
        if np.abs(variances.logs - before).max() < _TOLERANCE:
            break
        solver.use(penalty)
        fits, last = solver.solve(np.array([strength]), TIGHT), steps
        fit = Expansion.of(design, fits)
    else:
        fits.converged[:] &= not small

    names, sd = [grouping.name for grouping in problem.schema.random], variances.sd
    effects = fit.coef[:, problem.levels]
    values = list(effects.T.copy()) if problem.family.axes else effects[0].tolist()
    return fits, Intercepts(
        dict(zip(names, sd.tolist(), strict=True)),
        dict(zip(problem.level_labels, values, strict=True)),
        float(np.sqrt(design.dispersion)) if problem.family.scaled else None,
    )
