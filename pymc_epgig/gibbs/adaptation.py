"""What a chain learns during warm-up, and the tuning that it makes of that."""

import math
from typing import NamedTuple

import numpy as np

from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.frequencies import (
    block_interval,
    choose_periods,
    count_given_fit,
    count_sweeps,
    is_wide,
    make_schedule,
    most_collapsed,
    sweep_cost,
)
from pymc_epgig.gibbs.moves.rare import rare_columns
from pymc_epgig.gibbs.schedule import (
    ACCEPTANCE,
    ACTIVE,
    MOST_ACTIVE,
    QUIET,
    STRONG,
    HMCSettings,
    Tuning,
)
from pymc_epgig.gibbs.state import Prior, State

#: The block leaves out small columns whose variances sum to this many squared standard errors.
UNSEEN = 3.0
#: Up to this multiple of the visible ``eta``, the adaptive prior's refresh moves a group well.
PINNED = 8.0
#: Beyond this multiple of the visible ``eta``, the data hold a group firmly.
FIRM = 32.0
#: Above this share of damping in a surrogate's weight, trajectories do most of the work.
CLAMPED = 0.75
#: A trajectory takes in up to so many columns whose ``eta`` is above this multiple of the visible.
#: Where many rows make each one dear, it takes only the strong.
MOST_HMC_COLUMNS, FAINT = 1000, 0.03
#: The most by which a scan's period is lengthened where compression joins the classes' columns.
#: The refresh cannot integrate those out, so it is the scan that moves the large ones.
JOINED_REST = 2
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

    def __init__(self, data: Design) -> None:
        # The other designs have moves under the exact likelihood anyway, or no need of them.
        surrogate_is_close = not (data.augmented or data.loose)
        self._rare = rare_columns(data) if surrogate_is_close else np.empty(0, dtype=np.int64)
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
            rates, sweeps = 3 * self._strong, count_sweeps(prior, mean.busy)
            # Half as many again allows for states with more large groups than the mean.
            collapsed = min(max(round(1.5 * mean.needed * groups), MOST_ACTIVE), groups)
        periods, interval = choose_periods(data, prior, mean.busy, mean.firm, sweeps), 1
        cost, given_fit = sweep_cost(design, mean.busy), count_given_fit(data, prior, sweeps)
        # With many effects, the refresh on latent rows does more than HMC or the block.
        rests = data.augmented and is_wide(data, prior)
        ill_conditioned = mean.log_largest > math.log(ILL_CONDITIONED)
        if ill_conditioned and collapsed <= most_collapsed(design, prior):
            periods = periods._replace(scan=0, relocate=0)
        elif groups and not prior.eta:
            # Damping holds a block as it holds one column.
            hidden = 0.0 if rests or given_fit else (1 - damping_fraction) * mean.hidden
            interval = block_interval(design, prior, collapsed, hidden, sweeps * cost)
        full = make_schedule(data, periods, sweeps, cost, damping_fraction, len(self._rare) > 0)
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
            rare=self._rare,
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
