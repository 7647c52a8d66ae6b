"""Gaussian moves for any likelihood: a surrogate proposes, and Metropolis corrects.

Row i of the surrogate has a fixed weight W. With f its fit and g the likelihood's slope there, its
response is drawn about one Newton step: z ~ N(f + g/W, t/W²). That is an auxiliary variable, as in
Titsias and Papaspiliopoulos (2018). Any moves that are reversible for the Gaussian model of z then
make a proposal, whose acceptance needs neither the prior nor the moves' own densities.

The *damping* t is the part of W that the likelihood's curvature does not explain. It holds the fit
near its last value, and takes up the errors in W. Any function of f would do for g. So where the
likelihood is nearly Gaussian, g is mostly that Gaussian's slope, and t can be all but 0. With few
columns the surrogate has a row for each column, and only the acceptance reads the data.

The noise in z is part of the chain's state. A fit that has moved leaves z behind it, so the next z
is put about as far ahead (Adler 1981). That halves the number of proposals that damping costs.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_epgig._runtime.calls import Table, by_reference
from pymc_epgig._runtime.jit import inner
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.likelihood import expand, multiply
from pymc_epgig.gibbs.state import State
from pymc_epgig.gibbs.workspace import Workspace
from pymc_epgig.linalg.cholesky import dot
from pymc_epgig.linalg.passes import all_dots

#: The share of its noise that a response keeps, with the sign turned.
PERSISTENCE = 0.9


@by_reference
class Memory(NamedTuple):
    """What the kernels keep from one call to the next. A number is an array of length 1.

    Attributes
    ----------
    carried : ndarray of shape (2, rows)
        From one proposal to the next: g, and the response's noise in units of its sd.
    saved : ndarray
        The state to go back to.
    log_likelihood, excess : ndarray
        At that state: the exact log likelihood, and the :func:`_excess` of the response.
    gain : ndarray
        The total curvature, to which a ``profile`` is scaled. Without one it is 1.
    sums : ndarray of shape (4, rows of the data)
        Of the curvature, its square, the fit and the slope, since warm-up last looked.
    cutpoints : ndarray
        The same sums of any cutpoints.
    visits, proposals, acceptances : ndarray
        Since then: the states in those sums, the proposals, and their summed probabilities.
    """

    carried: Table
    saved: np.ndarray
    log_likelihood: np.ndarray
    excess: np.ndarray
    gain: np.ndarray
    sums: Table
    cutpoints: np.ndarray
    visits: np.ndarray
    proposals: np.ndarray
    acceptances: np.ndarray


@by_reference
class Surrogate(NamedTuple):
    """The Gaussian model in which moves are proposed. Its weights and response are the state's.

    Attributes
    ----------
    design, work : Design, Workspace
        The chain's own, unless the rows are compressed.
    lift : ndarray
        If they are, the matrix that turns slopes in the coefficients into slopes in its rows.
    damping : ndarray
        It is 0 for a row that is Gaussian already, and has the response 0.
    pulls : ndarray
        The fixed Gaussian's slope in each row, at a fit of 0.
    cutpoint_pulls : ndarray of shape (cutpoints, rows)
        What a unit of each cutpoint adds to that slope.
    profile : ndarray of shape (3, rows), or empty
        A usual fit, and the weights and the damping for each unit of its total curvature, which
        the family's parameters set.
    follow : float
        The share of g that is the likelihood's own slope.
    decisive : float
        The rise in log likelihood for which greedy warm-up accepts a proposal untested. After
        warm-up it is infinite.
    memory : Memory
    """

    design: Design
    work: Workspace
    lift: Table
    damping: np.ndarray
    pulls: np.ndarray
    cutpoint_pulls: Table
    profile: Table
    follow: float
    decisive: float
    memory: Memory


@inner
def _transfer(state: State, work: Workspace, saved: np.ndarray, back: bool) -> None:
    """Save what the moves change, or put it back."""
    at = 0
    for array in (
        state.coef,
        state.eta,
        state.mixing,
        state.s,
        state.shape,
        state.direction,
        work.fit,
    ):
        source, target = (saved[at:], array) if back else (array, saved[at:])
        for i in range(len(array)):
            target[i] = source[i]
        at += len(array)


@inner
def _expand(design: Design, state: State, work: Workspace, surrogate: Surrogate) -> float:
    """Return the exact log likelihood, and write g to the surrogate's ``per_row``."""
    density = expand(design, state, work, work.fit)
    follow, slopes, fit = surrogate.follow, surrogate.work.per_row, surrogate.work.fit
    lift, scores = surrogate.lift, work.per_column
    if len(lift) and follow:
        all_dots(design.X, work.slopes, scores)
    for i in range(len(fit)):
        slopes[i] = surrogate.pulls[i] - (state.weights[i] - surrogate.damping[i]) * fit[i]
    for k in range(len(surrogate.cutpoint_pulls)):
        for i in range(len(fit)):
            slopes[i] += state.parameters[k] * surrogate.cutpoint_pulls[k, i]
    if follow:
        for i in range(len(fit)):
            own = dot(lift[i], scores, len(lift)) if len(lift) else work.slopes[i]
            slopes[i] += follow * (own - slopes[i])
    return density


