"""Stationary points along a path of strengths, with screening.

The compiled loop sees only a working set of groups. It solves several strengths in a row, and
one matrix product then checks them all against the groups that were left out.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_epgig.data.memory import require_memory
from pymc_epgig.em.descent import Run, descend
from pymc_epgig.em.design import Columns
from pymc_epgig.em.penalty import Penalty
from pymc_epgig.em.quadratic import GRAM, Quadratic
from pymc_epgig.em.steps import N_ROWS, Iterate
from pymc_epgig.em.thresholding import dual_order

#: The tolerance of fits that others rest on, or that the user keeps.
TIGHT = 1e-10
#: A design with fewer entries is not worth screening.
_SMALL = 200_000


@dataclass(frozen=True)
class Fits:
    """Fits to the standardised problem, one in each row."""

    coef: np.ndarray
    intercept: np.ndarray
    iterations: np.ndarray
    converged: np.ndarray


class Solver:
    """A position on a path, with the columns loaded so far.

    It starts from the given coefficients, or else at the fit of the unpenalized columns alone.
    """

    def __init__(
        self,
        design: Columns,
        penalty: Penalty,
        max_iter: int,
        start: tuple[np.ndarray, float] | None = None,
    ) -> None:
        self.design, self.max_iter = design, max_iter
        free = np.zeros(len(design.sizes), dtype=bool)
        free[design.problem.groups[~design.problem.penalized]] = True
        self.penalty = penalty._replace(
            factors=np.where(free, 0.0, penalty.factors),
            gates=np.where(free, 0.0, penalty.gates),
            powers=np.where(free, 1.0, penalty.powers),
        )
        self.columns = np.empty(0, dtype=np.intp)
        self.coef, self.intercept = np.empty(0), 0.0
        self._data, self._indices = np.empty(0), np.empty(0, dtype=np.uint32)
        self._indptr = np.zeros(1, dtype=np.int64)
        self._first = np.full(len(free), -1)
        self._spread, self._scores = np.ones(len(free)), np.zeros(len(free))
        self._order = dual_order(penalty.q)

        held = np.flatnonzero(free)
        self._load(held)
        run = self._descend(held, np.ones(1), np.full(1, TIGHT * design.unit), True)
        self._scores = design.group_norms(design.forces(run.states)[0], self._order)
        gates = np.where(self.penalty.gates > 0, self.penalty.gates, 1.0)[~free]
        #: The least strength at which every penalized group is zero, if the penalty selects.
        self.largest = float((self._scores[~free] / gates).max(initial=0.0))
        if start is not None:
            self._load(np.unique(design.problem.groups[start[0] != 0]))
            self.coef = start[0][self.columns]
            self.intercept = start[1] - design.offset[self.columns] @ self.coef

    def solve(
        self, strengths: np.ndarray, tol: float, advance: Callable[[int], None] | None = None
    ) -> Fits:
        """Move through falling strengths. Gradients end within ``tol`` times the strength."""
        design, problem, gates = self.design, self.design.problem, self.penalty.gates
        total, (n, p) = len(strengths), problem.shape
        require_memory(
            8 * total * p, f"A path of {total:,} by {p:,} coefficients", "Use fewer strengths."
        )
        fits = Fits(
            np.zeros((total, p)), np.zeros(total), np.zeros(total, int), np.zeros(total, bool)
        )
        scale = np.minimum(strengths, self.largest or design.unit) / problem.norms.max(
            initial=1e-300
        )
        tolerances = np.clip(tol * scale, 1e-14 * design.unit, tol * design.unit)
        small = design.storage != GRAM and n * p <= _SMALL
        done, span = 0, 8
        while done < total:
            everything = small or design.complete or not gates.any()
            batch = slice(done, total if everything and n * p <= 50 * _SMALL else done + span)
            groups = np.arange(len(gates)) if everything else self._choose(strengths[batch])
            self._load(groups)
            run = self._descend(groups, strengths[batch], tolerances[batch], not everything)
            passed = len(run.strengths)
            if not everything:
                scores = design.screen(run.states, self._order)
                missed = scores > run.strengths[:, None] * gates
                missed[:, groups] = False
                failed = np.flatnonzero(missed.any(axis=1) & run.converged)
                passed = failed[0] if len(failed) else passed
                last = min(passed, len(scores) - 1)
                self._scores = scores[last]
                self.coef, self.intercept = run.coef[last].copy(), run.intercept[last]
                span = max(passed, 1) if len(failed) else min(2 * span, 16)
            accepted = slice(done, done + passed)
            fits.coef[accepted, self.columns] = run.coef[:passed]
            fits.intercept[accepted] = run.intercept[:passed]
            fits.iterations[accepted] = run.iterations[:passed]
            fits.converged[accepted] = run.converged[:passed]
            done += passed
            if advance is not None:
                advance(passed)
        fits.intercept[:] += fits.coef @ design.offset
        return fits

    def _choose(self, strengths: np.ndarray) -> np.ndarray:
        """Return the groups in the model, and those most likely to enter at these strengths."""
        design, gates = self.design, self.penalty.gates
        with np.errstate(all="ignore"):
            entry = self._scores / gates
        entry[gates == 0] = np.inf
        entry[design.problem.groups[self.columns[self.coef != 0]]] = np.inf
        # Gradients shrink with the residual, so most that pass a later gate now never will.
        held = np.count_nonzero(entry == np.inf)
        if design.storage == GRAM:
            entry[self._first >= 0] = np.inf
            wanted = np.count_nonzero(entry > 0.8 * strengths[-1])
            loaded = np.count_nonzero(self._first >= 0)
            count = max(wanted, 2 * loaded, 12) if wanted > loaded else loaded
        else:
            wanted = np.count_nonzero(entry > 0.7 * strengths[-1])
            count = min(wanted, 3 * held + 100)
            count = max(count, held + 20)
        if count >= len(entry):
            return np.arange(len(entry))
        return np.sort(np.argpartition(-entry, count)[:count])

    def _load(self, groups: np.ndarray) -> None:
        groups = groups[self._first[groups] < 0]
        if not len(groups):
            return
        sizes, columns = self.design.sizes[groups], self.design.members(groups)
        self._first[groups] = len(self.columns) + np.cumsum(sizes) - sizes
        lengths, indices = self.design.load(columns, self._data)
        self._indptr = np.append(self._indptr, self._indptr[-1] + np.cumsum(lengths))
        self._indices = np.append(self._indices, indices)
        self.columns = np.append(self.columns, columns)
        self.coef = np.append(self.coef, np.zeros(len(columns)))

    def _descend(
        self, groups: np.ndarray, strengths: np.ndarray, tolerances: np.ndarray, keep_states: bool
    ) -> Run:
        design, problem, response = self.design, self.design.problem, self.design.response
        k, width, length = len(strengths), len(self.columns), len(response.y) + response.logistic
        norms, offset = problem.norms[self.columns], design.offset[self.columns]
        diagonal = np.where(problem.scale[self.columns] == np.inf, 0.0, norms**2)
        loss = Quadratic(
            design.storage,
            self._data,
            self._indptr,
            self._indices,
            design.shares.copy() if response.logistic else design.shares,
            offset,
            offset.copy(),
            diagonal,
            norms,
        )
        at = Iterate(
            self._first,
            design.sizes,
            self.coef,
            np.empty(length),
            np.empty(length),
            self._scores,
            self._spread,
            np.zeros((N_ROWS, width)),
            np.empty(width, dtype=np.uint32),
        )
        run = Run(
            strengths,
            tolerances,
            np.empty((k, width)),
            np.empty(k),
            np.empty((k if keep_states else 0, length)),
            np.empty(k, dtype=np.int64),
            np.empty(k, dtype=bool),
        )
        descend(loss, response, self.penalty, at, groups, float(self.intercept), self.max_iter, run)
        self.intercept = run.intercept[-1]
        return run
