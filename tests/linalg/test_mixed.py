import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from pymc_epgig.linalg.mixed import Equations, Levels


@pytest.mark.parametrize("counts", [[9], [9, 4], [20, 15, 12]], ids=["one", "sparse", "filled"])
def test_the_equations_agree_with_a_dense_solve(counts):
    rng, n, count = np.random.default_rng(0), 200, sum(counts)
    Z = np.hstack([np.eye(size)[rng.integers(size, size=n)] for size in counts])
    X, weights, ridges = rng.normal(size=(n, 3)), rng.random(n), rng.uniform(0.5, 2, count + 3)
    both, scores = np.hstack([Z, X]), rng.normal(size=count)
    matrix = both.T @ (both * weights[:, None]) + np.diag(ridges)
    inverse = np.linalg.inv(matrix)

    levels = Levels(sparse.csc_array(Z), weights, ridges[:count], [np.arange(count) < counts[0]])
    equations = Equations(levels, X, weights, ridges[count:])
    assert_allclose(levels.solve(np.eye(count)), np.linalg.inv(matrix[:count, :count]), atol=1e-12)
    assert_allclose(equations.log_determinant, np.linalg.slogdet(matrix)[1])
    assert_allclose(equations.freedom, 3 - (inverse.diagonal() * ridges)[count:].sum())
    assert_allclose(equations.shift(Z, scores), both @ inverse[:, :count] @ scores, atol=1e-8)
