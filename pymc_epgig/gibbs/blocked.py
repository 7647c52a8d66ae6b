"""Blocked Gibbs: each block of columns has a chain, which takes the others' fit as an offset."""

import numpy as np

from pymc_epgig.gibbs.chain import Chain
from pymc_epgig.gibbs.layout import Block
from pymc_epgig.gibbs.levels.state import LevelLayout, Levels, LevelState, LevelWork
from pymc_epgig.gibbs.state import Position, Prior, Scales


class BlockedChain:
    """Chains that take turns, and share the coefficients, sigma and the family's parameters.

    They also share any random effects, which move in every turn. The shared intercept is that of
    the centred columns.

    In a position the effects follow the coefficients. Their sds, and then their partial
    correlations, follow the ``s`` of each block.
    """

    def __init__(self, blocks: tuple[Block, ...], chains: list[Chain]) -> None:
        self.chains, self.rng = chains, chains[0].rng
        self._coef = np.zeros(1 + max(block.columns.max() for block in blocks))
        self._effects, self._covariance = np.empty((0, 1)), np.empty((0, 0))
        self._pairs: tuple[np.ndarray, ...] = np.nonzero(self._covariance)
        self._levels: list[tuple[LevelState, LevelWork]] = []
        if layouts := [block.levels for block in blocks if block.levels]:
            self._start_levels(layouts)
        if not len(chains[0].state.eta):
            # The move of the random effects draws every coefficient.
            chains[0].hold_coefficients(blocks[0].design)
        self._fit: np.ndarray
        self._gather(blocks)

    def place(self, blocks: tuple[Block, ...], position: Position) -> None:
        """Move to a position."""
        for k, (block, chain) in enumerate(zip(blocks, self.chains, strict=True)):
            chain.rng = self.rng
            chain.place(own_position(block, position, k))
        sds, partials = np.split(position.scales.s[len(blocks) :], [len(self._covariance)])
        self._effects.flat = position.coef[len(self._coef) :]
        np.fill_diagonal(self._covariance, np.log(sds))
        self._covariance[self._pairs] = np.arctanh(partials)
        self._gather(blocks)

    def advance(
        self,
        blocks: tuple[Block, ...],
        rows: np.ndarray,
        thin: int | np.ndarray,
        *,
        tune: bool = False,
    ) -> None:
        """Make ``thin`` transitions for each row, and record there the position that they reach."""
        if len(blocks) == 1:
            # With no other block to wait for, the transitions run on in compiled code.
            self._record(blocks[0], *self._take_turn(blocks, 0, len(rows), thin, tune), rows)
            return
        for row, gap in zip(rows, np.broadcast_to(thin, len(rows)).tolist(), strict=True):
            for k in list(range(len(blocks))) * gap:
                records = self._take_turn(blocks, k, 1, 1, tune)
            self._record(blocks[-1], *records, row[None])

    def _start_levels(self, layouts: list[LevelLayout]) -> None:
        """Start the effects at 0, with dispersed sds and no correlation."""
        first, sigma = layouts[0], self.chains[0].state.sigma[0]
        self._effects = np.zeros((int(first.counts.sum()), first.A.copies))
        sds = sigma * first.usual_noise * self.rng.uniform(0.2, 1, len(first.counts))
        self._covariance, self._pairs = np.diag(np.log(sds)), np.nonzero(first.shapes.T)[::-1]
        for layout in layouts:
            state = LevelState.start(layout, self._effects, self._covariance)
            self._levels.append((state, LevelWork.make(layout)))

    def _take_turn(
        self, blocks: tuple[Block, ...], k: int, count: int, thin: int | np.ndarray, tune: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Advance a block's chain by so many rows. Return them, and those of the random effects."""
        block, chain = blocks[k], self.chains[k]
        state = chain.state
        # A lone chain has them already. To convert them would add rounding that depends on rounds.
        if len(blocks) > 1:
            state.coef[:] = block.uncentred(self._coef[block.columns])
        state.sigma[0], state.parameters[:], chain.rng = self._sigma, self._parameters, self.rng
        for j, other in enumerate(self.chains[:k] + self.chains[k + 1 :]):
            scale = other.state.s[0] / other.prior.global_scale
            chain.prior.others[j] = scale, _hyperprior_power(other.prior)
        others = self._fit - block.fit(self._coef[block.columns])
        own = np.empty((count, len(state.coef) + len(Scales._fields) + len(state.parameters)))
        records, levels = np.empty((count, self._effects.size + self._covariance.size)), None
        if block.levels:
            levels = Levels(block.levels, *self._levels[k], others.ravel(), records, tune)
        chain.advance(block.given(others), own, thin, tune=tune, levels=levels)
        self._share(block, chain)
        self._fit = others + block.fit(self._coef[block.columns])
        return own, records

    def _record(self, last: Block, own: np.ndarray, levels: np.ndarray, rows: np.ndarray) -> None:
        """Write whole positions, given the rows of the last block's turn."""
        size, count = len(last.columns), len(rows)
        coef = np.tile(self._coef, (count, 1))
        coef[:, last.columns] = last.centred(own[:, :size])
        s = np.tile([chain.state.s[0] for chain in self.chains], (count, 1))
        shape = np.tile([chain.state.shape[0] for chain in self.chains], (count, 1))
        sigma, s[:, -1:], shape[:, -1:], parameters = np.split(own[:, size:], [1, 2, 3], axis=1)
        effects, covariance = np.split(levels, [self._effects.size], axis=1)
        covariance = covariance.reshape(count, *self._covariance.shape)
        sds = np.exp(covariance.diagonal(0, 1, 2))
        partials = np.tanh(covariance[:, self._pairs[0], self._pairs[1]])
        values = np.hstack([coef, effects, sigma, s, sds, partials, shape, parameters])
        rows[:, : values.shape[1]] = values

    def _share(self, block: Block, chain: Chain) -> None:
        """Copy from a chain what the others need."""
        self._coef[block.columns] = block.centred(chain.state.coef)
        self._sigma, self._parameters = chain.state.sigma[0], chain.state.parameters.copy()

    def _gather(self, blocks: tuple[Block, ...]) -> None:
        """Take each block's coefficients from its chain, and all that is shared from the first."""
        for block, chain in reversed(list(zip(blocks, self.chains, strict=True))):
            # The sds of the random effects come last, and are half-Cauchy.
            others = np.ones((len(blocks) - 1 + len(self._covariance), 2))
            chain.prior = block.prior._replace(others=others)
            self._share(block, chain)
        self._fit = blocks[0].fit(self._coef[blocks[0].columns])
        for block in blocks[1:]:
            # The columns after a block's own are counted with the first.
            coef = self._coef[block.columns]
            coef[block.prior.bounds[-1] :] = 0.0
            self._fit = self._fit + block.fit(coef)


def own_position(block: Block, position: Position, k: int) -> Position:
    """Return the position of the chain of block number ``k``."""
    sigma, s, shape = position.scales
    coef = block.uncentred(position.coef[block.columns])
    return Position(coef, Scales(sigma, s[k], shape[k]), position.parameters)


def _hyperprior_power(prior: Prior) -> int:
    """Return the code that ``Prior.others`` has for the prior of a term's scale."""
    if not prior.learned:
        return 0
    return 2 if prior.adaptive else 1
