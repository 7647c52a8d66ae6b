import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import sparse, stats

import pymc_epgig as eg


def test_names_follow_columns_and_groups(table):
    model = eg.build_model(*table, groups={"$x^2": "pair", "a/b": "pair"})
    assert model.coords["feature"] == (
        *("$x^2", "a/b", "age", "noise"),
        *("site[n]", "site[s]", "site[w]", "constant"),
    )
    assert model.coords["group"] == ("pair", "age", "noise", "site", "constant")
    idata = eg.sample(model, draws=2, tune=0)
    assert tuple(idata["posterior"]["coef"]["feature"]) == model.coords["feature"]
    assert idata["constant_data"]["group_size"].sel(group="site") == 3


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_the_density_is_the_documented_hierarchy(layout):
    rng = np.random.default_rng(1)
    X, y = rng.normal(3, [1, 10, 0.1], (12, 3)), rng.normal(5, 2, 12)
    prior = eg.priors.generalized_t(q=2, nu=3, lam=1)
    options = {"unpenalized": [1], "adjust_confounding": False}
    model = eg.build_model(layout(X), y, prior=prior, global_scale=0.2, **options)
    coef, intercept, sigma = np.array([0.3, -0.1, 2.0]), 1.5, 1.7
    sd = X.std(axis=0)
    expected = (
        stats.halfnorm.logpdf(sigma, scale=y.std())
        + stats.t.logpdf(coef[::2], 3, scale=0.2 * sigma / sd[::2]).sum()
        + stats.norm.logpdf(coef[1], scale=100 * y.std() / sd[1])
        + stats.norm.logpdf(intercept + X.mean(axis=0) @ coef, y.mean(), y.std())
        + stats.norm.logpdf(y, intercept + X @ coef, sigma).sum()
    )
    plain = pm.model.transform.conditioning.remove_value_transforms(model)
    point = {"coef": coef, "intercept": intercept, "sigma": sigma}
    assert plain.compile_logp(mode="FAST_COMPILE")(point) == pytest.approx(expected, rel=1e-12)


@pytest.mark.usefixtures("python_mode")
def test_the_prior_fit_does_not_pile_up_at_one_as_p_grows():
    shares = []
    for p in (10, 200, 4000):
        rng = np.random.default_rng(p)
        X = rng.standard_normal((100, p))
        model = eg.build_model(X, rng.standard_normal(100))
        coef, sigma = pm.draw([model["coef"], model["sigma"]], 300, random_seed=1)
        signal = (coef @ X.T).var(axis=1)
        shares.append(np.mean(signal / (signal + sigma**2) > 0.95))
    assert max(shares) < 0.25
    assert shares[-1] < shares[0] + 0.15


def test_pymc_predicts_and_scores_with_it(table):
    X, y = table
    model = eg.build_model(X, y)
    idata = eg.sample(model, draws=200, chains=1, random_seed=1)
    with model:
        prior = pm.sample_prior_predictive(20, random_seed=1)
        stored = idata["log_likelihood"]["y"]
        computed = pm.compute_log_likelihood(idata, extend_inferencedata=False, progressbar=False)
        pm.set_data({"X": model["X"].get_value()[:7]})
        new = pm.sample_posterior_predictive(
            idata, predictions=True, random_seed=1, progressbar=False
        )
    assert prior["prior_predictive"]["y"].shape == (1, 20, 40)
    np.testing.assert_allclose(computed["y"], stored, rtol=1e-7)
    np.testing.assert_allclose(new["predictions"]["y"].mean(["chain", "draw"]), y[:7], atol=3)


def test_the_model_keeps_its_own_copy_of_the_data():
    X, y = np.random.default_rng(0).standard_normal((20, 3)), np.arange(20.0)
    untouched, model = eg.build_model(X.copy(), y.copy()), eg.build_model(X, y)
    X[:], y[:] = 1.0, 0.0
    first, second = (eg.sample(m, draws=5, tune=0, random_seed=1) for m in (untouched, model))
    assert first.equals(second)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"expected_nonzero": 2, "global_scale": 1}, ValueError, "expected_nonzero.*global_scale"),
        ({"expected_nonzero": 7}, ValueError, "expected_nonzero must be below.* 7"),
        ({"expected_nonzero": 0}, ValueError, "expected_nonzero must be positive"),
        ({"global_scale": -1.0}, ValueError, "global_scale must be positive"),
        ({"prior": eg.priors.jeffreys()}, ValueError, "prior must be proper"),
        ({"prior": "horseshoe"}, TypeError, "prior must be made by"),
        ({"family": "gamma"}, ValueError, "family"),
    ],
)
def test_bad_arguments_are_named(table, options, error, message):
    with pytest.raises(error, match=message):
        eg.build_model(*table, **options)


