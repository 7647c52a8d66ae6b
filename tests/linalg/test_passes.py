import numba
import numpy as np
import pytest
from scipy import sparse

from pymc_epgig.linalg.columns import pack
from pymc_epgig.linalg.passes import add_and_score, add_product, all_dots


@numba.njit
def passes(X, factors, weights, vector):
    product, dots, residual = vector.copy(), np.empty(len(factors)), vector.copy()
    add_product(X, factors, product)
    all_dots(X, vector, dots)
    return product, dots, add_and_score(X, 0, 0.7, len(factors) - 1, weights, residual), residual


@pytest.mark.parametrize("layout", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("p", [1, 4, 7, 10, 13])
def test_passes_agree_with_numpy(layout, copies, p):
    rng = np.random.default_rng(p)
    X = rng.standard_normal((37, p)) * (rng.random((37, p)) < 0.7)
    full = np.einsum("ij,cd->cijd", X, np.eye(copies)).reshape(37 * copies, -1)
    factors = rng.standard_normal(p * copies) * (rng.random(p * copies) < 0.8)
    weights, vector = rng.random((2, len(full)))
    residual, last = vector + 0.7 * full[:, 0], full[:, -1]
    sums = weights @ last**2, weights @ (last * residual)
    expected = vector + full @ factors, vector @ full, sums, residual
    found = passes(pack(layout(X), copies), factors, weights, vector)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)
