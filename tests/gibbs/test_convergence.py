import arviz as az
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from pymc_epgig.gibbs.convergence import diagnose


@settings(max_examples=25)
@given(
    chains=st.integers(2, 4),
    length=st.integers(20, 301),
    memory=st.floats(-0.6, 0.98),
    digits=st.sampled_from([0, 12]),
    seed=st.integers(0, 100),
)
def test_the_statistics_are_those_of_arviz(chains, length, memory, digits, seed):
    noise = np.random.default_rng(seed).standard_t(3, (chains, length, 3))
    draws = lfilter([1], [1, -memory], noise, axis=1).round(digits)
    rhat, ess = diagnose(draws)
    data = az.from_dict({"posterior": {"x": draws}})
    np.testing.assert_allclose(rhat, az.rhat(data)["x"], rtol=1e-3)
    np.testing.assert_allclose(ess, az.ess(data)["x"], rtol=1e-8)


def test_a_constant_or_too_short_a_run_has_no_diagnostics():
    assert np.isnan(diagnose(np.ones((2, 50, 1)))).all()
    assert np.isnan(diagnose(np.arange(6.0).reshape(2, 3, 1))).all()
