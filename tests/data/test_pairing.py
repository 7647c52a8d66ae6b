"""Rows, classes and columns that have labels are never paired by position in silence."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import config_context
from sklearn.model_selection import KFold, cross_val_score

import pymc_epgig as eg
from pymc_epgig.data import prepare
from tests.data.test_labels import CODES, FIXED, X, Y, made_up_posterior

RNG = np.random.default_rng(1)
OFFSET = pd.Series(RNG.standard_normal(90))
TRIALS = pd.Series(RNG.integers(1, 9, 90))
SUCCESSES = pd.Series(RNG.binomial(TRIALS, expit(X[:, 0] + OFFSET)))
TIME, EVENT = RNG.exponential(np.exp(-X[:, 0])), RNG.random(90) < 0.7


@pytest.mark.parametrize("moved", ["sample_weight", "offset", "trials"])
def test_vectors_beside_an_array_must_share_their_index(moved):
    rows = {"sample_weight": TRIALS, "offset": OFFSET, "trials": TRIALS}
    fit = eg.EPGIGClassifier(**FIXED).fit(X, SUCCESSES, **rows)
    rows[moved] = rows[moved][::-1]
    for call in (
        fit.score,
        fit.fit,
        lambda *data, **k: eg.build_model(*data, family="logistic", **k),
    ):
        with pytest.raises(ValueError, match=f"y and {moved} have different indexes"):
            call(X, SUCCESSES, **rows)


def test_other_calls_compare_the_indexes_too():
    survival = pd.DataFrame({"time": TIME, "event": EVENT})
    for model, y in (
        (eg.EPGIGRegressor(**FIXED), pd.Series(Y)),
        (eg.EPGIGSurvival(**FIXED), survival),
    ):
        with pytest.raises(ValueError, match="y and offset have different indexes"):
            model.fit(X, y, offset=OFFSET).score(X, y, offset=OFFSET[::-1])
    with pytest.raises(ValueError, match=r"y\[0\] and y\[1\] have different indexes"):
        prepare(X, (survival["time"], survival["event"][::-1]), family="cox")
    model = eg.build_model(X, SUCCESSES, family="logistic", trials=TRIALS)
    idata = made_up_posterior(model, coef=[1, 0], intercept=0)
    with pytest.raises(ValueError, match="offset and trials have different indexes"):
        eg.predict(idata, X, offset=OFFSET, trials=TRIALS[::-1])


def test_a_classifier_says_when_it_cannot_model_the_declared_class():
    y = pd.Categorical.from_codes(np.minimum(CODES, 1), ["control", "case"])
    with pytest.warns(UserWarning, match="log odds of 'control', .* y == 'case'"):
        fit = eg.EPGIGClassifier(**FIXED).fit(X, y)
    assert fit.classes_.tolist() == ["case", "control"]
    assert fit.coef_[0, 0] < -1
    assert eg.em_path(X, y, family="logistic").coef[-1, 0] > 1
    assert_allclose(eg.EPGIGClassifier(**FIXED).fit(X, y == "case").coef_, -fit.coef_, atol=1e-6)
    eg.EPGIGClassifier(**FIXED).fit(X, y.reorder_categories(["case", "control"]))


def test_the_offsets_of_several_classes_are_matched_by_name():
    y, offset = pd.Categorical.from_codes(CODES, ["walk", "bus", "car"]), X[:, :1] * [-2, 0, 2]
    named = pd.DataFrame(offset, columns=y.categories)[["car", "walk", "bus"]]
    for given in offset, named:
        model = eg.build_model(X, y, family="multinomial", offset=given)
        assert_array_equal(model["offset"].get_value(), offset)
    fit = eg.EPGIGClassifier(**FIXED).fit(X, y, offset=named)
    coded = eg.EPGIGClassifier(**FIXED).fit(X, CODES, offset=offset)
    expected = coded.predict_proba(X, offset=offset)[:, [1, 2, 0]]
    assert_allclose(fit.predict_proba(X, offset=named), expected, atol=1e-5)
    with pytest.warns(UserWarning, match="columns of offset are read in sorted order"):
        fit.fit(X, y, offset=offset)
    with pytest.raises(ValueError, match="offset lacks columns for the classes 'car'"):
        fit.fit(X, y, offset=named.rename(columns={"car": "Car"}))
    as_text = pl.DataFrame({str(k): offset[:, k] for k in (2, 0, 1)})
    assert_array_equal(
        prepare(X, CODES, family="multinomial", offset=as_text).response.offsets.T, offset
    )


@pytest.mark.parametrize(("argument", "values"), [("groups", "ab"), ("unpenalized", [True, False])])
def test_a_series_of_reordered_positions_is_refused(argument, values):
    series = pd.Series(list(values), index=[1, 0])
    with pytest.raises(ValueError, match=rf"{argument}\.sort_index\(\)"):
        prepare(X, Y, family="gaussian", **{argument: series})
    prepare(X, Y, family="gaussian", **{argument: series.sort_index()})


def test_a_column_cannot_be_given_two_groups():
    groups = pd.Series(["g", "h"], index=["a", "a"])
    with pytest.raises(ValueError, match="more than once"):
        prepare(pd.DataFrame(X, columns=["a", "b"]), Y, family="gaussian", groups=groups)


def test_fgspca_matches_scores_and_loadings_by_name():
    data = pd.DataFrame(np.c_[X, Y], columns=list("abc"))
    settings = {"n_components": 2, "tau": 1.0, "lambda1": 0.01, "lambda2": 0.0, "lambda3": 0.0}
    fit = eg.FeatureGroupingSparsePCA(**settings).set_output(transform="pandas").fit(data)
    scores = fit.transform(data)
    assert_array_equal(fit.inverse_transform(scores.iloc[:, ::-1]), fit.inverse_transform(scores))
    init = pd.DataFrame([[1.0, 0.2, 0.0], [0.0, 1.0, 0.5]], columns=list("abc"))
    first, second = (
        eg.FeatureGroupingSparsePCA(init=start, n_starts=1, **settings).fit(data)
        for start in (init, init.iloc[:, ::-1])
    )
    assert_array_equal(first.components_, second.components_)


SURVIVAL = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "flag first": lambda columns: pd.DataFrame(columns).iloc[:, ::-1],
    "records": lambda columns: pd.DataFrame(columns).to_records(index=False),
    "pair": lambda columns: tuple(pd.Series(v, name=k) for k, v in columns.items()),
}


@pytest.mark.parametrize("form", SURVIVAL)
def test_a_flag_that_may_mark_censoring_is_refused(form):
    for name in "censored", "cens", "isCensored", "right_censored", "OS.CNSR", "Alive":
        with pytest.raises(ValueError, match=f"named '{name}', but it must be 1 where the event"):
            prepare(X, SURVIVAL[form]({"time": TIME, name: ~EVENT}), family="cox")
    for name in "event", "status", "uncensored", "not_censored", "licensed", "census":
        y = SURVIVAL[form]({"censor_time": TIME, name: EVENT})
        assert_array_equal(prepare(X, y, family="cox").response.events, EVENT)


def test_the_arrays_of_scikit_survival_keep_their_own_names():
    y = np.rec.fromarrays([EVENT, TIME], names=["cens", "time"])
    assert_array_equal(prepare(X, y, family="cox").response.events, EVENT)
    with pytest.raises(ValueError, match="named 'censored'"):
        prepare(X, np.rec.fromarrays([~EVENT, TIME], names=["censored", "time"]), family="cox")


def test_a_posterior_refuses_a_raw_exposure_in_new_rows():
    model = eg.build_model(X, TRIALS, family="poisson", offset=OFFSET)
    idata = made_up_posterior(model, coef=[1, 0], intercept=0)
    with pytest.raises(ValueError, match=r"offset.*log"):
        eg.predict(idata, X, offset=3000.0 * TRIALS)


def test_a_fit_with_trials_is_not_scored_without_them():
    fit = eg.EPGIGClassifier(**FIXED).fit(X, SUCCESSES, trials=TRIALS)
    with pytest.raises(ValueError, match="fitted with trials"):
        fit.score(X, SUCCESSES)


@pytest.mark.parametrize(
    ("model", "y", "rows"),
    [
        (eg.EPGIGRegressor(**FIXED), Y + OFFSET, {"offset": OFFSET}),
        (eg.EPGIGClassifier(**FIXED), SUCCESSES, {"offset": OFFSET, "trials": TRIALS}),
        (eg.EPGIGSurvival(**FIXED), np.c_[TIME, EVENT], {"offset": OFFSET}),
    ],
)
def test_routing_carries_offset_and_trials_to_score(model, y, rows):
    with config_context(enable_metadata_routing=True):
        scores = cross_val_score(model, X, y, cv=KFold(2), params=rows)
    train, test = ({k: v[part] for k, v in rows.items()} for part in (np.s_[45:], np.s_[:45]))
    assert scores[0] == model.fit(X[45:], y[45:], **train).score(X[:45], y[:45], **test)
