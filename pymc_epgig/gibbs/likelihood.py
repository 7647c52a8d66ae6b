"""The likelihood of a fit: the family's own, or the Gaussian form that its rows now have."""

import math

import numpy as np

from pymc_epgig._jit import inner, vectorized
from pymc_epgig.families import kernels
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.law import State
from pymc_epgig.gibbs.workspace import Workspace

#: The mean square that rounding leaves in an exact fit. Without it sigma would sink to 0.
ROUNDING = 1e-16


@inner(forceinline=True)
def set_parameters(design: Design, state: State, room: Workspace, sigma: float) -> None:
    """Write all the family's parameters to the workspace, with this for any noise scale."""
    if design.scaled:
        room.parameters[0] = sigma
    for k in range(len(state.parameters)):
        room.parameters[k + design.scaled] = state.parameters[k]


@vectorized
def _squares(state: State, fit: np.ndarray, part: np.ndarray, growth: float, n: int) -> float:
    """Return the weighted sum of squared residuals over the first ``n`` rows."""
    total, weights, response = 0.0, state.weights, state.response
    for i in range(n):
        total += weights[i] * (response[i] - fit[i] - growth * part[i]) ** 2
    return total


@inner(forceinline=True)
def log_likelihood(
    design: Design, state: State, room: Workspace, sigma: float, growth: float, exact: bool
) -> float:
    """Return the log likelihood of ``fit + growth * per_row``: exact, or given the weights."""
    fit, part, n = room.fit, room.per_row, len(design.response.y)
    total = -0.5 * design.anchor * (fit[-1] + growth * part[-1]) ** 2
    if design.scaled:
        total -= 0.5 * design.n_observations * ROUNDING / sigma**2
    if not exact:
        total -= 0.5 * _squares(state, fit, part, growth, n) * (state.sigma[0] / sigma) ** 2
        return total - design.n_observations * math.log(sigma)
    for i in range(n):
        room.trial[i] = fit[i] + growth * part[i]
    set_parameters(design, state, room, sigma)
    return total + kernels.log_likelihood(
        design.kernels, design.response, room.parameters, room.trial
    )


@inner
def draw_rows(rng: np.random.Generator, design: Design, state: State, room: Workspace) -> None:
    """Update the family's other parameters, and give each row a Gaussian precision and response."""
    set_parameters(design, state, room, state.sigma[0])
    kernels.draw_rows(
        design.kernels,
        rng,
        design.response,
        room.parameters,
        room.fit,
        state.weights,
        state.response,
    )
    for k in range(len(state.parameters)):
        state.parameters[k] = room.parameters[k + design.scaled]
