"""Slice moves along rays on which scales, and the coefficients under them, grow together.

Given every ``eta``, the scale ``s`` is pinned by p values; given their ratios to ``s``, it is
pinned by the large coefficients. So ``s`` moves with the spike alone, whose members the data cannot
see. Moves that use the exact likelihood also undo the hold of the rows' weights, as on separable
classes. Those that condition on these weights cost only a sum of squares.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_epgig._runtime.jit import inner, vectorized
from pymc_epgig.families.kernels import log_prior
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.likelihood import log_likelihood
from pymc_epgig.gibbs.moves.latents import group_size
from pymc_epgig.gibbs.state import (
    Prior,
    Scales,
    State,
    columns_of,
    eta_prior,
    log_hyperprior,
    power,
    scales_of,
    set_scales,
    spread,
)
from pymc_epgig.gibbs.workspace import LARGEST_BLOCK, Workspace
from pymc_epgig.linalg.columns import column_add
from pymc_epgig.linalg.passes import add_product
from pymc_epgig.priors.default import unit_parameters
from pymc_epgig.special.normalizer import log_normalizer

#: What grows along a ray: nothing shared, ``sigma``, the whole prior, the adaptive prior's spike or
#: slab alone, or the prior with the unpenalized coefficients and any cutpoints.
GROUP, SIGMA, SIZE, SPIKE, SLAB, EVERYTHING = range(6)


class Ray(NamedTuple):
    """A move of one shared scale by about the factor exp(d), and of some groups with it."""

    kind: int
    #: The number of scales under ``s`` that move and that stay, and their sums and inverse sums.
    moving: tuple[float, float, float]
    staying: tuple[float, float, float]
    #: The log probability that the moving groups were chosen, which is proportional to their eta.
    choice: float
    #: The least d for which they could have been chosen.
    lowest: float
    #: Whether to cross the slice, and not to draw from it. It halves the steps of a random walk.
    reflects: bool
    #: Whether to integrate out the rows' weights, which must then be drawn afresh.
    exact: bool


_NONE = (0.0, 0.0, 0.0)


@inner
def _advance(prior: Prior, start: Scales, kind: int, d: float) -> tuple[Scales, float]:
    """Return the scales at ``d`` along a ray, and the factor on the groups that move with them."""
    (sigma, s, shape), factor = start, math.exp(d)
    if kind == GROUP:
        return start, factor
    if kind == SIGMA:
        return Scales(sigma * factor, s, shape), 1.0
    if kind in (SIZE, EVERYTHING):
        return Scales(sigma if prior.learned else sigma * factor, s * factor, shape), factor
    (beta, alpha), (new_beta, new_alpha) = unit_parameters(shape), unit_parameters(shape + d)
    # A learned scale follows the shape, so that the other end of the prior stays where it is.
    held = 1.0 if not prior.learned else new_alpha / alpha if kind == SPIKE else beta / new_beta
    return Scales(sigma, s * math.sqrt(held), shape + d), math.sqrt(held * new_beta / beta)


@inner
def _log_density(
    design: Design, prior: Prior, state: State, ray: Ray, work: Workspace, d: float
) -> float:
    """Return the log posterior at ``d`` along a ray, Jacobian included."""
    scales, factor = _advance(prior, scales_of(state), ray.kind, d)
    density = log_hyperprior(prior, scales)
    if density == -math.inf:
        return density
    # With eta fixed, |coef|^q takes its place: it is gamma distributed.
    gamma, beta, alpha = (
        (1 / prior.q, 0.0, 1 / (prior.eta * power(scales.s, prior.q)))
        if prior.eta
        else eta_prior(prior, scales)
    )
    growth = power(factor, prior.q)
    count, total, inverse = ray.moving
    density += count * gamma * prior.q * math.log(factor) + ray.choice * growth
    density -= (count + ray.staying[0]) * log_normalizer(gamma, beta, alpha)
    if alpha:
        density -= 0.5 * alpha * (total * growth + ray.staying[1])
    if beta:
        density -= 0.5 * beta * (inverse / growth + ray.staying[2])
    if ray.kind == SLAB:
        return density
    stretch = factor if ray.kind == EVERYTHING and design.ordered else 1.0
    density += log_likelihood(design, state, work, scales.sigma, factor - 1, ray.exact, stretch)
    if ray.kind == EVERYTHING:
        for k in range(len(prior.free_sd)):
            density += d - 0.5 * (factor * state.coef[prior.bounds[-1] + k] / prior.free_sd[k]) ** 2
        density += log_prior(design.kernels, work.parameters) if design.ordered else 0.0
    return density


@inner
def _slide(
    rng: np.random.Generator,
    design: Design,
    prior: Prior,
    state: State,
    ray: Ray,
    work: Workspace,
) -> float:
    """Slice sample along a ray, move the scales and ``fit`` there, and return the factor."""
    level = _log_density(design, prior, state, ray, work, 0.0) - rng.standard_exponential()

    def inside(d: float) -> bool:
        return d > ray.lowest and _log_density(design, prior, state, ray, work, d) > level

    low = -4 * rng.random()
    high, d = low + 4, 0.0
    while high - low > 1e-12:
        trial = low + (high - low) * (0.5 if ray.reflects else rng.random())
        if inside(trial):
            d = trial
            break
        low, high = (trial, high) if trial < 0 else (low, trial)
    if ray.reflects and d:
        # Overrelaxation (Neal 2003): find the slice's ends by bisection, and cross to the far side.
        left, right, step = low, high, 0.5 * (high - low)
        for _ in range(4):
            step *= 0.5
            left += 0.0 if inside(left + step) else step
            right -= 0.0 if inside(right - step) else step
        d = left + right if low < left + right < high and inside(left + right) else 0.0
    scales, factor = _advance(prior, scales_of(state), ray.kind, d)
    tighter = (state.sigma[0] / scales.sigma) ** 2
    if tighter != 1:
        for i in range(len(design.response.y)):
            state.weights[i] *= tighter
    set_scales(state, scales)
    for i in range(len(work.fit)):
        work.fit[i] += (factor - 1) * work.per_row[i]
    return factor


@vectorized
def _tally(
    prior: Prior, state: State, chosen: np.ndarray, side: float
) -> tuple[float, float, float]:
    """Return the count, the sum and the inverse sum of the scales whose ``chosen`` is ``side``."""
    count = total = inverse = 0.0
    if prior.eta:
        for g in range(len(state.eta)):
            if chosen[g] == side:
                count += prior.bounds[g + 1] - prior.bounds[g]
                total += group_size(prior, state, g)
        return count, total, inverse
    for g in range(len(state.eta)):
        eta, counted = state.eta[g], chosen[g] == side
        count, total = count + (1.0 if counted else 0.0), total + (eta if counted else 0.0)
        inverse += 1 / eta if counted else 0.0
    return count, total, inverse


@inner
def _choose(rng: np.random.Generator, eta: np.ndarray, reach: float, chosen: np.ndarray) -> None:
    """Mark each group with 1, with probability ``exp(-eta / reach)``, and the rest with 0."""
    for g in range(len(eta)):
        chosen[g] = 1.0 if reach > 0 else 0.0
    if 0 < reach < math.inf:
        # One exponential clock serves a whole run of chosen groups.
        clock = reach * rng.standard_exponential()
        for g in range(len(eta)):
            clock -= eta[g]
            if clock <= 0:
                chosen[g], clock = 0.0, reach * rng.standard_exponential()


def move_scale(
    rng: np.random.Generator,
    design: Design,
    prior: Prior,
    state: State,
    work: Workspace,
    kind: int,
    reach: float,
    exact: bool,
) -> None:
    """Update a shared scale with the groups, each chosen with probability ``exp(-eta / reach)``.

    A reach of 0 is the centred update and an infinite one the non-centred update, which are the
    only two when ``eta`` is fixed. The slab moves alone, so its reach must be 0.
    Everything grows only under the exact likelihood, with an infinite reach. ``sigma`` moves with
    no group and with ``s`` held, which a learned global scale allows.
    """
    if kind == SIGMA:
        for i in range(len(work.per_row)):
            work.per_row[i] = 0.0
        ray = Ray(SIGMA, _NONE, _NONE, 0.0, -math.inf, False, exact)
        _slide(rng, design, prior, state, ray, work)
        return
    chosen, shares, coef, shrunk = work.per_group, work.per_column, state.coef, prior.bounds[-1]
    _choose(rng, state.eta, reach, chosen)
    moving, staying = _tally(prior, state, chosen, 1.0), _tally(prior, state, chosen, 0.0)
    spread(prior, chosen, shares)
    for j in range(shrunk, len(coef)):
        shares[j] = 1.0 if kind == EVERYTHING else 0.0
    # If most groups move, their fit is cheaper to find as the whole fit less that of the rest.
    whole = 1.0 if moving[0] > staying[0] else 0.0
    for j in range(len(coef)):
        shares[j] = (shares[j] - whole) * coef[j]
    for i in range(len(work.fit)):
        work.per_row[i] = whole * work.fit[i]
    if kind != SLAB:
        add_product(design.X, shares, work.per_row)
    choice = -moving[1] / reach if reach else 0.0
    ray = Ray(kind, moving, staying, choice, -math.inf, 0 < reach < math.inf, exact)
    factor = _slide(rng, design, prior, state, ray, work)
    growth = power(factor, prior.q)
    spread(prior, chosen, shares)
    for g in range(len(state.eta)):
        state.eta[g] *= growth if chosen[g] else 1.0
    for j in range(shrunk):
        coef[j] *= factor if shares[j] else 1.0
    if kind == EVERYTHING:
        for j in columns_of(prior, len(state.eta)):
            state.coef[j] *= factor
        if design.ordered:
            for k in range(len(state.parameters)):
                state.parameters[k] *= factor


def move_groups(
    rng: np.random.Generator,
    design: Design,
    prior: Prior,
    state: State,
    work: Workspace,
    strong: float,
    exact: bool,
) -> None:
    """Update ``eta`` together with its coefficients, in the groups where a jump cannot.

    Those are the large groups, and the strong ones that might separate the classes.
    """
    part = work.per_row
    # With many rows this move is dear, and only a very strong column can separate them.
    strong *= 1 if design.loose else 300
    for g in range(len(state.eta)):
        least = 0.0 if prior.bounds[g + 1] - prior.bounds[g] > LARGEST_BLOCK else strong
        if least and not (design.separable and state.eta[g] > least):
            continue
        for i in range(len(part)):
            part[i] = 0.0
        for j in range(prior.bounds[g], prior.bounds[g + 1]):
            column_add(design.X, j, state.coef[j], part)
        lowest = math.log(least / state.eta[g]) / prior.q
        ray = Ray(GROUP, (1.0, state.eta[g], 1 / state.eta[g]), _NONE, 0.0, lowest, False, exact)
        factor = _slide(rng, design, prior, state, ray, work)
        state.eta[g] *= power(factor, prior.q)
        for j in range(prior.bounds[g], prior.bounds[g + 1]):
            state.coef[j] *= factor
