"""Unpenalized columns that split the classes into two sets, and so have infinite effects."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import linprog, minimize
from statsmodels.miscmodels.ordinal_model import OrderedModel

import pymc_epgig as eg
from pymc_epgig.data import prepare
from pymc_epgig.data.unpenalized import separation


def has_no_maximum(X, y):
    """Ask a linear program whether some rows can move into their classes while none moves out."""
    count = y.max()
    sides = [
        side * np.append(x, -np.eye(count)[cutpoint])
        for x, k in zip(X, y, strict=True)
        for cutpoint, side in [(k - 1, 1), (k, -1)]
        if 0 <= cutpoint < count
    ]
    best = linprog(-np.sum(sides, axis=0), -np.array(sides), np.zeros(len(sides)), bounds=(-1, 1))
    return best.fun < -1e-6


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_ordered_classes_are_separated_when_a_linear_program_says_so(store):
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(24):
        X = np.column_stack([np.arange(16) % 2, rng.integers(3, size=16)]).astype(float)
        latent = X @ rng.normal(0, 4, 2) + rng.logistic(size=16)
        y = np.digitize(latent, np.quantile(latent, [0.25, 0.5, 0.75]))
        problem = prepare(store(X), y, family="ordinal", unpenalized=[0, 1])
        outcomes.append(has_no_maximum(X, y))
        assert bool(len(separation(problem).penalty)) == outcomes[-1]
    assert 3 < sum(outcomes) < 21


@pytest.fixture
def split():
    """An arm in which the grades are 0 and 1, and one in which they are 2 and 3."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"arm": np.arange(200) % 2, "age": rng.standard_normal(100).repeat(2)})
    return X, 2 * X["arm"] + (X["age"] + rng.logistic(size=200) > 0)


def test_only_the_splitting_column_gets_the_weak_prior(split):
    X, y = split
    with pytest.warns(UserWarning, match="separated by the unpenalized 'arm', so"):
        fit = eg.EPGIGClassifier(family="ordinal", unpenalized=["arm", "age"]).fit(X, y)
    # Each arm lies half of the effect from the mean, with a prior sd of 2.5.
    peer = OrderedModel(y.to_numpy(), X.to_numpy(), distr="logit")
    best = minimize(lambda b: (b[0] / 2 / 2.5) ** 2 - peer.loglike(b), np.zeros(5))
    np.testing.assert_allclose(fit.coef_[0], best.x[:2], rtol=1e-3)
    with pytest.warns(UserWarning, match="separated by the unpenalized 'arm', so"):
        eg.build_model(X, y, family="ordinal", unpenalized=["arm", "age"])


def test_a_measurement_may_split_unordered_classes_into_two_sets(split):
    X, y = split
    X["dose"] = (2 * X.pop("arm") - 1) * np.random.default_rng(1).uniform(0.2, 2, 200)
    with pytest.warns(UserWarning, match="separated by the unpenalized .*'dose'"):
        fit = eg.EPGIGClassifier(unpenalized=["dose"]).fit(X, y)
    assert 1 < np.abs(fit.coef_[:, 1]).max() < 10
    y[:2] = y[1], y[0]
    assert not separation(prepare(X, y, family="multinomial", unpenalized=["dose"])).names
