"""The update of the random effects, their covariance and the joint columns, a cluster at a time.

The covariance moves with the whitened coefficients held. For a quadratic likelihood that integrates
the coefficients out, and they are then drawn exactly. For any other it nearly does, and they follow
a trajectory that is exact on the surrogate (split HMC, Shahbaba et al. 2014). Both moves are then
judged by the likelihood itself, of which they need only the total and the slopes.
"""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.levels.factor import solve_lower, times_upper
from pymc_epgig.gibbs.levels.state import Levels
from pymc_epgig.gibbs.levels.surrogate import (
    Span,
    add_fit,
    assign,
    draw_level,
    learn,
    log_weight,
    marginal_density,
    predict,
    score,
    share_scales,
    squares,
    surrogate_slopes,
    take_exactly,
)
from pymc_epgig.gibbs.response import compress_response
from pymc_epgig.gibbs.state import Prior, State, width_of
from pymc_epgig.gibbs.workspace import Workspace
from pymc_epgig.linalg.columns import column_add
from pymc_epgig.linalg.passes import add_product

#: How many steps each entry of the covariance proposes in a transition, and the longest stride.
TRIES, LONGEST_STRIDE = 3, 3.0
#: The shares of those steps, and of the trajectories, to accept.
STRIDE_ACCEPTANCE, LEAPFROG_ACCEPTANCE = 0.3, 0.8
#: A step is about this share of its stride to either side, so never tiny (Yang and Rodríguez 2013).
HUMP = 0.95
#: The most leapfrog steps in a trajectory.
MOST_STEPS = 24
#: The bound on atanh of a partial correlation, which keeps the inverse of the covariance accurate.
#: Its prior has less than 1e-8 beyond.
STEEPEST = 10.0
#: The first arguments of a move.
type Model = tuple[np.random.Generator, Design, Prior, State, Workspace, Levels]


@inner
def _rate(levels: Levels) -> float:
    """Return the gain with which warm-up adapts the log of a step."""
    return 1.5 / math.sqrt(levels.state.visits[0] + 4) if levels.tune else 0.0


@inner
def _known_fit(levels: Levels, out: np.ndarray) -> None:
    """Write the fit of the random effects and of the other blocks."""
    A, places, effects = levels.layout.A, levels.layout.places, levels.state.effects
    assign(out, levels.others)
    for j in range(len(places)):
        if places[j] >= 0:
            for c in range(A.copies):
                column_add(A, j * A.copies + c, effects[places[j], c], out)


@inner
def _intercept(state: State, means: np.ndarray, c: int, width: int) -> float:
    """Return a contrast's intercept, once these means are taken from the columns."""
    total = state.coef[len(state.coef) - width + c]
    for j in range(len(means)):
        total += means[j] * state.coef[j * width + c]
    return total


@inner
def _whole_fit(state: State, levels: Levels, n: int) -> None:
    """Write the predictor of all the terms."""
    layout, own, width = levels.layout, levels.work, levels.layout.A.copies
    _known_fit(levels, own.predictor)
    assign(own.per_column, state.coef)
    for c in range(width):
        own.per_column[len(state.coef) - width + c] = _intercept(state, layout.recentring, c, width)
    add_product(layout.X, own.per_column, own.predictor)
    # The intercept has its prior here, and so no pseudo-observation.
    for c in range(width):
        for i in range(n, layout.X.height):
            own.predictor[c * layout.X.height + i] = 0.0


@inner
def _hand_over(design: Design, levels: Levels) -> None:
    """Give the block's design the response or the offset in which all else is taken as known."""
    layout, known, n = levels.layout, levels.work.per_row, len(levels.layout.base)
    _known_fit(levels, known)
    if design.quadratic:
        for i in range(n):
            known[i] = layout.base[i] - known[i]
        if len(layout.null):
            scores = levels.work.per_column
            compress_response(layout.X, layout.lift, layout.null, known, scores, design.response.y)
        else:
            assign(design.response.y, known[:n])
        return
    n, (classes, width) = len(design.shares), design.basis.shape
    for k in range(classes):
        for c in range(width):
            offset, own = design.response.offset[k * n :], known[c * design.X.height :]
            for i in range(n):
                offset[i] += design.basis[k, c] * own[i]


