"""Sweeps of block coordinate descent, which decide the zeros, and extrapolation between them."""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner, shared
from pymc_epgig.em.penalty.base import SMALLEST, Penalty, cost
from pymc_epgig.em.penalty.thresholding import (
    dual_order,
    group_threshold,
    log_threshold,
    norm,
    power_threshold,
)
from pymc_epgig.em.solver.iterate import (
    BENDING,
    DIRECTION,
    LAST,
    NEG_GRADIENT,
    PENALTY_BEND,
    PENALTY_SLOPE,
    RESIDUAL,
    TRIAL,
    Iterate,
)
from pymc_epgig.em.solver.log_steps import step_column, step_group
from pymc_epgig.em.solver.quadratic import (
    Quadratic,
    add_column,
    measure,
    move,
    move_and_read,
    moves,
    negative_gradients,
)


@inner(forceinline=True)
def store_penalty_slopes(
    penalty: Penalty, g: int, size: int, strength: float, at: Iterate, coef: np.ndarray
) -> float:
    """Store the penalty's gradient in a group, and its majoriser's curvature; return the norm."""
    start, q = max(at.first[g], 0), penalty.q
    if size == 1:
        r = abs(coef[start])
        slope = cost(penalty, g, strength, r)[1]
        at.work[PENALTY_SLOPE, start] = math.copysign(slope, coef[start])
        smooth = penalty.powers[g] > 1.0
        at.work[PENALTY_BEND, start] = (q - 1) * slope / r if smooth else penalty.ridges[g]
        return r
    # The classes of an unpenalized column are a group, whose ridge is on the Euclidean norm.
    q = q if penalty.factors[g] else 2.0
    r = norm(coef[start : start + size], q)
    if not r:
        # A group at zero has no gradient, and is judged by its KKT threshold.
        return r
    slope = cost(penalty, g, strength, r)[1]
    if q == 2.0:
        for i in range(size):
            at.work[PENALTY_SLOPE, start + i] = slope / r * coef[start + i]
            at.work[PENALTY_BEND, start + i] = slope / r
        return r
    for j in range(start, start + size):
        part = slope * (1.0 if q == 1.0 else (abs(coef[j]) / r) ** (q - 1))
        at.work[PENALTY_SLOPE, j] = math.copysign(part, coef[j])
        at.work[PENALTY_BEND, j] = max(q - 1, 0.0) * part / abs(coef[j])
    return r


