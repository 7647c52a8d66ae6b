"""The transition that ``sample`` and ``GibbsStep`` share."""

import math

import numpy as np

from pymc_epgig._jit import kernel
from pymc_epgig.gibbs.active import Active, Block, allocate
from pymc_epgig.gibbs.design import Design, column_add
from pymc_epgig.gibbs.gaussian import draw_all
from pymc_epgig.gibbs.latents import draw_eta, draw_rows
from pymc_epgig.gibbs.law import Law, State, power
from pymc_epgig.gibbs.scales import move_group, move_sigma, move_spike
from pymc_epgig.gibbs.scan import LARGEST_BLOCK, begin, finish, refresh, visit_groups
from pymc_epgig.gibbs.swaps import relocate
from pymc_epgig.gibbs.tuning import ACTIVE, MOST_ACTIVE, STRONG, Tuner, Tuning


@kernel(_nrt=False)
def _sweep(
    rng: np.random.Generator,
    design: Design,
    law: Law,
    state: State,
    tuning: Tuning,
    active: Active,
    block: Block,
    buffers: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Run every update whose cost is linear in the size of the design."""
    (fit, work, per_group), visible = buffers, tuning.visible
    wide = len(state.coef) > len(fit)
    for i in range(len(fit)):
        fit[i] = 0.0
    for j in range(len(state.coef)):
        column_add(design, j, state.coef[j], fit)

    for sweep in range(tuning.sweeps):
        # Where classes can be separated, the data say little of how large the coefficients are.
        loose = design.logistic and (sweep == 0 or wide)
        exact = loose or not design.logistic or tuning.period == 1
        if law.learned and not design.logistic:
            move_sigma(rng, design, law, state, fit, work)
        if law.learned or not design.logistic:
            reach = 0.0 if law.eta else visible
            move_spike(rng, design, law, state, fit, work, per_group, reach, not law.eta, exact)
            if sweep == 0 or (loose and not law.eta):
                reach = math.inf if sweep == 0 else visible * 30 ** rng.random()
                move_spike(rng, design, law, state, fit, work, per_group, reach, sweep > 0, True)

        crowd = tuning.crowd * power(state.scales[1], law.q)
        # With many rows this move is dear, and only a column that separates the classes needs it.
        least = STRONG * max(visible, crowd) * (1 if wide else 10)
        for g in range(0 if law.eta else len(state.eta)):
            large = law.bounds[g + 1] - law.bounds[g] > LARGEST_BLOCK
            if (large and exact) or (loose and state.eta[g] > least):
                move_group(rng, design, law, state, fit, work, g, 0.0 if large else least)

        # The moves above integrate these variables out, so they are drawn before they are used.
        draw_eta(rng, law, state, visible)
        if exact or sweep % tuning.period == 0:
            draw_rows(rng, design, state, fit)

        if sweep % tuning.period == 0:
            threshold = max(ACTIVE * visible, crowd)
            begin(design, law, state, active, block, fit, threshold)
            visit_groups(rng, design, law, state, active, block, threshold, tuning)
            # A relocation reads every column, so a transition makes about four at most.
            if not law.eta and rng.random() < tuning.period * min(0.5, 4 / tuning.sweeps):
                strong = max(STRONG * visible, threshold)
                relocate(rng, design, law, state, active, block, threshold, strong, per_group, work)
            finish(rng, design, state, active, fit)
        if not law.eta and (sweep % tuning.period or sweep + 1 == tuning.sweeps):
            refresh(rng, design, law, state, active, block, fit, STRONG * visible)


class Chain:
    """One chain: its generator, state and tuning, and the transition between states."""

    def __init__(
        self,
        rng: np.random.Generator,
        design: Design,
        law: Law,
        coef: np.ndarray,
        scales: np.ndarray,
    ) -> None:
        self.rng, self.law, self.steps = rng, law, 0
        n, groups = len(design.y), len(law.bounds) - 1
        # A logistic row starts at its greatest precision, which only the first tuning reads.
        weights = np.full(n, 0.25 if design.logistic else scales[0] ** -2)
        weights[-1] = design.anchor or weights[-1]
        self.state = State(
            coef=np.empty(len(coef)),
            scales=np.empty(2),
            eta=np.empty(groups),
            mixing=np.empty(law.bounds[-1]),
            weights=weights,
            response=design.y.copy(),
        )
        self.place(coef, scales)
        self._tuner = Tuner()
        self.tuning = self._tuner.update(design, law, self.state)
        self._buffers = np.empty(n), np.empty(n), np.empty(groups + 1)
        self._allocate(min(len(coef), len(law.free_sd) + 3 * MOST_ACTIVE))

    def place(self, coef: np.ndarray, scales: np.ndarray) -> None:
        """Move to given coefficients and ``(sigma, s)``, and draw the local scales to match."""
        self.state.coef[:], self.state.scales[:] = coef, scales
        draw_eta(self.rng, self.law, self.state, 0.0)

    def step(self, design: Design, *, tune: bool = False) -> None:
        """Make one transition."""
        start, seed = [array.copy() for array in self.state], self.rng.bit_generator.state
        while True:
            try:
                room = self._active, self._block, self._buffers
                _sweep(self.rng, design, self.law, self.state, self.tuning, *room)
                break
            except OverflowError:
                # Replaying the same random numbers with more room leaves the chain exact.
                self.state, self.rng.bit_generator.state = State(*map(np.copy, start)), seed
                self._allocate(2 * len(self._active.columns))
        self.steps += 1
        if self.steps % self.tuning.interval == 0:
            draw_all(self.rng, design, self.law, self.state)
        if tune:
            self.tuning = self._tuner.update(design, self.law, self.state)

    def _allocate(self, capacity: int) -> None:
        self._active, self._block = allocate(len(self.state.weights), capacity, 2 * LARGEST_BLOCK)
