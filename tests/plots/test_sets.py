"""The figure of credible sets, and room for long names."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import pymc_epgig as eg
from pymc_epgig import plots


@pytest.fixture(autouse=True)
def _close():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def idata():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((80, 24)))
    X[3] = X[2] + 0.01 * X[3]
    y = 2 * X[2] - X[9] + 3 * X[0] + rng.standard_normal(80)
    X.columns = [f"$x^{j} " + "WIDE AND LONG NAME OF A COLUMN " * 3 for j in X]
    model = eg.build_model(X, y, unpenalized=[0])
    return eg.sample(model, draws=150, tune=100, chains=2, cores=1, random_seed=0)


def test_the_sets_are_drawn_at_their_columns(idata):
    ax, shares = plots.plot_sets(idata), eg.summary(idata)["p_nonzero"]
    pair, band, single, _, rest = ax.collections
    assert sorted(pair.get_offsets()[:, 0]) == [2, 3]
    assert band.get_paths()[0].get_extents().intervalx.tolist() == [1.5, 3.5]
    assert single.get_offsets().tolist() == [[9, 1]]
    positions, heights = rest.get_offsets().T
    assert set(positions) == set(range(24)) - {0, 2, 3, 9}
    names = idata.posterior["feature"].to_numpy()
    np.testing.assert_allclose(heights, shares[names[positions.astype(int)]])
    assert "or 1 more" in ax.get_legend().texts[0].get_text().replace("\n", " ")


def test_the_forest_sets_unpenalized_columns_apart(idata):
    ax = plots.plot_forest(idata)
    labels = [label.get_text().split()[0] for label in ax.get_yticklabels()]
    assert labels.index("$x^0") == len(labels) - 1 == 3
    assert set(labels[:3]) == {"$x^2", "$x^3", "$x^9"}
    assert ax.patches[0].get_y() == 2.5
    assert ax.get_ylabel() == "4 of 24 features"
    assert len(plots.plot_forest(idata, n_top=15).get_yticklabels()) == 15


@pytest.mark.parametrize("name", ["forest", "groups", "selection", "sets"])
def test_long_names_are_not_clipped(idata, name):
    ax = {
        "forest": lambda: plots.plot_forest(idata, em=True, n_top=3),
        "groups": lambda: plots.plot_forest(idata, by="group"),
        "selection": lambda: plots.plot_selection(eg.select(idata, cv=2, draws=40, max_size=6)),
        "sets": lambda: plots.plot_sets(idata),
    }[name]()
    ax.figure.draw_without_rendering()
    names = ax.get_yticklabels() if name in ("forest", "groups") else ax.get_xticklabels()
    boxes = [label.get_window_extent() for label in names]
    assert not any(map(type(boxes[0]).overlaps, boxes, boxes[1:]))
    for artist in ax.get_legend(), ax.xaxis.label, ax.yaxis.label, *names:
        if getattr(artist, "get_text", lambda: True)():
            assert all(ax.figure.bbox.contains(*xy) for xy in artist.get_window_extent().corners())
