import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import KFold, StratifiedKFold

from pymc_epgig import EPGIGClassifier, EPGIGRegressor, PottsGraph, potts_path
from pymc_epgig.data.folds import Units, make_folds


def held_out(X, y, weights, stratified=False):
    """The weight of each row in the test of each fold."""
    folds = Units.find(X, y, 1.0 * weights, stratified=stratified).split(5, 3)
    assert_allclose([train + test for train, test in folds], [weights] * 5)
    tests = np.array([test for _, test in folds])
    assert_allclose(tests.sum(axis=0), weights)
    return tests


@pytest.mark.parametrize("splitter", [KFold, StratifiedKFold])
@pytest.mark.parametrize("values", [2, 30, 10**6])
def test_independent_rows_get_scikit_learns_folds_even_if_they_coincide(splitter, values):
    rng = np.random.default_rng(0)
    X, y = rng.integers(values, size=(203, 2)), np.r_[1.0, rng.random(202) < 0.2]
    tests = held_out(X, y, np.ones(203), splitter is StratifiedKFold)
    for test, (_, rows) in zip(
        tests, splitter(5, shuffle=True, random_state=3).split(X, y), strict=True
    ):
        assert_array_equal(np.flatnonzero(test), rows)


@pytest.mark.parametrize("store", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize(("p", "values"), [(1, 10**6), (10, 3), (200, 2)])
def test_copies_of_a_row_stay_together_in_a_fine_table(store, p, values):
    rng = np.random.default_rng(0)
    X, y = 1.0 * rng.integers(values, size=(80, p)), 1.0 * rng.integers(2, size=80)
    rows = rng.integers(80, size=200)
    fold = held_out(store(X[rows]), y[rows], np.ones(200)).argmax(axis=0)
    assert len(set(zip(rows, fold, strict=True))) == len(set(rows))
    assert (held_out(store(X), y, np.bincount(rows, minlength=80)) > 0).sum(axis=0).max() == 1


@pytest.mark.parametrize("weight", [20, 20.5, 0.05, 10**7])
@pytest.mark.parametrize("p", [2, 8, 50])
def test_a_class_weight_is_never_split(weight, p):
    X, y = np.random.default_rng(0).integers(2, size=(300, p)), 1.0 * (np.arange(300) < 15)
    tests = held_out(X, y, np.where(y, weight, 1), stratified=True)
    assert ((tests > 0).sum(axis=0) == 1).all()


@pytest.mark.parametrize("unit", [1, 100, 10**9])
def test_counts_are_dealt_out_at_random(unit):
    rng = np.random.default_rng(0)
    # The columns depend on each other strongly, so that two rows hold most of the weight.
    rows = np.cumsum(rng.random((3000, 8)) < [0.5, *[0.03] * 7], axis=1) % 2
    X, counts = np.unique(rows, axis=0, return_counts=True)
    shares = held_out(X, None, counts * unit + (unit > 100))[:, counts.argmax()]
    shares /= shares.sum()
    assert 1e-5 < np.abs(shares - 0.2).max() < 0.05


def test_a_small_table_of_round_counts_is_dealt_out():
    X, y = np.array([[0], [0], [1], [1]]), np.array([0.0, 1, 0, 1])
    assert held_out(X, y, np.array([300, 100, 100, 200]), stratified=True).all()
    assert held_out(X[1:3], y[1:3], np.array([50, 50]), stratified=True).all()


FITS = {
    "regressor": lambda X, w: EPGIGRegressor().fit(X[:, 1:], X[:, 0], w).surface_.scores,
    "classifier": lambda X, w: EPGIGClassifier().fit(X[:, 1:], X[:, 0], w).surface_.scores,
    "graph": lambda X, w: PottsGraph().fit(X, sample_weight=w).cv_results_["mean_test_score"],
    "path": lambda X, w: potts_path(X, sample_weight=w, cv=3, n_times=8, time_ratio=5).cv_scores,
}


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize(("n", "p"), [(2000, 3), (60, 14)])
def test_integer_weights_are_repeated_rows_under_the_default_folds(name, n, p):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(n, p))
    X[:, 1] = np.where(rng.random(n) < 0.5, X[:, 0], X[:, 1])
    X, counts = np.unique(X.repeat(rng.integers(1, 4, n), axis=0), axis=0, return_counts=True)
    assert_allclose(FITS[name](X, counts), FITS[name](X.repeat(counts, axis=0), None), rtol=1e-3)


def test_a_table_of_counts_gives_the_edge_of_its_rows():
    X = np.indices((2, 2, 2)).reshape(3, 8).T
    counts = np.where(X[:, 0] == X[:, 1], 560, 190) + np.arange(8) % 3
    assert [edge[:2] for edge in PottsGraph().fit(X, sample_weight=counts).edges_] == [(0, 1)]


def test_repeating_noise_does_not_make_it_signal():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 200)), rng.normal(size=60)
    once, twice = EPGIGRegressor().fit(X, y), EPGIGRegressor().fit(np.r_[X, X], np.r_[y, y])
    np.testing.assert_allclose(twice.coef_, once.coef_, atol=1e-8)
    assert twice.surface_.mean.min() > 0.9 * y.var()
    Z = np.random.default_rng(0).integers(3, size=(200, 10))
    assert not PottsGraph().fit(np.r_[Z, Z, Z]).edges_


@pytest.mark.parametrize("cases", [5, 10, 40])
def test_rows_with_one_label_stay_together_and_a_rare_class_is_spread(cases):
    subject = np.tile(np.arange(40), 4)
    X, y = np.ones((160, 1)), 1.0 * (np.arange(160) < cases)
    units = Units.find(X, y, np.ones(160), stratified=True, together=subject)
    tests = np.array([test for _, test in make_folds(5, X, y, units, 0)])
    assert_array_equal(tests.sum(axis=0), 1)
    assert_array_equal(tests[:, :40], tests.reshape(5, 4, 40).mean(axis=1))
    assert_array_equal(tests @ y, cases / 5)
    assert_array_equal(tests.sum(axis=1), 32)
