"""Conjugate gradients on the non-zero coefficients, for columns so correlated that sweeps stall."""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner
from pymc_epgig.em.penalty.base import Penalty
from pymc_epgig.em.solver.iterate import (
    BENDING,
    DIRECTION,
    NEG_GRADIENT,
    PENALTY_BEND,
    PENALTY_SLOPE,
    RESIDUAL,
    TRIAL,
    Iterate,
)
from pymc_epgig.em.solver.preconditioner import Factor, append, drop_zeros, precondition
from pymc_epgig.em.solver.quadratic import Quadratic, measure, moves, negative_gradients
from pymc_epgig.em.solver.steps import store_penalty_slopes, total_penalty


@inner(forceinline=True)
def _probe_group(
    penalty: Penalty, strength: float, at: Iterate, g: int, size: int, length: float
) -> float:
    work, start, slope = at.work, max(at.first[g], 0), 0.0
    for i in range(size):
        work[TRIAL, start + i] = at.coef[start + i] + length * work[DIRECTION, start + i]
    store_penalty_slopes(penalty, g, size, strength, at, work[TRIAL])
    for i in range(size):
        if work[TRIAL, start + i]:
            slope += work[PENALTY_SLOPE, start + i] * work[DIRECTION, start + i]
    return slope


@inner
def _probe(
    penalty: Penalty, strength: float, at: Iterate, groups: np.ndarray, length: float
) -> float:
    """Store the penalty's gradient some way along the direction; return its slope there."""
    slope = 0.0
    for g in groups:
        if at.sizes[g] > 1:
            slope += _probe_group(penalty, strength, at, g, at.sizes[g], length)
        elif at.coef[at.first[g]]:
            slope += _probe_group(penalty, strength, at, g, 1, length)
        else:
            at.work[TRIAL, at.first[g]] = 0.0
    return slope


@inner(inline="always")
def _search(
    penalty: Penalty,
    strength: float,
    at: Iterate,
    groups: np.ndarray,
    free: np.ndarray,
    limit: float,
) -> float:
    """Return how far to go along the direction: to a minimum, to ``limit``, or 0 on failure."""
    work = at.work
    gain = descent = bending = stiffness = 0.0
    for j in free:
        gain += work[DIRECTION, j] * work[NEG_GRADIENT, j]
        descent += work[DIRECTION, j] * (work[NEG_GRADIENT, j] - work[PENALTY_SLOPE, j])
        bending += work[DIRECTION, j] * work[BENDING, j]
        stiffness += work[DIRECTION, j] ** 2 * work[PENALTY_BEND, j]
    safe = descent / (max(bending, 0.0) + stiffness)
    length = min(safe, limit)
    low, low_slope, high, high_slope = 0.0, -descent, math.inf, 0.0
    if not 0.0 < length < math.inf:
        return 0.0
    for attempt in range(12):
        # The slope at a kink is taken from the near side.
        probe = length * (1 - 1e-12)
        slope = length * bending - gain + _probe(penalty, strength, at, groups, probe)
        if abs(slope) <= 0.1 * descent or (slope < 0.0 and length == limit):
            break
        if attempt == 11:
            length = low
            _probe(penalty, strength, at, groups, length * (1 - 1e-12))
            break
        secant = length - slope * (length - low) / (slope - low_slope)
        if slope < 0.0:
            low, low_slope = length, slope
        else:
            high, high_slope = length, slope
        if high == math.inf:
            length = min(secant if low < secant < 8 * low else 8 * low, limit)
        else:
            length = low + (high - low) * min(max(low_slope / (low_slope - high_slope), 0.1), 0.9)
    if length > 2 * safe:
        # The majoriser no longer vouches for so long a step, which might have crossed a hill.
        before = total_penalty(penalty, strength, at, groups, at.coef)
        after = total_penalty(penalty, strength, at, groups, work[TRIAL])
        if after + length * (length * bending / 2 - gain) > before * (1 + 1e-13):
            _probe(penalty, strength, at, groups, safe)
            return safe
    return length


@inner(inline="always")
def _list_free(
    loss: Quadratic, penalty: Penalty, at: Iterate, groups: np.ndarray
) -> tuple[int, int]:
    """List the non-zero coefficients in ``at.free``, those with a kink at zero first.

    Return how many there are, and how many have a kink. Their search starts with no direction.
    """
    count, kinked = 0, 0
    for g in groups:
        kink = penalty.q <= 1.0 or (at.sizes[g] == 1 and penalty.powers[g] <= 1.0)
        for j in range(at.first[g], at.first[g] + at.sizes[g]):
            at.work[DIRECTION, j] = 0.0
            if at.coef[j]:
                if loss.diagonal[j] < 0.0:
                    measure(loss, j, j + 1)
                at.work[RESIDUAL, j], at.free[count] = 0.0, j
                if kink and penalty.factors[g]:
                    at.free[count], at.free[kinked] = at.free[kinked], j
                    kinked += 1
                count += 1
    return count, kinked