@inner
def _excess(state: State, surrogate: Surrogate, slopes: np.ndarray) -> float:
    """Return the log density of the surrogate's response as drawn, over that in its own model."""
    total, fit = 0.0, surrogate.work.fit
    for i in range(len(fit)):
        residual = state.response[i] - fit[i]
        total += state.weights[i] * residual * residual
        if surrogate.damping[i]:
            total -= (state.weights[i] * residual - slopes[i]) ** 2 / surrogate.damping[i]
    return 0.5 * total


@inner
def _follow_parameters(design: Design, state: State, work: Workspace, surrogate: Surrogate) -> None:
    """Scale the weights to the family's parameters, which no move on the surrogate changes."""
    profile, gain = surrogate.profile, 0.0
    expand(design, state, work, profile[0])
    for i in range(len(design.response.y)):
        gain += work.curvatures[i]
    for i in range(len(design.response.y)):
        state.weights[i], surrogate.damping[i] = gain * profile[1, i], gain * profile[2, i]
    surrogate.memory.gain[0] = gain


def draw_auxiliary(
    rng: np.random.Generator,
    design: Design,
    state: State,
    work: Workspace,
    surrogate: Surrogate,
    fresh: bool,
) -> None:
    """Save the state, and draw the surrogate's response. ``work.fit`` must be current.

    Unless the proposal is ``fresh``, nothing has moved since :func:`accept_or_reject`.
    """
    memory, sums, fit = surrogate.memory, surrogate.memory.sums, surrogate.work.fit
    slopes, noise = memory.carried[0], memory.carried[1]
    _transfer(state, work, memory.saved, False)
    if len(surrogate.lift):
        multiply(surrogate.design, state.coef, fit)
    if fresh:
        if len(surrogate.profile):
            _follow_parameters(design, state, work, surrogate)
        memory.log_likelihood[0] = _expand(design, state, work, surrogate)
        for i in range(len(fit)):
            slopes[i] = surrogate.work.per_row[i]
    for i in range(len(fit)):
        noise[i] = math.sqrt(1 - PERSISTENCE**2) * rng.standard_normal() - PERSISTENCE * noise[i]
        pull = slopes[i] + math.sqrt(surrogate.damping[i]) * noise[i]
        state.response[i] = fit[i] + pull / state.weights[i] if surrogate.damping[i] else 0.0
    memory.excess[0] = _excess(state, surrogate, slopes)
    if fresh and surrogate.decisive < math.inf:
        memory.visits[0] += 1
        for k in range(len(memory.cutpoints)):
            memory.cutpoints[k] += state.parameters[k]
        for i in range(len(work.fit)):
            sums[0, i] += work.curvatures[i] / memory.gain[0]
            sums[1, i] += (work.curvatures[i] / memory.gain[0]) ** 2
            sums[2, i] += work.fit[i]
            sums[3, i] += work.slopes[i]


def accept_or_reject(
    rng: np.random.Generator, design: Design, state: State, work: Workspace, surrogate: Surrogate
) -> bool:
    """Accept the moves on the surrogate, or undo them. The surrogate's fit must be current."""
    memory, fit, slopes = surrogate.memory, surrogate.work.fit, surrogate.work.per_row
    if len(surrogate.lift):
        multiply(design, state.coef, work.fit)
    density = _expand(design, state, work, surrogate)
    rise = density - memory.log_likelihood[0]
    ratio = rise + _excess(state, surrogate, slopes) - memory.excess[0]
    if rise > surrogate.decisive:
        # Far from the posterior's bulk the way back is too improbable, and a chain would stay.
        ratio = 0.0
    elif math.isnan(ratio):
        ratio = -math.inf
    chance = math.exp(min(ratio, 0.0))
    memory.proposals[0] += 1
    memory.acceptances[0] += chance
    if rng.random() >= chance:
        _transfer(state, work, memory.saved, True)
        return False
    memory.log_likelihood[0] = density
    for i in range(len(fit)):
        memory.carried[0, i] = slopes[i]
        if surrogate.damping[i]:
            pull = state.weights[i] * (state.response[i] - fit[i]) - slopes[i]
            memory.carried[1, i] = pull / math.sqrt(surrogate.damping[i])
    return True
