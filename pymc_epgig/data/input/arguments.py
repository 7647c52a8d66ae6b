"""Arguments that refer to the columns of a table: by name, by position or by a mask."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_series

from pymc_epgig.data.input.tables import Label, Table, listing, plain


def positions_of(keys: list[Any], table: Table, argument: str) -> list[int]:
    """Locate columns by name or, for an integer that names no column, by position."""
    p = table.shape[1]
    named = {column: j for j, column in enumerate(table.columns or ())}
    keys = [plain(key) for key in keys]
    found: list[Any] = [named.get(key, key) for key in keys]
    if unknown := [key for key in found if not (isinstance(key, int) and -p <= key < p)]:
        has = f"has {p} unnamed columns" if table.columns is None else "has no such column"
        known = f"a position from 0 to {p - 1}"
        if table.columns is not None:
            known += f", or one of the names {listing(table.columns)}"
        raise ValueError(f"{argument} refers to {listing(unknown)}, but X {has}. Use {known}.")
    return [j % p for j in found]


def read_groups(groups: Any, table: Table) -> tuple[Label | None, ...] | None:
    """Return a label for each column, from a sequence or from a mapping of columns to labels."""
    if groups is None:
        return None
    if _is_keyed(groups, table):
        if any(isinstance(label, list | np.ndarray) for _, label in groups.items()):
            raise TypeError(
                "groups must map each column to a label, not to lists of columns. Write "
                "groups=dict(a='g', b='g') to put the columns a and b in the group g."
            )
        labels = [None] * table.shape[1]
        positions = positions_of(list(groups.keys()), table, "groups")
        if len({j % len(labels) for j in positions}) < len(positions):
            raise ValueError("groups refers to a column more than once. Give each one label.")
        for j, (_, label) in zip(positions, groups.items(), strict=True):
            labels[j] = label
    elif isinstance(groups, Iterable) and not isinstance(groups, str):
        _require_in_order(groups, "groups")
        labels = groups.tolist() if isinstance(groups, np.ndarray) else list(groups)
    else:
        raise TypeError(f"groups must hold a label for each column of X, got {groups!r}.")
    if len(labels) != table.shape[1]:
        raise ValueError(
            f"groups has {len(labels)} labels but X has {table.shape[1]} columns. Give one label "
            "for each column, or a mapping from some columns to labels. For groups of rows, use "
            "random."
        )
    if set(map(type, labels)) <= {int, str}:
        return tuple(labels)
    if any(isinstance(label, list | np.ndarray) for label in labels):
        raise TypeError(
            "groups must hold a label for each column of X, not lists of columns. Give the same "
            "label to the columns of a group."
        )
    return tuple(
        None if label is None or str(label == label) != "True" else plain(label) for label in labels
    )


def read_mask(chosen: Any, table: Table, argument: str) -> np.ndarray:
    """Return a mask of columns, from their names, their positions or a mask."""
    mask = np.zeros(table.shape[1], dtype=bool)
    if chosen is None:
        return mask
    if _is_keyed(chosen, table):
        if all(isinstance(plain(flag), bool) for _, flag in chosen.items()):
            chosen = [column for column, flag in chosen.items() if flag]
        elif isinstance(chosen, Mapping):
            raise TypeError(
                f"{argument} must map each column to True or False. You can also pass a list of "
                "the columns."
            )
    single = isinstance(chosen, str) or not isinstance(chosen, Iterable)
    keys = [plain(key) for key in ([chosen] if single else chosen)]
    if keys and all(isinstance(key, bool) for key in keys):
        if len(keys) != len(mask):
            raise ValueError(
                f"{argument} is a mask of length {len(keys)} but X has {len(mask)} columns. Give "
                "True or False for every column, or list the names or positions that you want."
            )
        _require_in_order(chosen, argument)
        return np.array(keys)
    if len(keys) == len(mask) > len(set(keys)) and set(keys) <= {0, 1}:
        raise ValueError(f"{argument} repeats positions. If it is a mask, give it the dtype bool.")
    mask[positions_of(keys, table, argument)] = True
    return mask


def _require_in_order(values: Any, argument: str) -> None:
    """Refuse a series to be read by position, if its index holds the positions in another order."""
    if not is_pandas_series(values):
        return
    index, positions = values.index.tolist(), list(range(len(values)))
    if index != positions and set(index) == set(positions):
        raise ValueError(
            f"The index of {argument} has the positions of X's columns in another order. Pass "
            f"{argument}.sort_index() to match by that index, or {argument}.to_numpy() to match "
            "by position."
        )


def _is_keyed(values: Any, table: Table) -> bool:
    """Tell whether values belong to columns by name, and not by position."""
    if is_pandas_series(values) and table.columns is not None:
        return values.index.dtype.kind not in "iu" or set(values.index) <= set(table.columns)
    return isinstance(values, Mapping)
