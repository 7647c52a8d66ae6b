"""Input that is easily read as something other than what the user meant."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold

from pymc_epgig.data import prepare
from pymc_epgig.data.folds import read_folds

X = pd.DataFrame(np.random.default_rng(0).standard_normal((60, 4)), columns=list("abcd"))
Y = X["a"].to_numpy()


def test_a_bare_categorical_keeps_its_order():
    y = pd.Categorical(np.where(Y > 0, "case", "control"), ["control", "case"])
    problem = prepare(X.set_axis(range(5, 65)), y, family="logistic", declared_classes=True)
    assert problem.schema.classes == ("control", "case")
    np.testing.assert_array_equal(problem.y, Y > 0)


def test_groups_in_a_series_follow_integer_column_names():
    groups = pd.Series({672: "A", 1956: "A", 4609: "B", 7157: "B"})
    genes = X.set_axis([7157, 672, 1956, 4609], axis=1)
    assert prepare(genes, Y, family="gaussian", groups=groups).schema.column_groups == tuple("BAAB")


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_a_named_mask_is_matched_by_name(kind):
    mask = kind({"d": True, "a": False, "b": False, "c": False})
    problem = prepare(X, Y, family="gaussian", unpenalized=mask)
    assert problem.penalized.tolist() == [True, True, True, False]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pd.date_range("2020-01-01", periods=20).date, "dates"),
        (pd.period_range("2020-01", periods=20, freq="M"), "dates"),
        ([f"{dose} mg" for dose in range(20)], "numbers as text"),
        (["<0.1", "0.5", "ND", "0.5"] * 5, "numbers as text"),
    ],
)
def test_quantities_do_not_become_indicators(column, message):
    with pytest.raises(ValueError, match=f"'e'.*{message}"):
        prepare(X.assign(e=list(column) * 3), Y, family="gaussian")


def test_mistaken_arguments_get_their_remedy():
    with pytest.raises(ValueError, match="dtype bool"):
        prepare(X, Y, family="gaussian", unpenalized=[0, 0, 0, 1])
    with pytest.raises(TypeError, match="map each column to a label"):
        prepare(X, Y, family="gaussian", groups={"first": ["a", "b"]})
    with pytest.raises(ValueError, match="family='logistic'"):
        prepare(X, np.where(Y > 0, "yes", "no"), family="gaussian")


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (GroupKFold(3), "a group for each row"),
        ([([0, 1], [1, 2])], "trains on rows that it holds out"),
        ([([0, 1], [60])], "must hold positions"),
        (iter([]), "generator"),
    ],
)
def test_bad_folds_are_named(cv, message):
    with pytest.raises(ValueError, match=message):
        read_folds(cv, X, Y, 60)
