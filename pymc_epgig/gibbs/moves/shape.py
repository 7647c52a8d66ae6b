"""A change of the adaptive prior's shape that keeps each ``eta`` at about its quantile.

Given the ``eta``, thousands of values pin the shape. Given their quantiles only the data do, and
they say little. The map is linear in log eta between tabulated quantiles. Its Jacobian is exact, so
the table's error costs acceptance and never correctness.
"""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner, kernel, vectorized
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.likelihood import log_likelihood, multiply
from pymc_epgig.gibbs.schedule import SHAPE
from pymc_epgig.gibbs.state import (
    Prior,
    Scales,
    State,
    eta_prior,
    log_hyperprior,
    scales_of,
    set_scales,
    spread,
)
from pymc_epgig.gibbs.workspace import LEVELS, Workspace
from pymc_epgig.special.elementary import exp, log
from pymc_epgig.special.normalizer import log_normalizer

#: A step of 1 changes the log of the shape's position by about this much.
_STEP_UNIT = 0.125
#: The steps of a bisection of the table.
_SPANS = tuple(np.uint64(len(LEVELS) >> k) for k in range(1, len(LEVELS).bit_length()))


@inner
def _tabulate(gamma: float, omega: float, cumulative: np.ndarray, quantiles: np.ndarray) -> None:
    """Write log eta at ``LEVELS``, for beta and alpha that both equal ``omega``."""
    end, cells = math.acosh(1 + 40 / omega), len(cumulative) - 1
    width = 2 * end / cells
    cumulative[0], masses = 0.0, cumulative[1:]
    for i in range(cells):
        eta = exp((i + 0.5) * width - end)
        masses[i] = exp(gamma * width * i - 0.5 * omega * (eta + 1 / eta))
    for i in range(cells):
        masses[i] += cumulative[i]
    i = 0
    for k in range(len(LEVELS)):
        level = LEVELS[k] * cumulative[cells]
        while cumulative[i + 1] < level:
            i += 1
        inside = (level - cumulative[i]) / (cumulative[i + 1] - cumulative[i])
        quantiles[k] = (i + inside) * width - end


def survey(
    prior: Prior, state: State, work: Workspace, share: float, eta: float
) -> tuple[float, float]:
    """Return about the value that a share of the prior exceeds, and the share that exceeds eta."""
    scales = scales_of(state)
    (gamma, beta, alpha), quantiles = eta_prior(prior, scales), work.quantiles[0]
    _tabulate(gamma, math.exp(scales.shape), work.cumulative, quantiles)
    unit, high, low = math.sqrt(beta / alpha), 0, 0
    log_eta = math.log(eta / unit)
    for k in range(len(LEVELS) - 1):
        if LEVELS[k] < 1 - share:
            high += 1
        if quantiles[k] < log_eta:
            low += 1
    return unit * math.exp(quantiles[high]), 1 - LEVELS[low]


