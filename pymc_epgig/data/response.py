"""A user's y, weights, offset and trials, read and checked against the rows of a table."""

from typing import Any

import numpy as np

from pymc_epgig.data.tables import Label, Table, listing, plain, read_vector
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
    """Return a checked response, and the labels of its classes if the family has any."""
    if trials is not None and not family.has_trials:
        raise ValueError(f"A {family.name} model has no trials. Leave them out.")
    weights, vector = read_weights(sample_weight, table), read_vector(y, "y", table)
    classes: tuple[Label, ...] | None = (0, 1) if family.labelled else None
    if family.labelled and trials is None:
        values, classes = _code_classes(y, vector, weights, declared_classes)
    else:
        if not family.labelled and vector.labels and len(labels := set(vector.labels[0])) == 2:
            raise ValueError(
                f"y holds the two labels {listing(sorted(labels, key=str))}. Convert it to "
                "numbers, or use family='logistic' or EPGIGClassifier."
            )
        vector.require_numbers(0)
        values = vector.column(0)
    offset, trials = read_numbers(offset, "offset", table), read_numbers(trials, "trials", table)
    response = Response.of(values, weights, offset, trials)
    family.check(response, table.describe_row)
    return response, classes


def read_numbers(values: Any, name: str, table: Table) -> np.ndarray | None:
    """Return a finite number for each row of a table, from a vector or from one number for all."""
    if values is None:
        return None
    if np.isscalar(values):
        values = np.full(table.shape[0], values)
    vector = read_vector(values, name, table)
    vector.require_numbers(0)
    return vector.column(0)


def read_weights(sample_weight: Any, table: Table) -> np.ndarray:
    """Return a checked weight for each row of a table."""
    if (weights := read_numbers(sample_weight, "sample_weight", table)) is None:
        return np.ones(table.shape[0])
    if weights.min() < 0:
        row = table.describe_row(int(weights.argmin()))
        raise ValueError(f"sample_weight is negative in {row}.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero. At least one must be positive.")
    return weights


def require_both_outcomes(response: Response) -> None:
    """Refuse counts that hold one class only."""
    for name, counts in (("success", response.y), ("failure", response.trials - response.y)):
        if not response.weights @ counts:
            raise ValueError(f"y and trials hold no {name}. A fit needs both outcomes.")


def _code_classes(
    y: Any, vector: Table, weights: np.ndarray, declared: bool
) -> tuple[np.ndarray, tuple[Label, ...]]:
    # Numeric labels are read again, to keep their type: True, 1 or 1.0.
    values = vector.labels[0] if vector.labels else np.asarray(y).ravel()
    distinct = {plain(label) for label in set(values[weights > 0].tolist())}
    classes: list[Any] = sorted(distinct, key=lambda label: (isinstance(label, str), label))
    if vector.labels:
        vector.require_distinct(0, classes)
    if declared and vector.declared:
        classes = vector.levels(0)
    if len(classes) == 1:
        raise ValueError(f"y has only one class, {classes[0]!r}. A logistic model needs two.")
    if len(classes) > 2:
        fractional = any(isinstance(label, float) and label % 1 for label in classes)
        raise ValueError(
            f"Only binary classification is supported, but y "
            f"{'is continuous, with' if fractional else 'has'} {len(classes)} values: "
            f"{listing(classes)}."
        )
    return (values == classes[1]).astype(np.float64), tuple(classes)
