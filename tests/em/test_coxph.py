"""EPGIGSurvival against R's survival package, and what it makes of strata, subjects and ties."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from benchmarks.survival_tables import COXPH, arguments, matched_sets, table
from pymc_epgig import EPGIGSurvival, em_path
from pymc_epgig.data import prepare
from pymc_epgig.data.folds import kept_together
from pymc_epgig.families.cox import Cox

FIXED = {"strength": 1.0, "concavity": 0}


@pytest.mark.parametrize("case", [case for case in COXPH if case != "infert"])
def test_the_estimates_are_coxphs(case):
    X, y, weights, options = arguments(case)
    fit = EPGIGSurvival(**FIXED, **options).fit(X, y, weights)
    assert_allclose(fit.coef_, COXPH[case]["coef"], rtol=0, atol=1e-5)


def test_matched_sets_give_clogits_estimates_and_stay_whole_in_folds():
    X, y = matched_sets()
    fit = EPGIGSurvival(strata="stratum", unpenalized=[0, 1], **FIXED).fit(X, y)
    assert_allclose(fit.coef_, COXPH["infert"]["coef"], rtol=0, atol=1e-5)
    options = {"family": "cox", "strata": 2, "unpenalized": [0, 1], "strengths": [1.0], "tol": 1e-8}
    assert_allclose(em_path(sparse.csr_array(X), y, **options).coef[0], fit.coef_, atol=1e-5)
    searched = EPGIGSurvival(strata="stratum").fit(X, y)
    assert searched.fold_grouping_ == "stratum" and (searched.coef_ > 0.7).all()
    assert searched.baseline_ == {} and b"stratum[" not in pickle.dumps(searched)


def test_each_stratum_has_its_own_curve_and_its_own_pairs():
    X, y, _, options = arguments(case := "lung efron strata equal")
    fit = pickle.loads(pickle.dumps(EPGIGSurvival(**FIXED, **options).fit(X, y)))
    assert list(fit.baseline_) == ["s[1]", "s[2]"]
    for curve in COXPH[case]["curves"]:
        ours = fit.predict_survival(X.iloc[[curve["row"]], ::-1], curve["time"])[0]
        # A pooled baseline is within a few events of the exact one.
        assert np.abs(ours - curve["survival"]).max() < 3 * -np.diff(curve["survival"]).min()
    assert_allclose(fit.predict(X.drop(columns="s")), fit.predict(X))
    with pytest.raises(ValueError, match="X lacks 's'"):
        fit.predict_survival(X.drop(columns="s"), [100])
    with pytest.warns(UserWarning, match=r"no baseline hazard for 's\[3\]'"):
        curves = fit.predict_survival(X[:2].assign(s=[3, 1.0]), [100])
    assert np.isnan(curves[:, 0]).tolist() == [True, False]


def test_the_score_compares_an_event_with_those_at_risk_in_its_stratum():
    X, y, _, options = arguments("cgd efron strata equal")
    fit, (start, stop, event) = EPGIGSurvival(**FIXED, **options).fit(X, y), y.T
    outlives = (stop[:, None] < stop) | ((stop[:, None] == stop) & (event == 0))
    strata, risk = pd.factorize(X["s"])[0], fit.predict(X)
    pairs = event[:, None] * outlives * (start < stop[:, None]) * (strata[:, None] == strata)
    expected = (pairs * (1 + np.sign(risk[:, None] - risk)) / 2).sum() / pairs.sum()
    assert_allclose(fit.score(X.drop(columns="id"), y), expected)


def test_folds_keep_subjects_whole_and_a_grouping_only_if_it_does_too():
    X, y = table("cgd")
    for groups, kept in (X["id"] // 8, "g"), (np.arange(len(X)) % 12, "id"):
        problem = prepare(X.assign(g=groups), y, family="cox", subject="id", random="g")
        assert kept_together(problem.schema, problem.response)[0] == kept
    order = np.random.default_rng(0).permutation(len(X))
    fit, shuffled = (
        EPGIGSurvival(subject="id", strata="s").fit(X.iloc[rows], y[rows])
        for rows in (slice(None), order)
    )
    assert fit.fold_grouping_ == "id"
    assert_allclose(fit.surface_.scores, shuffled.surface_.scores, rtol=1e-3)


def yearly():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(2000, 1)).astype(float)
    return x, np.ceil(rng.exponential(np.exp(-x[:, 0])))


@pytest.mark.parametrize("nudge", [0, 1e-12, -1e-9])
def test_heavy_ties_are_reported_and_rounding_does_not_part_them(nudge):
    x, time = yearly()
    with pytest.warns(UserWarning, match="even Efron's rule.*grouped times") as caught:
        fit = EPGIGSurvival(unpenalized=[0]).fit(x, np.c_[time + nudge * x[:, 0], np.ones(2000)])
    assert caught[0].filename == __file__
    # The estimate is statsmodels'.
    assert_allclose(fit.coef_, 0.80, atol=0.005)
    seen = [np.mean(time[x[:, 0] == k] > 1) for k in (0, 1)]
    assert_allclose(fit.predict_survival([[0], [1]], [1])[:, 0], seen, atol=0.04)


@pytest.mark.parametrize("strata", [None, "s"])
@pytest.mark.parametrize("marked", [1, 6])
def test_a_marker_of_the_first_deaths_gets_a_weak_prior(marked, strata):
    X, y = table("lung")
    first = y[:, 0] <= np.sort(y[:, 0])[marked - 1]
    X = X[[strata] if strata else []].assign(first=first)
    with pytest.warns(UserWarning, match="separated by the unpenalized 'first', so"):
        fit = EPGIGSurvival(unpenalized=["first"], strata=strata, **FIXED).fit(X, y)
    # At the estimate, the likelihood pulls as hard as a prior of sd 2.5 about the mean row.
    response = prepare(X, y, family="cox", strata=strata).response
    slope = first @ Cox().derivatives(response, (), fit.predict(X))[0]
    assert_allclose(slope, fit.coef_[-1] * (1 - first.mean()) ** 2 / 2.5**2, rtol=1e-3)


def test_a_far_row_is_not_taken_for_separation():
    X, y = table("veteran")
    X = X[["b"]].astype(float)
    X.iloc[y[:, 0].argmax()] = 1e6
    with pytest.warns(UserWarning) as caught:
        fit = EPGIGSurvival(unpenalized=["b"], **FIXED).fit(X, y)
    assert not any("separated" in str(warning.message) for warning in caught)
    assert_allclose(fit.coef_, -0.033, atol=0.002)


def test_a_pickle_with_no_rule_for_ties_has_breslows():
    state = EPGIGSurvival().__getstate__().copy()
    del state["ties"], state["strata"], state["subject"]
    (old := EPGIGSurvival.__new__(EPGIGSurvival)).__setstate__(state)
    assert old.get_params()["ties"] == "breslow"
    assert pickle.loads(pickle.dumps(EPGIGSurvival())).ties == "efron"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ties": "exact"}, "ties must be 'efron' or 'breslow', not 'exact'"),
        ({"strata": "ward"}, "strata refers to 'ward'"),
        ({"strata": np.arange(172) % 2}, "strata must name a column of X"),
        ({"strata": "s", "unpenalized": ["s"]}, "'s' of X is in strata"),
        ({"strata": "id", "unpenalized": ["a"]}, "'a' of X is constant within each stratum"),
        ({"subject": "gap"}, "'gap' of X labels rows in .*, but row 3 is missing"),
        ({"y": [4, 4, 1]}, "start in y must be before the stop: it is 4 in row 5"),
        ({"y": [-1, 4, 1]}, "start in y must not be negative"),
        ({"family": "poisson", "strata": "s"}, "strata is for family='cox'"),
        ({"family": "poisson"}, "has 3 columns. For times and events, use family='cox'"),
    ],
)
def test_mistakes_are_named(options, message):
    (X, y), options = table("heart"), {"family": "cox"} | options
    X = X.assign(gap=X["id"].mask(X.index == 3)) if "subject" in options else X
    y = y.copy()
    y[5] = options.pop("y", y[5])
    with pytest.raises(ValueError, match=message):
        prepare(X, y, **options)