@kernel(_nrt=False, fastmath={"reassoc", "contract"})
def transport(
    prior: Prior, old: Scales, step: float, eta: np.ndarray, work: Workspace
) -> tuple[Scales, float]:
    """Write the ``eta`` after a step of the shape to ``work.per_group``.

    Return the new scales, and the log of the ratio of their priors and those of the ``eta``, times
    the Jacobian. It is -inf for a step out of range.
    """
    # Once the prior is nearly normal, the shape changes it less, so it is measured by a position.
    # The sparser the prior, the fewer groups hold that back, and the longer a step can be.
    stretch = math.exp(-_STEP_UNIT * step)
    position = (1 + math.asinh(math.exp(-0.5 * old.shape))) * stretch - 1
    shape = -2 * math.log(math.sinh(position)) if position > 0 else math.inf
    new, out = Scales(old.sigma, old.s, shape), work.per_group
    if log_hyperprior(prior, new) == -math.inf:
        return old, -math.inf
    (gamma, beta, alpha), (_, new_beta, new_alpha) = eta_prior(prior, old), eta_prior(prior, new)
    per_unit, new_unit = math.sqrt(alpha / beta), math.sqrt(new_beta / new_alpha)
    omega, new_omega = math.exp(old.shape), math.exp(shape)
    source, target, slopes = work.quantiles[0], work.quantiles[1], work.quantiles[2]
    _tabulate(gamma, omega, work.cumulative, source)
    _tabulate(gamma, new_omega, work.cumulative, target)
    for k in range(len(LEVELS) - 1):
        slopes[k] = (target[k + 1] - target[k]) / (source[k + 1] - source[k])
    ratio = log_normalizer(gamma, omega, omega) - log_normalizer(gamma, new_omega, new_omega)
    ratio, total, new_total, own = ratio * len(eta), 0.0, 0.0, work.spare
    # Only the search is left in a loop that cannot fill vector registers.
    for g in range(len(eta)):
        before = eta[g] * per_unit
        out[g] = x = log(before)
        ratio, total = ratio + 0.5 * omega * (before + 1 / before) - gamma * x, total + eta[g]
    for g in range(len(eta)):
        x, at = out[g], np.uint64(0)
        for span in _SPANS:
            at += span if source[at + span] <= x else np.uint64(0)
        out[g], own[g] = target[at] + slopes[at] * (x - source[at]), slopes[at]
    for g in range(len(eta)):
        after = exp(out[g])
        ratio += gamma * out[g] - 0.5 * new_omega * (after + 1 / after) + log(own[g])
        out[g], new_total = after, new_total + after * new_unit
    # The data fix the sum of the variances far better than its expectation.
    growth = total / new_total if prior.learned else 1.0
    for g in range(len(eta)):
        out[g] *= new_unit * growth
    new = Scales(old.sigma, old.s * math.sqrt(growth), shape)
    ratio += 0.5 * math.log((1 + new_omega) / (1 + omega)) + math.log(stretch)
    return new, ratio + log_hyperprior(prior, new) - log_hyperprior(prior, old)


@vectorized
def _follow(prior: Prior, state: State, work: Workspace, visible: float) -> float:
    """Write the coefficients' changes under the new ``eta``, and return their log ratio."""
    changes, before, coef, ratio = work.per_column, work.hmc_vectors[0], state.coef, 0.0
    spread(prior, work.per_group, changes)
    spread(prior, state.eta, before)
    for j in range(prior.bounds[-1]):
        # What the squared ratio of a coefficient to its prior sd is multiplied by.
        fall, inverse = (visible + before[j]) / (visible + changes[j]), 1 / before[j]
        ratio += log(fall) + (1 - fall) * coef[j] * coef[j] * inverse
        changes[j] = (math.sqrt(fall * changes[j] * inverse) - 1) * coef[j]
    for j in range(prior.bounds[-1], len(coef)):
        changes[j] = 0.0
    return 0.5 * ratio


def move_shape(
    rng: np.random.Generator,
    design: Design,
    prior: Prior,
    state: State,
    work: Workspace,
    stride: float,
    visible: float,
    exact: bool,
) -> None:
    """Propose a step of the shape. Small coefficients follow their prior sd; large ones stay."""
    old, direction = scales_of(state), state.direction[0]
    # A guided walk keeps its direction until a step fails, and so goes twice as far as a random
    # walk (Gustafson 1998).
    state.direction[0] = -direction
    state.tallies[SHAPE, 0] += 1
    new, ratio = transport(prior, old, direction * stride * (0.5 + rng.random()), state.eta, work)
    if ratio == -math.inf:
        return
    fit, part, changes = work.fit, work.per_row, work.per_column
    ratio += _follow(prior, state, work, visible)
    multiply(design, changes, part)
    ratio += log_likelihood(design, state, work, old.sigma, 1.0, exact, 1.0)
    current = log_likelihood(design, state, work, old.sigma, 0.0, exact, 1.0)
    if ratio > current - rng.standard_exponential():
        set_scales(state, new)
        state.direction[0] = direction
        state.tallies[SHAPE, 1] += 1
        for g in range(len(state.eta)):
            state.eta[g] = work.per_group[g]
        for j in range(len(state.mixing)):
            state.coef[j] += changes[j]
        for i in range(len(fit)):
            fit[i] += part[i]
