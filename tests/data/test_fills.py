"""Fills from the other columns, against the dense formulas of the normal distribution."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse

import pymc_epgig as eg
from pymc_epgig.data import Schema
from pymc_epgig.data.terms import Inputs, missing, network, parents
from tests.data.test_gaps import KINDS, dense, fill

RUN = {"draws": 200, "chains": 2, "thin": 1, "cores": 1, "random_seed": 0, "progressbar": False}


def chain(n, p, share=0.25, seed=0):
    """Return columns whose neighbours are correlated at 0.8, whole and with gaps."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = 0.8 * X[:, j - 1] + 0.6 * X[:, j]
    return X, np.where(rng.random(X.shape) < share, np.nan, X)


def fills_of(X, new=None, **options):
    return dense(fill(X, **options).schema.read_inputs(X if new is None else new).filled.numbers)


def conditional(mean, covariance, row):
    lost = np.isnan(row)
    slopes = np.linalg.solve(covariance[~lost][:, ~lost], covariance[~lost][:, lost]).T
    left = covariance[lost][:, lost] - slopes @ covariance[~lost][:, lost]
    return mean[lost] + slopes @ (row - mean)[~lost], left


@pytest.mark.parametrize("largest", [32, 2])
def test_gaps_have_the_conditional_normal_distribution(largest, monkeypatch):
    monkeypatch.setattr(network, "LARGEST_BLOCK", largest)
    rng = np.random.default_rng(0)
    slopes, intercepts = np.tril(rng.normal(0, 0.5, (6, 6)), -1), rng.standard_normal(6)
    sds, inverse = rng.uniform(0.5, 1, 6), np.linalg.inv(np.eye(6) - slopes)
    Z = np.where(rng.random((5, 6)) < [[0], [0.3], [0.5], [0.7], [1]], np.nan, 1.5)
    gaps = network.Conditional(network.Network(sparse.csr_array(slopes), intercepts, sds), Z)
    parts = [conditional(inverse @ intercepts, inverse * sds**2 @ inverse.T, row) for row in Z[1:]]
    covariance = linalg.block_diag(*(left for _, left in parts))
    assert_allclose(gaps.mean(), np.concatenate([mean for mean, _ in parts]))
    assert np.allclose(gaps.covariance.toarray(), covariance) == (largest == 32)
    draws = np.array([gaps.deviations(rng) for _ in range(1000)])
    white = np.linalg.solve(np.linalg.cholesky(covariance), draws.T)
    assert np.abs(white @ white.T / 1000 - np.eye(len(white))).max() < 4 * np.sqrt(2 / 1000)


def test_with_every_link_the_estimate_is_that_of_the_textbook_em(monkeypatch):
    monkeypatch.setattr(network, "TOLERANCE", 1e-6)
    X, weights = chain(60, 3)[1], np.tile([1e6, 2e6], 30)
    mean, covariance, shares = np.zeros(3), np.eye(3), weights / weights.sum()
    for _ in range(30):
        whole, left = X.copy(), np.zeros((3, 3))
        for row, share in zip(whole, shares, strict=True):
            lost = np.isnan(row)
            row[lost], own = conditional(mean, covariance, row)
            left[np.ix_(lost, lost)] += share * own
        mean, covariance = shares @ whole, np.cov(whole.T, aweights=shares, bias=True) + left
    fitted = network.Network.fit(X, weights, sparse.csr_array(np.tri(3, k=-1, dtype=bool)))
    inverse = np.linalg.inv(np.eye(3) - fitted.slopes.toarray())
    assert_allclose(inverse @ fitted.intercepts, mean, atol=1e-4)
    assert_allclose(inverse * fitted.sds**2 @ inverse.T, covariance, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_one_column_with_gaps_gets_its_least_squares_fit(kind):
    X = chain(300, 3)[0] * [1, 100, 0.01] + [5, 2000, 0]
    lost = X[:, 0] + np.random.default_rng(1).standard_normal(300) > 5.7
    X[lost, 1] = np.nan
    others = np.column_stack([np.ones(300), X[:, [0, 2]]])
    expected = others[lost] @ np.linalg.lstsq(others[~lost], X[~lost, 1])[0]
    given = kind(X.copy())
    assert_allclose(fills_of(given)[lost, 1], expected, atol=1.0)
    assert_array_equal(dense(given), X)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.permutations(range(6)), st.permutations("uvw"), st.sampled_from([-3.0, 1e-8, 1e8]))
