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
from pymc_epgig.data.survival import (
    read_row_labels,
    require_contrasts_in_strata,
    warn_of_heavy_ties,
    with_survival_options,
)
from pymc_epgig.data.terms import TERMS, Request, term_keywords
from pymc_epgig.data.terms.bounds import ColumnSummary, find_bounds
from pymc_epgig.data.terms.interactions import split_pairs
from pymc_epgig.data.terms.random_effects import Grouping, level_values, read_random
from pymc_epgig.data.terms.row_labels import RowLabels
from pymc_epgig.data.terms.schema import Schema
from pymc_epgig.families import Family, Response, get_family
from pymc_epgig.linalg.matrices import Matrix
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
    missing: str = "error",
    sample_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    strata: Any = None,
    subject: Any = None,
    ties: str | None = None,
    fit_intercept: bool = True,
    standardize: bool = True,
    declared_classes: bool = True,
    folding: Folding | None = None,
    **terms: Any,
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
        Names, positions or a mask of the columns that get no shrinkage, and any such interactions.
    blocks : mapping, optional
        The columns of each block, by its name.
    random : sequence or mapping, optional
        Names or positions of columns that label groups of rows. A tuple of them makes one label.
        A mapping gives each grouping the columns of its slopes.
    missing : {"error", "fill"}
    sample_weight : array-like of shape (n,), optional
        Whole numbers are counts of rows. Any other weights are rescaled to a mean of 1.
    offset : array-like of shape (n,) or (n, classes), optional
        A known part of the linear predictor.
    trials : array-like of shape (n,), optional
        The number of trials in each row, for a family that has them.
    strata, subject, ties : optional
        For a Cox model, as in ``build_model``.
    fit_intercept : bool
        Whether to centre the columns, and a response that has a location.
    standardize : bool
        Whether to scale the columns to a mean square of 1.
    declared_classes : bool
        Whether a categorical y sorts as it declares. A scikit-learn classifier's must not.
    folding : Folding, optional
        The folds that the reduction of a Dask table must keep apart.
    **terms
        The keywords of the kinds of term, such as ``smooth``.

    Examples
    --------
    >>> problem = prepare([[1, 5], [3, 5]], [0.0, 4.0], family="gaussian")
    >>> problem.X.T, problem.to_user(np.array([2.0]))[0]
    (array([[-1.,  1.]]), array([2., 0.]))
    """
    family, terms = get_family(family), _given_terms(terms)
    family = with_survival_options(family, ties, strata=strata, subject=subject)
    _check_arguments(X, y, missing)
    rows, reduced = {"y": y, "sample_weight": sample_weight, "offset": offset}, None
    if is_dask(X):
        _refuse_for_dask(family, missing, random=random, **terms, trials=trials)
        outline = _checked_outline(X, groups, unpenalized, blocks)
        reduced = reduce_table(X, outline, folding, **rows).with_fitting_weights()
        table, response, classes = reduced.table, reduced.response, None
    else:
        table = read_table(X, missing=missing)
        response, classes = read_response(
            family, table, **rows, trials=trials, declared_classes=declared_classes
        )
        if sample_weight is not None:
            response = response._replace(weights=fitting_weights(response.weights))
            response = response.timed() if family.censored else response
    family.require_outcomes(response)
    family, weights = family.adapted(response, len(classes or ())), response.counts

    groupings, level_labels, levels = read_random(random, table)
    response = response._replace(levels=levels, level_values=level_values(groupings, table))
    unpenalized, free_pairs = split_pairs(unpenalized, table)
    row_labels, stratum_labels, response = read_row_labels(table, response, strata, subject)
    free = _read_unpenalized(unpenalized, table, groupings, row_labels)
    request = Request(table, weights, terms, free, fit_intercept, groupings, free_pairs, row_labels)
    schema, inputs = _find_terms(request, groups).with_classes(classes).learn(table, weights)
    raw = reduced.design(schema) if reduced else _contiguous(schema.design(inputs))

    table, moments = inputs.filled, column_moments(raw, weights)
    _require_finite(table, schema, locate(*moments, fit_intercept)[1])
    summary = _summarize(table, schema, *moments, weights, reduced)
    lower, upper = find_bounds(table, summary)
    far = {}
    # A reduced table has no rows of the user's, and a response that was read has been checked.
    if not (reduced or isinstance(y, Response)):
        far = check_far_values(table, weights, summary)
        check_far_outcomes(table, response, family)
        if family.censored:
            warn_of_heavy_ties(response)

    column_blocks = _read_blocks(blocks, request, schema)
    problem = Problem.standardized(
        replace(schema, column_blocks=column_blocks, lower=lower, upper=upper),
        family,
        raw,
        response,
        moments,
        unpenalized=free[schema.feature_columns] & ~schema.always_shrunk,
        fit_intercept=fit_intercept,
        standardize=standardize,
        level_labels=level_labels,
        stratum_labels=stratum_labels,
        reduction=reduced.reduction if reduced else None,
        usual_ranges={int(schema.first_features[j]): usual for j, usual in far.items()},
    )
    _require_whole_groups(problem)
    require_contrasts_in_strata(problem, table)
    return problem


def _given_terms(terms: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords of terms that have a value, and refuse any that no term has."""
    if unknown := [name for name in terms if name not in term_keywords()]:
        raise TypeError(
            f"The model got an unexpected keyword argument {unknown[0]!r}. Check its spelling "
            "against the arguments of this function."
        )
    return {name: value for name, value in terms.items() if value is not None}


