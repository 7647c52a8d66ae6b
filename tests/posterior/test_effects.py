"""Average effects, against averages of ``predict`` and against statsmodels."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import pymc_epgig as eg
from pymc_epgig.posterior.marginal import averages
from tests.releases.outputs import REFERENCE, SAMPLES, arguments, read_rows

SAVED = "gaussian-terms", "multinomial-terms", "ordinal-factor", "negative_binomial-offset"


@cache
def saved(name):
    """A result of each family with its rows, which costs no sampling."""
    X, _, given = arguments(name, read_rows()[0])
    return xr.load_datatree(REFERENCE / "release_0.2" / f"{name}.nc"), X, given


def predicted(idata, X, variable="mean", weights=None, **given):
    draws = eg.predict(idata, X, random_seed=0, **given).predictions[variable]
    weights = xr.DataArray(np.ones(len(X)) if weights is None else weights, dims="observation")
    return draws.weighted(weights).mean("observation")


@pytest.mark.parametrize("scale", ["response", "link", "ratio"])
@pytest.mark.parametrize("name", SAVED)
def test_a_contrast_is_that_of_average_predictions(name, scale):
    idata, X, given = saved(name)
    variable = "linear" if scale == "link" else "mean"
    low, high = (predicted(idata, X.assign(dose=v), variable, **given) for v in (0.5, 1.5))
    if scale == "ratio" and min(low.min(), high.min()) <= 0:
        with pytest.raises(ValueError, match="needs a positive mean of y"):
            eg.effects(idata, "dose", at=[0.5, 1.5], scale=scale)
        return
    expected = high / low if scale == "ratio" else high - low
    for rows in {}, {"X": X.iloc[::-1, ::-1]} | {k: v[::-1] for k, v in given.items()}:
        table = eg.effects(idata, "dose", at=[0.5, 1.5], scale=scale, ci_prob=0.9, **rows)
        assert_allclose(table.draws.sel(dose=1.5), expected, atol=1e-12)
    assert_allclose(table["mean"], expected.mean(SAMPLES), atol=1e-12)
    assert_allclose(table["eti90_ub"], expected.quantile(0.95, SAMPLES), atol=1e-12)
    above = (expected > (scale == "ratio")).mean(SAMPLES)
    assert_allclose(table["p_sign"], np.maximum(above, 1 - above))
    if scale != "link":
        assert_allclose(table["baseline"], low.mean(SAMPLES))


@pytest.mark.parametrize("name", SAVED)
def test_a_slope_is_that_of_average_predictions(name):
    idata, X, given = saved(name)
    low, high = (predicted(idata, X.assign(dose=X["dose"] + h), **given) for h in (-1e-5, 1e-5))
    table = eg.effects(idata, "dose")
    assert_allclose(table.draws.sel(dose="slope"), (high - low) / 2e-5, atol=1e-6)


def test_a_row_with_a_gap_has_a_slope_too_and_a_rate_ratio_is_per_unit():
    idata = saved("gaussian-terms")[0]
    coef = idata.posterior["coef"].sel(feature="gappy")
    assert_allclose(eg.effects(idata, "gappy").draws.squeeze(), coef, atol=1e-8)
    idata = saved("negative_binomial-offset")[0]
    ratio = eg.effects(idata, "age", scale="ratio").draws.squeeze()
    assert_allclose(ratio, np.exp(idata.posterior["coef"].sel(feature="age")), 1e-8)


def test_levels_are_averaged_with_weights_offsets_and_trials(binomial, rows):
    X, _, idata = binomial
    own = {k: rows[k] for k in ("offset", "trials")}
    weights = rows["sample_weight"] * rows["trials"]
    means = {k: predicted(idata, X.assign(site=k), weights=weights, **own) for k in "nsw"}
    for options in {}, {"X": X, **rows}:
        table = eg.effects(idata, "site", reference="s", **options)
        assert table["reference"].to_dict() == {"n": "s", "w": "s"}
        for level in "nw":
            assert_allclose(table.draws.sel(site=level), means[level] - means["s"], atol=1e-12)
    assert eg.effects(idata, "site").index.tolist() == ["s", "w"]
    with pytest.raises(ValueError, match="new rows need theirs"):
        eg.effects(idata, "site", X=X)


def test_students_t_has_the_coefficient_as_its_slope(robust):
    coef = robust.idata.posterior["coef"].sel(feature="a/b")
    assert_allclose(eg.effects(robust.idata, "a/b").draws.squeeze(), coef, 1e-7)


def test_a_cox_model_has_hazard_ratios_and_risks():
    idata, X, _ = saved("cox-terms")
    coef = idata.posterior["coef"]
    log = coef.sel(feature="site[west]") - coef.sel(feature="site[east]")
    assert_allclose(eg.effects(idata, "site", scale="link").draws.sel(site="west"), log)
    assert_allclose(eg.effects(idata, "site", scale="ratio").draws.sel(site="west"), np.exp(log))
    times = [0.2, 0.7]
    east, west = (
        1 - predicted(idata, X.assign(site=k), "survival", times=times) for k in ("east", "west")
    )
    for scale, expected in ("response", west - east), ("ratio", west / east):
        table = eg.effects(idata, "site", times=times, scale=scale)
        assert_allclose(table.draws.sel(site="west"), expected, atol=1e-12)
    assert 0 < eg.effects(idata, "site").index.unique("time").item() < read_rows()[0]["time"].max()
    with pytest.raises(ValueError, match="times goes with"):
        eg.effects(idata, "site", times=1, scale="link")


def test_strata_have_their_own_risks_and_a_subject_counts_once(fit):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"id": range(80), "site": list("ab") * 40, "arm": rng.integers(2, size=80)})
    X["marker"] = rng.standard_normal(80)
    stop = rng.exponential(np.exp(-X["arm"] - X["marker"] - (X["site"] == "b")))
    # The marker is measured again in those who live until time 0.3.
    later = stop > 0.3
    rows = pd.concat([X[later].assign(marker=X["marker"] + 0.5), X], ignore_index=True)
    starts = np.append(np.full(later.sum(), 0.3), np.zeros(80))
    stops, events = np.append(stop[later], stop.clip(max=0.3)), np.append(later[later], ~later)
    y = np.column_stack([starts, stops, events])
    idata = fit(rows, y, family="cox", strata="site", subject="id", unpenalized=["arm"]).idata
    table = eg.effects(idata, "arm", times=0.2, by="site")
    low, high = (
        eg.predict(idata, X.assign(arm=k), times=0.2, random_seed=0).predictions["survival"]
        for k in (0, 1)
    )
    for site in "ab":
        expected = (low - high).sel(observation=X.index[X["site"] == site]).mean("observation")
        assert_allclose(table.draws.sel(site=site, arm=1), expected, atol=1e-12)
    assert eg.effects(idata, "arm").notna().all(axis=None)


def test_a_subgroup_is_the_same_as_its_rows():
    idata, X, _ = saved("multinomial-terms")
    X = X.assign(old=X["age"] > X["age"].median(), third=pd.qcut(X["u"], 3))
    for by, name, options in [
        ("site", "site", {}),
        ("subject", "subject", {}),
        (X["third"], "third", {}),
        ("old", "old", {"X": X}),
    ]:
        table = eg.effects(idata, "dose", by=by, **options)
        assert set(table.index.unique(name)) == set(X[name])
        label = X[name].iloc[0]
        alone = eg.effects(idata, "dose", X=X[X[name] == label])
        assert_allclose(table.xs(label, level=name), alone, atol=1e-8)
    table = eg.effects(idata, "site", by=["site", X["old"]])
    assert table.index.names == ["observed site", "old", "site", "class"]
    assert table.draws.dims == (*SAMPLES, *table.index.names)


def test_numbered_subjects_are_labels_however_many_there_are():
    idata, X, _ = saved("gaussian-terms")
    table = eg.effects(idata, "dose", by="subject", X=X.assign(subject=1000 + np.arange(len(X))))
    assert table.index.unique("subject").tolist() == list(range(1000, 1060))


def test_subgroups_may_be_missing_or_empty(binomial, rows):
    labels = np.where(rows["sample_weight"] == 0, "weightless", binomial.X["site"]).astype(object)
    labels[:20] = None
    table = eg.effects(binomial.idata, "u", by=labels)
    assert table.index.unique("subgroup").tolist() == ["n", "s", "w", "missing"]
    assert table.notna().all(axis=None)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.floats(-3, 3), min_size=3, max_size=3, unique=True))
def test_contrasts_add_up(values):
    idata, (a, b, c) = saved("ordinal-factor")[0], values
    first, second, whole = (eg.effects(idata, "u", at=at) for at in ([a, b], [b, c], [a, c]))
    assert_allclose(first.draws.to_numpy() + second.draws.to_numpy(), whole.draws, atol=1e-12)
    assert_allclose(whole.draws.sum("class"), 0, atol=1e-12)


def test_a_result_without_rows_and_a_submodel_take_rows():
    idata, X, _ = saved("ordinal-factor")
    with pytest.raises(ValueError, match="Or pass X"):
        eg.effects(eg.without_data(idata), "site")
    table = pickle.loads(pickle.dumps(eg.effects(eg.without_data(idata), "site", X=X)))
    xr.testing.assert_allclose(table.head(1).draws, eg.effects(idata, "site").draws)
    submodel, X, _ = saved("cox-terms-submodel")
    features = submodel.posterior["feature"].to_numpy().tolist()
    columns = list(dict.fromkeys(name.split("[")[0] for name in features))
    table = eg.effects(submodel, "age", X=X[[*columns, "subject"]], scale="link")
    assert_allclose(table.draws.squeeze(), submodel.posterior["coef"].sel(feature="age"), 1e-6)


@pytest.fixture(scope="module")
def votes(fit):
    """A real survey, in which nothing is shrunk."""
    data = sm.datasets.anes96.load_pandas().data
    X = data[["selfLR", "age", "income"]].assign(college=(data["educ"] > 4).astype(float))
    return fit(X, data["vote"], draws=1000, family="logistic", unpenalized=list(X))


def test_it_agrees_with_statsmodels(votes):
    X, y, idata = votes
    margins = sm.Logit(y, sm.add_constant(X)).fit(disp=0).get_margeff(dummy=True)
    for column, mean, se in zip(X, margins.margeff, margins.margeff_se, strict=True):
        table = eg.effects(idata, column)
        assert table.index.item() == (1 if column == "college" else "slope")
        # Four Monte Carlo errors, with at least 1,000 effective draws.
        assert table["mean"].item() == pytest.approx(mean, abs=0.13 * se)
        assert table["sd"].item() == pytest.approx(se, rel=0.09)


@pytest.mark.parametrize("options", [{}, {"at": [20, 80], "scale": "ratio"}])
def test_a_sample_of_many_rows_stands_for_all_only_if_it_is_close(votes, monkeypatch, options):
    def draws():
        return eg.effects(votes.idata, "age", **options).draws

    exact = draws()
    monkeypatch.setattr(averages, "MOST_EXACT", 0)
    assert 0 < (draws() - exact).std() < 0.02 * exact.std()
    assert abs((draws() - exact).mean()) < 0.02 * exact.std()
    monkeypatch.setattr(averages, "TRIES", [(8, 4)])
    xr.testing.assert_equal(draws(), exact)


def test_it_goes_through_interactions_whose_rows_are_identified(fit):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"arm": rng.choice(list("abc"), 200), "sex": rng.choice(list("fm"), 200)})
    X["year"] = rng.integers(2010, 2021, 200)
    y = (X["arm"] == "c") * (0.3 * (X["year"] - 2015) + 2 * (X["sex"] == "m")) + rng.normal(
        size=200
    )
    idata = fit(X, y, interactions=[("year", "arm"), ("arm", "sex")]).idata
    slopes = eg.effects(idata, "year", by="arm").draws.squeeze("year")
    for arm, own in X.groupby("arm"):
        design = np.column_stack([own["year"], own["sex"] == "m", np.ones(len(own))])
        classical = sm.OLS(y[own.index].to_numpy(), design).fit()
        assert abs(slopes.sel(arm=arm).mean() - classical.params[0]) < classical.bse[0] / 2
    contrast = eg.effects(idata, "arm", by="sex", reference="b", X=X.assign(year=2015)).draws
    change = (contrast.sel(sex="f") - contrast.sel(sex="m")).sel(arm="c")
    table = eg.summary(idata, reference={"arm": "b", "sex": "m"})
    for row, draws, reference in [
        ("year:arm[c]", slopes.sel(arm="c") - slopes.sel(arm="b"), "b"),
        ("arm[c]:sex[f]", change, "b:m"),
    ]:
        assert_allclose(
            table.loc[row, ["mean", "sd"]].tolist(), [draws.mean(), draws.std(ddof=1)], 1e-6
        )
        assert table.loc[row, "reference"] == reference


def test_setting_a_treatment_leaves_the_fills_of_its_confounder(fit):
    rng = np.random.default_rng(0)
    health = rng.standard_normal(200)
    X = pd.DataFrame({"treated": health + rng.normal(0, 0.5, 200) > 0, "health": health})
    X.loc[::3, "health"] = np.nan
    idata = fit(X, health + rng.normal(size=200), missing="fill", unpenalized=["treated"]).idata
    coef = idata.posterior["coef"].sel(feature="treated")
    for options in {}, {"X": X}:
        assert_allclose(eg.effects(idata, "treated", **options).draws.squeeze(), coef, atol=1e-12)
    for options in {"reference": True}, {"at": [True, False]}:
        assert_allclose(eg.effects(idata, "treated", **options).draws.squeeze(), -coef, atol=1e-12)


def test_a_level_of_no_weight_is_no_reference(fit):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"site": rng.choice(list("abc"), 90), "u": rng.standard_normal(90)})
    y = 2 * (X["site"] == "c") + rng.standard_normal(90)
    idata = fit(X, y, sample_weight=1.0 * (X["site"] != "a")).idata
    coef = idata.posterior["coef"].mean(SAMPLES).to_series()
    contrast, table = eg.effects(idata, "site"), eg.summary(idata)
    assert contrast["reference"].to_dict() == {"c": "b"}
    assert_allclose(contrast["mean"], coef["site[c]"] - coef["site[b]"])
    assert_allclose(table.loc[["site[a]", "site[c]"], "mean"], [0, *contrast["mean"]])


def test_a_sparse_design_gives_the_same(fit):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((80, 4)) * (rng.random((80, 4)) < 0.5)
    idata = fit(sparse.csr_array(X), X[:, 1] + rng.logistic(size=80) > 0, family="logistic").idata
    before = X.copy()
    for options in {}, {"at": [0, 2]}, {"by": X[:, 0] > 0}:
        expected = eg.effects(idata, 1, X=X, **options)
        pd.testing.assert_frame_equal(eg.effects(idata, 1, **options), expected)
    np.testing.assert_array_equal(X, before)


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ("weight", {}, "column refers to 'weight'"),
        (["u", "v"], {}, "one column"),
        ("subject", {}, "only labels the rows"),
        ("u", {"scale": "odds"}, "scale must be"),
        ("u", {"at": 1}, "two different values of 'u'"),
        ("u", {"at": [0, np.nan]}, "at must be finite"),
        ("u", {"at": {"age": 50}}, "at must be a list of values of 'u'"),
        ("u", {"reference": 0}, "reference needs at"),
        ("site", {"reference": "North"}, "'North', which is no level of 'site'"),
        ("site", {"by": "u"}, "pd.qcut"),
        ("site", {"by": "town"}, "by refers to 'town'"),
        ("site", {"by": np.ones(7)}, "each of the 60 rows"),
        ("site", {"times": 3}, "no survival curves"),
        ("site", {"offset": 0}, "go with X"),
    ],
)
def test_mistakes_are_named(column, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        eg.effects(saved("gaussian-terms")[0], column, **options)


def test_a_constant_an_estimator_and_a_far_value_are_named(gaussian):
    with pytest.raises(ValueError, match="'constant' was constant"):
        eg.effects(gaussian.idata, "constant")
    with pytest.raises(TypeError, match="needs a posterior"):
        eg.effects(eg.EPGIGRegressor(), "u")
    with pytest.warns(UserWarning, match="'u' of at is far outside"):
        eg.effects(gaussian.idata, "u", at=[0, 999])
