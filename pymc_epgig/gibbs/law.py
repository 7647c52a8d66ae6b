"""The prior on the standardised scale, and the state of a chain.

Coefficient j of group g is normal with standard deviation ``eta[g]**(1/q) * mixing[j]``.
``eta`` is GIG and absorbs the scale ``s = sigma * global_scale``; ``mixing`` turns the normal into
the exponential power. ``sigma`` is half-normal, and 1 in a logistic model.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_epgig._jit import kernel

#: The least scale of a coefficient, so that its variance stays clear of underflow.
LEAST_WIDTH = 1e-140


class Law(NamedTuple):
    """The prior of a design's coefficients: the groups in order, then the unpenalized ones.

    Attributes
    ----------
    q, gamma, beta, alpha, eta : float
        The prior at ``s = 1``. ``eta`` is 0 unless it is fixed.
    fixed_slab : bool
        Whether ``s`` scales the spike alone, and not the whole prior.
    global_scale : float
        The scale of the half-Cauchy prior if ``learned``, or else the value.
    learned : bool
    bounds : ndarray of int
        Group ``g`` holds the columns ``bounds[g]:bounds[g + 1]``.
    free_sd : ndarray
        The prior standard deviations of the remaining columns.
    """

    q: float
    gamma: float
    beta: float
    alpha: float
    eta: float
    fixed_slab: bool
    global_scale: float
    learned: bool
    bounds: np.ndarray
    free_sd: np.ndarray


class State(NamedTuple):
    """The position of a chain. Updates write into these arrays.

    Attributes
    ----------
    coef : ndarray
        One for each column of the design.
    scales : ndarray
        ``sigma`` and ``s``.
    eta : ndarray
        One for each group.
    mixing : ndarray
        One for each penalized column.
    weights, response : ndarray
        The precision and the value of each row, taken as Gaussian.
    """

    coef: np.ndarray
    scales: np.ndarray
    eta: np.ndarray
    mixing: np.ndarray
    weights: np.ndarray
    response: np.ndarray


@kernel(_nrt=False)
def power(x: float, exponent: float) -> float:
    """Return ``x**exponent``, at no cost for the exponents that q = 1 and q = 2 give."""
    if exponent == 1.0:
        return x
    if exponent == 2.0:
        return x * x
    return math.sqrt(x) if exponent == 0.5 else x**exponent


@kernel(_nrt=False)
def width_of(eta: float, q: float) -> float:
    """Return the scale of the coefficients under a given ``eta``."""
    return max(power(eta, 1 / q), LEAST_WIDTH)


@kernel(_nrt=False)
def columns_of(law: Law, g: int) -> range:
    """Return the columns of a group. The unpenalized ones count as one after the last."""
    last = g + 1 == len(law.bounds)
    return range(law.bounds[g], law.bounds[g] + len(law.free_sd) if last else law.bounds[g + 1])


@kernel(_nrt=False)
def eta_law(law: Law, s: float) -> tuple[float, float, float]:
    """Return the GIG parameters of ``eta`` at the scale ``s``."""
    unit = power(s, law.q)
    return law.gamma, law.beta * unit, law.alpha if law.fixed_slab else law.alpha / unit


@kernel(_nrt=False)
def log_hyperprior(law: Law, sigma: float, s: float) -> float:
    """Return the log density of ``(log sigma, log s)``, up to a constant."""
    density = math.log(sigma) - 0.5 * sigma * sigma
    if law.learned:
        ratio = s / (sigma * law.global_scale)
        density -= math.log(ratio + 1 / ratio)
    return density
