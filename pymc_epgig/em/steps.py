"""The moves of the solver on a penalised quadratic.

Sweeps of block coordinate descent decide which coefficients are zero, and extrapolation between
them speeds them up. Where columns are so correlated that this stalls, conjugate gradients settle
the non-zero coefficients.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_epgig._jit import inner
from pymc_epgig.em.penalty import SMALLEST, Penalty, cost
from pymc_epgig.em.quadratic import Quadratic, add_column, force, measure, move
from pymc_epgig.em.thresholding import (
    dual_order,
    group_threshold,
    log_threshold,
    norm,
    power_threshold,
)

#: The rows of ``Iterate.work``.
FORCE, PULL, STIFFNESS, TRIAL, DIRECTION, BENDING, RESIDUAL, SAVED, LAST, PAST, N_ROWS = range(11)


class Iterate(NamedTuple):
    """The solver's position and its scratch space.

    Attributes
    ----------
    first, sizes : ndarray of int
        Group g owns the loaded columns from ``first[g]`` to ``first[g] + sizes[g]``.
    coef : ndarray
    state, spare : ndarray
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
    spare: np.ndarray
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
        slope = cost(penalty, g, strength, r)[1]
        at.work[PULL, start] = math.copysign(slope, coef[start])
        at.work[STIFFNESS, start] = (q - 1) * slope / r if penalty.powers[g] > 1.0 else 0.0
        return r
    r = norm(coef[start : start + at.sizes[g]], q)
    slope = cost(penalty, g, strength, r)[1]
    for j in range(start, start + at.sizes[g]):
        share = abs(coef[j]) / r
        pull = slope * (share if q == 2.0 else 1.0 if q == 1.0 else share ** (q - 1))
        at.work[PULL, j] = math.copysign(pull, coef[j])
        at.work[STIFFNESS, j] = max(q - 1, 0.0) * pull / abs(coef[j])
    return r


@inner
def _propose(
    penalty: Penalty,
    tables: np.ndarray | None,
    g: int,
    strength: float,
    r: float,
    step: float,
    z: np.ndarray,
    out: np.ndarray,
) -> None:
    """Lower ½‖b - z‖² + step P(b) from a b of norm r, by minimising a majoriser of P.

    ``tables`` is that of the penalty. As an argument it lets numba drop the unused branch.
    """
    q, power, height = penalty.q, penalty.powers[g], strength * penalty.factors[g]
    width = (penalty.unit or height) or 1.0
    if tables is None:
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
        weight = step * cost(penalty, g, strength, r)[1]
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
    gain = -step * cost(penalty, g, strength, r)[0]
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
    loss: Quadratic,
    penalty: Penalty,
    strength: float,
    at: Iterate,
    groups: np.ndarray,
    tol: float,
    least: float,
) -> tuple[float, float]:
    """Update each group that is over ``least`` from stationary, or over ``tol`` if it is on a kink.

    Return the largest such distance, and the product of these moves with the ones since ``LAST``.
    """
    coef, work = at.coef, at.work
    worst = agreement = 0.0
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
        ignored = least if r else tol if penalty.powers[g] <= 1.0 else 0.0
        if distance <= ignored:
            continue
        for j in range(start, stop):
            if loss.diagonal[j] < 0.0:
                measure(loss, j)
            curvature = max(curvature, loss.diagonal[j])
        while curvature:
            step = 1 / (curvature * at.spread[g])
            z, new = work[TRIAL, start:stop], work[BENDING, start:stop]
            for j in range(start, stop):
                z[j - start] = coef[j] + step * work[FORCE, j]
            _propose(penalty, penalty.tables, g, strength, r, step, z, new)
            # A zero that a cusp holds in place is stationary whatever the force on it.
            distance = 0.0
            for j in range(start, stop):
                if new[j - start] != coef[j]:
                    distance = max(distance, work[RESIDUAL, j])
            if distance <= ignored:
                break
            for j in range(start, stop):
                move(loss, at.state, j, new[j - start] - coef[j])
            length = bending = 0.0
            for j in range(start, stop if stop > start + 1 else start):
                length += (new[j - start] - coef[j]) ** 2
                bending += (new[j - start] - coef[j]) * (work[FORCE, j] - force(loss, at.state, j))
            if step * bending <= length or at.spread[g] >= stop - start:
                for j in range(start, stop):
                    agreement += (
                        (new[j - start] - work[LAST, j]) * (new[j - start] - coef[j]) * curvature
                    )
                    coef[j] = new[j - start]
                worst = max(worst, distance)
                break
            # The step was too long for the correlation within the group, so it is taken back.
            at.spread[g] *= 1.1 * step * bending / length
            for j in range(start, stop):
                move(loss, at.state, j, coef[j] - new[j - start])
    return worst, agreement


