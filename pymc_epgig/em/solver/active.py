"""The groups that are swept at one strength, and the minimum of a penalised quadratic in them."""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner
from pymc_epgig.em.penalty.base import Penalty
from pymc_epgig.em.solver.conjugate import conjugate_gradients
from pymc_epgig.em.solver.preconditioner import Factor, afford
from pymc_epgig.em.solver.quadratic import Quadratic, forces
from pymc_epgig.em.solver.steps import (
    FORCE,
    LAST,
    TRIAL,
    Iterate,
    extrapolate,
    gradient_norm,
    is_zero,
    list_columns,
    sweep,
    total_penalty,
)

#: A group at zero joins the sweeps once its gradient is within this share of its gate.
_NEAR = 0.95
#: A problem that takes no more passes than this earns nothing towards a factor, which is
#: cheaper to make from a Gram matrix.
_EASY, _EASY_GRAM = 30, 12
#: Sweeps gain momentum only while each leaves more than this share of the distance to go.
_SLOW = 0.7
#: One sweep in so many visits the groups at zero, until the end is near.
_FULL = 4


@inner
def enlist(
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
def keep_nonzero(at: Iterate, groups: np.ndarray) -> int:
    """Move the non-zero groups to the front, in their order; return how many there are."""
    count = 0
    for k in range(len(groups)):
        g = groups[k]
        if not is_zero(at.coef, at.first[g], at.sizes[g]):
            groups[k], groups[count] = groups[count], g
            count += 1
    return count


@inner
def is_settled(
    loss: Quadratic, penalty: Penalty, strength: float, at: Iterate, groups: np.ndarray
) -> bool:
    """Renew the scores of some groups at zero, and tell whether they all stay there."""
    forces(loss, at.state, at.free[: list_columns(at, groups)], at.work[FORCE])
    settled = True
    for g in groups:
        settled &= gradient_norm(at, g, at.sizes[g], penalty.q) <= strength * penalty.gates[g]
    return settled


@inner
def _has_risen(
    loss: Quadratic, penalty: Penalty, strength: float, at: Iterate, groups: np.ndarray
) -> bool:
    """Tell whether the objective is higher than at ``LAST``, whose state is the spare one."""
    work, listed = at.work, at.free[: list_columns(at, groups)]
    forces(loss, at.state, listed, work[FORCE])
    forces(loss, at.spare, listed, work[TRIAL])
    rise = total_penalty(penalty, strength, at, groups, at.coef)
    rise -= total_penalty(penalty, strength, at, groups, work[LAST])
    for j in listed:
        rise -= (at.coef[j] - work[LAST, j]) * (work[FORCE, j] + work[TRIAL, j]) / 2
    return rise > 0.0


@inner(inline="always")
def minimize(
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
    # The curvature varies under a smooth penalty or Newton's method. Near the tip of a group's
    # cone it varies too fast for a factor to help, and conjugate gradients do badly.
    corners, cones = True, False
    for g in groups:
        corners &= penalty.powers[g] == 1.0
        cones |= at.sizes[g] > 1 and penalty.q > 1.0 and penalty.powers[g] <= 1.0
    varying = reduction > 0.0 or not corners
    # Extrapolation is not monotone, which a cusp would turn into jumps. On a smooth penalty
    # conjugate gradients are faster from the start.
    # They are also needed early where classes all but separate, which makes an expansion stiff.
    sweeps = 8 if reduction else 200 if cones else 100
    patience = sweeps + len(groups) // 4 if corners else 3
    steps, streak, longest = 0, 0, max_steps
    goal, distance, nearest = tol, math.inf, math.inf
    while steps < max_steps:
        factored = (
            steps >= 2 and distance > goal and not cones and afford(factor, loss, at.coef, varying)
        )
        if factored or (steps >= patience and distance > goal):
            allowed = min(max(steps, 8 if factored else 32), max_steps - steps - 1)
            taken = conjugate_gradients(
                loss, penalty, strength, at, groups, goal / 2, allowed, factor, factored
            )
            steps, streak = steps + taken, 0
            factor.credit[0] += taken * (varying or not factored)
        if steps < patience:
            # Momentum can make sweeps spiral outwards, until the state has lost all its digits.
            if streak > 2 and distance > 2 * nearest:
                nearest = distance
                if _has_risen(loss, penalty, strength, at, groups):
                    streak, longest = 0, streak // 2
            rate = streak / (streak + 3) if corners else 0.0
            extrapolate(
                loss, at, groups, at.work[LAST], at.state, at.spare, rate, penalty.q <= 1.0, False
            )
        factor.credit[0] += steps >= (_EASY_GRAM if loss.gram else _EASY)
        # A first sweep of an expansion that moves nothing proves the point stationary.
        least = tol if reduction and steps == 0 else 0.1 * tol
        before = distance
        brief = 1 < steps < max_steps - 1 and steps % _FULL > 0 and distance > 1.5 * goal
        distance, agreement = sweep(loss, penalty, strength, at, groups, tol, least, brief)
        goal = max(tol, reduction * distance) if steps == 0 else goal
        steps, nearest = steps + 1, min(nearest, distance)
        streak = min(streak + (distance > _SLOW * before), longest) if agreement >= 0.0 else 0
        if distance <= goal and not brief:
            break
    return steps, distance
