"""A model of several terms, each of which has a chain that takes the others' fit as an offset."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_epgig.gibbs.chain import Chain
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.state import Position, Prior, Scales, prior_sd


def _shifted(coef: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Return the coefficients of the same fit once ``shift`` is taken from the columns."""
    table = coef.reshape(len(shift) + 1, -1).copy()
    table[-1] += shift @ table[:-1]
    return table.ravel()


@dataclass(frozen=True, eq=False)
class Block:
    """A term's columns, and then those that move with them, as its chain sees them.

    Attributes
    ----------
    design, full : Design
        The chain's, and the same with all its rows.
    prior : Prior
    columns : ndarray of int
        Where their coefficients lie among the blocked chain's.
    shift, full_shift : ndarray
        The mean of each column but the intercept's, as the two store it: 0 unless it is sparse.
    joint : int
        How many of those after its own belong to other terms, which set their prior sds.
    """

    design: Design
    full: Design
    prior: Prior
    columns: np.ndarray
    shift: np.ndarray
    full_shift: np.ndarray
    joint: int = 0

    def recentred(self, coef: np.ndarray, sign: int) -> np.ndarray:
        """Make the last coefficients the intercepts of the centred columns, or with -1 undo it."""
        return _shifted(coef, sign * self.shift)

    def fit(self, coef: np.ndarray) -> np.ndarray:
        """Return the fit of the centred columns, with a row for each contrast of classes."""
        fit = self.full.times(_shifted(coef, -self.full_shift))
        return fit.reshape(self.full.X.copies, -1)[:, : len(self.full.shares)]

    def given(self, others: np.ndarray) -> Design:
        """Return the design with the other terms' fit taken as known."""
        design, response = self.design, self.full.response
        if not design.quadratic:
            offset = response.offset + (design.basis @ others).ravel()
            return design._replace(response=response._replace(offset=offset))
        y = response.y - others[0]
        if design.gram.size:
            lift, null = self._compression
            scores = lift @ self.full.scores(np.append(y, [0.0] * bool(self.full.pseudo_precision)))
            y = scores + null * max(y @ y - scores @ scores, 0.0) ** 0.5
        return design._replace(response=design.response._replace(y=y))

    @cached_property
    def _compression(self) -> tuple[np.ndarray, np.ndarray]:
        """What turns scores into a compressed response, and the direction of its residual."""
        rows = self.design.block
        # A sparse design's scores are those of its uncentred columns.
        centring = np.eye(rows.shape[1])
        centring[:-1, -1] = -self.full_shift
        return np.linalg.pinv(rows.T, 1e-11) @ centring, np.linalg.svd(rows).U[:, -1]


class BlockedChain:
    """Chains that take turns, and share the coefficients, sigma and the family's parameters.

    Those of the blocks come first, and then those of the random intercepts.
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
        """Make ``thin`` transitions for each row, and write the state that they reach to it.

        A row starts with the design's coefficients, the family's other parameters and the levels'
        effects. It ends with sigma, each term's s, and each block's shape.
        """
        shrunk = [c for m, c in zip(blocks, self.chains, strict=True) if not m.design.levels]
        fixed = 1 + blocks[0].columns[-1]
        for row in rows:
            for _ in range(thin):
                for block, chain in zip(blocks, self.chains, strict=True):
                    self._take_turn(block, chain, tune)
            head = np.concatenate([self._coef[:fixed], self._parameters, self._coef[fixed:]])
            tail = [self._sigma, *(c.state.s[0] for c in self.chains)]
            tail += [chain.state.shape[0] for chain in shrunk]
            row[: len(head)], row[-len(tail) :] = head, tail

    def _take_turn(self, block: Block, chain: Chain, tune: bool) -> None:
        state, own = chain.state, block.prior.bounds[-1]
        state.coef[:] = block.recentred(self._coef[block.columns], -1)
        state.sigma[0], state.parameters[:], chain.rng = self._sigma, self._parameters, self.rng
        chain.prior.free_sd[: block.joint] = self._sd[block.columns[own : own + block.joint]]
        chain.prior.others[:] = [
            (c.state.s[0] / c.prior.global_scale, c.prior.learned * (1 + c.prior.adaptive))
            for c in self.chains
            if c is not chain
        ]
        others = self._fit - block.fit(self._coef[block.columns])
        chain.advance(
            block.given(others),
            np.empty((1, len(state.coef) + len(state.parameters) + 3)),
            1,
            tune=tune,
        )
        self._note(block, chain)
        self._fit = others + block.fit(self._coef[block.columns])

    def _note(self, block: Block, chain: Chain) -> None:
        state, own = chain.state, block.prior.bounds[-1]
        self._coef[block.columns] = block.recentred(state.coef, 1)
        self._sd[block.columns[:own]] = prior_sd(chain.prior, state)[:own]
        self._sigma, self._parameters = state.sigma[0], state.parameters.copy()

    def _gather(self, blocks: tuple[Block, ...]) -> None:
        """Take each term's coefficients from its chain, and all that is shared from the first."""
        pairs = list(zip(blocks, self.chains, strict=True))
        self._fit = np.zeros(1)
        for block, chain in pairs:
            chain.prior = block.prior._replace(
                free_sd=block.prior.free_sd.copy(), others=np.zeros((len(pairs) - 1, 2))
            )
        for block, chain in pairs[::-1]:
            self._note(block, chain)
        for block, chain in pairs[1:]:
            own = block.prior.bounds[-1]
            self._coef[block.columns[:own]] = chain.state.coef[:own]
        for block, _ in pairs:
            coef = self._coef[block.columns]
            coef[block.prior.bounds[-1] :] *= block is blocks[0]
            self._fit = self._fit + block.fit(coef)


def own_position(block: Block, position: Position, k: int) -> Position:
    """Return the position of block number ``k``."""
    sigma, s, shape = position.scales
    scales = Scales(sigma, np.ravel(s)[k], np.append(shape, np.zeros(k))[k])
    return Position(block.recentred(position.coef[block.columns], -1), scales, position.parameters)
