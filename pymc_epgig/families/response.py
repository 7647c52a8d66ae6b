"""What a likelihood knows of each row."""

from typing import Any, NamedTuple

import numpy as np

from pymc_epgig.families.risk_index import RiskSets


class Response(NamedTuple):
    """Contiguous vectors with an entry for every row. Make one with :meth:`of`.

    Read the fields by name, and derive a response with ``_replace``, :meth:`take` or
    :meth:`followed_by`, which carry every field along. Only :meth:`timed` may change what the risk
    sets follow from, and only :meth:`rescaled` the unit of the weights.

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
    starts : ndarray
        The time after which each row is at risk. Empty if all are from the beginning.
    strata : ndarray of int
        Which baseline hazard each row has. Empty if there is only one.
    subjects : ndarray of int
        Whose row it is, if folds and scores take a subject's rows together. Otherwise empty.
    risk_sets : RiskSets
        What follows from the times, the events, the starts and the strata.
    unit_weight : float
        The weight of one observation if weights count rows, or 0 if each row is one observation
        whatever its weight. Efron's rule needs to know how many are tied.
    levels : ndarray of int, of shape (groupings, rows)
        Which random effects each row has. A family leaves it to the caller to add them.
    level_values : ndarray, of the same shape
        What multiplies each of those effects. Empty if that is 1 throughout.
    """

    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    trials: np.ndarray
    events: np.ndarray = np.empty(0)
    starts: np.ndarray = np.empty(0)
    strata: np.ndarray = np.empty(0, dtype=np.int64)
    subjects: np.ndarray = np.empty(0, dtype=np.int64)
    risk_sets: RiskSets = RiskSets()
    unit_weight: float = 1.0
    levels: np.ndarray = np.empty((0, 0), dtype=np.int64)
    level_values: np.ndarray = np.empty((0, 0))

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
        return response if events is None else response.timed(events=fill(events, 1.0))

    def timed(self, **parts: Any) -> "Response":
        """Return it with other ``events``, ``starts``, ``strata`` or ``subjects``, indexed anew."""
        response = self._with_rows(parts)
        weights, strata = response.weights, response.stratum_codes
        counted = bool((weights == weights.round()).all())
        # The copies of a matched set are more sets, and not more ties within one.
        if response.in_own_stratum.all() and is_constant_within(weights, strata).all():
            counted = False
        return response._replace(unit_weight=float(counted))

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

    @property
    def stratum_codes(self) -> np.ndarray:
        """The stratum of each row, which is 0 if there are no strata."""
        return self.strata if len(self.strata) else np.zeros(len(self.weights), dtype=np.int64)

    @property
    def in_own_stratum(self) -> np.ndarray:
        """Whether each row's stratum belongs to one subject alone, as a matched set does."""
        if not (len(self.subjects) and len(self.strata)):
            return np.zeros(len(self.weights), dtype=bool)
        return is_constant_within(self.subjects, self.strata)

    def rescaled(self, total: float = 1.0) -> "Response":
        """Return the same observations, with weights that have another sum."""
        own = self.weights.sum() / total
        return self._replace(weights=self.weights / own, unit_weight=float(self.unit_weight / own))

    def take(self, rows: Any) -> "Response":
        """Return some of the rows."""
        return self._with_rows({name: part[..., rows] for name, part in self._by_row().items()})

    def followed_by(self, other: "Response") -> "Response":
        """Return these rows and then those of another response with the same parts."""
        ours, theirs = self._by_row(), other._by_row()
        return self._with_rows({name: np.hstack([ours[name], theirs[name]]) for name in ours})

    def for_kernels(self) -> "Response":
        """Return it in arrays of the types that kernels take, copying only those that are not."""
        parts = {k: np.require(getattr(self, k), dtype, ["C", "W"]) for k, dtype in _DTYPES.items()}
        return self._replace(**parts)

    def _by_row(self) -> dict[str, np.ndarray]:
        """Return every part that is present and has the rows along its last axis."""
        parts = self._replace(offset=self.offsets)._asdict()
        return {name: parts[name] for name in _DTYPES if len(parts[name])}

    def _with_rows(self, parts: dict[str, np.ndarray]) -> "Response":
        """Invert :meth:`_by_row`, with copies of the parts."""
        copies: Any = {k: np.array(part, _DTYPES[k], order="C") for k, part in parts.items()}
        rows, sets = self._replace(**copies), RiskSets()
        if len(rows.events):
            sets = RiskSets.of(rows.starts, rows.y, rows.events, rows.stratum_codes)
        return rows._replace(offset=rows.offset.ravel(), risk_sets=sets)


#: The type of each field that has an entry for every row. An optional one has that of its default.
_DTYPES = {
    name: Response._field_defaults.get(name, np.empty(0)).dtype
    for name in Response._fields
    if name not in ("risk_sets", "unit_weight")
}


def is_constant_within(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Tell for each row whether all the rows with its code have the same value."""
    example = np.empty(codes.max(initial=0) + 1, values.dtype)
    example[codes] = values
    return np.bincount(codes, values != example[codes])[codes] == 0
