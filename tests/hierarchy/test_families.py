"""Student's t, trials, offsets and weights: against statsmodels, NUTS and repeated rows."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from scipy import optimize, sparse, stats
from scipy.special import expit

import pymc_epgig as eg
from tests.hierarchy.test_sampling import QUIET, assert_same_posterior

SHORT = {"draws": 500, "chains": 2, "cores": 1, "random_seed": 1}


def simulate(family, n, p=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(2, 1, (n, p))
    options = {"offset": rng.normal(-3, 0.5, n), "sample_weight": rng.integers(0, 4, n)}
    linear = X[:, :3] @ [1.0, -0.7, 0.5] + options["offset"]
    if family == "logistic":
        options["trials"] = rng.integers(1, 30, n)
        return X, rng.binomial(options["trials"], expit(linear)), options
    noise = rng.standard_t(3, n) if family == "student_t" else rng.standard_normal(n)
    return X, linear + noise, options


def classical(family, X, y, offset, sample_weight, trials=None):
    """Return the maximum likelihood estimate, intercept first, and its standard errors."""
    A = sm.add_constant(X)
    if family == "student_t":

        def loss(v):
            density = stats.t.logpdf(y, np.exp(v[-1]), A @ v[:-2] + offset, np.exp(v[-2]))
            return -sample_weight @ density

        best = optimize.minimize(loss, np.zeros(A.shape[1] + 2)).x
        variances = np.linalg.inv(sm.tools.numdiff.approx_hess(best, loss)).diagonal()
        return best[:-2], np.sqrt(variances[:-2])
    kind = sm.families.Gaussian() if trials is None else sm.families.Binomial()
    rows = np.repeat(np.arange(len(y)), sample_weight)
    response = y if trials is None else np.column_stack([y, trials - y])
    fit = sm.GLM(response[rows], A[rows], kind, offset=offset[rows]).fit()
    return fit.params, fit.bse


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("family", ["gaussian", "student_t", "logistic"])
def test_tall_data_give_the_classical_fit(family, layout):
    X, y, options = simulate(family, 800, p=3)
    posterior = eg.sample(eg.build_model(layout(X), y, family=family, **options), **SHORT).posterior
    draws = np.concatenate([np.atleast_3d(posterior["intercept"]), posterior["coef"]], axis=-1)
    estimate, error = classical(family, X, y, **options)
    assert np.abs((draws.mean(axis=(0, 1)) - estimate) / error).max() < 0.25
    np.testing.assert_allclose(draws.std(axis=(0, 1)), error, rtol=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["student_t", "logistic"])
def test_gibbs_and_nuts_agree(family):
    X, y, options = simulate(family, 25)
    model = eg.build_model(X, y, family=family, **options)
    gibbs = eg.sample(model, draws=2500, chains=2, random_seed=1)
    nuts = pm.sample(2000, chains=2, cores=1, model=model, target_accept=0.9, **QUIET)
    assert set(gibbs["posterior"].data_vars) == set(nuts["posterior"].data_vars)
    assert_same_posterior(gibbs, nuts, list(gibbs["posterior"].data_vars))
    some = gibbs.isel(draw=slice(5), missing_dims="ignore")
    again = pm.compute_log_likelihood(some, model=model, extend_inferencedata=False)
    by_row = some["log_likelihood"]["y"].groupby("observation").sum()
    counted = again["y"][..., options["sample_weight"] > 0]
    np.testing.assert_allclose(counted, by_row, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("family", ["gaussian", "student_t", "logistic"])
def test_integer_weights_and_trials_equal_repeated_rows(family):
    # With many columns, Student's t could fit most copies exactly and take the rest for outliers.
    X, y, options = simulate(family, 30, p=5 if family == "student_t" else 16)
    weighted = eg.build_model(X, y, family=family, **options)
    rows = np.repeat(np.arange(30), options["sample_weight"] * options.get("trials", 1))
    if family == "logistic":
        successes = y * options["sample_weight"]
        y = np.arange(len(rows)) - np.searchsorted(rows, rows) < successes[rows]
    y = y if family == "logistic" else y[rows]
    repeated = eg.build_model(X[rows], y, family=family, offset=options["offset"][rows])
    first, second = (eg.sample(m, **SHORT | {"thin": 3}) for m in (weighted, repeated))
    first, second = (
        idata.isel(feature=slice(5), missing_dims="ignore") for idata in (first, second)
    )
    assert_same_posterior(first, second, list(first["posterior"].data_vars))


@pytest.mark.parametrize(("n", "p"), [(300, 30), (100, 300)])
def test_students_t_shrugs_off_gross_outliers(n, p):
    # The ratio is near its bar on the tall data, so those get more draws.
    errors, short = [], SHORT | {"draws": 1000 if n > p else 150}
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X, coef = rng.standard_normal((n, p)), np.append([2, -2, 1.5, 1, -1], np.zeros(p - 5))
        clean = X @ coef + rng.standard_normal(n)
        spoiled = clean + 50 * (np.arange(n) < 0.03 * n) * rng.choice([-1, 1], n)
        models = eg.build_model(X, clean), eg.build_model(X, spoiled, family="student_t")
        fits = (eg.sample(model, **short)["posterior"] for model in models)
        errors.append([((fit["coef"].mean(["chain", "draw"]) - coef) ** 2).sum() for fit in fits])
    gaussian, robust = np.sqrt(np.mean(errors, axis=0))
    assert robust < 1.2 * gaussian


def test_rare_outcomes_in_many_trials_converge_on_the_classical_fit(caplog):
    rng = np.random.default_rng(0)
    X, trials = rng.standard_normal((100, 5)), np.full(100, 10**6)
    y = rng.binomial(trials, expit(-12 + 0.5 * X[:, 0]))
    idata = eg.sample(eg.build_model(X, y, family="logistic", trials=trials), random_seed=1)
    estimate, error = classical("logistic", X, y, np.zeros(100), np.ones(100, int), trials)
    assert abs(idata["posterior"]["coef"][..., 0].mean() - estimate[1]) < 0.5 * error[1]
    assert not caplog.records


@pytest.mark.parametrize("free", [None, [0]], ids=["shrunk", "unpenalized"])
def test_students_t_does_not_take_a_skewed_columns_effect_for_outliers(free):
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 2.5, 100)
    model = eg.build_model(
        x[:, None], x + rng.normal(size=100), family="student_t", unpenalized=free
    )
    assert np.abs(eg.sample(model, **SHORT)["posterior"]["coef"] - 1).max() < 0.03


def test_repeated_rows_that_can_be_fitted_exactly_are_refused():
    X, y, _ = simulate("gaussian", 15, p=20)
    for data, weights in ((X, y), np.full(15, 2)), ((np.r_[X, X], np.r_[y, y]), None):
        with pytest.raises(ValueError, match="30 observations are copies of 15 rows"):
            eg.build_model(*data, sample_weight=weights)
    # Rows that share X but not y show the noise.
    assert "sigma" in eg.build_model(np.r_[X, X], np.r_[y, y[::-1]]).named_vars


def test_students_t_refuses_a_response_that_is_mostly_tied():
    with pytest.raises(ValueError, match="same value in 60%"):
        eg.build_model(np.eye(5), [0, 0, 0, 1, 2], family="student_t")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": [1, 1, -1, 1]}, "sample_weight.*row 2"),
        ({"offset": [0, np.nan, 0, 0]}, "offset.*row 1"),
        ({"family": "logistic", "trials": [3, 3, 3, 2]}, "y must be a count.*row 3"),
        ({"family": "logistic", "trials": [3, 2.5, 3, 3]}, "trials must be a count.*row 1"),
        ({"trials": 3}, "has no trials"),
    ],
)
def test_an_invalid_response_is_located(options, message):
    with pytest.raises(ValueError, match=message):
        eg.build_model(np.eye(4), [0, 1, 2, 3], **options)
