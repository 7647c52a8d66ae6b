"""The levels of a categorical column, compared with one of them.

Where every level has an indicator, a shift of them all is undone by the intercept. The data say
nothing of that shift, so only the differences between levels can be reported. The same holds along
each categorical side of an interaction.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_epgig.data import Schema
from pymc_epgig.data.input.arguments import positions_of
from pymc_epgig.data.input.labels import Labels
from pymc_epgig.data.input.tables import Table, listing
from pymc_epgig.data.terms import Term
from pymc_epgig.data.terms.factors import Factor
from pymc_epgig.data.terms.interactions import Interaction
from pymc_epgig.model.spec import ModelSpec
from pymc_epgig.posterior.draws import Draws


def find_column(schema: Schema, column: Any, argument: str) -> int:
    """Return the position of a column of the fit, given its name or its position."""
    blank = Table("X", schema.columns, np.empty((0, schema.n_columns)))
    return positions_of([column], blank, argument)[0]


def find_level(schema: Schema, factor: Factor, level: Any, argument: str) -> int:
    """Return the position of a label among a factor's levels."""
    k = int(Labels.of(np.fromiter([level], dtype=object)).find(factor.levels)[0])
    if k < 0:
        raise ValueError(
            f"{argument} has {level!r}, which is no level of "
            f"{schema.column_name(factor.column)!r}. Use one of {listing(factor.levels)}."
        )
    return k


def counted_levels(spec: ModelSpec, factor: Factor) -> list[int]:
    """Return the positions of a factor's levels, less any whose rows all had a weight of 0.

    The fit knows nothing of those. A level with no indicator is taken to have had rows.
    """
    start = spec.schema.first_features[factor.column]
    sds = spec.feature_sd[start : start + len(factor.indicated)]
    return np.flatnonzero((1.0,) * factor.has_reference + sds).tolist() or [0]


def against_references(draws: Draws, reference: Any) -> tuple[Draws, np.ndarray]:
    """Return draws in which each level's coefficient is its difference from a reference level.

    ``reference`` maps columns to levels, and the others keep their first. The reference's own
    feature, if it has one, becomes a constant. The second result names each feature's reference,
    and is blank for a feature that is not a level.
    """
    schema, chosen = draws.spec.schema, _read_references(draws.spec.schema, reference)
    labels = np.full(len(draws.features), "", dtype=object)
    if not (sides := list(_sides(draws))):
        return draws, labels
    shifted = shift_to_references(draws, reference)[0]
    coef, terms = shifted.coef.copy(), list(schema.terms)
    for position, factor, places in sides:
        k = chosen.get(factor.column, counted_levels(draws.spec, factor)[0])
        name = "missing" if factor.levels[k] is None else str(factor.levels[k])
        labels[places] = np.where(labels[places] == "", name, labels[places] + f":{name}")
        if len(places) < len(factor.levels) and k > 0:
            # The first level has no feature, so it trades places with the new reference.
            base = coef[..., places[[k - 1]]]
            coef[..., places[k - 1]] = 0.0
            coef[..., places] -= base
            terms[position] = _with_first(terms[position], factor, k)
    coef[..., shifted.unit == 0] = 0.0
    if any(new is not old for new, old in zip(terms, schema.terms, strict=True)):
        schema = replace(schema, terms=tuple(terms))
    return replace(draws, spec=replace(shifted.spec, schema=schema), coef=coef), labels


def shift_to_references(draws: Draws, reference: Any) -> tuple[Draws, np.ndarray]:
    """Subtract the reference's coefficient wherever every level has one, and flag those features.

    The columns are as they were, and the fit changes only by a constant.
    """
    chosen = _read_references(draws.spec.schema, reference)
    moved = np.zeros(len(draws.features), dtype=bool)
    if not (sides := list(_full_sides(draws))):
        return draws, moved
    coef, sd = draws.coef.copy(), np.array(draws.spec.feature_sd)
    for factor, places in sides:
        k = chosen.get(factor.column, counted_levels(draws.spec, factor)[0])
        coef[..., places] -= coef[..., places[[k]]]
        sd[draws.features[places[k]]] = 0.0
        moved[places] = True
    spec = replace(draws.spec, feature_sd=tuple(sd.tolist()))
    return replace(draws, spec=spec, coef=coef), moved


def without_shifts(draws: Draws) -> Draws:
    """Return draws whose levels' coefficients sum to 0, wherever every level has one."""
    shifting = [places for _, places in _full_sides(draws)]
    coef = draws.coef.copy() if shifting else draws.coef
    for places in shifting:
        coef[..., places] -= coef[..., places].mean(axis=-2, keepdims=True)
    return replace(draws, coef=coef)


def _full_sides(draws: Draws) -> Iterator[tuple[Factor, np.ndarray]]:
    """Yield the factor and the features of each side on which every level has a feature."""
    for _, factor, places in _sides(draws):
        if len(places) == len(factor.levels):
            yield factor, places


def _sides(draws: Draws) -> Iterator[tuple[int, Factor, np.ndarray]]:
    """Yield a term's position, a factor that it reads, and its features with a row for each level.

    A submodel may hold only some of a term's features. Those are against the others already.
    """
    schema = draws.spec.schema
    factors = {factor.column: factor for factor in schema.factors if len(factor.levels) > 1}
    positions = np.full(len(schema.feature_columns), -1)
    positions[draws.features] = np.arange(len(draws.features))
    for k, (term, features) in enumerate(zip(schema.terms, schema.places, strict=True)):
        if not isinstance(term, Factor | Interaction) or (positions[features] < 0).any():
            continue
        count = len(term.indicated if isinstance(term, Factor) else term.levels[0])
        grid = positions[features].reshape(max(count, 1), -1)
        for column, places in zip(term.inputs, (grid, grid.T), strict=False):
            if column in factors:
                yield k, factors[column], places


def _with_first(term: Any, factor: Factor, k: int) -> Term:
    """Return a term that names its features as if a factor's first and k-th levels were swapped."""
    levels = list(factor.levels)
    levels[0], levels[k] = levels[k], levels[0]
    if isinstance(term, Factor):
        return replace(term, levels=tuple(levels))
    sides = zip(term.columns, term.levels, strict=True)
    return replace(
        term, levels=tuple(tuple(levels[1:]) if j == factor.column else own for j, own in sides)
    )


def _read_references(schema: Schema, reference: Any) -> dict[int, int]:
    """Return the position of each named column's reference among its levels."""
    if reference is None:
        return {}
    if not isinstance(reference, Mapping):
        raise TypeError(
            f"reference must map columns to levels, as in {{'site': 'north'}}, not {reference!r}."
        )
    factors, chosen = {factor.column: factor for factor in schema.factors if factor.levels}, {}
    for column, level in reference.items():
        if (j := find_column(schema, column, "reference")) not in factors:
            raise ValueError(
                f"reference has {column!r}, which is not a categorical column. Remove it from "
                "reference, or give the column a categorical dtype and fit again."
            )
        chosen[j] = find_level(schema, factors[j], level, "reference")
    return chosen
