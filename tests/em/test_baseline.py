"""The baseline hazard of a survival estimator: near Breslow's, but with no subject's time in it."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pymc_epgig import EPGIGSurvival
from pymc_epgig.em.survival import Baseline
from pymc_epgig.families import Response


def cohort(n):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 2))
    death, end = 100 * rng.exponential(np.exp(-X[:, 0])), rng.uniform(50, 200, n)
    return X, np.minimum(death, end), death < end


def fitted(X, time, event, weights=None):
    return EPGIGSurvival(strength=0.01, concavity=0, ties="breslow").fit(
        X, np.c_[time, event], weights
    )


def breslow(fit, X, time, event, times):
    """Return the survival of the mean row, from the definition."""
    jumps = event / ((time >= time[:, None]) @ np.exp(fit.predict(X)))
    return np.exp(-((time <= times[:, None]) @ jumps))


def curve(fit, X, times):
    return fit.predict_survival(X.mean(axis=0, keepdims=True), times)[0]


@pytest.mark.parametrize("n", [6, 200, 2000])
def test_a_pickle_holds_no_time_and_the_curve_is_within_a_few_events_of_breslows(n):
    X, time, event = cohort(n)
    fit = fitted(X, time, event)
    saved = pickle.dumps(fit)
    assert not any(t.tobytes() in saved for t in time)
    assert np.abs(fit.baseline_.times[:, None] / time - 1).min() > 1e-9
    assert len(fit.baseline_.times) <= 2 + event.sum() // 5
    assert time.max() < fit.baseline_.end <= 1.5 * time.max()

    times = np.linspace(0, time.max(), 500)
    ours, exact = curve(pickle.loads(saved), X, times), breslow(fit, X, time, event, times)
    assert ours[0] == 1 and (np.diff(ours) <= 1e-15).all()
    assert np.abs(ours - exact).max() < 3 * -np.diff(exact).min()
    assert_allclose(curve(fit, X, [fit.baseline_.end]), exact[-1])


def test_times_that_many_share_are_exact_and_the_others_are_hidden():
    X, time, event = cohort(400)
    time, event = np.ceil(time / 25).clip(max=5), event & (time < 125)
    times = np.arange(0, 5.1, 0.5)
    fit = fitted(X, time, event)
    assert_allclose(curve(fit, X, times), breslow(fit, X, time, event, times))
    assert fit.baseline_.end == 5

    # Nothing tells in which year a lone subject died, nor when another was last seen.
    time[time >= 3] += 2
    time[:2], event[:2] = (3, 10), (True, False)
    first = fitted(X, time, event).baseline_
    time[:2] = 4, 11
    second = fitted(X, time, event).baseline_
    assert_allclose(first.times, second.times)
    assert_allclose(first.log_hazard, second.log_hazard)


def test_the_hazard_is_not_spread_over_a_long_follow_up_without_events():
    time = np.append(np.arange(1.0, 10), np.full(11, 100.0))
    baseline = Baseline.of(Response.of(time, events=time < 100), np.zeros(20), efron=True)
    curves = baseline.survival(np.zeros(1), np.array([10.0, 15.0, 100.0]))
    assert_allclose(curves, np.exp(-(1 / np.arange(12, 21)).sum()), atol=0.05)


def test_whole_weights_count_subjects_and_others_do_not():
    X, time, event = cohort(60)
    counts = np.random.default_rng(1).integers(8, size=60)
    weighted = fitted(X, time, event, counts).baseline_
    repeated = fitted(*(part.repeat(counts, axis=0) for part in (X, time, event))).baseline_
    assert_allclose(weighted.times, repeated.times)
    assert_allclose(weighted.log_hazard, repeated.log_hazard, atol=1e-6)
    saved = pickle.dumps(fitted(X, time, event, 100.5 + counts))
    assert not any(t.tobytes() in saved for t in time)


def test_the_three_fields_of_an_older_pickle_are_steps():
    old = Baseline(np.array([1.0, 3.0]), np.log([0.5, 2.0]), 4.0)
    curves = old.survival(np.zeros(1), np.array([0, 0.9, 1, 2.9, 3, 4]))
    assert_allclose(curves[0], np.exp([0, 0, -0.5, -0.5, -2, -2]))
