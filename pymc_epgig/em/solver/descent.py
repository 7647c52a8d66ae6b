"""The compiled loop that solves a run of strengths on a working set of groups."""

import math
from typing import NamedTuple

import numpy as np

from pymc_epgig._runtime.jit import inner, kernel, vectorized
from pymc_epgig.em.penalty.base import Penalty
from pymc_epgig.em.solver.active import enlist, is_settled, keep_nonzero, minimize
from pymc_epgig.em.solver.preconditioner import Factor
from pymc_epgig.em.solver.quadratic import Quadratic, move, move_predictor
from pymc_epgig.em.solver.steps import (
    PAST,
    PLAIN,
    SAVED,
    Iterate,
    extrapolate,
    total_penalty,
)
from pymc_epgig.families import Response
from pymc_epgig.families.kernels import Kernels, derivatives, refit
from pymc_epgig.families.risk_sets import difference_column, difference_rows

#: The least curvature of an observation. Separated classes have very little, and
#: Newton's steps crawl if this is more.
_FLAT = 1e-20
#: The most passes on one expansion of the loss. A singular one has to be damped instead.
_PASSES = 1000
#: A step that fails raises the least curvature to this or more. It is also the least for each unit
#: of a row's slope, since the predictor is recovered from their ratio.
_DAMPING = 1e-3
#: The most refits of a family's parameters at one strength. A group that enters can change them
#: so that it leaves again.
_REFITS = 200
#: A problem that takes more inexact steps than this at one strength is worth more costly ones.
_SLOW = 4
#: The rows of ``Run.scratch``.
N_SCRATCH = 6


class Likelihood(NamedTuple):
    """What the loss needs besides the columns.

    The loss is the mean negative log likelihood, times the dispersion that ``refit`` returns. With
    a noise scale it is thus in the units of half a squared error, whatever that scale.

    Attributes
    ----------
    quadratic, ordered, most_curvature :
        Those of the family.
    inexact : bool
        Whether the rows' curvatures leave out how rows, classes or cutpoints act on each other.
    fit_intercept : bool
    unit : float
        That of y.
    origin : ndarray
        The state of a quadratic loss when all is zero. It needs none of what follows.
    kernels : Kernels
    response : Response
        With one trial in each row, and weights that sum to 1.
    parameters : ndarray
        Those of the family, which are kept at their maximum likelihood as the fit moves.
    work : ndarray
        Room for ``refit``.
    """

    quadratic: bool
    ordered: bool
    most_curvature: float
    inexact: bool
    fit_intercept: bool
    unit: float
    origin: np.ndarray
    kernels: Kernels
    response: Response
    parameters: np.ndarray
    work: np.ndarray


class Run(NamedTuple):
    """The strengths to solve, each with its tolerance, and room for the results.

    ``intercept`` has a column for each class. ``states`` gets the residuals, or for a Gram matrix
    the forces. It may have no rows. ``scratch`` has room for ``N_SCRATCH`` states.
    """

    strengths: np.ndarray
    tolerances: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    states: np.ndarray
    iterations: np.ndarray
    converged: np.ndarray
    parameters: np.ndarray
    scratch: np.ndarray


@vectorized(forceinline=False)
def _linearize(
    model: Likelihood,
    loss: Quadratic,
    linear: np.ndarray,
    dispersion: float,
    floor: float,
    state: np.ndarray,
) -> float:
    """Return the loss, and store its expansion with a curvature of at least ``floor``."""
    response, classes, n = model.response, loss.n_classes, loss.n_rows
    # A family's kernel may take the number of rows from these, so their sums are cut off.
    slopes, weights = state[: classes * n], loss.weights[: classes * n]
    value = derivatives(model.kernels, response, model.parameters, linear, slopes, weights)
    shares, damping = response.weights, _DAMPING / model.unit
    # Two classes that move apart meet up to twice the curvature that each does alone.
    stiffness = dispersion * (1.0 if classes == 1 else 2.0 if classes == 2 else 1.5)
    for c in range(classes):
        slopes, weights, total, mass = state[c * n :], loss.weights[c * n :], 0.0, 0.0
        for i in range(len(shares)):
            slopes[i] = slope = dispersion * slopes[i]
            weights[i] = weight = max(
                stiffness * weights[i], floor * shares[i] + damping * abs(slope)
            )
            total += slope
            mass += weight
        state[c - classes] = total
        loss.weights[c - classes] = 1 / mass if model.fit_intercept else 0.0
    return -dispersion * value


