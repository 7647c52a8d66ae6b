"""The figure of a column's average effects."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import pymc_epgig as eg
from pymc_epgig.plots import plot_effects
from tests.releases.outputs import REFERENCE


@pytest.fixture(autouse=True)
def _render_and_close():
    yield
    for number in plt.get_fignums():
        plt.figure(number).draw_without_rendering()
    plt.close("all")


@pytest.fixture(scope="module")
def idata():
    return xr.load_datatree(REFERENCE / "release_0.2" / "cox-terms.nc")


def test_levels_get_their_intervals(idata):
    table = eg.effects(idata, "site", scale="ratio")
    for ax in plot_effects(table), plot_effects(idata, "site", scale="ratio"):
        means, intervals = ax.collections
        assert_allclose(means.get_offsets()[:, 0], table["mean"])
        assert_allclose(np.array(intervals.get_segments())[..., 0], table[["eti89_lb", "eti89_ub"]])
        assert ax.get_yticklabels()[0].get_text() == "site: north vs east"
        assert (ax.get_xscale(), ax.get_xlabel()) == ("log", "hazard ratio, with 89% ETI")
    assert len(plot_effects(table.head(1), plt.subplots()[1]).get_yticklabels()) == 1


def test_a_numeric_column_gets_a_curve_for_each_subgroup(idata):
    ax = plot_effects(idata, "dose", by="site", reference=0.25, times=0.5)
    x, drawn = ax.lines[1].get_data()
    table = eg.effects(idata, "dose", by="site", at=x, reference=0.25, times=0.5)
    assert_allclose(drawn[x != 0.25], table.loc["north", "mean"])
    assert drawn[x == 0.25] == 0
    assert len(ax.collections) == 3
    assert ax.get_legend().texts[1].get_text() == "site: north, time: 0.5"


def test_a_name_is_drawn_as_written():
    idata = xr.load_datatree(REFERENCE / "format_1.nc")
    assert plot_effects(idata, "$x^2").get_xlabel().startswith("$x^2 (against ")
    ax = plot_effects(eg.effects(idata, "$x^2", by="site"))
    assert ax.get_title() == "$x^2: slope"
    assert ax.get_xlabel().startswith("difference in mean of y per unit")


def test_mistakes_are_named(idata):
    with pytest.raises(TypeError, match="needs the column"):
        plot_effects(idata)
    with pytest.raises(TypeError, match="drawn as it is"):
        plot_effects(eg.effects(idata, "site"), scale="ratio")
    with pytest.raises(ValueError, match="a table from effects"):
        plot_effects(eg.summary(idata))
    with pytest.raises(ValueError, match="11 curves"):
        plot_effects(idata, "dose", times=np.linspace(0.1, 1, 11))
