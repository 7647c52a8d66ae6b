"""The compiled loop that solves a run of strengths on a working set of groups."""

import math
from typing import NamedTuple, Self

import numpy as np

from pymc_epgig._runtime.jit import inner, kernel
from pymc_epgig.em.penalty.base import Penalty
from pymc_epgig.em.solver.active import enlist, keep_nonzero, minimize, satisfies_kkt
from pymc_epgig.em.solver.iterate import PAST, Iterate
from pymc_epgig.em.solver.methods import Methods
from pymc_epgig.em.solver.newton import Newton, begin_strength, newton_step
from pymc_epgig.em.solver.quadratic import Quadratic, add_column, move
from pymc_epgig.em.solver.steps import copy, extrapolate


class Run(NamedTuple):
    """The strengths to solve, each with its tolerance, and the arrays that get the results.

    ``intercept`` has a column for each class. ``states`` gets the residuals, or for a Gram matrix
    the negative gradients. It may have no rows.
    """

    strengths: np.ndarray
    tolerances: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    states: np.ndarray
    iterations: np.ndarray
    converged: np.ndarray
    parameters: np.ndarray

    @classmethod
    def empty(
        cls,
        strengths: np.ndarray,
        tolerances: np.ndarray,
        loss: Quadratic,
        n_parameters: int,
        keep_states: bool,
    ) -> Self:
        """Return a run with room for its results."""
        count = len(strengths)
        return cls(
            strengths=np.array(strengths),
            tolerances=tolerances,
            coef=np.empty((count, len(loss.norms))),
            intercept=np.empty((count, loss.n_classes)),
            states=np.empty((count if keep_states else 0, len(loss.weights))),
            iterations=np.empty(count, dtype=np.int64),
            converged=np.empty(count, dtype=bool),
            parameters=np.empty((count, n_parameters)),
        )

    def head(self, count: int) -> "Run":
        """Return the part for the first strengths."""
        return Run(*(values[:count] for values in self))


@kernel(_nrt=False)
def descend(
    loss: Quadratic,
    newton: Newton | None,
    penalty: Penalty,
    at: Iterate,
    groups: np.ndarray,
    methods: Methods,
    run: Run,
    max_iter: int,
    unlikely: np.ndarray,
) -> int:
    """Find a stationary point in ``groups`` at each strength, starting from the one before.

    ``newton`` is ``None`` for a quadratic loss, and numba then compiles none of that method. The
    state, or Newton's predictor, must come in as that of coefficients of zero. ``groups`` is
    reordered, so that the first ``n_active`` are those being swept. It returns how many
    strengths it solved: it stops once one of the ``unlikely`` groups has entered, since the next
    fits would probably fail their check against the groups that were left out.
    """
    for j in range(len(at.coef)):
        if not at.coef[j]:
            continue
        if newton is None:
            move(loss, at.state, j, at.coef[j])
        else:
            add_column(loss, newton.linear, j, at.coef[j])

    n_active = len(groups)
    for k in range(len(run.strengths)):
        strength, tol = run.strengths[k], run.tolerances[k]
        n_nonzero = keep_nonzero(at, groups[:n_active])
        warm_start(loss, newton, penalty, at, groups[:n_active], run.strengths[: k + 1])
        n_active = enlist(penalty, strength, groups, n_nonzero, at.scores)

        steps, converged = 0, False
        while steps < max_iter and not converged:
            active, allowed = groups[:n_active], max_iter - steps
            if newton is None:
                taken, distance = minimize(
                    loss, penalty, strength, at, active, tol, 0.0, allowed, methods
                )
                converged = distance <= tol
            else:
                taken, converged = newton_step(
                    newton, loss, penalty, strength, at, active, tol, allowed, methods
                )
            steps += taken
            if converged:
                converged = satisfies_kkt(loss, penalty, strength, at, groups[n_active:])
                n_active = enlist(penalty, strength, groups, n_active, at.scores)

        run.iterations[k], run.converged[k] = steps, converged
        _record(loss, newton, at, run, k)
        if keep_nonzero(at, unlikely):
            return k + 1
    return len(run.strengths)


@inner(inline="always")
def warm_start(
    loss: Quadratic,
    newton: Newton | None,
    penalty: Penalty,
    at: Iterate,
    groups: np.ndarray,
    strengths: np.ndarray,
) -> None:
    """Guess the fit at the last of ``strengths``, along the path's last step."""
    rate, kinks = 0.0, penalty.q <= 1.0
    if len(strengths) > 2:
        rate = min((strengths[-2] - strengths[-1]) / (strengths[-3] - strengths[-2]), 1.0)
    if newton is None:
        extrapolate(loss, at, groups, at.work[PAST], at.state, at.past, rate, kinks, False)
    else:
        extrapolate(loss, at, groups, at.work[PAST], newton.linear, at.past, rate, kinks, True)
        begin_strength(newton, rate > 0.0)


@inner
def _record(loss: Quadratic, newton: Newton | None, at: Iterate, run: Run, k: int) -> None:
    """Store the fit at strength k."""
    for j in range(len(at.coef)):
        run.coef[k, j] = at.coef[j]
        if not math.isfinite(at.coef[j]):
            run.converged[k] = False
    if len(run.states):
        copy(at.state, run.states[k])
    if newton is not None:
        copy(newton.linear[-loss.n_classes :], run.intercept[k])
        copy(newton.model.parameters, run.parameters[k])
    elif loss.gram:
        run.intercept[k, 0] = 0.0
    else:
        # The intercept was profiled out, so it is still in the residuals.
        intercept = run.intercept[k, 0] = at.state[-1] * loss.weights[-1]
        if len(run.states):
            for i in range(len(at.state)):
                run.states[k, i] -= intercept * loss.weights[i]