@inner
def _set_joint_precisions(prior: Prior, state: State, levels: Levels) -> None:
    layout, precisions = levels.layout, levels.work.precisions[1 + levels.state.covariance.size :]
    for k in range(len(layout.joint) - 1):
        j = layout.joint[k] * layout.A.copies
        if j < prior.bounds[-1]:
            sd = width_of(state.eta[layout.groups[k]], prior.q) * state.mixing[j]
        else:
            sd = prior.free_sd[j - prior.bounds[-1]]
        precisions[k] = 1 / (sd * sd)
    precisions[-1] = 1 / layout.intercept_sd**2


@inner
def _gather(state: State, levels: Levels, span: Span) -> None:
    """Copy a cluster's coefficients to ``coef``. The last is the intercept of centred columns."""
    layout, coef, width = levels.layout, levels.work.coef, levels.layout.A.copies
    first = span[1] - len(layout.joint)
    for c in range(width):
        for j in range(span[0], first):
            coef[c, j] = levels.state.effects[layout.places[j], c]
        for k in range(len(layout.joint)):
            coef[c, first + k] = state.coef[layout.joint[k] * width + c]
        coef[c, span[1] - 1] = _intercept(state, layout.means, c, width)


@inner
def _scatter(state: State, levels: Levels, span: Span) -> None:
    """Undo :func:`_gather`. An intercept that the likelihood ignores stays as it is."""
    layout, coef, width = levels.layout, levels.work.coef, levels.layout.A.copies
    first = span[1] - len(layout.joint)
    for c in range(width):
        centred = coef[c, span[1] - 1]
        if layout.intercept_sd == math.inf:
            centred = _intercept(state, layout.means, c, width)
        for j in range(span[0], first):
            levels.state.effects[layout.places[j], c] = coef[c, j]
        for k in range(len(layout.joint)):
            state.coef[layout.joint[k] * width + c] = coef[c, first + k]
        last = len(state.coef) - width + c
        state.coef[last] += centred - _intercept(state, layout.means, c, width)


@inner
def _move_covariance(model: Model, span: Span, density: float) -> None:
    """Take Metropolis steps in each sd and correlation of a cluster, from this log density."""
    rng, design, prior, state, work, levels = model
    covariance, strides, rate = levels.state.covariance, levels.state.strides, _rate(levels)
    current = True
    for _ in range(TRIES):
        for a in range(len(covariance)):
            for b in range(a + 1):
                if not _belongs(levels, span, a, b):
                    continue
                before, side = covariance[a, b], HUMP if rng.random() < 0.5 else -HUMP
                step = side + math.sqrt(1 - HUMP**2) * rng.standard_normal()
                covariance[a, b] += strides[a, b] * step
                proposed = -math.inf
                if a == b or abs(covariance[a, b]) < STEEPEST:
                    proposed = marginal_density(prior, state, levels, span)
                    if not design.quadratic:
                        proposed += log_weight(design, state, work, levels, span)
                current = proposed > density - rng.standard_exponential()
                if current:
                    density = proposed
                else:
                    covariance[a, b] = before
                change = math.exp(rate * (current - STRIDE_ACCEPTANCE))
                strides[a, b] = min(strides[a, b] * change, LONGEST_STRIDE)
    if not current:
        marginal_density(prior, state, levels, span)


@inner
def _belongs(levels: Levels, span: Span, a: int, b: int) -> bool:
    """Tell whether an entry of the covariance is a parameter of this cluster."""
    return levels.layout.homes[a] == span[0] and (a == b or levels.layout.shapes[a, b] > 0)


@inner
def _kick(work: Workspace, levels: Levels, span: Span, time: float) -> None:
    """Push the momentum by the gradient of the last :func:`log_weight`."""
    own = levels.work
    score(levels, span, work.slopes, own.coef)
    for c in range(len(own.coef)):
        solve_lower(own.factor, *span, own.coef[c])
        for j in range(*span):
            own.momentum[c, j] += time * own.coef[c, j]