@inner(forceinline=True)
def _propose(
    penalty: Penalty,
    tables: np.ndarray | None,
    g: int,
    size: int,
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
    if height == 0.0:
        for j in range(size):
            out[j] = z[j] / (1 + step * penalty.ridges[g])
        return
    width = penalty.unit or height
    # The default penalties have closed forms: ridge, and the logarithm.
    if tables is None:
        if power == 2.0:
            for j in range(size):
                out[j] = z[j] / (1 + step * height / width)
            return
        full = abs(z[0]) if size == 1 else norm(z, 2.0)
        shrunk = log_threshold(full, step * height, penalty.bend / width, r)
        for j in range(size):
            out[j] = z[j] * (shrunk / full) if shrunk else 0.0
        return
    # No majoriser leads out of a cusp, so the other minimum is approached from above.
    jumping = r == 0.0 and power < 1.0
    if jumping:
        r = norm(z, q)
    for _ in range(30):
        r = max(r, SMALLEST * width)
        # This is the E step, and the threshold below is the M step.
        weight = step * cost(penalty, g, strength, r)[1]
        if q > 1.0 and power <= 1.0:
            group_threshold(z, weight, q, out)
        else:
            weight *= 1.0 if q == 1.0 else r ** (1 - q)
            for j in range(size):
                out[j] = power_threshold(z[j], weight, q)
        if not jumping:
            return
        previous, r = r, norm(out, q)
        if r == 0.0 or r > 0.999 * previous:
            break
    gain = -step * cost(penalty, g, strength, r)[0]
    for j in range(size):
        gain += out[j] * (z[j] - out[j] / 2)
    for j in range(size):
        out[j] = out[j] if gain > 0.0 else 0.0


@inner(inline="always")
def gradient_norm(at: Iterate, g: int, size: int, q: float) -> float:
    """Return the norm of the stored gradient in a group, to compare with its KKT threshold."""
    start = max(at.first[g], 0)
    if size == 1:
        at.scores[g] = abs(at.work[NEG_GRADIENT, start])
    else:
        at.scores[g] = norm(at.work[NEG_GRADIENT, start : start + size], dual_order(q))
    return at.scores[g]


@inner
def list_columns(at: Iterate, groups: np.ndarray) -> int:
    """Put the columns of some groups at the front of ``at.free``, and return their number."""
    count = 0
    for g in groups:
        for j in range(at.first[g], at.first[g] + at.sizes[g]):
            at.free[count], count = j, count + 1
    return count


@inner(inline="always")
def _store_gaps(
    loss: Quadratic, penalty: Penalty, strength: float, at: Iterate, g: int, size: int, r: float
) -> tuple[float, float]:
    """Store how far each coefficient in a group of norm r is from its KKT condition.

    Return the largest gap, and the largest of those that they replace.
    """
    work, start = at.work, max(at.first[g], 0)
    excess = gradient_norm(at, g, size, penalty.q) - strength * penalty.thresholds[g]
    largest = previous = 0.0
    for i in range(size):
        j = start + i
        if at.coef[j]:
            gap = abs(work[NEG_GRADIENT, j] - work[PENALTY_SLOPE, j])
        elif not r:
            gap = excess
        elif penalty.q == 1.0:
            gap = abs(work[NEG_GRADIENT, j]) - abs(work[PENALTY_SLOPE, j])
        else:
            gap = abs(work[NEG_GRADIENT, j])
        previous = max(previous, work[RESIDUAL, j])
        work[RESIDUAL, j] = gap / loss.norms[j]
        largest = max(largest, work[RESIDUAL, j])
    return largest, previous


@inner(forceinline=True)
def _move_group(loss: Quadratic, at: Iterate, g: int, step: float, trusted: bool) -> bool:
    """Move the state along ``DIRECTION`` in a group, and tell whether the move stands.

    If ``step`` was too long for the correlation within the group, the move is taken back and the
    group's ``spread`` is raised.
    """
    work, listed = at.work, at.every[at.first[g] : at.first[g] + at.sizes[g]]
    moves(loss, at.state, listed, work[DIRECTION])
    # Only the columns of one class can be correlated, which bounds the spread.
    if trusted or at.spread[g] * loss.n_classes >= len(listed):
        return True
    after = work[PENALTY_SLOPE]
    negative_gradients(loss, at.state, listed, after)
    length = bending = 0.0
    for j in listed:
        length += work[DIRECTION, j] ** 2
        bending += work[DIRECTION, j] * (work[NEG_GRADIENT, j] - after[j])
    if step * bending <= length:
        return True
    at.spread[g] *= 1.1 * step * bending / length
    for j in listed:
        work[DIRECTION, j] *= -1
    moves(loss, at.state, listed, work[DIRECTION])
    return False


@inner(forceinline=True)
def _visit(
    loss: Quadratic,
    penalty: Penalty,
    strength: float,
    at: Iterate,
    g: int,
    size: int,
    tol: float,
    least: float,
) -> tuple[float, float]:
    """Take a proximal gradient step in a group whose gradient is stored, as :func:`sweep` says.

    The state is left to the caller if the group has one column.
    """
    coef, work, start = at.coef, at.work, max(at.first[g], 0)
    r = store_penalty_slopes(penalty, g, size, strength, at, coef)
    distance, previous = _store_gaps(loss, penalty, strength, at, g, size, r)
    ignored = least
    if not r:
        ignored = tol if penalty.powers[g] <= 1.0 else 0.0
    if distance <= ignored:
        return 0.0, 0.0

    curvature = 0.0
    for i in range(size):
        if loss.diagonal[start + i] < 0.0:
            measure(loss, start + i, start + size)
        curvature = max(curvature, loss.diagonal[start + i])
    if not curvature:
        return 0.0, 0.0

    # Steps that were too long would not have brought the group nearer to stationarity.
    trusted = distance < 0.95 * previous
    z, new = work[TRIAL, :size], work[BENDING, :size]
    while True:
        step = 1 / (curvature * at.spread[g])
        for i in range(size):
            z[i] = coef[start + i] + step * work[NEG_GRADIENT, start + i]
        _propose(penalty, penalty.tables, g, size, strength, r, step, z, new)
        # A zero that a cusp holds in place is stationary whatever its gradient.
        distance = 0.0
        for i in range(size):
            if new[i] != coef[start + i]:
                distance = max(distance, work[RESIDUAL, start + i])
        if distance <= ignored:
            return 0.0, 0.0
        if size == 1:
            break
        for i in range(size):
            work[DIRECTION, start + i] = new[i] - coef[start + i]
        if _move_group(loss, at, g, step, trusted):
            break

    agreement = 0.0
    for i in range(size):
        agreement += (new[i] - work[LAST, start + i]) * (new[i] - coef[start + i])
        coef[start + i] = new[i]
    return distance, agreement * curvature


@inner(forceinline=True)
def is_zero(coef: np.ndarray, start: int, size: int) -> bool:
    """Tell whether all of a group's coefficients are zero."""
    k = 0
    while k < size and not coef[start + k]:
        k += 1
    return k == size


def sweep(
    loss: Quadratic,
    penalty: Penalty,
    strength: float,
    at: Iterate,
    groups: np.ndarray,
    tol: float,
    least: float,
    brief: bool,
) -> tuple[float, float]:
    """Update each group that is over ``least`` from stationary, or over ``tol`` if it is on a kink.

    Return the largest such distance, and the product of these moves with the ones since ``LAST``.
    A ``brief`` sweep passes over the groups at zero that were within their KKT thresholds.
    """
    # The state has yet to get the step ``owed`` in the coefficient ``late``.
    worst = agreement = owed = 0.0
    late = 0
    for g in groups:
        j, size = max(at.first[g], 0), at.sizes[g]
        if brief and at.scores[g] < strength * penalty.thresholds[g] and is_zero(at.coef, j, size):
            continue
        # The constant size lets the compiler drop every loop over a group of one.
        if size == 1:
            # A column's step reaches the state as the next column is read.
            at.work[NEG_GRADIENT, j] = move_and_read(loss, at.state, late, owed, j)
            before = at.coef[j]
            taken, distance, product = step_column(loss, penalty, strength, at, g, least)
            if not taken:
                distance, product = _visit(loss, penalty, strength, at, g, 1, tol, least)
            late, owed = j, at.coef[j] - before
        else:
            if owed:
                move(loss, at.state, late, owed)
            owed = 0.0
            negative_gradients(loss, at.state, at.every[j : j + size], at.work[NEG_GRADIENT])
            taken, distance, product = step_group(loss, penalty, strength, at, g, least, brief)
            if not taken:
                distance, product = _visit(loss, penalty, strength, at, g, size, tol, least)
        worst, agreement = max(worst, distance), agreement + product
    if owed:
        move(loss, at.state, late, owed)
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
            # A Newton step that overflowed and was taken back leaves NaN in ``earlier``.
            new, earlier[j] = now + rate * (now - earlier[j]) if rate else now, now
            if new and (now == 0.0 or ((kinks or at.sizes[g] == 1) and new * now < 0.0)):
                if linear:
                    add_column(loss, image, j, -new)
                else:
                    move(loss, image, j, -new)
                new = 0.0
            at.coef[j] = new


@shared
def total_penalty(
    penalty: Penalty, strength: float, at: Iterate, groups: np.ndarray, coef: np.ndarray
) -> float:
    """Return the penalty of the listed groups."""
    total = 0.0
    for g in groups:
        start, size = at.first[g], at.sizes[g]
        q = penalty.q if penalty.factors[g] else 2.0
        r = abs(coef[start]) if size == 1 else norm(coef[start : start + size], q)
        if r:
            total += cost(penalty, g, strength, r)[0]
    return total


@inner
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """Fill a vector from one as long or longer. A slice assignment would need to allocate."""
    for i in range(len(target)):
        target[i] = source[i]
