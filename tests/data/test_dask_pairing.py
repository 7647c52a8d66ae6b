"""The rows of a Dask table are paired with their own y, weights and offset, or there is no fit."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold

import pymc_epgig as eg

N, rng = 120, np.random.default_rng(0)
FRAME = pd.DataFrame(rng.standard_normal((N, 3)), columns=["a", "b", "known"]).assign(
    y=lambda t: 2 * t["a"] + t["known"] + rng.standard_normal(N),
    weight=rng.integers(1, 4, N),
    key=np.arange(N) % 12,
)
UNSORTED = FRAME.sample(frac=1, random_state=0)
LOOKUP = pd.DataFrame({"key": range(12), "c": 1.0})
COLUMNS = ["a", "b"]
MOVES = {
    "unsorted index": lambda t: dd.from_pandas(UNSORTED, 3),
    "shuffle": lambda t: t.shuffle("key"),
    "merge": lambda t: t.merge(dd.from_pandas(LOOKUP, 3), on="key", broadcast=False),
    "merge with pandas": lambda t: t.merge(LOOKUP, on="key"),
    "set_index": lambda t: t.set_index("key"),
    "sort": lambda t: t.sort_values("b"),
    "sample": lambda t: t.sample(frac=1, random_state=0),
    "persisted shuffle": lambda t: t.shuffle("key").persist(),
}
REFUSAL = "may not be in the order of those of X"


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def source():
    return dd.from_pandas(FRAME, 3)


def fit(X, y, weights=None, offset=None):
    return eg.EPGIGRegressor(strength=0.01, concavity=0).fit(X, y, weights, offset=offset)


def parts(table):
    return table[COLUMNS], table["y"], table["weight"], table["known"]


@pytest.mark.parametrize("move", MOVES)
def test_columns_of_one_frame_stay_paired(source, move):
    X, y, weights, offset = parts(MOVES[move](source))
    lazy, eager = fit(X, y, weights, offset), fit(*parts(FRAME))
    assert_allclose(lazy.coef_, eager.coef_, rtol=1e-6)
    expected = eager.score(*parts(FRAME)[:3], offset=FRAME["known"])
    assert lazy.score(X, y, weights, offset=offset) == pytest.approx(expected)


@pytest.mark.parametrize("move", MOVES)
def test_vectors_from_elsewhere_are_refused(source, move):
    table, values = MOVES[move](source), FRAME["y"].to_numpy()
    X, fitted = table[COLUMNS], fit(FRAME[COLUMNS], values)
    for other in values, FRAME["y"], da.from_array(values, 40), source["y"]:
        with pytest.raises(ValueError, match=f"rows of y {REFUSAL}"):
            fit(X, other)
    with pytest.raises(ValueError, match=f"rows of sample_weight {REFUSAL}"):
        fitted.score(X, table["y"], np.ones(N))
    with pytest.raises(ValueError, match=f"{REFUSAL}|could not be matched"):
        fitted.predict(X, offset=values)
    with pytest.raises(ValueError, match="groups name rows by position"):
        eg.EPGIGRegressor(cv=GroupKFold(3)).fit(X, table["y"], groups=FRAME["key"])


def test_a_moved_y_is_refused_beside_rows_in_order(source):
    with pytest.raises(ValueError, match=REFUSAL):
        fit(source[COLUMNS], MOVES["shuffle"](source)["y"])


def test_arrays_that_each_repeat_a_shuffle_are_refused(source):
    table = MOVES["merge"](source)
    for X in table[COLUMNS], table[COLUMNS].to_dask_array():
        with pytest.raises(ValueError, match=REFUSAL):
            fit(X, table["y"].to_dask_array())


@pytest.mark.parametrize("move", ["unsorted index", "sample"])
def test_an_array_made_from_a_moved_frame_takes_only_its_own_y(source, move):
    table = MOVES[move](source)
    X = table[COLUMNS].to_dask_array(lengths=True)
    with pytest.raises(ValueError, match=REFUSAL):
        fit(X, UNSORTED["y"].to_numpy())
    own = fit(X, table["y"].to_dask_array(lengths=True))
    assert_allclose(own.coef_, fit(FRAME[COLUMNS], FRAME["y"]).coef_, rtol=1e-6)


def test_pandas_objects_with_one_index_are_sorted_alike():
    lazy = fit(dd.from_pandas(UNSORTED[COLUMNS], 3), dd.from_pandas(UNSORTED["y"], 3))
    assert_allclose(lazy.coef_, fit(FRAME[COLUMNS], FRAME["y"]).coef_, rtol=1e-6)


def test_no_message_advises_pairing_by_position(source):
    for y in FRAME["y"][::-1], source["y"].repartition(npartitions=2):
        with pytest.raises(ValueError, match="Dask data frame") as caught:
            fit(source[COLUMNS], y)
        assert "to_numpy" not in str(caught.value) and "array" not in str(caught.value)


def test_predictions_need_an_order_that_lasts(source):
    fitted, table = fit(FRAME[COLUMNS], FRAME["y"]), MOVES["merge"](source)
    with pytest.raises(ValueError, match=r"table\.persist\(\)"):
        fitted.predict(table)
    table = table.persist()
    rows = table.compute()
    assert_allclose(
        fitted.predict(table, offset=table["known"]).compute(),
        fitted.predict(rows) + rows["known"],
    )


@pytest.mark.parametrize("columns", [["a", "site"], COLUMNS])
def test_a_frame_is_fitted_after_categorize(columns):
    frame = FRAME.assign(site=np.array(["east", "north", "west"])[FRAME["key"] % 3])
    table, expected = dd.from_pandas(frame, 3).categorize(), fit(frame[columns], frame["y"])
    for X in table[columns], table.drop(columns=frame.columns.difference(columns).tolist()):
        for y in table["y"], frame["y"]:
            assert_allclose(fit(X, y).predict(frame), expected.predict(frame), atol=1e-5)
