"""find_map, judged by the log density of the PyMC model itself."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import sparse
from sklearn.linear_model import Lasso

import pymc_epgig as eg
from pymc_epgig import priors
from pymc_epgig.mode import MAXIMISED

rng = np.random.default_rng(0)
N = 90
X = pd.DataFrame(rng.standard_normal((N, 6)), columns=["$x^2", "a/b", "c", "d", "e", "f"])
X["a/b"] = 100 * (X["a/b"] + 0.5 * X["$x^2"]) + 300
SUBJECT = rng.integers(9, size=N)
SIGNAL = (1.2 * X["$x^2"] - X["c"] + 0.6 * rng.standard_normal(9)[SUBJECT]).to_numpy()
LATENT = SIGNAL + rng.logistic(size=N)
Y, COUNTS = 500 + 40 * LATENT, rng.poisson(np.exp(1 + 0.5 * SIGNAL))
GRADES = np.digitize(LATENT, [-1.5, 0, 2])
TIMES = np.column_stack([np.ceil(9 * np.exp(-LATENT / 2)), rng.random(N) < 0.8])
WEIGHTS, OFFSET = rng.integers(3, size=N), 0.3 * rng.standard_normal(N)
MIXED = X.assign(site=rng.choice(list("nsw"), N), constant=7.0, e=X["e"].mask(X["f"] > 1))
LEVELS = X.assign(subject=SUBJECT)
SPARSE = sparse.csr_array(X.to_numpy() * (rng.random(X.shape) < 0.4))
SITES, SPELLS = X.assign(site=SUBJECT % 2), np.column_stack([TIMES[:, 0] // 3, TIMES])
TREATED = X.assign(dose=X["$x^2"] + X["d"] + 0.5 * rng.standard_normal(N))
TWO = {"first": ["$x^2", "a/b"], "second": ["c", "d"]}
THREE = {"first": priors.laplace(), "second": priors.exponential_power(q=1.5, eta=1)}

#: The arguments of build_model. A new family, term or prior needs one line.
CASES = {
    "gaussian": (MIXED, Y, {"missing": "fill", "smooth": ["c"], "unpenalized": ["d"]}),
    "student_t": (X, Y, {"family": "student_t", "sample_weight": WEIGHTS, "offset": OFFSET}),
    "binomial": (SPARSE, GRADES, {"family": "logistic", "trials": np.full(N, 3)}),
    "multinomial": (LEVELS, GRADES, {"family": "multinomial", "random": ["subject"]}),
    "ordinal": (X, GRADES, {"family": "ordinal", "groups": list("aabbcc")}),
    "poisson": (X, COUNTS, {"family": "poisson", "offset": OFFSET, "blocks": TWO, "prior": THREE}),
    "negative_binomial": (X, COUNTS, {"family": "negative_binomial", "prior": priors.cauchy()}),
    "cox": (X, TIMES, {"family": "cox", "unpenalized": ["c"]}),
    "strata": (SITES, SPELLS, {"family": "cox", "strata": "site", "interactions": [("c", "d")]}),
    "confounded": (TREATED, Y, {"unpenalized": ["dose"], "blocks": TWO}),
    "slopes": (LEVELS, Y, {"random": {"subject": ["a/b", "c"]}}),
    "random": (LEVELS, Y, {"random": ["subject"], "prior": priors.normal(), "global_scale": 0.3}),
}


class Density:
    """PyMC's log density in the variables that find_map maximises, with the rest as in a point."""

    def __init__(self, model, point):
        model = pm.model.transform.conditioning.remove_value_transforms(model)
        self.names = [v.name for v in model.value_vars if v.name in (*MAXIMISED, "cutpoints")]
        self.point = {v.name: point[v.name] for v in model.value_vars}
        logp = model.logp()
        slopes = pytensor.grad(logp, [model.rvs_to_values[model[name]] for name in self.names])
        self.evaluate = pytensor.function(model.value_vars, [logp, *slopes], mode="FAST_COMPILE")

    def __call__(self, **values):
        value, *slopes = self.evaluate(**self.point | values)
        return value, dict(zip(self.names, slopes, strict=True))


