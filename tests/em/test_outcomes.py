"""Counts, several classes, ordered classes and survival times."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator
from statsmodels.miscmodels.ordinal_model import OrderedModel

from pymc_epgig import (
    EPGIGClassifier,
    EPGIGRegressor,
    EPGIGSurvival,
    em_map,
    em_path,
    plots,
    priors,
)
from pymc_epgig.data import prepare
from pymc_epgig.em import estimator_for

FAMILIES = ["poisson", "negative_binomial", "multinomial", "ordinal", "cox"]
FREE = {"strength": 1e-10, "concavity": 0}
each = pytest.mark.parametrize("family", FAMILIES)
stores = pytest.mark.parametrize("store", [np.asarray, sparse.csc_array])


def model(family, **options):
    return estimator_for(family)(**options, **{} if family == "cox" else {"family": family})


def draw(family, n=300, p=4, level=1.0, seed=0):
    """Return X, y and an offset. The first three columns have effects."""
    rng = np.random.default_rng(seed)
    X, offset = rng.standard_normal((n, p)) + 0.3, 0.3 * rng.standard_normal(n)
    linear = X[:, :3] @ [1.0, -0.8, 0.7] + offset
    if family == "multinomial":
        offset = 0.3 * rng.standard_normal((n, 3))
        utilities = 1.5 * X[:, :3] + offset + rng.gumbel(size=(n, 3))
        return X, utilities.argmax(axis=1), offset
    if family == "ordinal":
        return X, np.digitize(1.5 * linear + rng.logistic(size=n), [-1, 0.5, 2]), offset
    if family == "cox":
        time, end = rng.exponential(np.exp(-linear)), rng.exponential(3, n)
        return X, np.column_stack([np.minimum(time, end).round(1), time < end]), offset
    noise = rng.gamma(3, 1 / 3, n) if family == "negative_binomial" else 1
    return X, rng.poisson(level * noise * np.exp(0.5 * (linear + offset))), offset


def weighted(family, store, **options):
    """Fit with whole weights, and return the rows that they stand for."""
    X, y, offset = draw(family, **options)
    counts = np.random.default_rng(1).integers(3, size=len(X))
    offset, rows = offset * (family != "multinomial"), np.repeat(np.arange(len(X)), counts)
    fit = model(family, **FREE).fit(store(X), y, counts, offset=offset)
    return fit, X[rows], y[rows], offset[rows]


@stores
@pytest.mark.parametrize("level", [0.05, 5, 1e4])
def test_poisson_agrees_with_statsmodels(store, level):
    fit, X, y, offset = weighted("poisson", store, level=level)
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Poisson(), offset=offset).fit(tol=1e-12)
    assert_allclose(np.append(fit.intercept_, fit.coef_), peer.params, atol=1e-6)
    assert_allclose(fit.predict(X, offset=offset), peer.fittedvalues, rtol=1e-6)


@stores
@pytest.mark.parametrize("level", [1, 30, 1e4])
def test_the_negative_binomial_agrees_with_statsmodels(store, level):
    fit, X, y, offset = weighted("negative_binomial", store, level=level)
    start = [np.log(level), 0.5, -0.4, 0.35, 0, 0.3]
    peer = sm.NegativeBinomial(y, sm.add_constant(X), offset=offset)
    peer = peer.fit(peer.fit(start, maxiter=200, disp=0).params, "newton", disp=0)
    ours = [fit.intercept_, *fit.coef_, 1 / fit.parameters_["alpha"]]
    assert_allclose(ours, peer.params, atol=1e-6)


@stores
def test_the_multinomial_agrees_with_statsmodels(store):
    fit, X, y, _ = weighted("multinomial", store)
    peer, ours = sm.MNLogit(y, sm.add_constant(X)).fit(disp=0), np.c_[fit.intercept_, fit.coef_]
    assert_allclose((ours[1:] - ours[0]).T, peer.params, atol=1e-6)
    assert_allclose(ours.sum(axis=0), 0, atol=1e-12)
    assert_allclose(fit.predict_proba(X, offset=0), peer.predict(), atol=1e-6)


@stores
def test_the_ordinal_agrees_with_statsmodels(store):
    fit, X, y, offset = weighted("ordinal", store)
    peer = OrderedModel(y, X, offset=offset, distr="logit").fit(method="newton", disp=0)
    assert_allclose(fit.coef_[0], peer.params[:4], atol=1e-5)
    assert_allclose(fit.cutpoints_, peer.model.transform_threshold_params(peer.params)[1:-1], 1e-4)
    assert_allclose(fit.predict_proba(X, offset=offset), peer.predict(), atol=1e-5)


def efron_weights(time, event):
    """Return, for each row's event, the share of every row that is still at risk."""
    tied = (time == time[:, None]) * event
    gone = np.tril(tied, -1).sum(axis=1) / tied.sum(axis=1).clip(1)
    return (time >= time[:, None]) - gone[:, None] * tied