@inner(inline="always")
def _store_residuals(loss: Quadratic, work: np.ndarray, free: np.ndarray, factored: bool) -> float:
    """Write the residuals to ``TRIAL``, over the diagonal unless ``factored``; return the worst."""
    worst = 0.0
    for j in free:
        residual = work[NEG_GRADIENT, j] - work[PENALTY_SLOPE, j]
        divisor = 1.0 if factored else loss.diagonal[j] + work[PENALTY_BEND, j]
        work[TRIAL, j] = residual / divisor
        worst = max(worst, abs(residual) / loss.norms[j])
    return worst


@inner(inline="always")
def _update_direction(work: np.ndarray, free: np.ndarray, previous: float) -> float:
    """Apply Polak and Ribière's rule, restarting if it would not descend.

    Return the residual's squared norm under the preconditioner, which is the next ``previous``.
    """
    size = overlap = along = 0.0
    for j in free:
        residual = work[NEG_GRADIENT, j] - work[PENALTY_SLOPE, j]
        size += work[TRIAL, j] * residual
        overlap += work[TRIAL, j] * work[RESIDUAL, j]
        along += work[DIRECTION, j] * residual
        work[RESIDUAL, j] = residual
    memory = max((size - overlap) / previous, 0.0)
    memory = memory if size + memory * along > 0.0 else 0.0
    for j in free:
        work[DIRECTION, j] = work[TRIAL, j] + memory * work[DIRECTION, j]
    return size


@inner(inline="always")
def _multiply_by_hessian(loss: Quadratic, at: Iterate, free: np.ndarray) -> None:
    """Write the Hessian times the direction to ``BENDING``, and the state's change to ``spare``."""
    for i in range(len(at.spare)):
        at.spare[i] = 0.0
    moves(loss, at.spare, free, at.work[DIRECTION])
    negative_gradients(loss, at.spare, free, at.work[BENDING])
    for j in free:
        at.work[BENDING, j] *= -1


@inner(inline="always")
def _first_kink(at: Iterate, kinked: int) -> tuple[float, int]:
    """Return the step at which a coefficient first reaches 0, and its place in ``free``."""
    limit, blocker = math.inf, 0
    for k in range(kinked):
        reach = -at.coef[at.free[k]] / at.work[DIRECTION, at.free[k]]
        if 0.0 < reach < limit:
            limit, blocker = reach, k
    return limit, blocker


def conjugate_gradients(
    loss: Quadratic,
    penalty: Penalty,
    strength: float,
    at: Iterate,
    groups: np.ndarray,
    tol: float,
    max_steps: int,
    factor: Factor,
    factored: bool,
) -> int:
    """Bring the non-zero coefficients within ``tol`` of stationary; return the steps taken.

    One that reaches a kink stays there. The preconditioner is ``factor``, brought up to date, if
    ``factored``, and otherwise the diagonal.
    """
    coef, work = at.coef, at.work
    count, kinked = _list_free(loss, penalty, at, groups)
    negative_gradients(loss, at.state, at.free[:count], work[NEG_GRADIENT])
    _probe(penalty, strength, at, groups, 0.0)
    if factored:
        for j in at.free[:count]:
            if not factor.held[j]:
                append(factor, loss, j, work[PENALTY_BEND, j], at.spare, work[BENDING])
    # A group that is heading for zero stalls the method, and only a sweep can remove it.
    for g in groups:
        if at.sizes[g] > 1:
            max_steps = min(max_steps, 20 + 4 * count)
    previous = math.inf
    for steps in range(max_steps):
        free = at.free[:count]
        if _store_residuals(loss, work, free, factored) <= tol:
            return steps
        if factored:
            precondition(factor, work[TRIAL])
        previous = _update_direction(work, free, previous)
        _multiply_by_hessian(loss, at, free)
        limit, blocker = _first_kink(at, kinked)
        length = _search(penalty, strength, at, groups, free, limit)
        if length == 0.0:
            return steps + 1
        for j in free:
            coef[j] += length * work[DIRECTION, j]
            work[NEG_GRADIENT, j] -= length * work[BENDING, j]
        for i in range(len(at.spare)):
            at.state[i] += length * at.spare[i]
        if length == limit:
            coef[free[blocker]] = work[DIRECTION, free[blocker]] = 0.0
            count, kinked, previous = count - 1, kinked - 1, math.inf
            free[blocker] = free[kinked]
            free[kinked] = free[count]
            if factored:
                drop_zeros(factor, coef)
    return max_steps
