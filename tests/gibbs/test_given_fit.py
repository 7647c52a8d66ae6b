import numpy as np
import pytest
from scipy import stats

from pymc_epgig.data import prepare
from pymc_epgig.gibbs.moves.given_fit import fit_covariance, move_given_fit, row_basis
from pymc_epgig.gibbs.starts import start_chains
from pymc_epgig.gibbs.target import Target
from pymc_epgig.gibbs.workspace import Workspace
from pymc_epgig.model.block_priors import BlockPrior
from pymc_epgig.model.description import Description


@pytest.fixture(scope="module")
def target():
    """Four classes, and rows that repeat each other, so that X X' is singular."""
    X = np.random.default_rng(0).standard_normal((10, 80))[np.arange(12) % 10]
    problem = prepare(X, np.arange(12) % 4, family="multinomial")
    return Target(Description(problem, BlockPrior.of()))


def test_the_density_of_the_fit_is_scipys(target):
    rng, X, rows = np.random.default_rng(1), target.design.block[:10], row_basis(target.design)
    coef, gaps = rng.standard_normal((81, 3)), []
    for sd in rng.lognormal(size=(4, 81)):
        expected = stats.multivariate_normal(cov=X * sd**2 @ X.T).logpdf((X @ coef).T).sum()
        gaps.append(fit_covariance(rows, sd.repeat(3), rows @ coef).density - expected)
    # They differ by a constant: the Jacobian of the change of basis.
    np.testing.assert_allclose(gaps, gaps[0], atol=1e-9)


def test_the_coefficients_move_and_the_fit_does_not(target):
    rng, design = np.random.default_rng(2), target.design
    [chain] = start_chains(target, [rng])
    state = chain.state
    assert chain.tuning.given_fit > 0
    state.shape[0], state.eta[:], before = 1.0, state.s[0] ** 2, state.coef.copy()
    move_given_fit(rng, row_basis(design), chain.prior, state, Workspace.make(design, state, 1))
    assert (state.coef != before).all()
    np.testing.assert_allclose(design.times(state.coef), design.times(before), atol=1e-10)
