import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse.linalg import aslinearoperator
from scipy.stats import multivariate_normal

from pymc_epgig.linalg import evidence
from pymc_epgig.linalg.evidence import Regressors, fit_ridge, fit_sparse, span


def simulate(seed, n, p, coef, width=1):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    targets = (X[:, : len(coef)] @ coef)[:, None] + rng.standard_normal((n, width))
    return X / np.sqrt(n), span(targets)


def regressors(X):
    return Regressors(aslinearoperator(X), np.square(X).sum(axis=0), len(X))


def fit_few(*arguments):
    return fit_sparse(*arguments)[0]


@pytest.mark.parametrize("p", [15, 60])
def test_ridge_has_the_evidence_of_a_normal_density(p, monkeypatch):
    monkeypatch.setattr(evidence, "POWERS", (1.0,))
    X, target = simulate(1, 40, p, np.full(p, p**-0.5))

    def profile(signal):
        shape = np.eye(40) + 40 * signal * X @ X.T / np.square(X).sum()
        variance = (target.T @ np.linalg.solve(shape, target)).item() / 40
        return multivariate_normal(cov=variance * shape).logpdf(target[:, 0])

    best = max(map(profile, np.geomspace(1 / 40, evidence.MOST_SIGNAL, 50)))
    assert_allclose(fit_ridge(regressors(X), target).evidence, 2 * (best - profile(0)), rtol=1e-6)


@pytest.mark.parametrize("shape", [(300, 120), (150, 250)])
def test_the_krylov_space_gives_what_the_whole_spectrum_does(shape, monkeypatch):
    X, target = simulate(2, *shape, np.full(shape[1], 0.1))
    exact = fit_ridge(regressors(X), target)
    monkeypatch.setattr(evidence, "EXACT_SIZE", 0)
    rough = fit_ridge(regressors(X), target)
    assert np.corrcoef(X @ exact.coef[:, 0], X @ rough.coef[:, 0])[0, 1] > 0.999
    # Each probe's estimate has an sd of about the root of twice the evidence.
    assert abs(rough.evidence - exact.evidence) < 4 * np.sqrt(4 * exact.evidence / evidence.PROBES)


def test_forward_selection_finds_the_columns_and_fits_them_by_least_squares():
    X, target = simulate(3, 120, 200, np.full(5, 0.7))
    X[:, 199] = X[:, 0]
    coef = fit_few(regressors(X), target).coef
    assert_allclose(coef[199], coef[0])
    chosen = np.flatnonzero(coef)
    assert set(range(5)) <= set(chosen) and len(chosen) < 15
    assert_allclose(X[:, chosen].T @ (target - X @ coef), 0, atol=1e-10)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(2, 60), st.sampled_from([fit_ridge, fit_few]))
def test_a_fit_depends_neither_on_the_order_nor_on_the_coding_of_the_targets(seed, p, fit):
    X, targets = simulate(seed, 40, p, np.ones(2), width=2)
    rng = np.random.default_rng(seed)
    rows, columns, turn = rng.permutation(40), rng.permutation(p), span(rng.normal(size=(2, 2)))
    first = fit(regressors(X), targets)
    second = fit(regressors(X[rows][:, columns]), targets[rows] @ turn)
    assert_allclose(second.coef, first.coef[columns] @ turn, atol=1e-7)
    assert_allclose(second.evidence, first.evidence, atol=1e-7)
