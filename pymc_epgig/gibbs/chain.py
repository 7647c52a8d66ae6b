"""The chain that ``sample`` and ``GibbsStep`` share."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pymc_epgig.families import Family
from pymc_epgig.gibbs.adaptation import Tuner, most_collapsed
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.moves.collapsed import jump_modes, move_block, reshape
from pymc_epgig.gibbs.moves.latents import draw_eta
from pymc_epgig.gibbs.moves.levels import Levels
from pymc_epgig.gibbs.moves.marginal import choose_solver, draw_by_conjugate_gradients
from pymc_epgig.gibbs.schedule import ACCEPTANCE, MOST_ACTIVE
from pymc_epgig.gibbs.state import Position, Prior, State, prior_sd
from pymc_epgig.gibbs.surrogate.adaptation import Approximation
from pymc_epgig.gibbs.surrogate.metropolis import Surrogate, bracket
from pymc_epgig.gibbs.sweep import transitions
from pymc_epgig.gibbs.workspace import Workspace

#: Warm-up revises the tuning after this many transitions. On small data that costs as much as two.
REVISION = 4


class Chain:
    """One chain: its generator, state and tuning, and the transition between states.

    ``contrast`` holds the groups, if any, that a mode far from zero would make huge.
    """

    #: Transitions are this many times shorter than usual, from the next revision on.
    sweep_divisor = 1

    def __init__(
        self,
        rng: np.random.Generator,
        design: Design,
        family: Family,
        prior: Prior,
        position: Position,
        contrast: np.ndarray | None = None,
    ) -> None:
        self.rng, self.family, self.prior, self.contrast = rng, family, prior, contrast
        # The rows start at their usual precision, which only the first tuning reads.
        usual = family.usual_information / position.scales.sigma**2
        pseudo_precision = [design.pseudo_precision] * bool(design.pseudo_precision)
        self.state = State(
            coef=np.empty(len(position.coef)),
            sigma=np.empty(1),
            s=np.empty(1),
            shape=np.empty(1),
            parameters=np.empty(len(position.parameters)),
            direction=rng.choice([-1.0, 1.0], 1),
            tallies=np.zeros((len(ACCEPTANCE), 2)),
            eta=np.empty(len(prior.bounds) - 1),
            mixing=np.empty(prior.bounds[-1]),
            weights=np.append(usual * design.response.counts, pseudo_precision),
            response=np.zeros(design.n_rows),
        )
        self._solver = Levels(design) if design.levels else choose_solver
        self.approximation: Approximation | None = None
        self.place(position)
        self.approximation = None if design.augmented else Approximation(design, family, self.state)
        self.revise(design, afresh=True)
        self._allocate(design, min(len(position.coef), len(prior.free_sd) + 3 * MOST_ACTIVE))
        self._most_collapsed = most_collapsed(self._gaussian(design), prior)

    def place(self, position: Position) -> None:
        """Move to a position, and draw the local scales to match."""
        state, self.steps = self.state, 0
        state.coef[:], state.parameters[:] = position.coef, position.parameters
        state.sigma[0], state.s[0], state.shape[0] = position.scales
        draw_eta(self.rng, self.prior, state, 0.0)
        if self.approximation:
            self.rng.standard_normal(out=self.approximation.carried)

    def advance(self, design: Design, rows: np.ndarray, thin: int, *, tune: bool = False) -> None:
        """Make ``thin`` transitions for each row, and write the state that they reach to it."""
        places = np.repeat(np.arange(len(rows)), thin)
        if self.approximation:
            self.approximation.permit(design, greedy=tune)
        revision = REVISION * min(self.sweep_divisor, 2)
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
                if self.prior.adaptive and self.tuning.collapsed <= self._most_collapsed:
                    with self.gaussian(design) as model:
                        count = self.tuning.collapsed
                        reshape(self.rng, model, self.prior, self.state, count, self._work)
            if isinstance(self._solver, Levels) and self.approximation:
                information = self.tuning.hmc.information
                self._solver.walk(self.rng, design, self.family, self.state, information)
            if self.contrast is not None:
                with self.gaussian(design) as model:
                    jump_modes(
                        self.rng, model, self.prior, self.state, self.contrast, self._most_collapsed
                    )
            if tune and self.steps % revision == 0:
                self.revise(design)

    def sweep(self, design: Design, places: np.ndarray, rows: np.ndarray) -> None:
        """Run the compiled part of a transition for each of ``places``, the rows to write."""
        own = self.approximation
        arrays = [*self.state, *((own.carried, own.sums, own.record) if own else ())]
        start, seed = [array.copy() for array in arrays], self.rng.bit_generator.state
        while True:
            try:
                data, surrogate = self._bind(design)
                chain = self.rng, data, self.prior, self.state, self._work, surrogate, self.tuning
                transitions(*chain, self.steps, places, rows)
                break
            except OverflowError:
                # Replaying the same random numbers with a larger workspace leaves the chain exact.
                self.rng.bit_generator.state = seed
                for array, saved in zip(arrays, start, strict=True):
                    array[:] = saved
                self._allocate(design, 2 * len(self._gaussian_work.active.columns))
        self.steps += len(places)

    @contextmanager
    def gaussian(self, design: Design) -> Iterator[Design]:
        """Give a reversible move a design with Gaussian rows, and correct it for a surrogate."""
        if not self.approximation:
            yield design
            return
        data, surrogate = self._bind(design)
        bracket(self.rng, data, self.state, self._work, surrogate, np.False_)
        yield surrogate.design
        bracket(self.rng, data, self.state, self._work, surrogate, np.True_)

    def revise(self, design: Design, *, afresh: bool = False) -> None:
        """Tune the moves to the states so far, or to the present one alone."""
        if afresh:
            self._tuner = Tuner()
        if self.approximation:
            weights = self.approximation.revise(design, self.state, not len(self.prior.others))
            self.state = self.state._replace(weights=weights, response=np.zeros(len(weights)))
        own, model = self.approximation, self._gaussian(design)
        damping_fraction = own.damping_fraction if own else 0.0
        information = model.squares(self.state.weights - own.damping) if own else None
        chain = self.prior, self.state, damping_fraction, information, self.sweep_divisor
        self.tuning = self._tuner.update(design, model, *chain)
        self.state.tallies[:] = 0

    def _move_block(self, design: Design) -> None:
        if self.tuning.collapsed > self._most_collapsed:
            sd = prior_sd(self.prior, self.state)
            draw_by_conjugate_gradients(self.rng, design, self.state, sd)
        else:
            chain = self.rng, design, self.prior, self.state
            move_block(*chain, self.tuning.collapsed, solver=self._solver)

    def _gaussian(self, design: Design) -> Design:
        """Return the design in which the Gaussian moves work."""
        return (self.approximation and self.approximation.compressed) or design

    def _allocate(self, design: Design, capacity: int) -> None:
        model = self._gaussian(design)
        self._work = self._gaussian_work = Workspace.make(model, self.state, capacity)
        if model is not design:
            self._work = Workspace.make(design, self.state, capacity)

    def _bind(self, design: Design) -> tuple[Design, Surrogate]:
        """Return the design with this process's kernels, and its surrogate, which may be empty."""
        design = design._replace(kernels=self.family.kernels(sampling=True))
        if not (own := self.approximation):
            none, nothing = np.empty(0), np.empty((0, 0))
            return design, Surrogate(
                design, self._work, nothing, none, none, nothing, nothing, none, nothing, none
            )
        model = self._gaussian(design)._replace(kernels=design.kernels)
        arrays = own.lift, own.damping, own.pulls, own.profile, own.carried, own.saved, own.sums
        return design, Surrogate(model, self._gaussian_work, *arrays, own.record)
