"""Where the terms' features lie in the design, and their names, groups and blocks."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from pymc_epgig.data.input.tables import Label
from pymc_epgig.data.terms.base import Features, Term


@dataclass(frozen=True)
class Layout:
    """The part of a :class:`~pymc_epgig.data.Schema` that reads no rows.

    The features are in the order of their columns, and within a column in that of the terms.
    """

    n_columns: int
    columns: tuple[Label, ...] | None = None
    terms: tuple[Term, ...] = ()
    column_groups: tuple[Label | None, ...] | None = None
    column_blocks: tuple[str | None, ...] | None = None

    def column_name(self, j: int) -> str:
        """Return a column's name as text. Those of an array are ``x0``, ``x1``..."""
        return str(self.columns[j]) if self.columns else f"x{j}"

    @cached_property
    def _features(self) -> list[Features]:
        return [term.features(self.column_name) for term in self.terms]

    @cached_property
    def _owners(self) -> list[np.ndarray]:
        """For each term, the column that each of its features belongs to."""
        owners = []
        for term, features in zip(self.terms, self._features, strict=True):
            columns = term.inputs if term.columnwise else [term.inputs[0]] * len(features.suffixes)
            owners.append(np.asarray(columns, dtype=np.intp))
        return owners

    @cached_property
    def places(self) -> list[np.ndarray]:
        """For each term, the positions of its features in the design."""
        order = np.argsort(np.concatenate(self._owners), kind="stable")
        ends = np.cumsum([len(owners) for owners in self._owners])
        return np.split(np.argsort(order, kind="stable"), ends[:-1])

    def features_of(self, term: Term) -> np.ndarray:
        """Return the positions of one term's features in the design."""
        return self.places[self.terms.index(term)]

    @cached_property
    def feature_columns(self) -> np.ndarray:
        """The input column that each feature belongs to. Its term may read others too."""
        return np.sort(np.concatenate(self._owners), kind="stable")

    @cached_property
    def first_features(self) -> np.ndarray:
        """The first feature of each column, which for a numeric one holds its values."""
        return np.searchsorted(self.feature_columns, np.arange(self.n_columns))

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        """A unique, readable name for each feature."""
        suffixes = np.empty(len(self.feature_columns), dtype=object)
        for places, features in zip(self.places, self._features, strict=True):
            suffixes[places] = features.suffixes
        pairs = zip(self.feature_columns.tolist(), suffixes, strict=True)
        return _unique(self.column_name(j) + suffix for j, suffix in pairs)

    @property
    def prior_scale(self) -> np.ndarray:
        """The sd to which each feature is standardised: the lower, the more it is shrunk."""
        scale = np.empty(len(self.feature_columns))
        for places, features in zip(self.places, self._features, strict=True):
            scale[places] = features.prior_scale
        return scale

    @cached_property
    def _own_groups(self) -> list[tuple[tuple[int, str], np.ndarray]]:
        """The column and the suffix that name each term's own group, and its features."""
        return [
            ((int(term.inputs[0]), features.group), places)
            for term, features, places in zip(self.terms, self._features, self.places, strict=True)
            if features.group is not None and len(places)
        ]

    @property
    def always_shrunk(self) -> np.ndarray:
        """Whether each feature is in a term's own group that is shrunk whatever its column is."""
        shrunk = np.zeros(len(self.feature_columns), dtype=bool)
        for places, features in zip(self.places, self._features, strict=True):
            shrunk[places] = features.group is not None and features.always_shrunk
        return shrunk

    @cached_property
    def _column_keys(self) -> list[Any]:
        """The user's label of each column's group, or else the column and an empty suffix."""
        labels = self.column_groups or [None] * self.n_columns
        return [(j, "") if label is None else label for j, label in enumerate(labels)]

    @cached_property
    def _group_numbers(self) -> dict[Any, int]:
        """The number of each group, by first appearance. A term's own follows its column's."""
        keys = self._column_keys.copy()
        # From the back, so that the places of the earlier columns hold.
        for key, _ in sorted(self._own_groups, key=lambda own: own[0][0])[::-1]:
            keys.insert(key[0] + 1, key)
        return {key: number for number, key in enumerate(dict.fromkeys(keys))}

    @cached_property
    def feature_groups(self) -> np.ndarray:
        """The position in ``group_names`` of each feature's group."""
        if self.column_groups is None and not self._own_groups:
            return self.feature_columns
        numbers = self._group_numbers
        groups = np.fromiter(map(numbers.get, self._column_keys), np.intp)[self.feature_columns]
        for key, places in self._own_groups:
            groups[places] = numbers[key]
        return groups

    @cached_property
    def group_names(self) -> tuple[str, ...]:
        """A unique name for each group. A column in no group forms one under its own name."""
        name, keys = self.column_name, self._group_numbers
        return _unique(name(k[0]) + k[1] if isinstance(k, tuple) else str(k) for k in keys)

    @cached_property
    def block_names(self) -> tuple[str, ...]:
        """The blocks, in the order of their first columns."""
        return tuple(name for name in dict.fromkeys(self.column_blocks or ()) if name is not None)

    @cached_property
    def feature_blocks(self) -> np.ndarray:
        """The position in ``block_names`` of each feature's block, or -1 if it has none."""
        codes: dict[str | None, int] = {name: k for k, name in enumerate(self.block_names)}
        names = self.column_blocks or [None] * self.n_columns
        return np.array([codes.get(name, -1) for name in names])[self.feature_columns]

    @property
    def inputs(self) -> np.ndarray:
        """The columns that any term reads, in rising order."""
        return np.unique(np.concatenate([term.inputs for term in self.terms])).astype(np.intp)

    def features_reading(self, columns: np.ndarray) -> np.ndarray:
        """Return a mask of the features that depend on any of some columns."""
        reading = np.zeros(len(self.feature_columns), dtype=bool)
        for term, places in zip(self.terms, self.places, strict=True):
            read = np.isin(term.inputs, columns)
            reading[places] = read if term.columnwise else read.any()
        return reading

    def sum_by_column(self, values: np.ndarray) -> np.ndarray:
        """Take a value for each feature; return each column's sum over those that read it."""
        sums = np.zeros(self.n_columns)
        for term, places in zip(self.terms, self.places, strict=True):
            own = values[places] if term.columnwise else values[places].sum()
            sums[np.asarray(term.inputs, dtype=np.intp)] += own
        return sums

    def subset(self, features: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return the layout of the least terms that make some features, and their places in it."""
        wanted = np.isin(np.arange(len(self.feature_columns)), features)
        terms, sources = [], []
        for term, places in zip(self.terms, self.places, strict=True):
            if found := term.subset(np.flatnonzero(wanted[places])):
                least, positions = found
                terms.append(least)
                sources.append((places[wanted[places]], positions))
        narrow, moved = replace(self, terms=tuple(terms)), np.empty(len(wanted), dtype=np.intp)
        for (before, positions), places in zip(sources, narrow.places, strict=True):
            moved[before] = places[positions]
        return narrow, moved[features]


def _unique(names: Iterable[str]) -> tuple[str, ...]:
    """Make names unique by numbering the repeats."""
    result: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for name in names:
        candidate = name
        while candidate in result:
            repeats[name] += 1
            candidate = f"{name} ({repeats[name] + 1})"
        result[candidate] = None
    return tuple(result)
