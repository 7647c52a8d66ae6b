"""A gap in a categorical column is a level, and its row's other columns say which it may hide."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pymc_epgig as eg
from pymc_epgig.data import prepare


def confounded(n, count, seed=0):
    """A treatment of effect 1, and a confounder with `count` levels and 30% gaps."""
    rng = np.random.default_rng(seed)
    level = rng.integers(count, size=n)
    treated = rng.random(n) < np.linspace(0.2, 0.8, count)[level]
    y = treated + np.linspace(0, 2, count)[level] + rng.standard_normal(n)
    site = np.where(rng.random(n) < 0.3, None, np.array(list("abcd"))[level])
    return pd.DataFrame({"treated": 1.0 * treated, "site": site, "noise": rng.random(n)}), y


@pytest.mark.parametrize("count", [2, 4])
def test_least_squares_on_the_design_finds_the_treatments_effect(count):
    X, y = confounded(20_000, count)
    design = prepare(X, y, family="gaussian", missing="fill", unpenalized=["site"]).raw
    design = np.column_stack([design, np.ones(len(y))])
    coef, squares = np.linalg.lstsq(design, y)[:2]
    error = np.sqrt(squares[0] / len(y) * np.linalg.inv(design.T @ design)[0, 0])
    assert abs(coef[0] - 1) < 3 * error


def test_the_fills_are_the_levels_shares_among_like_rows():
    X, y = confounded(20_000, 4)
    problem = prepare(X, y, family="gaussian", missing="fill")
    design = pd.DataFrame(problem.raw, columns=problem.schema.feature_names).filter(like="site")
    assert_allclose(design.sum(axis=1), 1)
    treated, gaps = X["treated"] == 1, X["site"].isna()
    shares = [
        X["site"][rows].value_counts(normalize=True).sort_index() for rows in (treated, ~gaps)
    ]
    assert_allclose(design[treated & gaps].mean(), [*(shares[0] - shares[1]), 1], atol=0.01)


def test_a_fold_owes_nothing_to_its_held_out_rows():
    X, y = confounded(400, 3)
    weights = (np.arange(400) < 300).astype(float)
    fold = prepare(X, y, family="gaussian", missing="fill").reweighted(weights)
    alone = prepare(X[:300], y[:300], family="gaussian", missing="fill")
    assert_allclose(fold.raw, alone.schema.encode(X), atol=1e-5)


def test_the_names_of_the_levels_do_not_matter_and_a_pickle_keeps_the_fills():
    X, y = confounded(400, 3)
    renamed = X.replace({"site": {"a": "z"}})[["site", "noise", "treated"]]
    options = {"missing": "fill", "strength": 0.01, "concavity": 0.0}
    fit = pickle.loads(pickle.dumps(eg.EPGIGRegressor(**options).fit(X, y)))
    other = eg.EPGIGRegressor(**options).fit(renamed, y)
    assert_allclose(fit.predict(X), other.predict(renamed), atol=1e-4)
