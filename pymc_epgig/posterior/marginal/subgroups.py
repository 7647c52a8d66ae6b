"""The subgroups of rows within which an effect is repeated."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_epgig.data.input.frames import column_names
from pymc_epgig.data.input.reading import read_table, require_aligned
from pymc_epgig.data.input.tables import Table
from pymc_epgig.posterior.marginal.population import Population
from pymc_epgig.posterior.references import find_column
from pymc_epgig.posterior.survival import stratum_labels

#: A numeric column with more values than this is taken for a measurement, and not for labels.
MOST_VALUES = 50


def read_subgroups(
    by: Any, idata: xr.DataTree, population: Population, X: Any
) -> list[tuple[pd.Index, np.ndarray]]:
    """Return, for each entry of ``by``, its named labels in order and the code of each row."""
    if by is None:
        return []
    entries, found = by if isinstance(by, list | tuple) else [by], []
    if len(entries) == len(population.response.y) > 2:
        entries = [np.asarray(by)]
    schema = population.draws.spec.schema
    labelling = {schema.column_name(factor.column) for factor in schema.factors}
    for entry in entries:
        labels = _labels_of(entry, idata, population, X)
        codes, distinct = pd.factorize(labels, sort=True)
        if labels.dtype.kind == "f":
            if len(distinct) > MOST_VALUES and labels.name not in labelling:
                raise ValueError(
                    f"by has {labels.name!r}, with {len(distinct):,} different numbers. Pass a "
                    "label for each row instead, such as pd.qcut(values, 3)."
                )
            distinct = distinct.astype(np.int64) if (distinct % 1 == 0).all() else distinct
        names = distinct.tolist()
        if (codes < 0).any():
            names, codes = [*names, "missing"], np.where(codes < 0, len(names), codes)
        found.append((pd.Index(names, name=labels.name, tupleize_cols=False), codes))
    return found


def _labels_of(entry: Any, idata: xr.DataTree, population: Population, X: Any) -> pd.Series:
    """Return a label for each row, from the labels themselves or from the name of a column."""
    inputs, schema = population.inputs, population.draws.spec.schema
    if np.ndim(entry):
        require_aligned(X=inputs.given, by=entry)
        if np.shape(entry) != (count := inputs.given.shape[0],):
            raise ValueError(
                f"by must name columns, or hold a label for each of the {count:,} rows, but has "
                f"shape {np.shape(entry)}."
            )
        return pd.Series(entry, name=getattr(entry, "name", None) or "subgroup")
    if entry in (column_names(X) or ()):
        return _column(read_table(X, "X", [entry], "fill"), 0).rename(str(entry))
    j = find_column(schema, entry, "by")
    factor = next((factor for factor in schema.factors if factor.column == j), None)
    if j not in inputs.positions:
        raise ValueError(
            f"by refers to {entry!r}, but X has no such column. Add it to X, or pass a label for "
            "each row as by."
        )
    if factor is None or X is not None:
        labels = _column(inputs.given, int(inputs.positions.searchsorted(j)))
    elif factor.levels:
        levels = [level for level in factor.levels if level is not None]
        labels = pd.Series(pd.Categorical(inputs.given.column(j), levels))
    else:
        labels = _kept_labels(idata, population, j)
    return labels.rename(schema.column_name(j))


def _column(table: Table, j: int) -> pd.Series:
    values = table.column(j)
    if table.source and table.source(j).dtype == bool:
        values = table.source(j)
    return pd.Series(pd.Categorical(values, table.declared[j]) if j in table.declared else values)


def _kept_labels(idata: xr.DataTree, population: Population, j: int) -> pd.Series:
    """Return, as text, the training rows' levels in a column of ``random`` or of ``strata``."""
    schema, response = population.draws.spec.schema, population.response
    sources: list[tuple[Any, np.ndarray, Sequence[str]]] = [
        (grouping, codes, population.draws.levels)
        for grouping, codes in zip(schema.random, response.levels, strict=True)
    ]
    if strata := schema.row_labels("strata"):
        sources.append((strata, response.strata, stratum_labels(idata)))
    for term, codes, labels in sources:
        if term.columns == (j,):
            used, codes = np.unique(codes, return_inverse=True)
            names = [labels[k][len(term.name) + 1 : -1] for k in used]
            return pd.Series(pd.Categorical.from_codes(codes, names))
    raise ValueError(
        f"idata does not hold the values of {schema.column_name(j)!r}. Pass them as by, with one "
        "for each training row."
    )
