from pathlib import Path

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pymc import testing
from pymc.logprob.utils import ParameterValueError
from pymc.testing import Domain
from pytensor.gradient import verify_grad
from scipy import integrate, special, stats

import pymc_epgig as eg
from pymc_epgig.distributions.rewrites import LogCDFRows

pytestmark = pytest.mark.usefixtures("python_mode")

REAL = Domain([-np.inf, -2.1, -0.01, 0.3, 1.0, np.inf])
POSITIVE = Domain([0, 0.3, 1, 2.5, np.inf])


class Folded:
    """The law of mu ± t**(1/q), for a law of t."""

    def __init__(self, power, q, mu):
        self.power, self.q, self.mu = power, q, mu

    def logpdf(self, x):
        z = max(abs(x - self.mu), 1e-60)
        return self.power.logpdf(z**self.q) + np.log(self.q / 2) + (self.q - 1) * np.log(z)

    def logcdf(self, x):
        tail = self.power.sf(abs(x - self.mu) ** self.q) / 2
        return np.log(tail if x < self.mu else 1 - tail)

    def logsf(self, x):
        return self.logcdf(2 * self.mu - x)

    def ppf(self, p):
        return self.mu + np.sign(p - 0.5) * self.power.isf(2 * min(p, 1 - p)) ** (1 / self.q)


def hyperbolic(gamma, beta, alpha, mu):
    return stats.genhyperbolic(gamma, np.sqrt(alpha * beta), 0, loc=mu, scale=np.sqrt(beta))


# Each case: the distribution, the domains of its value and parameters, and SciPy's equal.
# pymc.testing reserves the name q, so the order is called `order` here.
CASES = {
    "ExponentialPower": (
        REAL,
        {"order": POSITIVE, "eta": POSITIVE, "mu": REAL},
        lambda order, eta, mu: stats.gennorm(order, mu, (2 * eta) ** (1 / order)),
    ),
    "GIG": (
        POSITIVE,
        {"gamma": REAL, "beta": POSITIVE, "alpha": POSITIVE},
        lambda gamma, beta, alpha: stats.geninvgauss(
            gamma, np.sqrt(alpha * beta), scale=np.sqrt(beta / alpha)
        ),
    ),
    "EPGIG": (REAL, {"gamma": REAL, "beta": POSITIVE, "alpha": POSITIVE, "mu": REAL}, hyperbolic),
    "GeneralizedT": (
        REAL,
        {"order": POSITIVE, "nu": Domain([0, 2, 3, 30, np.inf]), "lam": POSITIVE, "mu": REAL},
        lambda order, nu, lam, mu: Folded(
            stats.betaprime(1 / order, nu / 2, scale=nu / lam), order, mu
        ),
    ),
    "EPGamma": (
        REAL,
        {"order": Domain([0, 1, 2, 3, np.inf]), "alpha": POSITIVE, "mu": REAL},
        lambda order, alpha, mu: stats.gennorm(order / 2, mu, alpha ** (-1 / order)),
    ),
}
EXAMPLES = {
    "ExponentialPower": {"q": 1.3, "eta": 0.7, "mu": 0.2},
    "GIG": {"gamma": -0.8, "beta": 1.4, "alpha": 0.6},
    "EPGIG": {"q": 0.8, "gamma": 0.4, "beta": 0.5, "alpha": 2.0, "mu": -0.3},
    "GeneralizedT": {"q": 1.5, "nu": 3.0, "lam": 2.0, "mu": 0.1},
    "EPGamma": {"q": 1.7, "gamma": 0.9, "alpha": 1.2, "mu": 0.4},
}
each = pytest.mark.parametrize("name", EXAMPLES)


def example(name, **changes):
    return getattr(eg, name).dist(**EXAMPLES[name] | changes)


@each
def test_pymcs_own_checks(name):
    class Renamed:
        @staticmethod
        def dist(order=None, **parameters):
            if name != "GIG":
                parameters["q"] = 2 if order is None else order
            if name == "EPGamma":
                parameters["gamma"] = 0.5 + 1 / order
            return getattr(eg, name).dist(**parameters)

    def oracle(method):
        def evaluate(value=None, q=None, **parameters):
            law = scipy_law(**{key: float(x) for key, x in parameters.items()})
            return getattr(law, method)(float(q if value is None else value))

        return evaluate

    domain, domains, scipy_law = CASES[name]
    np.random.seed(0)  # noqa: NPY002 (pymc.testing samples its grids from the global state)
    with np.errstate(divide="ignore", invalid="ignore"):
        testing.check_logp(Renamed, domain, domains, oracle("logpdf"), decimal=9)
        testing.check_logcdf(Renamed, domain, domains, oracle("logcdf"), n_samples=30)
        testing.check_logccdf(Renamed, domain, domains, oracle("logsf"), n_samples=30)
        testing.check_icdf(Renamed, domains, oracle("ppf"), decimal=4, n_samples=15)
        testing.check_selfconsistency_icdf(Renamed, domains, decimal=9)


