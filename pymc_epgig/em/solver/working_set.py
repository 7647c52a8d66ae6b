"""Stationary points along a path of strengths, with screening.

The compiled loop sees only a working set of groups. It solves several strengths in a row, and
one matrix product then checks them all against the groups that were left out.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_epgig.em.penalty.base import Penalty
from pymc_epgig.em.penalty.thresholding import dual_order
from pymc_epgig.em.solver.descent import N_SCRATCH, Run, descend
from pymc_epgig.em.solver.design import MOST_ROWS, SMALL, Columns, Gram
from pymc_epgig.em.solver.preconditioner import Factor
from pymc_epgig.em.solver.quadratic import Quadratic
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
        self._model = design.likelihood()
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
        run = self._descend(held, np.ones(1), np.full(1, TIGHT * design.force), np.inf)
        forces = design.forces(run.states)
        # If those columns fit y exactly, what is left is rounding, which a path must not chase.
        forces *= (np.abs(forces) > 10 * TIGHT * design.force * design.problem.norms).any()
        scores = design.gradient_norms(forces, self._order)[0]
        self._null = self.columns, self.coef.T.copy(), self.intercept, scores, run.states[0]
        self.restart(penalty)

    def restart(self, penalty: Penalty, start: Position | None = None) -> None:
        """Begin another path, from the start or from a given fit. Loaded columns are kept."""
        design = self.design
        self.use(penalty)
        columns, values, self.intercept, scores, self._state = self._null
        self._scores = scores.copy()
        gates = np.where(self.penalty.gates > 0, self.penalty.gates, 1.0)
        #: The least strength at which every penalized group is zero, if the penalty selects.
        self.largest = float((scores / gates)[~self._free].max(initial=0.0))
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
            gates=np.where(self._free, 0.0, penalty.gates * self.design.factors),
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
        design, problem, gates = self.design, self.design.problem, self.penalty.gates
        total, (n, p) = len(strengths), problem.shape
        scale = np.minimum(strengths, self.largest or design.force) / problem.norms.max(
            initial=1e-300
        )
        tolerances = np.clip(tol * scale, 1e-14 * design.force, tol * design.force)
        small = not design.gram and n * p * design.n_classes <= SMALL
        parts = []
        done = 0
        self._exact |= not design.may_round(tolerances[-1])
        if self._exact or not design.gram:
            self._store(single=not self._exact)
        while done < total:
            if design.gram and self._is_filling(strengths[-1]):
                self._store(single=not self._exact, everything=True)
            groups = np.arange(len(gates))
            if isinstance(design, Gram) and self._is_single:
                # The error grows with the move since the last audit, and the last fits allow least.
                early = np.count_nonzero(tolerances[done:] > 10 * tolerances[-1])
                batch = slice(done, done + early if early else total)
                start = self.coef.copy()
                run = self._descend(groups, strengths[batch], tolerances[batch], np.inf)
                passed = self._audit(design, run, start)
            elif small or self._is_full or design.complete or not gates.any():
                batch = slice(done, done + (10**8 // (p * p if design.gram else n * p + 1) or 1))
                self._load(groups)
                run = self._descend(groups, strengths[batch], tolerances[batch], None)
                passed = len(run.strengths)
            else:
                batch = slice(done, done + _SPAN)
                groups = self._choose(strengths[batch])
                self._load(groups)
                # Work past a failed check is lost, so it is limited to a few times a check's cost.
                budget = 2 * len(gates) + 4e6 / n
                run = self._descend(groups, strengths[batch], tolerances[batch], budget)
                passed = self._check(run, groups)
            results = run.coef, run.intercept, run.iterations, run.converged, run.parameters
            parts.append([values[:passed] for values in results])
            done += passed
            if advance is not None:
                advance(passed)

        blocks, *rest = zip(*parts, strict=True)
        coef: np.ndarray = np.zeros((total, self.coef.size))
        done = 0
        for block in blocks:
            coef[done : done + len(block), : block.shape[1]] = block
            done += len(block)
        intercept, *others = map(np.concatenate, rest)
        coef = coef.reshape(total, *self.coef.shape).transpose(0, 2, 1)
        if not problem.family.axes:
            coef, intercept = coef[:, 0], intercept[:, 0]
        intercept += coef @ design.offset[self.columns]
        if problem.family.censored:
            intercept[:] = 0.0
        return Fits(self.columns, coef, intercept, *others)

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
        needed = (self._scores >= reach * self.penalty.gates) | (self._first >= 0)
        return not self._is_full and self.design.sizes @ needed > MOST_ROWS * len(self.design.order)

    def _store(self, single: bool, everything: bool = False) -> None:
        """Hold the loaded columns, or all, in single or double precision."""
        changed = single != self._is_single
        if everything:
            self._load(np.arange(len(self._first)), fetch=not changed)
        if changed:
            self._loaded = self.design.storage(single)
            self._model = self._model._replace(origin=self.design.likelihood().origin)
            if len(self.columns):
                self._loaded = self.design.load(self.columns, self._loaded)

    def _audit(self, design: Gram, run: Run, start: np.ndarray) -> int:
        """Count the fits that stand on a rounded Gram matrix: all of them, or none.

        Its error at the last one is cancelled. If that is too large, the exact matrix takes over.
        """
        error = design.true_state(self.columns, run.coef[-1]) - run.states[-1]
        if (np.abs(error) <= 0.25 * run.tolerances[-1] * design.problem.norms).all():
            self._model.origin[:] += error
            return len(run.strengths)
        self._exact, self.coef = True, start
        self._store(single=False)
        return 0

    def _check(self, run: Run, groups: np.ndarray) -> int:
        """Count the leading fits that no other group would change; go back to the next one."""
        design, states, last = self.design, run.states, len(run.states) - 1
        with np.errstate(divide="ignore"):
            inverse = 1 / self.penalty.gates
        inverse[groups] = 0.0
        doubtful, scores = list(range(last + 1)), {}
        if not design.gram and last > 3:
            scores[last] = design.screen(states[last:], self._order)[0]
            ends = (self._scores * inverse).max(), (scores[last] * inverse).max()
            mixtures, misfits = design.interpolate(states, self._state)
            reach = design.problem.norms.max() * (np.sqrt(design.sizes) * inverse).max()
            # A residual near a mixture of two others has gradients near that mixture of theirs.
            bounds = np.abs(mixtures) @ ends + reach * misfits
            doubtful = np.flatnonzero(bounds > run.strengths).tolist()
        if unknown := [k for k in doubtful if k not in scores]:
            scores |= zip(unknown, design.screen(states[unknown], self._order), strict=True)
        inverse = inverse.astype(scores[last].dtype)
        failed = (k for k in doubtful if (scores[k] * inverse).max() > run.strengths[k])
        passed = next((k for k in failed if run.converged[k]), last + 1)
        k = min(passed, last)
        self._misses += passed <= last
        self._scores, self._state = scores[k].astype(np.float64), states[k]
        self.coef, self.intercept = run.coef[k].reshape(self.coef.shape).copy(), run.intercept[k]
        return passed

    def _choose(self, strengths: np.ndarray) -> np.ndarray:
        """Return the groups in the model, and those most likely to enter at these strengths."""
        design, gates = self.design, self.penalty.gates
        with np.errstate(all="ignore"):
            entry = self._scores / gates
        entry[gates == 0] = np.inf
        entry[design.problem.groups[self.columns[self.coef.any(axis=1)]]] = np.inf
        if design.gram:
            # Rows are costly and checks are free, so only a failed check loads more.
            entry[self._first >= 0] = np.inf
        held = np.count_nonzero(entry == np.inf)
        due = np.count_nonzero(entry > strengths[0]) - held
        if design.gram:
            count = held + (min(due, held) + held // 4 + 12 // design.sizes.max() + 1 if due else 0)
        else:
            # Gradients shrink with the residual, so most that pass a later gate now never will.
            width = 2 ** min(self._misses, 2)
            likely = np.count_nonzero(entry > 0.7 * strengths[-1] / width**0.25)
            count = max(
                min(likely, 2 * held + width * (len(gates) // 40 + held // 4) + 50), held + 20
            )
        if count >= len(entry):
            return np.arange(len(entry))
        return np.sort(np.argpartition(-entry, count)[:count])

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
        budget: float | None,
    ) -> Run:
        design, problem, model = self.design, self.design.problem, self._model
        k, width, classes, (n, p) = len(strengths), self.coef.size, design.n_classes, problem.shape
        length, columns = p if design.gram else classes * (n + 1), self.columns.repeat(classes)
        norms, offset = problem.norms[columns], design.offset[columns]
        diagonal = np.where(problem.scale[columns] == np.inf, 0.0, norms**2)
        weights = aligned(length)
        weights[:n], weights[n:] = (1, 1) if design.gram else (design.shares, problem.fit_intercept)
        loaded, none = self._loaded, np.empty(0, np.float32)
        loss = Quadratic(
            loaded._replace(values=np.empty(0)) if self._is_single else loaded,
            loaded.values if self._is_single else none,
            design.gram,
            n,
            classes,
            self._places,
            weights,
            offset,
            offset.copy(),
            diagonal,
            norms,
        )
        differenced = loss
        if problem.family.censored:
            # Dense copies of many levels' indicators would cost more than they save.
            room = n * width <= _MOST_DIFFERENCED and p - design.fixed.shape[1] <= _MOST_LEVELS
            values = np.empty(n * width * room)
            dense = Packed(values, n * np.arange(width + 1), self._loaded.rows[:0], False)
            differenced = loss._replace(columns=dense, singles=none, weights=aligned(n + 1))
        at = Iterate(
            self._first,
            design.widths,
            self.coef.reshape(-1),
            aligned(length),
            aligned(length),
            self._scores,
            self._spread,
            np.zeros((N_ROWS, width)),
            np.empty(width, dtype=np.int64),
            np.arange(width, dtype=np.int64),
        )
        run = Run(
            np.array(strengths),
            tolerances,
            np.empty((k, width)),
            np.empty((k, classes)),
            np.empty((0 if budget is None else k, length)),
            np.empty(k, dtype=np.int64),
            np.empty(k, dtype=bool),
            np.empty((k, len(model.parameters))),
            np.zeros((N_SCRATCH, length)),
        )
        intercept, limit = np.array(self.intercept), float(budget or np.inf)
        k = descend(
            loss,
            differenced,
            model,
            self.penalty,
            at,
            groups,
            intercept,
            self.max_iter,
            limit,
            run,
            self._factor,
        )
        self.intercept = run.intercept[k - 1]
        return Run(*(values[:k] for values in run))
