from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.gradient import verify_grad
from scipy import special

import pymc_epgig as eg
from pymc_epgig.distributions import log_gig_normalizer

REFERENCE = Path(__file__).parents[1] / "reference" / "log_bessel_k.csv"


def test_reference_rows_under_numba():
    rows = np.loadtxt(REFERENCE, delimiter=",", skiprows=1)
    nu, x = pt.dvectors("nu", "x")
    value = eg.log_bessel_k(nu, x)
    function = pytensor.function([nu, x], [value, *pt.grad(value.sum(), [x, nu])], mode="NUMBA")
    found, expected = np.transpose(function(*rows.T[:2])), rows[:, 2:]
    assert np.all(abs(found - expected) / np.maximum(1, abs(expected)) < [1e-13, 1e-12, 1e-10])


@pytest.mark.usefixtures("python_mode")
@pytest.mark.parametrize(
    ("function", "point"),
    [
        (eg.log_bessel_k, [[-2.3, 0.0, 0.5, 70.0], [0.4, 3.0, 1.0, 20.0]]),
        (log_gig_normalizer, [[-2.3, 0.0, 0.5, 4.0], [0.4, 3.0, 1.0, 2.0], [1.0, 0.2, 5.0, 3.0]]),
        (lambda gamma, alpha: log_gig_normalizer(gamma, 0, alpha), [[0.2, 3.0], [1.0, 4.0]]),
        (lambda gamma, beta: log_gig_normalizer(gamma, beta, 0), [[-0.2, -3.0], [1.0, 4.0]]),
    ],
)
def test_first_and_second_derivatives(function, point):
    def gradient(*inputs):
        return pt.stack(pt.grad(function(*inputs).sum(), inputs))

    for target in function, gradient:
        rng = np.random.default_rng(0)
        verify_grad(target, list(np.array(point)), rng=rng, eps=1e-6, abs_tol=1e-4, rel_tol=1e-4)


@pytest.mark.usefixtures("python_mode")
def test_inputs_of_any_dtype_broadcast():
    nu, x = np.array([[1], [2]], dtype="int8"), np.array([0.5, 3], dtype="float32")
    expected = np.log(special.kv(nu.astype(float), x.astype(float)))
    assert_allclose(eg.log_bessel_k(nu, x).eval(), expected, rtol=1e-14)
    with pytensor.config.change_flags(floatX="float32"):
        assert eg.log_bessel_k(1, pt.fvector()).dtype == "float32"
        assert eg.log_bessel_k(1, pt.dvector()).dtype == "float64"