@each
def test_pymcs_checks_of_draws(name):
    class Checks(testing.BaseTestDistributionRandom):
        pymc_dist = getattr(eg, name)
        pymc_dist_params = expected_rv_op_params = EXAMPLES[name]
        checks_to_run = ("check_pymc_params_match_rv_op", "check_rv_size")

    Checks().test_distribution()


def test_compiled_draws_are_seeded_and_follow_the_cdfs():
    variables = [example(name, shape=3000) for name in EXAMPLES]
    for mode in "NUMBA", "FAST_COMPILE":
        draws = pm.draw(variables, random_seed=1, mode=mode)
        assert_array_equal(draws, pm.draw(variables, random_seed=1, mode=mode))
        for variable, x in zip(variables, draws, strict=True):
            assert stats.kstest(np.exp(pm.logcdf(variable, x).eval()), "uniform").pvalue > 1e-3


def test_reference_rows():
    rows = np.loadtxt(
        Path(__file__).parents[1] / "reference/epgig_density.csv", delimiter=",", skiprows=1
    )
    q, gamma, beta, alpha, _, x, expected, _ = rows[rows[:, 4] == 1].T
    with np.errstate(divide="ignore"):
        nu, lam = -2 * gamma, -2 * gamma / beta
    for variable, keep in [
        (lambda k: eg.EPGIG.dist(q=q, gamma=gamma, beta=beta, alpha=alpha), q > 0),
        (lambda k: eg.GeneralizedT.dist(q=q[k], nu=nu[k], lam=lam[k]), alpha == 0),
        (lambda k: eg.EPGamma.dist(q=q[k], gamma=gamma[k], alpha=alpha[k]), beta == 0),
    ]:
        assert keep.sum() > 10
        assert_allclose(
            pm.logp(variable(keep), x[keep]).eval(), expected[keep], rtol=1e-12, atol=1e-12
        )


@each
@pytest.mark.parametrize("method", [pm.logp, pm.logcdf, pm.logccdf, pm.icdf])
def test_gradients_in_every_argument(name, method):
    def function(value, *parameters):
        return method(example(name, **dict(zip(EXAMPLES[name], parameters, strict=True))), value)

    point = [np.array([0.05, 0.7]), *map(np.array, EXAMPLES[name].values())]
    verify_grad(function, point, rng=np.random.default_rng(0), abs_tol=1e-5, rel_tol=1e-5)


def test_logp_has_a_hessian():
    x = pt.dscalar()
    for variable, value, expected in [
        (eg.ExponentialPower.dist(q=2, eta=4), 0, -1 / 4),
        (eg.GeneralizedT.dist(q=2, nu=3), 0, -4 / 3),
        (eg.EPGamma.dist(q=1, gamma=1.5), 4, 1 / 32),
        (eg.GIG.dist(gamma=3, beta=4), 2, -1),
    ]:
        assert_allclose(pt.grad(pt.grad(pm.logp(variable, x), x), x).eval({x: value}), expected)


@pytest.mark.parametrize("mode", ["NUMBA", "FAST_COMPILE"])
def test_no_nan_at_the_location(mode):
    inputs = x, q, gamma, weight = pt.dscalars(4)
    outputs = [
        [logp := pm.logp(variable, x), *pt.grad(logp, inputs, disconnected_inputs="ignore")]
        for variable in (
            eg.ExponentialPower.dist(q=q, eta=weight, mu=1),
            eg.EPGIG.dist(q=q, gamma=gamma, beta=weight, mu=1),
            eg.EPGamma.dist(q=q, gamma=gamma, alpha=weight, mu=1),
        )
    ]
    function = pytensor.function(inputs, pt.stack([*map(pt.stack, outputs)]), mode=mode)
    for order in 0.5, 1, 1.5, 2:
        for excess in -0.3, 0, 0.4, 3:
            with np.errstate(invalid="ignore"):
                found = function(1, order, 1 / order + excess, 2)
            assert (found[2, 0] == np.inf) == (excess <= 0)
            assert np.isfinite(found[:2]).all() and np.isfinite(found[2, 1:]).all()
            assert_array_equal(found[:, 1], 0)


