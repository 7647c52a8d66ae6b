"""The covariance of each grouping's effects, by REML with Laplace's approximation.

The non-zero coefficients are integrated out with the levels. The solver sees the effects along the
principal axes of their covariance. In its units an axis's ridge is the dispersion over the number
of rows and the variance along it. An update changes those variances, and turns the axes.
"""

from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse

from pymc_epgig.data.terms.random_effects import correlated, pair_names, pairs_of
from pymc_epgig.em.hyperparameters.expansion import Expansion
from pymc_epgig.em.penalty.base import Penalty
from pymc_epgig.em.solver.design import Columns
from pymc_epgig.em.solver.fits import Fits
from pymc_epgig.em.solver.levels import Leveled
from pymc_epgig.em.solver.rotation import effective_rows
from pymc_epgig.em.solver.working_set import TIGHT, Solver
from pymc_epgig.linalg.matrices import Matrix, dense
from pymc_epgig.linalg.mixed import Equations, Levels
from pymc_epgig.model.random_effects import mix_effects, sds_and_correlations

#: The bounds on a ridge, over the curvature of a usual level. At the upper one the sd is 0.
_LEAST, _MOST = 1e-7, 1e5
#: The step in the log of a ridge, or in a shear, by which determinants are differenced.
_STEP = 1e-4
#: The most updates at the chosen fit, and the step in the log of a ridge that ends them.
_UPDATES, _TOLERANCE = 100, 1e-5
#: After so many, each change of direction shortens the longest step.
_FREE_UPDATES = 12
#: A fit with more non-zero columns than this, or than half the rows, keeps the pilot's variances.
_MOST_COLUMNS = 1000


