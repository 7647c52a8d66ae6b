"""The levels of a categorical column, compared with one of them.

Where every level has an indicator, a shift of them all is undone by the intercept. The data say
nothing of that shift, so only the differences between levels can be reported.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_epgig.data import Schema
from pymc_epgig.data.input.arguments import positions_of
from pymc_epgig.data.input.labels import Labels
from pymc_epgig.data.input.tables import Table, listing
from pymc_epgig.data.terms.factors import Factor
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
            f"{schema.column_name(factor.column)!r}. The fit knew {listing(factor.levels)}."
        )
    return k


def against_references(draws: Draws, reference: Any) -> tuple[Draws, np.ndarray]:
    """Return draws in which each level's coefficient is its difference from a reference level.

    ``reference`` maps columns to levels, and the others keep their first. The reference's own
    feature, if it has one, becomes a constant. The second result names each feature's reference,
    and is blank for a feature that is not a level.
    """
    schema, chosen = draws.spec.schema, _read_references(draws.spec.schema, reference)
    labels = np.full(len(draws.features), "", dtype=object)
    if not (factors := list(_whole_factors(draws))):
        return draws, labels
    coef, sd, renamed = draws.coef.copy(), np.array(draws.spec.feature_sd), {}
    for factor, places in factors:
        k = chosen.get(factor.column, 0)
        labels[places] = "missing" if factor.levels[k] is None else str(factor.levels[k])
        if not factor.has_reference:
            coef[..., places] -= draws.coef[..., places[[k]]]
            sd[draws.features[places[k]]] = 0.0
        elif k > 0:
            # The first level has no feature, so it trades places with the new reference.
            coef[..., places[k - 1]] = 0.0
            coef[..., places] -= draws.coef[..., places[[k - 1]]]
            levels = list(factor.levels)
            levels[0], levels[k] = levels[k], levels[0]
            renamed[id(factor)] = replace(factor, levels=tuple(levels))
    if renamed:
        schema = replace(schema, terms=tuple(renamed.get(id(term), term) for term in schema.terms))
    spec = replace(draws.spec, schema=schema, feature_sd=tuple(sd.tolist()))
    return replace(draws, spec=spec, coef=coef), labels


def without_shifts(draws: Draws) -> Draws:
    """Return draws in which each factor has the shift that makes the norm of its sizes least."""
    shifting = [places for factor, places in _whole_factors(draws) if not factor.has_reference]
    coef = draws.coef.copy() if shifting else draws.coef
    for places in shifting:
        if (weights := draws.unit[places] ** 2).any():
            coef[..., places] -= np.average(coef[..., places], -1, weights, keepdims=True)
    return replace(draws, coef=coef)


def _whole_factors(draws: Draws) -> Iterator[tuple[Factor, np.ndarray]]:
    """Yield the factors of several levels, and where their features lie among the draws'.

    A submodel may hold only some of a factor's. Those are against the other levels already.
    """
    schema = draws.spec.schema
    positions = np.full(len(schema.feature_columns), -1)
    positions[draws.features] = np.arange(len(draws.features))
    for term, features in zip(schema.terms, schema.places, strict=True):
        if isinstance(term, Factor) and len(term.levels) > 1 and positions[features].min() >= 0:
            yield term, positions[features]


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
            raise ValueError(f"reference has {column!r}, which is not a categorical column.")
        chosen[j] = find_level(schema, factors[j], level, "reference")
    return chosen
