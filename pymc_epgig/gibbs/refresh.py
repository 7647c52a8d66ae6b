"""A pass that offers every group a fresh draw from the prior, at a tenth of the cost of a visit.

The data accept it for a group in the spike, which the scan visits too seldom to keep moving, and
for most groups when all the effects are small.
"""

import math

import numpy as np

from pymc_epgig._jit import inner
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.latents import draw_mixing
from pymc_epgig.gibbs.law import Law, State, eta_law, scales_of
from pymc_epgig.gibbs.workspace import LARGEST_BLOCK, Workspace
from pymc_epgig.linalg.columns import column_add, column_score
from pymc_epgig.special.variates import draw_exponential_power, draw_gig


@inner
def refresh(
    rng: np.random.Generator,
    design: Design,
    law: Law,
    state: State,
    room: Workspace,
    largest: float,
) -> None:
    """Update each group, unless both its ``eta`` and its coefficients would exceed ``largest``."""
    gamma, beta, alpha = eta_law(law, scales_of(state))
    fit, residual, changes, coef = room.fit, room.per_row, room.per_column, state.coef
    for i in range(len(fit)):
        residual[i] = state.response[i] - fit[i]
    for g in range(len(state.eta)):
        start, m = law.bounds[g], law.bounds[g + 1] - law.bounds[g]
        eta, gain = draw_gig(rng, gamma, beta, alpha), rng.standard_exponential()
        if m == 1 and law.q == 2:
            # One normal coefficient can be integrated out, and then drawn.
            norm, score = column_score(design.X, start, state.weights, residual)
            score += norm * coef[start]
            variance, offered = 1 / (norm + 1 / state.eta[g]), 1 / (norm + 1 / eta)
            # This is the difference of the variances, which would cancel for a huge coefficient.
            gain += 0.5 * (score * offered) * (score * variance) * (1 / state.eta[g] - 1 / eta)
            odds = offered * state.eta[g] / (variance * eta)
            # A bound on the logarithm settles most cases.
            if 2 * gain + 1 > 1 / odds or 2 * gain + math.log(odds) > 0:
                state.eta[g], variance = eta, offered
            value = variance * score + math.sqrt(variance) * rng.standard_normal()
            column_add(design.X, start, coef[start] - value, residual)
            coef[start] = value
        # Trying and undoing a huge draw would leave its rounding error in the residual.
        elif m <= LARGEST_BLOCK and max(eta, state.eta[g]) <= largest:
            for j in range(start, start + m):
                changes[j] = draw_exponential_power(rng, law.q, eta) - coef[j]
                norm, score = column_score(design.X, j, state.weights, residual)
                gain += changes[j] * (score - 0.5 * changes[j] * norm)
                column_add(design.X, j, -changes[j], residual)
            for j in range(start, start + m):
                if gain > 0:
                    coef[j] += changes[j]
                else:
                    column_add(design.X, j, changes[j], residual)
            if gain > 0:
                state.eta[g] = eta
                draw_mixing(rng, law, state, g)
    for i in range(len(fit)):
        fit[i] = state.response[i] - residual[i]
