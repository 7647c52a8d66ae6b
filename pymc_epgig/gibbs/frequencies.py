"""How often each move pays, given the design and the costs of the moves."""

import math

from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.schedule import BUSY, DAMPED, Periods, Schedule
from pymc_epgig.gibbs.state import Prior
from pymc_epgig.gibbs.workspace import LARGEST_BLOCK
from pymc_epgig.linalg.matrices import dense_limit

#: The block's time over the sweeps': the least, the hidden columns that add 1, and the most added.
BLOCK_SHARE, HIDDEN_PER_SHARE, MOST_SHARE = 0.015, 20, 3
#: Above each of these shares of busy groups, the spike moves half as often: its move reads them.
CROWDED = 0.15, 0.5
#: The least and the most sweeps in a transition. Beyond that, thinning adds only what is needed.
SWEEPS = 3, 8
#: Below this share of busy groups a sweep is cheap and does little, so half as many are added.
QUIET_SHARE = 0.025
#: If the surrogate is close: the sweeps on the data in a transition, and the batches after each.
ROUNDS, BATCHES = 2, 2
#: Where several classes separate, a surrogate holds the fit so tightly that it gets one sweep in
#: this many. The rest go to the exact moves, which also pass between modes.
EXCHANGES = 5
#: With so many groups for each row, separable classes spend their time on the many small groups.
#: The moves that serve the few large ones are then made less often.
WIDE = 8
#: The time of the moves that hold the fit, as a share of the sweeps'.
GIVEN_FIT_SHARE = 0.2
#: Where many groups are busy and hardly one is firm, scans are so much rarer.
IDLE = 4


def count_sweeps(prior: Prior, busy: float) -> int:
    """Return the sweeps in a transition. With more columns the shared scales move more slowly."""
    sweeps = min(max(round(1.4 * prior.bounds[-1] ** (1 / 3)), SWEEPS[0]), SWEEPS[1])
    return sweeps + sweeps // 2 if busy < QUIET_SHARE else sweeps


def is_wide(design: Design, prior: Prior) -> bool:
    """Tell whether classes that can separate have far more groups than rows."""
    many = len(prior.bounds) - 1 > WIDE * design.X.height
    return prior.adaptive and design.separable and design.loose and many


def choose_periods(design: Design, prior: Prior, busy: float, firm: float, sweeps: int) -> Periods:
    """Return how often each move pays, given the statistics of warm-up."""
    sized, mixed = prior.learned or design.scaled, len(prior.bounds) > 1 and not prior.eta
    # A quadratic likelihood is its own Gaussian form. Others are dear, and needed only if loose.
    exact = 0 if design.quadratic else 1 if design.loose else sweeps
    separates = design.separable and design.loose
    crowding = 2 ** sum(busy > share for share in CROWDED)
    idle = IDLE if prior.adaptive and crowding > 1 and firm < 0.1 else 1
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
        shape = 1 if busy > BUSY[0] else 2
        periods = periods._replace(spike=crowding, slab=slab, shape=shape)
    return _wide_periods(design, periods) if is_wide(design, prior) else periods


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


def make_schedule(
    data: Design, periods: Periods, sweeps: int, cost: float, damping_fraction: float, rare: bool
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
        rare=ROUNDS if rare else 0,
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


def block_interval(
    design: Design, prior: Prior, collapsed: int, hidden: float, transition_cost: float
) -> int:
    """Return the transitions between two blocks. More hidden columns make it worth more time."""
    share = BLOCK_SHARE + min(hidden / HIDDEN_PER_SHARE, MOST_SHARE)
    return math.ceil(_block_cost(design, prior, collapsed) / (share * transition_cost))


def count_given_fit(data: Design, prior: Prior, sweeps: int) -> int:
    """Return how many moves that hold the fit pay in a transition. They need several classes."""
    rows, columns = data.X.height, data.n_columns // data.X.copies
    if not (prior.adaptive and data.X.copies > 1 and columns > 2 * rows) or data.X.sparse:
        return 0
    cost = 1.5e5 + 30 * data.n_columns + 0.08 * rows * rows * columns
    return round(GIVEN_FIT_SHARE * (EXCHANGES * sweeps // 2) * sweep_cost(data, 1.0) / cost)


def most_collapsed(design: Design, prior: Prior) -> int:
    """Return how many groups fit into a block. More are drawn by conjugate gradients."""
    limit = dense_limit(design.block)
    if design.X.copies > 1:
        # The block is dense, and has the zeros between the classes too.
        limit = max(4 * design.X.copies * len(design.X.values), 2**22)
    side = min(limit / design.n_rows, math.sqrt(limit), 1e18)
    return int(side / prior.sizes[:-1].max(initial=1))


def sweep_cost(design: Design, busy: float) -> float:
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
