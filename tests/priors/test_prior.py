import dataclasses
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

from pymc_epgig import priors

REFERENCE = Path(__file__).parents[1] / "reference" / "epgig_density.csv"


def symmetric(law):
    """The mixture of a law on the positive half line and its mirror image."""
    return (
        lambda b: law.logpdf(abs(b)) - np.log(2),
        lambda b: 0.5 + np.sign(b) * law.cdf(abs(b)) / 2,
    )


def methods(law):
    return law.logpdf, law.cdf


MEMBERS = [
    (priors.exponential_power(q=0.7, eta=2), methods(stats.gennorm(0.7, scale=4 ** (1 / 0.7)))),
    (priors.laplace(scale=3), methods(stats.laplace(scale=3))),
    (priors.normal(sigma=3), methods(stats.norm(scale=3))),
    (priors.student_t(nu=3, lam=4), methods(stats.t(3, scale=0.5))),
    (priors.cauchy(lam=4), methods(stats.cauchy(scale=0.5))),
    (priors.generalized_double_pareto(nu=3, lam=2), symmetric(stats.lomax(1.5, scale=1.5))),
    (
        priors.generalized_t(q=3, nu=2, lam=2),
        (
            lambda b: stats.betaprime(1 / 3, 1).logpdf(abs(b) ** 3) + np.log(1.5 * b**2),
            lambda b: 0.5 + np.sign(b) * stats.betaprime(1 / 3, 1).cdf(abs(b) ** 3) / 2,
        ),
    ),
    (priors.bridge(q=1, alpha=4), methods(stats.gennorm(0.5, scale=0.25))),
    (priors.bridge(q=3, alpha=1), methods(stats.gennorm(1.5))),
    (priors.normal_gamma(gamma=1, alpha=4), methods(stats.laplace(scale=0.5))),
    (
        priors.generalized_hyperbolic(gamma=0.3, beta=4, alpha=9),
        methods(stats.genhyperbolic(0.3, 6, 0, scale=2)),
    ),
    (priors.normal_inverse_gaussian(beta=4, alpha=9), methods(stats.norminvgauss(6, 0, scale=2))),
]
members = pytest.mark.parametrize(("prior", "oracle"), MEMBERS, ids=[p.name for p, _ in MEMBERS])
any_prior = st.one_of(
    st.builds(
        priors.epgig,
        q=st.sampled_from([0.5, 1, 1.3, 2]),
        gamma=st.floats(-5, 5),
        beta=st.floats(1e-3, 10),
        alpha=st.floats(1e-3, 10),
    ),
    st.builds(priors.ep_gamma, q=st.sampled_from([0.5, 1, 2]), gamma=st.floats(0.1, 6)),
    st.builds(priors.generalized_t, q=st.floats(0.5, 3), nu=st.floats(0.1, 20)),
    st.builds(priors.exponential_power, q=st.floats(0.5, 3), eta=st.floats(0.1, 5)),
    st.builds(priors.jeffreys, q=st.floats(0.5, 2)),
)


def test_reference_densities_and_weights():
    for q, gamma, beta, alpha, size, x, logp, weight in pd.read_csv(REFERENCE).to_numpy():
        prior = priors.epgig(q=q, gamma=gamma, beta=beta, alpha=alpha)
        b, groups = np.full(int(size), x), np.zeros(int(size))
        assert_allclose(prior.logpdf(b, groups=groups), [logp], rtol=1e-12, atol=1e-12)
        assert_allclose(prior.weight(b, groups=groups), [weight], rtol=1e-13)


@members
def test_members_match_scipy(prior, oracle):
    logpdf, cdf = oracle
    b = np.array([-7.0, -0.3, 1e-3, 2.0])
    assert_allclose(prior.logpdf(b), logpdf(b), rtol=1e-11)
    draws = prior.rvs(size=20_000, random_state=0)
    p = cdf(b)
    assert np.all(abs((draws[:, None] < b).mean(0) - p) < 4 * np.sqrt(p * (1 - p) / 2e4) + 1e-4)


@given(any_prior, st.floats(0.01, 20), st.integers(1, 4))
def test_weight_is_twice_the_slope_of_the_penalty(prior, t, m):
    ends = t * np.array([1 - 1e-5, 1, 1 + 1e-5])
    b, groups = np.repeat((ends[:, None] / m) ** (1 / prior.q), m, axis=1), np.zeros(m)
    penalty, weight = prior.penalty(b, groups)[:, 0], prior.weight(b, groups)[1, 0]
    assert_allclose(2 * (penalty[2] - penalty[0]) / (2e-5 * t), weight, rtol=1e-4)
    assert_allclose(np.ptp(penalty + prior.logpdf(b, groups)[:, 0]), 0, atol=1e-11)


@pytest.mark.parametrize(
    ("gamma", "weight"),
    [
        (1.5, lambda r, T: r / T),
        (0.5, lambda r, T: (1 + r) / T),
        (-0.5, lambda r, T: (3 + 3 * r + r**2) / (T * (1 + r))),
    ],
)
def test_half_integer_weights(gamma, weight):
    b = np.array([0, 1e-9, 0.5, 1e12])
    prior = priors.epgig(q=1, gamma=gamma, beta=0.1, alpha=3)
    assert_allclose(prior.weight(-b), weight(np.sqrt(3 * (0.1 + b)), 0.1 + b), rtol=1e-14)


