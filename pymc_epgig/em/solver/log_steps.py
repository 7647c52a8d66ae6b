"""Newton steps in one group under the default log penalty, where that group is far from zero.

Most of a sweep's updates are such small corrections, which cost much less this way than by the
general rule. The penalty's concavity lengthens a step to less than twice that of the EM update, so
the objective still falls. Each function tells whether it dealt with the group, and then returns
what :func:`~pymc_epgig.em.solver.steps.sweep` gathers.
"""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner
from pymc_epgig.em.penalty.base import Penalty
from pymc_epgig.em.solver.iterate import DIRECTION, LAST, NEG_GRADIENT, RESIDUAL, Iterate
from pymc_epgig.em.solver.quadratic import Quadratic, moves

#: A step is taken only if the penalty leaves over this share of the loss's curvature.
_CONVEX = 0.6
#: It may change the group's norm by no more than this share.
_REACH = 0.5


@inner(forceinline=True)
def _log_height(penalty: Penalty, tables: np.ndarray | None, strength: float, g: int) -> float:
    """Return the slope at zero of a group's log penalty, or 0 if it has another or none."""
    if tables is None and not penalty.unit:
        return strength * penalty.factors[g]
    return 0.0


@inner(forceinline=True)
def step_column(
    loss: Quadratic, penalty: Penalty, strength: float, at: Iterate, g: int, least: float
) -> tuple[bool, float, float]:
    """Update a group of one column, whose gradient is stored. The state is left to the caller."""
    j, height = np.uint64(at.first[g]), _log_height(penalty, penalty.tables, strength, g)
    coef, gradient, curvature = at.coef[j], at.work[NEG_GRADIENT, j], loss.diagonal[j]
    if not (coef and height):
        return False, 0.0, 0.0
    # No division needs the gradient, so none has to wait for the pass over the column.
    share = height / (height + penalty.bend * abs(coef))
    net = curvature - penalty.bend * share * share
    gap = gradient - math.copysign(height * share, coef)
    step, distance = gap * (1 / net), abs(gap) * (1 / loss.norms[j])
    if not (net > _CONVEX * curvature > 0.0 and abs(step) < _REACH * abs(coef)):
        return False, 0.0, 0.0
    at.scores[g] = abs(gradient)
    if distance <= least:
        return True, 0.0, 0.0
    at.coef[j] = coef + step
    return True, distance, (coef + step - at.work[LAST, j]) * step * curvature


@inner(forceinline=True)
def step_group(
    loss: Quadratic,
    penalty: Penalty,
    strength: float,
    at: Iterate,
    g: int,
    least: float,
    brief: bool,
) -> tuple[bool, float, float]:
    """Update a larger group, whose gradient is stored, and the state."""
    coef, work, height = at.coef, at.work, _log_height(penalty, penalty.tables, strength, g)
    start, stop = np.uint64(at.first[g]), np.uint64(at.first[g] + at.sizes[g])
    squares = along = gradient_squares = curvature = 0.0
    measured = True
    for j in range(start, stop):
        squares += coef[j] ** 2
        along += coef[j] * work[NEG_GRADIENT, j]
        gradient_squares += work[NEG_GRADIENT, j] ** 2
        curvature, measured = max(curvature, loss.diagonal[j]), measured & (loss.diagonal[j] >= 0.0)
    in_range = 1e-200 < squares < 1e200 and 1e-200 < gradient_squares < 1e200
    if not (height and measured and in_range):
        return False, 0.0, 0.0

    # The penalty's gradient is ``pull`` times the coefficients. It adds that much curvature across
    # their direction, and takes some away along it.
    r, stiffness = math.sqrt(squares), curvature * at.spread[g]
    share = height / (height + penalty.bend * r)
    pull, net = height * share / r, stiffness - penalty.bend * share * share
    radial_gap, across = along / squares - pull, 1 / (stiffness + pull)
    if not (net > _CONVEX * stiffness and abs(radial_gap) < _REACH * net):
        return False, 0.0, 0.0
    growth, distance, previous, agreement = radial_gap * (1 / net - across), 0.0, 0.0, 0.0
    for j in range(start, stop):
        gap = work[NEG_GRADIENT, j] - pull * coef[j]
        work[DIRECTION, j] = step = across * gap + growth * coef[j]
        distance = max(distance, abs(gap) / loss.norms[j])
        previous = max(previous, work[RESIDUAL, j])
        agreement += (coef[j] + step - work[LAST, j]) * step
    at.scores[g] = math.sqrt(gradient_squares)
    if distance <= least:
        return True, 0.0, 0.0
    # If the gap is not closing, the spread may be too low, which only the general rule finds out.
    if distance >= (2.0 if brief else 0.95) * previous:
        return False, 0.0, 0.0
    for j in range(start, stop):
        coef[j], work[RESIDUAL, j] = coef[j] + work[DIRECTION, j], distance
    moves(loss, at.state, at.every[start:stop], work[DIRECTION])
    return True, distance, agreement * curvature
