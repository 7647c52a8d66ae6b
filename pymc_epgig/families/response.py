"""What a likelihood knows of each row."""

from typing import Any, NamedTuple

import numpy as np


class Response(NamedTuple):
    """Contiguous vectors with an entry for every row. Make one with :meth:`of`.

    Read the fields by name, and derive a response with ``_replace``, :meth:`take` or
    :meth:`followed_by`, which carry every field along.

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
        return response._replace(events=fill(events, 1.0), order=_time_order(y))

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
        return self._with_rows({name: part[..., rows] for name, part in self._by_row().items()})

    def followed_by(self, other: "Response") -> "Response":
        """Return these rows and then those of another response with the same parts."""
        ours, theirs = self._by_row(), other._by_row()
        return self._with_rows({name: np.hstack([ours[name], theirs[name]]) for name in ours})

    def for_kernels(self) -> "Response":
        """Return it in arrays of the types that kernels take, copying only those that are not."""
        parts = zip(self, _DTYPES.values(), strict=True)
        return Response(*(np.require(part, dtype, ["C", "W"]) for part, dtype in parts))

    def _by_row(self) -> dict[str, np.ndarray]:
        """Return every part that is present and has the rows along its last axis."""
        parts = self._replace(offset=self.offsets)._asdict()
        return {name: part for name, part in parts.items() if len(part) and name != "order"}

    def _with_rows(self, parts: dict[str, np.ndarray]) -> "Response":
        """Invert :meth:`_by_row`, with copies of the parts."""
        copies = {name: np.array(part, _DTYPES[name], order="C") for name, part in parts.items()}
        response = self._replace(**copies)
        order = _time_order(response.y) if len(self.events) else self.order
        return response._replace(offset=response.offset.ravel(), order=order)


#: The type of each field. An optional one has that of its default.
_DTYPES = {name: Response._field_defaults.get(name, np.empty(0)).dtype for name in Response._fields}


def _time_order(times: np.ndarray) -> np.ndarray:
    return np.argsort(times, kind="stable").astype(np.int64)