def test_a_group_is_a_mixture_over_one_scale():
    b = np.array([0.4, -1.2, 2.0])
    mixing = stats.geninvgauss(-0.7, np.sqrt(6), scale=np.sqrt(2 / 3))

    def joint(eta):
        return stats.gennorm.pdf(b, 1.5, scale=(2 * eta) ** (1 / 1.5)).prod() * mixing.pdf(eta)

    prior = priors.epgig(q=1.5, gamma=-0.7, beta=2, alpha=3)
    assert_allclose(prior.logpdf(b, groups=[0, 0, 0]), np.log(integrate.quad(joint, 0, 60)[0]))


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Categorical])
def test_groups_come_in_sorted_order(container):
    prior, b = priors.group_lasso(size=2, alpha=4), [[3, 5, 4, 12], [0, 0, 0, 0]]
    groups = container(["z", "a", "z", "a"])
    assert_allclose(prior.penalty(b, groups=groups), [[26, 10], [0, 0]], atol=1e-14)


def test_grouped_draws_share_a_scale():
    prior = priors.ep_gamma(q=1, gamma=2)
    size = np.log(abs(prior.rvs((20_000, 3), 0, groups=["b", "a", "b"])))
    shared = special.polygamma(1, 2)
    assert_allclose(np.cov(size.T)[0], [shared + np.pi**2 / 6, 0, shared], atol=0.12)
    assert prior.rvs(groups=[1, 1, 2]).shape == priors.normal().rvs(3, groups=[1, 1, 2]).shape


def test_draws_follow_size_and_seed():
    prior = priors.epgig(gamma=0.2, beta=1)
    assert_array_equal(prior.rvs((2, 3), 5), prior.rvs((2, 3), np.random.default_rng(5)))
    assert prior.rvs(4, np.random.RandomState(0)).shape == (4,)
    assert isinstance(prior.rvs(), float)
    with pytest.raises(ValueError, match="improper"):
        priors.jeffreys().rvs()


def test_zero_infinity_and_poles():
    for prior, _ in MEMBERS:
        assert_array_equal(prior.penalty([0, np.inf, np.nan]), [0, np.inf, np.nan])
    pole = priors.ep_gamma(q=1, gamma=0.5)
    assert pole.logpdf(0) == pole.weight(0) == -pole.penalty(0) == np.inf
    assert pole.penalty(2.0) == -pole.logpdf(2.0)
    assert_allclose(priors.jeffreys(q=2).penalty([0, 3]), [-np.inf, np.log(3)])
    assert_allclose(priors.jeffreys(q=2).weight([3, 4], groups=[0, 0]), [2 / 25])


def test_a_concentrated_scale_gives_the_fixed_one():
    prior = priors.epgig(q=2, gamma=0.3, beta=4e14, alpha=1e14)
    assert_allclose(prior.logpdf([0, 1.5]), stats.norm.logpdf([0, 1.5], scale=2**0.5), rtol=1e-12)


@pytest.mark.parametrize("dtype", [np.int8, np.float32, object])
def test_any_dtype_gives_the_same_result(dtype):
    prior, b = priors.epgig(q=2, gamma=1, beta=1), np.array([[-128, 3], [0, 100]])
    assert_array_equal(prior.logpdf(b.astype(dtype).T), prior.logpdf(b.astype(float)).T)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: priors.epgig(q=0, gamma=1, beta=1), "q must be positive"),
        (lambda: priors.epgig(gamma=np.nan, beta=1), "gamma must be finite"),
        (lambda: priors.epgig(gamma=1, beta=-1), "beta must not be negative"),
        (lambda: priors.epgig(gamma=-1, beta=0), "beta = 0 needs gamma > 0"),
        (lambda: priors.epgig(gamma=0, beta=1, alpha=0), "alpha = 0 needs gamma < 0"),
        (lambda: priors.epgig(gamma=[1, 2], beta=1), "gamma must be a single number"),
        (lambda: priors.generalized_t(nu=0), "nu must be positive"),
        (lambda: priors.exponential_power(eta=None), "eta must be a single number"),
        (lambda: priors.ShrinkagePrior(q=1, eta=1, gamma=1), "either a fixed eta"),
        (lambda: priors.normal().logpdf([1j]), "b must be real"),
        (lambda: priors.normal().logpdf([1, 2], groups=[0]), "groups has 1 labels"),
        (lambda: priors.normal().rvs(3, groups=[0, 1]), "groups has 2 labels"),
        (lambda: priors.normal().weight([1], groups=[[0]]), "one label per element"),
        (lambda: priors.normal().weight([1, 2], groups=["a", np.nan]), "none of them missing"),
        (lambda: priors.normal().weight([1, 2], groups=[1, np.nan]), "none of them missing"),
        (lambda: priors.normal().weight([1, 2], groups=[1, "1"]), "of one type"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_prior_is_a_value():
    prior = priors.cauchy()
    assert {prior: 1}[pickle.loads(pickle.dumps(priors.student_t(nu=1)))] == 1
    assert eval(repr(prior), vars(priors)).name == "cauchy"
    with pytest.raises(dataclasses.FrozenInstanceError):
        prior.q = 1


def test_priors_do_not_load_pymc():
    code = "import sys, pymc_epgig.priors; sys.exit('pytensor' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
