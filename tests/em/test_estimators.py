import pickle
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

from benchmarks.simulations import simulate, wide
from pymc_epgig import EPGIGClassifier, EPGIGRegressor, priors
from pymc_epgig.data.folds import Units

both = pytest.mark.parametrize(
    ("Model", "family"), [(EPGIGRegressor, "gaussian"), (EPGIGClassifier, "logistic")]
)
CHECKS = [
    pair
    for model in (EPGIGRegressor(), EPGIGClassifier())
    for pair in estimator_checks_generator(model)
    # This one needs SciPy to be imported in its array API mode.
    if pair[1].func.__name__ != "check_array_api_input"
]


@pytest.mark.parametrize(
    ("model", "check"), CHECKS, ids=[f"{m}-{c.func.__name__}" for m, c in CHECKS]
)
def test_scikit_learns_checks(model, check):
    check(model)


@both
def test_the_one_standard_error_rule_leaves_noise_out_and_keeps_signals(Model, family):
    kept = np.zeros(2)
    for seed in range(10):
        data = simulate(100, 200, signals=0, family=family, seed=seed)
        kept += [
            np.count_nonzero(Model(strength=s).fit(data.X, data.y).coef_) for s in ("cv", "1se")
        ]
    assert kept[0] > 10 and kept[1] <= 3
    data = simulate(300, 200, signals=3, smallest=1.2, family=family)
    fit = Model(strength="1se").fit(data.X, data.y)
    assert_array_equal(fit.coef_.ravel() != 0, data.coef != 0)
    surface, (row, column) = fit.surface_, fit.surface_.chosen
    limit = surface.mean.min() + surface.standard_error[surface.best]
    assert surface.mean[row, column] <= limit < surface.mean[:, :column].min()
    assert (fit.concavity_, fit.strength_) == (surface.concavities[row], surface.strengths[column])


@both
def test_pipeline_grid_search_and_pickle(Model, family):
    data = simulate(120, 10, signals=2, family=family)
    pipeline = make_pipeline(StandardScaler(), Model(concavity=0.1))
    step = Model.__name__.lower()
    grid = {f"{step}__strength": [100.0, 0.02], f"{step}__prior": [None, priors.laplace()]}
    search = GridSearchCV(pipeline, grid, cv=3).fit(data.X, data.y)
    assert search.best_params_[f"{step}__strength"] == 0.02
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(data.X), search.predict(data.X))


def test_the_default_beats_the_lasso_on_wide_data():
    errors, false = np.zeros(2), 0
    for data in map(wide, range(4)):
        fits = (
            EPGIGRegressor().fit(data.X, data.y),
            LassoCV(eps=0.02, alphas=30).fit(data.X, data.y),
        )
        errors += [data.model_error(fit.coef_, fit.intercept_) for fit in fits]
        false += np.count_nonzero(fits[0].coef_[data.coef == 0]) / 4
    assert errors[0] < 0.35 * errors[1] and false <= 4


@pytest.mark.parametrize("shape", [(60, 8), (40, 150)])
@pytest.mark.parametrize("cv", [KFold(4), TimeSeriesSplit(3), ShuffleSplit(2, random_state=0)])
@both
def test_the_surface_is_what_cross_val_score_gives(Model, family, shape, cv):
    data = simulate(*shape, signals=3, family=family)
    X = data.X + np.linspace(0, 2, shape[0])[:, None]
    fit = Model(strength=[0.05, 0.2], concavity=0, cv=cv, tol=1e-9).fit(X, data.y)
    scoring = "neg_log_loss" if family == "logistic" else "neg_mean_squared_error"
    expected = [
        -cross_val_score(Model(strength=s, concavity=0), X, data.y, cv=cv, scoring=scoring)
        for s in (0.2, 0.05)
    ]
    surface = fit.surface_
    assert_allclose(surface.scores[0], expected, rtol=1e-6)
    assert_allclose(
        surface.standard_error[0], np.std(expected, 1, ddof=1) / len(expected[0]) ** 0.5, rtol=1e-4
    )
    assert fit.strength_ == surface.strengths[np.mean(expected, axis=1).argmin()]


def test_the_fit_keeps_its_path_surface_and_schema():
    data = simulate(60, 90, signals=3)
    fit = EPGIGRegressor().fit(data.X, data.y)
    (row, column), path = fit.surface_.best, fit.path_
    assert fit.surface_.scores.shape == (4, len(path.strengths), 5)
    assert fit.surface_.concavities[row] == fit.concavity_ == path.concavity
    assert path.strengths[column] == fit.strength_
    assert_array_equal(path.coef[column], fit.coef_)
    assert path.feature_names == fit.schema_.feature_names == tuple(fit.feature_names_)
    again = EPGIGRegressor(strength=fit.strength_, concavity=fit.concavity_).fit(data.X, data.y)
    assert again.surface_ is None
    assert_allclose(again.coef_, fit.coef_, atol=1e-8)


