import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pymc_epgig.potts.bregman import largest_variance
from pymc_epgig.potts.likelihood import build_layout, build_likelihood, evaluate


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    sizes=st.lists(st.integers(2, 6), min_size=2, max_size=19),
    n=st.sampled_from([3, 40, 500]),
    seed=st.integers(0, 1000),
)
def test_gradient_equals_the_dense_one_as_the_graph_grows_and_shrinks(dense, sizes, n, seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.integers(sizes, size=(n, len(sizes))), rng.exponential(size=n)
    layout = build_layout(np.array(sizes))
    data = build_likelihood(layout, X.T, weights)
    oracle, coupled = dense(X, [range(size) for size in sizes], weights), layout.slot >= 0
    for density in (0.0, 0.1, 1.0, 0.3, 0.05):
        active = np.repeat(rng.random(len(layout.pairs)) < density, np.diff(layout.bounds))
        couplings, fields = rng.normal(size=len(active)) * active, rng.normal(size=sum(sizes))
        gradient, field_gradient = np.empty_like(couplings), np.empty_like(fields)
        loss = evaluate(data, couplings, fields, gradient, field_gradient)
        expected = oracle.evaluate(couplings[layout.slot] * coupled, fields)
        assert loss == pytest.approx(expected[0], abs=1e-11)
        assert_allclose(gradient[layout.slot] * coupled, expected[1], atol=1e-12)
        assert_allclose(field_gradient, expected[2], atol=1e-12)


@pytest.mark.parametrize("p", [5, 60])
def test_largest_variance(dense, p):
    X = np.random.default_rng(0).integers(4, size=(150, p))
    data = build_likelihood(build_layout(np.full(p, 4)), X.T, np.ones(150))
    D = dense(X, [range(4)] * p).D
    assert largest_variance(data) == pytest.approx(
        np.linalg.norm(D - D.mean(0), 2) ** 2 / 150, 1e-12
    )


def test_a_model_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError, match="100,000 variables"):
        build_layout(np.full(100_000, 21))
