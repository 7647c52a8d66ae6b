"""Sweeps of block coordinate descent, which decide the zeros, and extrapolation between them."""

import math
from typing import NamedTuple

import numpy as np

from pymc_epgig._runtime.jit import inner
from pymc_epgig.em.penalty.base import SMALLEST, Penalty, cost
from pymc_epgig.em.penalty.thresholding import (
    dual_order,
    group_threshold,
    log_threshold,
    norm,
    power_threshold,
)
from pymc_epgig.em.solver.quadratic import (
    Quadratic,
    force_after,
    forces,
    measure,
    move,
    move_predictor,
    moves,
)

#: The rows of ``Iterate.work``.
N_ROWS = 11
FORCE, PULL, STIFFNESS, TRIAL, DIRECTION, BENDING, RESIDUAL, SAVED, LAST, PAST, PLAIN = range(
    N_ROWS
)


class Iterate(NamedTuple):
    """The solver's position and its scratch space.

    Attributes
    ----------
    first, sizes : ndarray of int
        Group g owns the coefficients from ``first[g]`` to ``first[g] + sizes[g]``.
    coef : ndarray
    state, spare : ndarray
        The state of the loss, and room for another.
    scores : ndarray
        The latest gradient norm of each group.
    spread : ndarray
        For each group, the curvature met within it over the largest along one of its columns.
    work : ndarray of shape (N_ROWS, columns)
    free, every : ndarray of int
        Room for a list of columns, and the list of them all.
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
    every: np.ndarray


@inner(forceinline=True)
def pull(
    penalty: Penalty, g: int, size: int, strength: float, at: Iterate, coef: np.ndarray
) -> float:
    """Store the penalty's gradient in a group, and its majoriser's curvature; return the norm."""
    start, q = max(at.first[g], 0), penalty.q
    if size == 1:
        r = abs(coef[start])
        slope = cost(penalty, g, strength, r)[1]
        at.work[PULL, start] = math.copysign(slope, coef[start])
        smooth = penalty.powers[g] > 1.0
        at.work[STIFFNESS, start] = (q - 1) * slope / r if smooth else penalty.ridges[g]
        return r
    # The classes of an unpenalized column are a group, whose ridge is on the Euclidean norm.
    q = q if penalty.factors[g] else 2.0
    r = norm(coef[start : start + size], q)
    slope = cost(penalty, g, strength, r)[1]
    for j in range(start, start + size):
        share = abs(coef[j]) / r
        part = slope * (share if q == 2.0 else 1.0 if q == 1.0 else share ** (q - 1))
        at.work[PULL, j] = math.copysign(part, coef[j])
        at.work[STIFFNESS, j] = max(q - 1, 0.0) * part / abs(coef[j])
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
    r = norm(z, q) if jumping else r
    for _ in range(30 if jumping else 1):
        r = max(r, SMALLEST * width)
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


@inner(forceinline=True)
def gradient_norm(at: Iterate, g: int, size: int, q: float) -> float:
    """Return the norm of the stored forces on a group, which its gate is compared with."""
    start = max(at.first[g], 0)
    if size == 1:
        at.scores[g] = abs(at.work[FORCE, start])
    else:
        at.scores[g] = norm(at.work[FORCE, start : start + size], dual_order(q))
    return at.scores[g]


@inner
def list_columns(at: Iterate, groups: np.ndarray) -> int:
    """Put the columns of some groups at the front of ``at.free``, and return their number."""
    count = 0
    for g in groups:
        for j in range(at.first[g], at.first[g] + at.sizes[g]):
            at.free[count], count = j, count + 1
    return count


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
    """Do the work of :func:`sweep` for a group whose forces are stored.

    The state is left to the caller if the group has one column.
    """
    coef, work, start = at.coef, at.work, max(at.first[g], 0)
    excess = gradient_norm(at, g, size, penalty.q) - strength * penalty.gates[g]
    r = pull(penalty, g, size, strength, at, coef)
    distance = previous = curvature = 0.0
    for i in range(size):
        j = start + i
        if coef[j]:
            gap = abs(work[FORCE, j] - work[PULL, j])
        elif r:
            gap = abs(work[FORCE, j]) - (abs(work[PULL, j]) if penalty.q == 1.0 else 0.0)
        else:
            gap = excess
        previous = max(previous, work[RESIDUAL, j])
        work[RESIDUAL, j] = gap / loss.norms[j]
        distance = max(distance, work[RESIDUAL, j])
    ignored = least if r else tol if penalty.powers[g] <= 1.0 else 0.0
    if distance <= ignored:
        return 0.0, 0.0
    for i in range(size):
        if loss.diagonal[start + i] < 0.0:
            measure(loss, start + i)
        curvature = max(curvature, loss.diagonal[start + i])
    z, new, listed = work[TRIAL, :size], work[BENDING, :size], at.every[start : start + size]
    # Only the columns of one class can be correlated. Steps that are too long for that would not
    # bring the group nearer to stationarity.
    trusted = size == 1 or distance < 0.95 * previous
    while curvature:
        step = 1 / (curvature * at.spread[g])
        for i in range(size):
            z[i] = coef[start + i] + step * work[FORCE, start + i]
        _propose(penalty, penalty.tables, g, size, strength, r, step, z, new)
        # A zero that a cusp holds in place is stationary whatever the force on it.
        distance = length = bending = agreement = 0.0
        for i in range(size):
            if new[i] != coef[start + i]:
                distance = max(distance, work[RESIDUAL, start + i])
        if distance <= ignored:
            break
        if size > 1:
            for i in range(size):
                work[DIRECTION, start + i] = new[i] - coef[start + i]
            moves(loss, at.state, listed, work[DIRECTION])
        safe = trusted or at.spread[g] * loss.n_classes >= size
        if not safe:
            forces(loss, at.state, listed, work[PULL])
            for j in listed:
                length += work[DIRECTION, j] ** 2
                bending += work[DIRECTION, j] * (work[FORCE, j] - work[PULL, j])
        if safe or step * bending <= length:
            for i in range(size):
                agreement += (new[i] - work[LAST, start + i]) * (new[i] - coef[start + i])
                coef[start + i] = new[i]
            return distance, agreement * curvature
        # The step was too long for the correlation within the group, so it is taken back.
        at.spread[g] *= 1.1 * step * bending / length
        for j in listed:
            work[DIRECTION, j] *= -1
        moves(loss, at.state, listed, work[DIRECTION])
    return 0.0, 0.0


@inner(forceinline=True)
def is_zero(coef: np.ndarray, start: int, size: int) -> bool:
    """Tell whether all of a group's coefficients are zero."""
    k = 0
    while k < size and not coef[start + k]:
        k += 1
    return k == size


@inner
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
    A ``brief`` sweep passes over the groups at zero whose gradients were within their gates.
    """
    worst = agreement = owed = 0.0
    late = 0
    for g in groups:
        j, size = max(at.first[g], 0), at.sizes[g]
        if brief and at.scores[g] < strength * penalty.gates[g] and is_zero(at.coef, j, size):
            continue
        # The constant size lets the compiler drop every loop over a group of one.
        if size == 1:
            # A column's step reaches the state as the next column is read.
            at.work[FORCE, j], before = force_after(loss, at.state, late, owed, j), at.coef[j]
            distance, product = _visit(loss, penalty, strength, at, g, 1, tol, least)
            late, owed = j, at.coef[j] - before
        else:
            if owed:
                move(loss, at.state, late, owed)
            owed = 0.0
            forces(loss, at.state, at.every[j : j + size], at.work[FORCE])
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
                    move_predictor(loss, image, j, -new)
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
        r = norm(
            coef[at.first[g] : at.first[g] + at.sizes[g]], penalty.q if penalty.factors[g] else 2.0
        )
        total += cost(penalty, g, strength, r)[0]
    return total
