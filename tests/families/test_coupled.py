"""The likelihoods that tie rows or classes together, against their definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import log_softmax, logsumexp

from pymc_epgig.families import Response
from pymc_epgig.families.cox import Cox
from pymc_epgig.families.multinomial import Multinomial


def partial_likelihood(response, predictor):
    times, weights, events = response.y, response.weights, response.events
    linear = predictor + response.offset
    return sum(
        weights[i] * (linear[i] - logsumexp(linear, b=weights * (times >= times[i])))
        for i in np.flatnonzero(events * weights)
    )


def softmax_likelihood(response, predictor):
    logs = log_softmax(predictor + response.offsets, axis=0)
    return logs[response.y.astype(int), np.arange(len(response.y))] @ response.weights


def survival(seed, n, spread=1.0):
    rng = np.random.default_rng(seed)
    weights, events = rng.choice([0, 1, 1, 2, 0.4], n), rng.random(n) < 0.7
    weights[0] = events[0] = 1
    response = Response.of(rng.integers(0, n, n), weights, rng.normal(size=n), events=events)
    return response, spread * rng.standard_normal(n)


def classes(seed, n, spread=1.0):
    rng = np.random.default_rng(seed)
    offset, predictor = spread * rng.standard_normal((2, 3, n))
    return Response.of(rng.integers(0, 3, n), rng.choice([0, 1, 2.5], n), offset), predictor


both = pytest.mark.parametrize(
    ("family", "example", "oracle"),
    [(Cox(), survival, partial_likelihood), (Multinomial(3), classes, softmax_likelihood)],
    ids=["cox", "multinomial"],
)


@both
@settings(max_examples=20)
@given(seed=st.integers(0, 999), n=st.integers(1, 12), spread=st.sampled_from([1, 30, 3000]))
def test_the_likelihood_and_its_slopes(family, example, oracle, seed, n, spread):
    response, predictor = example(seed, n, spread)
    total = family.log_likelihood(response, (), predictor)
    assert_allclose(total, oracle(response, predictor), atol=1e-9)
    steps = 1e-4 * np.eye(predictor.size).reshape(-1, *predictor.shape)
    slopes = [oracle(response, predictor + h) - oracle(response, predictor - h) for h in steps]
    gradient = family.derivatives(response, (), predictor)[0]
    assert_allclose(gradient.ravel(), np.divide(slopes, 2e-4), atol=1e-6)


@both
def test_the_whole_curvature(family, example, oracle):
    response, predictor = example(0, 30)
    u = np.random.default_rng(1).standard_normal(predictor.shape)
    around = [oracle(response, predictor + h * u) for h in (-1e-3, 0, 1e-3)]
    bent = np.sum(u * family.bend(response, (), predictor, u[None]))
    assert_allclose(bent, -np.diff(around, 2)[0] / 1e-6, rtol=1e-4)


@pytest.mark.parametrize(("n", "spread"), [(8, 1), (150, 1), (60, 4)])
def test_a_rows_density_is_what_the_partial_likelihood_owes_to_it(n, spread):
    response, predictor = survival(3, n, spread)
    whole, weights = partial_likelihood(response, predictor), response.weights
    without, added = (
        [partial_likelihood(response._replace(weights=w), predictor) - whole for w in changed]
        for changed in (weights * (1 - np.eye(n)), weights + np.eye(n))
    )
    draws = np.stack([0 * predictor, predictor])
    assert_allclose(-Cox().log_density(response, (), draws)[1], without, atol=1e-8)
    assert_allclose(Cox().log_predictive(response, (), draws)[1], added, atol=1e-8)


def test_a_response_that_is_split_and_joined_keeps_every_field():
    rng = np.random.default_rng(0)
    whole = Response.of(*rng.random((5, 9)))._replace(levels=rng.integers(0, 3, (2, 9)))
    joined = whole.take(slice(4)).followed_by(whole.take(slice(4, None))).for_kernels()
    for name, part in whole._asdict().items():
        assert part.size, f"Give this response its {name}."
        np.testing.assert_array_equal(getattr(joined, name), part, strict=True)
