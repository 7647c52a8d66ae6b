"""What PyMC and Bambi expect of a model, a step method and a distribution."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from pymc.blocking import DictToArrayBijection
from pymc.distributions.shape_utils import change_dist_size
from scipy import stats

import pymc_epgig as eg


def test_a_restored_step_continues_its_chain(table):
    with eg.build_model(*table) as model:
        step, point = eg.GibbsStep(rng=1), model.initial_point()

    def walk(point):
        for _ in range(5):
            point = step.step(point)[0]
        return point

    point = walk(point)
    state = step.sampling_state
    first = walk(point)
    step.setup_chain(np.random.default_rng(2), 0, 0)
    step.sampling_state = state
    for name, value in walk(point).items():
        np.testing.assert_array_equal(value, first[name])


@pytest.mark.usefixtures("each_mode")
@pytest.mark.parametrize("groups", [None, [0, 0, 1]])
def test_shrinkage_can_be_resized(groups):
    prior = eg.priors.student_t(nu=3)
    with pm.Model():
        coef = eg.shrinkage("coef", prior, shape=3, groups=groups, scale=2.0)
    many = change_dist_size(coef, (2000,), expand=True)
    draws = pm.draw(many, random_seed=1)
    assert draws.shape == (2000, 3)
    assert stats.kstest(draws[:, 2], stats.t(3, scale=2).cdf).pvalue > 1e-3
    expected = prior.logpdf(draws / 2, groups).sum(axis=-1) - 3 * np.log(2)
    np.testing.assert_allclose(pm.logp(many, draws).eval(mode="FAST_COMPILE"), expected)


def test_the_default_model_has_the_right_gradient_and_compiles_quietly(table, caplog):
    model = eg.build_model(*table)
    function, point = model.logp_dlogp_function(ravel_inputs=True), model.initial_point()
    function.set_extra_values({})
    x = DictToArrayBijection.map(point).data
    slopes = [(function(x + h)[0] - function(x - h)[0]) / 2e-6 for h in 1e-6 * np.eye(len(x))]
    np.testing.assert_allclose(function(x)[1], slopes, rtol=1e-4, atol=1e-4)
    assert not caplog.records


def test_data_with_an_unnamed_dimension_is_kept(table):
    with eg.build_model(*table):
        pm.Data("new", np.ones((2, 8)), dims=(None, "feature"))
        assert eg.sample(draws=5, tune=0)["constant_data"]["new"].dims == ("new_dim_0", "feature")


@pytest.mark.parametrize("sampler", ["gibbs", pytest.param("nuts", marks=pytest.mark.slow)])
def test_single_precision_serves_both_samplers(sampler):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 3)).astype("f4")
    y = (2 * X[:, 0] + rng.standard_normal(60)).astype("f4")
    with pytensor.config.change_flags(floatX="float32"), eg.build_model(X, y):
        options = {"nuts_sampler": "pymc"} if sampler == "nuts" else {"step": eg.GibbsStep()}
        idata = pm.sample(100, tune=150, chains=1, random_seed=1, progressbar=False, **options)
    assert idata["posterior"]["coef"][..., 0].mean() == pytest.approx(2, abs=0.4)


def test_shrinkage_is_a_bambi_prior_with_one_learned_scale():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.standard_normal((30, 4)), columns=list("abcy"))
    priors = {"c(a, b, c)": bmb.Prior("shrinkage", dist=eg.shrinkage)}
    model = bmb.Model("y ~ c(a, b, c)", data, priors=priors)
    model.build()
    built = model.backend.model
    shapes = {name: value.shape for name, value in built.initial_point().items() if "c(" in name}
    assert sorted(shapes.values()) == [(), (), (3,)]
    assert np.isfinite(built.compile_logp(mode="FAST_COMPILE")(built.initial_point()))
