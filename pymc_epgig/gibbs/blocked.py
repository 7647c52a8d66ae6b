"""Blocked Gibbs: each term of a model has a chain, which takes the others' fit as an offset."""

import numpy as np

from pymc_epgig.gibbs.chain import Chain
from pymc_epgig.gibbs.layout import Block
from pymc_epgig.gibbs.state import Position, Prior, Scales, prior_sd


class BlockedChain:
    """Chains that take turns, and share the coefficients, sigma and the family's parameters.

    Those of the shrunk columns come first, and then those of the random intercepts. The shared
    intercept is that of the centred columns.
    """

    def __init__(self, blocks: tuple[Block, ...], chains: list[Chain]) -> None:
        self.chains, self.rng = chains, chains[0].rng
        size = 1 + max(block.columns.max() for block in blocks)
        self._coef, self._sd = np.zeros(size), np.zeros(size)
        self._fit: np.ndarray
        self._gather(blocks)

    def place(self, blocks: tuple[Block, ...], position: Position) -> None:
        """Move to a position, whose scales have an entry for each term."""
        for k, (block, chain) in enumerate(zip(blocks, self.chains, strict=True)):
            chain.rng = self.rng
            chain.place(own_position(block, position, k))
        self._gather(blocks)

    def advance(
        self, blocks: tuple[Block, ...], rows: np.ndarray, thin: int, *, tune: bool = False
    ) -> None:
        """Make ``thin`` transitions for each row, and record there the position that they reach."""
        pairs = list(zip(blocks, self.chains, strict=True))
        for row in rows:
            for _ in range(thin):
                for block, chain in pairs:
                    self._take_turn(block, chain, np.empty((1, len(row))), tune)
            s = np.array([chain.state.s[0] for chain in self.chains])
            shape = np.array([c.state.shape[0] for block, c in pairs if not block.design.levels])
            position = Position(self._coef, Scales(self._sigma, s, shape), self._parameters)
            values = position.as_row()
            row[: len(values)] = values

    def _take_turn(self, block: Block, chain: Chain, scratch: np.ndarray, tune: bool) -> None:
        state, own = chain.state, block.prior.bounds[-1]
        state.coef[:] = block.uncentred(self._coef[block.columns])
        state.sigma[0], state.parameters[:], chain.rng = self._sigma, self._parameters, self.rng
        chain.prior.free_sd[: block.joint] = self._sd[block.columns[own : own + block.joint]]
        chain.prior.others[:] = [
            (other.state.s[0] / other.prior.global_scale, _hyperprior_power(other.prior))
            for other in self.chains
            if other is not chain
        ]
        others = self._fit - block.fit(self._coef[block.columns])
        chain.advance(block.given(others), scratch, 1, tune=tune)
        self._share(block, chain)
        self._fit = others + block.fit(self._coef[block.columns])

    def _share(self, block: Block, chain: Chain) -> None:
        """Copy from a chain what the others need."""
        state, own = chain.state, block.prior.bounds[-1]
        self._coef[block.columns] = block.centred(state.coef)
        self._sd[block.columns[:own]] = prior_sd(chain.prior, state)[:own]
        self._sigma, self._parameters = state.sigma[0], state.parameters.copy()

    def _gather(self, blocks: tuple[Block, ...]) -> None:
        """Take each term's coefficients from its chain, and all that is shared from the first."""
        pairs = list(zip(blocks, self.chains, strict=True))
        for block, chain in reversed(pairs):
            chain.prior = block.prior._replace(
                free_sd=block.prior.free_sd.copy(), others=np.zeros((len(pairs) - 1, 2))
            )
            self._share(block, chain)
        for block, chain in pairs[1:]:
            own = block.prior.bounds[-1]
            self._coef[block.columns[:own]] = chain.state.coef[:own]
        self._fit = blocks[0].fit(self._coef[blocks[0].columns])
        for block in blocks[1:]:
            # The columns after a block's own are counted with another block.
            coef = self._coef[block.columns]
            coef[block.prior.bounds[-1] :] = 0.0
            self._fit = self._fit + block.fit(coef)


def own_position(block: Block, position: Position, k: int) -> Position:
    """Return the position of the chain of block number ``k``."""
    sigma, s, shape = position.scales
    scales = Scales(sigma, s[k], 0.0 if block.design.levels else shape[k])
    return Position(block.uncentred(position.coef[block.columns]), scales, position.parameters)


def _hyperprior_power(prior: Prior) -> int:
    """Return the code that ``Prior.others`` has for the prior of a term's scale."""
    if not prior.learned:
        return 0
    return 2 if prior.adaptive else 1
