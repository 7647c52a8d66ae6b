"""The surrogate's response is drawn as its Metropolis ratio assumes, and the ratio is right.

The response's noise is part of the chain's state, and is renewed only slowly. So an error in its
draw takes more proposals to reach the coefficients than the tests of invariance make.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from pymc_epgig.data import prepare
from pymc_epgig.gibbs.starts import start_chains
from pymc_epgig.gibbs.surrogate.metropolis import PERSISTENCE
from pymc_epgig.gibbs.target import Target
from pymc_epgig.model.block_priors import BlockPrior
from pymc_epgig.model.description import Description

both_layouts = pytest.mark.parametrize("n", [30, 200], ids=["a row for each row", "compressed"])


class Counts:
    """A tuned chain for Poisson counts, with its surrogate's formulas written out in NumPy."""

    def __init__(self, n):
        rng = np.random.default_rng(0)
        X = rng.standard_normal((n, 20))
        self.y = rng.poisson(np.exp(1 + 0.5 * X[:, 0]))
        target = Target(Description(prepare(X, self.y, family="poisson"), BlockPrior.of()))
        self.design, [self.chain] = target.design, start_chains(target, [rng])
        self.chain.advance(self.design, np.empty((1, target.row_length)), 40, tune=True)
        self.state, self.own = self.chain.state, self.chain.approximation
        self.own.permit(self.design, greedy=False)
        self.own.follow = 0.6
        assert bool(self.own.compressed) == (n == 200)
        assert (self.own.damping > 0).all()

    def proposal(self):
        """Return a context that draws the response on entry, and accepts or refuses on exit."""
        return self.chain.gaussian(self.design)

    def rate(self, coef):
        return np.exp(self.design.block @ coef + self.design.response.offset)

    def fit(self, coef):
        return (self.own.compressed or self.design).block @ coef

    def response_distribution(self, coef):
        """Return N(f + g/W, t/W²), where g mixes the likelihood's slope with a Gaussian's."""
        own, weights, fit = self.own, self.state.weights, self.fit(coef)
        slope = self.y - self.rate(coef)
        if own.compressed:
            slope = own.lift @ (slope @ self.design.block)
        slope = 0.6 * slope + 0.4 * (own.pulls - (weights - own.damping) * fit)
        return stats.norm(fit + slope / weights, np.sqrt(own.damping) / weights)

    def noise(self):
        """Return the response in standard units of its distribution at the present coefficients."""
        normal = self.response_distribution(self.state.coef)
        return (self.state.response - normal.mean()) / normal.std()

    def log_weight(self, coef):
        """Return the log density of the data and the response, over that in the surrogate."""
        response = self.state.response
        joint = stats.poisson.logpmf(self.y, self.rate(coef)).sum()
        joint += self.response_distribution(coef).logpdf(response).sum()
        return joint - stats.norm.logpdf(response, self.fit(coef), self.state.weights**-0.5).sum()


@both_layouts
def test_the_noise_of_the_response_stays_standard_normal(n):
    counts, before, after = Counts(n), [], []
    normal = counts.response_distribution(counts.state.coef)
    for _ in range(1000):
        before.append(counts.chain.rng.standard_normal(out=counts.own.memory.carried[1]).copy())
        with counts.proposal():
            after.append(counts.state.response.copy())
    before, after = np.ravel(before), ((after - normal.mean()) / normal.std()).ravel()
    assert stats.kstest(after, "norm").pvalue > 0.01
    # The fresh part is small, so an error in it shows best alone.
    fresh = (after + PERSISTENCE * before) / np.sqrt(1 - PERSISTENCE**2)
    for values, expected in (fresh, 0), (fresh**2, 1), (fresh * before, 0):
        assert abs(values.mean() - expected) < 4 * stats.sem(values)


@both_layouts
def test_the_ratio_is_that_of_the_joint_densities(n):
    counts, rng, chances, taken = Counts(n), np.random.default_rng(1), [], []
    coef, memory = counts.state.coef, counts.own.memory
    for _ in range(100):
        old, memory.acceptances[0] = coef.copy(), 0.0
        with counts.proposal():
            coef += rng.normal(0, 0.1 / np.sqrt(n), len(coef))
            new = coef.copy()
        chances.append(min(np.exp(counts.log_weight(new) - counts.log_weight(old)), 1.0))
        assert memory.acceptances[0] == pytest.approx(chances[-1], rel=1e-6)
        taken.append((coef == new).all())
        assert_array_equal(coef, new if taken[-1] else old)
        # Either way, the noise that is carried on is that of the response about the present fit.
        assert_allclose(counts.own.memory.carried[1], counts.noise(), atol=1e-6)
    chances = np.array(chances)
    assert 5 < sum(taken) < 95
    assert abs(sum(taken) - chances.sum()) < 4 * np.sqrt(chances @ (1 - chances))
