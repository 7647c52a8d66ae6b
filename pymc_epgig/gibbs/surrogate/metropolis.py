"""Gaussian moves for any likelihood: a stand-in proposes, and Metropolis corrects.

Row i of the stand-in has a fixed weight W. With f its fit and g the likelihood's slope there, its
response is drawn about one Newton step: z ~ N(f + g/W, t/W²). That is an auxiliary variable, as in
Titsias and Papaspiliopoulos (2018). Any moves that are reversible for the Gaussian model of z then
make a proposal, whose acceptance needs neither the prior nor the moves' own densities.

The *tether* t is the part of W that the likelihood's curvature does not explain. It holds the fit
near its last value, and takes up the errors in W. Any function of f would do for g. So where the
likelihood is nearly Gaussian, g is mostly that Gaussian's slope, and t can be all but 0. With few
columns the stand-in has a row for each column, and only the acceptance reads the data.

The noise in z is part of the chain's state. A fit that has moved leaves z behind it, so the next z
is put about as far ahead (Adler 1981). That halves the number of offers that a tether costs.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_epgig._runtime.jit import inner, kernel
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.likelihood import expand, multiply
from pymc_epgig.gibbs.state import State
from pymc_epgig.gibbs.workspace import Workspace
from pymc_epgig.linalg.cholesky import dot
from pymc_epgig.linalg.passes import all_dots

#: The entries of ``StandIn.ledger``. The first three are sums since warm-up last looked.
VISITS, OFFERS, CHANCES, LIKELIHOOD, EXCESS, GAIN, FOLLOW, DECISIVE = range(8)
#: The share of its noise that a response keeps, with the sign turned.
PERSISTENCE = 0.9


class StandIn(NamedTuple):
    """The Gaussian model in which moves are proposed. Its weights and response are the state's.

    Attributes
    ----------
    design, room : Design, Workspace
        The chain's own, unless the rows are compressed.
    lift : ndarray
        If they are, the matrix that turns slopes in the coefficients into slopes in its rows.
    tether : ndarray
        It is 0 for a row that is Gaussian already, and has the response 0.
    pulls : ndarray
        The fixed Gaussian's slope in each row, at a fit of 0.
    profile : ndarray of shape (3, rows), or empty
        A usual fit, and the weights and the tether for each unit of its total curvature. The
        family's parameters set that total, which is the *gain*.
    carried : ndarray of shape (2, rows)
        From one offer to the next: g, and the response's noise in units of its sd.
    saved : ndarray
        The state to go back to.
    sums : ndarray of shape (4, rows of the data)
        Of the curvature, its square, the fit and the slope, over the visits.
    ledger : ndarray
        Counts for warm-up; the densities at the saved state; the gain; the share of g that is the
        likelihood's own slope; and a gain in log likelihood for which an offer is taken unseen,
        which is infinite after warm-up.
    """

    design: Design
    room: Workspace
    lift: np.ndarray
    tether: np.ndarray
    pulls: np.ndarray
    profile: np.ndarray
    carried: np.ndarray
    saved: np.ndarray
    sums: np.ndarray
    ledger: np.ndarray


@inner
def _transfer(state: State, room: Workspace, saved: np.ndarray, back: bool) -> None:
    """Save what the moves change, or put it back."""
    at = 0
    for array in state.coef, state.eta, state.mixing, state.s, state.shape, state.heading, room.fit:
        source, target = (saved[at:], array) if back else (array, saved[at:])
        for i in range(len(array)):
            target[i] = source[i]
        at += len(array)


@inner
def _expand(design: Design, state: State, room: Workspace, stand_in: StandIn) -> float:
    """Return the exact log likelihood, and write g to the stand-in's ``per_row``."""
    density = expand(design, state, room, room.fit)
    follow, slopes, fit = stand_in.ledger[FOLLOW], stand_in.room.per_row, stand_in.room.fit
    lift, scores = stand_in.lift, room.per_column
    if len(lift) and follow:
        all_dots(design.X, room.slopes, scores)
    for i in range(len(fit)):
        slopes[i] = fixed = stand_in.pulls[i] - (state.weights[i] - stand_in.tether[i]) * fit[i]
        if follow:
            own = dot(lift[i], scores, len(lift)) if len(lift) else room.slopes[i]
            slopes[i] += follow * (own - fixed)
    return density


