"""What follows a Cox fit with strata, late entry and subjects."""

import json
import pickle

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import pymc_epgig as eg
from benchmarks.survival_tables import COXPH, arguments, matched_sets
from pymc_epgig.data import prepare
from pymc_epgig.model.confounding import Confounding
from pymc_epgig.model.spec import ModelSpec
from pymc_epgig.posterior.draws import Draws, Rows
from pymc_epgig.posterior.validation.kfold import held_out_density
from tests.families.test_risk_sets import partial_likelihood

SAMPLES = ["chain", "draw"]
REFITS = {"cv": 3, "draws": 100, "n_jobs": 1, "random_seed": 0}


@pytest.fixture(scope="module")
def heart(fit):
    X, y, _, options = arguments("heart efron strata equal")
    return fit(X, y, draws=1000, family="cox", **options)


@pytest.fixture(scope="module")
def matched(fit):
    X, y = matched_sets()
    # The first new column differs between sets alone, and the second only there from an effect.
    X = X.assign(age=X["stratum"] % 7.0, twin=X["spontaneous"] + 3.0 * (X["stratum"] % 5))
    return fit(X, y, draws=500, family="cox", strata="stratum")


def test_the_posterior_is_near_coxph_and_survfit(heart):
    (X, _, idata), peer = heart, COXPH["heart efron strata equal"]
    assert_allclose(idata.posterior["coef"].std(SAMPLES), peer["se"], rtol=0.1)
    curve = peer["curves"][0]
    row = X.iloc[[curve["row"]]].drop(columns="id")
    ours = eg.predict(idata, row, times=curve["time"], random_seed=0).predictions["survival"]
    # R estimates the cumulative hazard, and takes its exponential.
    assert_allclose(np.exp(np.log(ours).mean(SAMPLES)[0]), curve["survival"], atol=0.02)


def test_a_file_without_the_data_keeps_a_curve_for_each_stratum(heart, tmp_path):
    X, _, idata = heart
    eg.without_data(idata).to_netcdf(tmp_path / "bare.nc")
    with xr.open_datatree(tmp_path / "bare.nc") as opened:
        bare = opened.load().isel(knot=slice(None, None, -1), missing_dims="ignore")
    assert not {"observation", "subject", "stratum"} & {d for g in bare.leaves for d in g.dims}
    # A pooled baseline is exact at its own knots.
    knots = bare.posterior["knot_time"].to_series().groupby(bare.posterior["knot_stratum"].values)
    rows, options = X.groupby("s").head(1), {"times": knots.min().to_numpy(), "random_seed": 0}
    flipped = idata.isel(stratum=[1, 0], missing_dims="ignore")
    whole, again, pooled = (
        eg.predict(result, rows, **options).predictions["survival"].mean(SAMPLES)
        for result in (idata, flipped, bare)
    )
    assert_allclose(again, whole)
    assert_allclose(np.diag(pooled), np.diag(whole), atol=0.02)
    for result in idata, bare:
        with pytest.warns(UserWarning, match=r"no baseline hazard for 's\[7\]'"):
            curves = eg.predict(result, rows.assign(s=[7, 0]), **options).predictions["survival"]
        assert curves.isnull().all([*SAMPLES, "time"]).values.tolist() == [True, False]
        assert eg.predict(result, rows[["a", "b", "c"]], times=[]).predictions["mean"].size
        with pytest.raises(ValueError, match="lacks 's'"):
            eg.predict(result, rows.drop(columns="s"))


def test_a_result_with_no_rule_for_ties_has_breslows(heart):
    entries = json.loads(ModelSpec.read(heart.idata).to_json())
    assert entries["family"]["options"].pop("ties") == "efron"
    assert not ModelSpec.from_json(json.dumps(entries)).family.efron


def test_an_average_risk_takes_each_rows_own_baseline(heart):
    X, _, idata = heart
    for rows in None, X[::-1]:
        table = eg.effects(idata, "c", times=[200], X=rows, random_seed=0)
        curves = eg.predict(idata, X.assign(c=0), times=[200], random_seed=0).predictions
        assert_allclose(table["baseline"], 1 - curves["survival"].mean(), atol=0.005)
    for shown in str(table), table.head()._repr_html_():
        assert "difference in risk. The baseline is the risk at the" in " ".join(shown.split())
    assert str(eg.effects(idata, "a", scale="ratio")).endswith("the hazard ratio per unit.")


def test_a_subject_is_scored_by_what_all_its_rows_add(heart):
    draws, rows = Draws.read(heart.idata).spaced(5), Rows.read(heart.idata)
    response, linear = rows.response, draws.at(rows).reshape(draws.size, -1)
    held, own = response.subjects % 4 == 3, response.subjects == 3
    assert own.sum() == 2

    def total(kept):
        rest = response._replace(weights=1.0 * kept)
        return np.array([partial_likelihood(rest, predictor) for predictor in linear])

    scores = held_out_density(draws, rows.weighted(1.0 * ~held), rows.weighted(1.0 * held))
    shift = response.events[own].sum() * np.log(len(held) / (~held).sum())
    expected = logsumexp(total(~held | own) - total(~held), b=1 / draws.size) - shift
    assert_allclose(scores[own[held]].sum(), expected)
    stored = heart.idata.log_likelihood["y"].isel(chain=0, draw=0, subject=3)
    linear = Draws.read(heart.idata).at(rows)[0, :1]
    assert_allclose(stored, total(own | ~own)[0] - total(~own)[0])


