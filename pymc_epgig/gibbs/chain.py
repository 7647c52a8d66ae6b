"""The chain that ``sample`` and ``GibbsStep`` share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pymc_epgig._runtime.calls import address_of
from pymc_epgig.families import Family
from pymc_epgig.gibbs.adaptation import Tuner
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.frequencies import most_collapsed
from pymc_epgig.gibbs.levels.moves import move_levels
from pymc_epgig.gibbs.levels.state import Levels
from pymc_epgig.gibbs.levels.transitions import LevelMove, mixed_transitions
from pymc_epgig.gibbs.moves.collapsed import jump_modes, move_block, reshape
from pymc_epgig.gibbs.moves.given_fit import move_given_fit, row_basis
from pymc_epgig.gibbs.moves.latents import draw_eta
from pymc_epgig.gibbs.moves.marginal import draw_by_conjugate_gradients
from pymc_epgig.gibbs.moves.table import moves_for
from pymc_epgig.gibbs.schedule import ACCEPTANCE, MOST_ACTIVE, Periods, Schedule, Tuning
from pymc_epgig.gibbs.state import Position, Prior, State, prior_sd
from pymc_epgig.gibbs.surrogate.adaptation import Approximation
from pymc_epgig.gibbs.surrogate.metropolis import Surrogate
from pymc_epgig.gibbs.sweep import Arrays, after_proposal, before_proposal, transitions
from pymc_epgig.gibbs.workspace import Workspace

#: Warm-up revises the tuning after this many transitions. On small data that costs as much as two.
REVISION = 4


class Chain:
    """One chain: its generator, state and tuning, and the transition between states.

    ``contrast`` holds the groups, if any, that a mode far from zero would make huge.
    """

    #: Transitions are this many times shorter than usual, from the next revision on.
    sweep_divisor = 1
    #: Whether it leaves the coefficients to another move, and so has nothing to tune.
    _holds = False
    _row_basis: np.ndarray | None = None
    tuning: Tuning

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
        weights = usual * design.response.counts
        if design.pseudo_precision:
            weights = np.append(weights, design.pseudo_precision)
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
            weights=weights,
            response=np.zeros(design.n_rows),
        )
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
            self.rng.standard_normal(out=self.approximation.memory.carried)

    def hold_coefficients(self, design: Design) -> None:
        """From now on, move only sigma and the family's parameters."""
        exact, size = int(not design.quadratic), int(design.scaled)
        parameters = int(len(self.state.parameters) > 0)
        periods = Periods(exact, rows=0, latents=0, parameters=parameters, size=size)
        schedule = Schedule(1, periods)
        self.tuning = self.tuning._replace(schedule=schedule, interval=sys.maxsize, given_fit=0)
        self.approximation, self._holds = None, True

    def advance(
        self,
        design: Design,
        rows: np.ndarray,
        thin: int | np.ndarray,
        *,
        tune: bool = False,
        levels: Levels | None = None,
    ) -> None:
        """Make ``thin`` transitions for each row, and record there the position that they reach.

        ``thin`` may differ between the rows.
        Any random effects move before each, and write their fit into the design's response.
        """
        places, tune = np.repeat(np.arange(len(rows)), thin), tune and not self._holds
        if self.approximation:
            self.approximation.permit(design, greedy=tune)
        revision = REVISION * min(self.sweep_divisor, 2)
        while len(places):
            # The compiled sweeps run on until a move in Python, or a revision, is due.
            always = self.contrast is not None or self.tuning.given_fit
            interval = 1 if always else self.tuning.interval
            count = interval - self.steps % interval
            if tune:
                count = min(count, revision - self.steps % revision)
            self.sweep(design, places[:count], rows, levels)
            places = places[count:]
            self._move_in_python(design)
            if tune and self.steps % revision == 0:
                self.revise(design)

    def sweep(
        self, design: Design, places: np.ndarray, rows: np.ndarray, levels: Levels | None = None
    ) -> None:
        """Run the compiled part of a transition for each of ``places``, the rows to write."""
        changing = [*self.state, *(self.approximation.memory if self.approximation else ())]
        changing += levels.state if levels else ()
        start, seed = [array.copy() for array in changing], self.rng.bit_generator.state
        moves = moves_for(self.tuning.schedule)
        while True:
            try:
                arguments = self.rng, *self._bind(design), moves, self.tuning, self.steps
                if levels:
                    move = LevelMove(address_of(move_levels), levels)
                    mixed_transitions(*arguments, places, rows, move)
                else:
                    transitions(*arguments, places, rows)
                break
            except OverflowError:
                # Replaying the same random numbers with a larger workspace leaves the chain exact.
                self.rng.bit_generator.state = seed
                for array, saved in zip(changing, start, strict=True):
                    array[:] = saved
                self._allocate(design, 2 * len(self._gaussian_work.active.columns))
        self.steps += len(places)

    @contextmanager
    def gaussian(self, design: Design) -> Iterator[Design]:
        """Give a reversible move a design with Gaussian rows, and correct it for a surrogate."""
        if not self.approximation:
            yield design
            return
        (arrays, surrogate), moves = self._bind(design), moves_for(self.tuning.schedule)
        assert surrogate
        before_proposal(self.rng, arrays, surrogate, moves)
        yield surrogate.design
        after_proposal(self.rng, arrays, surrogate, moves)

    def revise(self, design: Design, *, afresh: bool = False) -> None:
        """Tune the moves to the states so far, or to the present one alone."""
        if afresh:
            self._tuner = Tuner(design)
        damping_fraction, information = 0.0, None
        if own := self.approximation:
            weights = own.revise(design, self.state, alone=not len(self.prior.others))
            self.state = self.state._replace(weights=weights, response=np.zeros(len(weights)))
            damping_fraction = own.damping_fraction
            information = self._gaussian(design).squares(weights - own.damping)
        chain = self._gaussian(design), self.prior, self.state
        self.tuning = self._tuner.update(
            design, *chain, damping_fraction, information, self.sweep_divisor
        )
        self.state.tallies[:] = 0

    def _move_in_python(self, design: Design) -> None:
        """Make the moves that use LAPACK. They read the rows' weights, which a sweep has drawn."""
        rng, prior, state, count = self.rng, self.prior, self.state, self.tuning.collapsed
        if self.steps % self.tuning.interval == 0:
            fits = count <= self._most_collapsed
            with self.gaussian(design) as model:
                if fits:
                    move_block(rng, model, prior, state, count)
                else:
                    draw_by_conjugate_gradients(rng, model, state, prior_sd(prior, state))
            if prior.adaptive and fits:
                with self.gaussian(design) as model:
                    reshape(rng, model, prior, state, count, self._work)
        if self.contrast is not None:
            with self.gaussian(design) as model:
                jump_modes(rng, model, prior, state, self.contrast, self._most_collapsed)
        for _ in range(self.tuning.given_fit):
            if self._row_basis is None:
                self._row_basis = row_basis(design)
            move_given_fit(rng, self._row_basis, prior, state, self._work)

    def _gaussian(self, design: Design) -> Design:
        """Return the design in which the Gaussian moves work."""
        return (self.approximation and self.approximation.compressed) or design

    def _allocate(self, design: Design, capacity: int) -> None:
        model = self._gaussian(design)
        self._work = self._gaussian_work = Workspace.make(model, self.state, capacity)
        if model is not design:
            self._work = Workspace.make(design, self.state, capacity)

    def _bind(self, design: Design) -> tuple[Arrays, Surrogate | None]:
        """Return what the kernels work on, with the family's addresses in this process."""
        design = design._replace(kernels=self.family.kernels(sampling=True))
        arrays = design, self.prior, self.state, self._work
        if not self.approximation:
            return arrays, None
        model = self._gaussian(design)._replace(kernels=design.kernels)
        return arrays, self.approximation.surrogate(model, self._gaussian_work)
