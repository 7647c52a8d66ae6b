import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from pymc_epgig._runtime.jit import kernel
from pymc_epgig.linalg.columns import column_clear, column_dots, column_weigh, pack, unpack


@kernel(cache=False)
def visit(X, vectors, slots, dots, weighted):
    column_dots(X, 1, vectors, slots, len(slots), dots)
    column_weigh(X, 0, vectors[0], vectors[1], weighted)
    column_clear(X, 0, weighted)
    return column_weigh(X, 1, vectors[0], vectors[1], weighted)


@pytest.mark.parametrize("store", [np.asarray, sparse.csc_array])
def test_column_kernels_match_numpy(store):
    rng = np.random.default_rng(0)
    X, vectors = rng.normal(size=(20, 3)) * (rng.random((20, 3)) < 0.5), rng.normal(size=(7, 20))
    slots, dots, weighted, x = np.array([6, 0, 3, 2, 5]), np.empty(5), np.zeros(20), X[:, 1]
    norm, score = visit(pack(store(X)), vectors, slots, dots, weighted)
    assert_allclose(dots, vectors[slots] @ x)
    assert_allclose(weighted, vectors[0] * x)
    assert_allclose([norm, score], [weighted @ x, weighted @ vectors[1]])
    assert_allclose(unpack(pack(store(X)), 20) @ np.eye(3), X)