@inner
def _step_predictor(
    loss: Quadratic, state: np.ndarray, origin: np.ndarray, linear: np.ndarray, trial: np.ndarray
) -> None:
    """Write the predictor at which an expansion, made at ``linear``, has gone to ``state``."""
    for c in range(loss.n_classes):
        last, first = c - loss.n_classes, c * loss.n_rows
        shift, weights = state[last] * loss.weights[last], loss.weights[first:]
        before, after, old, new = origin[first:], state[first:], linear[first:], trial[first:]
        for i in range(loss.n_rows):
            new[i] = old[i] + shift + ((before[i] - after[i]) / weights[i] if weights[i] else 0.0)
        trial[last] = linear[last] + shift
    # Momentum would carry all the classes off together, which changes no odds but costs digits.
    n, classes = loss.n_rows, loss.n_classes
    for i in range(n + 1 if classes > 1 else 0):
        _center(trial, i if i < n else n * classes, n if i < n else 1, classes)


@vectorized(forceinline=False)
def _acceleration(
    loss: Quadratic,
    linear: np.ndarray,
    trial: np.ndarray,
    plain: np.ndarray,
    last: np.ndarray,
    streak: int,
) -> tuple[float, int]:
    """Return how far to go past ``trial`` after a streak of steps, and the new streak.

    Anderson's rule, with a memory of one step, soon solves an easy problem. It stalls on a stiff
    one, where Nesterov's momentum takes over. ``plain`` is the trial before this one, and ``last``
    the step to it, which is replaced.
    """
    along = size = agreement = 0.0
    for i in range(loss.n_rows * loss.n_classes):
        step = trial[i] - linear[i]
        change, last[i] = last[i] - step, step
        along += loss.weights[i] * change * step
        size += loss.weights[i] * change * change
        agreement += loss.weights[i] * step * (trial[i] - plain[i])
    if streak > 2 * _SLOW:
        # The last digits of a fit do not show in the objective, which then cannot stop momentum.
        if agreement < 0.0:
            return 0.0, 2 * _SLOW
        return (streak - _SLOW) / (streak - _SLOW + 3), streak + 1
    return min(max(along / size, -0.5), 10.0) if streak and size > 0.0 else 0.0, streak + 1


@inner
def _center(values: np.ndarray, first: int, stride: int, count: int) -> None:
    """Make some evenly spaced values sum to zero."""
    total = 0.0
    for k in range(count):
        total += values[first + k * stride]
    for k in range(count):
        values[first + k * stride] -= total / count


