"""What a likelihood knows of each row."""

from typing import Any, NamedTuple

import numpy as np


class Response(NamedTuple):
    """Contiguous vectors with an entry for every row. Make one with :meth:`of`.

    Attributes
    ----------
    y : ndarray
        The outcome: a number, a count, the code of a class, or a time.
    weights : ndarray
        The power to which the row's likelihood is raised, so an integer repeats the row.
    offset : ndarray
        A known part of the linear predictor. A family adds it to the predictor that it is given.
        With a predictor for each class, it has all the rows of one class and then of the next.
    trials : ndarray
        The number of trials; 1 in a family that has none.
    events : ndarray
        1 where a time is that of an event, and 0 where it is censored. Empty unless y is a time.
    order : ndarray of int
        The rows from the earliest time to the latest. Empty unless y is a time.
    levels : ndarray of int, of shape (groupings, rows)
        Which random intercepts each row has. A family leaves it to the caller to add them.
    """

    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    trials: np.ndarray
    events: np.ndarray = np.empty(0)
    order: np.ndarray = np.empty(0, dtype=np.int64)
    levels: np.ndarray = np.empty((0, 0), dtype=np.int64)

    @classmethod
    def of(
        cls, y: Any, weights: Any = None, offset: Any = None, trials: Any = None, events: Any = None
    ) -> "Response":
        """Copy vectors or numbers to the full length, as the kernels need. Nothing is checked.

        An offset for each class has the shape (classes, rows).
        """
        y = np.array(y, dtype=np.float64, order="C")

        def fill(given: Any, usual: float) -> np.ndarray:
            shape = *np.shape(given)[:-1], y.shape[-1]
            return np.full(shape, usual if given is None else given, dtype=np.float64).ravel()

        response = cls(y, fill(weights, 1.0), fill(offset, 0.0), fill(trials, 1.0))
        if events is None:
            return response
        order = np.argsort(y, kind="stable").astype(np.int64)
        return response._replace(events=fill(events, 1.0), order=order)

    @property
    def counts(self) -> np.ndarray:
        """The number of observations that each row stands for."""
        return self.weights * self.trials

    @property
    def offsets(self) -> np.ndarray:
        """The offset in the shape of a predictor: (rows,), or (classes, rows)."""
        n = len(self.weights)
        return self.offset if len(self.offset) == n else self.offset.reshape(-1, n)

    @property
    def outcome(self) -> np.ndarray:
        """What a fit tells apart: y, or whether its time is that of an event."""
        return self.events if len(self.events) else self.y

    def take(self, rows: Any) -> "Response":
        """Return some of the rows."""
        events = self.events[rows] if len(self.events) else None
        parts = self.y, self.weights, self.offsets, self.trials
        y, weights, offset, trials = (part[..., rows] for part in parts)
        levels = np.ascontiguousarray(self.levels[:, rows] if len(self.levels) else self.levels)
        return Response.of(y, weights, offset, trials, events)._replace(levels=levels)
