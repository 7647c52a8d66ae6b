import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from pymc_epgig._runtime.jit import kernel
from pymc_epgig.special import gig_rvs
from pymc_epgig.special.canonical import FIXED, MIXED, POSITIVE, draw_array
from pymc_epgig.special.cdf import log_cdf_array
from pymc_epgig.special.variates import draw_inverse_gaussian

WEIGHTS = [(1, 1), (1e-3, 5), (1e-8, 1e-8), (1e9, 1e9), (1e-200, 1), (1, 1e-200), (0, 2), (2, 0)]


@kernel(cache=False)
def inverse_gaussian(rng, mean, shape):
    return draw_inverse_gaussian(rng, mean, shape)


def follows(draws, *law):
    return stats.kstest(np.exp(log_cdf_array(draws, 1, *law)), "uniform").pvalue > 1e-4


@pytest.mark.parametrize("gamma", [0, 0.05, 0.5, -0.5, 1.5, -1.5, 0.75, -0.25, -3, 250])
@pytest.mark.parametrize("route", [float, np.atleast_1d], ids=["shared", "per element"])
def test_gig_draws_follow_the_cdf(gamma, route):
    for seed, (beta, alpha) in enumerate(WEIGHTS):
        if (beta or gamma > 0) and (alpha or gamma < 0):
            draws = gig_rvs(route(gamma), beta, alpha, size=3000, random_state=seed)
            assert follows(draws, POSITIVE, 1, gamma, beta, alpha), (beta, alpha)


@pytest.mark.parametrize(
    "law", [(0.5, 2.5, 1, 1), (1, -0.5, 0.1, 0), (2, 0.2, 0, 3), (40, 0, 1, 2)]
)
def test_mixed_draws_follow_the_cdf(law):
    assert follows(draw_array(np.random.default_rng(0), MIXED, *law, size=4000), MIXED, *law)


@pytest.mark.parametrize(
    ("gamma", "b", "mean"), [(0.75, 1e-8, 1.5e8), (250, 1.8, 277.78139), (2.5, 1000, 1.003003)]
)
@pytest.mark.parametrize("route", [float, np.atleast_1d], ids=["shared", "per element"])
def test_means_of_awkward_laws(gamma, b, mean, route):
    draws = gig_rvs(route(gamma), b, b, size=200_000, random_state=0)
    assert abs(draws.mean() - mean) < 4 * stats.sem(draws)


@pytest.mark.parametrize("q", [0.5, 1, 2, 500])
def test_exponential_power_draws(q):
    draws = draw_array(np.random.default_rng(0), FIXED, q, 1 / q, 0, 2, size=20_000)
    assert np.all(draws != 0)
    # SciPy's CDF underflows near 0 at q = 500, where the density is flat.
    law = stats.gennorm(q)
    cdf = np.where(abs(draws) ** q < 1e-30, 0.5 + draws * law.pdf(0), law.cdf(draws))
    assert stats.kstest(cdf, "uniform").pvalue > 1e-3


@pytest.mark.parametrize(
    ("mean", "law"),
    [(2.0, stats.invgauss(2 / 3, scale=3)), (1e17, stats.levy(0, 3)), (np.inf, stats.levy(0, 3))],
)
def test_inverse_gaussian_does_not_cancel(mean, law):
    rng = np.random.default_rng(0)
    draws = [inverse_gaussian(rng, mean, 3.0) for _ in range(4000)]
    assert stats.kstest(draws, law.cdf).pvalue > 1e-3


def test_extreme_draws_stay_positive_and_finite():
    gamma, beta, alpha = [1e-9, -0.01, 0, 1e300], [0, 1, 1e-300, 1], [1, 0, 1e-300, 1e-300]
    for law in (gamma, beta, alpha), *zip(gamma, beta, alpha, strict=True):
        draws = gig_rvs(*law, size=(500, 4), random_state=0)
        assert np.all((draws > 0) & (draws < np.inf))


def test_shared_draws_reach_the_tails():
    draws = gig_rvs(0.3, 0, 2, size=3_000_000, random_state=0)
    p = np.array([0, 1e-5, 1e-4, 1e-3, 0.01, 0.5, 0.99, 0.999, 0.9999, 0.99999, 1])
    counts = np.histogram(draws, stats.gamma(0.3).ppf(p))[0]
    assert stats.chisquare(counts, np.diff(p) * draws.size).pvalue > 1e-3


def test_draws_do_not_depend_on_layout():
    beta = np.arange(1.0, 7).reshape(2, 3)
    first, second = (gig_rvs(0.3, b, 1, random_state=1) for b in (beta, np.asfortranarray(beta)))
    assert_array_equal(first, second)


@pytest.mark.parametrize("law", [(0, 0, 1), (1, 1, 0), (1, -1, 1), (np.nan, 1, 1), (1, np.inf, 1)])
def test_improper_laws_are_refused(law):
    with pytest.raises(ValueError, match="gamma, beta and alpha"):
        gig_rvs(*law, size=1000)