@pytest.mark.parametrize(
    ("name", "parameters", "expected"),
    [
        ("ExponentialPower", {"q": 0.5, "mu": [1, 2], "shape": (3, 2)}, np.tile([1, 2], (3, 1))),
        ("GIG", {"gamma": [0, 3, -0.5], "beta": [4, 0, 5], "alpha": [1, 2, 0]}, [2, 3, 5]),
        ("EPGIG", {"gamma": 0.5, "beta": [1, 0], "mu": 3}, [3, 5]),
        ("GeneralizedT", {"nu": [0.1, 5]}, [0, 0]),
        ("EPGamma", {"q": 2, "gamma": [0.5, 0.6]}, [1, 0]),
    ],
)
def test_support_points_avoid_poles(name, parameters, expected):
    with pm.Model() as model:
        getattr(eg, name)("x", **parameters)
    testing.assert_support_point_is_expected(model, expected)


def test_gig_where_scipy_fails():
    assert_allclose(
        pm.logp(eg.GIG.dist(gamma=250, beta=1.8, alpha=1.8), 277.7813922).eval(), -3.785362841
    )
    x = 1 + 2.0**-20
    expected = stats.norm.logpdf((x - 1) / np.sqrt(x), scale=1e-6) - 1.5 * np.log(x)
    found = pm.logp(eg.GIG.dist(gamma=-0.5, beta=1e12, alpha=1e12), x).eval()
    assert_allclose(found, expected, rtol=1e-10)


def test_limits_are_pymcs_distributions():
    x = np.array([0.1, 2, 30])
    for ours, theirs in [
        (eg.GIG.dist(gamma=3, beta=0, alpha=5), pm.Gamma.dist(3, 2.5)),
        (eg.GIG.dist(gamma=-3, beta=5, alpha=0), pm.InverseGamma.dist(3, 2.5)),
        (eg.EPGIG.dist(q=2, gamma=-1.5, beta=6, alpha=0), pm.StudentT.dist(3, lam=0.5)),
    ]:
        assert_allclose(pm.logp(ours, x).eval(), pm.logp(theirs, x).eval())


def test_a_concentrated_gig_truncates():
    lower, upper = 1.00003 + 3 * np.array([-1, 1]) * 1e5**-0.5
    base = eg.GIG.dist(gamma=2.5, beta=1e5, alpha=1e5)

    def density(x):
        return x**1.5 * np.exp(-5e4 * (x - 1) ** 2 / x) / (2 * special.kve(2.5, 1e5))

    below, above = integrate.quad(density, 0.95, lower)[0], integrate.quad(density, upper, 1.05)[0]
    assert_allclose(np.exp(pm.logcdf(base, [lower, upper]).eval()), [below, 1 - above], rtol=1e-9)
    tail = pm.Truncated.dist(base, lower=upper)
    assert_allclose(pm.logp(tail, 1.01).eval(), np.log(density(1.01) / above), rtol=1e-9)
    draws = pm.draw(tail, 20, random_seed=0)
    assert np.all((upper < draws) & (draws < 1.02))


@each
def test_truncated_and_censored(name):
    base = example(name)
    x, weights = special.roots_legendre(40)
    inside = pm.logp(pm.Truncated.dist(base, lower=1, upper=3), x + 2).eval()
    assert_allclose(weights @ np.exp(inside), 1)
    censored = np.exp(pm.logp(pm.Censored.dist(base, lower=1, upper=3), [1, 3, *x + 2]).eval())
    assert_allclose(censored @ [1, 1, *weights], 1)


def test_truncation_at_the_location_under_numba():
    mu = pt.dscalar()
    base = eg.ExponentialPower.dist(q=2, mu=mu)
    slope = pt.grad(pm.logp(pm.Truncated.dist(base, lower=0), 1.0), mu)
    found = pytensor.function([mu], [slope, pm.icdf(base, 0.9)], mode="NUMBA")(0)
    assert_allclose(found, [1 - 2 * stats.norm.pdf(0), stats.norm.ppf(0.9)])


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("GIG", {"beta": 0}, "beta > 0"),
        ("EPGIG", {"alpha": 0}, "alpha > 0"),
        ("EPGIG", {"q": 0}, "q > 0"),
        ("EPGamma", {"gamma": -1}, "gamma > 0"),
        ("GeneralizedT", {"lam": 0}, "lam > 0"),
        ("ExponentialPower", {"eta": [1, -1]}, "eta > 0"),
    ],
)
def test_invalid_parameters(name, changes, message):
    with pm.Model() as model:
        getattr(eg, name)("x", **EXAMPLES[name] | changes, observed=[1.0, 2.0])
    with np.errstate(all="ignore"):
        assert model.compile_logp()({}) == -np.inf
        with pytest.raises(ParameterValueError, match=message):
            pm.logp(example(name, **changes), 1.0).eval()
    assert np.isnan(pm.draw(example(name, **changes))).any()