@kernel(_nrt=False)
def descend(
    loss: Quadratic,
    differenced: Quadratic,
    model: Likelihood,
    penalty: Penalty,
    at: Iterate,
    groups: np.ndarray,
    intercept: np.ndarray,
    max_iter: int,
    budget: float,
    run: Run,
    factor: Factor,
) -> int:
    """Find a stationary point in ``groups`` at each strength, starting from the one before.

    It stops early after ``budget`` visits to groups, and returns how many strengths it solved.
    ``groups`` is reordered. A loss that is not quadratic is minimised by Newton's method, damped
    when a step fails, and accelerated if its curvature is inexact. A partial likelihood that is
    slow even so goes on in ``differenced``, if that has room for dense columns of its own.
    """
    coef, work, state, newton = at.coef, at.work, at.state, not model.quadratic
    # The linear predictor ends with the intercepts.
    linear, trial, origin, past = run.scratch[0], run.scratch[1], run.scratch[2], run.scratch[3]
    plain, last_step, classes = run.scratch[4], run.scratch[5], loss.n_classes
    for i in range(len(state)):
        state[i] = 0.0 if newton else model.origin[i]
    for c in range(classes if newton else 0):
        linear[c - classes] = intercept[c]
        for i in range(c * loss.n_rows, (c + 1) * loss.n_rows):
            linear[i] = intercept[c]
    for j in range(len(coef)):
        if coef[j] and newton:
            move_predictor(loss, linear, j, coef[j])
        elif coef[j]:
            move(loss, state, j, coef[j])
    count, earlier = len(groups), -1
    value, dispersion, floor, stale = 0.0, 1.0, _FLAT, newton
    rows, inexact, exact = model.response, model.inexact, False
    room = len(rows.order) > 0 and len(differenced.columns.values) == len(coef) * loss.n_rows

    for k in range(len(run.strengths)):
        strength, tol = run.strengths[k], run.tolerances[k]
        # The path is extended along its last step, unless that may have been a jump.
        rate, nonzero = 0.0, keep_nonzero(at, groups[:count])
        if k > 1 and (nonzero == earlier or (penalty.bend == 0.0 and penalty.tables is None)):
            fall = run.strengths[k - 1] - strength
            rate = min(fall / (run.strengths[k - 2] - run.strengths[k - 1]), 1.0)
        image, kinks = linear if newton else state, penalty.q <= 1.0
        extrapolate(loss, at, groups[:count], work[PAST], image, past, rate, kinks, newton)
        count, earlier = enlist(penalty, strength, groups, nonzero, at.scores), nonzero
        stale = stale or (newton and rate > 0.0)

        steps, converged, refits = 0, False, _REFITS * len(model.parameters[:1])
        streak = 0
        while steps < max_iter and not converged:
            listed, allowed = groups[:count], max_iter - steps
            if newton:
                allowed = min(allowed, _PASSES)
                if stale and refits:
                    dispersion = refit(
                        model.kernels, rows, model.parameters, linear, model.unit, model.work
                    )
                    refits -= not model.ordered
                if stale:
                    value, stale = _linearize(model, loss, linear, dispersion, floor, state), False
                for j in range(len(coef)):
                    work[SAVED, j], loss.diagonal[j] = coef[j], -1.0
                for i in range(len(state)):
                    origin[i] = state[i]
                if room and streak >= _SLOW:
                    inexact, exact = False, True
            if exact:
                difference_rows(
                    rows, linear, floor, loss.weights, state, differenced.weights, plain
                )
                for g in listed:
                    for j in range(at.first[g], at.first[g] + at.sizes[g]):
                        column = differenced.columns.values[j * loss.n_rows :]
                        for i in range(loss.n_rows):
                            column[i] = 0.0
                        move_predictor(loss, column, j, 1.0)
                        difference_column(rows, plain, column)
            seen, reduction = differenced if exact else loss, 0.3 if inexact else 0.1 * newton
            taken, distance = minimize(
                seen, penalty, strength, at, listed, tol, reduction, allowed, factor
            )
            steps, budget, converged = steps + taken, budget - taken * count, distance <= tol
            moved = taken > 1 or distance != 0.0
            for c in range(classes if model.fit_intercept else 0):
                moved |= abs(state[c - classes]) > tol
            for i in range(len(state) if exact else 0):
                state[i], trial[i] = origin[i], linear[i]
            if newton and moved:
                converged, better, rate = False, False, 0.0
                if not exact:
                    _step_predictor(loss, state, origin, linear, trial)
                for j in range(len(coef) if exact else 0):
                    if coef[j] != work[SAVED, j]:
                        move_predictor(loss, trial, j, coef[j] - work[SAVED, j])
                # Centred classes have the same odds, and a smaller Euclidean norm.
                for j in range(0, len(coef) if classes > 1 and penalty.q == 2.0 else 0, classes):
                    _center(coef, j, 1, classes)
                before = value + total_penalty(penalty, strength, at, listed, work[SAVED])
                bound = before + 1e-12 * (model.unit**2 + abs(before))
                if inexact:
                    rate, streak = _acceleration(loss, linear, trial, plain, last_step, streak)
                for _ in range(2):
                    if inexact:
                        extrapolate(
                            loss, at, listed, work[PLAIN], trial, plain, rate, kinks, newton
                        )
                    # Cutpoints spread as the coefficients grow, so a step is judged with its own.
                    if model.ordered:
                        refit(model.kernels, rows, model.parameters, trial, model.unit, model.work)
                    value = _linearize(model, loss, trial, dispersion, floor, state)
                    better = value + total_penalty(penalty, strength, at, listed, coef) <= bound
                    if better or not rate:
                        break
                    # The accelerated step went too far, so the plain one is tried.
                    rate, streak = 0.0, min(streak, 2 * _SLOW)
                    for i in range(len(trial)):
                        trial[i] = plain[i]
                    for g in listed:
                        for j in range(at.first[g], at.first[g] + at.sizes[g]):
                            coef[j] = work[PLAIN, j]
                if better or floor == model.most_curvature:
                    linear, trial, floor = trial, linear, max(floor / 4, _FLAT)
                    stale = refits > 0 and not model.ordered
                else:
                    # At the family's most curvature the expansion is a majoriser, so this ends.
                    floor, stale = min(max(16 * floor, _DAMPING), model.most_curvature), True
                    streak = 0
                    for j in range(len(coef)):
                        coef[j] = work[SAVED, j]
            if converged:
                streak = 0
                converged = is_settled(loss, penalty, strength, at, groups[count:])
                count = enlist(penalty, strength, groups, count, at.scores)

        shift = 0.0 if loss.gram or newton else state[-1] * loss.weights[-1]
        for c in range(classes):
            run.intercept[k, c] = linear[c - classes] if newton else shift
        run.iterations[k], run.converged[k] = steps, converged
        for j in range(len(coef)):
            run.coef[k, j] = coef[j]
            run.converged[k] &= math.isfinite(coef[j])
        for j in range(len(model.parameters)):
            run.parameters[k, j] = model.parameters[j]
        for i in range(run.states.shape[1] if len(run.states) else 0):
            run.states[k, i] = state[i] - (shift * loss.weights[i] if shift else 0.0)
        if budget < 0.0:
            return k + 1
    return len(run.strengths)
