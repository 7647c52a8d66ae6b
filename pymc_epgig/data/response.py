"""A user's y, weights, offset and trials, read and checked against the rows of a table."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from pymc_epgig.data.reading import read_columns, read_numbers, read_vector
from pymc_epgig.data.tables import Label, Table, listing, plain
from pymc_epgig.data.weights import read_weights
from pymc_epgig.families import Family, Response


def read_response(
    family: Family,
    table: Table,
    y: Any,
    sample_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    *,
    declared_classes: bool = False,
) -> tuple[Response, tuple[Label, ...] | None]:
    """Return a checked response, and the labels of its classes if the family has any.

    A ``y`` that is a response already is returned as it is, with the family's codes for labels.
    """
    classes: tuple[Label, ...] | None = tuple(range(family.n_classes)) or None
    if isinstance(y, Response):
        many = family.ordered or family.axes
        return y, tuple(range(max(family.n_classes, int(y.y.max()) + 1))) if many else classes
    if trials is not None and not family.has_trials:
        raise ValueError(f"A {family.name} model has no trials. Leave them out.")
    weights, events = read_weights(sample_weight, table), None
    if family.censored:
        values, events = read_survival(y, table)
    elif family.labelled and trials is None:
        values, classes = _code_classes(family, y, table, weights, declared_classes)
    else:
        vector = read_vector(y, "y", table)
        if not family.labelled and vector.labels and len(labels := set(vector.labels[0])) == 2:
            raise ValueError(
                f"y holds the two labels {listing(sorted(labels, key=str))}. Convert it to "
                "numbers, or use family='logistic' or EPGIGClassifier."
            )
        vector.require_numbers(0)
        values = vector.column(0)
    offset = read_offset(offset, table, classes if family.axes else None)
    response = Response.of(values, weights, offset, read_numbers(trials, "trials", table), events)
    family.check(response, table.describe_row)
    return response, classes


def read_survival(y: Any, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return the times and the events: from two columns, or scikit-survival's structured array."""
    flagged = False
    if names := getattr(getattr(y, "dtype", None), "names", None):
        flagged = y.dtype[0].kind == "b"
        y = np.column_stack([y[name] for name in names])
    elif isinstance(y, tuple) and len(y) == 2 != table.shape[0]:
        y = np.column_stack([read_vector(part, "y", table).column(0) for part in y])
    pair = read_columns(y, "y", table)
    if pair.shape[1] != 2:
        raise ValueError(f"y must have two columns, time and event, but has shape {pair.shape}.")
    for j in range(2):
        pair.require_numbers(j)
    first, second = pair.column(0), pair.column(1)
    # Two times beside many kinds of event are the columns the other way round.
    swapped = flagged or len(np.unique(first)) <= 2 < len(np.unique(second))
    return (second, first) if swapped else (first, second)


def read_offset(offset: Any, table: Table, classes: tuple[Label, ...] | None) -> np.ndarray | None:
    """Return the offset: with ``classes``, a row of it for each.

    The columns of a data frame are matched to the classes by name.
    """
    if classes is None:
        return read_numbers(offset, "offset", table)
    if offset is None or np.isscalar(offset):
        return np.zeros((len(classes), table.shape[0]))
    columns = read_columns(offset, "offset", table, classes)
    if columns.shape[1] != len(classes):
        raise ValueError(
            f"offset must have a column for each of the classes {listing(classes)}, but has shape "
            f"{columns.shape}. A shift of them all would change nothing."
        )
    for j in columns.labels:
        columns.require_numbers(j)
    return np.array([columns.column(j) for j in range(len(classes))])


def _code_classes(
    family: Family, y: Any, table: Table, weights: np.ndarray, declared: bool
) -> tuple[np.ndarray, tuple[Label, ...]]:
    vector = read_vector(y, "y", table)
    # Numeric labels are read again, to keep their type: True, 1 or 1.0.
    values = vector.labels[0] if vector.labels else np.asarray(y).ravel()
    distinct = {plain(label) for label in set(values[weights > 0].tolist())}
    classes: list[Any] = sorted(distinct, key=lambda label: (isinstance(label, str), label))
    if vector.labels:
        vector.require_distinct(0, classes)
    ranked = family.ordered and _is_ordered(y)
    if vector.declared and (ranked or (declared and not family.ordered)):
        classes = [level for level in vector.declared[0] if level in distinct]
    if len(classes) == 1:
        raise ValueError(f"y has only one class, {classes[0]!r}. A {family.name} model needs two.")
    if family.ordered and not ranked and any(isinstance(label, str) for label in classes):
        raise ValueError(
            f"y holds the labels {listing(classes)}, which have no order. Pass numbers, or "
            "pd.Categorical(y, categories=[lowest, ..., highest], ordered=True)."
        )
    fractional = not vector.declared and any(isinstance(k, float) and k % 1 for k in classes)
    # Ratings in half points are ordered classes, but measurements are not.
    if fractional and len(classes) > max(2, np.sqrt(len(values)) * family.ordered):
        raise ValueError(
            f"Unknown label type: y is continuous, with {len(classes)} values: {listing(classes)}. "
            "Use a family for numbers, or give y a categorical dtype if these are classes."
        )
    if len(classes) > 2 and not (family.ordered or family.axes):
        raise ValueError(
            f"Only binary classification is supported by a {family.name} model, but y has "
            f"{len(classes)} values: {listing(classes)}. Use family='multinomial' or 'ordinal'."
        )
    codes = np.zeros(len(values))
    for code, label in enumerate(classes[1:], 1):
        codes[values == label] = code
    return codes, tuple(classes)


def _is_ordered(y: Any) -> bool:
    column = nw.from_native(y, allow_series=True, pass_through=True)
    if isinstance(column, nw.DataFrame):
        column = column[:, 0]
    if isinstance(column, nw.Series):
        return nw.is_ordered_categorical(column)
    return getattr(y, "ordered", False)
