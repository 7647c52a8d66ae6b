"""The prior on the standardised scale, and the state of a chain.

Coefficient j of group g is normal with standard deviation ``eta[g]**(1/q) * mixing[j]``.
``eta`` is GIG and absorbs the scale ``s = sigma * global_scale``; ``mixing`` turns the normal into
the exponential power. ``sigma`` is half-normal, or 1 if the family has no noise scale.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pymc_epgig._runtime.calls import Indices, Table, by_reference
from pymc_epgig._runtime.jit import inner, kernel
from pymc_epgig.priors.default import log_shape_density, unit_parameters

#: The least scale of a coefficient, so that its variance stays clear of underflow.
LEAST_WIDTH = 1e-140


@by_reference
class Prior(NamedTuple):
    """The prior of a design's coefficients: the groups in order, then the unpenalized ones.

    Attributes
    ----------
    q, gamma, beta, alpha, eta : float
        The prior at ``s = 1``. ``eta`` is 0 unless it is fixed.
    adaptive : bool
        Whether the state's ``shape`` sets beta and alpha instead.
    knee : float
        The shape below which effects are so few that their number is uniform, not log-uniform.
    sparsity_prior : tuple of float
        The parameters of the sparsity's beta prior.
    global_scale : float
        The median of its prior if ``learned``, or else its value.
    learned : bool
    bounds : ndarray of int
        Group ``g`` holds the columns ``bounds[g]:bounds[g + 1]``.
    free_sd : ndarray
        The prior standard deviations of the remaining columns.
    others : ndarray of shape (terms, 2)
        For each other term of the model, its ``s`` over its ``global_scale``, and 0, 1 or 2 if that
        is fixed, half-Cauchy or adaptive. Their priors depend on ``sigma``.
    """

    q: float
    gamma: float
    beta: float
    alpha: float
    eta: float
    adaptive: bool
    knee: float
    sparsity_prior: tuple[float, float]
    global_scale: float
    learned: bool
    bounds: Indices
    free_sd: np.ndarray
    others: Table = np.empty((0, 2))

    @property
    def sizes(self) -> np.ndarray:
        """The number of columns in each group, and then of unpenalized ones."""
        return np.diff(self.bounds, append=self.bounds[-1] + len(self.free_sd))


class Scales(NamedTuple):
    """The parameters that all the coefficients share.

    Attributes
    ----------
    sigma, s : float
        The position of a blocked chain has an ``s`` and a shape for each block. The sds and the
        partial correlations of any random effects follow those ``s``.
    shape : float
        The log of √(αβ) under the adaptive prior. Other priors ignore it.
    """

    sigma: float
    s: Any
    shape: Any


class Position(NamedTuple):
    """A chain's coefficients, its shared scales, and the family's parameters other than sigma."""

    coef: np.ndarray
    scales: Scales
    parameters: np.ndarray

    def as_row(self) -> np.ndarray:
        """Return the fields end to end, which is how a chain records a position."""
        return np.hstack([self.coef, *self.scales, self.parameters])


@by_reference
class State(NamedTuple):
    """All that a chain carries from move to move. Updates write into these arrays.

    Attributes
    ----------
    coef : ndarray
        One for each column of the design.
    sigma, s, shape : ndarray of length 1
        The :class:`Scales`.
    parameters : ndarray
        The family's own, other than ``sigma``.
    direction : ndarray of length 1
        The direction of the shape's next step: 1 or -1, and independent of the rest.
    tallies : ndarray of shape (moves, 2)
        How many steps of each tuned move were proposed and accepted since warm-up last looked.
    eta : ndarray
        One for each group.
    mixing : ndarray
        One for each penalized column.
    weights, response : ndarray
        The precision and the value of each row, taken as Gaussian. They follow ``sigma``.
    """

    coef: np.ndarray
    sigma: np.ndarray
    s: np.ndarray
    shape: np.ndarray
    parameters: np.ndarray
    direction: np.ndarray
    tallies: Table
    eta: np.ndarray
    mixing: np.ndarray
    weights: np.ndarray
    response: np.ndarray


def prior_sd(prior: Prior, state: State) -> np.ndarray:
    """Return the prior standard deviation of every column."""
    widths = np.maximum(state.eta ** (1 / prior.q), LEAST_WIDTH)
    if len(widths) < len(state.mixing):
        widths = widths.repeat(np.diff(prior.bounds))
    return np.concatenate([widths * state.mixing, prior.free_sd])


@inner(forceinline=True)
def scales_of(state: State) -> Scales:
    """Return the shared parameters of a state."""
    return Scales(state.sigma[0], state.s[0], state.shape[0])


@inner(forceinline=True)
def set_scales(state: State, scales: Scales) -> None:
    """Write the shared parameters of a state."""
    state.sigma[0], state.s[0], state.shape[0] = scales


@inner(forceinline=True)
def power(x: float, exponent: float) -> float:
    """Return ``x**exponent``, at no cost for the exponents that q = 1 and q = 2 give."""
    if exponent == 1.0:
        return x
    if exponent == 2.0:
        return x * x
    return math.sqrt(x) if exponent == 0.5 else x**exponent


@inner(forceinline=True)
def width_of(eta: float, q: float) -> float:
    """Return the scale of the coefficients under a given ``eta``."""
    return max(power(eta, 1 / q), LEAST_WIDTH)


@inner(forceinline=True)
def columns_of(prior: Prior, g: int) -> range:
    """Return the columns of a group. The unpenalized ones count as one after the last."""
    last = g + 1 == len(prior.bounds)
    return range(
        prior.bounds[g], prior.bounds[g] + len(prior.free_sd) if last else prior.bounds[g + 1]
    )


@inner
def spread(prior: Prior, per_group: np.ndarray, per_column: np.ndarray) -> None:
    """Give each penalized column its group's value."""
    groups = len(prior.bounds) - 1
    if prior.bounds[-1] == groups:
        for g in range(groups):
            per_column[g] = per_group[g]
    else:
        for g in range(groups):
            for j in range(prior.bounds[g], prior.bounds[g + 1]):
                per_column[j] = per_group[g]


@inner(forceinline=True)
def in_turn(start: int, stop: int, step: int, forward: bool) -> range:
    """Return a range of whole steps, or its reverse."""
    return range(start, stop, step) if forward else range(stop - step, start - step, -step)


@kernel(_nrt=False)
def eta_prior(prior: Prior, scales: Scales) -> tuple[float, float, float]:
    """Return the GIG parameters of ``eta``."""
    beta, alpha = unit_parameters(scales.shape) if prior.adaptive else (prior.beta, prior.alpha)
    unit = power(scales.s, prior.q)
    return prior.gamma, beta * unit, alpha / unit


@kernel(_nrt=False)
def log_hyperprior(prior: Prior, scales: Scales) -> float:
    """Return the log density of ``(log sigma, log s, shape)``, up to a constant."""
    density = math.log(scales.sigma) - 0.5 * scales.sigma**2
    if prior.learned:
        # The first power is a half-Cauchy distribution, and the second a uniform R².
        ratio = scales.s / (scales.sigma * prior.global_scale)
        density -= (2 if prior.adaptive else 1) * math.log(ratio + 1 / ratio)
    for k in range(len(prior.others)):
        ratio = prior.others[k, 0] / scales.sigma
        density -= prior.others[k, 1] * math.log(ratio + 1 / ratio)
    if prior.adaptive:
        density += log_shape_density(scales.shape, prior.knee, prior.sparsity_prior)
    return density
