"""A pass that proposes each group afresh from the prior, at a tenth of the cost of a visit.

The data accept it for a group in the spike, which the scan visits too seldom to keep moving, and
for most groups when all the effects are small. The pass also draws the unpenalized coefficients.
"""

import math

import numpy as np

from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.moves.latents import draw_mixing
from pymc_epgig.gibbs.state import Prior, State, eta_prior, in_turn, scales_of
from pymc_epgig.gibbs.workspace import LARGEST_BLOCK, Workspace
from pymc_epgig.linalg.columns import column_add
from pymc_epgig.linalg.passes import add_and_score
from pymc_epgig.special.variates import draw_exponential_power, fill_gig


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
    fit, residual, changes, coef = work.fit, work.per_row, work.per_column, state.coef
    norms, proposals = work.curvatures, work.per_group[:-1]
    fill_gig(rng, gamma, beta, alpha, proposals, work.strips)
    # A column's change reaches the residual in the pass that scores the next one.
    last, change = 0, 0.0
    for i in range(len(fit)):
        residual[i] = state.response[i] - fit[i]
    for g in in_turn(0, len(state.eta) + len(prior.free_sd), 1, forward):
        if g >= len(state.eta):
            j = prior.bounds[-1] + g - len(state.eta)
            norm, score = add_and_score(design.X, last, change, j, state.weights, residual)
            variance = 1 / (norm + prior.free_sd[g - len(state.eta)] ** -2)
            value = (
                variance * (score + norm * coef[j]) + math.sqrt(variance) * rng.standard_normal()
            )
            last, change, coef[j] = j, coef[j] - value, value
            continue
        start, m = prior.bounds[g], prior.bounds[g + 1] - prior.bounds[g]
        eta, gain = proposals[g], rng.standard_exponential()
        if m == design.X.copies and prior.q == 2:
            # Normal coefficients of orthogonal columns can be integrated out, and then drawn.
            odds, before, after = 1.0, 1 / state.eta[g], 1 / eta
            for c in range(m):
                norms[c], score = add_and_score(
                    design.X, last, change, start + c, state.weights, residual
                )
                changes[c] = score = score + norms[c] * coef[start + c]
                change = 0.0
                variance, proposed = 1 / (norms[c] + before), 1 / (norms[c] + after)
                # The difference of the variances themselves would cancel for a huge coefficient.
                gain += 0.5 * (score * proposed) * (score * variance) * (before - after)
                odds *= proposed * after * (norms[c] + before) * state.eta[g]
            # A bound on the logarithm decides most cases.
            if 2 * gain + 1 > 1 / odds or 2 * gain + math.log(odds) > 0:
                state.eta[g], before = eta, after
            for c in range(m):
                variance = 1 / (norms[c] + before)
                value = variance * changes[c] + math.sqrt(variance) * rng.standard_normal()
                if c:
                    column_add(design.X, last, change, residual)
                last, change, coef[start + c] = start + c, coef[start + c] - value, value
        # Trying and undoing a huge draw would leave its rounding error in the residual.
        elif m <= LARGEST_BLOCK and max(eta, state.eta[g]) <= largest:
            for j in range(start, start + m):
                changes[j] = draw_exponential_power(rng, prior.q, eta) - coef[j]
                norm, score = add_and_score(design.X, last, change, j, state.weights, residual)
                gain += changes[j] * (score - 0.5 * changes[j] * norm)
                last, change = j, -changes[j]
            for j in range(start, start + m):
                if gain > 0:
                    coef[j] += changes[j]
                elif j == last:
                    change = 0.0
                else:
                    column_add(design.X, j, changes[j], residual)
            if gain > 0:
                state.eta[g] = eta
                draw_mixing(rng, prior, state, g)
    column_add(design.X, last, change, residual)
    for i in range(len(fit)):
        fit[i] = state.response[i] - residual[i]
