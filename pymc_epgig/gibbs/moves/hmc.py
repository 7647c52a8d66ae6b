"""A Hamiltonian move of the visible and the unpenalized coefficients, under the exact likelihood.

Where the classes separate, the likelihood is flat between walls. Gaussian rows then allow only
steps as short as a wall is thick, whereas a trajectory bounces off the walls and goes on.
"""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.likelihood import expand
from pymc_epgig.gibbs.schedule import LEAPFROG, Tuning
from pymc_epgig.gibbs.state import Prior, State, columns_of, width_of
from pymc_epgig.gibbs.workspace import Workspace
from pymc_epgig.linalg.columns import column_add, column_dot

#: The steps in a trajectory.
LEAPFROG_STEPS = 16


@inner
def move_hamiltonian(
    rng: np.random.Generator,
    design: Design,
    prior: Prior,
    state: State,
    work: Workspace,
    tuning: Tuning,
) -> None:
    """Follow one trajectory. A coefficient's mass is its prior precision plus the information."""
    columns, fit, count, energy = work.hmc_columns, work.per_row, 0, 0.0
    position, momentum = work.hmc_vectors[0], work.hmc_vectors[1]
    precision, mass = work.hmc_vectors[2], work.hmc_vectors[3]
    for g in range(len(state.eta), -1, -1):
        free = g == len(state.eta)
        for j in columns_of(prior, g) if free or state.eta[g] > tuning.hmc.least else range(0):
            if count < tuning.hmc.most:
                sd = (
                    prior.free_sd[j - prior.bounds[-1]] if free else width_of(state.eta[g], prior.q)
                )
                columns[count], position[count] = j, state.coef[j]
                precision[count] = (sd if free else sd * state.mixing[j]) ** -2
                mass[count] = precision[count] + tuning.hmc.information[j]
                momentum[count] = math.sqrt(mass[count]) * rng.standard_normal()
                energy += (
                    momentum[count] ** 2 / mass[count] + precision[count] * position[count] ** 2
                )
                count += 1
    for i in range(len(fit)):
        fit[i] = work.fit[i]
    step, ratio = tuning.hmc.step * (0.3 + rng.random()), 0.5 * energy
    for t in range(LEAPFROG_STEPS + 1):
        density, end = expand(design, state, work, fit), t == LEAPFROG_STEPS
        ratio += -density if t == 0 else density if end else 0.0
        for k in range(count):
            slope = column_dot(design.X, columns[k], work.slopes) - precision[k] * position[k]
            momentum[k] += (0.5 if end or t == 0 else 1.0) * step * slope
            if end:
                ratio -= 0.5 * (momentum[k] ** 2 / mass[k] + precision[k] * position[k] ** 2)
            else:
                position[k] += step * momentum[k] / mass[k]
                column_add(design.X, columns[k], step * momentum[k] / mass[k], fit)
    state.tallies[LEAPFROG, 0] += 1
    if ratio > -rng.standard_exponential():
        state.tallies[LEAPFROG, 1] += 1
        for k in range(count):
            state.coef[columns[k]] = position[k]
        for i in range(len(fit)):
            work.fit[i] = fit[i]