def test_ebic_does_not_interpolate_wide_data():
    for data in map(wide, range(3)):
        assert np.count_nonzero(EPGIGRegressor(strength="ebic").fit(data.X, data.y).coef_) <= 10


def test_the_search_goes_on_while_the_score_falls():
    data = simulate(80, 200, signals=3)
    fit = EPGIGRegressor().fit(data.X, data.y + 3000 * data.X[:, 0])
    assert data.model_error(fit.coef_ - 3000 * np.eye(200)[0]) < 0.3


@pytest.mark.parametrize("shape", [(80, 20), (50, 200)])
def test_backends_give_one_result(shape):
    data = simulate(*shape)
    cv = list(GroupKFold(3).split(data.X, groups=np.arange(shape[0]) // 5))
    expected = EPGIGRegressor(cv=cv).fit(data.X, data.y)
    for backend in ("threading", "loky"):
        with joblib.parallel_config(backend, max_nbytes=0):
            fit = EPGIGRegressor(cv=cv, n_jobs=2).fit(data.X, data.y)
        assert_allclose(fit.surface_.scores, expected.surface_.scores, rtol=1e-9)
        assert_array_equal(fit.coef_, expected.coef_)


@both
def test_ebic_finds_the_signals_and_then_none(Model, family):
    data = simulate(300, 600, signals=3, smallest=1.2, family=family)
    fit = Model(strength="ebic").fit(data.X, data.y)
    assert fit.surface_.criterion == "ebic"
    assert_array_equal(fit.coef_.ravel() != 0, data.coef != 0)
    assert not Model(strength="ebic").fit(data.X, data.y[::-1]).coef_.any()


@pytest.mark.parametrize(
    "prior", [priors.cauchy(), priors.bridge(), priors.epgig(gamma=0.5, beta=1)]
)
def test_other_priors_are_tuned_too(prior):
    data = simulate(80, 100, signals=3, smallest=1.0)
    assert data.model_error(EPGIGRegressor(prior).fit(data.X, data.y).coef_) < 0.3


@pytest.mark.parametrize("shape", [(97, 8), (60, 4000)])
def test_results_rescale_exactly(shape):
    data = simulate(*shape, signals=3)
    units, shifts = np.ones(shape[1]), np.zeros(shape[1])
    first, second = np.flatnonzero(data.coef)[:2]
    units[first], shifts[second] = 1000, 1e6
    fit = EPGIGRegressor().fit(data.X, data.y)
    other = EPGIGRegressor().fit(data.X * units + shifts, 100 * data.y)
    assert_allclose(other.coef_ * units / 100, fit.coef_, rtol=1e-6)
    assert_allclose(other.predict(data.X * units + shifts), 100 * fit.predict(data.X), atol=1e-4)


@both
@pytest.mark.parametrize("shape", [(100, 30), (80, 3000)])
def test_the_order_and_layout_of_columns_do_not_matter(Model, family, shape):
    data = simulate(*shape, signals=4, correlation=0.9, family=family)
    order = np.random.default_rng(0).permutation(shape[1])
    fit, other = (
        Model().fit(data.X, data.y),
        Model().fit(np.asfortranarray(data.X[:, order]), data.y),
    )
    assert fit.coef_.any()
    assert_allclose(other.coef_, fit.coef_[..., order], rtol=1e-6)


@both
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_constant_duplicate_and_one_row_columns(Model, family, convert):
    data = simulate(74, 12, signals=3, family=family)
    X = np.column_stack([data.X, data.X[:, :5], -data.X[:, 5:], np.eye(74)[:, :3]])
    fit = Model().fit(convert(X), data.y)
    assert np.isfinite(fit.surface_.scores).all() and np.isfinite(fit.coef_).all()
    padded = Model().fit(convert(np.insert(X, [0, 4], [0.1, 0.0], axis=1)), data.y)
    assert_allclose(padded.coef_, np.insert(fit.coef_, [0, 4], 0, axis=-1), rtol=1e-7)


@pytest.mark.parametrize("prior", [None, priors.cauchy()])
def test_nothing_to_fit(prior):
    X = np.random.default_rng(0).standard_normal((20, 3))
    flat = EPGIGRegressor(prior).fit(X, np.full(20, 0.1))
    assert not flat.coef_.any() and flat.intercept_ == 0.1
    blind = EPGIGRegressor(prior).fit(np.ones((20, 3)), X[:, 0])
    assert not blind.coef_.any() and blind.intercept_ == pytest.approx(X[:, 0].mean())
    odds = EPGIGClassifier(prior).fit(np.ones((20, 3)), np.arange(20) < 5).intercept_
    assert odds == pytest.approx(np.log(1 / 3))


@both
def test_integer_weights_drop_and_repeat_rows(Model, family):
    data = simulate(60, 90, signals=3, smallest=1.2, family=family)
    weights = np.random.default_rng(0).integers(4, size=60)
    rows = np.repeat(np.arange(60), weights)

    def folds(rows):
        return [(np.flatnonzero(rows % 3 != k), np.flatnonzero(rows % 3 == k)) for k in range(3)]

    weighted = Model(cv=folds(np.arange(60))).fit(data.X, data.y, sample_weight=weights)
    repeated = Model(cv=folds(rows)).fit(data.X[rows], data.y[rows])
    assert weighted.coef_.any()
    assert_allclose(weighted.coef_, repeated.coef_, rtol=1e-6)
    kept = weights > 0
    dropped = Model().fit(data.X[kept], data.y[kept])
    assert_allclose(Model().fit(data.X, data.y, sample_weight=kept).coef_, dropped.coef_, rtol=1e-6)


def test_one_warning_counts_the_unconverged_fits():
    data = simulate(50, 100)
    with pytest.warns(ConvergenceWarning, match=r"^\d+ of \d+ fits .* max_iter=2") as caught:
        EPGIGRegressor(max_iter=2).fit(data.X, data.y)
    assert len(caught) == 1


def test_a_rare_class_is_spread_over_the_folds():
    X, y = np.random.default_rng(0).standard_normal((100, 4)), np.arange(100) < 5
    folds = Units.find(X, y, np.ones(100), stratified=True).split(5, np.random.default_rng(0))
    assert [(train @ y, test @ y) for train, test in folds] == [(4, 1)] * 5
    assert np.isfinite(EPGIGClassifier().fit(X, y).surface_.scores).all()
    with pytest.raises(ValueError, match="only one class"):
        EPGIGClassifier().fit(X, np.zeros(100))
    with pytest.raises(ValueError, match="Fold 0 of cv has only one class"):
        EPGIGClassifier(cv=KFold(5)).fit(X, y)
    with pytest.raises(ValueError, match="2 rows of each class"):
        EPGIGClassifier().fit(X, np.arange(100) < 1)


def test_separated_classes_have_a_finite_fit():
    X = [[-2], [-1], [1], [2]]
    fit = EPGIGClassifier().fit(X, ["no", "no", "yes", "yes"])
    assert 0 < fit.coef_.item() < 100
    assert fit.predict(X).tolist() == ["no", "no", "yes", "yes"]


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("n", "p", "seed"), [(100, 20, 0), (60, 200, 97), (400, 30, 82)])
def test_separated_classes_converge(n, p, seed):
    X = np.random.default_rng(seed).standard_normal((n, p))
    y = X[:, 3] + seed % 2 * X[:, 1] > 0
    fit = EPGIGClassifier().fit(X, y)
    assert fit.path_.converged.all() and fit.n_iter_ < 5000
    assert_array_equal(fit.predict(X), y)


@pytest.mark.parametrize(
    ("Model", "family", "peer"),
    [
        (EPGIGRegressor, "gaussian", LinearRegression()),
        (
            EPGIGClassifier,
            "logistic",
            LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12),
        ),
    ],
)
def test_overwhelming_shrinkage_leaves_the_unpenalized_fit(Model, family, peer):
    data = simulate(200, 5, signals=3, family=family)
    X = pd.DataFrame(data.X, columns=["age", "famhist", "a", "b", "c"])
    X["famhist"] = np.where(X["famhist"] > 0, "present", "absent")
    fit = Model(strength=1e6, concavity=1, unpenalized=["age", 1]).fit(X, data.y)
    peer.fit(np.column_stack([X["age"], X["famhist"] == "present"]), data.y)
    assert_allclose(fit.coef_.ravel(), [*peer.coef_.ravel(), 0, 0, 0], rtol=1e-7)
    assert_allclose(fit.intercept_, peer.intercept_, rtol=1e-7)


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    columns = {
        "dose": rng.standard_normal(150),
        "site": rng.choice(["north", "east", "west"], 150),
        "$x^2": rng.integers(9, size=150),
        "colour": rng.choice(["red", "green", "blue", "a/b"], 150),
    }
    y = columns["dose"] + 2 * (columns["site"] == "east") + 0.3 * rng.standard_normal(150)
    return columns, y


