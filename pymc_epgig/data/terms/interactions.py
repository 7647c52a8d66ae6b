"""Interactions: the products of two centred columns, either of which may be categorical."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Self

import numpy as np

from pymc_epgig.data.input.arguments import positions_of
from pymc_epgig.data.input.tables import Label, Table, plain
from pymc_epgig.data.terms.base import Features, Inputs, Request, Term
from pymc_epgig.data.terms.factors import Factor, suffix_of
from pymc_epgig.linalg.moments import column_moments

type Levels = tuple[Label | None, ...]


@dataclass(frozen=True)
class Interaction(Term):
    """The features by which one column's effect changes with another column.

    Centring makes them independent of the columns' origins, and leaves each main effect as that
    at the other column's mean. A categorical column takes part through its indicators.

    Attributes
    ----------
    columns : tuple of int
        The two positions. Each tuple below has an entry for each of them.
    levels : tuple
        The levels that have an indicator here. A numeric column has none.
    references : tuple
        The first level, if it has none.
    absent : tuple
        The levels that no training row had. Their features are 0.
    shrunk : bool
    means : tuple
        The mean of the column, or of each indicator. That of a constant would be some row's own
        value, and is None.
    """

    kind, keyword = "interaction", "interactions"

    columns: tuple[int, ...]
    levels: tuple[Levels, ...]
    references: tuple[Levels, ...]
    absent: tuple[Levels, ...]
    shrunk: bool = True
    means: tuple[tuple[float | None, ...], ...] = field(default=(), repr=False)

    @classmethod
    def find(cls, request: Request) -> list[Self]:
        """Check the pairs, and choose the coding of their categorical columns."""
        table = request.table
        pairs = _read_pairs(request.keywords.get("interactions", ()), table)
        free = {frozenset(pair) for pair in request.unpenalized_pairs}
        if free - set(map(frozenset, pairs)):
            raise ValueError(
                "unpenalized has a pair of columns that is not in interactions. Add the pair to "
                "interactions, or remove it from unpenalized."
            )
        factors = {factor.column: factor for factor in Factor.find(request)} if pairs else {}
        terms = []
        for pair in pairs:
            shrunk = frozenset(pair) not in free
            for j in pair:
                _check_column(j, request, shrunk)
            codings = (_coding(factors.get(j), shrunk) for j in pair)
            levels, references, absent = zip(*codings, strict=True)
            terms.append(cls(pair, levels, references, absent, shrunk))
        return terms

    @property
    def inputs(self) -> tuple[int, ...]:
        """The two columns."""
        return self.columns

    def features(self, name: Callable[[int], str]) -> Features:
        """Name the features ``a:b``, ``a[level]:b`` and so on, in the group ``a:b``."""
        group = ":" + name(self.columns[1])
        sides = ([suffix_of(level) for level in levels] or [""] for levels in self.levels)
        suffixes = [first + group + second for first, second in product(*sides)]
        return Features(suffixes, group, always_shrunk=self.shrunk)

    def learn(self, inputs: Inputs, weights: np.ndarray) -> Self:
        """Find the means."""
        means = []
        for side in range(2):
            mean, variance = column_moments(self._values(inputs, side)[0], weights)
            means.append(tuple(np.where(variance > 0, mean, np.array(None)).tolist()))
        return replace(self, means=tuple(means))

    def transform(self, inputs: Inputs) -> np.ndarray:
        """Return the products."""
        first, second = self._centred(inputs, 0), self._centred(inputs, 1)
        return (first[:, :, None] * second[:, None, :]).reshape(len(first), -1)

    def _values(self, inputs: Inputs, side: int) -> tuple[np.ndarray, np.ndarray]:
        """Return one of the columns or its indicators, and the rows whose level is absent."""
        column, levels = self.columns[side], self.levels[side]
        if not levels:
            return inputs.values(column)[:, None], np.empty(0, dtype=np.intp)
        seen = levels + self.references[side]
        codes = inputs.codes(column, seen + self.absent[side])
        indicators = codes[:, None] == np.arange(len(levels))
        return indicators.astype(np.float64), np.flatnonzero(codes >= len(seen))

    def _centred(self, inputs: Inputs, side: int) -> np.ndarray:
        values, absent = self._values(inputs, side)
        means = np.array(self.means[side], dtype=np.float64)
        centred = np.where(np.isnan(means), 0.0, values - means)
        centred[absent] = 0.0
        return centred


def split_pairs(chosen: Any, table: Table) -> tuple[Any, tuple[tuple[int, ...], ...]]:
    """Separate the columns that ``unpenalized`` names from the pairs of columns."""
    if not isinstance(chosen, list | tuple | set):
        return chosen, ()
    pairs = _are_pairs(chosen, table)
    columns = [key for key, is_pair in zip(chosen, pairs, strict=True) if not is_pair]
    others = [key for key, is_pair in zip(chosen, pairs, strict=True) if is_pair]
    return columns, tuple(_read_pair(key, table, "unpenalized") for key in others)


def _are_pairs(keys: Iterable[Any], table: Table) -> list[bool]:
    """Tell which keys are meant as pairs: ``("a", "b")`` or ``"a:b"``, if no column is so named."""
    names = set(table.columns or ())
    return [
        plain(key) not in names and (":" in key if isinstance(key, str) else np.iterable(key))
        for key in keys
    ]


def _read_pairs(given: Any, table: Table) -> list[tuple[int, ...]]:
    """Return the positions of the pairs that ``interactions`` names."""
    if isinstance(given, Mapping) or not np.iterable(given):
        raise TypeError(
            f"interactions must be a list of pairs of columns, not {given!r}. An example is "
            'interactions=[("arm", "age")].'
        )
    keys = [given] if isinstance(given, str) else list(given)
    if isinstance(given, tuple) and len(keys) == 2 and not any(_are_pairs(keys, table)):
        keys = [given]
    pairs: dict[frozenset[int], tuple[int, ...]] = {}
    for key in keys:
        pair = _read_pair(key, table, "interactions")
        if frozenset(pair) in pairs:
            raise ValueError(f"interactions has the pair {key!r} twice. Name each pair once.")
        pairs[frozenset(pair)] = pair
    return list(pairs.values())


def _read_pair(key: Any, table: Table, argument: str) -> tuple[int, ...]:
    keys = key.split(":") if isinstance(key, str) else list(key) if np.iterable(key) else [key]
    if len(keys) != 2:
        raise ValueError(
            f"{argument} has {key!r}, which is not a pair of columns. Write each interaction as "
            f'a tuple, as in {argument}=[("arm", "age")].'
        )
    first, second = positions_of(keys, table, argument)
    if first == second:
        raise ValueError(f"{argument} pairs {keys[0]!r} with itself. For a curve, use smooth.")
    return first, second


def _check_column(j: int, request: Request, shrunk: bool) -> None:
    column = request.table.describe(j)
    if j in request.labelling:
        raise ValueError(
            f"{column} labels rows in random, strata or subject, so it cannot be in interactions. "
            "For an effect that differs between its levels, add a copy of it under another name, "
            "or use a random slope."
        )
    if not (shrunk or request.unpenalized[j]):
        raise ValueError(f"{column} has an unpenalized interaction. Name it in unpenalized too.")


def _coding(factor: Factor | None, shrunk: bool) -> tuple[Levels, Levels, Levels]:
    """Return a column's levels that get an indicator, any reference, and the absent ones.

    As for the factor itself, a level is dropped only where the choice of it cannot matter.
    """
    if factor is None:
        return (), (), ()
    count = len(factor.levels)
    dropped = int(count == 2 or (count > 2 and not shrunk))
    return factor.levels[dropped:], factor.levels[:dropped], factor.absent
