"""Whether the rows of a vector are sure to lie in the order of a Dask table's.

Dask sorts an unsorted index without a word, numbers the rows afresh after a merge, and may order
them differently each time that it computes a shuffle. So neither positions nor equal indexes show
that rows belong together. They do if the same steps have moved the rows of both.
"""

import re
from typing import Any

from narwhals.dependencies import is_dask_dataframe

from pymc_epgig.data.input.reading import is_dask

#: The tasks of a shuffle whose names do not change from one reading of its graph to the next.
_SHUFFLE = re.compile(r"(disk|task|simple|p2p)shuffle-|(shuffle|hash-join)-transfer-")
#: The steps of a data frame's query that may move rows without a shuffle. The past of a persisted
#: frame, which is a ``FromGraph``, is unknown.
_MOVING = {"Merge", "JoinRecursive", "SetIndex", "SortValues", "Sample", "FromGraph"}
#: The tasks that may have moved rows, where all that is left of the query is an array's graph.
_MAYBE_MOVING = re.compile(r"frompandas|sample")
_CAUSES = (
    "a merge, a shuffle, a sort, a sample, or from_pandas on an unsorted index moves rows, and "
    "persist hides whether one did"
)


def shuffles(values: Any) -> set[str]:
    """Return the names of the shuffles behind a Dask collection."""
    return set(filter(_SHUFFLE.match, _task_names(values)))


def _task_names(values: Any) -> set[str]:
    names = {key[0] if isinstance(key, tuple) else key for key in values.__dask_graph__()}
    return {name for name in names if isinstance(name, str)}


def _may_have_moved(values: Any) -> bool:
    """Tell whether a step that does not always move rows lies behind some values."""
    return is_dask(values) and any(map(_MAYBE_MOVING.search, _task_names(values)))


def moves(values: Any) -> set[str]:
    """Return a token for each step that may have moved the rows: none for values in memory."""
    if not is_dask(values):
        return set()
    from dask.base import tokenize

    found = shuffles(values)
    for step in values.expr.walk() if hasattr(values, "divisions") else ():
        kind = type(step).__name__
        if kind in _MOVING:
            found.add(tokenize(step))
        elif kind == "FromPandas" and step.operand("sort"):
            index = step.operand("frame").index
            # A frame and a series with the same index are sorted alike.
            if not index.is_monotonic_increasing:
                found.add(tokenize(index))
    return found


def require_same_order(X: Any, values: Any, name: str) -> None:
    """Refuse a vector whose rows have not been moved just as those of a Dask table have."""
    # An array that was made from a frame no longer tells whether such a step moved its rows.
    untraceable = not is_dask_dataframe(X) and _may_have_moved(X) and not _may_have_moved(values)
    if moves(values) == moves(X) and not untraceable:
        return
    as_frames = "" if is_dask_dataframe(X) else " Do not convert them to arrays."
    raise ValueError(
        f"The rows of {name} may not be in the order of those of X: {_CAUSES}. Make {name} a "
        f"column of the table before any such step. After the last one, take X and {name} from "
        f"that one Dask data frame, as table[columns] and table[name].{as_frames}"
    )


def require_fixed_order(X: Any) -> None:
    """Refuse to return a value for each row of a table whose order may differ when it is read."""
    if shuffles(X):
        raise ValueError(
            "X comes from a merge, a shuffle or a sort, which may order its rows differently each "
            "time that it is computed, so the predictions could not be matched to them. Fix the "
            "order with table = table.persist(), and take X from that."
        )
