"""A pass that proposes each group afresh from the prior, at a tenth of the cost of a visit.

The data accept it for a group in the spike, which the scan visits too seldom to keep moving, and
for most groups when all the effects are small. The pass also draws the unpenalized coefficients.
"""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.moves.latents import draw_mixing
from pymc_epgig.gibbs.state import Prior, State, eta_prior, in_turn, scales_of
from pymc_epgig.gibbs.workspace import LARGEST_BLOCK, Workspace
from pymc_epgig.linalg.columns import column_add
from pymc_epgig.linalg.passes import add_and_score
from pymc_epgig.special.variates import draw_exponential_power, fill_gig

#: A column and the multiple of it that the residual still lacks. It is added in the pass that
#: scores the next column, which saves a pass over the rows.
type Pending = tuple[int, float]


def refresh(
    rng: np.random.Generator,
    design: Design,
    prior: Prior,
    state: State,
    work: Workspace,
    largest: float,
    forward: bool,
) -> None:
    """Update each unpenalized column, and each group that can be integrated out or is small.

    A small one has an ``eta`` of at most ``largest``, before and after.
    """
    gamma, beta, alpha = eta_prior(prior, scales_of(state))
    fit, residual, proposals, groups = work.fit, work.per_row, work.per_group[:-1], len(state.eta)
    fill_gig(rng, gamma, beta, alpha, proposals, work.strips)
    for i in range(len(fit)):
        residual[i] = state.response[i] - fit[i]
    pending = 0, 0.0
    for g in in_turn(0, groups + len(prior.free_sd), 1, forward):
        if g >= groups:
            pending = _draw_free(rng, design, prior, state, work, g - groups, pending)
            continue
        size, slack = prior.bounds[g + 1] - prior.bounds[g], rng.standard_exponential()
        if size == design.X.copies and prior.q == 2:
            pending = _propose_eta(rng, design, prior, state, work, g, slack, pending)
        # Trying and undoing a huge draw would leave its rounding error in the residual.
        elif size <= LARGEST_BLOCK and max(proposals[g], state.eta[g]) <= largest:
            pending = _propose_group(rng, design, prior, state, work, g, slack, pending)
    column_add(design.X, pending[0], pending[1], residual)
    for i in range(len(fit)):
        fit[i] = state.response[i] - residual[i]


@inner(inline="always")
def _draw_free(
    rng: np.random.Generator,
    design: Design,
    prior: Prior,
    state: State,
    work: Workspace,
    k: int,
    pending: Pending,
) -> Pending:
    """Draw unpenalized coefficient number ``k`` given all the rest."""
    j = prior.bounds[-1] + k
    norm, score = add_and_score(design.X, pending[0], pending[1], j, state.weights, work.per_row)
    old, variance = state.coef[j], 1 / (norm + prior.free_sd[k] ** -2)
    new = variance * (score + norm * old) + math.sqrt(variance) * rng.standard_normal()
    state.coef[j] = new
    return j, old - new


@inner(inline="always")
def _propose_eta(
    rng: np.random.Generator,
    design: Design,
    prior: Prior,
    state: State,
    work: Workspace,
    g: int,
    slack: float,
    pending: Pending,
) -> Pending:
    """Propose ``eta`` with the normal coefficients of orthogonal columns integrated out.

    Then draw those. ``slack`` is minus the log of Metropolis's uniform number.
    """
    norms, scores, residual, coef = work.curvatures, work.per_column, work.per_row, state.coef
    (last, change), start, eta = pending, prior.bounds[g], work.per_group[g]
    gain, odds, before, after = slack, 1.0, 1 / state.eta[g], 1 / eta
    for c in range(design.X.copies):
        norms[c], score = add_and_score(design.X, last, change, start + c, state.weights, residual)
        scores[c] = score = score + norms[c] * coef[start + c]
        change = 0.0
        variance, proposed = 1 / (norms[c] + before), 1 / (norms[c] + after)
        # The difference of the variances themselves would cancel for a huge coefficient.
        gain += 0.5 * (score * proposed) * (score * variance) * (before - after)
        odds *= proposed * after * (norms[c] + before) * state.eta[g]
    # A bound on the logarithm decides most cases.
    if 2 * gain + 1 > 1 / odds or 2 * gain + math.log(odds) > 0:
        state.eta[g], before = eta, after
    for c in range(design.X.copies):
        variance = 1 / (norms[c] + before)
        value = variance * scores[c] + math.sqrt(variance) * rng.standard_normal()
        if c > 0:
            column_add(design.X, last, change, residual)
        last, change = start + c, coef[start + c] - value
        coef[start + c] = value
    return last, change


@inner(inline="always")
def _propose_group(
    rng: np.random.Generator,
    design: Design,
    prior: Prior,
    state: State,
    work: Workspace,
    g: int,
    slack: float,
    pending: Pending,
) -> Pending:
    """Propose ``eta`` together with coefficients that are drawn under it."""
    changes, residual, coef = work.per_column, work.per_row, state.coef
    (last, change), eta, gain = pending, work.per_group[g], slack
    for j in range(prior.bounds[g], prior.bounds[g + 1]):
        changes[j] = draw_exponential_power(rng, prior.q, eta) - coef[j]
        norm, score = add_and_score(design.X, last, change, j, state.weights, residual)
        gain += changes[j] * (score - 0.5 * changes[j] * norm)
        last, change = j, -changes[j]
    if gain > 0:
        for j in range(prior.bounds[g], prior.bounds[g + 1]):
            coef[j] += changes[j]
        state.eta[g] = eta
        draw_mixing(rng, prior, state, g)
        return last, change
    # The last column's change never reached the residual, and so needs no undoing.
    for j in range(prior.bounds[g], last):
        column_add(design.X, j, changes[j], residual)
    return last, 0.0
