"""The default search: its dense end, and what a few rows may not decide."""

import logging
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.simulations import respond, simulate, wide
from pymc_epgig import EPGIGClassifier, EPGIGRegressor, priors
from pymc_epgig.data import prepare
from pymc_epgig.data.collinearity import needed_contrasts
from pymc_epgig.em.estimators import estimator_for
from pymc_epgig.em.selection import Surface, prefer_lasso

FAMILIES = [
    "gaussian",
    "student_t",
    "logistic",
    "poisson",
    "negative_binomial",
    "multinomial",
    "ordinal",
    "cox",
]


def model_for(family, *prior, **options):
    model = estimator_for(family)(*prior, **options)
    model.family = family
    return model


def dense_data(family="gaussian", n=150, p=100, seed=0):
    """Every column has an effect of the same size."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    return X, respond(rng, family, X, rng.choice([-1, 1], p) * 2.5 / np.sqrt(p), 3.0)


@pytest.mark.parametrize("family", FAMILIES)
def test_ridge_is_chosen_for_dense_effects_and_not_for_sparse_ones(family):
    X, y = dense_data(family)
    fit = model_for(family).fit(X, y)
    assert (fit.penalty_, fit.concavity_) == ("ridge", 0) and fit.coef_.all()
    again = model_for(family, priors.normal(), strength=fit.strength_).fit(X, y)
    assert again.penalty_ == "prior"
    assert_allclose(again.coef_, fit.coef_, atol=1e-6)

    data = simulate(150, 60, signals=3, smallest=1.0, family=family)
    fit = model_for(family).fit(data.X, data.y)
    assert fit.penalty_ in ("lasso", "concave") and not fit.coef_.all()
    assert_array_equal(fit.sparse_coef_, fit.coef_)


def test_the_ridge_fit_is_that_of_scikit_learn():
    X, y = dense_data()
    fit = EPGIGRegressor().fit(X, y)
    peer = make_pipeline(StandardScaler(), Ridge(len(y) * fit.strength_ / y.std())).fit(X, y)
    assert_allclose(fit.predict(X), peer.predict(X), atol=1e-7)
    assert fit.strength_ == fit.surface_.strengths[fit.surface_.chosen[1]]


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_wide_ridge_is_scored_as_by_scikit_learn(store):
    X, y = dense_data(n=60, p=200)
    folds, strengths = list(KFold(3).split(X)), [3.0, 0.3]
    model = EPGIGRegressor(priors.normal(), strength=strengths, cv=folds, tol=1e-8)
    scores = model.fit(store(X), y).surface_.scores[0]
    for k, (train, test) in enumerate(folds):
        for strength, score in zip(strengths, scores[:, k], strict=True):
            ridge = Ridge(len(train) * strength / y.std())
            peer = make_pipeline(StandardScaler(), ridge).fit(X[train], y[train])
            assert score == pytest.approx(np.mean((y[test] - peer.predict(X[test])) ** 2))


def test_zeros_can_be_asked_for_and_still_select(caplog):
    X, y = dense_data(n=100, p=90)
    with caplog.at_level(logging.INFO, "pymc_epgig"):
        ridge = EPGIGRegressor().fit(X, y)
    assert "chose ridge" in caplog.text
    zeros = EPGIGRegressor(force_sparse=True).fit(X, y)
    assert zeros.penalty_ != "ridge" and not zeros.coef_.all()
    assert_array_equal(pickle.loads(pickle.dumps(ridge)).sparse_coef_, zeros.coef_)
    assert EPGIGRegressor(strength="1se").fit(X, y).penalty_ != "ridge"

    options = {"importance_getter": "feature_importances_", "threshold": 1e-300}
    kept = SelectFromModel(EPGIGRegressor(), **options).fit(X, y).get_support()
    assert_array_equal(kept, zeros.coef_ != 0)
    kept = SelectFromModel(EPGIGRegressor()).fit(X, y).get_support()
    assert_array_equal(kept, np.abs(ridge.coef_) >= np.abs(ridge.coef_).mean())
    with pytest.warns(UserWarning, match="units decide"):
        SelectFromModel(EPGIGRegressor()).fit(X * np.arange(1, 91), y).get_support()


@pytest.mark.parametrize("terms", [{"random": "site"}, {"blocks": {"a": [0, 1, 2]}}])
def test_ridge_is_chosen_beside_other_terms(terms):
    X, y = dense_data(n=100, p=60)
    X = pd.DataFrame(X).assign(site=np.arange(100) % 10)
    y = y + np.sin(X["site"]) * ("random" in terms)
    fit = EPGIGRegressor(**terms).fit(X, y)
    again = EPGIGRegressor(priors.normal(), strength=fit.strength_, **terms).fit(X, y)
    assert fit.penalty_ == "ridge"
    assert_allclose(fit.predict(X), again.predict(X), atol=1e-3)


def test_ridge_is_chosen_where_many_columns_each_separate_the_classes():
    rng = np.random.default_rng(0)
    y = np.arange(400) % 2
    X = rng.standard_normal((400, 300)) + np.outer(y, rng.exponential(0.5, 300))
    fits = [EPGIGClassifier(force_sparse=flag).fit(X[:60], y[:60]) for flag in (False, True)]
    ridge, zeros = (log_loss(y[60:], fit.predict_proba(X[60:])) for fit in fits)
    assert fits[0].penalty_ == "ridge" and ridge < zeros
    # One column that separates them is another matter.
    X = rng.standard_normal((60, 300)) + np.outer(8 * y[:60], np.arange(300) == 0)
    assert np.flatnonzero(EPGIGClassifier().fit(X, y[:60]).coef_).tolist() == [0]


def test_a_clear_concave_fit_is_kept():
    data = wide()
    assert EPGIGRegressor().fit(data.X, data.y).penalty_ == "concave"


@pytest.mark.parametrize(
    ("gains", "rows", "row"),
    [
        ([0.5, 0, 0, 0, -0.01], 60, 0),
        ([0.1] * 4 + [0], 60, 1),
        ([0.5, 0, 0, 0, -0.01], 600, 1),
        ([0.9, 0.9, 0.9, 0.9, -2], 60, 1),
    ],
)
def test_a_concave_fit_does_not_win_by_one_fold_of_few_rows(gains, rows, row):
    problem = prepare([[0.0], [1.0]], [0.0, 1.0], family="gaussian")
    scores = np.array([[np.ones(5)], [1 - np.array(gains)]])
    surface = Surface("cv", np.array([0.0, 1.0]), np.ones(1), scores, np.full(5, 0.2))
    assert surface.best == (1, 0)
    assert prefer_lasso(surface, problem, rows).chosen == (row, 0)


def test_the_search_stops_once_the_classes_are_separated():
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    X = rng.standard_normal((60, 5)) + 10 * y[:, None]
    fit = EPGIGClassifier().fit(X, y)
    total = 60 * log_loss(y, fit.predict_proba(X))
    # Without a stop it is under 1e-3, at the weakest strength of the grid.
    assert 0.02 < total < 0.5


@pytest.mark.filterwarnings("ignore:.*overdispersed")
@pytest.mark.parametrize("far", [20, 50])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "cox"])
def test_one_far_value_does_not_erase_the_other_columns(family, far):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((200, 10))
        y = respond(rng, family, X, np.array([1.0, 1.0] + [0.0] * 8), 3.0)
        clean = model_for(family).fit(X, y).coef_[1]
        X[0, 0] = far
        assert model_for(family).fit(X, y).coef_[1] > clean / 2


def test_one_far_value_does_not_flatten_a_curve():
    rng = np.random.default_rng(0)
    X, new = rng.uniform(size=(300, 3)), rng.uniform(size=(1000, 3))
    X[0, 0] = 10
    y = 2 * np.sin(np.pi * X[:, 0].clip(max=1)) + 0.5 * rng.standard_normal(300)
    errors = EPGIGRegressor(smooth=[0]).fit(X, y).predict(new) - 2 * np.sin(np.pi * new[:, 0])
    assert np.sqrt(np.mean(errors**2)) < 0.15


@pytest.mark.parametrize("far", [999, 1e6])
def test_a_far_value_does_not_set_the_scale_of_its_column(far):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 10))
    y = X[:, 0] + X[:, 1] + rng.logistic(size=300) > 0
    # The likelihood ignores a far row of the class that its column predicts.
    X[y.argmax(), 0] = far
    with pytest.warns(UserWarning, match="far from all its others"):
        fit = EPGIGClassifier().fit(X, y)
    rest = np.arange(300) != y.argmax()
    peer = sm.Logit(y[rest], sm.add_constant(X[rest, :2])).fit(disp=False)
    assert_allclose(fit.coef_[0, :2], peer.params[1:], atol=2 * peer.bse.max())


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("p", [5, 400])
def test_a_contrast_that_rests_on_a_few_rows_is_not_freed(p, store):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((100, p)), rng.standard_normal(100)
    X[:, 1] = X[:, 0] + 1e-7 * rng.standard_normal(100)
    X[:2, 1] += 1e-5
    y[:2] += 8
    assert not len(needed_contrasts(prepare(store(X), y, family="gaussian"), 100))
    y[2:] += 1e7 * (X[2:, 1] - X[2:, 0])
    y[:2] -= 8
    X[:2, 1] -= 1e-5
    assert needed_contrasts(prepare(store(X), y, family="gaussian"), 100).tolist() == [0, 1]


@pytest.mark.parametrize("n", [60, 100])
def test_a_skewed_duration_is_still_found(n):
    found = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        start, duration = rng.uniform(0, 1e4, n), rng.lognormal(0, 1, n)
        X = np.c_[start, start + duration, rng.standard_normal((n, 5))]
        problem = prepare(X, duration + rng.standard_normal(n), family="gaussian")
        found += needed_contrasts(problem, n).tolist() == [0, 1]
    assert found == 20


@pytest.mark.parametrize("family", FAMILIES)
def test_constant_columns_leave_nothing_to_search(family):
    y = respond(np.random.default_rng(0), family, np.ones((60, 2)), np.zeros(2), 3.0)
    assert not model_for(family).fit(np.ones((60, 2)), y).coef_.any()


def test_a_code_in_two_columns_of_one_row_makes_no_contrast():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 5))
    y = X[:, 0] + rng.standard_normal(200)
    X[0, :2] = 999
    with pytest.warns(UserWarning, match="far from all its others"):
        assert not len(EPGIGRegressor().fit(X, y).contrasts_)


def test_a_fit_with_an_offset_needs_one_to_predict():
    rng = np.random.default_rng(0)
    X, offset = rng.standard_normal((100, 3)), np.log(rng.uniform(5, 50, 100))
    y = rng.poisson(np.exp(offset + 0.3 * X[:, 0]))
    fit = EPGIGRegressor(family="poisson").fit(X, y, offset=offset)
    for call in (lambda: fit.predict(X), lambda: fit.score(X, y)):
        with pytest.raises(ValueError, match="fitted with an offset"):
            call()
    assert_allclose(fit.predict(X, offset=offset), np.exp(offset) * fit.predict(X, offset=0))
    assert fit.predict(X, offset=offset).mean() == pytest.approx(y.mean())
    with pytest.raises(ValueError, match="logarithm"):
        fit.predict(X, offset=100 * np.exp(offset))
    assert fit.fit(X, y.clip(max=3)).predict(X).shape == (100,)


@pytest.mark.parametrize("options", [{"strength": "ebic"}, {"strength": 0.1, "concavity": 1.0}])
def test_a_misspelt_keyword_is_refused_when_no_folds_are_made(options):
    X, y = dense_data(n=30, p=3)
    with pytest.raises(TypeError, match="sample_wieght"):
        EPGIGRegressor(cv=KFold(), **options).fit(X, y, sample_wieght=np.ones(30))


def test_the_groups_of_a_splitter_are_not_paired_by_position():
    X, y = dense_data(n=30, p=3)
    groups = pd.Series(np.arange(30) // 3)[::-1]
    with pytest.raises(ValueError, match="different indexes"):
        EPGIGRegressor(cv=GroupKFold()).fit(pd.DataFrame(X), y, groups=groups)


@pytest.mark.parametrize("options", [{}, {"smooth": ["a"]}])
def test_a_fit_displays_in_a_notebook(options):
    X, y = dense_data(n=60, p=2)
    frame = pd.DataFrame(1e6 * X, columns=["a", "b"]).assign(site=np.resize(list("uvw"), 60))
    html = EPGIGRegressor(**options).fit(frame, y)._repr_mimebundle_()["text/html"]
    assert "EPGIGRegressor" in html


def test_the_labels_of_subjects_can_be_dropped():
    X, y = dense_data(n=100, p=2)
    frame = pd.DataFrame(X).assign(patient=[f"P{k % 20:03}" for k in range(100)])
    fit = EPGIGRegressor(random="patient").fit(frame, y + np.arange(100) % 20)
    new = fit.predict(frame.assign(patient="unseen"))
    assert b"P007" in pickle.dumps(fit)
    assert b"P007" not in pickle.dumps(fit.drop_labels())
    assert_array_equal(fit.predict(frame), new)
