import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import pymc_epgig as eg
from pymc_epgig.families import Response
from pymc_epgig.posterior.draws import Draws, Rows
from pymc_epgig.posterior.survival import find_knots, read_times
from pymc_epgig.posterior.validation.kfold import held_out_density

SAMPLES = ["chain", "draw"]
NEW = pd.DataFrame({"a": [2.0, 3.0], "b": 3.0}, ["$low^", "_high"])


@pytest.fixture(scope="module")
def cox(fit):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(3, 1, (600, 2)), columns=["a", "b"])
    times, ends = 10 * rng.weibull(2, 600) * np.exp((3 - X["a"]) / 2), rng.uniform(0, 20, 600)
    y = np.column_stack([np.minimum(times, ends), times < ends])
    return fit(X, y, draws=1900, family="cox", unpenalized=["a", "b"])


def test_curves_are_breslows(cox):
    X, y, idata = cox
    peer = sm.PHReg(y[:, 0], X.to_numpy(), y[:, 1]).fit()
    events, hazard, _ = peer.baseline_cumulative_hazard[0]
    # statsmodels gives the hazard just before each event.
    times = (events[1:] + events[:-1])[::20] / 2
    expected = np.exp(-np.outer(np.exp(NEW @ peer.params), hazard[1::20]))
    bare = eg.without_data(idata)
    # Pooling leaves the last time 0.43 sds off, where each event is a large step.
    for result, bar in (idata, 0.3), (bare, 0.5), (eg.without_data(bare), 0.5):
        curves = eg.predict(result, NEW, times=times, random_seed=0).predictions["survival"]
        gaps = abs(curves.mean(SAMPLES) - expected) - 0.002
        assert float((gaps / curves.std(SAMPLES)).max()) < bar


def test_with_no_effects_the_spread_is_greenwoods(cox, fit):
    times, events = cox.y.T
    weights = 1 + np.arange(600) % 2
    idata = fit(np.ones((600, 1)), cox.y, draws=500, family="cox", sample_weight=weights).idata
    peer = sm.SurvfuncRight(times.repeat(weights), events.repeat(weights))
    at = [50, 150, 250]
    curves = eg.predict(idata, [[1]], times=peer.surv_times[at], random_seed=0).predictions
    np.testing.assert_allclose(curves["survival"].mean(SAMPLES)[0], peer.surv_prob[at], atol=0.005)
    np.testing.assert_allclose(curves["survival"].std(SAMPLES)[0], peer.surv_prob_se[at], rtol=0.15)


def test_curves_end_with_the_follow_up(cox):
    last = cox.y[:, 0].max()
    for result in (cox.idata, eg.without_data(cox.idata)):
        curves = eg.predict(result, NEW).predictions["survival"]
        assert curves["time"][1] == 0.5 and 0.9 * last < curves["time"][-1] <= last
        assert (curves.sel(time=0) == 1).all() and (curves.diff("time") <= 1e-15).all()
        with pytest.warns(UserWarning, match="Survival is NaN") as caught:
            curves = eg.predict(result, NEW, times=[last + 1, 5]).predictions["survival"]
        assert caught[0].filename == __file__
        assert curves[..., 0].isnull().all() and curves[..., 1].notnull().all()
    assert 0.3 in read_times(None, 4.9, 1)
    assert len(read_times(None, 4.9, 10**8)) == 5


def test_no_time_is_left_without_the_data(cox):
    bare = eg.without_data(cox.idata)
    assert "baseline_hazard" not in cox.idata.posterior
    numbers = [v.to_numpy().ravel() for g in bare.children.values() for v in g.variables.values()]
    numbers = np.concatenate([v for v in numbers if v.dtype.kind == "f"])
    assert not np.isin(cox.y[:, 0], numbers).any()
    xr.testing.assert_identical(bare, eg.without_data(cox.idata))


