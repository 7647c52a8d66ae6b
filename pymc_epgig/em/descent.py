"""The compiled loop that solves a run of strengths on a working set of groups."""

import math
from typing import NamedTuple

import numpy as np

from pymc_epgig._jit import inner, kernel, vectorized
from pymc_epgig.em.conjugate import conjugate_gradients
from pymc_epgig.em.penalty import Penalty
from pymc_epgig.em.preconditioner import Factor, afford
from pymc_epgig.em.quadratic import Quadratic, move
from pymc_epgig.em.steps import (
    LAST,
    PAST,
    SAVED,
    Iterate,
    extrapolate,
    gradient_norm,
    sweep,
    total_penalty,
)
from pymc_epgig.families import Response
from pymc_epgig.families.kernels import Kernels, derivatives, refit
from pymc_epgig.linalg.columns import column_add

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


class Likelihood(NamedTuple):
    """What the loss needs besides the columns.

    The loss is the mean negative log likelihood, times the square of any noise scale. So it is in
    the units of half a squared error, whatever that scale.

    Attributes
    ----------
    quadratic, scaled, most_curvature :
        Those of the family.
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
    """

    quadratic: bool
    scaled: bool
    most_curvature: float
    fit_intercept: bool
    unit: float
    origin: np.ndarray
    kernels: Kernels
    response: Response
    parameters: np.ndarray


class Run(NamedTuple):
    """The strengths to solve, each with its tolerance, and room for the results.

    ``states`` gets the residuals, or for a Gram matrix the forces. It may have no rows.
    ``scratch`` has room for four states.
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


@vectorized
def _linearize(
    model: Likelihood, linear: np.ndarray, floor: float, state: np.ndarray, weights: np.ndarray
) -> float:
    """Return the loss, and store its expansion with a curvature of at least ``floor``."""
    value = derivatives(model.kernels, model.response, model.parameters, linear, state, weights)
    dispersion = model.parameters[0] ** 2 if model.scaled else 1.0
    shares, damping = model.response.weights, _DAMPING / model.unit
    total = mass = 0.0
    for i in range(len(shares)):
        state[i] = slope = dispersion * state[i]
        weights[i] = weight = max(dispersion * weights[i], floor * shares[i] + damping * abs(slope))
        total += slope
        mass += weight
    state[-1], weights[-1] = total, 1 / mass if model.fit_intercept else 0.0
    return -dispersion * value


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
    model: Likelihood,
    penalty: Penalty,
    at: Iterate,
    groups: np.ndarray,
    intercept: float,
    max_iter: int,
    budget: float,
    run: Run,
    factor: Factor,
) -> int:
    """Find a stationary point in ``groups`` at each strength, starting from the one before.

    It stops early after ``budget`` visits to groups, and returns how many strengths it solved.
    ``groups`` is reordered. A loss that is not quadratic is minimised by Newton's method, damped
    when a step fails.
    """
    coef, work, state, newton = at.coef, at.work, at.state, not model.quadratic
    # The last entry of the linear predictor is the intercept.
    linear, trial, origin, past = run.scratch[0], run.scratch[1], run.scratch[2], run.scratch[3]
    for i in range(len(state)):
        linear[i], state[i] = intercept, 0.0 if newton else model.origin[i]
    for j in range(len(coef)):
        if coef[j] and newton:
            column_add(loss.columns, j, coef[j], linear)
        elif coef[j]:
            move(loss, state, j, coef[j])
    count, earlier = len(groups), -1
    value, floor, stale = 0.0, _FLAT, newton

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
        while steps < max_iter and not converged:
            listed, allowed = groups[:count], max_iter - steps
            if newton:
                allowed = min(allowed, _PASSES)
                if stale and refits:
                    refit(model.kernels, model.response, model.parameters, linear, model.unit)
                    refits -= 1
                if stale:
                    value, stale = _linearize(model, linear, floor, state, loss.weights), False
                for j in range(len(coef)):
                    work[SAVED, j], loss.diagonal[j] = coef[j], -1.0
                for i in range(len(state)):
                    origin[i] = state[i]
            taken, distance = _minimize(
                loss, penalty, strength, at, listed, tol, 0.1 * newton, allowed, factor
            )
            steps, budget, converged = steps + taken, budget - taken * count, distance <= tol
            if newton and (taken > 1 or distance or (loss.weights[-1] and abs(state[-1]) > tol)):
                converged, shift = False, state[-1] * loss.weights[-1]
                for i in range(len(state) - 1):
                    change = (origin[i] - state[i]) / loss.weights[i] if loss.weights[i] else 0.0
                    trial[i] = linear[i] + change + shift
                trial[-1] = linear[-1] + shift
                before = value + total_penalty(penalty, strength, at, listed, work[SAVED])
                value = _linearize(model, trial, floor, state, loss.weights)
                after = value + total_penalty(penalty, strength, at, listed, coef)
                rounding = 1e-12 * (model.unit**2 + abs(before))
                if after <= before + rounding or floor == model.most_curvature:
                    linear, trial, floor, stale = trial, linear, max(floor / 4, _FLAT), refits > 0
                else:
                    # At the family's most curvature the expansion is a majoriser, so this ends.
                    floor, stale = min(max(16 * floor, _DAMPING), model.most_curvature), True
                    for j in range(len(coef)):
                        coef[j] = work[SAVED, j]
            if converged:
                for g in groups[count:]:
                    converged &= (
                        gradient_norm(loss, at, g, at.sizes[g], penalty.q)
                        <= strength * penalty.gates[g]
                    )
                count = _enlist(penalty, strength, groups, count, at.scores)

        shift = 0.0 if loss.gram or newton else state[-1] * loss.weights[-1]
        run.intercept[k] = linear[-1] if newton else shift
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
