"""Counts, several classes and survival: against statsmodels, NUTS and their own symmetries."""

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
import statsmodels.api as sm
from scipy import sparse
from statsmodels.miscmodels.ordinal_model import OrderedModel

import pymc_epgig as eg
from pymc_epgig.gibbs import design
from tests.hierarchy.test_sampling import QUIET, assert_same_posterior

SHORT = {"draws": 500, "chains": 2, "cores": 1, "random_seed": 1}
FAMILIES = "poisson", "negative_binomial", "ordinal", "multinomial", "cox"
every_family = pytest.mark.parametrize("family", FAMILIES)


def simulate(family, n, p=3, seed=0):
    rng = np.random.default_rng(seed)
    X, offset = rng.normal(0.5, 1, (n, p)), rng.normal(1, 0.5, n)
    linear = X[:, :3] @ [0.8, -0.7, 0.5] + offset
    if family == "multinomial":
        offset = None
        y = (np.c_[linear, X[:, 1], 0.5 - X[:, 2]] + rng.gumbel(size=(n, 3))).argmax(axis=1)
    elif family == "ordinal":
        y = np.digitize(linear + rng.logistic(size=n), [0, 1.5, 2.5])
    elif family == "cox":
        times, ends = rng.exponential(np.exp(-linear)), rng.exponential(0.6, n)
        y = np.column_stack([np.minimum(times, ends).round(2), times < ends])
    else:
        y = rng.poisson(np.exp(linear) * (1 if family == "poisson" else rng.gamma(2, 0.5, n)))
    return X, y, {"family": family, "offset": offset, "sample_weight": rng.integers(0, 4, n)}


def classical(X, y, family, offset, sample_weight):
    """Return the maximum likelihood estimates on repeated rows, and their standard errors."""
    rows = np.repeat(np.arange(len(y)), sample_weight)
    X, y, A, offset = (
        X[rows],
        y[rows],
        sm.add_constant(X[rows]),
        None if offset is None else offset[rows],
    )
    if family == "cox":
        fit = sm.PHReg(y[:, 0], X, y[:, 1], offset=offset, ties="efron").fit()
    elif family == "ordinal":
        fit = OrderedModel(y, X, offset=offset, distr="logit").fit(method="newton", disp=0)
    elif family == "multinomial":
        fit = sm.MNLogit(y, A).fit(disp=0)
    else:
        kind = sm.Poisson if family == "poisson" else sm.NegativeBinomial
        fit = kind(y, A, offset=offset).fit(disp=0, maxiter=200)
    return np.ravel(fit.params), np.ravel(fit.bse)


def as_classical(family, posterior):
    """Return draws in statsmodels' parametrisation."""
    draws = {k: v.to_numpy().reshape(-1, *v.shape[2:]) for k, v in posterior.data_vars.items()}
    if family == "cox":
        return draws["coef"]
    if family == "ordinal":
        cutpoints = draws["cutpoints"]
        return np.column_stack([draws["coef"], cutpoints[:, 0], np.log(np.diff(cutpoints))])
    both = np.concatenate([draws["intercept"][:, None], draws["coef"]], axis=1)
    if family == "multinomial":
        np.testing.assert_allclose(both.sum(axis=-1), 0, atol=1e-9)
        return (both[..., 1:] - both[..., :1]).reshape(len(both), -1)
    return both if family == "poisson" else np.column_stack([both, 1 / draws["alpha"]])


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@every_family
def test_tall_data_give_the_classical_fit(family, layout, monkeypatch):
    monkeypatch.setattr(design, "dense_limit", lambda X: 0 if sparse.issparse(X) else np.inf)
    X, y, options = simulate(family, 800)
    idata = eg.sample(eg.build_model(layout(X), y, unpenalized=[1], **options), **SHORT)
    draws, (estimate, error) = as_classical(family, idata["posterior"]), classical(X, y, **options)
    assert np.abs((draws.mean(axis=0) - estimate) / error).max() < 0.3
    np.testing.assert_allclose(draws.std(axis=0), error, rtol=0.15)


