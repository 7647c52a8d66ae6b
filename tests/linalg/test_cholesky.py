import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pymc_epgig._runtime.jit import kernel
from pymc_epgig.linalg.cholesky import remove, solve_backward, solve_forward


@kernel(cache=False)
def solve_without(upper, size, position, vector):
    solve_forward(upper, size, vector)
    remove(upper, size - 1, position, vector)
    solve_backward(upper, size - 1, vector)


@given(st.integers(0, 10**6), st.integers(1, 20))
def test_a_factor_less_one_variable_solves_the_smaller_system(seed, size):
    rng = np.random.default_rng(seed)
    X, position = rng.standard_normal((size + 5, size)), rng.integers(size)
    gram, target = X.T @ X, rng.standard_normal(size)
    upper, vector = np.zeros((size + 2, size + 2)), target.copy()
    upper[:size, :size] = np.linalg.cholesky(gram, upper=True)
    solve_without(upper, size, position, vector)
    kept = np.delete(np.arange(size), position)
    expected = np.linalg.solve(gram[np.ix_(kept, kept)], target[kept])
    assert_allclose(vector[: size - 1], expected, atol=1e-10)