@inner
def _excess(state: State, stand_in: StandIn, slopes: np.ndarray) -> float:
    """Return the log density of the stand-in's response as drawn, over that in its own model."""
    total, fit = 0.0, stand_in.room.fit
    for i in range(len(fit)):
        residual = state.response[i] - fit[i]
        total += state.weights[i] * residual * residual
        if stand_in.tether[i]:
            total -= (state.weights[i] * residual - slopes[i]) ** 2 / stand_in.tether[i]
    return 0.5 * total


@inner
def _follow_parameters(design: Design, state: State, room: Workspace, stand_in: StandIn) -> None:
    """Scale the weights to the family's parameters, which no move on the stand-in changes."""
    profile, gain = stand_in.profile, 0.0
    expand(design, state, room, profile[0])
    for i in range(len(design.response.y)):
        gain += room.curvatures[i]
    for i in range(len(design.response.y)):
        state.weights[i], stand_in.tether[i] = gain * profile[1, i], gain * profile[2, i]
    stand_in.ledger[GAIN] = gain


@inner
def offer(
    rng: np.random.Generator,
    design: Design,
    state: State,
    room: Workspace,
    stand_in: StandIn,
    fresh: bool,
) -> None:
    """Save the state, and draw the stand-in's response. ``room.fit`` must be current.

    Unless the offer is ``fresh``, nothing has moved since :func:`settle`.
    """
    ledger, sums, fit = stand_in.ledger, stand_in.sums, stand_in.room.fit
    slopes, noise = stand_in.carried[0], stand_in.carried[1]
    _transfer(state, room, stand_in.saved, False)
    if len(stand_in.lift):
        multiply(stand_in.design, state.coef, fit)
    if fresh:
        if len(stand_in.profile):
            _follow_parameters(design, state, room, stand_in)
        ledger[LIKELIHOOD] = _expand(design, state, room, stand_in)
        for i in range(len(fit)):
            slopes[i] = stand_in.room.per_row[i]
    for i in range(len(fit)):
        noise[i] = math.sqrt(1 - PERSISTENCE**2) * rng.standard_normal() - PERSISTENCE * noise[i]
        pull = slopes[i] + math.sqrt(stand_in.tether[i]) * noise[i]
        state.response[i] = fit[i] + pull / state.weights[i] if stand_in.tether[i] else 0.0
    ledger[EXCESS] = _excess(state, stand_in, slopes)
    if fresh and ledger[DECISIVE] < math.inf:
        ledger[VISITS] += 1
        for i in range(len(room.fit)):
            sums[0, i] += room.curvatures[i] / ledger[GAIN]
            sums[1, i] += (room.curvatures[i] / ledger[GAIN]) ** 2
            sums[2, i] += room.fit[i]
            sums[3, i] += room.slopes[i]


@inner
def settle(
    rng: np.random.Generator, design: Design, state: State, room: Workspace, stand_in: StandIn
) -> bool:
    """Accept the moves since :func:`offer`, or undo them. The stand-in's fit must be current."""
    ledger, fit, slopes = stand_in.ledger, stand_in.room.fit, stand_in.room.per_row
    if len(stand_in.lift):
        multiply(design, state.coef, room.fit)
    density = _expand(design, state, room, stand_in)
    gain = density - ledger[LIKELIHOOD]
    ratio = gain + _excess(state, stand_in, slopes) - ledger[EXCESS]
    # Far from the posterior's bulk the way back is too improbable, and a chain would stay there.
    ratio = 0.0 if gain > ledger[DECISIVE] else -math.inf if math.isnan(ratio) else ratio
    chance = math.exp(min(ratio, 0.0))
    ledger[OFFERS], ledger[CHANCES] = ledger[OFFERS] + 1, ledger[CHANCES] + chance
    if rng.random() >= chance:
        _transfer(state, room, stand_in.saved, True)
        return False
    ledger[LIKELIHOOD] = density
    for i in range(len(fit)):
        stand_in.carried[0, i] = slopes[i]
        if stand_in.tether[i]:
            pull = state.weights[i] * (state.response[i] - fit[i]) - slopes[i]
            stand_in.carried[1, i] = pull / math.sqrt(stand_in.tether[i])
    return True


@kernel(_nrt=False)
def bracket(
    rng: np.random.Generator,
    design: Design,
    state: State,
    room: Workspace,
    stand_in: StandIn,
    after: np.bool_,
) -> None:
    """Call :func:`offer` before a move that is made in Python, or :func:`settle` after it."""
    if after:
        multiply(stand_in.design, state.coef, stand_in.room.fit)
        settle(rng, design, state, room, stand_in)
    else:
        multiply(design, state.coef, room.fit)
        offer(rng, design, state, room, stand_in, True)
