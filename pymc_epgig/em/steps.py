"""The two moves of the solver, each of which lowers a penalised quadratic.

A sweep of block coordinate descent decides which coefficients are zero. Conjugate gradients then
settle the others, in far fewer passes than sweeps would take on correlated columns.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_epgig.em.penalty import SMALLEST, Penalty, inner, slope_at, value_at
from pymc_epgig.em.quadratic import Quadratic, force, move
from pymc_epgig.em.thresholding import (
    dual_order,
    group_threshold,
    log_threshold,
    norm,
    power_threshold,
)

#: The rows of ``Iterate.work``.
FORCE, PULL, STIFFNESS, TRIAL, DIRECTION, BENDING, RESIDUAL, SAVED, N_ROWS = range(9)


class Iterate(NamedTuple):
    """The solver's position and its scratch space.

    Attributes
    ----------
    first, sizes : ndarray of int
        Group g owns the loaded columns from ``first[g]`` to ``first[g] + sizes[g]``.
    coef : ndarray
    state, image : ndarray
        The state of the loss, and room for another.
    scores : ndarray
        The latest gradient norm of each group.
    spread : ndarray
        For each group, the curvature met within it over the largest along one of its columns.
    work : ndarray of shape (N_ROWS, columns)
    free : ndarray of int
        Room for a list of columns.
    """

    first: np.ndarray
    sizes: np.ndarray
    coef: np.ndarray
    state: np.ndarray
    image: np.ndarray
    scores: np.ndarray
    spread: np.ndarray
    work: np.ndarray
    free: np.ndarray


@inner(forceinline=True)
def _pull(penalty: Penalty, g: int, strength: float, at: Iterate, coef: np.ndarray) -> float:
    """Store the penalty's gradient in a group, and its majoriser's curvature; return the norm."""
    start, q = at.first[g], penalty.q
    if at.sizes[g] == 1:
        r = abs(coef[start])
        slope = slope_at(penalty, g, strength, r)
        at.work[PULL, start] = math.copysign(slope, coef[start])
        at.work[STIFFNESS, start] = (q - 1) * slope / r if penalty.powers[g] > 1.0 else 0.0
        return r
    r = norm(coef[start : start + at.sizes[g]], q)
    slope = slope_at(penalty, g, strength, r)
    for j in range(start, start + at.sizes[g]):
        share = abs(coef[j]) / r
        pull = slope * (share if q == 2.0 else 1.0 if q == 1.0 else share ** (q - 1))
        at.work[PULL, j] = math.copysign(pull, coef[j])
        at.work[STIFFNESS, j] = max(q - 1, 0.0) * pull / abs(coef[j])
    return r


@inner
def _propose(
    penalty: Penalty, g: int, strength: float, r: float, step: float, z: np.ndarray, out: np.ndarray
) -> None:
    """Lower ½‖b - z‖² + step P(b) from a b of norm r, by minimising a majoriser of P."""
    q, power, height = penalty.q, penalty.powers[g], strength * penalty.factors[g]
    width = (penalty.unit or height) or 1.0
    if penalty.bend:
        size = norm(z, 2.0)
        shrunk = log_threshold(size, step * height, penalty.bend / width, r) if height else size
        for j in range(len(z)):
            out[j] = z[j] * (shrunk / size) if shrunk else 0.0
        return
    # No majoriser leads out of a cusp, so the other minimum is approached from above.
    jumping = r == 0.0 and power < 1.0
    r = norm(z, q) if jumping else r
    for _ in range(30 if jumping else 1):
        r = max(r, SMALLEST * width)
        weight = step * slope_at(penalty, g, strength, r)
        if q > 1.0 and power <= 1.0:
            group_threshold(z, weight, q, out)
        else:
            weight *= 1.0 if q == 1.0 else r ** (1 - q)
            for j in range(len(z)):
                out[j] = power_threshold(z[j], weight, q)
        if not jumping:
            return
        previous, r = r, norm(out, q)
        if r == 0.0 or r > 0.999 * previous:
            break
    gain = -step * value_at(penalty, g, strength, r)
    for j in range(len(z)):
        gain += out[j] * (z[j] - out[j] / 2)
    for j in range(len(z)):
        out[j] = out[j] if gain > 0.0 else 0.0


@inner(forceinline=True)
def gradient_norm(loss: Quadratic, at: Iterate, g: int, q: float) -> float:
    """Store the forces on a group, and return the norm that its gate is compared with."""
    start, stop = at.first[g], at.first[g] + at.sizes[g]
    for j in range(start, stop):
        at.work[FORCE, j] = force(loss, at.state, j)
    if stop == start + 1:
        at.scores[g] = abs(at.work[FORCE, start])
    else:
        at.scores[g] = norm(at.work[FORCE, start:stop], dual_order(q))
    return at.scores[g]


@inner
def sweep(
    loss: Quadratic, penalty: Penalty, strength: float, at: Iterate, groups: np.ndarray, tol: float
) -> tuple[float, bool]:
    """Update each group that is over ``tol`` from stationary.

    Return the largest such distance, or 0 if nothing moved, and whether the zeros changed.
    """
    coef, work = at.coef, at.work
    worst, changed = 0.0, False
    for g in groups:
        start, stop = at.first[g], at.first[g] + at.sizes[g]
        excess = gradient_norm(loss, at, g, penalty.q) - strength * penalty.gates[g]
        r = _pull(penalty, g, strength, at, coef)
        distance = curvature = 0.0
        for j in range(start, stop):
            if coef[j]:
                gap = abs(work[FORCE, j] - work[PULL, j])
            elif r:
                gap = abs(work[FORCE, j]) - (abs(work[PULL, j]) if penalty.q == 1.0 else 0.0)
            else:
                gap = excess
            work[RESIDUAL, j] = gap / loss.norms[j]
            distance = max(distance, work[RESIDUAL, j])
            curvature = max(curvature, loss.diagonal[j])
        while distance > tol and curvature:
            step = 1 / (curvature * at.spread[g])
            z, new = work[TRIAL, start:stop], work[BENDING, start:stop]
            for j in range(start, stop):
                z[j - start] = coef[j] + step * work[FORCE, j]
            _propose(penalty, g, strength, r, step, z, new)
            # A zero that a cusp holds in place is stationary whatever the force on it.
            distance = 0.0
            for j in range(start, stop):
                if new[j - start] != coef[j]:
                    distance = max(distance, work[RESIDUAL, j])
            if distance <= tol:
                break
            for j in range(start, stop):
                move(loss, at.state, j, new[j - start] - coef[j])
            length = bending = 0.0
            for j in range(start, stop if stop > start + 1 else start):
                length += (new[j - start] - coef[j]) ** 2
                bending += (new[j - start] - coef[j]) * (work[FORCE, j] - force(loss, at.state, j))
            if step * bending <= length or at.spread[g] >= stop - start:
                for j in range(start, stop):
                    changed |= (coef[j] == 0.0) != (new[j - start] == 0.0)
                    coef[j] = new[j - start]
                worst = max(worst, distance)
                break
            # The step was too long for the correlation within the group, so it is taken back.
            at.spread[g] *= 1.1 * step * bending / length
            for j in range(start, stop):
                move(loss, at.state, j, coef[j] - new[j - start])
    return worst, changed


@inner
def total_penalty(
    penalty: Penalty, strength: float, at: Iterate, groups: np.ndarray, coef: np.ndarray
) -> float:
    """Return the penalty of the listed groups."""
    total = 0.0
    for g in groups:
        r = norm(coef[at.first[g] : at.first[g] + at.sizes[g]], penalty.q)
        total += value_at(penalty, g, strength, r)
    return total


@inner
def _probe(
    penalty: Penalty, strength: float, at: Iterate, groups: np.ndarray, length: float
) -> float:
    """Store the penalty's gradient some way along the direction; return its slope there."""
    work, slope = at.work, 0.0
    for g in groups:
        start, stop = at.first[g], at.first[g] + at.sizes[g]
        for j in range(start, stop):
            work[TRIAL, j] = at.coef[j] + length * work[DIRECTION, j]
        if stop > start + 1 or at.coef[start]:
            _pull(penalty, g, strength, at, work[TRIAL])
            for j in range(start, stop):
                slope += work[PULL, j] * work[DIRECTION, j] if work[TRIAL, j] else 0.0
    return slope


