"""Counts, classes and survival, through everything that follows the fit."""

import pickle

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import sparse, stats
from scipy.special import expit, softmax

import pymc_epgig as eg

QUICK = {"cv": 3, "draws": 100, "n_jobs": 1, "random_seed": 0}
FAMILIES = ["poisson", "negative_binomial", "multinomial", "ordinal", "cox"]
CLASSES, SAMPLES = ["$low^", "mid", "a/high"], ["chain", "draw"]

pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")


def simulate(family, n=150):
    """Return X, y and the other arguments. Only the columns 0 and 1 matter."""
    rng = np.random.default_rng(0)
    X, offset = rng.normal(1, 1, (n, 6)), rng.normal(0, 0.3, n)
    linear = X[:, 0] - X[:, 1] + offset
    if family == "multinomial":
        offset = rng.normal(0, 0.3, (n, 3))
        utility = 2 * X[:, :3] * [1, 1, 0] - [2, 2, 0] + offset + rng.gumbel(size=(n, 3))
        y = pd.Categorical.from_codes(utility.argmax(axis=1), CLASSES)
    elif family == "ordinal":
        y = pd.cut(1.5 * linear + rng.logistic(size=n), [-np.inf, -1, 1, np.inf], labels=CLASSES)
    elif family == "cox":
        times, ends = rng.exponential(np.exp(-linear)), rng.uniform(0, 4, n)
        y = np.column_stack([np.minimum(times, ends), times < ends])
    else:
        y = rng.poisson(np.exp(linear) * (1 if family == "poisson" else rng.gamma(2, 0.5, n)))
    return X, y, {"family": family, "offset": offset}


@pytest.fixture(scope="module", params=FAMILIES)
def case(request, fit):
    X, y, options = simulate(request.param)
    return request.param, *fit(X, y, **options), options["offset"]


def test_predictions_follow_from_the_variables(case, tmp_path):
    family, X, _, idata, offset = case
    eg.without_data(idata).to_netcdf(tmp_path / "bare.nc")
    bare = xr.load_datatree(tmp_path / "bare.nc")
    predictions = eg.predict(bare, X, offset=offset, random_seed=0).predictions
    posterior, dims = idata.posterior, ("observation", "class")[: offset.ndim]
    linear = xr.dot(posterior["coef"], xr.DataArray(X, dims=["observation", "feature"]))
    linear += posterior.get("intercept", 0) + xr.DataArray(offset, dims=dims)
    linear = linear.transpose(*SAMPLES, *dims).to_numpy()
    mean = softmax(linear, axis=-1) if family == "multinomial" else np.exp(linear)
    if family == "ordinal":
        below = expit(posterior["cutpoints"].to_numpy()[:, :, None] - linear[..., None])
        mean = np.diff(below, prepend=0, append=1)
    np.testing.assert_allclose(predictions["linear"], linear, atol=1e-12)
    np.testing.assert_allclose(predictions["mean"], mean, atol=1e-12)
    if "class" in predictions.dims:
        assert predictions["class"].to_numpy().tolist() == CLASSES
        drawn = [eg.predict(bare, X, offset=offset, random_seed=k).predictions for k in range(3)]
        shares = sum((each["y"] == each["class"]).mean(SAMPLES) for each in drawn) / len(drawn)
        np.testing.assert_allclose(shares.T, mean.mean(axis=(0, 1)), atol=0.12)
    elif family != "cox":
        assert predictions["y"].mean() == pytest.approx(mean.mean(), rel=0.05)
    predictions.to_dataset().to_netcdf(tmp_path / "predictions.nc")


def test_kfold_agrees_with_loo_and_predicts(case):
    _, X, _, idata, offset = case
    score, loo = eg.kfold(idata, **QUICK | {"cv": 10}), az.loo(idata)
    assert score.elpd == pytest.approx(loo.elpd, abs=5)
    assert score.p == pytest.approx(loo.p, abs=5)
    assert xr.corr(score.elpd_i, loo.elpd_i) > 0.97
    assert len(az.compare({"one": score, "two": pickle.loads(pickle.dumps(score))})) == 2
    fitted = eg.predict(idata, X, offset=offset).predictions.to_dataset()
    assert set(score.predictions) == set(fitted) - {"y"}
    for name, held_out in score.predictions.items():
        assert held_out.dims == fitted[name].dims[2:]
        assert 0.95 < xr.corr(held_out, fitted[name].mean(SAMPLES)) < 0.9999