@inner
def extrapolate(
    loss: Quadratic,
    at: Iterate,
    groups: np.ndarray,
    earlier: np.ndarray,
    image: np.ndarray,
    earlier_image: np.ndarray,
    rate: float,
    kinks: bool,
    linear: bool,
) -> None:
    """Go on past the iterate by ``rate`` times the move from ``earlier``, which it then replaces.

    ``image`` follows: it is the state or, if ``linear``, the linear predictor. Zeros stay, and if
    there are ``kinks`` a coefficient stops at zero.
    """
    for i in range(len(image)):
        now = image[i]
        image[i], earlier_image[i] = now + rate * (now - earlier_image[i]) if rate else now, now
    for g in groups:
        for j in range(at.first[g], at.first[g] + at.sizes[g]):
            now = at.coef[j]
            new, earlier[j] = now + rate * (now - earlier[j]), now
            if new and (now == 0.0 or ((kinks or at.sizes[g] == 1) and new * now < 0.0)):
                if linear:
                    add_column(loss, image, j, -new)
                else:
                    move(loss, image, j, -new)
                new = 0.0
            at.coef[j] = new


@inner
def total_penalty(
    penalty: Penalty, strength: float, at: Iterate, groups: np.ndarray, coef: np.ndarray
) -> float:
    """Return the penalty of the listed groups."""
    total = 0.0
    for g in groups:
        r = norm(coef[at.first[g] : at.first[g] + at.sizes[g]], penalty.q)
        total += cost(penalty, g, strength, r)[0]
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
) -> int:
    """Bring the non-zero coefficients within ``tol`` of stationary; return the steps taken.

    One that reaches a kink stays there.
    """
    coef, work = at.coef, at.work
    count = kinked = blocks = 0
    for g in groups:
        blocks += at.sizes[g] > 1
        kink = penalty.q <= 1.0 or (at.sizes[g] == 1 and penalty.powers[g] <= 1.0)
        for j in range(at.first[g], at.first[g] + at.sizes[g]):
            work[DIRECTION, j] = 0.0
            if coef[j]:
                if loss.diagonal[j] < 0.0:
                    measure(loss, j)
                work[FORCE, j], work[RESIDUAL, j] = force(loss, at.state, j), 0.0
                at.free[count] = j
                if kink and penalty.factors[g]:
                    at.free[count], at.free[kinked] = at.free[kinked], j
                    kinked += 1
                count += 1
    _probe(penalty, strength, at, groups, 0.0)
    # A group that is heading for zero stalls the method, and only a sweep can remove it.
    previous, max_steps = math.inf, min(max_steps, 20 + 4 * count) if blocks else max_steps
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
        memory = memory if size + memory * along > 0.0 else 0.0
        for j in free:
            work[DIRECTION, j] = work[TRIAL, j] + memory * work[DIRECTION, j]
        previous = size

        for i in range(len(at.spare)):
            at.spare[i] = 0.0
        for j in free:
            move(loss, at.spare, j, work[DIRECTION, j])
        for j in free:
            work[BENDING, j] = -force(loss, at.spare, j)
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
        for i in range(len(at.spare)):
            at.state[i] += length * at.spare[i]
        if length == limit:
            coef[free[blocker]] = work[DIRECTION, free[blocker]] = 0.0
            count, kinked, previous = count - 1, kinked - 1, math.inf
            free[blocker] = free[kinked]
            free[kinked] = free[count]
    return max_steps
