"""One canonical form for every univariate distribution of the package, and draws from it.

The form is five floats, ``(kind, q, gamma, beta, alpha)``. With η ~ GIG(γ, β, α), x is as follows.

============  ===========================================================================
``POSITIVE``  x = η; q is 1
``FIXED``     x is exponential power of order q and scale 1/α. Then |x|^q = η, if γ = 1/q
              and β = 0, which the form must state
``MIXED``     x is exponential power of order q and scale η
============  ===========================================================================
"""

import math
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from pymc_epgig._runtime.jit import inner, kernel, shared
from pymc_epgig.special.broadcasting import Floats, broadcast
from pymc_epgig.special.normalizer import is_proper
from pymc_epgig.special.variates import STRIPS, draw_exponential_power, draw_gig, fill_gig

POSITIVE, FIXED, MIXED = 0.0, 1.0, 2.0

type Size = int | tuple[int, ...] | None


@inner
def is_valid(q: float, gamma: float, beta: float, alpha: float) -> bool:
    """Tell whether the parameters describe a distribution."""
    return 0.0 < q < math.inf and is_proper(gamma, beta, alpha)


@shared
def draw(
    rng: np.random.Generator, kind: float, q: float, gamma: float, beta: float, alpha: float
) -> float:
    """Draw from a canonical form, or return NaN if it is not valid."""
    if not is_valid(q, gamma, beta, alpha):
        return math.nan
    eta = 1 / alpha if kind == FIXED else draw_gig(rng, gamma, beta, alpha)
    return eta if kind == POSITIVE else draw_exponential_power(rng, q, eta)


@kernel
def _draw_loop(rng: np.random.Generator, kind: float, v: Floats) -> None:
    for i in range(v.shape[1]):
        v[4, i] = draw(rng, kind, v[0, i], v[1, i], v[2, i], v[3, i])


def draw_array(
    rng: np.random.Generator, kind: float, *parameters: ArrayLike, size: Size = None
) -> Floats:
    """Broadcast :func:`draw`, to the shape ``size`` if that is given."""
    shape = None if size is None else tuple(np.array(size, ndmin=1).tolist())
    # The kernels release the GIL, and numba does not take the lock as NumPy's own methods do.
    with rng.bit_generator.lock:
        many = kind == POSITIVE and shape and math.prod(shape) >= 500
        if many and not any(map(np.ndim, parameters)):
            _, gamma, beta, alpha = np.array(parameters, dtype=float)
            out = np.empty(shape or ())
            fill_gig(rng, gamma, beta, alpha, out.ravel(), np.empty(STRIPS))
            return out
        return broadcast(partial(_draw_loop, rng, kind), *parameters, shape=shape)