def test_in_a_model():
    with pm.Model(coords={"row": range(2), "column": list("abc")}) as model:
        eta = eg.GIG("eta", gamma=1, beta=[1, 2, 3], dims="column")
        x = eg.ExponentialPower("x", eta=eta, dims=("row", "column"))
        prior = pm.sample_prior_predictive(4, random_seed=0).prior
    assert list(model.initial_point()) == ["eta_log__", "x"]
    assert prior["x"].shape == (1, 4, 2, 3)
    assert x.str_repr() == "x ~ ExponentialPower(1, eta, 0)"


def test_single_precision():
    with pytensor.config.change_flags(floatX="float32"):
        for name in EXAMPLES:
            logp = pm.logp(example(name), np.float32(1))
            assert example(name).dtype == logp.dtype == "float32"
            assert np.isfinite(logp.eval())


def test_a_printed_model_shows_constant_parameters():
    with pm.Model() as model:
        eg.EPGIG("b", gamma=-0.5, beta=0.1, alpha=2)
    assert model.str_repr() == "b ~ EPGIG(1, -0.5, 0.1, 2, 0)"


def test_wrappers_share_one_pass_and_skip_the_rows_that_are_not_censored():
    nu, mu, y = pt.dscalar(), pt.dvector(), np.linspace(-3, 3, 41).clip(-1, 2)
    base = eg.GeneralizedT.dist(q=2, nu=nu, mu=mu)
    total = pm.logp(pm.Censored.dist(base, lower=-1, upper=2), y).sum()
    total += pm.logp(pm.Truncated.dist(base, lower=-2), y).sum()
    function = pytensor.function([nu, mu], [total, *pt.grad(total, [nu, mu])], mode="NUMBA")
    nodes = function.maker.fgraph.apply_nodes
    assert not [node for node in nodes if "LogCDF" in str(getattr(node.op, "scalar_op", ""))]
    passes = [node.inputs[0] for node in nodes if isinstance(node.op, LogCDFRows)]
    points = pytensor.function(
        function.maker.fgraph.inputs,
        passes,
        mode="FAST_COMPILE",
        accept_inplace=True,
        on_unused_input="ignore",
    )
    at = np.random.default_rng(0).standard_normal(41)
    counts = {int(np.isfinite(x).sum()) for x in points(3.0, at.copy())}
    assert counts == {np.sum(y == -1), np.sum(y == 2), 41}

    def expected(nu, mu):
        t = stats.t(nu, mu)
        censored = np.select([y == -1, y == 2], [t.logcdf(y), t.logsf(y)], t.logpdf(y))
        return censored + t.logpdf(y) - t.logsf(-2)

    value, d_nu, d_mu = function(3.0, at)
    assert_allclose(value, expected(3, at).sum(), rtol=1e-11)
    assert_allclose(d_nu, (expected(3 + 1e-5, at) - expected(3 - 1e-5, at)).sum() / 2e-5, rtol=1e-6)
    assert_allclose(d_mu, (expected(3, at + 1e-5) - expected(3, at - 1e-5)) / 2e-5, atol=1e-7)


def test_a_censored_model_has_the_gradient_of_the_same_density_by_hand():
    y, found = np.linspace(-3, 3, 13), []
    for by_hand in (False, True):
        with pm.Model() as model:
            law = {"q": 2, "gamma": pm.Normal("gamma"), "beta": pm.LogNormal("beta")}
            if by_hand:
                eg.EPGIG("y", **law, observed=y[y > -2])
                pm.Potential("tail", np.sum(y <= -2) * pm.logcdf(eg.EPGIG.dist(**law), -2.0))
            else:
                pm.Censored("y", eg.EPGIG.dist(**law), lower=-2, observed=y.clip(-2))
        mode = pytensor.compile.Mode("py", "fast_run").excluding("fusion")
        found.append(model.compile_dlogp(mode=mode)(model.initial_point()))
    assert_allclose(*found)
