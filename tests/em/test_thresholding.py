import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from pymc_epgig.em.penalty.thresholding import (
    group_threshold,
    log_threshold,
    norm,
    power_threshold,
    soft_threshold,
)

quick = settings(max_examples=150, deadline=None, derandomize=True)


@quick
@given(st.floats(-5, 5), st.floats(0, 5), st.sampled_from([0.1, 0.5, 0.9, 1.0, 1.01, 1.5, 2.0]))
def test_power_threshold_is_the_global_minimum(z, weight, q):
    def objective(b):
        return (b - z) ** 2 / 2 + weight * np.abs(b) ** q / q

    best = objective(np.linspace(0, z, 20001)).min()
    assert objective(power_threshold(z, weight, q)) <= best + 1e-12


@pytest.mark.parametrize("z", [1.49, 1.51, 2.0, -7.0])
def test_order_one_half_has_its_closed_form(z):
    # The half thresholding of Xu, Chang, Xu and Zhang (2012), for ½(b - z)² + √|b|.
    angle = np.arccos((abs(z) / 3) ** -1.5 / 4)
    expected = 2 / 3 * z * (1 + np.cos(2 / 3 * (np.pi - angle))) * (abs(z) > 1.5)
    assert power_threshold(z, 0.5, 0.5) == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("q", [0.5, 1.0, 1.5, 2.0])
def test_extreme_weights(q):
    assert power_threshold(3.0, np.inf, q) == 0
    assert power_threshold(3.0, 0.0, q) == 3


@quick
@given(st.floats(0, 4), st.floats(0.1, 3), st.floats(0, 5), st.floats(0, 4))
def test_log_threshold_is_where_reweighting_ends(size, weight, bend, start):
    r = start
    for _ in range(20000):
        r, previous = soft_threshold(size, weight / (1 + bend * r)), r
        if r == previous:
            break
    assert log_threshold(size, weight, bend, start) == pytest.approx(r, abs=1e-2)


@pytest.mark.parametrize("q", [1.3, 2.0])
@pytest.mark.parametrize("weight", [0.5, 2.5, 9.0])
def test_group_threshold_beats_a_general_optimiser(q, weight):
    z, out = np.array([3.0, -1.0, 0.2]), np.empty(3)

    def objective(b):
        return np.sum((b - z) ** 2) / 2 + weight * np.linalg.norm(b, q)

    group_threshold(z, weight, q, out)
    assert objective(out) <= minimize(objective, z, method="Nelder-Mead", tol=1e-12).fun + 1e-12
    assert out.any() == (weight < 9)


@numba.njit
def compiled_norm(z, q):
    return norm(z, q)


@pytest.mark.parametrize("q", [0.5, 1.0, 1.7, 2.0, np.inf])
def test_norm_does_not_overflow(q):
    z = np.array([3.0, -4.0, 0.0])
    assert compiled_norm(1e200 * z, q) == pytest.approx(1e200 * np.linalg.norm(z, q))
