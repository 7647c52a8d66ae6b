"""The default prior's arithmetic, against mpmath and the general Bessel function."""

import mpmath as mp
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import pymc_epgig as eg
from pymc_epgig.distributions.adaptive import adaptive_logp, bessel_terms
from pymc_epgig.distributions.formula_op import FormulaOp
from pymc_epgig.hierarchy.transforms import CUBIC, cubic_stretch
from pymc_epgig.priors.default import knee_of


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.floats(-60, 22), st.sampled_from([0, 1, 1, 2, 3, 8, 63, 64]))
def test_log_k_keeps_its_digits(power, size):
    x, order = 10.0**power, 0.25 + size / 2
    value, ratio = bessel_terms(np, size // 2)(0.0, np.float64(x), size)[:2]
    with mp.workdps(40):
        k = mp.besselk(order, x)
        assert value == pytest.approx(float(mp.log(k) + order * mp.log(x)), rel=4e-15, abs=4e-15)
        assert ratio == pytest.approx(float(mp.besselk(order - 1, x) / k), rel=4e-15, abs=0)


CASES = {
    "bessel": (
        FormulaOp(bessel_terms, 0),
        [1e-3, 0.4, 30, 1e9],
        [2, 1e-3, 0.1, 1e-6],
        [1, 0, 1, 1],
    ),
    "groups": (
        FormulaOp(bessel_terms, 2),
        [1e-3, 0.4, 30, 1e9],
        [2, 1e-3, 0.1, 1e-6],
        [5, 1, 2, 4],
    ),
    "stretch": (FormulaOp(cubic_stretch), [-0.01, 2, -6, 90], [0.9, 0.1, 1e-5, 0.3], [CUBIC] * 4),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_stated_derivatives_and_the_compiled_loop_are_right(case):
    op, (a, b, c) = case[0], np.array(case[1:], dtype=float)
    formula, inputs = op.formula(np), pt.dvectors("abc")
    expected, up, down = np.array(formula(a, b, c)), 1 + 1e-5, 1 - 1e-5
    in_a = np.subtract(formula(a * up, b, c)[:2], formula(a * down, b, c)[:2]) / 2e-5
    in_b = np.subtract(formula(a, b * up, c)[:2], formula(a, b * down, c)[:2]) / 2e-5
    assert_allclose(expected[2:4] * a, in_a, rtol=1e-6, atol=1e-9)
    assert_allclose(expected[4:] * b, in_b, rtol=1e-6, atol=1e-6)
    compiled = pytensor.function(inputs, op(*inputs), mode="NUMBA")
    # Long enough for the vectorised part of the loop.
    assert_allclose(compiled(*np.tile([a, b, c], 9)), np.tile(expected, 9), rtol=1e-12)


@pytest.mark.parametrize("groups", [None, np.array([0, 1, 1, 2, 1, 2, 1, 1])])
def test_the_density_is_that_of_the_member(groups):
    z, sparsity = pt.dmatrix(shape=(3, 8)), np.array([0.0, 0.5, 0.999])
    points = np.tile([0, 1e-9, -1e-4, 0.01, 0.3, -2, 40, 1e5], (3, 1))
    points[1] /= 1e4
    found = adaptive_logp(z, groups, pt.as_tensor(sparsity), knee_of(50))
    members = (eg.priors.adaptive().at(value, 50) for value in sparsity)
    expected = [m.logpdf(row, groups).sum() for m, row in zip(members, points, strict=True)]
    assert_allclose(found.eval({z: points}, mode="FAST_COMPILE"), expected, rtol=1e-12)


def test_the_density_has_second_derivatives():
    z, member = pt.dvector(shape=(2,)), eg.priors.adaptive().at(0.4, 50)
    slope = pt.grad(adaptive_logp(z, None, pt.as_tensor(np.float64(0.4)), knee_of(50)), z)
    point, h = np.array([0.0, 0.7]), 1e-6
    above, below = (-b * member.weight(b) for b in (point + h, point - h))
    found = pt.grad(slope.sum(), z).eval({z: point}, mode=pytensor.compile.Mode("py", None))
    assert_allclose(found, (above - below) / (2 * h), rtol=1e-6)