def test_a_text_column_enters_or_leaves_as_one_group(survey):
    columns, y = survey
    fit = EPGIGRegressor(strength="ebic").fit(pd.DataFrame(columns), y)
    chosen = fit.feature_names_[fit.coef_ != 0].tolist()
    assert chosen == ["dose", "site[east]", "site[north]", "site[west]"]
    assert fit.feature_names_in_.tolist() == list(columns) and fit.n_features_in_ == 4
    assert_allclose(EPGIGRegressor(strength="ebic").fit(pl.DataFrame(columns), y).coef_, fit.coef_)


def test_prediction_matches_columns_by_name(survey):
    X = pd.DataFrame(survey[0])
    fit = EPGIGClassifier().fit(X, np.where(survey[1] > 0.5, "high", "low"))
    expected = fit.predict_proba(X)
    assert fit.classes_.tolist() == ["high", "low"] and expected[survey[1] > 1, 0].min() > 0.5
    assert_allclose(fit.predict_proba(X.iloc[:110, ::-1]), expected[:110])
    assert_allclose(fit.predict_proba(pl.DataFrame(survey[0])[:1]), expected[:1])
    with pytest.raises(ValueError, match=r"lacks columns.*'site'"):
        fit.predict(X.drop(columns="site"))
    with pytest.raises(ValueError, match=r"'site'.*unseen level 'south'"):
        fit.predict(X.assign(site="south"))


