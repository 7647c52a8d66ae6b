import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from pymc_epgig import FeatureGroupingSparsePCA, PottsGraph, potts_path
from pymc_epgig.plots import plot_loadings, plot_potts_graph, plot_potts_path

NAMES = ["_first", r"$\oops^$", "a/b", "$x^2"]


@pytest.fixture
def frame():
    X = np.random.default_rng(0).integers(3, size=(200, 4))
    X[:150, 1], X[:90, 3] = X[:150, 0], X[:90, 2]
    return pd.DataFrame(X, columns=NAMES)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def rendered(ax):
    svg = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg, format="svg")
    return svg.getvalue()


def test_path(frame):
    path = potts_path(frame, times=[20, 1, 5, 3], cv=3)
    ax = plot_potts_path(path, n_labels=2)
    assert f">{NAMES[0]} – {NAMES[1]}<" in rendered(ax)
    assert_array_equal(ax.lines[0].get_xdata(), [1, 3, 5, 20])
    assert ax.lines[0].get_ydata()[-1] == path.edges(0)[0].strength
    assert ax.lines[-1].get_xdata()[0] == path.best_time
    assert len(ax.collections[0].get_segments()) == len(path.strengths()) - 2


@pytest.mark.parametrize(
    "fit",
    [
        lambda X: potts_path(X, time_ratio=4)[-1],
        lambda X: potts_path(X, time_ratio=4, cv=3),
        lambda X: PottsGraph(strength=0.1, concavity=1).fit(X),
    ],
)
def test_graph(frame, fit):
    ax = Figure().subplots()
    assert plot_potts_graph(fit(frame), ax, max_edges=1) is ax
    assert all(f">{name}<" in rendered(ax) for name in NAMES)
    (edge,) = ax.collections[0].get_segments()
    assert_allclose(edge[[0, -1]], [[0, 1], [1, 0]], atol=1e-12)


def survey(names):
    """Fit all 190 pairs of 20 items, of which every fourth measures the same trait."""
    rng = np.random.default_rng(0)
    scores = np.tile(rng.normal(size=(600, 4)), 5) + 0.7 * rng.normal(size=(600, 20))
    X = pd.DataFrame(np.digitize(scores, [-0.5, 0.5]), columns=names)
    return PottsGraph(strength=1e-3, concavity=0).fit(X)


def test_a_dense_graph_shows_its_strongest_edges_with_traits_together():
    fit = survey(range(20))
    ax = plot_potts_graph(fit)
    assert "the 40 strongest of 190 edges" in rendered(ax)
    lines, nodes = ax.collections[0], np.asarray(ax.collections[1].get_offsets())
    assert_array_equal(lines.get_array()[::-1], [edge.strength for edge in fit.edges_[:40]])
    assert_allclose(lines.get_segments()[-1][[0, -1]], nodes[list(fit.edges_[0][:2])])
    assert_allclose([text.get_position() for text in ax.texts], 1.05 * nodes)
    traits = np.argsort(np.arctan2(*nodes.T)) % 4
    assert np.count_nonzero(traits != np.roll(traits, 1)) == 4

    ax = plot_potts_graph(fit, max_edges=None, reorder=False)
    assert len(ax.collections[0].get_segments()) == 190
    assert "strongest" not in rendered(ax)
    assert_allclose(ax.collections[1].get_offsets()[5], [1, 0], atol=1e-12)
    with pytest.raises(ValueError, match="max_edges"):
        plot_potts_graph(fit, max_edges=-1)


@pytest.mark.parametrize("own_axes", [False, True])
def test_whole_questions_fit_around_the_graph(own_axes):
    fit = survey([f"{j}. I am indifferent to the feelings of other people" for j in range(20)])
    ax = plot_potts_graph(fit, Figure().subplots() if own_axes else None)
    ax.figure.draw_without_rendering()
    for box in (text.get_window_extent() for text in ax.texts):
        assert all(ax.figure.bbox.contains(*corner) for corner in box.corners())
        assert not box.overlaps(ax.figure.axes[1].bbox)


def test_an_empty_graph_and_path(frame):
    path = potts_path(frame, times=0)
    for ax in (plot_potts_path(path), plot_potts_graph(path[0])):
        rendered(ax)
        assert not ax.collections[0].get_segments()


def test_loadings(frame):
    fit = FeatureGroupingSparsePCA().fit(frame)
    ax = plot_loadings(fit)
    assert all(f">{name}<" in rendered(ax) for name in NAMES)
    assert_array_equal(ax.images[0].get_array().filled(0), fit.components_.T)
    assert_array_equal(ax.images[0].get_array().mask, fit.groups_.T == 0)


def test_a_small_loading_does_not_read_as_zero(frame):
    fit = FeatureGroupingSparsePCA(1).fit(frame)
    fit.components_ = np.array([[0.8, -0.6, 0.0, -0.0021]])
    assert [text.get_text() for text in plot_loadings(fit).texts] == ["0.80", "-0.60", "-0.002"]


def test_many_features_get_few_labels():
    X = np.random.default_rng(0).normal(size=(30, 2)).repeat(100, axis=1)
    ax = plot_loadings(FeatureGroupingSparsePCA().fit(X))
    assert [int(label.get_text()) for label in ax.get_yticklabels()] == list(range(0, 200, 7))