@pytest.mark.parametrize(
    ("name", "together", "count"), [("heart", "id", 103), ("matched", "stratum", 83)]
)
def test_kfold_agrees_with_loo_by_subject(name, together, count, request):
    idata = request.getfixturevalue(name).idata
    score, checked = eg.kfold(idata, **REFITS), eg.with_predictive(idata, random_seed=0)
    assert score.together == together and score.elpd_i.sizes == {"subject": count}
    assert_allclose(checked.log_likelihood["y"], idata.log_likelihood["y"], atol=1e-9)
    loo = az.loo(idata, pointwise=True)
    assert_allclose([score.elpd, score.se], [loo.elpd, loo.se], atol=0.25 * loo.se)
    if name == "heart":
        assert (checked.posterior_predictive["y"] > checked.constant_data["starts"]).all()


def test_sets_and_submodels_see_only_what_varies_within_strata(matched):
    X, _, idata = matched
    sets = eg.credible_sets(idata)
    assert {"spontaneous", "twin"} in [set(members) for members in sets["features"]]
    selection = pickle.loads(pickle.dumps(eg.select(idata, **REFITS)))
    assert (
        selection.size == 2 and "induced" in selection.features and "stratum" in selection.columns
    )
    assert selection.predict(X[selection.columns], times=[]).predictions["linear"].notnull().all()
    assert "stratum[" not in str(pickle.dumps(selection))
    with pytest.raises(ValueError, match="matched study"):
        eg.effects(idata, "induced")


def test_the_centres_of_a_trial_with_few_events_are_not_matched_sets():
    rows = np.arange(400)

    def are_sets(size, times):
        X, y = np.c_[np.cos(rows), rows // size], np.c_[times, rows % 10 == 0]
        return len(prepare(X, y, family="cox", strata=1).response.subjects) > 0

    assert not are_sets(20, 1 + rows)
    assert are_sets(20, np.ones(400)) and are_sets(12, 1 + rows)


def test_the_cases_may_come_before_their_one_time():
    rows = np.arange(60)
    X, case = np.c_[np.cos(rows), rows // 3], rows % 3 == 0
    response = prepare(X, np.c_[case, np.ones(60)], family="cox", strata=1).response
    assert (response.events == case).all() and (response.y == 1).all()


def test_a_treatment_is_protected_from_what_confounds_within_strata():
    rng, strata = np.random.default_rng(0), np.arange(400) // 4
    X, between = rng.standard_normal((400, 6)), 10 * rng.standard_normal((100, 2))[strata]
    X[:, 0] += X[:, 1]
    X[:, [0, 2]] += between[:, :1]
    y = np.column_stack([np.ones(400), np.arange(400) % 4 == 0])
    problem = prepare(np.c_[X, strata], y, family="cox", strata=6, unpenalized=[0])
    direction = np.abs(Confounding.find(problem).directions[1:, 0])
    assert direction[0] > 4 * direction[1:].max()


@pytest.mark.usefixtures("each_mode")
def test_pymcs_density_scores_and_replicates_are_right(heart):
    X, y, weights, options = arguments("heart efron strata relative")
    model = eg.build_model(
        X.drop(columns="id"), y, family="cox", sample_weight=weights, **options | {"subject": None}
    )
    idata = eg.sample(model, draws=200, chains=2, cores=1, random_seed=0)
    rows, ours = Rows.read(idata), eg.with_predictive(idata, random_seed=0)
    theirs = pm.compute_log_likelihood(
        idata, model=model, extend_inferencedata=False, progressbar=False
    )
    assert_allclose(theirs["y"], idata.log_likelihood["y"], atol=1e-9)
    times = pm.sample_posterior_predictive(idata, model, random_seed=0, progressbar=False)
    medians = [result.posterior_predictive["y"].median() for result in (times, ours)]
    assert_allclose(*medians, rtol=0.1)

    coef = idata.posterior["coef"][0, 0].to_numpy()
    bare = pm.model.transform.remove_value_transforms(model)
    for weights in rows.response.weights, 1.0 + np.arange(len(y)) % 2:
        pm.set_data({"sample_weight": weights}, bare)
        density = bare.logp([bare["y"]]).eval(
            {bare.rvs_to_values[bare["coef"]]: coef}, mode="FAST_COMPILE"
        )
        response = rows.response._replace(weights=weights).timed()
        assert_allclose(density, partial_likelihood(response, rows.X @ coef))
    pm.set_data({"X": 2 * rows.X}, model)
    with pytest.raises(ValueError, match="changed after build_model"):
        pm.draw(model["y"], mode="FAST_COMPILE")
