import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import sparse
from sklearn.model_selection import KFold, cross_val_score

import pymc_epgig as eg
from pymc_epgig.data import prepare
from pymc_epgig.data.collinearity import needed_contrasts
from pymc_epgig.em.estimators import estimator_for
from pymc_epgig.families import FAMILIES
from pymc_epgig.model.spec import ModelSpec
from pymc_epgig.posterior.validation.refits import Refits

TERMS = {"missing": "fill", "smooth": [0, 1, 2]}


def simulate(n=150):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-1, 1, (n, 4)), columns=["a/b", "$x^2", "c", "d"])
    X.loc[::6, "a/b"] = np.nan
    signal = (2 * X["a/b"]).fillna(2.0) + 2 * np.cos(np.pi * X["$x^2"])
    return X, signal.to_numpy() + 0.4 * rng.standard_normal(n)


def draw(X, y, **options):
    model = eg.build_model(X, y, **TERMS, **options)
    return eg.sample(model, draws=100, chains=2, thin=1, cores=1, random_seed=0, progressbar=False)


@pytest.fixture(scope="module")
def idata():
    X, y = simulate()
    return draw(X.assign(lone=[7.654321] + [np.nan] * 149), y)


def response(family, y):
    if family == "cox":
        return np.column_stack([np.exp(-y), np.arange(len(y)) % 4 > 0])
    if family in ("poisson", "negative_binomial"):
        return np.random.default_rng(0).poisson(np.exp(y / 2))
    cuts = {"logistic": [0], "multinomial": [-1, 1], "ordinal": [-1, 1]}
    return np.digitize(y, cuts[family]) if family in cuts else y


@pytest.mark.filterwarnings("ignore:.*overdispersed")
@pytest.mark.parametrize("family", sorted(FAMILIES))
def test_every_family_fits_and_predicts(family):
    X, signal = simulate()
    y, X = response(family, signal), X.assign(site=["u", "v", None] * 50)
    new = X.head(3).assign(d=np.nan)
    fit = estimator_for(family)(**TERMS, concavity=0.1, cv=3, progressbar=False)
    fit.family = family
    assert np.atleast_2d(fit.fit(X, y).coef_)[:, 1].any()
    assert fit.shapes_["$x^2"] == "curved"
    assert np.isfinite(fit.score(X, y))
    assert np.isfinite(fit.predict(new)).all()
    path = eg.em_path(X, y, family=family, strengths=3, min_ratio=0.3, **TERMS)
    assert path.feature_names == tuple(fit.feature_names_)
    idata = draw(X, y, family=family)
    assert eg.shapes(idata).loc["$x^2", "shape"] == "curved"
    for result in (fit, idata):
        assert eg.plots.plot_curves(result)[0].get_title() == "curved"
        plt.close()
    linear = eg.predict(idata, X).predictions["linear"].mean(["chain", "draw"])
    assert np.corrcoef(linear.to_numpy().reshape(150, -1)[:, -1], signal)[0, 1] > 0.9


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_the_estimators_folds_score_as_separate_fits_do(kind):
    X, y = simulate()
    X, cv = kind(X.to_numpy()), KFold(3)
    options = TERMS | {"concavity": 0.0, "tol": 1e-9}
    search = eg.EPGIGRegressor(strength=[0.1, 0.01], cv=cv, **options).fit(X, y)
    alone = eg.EPGIGRegressor(strength=0.01, **options)
    scores = cross_val_score(alone, X, y, cv=cv, scoring="neg_mean_squared_error")
    np.testing.assert_allclose(search.surface_.scores[0, 1], -scores, rtol=1e-6)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_a_refit_sees_what_a_fit_to_its_rows_alone_would(kind):
    X, y = simulate()
    X, cv = X.to_numpy(), KFold(2)
    options = {"draws": 8, "n_jobs": 1, "random_seed": 0, "progressbar": False}
    seen = Refits.plan(draw(kind(X), y), cv).map(lambda _, *rows: [r.X for r in rows], **options)
    for designs, fold in zip(seen, cv.split(X), strict=True):
        schema = eg.em_path(X[fold[0]], y[fold[0]], strengths=1, **TERMS).schema
        for design, rows in zip(designs, fold, strict=True):
            design = sparse.csr_array(design).toarray()
            np.testing.assert_allclose(design, schema.encode(X[rows]), atol=1e-10)


def test_an_indicator_goes_with_its_column(idata):
    table = eg.summary(idata)
    assert table.loc["a/b[missing]", "group"] == "a/b"
    assert table.loc["a/b[missing]", "mean"] == pytest.approx(2, abs=0.7)
    assert ("a/b", "a/b[missing]") in eg.credible_sets(idata)["features"].tolist()
    selection = eg.select(idata, cv=3, draws=40, n_jobs=1, random_seed=0, progressbar=False)
    assert sorted(selection.columns) == ["$x^2", "a/b"]
    assert eg.shapes(selection.submodel)["shape"].tolist() == ["linear", "curved", "none"]
    plt.close(eg.plots.plot_curves(selection.submodel)[0].figure)
    predictions = selection.predict(simulate()[0][selection.columns]).predictions
    assert np.isfinite(predictions["mean"]).all()


