"""Exact draws of the variables that make the prior Gaussian."""

import numpy as np

from pymc_epgig._runtime.jit import inner, kernel
from pymc_epgig.gibbs.state import LEAST_WIDTH, Prior, State, eta_prior, power, scales_of, width_of
from pymc_epgig.special.normal_mixture import draw_normal_scale
from pymc_epgig.special.variates import draw_gig


@inner(forceinline=True)
def group_size(prior: Prior, state: State, g: int) -> float:
    """Return the sum of ``|coef|^q`` over a group."""
    total = 0.0
    for j in range(prior.bounds[g], prior.bounds[g + 1]):
        total += power(max(abs(state.coef[j]), LEAST_WIDTH), prior.q)
    return total


@kernel(_nrt=False)
def draw_eta(rng: np.random.Generator, prior: Prior, state: State, least: float) -> None:
    """Draw ``eta`` given the coefficients, for the groups whose size is at least ``least``."""
    gamma, beta, alpha = eta_prior(prior, scales_of(state))
    fixed = prior.eta * power(state.s[0], prior.q)
    for g in range(len(state.eta)):
        if prior.eta:
            state.eta[g] = fixed
        else:
            size, m = group_size(prior, state, g), prior.bounds[g + 1] - prior.bounds[g]
            if size < least:
                continue
            state.eta[g] = draw_gig(rng, gamma - m / prior.q, beta + size, alpha)
        draw_mixing(rng, prior, state, g)


def draw_large_eta(rng: np.random.Generator, prior: Prior, state: State, least: float) -> None:
    """Do as :func:`draw_eta`, for a sweep to call by address."""
    draw_eta(rng, prior, state, least)


@inner
def draw_mixing(rng: np.random.Generator, prior: Prior, state: State, g: int) -> None:
    """Draw the normal scale of each coefficient of a group, given its ``eta``."""
    width = width_of(state.eta[g], prior.q)
    for j in range(prior.bounds[g], prior.bounds[g + 1]):
        state.mixing[j] = draw_normal_scale(rng, prior.q, state.coef[j] / width)