class Variances:
    """The covariances of a design's groupings. It sets the design's dispersion, ridges and axes.

    Attributes
    ----------
    logs : ndarray
        The log of the ridge along each axis.
    axes : ndarray
        Those that the design is to have, from the next call of :meth:`follow`.
    freedom : float
        The degrees of freedom that the levels used in the last fit seen, for one predictor.
    """

    def __init__(self, design: Columns) -> None:
        self.design = design
        self.random, self.axes = self.problem.random, self.problem.axes
        self.grouping, self.groupings = self.random.owner, self.random.groupings
        counts = np.bincount(self.grouping)
        largest = max(correlated(self.groupings), key=lambda span: counts[span].sum())
        self._apart = [self.grouping == k for k in range(largest.start, largest.stop)]
        self._usual = np.log(self.problem.family.usual_information / counts)
        self.freedom, self._estimates = 0.0, np.zeros(len(counts))
        self._set_ridges(self._usual)

    @property
    def problem(self) -> Leveled:
        """The design's, which changes with the axes."""
        return cast(Leveled, self.design.problem)

    @property
    def root(self) -> np.ndarray:
        """A root of the covariance of the effects, in the user's units."""
        return self.random.to_user @ self.problem.axes * np.sqrt(self._estimates) * self._positive

    def move(self, steps: np.ndarray) -> float:
        """Take some :meth:`steps`, as far as the bounds allow. Return the longest one taken."""
        before, count = self.logs, len(self.logs)
        self._set_ridges(before + steps[:count])
        shears, (later, earlier) = steps[count:].clip(-1, 1), pairs_of(self.groupings)
        if len(shears):
            variances = np.exp(-self.logs)
            covariance, turn = np.diag(variances), np.eye(count)
            covariance[later, earlier] = shears * np.maximum(variances[later], variances[earlier])
            for span in correlated(self.groupings):
                # Each new axis takes the place and the direction of the old one of the same rank.
                ranks = variances[span].argsort().argsort()
                values, vectors = (
                    part[..., ranks] for part in np.linalg.eigh(covariance[span, span])
                )
                turn[span, span] = vectors * np.where(vectors.diagonal() < 0, -1, 1)
                variances[span] = np.maximum(values, variances[span] / 2)
            self.axes = self.problem.axes @ turn
            self._set_ridges(-np.log(variances))
        return np.abs(np.append(self.logs - before, shears)).max()

    def follow(self, solver: Solver, penalty: Penalty, fit: Expansion) -> Solver:
        """Return a solver that is at the fit, with the penalty and the new ridges and axes."""
        before, problem = self.problem.axes, self.problem
        if self.axes is before:
            solver.use(penalty)
            return solver
        coef = fit.coef.copy()
        coef[:, problem.levels] = mix_effects(
            self.axes.T @ before, coef[:, problem.levels], self.groupings
        )
        self.design.turn_levels(self.axes)
        columns = np.flatnonzero(coef.any(axis=0))
        # The columns are centred, and the predictor has not changed.
        intercept = fit.predictor @ problem.shares * problem.fit_intercept
        turned = Solver(self.design, penalty, solver.max_iter)
        turned.restart(penalty, (columns, coef[:, columns], intercept))
        return turned

    def steps(self, fit: Expansion, stiffness: np.ndarray | float = 0.0) -> np.ndarray:
        """Return the changes in ``logs`` of MacKay's update, and then a shear for each pair.

        All are 0 at the REML estimate. ``stiffness`` is the curvature that the penalty adds to each
        group. A shear is the covariance of two axes over the greater of their variances.
        """
        problem, n, count = self.problem, effective_rows(self.problem), len(self.logs)
        effects, own = fit.coef[:, problem.levels], np.exp(self.logs)[self.grouping]
        determinant = _Determinant(fit, own, self._apart, *self._columns(fit, stiffness))
        freedom, bending = np.zeros(count), np.zeros(count)
        for k in range(count):
            mask = self.grouping == k
            tighter = own * np.exp(_STEP * mask)
            freedom[k] = fit.n_contrasts * mask.sum() - determinant.slope(ridges=tighter)
            bending[k] = determinant.bending(-own * mask * effects)
        dispersion, self.freedom = fit.dispersion, freedom.sum() / fit.n_contrasts
        if problem.family.scaled:
            dispersion /= max(1 - (self.freedom + determinant.freedom) / n, 1e-6)
        self.design.dispersion = dispersion
        squares = np.bincount(self.grouping, own * (effects**2).sum(axis=0)) * n / dispersion
        # Each side stays positive. The margin keeps a variance of which the data say nothing.
        down, up = squares + bending.clip(0), freedom.clip(0) - bending.clip(max=0)
        ratios = (up + 1e-8) / (down + 1e-8)
        # These hold even where there is so little noise that a ridge is at its bound.
        self._estimates = dispersion / n / np.exp(self.logs) / ratios
        pairs = zip(*pairs_of(self.groupings), strict=True)
        shears = [self._shear(fit, determinant, up, *pair) for pair in pairs]
        return np.append(np.log(ratios).clip(-3, 3), shears)

    def _shear(
        self, fit: Expansion, determinant: "_Determinant", freedom: np.ndarray, *pair: int
    ) -> float:
        """Return the step that regresses the residuals on the wider axis's effects.

        That is parameter-expanded EM (Liu, Rubin and Wu 1998), which also turns a singular
        covariance.
        """
        wide, narrow = sorted(pair, key=self.logs.__getitem__)
        if not self._positive[wide]:
            return 0.0
        problem, shear = self.problem, np.zeros_like(self.axes)
        shear[narrow, wide] = 1.0
        # The change in Z, and the change in the levels' scores that has the same effect.
        change = self.random.matrix((problem.axes @ shear).T @ self.random.values)
        effects = fit.coef[:, problem.levels]
        scores = np.exp(self.logs[narrow]) * mix_effects(shear + shear.T, effects, self.groupings)
        gain = np.vdot(fit.derivatives()[0] @ change, effects)
        gain *= effective_rows(problem) / self.design.dispersion
        gain -= (determinant.slope(Z=problem.Z + _STEP * change) + determinant.bending(scores)) / 2
        information = (freedom[narrow] + 1e-8) * np.exp(self.logs[narrow] - self.logs[wide])
        return float(np.clip(gain / information, -1, 1))

    def spreads(self, fit: Expansion) -> np.ndarray:
        """Return the share of each column's sd that the levels leave to it.

        A column that is constant within levels has little. Its gradient is smaller by as much, so
        at the common strength its effect would be left to the levels.
        """
        fixed, weights = self.problem.fixed, fit.derivatives()[1].mean(axis=0)
        levels = Levels(self.problem.Z, weights, np.exp(self.logs)[self.grouping], self._apart)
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

    @property
    def _positive(self) -> np.ndarray:
        """Whether the variance along each axis is above the bound at which it counts as 0."""
        return self.logs < self._usual + np.log(_MOST) - 1e-9

    def _set_ridges(self, logs: np.ndarray) -> None:
        self.logs = logs.clip(self._usual + np.log(_LEAST), self._usual + np.log(_MOST))
        self.design.ridges[-len(self.grouping) :] = np.exp(self.logs)[self.grouping]

    def _columns(self, fit: Expansion, stiffness: np.ndarray | float) -> tuple[Matrix, np.ndarray]:
        """Return the intercept and the other columns in the fit, and their ridges."""
        fixed = self.problem.fixed
        used = fit.coef[:, : fixed.shape[1]].any(axis=0) | ~fixed.penalized
        columns = np.flatnonzero(used & np.isfinite(fixed.scale))
        X, ones = fixed.take(columns), np.ones((fixed.shape[0], int(fixed.fit_intercept)))
        X = sparse.hstack([ones, X], format="csr") if fixed.is_sparse else np.hstack([ones, X])
        ridges = (self.design.ridges + stiffness)[fixed.groups[columns]]
        return X, np.append(np.zeros(ones.shape[1]), ridges)


