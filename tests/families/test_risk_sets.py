"""The sums over risk sets, against their definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

from pymc_epgig.families import Response
from pymc_epgig.families.cox import Cox
from pymc_epgig.families.risk_sets import event_times, log_jumps, risk_set_means

RULES = "efron", "breslow"
COUNTS, RELATIVE = (0, 1, 1, 2, 3), (0, 1, 1, 2, 0.4)


def steps(response, ties):
    """Yield each event time's dying rows, and the weight of every row in each of its steps."""
    stops, weights, strata = response.y, response.weights, response.stratum_codes
    starts = response.starts if len(response.starts) else -1
    dies = weights * response.events > 0
    for stratum, time in sorted(set(zip(strata[dies], stops[dies], strict=True))):
        at_risk = (strata == stratum) & (starts < time) & (time <= stops)
        dying = at_risk & dies & (stops == time)
        tied = weights[dying].sum() if response.unit_weight else dying.sum()
        gone = np.arange(tied) / tied if ties == "efron" else np.zeros(1)
        yield dying, weights * (at_risk - np.outer(gone, dying))


def partial_likelihood(response, predictor, ties="efron"):
    linear, weights = predictor + response.offset, response.weights
    return sum(
        weights[dying] @ (linear[dying] - logsumexp(linear, 1, left).mean())
        for dying, left in steps(response, ties)
    )


def cohort(seed, n, spread=1.0, weights=COUNTS, n_strata=1, late=False, n_times=None):
    rng = np.random.default_rng(seed)
    weights, events = rng.choice(weights, n), rng.random(n) < 0.7
    weights[0] = events[0] = 1
    stops = rng.integers(1, 1 + (n_times or n), n)
    parts = {"events": events, "starts": rng.integers(0, stops) if late else []}
    parts["strata"] = rng.integers(0, n_strata, n) if n_strata > 1 else []
    response = Response.of(stops, weights, rng.normal(size=n)).timed(**parts)
    return response, spread * rng.standard_normal(n)


cohorts = st.builds(
    cohort,
    seed=st.integers(0, 999),
    n=st.integers(1, 14),
    spread=st.sampled_from([1, 30, 3000]),
    weights=st.sampled_from([COUNTS, RELATIVE]),
    n_strata=st.integers(1, 3),
    late=st.booleans(),
    n_times=st.sampled_from([None, 3]),
)


@settings(max_examples=40)
@given(cohorts, st.sampled_from(RULES))
def test_the_likelihood_its_slopes_the_baseline_and_the_means(rows, ties):
    (response, predictor), family = rows, Cox(ties=ties)
    linear, weights, counts = predictor + response.offset, response.weights, event_times(rows[0])[2]
    total = family.log_likelihood(response, (), predictor)
    assert_allclose(total, partial_likelihood(response, predictor, ties), atol=1e-9)
    assert_allclose(
        family.log_likelihood(response.rescaled(), (), predictor) * weights.sum(),
        total + counts.sum() * np.log(weights.sum()),
        atol=1e-9,
    )
    shares, jumps = [], []
    for dying, left in steps(response, ties):
        with np.errstate(divide="ignore"):
            shares.append(softmax(linear + np.log(left), axis=1).mean(axis=0))
        jumps.append(logsumexp(-logsumexp(linear, 1, left), b=weights[dying].sum() / len(left)))
    slopes, expected = family.derivatives(response, (), predictor)
    assert_allclose(expected, counts[counts > 0] @ shares, rtol=1e-9, atol=1e-100)
    assert_allclose(slopes, weights * response.events - expected, atol=1e-12)
    assert_allclose(log_jumps(response, family.efron, predictor)[counts > 0], jumps, atol=1e-9)
    draws = np.stack([-predictor, predictor])
    means = risk_set_means(response, family.efron, draws, np.eye(len(linear)))
    assert_allclose(means[1, counts > 0], shares, atol=1e-9)


def test_a_late_entrant_of_huge_risk_leaves_no_trace_in_earlier_risk_sets():
    response = Response.of([1, 2, 3, 4]).timed(events=[1, 1, 1, 1], starts=[0, 0, 0, 3])
    for huge in 40.0, 300.0, 1e4:
        total = Cox().log_likelihood(response, (), np.array([0, 0, 0, huge]))
        assert_allclose(total, -np.log(6), rtol=1e-11)


@pytest.mark.parametrize("count", [63, 64, 65, 66, 127, 128, 1000, 100_003])
def test_a_large_tie_is_summed_in_blocks_without_loss(count):
    response = Response.of([1, 1, 2, 2], [count, 1, 3, count // 2], events=[1, 1, 0, 1])
    predictor = np.array([0.5, -1.0, 0.0, -2.0])
    total = Cox().log_likelihood(response, (), predictor)
    assert_allclose(total, partial_likelihood(response, predictor), rtol=1e-11)


@pytest.mark.parametrize("ties", RULES)
@pytest.mark.parametrize(
    "options",
    [
        {"n": 8, "weights": RELATIVE},
        {"n": 90, "n_times": 4},
        {"n": 50, "spread": 4, "weights": RELATIVE, "n_times": 12, "n_strata": 3},
        {"n": 70, "n_times": 20, "late": True},
        {"n": 40, "spread": 3, "n_times": 10, "late": True, "n_strata": 2},
        {"n": 12, "weights": (1, 1500), "n_times": 3},
    ],
)
def test_a_rows_density_is_what_the_partial_likelihood_owes_to_it(options, ties):
    response, predictor = cohort(3, **options)
    whole, weights = partial_likelihood(response, predictor, ties), response.weights
    draws, family = np.stack([0 * predictor, predictor]), Cox(ties=ties)
    lost, gained = (f(response, (), draws)[1] for f in (family.log_density, family.log_predictive))
    for i in range(0, len(weights), 1 + len(weights) // 12):
        without = response._replace(weights=weights * (np.arange(len(weights)) != i))
        assert_allclose(lost[i], whole - partial_likelihood(without, predictor, ties), atol=1e-7)
        more = response.followed_by(response.take([i])._replace(weights=np.ones(1)))
        added = partial_likelihood(more, np.append(predictor, predictor[i]), ties)
        assert_allclose(gained[i], added - whole, atol=1e-7)


def test_a_matched_set_is_scored_whole_and_its_weight_repeats_it():
    sets, predictor = np.arange(12) // 3, np.random.default_rng(0).standard_normal(12)
    response = Response.of(np.ones(12), 1 + sets, events=np.arange(12) % 3 == 0)
    response = response.timed(strata=sets, subjects=sets)
    chances = np.log(softmax(predictor.reshape(4, 3), axis=1)[:, 0] / np.arange(1, 5))
    scores = np.bincount(sets, Cox().log_density(response, (), predictor))
    assert_allclose(scores, np.arange(1, 5) * chances)
