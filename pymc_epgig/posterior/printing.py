"""A data frame whose intervals stay in sight when it is printed."""

import math
import shutil
from textwrap import fill

import numpy as np
import pandas as pd

#: The columns that make way, in this order, while a table is too wide to print.
_DISPENSABLE = "group", "block", "ess_bulk", "r_hat", "importance", "unpenalized"
#: The decimals of the columns that are not in the units of an effect.
_DECIMALS = {"p_sign": 3, "p_nonzero": 2, "p_exceeds": 2, "importance": 3, "r_hat": 2}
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
        table = pd.DataFrame(self)
        if table.empty or table.columns.inferred_type != "string" or not table.columns.is_unique:
            return repr(table)
        width = max(pd.get_option("display.width") or 0, shutil.get_terminal_size().columns)
        shown = _rounded(table)
        for names in _dispensable(table):
            if _width(shown) <= width:
                break
            shown = shown.drop(columns=names, errors="ignore")
        text = _printed(shown, None if _width(shown) <= width else width)
        if hidden := [_brief(table[name]) for name in table if name not in shown]:
            text += "\n" + fill(f"Not shown: {', '.join(hidden)}.", width)
        if "p_nonzero" in shown and "unpenalized" in table and table["unpenalized"].any():
            text += "\n" + fill(_ALWAYS_IN, width)
        return text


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
