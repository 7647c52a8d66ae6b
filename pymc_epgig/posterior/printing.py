"""A data frame whose intervals stay in sight when it is printed."""

import math
import shutil
from collections.abc import Callable
from textwrap import fill

import numpy as np
import pandas as pd

#: The columns that make way, in this order, while a table is too wide to print.
_DISPENSABLE = "group", "block", "ess_bulk", "r_hat", "importance", "unpenalized"
#: The decimals of the columns that are not in the units of an effect.
_DECIMALS = dict.fromkeys(["p_nonzero", "p_exceeds", "purity", "r_hat"], 2)
_DECIMALS |= dict.fromkeys(["p_sign", "importance", "error"], 3)
#: Several names that take more characters than this are printed below the table.
_WIDEST_NAMES = 26
_ALWAYS_IN = "An unpenalized effect is always in the model: it has an interval, but no p_nonzero."


class Report(pd.DataFrame):
    """A data frame that prints rounded, and with the columns that matter most if not all fit.

    pandas would leave out those in the middle, which hold the interval.
    """

    @property
    def _constructor(self) -> type["Report"]:
        # This is pandas' documented way to keep a subclass through head, loc and the like.
        return type(self)

    def __repr__(self) -> str:
        if not _is_plain(table := pd.DataFrame(self)):
            return repr(table)
        width = max(pd.get_option("display.width") or 0, shutil.get_terminal_size().columns)
        shown = _with_names(_rounded(_named_once(table)), _abridged)
        for names in _dispensable(table):
            if _width(shown) <= width:
                break
            shown = shown.drop(columns=names, errors="ignore")
        text = _printed(shown, None if _width(shown) <= width else width)
        for line in _long_lists(table[shown.columns]):
            text += "\n" + fill(line, width, subsequent_indent="  ", break_on_hyphens=False)
        if hidden := [_brief(table[name]) for name in table if name not in shown]:
            text += "\n" + fill(f"Not shown: {', '.join(hidden)}.", width)
        if "p_nonzero" in shown and "unpenalized" in table and table["unpenalized"].any():
            text += "\n" + fill(_ALWAYS_IN, width)
        return text

    def _repr_html_(self) -> str | None:
        """Return the rounded table for a notebook, where there is room for every column."""
        if _is_plain(table := pd.DataFrame(self)):
            table = table[_named_once(table).columns.union(table.columns, sort=False)]
            table = _with_names(_rounded(table), _joined)
        with pd.option_context("display.max_colwidth", None):
            return table._repr_html_()


def _is_plain(table: pd.DataFrame) -> bool:
    """Tell whether a table still has rows, and columns that their names tell apart."""
    return not table.empty and table.columns.inferred_type == "string" and table.columns.is_unique


def _named_once(table: pd.DataFrame) -> pd.DataFrame:
    """Name credible sets by their groups if any has several features, as a curve has eight."""
    if "features" not in table or "groups" not in table:
        return table
    rest = table.drop(columns="groups")
    if table["features"].equals(table["groups"]):
        return rest
    return rest.assign(features=table["groups"]).rename(columns={"features": "groups"})


def _name_columns(table: pd.DataFrame) -> list[str]:
    """Return the columns that hold tuples of names, such as the members of credible sets."""
    return [name for name in table if all(isinstance(cell, tuple) for cell in table[name])]


def _with_names(table: pd.DataFrame, write: Callable[[tuple], str]) -> pd.DataFrame:
    return table.assign(**{name: table[name].map(write) for name in _name_columns(table)})


def _joined(names: tuple) -> str:
    """List as many names as pandas shows of a sequence."""
    most = pd.get_option("display.max_seq_items") or len(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


def _is_long(names: tuple) -> bool:
    return len(names) > 1 and len(_joined(names)) > _WIDEST_NAMES


def _abridged(names: tuple) -> str:
    return f"{len(names)}, listed below" if _is_long(names) else _joined(names)


def _long_lists(table: pd.DataFrame) -> list[str]:
    """Return a sentence for each cell whose names have no room in the table."""
    return [
        f"The {column} of {table.index.name or 'row'} {row}: {_joined(names)}."
        for column in _name_columns(table)
        for row, names in table[column].items()
        if _is_long(names)
    ]


def _printed(table: pd.DataFrame, width: int | None) -> str:
    """Return every column, in as many blocks as any width calls for."""
    rows = {name: pd.get_option(f"display.{name}") for name in ("max_rows", "min_rows")}
    return table.to_string(line_width=width, **rows)


def _width(table: pd.DataFrame) -> int:
    return max(map(len, _printed(table, None).splitlines()))


def _dispensable(table: pd.DataFrame) -> list[list[str]]:
    """Return the columns that may be left out together, the least needed first."""
    steps = [[name] for name in _DISPENSABLE]
    if "hazard_ratio" in table:
        logs = [name for name in table if name.startswith(("eti", "hdi"))]
        return [*steps, ["mean", "sd", *logs], ["p_sign"], ["p_nonzero"]]
    return [*steps, ["p_sign"]] if "p_nonzero" in table else [*steps, ["baseline"]]


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    """Keep two digits of the narrowest interval's width. Without an interval, keep them all."""
    numbers = table.select_dtypes("floating")
    widths = [np.empty(0)]
    for name in numbers:
        if name.endswith("_lb") and (upper := name.removesuffix("_lb") + "_ub") in numbers:
            widths.append((numbers[upper] - numbers[name]).dropna().to_numpy(float))
    spans = np.concatenate(widths)
    if not len(spans := spans[np.isfinite(spans) & (spans > 0)]):
        return table
    decimals = max(1 - math.floor(math.log10(spans.min())), 2)
    return table.round(dict.fromkeys(numbers, decimals) | _DECIMALS | {"ess_bulk": 0})


def _brief(column: pd.Series) -> str:
    """Name a column that was left out, with the worst value of a diagnostic."""
    if column.name == "r_hat":
        return f"r_hat (at most {column.max():.2f})"
    if column.name == "ess_bulk":
        return f"ess_bulk (at least {column.min():.0f})"
    return str(column.name)
