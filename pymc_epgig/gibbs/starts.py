"""Where chains start."""

import math

import numpy as np

from pymc_epgig.data.contrasts import unpenalize
from pymc_epgig.gibbs.law import Scales, eta_law
from pymc_epgig.gibbs.target import Target, split_row
from pymc_epgig.gibbs.transition import Chain
from pymc_epgig.gibbs.tuning import Periods
from pymc_epgig.priors import ShrinkagePrior
from pymc_epgig.priors.default import shape_of

#: How many transitions find the mode that lies far from zero, and then the scales that suit it.
SCOUTING = 30


def start_chains(target: Target, streams: list[np.random.Generator]) -> list[Chain]:
    """Return a chain for each generator, from dispersed starts.

    If some columns need huge coefficients that cancel, the chains start there. The way back to zero
    is easy to find, and they leap back if that is where the mass is.
    """
    design, law = target.design, target.law
    if not len(target.contrast):
        return [Chain(rng, design, law, *_disperse(rng, target)) for rng in streams]
    freed = Target.with_defaults(unpenalize(target.problem, target.contrast), target.prior)
    chains, place = [], np.zeros(SCOUTING, dtype=np.int64)
    for rng in streams:
        row = np.empty((1, target.row_length))
        scout = Chain(rng, freed.design, freed.law, *_disperse(rng, freed))
        scout.advance(freed.design, row, SCOUTING, tune=True)
        freed.to_user(rng, row)
        if not target.learned:
            split_row(row)["global_scale"][:] = target.global_scale
        split_row(row)["sparsity"][:] = split_row(row)["sparsity"].clip(0.1, 0.9)
        chain = Chain(
            rng, design, law, *target.from_user(row[0]), target.groups_of(target.contrast)
        )
        # With the coefficients held, the prior widens to meet them.
        widens = int(law.learned)
        periods = Periods(slab=widens) if law.adaptive else Periods(size=widens)
        chain.tuning = chain.tuning._replace(periods=periods)
        chain.sweep(design, place, row)
        chain.revise(design, afresh=True)
        chains.append(chain)
    return chains


def _disperse(rng: np.random.Generator, target: Target) -> tuple[np.ndarray, Scales]:
    """Return a random start: the shared scales, and coefficients to match."""
    law, penalized = target.law, target.law.bounds[-1]
    sigma = 1.0 if target.logistic else rng.uniform(0.2, 1.2)
    s = sigma * law.global_scale * (math.exp(rng.normal(0, 1.5)) if law.learned else 1.0)
    scales = Scales(sigma, s, float(shape_of(rng.beta(*law.sparsity_prior), law.knee)))
    gamma, beta, alpha = eta_law(law, scales._replace(s=1.0))
    prior = ShrinkagePrior(q=law.q, gamma=gamma, beta=beta, alpha=alpha, eta=law.eta or None)
    coef = rng.standard_normal(penalized + len(law.free_sd))
    coef /= math.sqrt(len(coef))
    coef[:penalized] = (s * prior.rvs(size=penalized, random_state=rng)).clip(-1, 1)
    return coef, scales
