"""The chain that ``sample`` and ``GibbsStep`` share."""

import numpy as np

from pymc_epgig.gibbs.block import leap, move_block
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.gaussian import draw_by_conjugate_gradients
from pymc_epgig.gibbs.latents import draw_eta
from pymc_epgig.gibbs.law import Law, Scales, State, prior_sd
from pymc_epgig.gibbs.sweep import transitions
from pymc_epgig.gibbs.tuning import MOST_ACTIVE, Tuner, most_collapsed
from pymc_epgig.gibbs.workspace import Workspace

#: Warm-up revises the tuning after this many transitions. On small data that costs as much as one.
REVISION = 2


class Chain:
    """One chain: its generator, state and tuning, and the transition between states.

    ``contrast`` holds the groups, if any, that a mode far from zero would make huge.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        design: Design,
        law: Law,
        coef: np.ndarray,
        scales: Scales,
        contrast: np.ndarray | None = None,
    ) -> None:
        self.rng, self.law, self.contrast = rng, law, contrast
        # A logistic row starts at its greatest precision, which only the first tuning reads.
        weights = np.full(len(design.y), 0.25 if design.logistic else scales.sigma**-2)
        weights[-1] = design.anchor or weights[-1]
        self.state = State(
            coef=np.empty(len(coef)),
            sigma=np.empty(1),
            s=np.empty(1),
            shape=np.empty(1),
            heading=rng.choice([-1.0, 1.0], 1),
            shape_steps=np.zeros(2),
            eta=np.empty(len(law.bounds) - 1),
            mixing=np.empty(law.bounds[-1]),
            weights=weights,
            response=design.y.copy(),
        )
        self.place(coef, scales)
        self._room = Workspace.make(self.state, min(len(coef), len(law.free_sd) + 3 * MOST_ACTIVE))
        self._most_collapsed = most_collapsed(design, law)
        self.revise(design, afresh=True)

    def place(self, coef: np.ndarray, scales: Scales) -> None:
        """Move to given coefficients and shared scales, and draw the local scales to match."""
        self.state.coef[:], self.steps = coef, 0
        self.state.sigma[0], self.state.s[0], self.state.shape[0] = scales
        draw_eta(self.rng, self.law, self.state, 0.0)

    def advance(self, design: Design, rows: np.ndarray, thin: int, *, tune: bool = False) -> None:
        """Make ``thin`` transitions for each row, and write the state that they reach to it."""
        places = np.repeat(np.arange(len(rows)), thin)
        while len(places):
            interval = 1 if self.contrast is not None else self.tuning.interval
            # These moves read the rows' weights, which the first sweep draws.
            if self.steps and self.steps % self.tuning.interval == 0:
                self._move_block(design)
            if self.steps and self.contrast is not None:
                leap(self.rng, design, self.law, self.state, self.contrast, self._most_collapsed)
            count = interval - self.steps % interval
            count = min(count, REVISION - self.steps % REVISION) if tune else count
            self.sweep(design, places[:count], rows)
            places = places[count:]
            if tune and self.steps % REVISION == 0:
                self.revise(design)

    def sweep(self, design: Design, places: np.ndarray, rows: np.ndarray) -> None:
        """Run the compiled part of a transition for each of ``places``, the rows to write."""
        start, seed = [array.copy() for array in self.state], self.rng.bit_generator.state
        while True:
            try:
                chain = self.rng, design, self.law, self.state, self._room, self.tuning
                transitions(*chain, self.steps, places, rows)
                break
            except OverflowError:
                # Replaying the same random numbers with more room leaves the chain exact.
                self.state, self.rng.bit_generator.state = State(*map(np.copy, start)), seed
                self._room = Workspace.make(self.state, 2 * len(self._room.active.columns))
        self.steps += len(places)

    def _move_block(self, design: Design) -> None:
        if self.tuning.count > self._most_collapsed:
            sd = prior_sd(self.law, self.state)
            draw_by_conjugate_gradients(self.rng, design, self.state, sd)
        else:
            move_block(self.rng, design, self.law, self.state, self.tuning.count)

    def revise(self, design: Design, *, afresh: bool = False) -> None:
        """Tune the moves to the states so far, or to the present one alone."""
        if afresh:
            self._tuner = Tuner()
        self.tuning = self._tuner.update(design, self.law, self.state)
        self.state.shape_steps[:] = 0
