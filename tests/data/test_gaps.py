import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.impute import SimpleImputer

from pymc_epgig.data import Schema, prepare

KINDS = [np.asarray, np.asfortranarray, sparse.csr_array, sparse.csc_array, pd.DataFrame]


def dense(X):
    return X.toarray() if sparse.issparse(X) else np.asarray(X)


def fill(X, y=None, **options):
    y = np.arange(X.shape[0], dtype=float) if y is None else y
    return prepare(X, y, family="gaussian", missing="fill", **options)


@pytest.fixture
def X():
    rng = np.random.default_rng(0)
    X = rng.normal(3, 1, (40, 4)) * (rng.uniform(size=(40, 4)) < 0.7)
    X[::5, 0] = X[3::7, 2] = np.nan
    return X


@pytest.mark.parametrize("kind", KINDS)
def test_with_no_links_the_design_is_that_of_scikit_learns_imputer(X, kind):
    # These rows are too few for a regression.
    X = X[:9]
    given, new = kind(X.copy()), np.array([[np.nan] * 4, [1, np.nan, 0, 2]])
    problem, imputer = fill(given), SimpleImputer(add_indicator=True).fit(X)
    schema, order = Schema.from_json(problem.schema.to_json()), [0, 4, 1, 2, 5, 3]
    assert schema == problem.schema
    assert problem.is_sparse == sparse.issparse(given)
    assert problem.groups.tolist() == [0, 0, 1, 2, 2, 3]
    assert schema.feature_names[1].endswith("0[missing]")
    np.testing.assert_allclose(dense(problem.raw), imputer.transform(X)[:, order])
    np.testing.assert_allclose(dense(schema.encode(kind(new))), imputer.transform(new)[:, order])
    np.testing.assert_array_equal(dense(given), X)


@pytest.mark.parametrize("kind", KINDS)
def test_no_held_out_row_affects_a_fill(X, kind):
    weights, other = np.tile([0.0, 1, 2, 1], 10), X.copy()
    other[weights == 0] = 100 * X[weights == 0] + 7
    fold, changed = (fill(kind(Z)).reweighted(weights) for Z in (X, other))
    np.testing.assert_array_equal(dense(fold.X)[weights > 0], dense(changed.X)[weights > 0])
    alone = fill(X.repeat(weights.astype(int), axis=0)).schema
    np.testing.assert_allclose(dense(fold.raw), alone.encode(X))


def test_a_gap_in_a_row_of_no_weight_is_still_marked_as_filled(X):
    weights = 1.0 * ~np.isnan(X[:, 0])
    problem = fill(X, sample_weight=weights)
    assert problem.schema.gaps == (2,)
    assert np.isfinite(problem.raw).all()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_missing_category_is_a_level(frame):
    X = frame(
        {
            "a": ["u", None, "v", " ", "w", "u"],
            "b": ["p", "q", "r", "p", "q", "r"],
            "c": [True, None, False, True, True, False],
        }
    )
    schema = Schema.from_json(fill(X).schema.to_json())
    assert schema.feature_names == (
        *("a[u]", "a[v]", "a[w]", "a[missing]", "b[p]", "b[q]", "b[r]", "c", "c[missing]"),
    )
    for gap in (None, np.nan):
        new = frame({name: [gap] for name in "abc"})
        np.testing.assert_allclose(schema.encode(new), [[0, 0, 0, 1, 0, 0, 0, 0.6, 1]])
        np.testing.assert_allclose(
            schema.design_of(schema.read_inputs(new[["c"]], np.array([8, 7])), np.array([8, 7])),
            [[1, 0.6]],
        )
    with pytest.raises(ValueError, match="unseen level 'z'"):
        schema.encode(frame({"a": ["z"], "b": ["p"], "c": [True]}))


def test_empty_and_constant_columns_stay_constant():
    X = pd.DataFrame({"empty": [None] * 7, "tick": [0.1, np.nan] * 3 + [0.1], "x": range(7)})
    problem = fill(X.assign(level=pd.Categorical([None] * 7, ["a"])))
    assert [problem.schema.feature_names[j] for j in problem.kept] == ["tick[missing]", "x"]


def test_the_mean_of_a_few_values_is_rounded():
    assert fill(np.array([[10.3, 13.1] + [np.nan] * 6]).T).schema.fills == (12.0,)


def test_refusals(X):
    y = np.arange(40.0)
    for bad in (X, pd.DataFrame({"a": ["u", None] * 20})):
        with pytest.raises(ValueError, match='missing="fill"'):
            prepare(bad, y, family="gaussian")
    with pytest.raises(ValueError, match=r"y has a missing value .* fill it in\.$"):
        fill(X, X[:, 0])
    with pytest.raises(ValueError, match="missing must be"):
        prepare(X, y, family="gaussian", missing="drop")
    schema, X[9, 0] = fill(X).schema, np.inf
    for read in (fill, schema.encode):
        with pytest.raises(ValueError, match="Column 0 of X has an infinite value in row 9"):
            read(X)


def test_a_schema_saved_without_fills_opens_and_refuses_gaps():
    schema = Schema.from_json(json.dumps({"n_columns": 1}))
    with pytest.raises(ValueError, match='missing="fill"'):
        schema.encode([[np.nan]])
    filling = Schema.from_json(json.dumps({"n_columns": 1, "fills": [2.0], "gaps": []}))
    assert filling.encode([[np.nan]]) == 2
