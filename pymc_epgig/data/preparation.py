"""A user's data and arguments, checked and made into a standardised problem."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from pymc_epgig.data.dask.reduction import Folding, Reduced, outline_of, reduce_table, refuse_rows
from pymc_epgig.data.input.arguments import read_groups, read_mask
from pymc_epgig.data.input.blocks import read_blocks
from pymc_epgig.data.input.reading import is_dask, read_table
from pymc_epgig.data.input.response import read_response
from pymc_epgig.data.input.tables import Table
from pymc_epgig.data.input.weights import fitting_weights
from pymc_epgig.data.outliers import check_far_outcomes, check_far_values
from pymc_epgig.data.problem import Problem, locate
from pymc_epgig.data.terms.bounds import ColumnSummary, find_bounds
from pymc_epgig.data.terms.factors import find_factors
from pymc_epgig.data.terms.random_effects import read_random
from pymc_epgig.data.terms.schema import Schema
from pymc_epgig.families import Family, Response, get_family
from pymc_epgig.linalg.moments import column_extremes, column_moments


def prepare(
    X: Any,
    y: Any,
    *,
    family: str | Family,
    groups: Any = None,
    unpenalized: Any = None,
    blocks: Any = None,
    random: Any = None,
    smooth: Any = None,
    missing: str = "error",
    sample_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    fit_intercept: bool = True,
    standardize: bool = True,
    declared_classes: bool = True,
    folding: Folding | None = None,
) -> Problem:
    """Check a user's data and describe the standardised problem.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame of shape (n, p)
        A categorical or text column becomes one group of indicators. A Dask table is reduced.
    y : array-like of shape (n,) or (n, 2), or Response
        Numbers, labels that are coded in their order, or times and events. With ``trials``, the
        number of successes. A response that has been read already needs no other part.
    family : str or Family
    groups : sequence or mapping, optional
        A label for each column, or a mapping from some columns to labels.
    unpenalized : sequence, optional
        Names, positions or a mask of the columns that get no shrinkage.
    blocks : mapping, optional
        The columns of each block, by its name.
    random : sequence, optional
        Names or positions of columns that label groups of rows. A tuple of them makes one label.
    smooth : sequence, optional
        Names, positions or a mask of the columns that get a curve.
    missing : {"error", "fill"}
    sample_weight : array-like of shape (n,), optional
        Whole numbers are counts of rows. Any other weights are rescaled to a mean of 1.
    offset : array-like of shape (n,) or (n, classes), optional
        A known part of the linear predictor.
    trials : array-like of shape (n,), optional
        The number of trials in each row, for a family that has them.
    fit_intercept : bool
        Whether to centre the columns, and a response that has a location.
    standardize : bool
        Whether to scale the columns to a mean square of 1.
    declared_classes : bool
        Whether a categorical y sorts as it declares. A scikit-learn classifier's must not.
    folding : Folding, optional
        The folds that the reduction of a Dask table must keep apart.

    Examples
    --------
    >>> problem = prepare([[1, 5], [3, 5]], [0.0, 4.0], family="gaussian")
    >>> problem.X.T, problem.to_user(np.array([2.0]))[0]
    (array([[-1.,  1.]]), array([2., 0.]))
    """
    family = get_family(family)
    if isinstance(X, str):
        raise TypeError(
            f"X must be a table, not the text {X[:60]!r}: there is no formula language. Pass the "
            "columns and y, or a design made by formulaic. See 'Formulas' in docs/terms.md."
        )
    if y is None:
        raise ValueError("The fit requires y to be passed, but the target y is None.")
    if not (isinstance(missing, str) and missing in ("error", "fill")):
        raise ValueError(f"missing must be 'error' or 'fill', not {missing!r}.")
    rows, reduced = {"y": y, "sample_weight": sample_weight, "offset": offset}, None
    if is_dask(X):
        options = {"random": random, "smooth": smooth, "trials": trials}
        refuse_rows(
            {f"A {family.name} model": not family.quadratic, 'missing="fill"': missing == "fill"}
            | {name: value is not None for name, value in options.items()}
        )
        table = outline_of(X)
        # A mistake in these should not wait for the pass over the data.
        for j in table.labels.keys() - table.declared:
            table.require_numbers(j)
        read_groups(groups, table)
        read_blocks(blocks, table, read_mask(unpenalized, table, "unpenalized"))
        reduced = reduce_table(X, table, folding, **rows).with_fitting_weights()
        table, response, classes = reduced.table, reduced.response, None
    else:
        table = read_table(X, missing=missing)
        response, classes = read_response(
            family, table, **rows, trials=trials, declared_classes=declared_classes
        )
        # A response that was read before, for a refit, keeps the weights of its first fit.
        if sample_weight is not None:
            response = response._replace(weights=fitting_weights(response.weights))
    family.require_outcomes(response)
    family = family.adapted(response, len(classes or ()))
    weights = response.counts
    free = read_mask(unpenalized, table, "unpenalized")
    groupings, labels, levels = read_random(random, table)
    labelling = sorted({j for grouping in groupings for j in grouping.columns})
    if groupings:
        response = response._replace(levels=levels)
    for j in (j for j in labelling if free[j]):
        raise ValueError(
            f"{table.describe(j)} is in random, so it has no coefficient to leave unpenalized. "
            "To have both, add a copy of it under another name."
        )
    free[labelling] = True
    factors = find_factors(table, free, fit_intercept, labelling)
    schema = Schema(table.shape[1], table.columns, factors, read_groups(groups, table))
    schema = schema.with_classes(classes).learn(table, weights, read_mask(smooth, table, "smooth"))
    # The curve of an unpenalized column is shrunk, and so needs a block.
    unshrunk = free & ~np.isin(np.arange(len(free)), schema.feature_columns[schema.curved])
    schema = replace(schema, column_blocks=read_blocks(blocks, table, unshrunk), random=groupings)

    raw, table = (
        reduced.design(schema) if reduced else schema.design(table),
        schema.without_gaps(table),
    )
    if not (sparse.issparse(raw) or raw.flags.forc):
        raw = raw.copy(order="K")
    mean, variance = column_moments(raw, weights)
    center, spread = locate(mean, variance, fit_intercept)
    for j in schema.feature_columns[~np.isfinite(spread)][:1]:
        table.require_finite()
        raise ValueError(f"{table.describe(j)} has values too large to square. Rescale it.")
    summary = _summarize(table, schema, mean, variance, weights, reduced)
    lower, upper = find_bounds(table, summary)
    # A reduced table has no rows of the user's, and a response that was read has been checked.
    far = {}
    if not (reduced or isinstance(y, Response)):
        far = check_far_values(table, weights, summary)
        check_far_outcomes(table, response, family)
    kept = np.flatnonzero(spread)
    scale = spread[kept] if standardize else np.ones(len(kept))

    penalized = ~free[schema.feature_columns[kept]] | schema.curved[kept]
    codes = np.where(penalized, schema.feature_groups[kept], table.shape[1] + raw.shape[1] + kept)
    if blocks is not None:
        pairs = np.unique([codes[penalized], schema.feature_blocks[kept][penalized]], axis=1)
        for group in pairs[0, 1:][np.diff(pairs[0]) == 0][:1]:
            raise ValueError(f"The group {schema.group_names[group]!r} lies in several blocks.")
    y_center = family.center(response) if fit_intercept else 0.0
    return Problem(
        schema=replace(schema, lower=lower, upper=upper),
        family=family,
        raw=raw,
        response=response._replace(y=response.y - y_center),
        y_center=y_center,
        kept=kept,
        center=center[kept],
        scale=scale,
        norms=spread[kept] / scale,
        groups=(np.cumsum(np.bincount(codes) > 0) - 1)[codes],
        penalized=penalized,
        fit_intercept=bool(fit_intercept),
        standardize=bool(standardize),
        level_labels=labels,
        reduction=reduced.reduction if reduced else None,
        usual_ranges={int(schema.first_features[j]): usual for j, usual in far.items()},
    ).damped(schema.damping)


def _summarize(
    table: Table,
    schema: Schema,
    mean: np.ndarray,
    variance: np.ndarray,
    weights: np.ndarray,
    reduced: Reduced | None,
) -> ColumnSummary:
    """Summarise a table's numeric columns, given the moments of the features."""
    features = schema.first_features[table.numeric]
    # A column of labels has no feature, and a spread of 0 gives it no bounds.
    labelling = [j for grouping in schema.random for j in grouping.columns]
    features[np.isin(table.numeric, labelling)] = -1
    mean, sd = np.append(mean, 0.0)[features], np.sqrt(np.append(variance, 0.0)[features])
    if reduced:
        extremes, count = column_extremes(table.numbers), reduced.reduction.counts.sum()
    else:
        extremes, count = column_extremes(table.numbers, weights > 0), np.count_nonzero(weights)
    return ColumnSummary(mean, sd, *extremes, count)
