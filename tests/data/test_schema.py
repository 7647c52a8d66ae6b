import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pymc_epgig as eg
from pymc_epgig.data import Schema, prepare

FRAME = pd.DataFrame(
    {
        "dose": [1.0, 2.0, 4.0, 8.0],
        "site": ["b", "c", "a", "b"],
        "sex": ["m", "f", "f", "m"],
        "grade": pd.Categorical([3, 1, 2, 1], categories=[3, 2, 1, 0]),
    }
)


def read(X=FRAME, **options):
    return prepare(X, ["no", "yes", "yes", "no"], family="logistic", **options)


def test_a_categorical_column_is_one_group_with_readable_names():
    schema = read().schema
    assert " ".join(schema.feature_names) == (
        "dose site[a] site[b] site[c] sex[m] grade[3] grade[2] grade[1]"
    )
    assert schema.feature_groups.tolist() == [0, 1, 1, 1, 2, 3, 3, 3]
    assert schema.group_names == ("dose", "site", "sex", "grade")
    assert schema.encode(FRAME)[0].tolist() == [1, 0, 1, 0, 1, 1, 0, 0]


def test_an_unpenalized_factor_loses_its_reference_level():
    problem = read(unpenalized="site")
    assert problem.schema.feature_names[:3] == ("dose", "site[b]", "site[c]")
    assert problem.groups.tolist() == [0, 3, 4, 1, 2, 2, 2]


@pytest.mark.parametrize(
    "groups",
    [
        ["g", None, "g", np.nan],
        {"sex": "g", 0: "g"},
        pd.Series({"sex": "g", "dose": "g"}),
    ],
)
def test_groups_by_position_or_by_name(groups):
    problem = read(groups=groups)
    assert problem.groups.tolist() == [0, 1, 1, 1, 0, 2, 2, 2]
    assert problem.schema.group_names == ("g", "site", "grade")


@pytest.mark.parametrize("which", [["dose", "sex"], [0, -2], np.array([True, False, True, False])])
def test_unpenalized_by_name_position_or_mask(which):
    assert np.flatnonzero(~read(unpenalized=which).penalized).tolist() == [0, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [1, 2]}, "groups has 2 labels but X has 4"),
        ({"groups": "site"}, "groups must hold a label"),
        ({"groups": [[0], [1], [2], [3]]}, "not lists of columns"),
        ({"groups": {"age": 1}}, "groups refers to 'age'"),
        ({"unpenalized": [4]}, "unpenalized refers to 4"),
        ({"unpenalized": [True]}, "mask of length 1"),
    ],
)
def test_bad_references_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read(**options)


def test_json_keeps_the_schema():
    schema = read(FRAME.rename(columns={"dose": '$x^2/"é"'}), groups=[1, "1", None, 2.5]).schema
    assert Schema.from_json(schema.to_json()) == schema


def test_names_that_collide_are_made_unique():
    names = read(FRAME.rename(columns={"dose": "sex[m]"})).schema.feature_names
    assert len(set(names)) == len(names) == 8


def test_new_rows_are_matched_by_name():
    schema = read().schema
    shuffled = FRAME.iloc[[2], ::-1].assign(note="extra")
    assert_array_equal(schema.encode(shuffled), schema.encode(FRAME)[[2]])
    with pytest.raises(ValueError, match="'grade' of X has the unseen level 7"):
        schema.encode(FRAME.assign(grade=pd.Categorical([7] * 4)))
    with pytest.raises(ValueError, match="'dose' of X must be numeric"):
        schema.encode(FRAME.assign(dose="1,5"))


def sites(seen, declared):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=90), "site": rng.choice(list(seen), 90)})
    y = 10 + X["x"] + 4 * (X["site"] == "b") + rng.normal(size=90)
    dtype = pd.CategoricalDtype(list(declared))
    new = pd.DataFrame({"x": 0.0, "site": [*seen, "z"]})
    return X.astype({"site": dtype}), y, new


def test_a_level_that_is_only_declared_has_no_effect():
    X, y, new = sites("abc", "zabc")
    fit = eg.EPGIGRegressor().fit(X, y)
    assert_allclose(fit.predict(new)[-1], fit.intercept_)
    enum = pl.DataFrame({"site": list("abca")}, {"site": pl.Enum(list("abcz"))})
    assert read(enum).schema.encode(new)[-1].tolist() == [0, 0, 0]


@pytest.mark.parametrize("order", ["abcz", "zcba"])
@pytest.mark.parametrize(
    ("seen", "options"),
    [
        ("ab", {}),
        ("abc", {"unpenalized": "site"}),
        ("abc", {"unpenalized": "site", "fit_intercept": False}),
    ],
)
def test_a_level_that_is_only_declared_is_not_taken_for_the_reference(order, seen, options):
    X, y, new = sites(seen, order)
    *known, absent = eg.EPGIGRegressor(**options).fit(X, y).predict(new)
    assert np.ptp(known) > 3
    assert_allclose(absent, np.mean(known))


def test_a_stored_schema_encodes_a_declared_level_for_a_submodel():
    X, y, new = sites("ab", "abz")
    schema = Schema.from_json(prepare(X, y, family="gaussian").schema.to_json())
    inputs = schema.read_inputs(new[["site"]], np.array([1]))
    assert schema.design_of(inputs, np.array([1])).T.tolist() == [[0, 1, 0.5]]