@inner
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
    push = descent = bending = stiffness = 0.0
    for j in free:
        push += work[DIRECTION, j] * work[FORCE, j]
        descent += work[DIRECTION, j] * (work[FORCE, j] - work[PULL, j])
        bending += work[DIRECTION, j] * work[BENDING, j]
        stiffness += work[DIRECTION, j] ** 2 * work[STIFFNESS, j]
    safe = descent / (max(bending, 0.0) + stiffness)
    length = min(safe, limit)
    low, low_slope, high, high_slope = 0.0, -descent, math.inf, 0.0
    if not 0.0 < length < math.inf:
        return 0.0
    for attempt in range(12):
        # The slope at a kink is taken from the near side.
        probe = length * (1 - 1e-12)
        slope = length * bending - push + _probe(penalty, strength, at, groups, probe)
        if abs(slope) <= 1e-3 * (1 + attempt) ** 2 * descent or (slope < 0.0 and length == limit):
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
        if after + length * (length * bending / 2 - push) > before * (1 + 1e-13):
            _probe(penalty, strength, at, groups, safe)
            return safe
    return length


@inner
def conjugate_gradients(
    loss: Quadratic,
    penalty: Penalty,
    strength: float,
    at: Iterate,
    groups: np.ndarray,
    tol: float,
    max_steps: int,
    guided: bool,
) -> int:
    """Bring the non-zero coefficients within ``tol`` of stationary; return the steps taken.

    One that reaches a kink stays there. If ``guided``, the stored direction is tried first.
    """
    coef, work = at.coef, at.work
    count = kinked = 0
    for g in groups:
        kink = penalty.q <= 1.0 or (at.sizes[g] == 1 and penalty.powers[g] <= 1.0)
        for j in range(at.first[g], at.first[g] + at.sizes[g]):
            if not (guided and coef[j]):
                work[DIRECTION, j] = 0.0
            if coef[j]:
                work[FORCE, j], work[RESIDUAL, j] = force(loss, at.state, j), 0.0
                at.free[count] = j
                if kink and penalty.factors[g]:
                    at.free[count], at.free[kinked] = at.free[kinked], j
                    kinked += 1
                count += 1
    _probe(penalty, strength, at, groups, 0.0)
    previous = math.inf
    for steps in range(max_steps):
        free = at.free[:count]
        worst = size = overlap = along = 0.0
        for j in free:
            residual = work[FORCE, j] - work[PULL, j]
            work[TRIAL, j] = residual / (loss.diagonal[j] + work[STIFFNESS, j])
            worst = max(worst, abs(residual) / loss.norms[j])
            size += work[TRIAL, j] * residual
            overlap += work[TRIAL, j] * work[RESIDUAL, j]
            along += work[DIRECTION, j] * residual
            work[RESIDUAL, j] = residual
        if worst <= tol:
            return steps
        memory = max((size - overlap) / previous, 0.0)
        if guided and steps == 0 and along > 0.0:
            size = math.inf
        else:
            memory = memory if size + memory * along > 0.0 else 0.0
            for j in free:
                work[DIRECTION, j] = work[TRIAL, j] + memory * work[DIRECTION, j]
        previous = size

        for i in range(len(at.image)):
            at.image[i] = 0.0
        for j in free:
            move(loss, at.image, j, work[DIRECTION, j])
        for j in free:
            work[BENDING, j] = -force(loss, at.image, j)
        limit, blocker = math.inf, 0
        for k in range(kinked):
            reach = -coef[free[k]] / work[DIRECTION, free[k]]
            if 0.0 < reach < limit:
                limit, blocker = reach, k
        length = _search(penalty, strength, at, groups, free, limit)
        if length == 0.0:
            return steps + 1
        for j in free:
            coef[j] += length * work[DIRECTION, j]
            work[FORCE, j] -= length * work[BENDING, j]
        for i in range(len(at.image)):
            at.state[i] += length * at.image[i]
        if length == limit:
            coef[free[blocker]] = work[DIRECTION, free[blocker]] = 0.0
            count, kinked, previous = count - 1, kinked - 1, math.inf
            free[blocker] = free[kinked]
            free[kinked] = free[count]
    return max_steps
