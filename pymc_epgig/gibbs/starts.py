"""Where chains start."""

import math
from typing import Any

import numpy as np

from pymc_epgig.gibbs.blocked import Team, own_position
from pymc_epgig.gibbs.chain import Chain
from pymc_epgig.gibbs.schedule import Periods
from pymc_epgig.gibbs.state import Position, Scales, eta_law
from pymc_epgig.gibbs.target import Target
from pymc_epgig.model.draws import split_row
from pymc_epgig.priors import ShrinkagePrior
from pymc_epgig.priors.default import shape_of

#: How many transitions find the mode that lies far from zero, and then the scales that suit it.
SCOUTING = 50


def start_chains(target: Target, streams: list[np.random.Generator]) -> list[Any]:
    """Return a chain, or a team of them, for each generator, from dispersed starts.

    If some columns need huge coefficients that cancel, the chains start there. The way back to zero
    is easy to find, and they leap back if that is where the mass is.
    """
    if target.model.several:
        return [_start_team(target, rng) for rng in streams]
    design, law, model = target.design, target.law, target.model
    if not len(model.contrast):
        return [Chain(rng, design, model.family, law, _disperse(rng, target)) for rng in streams]
    freed, chains, place = Target(model.freed), [], np.zeros(SCOUTING, dtype=np.int64)
    for rng in streams:
        row = np.empty((1, target.row_length))
        scout = Chain(rng, freed.design, model.family, freed.law, _disperse(rng, freed))
        scout.advance(freed.design, row, SCOUTING, tune=True)
        freed.to_user(rng, row)
        if not model.learned:
            split_row(row, model.shapes)["global_scale"][:] = model.global_scale
        chain = Chain(rng, design, model.family, law, target.from_user(row[0]), target.contrast)
        # With the coefficients held, the prior widens to meet them.
        widens = int(law.learned)
        periods = Periods(0, int(design.augmented), **{"slab" if law.adaptive else "size": widens})
        chain.tuning = chain.tuning._replace(periods=periods, offers=0)
        chain.sweep(design, place, row)
        chain.revise(design, afresh=True)
        chains.append(chain)
    return chains


def start_at(target: Target, rng: np.random.Generator, position: Position) -> Chain | Team:
    """Return a chain, or a team of them, at a given position."""
    family = target.model.family
    if not target.model.several:
        return Chain(rng, target.design, family, target.law, position)
    chains = [
        Chain(rng, member.design, family, member.law, own_position(member, position, k))
        for k, member in enumerate(target.members)
    ]
    return Team(target.members, chains)


def _start_team(target: Target, rng: np.random.Generator) -> Team:
    """Start each block as if it were alone, and the random intercepts at 0."""
    chains = [start_chains(part, [rng])[0] for part in target.parts]
    sigma, parameters = chains[0].state.sigma[0], chains[0].state.parameters
    for member in target.members[len(chains) :]:
        scales = Scales(sigma, sigma * member.law.global_scale * rng.uniform(0.2, 1), 0.0)
        position = Position(np.zeros(len(member.columns)), scales, parameters)
        chains.append(Chain(rng, member.design, target.model.family, member.law, position))
    return Team(target.members, chains)


def _disperse(rng: np.random.Generator, target: Target) -> Position:
    """Return a random start: the shared scales, and coefficients to match."""
    law, family, penalized = target.law, target.model.family, target.law.bounds[-1]
    sigma = rng.uniform(0.2, 1.2) if family.scaled else 1.0
    s = sigma * law.global_scale * (math.exp(rng.normal(0, 1.5)) if law.learned else 1.0)
    scales = Scales(sigma, s, float(shape_of(rng.beta(*law.sparsity_prior), law.knee)))
    gamma, beta, alpha = eta_law(law, scales._replace(s=1.0))
    prior = ShrinkagePrior(q=law.q, gamma=gamma, beta=beta, alpha=alpha, eta=law.eta or None)
    coef = rng.standard_normal(penalized + len(law.free_sd))
    coef /= math.sqrt(len(coef))
    coef[:penalized] = (s * prior.rvs(size=penalized, random_state=rng)).clip(-1, 1)
    if not family.scaled:
        design = target.design
        if not design.augmented:
            # An exponential mean must not start far above the data.
            coef /= max(np.abs(design.times(coef)).max() / 2, 1.0)
        # A rare outcome's log odds would take long to reach by small steps.
        level = family.fit_intercept(target.model.response, family.start())
        coef[-design.X.copies :] += np.ravel(level) @ design.basis
    return Position(coef, scales, family.start()[family.scaled :] * rng.uniform(0.5, 2))
