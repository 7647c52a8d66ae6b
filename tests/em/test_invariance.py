"""A tuned fit depends on the data, and not on the order in which they are held."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import pymc_epgig as eg
from benchmarks.simulations import respond
from pymc_epgig.em.estimators import estimator_for

FAMILIES = ["gaussian", "logistic", "poisson", "multinomial", "ordinal", "cox"]
CASES = [*((family, False) for family in FAMILIES), ("gaussian", True), ("logistic", True)]


def make_table(rng, family, coarse):
    X = rng.integers(2, size=(90, 4)) if coarse else rng.standard_normal((90, 4))
    y = respond(rng, family, X - X.mean(axis=0), np.array([1.5, -1.0, 0.3, 0.0]), 3.0)
    frame = pd.DataFrame(X, columns=list("abcd"))
    return frame.assign(arm=rng.choice(list("uvw"), 90), site=rng.integers(12, size=90)), y


@pytest.mark.filterwarnings("ignore:.*overdispersed")
@pytest.mark.parametrize(("family", "random"), CASES)
@settings(max_examples=4, phases=[Phase.generate])
@given(st.integers(0, 2**16), st.booleans(), st.booleans())
def test_shuffling_rows_and_columns_changes_no_tuned_fit(family, random, seed, coarse, weighted):
    rng = np.random.default_rng(seed)
    X, y = make_table(rng, family, coarse)
    X = X if random else X.drop(columns="site")
    weights = rng.uniform(0.5, 2, 90) if weighted else np.ones(90)
    rows, columns = rng.permutation(90), rng.permutation(X.columns)

    def fit(X, y, weights):
        model = estimator_for(family)(random="site" if random else None, tol=1e-6)
        model.family = family
        return model.fit(X, y, weights)

    first, second = fit(X, y, weights), fit(X.iloc[rows][columns], y[rows], weights[rows])
    assert (first.penalty_, first.concavity_) == (second.penalty_, second.concavity_)
    assert second.strength_ == pytest.approx(first.strength_, rel=1e-4)
    assert_allclose(second.surface_.scores[0], first.surface_.scores[0], rtol=1e-3)
    assert_allclose(second._linear(X, None), first._linear(X, None), atol=1e-3)


def test_balanced_classes_get_the_same_folds_under_other_names_and_codings():
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    X = pd.DataFrame(rng.standard_normal((60, 3)) + y[:, None]).assign(arm=rng.integers(3, size=60))
    rows = rng.permutation(60)

    def scores(X, y, names):
        X = X.assign(arm=np.array(names)[X["arm"]])
        return eg.EPGIGClassifier(unpenalized=["arm"], tol=1e-8).fit(X, y).surface_.scores

    assert_allclose(scores(X.iloc[rows], 1 - y[rows], list("cab")), scores(X, y, list("abc")), 1e-5)


@pytest.mark.parametrize("family", ["gaussian", "cox"])
def test_shuffling_rows_changes_no_posterior_density(family):
    rng = np.random.default_rng(0)
    X, y = make_table(rng, family, coarse=False)
    weights, rows = rng.uniform(0.5, 2, 90), rng.permutation(90)
    options = {"family": family, "random": "site", "smooth": ["a"], "unpenalized": ["arm"]}
    first = eg.build_model(X, y, sample_weight=weights, **options)
    second = eg.build_model(X.iloc[rows], y[rows], sample_weight=weights[rows], **options)
    point = {
        name: value + 0.1 * rng.standard_normal(value.shape)
        for name, value in first.initial_point().items()
    }
    densities = [model.compile_logp(mode="FAST_COMPILE")(point) for model in (first, second)]
    assert densities[1] == pytest.approx(densities[0], rel=1e-9)