@pytest.mark.usefixtures("python_mode")
@pytest.mark.parametrize("case", CASES)
def test_pymcs_own_gradient_vanishes(case):
    *data, options = CASES[case]
    model = eg.build_model(*data, **options)
    idata = eg.sample(model, draws=100, tune=100, chains=1, random_seed=1, progressbar=False)
    point = eg.find_map(idata)
    assert ("confounding" in point) >= (case == "confounded")
    assert set(point) == {v.name for v in model.unobserved_value_vars}
    density = Density(model, point)
    peak, slopes = density()
    for name, slope in slopes.items():
        sd = idata.posterior[name].std(["chain", "draw"]).to_numpy()
        if name == "cutpoints":
            slope, sd = slope.sum(), sd.mean()
        # At a kink the slope need not vanish. The steps below try those.
        assert np.abs(slope * sd * (point[name] != 0)).max() < 1e-5, name
    sd = idata.posterior["coef"].std(["chain", "draw"]).to_numpy()
    for index in zip(*np.nonzero(point["coef"] == 0), strict=True):
        for sign in (-1, 1):
            coef = point["coef"].copy()
            coef[index] = 1e-4 * sign * sd[index]
            assert density(coef=coef)[0] <= peak + 1e-9
    for variable in model.free_RVs:
        if variable.name not in density.names:
            median = idata.posterior[variable.name].median(["chain", "draw"])
            np.testing.assert_allclose(point[variable.name], median, rtol=1e-12)


@pytest.fixture(scope="module")
def fitted():
    model = eg.build_model(X, Y)
    return model, eg.sample(model, draws=200, chains=2, random_seed=1, progressbar=False)


@pytest.mark.filterwarnings("ignore:`find_MAP` will return:FutureWarning")
def test_it_is_no_lower_than_where_pymc_ends_and_is_a_point_of_the_model(fitted):
    model, idata = fitted
    point, slow = eg.find_map(idata), {"mode": "FAST_COMPILE"}
    theirs = pm.find_MAP(
        vars=[model["coef"], model["intercept"]],
        initvals={name: point[name] for name in ("sigma", "global_scale", "sparsity")},
        model=model,
        jitter=False,
        progressbar=False,
        compile_kwargs=slow,
    )
    logp = model.compile_logp(jacobian=False, **slow)
    ours, other = (logp({v.name: p[v.name] for v in model.value_vars}) for p in (point, theirs))
    assert ours >= other - 1e-9
    np.testing.assert_allclose(ours, Density(model, point)()[0], rtol=1e-10)


def test_the_search_finds_the_best_of_all_the_sets_of_effects():
    rng = np.random.default_rng(3)
    Z = rng.standard_normal((30, 1)) + 0.4 * rng.standard_normal((30, 7))
    Z = (Z - Z.mean(axis=0)) / Z.std(axis=0)
    y = Z @ [2, -2, 0, 0, 1, 0, 0] + rng.standard_normal(30)
    point = eg.find_map(eg.build_model(Z, y), sigma=1, global_scale=1, sparsity=0.7)
    prior = priors.adaptive().at(0.7, 7)

    def loss(b):
        return np.sum((y - y.mean() - Z @ b) ** 2) / 2 + prior.penalty(b).sum()

    ends = []
    for kept in product([0.0, 1.0], repeat=7):
        b = np.linalg.lstsq(Z * kept, y - y.mean())[0]
        for _ in range(60):
            b = np.linalg.solve(Z.T @ Z + np.diag(prior.weight(b)), Z.T @ y)
        ends.append(loss(b))
    assert len(np.unique(np.round(ends, 2))) > 5
    assert loss(point["coef"]) <= min(ends) + 1e-6


def test_a_laplace_prior_gives_scikit_learns_lasso():
    point = eg.find_map(eg.build_model(X, Y, prior=priors.laplace()), sigma=70, global_scale=0.04)
    sd = X.std(ddof=0).to_numpy()
    lasso = Lasso(70 / 0.04 / N, tol=1e-12).fit(X / sd, Y)
    assert 0 < np.count_nonzero(lasso.coef_) < 6
    np.testing.assert_allclose(point["coef"], lasso.coef_ / sd, rtol=1e-7)
    np.testing.assert_allclose(point["intercept"], lasso.intercept_)