@both
def test_scikit_learns_selectors_keep_the_non_zero_columns(Model, family):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((600, 6)), columns=list("abcdef"))
    y = 2 * (X.b + X.c + X.d) + rng.logistic(size=600)
    X["b"] /= 100
    y, model = y > 0 if family == "logistic" else y, Model(strength="ebic")
    for selector in (SelectFromModel(model), RFE(model, n_features_to_select=3)):
        assert selector.fit(X, y).get_feature_names_out().tolist() == ["b", "c", "d"]
    by_column = {"importance_getter": "feature_importances_"}
    for other in (X.assign(a=rng.choice(["u", "v", "w"], 600)), X.assign(c=1e7 * X.c)):
        with pytest.raises(ValueError, match="importance_getter='feature_importances_'"):
            SelectFromModel(model).fit(other, y).get_support()
        for selector in (
            SelectFromModel(model, threshold=1e-300, **by_column),
            RFE(model, n_features_to_select=3, **by_column),
        ):
            assert selector.fit(other, y).get_feature_names_out().tolist() == ["b", "c", "d"]


@both
def test_score_refuses_a_response_in_another_order(Model, family):
    data = simulate(100, 4, signals=2, family=family)
    X, y = pd.DataFrame(data.X), pd.Series(data.y)
    fit = Model().fit(X, y)
    assert fit.score(X, y) == fit.score(data.X, data.y) > 0.5
    with pytest.raises(ValueError, match="X and y have different indexes"):
        fit.score(X, y[::-1])
    with pytest.raises(ValueError, match="X and sample_weight have different indexes"):
        fit.score(X, y, pd.Series(np.arange(100.0))[::-1])


def test_a_new_process_loads_the_fit_without_pymc(survey, tmp_path):
    X = pd.DataFrame(survey[0])
    fit = EPGIGRegressor().fit(X, survey[1])
    (tmp_path / "fit").write_bytes(pickle.dumps((fit, X, survey[1])))
    script = """if True:
        import pickle, sys
        fit, X, y = pickle.load(open(sys.argv[1], "rb"))
        print(fit.predict(X).tolist(), fit.schema_.group_names)
        fit.fit(X, y)
        assert not {"pymc", "pytensor", "matplotlib"} & sys.modules.keys()
    """
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "fit"], text=True)
    assert output.strip() == f"{fit.predict(X).tolist()} {fit.schema_.group_names}"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strength": "aic"}, "strength must be 'cv', 'ebic'"),
        ({"strength": 0}, "strength must be positive"),
        ({"concavity": [1, -1]}, "concavity must"),
        ({"strength": "ebic", "prior": priors.cauchy()}, "gives no zeros"),
        ({"strength": "1se", "concavity": "ebic"}, "concavity cannot be 'ebic'"),
        ({"strength": "1se", "cv": [([0, 1, 2], [3])]}, "two folds or more"),
        ({"cv": 1}, "cv must be at least 2"),
        ({"cv": []}, "cv holds out no row"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        EPGIGRegressor(**options).fit(np.eye(6), np.arange(6))
