import math

import numpy as np
import pytest
from scipy import stats

from pymc_epgig._runtime.jit import kernel
from pymc_epgig.special.polya_gamma import draw_polya_gamma


@kernel(cache=False)
def fill(rng, b, z, out):
    for i in range(len(out)):
        out[i] = draw_polya_gamma(rng, b, z)
    return out


@pytest.mark.parametrize("z", [0.0, 0.005, 1.0, -3.1, 3.2, 9.0, 178.0, 1e6])
@pytest.mark.parametrize("b", [0.02, 0.5, 1.0, 1.4, 4.5, 20.0])
def test_the_mean_and_the_laplace_transform(b, z):
    draws = fill(np.random.default_rng(1), b, z, np.empty(100_000))
    mean = b * (math.tanh(z / 2) / (2 * z) if z else 0.25)
    assert abs(draws.mean() - mean) < 4 * stats.sem(draws)
    for t in np.array([0.3, 1.0]) / min(draws.std(), mean):
        root = math.sqrt(z * z / 4 + t / 2)
        # The difference of the two log cosh terms is written so that it does not cancel.
        tails = math.log1p(math.exp(-abs(z))) - math.log1p(math.exp(-2 * root))
        values = np.exp(-t * draws - b * (tails - t / 2 / (root + abs(z) / 2)))
        assert abs(values.mean() - 1) < 4 * stats.sem(values)


@pytest.mark.parametrize("b", [0.0, 1e-300, 1e-20])
@pytest.mark.parametrize("z", [0.0, 40.0, 1e100])
def test_tiny_counts_give_finite_draws(b, z):
    draws = fill(np.random.default_rng(1), b, z, np.empty(1000))
    assert np.isfinite(draws).all() and (draws >= 0).all() and (b or not draws.any())
