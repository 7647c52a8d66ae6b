import numpy as np
import pytest
from scipy import sparse

from pymc_epgig import priors
from pymc_epgig.data import prepare
from pymc_epgig.gibbs import design as design_module
from pymc_epgig.gibbs.driver import run_chains
from pymc_epgig.gibbs.schedule import Periods, Schedule
from pymc_epgig.gibbs.starts import start_chains
from pymc_epgig.gibbs.target import Target
from pymc_epgig.model.block_priors import BlockPrior
from pymc_epgig.model.description import Description, matching_scale


def target_of(X, y, **options):
    return Target(Description(prepare(X, y, family="gaussian"), BlockPrior.of(**options)))


def regression(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) * (rng.random((n, p)) < 0.6)
    return X, X[:, :3] @ [2.0, -1.0, 0.5] + rng.standard_normal(n)


@pytest.mark.parametrize(("n", "p", "layout"), [(60, 8, "gram"), (15, 40, "wide"), (30, 20, "cg")])
def test_a_ridge_prior_gives_the_closed_form_posterior(n, p, layout, monkeypatch):
    X, y = regression(n, p)
    if layout == "cg":
        monkeypatch.setattr(design_module, "dense_limit", lambda X: 0)
    prior = priors.exponential_power(q=2, eta=1)
    target = target_of(
        sparse.csr_array(X) if layout == "cg" else X, y, prior=prior, global_scale=0.5
    )
    assert (bool(target.design.gram.size), bool(target.design.pseudo_precision)) == (
        layout == "gram",
        layout == "cg",
    )
    run = run_chains(target, np.random.default_rng(1), draws=700, tune=20, chains=1)

    # The posterior mean of the coefficients does not depend on sigma.
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    mean = np.linalg.solve(Z.T @ Z + 4 * np.eye(p), Z.T @ (y - y.mean())) / X.std(axis=0)
    draws = run.draws[0, :, :p]
    assert np.abs((draws.mean(axis=0) - mean) / draws.std(axis=0) * np.sqrt(run.ess[:p])).max() < 4


def test_tall_data_are_compressed_to_a_size_that_ignores_n():
    shapes = {target_of(*regression(n, 10)).design.block.shape for n in (50, 5000)}
    assert shapes == {(12, 11)}


def test_a_large_sparse_design_stays_sparse():
    X = sparse.random_array((3000, 2000), density=0.002, rng=0, format="csr")
    design = target_of(X, np.random.default_rng(0).standard_normal(3000)).design
    assert len(design.X.values) < 2 * X.nnz


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_full_workspace_changes_no_draw(family):
    X, y = regression(30, 12)
    target = Target(Description(prepare(X, np.exp(y).round(), family=family), BlockPrior.of()))
    ends = []
    for capacity in (1, 13):
        [chain] = start_chains(target, [np.random.default_rng(4)])
        chain._allocate(target.design, capacity)
        chain.advance(target.design, np.empty((1, target.row_length)), 10, tune=True)
        ends.append(chain.state.coef)
        assert len(chain._work.active.columns) > 1
    np.testing.assert_allclose(*ends, rtol=1e-9)


@pytest.mark.parametrize("share", [0.001, 0.2, 0.9])
def test_the_matching_scale_puts_the_share_beyond_the_threshold(share):
    laplace = priors.exponential_power(q=1, eta=0.5)
    assert np.exp(-0.3 / matching_scale(laplace, share, 0.3)) == pytest.approx(share, rel=2e-3)


@pytest.mark.parametrize("p", [5, 60], ids=["second batch|tall", "second batch|wide"])
def test_a_batch_alone(p):
    """One that reuses the last one's likelihood and slope draws what a fresh one would."""
    X, y = regression(40, p)
    problem = prepare(X, np.exp(y / 3).round(), family="poisson")
    target, rows = Target(Description(problem, BlockPrior.of())), np.zeros((2, 30, p + 4))
    for batches, own in zip((1, 4), rows, strict=True):
        [chain] = start_chains(target, [np.random.default_rng(0)])
        chain.advance(target.design, own[:1], 40, tune=True)
        periods = Periods(1, 0, 0, surrogate=1), Periods(0, 0, refresh=1, scan=1)
        schedule = Schedule(4 // batches, *periods, batches, chain.tuning.schedule.batch_length)
        chain.tuning = chain.tuning._replace(schedule=schedule)
        chain.approximation.permit(target.design, greedy=False)
        chain.sweep(target.design, np.arange(30), own)
    assert len(np.unique(rows[0, :, 0])) > 15
    np.testing.assert_allclose(*rows, rtol=1e-6)
