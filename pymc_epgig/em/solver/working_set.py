"""Stationary points along a path of strengths, with screening.

The compiled loop sees only a working set of groups. It solves several strengths in a row, and
one matrix product then checks them all against the groups that were left out.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from pymc_epgig.em.penalty.base import Penalty
from pymc_epgig.em.penalty.thresholding import dual_order
from pymc_epgig.em.solver.descent import Run, descend
from pymc_epgig.em.solver.design import MOST_ROWS, SMALL, Columns, Gram
from pymc_epgig.em.solver.methods import methods_for
from pymc_epgig.em.solver.newton import Newton
from pymc_epgig.em.solver.preconditioner import Factor
from pymc_epgig.em.solver.quadratic import Quadratic, compile_operations
from pymc_epgig.em.solver.steps import N_ROWS, Iterate
from pymc_epgig.linalg.columns import Packed
from pymc_epgig.linalg.passes import aligned

#: The tolerance of fits that others rest on, or that the user keeps.
TIGHT = 1e-10
#: The most strengths that are solved between two checks.
_SPAN = 16
#: The most entries in the dense copy of its columns that speeds up a partial likelihood.
_MOST_DIFFERENCED = 1 << 23
#: The most levels of random intercepts in that copy.
_MOST_LEVELS = 50

#: The non-zero columns of a fit, their coefficients, and its intercept.
type Position = tuple[np.ndarray, np.ndarray, np.ndarray | float]


class Fits(NamedTuple):
    """Fits to the standardised problem, along the first axis. Other columns than these are zero.

    ``coef`` has the shape (fits, *family.axes, columns), and ``intercept`` lacks the last axis.
    """

    columns: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    iterations: np.ndarray
    converged: np.ndarray
    #: The family's own, unless it is quadratic: its fit does not depend on them.
    parameters: np.ndarray

    def take(self, which: np.ndarray | slice) -> "Fits":
        """Return some of the fits."""
        return Fits(self.columns, *(values[which] for values in self[1:]))

    def position(self, k: int) -> Position:
        """Return one fit, as a solver's start."""
        nonzero = np.atleast_2d(self.coef[k]).any(axis=0)
        return self.columns[nonzero], self.coef[k][..., nonzero], self.intercept[k]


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
        self.columns = np.empty(0, dtype=np.intp)
        #: A row for each loaded column, with a coefficient for each class.
        self.coef, self.intercept = np.empty((0, design.n_classes)), design.first_intercepts()
        self._loaded = design.storage(single=False)
        #: Whether some fit has needed double precision, which is then kept.
        self._exact = False
        #: The failed checks so far, each of which widens the working set.
        self._misses = 0
        self._places = np.empty((0, 3), dtype=np.uint32)
        self._first = np.full(len(free), -1)
        self._spread, self._scores = np.ones(len(free)), np.zeros(len(free))
        n, p = design.problem.shape
        self._factor = Factor.empty((n * design.n_classes, p * design.n_classes), penalty.selects)
        self._order = dual_order(penalty.q)

        held = np.flatnonzero(free)
        self._load(held)
        run = self._descend(held, np.ones(1), np.full(1, TIGHT * design.gradient_scale))
        gradients = design.negative_gradients(run.states)
        # If those columns fit y exactly, what is left is rounding, which a path must not chase.
        rounding = 10 * TIGHT * design.gradient_scale * design.problem.norms
        if not (np.abs(gradients) > rounding).any():
            gradients *= 0.0
        scores = design.gradient_norms(gradients, self._order)[0]
        self._null = self.columns, self.coef.T.copy(), self.intercept, scores, run.states[0]
        self.restart(penalty)

    def restart(self, penalty: Penalty, start: Position | None = None) -> None:
        """Begin another path, from the start or from a given fit. Loaded columns are kept."""
        design = self.design
        self.use(penalty)
        columns, values, self.intercept, scores, self._state = self._null
        self._scores = scores.copy()
        thresholds = np.where(self.penalty.thresholds > 0, self.penalty.thresholds, 1.0)
        #: The least strength at which every penalized group is zero, if the penalty selects.
        self.largest = float((scores / thresholds)[~self._free].max(initial=0.0))
        if start is not None:
            columns, values, intercept = start
            self._load(np.unique(design.problem.groups[columns]))
            self.intercept = np.atleast_1d(intercept - values @ design.offset[columns])
        coef = np.zeros((design.problem.shape[1], design.n_classes))
        coef[columns] = np.atleast_2d(values).T
        self.coef = coef[self.columns]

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
                self._store(single=not self._exact, everything=True)
            if design.gram and self._is_single:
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
        return self._join(runs)

    def _tolerances(self, strengths: np.ndarray, tol: float) -> np.ndarray:
        """Return the tolerance of a standardised column's gradient at each strength."""
        usual, norms = self.design.gradient_scale, self.design.problem.norms
        scale = np.minimum(strengths, self.largest or usual) / norms.max(initial=1e-300)
        return np.clip(tol * scale, 1e-14 * usual, tol * usual)

    def _solve_whole(self, strengths: np.ndarray, tolerances: np.ndarray) -> Run:
        """Solve the first strengths in all the groups: as many as a progress bar can wait for."""
        (n, p), groups = self.design.problem.shape, np.arange(len(self._first))
        count = max(10**8 // (p * p if self.design.gram else n * p + 1), 1)
        self._load(groups)
        return self._descend(groups, strengths[:count], tolerances[:count], keep_states=False)

    def _solve_screened(self, strengths: np.ndarray, tolerances: np.ndarray) -> Run:
        """Solve the first strengths on a working set, and return the fits that pass the check."""
        groups = self._choose(strengths[:_SPAN])
        self._load(groups)
        # Work past a failed check is lost, so it is limited to a few times a check's cost.
        budget = 2 * len(self._first) + 4e6 / self.design.problem.shape[0]
        run = self._descend(groups, strengths[:_SPAN], tolerances[:_SPAN], budget)
        return run.head(self._check(run, groups))

    def _solve_rounded(self, strengths: np.ndarray, tolerances: np.ndarray) -> Run:
        """Solve the first strengths on a Gram matrix in single precision, and audit the last fit.

        Its error is cancelled. If that is too large, no fit stands and the exact matrix takes over.
        """
        design, groups, start = (
            cast(Gram, self.design),
            np.arange(len(self._first)),
            self.coef.copy(),
        )
        # The error grows with the move since the last audit, and the last fits allow least.
        count = np.count_nonzero(tolerances > 10 * tolerances[-1]) or len(strengths)
        run = self._descend(groups, strengths[:count], tolerances[:count])
        error = design.true_state(self.columns, run.coef[-1]) - run.states[-1]
        if (np.abs(error) <= 0.25 * run.tolerances[-1] * design.problem.norms).all():
            self._correction += error
            return run
        self._exact, self.coef = True, start
        self._store(single=False)
        return run.head(0)

    def _join(self, runs: list[Run]) -> Fits:
        """Return the fits of some runs, of which the earlier had fewer columns loaded."""
        family, total = self.design.problem.family, sum(len(run.coef) for run in runs)
        coef: np.ndarray = np.zeros((total, self.coef.size))
        done = 0
        for run in runs:
            coef[done : done + len(run.coef), : run.coef.shape[1]] = run.coef
            done += len(run.coef)
        coef = coef.reshape(total, *self.coef.shape).transpose(0, 2, 1)
        intercept = np.concatenate([run.intercept for run in runs])
        if not family.axes:
            coef, intercept = coef[:, 0], intercept[:, 0]
        intercept += coef @ self.design.offset[self.columns]
        if family.censored:
            intercept[:] = 0.0
        return Fits(
            self.columns,
            coef,
            intercept,
            np.concatenate([run.iterations for run in runs]),
            np.concatenate([run.converged for run in runs]),
            np.concatenate([run.parameters for run in runs]),
        )

    @property
    def _is_worth_screening(self) -> bool:
        design = self.design
        small = not design.gram and math.prod(design.problem.shape) * design.n_classes <= SMALL
        if small or self._is_full or design.complete:
            return False
        return bool(self.penalty.thresholds.any())

    @property
    def _is_single(self) -> bool:
        return self._loaded.values.dtype == np.float32

    @property
    def _is_full(self) -> bool:
        return self.design.gram and len(self.columns) == len(self.design.order)

    def _is_filling(self, strength: float) -> bool:
        """Tell whether the whole Gram matrix looks cheaper than the rows needed by a strength."""
        # Gradients shrink as the first columns enter, whose rows cost little.
        reach = strength * (2 if 8 * len(self.columns) > len(self.design.order) else 10)
        needed = (self._scores >= reach * self.penalty.thresholds) | (self._first >= 0)
        return not self._is_full and self.design.sizes @ needed > MOST_ROWS * len(self.design.order)

    def _store(self, single: bool, everything: bool = False) -> None:
        """Hold the loaded columns, or all, in single or double precision."""
        changed = single != self._is_single
        if everything:
            self._load(np.arange(len(self._first)), fetch=not changed)
        if changed:
            self._loaded = self.design.storage(single)
            self._correction = 0.0
            if len(self.columns):
                self._loaded = self.design.load(self.columns, self._loaded)

    def _check(self, run: Run, groups: np.ndarray) -> int:
        """Count the leading fits that no other group would change; go back to the next one."""
        count = len(run.strengths)
        with np.errstate(divide="ignore"):
            inverse = 1 / self.penalty.thresholds
        inverse[groups] = 0.0
        scores = self._screen_doubtful(run, inverse)
        inverse = inverse.astype(scores[count - 1].dtype)
        passed = count
        for k in sorted(scores):
            if run.converged[k] and (scores[k] * inverse).max() > run.strengths[k]:
                passed = k
                self._misses += 1
                break
        k = min(passed, count - 1)
        self._scores, self._state = scores[k].astype(np.float64), run.states[k]
        self.coef, self.intercept = run.coef[k].reshape(self.coef.shape).copy(), run.intercept[k]
        return passed

    def _screen_doubtful(self, run: Run, inverse: np.ndarray) -> dict[int, np.ndarray]:
        """Return the groups' gradient norms at the last fit, and at any other that may fail.

        A group's norm times ``inverse`` is the strength below which it would enter.
        """
        design, states, last = self.design, run.states, len(run.states) - 1
        if design.gram or last <= 3:
            return dict(enumerate(design.screen(states, self._order)))
        scores = {last: design.screen(states[last:], self._order)[0]}
        # A residual near a mixture of two others has gradients near that mixture of theirs.
        mixtures, misfits = design.interpolate(states, self._state)
        ends = (self._scores * inverse).max(), (scores[last] * inverse).max()
        reach = design.problem.norms.max() * (np.sqrt(design.sizes) * inverse).max()
        bounds = np.abs(mixtures) @ ends + reach * misfits
        if doubtful := np.flatnonzero(bounds[:last] > run.strengths[:last]).tolist():
            scores |= zip(doubtful, design.screen(states[doubtful], self._order), strict=True)
        return scores

    def _choose(self, strengths: np.ndarray) -> np.ndarray:
        """Return the groups in the model, and those most likely to enter at these strengths."""
        design, thresholds = self.design, self.penalty.thresholds
        # The strength at which each group would enter, if its gradient stayed as it is.
        with np.errstate(all="ignore"):
            entry = self._scores / thresholds
        entry[thresholds == 0] = np.inf
        entry[design.problem.groups[self.columns[self.coef.any(axis=1)]]] = np.inf
        if design.gram:
            entry[self._first >= 0] = np.inf
        count = self._size_of_working_set(entry, strengths)
        if count >= len(entry):
            return np.arange(len(entry))
        return np.sort(np.argpartition(-entry, count)[:count])

    def _size_of_working_set(self, entry: np.ndarray, strengths: np.ndarray) -> int:
        """Return how many groups to take. Those of infinite ``entry`` are held in any case."""
        held = int(np.count_nonzero(entry == np.inf))
        if self.design.gram:
            # Rows are costly and checks are free, so only a failed check loads more.
            due = int(np.count_nonzero(entry > strengths[0])) - held
            spare = held // 4 + 12 // int(self.design.sizes.max()) + 1
            return held + min(due, held) + spare if due else held
        # Gradients shrink with the residual, so most that seem about to enter never will.
        width = 2 ** min(self._misses, 2)
        likely = int(np.count_nonzero(entry > 0.7 * strengths[-1] / width**0.25))
        most = 2 * held + width * (len(entry) // 40 + held // 4) + 50
        return max(min(likely, most), held + 20)

    def _load(self, groups: np.ndarray, fetch: bool = True) -> None:
        groups = groups[self._first[groups] < 0]
        if not len(groups):
            return
        sizes, columns = self.design.widths[groups], self.design.members(groups)
        self._first[groups] = self.coef.size + np.cumsum(sizes) - sizes
        if fetch:
            self._loaded = self.design.load(columns, self._loaded)
        n, classes = len(self.design.shares), self.design.n_classes
        places = np.empty((len(columns), classes, 3), dtype=np.uint32)
        places[..., 0] = len(self.columns) + np.arange(len(columns))[:, None]
        places[..., 1], places[..., 2] = n * np.arange(classes), n * classes + np.arange(classes)
        self._places = np.vstack([self._places, places.reshape(-1, 3)])
        self.columns = np.append(self.columns, columns)
        self.coef = np.vstack([self.coef, np.zeros((len(columns), self.design.n_classes))])

    def _descend(
        self,
        groups: np.ndarray,
        strengths: np.ndarray,
        tolerances: np.ndarray,
        budget: float = np.inf,
        keep_states: bool = True,
    ) -> Run:
        """Run the compiled loop on some loaded groups. It moves ``self.coef`` in place."""
        loss, count, width = self._quadratic(), len(strengths), self.coef.size
        length = len(loss.weights)
        at = Iterate(
            first=self._first,
            sizes=self.design.widths,
            coef=self.coef.reshape(-1),
            state=aligned(length),
            spare=aligned(length),
            past=np.zeros(length),
            scores=self._scores,
            spread=self._spread,
            work=np.zeros((N_ROWS, width)),
            free=np.empty(width, dtype=np.int64),
            every=np.arange(width, dtype=np.int64),
        )
        if self._model is None:
            at.state[:] = self.design.origin + self._correction
            newton, n_parameters = None, 0
        else:
            at.state[:] = 0.0
            newton = Newton.start(self._model, loss, self.intercept, self._differenced(loss))
            n_parameters = len(self._model.parameters)
        run = Run(
            strengths=np.array(strengths),
            tolerances=tolerances,
            coef=np.empty((count, width)),
            intercept=np.empty((count, loss.n_classes)),
            states=np.empty((count if keep_states else 0, length)),
            iterations=np.empty(count, dtype=np.int64),
            converged=np.empty(count, dtype=bool),
            parameters=np.empty((count, n_parameters)),
        )
        methods = methods_for(loss, self.penalty, at, self._factor)
        solved = descend(
            loss, newton, self.penalty, at, groups, methods, run, self.max_iter, budget
        )
        self.intercept = run.intercept[solved - 1]
        return run.head(solved)

    def _quadratic(self) -> Quadratic:
        """Return the loaded columns as least squares, which Newton's method then reweights."""
        design, problem, (n, p) = self.design, self.design.problem, self.design.problem.shape
        if design.gram:
            weights = aligned(p)
            weights[:] = 1.0
        else:
            weights = aligned(design.n_classes * (n + 1))
            weights[:n], weights[n:] = design.shares, problem.fit_intercept
        doubles, singles = self._loaded, np.empty(0, np.float32)
        if self._is_single:
            doubles, singles = self._loaded._replace(values=np.empty(0)), self._loaded.values
        columns = self.columns.repeat(design.n_classes)
        norms, offset = problem.norms[columns], design.offset[columns]
        return Quadratic(
            columns=doubles,
            singles=singles,
            gram=design.gram,
            n_rows=n,
            n_classes=design.n_classes,
            places=self._places,
            weights=weights,
            totals=offset,
            means=offset.copy(),
            diagonal=np.where(problem.scale[columns] == np.inf, 0.0, norms**2),
            norms=norms,
            operations=compile_operations(design.gram),
        )

    def _differenced(self, loss: Quadratic) -> Quadratic | None:
        """Return empty dense columns for a partial likelihood, unless they would cost too much."""
        problem, n, width = self.design.problem, loss.n_rows, self.coef.size
        n_levels = problem.shape[1] - self.design.fixed.shape[1]
        if not problem.family.censored or n * width > _MOST_DIFFERENCED or n_levels > _MOST_LEVELS:
            return None
        if not problem.response.risk_sets.nested:
            return None
        dense = Packed(np.empty(n * width), n * np.arange(width + 1), self._loaded.rows[:0], False)
        return loss._replace(columns=dense, singles=np.empty(0, np.float32), weights=aligned(n + 1))
