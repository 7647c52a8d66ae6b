import pickle

import mpmath
import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit

from pymc_epgig.families import FAMILIES, Response, get_family
from pymc_epgig.families.kernels import derivatives, draw_rows
from pymc_epgig.families.ordinal import Ordinal

ORACLES = {
    "gaussian": lambda r, eta, sigma: stats.norm.logpdf(r.y, eta, sigma),
    "student_t": lambda r, eta, sigma, nu: stats.t.logpdf(r.y, nu, eta, sigma),
    "logistic": lambda r, eta: stats.binom.logpmf(r.y, r.trials, expit(eta)),
    "poisson": lambda r, eta: stats.poisson.logpmf(r.y, np.exp(eta)),
    "negative_binomial": lambda r, eta, a: stats.nbinom.logpmf(r.y, a, expit(np.log(a) - eta)),
    "ordinal": lambda r, eta, low, high: np.log(
        expit(np.select([r.y == 0, r.y == 1], [low, high], np.inf) - eta)
        - expit(np.select([r.y == 1, r.y == 2], [low, high], -np.inf) - eta)
    ),
}
#: test_coupled.py has the others.
ROW_BY_ROW = {name: FAMILIES[name] for name in ORACLES} | {"ordinal": Ordinal((0.0, 1.0))}
every_family = pytest.mark.parametrize("family", ROW_BY_ROW.values(), ids=list(ROW_BY_ROW))


def example(family, n=12):
    rng = np.random.default_rng(0)
    parameters = np.array([1.7, 6.0])[: len(family.start())] / (1 + 2 * family.ordered)
    predictor, offset = rng.standard_normal((2, n))
    trials = rng.integers(0, 9, n) if family.has_trials else 1
    y = family.random(rng, parameters, predictor + offset, trials)
    weights = np.resize([1, 1, 1, 0, 2.5, 0.3], n)
    return Response.of(y, weights, offset, trials), parameters, predictor


def oracle(family, response, parameters, predictor):
    density = ORACLES[family.name](response, predictor + response.offset, *parameters)
    return response.weights * density


@every_family
def test_densities_and_slopes_match_scipy_for_every_draw(family):
    response, parameters, predictor = example(family, 3000)
    draws = predictor + np.arange(6).reshape(2, 3, 1) / 4
    values = [value + np.arange(6).reshape(2, 3) for value in parameters]

    def expected(shift):
        return oracle(family, response, [v[..., None] for v in values], draws + shift)

    assert_allclose(family.log_density(response, values, draws), expected(0), atol=1e-10)
    constant = np.sum(response.weights * family.log_constant(response))
    totals = expected(0).sum(axis=-1) - constant
    # The total may leave out what the predictor does not affect.
    totals -= family.log_likelihood(response, values, draws)
    others = (
        expected(0.5).sum(axis=-1) - constant - family.log_likelihood(response, values, draws + 0.5)
    )
    assert_allclose(totals, others if family.parameters and not family.scaled else 0, atol=1e-8)
    gradient, curvature = family.derivatives(response, values, draws)
    assert_allclose(gradient, (expected(1e-5) - expected(-1e-5)) / 2e-5, atol=1e-6)
    second = (2 * expected(0) - expected(1e-3) - expected(-1e-3)) / 1e-6
    assert (curvature >= second - 1e-4).all() and ((curvature > 0) == (response.counts > 0)).all()


@every_family
def test_long_and_extreme_vectors_do_not_overflow(family):
    response, predictor = Response.of(np.ones(5000)), np.resize([0.0, 0.0, 1e-3, -1e100], 5000)
    for draw in (predictor, np.zeros(5000)):
        total = family.log_likelihood(response, family.start(), draw)
        assert_allclose(total, family.log_density(response, family.start(), draw).sum())


@every_family
def test_information_is_the_variance_of_the_score(family):
    parameters, predictor = example(family)[1], np.full(200_000, 0.8)
    y = family.random(np.random.default_rng(1), parameters, predictor)
    squares = family.derivatives(Response.of(y), parameters, predictor)[0] ** 2
    information = family.information(parameters, predictor)[0]
    assert abs(squares.mean() - information) < 4 * stats.sem(squares)
    mean, y = family.mean(parameters, predictor[:1]).ravel()[-1], y == 2 if family.ordered else y
    assert abs(y.mean() - mean) < 4 * stats.sem(y)


@every_family
def test_the_fits_of_the_intercept_and_the_parameters_are_maxima(family):
    response, parameters, predictor = example(family, 500)
    best = optimize.minimize_scalar(lambda b: -oracle(family, response, parameters, b).sum())
    assert_allclose(family.fit_intercept(response, parameters), best.x, atol=1e-5)
    if type(family).refit:
        best = optimize.minimize(
            lambda logs: -oracle(family, response, np.exp(logs), predictor).sum(),
            np.log(parameters),
            method="Nelder-Mead",
            tol=1e-9,
        )
        assert_allclose(family.fit_parameters(response, predictor), np.exp(best.x), rtol=1e-5)


