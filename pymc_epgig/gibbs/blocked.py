"""A model of several terms, each of which has a chain that takes the others' fit as an offset."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_epgig.gibbs.chain import Chain
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.state import Law, Position, Scales, prior_sd


def _shifted(coef: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Return the coefficients of the same fit once ``shift`` is taken from the columns."""
    table = coef.reshape(len(shift) + 1, -1).copy()
    table[-1] += shift @ table[:-1]
    return table.ravel()


@dataclass(frozen=True, eq=False)
class Member:
    """A term's columns, and then those that move with them, as its chain sees them.

    Attributes
    ----------
    design, full : Design
        The chain's, and the same with all its rows.
    law : Law
    columns : ndarray of int
        Where their coefficients lie among the team's.
    shift, full_shift : ndarray
        The mean of each column but the intercept's, as the two store it: 0 unless it is sparse.
    riders : int
        How many of those after its own belong to other terms, which set their prior sds.
    """

    design: Design
    full: Design
    law: Law
    columns: np.ndarray
    shift: np.ndarray
    full_shift: np.ndarray
    riders: int = 0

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
            scores = lift @ self.full.scores(np.append(y, [0.0] * bool(self.full.anchor)))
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


class Team:
    """Chains that take turns, and share the coefficients, sigma and the family's parameters.

    Those of the blocks come first, and then those of the random intercepts.
    """

    def __init__(self, members: tuple[Member, ...], chains: list[Chain]) -> None:
        self.chains, self.rng = chains, chains[0].rng
        size = 1 + max(member.columns.max() for member in members)
        self._coef, self._sd = np.zeros(size), np.zeros(size)
        self._fit: np.ndarray
        self._gather(members)

    def place(self, members: tuple[Member, ...], position: Position) -> None:
        """Move to a position, whose scales have an entry for each term."""
        for k, (member, chain) in enumerate(zip(members, self.chains, strict=True)):
            chain.rng = self.rng
            chain.place(own_position(member, position, k))
        self._gather(members)

    def advance(
        self, members: tuple[Member, ...], rows: np.ndarray, thin: int, *, tune: bool = False
    ) -> None:
        """Make ``thin`` transitions for each row, and write the state that they reach to it.

        A row starts with the design's coefficients, the family's other parameters and the levels'
        effects. It ends with sigma, each term's s, and each block's shape.
        """
        blocks = [c for m, c in zip(members, self.chains, strict=True) if not m.design.levels]
        fixed = 1 + members[0].columns[-1]
        for row in rows:
            for _ in range(thin):
                for member, chain in zip(members, self.chains, strict=True):
                    self._take_turn(member, chain, tune)
            head = np.concatenate([self._coef[:fixed], self._parameters, self._coef[fixed:]])
            tail = [self._sigma, *(c.state.s[0] for c in self.chains)]
            tail += [chain.state.shape[0] for chain in blocks]
            row[: len(head)], row[-len(tail) :] = head, tail

    def _take_turn(self, member: Member, chain: Chain, tune: bool) -> None:
        state, own = chain.state, member.law.bounds[-1]
        state.coef[:] = member.recentred(self._coef[member.columns], -1)
        state.sigma[0], state.parameters[:], chain.rng = self._sigma, self._parameters, self.rng
        chain.law.free_sd[: member.riders] = self._sd[member.columns[own : own + member.riders]]
        chain.law.others[:] = [
            (c.state.s[0] / c.law.global_scale, c.law.learned * (1 + c.law.adaptive))
            for c in self.chains
            if c is not chain
        ]
        others = self._fit - member.fit(self._coef[member.columns])
        chain.advance(
            member.given(others),
            np.empty((1, len(state.coef) + len(state.parameters) + 3)),
            1,
            tune=tune,
        )
        self._note(member, chain)
        self._fit = others + member.fit(self._coef[member.columns])

    def _note(self, member: Member, chain: Chain) -> None:
        state, own = chain.state, member.law.bounds[-1]
        self._coef[member.columns] = member.recentred(state.coef, 1)
        self._sd[member.columns[:own]] = prior_sd(chain.law, state)[:own]
        self._sigma, self._parameters = state.sigma[0], state.parameters.copy()

    def _gather(self, members: tuple[Member, ...]) -> None:
        """Take each term's coefficients from its chain, and all that is shared from the first."""
        pairs = list(zip(members, self.chains, strict=True))
        self._fit = np.zeros(1)
        for member, chain in pairs:
            chain.law = member.law._replace(
                free_sd=member.law.free_sd.copy(), others=np.zeros((len(pairs) - 1, 2))
            )
        for member, chain in pairs[::-1]:
            self._note(member, chain)
        for member, chain in pairs[1:]:
            own = member.law.bounds[-1]
            self._coef[member.columns[:own]] = chain.state.coef[:own]
        for member, _ in pairs:
            coef = self._coef[member.columns]
            coef[member.law.bounds[-1] :] *= member is members[0]
            self._fit = self._fit + member.fit(coef)


def own_position(member: Member, position: Position, k: int) -> Position:
    """Return the position of a team's member number ``k``."""
    sigma, s, shape = position.scales
    scales = Scales(sigma, np.ravel(s)[k], np.append(shape, np.zeros(k))[k])
    return Position(
        member.recentred(position.coef[member.columns], -1), scales, position.parameters
    )
