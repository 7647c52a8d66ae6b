"""Slice moves of a family's parameters other than a noise scale, under the exact likelihood.

The parameters are in rising order. Each move stretches the gap between one of them and its
neighbour towards 0, and pushes along those beyond. A single one is thus moved on the log scale.
"""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner
from pymc_epgig.families import kernels
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.likelihood import set_parameters, set_trial
from pymc_epgig.gibbs.schedule import SLICE
from pymc_epgig.gibbs.state import State
from pymc_epgig.gibbs.workspace import Workspace

#: The widest first interval in the log of a gap. It spans the bulk of a prior.
WIDEST = 4.0


@inner
def _log_density(design: Design, state: State, work: Workspace, k: int, d: float) -> float:
    """Write the parameters with gap ``k`` times exp(d) to the workspace, and score them."""
    values, trial = state.parameters, work.parameters[int(design.scaled) :]
    side = 1 if values[k] > 0 else -1
    push = (values[k] - (values[k - side] if len(values) > 1 else 0.0)) * math.expm1(d)
    for j in range(len(values)):
        beyond = j >= k if side > 0 else j <= k
        trial[j] = values[j] + push if beyond else values[j]
    prior = kernels.log_prior(design.kernels, trial)
    if not prior > -math.inf:
        return -math.inf
    return prior + kernels.whole_likelihood(
        design.kernels, design.response, work.parameters, work.trial, work.terms[0]
    )


def move_parameters(
    rng: np.random.Generator, design: Design, state: State, work: Workspace, width: float
) -> None:
    """Update each parameter but one that is held at 0. Any latent rows must be drawn after this."""
    set_parameters(design, state, work, state.sigma[0], 1.0)
    set_trial(design, work, work.fit, work.fit, 0.0)
    density = math.nan
    for k in range(len(state.parameters)):
        if not state.parameters[k]:
            continue
        if math.isnan(density):
            density = _log_density(design, state, work, k, 0.0)
        # One width has to serve gaps that are known well and poorly.
        span = min(width * math.exp(rng.standard_normal()), WIDEST)
        level, low = density - rng.standard_exponential(), -span * rng.random()
        high = low + span
        state.tallies[SLICE, 1] += 1
        while high - low > 1e-12:
            state.tallies[SLICE, 0] += 1
            d = low + (high - low) * rng.random()
            proposed = _log_density(design, state, work, k, d)
            if proposed > level:
                density = proposed
                for j in range(len(state.parameters)):
                    state.parameters[j] = work.parameters[j + design.scaled]
                break
            low, high = (d, high) if d < 0 else (low, d)
