from pathlib import Path

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import kve

from pymc_epgig import special

REFERENCE = Path(__file__).parents[1] / "reference" / "log_bessel_k.csv"


def error(found, expected):
    return np.max(abs(found - expected) / np.maximum(1, abs(expected)))


def test_reference_rows():
    nu, x, value, dx, dnu = np.loadtxt(REFERENCE, delimiter=",", skiprows=1, unpack=True)
    assert error(special.log_bessel_k(nu, x), value) < 1e-13
    assert error(special.log_bessel_k_and_dx(nu, x)[1], dx) < 1e-12
    assert error(special.log_bessel_k_dnu(nu, x), dnu) < 1e-10


def test_values_out_of_scipys_range():
    found = special.log_bessel_k([100, 200, 0.5], [1000, 1e-3, 1e10])
    assert_allclose(found, [-998.23485036073, 2377.4210145525, -10000000011.287], rtol=1e-13)
    assert_allclose(special.log_bessel_k_dnu(1, 2), 0.407153879382, rtol=1e-11)


@given(
    st.floats(-60, 60) | st.integers(-40, 40).map(lambda n: n / 2),
    st.floats(-30, 2.5).map(lambda power: 10**power),
)
def test_value_and_ratio_match_mpmath(nu, x):
    with mpmath.workdps(30):
        k = mpmath.besselk(nu, x)
        value, ratio = float(mpmath.log(k)), float(mpmath.besselk(mpmath.mpf(nu) + 1, x) / k)
    assert error(special.log_bessel_k(nu, x), value) < 1e-13
    assert_allclose(special.bessel_k_ratio(nu, x), ratio, rtol=1e-13)


def test_the_methods_agree_where_they_meet():
    edges = np.array([0.5, 1.5, 15.5, 16.5, 50.0])
    nu = np.concatenate([edges * (1 - 1e-12), edges, edges * (1 + 1e-12)])[:, None]
    x = np.append(32 / np.arange(1, 17), [1.0, np.nextafter(2, 3), 0.3])
    assert error(special.log_bessel_k(nu, x), np.log(kve(nu, x)) - x) < 1e-13


@pytest.mark.parametrize("nu", [0, 0.3, -1.5, 7.77, 50])
def test_one_order_over_many_arguments(nu):
    x = 10 ** np.random.default_rng(0).uniform(-4, 4, (100, 200)).T
    found = special.log_bessel_k(nu, x)
    assert error(found, np.log(kve(nu, x)) - x) < 1e-13
    assert error(found, special.log_bessel_k(np.full(x.shape, nu), x)) < 1e-13


@pytest.mark.parametrize("repeats", [1, 5000])
@pytest.mark.parametrize(
    ("x", "expected"), [(0, np.inf), (np.inf, -np.inf), (-1, np.nan), (np.nan, np.nan)]
)
def test_edges_of_the_domain(x, expected, repeats):
    found = special.log_bessel_k(0.3, [x] + [1] * repeats)
    assert_allclose(found[:2], [expected, np.log(kve(0.3, 1)) - 1])


@pytest.mark.parametrize("size", [12, 30_000])
def test_arrays_of_any_kind(size):
    x = 1 + np.arange(size).reshape(3, -1)
    expected = special.log_bessel_k([2.0], x.astype(float))
    assert_array_equal(special.log_bessel_k(np.int8([2]), x.astype(">f4").T), expected.T)
    orders = np.array([[0.3], [2], [-4]])
    value, slope = special.log_bessel_k_and_dx(orders, x)
    assert error(value, np.log(kve(orders, x)) - x) < 1e-13
    assert error(slope, orders / x - kve(orders + 1, x) / kve(orders, x)) < 1e-13
    assert special.log_bessel_k([[1], [2]], []).shape == (2, 0)
    assert isinstance(special.log_bessel_k(1, 2), float)
    with pytest.raises(TypeError, match="complex"):
        special.log_bessel_k(1, [1j])
