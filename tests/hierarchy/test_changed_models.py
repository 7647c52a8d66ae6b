"""Models that were changed after build_model, and what becomes of their results."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import sparse

import pymc_epgig as eg

X = np.random.default_rng(0).standard_normal((30, 3))
Y = 2 * X[:, 0] + np.random.default_rng(1).standard_normal(30)
QUICK = {"cv": 2, "draws": 20, "n_jobs": 1, "random_seed": 0}


@pytest.fixture(scope="module")
def plain():
    return eg.sample(eg.build_model(X, Y), draws=20, tune=20, chains=1, random_seed=0)


def result_of(model, plain):
    """The data that PyMC stores with any draws of the model, without the wait for a sampler."""
    model.logp()
    idata = pm.to_inference_data(prior={"unused": np.zeros(1)}, model=model)
    idata["posterior"] = plain["posterior"]
    return idata


def potential(model):
    pm.Potential("extra", -(model["coef"][0] ** 2))


def observation(model):
    pm.Normal("extra", pm.Normal("link", 2 * model["intercept"]), observed=1.0)


def nested_potential(model):
    with pm.Model("inner"):
        potential(model)


def potential_then_copy(model):
    potential(model)
    return model.copy()


def copy_then_observation(model):
    with model.copy() as copy:
        observation(copy)
    return copy


def observed_later(model):
    pm.Normal("extra", model["coef"][0])
    return pm.observe(model, {"extra": 1.0})


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (potential, "extra"),
        (observation, "extra"),
        (nested_potential, "inner::extra"),
        (potential_then_copy, "extra"),
        (copy_then_observation, "extra"),
        (observed_later, "extra"),
        (lambda model: pm.set_data({"X": X + 1}), "X"),
        (lambda model: pm.do(model, {"X": 2 * X}), "X"),
        (lambda model: pm.do(model, {"global_scale": 0.1}), "global_scale"),
        (
            lambda model: pm.do(model, {"global_scale": 0.1}, make_interventions_shared=False),
            "global_scale",
        ),
        (lambda model: pm.observe(model, {"global_scale": 0.1}), "global_scale"),
        (lambda model: pm.observe(model, {"y": -Y}), "y"),
    ],
)
def test_refits_refuse_another_posterior(plain, change, name):
    with eg.build_model(X, Y) as model:
        model = change(model) or model
    for refit in (eg.kfold, eg.select):
        with pytest.raises(ValueError, match=f"'{name}' (added|set or changed)"):
            refit(result_of(model, plain))


@pytest.mark.parametrize(
    ("design", "data"),
    [(X, {"global_scale": 1.0}), (sparse.csr_array(X), {"X_values": np.ones(X.size)})],
)
def test_all_the_data_are_watched(plain, design, data):
    model = eg.build_model(design, Y, global_scale=0.1)
    pm.set_data(data, model=model)
    with pytest.raises(ValueError, match=f"'{next(iter(data))}' set or changed"):
        eg.kfold(result_of(model, plain))


def test_the_refusal_follows_pm_sample_into_a_file(tmp_path):
    with eg.build_model(X, Y, prior=eg.priors.laplace()) as model:
        nested_potential(model)
        idata = pm.sample(
            5,
            tune=0,
            chains=1,
            step=pm.Metropolis(compile_kwargs={"mode": "FAST_COMPILE"}),
            progressbar=False,
            compute_convergence_checks=False,
            compile_kwargs={"mode": "FAST_COMPILE"},
        )
    idata.to_netcdf(tmp_path / "changed.nc")
    with pytest.raises(ValueError, match="'inner::extra' added"):
        eg.kfold(xr.load_datatree(tmp_path / "changed.nc"))


def test_changes_that_leave_the_posterior_alone_are_accepted(plain, tmp_path):
    with eg.build_model(X, Y) as model:
        pm.Deterministic("variance", model["sigma"] ** 2)
        pm.Normal("forecast", model["intercept"])
        level = pm.Normal("level")
        pm.Normal("other", level + model["y"].mean(), observed=pm.Data("seen", [1.0, 2.0]))
        pm.Potential("penalty", -(level**2))
        pm.set_data({"X": X[:5]})
        pm.set_data({"X": np.asfortranarray(X)})
    expected = eg.kfold(plain, **QUICK).elpd
    for same in (model, model.copy()):
        result_of(same, plain).to_netcdf(tmp_path / "same.nc")
        assert eg.kfold(xr.load_datatree(tmp_path / "same.nc"), **QUICK).elpd == expected


@pytest.mark.parametrize("family", ["gaussian", "logistic"])
def test_deterministics_read_the_observed_response(family):
    y = Y if family == "gaussian" else (Y > 0).astype(int)
    with eg.build_model(X, y, family=family) as model:
        fitted = pm.Deterministic("fitted", model["intercept"] + model["X"] @ model["coef"])
        residual = pm.Deterministic("residual", model["y"] - fitted, dims="observation")
        pm.Deterministic("loss", pm.Data("cost", np.arange(30.0)) @ residual**2)
        pm.Deterministic("response", model["y"])
        posterior = eg.sample(draws=5, tune=0, chains=1, random_seed=0)["posterior"]
    expected = y - posterior["intercept"].to_numpy()[..., None] - posterior["coef"].to_numpy() @ X.T
    np.testing.assert_allclose(posterior["residual"], expected)
    np.testing.assert_allclose(posterior["loss"], expected**2 @ np.arange(30.0))
    np.testing.assert_allclose(posterior["response"][0], np.tile(y, (5, 1)))
