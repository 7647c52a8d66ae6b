import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from pymc_epgig.linalg.compression import compress, qr_update


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_compressed_rows_keep_the_residual_of_a_close_fit(store):
    rng = np.random.default_rng(0)
    X, coef = rng.random((50, 3)), np.array([1.0, -2.0, 3.0])
    extra = np.column_stack([np.ones(50), X @ coef + 1e-9 * rng.normal(size=50)])
    rows, root = np.hstack([X - X.mean(axis=0), extra]), compress(store(X), X.mean(axis=0), extra)
    assert_allclose(root.T @ root, rows.T @ rows, atol=1e-11)
    residual = np.append(coef, [X.mean(axis=0) @ coef, -1.0])
    assert_allclose(np.linalg.norm(root @ residual), np.linalg.norm(rows @ residual), rtol=1e-4)


def test_a_triangle_takes_its_rows_in_bands():
    rows, root = np.random.default_rng(0).normal(size=(20, 4)), np.zeros((4, 4))
    for band in np.split(rows, [1, 8]):
        root = qr_update(root, band)
    assert_allclose(np.abs(root), np.abs(np.linalg.qr(rows, mode="r")), atol=1e-12)
