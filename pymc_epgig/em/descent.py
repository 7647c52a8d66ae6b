"""The compiled loop that solves a run of strengths on a working set of groups."""

import math
from typing import NamedTuple

import numpy as np

from pymc_epgig._jit import inner, kernel, vectorized
from pymc_epgig.em.conjugate import conjugate_gradients
from pymc_epgig.em.penalty import Penalty
from pymc_epgig.em.preconditioner import Factor, afford
from pymc_epgig.em.quadratic import Quadratic, move, move_predictor
from pymc_epgig.em.risk_sets import difference_column, difference_rows
from pymc_epgig.em.steps import (
    LAST,
    PAST,
    PLAIN,
    SAVED,
    Iterate,
    extrapolate,
    gradient_norm,
    sweep,
    total_penalty,
)
from pymc_epgig.families import Response
from pymc_epgig.families.kernels import Kernels, derivatives, refit

#: A group at zero joins the sweeps once its gradient is within this share of its gate.
_NEAR = 0.95
#: A problem that takes no more passes than this earns nothing towards a factor.
_EASY = 12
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
    value = derivatives(model.kernels, response, model.parameters, linear, state, loss.weights)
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
    loss: Quadratic, linear: np.ndarray, trial: np.ndarray, last: np.ndarray, streak: int
) -> float:
    """Return how far to go past ``trial`` after a streak of steps, and store this step in ``last``.

    Anderson's rule, with a memory of one step, soon solves an easy problem. It stalls on a stiff
    one, where Nesterov's momentum takes over.
    """
    along = size = 0.0
    for i in range(loss.n_rows * loss.n_classes):
        step = trial[i] - linear[i]
        change, last[i] = last[i] - step, step
        along += loss.weights[i] * change * step
        size += loss.weights[i] * change * change
    if streak > 2 * _SLOW:
        return (streak - _SLOW) / (streak - _SLOW + 3)
    return min(max(along / size, -0.5), 10.0) if streak and size > 0.0 else 0.0


@inner
def _center(values: np.ndarray, first: int, stride: int, count: int) -> None:
    """Make some evenly spaced values sum to zero."""
    total = 0.0
    for k in range(count):
        total += values[first + k * stride]
    for k in range(count):
        values[first + k * stride] -= total / count


@inner
def _enlist(
    penalty: Penalty, strength: float, groups: np.ndarray, count: int, scores: np.ndarray
) -> int:
    """Move the groups near their gates to the end of ``groups[:count]``; return the new count.

    The strongest comes first, so that the order of the user's columns does not pick the minimum.
    """
    known = count
    for k in range(known, len(groups)):
        g = groups[k]
        if scores[g] >= _NEAR * strength * penalty.gates[g]:
            groups[k], place = groups[count], count
            while (
                place > known
                and penalty.gates[g]
                and _is_before(penalty, scores, g, groups[place - 1])
            ):
                groups[place] = groups[place - 1]
                place -= 1
            groups[place], count = g, count + 1
    return count


@inner(forceinline=True)
def _is_before(penalty: Penalty, scores: np.ndarray, g: int, other: int) -> bool:
    return scores[g] * penalty.gates[other] > scores[other] * penalty.gates[g] * (1 + 1e-9)


@inner
def _keep_nonzero(at: Iterate, groups: np.ndarray) -> int:
    """Move the non-zero groups to the front, in their order; return how many there are."""
    count = 0
    for k in range(len(groups)):
        g = groups[k]
        for j in range(at.first[g], at.first[g] + at.sizes[g]):
            if at.coef[j]:
                groups[k], groups[count] = groups[count], g
                count += 1
                break
    return count


@inner(inline="always")
def _minimize(
    loss: Quadratic,
    penalty: Penalty,
    strength: float,
    at: Iterate,
    groups: np.ndarray,
    tol: float,
    reduction: float,
    max_steps: int,
    factor: Factor,
) -> tuple[int, float]:
    """Minimise the penalised quadratic to ``tol``, or until its gradient is cut by ``reduction``.

    Return the passes over the columns, and the last distance from stationarity.
    """
    # Extrapolation is not monotone, which a cusp would turn into jumps. On a smooth penalty
    # conjugate gradients are faster from the start.
    # The curvature varies under a smooth penalty or Newton's method. Near the tip of a group's
    # cone it varies too fast for a factor to help.
    patience, varying, cones = 8 + len(groups) // 4, reduction > 0.0, False
    for g in groups:
        patience = 3 if penalty.powers[g] != 1.0 else patience
        varying |= penalty.powers[g] != 1.0
        cones |= at.sizes[g] > 1 and penalty.q > 1.0 and penalty.powers[g] <= 1.0
    steps = streak = 0
    goal, distance = tol, math.inf
    while steps < max_steps:
        factored = steps >= 2 and not cones and afford(factor, loss, at.coef, varying)
        if factored or steps >= patience:
            allowed = min(max(steps, 8 if factored else 32), max_steps - steps - 1)
            taken = conjugate_gradients(
                loss, penalty, strength, at, groups, goal / 2, allowed, factor, factored
            )
            steps, streak = steps + taken, 0
            factor.credit[0] += taken * (varying or not factored)
        if steps < patience:
            rate = streak / (streak + 3) if patience > 3 else 0.0
            extrapolate(
                loss, at, groups, at.work[LAST], at.state, at.spare, rate, penalty.q <= 1.0, False
            )
        factor.credit[0] += steps >= _EASY
        # A first sweep of an expansion that moves nothing proves the point stationary.
        least = tol if reduction and steps == 0 else 0.1 * tol
        distance, agreement = sweep(loss, penalty, strength, at, groups, tol, least)
        goal = max(tol, reduction * distance) if steps == 0 else goal
        steps, streak = steps + 1, streak + 1 if agreement >= 0.0 else 0
        if distance <= goal:
            break
    return steps, distance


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
        rate, nonzero = 0.0, _keep_nonzero(at, groups[:count])
        if k > 1 and (nonzero == earlier or (penalty.bend == 0.0 and penalty.tables is None)):
            fall = run.strengths[k - 1] - strength
            rate = min(fall / (run.strengths[k - 2] - run.strengths[k - 1]), 1.0)
        image, kinks = linear if newton else state, penalty.q <= 1.0
        extrapolate(loss, at, groups[:count], work[PAST], image, past, rate, kinks, newton)
        count, earlier = _enlist(penalty, strength, groups, nonzero, at.scores), nonzero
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
                        difference_column(loss, j, rows.order, plain, differenced.columns.values)
            seen, reduction = differenced if exact else loss, 0.3 if inexact else 0.1 * newton
            taken, distance = _minimize(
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
                    rate, streak = _acceleration(loss, linear, trial, last_step, streak), streak + 1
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
                for g in groups[count:]:
                    converged &= (
                        gradient_norm(loss, at, g, at.sizes[g], penalty.q)
                        <= strength * penalty.gates[g]
                    )
                count = _enlist(penalty, strength, groups, count, at.scores)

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
