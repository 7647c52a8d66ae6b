"""A penalty on the norms of groups, in the form that the compiled solver takes."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pymc_epgig._runtime.jit import inner, kernel

#: Tabulated curves cover these values of log u, in pieces of width ``STEP``.
LOWEST, HIGHEST, STEP = -46.0, 28.0, 1 / 64
SMALLEST = math.exp(LOWEST)


class Penalty(NamedTuple):
    """A penalty for every strength λ. ``scaling.scale_penalty`` makes one.

    A group of norm r = ‖b‖_q costs λ' ρ U(r/ρ), where λ' is λ times the group's factor, and ρ is
    ``unit`` or, if that is 0, λ' itself. If ``tables`` is ``None``, the curve U is ridge's u² / 2
    at power 2, and otherwise log(1 + bend u) / bend. These are the estimators' defaults, which
    share one compiled solver. U is u^power / power if ``tables`` is empty, and else tabulated.

    Attributes
    ----------
    q, bend, unit : float
    factors : ndarray
        For each group. 0 leaves it unpenalized, and infinity holds it at zero.
    thresholds : ndarray
        The KKT thresholds: a group stays at zero until its gradient's norm passes λ times its own.
    powers : ndarray
        U grows like this power of u near zero: 1 at a corner, less at a cusp, 0 at a pole.
    curves : ndarray of int
        The table of each group.
    tables : ndarray of shape (curves, pieces, 5)
        U as a piecewise polynomial in log u.
    ridges : ndarray
        A group whose factor is 0 costs r²/2 times this, at any strength.
    """

    q: float
    bend: float
    unit: float
    factors: np.ndarray
    thresholds: np.ndarray
    powers: np.ndarray
    curves: np.ndarray
    tables: np.ndarray | None
    ridges: np.ndarray

    @property
    def selects(self) -> bool:
        """Whether the penalty can hold a group at exactly zero."""
        return self.unit == 0.0

    @property
    def is_ridge(self) -> bool:
        """Whether it is a multiple of the squared Euclidean norm."""
        return self.tables is None and not self.selects

    def value(self, norms: ArrayLike, strength: float) -> np.ndarray:
        """Return the penalty of each group, given the groups' norms along the last axis."""
        return self._map(norms, strength)[0]

    def slope(self, norms: ArrayLike, strength: float) -> np.ndarray:
        """Return the derivative of :meth:`value`: the weights of the next reweighted problem."""
        return self._map(norms, strength)[1]

    def _map(self, norms: ArrayLike, strength: float) -> np.ndarray:
        sizes = np.broadcast_arrays(np.abs(norms), self.factors)[0]
        result = np.empty((2, sizes.size))
        _evaluate(self, float(strength), sizes.astype(np.float64).flatten(), result)
        return result.reshape(2, *sizes.shape)


def power_penalty(q: float, power: ArrayLike, factors: np.ndarray, unit: float) -> Penalty:
    """Return the penalty with U = u^power / power. Only a corner gets a KKT threshold."""
    return Penalty(
        q=float(q),
        bend=0.0,
        unit=float(unit),
        factors=factors,
        thresholds=np.where(np.equal(power, 1) | (factors == np.inf), factors, 0.0),
        powers=np.full(len(factors), power, dtype=np.float64),
        curves=np.zeros(len(factors), dtype=np.int64),
        tables=np.empty((0, 0, 5)),
        ridges=np.zeros(len(factors)),
    )


@inner
def _look_up(tables: np.ndarray, curve: int, power: float, u: float) -> tuple[float, float]:
    """Return U(u) and its slope. Outside the table U is a power below and a logarithm above."""
    x = math.log(max(u, SMALLEST)) - LOWEST
    # This way round, a NaN from an overflowing step stays inside the table.
    piece = int(x / STEP) if x / STEP < tables.shape[1] else tables.shape[1] - 1
    offset = min(x - piece * STEP, STEP)
    height = rise = 0.0
    for i in range(5):
        height, rise = height * offset + tables[curve, piece, i], rise * offset + height
    if u < SMALLEST:
        share = u / SMALLEST
        return max(height, 0.0) * share**power, rise / SMALLEST * share ** (power - 1)
    return max(height + rise * (x - piece * STEP - offset), 0.0), rise / u


@inner(forceinline=True)
def _curve(
    tables: np.ndarray | None, curve: int, power: float, bend: float, u: float
) -> tuple[float, float]:
    """Return U(u) and its slope. numba compiles only the branch that ``tables`` calls for."""
    if tables is None:
        if power == 2.0:
            return u * u / 2, u
        return math.log1p(bend * u) / bend if bend else u, 1 / (1 + bend * u)
    if len(tables):
        return _look_up(tables, curve, power, u)
    return u**power / power, u if power == 2.0 else 1.0 if power == 1.0 else u ** (power - 1)


@inner(forceinline=True)
def cost(penalty: Penalty, g: int, strength: float, r: float) -> tuple[float, float]:
    """Return a group's penalty and its slope in the norm. Inlining drops whichever is unused."""
    height = strength * penalty.factors[g]
    if height == 0.0:
        return penalty.ridges[g] * r * r / 2, penalty.ridges[g] * r
    width, power = penalty.unit or height, penalty.powers[g]
    value, slope = _curve(penalty.tables, penalty.curves[g], power, penalty.bend, r / width)
    return height * width * value if r else 0.0, height * slope


@kernel(_nrt=False)
def _evaluate(penalty: Penalty, strength: float, norms: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(norms)):
        out[0, i], out[1, i] = cost(penalty, i % len(penalty.factors), strength, norms[i])
