"""The chain that ``sample`` and ``GibbsStep`` share."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pymc_epgig.families import Family
from pymc_epgig.gibbs.adaptation import Tuner, most_collapsed
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.moves.collapsed import leap, move_block, reshape
from pymc_epgig.gibbs.moves.latents import draw_eta
from pymc_epgig.gibbs.moves.levels import Levels
from pymc_epgig.gibbs.moves.marginal import choose_solver, draw_by_conjugate_gradients
from pymc_epgig.gibbs.schedule import ACCEPTANCE, MOST_ACTIVE
from pymc_epgig.gibbs.state import Law, Position, State, prior_sd
from pymc_epgig.gibbs.surrogate.adaptation import Approximation
from pymc_epgig.gibbs.surrogate.metropolis import StandIn, bracket
from pymc_epgig.gibbs.sweep import transitions
from pymc_epgig.gibbs.workspace import Workspace

#: Warm-up revises the tuning after this many transitions. On small data that costs as much as two.
REVISION = 4


class Chain:
    """One chain: its generator, state and tuning, and the transition between states.

    ``contrast`` holds the groups, if any, that a mode far from zero would make huge.
    """

    #: Transitions are this many times shorter than usual, from the next revision on.
    brevity = 1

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
        usual = family.usual_information / position.scales.sigma**2
        anchor = [design.anchor] * bool(design.anchor)
        self.state = State(
            coef=np.empty(len(position.coef)),
            sigma=np.empty(1),
            s=np.empty(1),
            shape=np.empty(1),
            parameters=np.empty(len(position.parameters)),
            heading=rng.choice([-1.0, 1.0], 1),
            tallies=np.zeros((len(ACCEPTANCE), 2)),
            eta=np.empty(len(law.bounds) - 1),
            mixing=np.empty(law.bounds[-1]),
            weights=np.append(usual * design.response.counts, anchor),
            response=np.zeros(design.n_rows),
        )
        self._solver = Levels(design) if design.levels else choose_solver
        self.approximation: Approximation | None = None
        self.place(position)
        self.approximation = None if design.augmented else Approximation(design, family, self.state)
        self.revise(design, afresh=True)
        self._make_room(design, min(len(position.coef), len(law.free_sd) + 3 * MOST_ACTIVE))
        self._most_collapsed = most_collapsed(self._gaussian(design), law)

    def place(self, position: Position) -> None:
        """Move to a position, and draw the local scales to match."""
        state, self.steps = self.state, 0
        state.coef[:], state.parameters[:] = position.coef, position.parameters
        state.sigma[0], state.s[0], state.shape[0] = position.scales
        draw_eta(self.rng, self.law, state, 0.0)
        if self.approximation:
            self.rng.standard_normal(out=self.approximation.carried)

    def advance(self, design: Design, rows: np.ndarray, thin: int, *, tune: bool = False) -> None:
        """Make ``thin`` transitions for each row, and write the state that they reach to it."""
        places = np.repeat(np.arange(len(rows)), thin)
        if self.approximation:
            self.approximation.permit(design, haste=tune)
        revision = REVISION * min(self.brevity, 2)
        while len(places):
            interval = 1 if self.contrast is not None else self.tuning.interval
            count = interval - self.steps % interval
            count = min(count, revision - self.steps % revision) if tune else count
            self.sweep(design, places[:count], rows)
            places = places[count:]
            # These moves read the rows' weights, which a sweep has just drawn.
            if self.steps % self.tuning.interval == 0:
                with self.gaussian(design) as model:
                    self._move_block(model)
                if self.law.adaptive and self.tuning.collapsed <= self._most_collapsed:
                    with self.gaussian(design) as model:
                        count = self.tuning.collapsed
                        reshape(self.rng, model, self.law, self.state, count, self._room)
            if isinstance(self._solver, Levels) and self.approximation:
                information = self.tuning.flight.information
                self._solver.walk(self.rng, design, self.family, self.state, information)
            if self.contrast is not None:
                with self.gaussian(design) as model:
                    leap(self.rng, model, self.law, self.state, self.contrast, self._most_collapsed)
            if tune and self.steps % revision == 0:
                self.revise(design)

    def sweep(self, design: Design, places: np.ndarray, rows: np.ndarray) -> None:
        """Run the compiled part of a transition for each of ``places``, the rows to write."""
        own = self.approximation
        arrays = [*self.state, *((own.carried, own.sums, own.ledger) if own else ())]
        start, seed = [array.copy() for array in arrays], self.rng.bit_generator.state
        while True:
            try:
                data, stand_in = self._bind(design)
                chain = self.rng, data, self.law, self.state, self._room, stand_in, self.tuning
                transitions(*chain, self.steps, places, rows)
                break
            except OverflowError:
                # Replaying the same random numbers with more room leaves the chain exact.
                self.rng.bit_generator.state = seed
                for array, saved in zip(arrays, start, strict=True):
                    array[:] = saved
                self._make_room(design, 2 * len(self._gaussian_room.active.columns))
        self.steps += len(places)

    @contextmanager
    def gaussian(self, design: Design) -> Iterator[Design]:
        """Give a reversible move a design with Gaussian rows, and correct it if they stand in."""
        if not self.approximation:
            yield design
            return
        data, stand_in = self._bind(design)
        bracket(self.rng, data, self.state, self._room, stand_in, np.False_)
        yield stand_in.design
        bracket(self.rng, data, self.state, self._room, stand_in, np.True_)

    def revise(self, design: Design, *, afresh: bool = False) -> None:
        """Tune the moves to the states so far, or to the present one alone."""
        if afresh:
            self._tuner = Tuner()
        if self.approximation:
            weights = self.approximation.revise(design, self.state, not len(self.law.others))
            self.state = self.state._replace(weights=weights, response=np.zeros(len(weights)))
        own, model = self.approximation, self._gaussian(design)
        grip = own.grip if own else 0.0
        information = model.squares(self.state.weights - own.tether) if own else None
        chain = self.law, self.state, grip, information, self.brevity
        self.tuning = self._tuner.update(design, model, *chain)
        self.state.tallies[:] = 0

    def _move_block(self, design: Design) -> None:
        if self.tuning.collapsed > self._most_collapsed:
            sd = prior_sd(self.law, self.state)
            draw_by_conjugate_gradients(self.rng, design, self.state, sd)
        else:
            chain = self.rng, design, self.law, self.state
            move_block(*chain, self.tuning.collapsed, solver=self._solver)

    def _gaussian(self, design: Design) -> Design:
        """Return the design in which the Gaussian moves work."""
        return (self.approximation and self.approximation.compressed) or design

    def _make_room(self, design: Design, capacity: int) -> None:
        model = self._gaussian(design)
        self._room = self._gaussian_room = Workspace.make(model, self.state, capacity)
        if model is not design:
            self._room = Workspace.make(design, self.state, capacity)

    def _bind(self, design: Design) -> tuple[Design, StandIn]:
        """Return the design with this process's kernels, and its stand-in: empty if it has none."""
        design = design._replace(kernels=self.family.kernels(sampling=True))
        if not (own := self.approximation):
            none, nothing = np.empty(0), np.empty((0, 0))
            return design, StandIn(
                design, self._room, nothing, none, none, nothing, nothing, none, nothing, none
            )
        model = self._gaussian(design)._replace(kernels=design.kernels)
        arrays = own.lift, own.tether, own.pulls, own.profile, own.carried, own.saved, own.sums
        return design, StandIn(model, self._gaussian_room, *arrays, own.ledger)
