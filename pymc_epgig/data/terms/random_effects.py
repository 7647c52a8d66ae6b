"""The columns that label groups of rows, whose levels each get a random intercept."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from pymc_epgig._runtime.warnings import warn_at_call
from pymc_epgig.data.input.arguments import positions_of
from pymc_epgig.data.input.labels import former_name_of, is_rounded, name_of, text_of
from pymc_epgig.data.input.tables import Table
from pymc_epgig.data.input.text import loose_spelling, spelling
from pymc_epgig.data.terms.base import Features, Inputs, Request, Term

#: A grouping with at least so many levels marks subjects: new rows will be of new ones.
FEWEST_SUBJECTS = 10


@dataclass(frozen=True)
class Grouping(Term):
    """A grouping of the rows. It does not hold the labels, which may identify people.

    It adds nothing to the design. The engines find each row's levels in ``Response.levels``.

    Attributes
    ----------
    name : str
    columns : tuple of int
        The columns whose values together make a level.
    count : int
        The number of levels in the training rows.
    """

    kind, learns = "grouping", False

    name: str
    columns: tuple[int, ...]
    count: int

    @classmethod
    def find(cls, request: Request) -> tuple[Term, ...]:
        """Return what :func:`read_random` found."""
        return request.groupings

    @property
    def inputs(self) -> tuple[int, ...]:
        """The columns."""
        return self.columns

    def features(self, name: Callable[[int], str]) -> Features:
        """Describe no features."""
        return Features(())

    def transform(self, inputs: Inputs) -> np.ndarray:
        """Return no features."""
        return np.empty((inputs.given.shape[0], 0))


def read_random(
    random: Any, table: Table
) -> tuple[tuple[Grouping, ...], tuple[str, ...], np.ndarray]:
    """Return the groupings that ``random`` names, all their levels' labels, and the rows' codes."""
    if random is None:
        return (), (), np.empty((0, 0), dtype=np.int64)
    entries = (
        list(random)
        if isinstance(random, Iterable) and not isinstance(random, str | tuple)
        else [random]
    )
    groupings: dict[str, Grouping] = {}
    labels: list[str] = []
    rows = []
    for entry in entries:
        keys = list(entry) if isinstance(entry, tuple | list) else [entry]
        columns = tuple(positions_of(keys, table, "random"))
        name = ":".join(str(table.columns[j]) if table.columns else f"x{j}" for j in columns)
        if name in groupings or not columns:
            raise ValueError(f"random must name each grouping once, but has {entry!r}.")
        for j in table.labels.keys() & columns:
            table.require_distinct(j, sorted(set(table.labels[j]) - {None}, key=str))
        rows.append(_labels_of(name, columns, table, known=()))
        levels = sorted(set(rows[-1]), key=lambda text: (len(text), text))
        if len(levels) < 2:
            raise ValueError(f"random has {name!r}, which is the same in every row.")
        groupings[name], labels = Grouping(name, columns, len(levels)), labels + levels
    return tuple(groupings.values()), tuple(labels), _code(rows, labels, table)


def level_codes(groupings: Sequence[Grouping], labels: Sequence[str], table: Table) -> np.ndarray:
    """Return the position in ``labels`` of each row's level, shaped (grouping, row).

    Levels that are not among them get the numbers that follow, unless they are known ones that
    have been respelt.
    """
    known = dict.fromkeys(labels)
    rows = [_labels_of(g.name, g.columns, table, known) for g in groupings]
    for grouping, own in zip(groupings, rows, strict=True):
        _check_new_levels(grouping, own, known, table)
    return _code(rows, labels, table)


def _code(rows: list[list[str]], labels: Sequence[str], table: Table) -> np.ndarray:
    known = {label: code for code, label in enumerate(labels)}
    codes = [[known.setdefault(label, len(known)) for label in own] for own in rows]
    return np.array(codes, dtype=np.int64).reshape(len(rows), table.shape[0])


def grouping_of(groupings: Sequence[Grouping]) -> np.ndarray:
    """Return the grouping of each level."""
    return np.repeat(np.arange(len(groupings)), [grouping.count for grouping in groupings])


def indicators(codes: np.ndarray, count: int) -> sparse.csc_array:
    """Return the matrix that adds up the effects of each row's levels, out of so many."""
    rows = np.tile(np.arange(codes.shape[1]), len(codes))
    return sparse.csc_array((np.ones(codes.size), (rows, codes.ravel())), (codes.shape[1], count))


def subjects(groupings: Sequence[Grouping]) -> int | None:
    """Return the grouping whose levels default folds keep whole: the coarsest with enough."""
    counts = {k: g.count for k, g in enumerate(groupings) if g.count >= FEWEST_SUBJECTS}
    return min(counts, key=counts.__getitem__, default=None)


def _labels_of(
    name: str, columns: tuple[int, ...], table: Table, known: Collection[str]
) -> list[str]:
    """Return each row's label, such as ``subject[308]``."""
    parts = [table.read_labels(j) for j in columns]

    def refuse(j: int, i: Any, fault: str) -> ValueError:
        return ValueError(f"{table.describe(j)} labels rows, but {table.describe_row(i)} {fault}.")

    def join(naming: Callable[[Any], Any]) -> list[str]:
        texts = []
        for part in parts:
            own = [text_of(naming(value)) for value in part.given]
            if len(parts) > 1:
                # A colon within a label must not read as the one between two.
                own = [text.replace(":", "::") for text in own]
            texts.append(np.array(own, dtype=object)[part.codes])
        return [f"{name}[{':'.join(row)}]" for row in zip(*texts, strict=True)]

    for j, part in zip(columns, parts, strict=True):
        for k, value in enumerate(part.names):
            if value is None or is_rounded(value):
                too_large = "is too large a float. Make it an integer or text"
                fault = "is missing" if value is None else too_large
                raise refuse(j, np.argmax(part.codes == k), fault)
    rows = join(name_of)
    if not all(label in known for label in rows) and known:
        formerly = zip(rows, join(former_name_of), strict=True)
        rows = [old if new not in known and old in known else new for new, old in formerly]
    # Blank text is a gap, unless the fit learned it as a category.
    for j in table.labels.keys() & columns:
        for i in np.flatnonzero(np.equal(table.labels[j], np.array(None))):
            if rows[i] not in known:
                raise refuse(j, i, "is missing")
    return rows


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
