"""How a transition spends its effort. It affects the speed of mixing, never the target."""

import math
from typing import NamedTuple

import numpy as np

from pymc_epgig._runtime.calls import Indices, by_reference

#: About how many penalized columns may be active at once. A visit costs n times as many.
MOST_ACTIVE = 40
#: Multiples of the visible ``eta``. Up to QUIET a group is visited only now and then, above ACTIVE
#: it is integrated out, and above STRONG it may be swapped with another.
QUIET, ACTIVE, STRONG = 0.3, 2.0, 3.0
#: Below each of these shares of busy groups, a pass over the whole spike is needed half as often.
BUSY = 0.05, 0.01
#: A visit to a busy group costs about as much as the refresh of this many.
VISIT_COST = 64
#: Above this share of damping in its weight, a surrogate follows the likelihood's own slope, and
#: needs help from trajectories.
DAMPED = 0.5
#: The least probability that a scan visits a quiet group.
LEAST_RATE = 0.01
#: The moves whose steps are tuned, and the shares to accept. The shape's speed is level from 0.4
#: to 0.6.
SHAPE, LEAPFROG, SLICE = range(3)
ACCEPTANCE = np.array([0.5, 0.7, 0.4])


@by_reference
class Periods(NamedTuple):
    """The number of sweeps from one run of each move to the next, or 0 for never.

    Those of ``exchange``, ``scan``, ``relocate`` and ``refresh`` are the least. A sweep lengthens
    them to suit the number of busy groups, and those of ``groups`` and ``hamiltonian`` too if the
    trajectories rest.

    Attributes
    ----------
    exact : int
        In these sweeps the moves see the likelihood itself, and not the rows' Gaussian form.
    rows : int
        The latent rows are drawn in these sweeps, and after each exact move.
    latents : int
        1 to draw the large groups' variances, and any latent rows that are due.
    surrogate : int
        The batches on the surrogate follow these sweeps. It is 0 only if there is no surrogate.
    """

    exact: int = 1
    rows: int = 1
    latents: int = 1
    parameters: int = 0
    sigma: int = 0
    size: int = 0
    whole: int = 0
    everything: int = 0
    spike: int = 0
    slab: int = 0
    shape: int = 0
    groups: int = 0
    exchange: int = 0
    hamiltonian: int = 0
    rare: int = 0
    scan: int = 0
    relocate: int = 0
    refresh: int = 0
    surrogate: int = 0


@by_reference
class Schedule(NamedTuple):
    """The sweeps of one transition.

    Attributes
    ----------
    sweeps : int
        How many are made on the data.
    periods, surrogate_periods : Periods
        Of the moves on the data, and of those on a surrogate.
    batches, batch_length : int
        When the surrogate is due, so many batches of so many sweeps are made on it. A batch is
        accepted or rejected as a whole.
    """

    sweeps: int
    periods: Periods
    surrogate_periods: Periods = Periods(0, 0, 0)
    batches: int = 0
    batch_length: int = 0

    @property
    def length(self) -> int:
        """The sweeps in a transition: those on the surrogate, if there is one."""
        return self.sweeps * max(self.batches * self.batch_length, 1)

    def shortened(self, divisor: int) -> "Schedule":
        """Return the schedule of a transition that is about so many times shorter."""
        sweeps = max(round(self.sweeps / divisor), 1)
        batches = math.ceil(self.batches * min(self.sweeps / (divisor * sweeps), 1))
        return self._replace(sweeps=sweeps, batches=batches)


@by_reference
class HMCSettings(NamedTuple):
    """A trajectory's step, the least ``eta`` and most columns on it, and their information.

    If it ``rests``, a sweep lengthens its period as it does that of the scan.
    """

    step: float
    least: float
    most: int
    information: np.ndarray
    rests: bool = False


@by_reference
class Tuning(NamedTuple):
    """How a transition spends its effort.

    Attributes
    ----------
    visible : float
        The ``eta`` at which a coefficient is about as large as its standard error.
    crowd : float
        The ``eta / s^q`` that only ``MOST_ACTIVE`` columns exceed, under a prior of fixed shape.
    busy : float
        The share of the groups that are not quiet.
    rates : ndarray
        What each group adds to the probability that a scan visits it while it is quiet.
    stride, width : float
        The length of the shape's steps, and of a parameter's first slice.
    hmc : HMCSettings
    schedule : Schedule
    longest : int
        The most by which a sweep lengthens a period.
    interval, collapsed : int
        Once in ``interval`` transitions, this many of the largest groups are drawn in one block.
    given_fit : int
        How many moves that hold the fit follow each transition.
    rare : ndarray of int
        The columns that rest on so few rows that they have a move of their own.
    """

    visible: float
    crowd: float
    busy: float
    rates: np.ndarray
    stride: float
    width: float
    hmc: HMCSettings
    schedule: Schedule
    longest: int
    interval: int
    collapsed: int
    given_fit: int = 0
    rare: Indices = np.empty(0, dtype=np.int64)
