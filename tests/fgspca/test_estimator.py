import json
import tracemalloc
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import polar
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import estimator_checks_generator

from pymc_epgig import FeatureGroupingSparsePCA, fgspca_objective

REFERENCE = Path(__file__).parents[1] / "reference"
HIDDEN = json.loads((REFERENCE / "fgspca_fit_hidden.json").read_text())
X = np.array(HIDDEN["x"])
SETTINGS = {name: HIDDEN["settings"][name] for name in ("tau", "lambda1", "lambda2", "lambda3")}
GROUPS = [[0] * 4 + [1] * 6, [1] * 4 + [0] * 6]


def given_settings(n_components=2, **options):
    return FeatureGroupingSparsePCA(n_components, **SETTINGS | options)


@pytest.mark.parametrize(
    ("estimator", "check"),
    list(
        estimator_checks_generator(
            FeatureGroupingSparsePCA(tau=0.1, lambda1=0.01, n_starts=1, tol=1e-4)
        )
    ),
    ids=lambda check: getattr(check, "func", check).__name__ if callable(check) else "",
)
def test_scikit_learn_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    check(estimator)


def test_beats_r_on_the_hidden_factors():
    fit = given_settings().fit(X)
    assert fit.objective_ <= HIDDEN["H"]
    assert fit.explained_variance_ratio_.sum() == pytest.approx(sum(HIDDEN["pev"]), abs=0.002)
    assert fit.groups_.tolist() == GROUPS


def test_fifty_features_reach_the_known_minimum():
    wider = np.loadtxt(REFERENCE / "fgspca_bench_p50.csv", delimiter=",")
    assert given_settings(lambda2=1 / 50, tau=0.15 / 5**0.5).fit(wider).objective_ < 103.12


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"truncated": False}], ids=str)
def test_defaults_recover_the_hidden_factors(options):
    assert FeatureGroupingSparsePCA(**options).fit(X).groups_.tolist() == GROUPS


def test_defaults_ignore_units_offsets_and_the_order_of_columns():
    order = np.random.default_rng(0).permutation(10)
    expected = FeatureGroupingSparsePCA().fit(X).components_[:, order]
    moved = FeatureGroupingSparsePCA().fit(X[:, order] * 1e-6 + 1)
    assert_allclose(moved.components_, expected, atol=1e-6)


@pytest.mark.parametrize("edges", [None, [(j, j + 1) for j in range(59)]])
def test_defaults_find_two_groups_in_one_component(edges):
    rng, labels = np.random.default_rng(0), np.repeat([1, 2, 0], [10, 10, 40])
    data = rng.normal(size=(200, 1)) * np.array([0, 3, 1.5])[labels] + rng.normal(size=(200, 60))
    assert_array_equal(FeatureGroupingSparsePCA(1, edges=edges).fit(data).groups_[0], labels)


def test_many_rows_find_a_weak_and_broad_component():
    truth = np.repeat([50**-0.5, 0], 50)
    noise = np.random.default_rng(0).normal(0, 1e-3, (100, 100))
    covariance = np.eye(100) + 0.04 * np.outer(truth, truth) + (noise + noise.T) / 2**0.5
    fit = FeatureGroupingSparsePCA(1).fit_covariance(covariance, 10**6)
    assert abs(fit.components_[0] @ truth) > 0.95


def test_many_rows_do_not_make_trivial_cross_loadings_count():
    blocks = np.repeat(np.diag([1.2, 1.1, 1.0]), 5, axis=1)
    loadings = blocks + np.random.default_rng(0).normal(0, 0.02, blocks.shape)
    fit = FeatureGroupingSparsePCA(3).fit_covariance(loadings.T @ loadings + np.eye(15), 10**6)
    assert_array_equal(fit.components_ != 0, blocks != 0)


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("truncated", [False, True])
@pytest.mark.parametrize("edges", [None, [(0, 1), (1, 2), (2, 5), (5, 0), (8, 9)]])
def test_the_objective_is_h_and_never_rises(nonnegative, truncated, edges):
    flags = {"nonnegative": nonnegative, "truncated": truncated, "edges": edges}
    fit = given_settings(lambda1=[1, 2], **flags).fit(X)
    centred, B = X - X.mean(axis=0), fit.unscaled_components_.T
    A = polar(centred.T @ centred @ B)[0]
    tenths = {"tau": 0.15, "lambda1": [0.1, 0.2], "lambda2": 0.01, "lambda3": 0.1}
    assert fit.objective_ == pytest.approx(10 * fgspca_objective(centred, A, B, **tenths, **flags))
    assert np.all(np.diff(fit.objective_history_) <= 0)


def test_without_sparsity_or_grouping_it_spans_the_principal_components():
    fit, pca = given_settings(lambda1=0, lambda2=0).fit(X), PCA(2).fit(X)
    restored = pca.inverse_transform(pca.transform(X))
    assert_allclose(fit.inverse_transform(fit.transform(X)), restored, atol=1e-5)


def test_zeros_return_and_the_signs_of_the_start_do_not_matter():
    start = np.eye(10)[[5, 0]]
    fits = [given_settings(init=start * s, n_starts=1).fit(X) for s in (1, -1, [[1], [-1]])]
    assert np.count_nonzero(fits[0].components_) > 2
    for fit in fits[1:]:
        assert_array_equal(fit.components_, fits[0].components_)


def test_the_same_fit_from_a_covariance():
    fit = FeatureGroupingSparsePCA().fit_covariance(np.cov(X.T, bias=True), len(X))
    expected = FeatureGroupingSparsePCA().fit(X)
    assert_allclose(fit.unscaled_components_, expected.unscaled_components_, atol=1e-7)
    assert_allclose(fit.explained_variance_, expected.explained_variance_)


