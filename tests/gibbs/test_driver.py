"""How long a run is, for stand-in chains whose true ESS is known."""

import numpy as np
import pytest
from scipy.signal import lfilter

from pymc_epgig.data import prepare
from pymc_epgig.gibbs import driver
from pymc_epgig.gibbs.target import Target
from pymc_epgig.model.block_priors import BlockPrior
from pymc_epgig.model.description import Description

RNG = np.random.default_rng(0)
PROBLEM = prepare(RNG.normal(size=(9, 2)), RNG.normal(size=9), family="gaussian")


class Autoregression:
    """Its first number is a standard normal AR(1) series about a centre. The rest is noise."""

    def __init__(self, rng, time, centre):
        self.rng, self.memory, self.centre = rng, (time - 1) / (time + 1), centre
        self.last, self.history = rng.normal(), []

    def advance(self, _, rows, gaps, tune):
        shocks = np.sqrt(1 - self.memory**2) * self.rng.normal(size=gaps.sum())
        series = lfilter([1], [1, -self.memory], shocks, zi=[self.memory * self.last])[0]
        self.last = series[-1]
        self.history = [] if tune else [*self.history, series]
        rows[:] = self.rng.uniform(1, 2, rows.shape)
        rows[:, 0] = self.centre + series[gaps.cumsum() - 1]


@pytest.fixture
def target(monkeypatch):
    monkeypatch.setattr(Target, "to_user", lambda self, rng, rows: rows)
    return Target(Description(PROBLEM, BlockPrior.of()))


@pytest.fixture
def run_of(target, monkeypatch):
    def run(time, seed, centres=(0, 0, 0, 0)):
        rng = np.random.default_rng(seed)
        chains = [Autoregression(rng.spawn(1)[0], time, centre) for centre in centres]
        monkeypatch.setattr(driver, "start_chains", lambda *_: chains)
        return driver.run_chains(target, rng, cores=1), chains

    return run


def test_an_extended_run_is_spread_over_all_its_transitions(run_of):
    run, chains = run_of(time=16, seed=1)
    for draws, chain in zip(run.draws[..., 0], chains, strict=True):
        history = np.concatenate(chain.history)
        times = np.flatnonzero(np.isin(history, draws))
        np.testing.assert_array_equal(history[times], draws)
        assert len(history) > 1500 and run.thin == np.ceil(len(history) / 1000 - 0.01)
        # No stretch of the run has more than its share of the draws.
        np.testing.assert_allclose(times, np.linspace(0, len(history), 1000), atol=3 * run.thin)


@pytest.mark.parametrize("time", [12, 60])
def test_stopping_at_the_first_pass_neither_hides_slow_mixing_nor_overshoots(run_of, time):
    results = [run_of(time, seed) for seed in range(100)]
    assert all(run.agrees and run.suffices for run, _ in results)
    true_ess = np.array([4 * sum(map(len, chains[0].history)) / time for _, chains in results])
    assert np.quantile(true_ess, 0.05) > 300 and 400 < np.median(true_ess) < 800
    # An ESS of 400 promises this mean squared error, and 100 runs estimate it to within 14%.
    errors = np.array([run.draws[..., 0].mean() for run, _ in results])
    assert np.mean(errors**2) < 1.3 / 400


def test_chains_that_disagree_never_pass(run_of):
    run, _ = run_of(time=2, seed=0, centres=(0, 0, 0, 0.5))
    assert run.thin == driver.MOST_THINNING and not run.agrees


class Trapped(Autoregression):
    """It spends its first few hundred transitions far from the target."""

    def __init__(self, rng):
        super().__init__(rng, time=1, centre=0)
        self.left = rng.integers(400, 1000)

    def advance(self, data, rows, gaps, tune):
        super().advance(data, rows, gaps, tune)
        rows[gaps.cumsum() < self.left, 0] += 10
        self.left -= gaps.sum()


@pytest.mark.parametrize("seed", range(5))
def test_draws_from_a_mode_that_every_chain_leaves_are_dropped(target, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(driver, "start_chains", lambda *_: list(map(Trapped, rng.spawn(4))))
    run = driver.run_chains(target, rng, cores=1)
    assert run.agrees and run.suffices and run.draws[..., 0].max() < 5
