"""The pairs of settings of a column that an effect compares."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pymc_epgig._checks import check_number
from pymc_epgig.data.input.tables import Table
from pymc_epgig.data.terms.bounds import check_values
from pymc_epgig.posterior.draws import Draws, Rows
from pymc_epgig.posterior.marginal.population import Population
from pymc_epgig.posterior.references import counted_levels, find_column, find_level

#: A slope is a central difference over this many of the column's sds, and keeps about 8 digits.
STEP = 1e-4
#: The label of an average slope's row.
SLOPE = "slope"


def read_column(draws: Draws, column: Any) -> int:
    """Return the position of a column whose effect the draws hold."""
    if isinstance(column, list | np.ndarray):
        raise TypeError(f"column must be one column, not {column!r}. Call effects for each.")
    schema = draws.spec.schema
    j = find_column(schema, column, "column")
    varies = np.zeros(len(schema.feature_columns))
    varies[draws.features] = draws.unit > 0
    if not (schema.feature_columns == j).any():
        raise ValueError(
            f"{column!r} only labels the rows, as a grouping or a stratum does, so it has no "
            "effect. To see another column's effect within each of its levels, pass it as by."
        )
    if not schema.sum_by_column(varies)[j]:
        raise ValueError(
            f"{column!r} was constant or is not in this submodel, so it has no effect. Choose "
            "another column, or pass the full result."
        )
    return j


@dataclass(frozen=True)
class Settings:
    """The values or levels of a column, each of which is compared with a reference.

    Attributes
    ----------
    column : int
    categorical : bool
    values : list
    reference : number, label or None
        None for a slope.
    step : float
        What a change in the outcome is divided by: 1, or the change in the column for a slope.
    """

    column: int
    categorical: bool
    values: list[Any]
    reference: Any
    step: float = 1.0

    @classmethod
    def read(cls, population: Population, j: int, at: Any, reference: Any) -> Self:
        """Take the arguments of :func:`effects`."""
        spec = population.draws.spec
        schema, name = spec.schema, spec.schema.column_name(j)
        factor = next((factor for factor in schema.factors if factor.column == j), None)
        if isinstance(at, dict | set):
            raise TypeError(f"at must be a list of values of {name!r}, not {at!r}.")
        if at is not None:
            at = list(at) if np.iterable(at) and not isinstance(at, str) else [at]
        elif factor:
            levels = [factor.levels[k] for k in counted_levels(spec, factor)]
            at = [level for level in levels if level is not None]
        else:
            sd = spec.feature_sd[schema.first_features[j]]
            if sd <= 0.5 + 1e-9 and np.isin(population.values(j), (0, 1)).all():
                at = [0, 1]
            elif reference is None:
                return cls(j, False, [SLOPE], None, STEP * sd)
            else:
                raise ValueError(
                    f"reference needs at, the values of {name!r} to compare with it. Pass "
                    "at=[...], or leave reference out to get the average slope."
                )

        def read(value: Any, argument: str) -> Any:
            if factor:
                return factor.levels[find_level(schema, factor, value, argument)]
            is_flag = isinstance(value, bool | np.bool_)
            number = check_number(argument, int(value) if is_flag else value)
            return int(number) if number.is_integer() and abs(number) < 1e15 else number

        values = [read(value, "at") for value in at]
        if reference is not None:
            values.insert(0, read(reference, "reference"))
        if len(values := list(dict.fromkeys(values))) < 2:
            raise ValueError(
                f"at must hold two different values of {name!r} to compare, or one beside "
                f"reference, but has {at!r}."
            )
        if schema.lower and not factor:
            table = Table("at", (name,), np.array(values, dtype=np.float64)[:, None])
            check_values(table, (schema.lower[j],), (schema.upper[j],))
        return cls(j, factor is not None, values[1:], values[0])

    @property
    def is_slope(self) -> bool:
        """Whether each row moves a little from its own value."""
        return self.reference is None and not self.categorical

    def pairs(self, population: Population) -> Iterator[tuple[Rows, Rows]]:
        """Yield the rows at the reference and at each value in turn."""
        j = self.column
        if self.is_slope:
            own, half = population.inputs.values(j), self.step / 2
            yield population.at_values(j, own - half), population.at_values(j, own + half)
            return
        rows_at = population.at_level if self.categorical else population.at_values
        low = rows_at(j, self.reference)
        for value in self.values:
            yield low, rows_at(j, value)