def test_a_constant_response_is_refused(table):
    with pytest.raises(ValueError, match="y is constant"):
        eg.build_model(table[0], np.full(40, 0.1))


@pytest.mark.usefixtures("each_mode")
@pytest.mark.parametrize("prior", [None, eg.priors.cauchy()], ids=["default", "cauchy"])
def test_a_larger_guess_gives_more_effects(prior):
    X, y = np.random.default_rng(0).standard_normal((100, 400)), np.arange(100.0)
    counts = []
    for guess in (3, 100):
        model = eg.build_model(X, y, prior=prior, expected_nonzero=guess)
        coef, sigma = pm.draw([model["coef"], model["sigma"]], 100, random_seed=1)
        counts.append(np.median((np.abs(coef) > 0.05 * sigma[:, None]).sum(axis=1)))
    assert 1 < counts[0] < counts[1] / 4


@pytest.mark.parametrize("effects", [3, 60])
def test_it_reports_what_it_learned(effects):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 60))
    y = X[:, :effects].sum(axis=1) / np.sqrt(effects) + rng.standard_normal(2000)
    model = eg.build_model(X, y, prior=eg.priors.adaptive())
    # Beside three effects, the draws of the other 57 add 0.56 to the count, which is near the bar.
    draws = 900 if effects == 3 else 200
    posterior = eg.sample(model, draws=draws, random_seed=1)["posterior"]
    assert posterior["r2"].mean() == pytest.approx(0.5, abs=0.04)
    assert posterior["n_effects"].mean() == pytest.approx(effects, rel=0.2)
    assert (posterior["sparsity"].mean() > 0.5) == (effects == 3)
    again = pm.compute_deterministics(posterior.to_dataset(), model=model, progressbar=False)
    for name in ("r2", "n_effects"):
        np.testing.assert_allclose(posterior[name], again[name], rtol=1e-9)


@pytest.mark.parametrize("columns", [["constant"], ["age", "$x^2"]])
@pytest.mark.parametrize("nuts", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_nothing_to_shrink_gives_the_classical_posterior(table, columns, nuts):
    X, y = table[0][columns], table[1]
    model = eg.build_model(X, y, unpenalized=columns)
    design = np.c_[np.ones(len(y)), X.loc[:, X.std() > 0] - X.loc[:, X.std() > 0].mean()]
    fitted = design @ np.linalg.lstsq(design, y)[0]
    with model:
        idata = pm.sample(chains=1, random_seed=1) if nuts else eg.sample(random_seed=1)
    mean = eg.predict(idata, X)["predictions"]["mean"].mean(["chain", "draw"])
    np.testing.assert_allclose(mean, fitted, atol=0.1)
    assert np.isfinite(eg.kfold(idata, cv=2, draws=50).elpd)


def test_a_categorical_response_keeps_its_declared_order():
    X = np.random.default_rng(0).standard_normal((60, 2))
    y = pd.Series(pd.Categorical(np.where(X[:, 0] > 0, "high", "low"), ["low", "high"]))
    idata = eg.sample(eg.build_model(X, y, family="logistic"), draws=100, random_seed=1)
    with pytest.warns(UserWarning, match="log odds of 'low'"):
        fit = eg.EPGIGClassifier().fit(X, y)
    top = eg.summary(idata, em=fit).loc["x0"]
    assert top["mean"] > 1
    assert top["em_estimate"] > 1
    assert (eg.predict(idata, [[5, 0]], random_seed=1)["predictions"]["y"] == "high").mean() > 0.99


def test_refits_and_submodels_cope_with_rare_and_categorical_columns():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"site": rng.choice(["n", "s"], 30), "a": np.eye(30)[0], "b": np.eye(30)[1]})
    y = 5 * (X["site"] == "s") + rng.standard_normal(30)
    idata = eg.sample(eg.build_model(X, y, expected_nonzero=2.5), draws=200, random_seed=1)
    selection = eg.select(idata, cv=3, draws=200, random_seed=1)
    assert selection.columns[0] == "site"
    assert selection.predict(X[selection.columns])["predictions"].sizes["observation"] == 30