def _check_arguments(X: Any, y: Any, missing: Any) -> None:
    if isinstance(X, str):
        raise TypeError(
            f"X must be a table, not the text {X[:60]!r}: there is no formula language. Pass the "
            "columns and y, or a design made by formulaic. See 'Formulas' in "
            "docs/reference/terms.md."
        )
    if y is None:
        raise ValueError("The fit requires y to be passed, but the target y is None.")
    if not (isinstance(missing, str) and missing in ("error", "fill")):
        raise ValueError(f"missing must be 'error' or 'fill', not {missing!r}.")


def _refuse_for_dask(family: Family, missing: str, **options: Any) -> None:
    refuse_rows(
        {f"A {family.name} model": not family.quadratic, 'missing="fill"': missing == "fill"}
        | {name: value is not None for name, value in options.items()}
    )


def _checked_outline(X: Any, groups: Any, unpenalized: Any, blocks: Any) -> Table:
    """Return a Dask table's outline. A mistake in these should not wait for the pass over it."""
    table = outline_of(X)
    for j in table.labels.keys() - table.declared:
        table.require_numbers(j)
    read_groups(groups, table)
    read_blocks(blocks, table, read_mask(unpenalized, table, "unpenalized"))
    return table


def _read_unpenalized(
    chosen: Any, table: Table, groupings: tuple[Grouping, ...], row_labels: tuple[RowLabels, ...]
) -> np.ndarray:
    """Return a mask of the columns that are not shrunk: those chosen, and any that label rows."""
    free = read_mask(chosen, table, "unpenalized")
    labelling = {j: term.role for term in row_labels[::-1] for j in term.columns}
    labelling |= {j: "random" for grouping in groupings for j in grouping.columns}
    if both := [j for j in labelling if free[j]]:
        raise ValueError(
            f"{table.describe(both[0])} is in {labelling[both[0]]}, so it has no coefficient to "
            "leave unpenalized. Remove it from unpenalized or, to give it a coefficient too, add a "
            "copy of it under another name."
        )
    free[list(labelling)] = True
    return free


def _find_terms(request: Request, groups: Any) -> Schema:
    """Return a schema with the terms of every kind, which have yet to learn."""
    table = request.table
    # The moments of the design would show such values too, but only after terms had read them.
    if request.keywords or table.missing == "fill":
        table.require_finite()
    terms = tuple(term for kind in TERMS.values() for term in kind.find(request))
    return Schema(table.shape[1], table.columns, terms, read_groups(groups, table))


def _contiguous(X: Matrix) -> Matrix:
    return X if sparse.issparse(X) or X.flags.forc else X.copy(order="K")


def _require_finite(table: Table, schema: Schema, spread: np.ndarray) -> None:
    """Refuse the first column behind a feature whose spread is not finite."""
    if len(columns := schema.feature_columns[~np.isfinite(spread)]):
        table.require_finite()
        raise ValueError(
            f"{table.describe(columns[0])} has values too large to square. Rescale it."
        )


def _summarize(
    table: Table,
    schema: Schema,
    mean: np.ndarray,
    variance: np.ndarray,
    weights: np.ndarray,
    reduced: Reduced | None,
) -> ColumnSummary:
    """Summarise a table's numeric columns, given the moments of the features."""
    # A column that labels the rows has no feature, and a spread of 0 gives it no bounds.
    means, sds = np.zeros((2, table.shape[1]))
    columns, features = schema.numeric.inputs, schema.features_of(schema.numeric)
    means[columns], sds[columns] = mean[features], np.sqrt(variance[features])
    if reduced:
        extremes, count = column_extremes(table.numbers), reduced.reduction.counts.sum()
    else:
        extremes, count = column_extremes(table.numbers, weights > 0), np.count_nonzero(weights)
    return ColumnSummary(means[table.numeric], sds[table.numeric], *extremes, count)


def _read_blocks(blocks: Any, request: Request, schema: Schema) -> tuple[str | None, ...] | None:
    """Return each column's block. An unpenalized one needs a block if it has a curve, say."""
    unshrunk = request.unpenalized.copy()
    unshrunk[schema.feature_columns[schema.always_shrunk]] = False
    return read_blocks(blocks, request.table, unshrunk)


def _require_whole_groups(problem: Problem) -> None:
    """Refuse a group that lies in several blocks."""
    schema, shrunk = problem.schema, problem.kept[problem.penalized]
    if not schema.block_names:
        return
    groups, _ = np.unique([schema.feature_groups[shrunk], schema.feature_blocks[shrunk]], axis=1)
    if len(repeated := groups[1:][np.diff(groups) == 0]):
        raise ValueError(
            f"The group {schema.group_names[repeated[0]]!r} lies in several blocks. Put all its "
            "columns in one block, or split the group."
        )
