"""Unpenalized columns beside shrunk ones that predict them."""

from dataclasses import replace
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from pymc.model.transform.optimization import freeze_dims_and_data
from scipy import sparse, stats

import pymc_epgig as eg
from pymc_epgig.data import prepare
from pymc_epgig.families import FAMILIES
from pymc_epgig.gibbs.driver import run_chains
from pymc_epgig.gibbs.target import Target
from pymc_epgig.model.block_priors import BlockPrior
from pymc_epgig.model.confounding import Confounding
from pymc_epgig.model.description import Description
from pymc_epgig.model.draws import split_row
from pymc_epgig.model.spec import ModelSpec
from pymc_epgig.posterior.draws import Rows
from pymc_epgig.posterior.importance import Terms
from pymc_epgig.posterior.sets.inclusion import p_nonzero
from pymc_epgig.posterior.source import Source

RUN = {"draws": 300, "tune": 100, "chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}


def study(n=200, p=40, seed=0, confounders=10, instruments=0, effect=0.12):
    """A treatment with no effect, then its confounders, then columns that predict it alone."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    treatment = 0.5 * X[:, : confounders + instruments].sum(axis=1) + rng.standard_normal(n)
    y = effect * X[:, :confounders].sum(axis=1) + rng.standard_normal(n)
    return np.column_stack([treatment, X]), y


def describe(X, y, prior=None, family="gaussian", unpenalized=(0,), **options):
    problem = prepare(X, y, family=family, unpenalized=list(unpenalized), **options)
    priors = BlockPrior.read(problem.schema.block_names, prior, None, None)
    return Description(problem, *priors, adjust_confounding=True)


def covariance(X, y, **options):
    """What the predictions add to the prior, which is all that their coding leaves fixed."""
    directions = describe(X, y, **options).confounding.directions
    return directions @ directions.T


@pytest.fixture(scope="module")
def fits():
    X, y = study(300, 60)
    models = (eg.build_model(X, y, unpenalized=[0], adjust_confounding=on) for on in (True, False))
    return X, y, *((model, eg.sample(model, **RUN)) for model in models)


def test_by_default_the_treatment_has_the_interval_of_least_squares_on_the_confounders(fits):
    X, y, (_, adjusted), (_, plain) = fits
    A = np.column_stack([X[:, :11], np.ones(len(y))])
    coef, (rss,) = np.linalg.lstsq(A, y)[:2]
    error = np.sqrt(rss / (len(y) - 12) * np.linalg.inv(A.T @ A)[0, 0])
    ours, theirs = (fit.posterior["coef"][..., 0].to_numpy() for fit in (adjusted, plain))
    assert abs(ours.mean() - coef[0]) < error / 2 and 0.9 < ours.std() / error < 1.2
    assert theirs.mean() > 3 * theirs.std() and "confounding" not in plain.posterior


def test_coef_is_still_the_whole_effect(fits):
    X, y, (_, idata), _ = fits
    draws = idata.posterior.isel(chain=0, draw=-1)
    fit = X @ draws["coef"].to_numpy()
    density = stats.norm.logpdf(y, fit + draws["intercept"].item(), draws["sigma"].item())
    assert_allclose(idata.log_likelihood["y"][0, -1], density)
    assert_allclose(draws["r2"], fit.var() / (fit.var() + draws["sigma"] ** 2))


def test_the_mode_leaves_no_residual_along_the_predictions(fits):
    X, y, (_, idata), _ = fits
    point = eg.find_map(idata)
    fit = (X - X.mean(axis=0)) @ idata.constant_data["confounding_direction"].to_numpy()
    slope = (y - point["intercept"] - X @ point["coef"]) @ fit / point["sigma"] ** 2
    # The prior is a standard normal, whose slope balances the likelihood's.
    assert_allclose(slope, point["confounding"], atol=0.01)


@pytest.mark.usefixtures("python_mode")
def test_the_pymc_prior_is_the_plain_one_about_the_predictions(fits):
    _, _, (model, idata), (plain, _) = fits
    point = {name: v.to_numpy()[0, -1] for name, v in idata.posterior.data_vars.items()}
    centre = idata.constant_data["confounding_direction"].to_numpy() @ point["confounding"]

    def density(model, coef):
        terms = pm.logp(model["coef"], coef)
        given = {v: point[v.name] for v in model.free_RVs}
        return terms.eval(given, on_unused_input="ignore", mode="FAST_COMPILE")

    assert_allclose(density(model, point["coef"]), density(plain, point["coef"] - centre))


def test_nuts_has_a_gradient_for_several_predictions():
    X, y = study(100, 6, confounders=3)
    X[:, 5] += 2 * X[:, 6]
    # nutpie fixes the shapes, and only then finds those that disagree.
    model = freeze_dims_and_data(eg.build_model(X, y, unpenalized=[0, 5]))
    gradient = model.compile_dlogp([model["confounding"]], mode="FAST_COMPILE")
    slopes = gradient(model.initial_point())
    assert len(slopes) > 1 and np.isfinite(slopes).all()


@pytest.mark.parametrize("case", ["dense", "sparse", "blocks", "random"])
def test_gibbs_draws_the_normal_posterior_that_the_scales_imply(case):
    (X, y), rng = study(60, 8, confounders=4), np.random.default_rng(5)
    level, options = rng.integers(6, size=60), {}
    table = {"sparse": sparse.csc_array(X), "random": np.column_stack([X, level])}.get(case, X)
    if case == "blocks":
        options = {"blocks": {"a": [1, 2, 5], "b": [3, 4, 6, 7, 8]}}
    elif case == "random":
        options = {"random": [9]}
    # This prior has a variance of 1.
    model = describe(table, y, eg.priors.exponential_power(q=2, eta=1), **options)
    run = run_chains(Target(model), rng, draws=400, tune=50, chains=1, thin=2)
    directions, A = model.confounding.directions, np.column_stack([X - X.mean(0), np.ones(60)])
    assert directions.size
    blocks, errors = model.problem.schema.feature_blocks.clip(0), []
    for row in run.draws[0]:
        draw = split_row(row, model.shapes)
        sd = draw["sigma"] * np.ravel(draw["global_scale"])[blocks] / X.std(axis=0)
        sd[0] = 100 * y.std() / X[:, 0].std()
        prior = np.diag(np.append(sd, model.intercept_sd * y.std()) ** 2)
        prior[:9, :9] += directions @ directions.T
        noise = draw["sigma"] ** 2 * np.eye(60)
        if case == "random":
            noise += np.ravel(draw["random_sd"]) ** 2 * (level[:, None] == level)
        weighted = np.linalg.solve(noise, A).T
        spread = np.linalg.inv(weighted @ A + np.linalg.inv(prior))
        mean = spread @ weighted @ (y - y.mean())
        errors.append(np.linalg.solve(np.linalg.cholesky(spread[:9, :9]), draw["coef"] - mean[:9]))
    assert np.abs(np.mean(errors, axis=0)).max() < 4 / np.sqrt(400)
    assert np.abs(np.var(errors, axis=0) - 1).max() < 4 * np.sqrt(2 / 400)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_draw_of_any_family_has_the_fit_of_the_chains_position(family):
    (X, y), rng = study(80, 6, confounders=3), np.random.default_rng(2)
    y = {"logistic": y > 0, "cox": np.column_stack([np.exp(y), np.ones(80)])}.get(
        family, np.digitize(y, [-0.5, 0.5]) if not FAMILIES[family].scaled else y
    )
    target = Target(model := describe(X, y, family=family))
    row = run_chains(target, rng, draws=1, tune=4, chains=1).draws[0, 0]
    position = target.from_user(row)
    assert_allclose(target.to_user(rng, position.as_row()[None])[0], row, atol=1e-9)
    coef = position.coef.reshape(-1, model.family.basis.shape[1])[:-1]
    fit = model.problem.y_scale * target.columns.matrix() @ coef @ model.family.basis.T
    assert len(coef) > 7
    assert_allclose(fit.squeeze(), (X - X.mean(axis=0)) @ split_row(row, model.shapes)["coef"])


def test_a_randomised_treatment_is_seldom_adjusted():
    found = [len(describe(*study(60, 80, seed, 0)).confounding) > 0 for seed in range(40)]
    assert sum(found) <= 4


def test_a_treatment_of_whole_subjects_has_one_observation_for_each():
    rng, subject = np.random.default_rng(0), np.arange(30).repeat(10)
    tables, y = [study(30, 12, seed, 0)[0][subject] for seed in range(20)], rng.normal(size=300)
    assert all(describe(X, y).confounding for X in tables[:5])
    tables = [np.column_stack([X, subject]) for X in tables]
    assert sum(bool(describe(X, y, random=[13]).confounding) for X in tables) <= 4
    times = np.column_stack([np.exp(y), np.ones(300)])
    assert sum(bool(describe(X, times, family="cox", subject=13).confounding) for X in tables) <= 4
    X = tables[1]
    X[:, 0] += 2 * X[:, 4]
    for within in 0, 0.3:
        X[:, 0] += within * rng.normal(size=300)
        expected = covariance(X, y, random=[13])
        assert expected.diagonal()[1:].argmax() == 3
        assert_allclose(covariance(sparse.csr_array(X), y, random=[13]), expected, atol=1e-9)


@pytest.mark.parametrize("shape", [(200, 40, 0, 5), (60, 50, 0, 50)])
def test_the_prior_does_not_depend_on_how_the_table_is_given(shape):
    (X, y), rng = study(*shape), np.random.default_rng(1)
    expected, order = covariance(X, y), np.append(0, 1 + rng.permutation(shape[1]))
    close = {"atol": 1e-7 * np.abs(expected).max()}
    assert expected.any()
    assert_allclose(covariance(sparse.csr_array(X), y), expected, **close)
    assert_allclose(covariance(da.from_array(X, (25, -1)), y), expected, **close)
    assert_allclose(covariance(X[::-1, order], y[::-1]), expected[order][:, order], **close)
    assert_allclose(covariance(3 * X + 100, y), expected / 9, **close)
    counts = rng.integers(3, size=len(y))
    repeated = covariance(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(covariance(X, y, sample_weight=counts), repeated, **close)
    weights = rng.uniform(0.5, 1.5, len(y))
    reduced = covariance(da.from_array(X, (25, -1)), y, sample_weight=weights)
    assert_allclose(covariance(X, y, sample_weight=7 * weights), reduced, **close)


def test_each_of_several_columns_is_left_unrelated_to_its_own_confounders():
    (X, y), rng = study(400, 20, confounders=3), np.random.default_rng(3)
    table = pd.DataFrame(X).add_prefix("x").assign(coin=rng.integers(2, size=400))
    arm = (2 * X[:, 5:8] + rng.gumbel(size=(400, 3))).argmax(axis=1)
    found = []
    for levels in [0, 1, 2], [2, 0, 1]:
        table["arm"] = pd.Categorical(arm, levels)
        found.append(describe(table, y, unpenalized=["x0", "coin", "arm"]).confounding)
    first, second = (X[:, 1:] @ each.directions[1:21] for each in found)
    assert first.shape[1] == 3
    assert_allclose(first @ first.T, second @ second.T, atol=1e-7)
    free = np.column_stack([X[:, 0], arm == 1, arm == 2, table["coin"], np.ones(400), first])
    # These are the shares of each column's effect that least squares would give the treatments.
    before, after = (np.abs(np.linalg.lstsq(A, X)[0]) for A in (free[:, :5], free))
    for own in np.s_[0, 1:4], np.s_[1:3, 5:8]:
        assert after[own].max() < before[own].max() / 50


def test_a_factor_gets_a_prediction_only_for_the_contrasts_that_have_one():
    (X, y), rng = study(400, 20, confounders=0), np.random.default_rng(4)
    site = np.where(X[:, 1] + rng.normal(size=400) > 0.8, 0, rng.integers(1, 6, size=400))
    table = pd.DataFrame(X).add_prefix("x").assign(site=pd.Categorical(site))
    found = describe(table, y, unpenalized=["site"]).confounding
    indicators = np.column_stack([site[:, None] == np.arange(6), X])
    by_hand = describe(indicators, y, unpenalized=range(6)).confounding
    assert len(found) == 1
    assert_allclose(np.abs(by_hand.predictions), np.abs(found.predictions), atol=1e-7)


def test_a_column_that_the_others_determine_is_named_and_left_as_it_was(caplog):
    X, y = study(confounders=0)
    found = Confounding.find(prepare(np.c_[X, X[:, 0]], y, family="gaussian", unpenalized=[0]))
    found.warn()
    assert not found and "determine the unpenalized 'x0'" in caplog.text


def test_a_column_that_only_predicts_the_treatment_is_no_discovery():
    X, y = study(300, 60, 6, confounders=12, instruments=2, effect=0.22)
    idata = eg.sample(eg.build_model(X, y + X[:, -3:].sum(axis=1) / 2, unpenalized=[0]), **RUN)
    shares, found = eg.summary(idata)["p_nonzero"], set(eg.credible_sets(idata)["features"].sum())
    assert shares[["x13", "x14"]].max() < 0.3 and not {"x13", "x14"} & found
    assert found >= {"x58", "x59", "x60"}
    assert_allclose(eg.summary(eg.without_data(idata))["p_nonzero"], shares)
    # They do borrow an effect, which would pass for their own.
    source = replace(Source.read(idata), confounding=None)
    assert p_nonzero(source, Terms.of(source.draws, "feature"))[13:15].max() > 0.5


def test_refits_follow_the_result_and_learn_from_their_own_rows(fits, tmp_path):
    _, _, (_, adjusted), (_, plain) = fits
    adjusted.to_netcdf(tmp_path / "fit.nc")
    saved = xr.load_datatree(tmp_path / "fit.nc")
    spec, rows = ModelSpec.read(saved), Rows.read(saved)
    directions = saved.constant_data["confounding_direction"]
    assert_allclose(spec.bind(rows).confounding.directions, directions)
    fold = spec.bind(rows.weighted(np.arange(300) < 200)).confounding
    assert fold.predictions.shape[0] == 200 and not np.allclose(fold.directions, directions)
    assert not ModelSpec.read(plain).bind(rows).confounding
    means = (eg.predict(fit, rows.X[:3]).predictions["mean"] for fit in (saved, adjusted))
    assert_array_equal(*means)


def test_a_result_of_release_0_2_is_refitted_as_it_was():
    old = xr.load_datatree(Path(__file__).parents[1] / "reference/release_0.2/gaussian-terms.nc")
    spec = ModelSpec.read(old)
    assert spec.unpenalized and not spec.bind(Rows.read(old)).adjust_confounding


def test_the_keyword_takes_no_columns():
    with pytest.raises(TypeError, match="adjust_confounding must be True or False"):
        eg.build_model(*study(), unpenalized=[0], adjust_confounding=[0])
