"""The exponential power distribution as a scale mixture of normals."""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner
from pymc_epgig.special.variates import draw_inverse_gaussian


@inner
def draw_normal_scale(rng: np.random.Generator, q: float, x: float) -> float:
    """Draw the standard deviation behind ``x``, whose density is ``exp(-|x|^q / 2)``, q <= 2.

    The precision is inverse Gaussian at q = 1, and otherwise exponentially tilted stable.
    """
    if q == 2.0:
        return 1.0
    if q == 1.0:
        return 1 / math.sqrt(draw_inverse_gaussian(rng, 0.5 / abs(x), 0.25))
    # exp(-|x|^q / 2) = E exp(-x^2 S) for S stable. A tilt is imposed by rejection, on pieces small
    # enough that each is accepted at least once in e tries (Hofert 2011).
    index = 0.5 * q
    pieces = max(math.ceil(0.5 * abs(x) ** q), 1)
    log_unit, total = -math.log(2.0 * pieces) / index, 0.0
    while pieces:
        # Kanter's representation of a positive stable variable.
        angle = math.pi * (1 - rng.random())
        ratio = math.sin((1 - index) * angle) / rng.standard_exponential()
        log_stable = ((1 - index) * math.log(ratio) - math.log(math.sin(angle))) / index
        piece = math.sin(index * angle) * math.exp(log_unit + log_stable)
        if not x * x * piece > rng.standard_exponential():
            total += piece
            pieces -= 1
    return 1 / math.sqrt(2 * total)
