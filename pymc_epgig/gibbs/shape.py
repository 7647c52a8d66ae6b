"""A change of the adaptive prior's shape that keeps each ``eta`` at about its quantile.

Given the ``eta``, thousands of values pin the shape. Given their quantiles only the data do, and
they say little. The map is linear in log eta between tabulated quantiles. Its Jacobian is exact, so
the table's error costs acceptance and never correctness.
"""

import math

import numpy as np

from pymc_epgig._jit import inner
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.law import (
    Law,
    Scales,
    State,
    eta_law,
    log_hyperprior,
    scales_of,
    set_scales,
)
from pymc_epgig.gibbs.likelihood import log_likelihood
from pymc_epgig.gibbs.tuning import SHAPE
from pymc_epgig.gibbs.workspace import LEVELS, Workspace
from pymc_epgig.linalg.columns import column_add
from pymc_epgig.special.logs import NO_LOGS, add_log, sum_of
from pymc_epgig.special.normalizer import log_normalizer


@inner
def _tabulate(gamma: float, omega: float, cumulative: np.ndarray, quantiles: np.ndarray) -> None:
    """Write log eta at ``LEVELS``, for beta and alpha that both equal ``omega``."""
    end, cells = math.acosh(1 + 40 / omega), len(cumulative) - 1
    width = 2 * end / cells
    cumulative[0], eta, growth = 0.0, math.exp(0.5 * width - end), math.exp(width)
    for i in range(cells):
        mass = math.exp(gamma * width * i - 0.5 * omega * (eta + 1 / eta))
        cumulative[i + 1], eta = cumulative[i] + mass, eta * growth
    i = 0
    for k in range(len(LEVELS)):
        level = LEVELS[k] * cumulative[cells]
        while cumulative[i + 1] < level:
            i += 1
        inside = (level - cumulative[i]) / (cumulative[i + 1] - cumulative[i])
        quantiles[k] = (i + inside) * width - end


@inner
def survey(
    law: Law, scales: Scales, room: Workspace, share: float, eta: float
) -> tuple[float, float]:
    """Return about the value that a share of the prior exceeds, and the share that exceeds eta."""
    (gamma, beta, alpha), quantiles = eta_law(law, scales), room.quantiles[0]
    _tabulate(gamma, math.exp(scales.shape), room.cumulative, quantiles)
    unit, high, low = math.sqrt(beta / alpha), 0, 0
    log_eta = math.log(eta / unit)
    for k in range(len(LEVELS) - 1):
        high, low = high + (LEVELS[k] < 1 - share), low + (quantiles[k] < log_eta)
    return unit * math.exp(quantiles[high]), 1 - LEVELS[low]


@inner
def _transport(
    law: Law, old: Scales, shape: float, eta: np.ndarray, room: Workspace
) -> tuple[Scales, float]:
    """Write the ``eta`` under another shape to ``room.per_group``.

    Return the new scales, and the log of the priors' ratio for the ``eta`` times the Jacobian.
    """
    new, out = Scales(old.sigma, old.s, shape), room.per_group
    (gamma, beta, alpha), (_, new_beta, new_alpha) = eta_law(law, old), eta_law(law, new)
    per_unit, new_unit = math.sqrt(alpha / beta), math.sqrt(new_beta / new_alpha)
    omega, new_omega = math.exp(old.shape), math.exp(shape)
    source, target = room.quantiles[0], room.quantiles[1]
    _tabulate(gamma, omega, room.cumulative, source)
    _tabulate(gamma, new_omega, room.cumulative, target)
    ratio = log_normalizer(gamma, omega, omega) - log_normalizer(gamma, new_omega, new_omega)
    ratio, logs, total, new_total = ratio * len(eta), NO_LOGS, 0.0, 0.0
    for g in range(len(eta)):
        before = eta[g] * per_unit
        x, k, span = math.log(before), 0, len(LEVELS) // 2
        while span:
            k, span = k + span * (source[k + span] <= x), span // 2
        slope = (target[k + 1] - target[k]) / (source[k + 1] - source[k])
        moved = target[k] + slope * (x - source[k])
        out[g] = after = math.exp(moved)
        ratio += gamma * (moved - x) + 0.5 * omega * (before + 1 / before)
        ratio -= 0.5 * new_omega * (after + 1 / after)
        logs = add_log(logs, 1.0, slope)
        total, new_total = total + eta[g], new_total + after * new_unit
    # The data fix the sum of the variances far better than its expectation.
    growth = total / new_total if law.learned else 1.0
    for g in range(len(eta)):
        out[g] *= new_unit * growth
    return Scales(old.sigma, old.s * math.sqrt(growth), shape), ratio + sum_of(logs)


@inner
def move_shape(
    rng: np.random.Generator,
    design: Design,
    law: Law,
    state: State,
    room: Workspace,
    stride: float,
    visible: float,
    exact: bool,
) -> None:
    """Offer a step of the shape. Small coefficients follow their prior sd, and large ones stay."""
    old, heading = scales_of(state), state.heading[0]
    # Once the prior is nearly normal, the shape changes it less. Steps are even in this measure.
    position = math.asinh(math.exp(-0.5 * old.shape)) - 0.5 * heading * stride * (
        0.5 + rng.random()
    )
    shape = -2 * math.log(math.sinh(position)) if position > 0 else math.inf
    # Keeping a direction until it fails goes twice as far as a random walk (Gustafson 1998).
    state.heading[0], state.tallies[SHAPE, 0] = -heading, state.tallies[SHAPE, 0] + 1
    if log_hyperprior(law, Scales(old.sigma, old.s, shape)) == -math.inf:
        return
    new, ratio = _transport(law, old, shape, state.eta, room)
    fit, part, changes, logs = room.fit, room.per_row, room.per_column, NO_LOGS
    for i in range(len(part)):
        part[i] = 0.0
    for g in range(len(state.eta)):
        before, after = state.eta[g], room.per_group[g]
        # What the squared ratio of a coefficient to its prior sd is multiplied by.
        fall = (visible + before) / (visible + after)
        growth = math.sqrt(fall * after / before) - 1
        for j in range(law.bounds[g], law.bounds[g + 1]):
            changes[j] = growth * state.coef[j]
            column_add(design.X, j, changes[j], part)
            logs = add_log(logs, 0.5, fall)
            ratio += 0.5 * (1 - fall) * state.coef[j] ** 2 / before
    logs = add_log(logs, 0.5, (1 + math.exp(shape)) / (1 + math.exp(old.shape)))
    ratio += sum_of(logs) + log_hyperprior(law, new) - log_hyperprior(law, old)
    ratio += log_likelihood(design, state, room, old.sigma, 1.0, exact)
    if (
        ratio
        > log_likelihood(design, state, room, old.sigma, 0.0, exact) - rng.standard_exponential()
    ):
        set_scales(state, new)
        state.heading[0], state.tallies[SHAPE, 1] = heading, state.tallies[SHAPE, 1] + 1
        for g in range(len(state.eta)):
            state.eta[g] = room.per_group[g]
        for j in range(len(state.mixing)):
            state.coef[j] += changes[j]
        for i in range(len(fit)):
            fit[i] += part[i]
