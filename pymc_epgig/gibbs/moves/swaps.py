"""Moves that hand a large coefficient's role to a correlated predictor."""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner
from pymc_epgig.gibbs.active import (
    deactivate,
    draw_visit,
    log_evidence,
    project,
)
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.likelihood import expand, log_likelihood
from pymc_epgig.gibbs.moves.scan import enter, is_active, set_widths
from pymc_epgig.gibbs.state import Prior, State, columns_of, width_of
from pymc_epgig.gibbs.workspace import Workspace
from pymc_epgig.linalg.cholesky import dot, solve_backward, solve_forward
from pymc_epgig.linalg.columns import Packed, column_add
from pymc_epgig.linalg.passes import all_dots

#: How many destinations a swap tries.
TRIES = 12


@inner
def _pick_holder(rng: np.random.Generator, prior: Prior, state: State, strong: float) -> int:
    """Return one of the groups with ``eta > strong``, or -1. The larger are harder to move."""
    holder, total = -1, 0.0
    for g in range(len(state.eta)):
        if is_active(prior, state, g, strong):
            weight = math.sqrt(width_of(state.eta[g], prior.q))
            total += weight
            holder = g if rng.random() * total < weight else holder
    return holder


@inner
def _weigh_places(
    prior: Prior, state: State, work: Workspace, holder: int, threshold: float, width: int
) -> None:
    """Weigh the holder, and each group of its size up to ``threshold``, by its columns' scores.

    ``per_column`` holds a score for each ``width`` columns. The weights go to ``per_group`` as
    running sums.
    """
    scores, cumulative, total = work.per_column, work.per_group, 0.0
    size, single = len(columns_of(prior, holder)), prior.bounds[-1] == width * len(state.eta)
    cumulative[0] = 0.0
    for g in range(len(state.eta)):
        squares = 0.0
        if single:
            squares = scores[g] ** 2
        elif prior.bounds[g + 1] - prior.bounds[g] == size:
            for j in range(prior.bounds[g] // width, prior.bounds[g + 1] // width):
                squares += scores[j] ** 2
        total += squares**5 if g == holder or state.eta[g] <= threshold else 0.0
        cumulative[g + 1] = total


@inner
def _pick_place(rng: np.random.Generator, cumulative: np.ndarray, holder: int) -> tuple[int, float]:
    """Return a group by its weight, and the log of the proposal's ratio: NaN to pass it over."""
    target, other, high = rng.random() * cumulative[-1], 0, len(cumulative) - 2
    while other < high:
        middle = (other + high) // 2
        other, high = (other, middle) if cumulative[middle + 1] > target else (middle + 1, high)
    weight = cumulative[other + 1] - cumulative[other]
    if other == holder or not weight > 0:
        return other, math.nan
    return other, math.log((cumulative[holder + 1] - cumulative[holder]) / weight)


@inner
def _trade_variances(prior: Prior, state: State, first: int, second: int) -> None:
    state.eta[first], state.eta[second] = state.eta[second], state.eta[first]
    for a in range(prior.bounds[first], prior.bounds[first + 1]):
        b = a - prior.bounds[first] + prior.bounds[second]
        state.mixing[a], state.mixing[b] = state.mixing[b], state.mixing[a]


def relocate(
    rng: np.random.Generator,
    design: Design,
    prior: Prior,
    state: State,
    work: Workspace,
    threshold: float,
    strong: float,
) -> None:
    """Propose the variances of one group with ``eta > strong`` to inactive groups of its size.

    Jumps alone would have to pass through a model with both or neither of two correlated
    predictors. Groups are exchangeable, so the prior cancels from the ratio of a swap.
    """
    active, visit, holder = work.active, work.visit, _pick_holder(rng, prior, state, strong)
    if holder < 0:
        return
    m = prior.bounds[holder + 1] - prior.bounds[holder]
    for j in range(prior.bounds[holder], prior.bounds[holder + 1]):
        deactivate(design, active, j)
    # The inactive coefficients are ignored, so the weights are the same after a swap as before.
    _leave_out_active(design, state, work)
    all_dots(design.X, work.slopes, work.per_column)
    _weigh_places(prior, state, work, holder, threshold, 1)
    for _ in range(TRIES):
        other, ratio = _pick_place(rng, work.per_group, holder)
        if math.isnan(ratio):
            continue
        held, proposed = prior.bounds[holder], prior.bounds[other]
        for i in range(m):
            visit.columns[i], visit.columns[m + i] = held + i, proposed + i
        project(design, state, active, visit, 2 * m)
        set_widths(prior, state, visit, 0, held, m, state.eta[holder])
        set_widths(prior, state, visit, m, proposed, m, state.eta[other])
        ratio -= log_evidence(visit, 2 * m)
        for i in range(m):
            visit.sd[i], visit.sd[m + i] = visit.sd[m + i], visit.sd[i]
        if ratio + log_evidence(visit, 2 * m) > -rng.standard_exponential():
            draw_visit(rng, design, state, active, visit, 2 * m, m)
            _trade_variances(prior, state, holder, other)
            holder = other
    # It fits, since a group of its size has just left.
    enter(design, prior, state, active, visit, holder)


@inner
def _leave_out_active(design: Design, state: State, work: Workspace) -> None:
    """Write to ``slopes`` the weighted residual of the active columns' fit to the response."""
    active, mean, residual, n = work.active, work.visit.cross[0], work.slopes, len(work.fit)
    for i in range(active.size[0]):
        mean[i] = dot(active.weighted[active.slots[i]], state.response, n)
    solve_forward(active.factor, active.size[0], mean)
    solve_backward(active.factor, active.size[0], mean)
    for i in range(n):
        residual[i] = state.response[i]
    for i in range(active.size[0]):
        column_add(design.X, active.columns[i], -mean[i], residual)
    for i in range(n):
        residual[i] *= state.weights[i]


@inner
def _score_columns(
    design: Design, prior: Prior, state: State, work: Workspace, holder: int, strong: float
) -> None:
    """Write each stored column's score, were the other strong groups the whole model.

    Several classes share one score, along the coefficients of the holder's first column. A swap
    changes at most their sign, and so leaves the weights of the places as they are.
    """
    X, part, slopes = design.X, work.per_row, work.slopes
    for i in range(len(part)):
        part[i] = 0.0
    for g in range(len(prior.bounds)):
        if g == len(state.eta) or (g != holder and state.eta[g] > strong):
            for j in columns_of(prior, g):
                column_add(X, j, state.coef[j], part)
    expand(design, state, work, part)
    if X.copies > 1:
        for i in range(X.height):
            slopes[i] = dot(state.coef[prior.bounds[holder] :], slopes[i :: X.height], X.copies)
    stored = Packed(X.values, X.starts, X.rows, X.sparse, 1, X.height)
    all_dots(stored, slopes, work.per_column)


def exchange(
    rng: np.random.Generator,
    design: Design,
    prior: Prior,
    state: State,
    work: Workspace,
    strong: float,
) -> None:
    """Propose the coefficients of one strong group to others, under the exact likelihood.

    Where the classes separate, the rows' weights hold each row far more tightly than its
    class does, so that :func:`relocate` is always refused.
    """
    fit, part, scores, coef = work.fit, work.per_row, work.per_column, state.coef
    holder, width, sigma = _pick_holder(rng, prior, state, strong), design.X.copies, state.sigma[0]
    if holder < 0:
        return
    _score_columns(design, prior, state, work, holder, strong)
    _weigh_places(prior, state, work, holder, strong, width)
    current = log_likelihood(design, state, work, sigma, 0.0, True, 1.0)
    # The likeliest places come up again and again, so their log likelihoods are remembered.
    tried = work.spare
    for g in range(len(tried)):
        tried[g] = math.inf
    for _ in range(4 * TRIES):
        other, ratio = _pick_place(rng, work.per_group, holder)
        needed = current - ratio - rng.standard_exponential()
        if not tried[other] > needed:
            continue
        shift = prior.bounds[other] - prior.bounds[holder]
        for i in range(len(part)):
            part[i] = 0.0
        for j in columns_of(prior, holder):
            sign = math.copysign(1.0, scores[j // width] * scores[(j + shift) // width])
            column_add(design.X, j, sign * coef[j + shift] - coef[j], part)
            column_add(design.X, j + shift, sign * coef[j] - coef[j + shift], part)
        tried[other] = log_likelihood(design, state, work, sigma, 1.0, True, 1.0)
        if tried[other] > needed:
            for j in columns_of(prior, holder):
                sign = math.copysign(1.0, scores[j // width] * scores[(j + shift) // width])
                coef[j], coef[j + shift] = sign * coef[j + shift], sign * coef[j]
            for i in range(len(fit)):
                fit[i] += part[i]
            _trade_variances(prior, state, holder, other)
            holder, current = other, tried[other]
            for g in range(len(tried)):
                tried[g] = math.inf