def test_adjusted_variance_is_that_of_a_qr_even_after_a_zero_component():
    fit = given_settings(3, lambda1=[1e6, 1, 1], truncated=False).fit(X)
    R = np.linalg.qr(fit.transform(X)[:, 1:], mode="r")
    expected = [0, *R.diagonal() ** 2 / len(X) / X.var(axis=0).sum()]
    assert not fit.components_[0].any()
    assert_allclose(fit.explained_variance_ratio_, expected)


def test_nonnegative_loadings_by_default():
    fit = FeatureGroupingSparsePCA(nonnegative=True).fit(X * ([-1] + [1] * 9))
    assert fit.components_.min() == 0
    assert fit.components_.any(axis=1).all()


def least_tied_objective(data, lambda1, lambda2, edges):
    """Find the least H of one component with one positive loading, by trying every support."""
    S, p = np.cov(data.T, bias=True), data.shape[1]
    U = np.array(list(product([0, 1], repeat=p)))[1:]
    first, second = np.triu_indices(p, 1) if edges is None else np.transpose(edges)
    explained = np.sum((U @ S) ** 2, axis=1) / np.sum(U @ S * U, axis=1)
    cuts = np.sum(U[:, first] != U[:, second], axis=1)
    return np.min((S.trace() - explained) / 2 + lambda1 * U.sum(axis=1) + lambda2 * cuts)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("edges", [None, [(j, j + 1) for j in range(9)]])
def test_nonnegative_fits_match_a_search_of_all_supports(seed, edges):
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(60, 1)) * np.repeat([5, -4, 0], [6, 2, 2]) + rng.normal(size=(60, 10))
    settings = {"tau": 0.1, "lambda1": 0.5, "lambda2": 0.02, "lambda3": np.inf, "edges": edges}
    fit = FeatureGroupingSparsePCA(1, nonnegative=True, **settings)
    least = least_tied_objective(data, 0.5, 0.02, edges)
    assert fit.fit(data).objective_ < 1.01 * least
    assert fit.set_params(prune=False).fit(data).objective_ > 1.05 * least


@pytest.mark.parametrize("lambda3", [1, np.inf])
def test_nonnegative_fits_beat_a_solution_with_half_of_a_tied_group_at_zero(lambda3):
    centred, B = X - X.mean(axis=0), np.zeros((10, 2))
    B[[4, 5, 9], 0], B[:4, 1] = 0.823, 0.507
    tenths = {"tau": 0.15, "lambda1": 0.1, "lambda2": 0.01, "lambda3": 0.1, "nonnegative": True}
    known = 10 * fgspca_objective(centred, polar(centred.T @ centred @ B)[0], B, **tenths)
    options = {"nonnegative": True, "lambda3": lambda3}
    assert given_settings(prune=False, n_starts=50, **options).fit(X).objective_ > 1.16 * known
    fit = given_settings(**options).fit(X)
    assert fit.objective_ < 0.75 * known
    assert fit.components_.min() == 0


def test_signed_and_tuned_fits_keep_whole_groups_unless_asked_to_prune():
    assert given_settings(prune=True).fit(X).objective_ < 0.9 * given_settings().fit(X).objective_
    assert FeatureGroupingSparsePCA(nonnegative=True).fit(X).components_.any(axis=0).all()


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("lambda1", [0, 1, 1e6])
def test_pruning_copes_with_constant_copied_and_opposite_features(nonnegative, lambda1):
    data = np.column_stack([X[:, [0, 0, 5]], -X[:, 0], np.ones(len(X))])
    options = {"nonnegative": nonnegative, "lambda1": lambda1, "lambda3": 0}
    plain, pruned = (given_settings(3, prune=p, **options).fit(data) for p in (False, True))
    assert pruned.objective_ <= plain.objective_
    assert np.isfinite(pruned.components_).all()


def test_frames_are_matched_and_reported_by_name():
    frame = pd.DataFrame(X, columns=list("abcdefghij")).assign(constant=3.0)
    fit = given_settings().fit(frame)
    assert fit.group_members(1) == {0.5: list("abcd")}
    assert_array_equal(fit.transform(frame.iloc[:, ::-1]), fit.transform(frame))


def test_wide_data_need_no_square_array():
    rng = np.random.default_rng(0)
    wide = np.repeat(rng.normal(size=(20, 2)) * [9, 5], 1000, axis=1) + rng.normal(size=(20, 2000))
    estimator = given_settings(tau=0.005, lambda1=1e-3, lambda2=1e-6, n_starts=1)
    estimator.fit(X)
    tracemalloc.start()
    estimator.fit(wide)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * wide.nbytes
    assert estimator.explained_variance_ratio_.sum() > 0.9


def test_too_few_iterations_warn():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        given_settings(max_iter=1, n_starts=1).fit(X)


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda model: model.fit(np.ones((5, 3))), "constant"),
        (lambda model: model.fit(X[:, :1]), "n_components is 2"),
        (lambda model: model.fit(pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})), "Column 'b'"),
        (lambda model: model.fit_covariance(np.eye(3)), "needs n_samples"),
        (lambda model: model.fit_covariance(X, 50), "square and symmetric"),
        (lambda model: model.fit_covariance([[1, 2], [2, 1]], 50), "positive semi-definite"),
        (lambda model: model.set_params(init=np.ones((10, 2))).fit(X), "init must have shape"),
        (lambda model: model.set_params(prune="yes").fit(X), "prune must be"),
        (lambda model: model.set_params(n_starts=0).fit(X), "n_starts"),
    ],
)
def test_bad_input(fit, message):
    with pytest.raises(ValueError, match=message):
        fit(FeatureGroupingSparsePCA())
