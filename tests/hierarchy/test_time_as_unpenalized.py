"""Time is unpenalized, and the outcome decides which rows reach the late times."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse.csgraph import connected_components

import pymc_epgig as eg
from pymc_epgig.data import prepare
from pymc_epgig.data.survival import risk_strata
from pymc_epgig.data.unpenalized import separation
from pymc_epgig.families import Response
from pymc_epgig.model.confounding import Confounding


def visits(seed=0, subjects=1000):
    """Up to six visits of each subject. Those with high outcomes drop out early."""
    rng = np.random.default_rng(seed)
    findings = rng.standard_normal((subjects, 6))
    level = findings.sum(axis=1) / 2 + rng.standard_normal(subjects)
    leaves = rng.logistic(size=(subjects, 6)) < level[:, None] - 2
    subject, year = np.nonzero(leaves.cumsum(axis=1) - leaves == 0)
    X = pd.DataFrame(findings[subject], columns=list("abcdef")).assign(year=year, id=subject)
    return X, level[subject] + rng.standard_normal(len(X))


def periods():
    """Survival times, split at time 1."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((200, 4)), columns=list("abcd")).assign(id=range(200))
    times = rng.exponential(np.exp(X["a"] + X["b"]))
    late = times > 1
    y = np.column_stack([np.zeros(200), times.clip(max=1), ~late])
    y = np.vstack([y, np.column_stack([np.ones(200), times, late])[late]])
    return pd.concat([X.assign(late=0), X[late].assign(late=1)], ignore_index=True), y


def directions(X, y, family="gaussian", **options):
    found = Confounding.find(problem := prepare(X, y, family=family, **options))
    return pd.DataFrame(found.directions, problem.schema.feature_names)


@pytest.mark.parametrize("random", ["id", {"id": ["year"]}, ["site", "id"]])
@pytest.mark.parametrize("dtype", [float, "category"])
def test_what_predicts_dropout_does_not_predict_time(random, dtype):
    X, y = visits()
    X = X.astype({"year": dtype})
    assert not directions(X.drop(columns="id"), y, unpenalized=["year"]).empty
    if "site" in random:
        X["site"] = X["id"] % 5
    assert directions(X, y, unpenalized=["year"], random=random).empty


def test_confounders_are_still_found_beside_dropout():
    (X, y), rng = visits(), np.random.default_rng(1)
    X["varying"] = rng.standard_normal(len(X))
    X["dose"] = X["a"] + X["varying"] + rng.standard_normal(len(X))
    found = directions(X, y, unpenalized=["year", "dose"], random="id")[0].drop(["year", "dose"])
    assert found["a"] == pytest.approx(found["varying"], rel=0.15)
    assert found.drop(["a", "varying"]).abs().max() < 0.15 * abs(found["a"])


@pytest.mark.parametrize("seed", range(5))
def test_risk_strata_are_the_sets_of_rows_that_overlaps_connect(seed):
    rng = np.random.default_rng(seed)
    starts, strata = rng.integers(-5, 15, 30), rng.integers(2, size=30)
    stops = starts + rng.integers(1, 4, 30)
    codes = risk_strata(Response.of(stops, events=1).timed(starts=starts, strata=strata))
    overlap = (starts < stops[:, None]) & (starts[:, None] < stops) & (strata == strata[:, None])
    expected = connected_components(overlap)[1]
    assert_array_equal(codes == codes[:, None], expected == expected[:, None])


def test_an_indicator_of_a_period_gets_the_weak_prior_and_no_warning():
    X, y = periods()
    pair = "a", "late"
    options = {"subject": "id", "interactions": [pair], "unpenalized": [*pair, pair]}
    found = separation(prepare(X, y, family="cox", **options))
    assert (len(found.penalty), found.names) == (1, ())
    found.warn()
    X["first"] = y[:, 1] < np.sort(y[:, 1])[3]
    with pytest.warns(UserWarning, match="separated by the unpenalized 'first', so"):
        separation(prepare(X, y, family="cox", unpenalized=["late", "first"])).warn()


def test_a_period_is_not_predicted_and_predicts_nothing():
    X, y = periods()
    assert directions(X, y, "cox", unpenalized=["late"], subject="id").empty
    assert directions(X, y, "cox", unpenalized=["a"], subject="id").empty


def test_a_shrunk_indicator_of_a_period_is_no_discovery():
    model = eg.build_model(*periods(), family="cox", subject="id")
    run = {"draws": 100, "tune": 50, "chains": 1, "thin": 1, "random_seed": 1, "progressbar": False}
    table = eg.summary(eg.sample(model, **run))
    assert table["p_nonzero"][["late", "a"]].tolist() == [0, 1]
