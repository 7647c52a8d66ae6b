"""The chain that ``sample`` and ``GibbsStep`` share."""

import math

import numpy as np

from pymc_epgig.families import Family
from pymc_epgig.gibbs.block import leap, move_block
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.gaussian import draw_by_conjugate_gradients
from pymc_epgig.gibbs.latents import draw_eta
from pymc_epgig.gibbs.law import Law, Position, State, prior_sd
from pymc_epgig.gibbs.newton import move_newton, overstatement
from pymc_epgig.gibbs.sweep import transitions
from pymc_epgig.gibbs.tuning import MOST_ACTIVE, Tuner, most_collapsed
from pymc_epgig.gibbs.workspace import Workspace

#: Warm-up revises the tuning after this many transitions. On small data that costs as much as two.
REVISION = 4
#: Newton's move pays once the rows' weights overstate the information this many times.
OVERSTATED = 4.0


class Chain:
    """One chain: its generator, state and tuning, and the transition between states.

    ``contrast`` holds the groups, if any, that a mode far from zero would make huge.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        design: Design,
        family: Family,
        law: Law,
        position: Position,
        contrast: np.ndarray | None = None,
    ) -> None:
        self.rng, self.family, self.law, self.contrast = rng, family, law, contrast
        # The rows start at their usual precision, which only the first tuning reads.
        usual = family.information(family.start(position.scales.sigma), np.zeros(1))
        anchor = [design.anchor] * bool(design.anchor)
        self.state = State(
            coef=np.empty(len(position.coef)),
            sigma=np.empty(1),
            s=np.empty(1),
            shape=np.empty(1),
            parameters=np.empty(len(position.parameters)),
            heading=rng.choice([-1.0, 1.0], 1),
            shape_steps=np.zeros(2),
            eta=np.empty(len(law.bounds) - 1),
            mixing=np.empty(law.bounds[-1]),
            weights=np.append(usual * design.response.counts, anchor),
            response=np.zeros(design.n_rows),
        )
        self.place(position)
        capacity = min(len(position.coef), len(law.free_sd) + 3 * MOST_ACTIVE)
        self._room = Workspace.make(self.state, len(family.parameters), capacity)
        self._most_collapsed = most_collapsed(design, law)
        self.revise(design, afresh=True)

    def place(self, position: Position) -> None:
        """Move to a position, and draw the local scales to match."""
        state, self.steps = self.state, 0
        state.coef[:], state.parameters[:] = position.coef, position.parameters
        state.sigma[0], state.s[0], state.shape[0] = position.scales
        draw_eta(self.rng, self.law, state, 0.0)

    def advance(self, design: Design, rows: np.ndarray, thin: int, *, tune: bool = False) -> None:
        """Make ``thin`` transitions for each row, and write the state that they reach to it."""
        places = np.repeat(np.arange(len(rows)), thin)
        while len(places):
            interval = 1 if self.contrast is not None or self._creeps else self.tuning.interval
            # These moves read the rows' weights, which the first sweep draws.
            if self.steps and self.steps % self.tuning.interval == 0:
                self._move_block(design)
            if self.steps and self.contrast is not None:
                leap(self.rng, design, self.law, self.state, self.contrast, self._most_collapsed)
            if self.steps and self._creeps:
                count = min(self.tuning.collapsed, self._most_collapsed)
                move_newton(self.rng, design, self.family, self.law, self.state, count, tune)
            count = interval - self.steps % interval
            count = min(count, REVISION - self.steps % REVISION) if tune else count
            self.sweep(design, places[:count], rows)
            places = places[count:]
            if tune and self.steps % REVISION == 0:
                self.revise(design)

    def sweep(self, design: Design, places: np.ndarray, rows: np.ndarray) -> None:
        """Run the compiled part of a transition for each of ``places``, the rows to write."""
        start, seed = [array.copy() for array in self.state], self.rng.bit_generator.state
        design = design._replace(kernels=self.family.kernels(sampling=True))
        while True:
            try:
                chain = self.rng, design, self.law, self.state, self._room, self.tuning
                transitions(*chain, self.steps, places, rows)
                break
            except OverflowError:
                # Replaying the same random numbers with more room leaves the chain exact.
                self.state, self.rng.bit_generator.state = State(*map(np.copy, start)), seed
                capacity = 2 * len(self._room.active.columns)
                self._room = Workspace.make(self.state, len(self.family.parameters), capacity)
        self.steps += len(places)

    def _move_block(self, design: Design) -> None:
        if self.tuning.collapsed > self._most_collapsed:
            sd = prior_sd(self.law, self.state)
            draw_by_conjugate_gradients(self.rng, design, self.state, sd)
        else:
            move_block(self.rng, design, self.law, self.state, self.tuning.collapsed)

    def revise(self, design: Design, *, afresh: bool = False) -> None:
        """Tune the moves to the states so far, or to the present one alone."""
        if afresh:
            self._tuner, self._overstated, self._creeps = Tuner(), 0.0, False
        elif design.separable and not design.loose and self.steps % (3 * REVISION) == REVISION:
            seen = math.log(overstatement(design, self.family, self.law, self.state) + 1e-300)
            self._overstated += 0.3 * (seen - self._overstated)
            self._creeps = self._overstated > math.log(OVERSTATED)
        self.tuning = self._tuner.update(design, self.law, self.state)
        self.state.shape_steps[:] = 0
