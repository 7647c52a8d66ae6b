import math

import mpmath
import numba
import numpy as np
import pytest

from pymc_epgig.special import elementary

RNG = np.random.default_rng(0)
POSITIVE = np.exp(np.r_[RNG.uniform(-700, 700, 300), RNG.normal(0, 1, 300), RNG.normal(0, 1e-9, 9)])


def apply(function, values):
    # The sum lets LLVM reorder what it may, as the callers' loops do.
    @numba.njit(fastmath={"reassoc", "contract"})
    def loop(x, out):
        total = 0.0
        for i in range(len(x)):
            out[i] = function(x[i])
            total += out[i]
        return total

    loop(values, out := np.empty_like(values))
    return out


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p"])
def test_the_error_is_a_few_units_in_the_last_place(name):
    values = np.log(POSITIVE) if name.startswith("exp") else POSITIVE
    with mpmath.workdps(40):
        exact = [float(getattr(mpmath, name)(x)) for x in values]
    np.testing.assert_allclose(apply(getattr(elementary, name), values), exact, rtol=7e-16)


def test_exp_overflows_and_underflows_as_libm_does():
    values = np.tile([-math.inf, -1e300, -746, -740, 0, 709.78, 709.79, math.inf, math.nan], 5)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(apply(elementary.exp, values), np.exp(values), rtol=7e-16)
