import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import pymc_epgig as eg
from pymc_epgig.data import prepare

PAIRS = [("site", "year"), ("year", "dose"), ("arm", "site")]
FIXED = {"strength": 0.03, "concavity": 0.0, "tol": 1e-9, "progressbar": False}
RUN = {"draws": 200, "chains": 2, "thin": 1, "cores": 1, "random_seed": 0, "progressbar": False}


def simulate(n=200):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"year": rng.integers(2010, 2021, n), "dose": rng.exponential(size=n)})
    X["site"] = pd.Categorical(rng.choice(list("pqr"), n, p=[0.5, 0.3, 0.2]), list("pqrs"))
    X["arm"] = pd.Categorical(rng.choice(["drug", "placebo"], n))
    y = 0.2 * (X["year"] - 2015) * (X["site"] == "q") + (X["arm"] == "drug") * (X["site"] == "p")
    return X, y + 0.5 * rng.standard_normal(n)


def schema_of(X, **options):
    return prepare(X, np.arange(float(X.shape[0])), family="gaussian", **options).schema


def test_each_pair_is_a_shrunk_group_of_centred_products():
    X, y = simulate()
    problem = prepare(X, y, family="gaussian", interactions=PAIRS, unpenalized=["arm", "site"])
    schema = problem.schema
    design = pd.DataFrame(problem.raw, columns=schema.feature_names)
    groups = "year", "year:dose", "dose", "site", "site:year", "arm", "arm:site"
    assert schema.group_names == groups
    assert design.columns[~problem.penalized].tolist() == ["site[q]", "site[r]", "arm[placebo]"]
    centred = pd.get_dummies(X, dtype=float).pipe(lambda frame: frame - frame.mean())
    assert_allclose(design["year:dose"], centred["year"] * centred["dose"])
    assert_allclose(design["site[p]:year"], centred["site_p"] * centred["year"])
    assert_allclose(design["arm[placebo]:site[r]"], centred["arm_placebo"] * centred["site_r"])


@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    origin=st.floats(-1e4, 1e4),
    unit=st.sampled_from([-12.0, 1e-6, 365.25]),
    sites=st.permutations("pqrs"),
    arms=st.permutations(["drug", "placebo"]),
)
def test_the_fit_owes_nothing_to_origins_units_or_orders(origin, unit, sites, arms):
    X, y = simulate()
    other = X.assign(
        year=unit * (X["year"] - origin),
        site=X["site"].cat.reorder_categories(sites),
        arm=X["arm"].cat.reorder_categories(arms),
    ).iloc[:, ::-1]
    fit = eg.EPGIGRegressor(interactions=PAIRS, **FIXED).fit(X, y)
    turned = eg.EPGIGRegressor(interactions=[pair[::-1] for pair in PAIRS], **FIXED).fit(other, y)
    assert fit.coef_[list(fit.feature_names_).index("site[q]:year")] > 0.05
    assert_allclose(turned.predict(other), fit.predict(X), atol=1e-6)


@pytest.mark.parametrize("pairs", [PAIRS, [":".join(pair) for pair in PAIRS]])
def test_unpenalized_pairs_give_least_squares(pairs):
    X, y = simulate()
    fit = eg.EPGIGRegressor(interactions=pairs, unpenalized=[*X, *pairs], **FIXED).fit(X, y)
    dummies = pd.get_dummies(X, dtype=float).assign(year=X["year"] - 2000, one=1.0)
    products = [
        dummies[a] * dummies[b]
        for first, second in PAIRS
        for a in dummies.filter(like=first)
        for b in dummies.filter(like=second)
    ]
    design = np.column_stack([dummies, *products])
    assert len(fit.coef_) + 1 == np.linalg.matrix_rank(design)
    assert_allclose(fit.predict(X), design @ np.linalg.lstsq(design, y)[0], atol=1e-6)


def test_the_posterior_finds_an_interaction_with_a_raw_year():
    X, y = simulate()
    idata = eg.sample(eg.build_model(X, y, interactions=PAIRS), **RUN)
    needed = eg.summary(idata, by="group")["p_nonzero"]
    assert needed["site:year"] > 0.99 and needed["year:dose"] < 0.5
    assert ("site:year",) in eg.credible_sets(idata)["groups"].tolist()
    mean = eg.predict(eg.without_data(idata), X).predictions["mean"].mean(["chain", "draw"])
    assert np.std(y - mean.to_numpy()) < 0.55


def test_an_absent_level_and_a_constant_column_add_nothing():
    X = simulate()[0].assign(dose=[0.3, 0.1 + 0.2] * 100)
    schema = schema_of(X, interactions=PAIRS)
    design = pd.DataFrame(schema.encode(X.assign(site="s")), columns=schema.feature_names)
    assert_array_equal(design.filter(like=":"), np.zeros((200, 7)))
    assert schema.terms[-2].means[1] == (None,)
    with pytest.raises(ValueError, match="unseen level 't'"):
        features = schema.features_of(schema.terms[-1])
        schema.design_of(schema.read_inputs(X.assign(site="t"), features), features)


def test_a_sparse_table_stays_sparse():
    X = sparse.random_array((50, 4), density=0.3, rng=0)
    designs = [schema_of(Z, interactions=(0, 2)).encode(Z) for Z in (X, X.toarray())]
    assert_allclose(designs[0].toarray(), designs[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interactions": ["arm", "year"]}, "'arm', which is not a pair"),
        ({"interactions": [("arm", "year", "dose")]}, "not a pair"),
        ({"interactions": [("arm", "age")]}, "interactions refers to 'age'"),
        ({"interactions": [("year", "year")]}, "with itself"),
        ({"interactions": [("arm", "year"), "year:arm"]}, "twice"),
        ({"interactions": {"arm": "year"}}, "list of pairs"),
        ({"interactions": "site:year", "random": "site"}, "'site' of X labels rows"),
        ({"unpenalized": ["arm:year"]}, "not in interactions"),
        ({"interactions": "arm:year", "unpenalized": ["arm", "arm:year"]}, "'year' of X has an"),
    ],
)
def test_refusals(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        schema_of(simulate()[0], **options)
