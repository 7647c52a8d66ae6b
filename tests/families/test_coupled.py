"""The likelihoods that tie rows or classes together, against their definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import log_softmax

from pymc_epgig.families import Response
from pymc_epgig.families.cox import Cox
from pymc_epgig.families.multinomial import Multinomial
from tests.families.test_risk_sets import cohort, partial_likelihood


def softmax_likelihood(response, predictor):
    logs = log_softmax(predictor + response.offsets, axis=0)
    return logs[response.y.astype(int), np.arange(len(response.y))] @ response.weights


def classes(seed, n, spread=1.0):
    rng = np.random.default_rng(seed)
    offset, predictor = spread * rng.standard_normal((2, 3, n))
    return Response.of(rng.integers(0, 3, n), rng.choice([0, 1, 2.5], n), offset), predictor


both = pytest.mark.parametrize(
    ("family", "example", "oracle"),
    [(Cox(), cohort, partial_likelihood), (Multinomial(3), classes, softmax_likelihood)],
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


def test_a_response_that_is_split_and_joined_keeps_every_field():
    rng = np.random.default_rng(0)
    events, strata, subjects = rng.integers(0, 2, (3, 9))
    whole = Response.of(*1 + rng.random((4, 9)))
    whole = whole.timed(events=events, starts=rng.random(9), strata=strata, subjects=subjects)
    whole = whole._replace(levels=rng.integers(0, 3, (2, 9)), level_values=rng.random((2, 9)))
    joined = whole.take(slice(4)).followed_by(whole.take(slice(4, None))).for_kernels()
    for name, part in whole._asdict().items():
        assert name == "risk_sets" or np.size(part), f"Give this response its {name}."
        np.testing.assert_equal(getattr(joined, name), part)
