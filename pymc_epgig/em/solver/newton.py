"""Damped Newton steps, for a loss that is not quadratic.

A step expands the loss about the linear predictor, minimises that quadratic with the penalty, and
keeps the result if the true objective fell. If not, the next expansion gets more curvature.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from pymc_epgig._runtime.jit import inner, vectorized
from pymc_epgig.em.penalty.base import Penalty
from pymc_epgig.em.solver.active import minimize
from pymc_epgig.em.solver.differences import difference_columns, difference_rows
from pymc_epgig.em.solver.iterate import PLAIN, SAVED, TRIAL, Iterate
from pymc_epgig.em.solver.methods import Methods
from pymc_epgig.em.solver.quadratic import Quadratic, add_column
from pymc_epgig.em.solver.steps import copy, extrapolate, list_columns, total_penalty
from pymc_epgig.families import Response
from pymc_epgig.families.kernels import Kernels, derivatives, refit

#: The least curvature of an observation. Separated classes have very little, and
#: Newton's steps crawl if this is more.
_FLAT = 1e-20
#: The most passes on one expansion of the loss. A singular one has to be damped instead.
_PASSES = 1000
#: A step that fails raises the least curvature to this or more. It is also the least for each unit
#: of a row's slope, since the predictor is recovered from their ratio.
_DAMPING = 1e-3
#: The most refits of a family's parameters at one strength. A group that enters can change them
#: so that it leaves again.
_REFITS = 200
#: A problem that takes more inexact steps than this at one strength is worth more costly ones.
_SLOW = 4
#: The columns that are differenced in one pass over the rows.
_TOGETHER = 8

#: What one step leaves for the next.
_STATUS = np.dtype(
    [
        ("value", float),  # The loss at the linear predictor.
        ("dispersion", float),  # The family's, by which the loss is multiplied.
        ("floor", float),  # The least curvature of a row, which damps the step.
        ("refits", int),  # Those that are left at this strength.
        ("streak", int),  # The accelerated steps since the last one that failed.
        ("stale", bool),  # Whether the expansion must be made again.
        ("differenced", bool),  # Whether the steps are taken in differenced columns.
    ],
    align=True,
)


class Likelihood(NamedTuple):
    """What the loss needs besides the columns.

    The loss is the mean negative log likelihood, times the dispersion that ``refit`` returns. With
    a noise scale it is thus in the units of half a squared error, whatever that scale.

    Attributes
    ----------
    ordered, efron, most_curvature :
        Those of the family.
    inexact : bool
        Whether the rows' curvatures leave out how rows, classes or cutpoints act on each other.
    fit_intercept : bool
    unit : float
        That of y.
    kernels : Kernels
    response : Response
        With one trial in each row, and weights that sum to 1.
    parameters : ndarray
        Those of the family, which are kept at their maximum likelihood as the fit moves.
    work : ndarray
        The workspace of ``refit``.
    pseudo_precision : float
        If it is not 0, the last row has no weight, and its predictor a normal prior about 0.
    """

    ordered: bool
    efron: bool
    most_curvature: float
    inexact: bool
    fit_intercept: bool
    unit: float
    kernels: Kernels
    response: Response
    parameters: np.ndarray
    work: np.ndarray
    pseudo_precision: float = 0.0


class Newton(NamedTuple):
    """The likelihood, and the workspace of Newton's method.

    Attributes
    ----------
    model : Likelihood
    status : record
        With the fields of ``_STATUS``, which kernels can change.
    linear, trial : ndarray
        The linear predictor, followed by the intercepts; and the one that a step proposes.
    origin : ndarray
        The state of the expansion at ``linear``.
    plain, last_step : ndarray
        The last trial before its acceleration, and the step to it.
    differenced : Quadratic
        The rows' own curvatures are far too great once a fit nearly orders survival times. Slow
        steps then go on in these columns, where the curvature is exact.
    can_difference : bool
        Whether those columns exist. If not, that field only keeps its type.
    """

    model: Likelihood
    status: Any
    linear: np.ndarray
    trial: np.ndarray
    origin: np.ndarray
    plain: np.ndarray
    last_step: np.ndarray
    differenced: Quadratic
    can_difference: bool

    @classmethod
    def start(
        cls, model: Likelihood, loss: Quadratic, intercept: Any, differenced: Quadratic | None
    ) -> Self:
        """Return the workspace, with the predictor of the intercepts alone."""
        status = np.zeros(1, (np.record, _STATUS))[0]
        status.dispersion, status.floor, status.stale = 1.0, _FLAT, True
        linear = np.append(np.repeat(intercept, loss.n_rows), intercept)
        trial, origin, plain, last_step = np.zeros((4, len(linear)))
        vectors = linear, trial, origin, plain, last_step
        return cls(model, status, *vectors, differenced or loss, differenced is not None)


@inner(inline="always")
def begin_strength(newton: Newton, moved: bool) -> None:
    """Prepare for the steps at another strength, whose start may have ``moved``."""
    status = newton.status
    status.stale |= moved
    status.refits = _REFITS if len(newton.model.parameters) else 0
    status.streak = 0


@inner
def newton_step(
    newton: Newton,
    loss: Quadratic,
    penalty: Penalty,
    strength: float,
    at: Iterate,
    groups: np.ndarray,
    tol: float,
    max_steps: int,
    methods: Methods,
) -> tuple[int, bool]:
    """Try a step in some groups. Return its passes, and whether they were stationary already."""
    model, status = newton.model, newton.status
    _expand(newton, loss, at)
    if newton.can_difference and status.streak >= _SLOW:
        status.differenced = True
    if status.differenced:
        _difference(newton, loss, at, groups)

    quadratic = newton.differenced if status.differenced else loss
    # An inexact expansion is not worth solving closely.
    accelerated = model.inexact and not status.differenced
    reduction, allowed = 0.3 if accelerated else 0.1, min(max_steps, _PASSES)
    taken, distance = minimize(
        quadratic, penalty, strength, at, groups, tol, reduction, allowed, methods
    )
    moved = taken > 1 or distance != 0.0
    if model.fit_intercept:
        for slope in at.state[-loss.n_classes :]:
            moved |= abs(slope) > tol
    if status.differenced:
        copy(newton.origin, at.state)

    if moved:
        _propose(newton, loss, penalty, at)
        accept_or_damp(newton, loss, penalty, strength, at, groups, accelerated)
    else:
        status.streak = 0
    return taken, not moved


@inner
def _expand(newton: Newton, loss: Quadratic, at: Iterate) -> None:
    """Bring the family's parameters and the expansion up to date, and save the step's start."""
    model, status, linear = newton.model, newton.status, newton.linear
    if status.stale:
        if status.refits:
            status.dispersion = _refit(model, linear)
            if not model.ordered:
                status.refits -= 1
        status.value = _linearize(model, loss, linear, status.dispersion, status.floor, at.state)
        status.stale = False
    copy(at.coef, at.work[SAVED])
    copy(at.state, newton.origin)
    for j in range(len(at.coef)):
        loss.diagonal[j] = -1.0


@inner
def _difference(newton: Newton, loss: Quadratic, at: Iterate, groups: np.ndarray) -> None:
    """Rewrite the expansion, and the columns of some groups, in ``newton.differenced``."""
    response, target, n = newton.model.response, newton.differenced, loss.n_rows
    # These steps are not accelerated, so that vector is free.
    shares, floor = newton.plain, newton.status.floor
    efron, linear = newton.model.efron, newton.linear
    difference_rows(response, efron, linear, floor, loss.weights, at.state, target.weights, shares)
    values, count = target.columns.values, list_columns(at, groups)
    for start in range(0, count, _TOGETHER):
        listed = at.free[start : min(start + _TOGETHER, count)]
        for j in listed:
            column = values[j * n :]
            for i in range(n):
                column[i] = 0.0
            add_column(loss, column, j, 1.0)
        difference_columns(response, shares, values, listed, at.work[TRIAL])


@inner
def _propose(newton: Newton, loss: Quadratic, penalty: Penalty, at: Iterate) -> None:
    """Write the linear predictor of the new coefficients to ``newton.trial``."""
    coef, saved, classes = at.coef, at.work[SAVED], loss.n_classes
    if newton.status.differenced:
        copy(newton.linear, newton.trial)
        for j in range(len(coef)):
            if coef[j] != saved[j]:
                add_column(loss, newton.trial, j, coef[j] - saved[j])
    else:
        _step_predictor(loss, at.state, newton.origin, newton.linear, newton.trial)
    # Centred classes have the same odds, and a smaller Euclidean norm.
    if classes > 1 and penalty.q == 2.0:
        for j in range(0, len(coef), classes):
            _center(coef, j, 1, classes)


@inner
def accept_or_damp(
    newton: Newton,
    loss: Quadratic,
    penalty: Penalty,
    strength: float,
    at: Iterate,
    groups: np.ndarray,
    accelerated: bool,
) -> None:
    """Keep the trial if it lowers the objective. Otherwise go back, and raise the damping."""
    model, status, trial, plain = newton.model, newton.status, newton.trial, newton.plain
    before = status.value + total_penalty(penalty, strength, at, groups, at.work[SAVED])
    bound = before + 1e-12 * (model.unit**2 + abs(before))
    rate, kinks = 0.0, penalty.q <= 1.0
    if accelerated:
        rate, status.streak = _acceleration(
            loss, newton.linear, trial, plain, newton.last_step, status.streak
        )
        extrapolate(loss, at, groups, at.work[PLAIN], trial, plain, rate, kinks, True)
    better = _objective(newton, loss, penalty, strength, at, groups) <= bound
    if rate and not better:
        # The accelerated step went too far, so the plain one is tried.
        status.streak = min(status.streak, 2 * _SLOW)
        copy(plain, trial)
        for g in groups:
            for j in range(at.first[g], at.first[g] + at.sizes[g]):
                at.coef[j] = at.work[PLAIN, j]
        better = _objective(newton, loss, penalty, strength, at, groups) <= bound

    # At the family's most curvature the expansion is a majoriser, so the damping ends there.
    if better or status.floor == model.most_curvature:
        copy(trial, newton.linear)
        status.floor = max(status.floor / 4, _FLAT)
        status.stale = status.refits > 0 and not model.ordered
    else:
        copy(at.work[SAVED], at.coef)
        status.floor = min(max(16 * status.floor, _DAMPING), model.most_curvature)
        status.stale, status.streak = True, 0


@inner(inline="always")
def _objective(
    newton: Newton,
    loss: Quadratic,
    penalty: Penalty,
    strength: float,
    at: Iterate,
    groups: np.ndarray,
) -> float:
    """Return the objective at the trial, and store the expansion there for the next step."""
    model, status, trial = newton.model, newton.status, newton.trial
    # Cutpoints spread as the coefficients grow, so a step is judged with its own.
    if model.ordered:
        _refit(model, trial)
    status.value = _linearize(model, loss, trial, status.dispersion, status.floor, at.state)
    return status.value + total_penalty(penalty, strength, at, groups, at.coef)


@inner(inline="always")
def _refit(model: Likelihood, linear: np.ndarray) -> float:
    return refit(model.kernels, model.response, model.parameters, linear, model.unit, model.work)


@vectorized(forceinline=False)
def _linearize(
    model: Likelihood,
    loss: Quadratic,
    linear: np.ndarray,
    dispersion: float,
    floor: float,
    state: np.ndarray,
) -> float:
    """Return the loss, and store its expansion with a curvature of at least ``floor``."""
    response, classes, n = model.response, loss.n_classes, loss.n_rows
    # A family's kernel may take the number of rows from these, so their sums are cut off.
    slopes, weights = state[: classes * n], loss.weights[: classes * n]
    value = derivatives(model.kernels, response, model.parameters, linear, slopes, weights)
    if model.pseudo_precision:
        for i in range(n - 1, classes * n, n):
            slopes[i], weights[i] = -model.pseudo_precision * linear[i], model.pseudo_precision
            value += slopes[i] * linear[i] / 2
    shares, damping = response.weights, _DAMPING / model.unit
    # Two classes that move apart meet up to twice the curvature that each does alone.
    stiffness = dispersion
    if classes > 1:
        stiffness *= 2.0 if classes == 2 else 1.5
    for c in range(classes):
        slopes, weights, total, mass = state[c * n :], loss.weights[c * n :], 0.0, 0.0
        for i in range(len(shares)):
            slopes[i] = slope = dispersion * slopes[i]
            weights[i] = weight = max(
                stiffness * weights[i], floor * shares[i] + damping * abs(slope)
            )
            total += slope
            mass += weight
        state[c - classes] = total
        loss.weights[c - classes] = 1 / mass if model.fit_intercept else 0.0
    return -dispersion * value


@inner
def _step_predictor(
    loss: Quadratic, state: np.ndarray, origin: np.ndarray, linear: np.ndarray, trial: np.ndarray
) -> None:
    """Write the predictor at which an expansion, made at ``linear``, has gone to ``state``."""
    for c in range(loss.n_classes):
        last, first = c - loss.n_classes, c * loss.n_rows
        shift, weights = state[last] * loss.weights[last], loss.weights[first:]
        before, after, old, new = origin[first:], state[first:], linear[first:], trial[first:]
        for i in range(loss.n_rows):
            new[i] = old[i] + shift + ((before[i] - after[i]) / weights[i] if weights[i] else 0.0)
        trial[last] = linear[last] + shift
    # Momentum would carry all the classes off together, which changes no odds but costs digits.
    n, classes = loss.n_rows, loss.n_classes
    if classes > 1:
        for i in range(n):
            _center(trial, i, n, classes)
        _center(trial, n * classes, 1, classes)


@vectorized(forceinline=False)
def _acceleration(
    loss: Quadratic,
    linear: np.ndarray,
    trial: np.ndarray,
    plain: np.ndarray,
    last: np.ndarray,
    streak: int,
) -> tuple[float, int]:
    """Return how far to go past ``trial`` after a streak of steps, and the new streak.

    Anderson's rule, with a memory of one step, soon solves an easy problem. It stalls on a stiff
    one, where Nesterov's momentum takes over. ``plain`` is the trial before this one, and ``last``
    the step to it, which is replaced.
    """
    along = size = agreement = 0.0
    for i in range(loss.n_rows * loss.n_classes):
        step = trial[i] - linear[i]
        change, last[i] = last[i] - step, step
        along += loss.weights[i] * change * step
        size += loss.weights[i] * change * change
        agreement += loss.weights[i] * step * (trial[i] - plain[i])
    if streak > 2 * _SLOW:
        # The last digits of a fit do not show in the objective, which then cannot stop momentum.
        if agreement < 0.0:
            return 0.0, 2 * _SLOW
        return (streak - _SLOW) / (streak - _SLOW + 3), streak + 1
    if streak and size > 0.0:
        return min(max(along / size, -0.5), 10.0), streak + 1
    return 0.0, streak + 1


@inner
def _center(values: np.ndarray, first: int, stride: int, count: int) -> None:
    """Make some evenly spaced values sum to zero."""
    total = 0.0
    for k in range(count):
        total += values[first + k * stride]
    for k in range(count):
        values[first + k * stride] -= total / count
