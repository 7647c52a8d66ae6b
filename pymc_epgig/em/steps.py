"""Sweeps of block coordinate descent, which decide the zeros, and extrapolation between them."""

import math
from typing import NamedTuple

import numpy as np

from pymc_epgig._jit import inner
from pymc_epgig.em.penalty import SMALLEST, Penalty, cost
from pymc_epgig.em.quadratic import Quadratic, force, measure, move, move_predictor
from pymc_epgig.em.thresholding import (
    dual_order,
    group_threshold,
    log_threshold,
    norm,
    power_threshold,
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
def gradient_norm(loss: Quadratic, at: Iterate, g: int, size: int, q: float) -> float:
    """Store the forces on a group, and return the norm that its gate is compared with."""
    start = max(at.first[g], 0)
    for i in range(size):
        at.work[FORCE, start + i] = force(loss, at.state, start + i)
    if size == 1:
        at.scores[g] = abs(at.work[FORCE, start])
    else:
        at.scores[g] = norm(at.work[FORCE, start : start + size], dual_order(q))
    return at.scores[g]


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
    """Do the work of :func:`sweep` for one group."""
    coef, work, start = at.coef, at.work, max(at.first[g], 0)
    excess = gradient_norm(loss, at, g, size, penalty.q) - strength * penalty.gates[g]
    r = pull(penalty, g, size, strength, at, coef)
    distance = curvature = 0.0
    for i in range(size):
        j = start + i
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
        return 0.0, 0.0
    for i in range(size):
        if loss.diagonal[start + i] < 0.0:
            measure(loss, start + i)
        curvature = max(curvature, loss.diagonal[start + i])
    z, new = work[TRIAL, :size], work[BENDING, :size]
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
        for i in range(size):
            move(loss, at.state, start + i, new[i] - coef[start + i])
        # Only the columns of one class can be correlated.
        safe = size == 1 or at.spread[g] * loss.n_classes >= size
        for i in range(0 if safe else size):
            change = new[i] - coef[start + i]
            length += change * change
            bending += change * (work[FORCE, start + i] - force(loss, at.state, start + i))
        if safe or step * bending <= length:
            for i in range(size):
                agreement += (new[i] - work[LAST, start + i]) * (new[i] - coef[start + i])
                coef[start + i] = new[i]
            return distance, agreement * curvature
        # The step was too long for the correlation within the group, so it is taken back.
        at.spread[g] *= 1.1 * step * bending / length
        for i in range(size):
            move(loss, at.state, start + i, coef[start + i] - new[i])
    return 0.0, 0.0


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
    worst = agreement = 0.0
    for g in groups:
        # The constant size lets the compiler drop every loop over a group of one.
        if at.sizes[g] == 1:
            distance, product = _visit(loss, penalty, strength, at, g, 1, tol, least)
        else:
            distance, product = _visit(loss, penalty, strength, at, g, at.sizes[g], tol, least)
        worst, agreement = max(worst, distance), agreement + product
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
