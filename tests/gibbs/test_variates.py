import numpy as np
import pytest
from scipy import integrate, stats

from pymc_epgig._runtime.jit import kernel
from pymc_epgig.gibbs.moves.latents import draw_eta
from pymc_epgig.gibbs.state import Prior, State
from pymc_epgig.special.normal_mixture import draw_normal_scale


@kernel(cache=False)
def normal_scales(rng, q, x):
    for i in range(len(x)):
        x[i] = draw_normal_scale(rng, q, x[i])
    return x


def local_scales(coef, *gig):
    bounds = np.arange(len(coef) + 1)
    prior = Prior(*gig, 0.0, False, 0.0, (1.0, 1.0), 1.0, False, bounds, np.ones(0))
    state = State(*np.ones((len(State._fields), len(coef))))._replace(coef=coef, tallies=np.eye(2))
    draw_eta(np.random.default_rng(3), prior, state, 0.0)
    return state


@pytest.mark.parametrize("q", [0.2, 0.5, 1.0, 1.5, 1.99, 2.0])
def test_a_value_over_its_normal_scale_is_standard_normal(q):
    rng = np.random.default_rng(2)
    x = stats.gennorm.rvs(q, scale=2 ** (1 / q), size=30_000, random_state=rng)
    sd = normal_scales(rng, q, x.copy())
    assert stats.kstest(x / sd, "norm").pvalue > 1e-3
    assert abs(stats.pearsonr(np.abs(x / sd), np.log(sd) + rng.normal(0, 1e-9, len(x)))[0]) < 0.025


@pytest.mark.parametrize("b", [0.0, 1e-300, 1e-17])
@pytest.mark.parametrize(
    ("q", "gamma", "beta", "alpha"),
    [(1.0, -0.5, 1.0, 4.0), (2.0, -0.5, 1.0, 0.0), (1.0, 1.5, 0.0, 1.0), (0.5, 2.5, 0.1, 1.0)],
)
def test_the_local_scale_at_zero_follows_its_distribution(b, q, gamma, beta, alpha):
    count = 20_000
    state = local_scales(np.full(count, b), q, gamma, beta, alpha)
    assert np.all((state.eta > 0) & (state.mixing > 0) & np.isfinite(state.eta * state.mixing))

    log_eta = np.linspace(-40, 40, 40_001)
    density = (gamma - 1 / q) * log_eta - 0.5 * alpha * np.exp(log_eta)
    density -= 0.5 * (beta + b**q) * np.exp(-log_eta)
    cdf = integrate.cumulative_trapezoid(np.exp(density - density.max()), initial=0)
    assert (
        stats.kstest(np.interp(np.log(state.eta), log_eta, cdf / cdf[-1]), "uniform").pvalue > 1e-3
    )


def test_a_pole_gives_usable_scales_at_zero():
    state = local_scales(np.zeros(1000), 2.0, 0.1, 0.0, 1.0)
    assert np.all((state.eta > 0) & np.isfinite(state.eta))