@pytest.mark.parametrize("family", FAMILIES)
def test_selection_takes_every_argument(family, fit, tmp_path):
    X, y, options = simulate(family)
    weights, offset = np.random.default_rng(1).choice([0, 0.5, 1], 150), options["offset"]
    options |= {"sample_weight": weights, "groups": list("abbcde"), "unpenalized": [5]}
    idata = fit(sparse.csr_array(X), y, **options).idata
    selection = pickle.loads(pickle.dumps(eg.select(idata, **QUICK)))
    assert sorted(selection.features) == ["x0", "x1", "x2", "x5"]
    assert selection.curve["elpd_diff"][0] < -4 < -1 < selection.curve["elpd_diff"].iloc[-1] < 1
    selection.resize(4).submodel.to_netcdf(tmp_path / "submodel.nc")
    whole, full = (
        eg.predict(result, X, offset=offset).predictions
        for result in (xr.load_datatree(tmp_path / "submodel.nc"), idata)
    )
    assert set(whole) == set(full)
    np.testing.assert_allclose(whole["mean"], full["mean"], rtol=0.01)
    assert np.isfinite(selection.resize(0).predict(X, offset=offset).predictions["mean"]).all()
    assert eg.kfold(idata, **QUICK).predictions["mean"].notnull().all()


@pytest.mark.usefixtures("each_mode")
@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")
def test_a_file_from_pymc_gains_the_checks(case, tmp_path):
    family, X, y, gibbs, offset = case
    with eg.build_model(X, y, family=family, offset=offset):
        step = eg.GibbsStep()
        idata = pm.sample(
            150,
            tune=100,
            chains=2,
            cores=1,
            step=step,
            random_seed=0,
            progressbar=False,
            compute_convergence_checks=False,
        )
        pm.compute_log_likelihood(idata, progressbar=False)
    idata.to_netcdf(tmp_path / "full.nc")
    saved = xr.load_datatree(tmp_path / "full.nc")
    assert az.loo(eg.with_predictive(saved)).elpd == pytest.approx(az.loo(gibbs).elpd, abs=3)
    del saved["log_likelihood"]
    checked = eg.with_predictive(saved, random_seed=0)
    assert not {"posterior_predictive", "log_likelihood"} & set(saved.children)
    assert "y" not in saved.constant_data
    score = eg.kfold(checked, **QUICK | {"draws": 600})
    assert score.elpd == pytest.approx(az.loo(checked).elpd, abs=12)
    if family != "cox":
        np.testing.assert_allclose(checked.log_likelihood["y"], idata.log_likelihood["y"], 1e-6)
        observed = checked.observed_data["y"].to_numpy()
        assert checked.posterior_predictive["y"].mean() == pytest.approx(observed.mean(), rel=0.1)
        assert az.loo_metrics(checked).mean < observed.std()
        az.plot_ppc_tstat(checked, t_stat="mean")
    else:
        az.plot_ppc_censored(checked)
    plt.close("all")


def test_replicates_have_the_trials_and_offset(binomial, rows):
    _, y, idata = binomial
    replicates, counted = eg.with_predictive(idata).posterior_predictive["y"], rows["sample_weight"]
    assert (replicates <= rows["trials"]).all()
    assert stats.pearsonr(replicates.mean(SAMPLES), y)[0] > 0.9
    assert np.mean(replicates.to_numpy() @ counted) == pytest.approx(y @ counted, rel=0.03)


def test_overdispersion_is_reported_again(fit):
    X, y, options = simulate("negative_binomial")
    with pytest.warns(UserWarning, match="overdispersed"):
        idata = fit(X, 5 * y, **options | {"family": "poisson"}).idata
    with pytest.warns(UserWarning, match="negative_binomial"):
        eg.with_predictive(idata)


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_a_fold_may_lack_a_class(family, fit):
    X = np.random.default_rng(0).normal(size=(60, 3))
    y = np.where(X[:, 0] > 0, 3, 1)
    y[:3] = 0, 2, 4
    idata, (first, second) = fit(X, y, family=family).idata, np.split(np.arange(60), 2)
    options = QUICK | {"cv": [(first, second), (second, first)]}
    score = eg.kfold(idata, **options)
    assert (score.elpd_i[:3] < -2).all() and np.isfinite(score.elpd)
    np.testing.assert_allclose(score.predictions["mean"].sum("class"), 1)
    assert np.isfinite(eg.select(idata, **options).curve["elpd"]).all()


def test_misuse_is_named(case):
    family, X, _, idata, offset = case
    with pytest.raises(ValueError, match="times must be" if family == "cox" else "Leave times out"):
        eg.predict(idata, X, offset=offset, times=[-1])
    for dim in {"class", "cutpoint"} & set(idata.posterior.dims):
        with pytest.raises(ValueError, match=f"'{dim}' of idata must be whole"):
            eg.predict(idata.isel({dim: [0]}, missing_dims="ignore"), X, offset=offset)
    if family == "multinomial":
        with pytest.raises(ValueError, match="a column for each of the classes"):
            eg.predict(idata, X, offset=offset[:, 0])
        named = pd.DataFrame(offset, columns=CLASSES).iloc[:, ::-1]
        xr.testing.assert_equal(
            *(eg.predict(idata, X, offset=o, random_seed=0) for o in (offset, named))
        )