@given(st.integers(0, 10**6), st.integers(6, 400), st.sampled_from([0.1, 1, 1e-9]))
def test_each_step_pools_five_events_or_none(seed, n, grain):
    rng = np.random.default_rng(seed)
    times, events = grain * (rng.exponential(3, n) // grain), rng.random(n) < rng.random()
    knots = find_knots(Response.of(times, events=events))
    assert len(knots) <= 60 and (np.diff(knots) > 0).all()
    counts = np.diff(np.sort(times[events]).searchsorted(knots, "right"), prepend=0)
    assert len(knots) == 1 or ((counts >= 5) | (counts == 0)).all()
    assert grain > 0.01 or not np.isin(knots, times).any()


def test_a_knot_follows_the_last_event_if_follow_up_goes_on():
    times = np.append(np.arange(1.0, 10), np.full(11, 100.0))
    knots = find_knots(Response.of(times, events=times < 100))
    assert 9 < knots[-2] < 11 and knots[-1] == 100


def test_the_last_knot_pools_five_subjects_and_not_five_visits_of_one():
    stops = np.array([1.0, 2, 3, 4, 5, 6, 10, 20, 30, 40, 47])
    parts = {"starts": np.r_[np.zeros(7), stops[6:-1]], "subjects": np.arange(11).clip(max=6)}
    knots = find_knots(Response.of(stops).timed(events=stops % 10 > 0, **parts))
    assert knots[-1] == np.mean([3, 4, 5, 6, 47])


def test_a_held_out_row_scores_its_gain_in_partial_likelihood(cox):
    draws = Draws.read(cox.idata)
    X, times, events = cox.X.to_numpy()[:40], cox.y[:40, 0].round(), cox.y[:40, 1]
    weights, offset = 1.0 + np.arange(40) % 3, np.linspace(-1, 1, 40)
    linear = draws.predictor(X).reshape(-1, 40) + offset

    def partial(w):
        return draws.family.log_likelihood(Response.of(times, w, events=events), (), linear)

    rows, train = Rows(X, Response.of(times, weights, offset, None, events)), np.arange(40) >= 10
    gains = [partial(weights * train + one) - partial(weights * train) for one in np.eye(40)[:10]]
    ours = held_out_density(draws, rows.weighted(weights * train), rows.weighted(weights * ~train))
    ours += events[:10] * np.log(weights.sum() / (weights @ train))
    np.testing.assert_allclose(ours, logsumexp(gains, axis=1) - np.log(draws.size), atol=1e-9)


def test_replicates_and_held_out_curves_match_kaplan_meier(cox):
    peer, at = sm.SurvfuncRight(*cox.y.T), [50, 150, 250]
    times = eg.with_predictive(cox.idata, random_seed=0).posterior_predictive["y"].to_numpy()
    alive = (times[..., None] > peer.surv_times[at]).mean(axis=(0, 1, 2))
    np.testing.assert_allclose(alive, peer.surv_prob[at], atol=0.02)
    score = eg.kfold(cox.idata, cv=3, draws=100, times=peer.surv_times[at], n_jobs=1, random_seed=0)
    np.testing.assert_allclose(score.predictions["survival"].mean("observation"), alive, atol=0.02)


def test_the_plot_shows_the_mean_and_interval(cox):
    predictions = eg.predict(cox.idata, NEW)
    curves, ax = (
        predictions.predictions["survival"],
        eg.plots.plot_survival(predictions, ci_prob=0.5),
    )
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["$low^", "_high"]
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], curves.mean(SAMPLES))
    x, y = ax.collections[1].get_paths()[0].vertices.T
    np.testing.assert_allclose(np.unique(y[x == 5]), curves[..., 1, 10].quantile([0.25, 0.75]))
    ax = eg.plots.plot_survival(eg.predict(cox.idata, cox.X[:30]).predictions, n_rows=3)
    assert (np.diff([line.get_ydata()[20] for line in ax.lines]) < 0).tolist() == [True, True]
    with pytest.raises(TypeError, match="what predict returns"):
        eg.plots.plot_survival(cox.idata)
    with pytest.raises(ValueError, match="two times"):
        eg.plots.plot_survival(eg.predict(cox.idata, NEW, times=5))
    plt.close("all")
