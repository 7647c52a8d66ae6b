"""Grouping columns after the fit: the levels of new rows, and their random effects."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from pymc_epgig.data import Schema
from pymc_epgig.data.input.frames import column_names
from pymc_epgig.data.input.reading import read_table
from pymc_epgig.data.input.tables import listing, plain
from pymc_epgig.data.terms.random_effects import Grouping, level_codes, level_values
from pymc_epgig.linalg.matrices import Matrix
from pymc_epgig.model.random_effects import mix_effects
from pymc_epgig.posterior.draws import Draws


def grouping_columns(schema: Schema) -> list[int]:
    """Return the positions of the columns that label the rows, and then of those with slopes."""
    columns = [j for grouping in schema.random for j in grouping.columns]
    slopes = [grouping.slope for grouping in schema.random if grouping.slope is not None]
    return list(dict.fromkeys(columns + slopes))


def read_levels(draws: Draws, X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``levels`` and the ``level_values`` of new rows. New levels follow the known."""
    schema = draws.spec.schema
    groupings, used = schema.random, grouping_columns(schema)
    if not groupings:
        return np.empty((0, 0), dtype=np.int64), np.empty((0, 0))
    factors = {factor.column for factor in schema.factors}
    advice = "Each row needs its level. Any label that the fit has not seen makes a new one."
    if schema.columns and (columns := column_names(X)) is not None:
        names, given = [schema.columns[j] for j in used], set(map(plain, columns))
        if lacking := [name for name in names if name not in given]:
            if all(g.slope != schema.columns.index(lacking[0]) for g in groupings):
                raise ValueError(f"X_new lacks the grouping column {listing(lacking)}. {advice}")
            raise ValueError(
                f"X_new lacks {listing(lacking)}, which the random slopes need. Include every "
                "column that random names."
            )
        labelled = [k for k, j in enumerate(used) if j in factors]
        table = read_table(X, "X_new", names, known=labelled)
        groupings = tuple(_among(grouping, used) for grouping in groupings)
    else:
        table = read_table(X, "X_new", missing="fill" if schema.fills else None, known=factors)
        if table.shape[1] != schema.n_columns:
            raise ValueError(
                f"X_new has {table.shape[1]} columns, but the model has {schema.n_columns}, with "
                f"the grouping columns at {listing(used)}. {advice}"
            )
    if draws.effects is None:
        warnings.warn(
            f"This result holds no effects of {listing([g.name for g in groupings])}, so every "
            "level is predicted as a new one. To predict known levels, use the full result, or "
            "without_data(idata, keep_levels=True).",
            stacklevel=3,
        )
    return level_codes(groupings, draws.levels, table), level_values(groupings, table)


def _among(grouping: Grouping, used: list[int]) -> Grouping:
    """Return a grouping as it is in a table of only some of the columns."""
    slope = None if grouping.slope is None else used.index(grouping.slope)
    return replace(grouping, columns=tuple(map(used.index, grouping.columns)), slope=slope)


def warn_of_absent_levels(draws: Draws, X: Any) -> None:
    """Warn if a new row has a category that the training data declared, but that no row had."""
    schema = draws.spec.schema
    if not schema.factors:
        return
    used = set(schema.subset(draws.features)[0].inputs.tolist())
    for factor in schema.factors:
        absent = [level for level in factor.absent if level is not None]
        if not absent or factor.column not in used:
            continue
        # A submodel's rows need not have the other columns.
        if schema.columns and column_names(X) is not None:
            table, j = read_table(X, "X_new", [schema.columns[factor.column]], "fill"), 0
        else:
            table, j = read_table(X, "X_new", missing="fill"), factor.column
        codes = table.read_labels(j).find(absent)
        if (codes >= 0).any():
            i = int(np.argmax(codes >= 0))
            warnings.warn(
                f"{table.describe(j)} has the level {absent[codes[i]]!r} in "
                f"{table.describe_row(i)}, which no training row had. It is predicted with no "
                "effect of its own, so its intervals are too narrow. To allow for unknown levels, "
                "name the column in random.",
                stacklevel=3,
            )
            return


def predict_levels(
    draws: Draws, codes: np.ndarray, rng: np.random.Generator
) -> tuple[Draws, np.ndarray]:
    """Return draws with the effects of just these levels, and the rows' codes among them."""
    if draws.spreads is None:
        return draws, codes
    used, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    new, basis = used >= len(draws.levels), draws.family.basis
    # The new levels are numbered in the same order for an intercept and for each of its slopes.
    counts = np.bincount(first[new] // codes.shape[1], minlength=len(codes)).tolist()
    unseen = [replace(g, count=k) for g, k in zip(draws.spec.schema.random, counts, strict=True)]
    noise = rng.standard_normal((*draws.shape, basis.shape[1], new.sum()))
    effects = basis @ mix_effects(draws.random_root[:, :, None], noise, unseen)
    effects = effects.reshape(*draws.intercept.shape, new.sum())
    if draws.effects is not None:
        effects = np.concatenate([draws.effects[..., used[~new]], effects], axis=-1)
    return replace(draws, effects=effects, levels=()), inverse.reshape(codes.shape)


def with_levels(X: Matrix, levels: np.ndarray) -> Matrix:
    """Return a design with the codes of any groupings as its last columns."""
    if not len(levels):
        return X
    if sparse.issparse(X):
        return sparse.hstack([X, sparse.csr_array(levels.T)], format="csr")
    return np.hstack([X, levels.T])
