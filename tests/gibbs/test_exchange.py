"""The exchange remembers the places that it tried. Plain Metropolis must take the same steps."""

import copy

import numpy as np
from scipy.special import expit, log_expit

from pymc_epgig.data import prepare
from pymc_epgig.gibbs.moves.swaps import TRIES
from pymc_epgig.gibbs.schedule import STRONG, Periods, Schedule
from pymc_epgig.gibbs.starts import start_chains
from pymc_epgig.gibbs.target import Target
from pymc_epgig.model.block_priors import BlockPrior
from pymc_epgig.model.description import Description


def plain_exchange(rng, X, y, coef, holder):
    """Move the one strong coefficient among the columns. The last column is the intercept's."""
    coef, scores = coef.copy(), (y - expit(coef[-1])) @ X[:, :-1]
    weights = scores**10
    rng.random()  # The kernel spends this number on picking the holder.
    for _ in range(4 * TRIES):
        other = weights.cumsum().searchsorted(rng.random() * weights.sum(), side="right")
        proposal = coef.copy()
        proposal[[holder, other]] = np.sign(scores[holder] * scores[other]) * coef[[other, holder]]
        before, after = (log_expit((2 * y - 1) * (X @ b)).sum() for b in (coef, proposal))
        if after - before + np.log(weights[holder] / weights[other]) > -rng.standard_exponential():
            coef, holder = proposal, other
    return coef


def test_the_memory_changes_no_step():
    rng = np.random.default_rng(0)
    common = rng.standard_normal((12, 1))
    X, y = common + 0.4 * rng.standard_normal((12, 8)), 1.0 * (common[:, 0] > 0)
    target = Target(Description(prepare(X, y, family="logistic"), BlockPrior.of()))
    [chain], design, moved = start_chains(target, [rng]), target.design, 0
    schedule = Schedule(1, Periods(rows=0, latents=0, exchange=1))
    chain.tuning = chain.tuning._replace(schedule=schedule, visible=1.0, crowd=0.0, longest=1)
    for _ in range(200):
        # No latent rows are drawn after the first transition.
        chain.steps, state = 1, chain.state
        state.coef[:], state.eta[:] = rng.standard_normal(9), 1.0
        state.coef[0], state.eta[0] = 3.0, 2 * STRONG
        expected = plain_exchange(copy.deepcopy(rng), design.block, y, state.coef, 0)
        chain.sweep(design, np.zeros(1, dtype=int), np.empty((1, target.row_length)))
        np.testing.assert_array_equal(state.coef, expected)
        moved += state.eta[0] == 1.0
    assert moved > 50
