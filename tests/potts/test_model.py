from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import chisquare

from pymc_epgig import potts_path


@pytest.fixture
def X(chain):
    return np.column_stack([chain[:, 0] > 0, chain[:, 1], chain[:, 2] + (chain[:, 3] == 1)])


@pytest.fixture
def model(X):
    return potts_path(X, time_ratio=10, n_times=1)[0]


def test_conditionals_and_score(dense, model, X):
    weights = np.arange(400.0)
    oracle, parameters = dense(X, model.levels, weights), (model.couplings(), model.fields)
    expected = np.exp(oracle.log_proba(*parameters))
    assert_allclose(model.conditional_proba(X), expected)
    assert_allclose(model.conditional_proba(X[:1], 1), expected[:1, 2:5])
    assert model.score(X, weights) == pytest.approx(-oracle.evaluate(*parameters)[0])


def test_draws_follow_the_enumerated_distribution(dense, model):
    states = np.array(list(product(*model.levels)))
    D = dense(states, model.levels).D
    exact = softmax(D @ model.fields + np.sum(D @ model.couplings() * D, axis=1) / 2)
    draws = model.sample(20_000, sweeps=30, random_state=0)
    counts = (draws[:, None] == states).all(axis=2).sum(axis=0)
    assert chisquare(counts, 20_000 * exact).pvalue > 0.001
    assert_array_equal(model.sample(5, random_state=1), model.sample(5, random_state=1))


def test_draws_keep_names_and_labels(chain):
    frame = pd.DataFrame({"a/b": np.array(["x", "y", "z"])[chain[:, 0]], "n": chain[:, 1] / 2})
    draws = potts_path(frame, n_times=1)[0].sample(100, random_state=0)
    assert {name: set(draws[name]) for name in draws} == {"a/b": set("xyz"), "n": {0, 0.5, 1}}


def test_the_empty_graph_is_a_model_too(X):
    model = potts_path(X, times=0)[0]
    assert not model.couplings().any()
    assert model.sample(3, random_state=0).shape == (3, 3)
    assert model.conditional_proba(X, 0)[0, 0] == pytest.approx(np.mean(X[:, 0] == 0))


def test_bad_new_rows(model, X):
    with pytest.raises(ValueError, match=r"Column 1 of X has the unseen level 8"):
        model.score([[0, 8, 0]])
    with pytest.raises(ValueError, match="2 columns, but the model has 3"):
        model.score(X[:, :2])
    with pytest.raises(ValueError, match="no variable 'x'"):
        model.conditional_proba(X, "x")
    with pytest.raises(MemoryError):
        model.sample(10**13)


def test_sampling_waits_for_the_lock_of_a_shared_generator(model):
    rng, expected = np.random.default_rng(0), model.sample(5, random_state=0)
    with ThreadPoolExecutor(1) as pool:
        with rng.bit_generator.lock:
            drawn = pool.submit(model.sample, 5, random_state=rng)
            with pytest.raises(TimeoutError):
                drawn.result(0.2)
        assert_array_equal(drawn.result(), expected)


def test_levels_that_differ_only_in_case_are_refused():
    with pytest.raises(ValueError, match="both 'yes' and 'Yes'"):
        potts_path(pd.DataFrame({"a": ["yes", "Yes", "no"], "b": [0, 1, 0]}))


LIKERT = ["disagree", "neutral", "agree"]


@pytest.mark.parametrize(
    ("levels", "convert"),
    [
        (LIKERT, lambda x: pd.DataFrame(x, dtype=pd.CategoricalDtype(["unused", *LIKERT], True))),
        (LIKERT, lambda x: pl.DataFrame(x).cast(pl.Enum(LIKERT))),
        ([3, 2, 1], lambda x: pd.DataFrame(x, dtype=pd.CategoricalDtype([3, 2, 1]))),
        ([-1, 2.5, 10], pd.DataFrame),
        (["-2", "-1", "+1"], pd.DataFrame),
        (["1 never", "2 rarely", "10 always"], pl.DataFrame),
        (["5-9", "5-17", "18-24"], pd.DataFrame),
        (["apple", "Banana", "cherry"], pd.DataFrame),
        ([2, 10, "refused"], pd.DataFrame),
    ],
)
def test_levels_are_in_declared_or_natural_order_whatever_the_rows(chain, levels, convert):
    expected = potts_path(chain[:, :2], time_ratio=5, n_times=1)[0].block(0, 1)
    for rows in (chain, chain[np.argsort(-chain[:, 0])]):
        X = convert({name: [levels[k] for k in rows[:, j]] for j, name in enumerate("ab")})
        model = potts_path(X, time_ratio=5, n_times=1)[0]
        block = model.block("a", "b")
        assert model.levels == [list(block.index), list(block.columns)] == [levels, levels]
        assert_allclose(block, expected, atol=1e-9)
        assert list(model.conditional_proba(X)["b"]) == levels


def test_blocks_and_probabilities_carry_labels(chain):
    answer = np.array(LIKERT)[chain[:, 0]]
    X = pd.DataFrame({"q/1": answer, "$x^2": np.where(answer == "agree", 7, 5)}, range(800, 0, -2))
    model = potts_path(X, time_ratio=10, n_times=1)[0]
    block = model.block("$x^2", "q/1")
    assert (block.index.name, block.columns.name) == ("$x^2", "q/1")
    assert block.loc[7].idxmax() == "agree"
    assert block.T.equals(model.block("q/1", "$x^2"))
    one, every = model.conditional_proba(X, "$x^2"), model.conditional_proba(X)
    assert one.idxmax(axis=1).to_dict() == X["$x^2"].to_dict()
    assert_array_equal(every["$x^2", 7], one[7])
    assert_array_equal(model.conditional_proba(X, "$x^2", as_frame=False)[:, 1], one[7])
    assert_array_equal(model.block("$x^2", "q/1", as_frame=False)[1], block.loc[7])


def test_arrays_give_arrays_unless_labels_are_asked_for(model, X):
    assert type(model.block(0, 2)) is type(model.conditional_proba(X)) is np.ndarray
    assert list(model.block(0, 2, as_frame=True)) == [0, 1, 2, 3]
    assert model.conditional_proba(X, as_frame=True).columns[2] == (1, 0)


@pytest.mark.parametrize("labelled", [True, False])
def test_the_column_to_predict_is_not_read(labelled):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(3, size=(60, 3)), columns=list("abc")).eval("b = (a + c) // 2")
    read = (lambda table: table) if labelled else pd.DataFrame.to_numpy
    model, name = potts_path(read(X))[-1], "b" if labelled else 1
    expected = model.conditional_proba(read(X), name)
    tables = [X.assign(b=np.nan), X.assign(b="unknown")] + [X[["c", "a"]]] * labelled
    for table in tables:
        np.testing.assert_array_equal(model.conditional_proba(read(table), name), expected)
    with pytest.raises(ValueError, match="missing value"):
        model.conditional_proba(read(X.assign(a=np.nan)), name)
