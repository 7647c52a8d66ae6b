"""The compiled loop that solves a run of strengths on a working set of groups."""

import math
from typing import NamedTuple

import numpy as np

from pymc_epgig._jit import kernel
from pymc_epgig.em.penalty import Penalty, inner
from pymc_epgig.em.quadratic import GRAM, Quadratic, add_column, measure, move
from pymc_epgig.em.steps import (
    DIRECTION,
    SAVED,
    Iterate,
    conjugate_gradients,
    gradient_norm,
    sweep,
    total_penalty,
)

#: A group at zero joins the sweeps once its gradient is within this share of its gate.
_NEAR = 0.95


class Response(NamedTuple):
    """What the loss needs besides the columns.

    Attributes
    ----------
    logistic, fit_intercept : bool
    y : ndarray
        The classes of a logistic loss, or the state of a Gaussian one when all is zero.
    shares : ndarray
        The weight of each row, summing to 1.
    """

    logistic: bool
    fit_intercept: bool
    y: np.ndarray
    shares: np.ndarray


class Run(NamedTuple):
    """The strengths to solve, each with its tolerance, and room for the results.

    ``states`` gets the residuals, or for a Gram matrix the forces. It may have no rows.
    """

    strengths: np.ndarray
    tolerances: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    states: np.ndarray
    iterations: np.ndarray
    converged: np.ndarray


@inner
def _linearize(
    loss: Quadratic,
    response: Response,
    at: Iterate,
    groups: np.ndarray,
    intercept: float,
    floor: float,
) -> tuple[float, float]:
    """Expand the logistic loss about the iterate, with a curvature of at least ``floor`` a row.

    Return the loss, and the inverse curvature of the intercept (0 if there is none).
    """
    linear = at.image
    for i in range(len(linear)):
        linear[i] = intercept
    for g in groups:
        for j in range(at.first[g], at.first[g] + at.sizes[g]):
            if at.coef[j]:
                add_column(loss, linear, j, at.coef[j])
    value = total = mass = 0.0
    # Rows of equal weight share one logarithm, of a product that is kept from overflowing.
    product, shared = 1.0, 0.0
    for i in range(len(response.y)):
        share, sign = response.shares[i], 2 * response.y[i] - 1
        if share == 0.0:
            at.state[i] = loss.weights[i] = 0.0
            continue
        if share != shared or product > 1e300:
            value, product, shared = value + shared * math.log(product), 1.0, share
        margin = sign * linear[i]
        odds = math.exp(-abs(margin))
        likelier = 1 / (1 + odds)
        product *= 1 + odds
        value += share * max(-margin, 0.0)
        at.state[i] = share * sign * likelier * (odds if margin > 0.0 else 1.0)
        loss.weights[i] = share * max(odds * likelier * likelier, floor)
        total += at.state[i]
        mass += loss.weights[i]
    at.state[-1] = total
    return value + shared * math.log(product), 1 / mass if response.fit_intercept else 0.0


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


@inner
def _minimize(
    loss: Quadratic,
    penalty: Penalty,
    strength: float,
    at: Iterate,
    groups: np.ndarray,
    tol: float,
    reduction: float,
    max_steps: int,
    guided: bool,
) -> tuple[int, bool]:
    """Minimise the penalised quadratic to ``tol``, or until its gradient is cut by ``reduction``.

    Return the passes over the columns, and whether it was within ``tol`` from the start.
    """
    steps, patience, goal, aim = 0, 1, -1.0, tol
    while steps < max_steps:
        if guided or steps:
            allowed = min(patience, max_steps - steps - 1)
            first = guided and steps == 0
            steps += conjugate_gradients(loss, penalty, strength, at, groups, aim, allowed, first)
        distance, changed = sweep(loss, penalty, strength, at, groups, tol)
        steps += 1
        if goal < 0.0:
            goal = reduction * distance
        if distance <= goal:
            break
        # While the zeros are changing there is no point in settling the rest precisely.
        aim = max(tol / 2, goal / 2, 0.1 * distance if changed else 0.0)
        patience = min(2 * patience + 16, max_steps)
    return steps, steps == 1 and distance == 0.0


@kernel(_nrt=False)
def descend(
    loss: Quadratic,
    response: Response,
    penalty: Penalty,
    at: Iterate,
    groups: np.ndarray,
    intercept: float,
    max_iter: int,
    run: Run,
) -> None:
    """Find a stationary point in ``groups`` at each strength, starting from the one before.

    ``groups`` is reordered. A logistic loss is minimised by Newton's method, damped when a step fails.
    """
    coef, work, scores = at.coef, at.work, at.scores
    count = _keep_nonzero(at, groups)
    floor = least = 1e-10
    value, inverse_mass = 0.0, 1.0 if response.fit_intercept else 0.0
    if response.logistic:
        value, inverse_mass = _linearize(loss, response, at, groups[:count], intercept, floor)
    else:
        for i in range(len(at.state)):
            at.state[i] = response.y[i]
        for j in range(len(coef)):
            if coef[j]:
                move(loss, at.state, j, coef[j])

    for k in range(len(run.strengths)):
        strength, tol = run.strengths[k], run.tolerances[k]
        count = _enlist(penalty, strength, groups, _keep_nonzero(at, groups[:count]), scores)
        steps, guided, converged = 0, k > 0, False
        for j in range(len(coef)):
            if k > 1:
                work[DIRECTION, j] = coef[j] - run.coef[k - 2, j]
            elif k == 1:
                work[DIRECTION, j] = 0.0
        while steps < max_iter and not converged:
            listed = groups[:count]
            if response.logistic:
                for g in listed:
                    for j in range(at.first[g], at.first[g] + at.sizes[g]):
                        measure(loss, j, inverse_mass)
                        work[SAVED, j] = coef[j]
                before = value + total_penalty(penalty, strength, at, listed, coef)
            reduction = 0.03 if response.logistic else 0.0
            taken, settled = _minimize(
                loss, penalty, strength, at, listed, tol, reduction, max_iter - steps, guided
            )
            steps, guided = steps + taken, False
            if not response.logistic:
                settled = settled or steps < max_iter
            elif not settled or (inverse_mass and abs(at.state[-1]) > tol):
                moved = intercept + at.state[-1] * inverse_mass
                value, inverse_mass = _linearize(loss, response, at, listed, moved, floor)
                after = value + total_penalty(penalty, strength, at, listed, coef)
                if after <= before + 1e-13 * (1 + before) or floor == 0.25:
                    intercept, floor = moved, max(floor / 4, least)
                else:
                    # At a curvature of 1/4 the expansion is a majoriser, so this ends.
                    floor = min(max(16 * floor, 1e-3), 0.25)
                    for g in listed:
                        for j in range(at.first[g], at.first[g] + at.sizes[g]):
                            coef[j] = work[SAVED, j]
                    value, inverse_mass = _linearize(loss, response, at, listed, intercept, floor)
                settled = False
            if settled:
                converged = True
                for g in groups[count:]:
                    converged &= (
                        gradient_norm(loss, at, g, penalty.q) <= strength * penalty.gates[g]
                    )
                if not converged:
                    count = _enlist(penalty, strength, groups, count, scores)

        shift = 0.0 if loss.storage == GRAM or response.logistic else at.state[-1] * inverse_mass
        run.intercept[k] = intercept if response.logistic else shift
        run.iterations[k], run.converged[k] = steps, converged
        for j in range(len(coef)):
            run.coef[k, j] = coef[j]
        for i in range(run.states.shape[1] if len(run.states) else 0):
            run.states[k, i] = at.state[i] - (shift * loss.weights[i] if shift else 0.0)