@pytest.mark.parametrize("family", [f for f in FAMILIES.values() if type(f).draw_rows], ids=repr)
def test_latent_rows_leave_the_posterior_invariant(family):
    """A Gibbs chain on one location is compared with quadrature."""
    response, parameters, _ = example(family)
    rng, kernels = np.random.default_rng(2), family.kernels(sampling=True)
    predictor, precisions, pseudo = np.zeros((3, len(response.y) + 1))
    chain = np.empty((40_000, 2))
    for row in chain:
        draw_rows(kernels, rng, response, parameters, predictor, precisions, pseudo)
        total = 1 + precisions.sum()
        predictor[:] = b = precisions @ pseudo / total + rng.standard_normal() / total**0.5
        row[:] = b, b * b
    assert not precisions[:-1][response.counts == 0].any() and precisions[-1] == 0

    b = np.linspace(-5, 5, 201)
    density = np.exp(oracle(family, response, parameters, b[:, None]).sum(axis=-1) - b * b / 2)
    expected = [np.average(v, weights=density) for v in (b, b * b)]
    batches = chain.reshape(100, -1, 2).mean(axis=1)
    assert (np.abs(batches.mean(axis=0) - expected) <= 4 * batches.std(axis=0) / 10).all()


@every_family
def test_the_weighted_pymc_likelihood_scores_rows_and_predicts(family):
    import pymc as pm

    response, parameters, predictor = example(family)
    given = {"sample_weight": response.weights}
    given |= {"trials": response.trials.astype(int)} if family.has_trials else {}
    with pm.Model() as model:
        values = [pm.math.as_tensor(value) for value in family.named(parameters).values()]
        linear = pm.Normal("b") + predictor + response.offset
        y = family.observe(pm, "y", values, linear, given, observed=response.y)
    point = {"b": 0.0}
    density = pm.logp(y, response.y).eval(point, mode="FAST_COMPILE")
    assert_allclose(density, oracle(family, response, parameters, predictor), atol=1e-9)
    assert model.observed_RVs == [y]
    draws = pm.draw(y, 2, random_seed=0, mode="FAST_COMPILE")
    assert draws.shape == (2, 12) and (draws[0] != draws[1]).any()


@pytest.mark.parametrize("alpha", [1e-4, 0.7, 15.5, 16.0, 300.0, 1e13])
def test_the_negative_binomial_keeps_its_digits(alpha):
    y, mean = [0, 1, 7, 15, 16, 40, 100_000], 30

    def exact(k):
        a, gamma = mpmath.mpf(alpha), mpmath.loggamma
        rest = k * mpmath.log(mean / (mean + a)) + a * mpmath.log(a / (mean + a))
        return float(gamma(k + a) - gamma(a) - gamma(k + 1) + rest)

    with mpmath.workdps(50):
        expected = list(map(exact, y))
    family, predictor = get_family("negative_binomial"), np.full(7, np.log(mean))
    assert_allclose(family.log_density(Response.of(y), [alpha], predictor), expected, 1e-10, 1e-12)


def test_gross_outliers_set_neither_the_location_nor_the_unit():
    family, y = get_family("student_t"), np.random.default_rng(0).standard_normal(1000)
    y[:30] = 1e9
    assert abs(family.center(Response.of(y))) < 0.1 and abs(family.unit(Response.of(y)) - 1) < 0.1
    counts = np.arange(1000) % 3
    assert family.center(Response.of(y, counts)) == np.median(np.repeat(y, counts))
    assert family.unit(Response.of([0, 0, 0, 2])) > 0


@every_family
def test_a_family_can_be_pickled_but_its_addresses_cannot(family):
    kernels = family.kernels()
    assert pickle.loads(pickle.dumps(family)) == family
    with pytest.raises(TypeError, match="one process"):
        pickle.dumps(kernels)
    with pytest.raises(ValueError, match="does not fit the response"):
        family.log_density(Response.of([0, 1]), family.start(), np.zeros(3))


compiled_derivatives = numba.njit(lambda k, r, p, x, a, b: derivatives(k, r, p, x, a, b))


@every_family
def test_a_kernel_leaves_spare_workspace_alone(family):
    response, parameters, predictor = example(family)
    workspace = np.full((2, 40), np.nan)
    total = compiled_derivatives(family.kernels(), response, parameters, predictor, *workspace)
    assert np.isnan(workspace[:, 12:]).all()
    assert_allclose(workspace[:, :12], family.derivatives(response, parameters, predictor))
    assert total == pytest.approx(family.log_likelihood(response, parameters, predictor))
