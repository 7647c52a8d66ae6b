"""The figures of EM fits and of posteriors."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pymc_epgig as eg
from pymc_epgig import plots


@pytest.fixture(autouse=True)
def _render_and_close():
    yield
    for number in plt.get_fignums():
        plt.figure(number).draw_without_rendering()
    plt.close("all")


@pytest.fixture(scope="module")
def idata():
    return xr.load_datatree(Path(__file__).parents[1] / "reference" / "format_1.nc")


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((50, 5000))).rename(columns={7: "$x^$", 9: "_a/b"})
    return X, 3 * X["$x^$"] - 2 * X["_a/b"] + rng.standard_normal(50)


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_the_path_names_the_largest_of_5000(wide):
    fit = eg.EPGIGRegressor(concavity=0).fit(*wide)
    ax = plots.plot_path(fit, n_labels=2, standardize=False)
    others = fit.path_.coef.any(axis=0).sum() - 2
    assert texts(ax.get_legend().texts) == ["$x^$", "_a/b", f"{others} more", "chosen strength"]
    np.testing.assert_array_equal(ax.lines[0].get_ydata()[::-1], fit.path_.coef[:, 7])
    assert ax.lines[2].get_xdata()[0] == fit.strength_
    assert plots.plot_path(eg.em_path(*wide, strengths=[100.0])).get_legend() is None


def test_a_feature_keeps_its_colour_between_fits():
    X = np.random.default_rng(0).standard_normal((60, 30))

    def colours(y, n_labels):
        ax = plots.plot_path(eg.em_path(X, y), n_labels=n_labels)
        return [line.get_color() for line in ax.lines[:n_labels]]

    assert colours(X[:, [3, 17]] @ [3, 1], 2) == colours(X[:, [3, 17]] @ [1, 3], 2)[::-1]
    crowded = colours(X.sum(axis=1), 25)
    assert len(set(crowded[:10])) == len(set(crowded[10:20])) == 10


@pytest.mark.parametrize("criterion", ["cv", "ebic"])
def test_the_surface_marks_the_choice(wide, criterion):
    fit = eg.EPGIGRegressor(strength=criterion, concavity=[0, 1]).fit(*wide)
    ax = plots.plot_cv(fit)
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), fit.surface_.mean[1])
    assert ax.lines[2].get_xydata().tolist() == [[fit.strength_, fit.surface_.mean.min()]]
    assert ax.get_ylim()[0] < fit.surface_.mean.min() < ax.get_ylim()[1]


def test_the_forest_shows_the_top_of_the_summary(idata):
    table = eg.summary(idata, em=True).iloc[:4]
    ax = plots.plot_forest(idata, n_top=4, em=True, standardize=False)
    assert texts(ax.get_yticklabels()) == ["$x^2", "site[s] vs n", "a/b", "site[w] vs n"]
    means, _, intervals, estimates = ax.collections
    np.testing.assert_allclose(means.get_offsets()[:, 0], table["mean"])
    np.testing.assert_allclose(estimates.get_offsets()[:, 0], table["em_estimate"])
    assert ax.get_legend().get_texts()[-1].get_text() == "separate EM fit"
    ends = np.array(intervals.get_segments())[..., 0]
    np.testing.assert_allclose(ends, table[["eti89_lb", "eti89_ub"]])
    standardised = plots.plot_forest(idata).collections[0].get_offsets()[0, 0]
    assert standardised == pytest.approx(table["importance"].iloc[0])
    groups = plots.plot_forest(idata, by="group").collections[0].get_offsets()[:, 0]
    np.testing.assert_allclose(groups, eg.summary(idata, by="group")["mean"])


def test_the_traces_start_with_the_worst(idata):
    stuck = idata.copy(deep=True)
    stuck.posterior["coef"].loc[{"chain": 0, "feature": "$x^2"}] += 1
    axes = plots.plot_traces(stuck, n_worst=100)
    titles = [ax.get_title("left") for ax in axes]
    assert titles[0] == "coef[$x^2]"
    assert {"sigma", "global_scale", "intercept"} < set(titles)
    assert "coef[constant]" not in titles
    np.testing.assert_array_equal(axes[0].lines[1].get_ydata(), idata.posterior["coef"][1, :, 0])
    own = plt.subplots(2)[1]
    assert plots.plot_traces(idata, own).tolist() == own.tolist()


def test_students_t_has_its_own_traces_and_loss():
    idata = xr.load_datatree(Path(__file__).parents[1] / "reference" / "format_2.nc")
    titles = {ax.get_title("left") for ax in plots.plot_traces(idata, n_worst=100)}
    assert {"nu", "sigma", "sparsity"} < titles
    assert plots.plot_forest(idata).get_xlabel().startswith("sd of y")
    X = np.random.default_rng(0).standard_normal((40, 4))
    for fit, y, loss in [
        (eg.EPGIGRegressor(family="student_t"), X[:, 0], "mean absolute error"),
        (eg.EPGIGRegressor(), X[:, 0], "mean squared error"),
        (eg.EPGIGClassifier(), X[:, 0] > 0, "log loss"),
    ]:
        assert plots.plot_cv(fit.fit(X[:, 1:], y)).get_ylabel() == f"held-out {loss}"


def test_an_intercept_alone():
    model = eg.build_model(np.ones((30, 1)), np.sin(np.arange(30)))
    idata = eg.sample(model, draws=50, chains=2, cores=1, random_seed=0)
    assert {ax.get_title("left") for ax in plots.plot_traces(idata)} == {"intercept", "sigma"}
    ax = plots.plot_selection(eg.select(idata, cv=2, draws=40, random_seed=0))
    assert ax.lines[0].get_xdata().tolist() == [0]
    with pytest.raises(ValueError, match="no feature that varies"):
        plots.plot_forest(idata)


def test_the_selection_curve(idata):
    selection = eg.select(idata, cv=2, draws=40, random_seed=0)
    ax = plots.plot_selection(selection)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), selection.curve["elpd_diff"])
    assert ax.lines[-1].get_xdata()[0] == selection.size
    assert f"$x^2  {selection.ranking.index('$x^2') + 1}" in texts(ax.get_xticklabels())


def test_wrong_input_is_named(idata, wide):
    for plot in (plots.plot_path, plots.plot_cv, plots.plot_selection):
        with pytest.raises(TypeError, match="not DataTree"):
            plot(idata)
    with pytest.raises(ValueError, match="not fitted"):
        plots.plot_path(eg.EPGIGRegressor())
    with pytest.raises(ValueError, match="no scores"):
        plots.plot_cv(eg.EPGIGRegressor(strength=1, concavity=0).fit(*wide))
    with pytest.raises(ValueError, match="too few draws"):
        plots.plot_traces(idata.isel(draw=[0, 1]))
    with pytest.raises(ValueError, match="n_top"):
        plots.plot_forest(idata, n_top=0)
