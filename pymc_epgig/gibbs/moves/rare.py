"""A move of the coefficients of rare indicators, under the exact likelihood.

If the few rows of such a column share an outcome, its likelihood is flat on one side, and only the
prior bounds the coefficient. A Gaussian surrogate crosses that range in very short steps.
"""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.likelihood import log_likelihood
from pymc_epgig.gibbs.schedule import ACTIVE, Tuning
from pymc_epgig.gibbs.state import Prior, State, width_of
from pymc_epgig.gibbs.workspace import Workspace
from pymc_epgig.linalg.columns import column_add

#: A column is rare if its sum of squares lies in about so many rows, or fewer.
RARE_ROWS = 12
#: The most coefficients that one call moves. Each costs a few passes over the rows.
MOST_MOVED = 2


def rare_columns(design: Design) -> np.ndarray:
    """Return the columns of a design that rest on few rows, with their copies for the classes."""
    X = design.block
    if design.X.sparse:
        second, fourth = (X**2).sum(axis=0), (X**4).sum(axis=0)
    else:
        second, fourth = np.einsum("ij,ij->j", X, X), np.einsum("ij,ij,ij,ij->j", X, X, X, X)
    rare = second**2 < RARE_ROWS * fourth
    return np.flatnonzero(rare.repeat(design.X.copies))


@inner
def _slice(
    rng: np.random.Generator, design: Design, state: State, work: Workspace, j: int, sd: float
) -> None:
    """Move coefficient ``j`` by elliptical slice sampling (Murray, Adams and MacKay 2010)."""
    for i in range(len(work.per_row)):
        work.per_row[i] = 0.0
    column_add(design.X, j, 1.0, work.per_row)
    now, other = state.coef[j], sd * rng.standard_normal()
    level = log_likelihood(design, state, work, 1.0, 0.0, True, 1.0) - rng.standard_exponential()
    angle = 2 * math.pi * rng.random()
    low, high = angle - 2 * math.pi, angle
    while high - low > 1e-12:
        change = now * (math.cos(angle) - 1) + other * math.sin(angle)
        if log_likelihood(design, state, work, 1.0, change, True, 1.0) > level:
            state.coef[j] += change
            column_add(design.X, j, change, work.fit)
            return
        low, high = (angle, high) if angle < 0 else (low, angle)
        angle = low + (high - low) * rng.random()


def move_rare(
    rng: np.random.Generator,
    design: Design,
    prior: Prior,
    state: State,
    work: Workspace,
    tuning: Tuning,
) -> None:
    """Move a few rare columns, of those that are unpenalized or whose prior is wide."""
    count, moved = len(tuning.rare), 0
    start = int(rng.random() * count)
    for k in range(count):
        j = tuning.rare[(start + k) % count]
        if j >= prior.bounds[-1]:
            sd = prior.free_sd[j - prior.bounds[-1]]
        else:
            eta = state.eta[np.searchsorted(prior.bounds, j, side="right") - 1]
            if eta <= ACTIVE * tuning.visible:
                continue
            sd = width_of(eta, prior.q) * state.mixing[j]
        _slice(rng, design, state, work, j, sd)
        moved += 1
        if moved == MOST_MOVED:
            return
