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
    Tuning,
)
from pymc_epgig.gibbs.state import Prior, State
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


class Plan(NamedTuple):
    """The fields of the same names in a :class:`Tuning`."""

    sweeps: int
    periods: Periods
    proposed: Periods = Periods()
    batches: int = 0
    batch: int = 0

    @property
    def length(self) -> int:
        """The sweeps in a transition: those on the surrogate, if there is one."""
        return self.sweeps * max(self.batches * self.batch, 1)

    def shortened(self, sweep_divisor: int) -> "Plan":
        """Return the plan of a transition that is about so many times shorter."""
        sweeps = max(round(self.sweeps / sweep_divisor), 1)
        batches = math.ceil(self.batches * min(self.sweeps / (sweep_divisor * sweeps), 1))
        return self._replace(sweeps=sweeps, batches=batches)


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
        weight, self._count = 3 / (self._count + 3), self._count + 1
        statistics, (proposed, taken) = WarmupStatistics.of(design, prior, state), state.tallies.T
        self._means += weight * (np.array(statistics) - self._means)
        strong = state.eta > STRONG * math.exp(statistics.log_visible)
        self._strong = self._strong + weight * (strong - self._strong)
        excess = (taken - ACCEPTANCE * proposed) / (1 + proposed)
        self._strides = (self._strides * np.exp(math.sqrt(weight) * excess)).clip(max=100)

        mean, groups = WarmupStatistics(*self._means.tolist()), len(state.eta)
        # The usual suspects deserve more tries.
        rates = 3 * self._strong
        # The more columns there are, the more slowly the shared scales move in a sweep.
        sweeps = min(max(round(1.4 * prior.bounds[-1] ** (1 / 3)), SWEEPS[0]), SWEEPS[1])
        sweeps += sweeps // 2 * (mean.busy < QUIET_SHARE)
        # Half as many again allows for states with more large groups than the mean.
        count = min(max(round(1.5 * mean.needed * groups), MOST_ACTIVE), groups)
        if prior.eta or not groups:
            # With no local scales to jump, the block draw does the work.
            rates, sweeps, count = np.ones(groups), 1, groups
        periods, interval = _schedule(data, prior, mean, sweeps), 1
        if mean.log_largest > math.log(ILL_CONDITIONED) and count <= most_collapsed(design, prior):
            periods = periods._replace(scan=0, relocate=0)
        elif groups and not prior.eta:
            # Damping holds a block as it holds one column.
            share = BLOCK_SHARE + min(
                (1 - damping_fraction) * mean.hidden / HIDDEN_PER_SHARE, MOST_SHARE
            )
            budget = share * sweeps * _sweep_cost(design, mean.busy)
            interval = math.ceil(_block_cost(design, prior, count) / budget)
        plan = Plan(sweeps, periods)
        if data.levels:
            # The block does the rest.
            plan = Plan(1, Periods(1, int(data.augmented), size=1, whole=1))
        elif not data.augmented:
            plan = _divide(data, periods, sweeps, _sweep_cost(design, mean.busy), damping_fraction)
            if data.X.copies > 1 and periods.exchange:
                plan = _favour_exchanges(plan)
        longest, short = plan.length, plan.shortened(sweep_divisor)
        pace = *short, longest, interval * longest // short.length, count
        visible = math.exp(mean.log_visible)
        stride, step, width = self._strides.tolist()
        usual = (2 * visible / prior.q) ** (-2 / prior.q) * max(1 - damping_fraction, 0.02)
        cheap = data.loose or data.n_columns <= MOST_ACTIVE or damping_fraction > CLAMPED
        least, most = (FAINT, MOST_HMC_COLUMNS) if cheap else (STRONG, MOST_ACTIVE)
        masses = np.full(data.n_columns, usual) if information is None else information
        hmc = HMCSettings(step, least * 0.5 * prior.q * usual ** (-0.5 * prior.q), most, masses)
        return Tuning(visible, mean.crowd, mean.busy, rates, stride, width, hmc, *pace)


def _schedule(design: Design, prior: Prior, statistics: WarmupStatistics, sweeps: int) -> Periods:
    """Return how often each move pays."""
    sized, mixed = prior.learned or design.scaled, len(prior.bounds) > 1 and not prior.eta
    # A quadratic likelihood is its own Gaussian form. Others are dear, and needed only if loose.
    exact = 0 if design.quadratic else 1 if design.loose else sweeps
    separates = design.separable and design.loose
    crowding = 2 ** sum(statistics.busy > share for share in CROWDED)
    idle = IDLE if prior.adaptive and crowding > 1 and statistics.firm < 0.1 else 1
    return Periods(
        exact=exact,
        rows=sweeps if design.quadratic else 2,
        parameters=design.scaled * (not design.quadratic) * min(exact, 2),
        sigma=int(prior.learned and design.scaled),
        size=sized * (min(4 * crowding, 8) if prior.adaptive else 1),
        whole=sized * (1 if separates or idle > 1 else sweeps),
        everything=int(prior.learned and mixed and design.separable),
        spike=prior.adaptive * crowding,
        slab=(prior.adaptive and prior.learned) * min(crowding, 2),
        shape=prior.adaptive * (1 if statistics.busy > BUSY[0] else 2),
        groups=int(mixed),
        exchange=int(mixed and separates),
        hamiltonian=int(not design.scaled),
        scan=idle,
        relocate=int(mixed and not separates) * idle,
        refresh=int(mixed),
    )


def _divide(
    data: Design, periods: Periods, sweeps: int, cost: float, damping_fraction: float
) -> Plan:
    """Share the moves between the data and a surrogate, one of whose sweeps has this cost."""
    local = {name: getattr(periods, name) for name in ("scan", "relocate", "refresh")}
    own = periods._replace(exact=1, rows=0, parameters=1, **dict.fromkeys(local, 0))
    if data.loose:
        return Plan(sweeps, own, Periods(0, 0, 0, **local), 1, 1)
    # The surrogate is close, so it moves the scales too, for about as long as its correction takes.
    batch = max(round(0.6 * _correction_cost(data) / cost), -(-sweeps // (ROUNDS * BATCHES)))
    whole = ROUNDS * bool(periods.whole and not periods.everything)
    own = Periods(1, 0, parameters=1, whole=whole, everything=periods.everything)
    needs_hmc = damping_fraction > DAMPED or data.X.copies > 1
    own = own._replace(groups=periods.groups, hamiltonian=ROUNDS * needs_hmc)
    proposed = periods._replace(exact=0, rows=0, groups=0, everything=0, hamiltonian=0)
    return Plan(ROUNDS, own, proposed, BATCHES, min(batch, 2 * sweeps))


def _favour_exchanges(plan: Plan) -> Plan:
    """Add sweeps that no batch follows. Half of them leave out the shape, which is dear too."""
    old = plan.periods
    periods = old._replace(surrogate=EXCHANGES, shape=2 * bool(old.shape), spike=2 * old.spike)
    return plan._replace(sweeps=EXCHANGES * plan.sweeps // 2, periods=periods)


def most_collapsed(design: Design, prior: Prior) -> int:
    """Return how many groups fit into a block. More are drawn by conjugate gradients."""
    limit = math.inf if design.levels else dense_limit(design.block)
    if design.X.copies > 1 and not design.levels:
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
    return (1 + prior.adaptive) * (1.5e5 + rows * columns * (4 + 0.04 * min(rows, columns)))
