from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pymc_epgig import priors
from pymc_epgig.special import gig_rvs

SIZE = 1000


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: gig_rvs(0.5, 1.0, 1.0, size=SIZE, random_state=rng),
        lambda rng: gig_rvs(np.full(SIZE, 0.5), 1.0, 1.0, random_state=rng),
        lambda rng: priors.laplace().rvs(SIZE, rng),
    ],
    ids=["one law", "a law each", "prior"],
)
def test_draws_wait_for_a_generator_that_another_thread_is_using(draw):
    expected, rng = draw(np.random.default_rng(0)), np.random.default_rng(0)
    with ThreadPoolExecutor(1) as pool:
        with rng.bit_generator.lock:
            pending = pool.submit(draw, rng)
            with pytest.raises(TimeoutError):
                pending.result(timeout=0.1)
        np.testing.assert_array_equal(pending.result(), expected)
