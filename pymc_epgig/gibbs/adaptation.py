"""What a chain learns during warm-up, and the tuning that it makes of that."""

import math
from typing import NamedTuple

import numpy as np

from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.schedule import (
    ACCEPTANCE,
    ACTIVE,
    BUSY,
    DAMPED,
    MOST_ACTIVE,
    QUIET,
    STRONG,
    HMCSettings,
    Periods,
    Schedule,
    Tuning,
)
from pymc_epgig.gibbs.state import Prior, State
from pymc_epgig.gibbs.workspace import LARGEST_BLOCK
from pymc_epgig.linalg.matrices import dense_limit

#: The block leaves out small columns whose variances sum to this many squared standard errors.
UNSEEN = 3.0
#: The block's time over the sweeps': the least, the hidden columns that add 1, and the most added.
BLOCK_SHARE, HIDDEN_PER_SHARE, MOST_SHARE = 0.015, 20, 3
#: Up to this multiple of the visible ``eta``, the adaptive prior's refresh moves a group well.
PINNED = 8.0
#: Where many groups are busy and hardly one is this far above it, scans are so much rarer.
FIRM, IDLE = 32.0, 4
#: Above each of these shares of busy groups, the spike moves half as often: its move reads them.
CROWDED = 0.15, 0.5
#: The least and the most sweeps in a transition. Beyond that, thinning adds only what is needed.
SWEEPS = 3, 8
#: Below this share of busy groups a sweep is cheap and does little, so half as many are added.
QUIET_SHARE = 0.025
#: If the surrogate is close: the sweeps on the data in a transition, and the batches after each.
ROUNDS, BATCHES = 2, 2
#: Above this share of damping in a surrogate's weight, trajectories do most of the work.
CLAMPED = 0.75
#: Where several classes separate, a surrogate holds the fit so tightly that it gets one sweep in
#: this many. The rest go to the exact moves, which also pass between modes.
EXCHANGES = 5
#: A trajectory takes in up to so many columns whose ``eta`` is above this multiple of the visible.
#: Where many rows make each one dear, it takes only the strong.
MOST_HMC_COLUMNS, FAINT = 1000, 0.03
#: With so many groups for each row, separable classes spend their time on the many small groups.
#: The moves that serve the few large ones are then made less often.
WIDE = 8
#: About the share of damping in the latent weights of such classes.
LATENT_DAMPING = 0.98
#: The most by which a scan's period is lengthened where compression joins the classes' columns.
#: The refresh cannot integrate those out, so it is the scan that moves the large ones.
JOINED_REST = 2
#: The time of the moves that hold the fit, as a share of the sweeps'.
GIVEN_FIT_SHARE = 0.2
#: A scan works with inner products, which lose a coefficient of this many standard errors.
ILL_CONDITIONED = 1e5


class WarmupStatistics(NamedTuple):
    """What the tuning depends on in a state.

    Attributes
    ----------
    busy, needed : float
        The shares of the groups that are not quiet, and that the block needs.
    hidden : float
        How many columns need to be integrated out, but do not fit into the scan.
    firm : float
        How many are far beyond their standard errors.
    """

    log_visible: float
    crowd: float
    busy: float
    needed: float
    hidden: float
    firm: float
    log_largest: float

    @classmethod
    def of(cls, design: Design, prior: Prior, state: State) -> "WarmupStatistics":
        """Summarise a state."""
        information = state.weights[: len(design.response.y)].sum()
        if design.quadratic:
            information = design.n_observations / state.sigma[0] ** 2
        visible = 0.5 * prior.q * information ** (-0.5 * prior.q)
        eta = np.sort(np.repeat(state.eta, prior.sizes[:-1])) if len(state.eta) else np.ones(1)
        # The margin leaves out a tie, such as a fixed eta gives.
        crowd = 1.001 * eta[-MOST_ACTIVE] if len(eta) > MOST_ACTIVE else 0.0
        multiples = QUIET, PINNED if prior.adaptive else ACTIVE, FIRM
        quiet, inactive, soft, uncrowded = eta.searchsorted(
            [*np.multiply(multiples, visible), crowd]
        )
        variances = (eta / visible) ** (2 / prior.q)
        return cls(
            log_visible=math.log(visible),
            crowd=crowd / state.s[0] ** prior.q,
            busy=1 - quiet / len(eta),
            needed=1 - variances.cumsum().searchsorted(UNSEEN) / len(eta),
            hidden=max(uncrowded - inactive, 0),
            firm=len(eta) - soft,
            log_largest=0.5 * math.log1p(variances[-1]),
        )


