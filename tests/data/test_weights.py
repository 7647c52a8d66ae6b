"""Whole weights are counts. The scale of any others changes no fit."""

import logging

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import pymc_epgig as eg

# Loading PyTensor raises the recursion limit, which Hypothesis forbids within a test.
from pymc_epgig import build_model
from pymc_epgig.data import prepare
from pymc_epgig.data.dask.reduction import Folding
from pymc_epgig.families import Response
from pymc_epgig.model.spec import ModelSpec

N = 60
SHORT = {"draws": 20, "tune": 20, "chains": 1, "random_seed": 0, "progressbar": False}
SEEDS, SCALES = st.integers(0, 2**16), st.floats(-9, 9).map(lambda power: 10**power)
FAMILIES = st.sampled_from(["gaussian", "logistic", "negative_binomial", "cox"])


def simulate(seed, family="gaussian"):
    rng = np.random.default_rng(seed)
    X, weights = rng.standard_normal((N, 4)), rng.gamma(4, size=N) * (np.arange(N) >= 5)
    y = X[:, 0] + rng.standard_normal(N)
    forms = {
        "gaussian": y,
        "logistic": y > 0,
        "negative_binomial": rng.poisson(np.exp(y / 2)),
        "cox": np.column_stack([np.exp(-y), rng.random(N) < 0.8]),
    }
    return X, forms[family], weights


@settings(max_examples=12)
@given(SEEDS, SCALES, FAMILIES, st.sampled_from(["cv", "ebic"]))
def test_scale_changes_no_point_estimate(seed, scale, family, strength):
    X, y, weights = simulate(seed, family)
    kind = {"logistic": eg.EPGIGClassifier, "cox": eg.EPGIGSurvival}.get(family, eg.EPGIGRegressor)
    options = {"strength": strength} | ({} if family == "cox" else {"family": family})
    first, second = (kind(**options).fit(X, y, w) for w in (weights, scale * weights))
    assert_allclose(second.coef_, first.coef_, rtol=1e-4, atol=1e-7)


@settings(max_examples=6)
@given(SEEDS, SCALES, FAMILIES)
def test_scale_changes_no_posterior(seed, scale, family):
    X, y, weights = simulate(seed, family)
    # Chains amplify rounding, so the draws are compared at a scale that rounds nothing.
    exact = 2.0 ** round(np.log2(scale))
    first, second, third = (
        eg.sample(build_model(X, y, family=family, sample_weight=k * weights), **SHORT)
        for k in (1, exact, scale)
    )
    assert_array_equal(second.posterior["coef"], first.posterior["coef"])
    assert_allclose(third.constant_data["sample_weight"], weights / weights[5:].mean())


def test_scale_changes_no_variance_component():
    X, y, weights = simulate(0)
    X[:, 3] = np.arange(N) % 6
    model = eg.EPGIGRegressor(random=[3], strength=0.05, concavity=0)
    sds = [model.fit(X, y + X[:, 3], k * weights).residual_sd_ for k in (1, 1e3, 1e-3)]
    assert_allclose(sds, sds[0], rtol=1e-6)


def test_scale_changes_no_potts_model():
    X, _, weights = simulate(0)
    first, second = (
        eg.potts_path(X.cumsum(axis=1) > 0, cv=3, sample_weight=k * weights) for k in (1, 1024)
    )
    assert_allclose(second.cv_scores, first.cv_scores)


def test_counts_are_kept_and_equal_weights_become_ones():
    X, y, _ = simulate(0)
    counts = np.arange(N) % 7 * 10
    for weights, expected in (counts, counts), (counts * 0.01 / 0.01, counts), (0.1, 1):
        assert_array_equal(
            prepare(X, y, family="gaussian", sample_weight=weights).weights, expected
        )


def test_a_dask_table_has_one_scale():
    X, y, weights = simulate(0)
    # The first partition looks like counts, and the last has another scale.
    weights = np.r_[weights[:20].round(), weights[20:40], 100 * weights[40:]]
    problem = prepare(
        da.from_array(X, 20), y, family="gaussian", sample_weight=weights, folding=Folding(3, 0, {})
    )
    assert problem.weights.sum() == pytest.approx(np.count_nonzero(weights))
    assert problem.y_center == pytest.approx(np.average(y, weights=weights))
    for train, test in problem.reduction.folds:
        assert_allclose(train + test, problem.weights)
    counted = prepare(da.from_array(X, 20), y, family="gaussian", sample_weight=weights.round())
    assert counted.weights.sum() == pytest.approx(weights.round().sum())


def test_one_line_is_logged(caplog):
    X, y, weights = simulate(0)
    caplog.set_level(logging.WARNING, "pymc_epgig.data.input.weights")

    def lines():
        found = [r.message for r in caplog.records if r.name == "pymc_epgig.data.input.weights"]
        caplog.clear()
        return found

    weights /= weights[5:].mean()
    for table in X, da.from_array(X, 20):
        eg.EPGIGRegressor().fit(table, y, 1000 * weights).score(table, y, 1000 * weights)
        [line] = lines()
        assert "from a mean of 1000 to a mean of 1" in line
    eg.EPGIGClassifier().fit(X, y > 0, weights / 8)
    assert len(lines()) == 1
    idata = eg.sample(build_model(X, y, sample_weight=weights / 8), **SHORT | {"draws": 100})
    eg.kfold(idata, cv=3, draws=20, n_jobs=1)
    assert len(lines()) == 1
    for unchanged in weights, weights.round(), None:
        eg.EPGIGRegressor().fit(X, y, unchanged)
    assert not lines()


def test_a_refit_keeps_the_weights_that_a_result_holds():
    """Those of release 0.2 were never rescaled, and those of a fold are a part of the whole."""
    X, y, weights = simulate(0)
    spec = ModelSpec.read(eg.sample(build_model(X, y, sample_weight=weights), **SHORT))
    assert_array_equal(spec.bind((X, Response.of(y, weights))).problem.weights, weights)