@stores
def test_cox_agrees_with_statsmodels(store):
    fit, X, y, offset = weighted("cox", store)
    peer = sm.PHReg(y[:, 0], X, y[:, 1], offset=offset, ties="efron").fit()
    assert_allclose(fit.coef_, peer.params, atol=1e-6)
    assert_allclose(fit.predict(X, offset=0), (X - X.mean(axis=0)) @ peer.params, atol=1e-5)
    (time, event), risk = y.T, np.exp(X @ peer.params + offset)
    # The baseline is exact at the times that five events share, and at both ends.
    distinct, counts = np.unique(time[event > 0], return_counts=True)
    times = np.array([*distinct[counts >= 5][::-1], 0.0, fit.baseline_.end])
    assert len(times) > 3
    jumps = event / (efron_weights(time, event) @ risk)
    expected = np.exp(-np.outer(risk, (time <= times[:, None]) @ jumps))
    assert_allclose(fit.predict_survival(X, times, offset=offset), expected, atol=1e-5)
    with pytest.warns(UserWarning, match="where the baseline hazard ends") as caught:
        late = fit.predict_survival(X, [times[0], 1.01 * times[-1]], offset=offset)
    assert_allclose(late, expected[:, :2] * [1, np.nan], atol=1e-5)
    assert caught[0].filename == __file__


def slopes(family, y, linear, alpha):
    """Return the slope of the log likelihood in each row, times any dispersion."""
    if family == "multinomial":
        return np.eye(3)[y].T - softmax(linear, axis=0)
    if family == "cox":
        with np.errstate(divide="ignore"):
            return y[:, 1] - y[:, 1] @ softmax(linear + np.log(efron_weights(*y.T)), axis=1)
    return (y - np.exp(linear)) * (alpha + y.mean()) / (alpha + np.exp(linear))