class Tuner:
    """Running averages over the states of one chain, which forget its start."""

    def __init__(self) -> None:
        self._count, self._strides = 0, np.ones(len(ACCEPTANCE))
        self._means, self._strong = np.zeros(len(WarmupStatistics._fields)), np.zeros(1)

    def update(
        self,
        data: Design,
        design: Design,
        prior: Prior,
        state: State,
        damping_fraction: float,
        information: np.ndarray | None,
        sweep_divisor: int,
    ) -> Tuning:
        """Take in a state, and return the tuning that suits those seen so far.

        ``design`` is the one in which the Gaussian moves work: that of the data, or a surrogate.
        ``information`` is what its weights, less their damping, say of each column.
        """
        mean, groups = self._observe(design, prior, state), len(state.eta)
        if prior.eta or not groups:
            # With no local scales to jump, the block draw does the work.
            rates, sweeps, collapsed = np.ones(groups), 1, groups
        else:
            # The usual suspects deserve more tries.
            rates, sweeps = 3 * self._strong, _count_sweeps(prior, mean.busy)
            # Half as many again allows for states with more large groups than the mean.
            collapsed = min(max(round(1.5 * mean.needed * groups), MOST_ACTIVE), groups)
        periods, interval = _periods(data, prior, mean, sweeps), 1
        wide = prior.adaptive and data.separable and groups > WIDE * data.X.height
        if wide and data.loose:
            periods = _wide_periods(data, periods)
        cost = _sweep_cost(design, mean.busy)
        given_fit = _count_given_fit(data, prior, sweeps)
        # Where there are many effects, the refresh on latent rows does more than HMC or the block.
        rests = wide and data.augmented
        ill_conditioned = mean.log_largest > math.log(ILL_CONDITIONED)
        if ill_conditioned and collapsed <= most_collapsed(design, prior):
            periods = periods._replace(scan=0, relocate=0)
        elif groups and not prior.eta:
            # Damping holds a block as it holds one column.
            hidden = (1 - (LATENT_DAMPING if rests else damping_fraction)) * mean.hidden
            if given_fit:
                hidden = 0.0
            share = BLOCK_SHARE + min(hidden / HIDDEN_PER_SHARE, MOST_SHARE)
            interval = math.ceil(_block_cost(design, prior, collapsed) / (share * sweeps * cost))
        full = _schedule(data, periods, sweeps, cost, damping_fraction)
        schedule, visible = full.shortened(sweep_divisor), math.exp(mean.log_visible)
        stride, step, width = self._strides.tolist()
        hmc = _hmc_settings(data, prior.q, visible, step, damping_fraction, information)
        if given_fit:
            # Those moves draw the small coefficients, so trajectories need only the strong.
            hmc = hmc._replace(least=hmc.least * STRONG / FAINT)
        return Tuning(
            visible=visible,
            crowd=mean.crowd,
            busy=mean.busy,
            rates=rates,
            stride=stride,
            width=width,
            hmc=hmc._replace(rests=rests),
            schedule=schedule,
            longest=JOINED_REST if design.X.copies < data.X.copies else full.length,
            interval=interval * full.length // schedule.length,
            collapsed=collapsed,
            given_fit=math.ceil(given_fit / sweep_divisor),
        )

    def _observe(self, design: Design, prior: Prior, state: State) -> WarmupStatistics:
        """Move the averages and the step lengths towards a state. Return the mean statistics."""
        weight = 3 / (self._count + 3)
        self._count += 1
        statistics = WarmupStatistics.of(design, prior, state)
        self._means += weight * (np.array(statistics) - self._means)
        strong = state.eta > STRONG * math.exp(statistics.log_visible)
        self._strong = self._strong + weight * (strong - self._strong)
        proposed, accepted = state.tallies.T
        excess = (accepted - ACCEPTANCE * proposed) / (1 + proposed)
        self._strides = (self._strides * np.exp(math.sqrt(weight) * excess)).clip(max=100)
        return WarmupStatistics(*self._means.tolist())


