"""Where chains start."""

import math
from typing import Any

import numpy as np

from pymc_epgig.gibbs.blocked import BlockedChain, own_position
from pymc_epgig.gibbs.chain import Chain
from pymc_epgig.gibbs.schedule import Periods, Schedule
from pymc_epgig.gibbs.state import Position, Scales, eta_prior
from pymc_epgig.gibbs.target import Target
from pymc_epgig.model.draws import split_row
from pymc_epgig.priors import ShrinkagePrior
from pymc_epgig.priors.default import shape_of

#: How many transitions find the mode that lies far from zero, and then the scales that suit it.
SCOUTING = 50


def start_chains(target: Target, streams: list[np.random.Generator]) -> list[Any]:
    """Return a chain, or a blocked one, for each generator, from dispersed starts.

    If some columns need huge coefficients that cancel, the chains start there. The way back to zero
    is easy to find, and they jump back if that is where the mass is.
    """
    if target.model.several:
        return [_start_blocked(target, rng) for rng in streams]
    if len(target.model.contrast):
        freed = Target(target.model.freed)
        return [_start_far(target, freed, rng) for rng in streams]
    return [start_at(target, rng, _disperse(rng, target)) for rng in streams]


def start_at(target: Target, rng: np.random.Generator, position: Position) -> Chain | BlockedChain:
    """Return a chain, or a blocked one, at a given position."""
    family = target.model.family
    if not target.model.several:
        return Chain(rng, target.design, family, target.whole.prior, position)
    chains = [
        Chain(rng, block.design, family, block.prior, own_position(block, position, k))
        for k, block in enumerate(target.blocks)
    ]
    blocked = BlockedChain(target.blocks, chains)
    blocked.place(target.blocks, position)
    return blocked


def _start_far(target: Target, freed: Target, rng: np.random.Generator) -> Chain:
    """Start where a short run ends in which the collinear columns are unpenalized."""
    design, prior, model = target.design, target.whole.prior, target.model
    row = np.empty((1, target.row_length))
    start_at(freed, rng, _disperse(rng, freed)).advance(freed.data, row, SCOUTING, tune=True)
    draw = freed.to_user(rng, row)
    if not model.learned:
        split_row(draw, model.shapes)["global_scale"][:] = model.global_scale
    chain = Chain(rng, design, model.family, prior, target.from_user(draw[0]), target.contrast)
    # With the coefficients held, the prior widens to meet them.
    periods = Periods(exact=0, rows=1 if design.augmented else 0)
    if prior.learned:
        periods = periods._replace(slab=1) if prior.adaptive else periods._replace(size=1)
    chain.tuning = chain.tuning._replace(schedule=Schedule(chain.tuning.schedule.sweeps, periods))
    chain.sweep(design, np.zeros(SCOUTING, dtype=np.int64), row)
    chain.revise(design, afresh=True)
    return chain


def _start_blocked(target: Target, rng: np.random.Generator) -> BlockedChain:
    """Start each block as if it were alone."""
    return BlockedChain(target.blocks, [start_chains(part, [rng])[0] for part in target.parts])


def _disperse(rng: np.random.Generator, target: Target) -> Position:
    """Return a random start: the shared scales, and coefficients to match."""
    prior, family, penalized = (
        target.whole.prior,
        target.model.family,
        target.whole.prior.bounds[-1],
    )
    sigma = rng.uniform(0.2, 1.2) if family.scaled else 1.0
    s = sigma * prior.global_scale * (math.exp(rng.normal(0, 1.5)) if prior.learned else 1.0)
    scales = Scales(sigma, s, float(shape_of(rng.beta(*prior.sparsity_prior), prior.knee)))
    gamma, beta, alpha = eta_prior(prior, scales._replace(s=1.0))
    unit = ShrinkagePrior(q=prior.q, gamma=gamma, beta=beta, alpha=alpha, eta=prior.eta or None)
    coef = rng.standard_normal(penalized + len(prior.free_sd))
    coef /= math.sqrt(len(coef))
    coef[:penalized] = (s * unit.rvs(size=penalized, random_state=rng)).clip(-1, 1)
    if not family.scaled:
        design = target.design
        if not design.augmented:
            # An exponential mean must not start far above the data.
            coef /= max(np.abs(design.times(coef)).max() / 2, 1.0)
        # A rare outcome's log odds would take long to reach by small steps.
        level = family.fit_intercept(target.model.response, family.start())
        coef[-design.X.copies :] += np.ravel(level) @ design.basis
    return Position(coef, scales, family.start()[family.scaled :] * rng.uniform(0.5, 2))
