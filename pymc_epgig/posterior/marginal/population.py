"""The rows that an effect is averaged over, and those rows with one column set to a value."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr
from narwhals.dependencies import is_pandas_dataframe
from scipy import sparse

from pymc_epgig.data.input.labels import Labels
from pymc_epgig.data.input.reading import require_aligned
from pymc_epgig.data.input.tables import Label, Table
from pymc_epgig.data.input.weights import read_weights
from pymc_epgig.data.terms import Inputs
from pymc_epgig.families import Response
from pymc_epgig.posterior.draws import Draws, Rows
from pymc_epgig.posterior.levels import predict_levels, read_levels, warn_of_absent_levels
from pymc_epgig.posterior.prediction import read_new_rows


@dataclass(frozen=True, eq=False)
class Population:
    """Some rows as a table, with the draws that predict them.

    Attributes
    ----------
    draws : Draws
        They hold the random effects of these rows' levels.
    inputs : Inputs
        The gaps are filled once, from the rows as they were seen. Setting a treatment must not
        move the fill of a confounder, whose effect would then pass for the treatment's.
    response : Response
        The weights, trials, offset and levels of the rows.
    """

    draws: Draws
    inputs: Inputs
    response: Response

    @classmethod
    def of_training(cls, idata: xr.DataTree, draws: Draws) -> Self:
        """Recover the training table from its design."""
        try:
            X, response = Rows.read(idata)
        except ValueError as error:
            raise ValueError(f"{error} Or pass X, the rows to average over.") from None
        if draws.spreads is not None and draws.effects is None:
            raise ValueError(
                "idata no longer holds 'random_effect', which its training rows need. Pass the "
                "full result, or pass X, the rows to average over."
            )
        if len(response.starts) and len(response.subjects):
            response = response._replace(weights=_weights_at_entry(response))
        schema = draws.spec.schema
        return cls(draws, schema.fill(Inputs.of(schema.decode(X))), response)

    @classmethod
    def of_table(
        cls, draws: Draws, X: Any, rng: np.random.Generator, sample_weight: Any, **given: Any
    ) -> Self:
        """Read new rows as :func:`predict` does. ``given`` has their offset and trials."""
        levels, values = read_levels(draws, X)
        inputs = draws.spec.schema.read_inputs(X, draws.features)
        table = inputs.given
        warn_of_absent_levels(draws, X)
        require_aligned(X=table, sample_weight=sample_weight)
        index = X.index if is_pandas_dataframe(X) else None
        response = read_new_rows(draws.spec, table.shape[0], index, **given)
        draws, levels = predict_levels(draws, levels, rng)
        weights = read_weights(sample_weight, table)
        response = response._replace(weights=weights, levels=levels, level_values=values)
        return cls(draws, inputs, response)

    def values(self, column: int) -> np.ndarray:
        """Return a numeric column as it was given, in the rows that count and have a value."""
        values = self.inputs.values(column, filled=False)
        return values[(self.response.counts > 0) & ~np.isnan(values)]

    def at_level(self, column: int, level: Label | None) -> Rows:
        """Return the rows with a categorical column set to one level."""
        table, j = self.inputs.given, int(self.inputs.positions.searchsorted(column))
        labels = Labels([level], [level], np.zeros(table.shape[0], dtype=np.intp))
        table = replace(table, parsed=table.parsed | {j: labels})
        return self._encoded(self.inputs._replace(given=table), self._setting(column, level))

    def at_values(self, column: int, values: float | np.ndarray) -> Rows:
        """Return the rows with a numeric column set to one value, or to one for each row."""
        given, filled, j = self.inputs.given, self.inputs.filled, self.inputs.positions
        place = int(given.numeric.searchsorted(j.searchsorted(column)))
        changed = _with_numbers(given, place, values)
        same = filled.numbers is given.numbers
        filled = changed if same else _with_numbers(filled, place, values)
        return self._encoded(
            self.inputs._replace(given=changed, filled=filled), self._setting(column, values)
        )

    def draws_for(self, column: int, rows: np.ndarray) -> Draws:
        """Return draws in which a column's random slopes average to 0 over some rows.

        The levels at hand are a sample, and their mean slope is known far better than that of the
        population, which is what a reader takes an effect for. Rows of one level keep its slope.
        """
        draws, response = self.draws, self.response
        for k, grouping in enumerate(draws.spec.schema.random):
            if grouping.slope != column or draws.effects is None:
                continue
            levels, codes = np.unique(response.levels[k, rows], return_inverse=True)
            if len(levels) > 1:
                shares = response.counts[rows] / response.counts[rows].sum()
                mean_slope = draws.effects[..., levels] @ np.bincount(codes, shares)
                effects = draws.effects.copy()
                effects[..., levels] -= mean_slope[..., None]
                # The lines turn about the column's mean, so that its origin does not matter.
                shift = mean_slope * (shares @ response.level_values[k, rows])
                draws = replace(draws, effects=effects, intercept=draws.intercept + shift)
        return draws

    def _setting(self, column: int, value: Any) -> Response:
        """Return the response in which any random slopes of a column multiply its new value."""
        values = self.response.level_values.copy()
        for k, grouping in enumerate(self.draws.spec.schema.random):
            if grouping.slope == column:
                values[k] = value == grouping.categories[0] if grouping.categories else value
        return self.response._replace(level_values=values)

    def _encoded(self, inputs: Inputs, response: Response) -> Rows:
        X = self.draws.spec.schema.design_of(inputs, self.draws.features)
        return Rows(sparse.csr_array(X) if sparse.issparse(X) else X, response)


def _weights_at_entry(response: Response) -> np.ndarray:
    """Return the weight of each subject's earliest row, and 0 for the rows that follow it.

    Otherwise a subject would count once for each change in its columns, and long lives more often.
    """
    counted = np.flatnonzero(response.weights)
    by_start = counted[np.argsort(response.starts[counted], kind="stable")]
    first = by_start[np.unique(response.subjects[by_start], return_index=True)[1]]
    weights = np.zeros(len(response.weights))
    weights[first] = response.weights[first]
    return weights


def _with_numbers(table: Table, place: int, values: float | np.ndarray) -> Table:
    """Return a copy of a table with other values at one place among its numeric columns."""
    if sparse.issparse(numbers := table.numbers):
        column = sparse.csc_array(np.full(table.shape[0], values)[:, None])
        numbers = sparse.hstack([numbers[:, :place], column, numbers[:, place + 1 :]], format="csc")
    else:
        numbers = numbers.copy(order="K")
        numbers[:, place] = values
    return replace(table, numbers=numbers)
