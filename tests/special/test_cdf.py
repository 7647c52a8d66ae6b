import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

from pymc_epgig.special.canonical import FIXED, MIXED, POSITIVE
from pymc_epgig.special.cdf import log_cdf_array as log_cdf
from pymc_epgig.special.cdf import log_cdf_slope_array as log_cdf_slope
from pymc_epgig.special.cdf import quantile_array as quantile
from pymc_epgig.special.cdf_panels import VALUE, log_cdf_rows

P = np.array([1e-30, 1e-6, 0.02, 0.3, 0.5, 0.501, 0.9, 1 - 1e-6])
CLOSED_FORMS = [
    ((POSITIVE, 1, 0.2, 0, 4), stats.gamma(0.2, scale=0.5)),
    ((POSITIVE, 1, 3000, 0, 2), stats.gamma(3000)),
    ((POSITIVE, 1, -0.1, 6, 0), stats.invgamma(0.1, scale=3)),
    ((POSITIVE, 1, -0.5, 3, 3), stats.invgauss(1 / 3, scale=3)),
    ((FIXED, 2, 0.5, 0, 0.25), stats.norm(scale=2)),
    ((FIXED, 0.3, 1 / 0.3, 0, 2), stats.gennorm(0.3)),
    ((MIXED, 2, -0.25, 0.5, 0), stats.t(0.5)),
    ((MIXED, 2, -200, 400, 0), stats.t(400)),
    ((MIXED, 2, 1, 0, 1), stats.laplace()),
    ((MIXED, 1, 1.5, 0, 1), stats.gennorm(0.5)),
]
powers = st.floats(-8, 6).map(lambda power: 10**power)
laws = st.one_of(
    st.tuples(st.just(POSITIVE), st.just(1), st.floats(-50, 50), powers, powers),
    st.tuples(st.just(MIXED), st.just(1) | st.floats(0.3, 20), st.floats(-9, 9), powers, powers),
    st.tuples(st.just(MIXED), st.floats(0.5, 3), st.floats(0.1, 9), st.just(0), powers),
    st.tuples(st.just(MIXED), st.floats(0.5, 3), st.floats(-9, -0.3), powers, st.just(0)),
)


@pytest.mark.parametrize(("law", "oracle"), CLOSED_FORMS)
def test_closed_forms(law, oracle):
    x = oracle.ppf(P[1:])
    assert_allclose(log_cdf(x, 1, *law), oracle.logcdf(x), rtol=1e-9)
    assert_allclose(log_cdf(x, -1, *law), oracle.logsf(x), rtol=1e-9)
    assert_allclose(quantile(P[1:], *law), x, rtol=1e-8, atol=1e-15)


shapes = st.floats(-3, 3.2).map(lambda power: 10**power)


@given(shapes, st.floats(-3, 2.5))
@mpmath.workdps(40)
def test_gamma_limits_match_mpmath(shape, distance):
    for y in shape + 1, (shape + 1) * np.exp(distance / np.sqrt(shape + 1)):
        p = mpmath.gammainc(shape, y, mpmath.inf, regularized=True)
        expected = [float(mpmath.log1p(-p)), float(mpmath.log(p))]
        assert_allclose(log_cdf(y, [1, -1], POSITIVE, 1, shape, 0, 2), expected, rtol=1e-10)
        assert_allclose(log_cdf(1 / y, [-1, 1], POSITIVE, 1, -shape, 2, 0), expected, rtol=1e-10)


@given(st.floats(0.1, 30), shapes, st.floats(-5, 5))
@mpmath.workdps(100)
def test_the_power_law_matches_mpmath(q, shape, log_x):
    x = np.exp(log_x)
    p = mpmath.betainc(shape, 1 / q, 0, shape / (shape + mpmath.mpf(x) ** q), regularized=True)
    found = log_cdf(x, -1, MIXED, q, -shape, shape, 0)
    assert_allclose(found, float(mpmath.log(p / 2)), rtol=1e-10)


def test_far_tails():
    x = np.array([-30, -1e3, -1e5, -1e100])
    assert_allclose(log_cdf(x, 1, FIXED, 2, 0.5, 0, 1), special.log_ndtr(x), rtol=1e-13)
    assert_allclose(log_cdf(-1e300, 1, MIXED, 2, -0.5, 1, 0), -np.log(np.pi * 1e300), rtol=1e-13)
    flat = 0.5 + 1e-3 / (2 * special.gamma(1.002))
    assert_allclose(log_cdf(1e-3, 1, FIXED, 500, 0.002, 0, 2), np.log(flat), rtol=1e-13)


@pytest.mark.parametrize(
    ("gamma", "b", "x"),
    [(2.5, 1e5, 0.9905), (2.5, 1e5, 1.0095), (1, 1e8, 1), (-200, 1, 0.002), (0, 1e-30, 1e-7)],
)
@mpmath.workdps(30)
def test_gig_matches_quadrature(gamma, b, x):
    scale = 2 * mpmath.besselk(gamma, b)
    width = 1 / np.sqrt(np.hypot(gamma, b) + 0.2)
    knots = mpmath.log(x) + width * np.linspace(-30, 0, 16)
    p = mpmath.quad(lambda u: mpmath.exp(gamma * u - b * mpmath.cosh(u)) / scale, list(knots))
    assert_allclose(log_cdf(x, 1, POSITIVE, 1, gamma, b, b), float(mpmath.log(p)), rtol=1e-11)