def test_fills_owe_nothing_to_units_or_orders(order, levels, unit):
    X = pd.DataFrame(chain(120, 5, [0, 0, 0.2, 0.2, 0.4])[1], columns=list("abcde"))
    X["site"] = pd.Categorical(np.resize(list("uvw"), 120))
    X["d"] += 2 * (X["site"] == "v")
    new = X.assign(a=np.nan)
    numbers = [name for name in X.columns[order] if name != "site"]

    def changed(frame):
        moved = {name: unit * (frame[name] + 7) for name in numbers}
        site = frame["site"].cat.reorder_categories(levels)
        return frame.assign(**moved, site=site).iloc[::-1, order]

    expected = pd.DataFrame(fills_of(X, new), columns=list("abcde"))[numbers]
    assert_allclose(fills_of(changed(X), changed(new))[::-1] / unit - 7, expected, atol=1e-5)


def test_a_factor_and_a_number_together_give_their_least_squares_fit():
    X = pd.DataFrame(chain(200, 2, [0, 0.3])[1], columns=["b", "a"]).assign(arm=["u", "v"] * 100)
    X["a"] -= 3 * (X["arm"] == "v")
    others, lost = np.column_stack([np.ones(200), X["b"], X["arm"] == "v"]), X["a"].isna()
    expected = others[lost] @ np.linalg.lstsq(others[~lost], X["a"][~lost])[0]
    assert_allclose(fills_of(X)[lost, 1], expected, atol=0.01)


def test_levels_predict_a_gap_unless_they_are_rare_or_label_the_rows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"site": ["u", "v"] * 49 + ["w", "w"], "id": np.arange(100) // 5})
    X["x"] = 4.0 * (X["site"] == "v") + 0.1 * X["id"] + 0.1 * rng.standard_normal(100)
    X["mark"] = 1.0 * (X.index == 98)
    X.loc[98, "x"], X.loc[[0, 1, 99], "x"] = 9.0, np.nan
    schema = Schema.from_json(fill(X, random="id").schema.to_json())
    new = X.iloc[[0, 1, 98, 2]].assign(x=np.nan, site=["u", "v", "w", None])
    x = schema.encode(new)[:, schema.feature_names.index("x")]
    assert_allclose(x, [1, 5, 3, 3], atol=0.2)


def test_common_indicators_do_not_single_out_the_row_that_has_none():
    X = np.column_stack([np.eye(2)[np.arange(100) % 2], chain(100, 1)[0] / 10])
    X[:, 2] += 2 * X[:, 0]
    X[0] = 0, 0, 7.0
    assert abs(fills_of(X, np.array([[0, 0, np.nan]]))[0, 2] - 7) > 4


def test_a_wide_table_with_gaps_everywhere_is_filled_by_a_small_term(monkeypatch):
    whole, X = chain(150, 400)
    lost, errors = np.isnan(X[100:]), []
    for run in 400, 100:
        monkeypatch.setattr(parents, "LONGEST_RUN", run)
        schema = fill(X[:100]).schema
        inputs = schema.read_inputs(X[100:])
        errors.append(np.mean((inputs.filled.numbers - whole[100:])[lost] ** 2))
    # The true distribution leaves 0.29, and the mean 1.
    assert max(errors) < 0.36
    drawn = inputs.imputed(np.random.default_rng(0)).filled.numbers - inputs.filled.numbers
    assert np.mean(drawn[lost] ** 2) == pytest.approx(errors[1], rel=0.15)
    assert len(json.dumps(schema.terms[-1].to_dict())) < 150 * 400


def test_of_a_large_sparse_table_only_the_fullest_columns_are_linked(monkeypatch):
    monkeypatch.setattr(missing, "MOST_DENSE_CELLS", 0)
    X = chain(200, 4)[1]
    X[30:, :2] = 0
    term = fill(sparse.csr_array(X)).schema.terms[-1]
    assert [number for number, _, _ in term.nodes] == [2, 3]


def test_copies_and_columns_never_known_together_are_filled():
    whole, X = chain(200, 2)
    X = np.column_stack([X, whole[:, 0], whole[:, 0], whole[:, 1], whole[:, 1]])
    X[::4, 2] = X[1::4, 3] = X[:100, 4] = X[100:, 5] = np.nan
    assert_allclose(fills_of(X), whole[:, [0, 1, 0, 0, 1, 1]], atol=0.05)


def test_a_held_out_row_does_not_reach_a_regression():
    X, train = chain(200, 5)[1], np.arange(200) < 150
    changed = np.where(train[:, None], X, 3 * chain(200, 5, seed=1)[1][:, ::-1])
    alone = fill(X[train]).schema
    assert alone.terms[-1].links
    for rows in X, changed:
        assert_allclose(fill(rows).reweighted(1.0 * train).raw, alone.encode(rows), atol=1e-5)


