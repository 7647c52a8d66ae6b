"""Run by test_samplers.py in a process of its own. Forking comes first: JAX's threads forbid it."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import pymc_epgig as eg

DATA = np.array([-0.6, 0.1, 0.9, 1.5, -1.5, 0.3])


@pytest.fixture(scope="module")
def model():
    """Priors on gamma and q, a likelihood, and variables with known marginals."""
    with pm.Model() as model:
        gamma, q = pm.Normal("gamma"), pm.Uniform("q", 1, 2)
        eg.EPGIG("y", q=q, gamma=gamma, beta=1, alpha=2, observed=DATA)
        eg.GIG("gig", gamma=-0.5, beta=3, alpha=3)
        eg.GroupEPGIG("pair", q=2, gamma=-5, beta=10, alpha=0, groups=[0, 0])
    return model


@pytest.fixture(scope="module")
def means():
    """Posterior means by quadrature over eta, gamma and q, with SciPy's densities."""
    gamma, q = np.linspace(-5, 5, 41)[:, None], np.linspace(1.01, 1.99, 50)
    eta = np.exp(np.linspace(-6, 4, 80))[:, None, None]
    mixing = eta * stats.geninvgauss.pdf(eta, gamma, 2**0.5, scale=0.5**0.5)
    law = stats.gennorm(q, scale=(2 * eta) ** (1 / q))
    weight = stats.norm.pdf(gamma)
    for y in DATA:
        weight = weight * (mixing * law.pdf(y)).sum(0)
    weight /= weight.sum()
    return {"gamma": (weight * gamma).sum(), "q": (weight * q).sum(), "gig": 1, "pair": 0}


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"nuts_sampler": "pymc", "cores": 2, "mp_ctx": "fork"},
        {"nuts_sampler": "pymc", "cores": 2, "mp_ctx": "spawn"},
        {"nuts_sampler": "nutpie", "chains": 1},
        {"nuts_sampler": "numpyro", "chains": 1},
    ],
    ids=["fork", "spawn", "nutpie", "numpyro"],
)
def test_nuts_recovers_the_posterior(model, means, options):
    options = {"chains": 2, "progressbar": False, "compute_convergence_checks": False} | options
    idata = pm.sample(250, tune=100, model=model, random_seed=1, **options)
    errors, sizes = az.mcse(idata), az.ess(idata)
    for name, mean in means.items():
        assert np.all(sizes[name] > 50)
        assert np.all(abs(idata.posterior[name].mean(["chain", "draw"]) - mean) < 4 * errors[name])


@pytest.mark.slow
def test_jax_differentiates_as_pytensor_does():
    import jax
    from pymc.sampling.jax import get_jaxified_graph

    v = pt.vector(shape=(4,))
    x, q, a, b = (v[i] for i in range(4))
    densities = [
        eg.log_bessel_k(a, x),
        pm.logp(eg.GIG.dist(gamma=a, beta=b, alpha=q), x),
        pm.logp(eg.GeneralizedT.dist(q=q, nu=a, lam=b), x),
        pm.logp(eg.GroupEPGIG.dist(q=q, gamma=a, beta=b, groups=[0, 1, 0, 0]), v),
    ]
    others = [pm.icdf(eg.ExponentialPower.dist(q=q, eta=b), x)]
    point = np.array([0.3, 1.4, 0.8, 2.0])

    def reference(outputs):
        return pytensor.function([v], outputs, mode="FAST_COMPILE")(point)

    function = get_jaxified_graph([v], [pt.stack(densities + others)])
    [found] = jax.jit(jax.jacrev(function))(point)
    assert_allclose(found, reference([pt.grad(y, v) for y in densities + others]), atol=1e-9)
    assert_allclose(
        jax.jit(jax.vmap(function))(np.stack([point] * 2))[0][1], reference(densities + others)
    )
    total = get_jaxified_graph([v], [densities[1]])
    expected = reference([pt.grad(pt.grad(densities[1], v)[i], v) for i in range(4)])
    assert_allclose(jax.jit(jax.hessian(total))(point)[0], expected, atol=1e-8)


@pytest.mark.parametrize(
    ("gamma", "beta", "alpha"), [(-0.5, 0.1, 2), (0.5, 3, 1), (1.5, 0, 4), (3.5, 0, 1)]
)
def test_half_integer_orders_stay_inside_jax(gamma, beta, alpha):
    import jax
    from pymc.sampling.jax import get_jaxified_graph

    b, point = pt.dvector(), np.array([0, 1e-9, -0.4, 1e6])
    parameters = {"gamma": gamma, "beta": beta, "alpha": alpha}
    logp = get_jaxified_graph([b], [pm.logp(eg.EPGIG.dist(**parameters), b)])
    slope, prior = jax.jit(jax.grad(lambda b: logp(b)[0].sum())), eg.priors.epgig(**parameters)
    assert "callback" not in slope.lower(point).as_text()
    assert_allclose(logp(point)[0], prior.logpdf(point), rtol=1e-13, atol=1e-14)
    assert_allclose(slope(point), [0, *-np.sign(point[1:]) * prior.weight(point[1:]) / 2])


@pytest.mark.filterwarnings("ignore:The RandomType SharedVariables")
def test_jax_draws():
    variables = [
        eg.GeneralizedT.dist(q=2, nu=3, mu=np.zeros(2000)),
        eg.GroupEPGIG.dist(q=2, gamma=-1.5, beta=3, alpha=0, groups=[0, 0], size=2000)[:, 0],
    ]
    draws = pm.draw(variables, random_seed=0, mode="JAX")
    assert_array_equal(draws, pm.draw(variables, random_seed=0, mode="JAX"))
    assert np.all(stats.kstest(draws, stats.t(3).cdf, axis=1).pvalue > 1e-3)


def test_the_default_prior_stays_inside_jax():
    import jax
    from pymc.sampling.jax import get_jaxified_logp

    with pm.Model() as model:
        mean = eg.shrinkage("a", shape=6) + eg.shrinkage("b", groups=[0, 0, 1, 2, 2, 2])
        pm.Normal("y", mean, 1000, observed=1000 * DATA)
    point = model.initial_point()
    values = [point[value.name] + 0.3 for value in model.value_vars]
    function = jax.jit(jax.value_and_grad(get_jaxified_logp(model)))
    assert "callback" not in function.lower(values).as_text()
    reference = pytensor.function(
        model.value_vars, [model.logp(), model.dlogp()], mode="FAST_COMPILE"
    )
    (density, slopes), expected = function(values), reference(*values)
    assert_allclose(density, expected[0], rtol=1e-12)
    assert_allclose(np.hstack(slopes), expected[1], rtol=1e-9)
