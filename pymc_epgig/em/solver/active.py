"""The groups that are swept at one strength, and the minimum of a penalised quadratic in them."""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner
from pymc_epgig.em.penalty.base import Penalty
from pymc_epgig.em.solver.iterate import LAST, NEG_GRADIENT, TRIAL, Iterate
from pymc_epgig.em.solver.methods import Methods, call_conjugate_gradients, call_sweep
from pymc_epgig.em.solver.preconditioner import afford
from pymc_epgig.em.solver.quadratic import Quadratic, negative_gradients
from pymc_epgig.em.solver.steps import (
    extrapolate,
    gradient_norm,
    is_zero,
    list_columns,
    total_penalty,
)

#: A group at zero joins the sweeps once its gradient is within this share of its KKT threshold.
_NEAR = 0.95
#: A problem that takes no more passes than this earns nothing towards a factor, which is
#: cheaper to make from a Gram matrix.
_EASY, _EASY_GRAM = 60, 12
#: Sweeps gain momentum only while each leaves more than this share of the distance to go.
_SLOW = 0.7
#: One sweep in so many visits the groups at zero, until the end is near.
_FULL = 8


@inner
def enlist(
    penalty: Penalty, strength: float, groups: np.ndarray, count: int, scores: np.ndarray
) -> int:
    """Move the groups near their KKT thresholds to the end of ``groups[:count]``; return the count.

    The strongest comes first, so that the order of the user's columns does not pick the minimum.
    """
    known = count
    for k in range(known, len(groups)):
        g = groups[k]
        if scores[g] >= _NEAR * strength * penalty.thresholds[g]:
            groups[k], place = groups[count], count
            while (
                place > known
                and penalty.thresholds[g]
                and _is_before(penalty, scores, g, groups[place - 1])
            ):
                groups[place] = groups[place - 1]
                place -= 1
            groups[place], count = g, count + 1
    return count


@inner(inline="always")
def _is_before(penalty: Penalty, scores: np.ndarray, g: int, other: int) -> bool:
    return scores[g] * penalty.thresholds[other] > scores[other] * penalty.thresholds[g] * (
        1 + 1e-9
    )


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
def satisfies_kkt(
    loss: Quadratic, penalty: Penalty, strength: float, at: Iterate, groups: np.ndarray
) -> bool:
    """Renew the scores of some groups at zero, and tell whether they all stay there."""
    negative_gradients(loss, at.state, at.free[: list_columns(at, groups)], at.work[NEG_GRADIENT])
    satisfied = True
    for g in groups:
        score = gradient_norm(at, g, at.sizes[g], penalty.q)
        satisfied &= score <= strength * penalty.thresholds[g]
    return satisfied


@inner
def _has_risen(
    loss: Quadratic, penalty: Penalty, strength: float, at: Iterate, groups: np.ndarray
) -> bool:
    """Tell whether the objective is higher than at ``LAST``, whose state is the spare one."""
    work, listed = at.work, at.free[: list_columns(at, groups)]
    negative_gradients(loss, at.state, listed, work[NEG_GRADIENT])
    negative_gradients(loss, at.spare, listed, work[TRIAL])
    rise = total_penalty(penalty, strength, at, groups, at.coef)
    rise -= total_penalty(penalty, strength, at, groups, work[LAST])
    for j in listed:
        rise -= (at.coef[j] - work[LAST, j]) * (work[NEG_GRADIENT, j] + work[TRIAL, j]) / 2
    return rise > 0.0


@inner
def _patience(
    penalty: Penalty, at: Iterate, groups: np.ndarray, newton: bool
) -> tuple[int, bool, bool]:
    """Return the sweeps to try before conjugate gradients, and two facts about the penalty.

    They are whether it has a corner in every group, and whether some group's is a cone.
    """
    corners, cones = True, False
    for g in groups:
        if penalty.powers[g] != 1.0:
            corners = False
        if at.sizes[g] > 1 and penalty.q > 1.0 and penalty.powers[g] <= 1.0:
            cones = True
    if not corners:
        # Momentum is not monotone, which a cusp would turn into jumps. On a smooth penalty
        # conjugate gradients are faster from the start.
        return 3, corners, cones
    if newton:
        # Classes that all but separate make an expansion stiff.
        sweeps = 8
    elif cones:
        # Near a cone's tip the curvature varies too fast for conjugate gradients or a factor.
        sweeps = 200
    else:
        sweeps = 100
    return sweeps + len(groups) // 4, corners, cones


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
    methods: Methods,
) -> tuple[int, float]:
    """Minimise the penalised quadratic to ``tol``, or until its gradient is cut by ``reduction``.

    Every round ends with a sweep, which alone can change the zeros and prove convergence. Early
    rounds begin with Nesterov's momentum, and later ones with conjugate gradients. Return the
    passes over the columns, and the last distance from stationarity.
    """
    newton, kinks, factor = reduction > 0.0, penalty.q <= 1.0, methods.factor
    patience, corners, cones = _patience(penalty, at, groups, newton)
    # Under a smooth penalty or Newton's method the curvature varies, so a factor goes stale.
    varying = newton or not corners
    easy = _EASY_GRAM if loss.gram else _EASY
    # The streak counts the slow sweeps that kept their direction, and sets the momentum.
    steps, streak, longest = 0, 0, max_steps
    goal, distance, nearest = tol, math.inf, math.inf
    while steps < max_steps:
        if steps >= 2 and distance > goal:
            factored = not cones and afford(factor, loss, at.coef, varying)
            if factored or steps >= patience:
                allowed = min(max(steps, 8 if factored else 32), max_steps - steps - 1)
                taken = call_conjugate_gradients(
                    methods.conjugate_gradients,
                    (loss, penalty, strength, at, groups, goal / 2, allowed, factor, factored),
                )
                steps, streak = steps + taken, 0
                if varying or not factored:
                    factor.credit[0] += taken
        if steps < patience:
            # Momentum can make sweeps spiral outwards, until the state has lost all its digits.
            if streak > 2 and distance > 2 * nearest:
                nearest = distance
                if _has_risen(loss, penalty, strength, at, groups):
                    streak, longest = 0, streak // 2
            rate = streak / (streak + 3) if corners else 0.0
            extrapolate(loss, at, groups, at.work[LAST], at.state, at.spare, rate, kinks, False)
        if steps >= easy:
            factor.credit[0] += 1

        # A first sweep of an expansion that moves nothing proves the point stationary.
        least = tol if newton and steps == 0 else 0.3 * tol
        brief = 1 < steps < max_steps - 1 and steps % _FULL > 0 and distance > 1.5 * goal
        before = distance
        distance, agreement = call_sweep(
            methods.sweep, (loss, penalty, strength, at, groups, tol, least, brief)
        )
        if steps == 0:
            goal = max(tol, reduction * distance)
        steps, nearest = steps + 1, min(nearest, distance)
        if distance <= goal and not brief:
            break
        if agreement < 0.0:
            streak = 0
        elif distance > _SLOW * before:
            streak = min(streak + 1, longest)
    return steps, distance
