"""Student's t, offsets, trials and weights, and the conventions that the estimators share."""

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, stats
from scipy.special import expit
from sklearn.model_selection import GroupKFold, KFold
from sklearn.pipeline import make_pipeline

from pymc_epgig import EPGIGClassifier, EPGIGRegressor, PottsGraph, em_map, em_path, priors

FREE = {"strength": 1e-10, "concavity": 0}


def design(n=300, p=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    return rng, X, 0.5 + X[:, :3] @ [1.0, -0.7, 0.5], rng.standard_normal(n)


def estimates(fit):
    return np.append(fit.intercept_, fit.coef_)


@pytest.mark.parametrize("store", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("family", ["gaussian", "logistic"])
def test_offsets_weights_and_trials_agree_with_statsmodels(family, store):
    rng, X, linear, offset = design()
    rows = {"sample_weight": rng.uniform(0, 3, 300), "offset": offset}
    if family == "logistic":
        rows["trials"] = trials = rng.integers(1, 10**6, 300) // rng.choice([1, 10**5], 300) + 1
        y = rng.binomial(trials, expit(linear + offset))
        model, kind, outcome = EPGIGClassifier, sm.families.Binomial(), np.c_[y, trials - y]
    else:
        y = outcome = linear + offset + rng.standard_normal(300)
        model, kind = EPGIGRegressor, sm.families.Gaussian()
    options = {"offset": offset, "freq_weights": rows["sample_weight"]}
    peer = sm.GLM(outcome, sm.add_constant(X), kind, **options).fit(tol=1e-11)
    fit = model(**FREE).fit(store(X), y, **rows)
    path = em_path(store(X), y, strengths=[1e-10], concavity=0, family=family, **rows)
    rows |= {"family": family, "noise_variance": None if "trials" in rows else 1.0}
    mode = em_map(store(X), y, priors.laplace(), unpenalized=range(4), fit_intercept=True, **rows)
    assert_allclose(estimates(fit), peer.params, atol=1e-7)
    for result in (path, mode):
        assert_allclose(np.append(result.intercept, result.coef), peer.params, atol=1e-7)
    if family == "logistic":
        assert_allclose(fit.predict_proba(X, offset=offset)[:, 1], peer.fittedvalues, atol=1e-7)
    else:
        assert_allclose(fit.predict(X, offset=offset), peer.fittedvalues, atol=1e-7)
        assert_allclose(
            fit.score(X, y, offset=offset), 1 - peer.resid_response.var() / y.var(), 0.01
        )


@pytest.mark.parametrize("unit", [1.0, 1e-12, 1e12])
def test_student_t_reaches_the_maximum_likelihood(unit):
    rng, X, linear, offset = design(1000)
    y, weights = linear + offset + 0.3 * rng.standard_t(6, 1000), rng.uniform(0, 2, 1000)

    def loss(point):
        mean = point[0] + X @ point[1:5] + offset
        return -weights @ stats.t.logpdf(y, np.exp(point[6]), mean, np.exp(point[5])) / 1000

    best = optimize.minimize(loss, np.zeros(7), jac="3-point", tol=1e-9).x
    fit = EPGIGRegressor(family="student_t", strength=1e-10 * unit, concavity=0)
    fit.fit(X, unit * y, weights, offset=unit * offset)
    assert_allclose(estimates(fit) / unit, best[:5], atol=1e-6)
    assert_allclose(
        [fit.parameters_["sigma"] / unit, fit.parameters_["nu"]], np.exp(best[5:]), 1e-5
    )


@pytest.mark.parametrize("strength", ["cv", "ebic"])
def test_student_t_weights_equal_repeated_rows(strength):
    rng, X, linear, offset = design(80, 20)
    y, counts = linear + offset + rng.standard_t(3, 80), rng.integers(0, 4, 80)
    rows, model = np.repeat(np.arange(80), counts), EPGIGRegressor(family="student_t")
    model.set_params(strength=strength)
    weighted = estimates(model.fit(X, y, counts, offset=offset))
    assert weighted[1] > 0.5
    assert_allclose(
        estimates(model.fit(X[rows], y[rows], offset=offset[rows])), weighted, atol=1e-7
    )


@pytest.mark.parametrize("cv", [5, "given"])
def test_trials_equal_the_expanded_rows(cv):
    rng, X, linear, offset = design(60, 12)
    trials = rng.integers(0, 7, 60)
    y, rows = rng.binomial(trials, expit(linear + offset)), np.repeat(np.arange(60), trials)
    classes = np.concatenate([np.arange(t) < k for k, t in zip(y, trials, strict=True)])

    def model(ids):
        folds = [(np.flatnonzero(ids % 3 != k), np.flatnonzero(ids % 3 == k)) for k in range(3)]
        return EPGIGClassifier(cv=folds if cv == "given" else cv, tol=1e-8)

    counted = model(np.arange(60)).fit(X, y, offset=offset, trials=trials)
    expanded = model(rows).fit(X[rows], classes, offset=offset[rows])
    assert_allclose(counted.surface_.scores, expanded.surface_.scores, rtol=1e-6)
    assert_allclose(estimates(counted), estimates(expanded), atol=1e-7)
    accuracy = expanded.score(X[rows], classes, offset=offset[rows])
    assert_allclose(counted.score(X, y, offset=offset, trials=trials), accuracy)


def test_a_level_with_successes_only_is_named():
    X = pd.DataFrame({"dose": np.arange(8.0), "site": list("aabbbccc")})
    with pytest.warns(UserWarning, match=r"site\[a\]"):
        fit = EPGIGClassifier(unpenalized=["site"], **FREE).fit(
            X, [5, 5, 1, 2, 4, 3, 1, 2], trials=5
        )
    assert np.abs(fit.decision_function(X)).max() < 8


@pytest.mark.parametrize(("n", "p"), [(500, 20), (100, 300)])
def test_student_t_loses_little_to_gross_outliers(n, p):
    errors = np.zeros(3)
    for seed in range(12):
        rng, X, linear, noise = design(n, p, seed)
        clean = linear + 0.5 * noise
        y = clean + (np.arange(n) < 0.03 * n) * rng.uniform(20, 50, n)
        for k, (family, response) in enumerate(
            [("gaussian", clean), ("student_t", y), ("gaussian", y)]
        ):
            fit = EPGIGRegressor(family=family).fit(X, response)
            errors[k] += np.sum((estimates(fit) - np.pad([0.5, 1, -0.7, 0.5], (0, p - 3))) ** 2)
    reference, robust, spoilt = np.sqrt(errors)
    assert robust < 1.2 * reference and spoilt > 5 * reference


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
@pytest.mark.parametrize("y", [np.full(300, 2.0), design()[2], np.maximum(design()[2] - 2, 0)])
@pytest.mark.filterwarnings("ignore:y has the same value")
def test_a_response_without_noise_gives_a_finite_fit(family, y):
    assert np.isfinite(estimates(EPGIGRegressor(family=family).fit(design()[1], y))).all()


def test_a_fit_with_nothing_to_shrink_is_least_squares():
    _, X, linear, noise = design()
    y = linear + noise
    fit = EPGIGRegressor(unpenalized=range(4)).fit(X, y)
    assert_allclose(estimates(fit), sm.OLS(y, sm.add_constant(X)).fit().params)
    assert_allclose(estimates(EPGIGRegressor().fit(np.ones((300, 1)), y)), [y.mean(), 0])


@pytest.mark.parametrize(
    ("y", "rows", "message"),
    [
        (
            [0, 1, 3],
            {"trials": 2},
            r"y must be a count from 0 to trials: it is 3 in row 2 \(index c",
        ),
        ([0, 0.5, 1], {"trials": 2}, "y must be a count .* 0.5 in row 1"),
        ([0, 0, 1], {"trials": [2, -1, 2]}, "trials must be a count: it is -1 in row 1"),
        ([0, 0, 1], {"trials": [2, 2, 1.5]}, "trials must be a count: it is 1.5 in row 2"),
        ([2, 2, 2], {"trials": 2}, "no failure"),
        ([0, 0, 1], {"offset": [0, np.nan, 0]}, "offset has a missing value .* in row 1"),
        ([0, 0, 1], {"offset": [0, 1]}, "3 rows but offset has 2"),
        ([0, 0, 1], {"sample_weight": [1, 1, -1]}, "sample_weight is negative in row 2"),
        ([0, 0, 1], {"family": "student_t", "trials": 2}, "has no trials"),
    ],
)
def test_a_bad_response_names_the_argument_and_the_row(y, rows, message):
    with pytest.raises(ValueError, match=message):
        em_path(pd.DataFrame(np.eye(3), index=list("abc")), y, **{"family": "logistic"} | rows)


def test_a_family_that_does_not_suit_the_call_is_refused():
    with pytest.raises(ValueError, match="Use EPGIGClassifier"):
        EPGIGRegressor(family="logistic").fit(np.eye(2), [0, 1])
    with pytest.raises(ValueError, match="Use em_path"):
        em_map(np.eye(2), [0, 1], priors.laplace(), family="student_t", noise_variance=1)


class BareSplitter:
    def split(self, X, y=None, groups=None):
        return KFold(3).split(X)

    def get_n_splits(self, X=None, y=None, groups=None):
        return 3


@pytest.fixture(params=["student_t", "classifier", "potts"])
def scores(request):
    """Return a function from an estimator's arguments to its cross-validated scores."""
    _, X, linear, noise = design(90)
    y, model = linear + noise, EPGIGRegressor(family="student_t")
    if request.param == "classifier":
        y, model = y > 0, EPGIGClassifier()
    elif request.param == "potts":
        X, model = X + X[:, :1] > 0, PottsGraph()

    def run(routed=None, **options):
        fit = sklearn.clone(model).set_params(concavity=0, **options)
        (fit if routed is None else make_pipeline(fit)).fit(X, y, **routed or {})
        assert {"concavity", "strength", "standard_error"} < set(fit.cv_results_)
        assert fit.cv_results_["standard_error"][fit.cv_results_["mean_test_score"].argmax()] == 0
        return fit.cv_results_["mean_test_score"]

    return run


def test_splitters_and_routed_groups(scores):
    assert_array_equal(scores(cv=BareSplitter()), scores(cv=KFold(3)))
    groups = np.arange(90) % 7
    expected = scores(cv=list(GroupKFold(3).split(groups, groups=groups)))
    with sklearn.config_context(enable_metadata_routing=True):
        assert_array_equal(scores({"groups": groups}, cv=GroupKFold(3)), expected)


def test_every_kind_of_seed_repeats_a_fit(scores):
    for kind in (int, np.random.default_rng, np.random.RandomState, np.random.SeedSequence):
        first = scores(random_state=kind(1))
        assert_array_equal(scores(random_state=kind(1)), first)
        assert not np.array_equal(scores(random_state=kind(2)), first)
    with pytest.raises(ValueError, match="random_state must be"):
        scores(random_state="one")


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
def test_the_multiprocessing_backend_gives_the_same_fit(scores):
    expected = scores()
    with joblib.parallel_config("multiprocessing"):
        assert_array_equal(scores(n_jobs=2), expected)
