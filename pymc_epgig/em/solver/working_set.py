"""Stationary points along a path of strengths, with screening.

The compiled loop sees only a working set of groups. It solves several strengths in a row, and
one pass over X then checks them all against the groups that were left out.
"""

import math
from collections.abc import Callable
from typing import cast

import numpy as np

from pymc_epgig.em.penalty.base import Penalty
from pymc_epgig.em.penalty.thresholding import dual_order
from pymc_epgig.em.solver.descent import Run, descend
from pymc_epgig.em.solver.design import MOST_ROWS, SMALL, Columns, Gram
from pymc_epgig.em.solver.fits import Fits, Position
from pymc_epgig.em.solver.iterate import Iterate
from pymc_epgig.em.solver.loaded import Loaded
from pymc_epgig.em.solver.methods import methods_for
from pymc_epgig.em.solver.newton import Newton
from pymc_epgig.em.solver.preconditioner import Factor
from pymc_epgig.em.solver.screening import Screen
from pymc_epgig.linalg import lanes

#: The tolerance of fits that others rest on, or that the user keeps.
TIGHT = 1e-10
#: The most strengths that are solved between two checks.
_SPAN = lanes.WIDTH


class Solver:
    """A position on a path, with the columns loaded so far.

    It starts at the fit of the unpenalized columns alone.
    """

    def __init__(self, design: Columns, penalty: Penalty, max_iter: int) -> None:
        self.design, self.max_iter = design, max_iter
        self._model = None if design.problem.family.quadratic else design.likelihood()
        #: What the audits of a rounded Gram matrix add to the state, to cancel its error.
        self._correction: np.ndarray | float = 0.0
        self._free = free = np.zeros(len(design.sizes), dtype=bool)
        free[design.problem.groups[~design.problem.penalized]] = True
        self.use(penalty)
        self._loaded, self._screen = Loaded(design), Screen(design, dual_order(penalty.q))
        #: A row for each loaded column, with a coefficient for each class.
        self.coef, self.intercept = np.empty((0, design.n_classes)), design.first_intercepts()
        #: Whether some fit has needed double precision, which is then kept.
        self._exact = False
        self._spread = np.ones(len(free))
        n, p = design.problem.shape
        self._factor = Factor.empty((n * design.n_classes, p * design.n_classes), penalty.selects)

        held = np.flatnonzero(free)
        self._load(held)
        run = self._descend(held, np.ones(1), np.full(1, TIGHT * design.gradient_scale))
        gradients = design.negative_gradients(run.states)
        # If those columns fit y exactly, what is left is rounding, which a path must not chase.
        rounding = 10 * TIGHT * design.gradient_scale * design.problem.norms
        if not (np.abs(gradients) > rounding).any():
            gradients *= 0.0
        scores = design.gradient_norms(gradients, self._screen.order)[0]
        self._null = self._loaded.columns, self.coef.T.copy(), self.intercept, scores, run.states[0]
        self.restart(penalty)

    def restart(self, penalty: Penalty, start: Position | None = None) -> None:
        """Begin another path, from the start or from a given fit. Loaded columns are kept."""
        design = self.design
        self.use(penalty)
        columns, values, self.intercept, scores, self._screen.state = self._null
        self._screen.scores = scores.copy()
        thresholds = np.where(self.penalty.thresholds > 0, self.penalty.thresholds, 1.0)
        #: The least strength at which every penalized group is zero, if the penalty selects.
        self.largest = float((scores / thresholds)[~self._free].max(initial=0.0))
        if start is not None:
            columns, values, intercept = start
            self._load(np.unique(design.problem.groups[columns]))
            self.intercept = np.atleast_1d(intercept - values @ design.offset[columns])
        coef = np.zeros((design.problem.shape[1], design.n_classes))
        coef[columns] = np.atleast_2d(values).T
        self.coef = coef[self._loaded.columns]

    def use(self, penalty: Penalty) -> None:
        """Take up a penalty of the same order q, lifting it from the unpenalized columns."""
        self.penalty = penalty._replace(
            factors=np.where(self._free, 0.0, penalty.factors * self.design.factors),
            thresholds=np.where(self._free, 0.0, penalty.thresholds * self.design.factors),
            powers=np.where(self._free, 1.0, penalty.powers),
            ridges=self.design.ridges,
            # joblib hands workers read-only arrays, for which numba would compile afresh.
            curves=np.array(penalty.curves),
            tables=None if penalty.tables is None else np.array(penalty.tables),
        )

    def solve(
        self, strengths: np.ndarray, tol: float, advance: Callable[[int], None] | None = None
    ) -> Fits:
        """Move through falling strengths. Gradients end within ``tol`` times the strength."""
        design, tolerances = self.design, self._tolerances(strengths, tol)
        if not design.may_round(tolerances[-1]):
            self._exact = True
        # A Gram matrix is rounded only when the whole of it is loaded.
        if self._exact or not design.gram:
            self._store(single=not self._exact)
        runs, done = [], 0
        while done < len(strengths):
            if design.gram and self._is_filling(strengths[-1]):
                self._load(np.arange(len(self._free)), single=not self._exact)
            if design.gram and self._loaded.is_single:
                run = self._solve_rounded(strengths[done:], tolerances[done:])
            elif self._is_worth_screening:
                run = self._solve_screened(strengths[done:], tolerances[done:])
            else:
                run = self._solve_whole(strengths[done:], tolerances[done:])
            # The states are as long as the rows, and are needed no more.
            runs.append(run._replace(states=np.empty(0)))
            done += len(run.strengths)
            if advance is not None:
                advance(len(run.strengths))
        return Fits.join(design, self._loaded.columns, runs)

    def _tolerances(self, strengths: np.ndarray, tol: float) -> np.ndarray:
        """Return the tolerance of a standardised column's gradient at each strength."""
        usual, norms = self.design.gradient_scale, self.design.problem.norms
        scale = np.minimum(strengths, self.largest or usual) / norms.max(initial=1e-300)
        return np.clip(tol * scale, 1e-14 * usual, tol * usual)

    def _solve_whole(self, strengths: np.ndarray, tolerances: np.ndarray) -> Run:
        """Solve the first strengths in all the groups: as many as a progress bar can wait for."""
        (n, p), groups = self.design.problem.shape, np.arange(len(self._free))
        count = max(10**8 // (p * p if self.design.gram else n * p + 1), 1)
        self._load(groups)
        return self._descend(groups, strengths[:count], tolerances[:count], keep_states=False)

    def _solve_screened(self, strengths: np.ndarray, tolerances: np.ndarray) -> Run:
        """Solve the first strengths on a working set, and return the fits that pass the check."""
        design, loaded, thresholds = self.design, self._loaded, self.penalty.thresholds
        # A loaded row of a Gram matrix costs nothing more.
        held = loaded.columns if design.gram else loaded.columns[self.coef.any(axis=1)]
        groups, unlikely = self._screen.choose(
            thresholds, design.problem.groups[held], strengths[:_SPAN]
        )
        self._load(groups)
        run = self._descend(groups, strengths[:_SPAN], tolerances[:_SPAN], unlikely)
        passed = self._screen.check(thresholds, groups, run)
        # A fit that failed is the best start for its own strength.
        k = min(passed, len(run.strengths) - 1)
        self.coef, self.intercept = run.coef[k].reshape(self.coef.shape).copy(), run.intercept[k]
        return run.head(passed)

    def _solve_rounded(self, strengths: np.ndarray, tolerances: np.ndarray) -> Run:
        """Solve the first strengths on a Gram matrix in single precision, and audit the last fit.

        Its error is cancelled. If that is too large, no fit stands and the exact matrix takes over.
        """
        design, groups = cast(Gram, self.design), np.arange(len(self._free))
        start = self.coef.copy()
        # The error grows with the move since the last audit, and the last fits allow least.
        count = np.count_nonzero(tolerances > 10 * tolerances[-1]) or len(strengths)
        run = self._descend(groups, strengths[:count], tolerances[:count])
        error = design.true_state(self._loaded.columns, run.coef[-1]) - run.states[-1]
        if (np.abs(error) <= 0.25 * run.tolerances[-1] * design.problem.norms).all():
            self._correction += error
            return run
        self._exact, self.coef = True, start
        self._store(single=False)
        return run.head(0)

    @property
    def _is_worth_screening(self) -> bool:
        design = self.design
        small = not design.gram and math.prod(design.problem.shape) * design.n_classes <= SMALL
        if small or self._loaded.is_whole_gram or design.complete:
            return False
        return bool(self.penalty.thresholds.any())

    def _is_filling(self, strength: float) -> bool:
        """Tell whether the whole Gram matrix looks cheaper than the rows needed by a strength."""
        design, loaded = self.design, self._loaded
        # Gradients shrink as the first columns enter, whose rows cost little.
        reach = strength * (2 if 8 * len(loaded.columns) > len(design.order) else 10)
        needed = (self._screen.scores >= reach * self.penalty.thresholds) | (loaded.first >= 0)
        return not loaded.is_whole_gram and design.sizes @ needed > MOST_ROWS * len(design.order)

    def _store(self, single: bool) -> None:
        """Hold the loaded columns in single or double precision."""
        if single != self._loaded.is_single:
            self._load(np.empty(0, dtype=np.intp), single)

    def _load(self, groups: np.ndarray, single: bool | None = None) -> None:
        """Load some groups, with coefficients of zero, and perhaps change the precision."""
        loaded = self._loaded
        single = loaded.is_single if single is None else single
        if single != loaded.is_single:
            self._correction = 0.0
        loaded.add(groups, single)
        added = np.zeros((len(loaded.columns) - len(self.coef), self.design.n_classes))
        self.coef = np.concatenate([self.coef, added])

    def _descend(
        self,
        groups: np.ndarray,
        strengths: np.ndarray,
        tolerances: np.ndarray,
        unlikely: np.ndarray | None = None,
        keep_states: bool = True,
    ) -> Run:
        """Run the compiled loop on some loaded groups. It moves ``self.coef`` in place."""
        loaded, loss = self._loaded, self._loaded.quadratic()
        at = Iterate.start(
            loaded.first, self.design.widths, self.coef, self._screen.scores, self._spread, loss
        )
        if self._model is None:
            at.state[:] = self.design.origin + self._correction
            newton, n_parameters = None, 0
        else:
            at.state[:] = 0.0
            newton = Newton.start(self._model, loss, self.intercept, loaded.differenced(loss))
            n_parameters = len(self._model.parameters)
        run = Run.empty(strengths, tolerances, loss, n_parameters, keep_states)
        unlikely = groups[:0] if unlikely is None else unlikely
        methods = methods_for(loss, self.penalty, at, self._factor)
        solved = descend(
            loss, newton, self.penalty, at, groups, methods, run, self.max_iter, unlikely
        )
        self.intercept = run.intercept[solved - 1]
        return run.head(solved)
