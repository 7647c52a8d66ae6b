"""The default prior in tensors, with Bessel functions that are plain arithmetic.

With γ = -1/4, a group of m coefficients needs K only at the order ν = 1/4 + m/2. Write
G_ν(x) = e^x x^ν K_ν(x), which is finite at 0. Rational functions give G at the orders 1/4 and 3/4
to within rounding, and a recurrence gives the others.
"""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_epgig._runtime.jit import inner
from pymc_epgig.distributions.formula_op import Formula, FormulaOp
from pymc_epgig.priors import default

#: The recurrence is unrolled, so larger groups are left to the general Bessel function.
LARGEST_GROUP = 64
#: Beyond this x the polynomials might overflow, and log G is lost in the rounding of x.
_LARGEST_X = 1e20

# G² as a ratio of polynomials in √x, highest power first. No term is negative, so none cancels.
# ``python -m benchmarks.fit_bessel`` prints them.
# fmt: off
_QUARTER_ABOVE = (
    -0.0021746396920677524, -0.0021613216366788497, 0.11614690730812625, 0.954206355587491,
    4.071901691971385, 11.343792124107424, 22.012524810656473, 30.057196055231856,
    28.04276457441563, 16.379229904962237, 4.647476009400967,
)
_QUARTER_BELOW = (
    -0.0013844186257456798, -0.0013759400883555325, 0.07368183919935144, 0.6072086441209404,
    2.6062225977459597, 7.335687163738585, 14.493912663887357, 20.442689154251628,
    20.288774713480368, 13.514013991797855, 5.436283206233381, 1.0,
)
_THREE_QUARTERS_ABOVE = (
    0.0628750682563797, 0.6159177919394101, 3.1372046056087903, 10.436140363186754,
    24.680972741116918, 43.01130274696312, 55.95549389923677, 54.23745388000514,
    38.55619772664103, 19.371548840448206, 6.289008656810331, 1.0618241364909695,
)
_THREE_QUARTERS_BELOW = (
    0.040027511640972596, 0.39210544450159374, 1.984697884508347, 6.5213203508004645,
    15.096476996806192, 25.386053704471433, 31.113749175903198, 27.25508055121551,
    16.243650878458116, 5.922834526622839, 1.0,
)
# fmt: on


@inner(fastmath={"contract"}, forceinline=True)
def _horner(terms: tuple[float, ...], x: Any) -> Any:
    total = 0.0
    for term in terms:
        total = total * x + term
    return total


def bessel_terms(xp: Any, steps: int) -> Formula:
    """Return the formula for groups of up to ``2 * steps + 1`` coefficients.

    With r = 1 + t and x = ω√r, it maps (t, ω, m) to log(x^ν K_ν(x) / r^ν) and K_(ν-1)(x) / K_ν(x).
    """

    def formula(t: Any, omega: Any, size: Any) -> tuple[Any, ...]:
        order, length = 0.25 + size / 2, xp.sqrt(1 + t)
        x = omega * length
        capped = xp.where(x > _LARGEST_X, _LARGEST_X, x)
        root = xp.sqrt(capped)
        quarter = _horner(_QUARTER_ABOVE, root) / _horner(_QUARTER_BELOW, root)
        three_quarters = _horner(_THREE_QUARTERS_ABOVE, root) / _horner(_THREE_QUARTERS_BELOW, root)

        # The order rises by whole steps from 1/4 or 3/4. K is even in its order, so each of those
        # is the other's neighbour below.
        odd = size > 2 * xp.floor(size / 2)
        reached = xp.where(odd, 0.75, 0.25)
        log_g = xp.log(xp.where(odd, three_quarters, quarter)) / 2
        ratio = root * xp.sqrt(quarter / three_quarters)
        ratio = xp.where(odd, ratio, 1 / ratio)
        for _ in range(steps):
            growth, rising = 2 * reached + capped * ratio, reached < order
            log_g = log_g + xp.where(rising, xp.log(growth), 0.0)
            ratio, reached = xp.where(rising, capped / growth, ratio), reached + 1

        value = log_g - x - order * xp.log1p(t)
        # The ratio obeys Riccati's equation. This is its slope in log x.
        slope, half = x * (ratio * ratio - 1) + (2 * order - 1) * ratio, 0.5 / (1 + t)
        in_t = -(x * ratio + 2 * order) * half, slope * half
        return value, ratio, in_t[0], in_t[1], -ratio * length, slope / omega

    return formula


def _mixing_terms(sparsity: TensorVariable, knee: float) -> tuple[TensorVariable, ...]:
    """Return ω, log(ω^(1/4) K_(1/4)(ω)), and the K_(3/4)(ω) / K_(1/4)(ω) that makes E η = 1."""
    omega = pt.exp(default.shape_of(sparsity, knee, pt))
    return omega, *FormulaOp(bessel_terms, 0).on_tensors(0.0, omega, 0.0)


def adaptive_member(sparsity: TensorVariable, knee: float) -> dict[str, Any]:
    """Return the parameters of :meth:`AdaptivePrior.at` as PyTensor variables."""
    omega, _, ratio = _mixing_terms(sparsity, knee)
    return {"q": 2, "gamma": default.GAMMA, "beta": omega / ratio, "alpha": omega * ratio}


def spike_width(sparsity: TensorVariable, knee: float) -> TensorVariable:
    """Return about the width of the density's flat top: √β, until the slab closes in on it."""
    omega, _, ratio = _mixing_terms(sparsity, knee)
    return pt.sqrt(omega / (ratio * (1 + 4 * omega)))


def adaptive_logp(
    z: TensorVariable, groups: np.ndarray | None, sparsity: TensorVariable, knee: float
) -> TensorVariable:
    """Return the log density of the last axis of z, whose ``groups`` are numbered from 0."""
    omega, normalizer, ratio = (x[..., None] for x in _mixing_terms(sparsity, knee))
    squares, sizes = z * z, np.ones(1, dtype=int)
    if groups is not None:
        sizes = np.bincount(groups)
        squares = pt.zeros((*tuple(z.shape)[:-1], len(sizes)))[..., groups].inc(squares)
    precision, op = ratio / omega, FormulaOp(bessel_terms, int(sizes.max()) // 2)
    terms = op.on_tensors(squares * precision, omega, sizes)[0]
    constants = sizes / 2 * pt.log(precision / (2 * math.pi)) - normalizer
    return (terms + constants).sum(axis=-1)
