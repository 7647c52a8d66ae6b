"""Tables are rounded, and keep their names, in a terminal and in a notebook."""

import re

import pandas as pd
import pytest

from pymc_epgig.posterior.printing import Report

NAMES = tuple(f"Apolipoprotein_{k}" for k in range(16))


@pytest.fixture
def sets(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    names = [("tau",), NAMES, ("a", "b")]
    numbers = {"error": 0.03551, "purity": 0.205301, "mean": 1.202878, "sd": 0.646345}
    numbers |= {"eti89_lb": 0.324264, "eti89_ub": 2.328386}
    return Report({"features": names, **numbers, "groups": names}).rename_axis("set")


def test_a_curve_prints_as_one_name(sets):
    curve = tuple(f"age[curve {k}]" for k in range(1, 9))
    sets = sets.assign(features=[("tau",), curve, ("a", "b")])
    sets = sets.assign(groups=[("tau",), ("age[curve]",), ("a", "b")])
    lines = str(sets).splitlines()
    assert lines[3].split()[:2] == ["1", "age[curve]"]
    assert lines[5:] == ["Not shown: features."]
    cells = re.findall("<td>(.*)</td>", sets.loc[[1]]._repr_html_())
    assert (cells[0], cells[-1]) == ("age[curve]", ", ".join(curve))


def test_sets_print_rounded_and_with_every_name(sets):
    lines = str(sets).splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[2].split() == ["0", "tau", "0.036", "0.21", "1.2", "0.65", "0.32", "2.33"]
    assert "16, listed below" in lines[3]
    assert "a, b" in lines[4]
    assert f"The features of set 1: {', '.join(NAMES)}." in " ".join(str(sets).split())
    assert sets.loc[1, ["features", "error"]].tolist() == [NAMES, 0.03551]


def test_a_very_long_list_says_how_much_is_left_out(sets):
    with pd.option_context("display.max_seq_items", 2):
        assert "Apolipoprotein_1 and 14 more." in str(sets)


def test_a_notebook_shows_every_column_rounded(sets):
    cells = re.findall("<td>(.*)</td>", sets.loc[[1]]._repr_html_())
    names = ", ".join(NAMES)
    assert cells == [names, "0.036", "0.21", "1.2", "0.65", "0.32", "2.33", names]
    for other in sets.T, sets.iloc[:0], sets.describe():
        assert "<table" in other._repr_html_()
