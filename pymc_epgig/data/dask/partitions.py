"""Work on the partitions of a Dask array or data frame. Dask is imported only once one is given."""

from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
from narwhals.dependencies import is_dask_dataframe, is_pandas_dataframe, is_pandas_series

from pymc_epgig.data.dask.lineage import require_fixed_order, require_same_order, shuffles
from pymc_epgig.data.input.reading import Partition, is_dask
from pymc_epgig.data.input.tables import Place

#: So many results are merged by one task.
_FAN_IN = 4


def by_rows(X: Any) -> Any:
    """Return a table whose partitions hold whole rows, or raise an error if it is no table."""
    if is_dask_dataframe(X):
        return X
    if not (_is_array(X) and X.ndim == 2 and X.shape[1] > 0):
        raise TypeError(
            "X must be a Dask data frame, or a two-dimensional Dask array with a known number of "
            f"columns, not this {type(X).__name__}."
        )
    return X.rechunk({1: -1})


class Partitions:
    """The partitions of a Dask table, with their rows of some vectors, as delayed values.

    A vector may be a Dask collection, be in memory, or be one value for all the rows. Its rows
    must be sure to lie in the order of the table's.
    """

    def __init__(self, X: Any, **vectors: Any) -> None:
        X = by_rows(X)
        for name, values in vectors.items():
            if not _is_constant(values):
                require_same_order(X, values, name)
        #: The number of rows in each partition, if that is known.
        self.lengths = _known_lengths(X)
        paired = {k: v for k, v in vectors.items() if is_dask(v) and not _known_lengths(v)}
        for name, values in paired.items():
            if getattr(values, "npartitions", 0) != X.npartitions:
                raise ValueError(
                    f"{name} is not in the {X.npartitions} partitions of X. Take both from one "
                    "Dask data frame, after its last merge, filter or change of partitions."
                )
        self._parts = dict(zip(["X", *paired], _in_step(X, *paired.values()), strict=True))
        self._parts |= {k: self._cut(v, k) for k, v in vectors.items() if k not in paired}

    def count(self) -> tuple[int, ...]:
        """Return ``lengths``, at the cost of a pass if they are not yet known."""
        from dask import compute

        self.lengths = self.lengths or compute(*(part.shape[0] for part in self._parts["X"]))
        return self.lengths

    def map(self, task: Callable[..., Any], **more: Any) -> list[Any]:
        """Return a delayed ``task(partition, **its rows of these and more vectors)`` for each."""
        from dask import delayed

        @delayed
        def read_partition(number: int, start: int | None, X: Any, **own: Any) -> Any:
            for name, values in own.items():
                _require_same_index(X, values, name, number)
            return task(Partition(X, Place(number, start)), **own)

        parts = self._parts | {name: self._cut(values, name) for name, values in more.items()}
        starts = np.cumsum([0, *self.lengths]).tolist() if self.lengths else None
        return [
            read_partition(k, starts and starts[k], **{name: own[k] for name, own in parts.items()})
            for k in range(len(parts["X"]))
        ]

    def _cut(self, values: Any, name: str) -> list[Any]:
        from dask import delayed

        if _is_constant(values):
            return [values] * len(self._parts["X"])
        if len(values) != sum(lengths := self.count()):
            raise ValueError(
                f"X has {sum(lengths)} rows but {name} has {len(values)}. Pass one value for each "
                "row of X."
            )
        if is_dask(values):
            return _in_step(values.rechunk((lengths, *values.shape[1:])))[0]
        rows = getattr(values, "iloc", values)
        return [delayed(rows[a:b], traverse=False) for a, b in pairwise(np.cumsum([0, *lengths]))]


def merge_all[T](merge: Callable[..., T], results: list[Any]) -> T:
    """Compute delayed results, merging them as a tree so that no worker holds many."""
    from dask import delayed

    while len(results) > 1:
        starts = range(0, len(results), _FAN_IN)
        results = [delayed(merge)(*results[k : k + _FAN_IN]) for k in starts]
    return results[0].compute()


def map_rows(function: Callable[..., np.ndarray], X: Any, **vectors: Any) -> Any:
    """Return a lazy Dask array of a function that gives a number for each row."""
    import dask.array as da

    def task(part: Partition, **own: Any) -> np.ndarray:
        return function(part, **own) if part.rows.shape[0] else np.empty(0)

    require_fixed_order(X)
    partitions = Partitions(X, **vectors)
    results = partitions.map(task)
    parts = zip(results, partitions.lengths or [np.nan] * len(results), strict=True)
    return da.concatenate([da.from_delayed(part, (n,), np.float64) for part, n in parts])


def _is_constant(values: Any) -> bool:
    return values is None or np.isscalar(values)


def _require_same_index(X: Any, values: Any, name: str, number: int) -> None:
    """Refuse other row labels. In memory one may match by position instead, but not here."""
    labelled = is_pandas_series(values) or is_pandas_dataframe(values)
    if labelled and is_pandas_dataframe(X) and not X.index.equals(values.index):
        raise ValueError(
            f"X and {name} have different indexes in partition {number}, so their rows may not "
            f"match. Make {name} a column of the table, and take both from that Dask data frame."
        )


def _is_array(values: Any) -> bool:
    from dask.array import Array

    return isinstance(values, Array)


def _known_lengths(values: Any) -> tuple[int, ...] | None:
    return values.chunks[0] if _is_array(values) and not np.isnan(values.shape[0]) else None


def _in_step(*collections: Any) -> list[list[Any]]:
    """Return the delayed partitions of each collection, such that a common source is read once."""
    if any(map(_is_array, collections)):
        # Optimised apart, each would have its own copy of the tasks that they share.
        return [list(np.ravel(c.to_delayed(optimize_graph=False))) for c in collections]
    # Frames are simplified together, so that the columns which none of them has are not read.
    # A full optimisation would also join partitions, whose numbers in an error would then mislead.
    options = {"meta": (None, object), "enforce_metadata": False, "align_dataframes": False}
    joined = collections[0].map_partitions(lambda *parts: parts, *collections[1:], **options)
    # Simplifying could give each its own copy of a shuffle, with its own order of the rows.
    if not shuffles(joined):
        # Dask fails at this for some columns of a categorize(). Reading them all is only slower.
        with suppress(KeyError, ValueError):
            joined = joined.simplify()
    together = joined.to_delayed(optimize_graph=False)
    return [[parts[k] for parts in together] for k in range(len(collections))]