class _Determinant:
    """The log determinant of the mixed model equations at a fit, and its slopes.

    Classes are taken one at a time, each with its share of the contrasts between them.
    """

    def __init__(
        self,
        fit: Expansion,
        ridges: np.ndarray,
        apart: list[np.ndarray],
        X: Matrix,
        own: np.ndarray,
    ) -> None:
        self._fit, self._ridges, self._apart, self._X, self._own = fit, ridges, apart, X, own
        self._Z, self._share = cast(Leveled, fit.design.problem).Z, fit.n_contrasts / len(fit.coef)
        self._weights = fit.derivatives()[1] / self._share
        self._base = self._equations()
        #: The degrees of freedom that X uses, which has the ridges ``own``.
        self.freedom = self._base[0].freedom

    def slope(self, **changed: Any) -> float:
        """Return the slope towards ``Z``, ``weights`` or ``ridges`` that have moved by a step."""
        pairs = zip(self._equations(**changed), self._base, strict=True)
        return self._share * sum(a.log_determinant - b.log_determinant for a, b in pairs) / _STEP

    def bending(self, scores: np.ndarray) -> float:
        """Return the slope as a change in the levels' scores moves the fit, and so the curvature.

        Without this, the sds of a binary outcome are too low.
        """
        if self._fit.design.problem.family.scaled:
            return 0.0
        shift = np.array([b.shift(self._Z, own) for b, own in zip(self._base, scores, strict=True)])
        return self.slope(weights=self._fit.derivatives(_STEP * shift)[1] / self._share)

    def _equations(self, **changed: Any) -> list[Equations]:
        Z, ridges = changed.get("Z", self._Z), changed.get("ridges", self._ridges)
        return [
            Equations(Levels(Z, weights, ridges, self._apart), self._X, weights, self._own)
            for weights in changed.get("weights", self._weights)
        ]


class RandomFit(NamedTuple):
    """The sds, correlations and values of the random effects by name, and any noise scale."""

    sd: dict[str, float]
    correlations: dict[str, float]
    effects: dict[str, float | np.ndarray]
    noise: float | None


def fit_reml(
    solver: Solver, penalty: Penalty, fits: Fits, variances: Variances, strength: float
) -> tuple[Fits, RandomFit]:
    """Move from a fit to one that agrees with its own variances."""
    design, problem, groupings = solver.design, variances.problem, variances.groupings
    size = len(groupings) + len(pair_names(groupings))
    fit, shrunk = Expansion.of(design, fits), problem.penalized
    gains, last = np.ones(size), np.zeros(size)
    small = fit.coef[:, shrunk].any(axis=0).sum() <= min(effective_rows(problem) / 2, _MOST_COLUMNS)
    reach = np.full(len(gains), 2.0)
    for update in range(_UPDATES * small):
        stiffness: np.ndarray | float = 0.0
        if not penalty.selects:
            norms = design.gradient_norms(fit.coef, 2)[0] + 1e-10 * design.unit
            stiffness = solver.penalty.slope(norms, strength) / norms * (solver.penalty.factors > 0)
        steps = variances.steps(fit, stiffness)
        # The secant rule, held back because groupings interact and columns come and go.
        rates = np.divide(steps, last, out=np.zeros_like(steps), where=last != 0)
        gains *= np.where(rates < -0.5, 0.4, 1 / (1 - rates.clip(max=0.6)))
        # A column that enters can change the variances so that it leaves again.
        reach[(rates < 0) & (update > _FREE_UPDATES)] /= 4
        gains = np.minimum(gains, reach / np.maximum(np.abs(steps), 1e-3 * reach))
        if variances.move(gains * steps) < _TOLERANCE:
            break
        solver = variances.follow(solver, penalty, fit)
        fits, last = solver.solve(np.array([strength]), TIGHT), steps
        fit = Expansion.of(design, fits)
    else:
        fits.converged[:] &= not small

    return fits, _describe(variances, fit)


def _describe(variances: Variances, fit: Expansion) -> RandomFit:
    """Name the estimates, in the user's units. An effect of no variance has no correlation."""
    problem, groupings = variances.problem, variances.groupings
    with np.errstate(invalid="ignore"):
        sds, correlations = sds_and_correlations(variances.root, groupings)
    effects = mix_effects(
        problem.random.to_user @ problem.axes, fit.coef[:, problem.levels], groupings
    )
    values = list(effects.T.copy()) if problem.family.axes else effects[0].tolist()
    return RandomFit(
        {grouping.name: sd for grouping, sd in zip(groupings, sds.tolist(), strict=True)},
        dict(zip(pair_names(groupings), correlations.clip(-1, 1).tolist(), strict=True)),
        dict(zip(problem.level_labels, values, strict=True)),
        float(np.sqrt(variances.design.dispersion)) if problem.family.scaled else None,
    )
