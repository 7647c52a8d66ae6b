"""A Hamiltonian move of the visible and the unpenalized coefficients, under the exact likelihood.

Where the classes separate, the likelihood is flat between walls. Gaussian rows then allow only
steps as short as a wall is thick, whereas a trajectory bounces off the walls and goes on.
"""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.likelihood import expand
from pymc_epgig.gibbs.schedule import LEAPFROG, HMCSettings
from pymc_epgig.gibbs.state import Prior, State, columns_of, width_of
from pymc_epgig.gibbs.workspace import Workspace
from pymc_epgig.linalg.columns import column_add, column_dot

#: The steps in a trajectory.
LEAPFROG_STEPS = 16


@inner
def _choose_columns(
    rng: np.random.Generator, prior: Prior, state: State, work: Workspace, settings: HMCSettings
) -> int:
    """List the unpenalized and the visible columns with their prior precisions, and count them."""
    columns, precision, count = work.hmc_columns, work.hmc_vectors[0], 0
    # The groups are taken from a random place on, so that all get a turn if there are too many.
    groups = len(state.eta)
    start = int(rng.random() * groups)
    for k in range(groups + 1):
        free = k == 0
        g = groups if free else start - k if k <= start else start - k + groups
        if not (free or state.eta[g] > settings.least):
            continue
        for j in columns_of(prior, g):
            if count == settings.most:
                return count
            if free:
                sd = prior.free_sd[j - prior.bounds[-1]]
            else:
                sd = width_of(state.eta[g], prior.q) * state.mixing[j]
            columns[count], precision[count] = j, sd**-2
            count += 1
    return count


def move_hamiltonian(
    rng: np.random.Generator,
    design: Design,
    prior: Prior,
    state: State,
    work: Workspace,
    settings: HMCSettings,
) -> None:
    """Follow one trajectory. A coefficient's mass is its prior precision plus the information."""
    count = _choose_columns(rng, prior, state, work, settings)
    columns, fit, vectors = work.hmc_columns, work.per_row, work.hmc_vectors
    precision, mass, position, momentum = vectors[0], vectors[1], vectors[2], vectors[3]
    for k in range(count):
        position[k] = state.coef[columns[k]]
        mass[k] = precision[k] + settings.information[columns[k]]
        momentum[k] = math.sqrt(mass[k]) * rng.standard_normal()
    for i in range(len(fit)):
        fit[i] = work.fit[i]

    def energy(log_likelihood: float) -> float:
        squares = 0.0
        for k in range(count):
            squares += momentum[k] ** 2 / mass[k] + precision[k] * position[k] ** 2
        return 0.5 * squares - log_likelihood

    def kick(time: float) -> None:
        for k in range(count):
            slope = column_dot(design.X, columns[k], work.slopes) - precision[k] * position[k]
            momentum[k] += time * slope

    step = settings.step * (0.3 + rng.random())
    density = expand(design, state, work, fit)
    start = energy(density)
    kick(0.5 * step)
    for t in range(1, LEAPFROG_STEPS + 1):
        for k in range(count):
            change = step * momentum[k] / mass[k]
            position[k] += change
            column_add(design.X, columns[k], change, fit)
        density = expand(design, state, work, fit)
        kick(step if t < LEAPFROG_STEPS else 0.5 * step)
    state.tallies[LEAPFROG, 0] += 1
    if start - energy(density) > -rng.standard_exponential():
        state.tallies[LEAPFROG, 1] += 1
        for k in range(count):
            state.coef[columns[k]] = position[k]
        for i in range(len(fit)):
            work.fit[i] = fit[i]
