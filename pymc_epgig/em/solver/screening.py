"""The choice of a working set, and the check of the KKT conditions of the groups left out of it."""

import numpy as np

from pymc_epgig.em.solver.descent import Run
from pymc_epgig.em.solver.design import Columns


class Screen:
    """What is known of every group at a solver's position.

    Attributes
    ----------
    scores : ndarray
        The norm of each group's gradient, of the given ``order``, or a close upper bound on it. A
        group at zero enters once the strength falls to its score over its KKT threshold.
    state : ndarray
        The state of the loss at which they were last all found.
    """

    def __init__(self, design: Columns, order: float) -> None:
        self.design, self.order = design, order
        self.scores, self.state = np.zeros(len(design.sizes)), np.empty(0)
        #: The working sets in a row whose very first fit failed the check.
        self._stalled: list[np.ndarray] = []

    def choose(
        self, thresholds: np.ndarray, held: np.ndarray, strengths: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the groups that are ``held``, and those likeliest to enter at these strengths.

        Also return the less likely half of the latter. Once one of these enters, so may a group
        that was left out.
        """
        # The strength at which each group would enter, if its gradient stayed as it is.
        with np.errstate(all="ignore"):
            entry = self.scores / thresholds
        entry[thresholds == 0] = entry[held] = np.inf
        if len(self._stalled) > 1:
            # Copies of a column, or groups whose bounds are loose, may seem due to enter and never
            # do. They could take turns to fail the check for ever, so now the set only grows.
            entry[self._stalled[-1]] = np.inf
        count = self._size_of_working_set(entry, strengths)
        if count >= len(entry):
            return np.arange(len(entry)), np.arange(0)
        chosen = np.argpartition(-entry, count)[:count]
        chosen = chosen[np.argsort(-entry[chosen])]
        n_unlikely = np.count_nonzero(entry[chosen] < np.inf) // 2
        return np.sort(chosen), chosen[count - n_unlikely :]

    def check(self, thresholds: np.ndarray, groups: np.ndarray, run: Run) -> int:
        """Count the leading fits of a run in ``groups`` that no other group would change.

        The scores become those of the first fit that fails, or else of the last.
        """
        with np.errstate(divide="ignore"):
            inverse = 1 / thresholds
        inverse[groups] = 0.0
        design, count = self.design, len(run.strengths)
        if design.gram or count <= 4 or (design.is_wide and design.is_euclidean(self.order)):
            fits = np.arange(count)
            scores, entries = design.screen(run.states, self.order, inverse)
        else:
            fits, scores, entries = self._score_doubtful(run, inverse)
        failed = run.converged[fits] & (entries > run.strengths[fits])
        k = failed.argmax() if failed.any() else -1
        self.scores, self.state = scores[k].astype(np.float64), run.states[fits[k]]
        passed = int(fits[k]) if failed[k] else count
        self._stalled = [] if passed else [*self._stalled, groups]
        return passed

    def _size_of_working_set(self, entry: np.ndarray, strengths: np.ndarray) -> int:
        """Return how many groups to take. Those of infinite ``entry`` are held in any case."""
        held = int(np.count_nonzero(entry == np.inf))
        if self.design.gram:
            # Rows are costly and checks are free, so only a failed check loads more.
            due = int(np.count_nonzero(entry > strengths[0])) - held
            spare = held // 4 + 12 // int(self.design.sizes.max()) + 1
            # By rounding, a group can fail the check and yet not seem due.
            return held + min(due, held) + spare if due or self._stalled else held
        # Gradients shrink with the residual, so most that seem about to enter never will.
        likely = int(np.count_nonzero(entry > 0.5 * strengths[-1]))
        return max(min(likely, 3 * held + len(entry) // 10 + 50), held + 20)

    def _score_doubtful(self, run: Run, inverse: np.ndarray) -> tuple[np.ndarray, ...]:
        """Score the last fit, and any other that may fail; return which they are, too."""
        design, last = self.design, len(run.states) - 1
        scores, entries = design.screen(run.states[last:], self.order, inverse)
        # A residual near a mixture of two others has gradients near that mixture of theirs.
        mixtures, misfits = self._interpolate(run.states)
        ends = (self.scores * inverse).max(), entries[0]
        reach = design.problem.norms.max() * (np.sqrt(design.sizes) * inverse).max()
        bounds = np.abs(mixtures) @ ends + reach * misfits
        doubtful = np.flatnonzero(bounds[:last] > run.strengths[:last])
        if len(doubtful):
            others, their_entries = design.screen(run.states[doubtful], self.order, inverse)
            scores, entries = np.vstack([others, scores]), np.append(their_entries, entries)
        return np.append(doubtful, last), scores, entries

    def _interpolate(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit each state by a mixture of the one before the run and the last one.

        Return the mixtures, and how much a standardised column's gradient can differ from theirs.
        """
        residuals = self.design.whiten(np.vstack([states, self.state]))
        products, ends = residuals @ residuals.T, [-1, -2]
        mixtures = np.linalg.lstsq(products[np.ix_(ends, ends)], products[ends, :-1], 1e-8)[0].T
        squares = products.diagonal()[:-1]
        misfits = squares * (1 + 1e-7) - (mixtures * products[:-1, ends]).sum(axis=1)
        return mixtures, self.design.unit * np.sqrt(np.abs(misfits))