@pytest.mark.parametrize("q", [0.5, 1, 1.7])
@pytest.mark.parametrize(("gamma", "beta", "alpha"), [(-0.5, 1e-6, 1), (0.02, 1e-20, 1e-20)])
def test_epgig_is_the_mixture_of_cdfs(q, gamma, beta, alpha):
    def integral(t):
        def term(u):
            eta = np.exp(u)
            mixing = np.exp(gamma * u - (alpha * eta + beta / eta) / 2)
            return special.gammaincc(1 / q, t / (2 * eta)) * mixing

        return integrate.quad(term, -60, 60, points=range(-56, 60, 4), epsabs=0, epsrel=1e-12)[0]

    x = np.array([1e-14, 1e-4, 3.0])
    expected = [np.log(integral(t) / integral(0) / 2) for t in x**q]
    assert_allclose(log_cdf(x, -1, MIXED, q, gamma, beta, alpha), expected, rtol=1e-11)


@given(laws)
def test_quantiles_invert_the_cdf(law):
    assert_allclose(log_cdf(quantile(P, *law), 1, *law), np.log(P), rtol=1e-8)


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    "law", [(POSITIVE, 1, -0.7, 2, 3), (POSITIVE, 1, 2.5, 1e4, 1e4), (MIXED, 1, 0.5, 0.1, 2)]
)
def test_slopes_match_differences(law, side):
    kind, *parameters = law
    for x in quantile([1e-4, 0.4, 0.99], *law):
        point = np.array([x, *parameters])
        steps = np.diag(1e-6 * point)
        above, below = (
            log_cdf(p[0], side, kind, *p[1:]) for p in ((point + steps).T, (point - steps).T)
        )
        found = log_cdf_slope(np.arange(5), x, side, *law)
        assert_allclose(found * point, (above - below) / 2e-6, rtol=1e-5, atol=1e-8)


def test_slopes_at_the_centre_and_at_the_limits():
    student = MIXED, 2, -1.5, 3, 0
    assert_allclose(log_cdf_slope(range(5), 0, 1, *student), [2 * stats.t(3).pdf(0), 0, 0, 0, 0])
    one_sided = (log_cdf(1, 1, *student[:4], 1e-12) - log_cdf(1, 1, *student)) / 1e-12
    assert_allclose(log_cdf_slope(4, 1, 1, *student), one_sided, rtol=5e-3)
    assert log_cdf_slope(4, 1, 1, MIXED, 2, -0.5, 1, 0) == np.inf
    assert log_cdf_slope(3, 1, 1, POSITIVE, 1, 0.5, 0, 1) == -np.inf
    assert_array_equal(log_cdf_slope(np.arange(5), [[np.inf], [-np.inf]], 1, *student), 0)


def test_edges():
    x, p = [-np.inf, 0, np.inf, np.nan], [0, 1, -0.1, np.nan]
    assert_array_equal(log_cdf(x, 1, POSITIVE, 1, 1, 1, 1), [-np.inf, -np.inf, 0, np.nan])
    assert_array_equal(log_cdf(x, -1, MIXED, 1, 1, 1, 1), [0, -np.log(2), -np.inf, np.nan])
    assert_array_equal(quantile(p, POSITIVE, 1, 1, 1, 1), [0, np.inf, np.nan, np.nan])
    assert_array_equal(quantile(p, MIXED, 1, 1, 1, 1), [-np.inf, np.inf, np.nan, np.nan])
    assert np.isnan([log_cdf(1, 1, MIXED, 1, 1, 1, 0), quantile(0.3, MIXED, -1, 1, 1, 1)]).all()


def test_a_quantile_at_the_cliff_of_a_nearly_flat_law():
    gamma, beta, alpha = 0.00214, 9.1e-18, 3.7e-17

    def density(s):
        return np.exp(gamma * s - (alpha * np.exp(s) + beta * np.exp(-s)) / 2)

    end = np.log(quantile(2.1e-9, POSITIVE, 1, gamma, beta, alpha))
    tail, total = (integrate.quad(density, -46, stop, epsabs=0)[0] for stop in (end, 45))
    assert tail / total == pytest.approx(2.1e-9, rel=1e-5)


def rows_one_by_one(x, side, law):
    return np.vstack([log_cdf_slope(np.arange(5)[:, None], x, side, *law), log_cdf(x, side, *law)])


@given(laws | st.sampled_from([law for law, _ in CLOSED_FORMS]), st.sampled_from([1.0, -1.0]))
def test_one_pass_gives_the_values_of_single_points(law, side):
    shares = np.append(np.random.default_rng(0).random(40), [1e-30, 1e-12, 1e-5, 1 - 1e-9])
    x = quantile(shares, *law)
    x = np.concatenate([x, x[:3], -x[:3], [0, np.inf, -np.inf, np.nan]])
    found = log_cdf_rows(x, np.arange(6) == VALUE, side, *map(float, law))[VALUE]
    assert_allclose(found, log_cdf(x, side, *law), rtol=1e-9)


@pytest.mark.parametrize("side", [1.0, -1.0])
@pytest.mark.parametrize(
    "law",
    [
        (POSITIVE, 1, -0.7, 2, 3),
        (POSITIVE, 1, 2.5, 1e4, 1e4),
        (FIXED, 1.5, 1 / 1.5, 0, 2),
        (MIXED, 0.7, 0.5, 0.1, 2),
        (MIXED, 2, -2.5, 3, 0),
        (MIXED, 1.5, 1.8, 0, 3),
    ],
)
def test_one_pass_gives_the_slopes_of_single_points(law, side):
    x = quantile(np.append(np.linspace(0.01, 0.99, 30), 1e-8), *law)
    wanted = np.array([True, law[0] != POSITIVE, True, law[3] > 0, law[4] > 0, True])
    found = log_cdf_rows(x, wanted, side, *map(float, law))
    assert_allclose(found[wanted], rows_one_by_one(x, side, law)[wanted], rtol=1e-6, atol=1e-8)