def test_a_fit_of_an_earlier_release_keeps_its_means_in_folds_too():
    X, train = chain(100, 2, [0, 0.3])[1], np.arange(100) < 70
    old = Schema.from_json(json.dumps({"n_columns": 2, "fills": [0.0, 9.0], "gaps": [1]}))
    lost = np.isnan(X[:, 1])
    assert old.read_inputs(X).doubt is None and set(old.encode(X)[lost, 1]) == {9}
    assert_allclose(old.relearn(old.encode(X), 1.0 * train)[1][lost, 1], np.nanmean(X[train, 1]))


def test_a_curve_takes_its_expected_value_at_a_gap():
    whole, X = chain(2000, 2, [0, 0.3])
    problem, lost = fill(X, smooth=[1]), np.isnan(X[:, 1])
    design = np.column_stack([np.ones(2000), problem.raw[:, 1], problem.raw[:, 3:]])
    square = np.linalg.lstsq(design[~lost], whole[~lost, 1] ** 2)[0]
    assert np.abs(design[lost] @ square - (0.64 * X[lost, 0] ** 2 + 0.36)).mean() < 0.08


def test_a_column_that_is_set_after_filling_moves_no_other():
    X = chain(100, 2, [0, 0.3])[1]
    problem = fill(X, smooth=[1])
    inputs = problem.schema.fill(Inputs.of(problem.schema.decode(problem.raw)))
    assert_allclose(problem.schema.design(inputs), problem.raw)

    def design(j):
        tables = {name: getattr(inputs, name) for name in ("given", "filled")}
        for name, table in tables.items():
            tables[name] = replace(table, numbers=np.where(np.arange(2) == j, 1.0, table.numbers))
        return problem.schema.design(inputs._replace(**tables))

    assert_allclose(design(0)[:, 1:], problem.raw[:, 1:])
    assert not np.ptp(design(1)[:, 1:], axis=0).any()


@pytest.fixture(scope="module")
def fitted():
    whole, X = chain(400, 3, [0, 0.3, 0])
    y = 2 * whole[:, 1] + 0.5 * np.random.default_rng(1).standard_normal(400)
    X = pd.DataFrame(X, columns=list("bac"))
    return X, eg.sample(eg.build_model(X, y, missing="fill"), **RUN)


def spreads(predictions):
    return predictions["predictions"]["linear"].std(["chain", "draw"]).to_numpy()


def test_a_neighbour_does_not_take_over_the_effect(fitted):
    assert eg.summary(fitted[1]).loc["a", "mean"] == pytest.approx(2, abs=0.15)
    assert eg.credible_sets(fitted[1])["groups"].tolist() == [("a",)]


def test_the_less_a_row_shows_the_wider_its_prediction(fitted):
    new = pd.DataFrame({"b": [1, 1, 1, None], "a": [1, None, None, None], "c": [1, 1, None, None]})
    predictions = eg.predict(eg.without_data(fitted[1]), new, random_seed=0)
    # Twice the sd of a: given itself, both neighbours, one of them, and nothing.
    assert_allclose(spreads(predictions), [0, 0.94, 1.2, 2], atol=0.07, rtol=0.15)
    schema, posterior = fill(fitted[0]).schema, fitted[1]["posterior"]
    mean = posterior.to_dataset().mean(["chain", "draw"])
    expected = schema.encode(new) @ mean["coef"].to_numpy() + mean["intercept"].item()
    assert_allclose(
        predictions["predictions"]["linear"].mean(["chain", "draw"]), expected, atol=0.02
    )


def test_a_submodel_fills_from_whichever_other_columns_it_is_given(fitted):
    options = {"cv": 2, "draws": 40, "n_jobs": 1, "random_seed": 0, "progressbar": False}
    selection = eg.select(fitted[1], **options).resize(1)
    assert selection.columns == ["a"]
    new = pd.DataFrame({"c": [1.0], "a": [np.nan], "b": [1.0]})
    for columns, sd in ("cab", 0.94), ("ab", 1.2), ("a", 2):
        predictions = eg.predict(selection.submodel, new[list(columns)], random_seed=0)
        assert spreads(predictions) == pytest.approx(sd, rel=0.2)
    eg.predict(selection.submodel, new.assign(a=1.0, b="not read"))


def test_sparse_rows_carry_the_same_doubt_through_curves_and_interactions():
    whole, X = chain(150, 3)
    y = whole[:, 0] * whole[:, 1] + np.cos(whole[:, 2]) + np.resize([-0.3, 0.3], 150)
    idata = eg.sample(eg.build_model(X, y, missing="fill", smooth=[2], interactions=(0, 1)), **RUN)
    new = np.array([[2, 0, 0], [2, np.nan, 0], [0, 0, np.nan]])
    full, packed = (
        eg.predict(idata, kind(new), random_seed=0) for kind in (np.array, sparse.csr_array)
    )
    assert_allclose(packed["predictions"]["linear"], full["predictions"]["linear"], atol=1e-9)
    assert spreads(full)[1] > 2 * spreads(full)[0]
