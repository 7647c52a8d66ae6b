"""What a chain learns during warm-up. It affects the speed of mixing, never the target."""

import math
from typing import NamedTuple

import numpy as np

from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.law import Law, State

#: About how many penalized columns may be active at once.
MOST_ACTIVE = 40
#: Multiples of the visible ``eta``. Up to QUIET a group is visited only now and then, above ACTIVE
#: it is integrated out, and above STRONG it is offered other places.
QUIET, ACTIVE, STRONG = 0.3, 2.0, 3.0


class Tuning(NamedTuple):
    """How a transition spends its effort.

    Attributes
    ----------
    visible : float
        The ``eta`` at which a coefficient is about as large as its standard error.
    crowd : float
        The ``eta / s^q`` that only ``MOST_ACTIVE`` columns exceed.
    rates : ndarray
        The probability that a sweep visits each group while it is quiet.
    sweeps : int
        The number of sweeps in a transition.
    period : int
        One sweep in this many scans the groups. The others only move the scales and the spike.
    interval : int
        The number of transitions between draws of all the coefficients in one block.
    """

    visible: float
    crowd: float
    rates: np.ndarray
    sweeps: int
    period: int
    interval: int


class Tuner:
    """Running averages over the states of one chain, which forget its start."""

    def __init__(self) -> None:
        self._count = 0
        self._means, self._strong = np.zeros(4), np.zeros(1)

    def update(self, design: Design, law: Law, state: State) -> Tuning:
        """Take in a state, and return the tuning that suits those seen so far."""
        information = design.n_observations * state.weights[: design.n_observations].mean()
        visible = 0.5 * law.q * information ** (-0.5 * law.q)
        eta = np.repeat(state.eta, np.diff(law.bounds))
        crowd = 0.0
        if len(eta) > MOST_ACTIVE:
            # The margin leaves out a tie, such as a fixed eta gives.
            crowd = 1.001 * np.partition(eta, -MOST_ACTIVE)[-MOST_ACTIVE]
        # Columns that the data can see, but that the scan updates one group at a time.
        hidden = float(np.sum((eta > ACTIVE * visible) & (eta <= crowd)))
        busy = np.mean(state.eta > QUIET * visible)

        weight, self._count = 3 / (self._count + 3), self._count + 1
        seen = np.array([math.log(visible), crowd / state.scales[1] ** law.q, hidden, busy])
        self._means += weight * (seen - self._means)
        self._strong = self._strong + weight * ((state.eta > STRONG * visible) - self._strong)
        log_visible, crowd, hidden, busy = self._means.tolist()
        if law.eta:
            # With no local scales to jump, the block draw does the work.
            return Tuning(math.exp(log_visible), crowd, np.ones(len(state.eta)), 1, 1, 1)
        # Births must keep pace with deaths, and the usual suspects deserve more tries.
        rates = np.minimum(max(0.5 * busy, 0.01) + 3 * self._strong, 1.0)
        sweeps, period = min(max(round(len(state.eta) ** (1 / 3)), 4), 16), 1
        # Classes that are nearly separable need their weights drawn in every sweep.
        if len(eta) <= (min(300, design.n_observations / 3) if design.logistic else 300):
            # Here the scales are the slowest to mix, and a refresh is much cheaper than a scan.
            sweeps, period = (6, 2) if design.logistic else (12, 4)
        visits = sweeps / period * (rates.sum() + busy * len(rates))
        # The block gets a twentieth of the time, and more the more is hidden from the scan.
        interval = math.ceil(_block_cost(design) / (visits * (0.05 + hidden / 20)))
        return Tuning(math.exp(log_visible), crowd, rates, sweeps, period, interval)


def _block_cost(design: Design) -> float:
    """Return about how many visits to a group take as long as one draw of the whole block."""
    entries, columns = len(design.values), len(design.starts) - 1
    side = min(len(design.y), columns)
    nanoseconds = 5e6 + 500 * entries if design.anchor else 6e5 + (10 + 0.2 * side) * entries
    return nanoseconds / (2000 + 5 * entries / columns)