@pytest.mark.slow
@every_family
def test_gibbs_and_nuts_agree_on_wide_data(family):
    X, y, options = simulate(family, 16, p=18)
    # A light slab keeps separated classes within NUTS's reach.
    options |= {"groups": np.arange(18) // 2, "sample_weight": options["sample_weight"].clip(0, 2)}
    options |= {"global_scale": 0.3} if family in FAMILIES[2:] else {}
    model = eg.build_model(X, y, **options)
    gibbs = eg.sample(model, draws=1500, thin=3, chains=2, cores=1, random_seed=1)
    nuts = pm.sample(1500, chains=2, cores=1, model=model, target_accept=0.9, **QUIET)
    assert gibbs["posterior"].dataset.sizes == nuts["posterior"].dataset.sizes
    assert set(gibbs["posterior"].data_vars) == set(nuts["posterior"].data_vars)
    first, second = (idata.isel(feature=slice(4), missing_dims="ignore") for idata in (gibbs, nuts))
    assert_same_posterior(first, second, list(gibbs["posterior"].data_vars))


@pytest.mark.usefixtures("each_mode")
@pytest.mark.parametrize("family", FAMILIES[2:])
def test_the_step_method_and_pymcs_other_tools(family):
    X, y, options = simulate(family, 200)
    with eg.build_model(X, y, **options) as model:
        stepped = pm.sample(500, step=eg.GibbsStep(), chains=2, cores=1, **QUIET)
        some = stepped.isel(draw=slice(3), missing_dims="ignore")
        drawn = pm.sample_posterior_predictive(some, progressbar=False)["posterior_predictive"]["y"]
        prior = pm.sample_prior_predictive(4, random_seed=1)["prior"]
    assert_same_posterior(stepped, eg.sample(model, **SHORT), list(stepped["posterior"].data_vars))
    assert drawn.shape == (2, 3, 200) and np.isfinite(prior["coef"]).all()


def test_relabelling_the_classes_changes_nothing():
    X, y, options = simulate("multinomial", 40, p=6)
    options["offset"] = pd.DataFrame(X[:, 3:], columns=list("abc"))
    declared = pd.Categorical.from_codes(y, list("abc"))
    models = (
        eg.build_model(X, labels, **options)
        for labels in (declared, declared.reorder_categories(list("cab")))
    )
    first, second = (eg.sample(model, **SHORT | {"thin": 4}) for model in models)
    assert second["posterior"]["class"].values.tolist() == list("cab")
    second = second.sel({"class": list("abc")})
    assert_same_posterior(first, second, list(first["posterior"].data_vars))


def test_only_the_order_of_times_matters_however_they_are_held():
    X, y, _ = simulate("cox", 40)
    structured = np.rec.fromarrays([y[:, 1] > 0, y[:, 0]], names="status,days")
    frame = pd.DataFrame({"died": y[:, 1] > 0, "years": np.exp(y[:, 0])})
    first, *others = (
        eg.sample(eg.build_model(X, held, family="cox"), **SHORT | {"draws": 5})["posterior"][
            "coef"
        ]
        for held in (y, structured, frame, pl.from_numpy(y), y.tolist(), tuple(y.T))
    )
    assert all(first.equals(other) for other in others)


def test_ordered_classes_follow_their_declared_order():
    X, y, _ = simulate("ordinal", 40)
    names = ["none", "mild", "bad", "dire"]
    declared = pd.Categorical.from_codes(y, names, ordered=True)
    enum = pl.Series(np.take(names, y), dtype=pl.Enum(names))
    first, *others = (
        eg.sample(eg.build_model(X, held, family="ordinal"), **SHORT | {"draws": 5})["posterior"]
        for held in (declared, pd.Series(declared), enum, y / 2, pd.Categorical(y, [3, 1, 0, 2]))
    )
    assert first["cutpoint"].values.tolist() == ["none|mild", "mild|bad", "bad|dire"]
    assert all(first["coef"].equals(other["coef"]) for other in others)


def test_overdispersed_counts_are_reported_and_poisson_ones_are_not(recwarn):
    for family in "poisson", "negative_binomial":
        assert not recwarn
        X, y, options = simulate(family, 200)
        eg.sample(eg.build_model(X, y, **options | {"family": "poisson"}), **SHORT)
    assert "negative_binomial" in str(recwarn.pop().message)


@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
@every_family
def test_an_unpenalized_level_with_one_outcome_stays_finite(family):
    X, y, _ = simulate(family, 120)
    X = pd.DataFrame(X).assign(site=["rare"] * 4 + ["north", "south"] * 58)
    y[:4] = [y[:, 0].max(), 0] if family == "cox" else 0
    with pytest.warns(UserWarning, match=r"site\[rare\]"):
        model = eg.build_model(X, y, family=family, unpenalized=["site"])
    assert abs(eg.sample(model, **SHORT)["posterior"]["coef"].mean(["chain", "draw"])).max() < 7


@pytest.mark.parametrize(
    ("family", "y", "message"),
    [
        ("poisson", [0, 1, -2, 3], "y must be a count: it is -2 in row 2"),
        ("negative_binomial", [0, 1.5, 2, 3], "y must be a count: it is 1.5 in row 1"),
        ("poisson", [0, 0, 0, 0], "0 in every row"),
        ("cox", [[1, 1], [2, 0], [3, 1], [-4, 1]], "time in y must not be negative.*row 3"),
        ("cox", [[1, 1], [2, 2], [3, 1], [4, 1]], "event in y must be 0 or 1: it is 2 in row 1"),
        ("cox", [[1, 1], [np.nan, 0], [3, 1], [4, 1]], "missing value.*row 1"),
        ("cox", [[1, 0.5], [2, 3], [1, 7], [1, 9]], "must be 0 or 1: it is 2 in row 1"),
        ("cox", [[1, 0], [2, 0], [3, 0], [4, 0]], "no events"),
        ("cox", [1, 2, 3, 4], "two columns, time and event"),
        ("ordinal", ["low", "mid", "high", "low"], "have no order"),
        ("ordinal", pd.Categorical(["low", "mid", "high", "low"]), "have no order"),
        ("multinomial", [0.1, 0.2, 0.3, 0.4], "continuous"),
        ("logistic", [0, 1, 2, 3], "family='multinomial' or 'ordinal'"),
    ],
)
def test_an_invalid_response_is_located(family, y, message):
    with pytest.raises(ValueError, match=message):
        eg.build_model(np.eye(4), y, family=family)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"offset": np.arange(4)}, "column for each"), ({"prior": eg.priors.laplace()}, "only q = 2")],
)
def test_what_would_not_treat_the_classes_alike_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        eg.build_model(np.eye(4), [0, 1, 2, 2], family="multinomial", **options)
