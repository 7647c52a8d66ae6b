"""``shrinkage`` gives the same fit in any units."""

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph import ancestors
from scipy import stats

import pymc_epgig as eg
from pymc_epgig.hierarchy.units import LikelihoodUnit
from pymc_epgig.priors.default import sparsity_prior

RNG = np.random.default_rng(0)
X = RNG.standard_normal((200, 40))
Y = X[:, 0] + 0.5 * RNG.standard_normal(200)
REPLICATES = Y + RNG.standard_normal((21, 200))
DOLLARS = 50_000.0


def regression(unit, options):
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", unit * Y.std())
        coef = eg.shrinkage("coef", shape=40, **options(unit, sigma))
        pm.Normal("y", X @ coef, sigma, observed=unit * Y)
    return model


def unit_of(coef):
    nodes = (variable.owner for variable in ancestors([coef]) if variable.owner)
    [node] = {node for node in nodes if isinstance(node.op, LikelihoodUnit)}
    return node.out.eval(mode="FAST_COMPILE")


def test_with_nothing_given_dollars_are_fitted():
    model = regression(DOLLARS, lambda unit, sigma: {})
    options = {"progressbar": False, "compute_convergence_checks": False, "nuts_sampler": "pymc"}
    idata = pm.sample(150, tune=150, chains=1, random_seed=1, model=model, **options)
    means = idata.posterior["coef"].mean(["chain", "draw"]).to_numpy() / DOLLARS
    assert means[0] == pytest.approx(X[:, 0] @ Y / (X[:, 0] @ X[:, 0]), abs=0.02)
    assert abs(means[1:]).max() < 0.05
    assert idata.constant_data["coef_unit"].item() == pytest.approx(DOLLARS * Y.std(), rel=0.2)


@pytest.mark.parametrize(
    "options",
    [
        lambda unit, sigma: {"resolution": 0.03 * unit},
        lambda unit, sigma: {"unit": sigma},
        lambda unit, sigma: {"unit": np.full(40, unit)},
    ],
    ids=["resolution", "tensor", "array"],
)
def test_nuts_sees_one_density_in_any_units(options):
    densities = []
    for unit in (1e-6, DOLLARS):
        model = regression(unit, options)
        point = {name: value + 0.5 for name, value in model.initial_point().items()}
        densities.append(model.compile_logp(mode="FAST_COMPILE")(point) + len(Y) * np.log(unit))
    assert densities[0] == pytest.approx(densities[1], rel=1e-10)


def outlier(mean):
    y = DOLLARS * np.append(1e9, Y[1:])
    pm.StudentT("y", nu=3, mu=pm.Flat("level") + mean, sigma=pm.HalfFlat("s"), observed=1e8 + y)


def censored(mean):
    y = DOLLARS * Y.clip(-1)
    pm.Censored("y", pm.Normal.dist(mean, DOLLARS), lower=-DOLLARS, observed=y)


def latent(mean):
    pm.Normal("y", pm.Normal("truth", mean, DOLLARS), 1, observed=DOLLARS * Y)


def two_priors(mean):
    pm.Normal("y", mean + X @ eg.shrinkage("more", shape=40), 1, observed=DOLLARS * Y)


def observed_columns(mean):
    factor = pm.Normal("factor", 0, 1000, observed=np.ones(200))
    pm.Normal("y", factor * mean, observed=DOLLARS * Y)


def scaled_by_a_vague_sigma(mean):
    sigma = pm.HalfNormal("sigma", 100)
    pm.Normal("y", sigma * mean, sigma, observed=Y)


def scaled_by_hand(mean):
    sigma = pm.HalfNormal("sigma", DOLLARS)
    pm.Normal("y", sigma * mean, sigma, observed=DOLLARS * Y)


@pytest.mark.parametrize(
    ("likelihood", "unit"),
    [
        (outlier, DOLLARS),
        (censored, DOLLARS),
        (latent, DOLLARS),
        (two_priors, DOLLARS),
        (scaled_by_hand, 1),
        (scaled_by_a_vague_sigma, 1),
        (observed_columns, DOLLARS),
        (lambda mean: pm.Normal("y", mean, observed=REPLICATES), 1),
        (lambda mean: pm.Normal("y", mean, observed=DOLLARS * REPLICATES), DOLLARS),
        (lambda mean: pm.Normal("y", 1000 * mean, observed=Y), 0.001),
        (lambda mean: pm.Normal("y", mean, observed=2 * Y), 1),
        (lambda mean: pm.Normal("y", 0, pt.exp(mean), observed=Y), 1),
        (lambda mean: pm.LogNormal("y", mean, observed=DOLLARS * np.exp(Y)), 1),
        (lambda mean: pm.Poisson("y", pt.exp(mean), observed=(1000 * np.exp(Y)).round()), 1),
        (lambda mean: pm.Bernoulli("y", logit_p=mean, observed=Y > 2), 1),
    ],
)
def test_the_unit_is_read_from_the_likelihood(likelihood, unit, caplog):
    caplog.set_level("WARNING", "pymc_epgig")
    with pm.Model("nested"):
        coef = eg.shrinkage("coef", shape=40)
        likelihood(X @ coef)
    assert unit_of(coef) == pytest.approx(unit, rel=0 if unit == 1 else 0.3)
    assert not caplog.records