def test_a_file_without_data_predicts_alike_and_holds_no_rows_value(idata, tmp_path):
    eg.without_data(idata).to_netcdf(tmp_path / "fit.nc")
    saved, X = xr.load_datatree(tmp_path / "fit.nc"), simulate()[0].assign(lone=np.nan)
    before, after = (eg.predict(d, X, random_seed=0).predictions["mean"] for d in (idata, saved))
    np.testing.assert_allclose(before, after)
    pd.testing.assert_frame_equal(eg.shapes(saved), eg.shapes(idata))
    before, after = (d["constant_data"]["epgig_record"].item() for d in (idata, saved))
    assert "7.654321" in before
    assert "7.654321" not in after


def test_a_curve_is_a_group_unless_a_label_takes_its_column(idata):
    assert eg.shapes(idata)["shape"].to_dict() == {"a/b": "linear", "$x^2": "curved", "c": "none"}
    assert ("$x^2[curve]",) in eg.credible_sets(idata)["groups"].tolist()
    widths = eg.summary(idata, by={"$x^2": "whole"})["n_features"]
    assert widths[["whole", "c", "c[curve]"]].tolist() == [9, 1, 8]


def test_the_em_estimate_is_that_of_an_estimator_with_the_same_terms():
    X, y = simulate()
    idata, fit = draw(X, y, unpenalized=[1]), eg.EPGIGRegressor(unpenalized=[1], **TERMS).fit(X, y)
    np.testing.assert_allclose(*(eg.summary(idata, em=em)["em_estimate"] for em in (True, fit)))


def test_a_refit_has_the_priors_scales_and_effects_have_the_features_own(idata):
    spec = ModelSpec.read(idata)
    X, rows = spec.training_data(idata)
    problem = spec.bind((X, rows)).problem
    np.testing.assert_allclose(problem.X.std(axis=0), spec.schema.prior_scale[problem.kept])
    np.testing.assert_allclose(spec.feature_sd, X.std(axis=0), atol=1e-12)


def test_the_plot_shows_what_predict_gives(idata):
    (ax,) = eg.plots.plot_curves(idata, columns="$x^2", ci_prob=0.99)
    ax.figure.canvas.draw()
    x, drawn = ax.lines[0].get_data()
    new = pd.DataFrame({"a/b": 0, "$x^2": x, "c": 0, "d": 0, "lone": np.nan})
    mean = eg.predict(idata, new).predictions["mean"].mean(["chain", "draw"])
    assert np.ptp((mean - drawn).to_numpy()) < 1e-9
    assert np.std(drawn - 2 * np.cos(np.pi * x)) < 0.2
    assert (ax.get_xlabel(), len(ax.collections)) == ("$x^2", 1)
    # Over the rows, the effect averages to 0.
    assert abs(np.interp(simulate()[0]["$x^2"].dropna(), x, drawn).mean()) < 0.005
    plt.close()
    with pytest.raises(ValueError, match="'d', which is not smooth"):
        eg.plots.plot_curves(idata, columns=["d"])


def test_the_forest_leaves_curves_out_and_marks_their_lines(idata):
    labels = [label.get_text() for label in eg.plots.plot_forest(idata).get_yticklabels()]
    plt.close()
    assert {"$x^2 (linear part)", "a/b", "a/b[missing]"} < set(labels)
    assert [label for label in labels if "[" in label] == ["a/b[missing]"]


def test_a_formula_points_to_the_manual():
    with pytest.raises(TypeError, match=r"'Formulas' in docs/reference/terms\.md"):
        eg.build_model("y ~ x", pd.DataFrame({"x": [1, 2], "y": [3, 4]}))


@pytest.mark.usefixtures("python_mode")
def test_curves_and_gaps_go_with_blocks_and_random_intercepts():
    X, y = simulate()
    X, options = X.assign(id=np.arange(150) % 15), {"blocks": {"b": ["c", "d"]}, "random": "id"}
    problem = prepare(X, y, family="gaussian", unpenalized=[1], **TERMS, **options)
    assert problem.schema.column_blocks == ("other", "other", "b", "b", None)
    assert not len(needed_contrasts(problem, 150))
    with pytest.raises(ValueError, match="'id' of X is categorical or labels rows"):
        prepare(X, y, family="gaussian", smooth="id", missing="fill", **options)
    # The free line is in no block, wherever its curve is.
    options["blocks"] = {"b": ["$x^2", "d"]}
    model = eg.build_model(X, y, unpenalized=[1], **TERMS, **options)
    line = model.coords["feature"].index("$x^2")
    assert np.median(np.abs(pm.draw(model["coef"], 50, random_seed=0)[:, line])) > 50