def _count_sweeps(prior: Prior, busy: float) -> int:
    """Return the sweeps in a transition. With more columns the shared scales move more slowly."""
    sweeps = min(max(round(1.4 * prior.bounds[-1] ** (1 / 3)), SWEEPS[0]), SWEEPS[1])
    return sweeps + sweeps // 2 if busy < QUIET_SHARE else sweeps


def _count_given_fit(data: Design, prior: Prior, sweeps: int) -> int:
    """Return how many moves that hold the fit pay in a transition. They need several classes."""
    rows, columns = data.X.height, data.n_columns // data.X.copies
    if not (prior.adaptive and data.X.copies > 1 and columns > 2 * rows) or data.X.sparse:
        return 0
    cost = 1.5e5 + 30 * data.n_columns + 0.08 * rows * rows * columns
    return round(GIVEN_FIT_SHARE * (EXCHANGES * sweeps // 2) * _sweep_cost(data, 1.0) / cost)


def _hmc_settings(
    data: Design,
    q: float,
    visible: float,
    step: float,
    damping_fraction: float,
    information: np.ndarray | None,
) -> HMCSettings:
    usual = (2 * visible / q) ** (-2 / q) * max(1 - damping_fraction, 0.02)
    cheap = data.loose or data.n_columns <= MOST_ACTIVE or damping_fraction > CLAMPED
    least, most = (FAINT, MOST_HMC_COLUMNS) if cheap else (STRONG, MOST_ACTIVE)
    if information is None:
        information = np.full(data.n_columns, usual)
    return HMCSettings(step, least * 0.5 * q * usual ** (-0.5 * q), most, information)


def _periods(design: Design, prior: Prior, statistics: WarmupStatistics, sweeps: int) -> Periods:
    """Return how often each move pays."""
    sized, mixed = prior.learned or design.scaled, len(prior.bounds) > 1 and not prior.eta
    # A quadratic likelihood is its own Gaussian form. Others are dear, and needed only if loose.
    exact = 0 if design.quadratic else 1 if design.loose else sweeps
    separates = design.separable and design.loose
    crowding = 2 ** sum(statistics.busy > share for share in CROWDED)
    idle = IDLE if prior.adaptive and crowding > 1 and statistics.firm < 0.1 else 1
    # Only separable classes and large groups give the move of a group anything to do.
    moves_groups = mixed and (design.separable or prior.sizes[:-1].max() > LARGEST_BLOCK)
    periods = Periods(
        exact=exact,
        rows=sweeps if design.quadratic else 2,
        parameters=min(exact, 2) if design.scaled else 0,
        sigma=1 if prior.learned and design.scaled else 0,
        everything=1 if prior.learned and mixed and design.separable else 0,
        groups=1 if moves_groups else 0,
        exchange=1 if mixed and separates else 0,
        hamiltonian=0 if design.scaled else 1,
        scan=idle,
        relocate=idle if mixed and not separates else 0,
        refresh=1 if mixed else 0,
    )
    if sized:
        size = min(4 * crowding, 8) if prior.adaptive else 1
        periods = periods._replace(size=size, whole=1 if separates or idle > 1 else sweeps)
    if prior.adaptive:
        slab = min(crowding, 2) if prior.learned else 0
        shape = 1 if statistics.busy > BUSY[0] else 2
        periods = periods._replace(spike=crowding, slab=slab, shape=shape)
    return periods


def _wide_periods(design: Design, periods: Periods) -> Periods:
    """Return the periods for separable classes with far more groups than rows."""
    periods = periods._replace(
        size=2 * periods.size,
        whole=2 * periods.whole,
        everything=2 * periods.everything,
        spike=4 * periods.spike,
        slab=2 * periods.slab,
    )
    if design.augmented:
        # The latent rows let the refresh move the fit, which a surrogate's damping does not.
        periods = periods._replace(groups=2, hamiltonian=2, scan=2 * periods.scan)
    return periods


def _schedule(
    data: Design, periods: Periods, sweeps: int, cost: float, damping_fraction: float
) -> Schedule:
    """Share the moves between the data and any surrogate, one of whose sweeps has this cost."""
    if data.augmented:
        return Schedule(sweeps, periods)
    if data.loose:
        return _loose_schedule(data, periods, sweeps)
    # The surrogate is close, so it moves the scales too, for about as long as its correction takes.
    length = max(round(0.6 * _correction_cost(data) / cost), math.ceil(sweeps / (ROUNDS * BATCHES)))
    on_data = Periods(
        rows=0,
        parameters=1,
        whole=ROUNDS if periods.whole and not periods.everything else 0,
        everything=ROUNDS * periods.everything,
        groups=ROUNDS * periods.groups,
        hamiltonian=ROUNDS if damping_fraction > DAMPED else 0,
        surrogate=1,
    )
    on_surrogate = periods._replace(exact=0, rows=0, groups=0, everything=0, hamiltonian=0)
    return Schedule(ROUNDS, on_data, on_surrogate, BATCHES, min(length, 2 * sweeps))


def _loose_schedule(data: Design, periods: Periods, sweeps: int) -> Schedule:
    """Leave to a surrogate that holds the fit tightly only the moves that need Gaussian rows."""
    local = {"scan": periods.scan, "relocate": periods.relocate, "refresh": periods.refresh}
    on_surrogate = Periods(exact=0, rows=0, latents=0, **local)
    on_data = periods._replace(rows=0, parameters=1, scan=0, relocate=0, refresh=0, surrogate=1)
    if data.X.copies > 1 and periods.exchange:
        # Add sweeps that no batch follows. Half of them leave out the shape, which is dear too.
        shape = 2 if periods.shape else 0
        on_data = on_data._replace(surrogate=EXCHANGES, shape=shape, spike=2 * periods.spike)
        sweeps = EXCHANGES * sweeps // 2
    return Schedule(sweeps, on_data, on_surrogate, batches=1, batch_length=1)


def most_collapsed(design: Design, prior: Prior) -> int:
    """Return how many groups fit into a block. More are drawn by conjugate gradients."""
    limit = dense_limit(design.block)
    if design.X.copies > 1:
        # The block is dense, and has the zeros between the classes too.
        limit = max(4 * design.X.copies * len(design.X.values), 2**22)
    side = min(limit / design.n_rows, math.sqrt(limit), 1e18)
    return int(side / prior.sizes[:-1].max(initial=1))


def _sweep_cost(design: Design, busy: float) -> float:
    """Return about how many nanoseconds a sweep takes."""
    entries, columns = design.X.copies * len(design.X.values), design.n_columns
    return 1e4 + 30 * columns + min(0.4 + 10 * busy, 1.5) * (100 * columns + 0.25 * entries)


def _correction_cost(design: Design) -> float:
    """Return about how many nanoseconds a proposal takes."""
    return 15 * design.n_rows + 0.2 * design.X.copies * len(design.X.values)


def _block_cost(design: Design, prior: Prior, count: int) -> float:
    """Return about how many nanoseconds the block takes."""
    if count > most_collapsed(design, prior):
        return 5e6 + 500 * len(design.X.values)
    rows, columns = design.n_rows, count * prior.bounds[-1] / (len(prior.bounds) - 1)
    solve = 1.5e5 + rows * columns * (4 + 0.04 * min(rows, columns))
    # The move of an adaptive prior's shape takes as long again.
    return 2 * solve if prior.adaptive else solve
