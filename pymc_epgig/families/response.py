"""What a likelihood knows of each row."""

from typing import Any, NamedTuple

import numpy as np


class Response(NamedTuple):
    """Contiguous float64 vectors with an entry for every row. Make one with :meth:`of`.

    Attributes
    ----------
    y : ndarray
        The outcome: a number, or a count of successes.
    weights : ndarray
        The power to which the row's likelihood is raised, so an integer repeats the row.
    offset : ndarray
        A known part of the linear predictor. A family adds it to the predictor that it is given.
    trials : ndarray
        The number of trials; 1 in a family that has none.
    """

    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    trials: np.ndarray

    @classmethod
    def of(cls, y: Any, weights: Any = None, offset: Any = None, trials: Any = None) -> "Response":
        """Copy vectors or numbers to the full length, as the kernels need. Nothing is checked."""
        y = np.array(y, dtype=np.float64, order="C")
        parts = (weights, 1.0), (offset, 0.0), (trials, 1.0)
        filled = (usual if given is None else given for given, usual in parts)
        return cls(y, *(np.full(y.shape[-1], part, dtype=np.float64) for part in filled))

    @property
    def counts(self) -> np.ndarray:
        """The number of observations that each row stands for."""
        return self.weights * self.trials

    def take(self, rows: Any) -> "Response":
        """Return some of the rows."""
        return Response(*(np.ascontiguousarray(part[rows]) for part in self))