@pytest.mark.parametrize(
    "prior",
    [
        priors.group_lasso(size=2),
        priors.normal_gamma(gamma=0.3),
        priors.ep_gamma(q=1.5, gamma=1),
        priors.bridge(q=1.5),
        priors.generalized_double_pareto(),
    ],
    ids=lambda prior: prior.name,
)
def test_em_map_agrees_once_its_prior_is_rescaled(prior):
    sigma, scale, groups = 70.0, 0.05, list("aabbcc")
    model = eg.build_model(X, Y, prior=prior, groups=groups)
    coef = eg.find_map(model, sigma=sigma, global_scale=scale)["coef"] * X.std(ddof=0).to_numpy()
    unit = (sigma * scale) ** prior.q / sigma**2
    own = replace(prior, beta=prior.beta * unit, alpha=prior.alpha / unit)
    options = {"noise_variance": sigma**2, "groups": groups, "fit_intercept": True}
    fit = eg.em_map(X / X.std(ddof=0), Y, own, init=coef, **options)
    assert coef[0]
    np.testing.assert_allclose(coef, fit.coef, rtol=1e-5, atol=1e-7)


def test_a_model_alone_gives_about_the_posteriors_point_in_any_units(fitted):
    model, idata = fitted
    with model:
        point = eg.find_map()
    assert point["coef"].tolist() == eg.find_map(model)["coef"].tolist()
    sd = idata.posterior["coef"].std(["chain", "draw"])
    assert (np.abs(point["coef"] - eg.find_map(idata)["coef"]) < 0.5 * sd).all()
    held = {name: point[name] for name in ("global_scale", "sparsity")}
    dollars = eg.find_map(eg.build_model(X / 8, 1e5 * Y), sigma=1e5 * point["sigma"], **held)
    np.testing.assert_allclose(dollars["coef"], 8e5 * point["coef"], rtol=1e-5)


def test_summary_takes_the_point_and_em_maps_result(fitted):
    idata = fitted[1].sel(feature=list(X)[::-1])
    point = eg.find_map(idata)
    fit = eg.em_map(X.iloc[:, ::-1], Y, priors.laplace(), noise_variance=1, fit_intercept=True)
    for em, coef in (point, point["coef"]), (fit, fit.coef[::-1]):
        assert eg.summary(idata, em=em)["em_estimate"][list(X)].tolist() == coef.tolist()
    with pytest.raises(ValueError, match=r"'coef' of shape \(6,\)"):
        eg.summary(idata, em={"coef": np.zeros(5)})


def test_blocks_are_held_by_name():
    model = eg.build_model(X, Y, blocks=TWO)
    scales = {"other": 0.1, "second": 0.2, "first": 0.3}
    point = eg.find_map(model, sigma=70, sparsity=0.2, global_scale=scales)
    assert point["global_scale"].tolist() == [0.3, 0.2, 0.1]
    with pytest.raises(ValueError, match="a value for each of 'first'"):
        eg.find_map(model, global_scale={"first": 1})


@pytest.mark.parametrize(
    ("held", "error", "message"),
    [
        ({"sigmaa": 1}, TypeError, "cannot hold 'sigmaa'. In this model it holds 'sigma'"),
        ({"sigma": -1}, ValueError, "sigma must lie inside"),
        ({"sparsity": 1}, ValueError, "sparsity must lie inside"),
        ({"sigma": [1, 2]}, ValueError, "sigma must be a number"),
    ],
)
def test_bad_keywords_are_named(fitted, held, error, message):
    with pytest.raises(error, match=message):
        eg.find_map(fitted[1], **held)


def test_models_that_em_does_not_cover_are_refused(fitted):
    with pytest.raises(ValueError, match="q at most 2"):
        eg.find_map(eg.build_model(X, Y, prior=priors.exponential_power(q=3)))
    with eg.build_model(X, Y) as model:
        pm.Potential("tilt", model["coef"][0])
    with pytest.raises(ValueError, match=r"find_map does not cover \['tilt'\]"):
        eg.find_map(model)
    with pytest.raises(ValueError, match="training data"):
        eg.find_map(eg.without_data(fitted[1]))
    with pytest.raises(TypeError, match="result of build_model"):
        eg.find_map(X)