@pytest.mark.parametrize(("resolution", "unit"), [(None, 1), (3000, 30_000)])
def test_a_potential_hides_the_unit(resolution, unit, caplog):
    caplog.set_level("WARNING", "pymc_epgig")
    with pm.Model():
        coef = eg.shrinkage("coef", shape=40, resolution=resolution)
        pm.Potential("fit", -((DOLLARS * Y - X @ coef) ** 2).sum())
    assert unit_of(coef) == unit
    assert ("give shrinkage a unit" in caplog.text) == (resolution is None)


def test_the_unit_waits_for_the_data_and_is_then_kept():
    with pm.Model() as model:
        coef = eg.shrinkage("coef", shape=40)
        assert unit_of(coef) == 1
        pm.Normal("y", X @ coef, observed=pm.Data("data", DOLLARS * Y))
        copy = cloudpickle.loads(cloudpickle.dumps(model))
        model.initial_point()
        pm.set_data({"data": Y})
    assert unit_of(copy["coef"]) == pytest.approx(DOLLARS, rel=0.3)
    assert unit_of(model.copy()["coef"]) == unit_of(copy["coef"])


@pytest.mark.parametrize(("factor", "warnings"), [(1, 0), (DOLLARS, 1)])
def test_a_copy_with_data_in_other_units_is_warned_of_once(factor, warnings, caplog):
    caplog.set_level("WARNING", "pymc_epgig")
    with pm.observe(regression(1, lambda unit, sigma: {}), {"y": factor * Y}) as copy:
        assert [unit_of(copy["coef"]), unit_of(copy["coef"])] == [1, 1]
    assert copy["coef_unit"].get_value() == 1
    assert caplog.text.count("keeps the unit 1 ") == warnings


def test_the_unit_is_read_when_new_rows_have_no_responses_yet():
    with pm.Model():
        coef = eg.shrinkage("coef", shape=40)
        mean = pm.Data("X", X) @ coef
        pm.Normal("y", mean, observed=DOLLARS * Y, shape=mean.shape)
        pm.set_data({"X": X[:150]})
    assert unit_of(coef) == pytest.approx(DOLLARS, rel=0.3)


def test_the_likelihood_may_lie_outside_the_submodel_of_the_prior():
    with pm.Model():
        with pm.Model("prior"):
            coef = eg.shrinkage("coef", shape=40)
        pm.Normal("y", X @ coef, observed=DOLLARS * Y)
    assert unit_of(coef) == pytest.approx(DOLLARS, rel=0.3)


@pytest.mark.parametrize("count", [2, 40])
def test_one_column_in_dollars_does_not_set_the_unit(count):
    with pm.Model():
        coef = eg.shrinkage("coef", shape=count)
        pm.Normal("y", (X[:, :count] * np.append(np.ones(count - 1), DOLLARS)) @ coef, observed=Y)
    assert unit_of(coef) == 1


def test_the_hyperpriors_are_the_builders():
    with pm.Model() as model:
        eg.shrinkage("coef", shape=40, unit=1, expected_nonzero=4)
    variables = [model["coef_sparsity"], model["coef_scale"]]
    outputs = [*model.replace_rvs_by_values(variables), model.logp(variables)]
    point = model.initial_point() | {"coef_scale_sheared__": np.array(-2.5)}
    evaluate = model.compile_fn(
        outputs, inputs=model.value_vars, on_unused_input="ignore", mode="FAST_COMPILE"
    )
    sparsity, scale, density = evaluate(point)
    expected = stats.beta.logpdf(sparsity, *sparsity_prior(40, 0.1))
    expected += stats.fisk.logpdf(scale, 2, scale=40**-0.5)
    slope = stats.norm.pdf(stats.norm.ppf(sparsity))
    # The map is triangular, so only these slopes enter its Jacobian.
    assert density == pytest.approx(expected + np.log(scale * slope))
