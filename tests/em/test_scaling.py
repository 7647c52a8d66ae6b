import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from pymc_epgig import priors
from pymc_epgig.em.penalty.scaling import has_concavity, scale_penalty

CORNERS = [
    None,
    priors.generalized_t(nu=3, lam=7),
    priors.epgig(gamma=0.5, beta=1),
    priors.epgig(gamma=-0.3, beta=0.01, alpha=2),
    priors.ep_gamma(gamma=5.5),
]


@pytest.mark.parametrize("prior", CORNERS, ids=repr)
@pytest.mark.parametrize("concavity", [0.0, 0.3, 3.0])
def test_strength_and_concavity_are_the_derivatives_at_zero(prior, concavity):
    at_zero, near = scale_penalty(prior, concavity).slope([0.0, 1e-4], 0.7)
    assert at_zero == pytest.approx(0.7)
    assert (at_zero - near) / 1e-4 == pytest.approx(concavity, rel=3e-3)


@pytest.mark.parametrize(
    "prior",
    [*CORNERS[1:], priors.cauchy(), priors.epgig(q=0.5, gamma=1.5, beta=1)],
    ids=repr,
)
def test_groups_of_all_sizes_share_the_two_scales_of_one_prior(prior):
    sizes, groups = [1, 3, 3], [0, 1, 1, 1, 2, 2, 2]
    norms = np.geomspace(1e-3, 30, 12)
    ours = scale_penalty(prior, 1.0, sizes).value(norms[:, None], 0.5)
    b = np.outer(norms, [1, 1, 0, 0, 1, 0, 0])

    def mismatch(log_s):
        theirs = prior.penalty(b[[3, -1]] / np.exp(log_s), groups)[:, 1]
        return np.log(theirs[1] / theirs[0]) - np.log(ours[-1, 1] / ours[3, 1])

    theirs = prior.penalty(b / np.exp(brentq(mismatch, -8, 6, xtol=1e-13)), groups)
    assert_allclose(ours / ours[-1, 1], theirs / theirs[-1, 1], rtol=1e-5)


@pytest.mark.parametrize(
    "prior", [priors.bridge(), priors.epgig(q=0.5, gamma=2.5, beta=1), priors.ep_gamma(gamma=1.7)]
)
def test_at_a_cusp_the_strength_is_the_threshold(prior):
    b = np.geomspace(1e-6, 10, 20001)
    cost = scale_penalty(prior, 1.0).value(b, 2.0)
    assert (b / 2 + cost / b).min() == pytest.approx(2.0, rel=1e-4)


@pytest.mark.parametrize("prior", [priors.jeffreys(), priors.normal_gamma(gamma=0.3)])
def test_at_a_pole_the_strength_is_where_a_minimum_appears(prior):
    b = np.geomspace(1e-6, 10, 20001)
    assert (b + scale_penalty(prior, 1.0).slope(b, 2.0)).min() == pytest.approx(2.0, rel=1e-4)


@pytest.mark.parametrize(
    "prior",
    [priors.cauchy(), priors.epgig(q=0.5, gamma=1.5, beta=1), priors.epgig(gamma=0, beta=1)],
)
def test_concavity_zero_is_the_limit(prior):
    norms, sizes = np.array([[0.1], [2.0]]), [2, 2, 5]
    limit, near = (scale_penalty(prior, c, sizes, 3.0).value(norms, 0.5) for c in (0, 1e-12))
    assert_allclose(near, limit, rtol=1e-4)


def test_a_smooth_penalty_is_in_the_units_of_the_response():
    penalty = scale_penalty(priors.normal(), 0.0, unit=4.0)
    assert not penalty.selects
    assert penalty.value(3.0, 2.0) == pytest.approx(2.0 * 3.0**2 / (2 * 4.0))


def test_scale_free_priors_have_no_concavity():
    assert not any(map(has_concavity, [priors.laplace(), priors.bridge(), priors.jeffreys()]))
    assert not has_concavity(priors.group_lasso(size=3), [3, 3])
    assert has_concavity(priors.group_lasso(size=3), [3, 4])
    assert all(map(has_concavity, CORNERS))
