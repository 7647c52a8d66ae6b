"""The columns that label groups of rows, whose levels each get a random intercept and slopes."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from pymc_epgig._runtime.warnings import warn_at_call
from pymc_epgig.data.input.arguments import positions_of
from pymc_epgig.data.input.labels import text_of
from pymc_epgig.data.input.tables import Label, Table
from pymc_epgig.data.input.text import loose_spelling, spelling
from pymc_epgig.data.terms.base import Request, Term
from pymc_epgig.data.terms.labelling import (
    Labelling,
    column_name,
    distinct,
    labels_of,
    locate_labels,
)

#: A grouping with at least so many levels marks subjects: new rows will be of new ones.
FEWEST_SUBJECTS = 10
#: A slope's column may lie so many times its range from 0. Further out, the correlation of the
#: slope with the intercept at 0 would round to ±1.
FARTHEST = 1e6


@dataclass(frozen=True)
class Grouping(Labelling):
    """One random effect for each level of a grouping: an intercept, or the slope of a column.

    A grouping's slopes follow its intercept. The engines find each row's levels in
    ``Response.levels``.

    Attributes
    ----------
    name : str
        Such as ``subject``, or ``day|subject`` for a slope.
    columns : tuple of int
        The columns whose values together make a level.
    count : int
        The number of levels in the training rows.
    slope : int or None
        The column that multiplies the effect.
    categories : tuple
        Those of that column, if it is categorical. The indicator of the first is what multiplies.
    """

    kind = "grouping"

    name: str
    columns: tuple[int, ...]
    count: int
    slope: int | None = None
    categories: tuple[Label, ...] = ()

    @classmethod
    def find(cls, request: Request) -> tuple[Term, ...]:
        """Return what :func:`read_random` found."""
        return request.groupings


def read_random(
    random: Any, table: Table
) -> tuple[tuple[Grouping, ...], tuple[str, ...], np.ndarray]:
    """Return the groupings that ``random`` names, all their levels' labels, and the rows' codes."""
    if random is None:
        return (), (), np.empty((0, 0), dtype=np.int64)
    groupings: list[Grouping] = []
    labels: list[str] = []
    rows = []
    for entry, slopes in _entries(random):
        keys = list(entry) if isinstance(entry, tuple | list) else [entry]
        name, columns = locate_labels(keys, table, "random")
        if not columns or any(name == grouping.name for grouping in groupings):
            raise ValueError(
                f"random must name each grouping once, but has {entry!r}. Remove the repeated or "
                "empty entry."
            )
        own = labels_of(name, columns, table)
        levels = distinct(own)
        if len(levels) < 2:
            raise ValueError(
                f"random has {name!r}, which is the same in every row. A random effect needs at "
                "least two levels, so leave it out of random."
            )
        intercept = Grouping(name, columns, len(levels))
        for grouping in intercept, *_find_slopes(intercept, slopes, own, table):
            groupings.append(grouping)
            labels += _relabelled(levels, intercept, grouping)
            rows.append(_relabelled(own, intercept, grouping))
    sloping = {grouping.slope for grouping in groupings}
    if both := [j for grouping in groupings for j in grouping.columns if j in sloping]:
        raise ValueError(
            f"{table.describe(both[0])} labels rows in random, so it cannot have a slope there. "
            "To have both, add a copy of it under another name."
        )
    return tuple(groupings), tuple(labels), _code(rows, labels, table)


def _entries(random: Any) -> list[tuple[Any, list[Any]]]:
    """Return each grouping that ``random`` names, with the columns of its slopes."""
    if isinstance(random, Mapping):
        return [(entry, _listed(slopes, str)) for entry, slopes in random.items()]
    entries = _listed(random, str | tuple)
    if any(isinstance(entry, Mapping) for entry in entries):
        raise TypeError(
            "random must be a list of groupings, or one mapping from each to its slopes, such as "
            "{'subject': ['day'], 'site': []}."
        )
    return [(entry, []) for entry in entries]


def _listed(given: Any, single: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, single) else [given]


def _find_slopes(
    intercept: Grouping, keys: list[Any], rows: list[str], table: Table
) -> list[Grouping]:
    """Return a grouping's slopes: a numeric column's, or one for each category but the first."""
    slopes, columns = [], positions_of(keys, table, "random")
    for j in columns:
        if columns.count(j) > 1:
            raise ValueError(
                f"{table.describe(j)} is twice among {intercept.name!r}'s slopes. Name it once in "
                "random."
            )
        name, categories = column_name(table, j), table.levels(j) if j in table.labels else []
        whole = replace(intercept, slope=j, categories=tuple(categories))
        values = _read_slope(whole, table)
        if len(set(zip(rows, values.tolist(), strict=True))) == intercept.count:
            raise ValueError(
                f"{table.describe(j)} does not vary within any level of {intercept.name!r}, so "
                "the levels cannot have their own slopes. Leave it out of random."
            )
        if np.abs(values).max() / FARTHEST > np.ptp(values):
            raise ValueError(
                f"{table.describe(j)} is over {FARTHEST:,.0f} times its range from 0, so the "
                "correlation of its random slope with the intercept at 0 would round to 1 or -1. "
                "Subtract an origin from it, such as its first value."
            )
        if not categories:
            slopes.append(replace(whole, name=f"{name}|{intercept.name}"))
        for k in range(1, len(categories)):
            turned, label = (*categories[k:], *categories[:k]), f"{name}[{categories[k]}]"
            slopes.append(replace(whole, name=f"{label}|{intercept.name}", categories=turned))
    return slopes


def _read_slope(slope: Grouping, table: Table) -> np.ndarray:
    """Return a slope's column, or its positions among the categories. No gap in it is filled."""
    table, j = replace(table, missing=None), slope.slope
    assert j is not None
    if slope.categories:
        return table.codes(j, slope.categories)
    table.require_numbers(j)
    values = table.column(j)
    for i in np.flatnonzero(~np.isfinite(values))[:1]:
        fault = table.bad_cell(i, j, "NaN" if np.isnan(values[i]) else None)
        raise ValueError(f"{fault} A column with a random slope needs a number in every row.")
    return values