@stores
@pytest.mark.parametrize("concavity", [0, 0.1])
@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "multinomial", "cox"])
def test_a_wide_path_with_groups_and_free_columns_is_stationary(family, concavity, store):
    X, y, offset = draw(family, 80, 3000)
    X, groups = X / X.std(axis=0), np.r_[0, 1, np.arange(2, 3000) // 2 + 1]
    options = {"groups": groups, "unpenalized": [0], "offset": offset, "tol": 1e-6}
    path = em_path(store(X), y, family=family, strengths=20, concavity=concavity, **options)
    assert path.converged.all() and path.n_iter.max() < 20_000
    alphas = (path.parameters or {}).get("alpha", np.full(20, 1e300))
    for k, strength in enumerate(path.strengths):
        linear = (X @ path.coef[k].T + path.intercept[k] + offset).T
        descents = np.atleast_2d(slopes(family, y, linear, alphas[k]) @ (X - X.mean(axis=0))) / 80
        coef = np.atleast_2d(path.coef[k])
        height = strength * np.sqrt(np.bincount(groups) * len(coef)) * (np.unique(groups) > 0)
        norms, pushes = (np.sqrt(np.bincount(groups, (a * a).sum(0))) for a in (coef, descents))
        assert (pushes <= height * (1 + 1e-4))[norms == 0].all()
        pulls = height**2 / (height + concavity * norms + 1e-300) / np.where(norms, norms, 1)
        used = norms[groups] > 0
        assert coef[:, used].all()
        assert_allclose(descents[:, used], (pulls[groups] * coef)[:, used], atol=1e-4 * strength)


@each
@pytest.mark.parametrize("strength", ["cv", "1se", "ebic"])
def test_the_search_finds_the_signals(family, strength):
    X, y, offset = draw(family, 300, 100, level=20)
    fit = model(family, strength=strength).fit(X, y, offset=offset)
    assert fit.feature_importances_[:3].min() > 3 * fit.feature_importances_[3:].max()
    assert_array_equal(
        pickle.loads(pickle.dumps(fit)).predict(X, offset=0), fit.predict(X, offset=0)
    )


@each
def test_a_response_that_was_read_already_gives_the_same_fit(family):
    X, y, offset = draw(family, 100)
    response = prepare(X, y, family=family, offset=offset).response
    expected = model(family).fit(X, y, offset=offset).coef_
    assert_array_equal(model(family).fit(X, response).coef_, expected)


@each
@pytest.mark.parametrize("prior", [priors.laplace(), priors.cauchy(), priors.bridge()])
def test_other_priors_reach_the_same_unpenalized_fit(family, prior):
    X, y, offset = draw(family)
    expected = model(family, **FREE).fit(X, y, offset=offset).coef_
    fit = model(family, prior=prior, unpenalized=[1], **FREE).fit(X, y, offset=offset)
    assert_allclose(fit.coef_, expected, atol=1e-5)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("level", [0.05, 1e4])
def test_the_search_suits_any_mean_count(family, level):
    X, y, offset = draw(family, 10_000 if level < 1 else 300, 20, level)
    fit = EPGIGRegressor(family=family).fit(X, y, offset=offset)
    assert_allclose(fit.coef_, np.pad([0.5, -0.4, 0.35], (0, 17)), atol=0.15)


def test_overdispersed_counts_are_reported_at_the_callers_line():
    X, y, _ = draw("negative_binomial", level=20)
    with pytest.warns(UserWarning, match="family='negative_binomial'") as caught:
        EPGIGRegressor(family="poisson").fit(X, y)
    assert [warning.filename for warning in caught] == [__file__]


def test_em_map_fits_what_it_can_and_refuses_the_rest():
    for family in FAMILIES:
        X, y, offset = draw(family)
        options = {"family": family, "offset": offset, "fit_intercept": True}
        if family not in ("poisson", "cox"):
            with pytest.raises(ValueError, match="Use em_path"):
                em_map(X, y, priors.laplace(), **options)
            continue
        mode = em_map(X, y, priors.laplace(), **options)
        path = em_path(
            X, y, strengths=[1 / 300], concavity=0, standardize=False, tol=1e-8, **options
        )
        assert_allclose([mode.intercept, *mode.coef], [*path.intercept, *path.coef[0]], atol=1e-7)


def test_stiff_problems_converge_quickly():
    X, _, _ = draw("ordinal", 100, 300)
    y = (4 * (X[:, :3].sum(axis=1) + np.random.default_rng(1).normal(size=100))).round()
    assert em_path(X, y, family="ordinal", concavity=0.03).n_iter.max() < 1000
    times = np.column_stack([y - y.min() + np.arange(100) / 100, np.ones(100)])
    assert em_path(X, times, family="cox", concavity=0.1).n_iter.max() < 600


def test_a_fold_without_an_event_is_named():
    X, y, _ = draw("cox", 30)
    with pytest.raises(ValueError, match=r"Fold \d of cv leaves nothing to fit.*no events"):
        EPGIGSurvival().fit(X, np.column_stack([y[:, 0], np.arange(30) == 3]))


@each
def test_the_plots_show_the_chosen_fit(family):
    X, y, offset = draw(family, 80, 6)
    fit = model(family, strength="1se").fit(X, y, offset=offset)
    ax = plots.plot_path(fit, Figure().subplots())
    drawn = ax.lines[0].get_ydata()[ax.lines[0].get_xdata() == fit.strength_]
    assert_allclose(np.abs(drawn), fit.feature_importances_.max())
    ax = plots.plot_cv(fit, Figure().subplots())
    assert ax.lines[-1].get_xdata() == fit.strength_ and "log loss" in ax.get_ylabel()


def test_relabelling_classes_changes_nothing():
    X, y, _ = draw("multinomial", 90, 60)
    fit, other = EPGIGClassifier().fit(X, y), EPGIGClassifier().fit(X, np.array(list("cab"))[y])
    assert fit.coef_.any() and other.classes_.tolist() == ["a", "b", "c"]
    assert_allclose(other.coef_[[2, 0, 1]], fit.coef_, atol=1e-7)


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
@pytest.mark.parametrize("cv", [5, KFold(5)])
@pytest.mark.parametrize("rare", [1, 2])
def test_a_rare_class_survives_cross_validation(family, cv, rare):
    X, y, _ = draw(family, 150, 20)
    y[:rare] = 7
    fit = model(family, cv=cv).fit(X, y)
    assert fit.surface_.scores.shape[2] == 5 and fit.surface_.mean.min() < 1.3
    assert fit.classes_[-1] == 7 and fit.feature_importances_[:3].all()


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_the_surface_is_scikit_learns_log_loss_whatever_the_order_of_labels(family):
    X, y, _ = draw(family, 120, 8)
    y = pd.Series(pd.Categorical.from_codes(y, ["none", "mild", "bad", "dire"], ordered=True))
    options = {"concavity": 0, "cv": KFold(3), "tol": 1e-9}
    fit = model(family, strength=[0.01, 0.05], **options).fit(X, y)
    single = model(family, strength=0.01, **options)
    expected = -cross_val_score(single, X, y, cv=KFold(3), scoring="neg_log_loss")
    assert_allclose(fit.surface_.scores[0, 1], expected, rtol=1e-6)
    assert fit.classes_.tolist() == sorted(set(y))


def test_cox_is_cross_validated_by_the_partial_likelihood_that_a_fold_adds():
    X, y, _ = draw("cox", 90)
    surface = (
        EPGIGSurvival(strength=[0.01, 0.05], concavity=0, cv=KFold(3), tol=1e-9).fit(X, y).surface_
    )
    for score, (train, _) in zip(surface.scores[0, 1], KFold(3).split(X), strict=True):
        coef = EPGIGSurvival(strength=0.01, concavity=0).fit(X[train], y[train]).coef_
        peers = (sm.PHReg(y[r, 0], X[r], y[r, 1], ties="efron") for r in (train, slice(90)))
        part, whole = (peer.loglike(coef) for peer in peers)
        assert_allclose(30 * score, part - whole, rtol=1e-7)


def test_the_score_is_the_concordance_of_all_pairs():
    X, y, _ = draw("cox", 200)
    X, (time, event), weights = X.round(), y.T, np.random.default_rng(0).random(200)
    fit = EPGIGSurvival(**FREE).fit(X, y)
    earlier = (time[:, None] < time) | ((time[:, None] == time) & (event == 0))
    pairs, risk = earlier * np.outer(event * weights, weights), fit.predict(X)
    expected = (pairs * (1 + np.sign(risk[:, None] - risk)) / 2).sum() / pairs.sum()
    assert_allclose(fit.score(X, y, weights), expected)
    assert np.isnan(fit.score(X, y * [1, 0]))


def test_survival_works_in_searches_and_keeps_no_times():
    X, y, _ = draw("cox", 150, 10)
    y[:, 0] += np.random.default_rng(0).random(150) / 100
    records = np.rec.fromarrays([y[:, 1] > 0, y[:, 0]], names=["event", "time"])
    pipeline = make_pipeline(StandardScaler(), EPGIGSurvival(concavity=0))
    search = GridSearchCV(pipeline, {"epgigsurvival__strength": [9.0, 0.02]}).fit(X, records)
    assert search.best_score_ > 0.7 and search.cv_results_["mean_test_score"][0] == 0.5
    fit = EPGIGSurvival().fit(X, y)
    assert not any(time.tobytes() in pickle.dumps(fit) for time in y[:, 0])
    del fit.baseline_
    with pytest.raises(ValueError, match="need baseline_"):
        fit.predict_survival(X, 1.0)


class Counts(EPGIGRegressor):
    """scikit-learn's checks draw real numbers, which this rounds."""

    def fit(self, X, y, sample_weight=None):
        counts = y if y is None else np.abs(np.asarray(y)).astype(float).round()
        return super().fit(X, counts, sample_weight)


class Times(EPGIGSurvival):
    """They draw one column, which this takes for times of events."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, y if y is None else self._pair(y), sample_weight)

    def score(self, X, y):
        return super().score(X, self._pair(y))

    def _pair(self, y):
        y = np.asarray(y)
        return np.column_stack([np.abs(y), np.ones(len(y))])


#: These need SciPy's array API mode, and classes given as text, which has no order.
SKIPPED = "check_array_api_input", "check_classifiers_classes"
QUICK = {"strength": [0.02, 0.1], "concavity": 0.03}
CHECKS = [
    pytest.param(estimator, check, id=f"{estimator.family}-{check.func.__name__}")
    for each_model in (
        Counts(family="poisson", **QUICK),
        Counts(family="negative_binomial", **QUICK),
        EPGIGClassifier(family="ordinal", **QUICK),
        Times(**QUICK),
    )
    for estimator, check in estimator_checks_generator(each_model)
    if check.func.__name__ not in SKIPPED
]


@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
@pytest.mark.filterwarnings("ignore:So many of the rows at risk")
@pytest.mark.parametrize(("estimator", "check"), CHECKS)
def test_scikit_learns_checks(estimator, check):
    check(estimator)