@inner
def _follow_trajectory(model: Model, cluster: int, span: Span, weight: float) -> float:
    """Move ``white`` by about a quarter of a turn, from this log weight. Return the new one."""
    rng, design, _, state, work, levels = model
    white, momentum, steps = levels.work.white, levels.work.momentum, levels.state.steps
    angle = min(math.pi / 2, MOST_STEPS * steps[cluster]) * rng.uniform(0.7, 1.3)
    count = math.ceil(angle / steps[cluster])
    step = angle / count
    for c in range(len(white)):
        for j in range(*span):
            momentum[c, j] = rng.standard_normal()
    start, cos, sin = weight - 0.5 * squares(momentum, span), math.cos(step), math.sin(step)
    start -= 0.5 * squares(white, span)
    _kick(work, levels, span, step / 2)
    proposed = weight
    for k in range(count):
        for c in range(len(white)):
            for j in range(*span):
                position, speed = white[c, j], momentum[c, j]
                white[c, j], momentum[c, j] = (
                    cos * position + sin * speed,
                    cos * speed - sin * position,
                )
        proposed = log_weight(design, state, work, levels, span)
        _kick(work, levels, span, step if k < count - 1 else step / 2)
    gain = proposed - 0.5 * (squares(white, span) + squares(momentum, span)) - start
    chance = math.exp(min(gain, 0.0)) if math.isfinite(gain) else 0.0
    change = math.exp(_rate(levels) * (chance - LEAPFROG_ACCEPTANCE))
    steps[cluster] = min(steps[cluster] * change, math.pi)
    if rng.random() < chance:
        return proposed
    _shrink_saved(levels, span, 1.0)
    return weight


@inner
def _shrink_saved(levels: Levels, span: Span, factor: float) -> None:
    """Set ``white`` to a multiple of what it was when the cluster's update began."""
    for c in range(len(levels.work.white)):
        for j in range(*span):
            levels.work.white[c, j] = factor * levels.work.saved[c, j]


@inner
def _climb(model: Model, span: Span, weight: float) -> None:
    """Take a damped Newton step, for warm-up. A trajectory from so far out would be refused."""
    _, design, _, state, work, levels = model
    distance, length = squares(levels.work.saved, span), 1.0
    while length > 1e-9:
        _shrink_saved(levels, span, 1 - length)
        gain = log_weight(design, state, work, levels, span) - weight
        if gain + 0.5 * distance * length * (2 - length) > 0:
            break
        length /= 2
    # The surrogate starts again where this ends.
    levels.state.visits[1] = 0.0


@inner
def _move_cluster(model: Model, cluster: int) -> None:
    rng, design, prior, state, work, levels = model
    own, span = levels.work, (levels.layout.bounds[cluster], levels.layout.bounds[cluster + 1])
    _gather(state, levels, span)
    assign(own.rest, own.predictor)
    add_fit(levels, span, -1.0, own.rest)
    surrogate_slopes(levels, own.rest, state.sigma[0] ** -2)
    score(levels, span, own.per_row, own.scores)
    density = marginal_density(prior, state, levels, span)
    if design.quadratic:
        _move_covariance(model, span, density)
        for j in range(*span):
            own.white[0, j] = rng.standard_normal()
    else:
        for c in range(len(own.coef)):
            times_upper(own.factor, *span, own.coef[c])
            for j in range(*span):
                own.saved[c, j] = own.white[c, j] = own.coef[c, j] - own.mode[c, j]
        weight = log_weight(design, state, work, levels, span)
        if levels.tune and squares(own.white, span) > 4 * len(own.coef) * (span[1] - span[0]) + 50:
            _climb(model, span, weight)
        else:
            weight = _follow_trajectory(model, cluster, span, weight)
            _move_covariance(model, span, density + weight)
    predict(levels, span)
    _scatter(state, levels, span)


def move_levels(
    rng: np.random.Generator,
    design: Design,
    prior: Prior,
    state: State,
    work: Workspace,
    levels: Levels,
    record: np.ndarray,
) -> None:
    """Update every cluster, and write the effects and the covariance to ``record``.

    It overwrites the design's y or offset, which the block's own moves then read.
    """
    own, n = levels.state, len(levels.layout.base) // len(design.basis)
    _whole_fit(state, levels, n)
    if design.quadratic:
        take_exactly(levels)
    else:
        assign(design.response.offset, levels.layout.base)
        if levels.layout.intercept_sd == math.inf and own.visits[1]:
            draw_level(rng, levels, n)
        if levels.tune or not own.visits[1]:
            learn(design, state, work, levels)
    _set_joint_precisions(prior, state, levels)
    for cluster in range(len(own.steps)):
        _move_cluster((rng, design, prior, state, work, levels), cluster)
    own.visits[0] += levels.tune
    share_scales(prior, levels)
    _hand_over(design, levels)
    at = 0
    for part in own.effects, own.covariance:
        for i in range(len(part)):
            assign(record[at:], part[i])
            at += part.shape[1]