def _relabelled(labels: list[str], intercept: Grouping, grouping: Grouping) -> list[str]:
    """Turn the labels of a grouping's intercepts into those of one of its effects."""
    prefix = grouping.name.removesuffix(intercept.name)
    return [prefix + label for label in labels] if prefix else labels


def level_codes(groupings: Sequence[Grouping], labels: Sequence[str], table: Table) -> np.ndarray:
    """Return the position in ``labels`` of each row's effect, shaped (grouping, row).

    Levels that are not among them get the numbers that follow, unless they are known ones that
    have been respelt.
    """
    known, rows = dict.fromkeys(labels), []
    for span in correlated(groupings):
        intercept = groupings[span.start]
        own = labels_of(intercept.name, intercept.columns, table, known)
        _check_new_levels(intercept, own, known, table)
        rows += [_relabelled(own, intercept, grouping) for grouping in groupings[span]]
    return _code(rows, labels, table)


def level_values(groupings: Sequence[Grouping], table: Table) -> np.ndarray:
    """Return what multiplies each row's effects, shaped (grouping, row). With no slope, nothing."""
    if all(grouping.slope is None for grouping in groupings):
        return np.empty((0, 0))
    values = np.ones((len(groupings), table.shape[0]))
    for k, grouping in enumerate(groupings):
        if grouping.slope is not None:
            column = _read_slope(grouping, table)
            values[k] = column == 0 if grouping.categories else column
    return values


def _code(rows: list[list[str]], labels: Sequence[str], table: Table) -> np.ndarray:
    known = {label: code for code, label in enumerate(labels)}
    codes = [[known.setdefault(label, len(known)) for label in own] for own in rows]
    return np.array(codes, dtype=np.int64).reshape(len(rows), table.shape[0])


def grouping_of(groupings: Sequence[Grouping]) -> np.ndarray:
    """Return the position in ``groupings`` behind each effect."""
    return np.repeat(np.arange(len(groupings)), [grouping.count for grouping in groupings])


def correlated(groupings: Sequence[Grouping]) -> list[slice]:
    """Return the positions of each intercept and its slopes."""
    starts = [k for k, grouping in enumerate(groupings) if grouping.slope is None]
    return [slice(*ends) for ends in pairwise([*starts, len(groupings)])]


def pairs_of(groupings: Sequence[Grouping]) -> tuple[np.ndarray, np.ndarray]:
    """Return the later and the earlier member of each pair of effects that has a correlation."""
    spans = correlated(groupings)
    pairs = [pair for span in spans for pair in combinations(range(span.start, span.stop), 2)]
    earlier, later = np.array(pairs, dtype=np.intp).reshape(-1, 2).T
    return later, earlier


def pair_names(groupings: Sequence[Grouping]) -> list[str]:
    """Return the name of each of those pairs, such as ``subject, day|subject``."""
    pairs = zip(*pairs_of(groupings), strict=True)
    return [f"{groupings[earlier].name}, {groupings[later].name}" for later, earlier in pairs]


def subjects(groupings: Sequence[Grouping]) -> int | None:
    """Return the grouping whose levels default folds keep whole: the coarsest with enough."""
    counts = {k: g.count for k, g in enumerate(groupings) if g.count >= FEWEST_SUBJECTS}
    return min(counts, key=counts.__getitem__, default=None)


def _check_new_levels(
    grouping: Grouping, rows: list[str], known: Collection[str], table: Table
) -> None:
    """Refuse a new level that a fit would refuse beside a known one. Warn of other near matches."""
    new = [label for label in dict.fromkeys(rows) if label not in known]
    if not new:
        return
    prefix = f"{grouping.name}["

    def parts_of(label: str) -> list[str]:
        text = label[len(prefix) : -1]
        return text.split(":") if len(grouping.columns) > 1 else [text]

    def spelt(label: str, rule: Callable[[str], str]) -> tuple[str, ...]:
        return tuple(map(rule, parts_of(label)))

    declared = {text_of(level) for j in grouping.columns for level in table.declared.get(j, ())}
    own = [label for label in known if label.startswith(prefix)]
    for rule in (spelling, loose_spelling):
        by_spelling = {spelt(label, rule): label for label in own}
        for label in new:
            near = by_spelling.get(spelt(label, rule))
            # A dtype that declares both spellings says that they differ.
            if near is None or set(parts_of(near)) - set(parts_of(label)) <= declared:
                continue
            message = (
                f"{table.name} has {label!r} in {table.describe_row(rows.index(label))}, which "
                f"would be predicted as a new level, but the fit knew {near!r}. If they are the "
                "same, write the labels as in the fit (read_csv keeps leading zeros with "
                "dtype=str). If not, give the column a categorical dtype that declares both."
            )
            if rule is spelling:
                raise ValueError(message)
            warn_at_call(message)
            return
