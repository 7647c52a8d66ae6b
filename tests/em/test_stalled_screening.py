"""A path ends even if more groups seem due to enter than a working set usually takes."""

import numpy as np
import pytest
from scipy import sparse

from pymc_epgig import em_path
from pymc_epgig.em.solver.screening import Screen

ROWS, COLUMNS = 100, 3000


@pytest.fixture(autouse=True)
def _fail_instead_of_hanging(monkeypatch):
    check, allowed = Screen.check, iter(range(1000))

    def counted(*arguments):
        assert next(allowed, None) is not None, "The path makes no progress."
        return check(*arguments)

    monkeypatch.setattr(Screen, "check", counted)


@pytest.mark.parametrize(
    ("case", "min_ratio"),
    [("copies", 0.01), ("sparse copies", 0.01), ("low rank", 1e-6), ("replicates", 1e-6)],
)
def test_a_wide_lasso_of_low_rank_meets_the_kkt_conditions(case, min_ratio):
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((ROWS, 5))
    y = factors @ [2, -2, 1, 1, -1] + rng.standard_normal(ROWS)
    if case == "low rank":
        X = factors @ rng.standard_normal((5, COLUMNS))
    elif case == "replicates":
        X = rng.standard_normal((ROWS // 4, COLUMNS)).repeat(4, axis=0)
    else:
        X = factors.repeat(COLUMNS // 5, axis=1)
    given = sparse.csc_array(X) if case == "sparse copies" else X

    path = em_path(given, y, concavity=0.0, strengths=30, min_ratio=min_ratio, tol=1e-3)

    coef, standardised = np.asarray(path.coef), (X - X.mean(axis=0)) / X.std(axis=0)
    residuals = y - coef @ X.T - np.asarray(path.intercept)[:, None]
    gradients = residuals @ standardised / ROWS / np.asarray(path.strengths)[:, None]
    assert np.abs(gradients).max() < 1.005
    np.testing.assert_allclose(gradients[coef != 0], np.sign(coef[coef != 0]), atol=0.005)


@pytest.mark.parametrize("seed", range(8))
def test_a_tall_grouped_path_ends_if_rounding_fails_its_first_check(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((1000, 150))
    y = X[:, 0] + rng.standard_normal(1000)
    path = em_path(X, y, groups=np.arange(150) // 3, min_ratio=0.05)
    assert path.coef[-1, 0] == pytest.approx(1, abs=0.15)
