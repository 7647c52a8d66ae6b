"""What filling leaves unknown: the distribution of some rows' missing numbers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_epgig.data.terms.network import Conditional

#: A normal average is taken over these standard scores. Even steps also suit a wavy function.
_SCORES = np.linspace(-4, 4, 33)


@dataclass(frozen=True, eq=False)
class Doubt:
    """The normal distribution of a table's gaps. The arrays have an entry for each gap.

    Attributes
    ----------
    rows, columns : ndarray of int
        Its row, and the position of its column in the fit.
    fills : ndarray
        Its expected value.
    means, sds : ndarray
        Those of its column in the training rows.
    linked : ndarray of bool
        Whether other columns tell of it. If not, it has its column's mean and sd.
    joint : Conditional or None
        The distribution of the linked gaps, in units of ``sds``.
    places : ndarray of int
        For the linked gaps only, their positions in ``joint``.
    """

    rows: np.ndarray
    columns: np.ndarray
    fills: np.ndarray
    means: np.ndarray
    sds: np.ndarray
    linked: np.ndarray
    joint: Conditional | None
    places: np.ndarray

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Draw a value for each gap."""
        scores = rng.standard_normal(len(self.rows))
        if self.joint:
            scores[self.linked] = self.joint.deviations(rng)[self.places]
        return self.fills + self.sds * scores

    def expected(
        self, features: Callable[[np.ndarray], np.ndarray], column: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of a column's linked gaps, and the mean there of some centred features.

        The column may be far from normal. So the error of the normal average over the whole
        column, which should be 0, is taken off in proportion to the variance that is left.
        """
        own = self.columns[self.linked] == column
        gaps = np.flatnonzero(self.linked)[own]
        if not (self.joint and len(gaps)):
            return gaps, features(np.empty(0))
        left = self.joint.covariance.diagonal()[self.places[own]]
        centres = np.append(self.fills[gaps], self.means[gaps[0]])
        spreads = self.sds[gaps[0]] * np.sqrt(np.append(left, 1.0))
        density = np.exp(-(_SCORES**2) / 2)
        terms = (d * features(centres + z * spreads) for d, z in zip(density, _SCORES, strict=True))
        averages = sum(terms) / density.sum()
        return self.rows[gaps], averages[:-1] - np.outer(left, averages[-1])
