"""Work on the partitions of a Dask array or data frame. Dask is imported only once one is given."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from narwhals.dependencies import is_dask_dataframe

from pymc_epgig.data.reading import Partition, is_dask
from pymc_epgig.data.tables import Place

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


def count_rows(X: Any) -> tuple[int, ...]:
    """Return the number of rows in each partition, at the cost of a pass if they are unknown."""
    if is_dask_dataframe(X):
        return tuple(X.map_partitions(len).compute())
    return _known_lengths(X) or X.copy().compute_chunk_sizes().chunks[0]


def map_partitions(
    task: Callable[..., Any], X: Any, lengths: tuple[int, ...] | None = None, **vectors: Any
) -> list[Any]:
    """Return a delayed ``task(partition, **its rows of the vectors)`` for each partition of X.

    A vector may be a Dask collection, be in memory, or be one value for all the rows.
    """
    from dask import delayed

    lengths, paired, parts = lengths or _known_lengths(X), {"X": X}, {}
    for name, values in vectors.items():
        if values is None or np.isscalar(values):
            parts[name] = [values] * X.npartitions
        elif not is_dask(values) or _known_lengths(values):
            lengths = lengths or count_rows(X)
            parts[name] = _cut(values, name, lengths)
        elif getattr(values, "npartitions", 0) == X.npartitions:
            paired[name] = values
        else:
            raise ValueError(
                f"{name} is not in the {X.npartitions} partitions of X. Take both from one data "
                f"frame, or make {name} a Dask array with known chunks."
            )
    parts |= zip(paired, _in_step(*paired.values()), strict=True)
    starts = np.cumsum([0, *lengths]).tolist() if lengths else [None] * X.npartitions

    @delayed
    def read_partition(number: int, start: int | None, X: Any, **own: Any) -> Any:
        return task(Partition(X, Place(number, start)), **own)

    return [
        read_partition(k, starts[k], **{name: own[k] for name, own in parts.items()})
        for k in range(X.npartitions)
    ]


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

    X = by_rows(X)
    lengths = _known_lengths(X) or [np.nan] * X.npartitions
    parts = zip(map_partitions(task, X, **vectors), lengths, strict=True)
    return da.concatenate([da.from_delayed(part, (n,), np.float64) for part, n in parts])


def _is_array(values: Any) -> bool:
    from dask.array import Array

    return isinstance(values, Array)


def _known_lengths(values: Any) -> tuple[int, ...] | None:
    return values.chunks[0] if _is_array(values) and not np.isnan(values.shape[0]) else None


def _cut(values: Any, name: str, lengths: tuple[int, ...]) -> list[Any]:
    """Return a vector of known length in delayed parts of these lengths."""
    from dask import delayed

    if len(values) != sum(lengths):
        raise ValueError(f"X has {sum(lengths)} rows but {name} has {len(values)}.")
    if is_dask(values):
        return _in_step(values.rechunk((lengths, *values.shape[1:])))[0]
    rows = getattr(values, "iloc", values)
    return [delayed(rows[a:b], traverse=False) for a, b in pairwise(np.cumsum([0, *lengths]))]


def _in_step(*collections: Any) -> list[list[Any]]:
    """Return the delayed partitions of each collection, such that a common source is read once."""
    if any(map(_is_array, collections)):
        # Optimised apart, each would have its own copy of the tasks that they share.
        return [list(np.ravel(c.to_delayed(optimize_graph=False))) for c in collections]
    # Frames are optimised together, so that the columns which none of them has are not read.
    options = {"meta": (None, object), "enforce_metadata": False, "align_dataframes": False}
    joined = collections[0].map_partitions(lambda *parts: parts, *collections[1:], **options)
    together = joined.to_delayed()
    return [[parts[k] for parts in together] for k in range(len(collections))]
