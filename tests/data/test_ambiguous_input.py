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


def read_levels(levels, dtype=None):
    column = pd.Series(np.resize(np.array(levels, dtype=object), 60), dtype=dtype)
    return prepare(X.assign(e=column), Y, family="gaussian").schema.factors[0].levels


@pytest.mark.parametrize(
    "pair",
    [
        ("north", "North"),
        ("Straße", "STRASSE"),
        ("caf\u00e9", "cafe\u0301"),
        ("Ｔｏｋｙｏ", "Tokyo"),
        ("ｶﾞｽ", "ガス"),
        ("other", "other."),
        ("はい", "はい。"),
        ("no", "\ufeffno"),
        ("no", "no\x00 "),
        ("New York", "NEW\u00a0YORK ."),
    ],
)
def test_two_spellings_of_a_level_need_a_categorical_dtype(pair):
    with pytest.raises(ValueError, match=r"'e' of X has both .* categorical dtype"):
        read_levels([*pair, "west"])
    assert set(read_levels([*pair, "west"], "category")) == {*pair, "west"}
    for labels in (pair, (*pair, "west")):
        with pytest.raises(ValueError, match="y has both"):
            prepare(X, np.resize(labels, 60), family="logistic")
    y = pd.Categorical(pair * 30)
    assert set(prepare(X, y, family="logistic").schema.classes) == set(pair)


def test_spellings_that_look_alike_are_shown_escaped():
    with pytest.raises(ValueError, match=r"'cafe\\u0301' and 'caf\\xe9'"):
        read_levels(["caf\u00e9", "cafe\u0301"])


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y-%m", "%m/%Y"),
        *("%d-%b-%y", "%d%b%Y", "%d %B %Y", "%b %d, %Y", "%B %Y", "%A, %B %d, %Y", "%Y年%m月%d日"),
        *("%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p"),
    ],
)
def test_a_few_dates_as_text_need_a_categorical_dtype(form):
    dates = [*pd.date_range("2023-11-25", periods=3, freq="40D").strftime(form), "unknown"]
    with pytest.raises(ValueError, match="'e' of X holds dates as text"):
        read_levels(dates)
    assert set(read_levels(dates, "category")) == set(dates)


@pytest.mark.parametrize(
    "levels",
    [
        ["10-19", "20-29", "30-39"],
        ["<25", "25-29", ">29"],
        ["<25", "≥25"],
        ["<25", *(f"{age}-{age + 4}" for age in range(25, 75, 5)), "75+"],
        ["1990-1999", "2000-2009", "2010-2019"],
        ["April", "May", "June"],
        ["marker 10", "marker 11", "decile 10"],
        ["A", "A+", "A-"],
        ["resume", "résumé", "cv"],
    ],
)
def test_levels_that_only_resemble_dates_or_each_other_are_kept(levels):
    assert set(read_levels(levels)) == set(levels)
