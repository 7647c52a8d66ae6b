import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import integrate, stats

import pymc_epgig as eg
from pymc_epgig.gibbs.convergence import diagnose

PRIORS = {
    "spike and slab": eg.priors.epgig(q=1, gamma=-0.5, beta=0.5, alpha=2),
    "pole": eg.priors.ep_gamma(q=2, gamma=0.3, alpha=1),
    "fixed eta": eg.priors.exponential_power(q=0.7, eta=0.4),
}


def marginal_cdf(prior):
    b = np.geomspace(1e-30, 1e6, 20_000)
    half = integrate.cumulative_trapezoid(np.exp(prior.logpdf(b)) * b, np.log(b), initial=0)
    return lambda x: 0.5 + np.sign(x) * np.interp(np.abs(x), b, half)


@pytest.mark.parametrize("prior", PRIORS.values(), ids=PRIORS)
def test_draws_and_the_transformed_density_follow_the_marginal(prior):
    with pm.Model() as model:
        scale = pm.Data("scale", 1.0)
        coef = eg.shrinkage("coef", prior, shape=1, scale=scale)
    [value] = model.value_vars
    draw = pm.compile([], coef, random_seed=1)
    density = pm.compile([value], [model.logp(), *model.replace_rvs_by_values([coef])])
    cdf, grid = marginal_cdf(prior), np.linspace(0, 9, 3001)[1:] ** 2
    for size in (0.1, 10.0):
        scale.set_value(size)
        assert stats.kstest([draw()[0] / size for _ in range(3000)], cdf).pvalue > 1e-3
        logp, b = np.transpose([np.hstack(density([u])) for u in grid])
        mass = integrate.cumulative_trapezoid(np.exp(logp), grid, initial=0)
        np.testing.assert_allclose(0.5 + mass, cdf(b / size), atol=1e-3)


@pytest.mark.parametrize("prior", [*list(PRIORS.values())[:2], None])
def test_the_grouped_transform_inverts_and_has_the_stated_jacobian(prior):
    scale = 0.3 if prior is None else np.array([0.01, 0.3, 2.0])
    with pm.Model() as model:
        coef = eg.shrinkage("coef", prior, groups=[["a"], ["b"]], shape=(2, 3), scale=scale)
    transform, u = model.rvs_to_transforms[coef], pt.matrix(shape=(2, 3))
    inputs = [
        pt.as_tensor(np.float64(0.6)) if v.name == "coef_sparsity" else v for v in coef.owner.inputs
    ]
    b = transform.backward(u, *inputs)
    outputs = [b, transform.forward(b, *inputs), transform.log_jac_det(u, *inputs)]
    evaluate = pytensor.function([u], outputs, mode="FAST_COMPILE")
    point = np.random.default_rng(0).normal(0, [[0.3], [3]], (2, 3))
    _, inverse, log_det = evaluate(point)
    steps = 1e-6 * np.eye(6).reshape(6, 2, 3)
    jacobian = [(evaluate(point + h)[0] - evaluate(point - h)[0]).ravel() / 2e-6 for h in steps]
    np.testing.assert_allclose(inverse, point, rtol=1e-9)
    assert log_det == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-6)


def test_the_default_priors_coordinates_are_about_standard_normal_at_any_sparsity():
    with pm.Model() as model:
        coef = eg.shrinkage("coef", shape=6, scale=1.0, resolution=1e9)
    u, sparsity = np.array([0.2, 0.6, 1.0, 1.5, 2.0, 3.0]), pt.dscalar()
    inputs = [sparsity if v.name == "coef_sparsity" else v for v in coef.owner.inputs]
    b = model.rvs_to_transforms[coef].backward(pt.as_tensor(u), *inputs)
    evaluate = pytensor.function([sparsity], b, mode="FAST_COMPILE")
    for value in (0.0, 0.2, 0.4, 0.6, 0.8, 0.99):
        cdf = marginal_cdf(eg.priors.adaptive().at(value, 6))
        np.testing.assert_allclose(stats.norm.ppf(cdf(evaluate(value))), u, rtol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", ["poisson", "hierarchical"])
def test_it_mixes_in_a_users_model(likelihood):
    rng = np.random.default_rng(2)
    X, truth = rng.standard_normal((150, 25)), np.append([0.8, -0.6], np.zeros(23))
    site = np.arange(150) % 10
    with pm.Model(coords={"gene": range(25)}):
        mean = X @ eg.shrinkage("coef", dims="gene", scale=pm.HalfCauchy("scale", 0.02))
        if likelihood == "poisson":
            pm.Poisson("y", pt.exp(mean), observed=rng.poisson(np.exp(X @ truth)))
        else:
            effect = pm.Normal("effect", 0, pm.HalfNormal("spread"), shape=10)
            y = X @ truth + rng.standard_normal(10)[site] + rng.standard_normal(150)
            pm.Normal("y", mean + effect[site], pm.HalfNormal("sigma"), observed=y)
        idata = pm.sample(
            draws=2500,
            chains=2,
            cores=1,
            tune=400,
            random_seed=1,
            progressbar=False,
            compute_convergence_checks=False,
        )
    coef = idata["posterior"]["coef"].to_numpy()
    rhat, ess = diagnose(coef)
    assert idata["sample_stats"]["diverging"].sum() <= 2
    assert rhat.max() < 1.02
    assert ess.min() > 750
    assert np.abs((coef.mean(axis=(0, 1)) - truth) / coef.std(axis=(0, 1))).max() < 3.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "dims, a shape or groups"),
        ({"dims": "gene"}, "dims has .*gene"),
        ({"shape": 3, "groups": [1, 2]}, r"groups has shape \(2,\)"),
        ({"shape": 2, "scale": -1.0}, "scale must be positive"),
        ({"shape": 0}, "shape must hold positive integers"),
        ({"shape": 3, "dims": "four"}, r"shape is \(3,\), but dims"),
        ({"dims": "four", "groups": "four"}, "groups must hold a label for each"),
        ({"shape": 3, "scale": [1, 2], "prior": PRIORS["pole"]}, r"scale has shape \(2,\)"),
        ({"shape": 2, "prior": eg.priors.normal_gamma(gamma=0.001)}, "too sharp for NUTS"),
        ({"shape": 2, "resolution": 0}, "resolution must be positive"),
        ({"shape": 2, "unit": np.inf}, "unit must be positive and finite"),
        ({"shape": 2, "unit": "dollars"}, "unit must be positive and finite"),
        ({"shape": 2, "expected_nonzero": 2}, "below the number of coefficients, 2"),
        ({"shape": 2, "expected_nonzero": 1, "prior": PRIORS["pole"]}, "has a fixed shape"),
    ],
)
def test_bad_arguments_are_named(options, message):
    model = pm.Model(coords={"four": range(4)})
    with model, pytest.raises((ValueError, TypeError), match=message):
        eg.shrinkage("coef", **options)


def test_the_shape_may_come_from_data():
    with pm.Model():
        assert eg.shrinkage("coef", shape=pm.Data("X", np.ones((2, 3))).shape[1]).type.shape == (3,)
