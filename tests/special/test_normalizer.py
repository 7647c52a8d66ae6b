import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pymc_epgig.special import log_gig_normalizer
from pymc_epgig.special.moments import log_mean, tilted_normalizer
from pymc_epgig.special.normalizer import inverse_mean, log_normalizer

weights = st.just(0.0) | st.floats(-40, 3).map(lambda power: 10**power)
orders = st.integers(-60, 60).map(lambda n: n / 2) | st.integers(-999, 999).map(lambda n: n / 77)


def normalizer(gamma, beta, alpha):
    beta, alpha = mpmath.mpf(beta), mpmath.mpf(alpha)
    if beta == 0:
        return mpmath.gamma(gamma) * (2 / alpha) ** gamma if gamma > 0 and alpha else mpmath.inf
    if alpha == 0:
        return mpmath.gamma(-gamma) * (beta / 2) ** gamma if gamma < 0 else mpmath.inf
    return 2 * (beta / alpha) ** (gamma / 2) * mpmath.besselk(gamma, mpmath.sqrt(alpha * beta))


@given(orders, weights, weights)
@mpmath.workdps(40)
def test_normalizer_and_moments_match_mpmath(gamma, beta, alpha):
    step = mpmath.mpf("1e-15")
    z, below, above, nudged = (
        normalizer(mpmath.mpf(gamma) + shift, beta, alpha) for shift in (0, -1, 1, step)
    )
    found = log_normalizer(gamma, beta, alpha), log_gig_normalizer(gamma, beta, alpha)
    assert_allclose(found, float(mpmath.log(z)), rtol=1e-13, atol=1e-13)
    if z < mpmath.inf:
        moments = *tilted_normalizer(gamma, beta, alpha, 0.0)[1:], inverse_mean(gamma, beta, alpha)
        assert_allclose(moments, [float(m / z) for m in (below, above, below)], rtol=1e-13)
        slope = float(mpmath.log(nudged / z) / step)
        assert_allclose(log_mean(gamma, beta, alpha), slope, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("gamma", [-1.5, 0.3])
@mpmath.workdps(40)
def test_tilting_keeps_its_digits(gamma):
    found = tilted_normalizer(gamma, 1e12, 1e12, 0.1)[0]
    expected = mpmath.log(normalizer(gamma, mpmath.mpf(1e12) + 0.1, 1e12)) + 1e12
    assert_allclose(found, float(expected), rtol=1e-14)


@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_an_infinite_beta_leaves_no_mass(alpha):
    assert log_normalizer(-1.5, np.inf, alpha) == -np.inf
    assert log_gig_normalizer(-1.5, np.inf, alpha) == -np.inf
    assert inverse_mean(-1.5, np.inf, alpha) == 0


@pytest.mark.parametrize("beta", [0.0, 1.0])
def test_an_infinite_alpha_leaves_no_mass(beta):
    assert log_gig_normalizer(1.3, beta, np.inf) == -np.inf
