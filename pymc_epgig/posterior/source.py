"""Coefficients and their design: those of a built model, or a variable of the user's own."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy import sparse

from pymc_epgig.data.input.frames import column_names
from pymc_epgig.data.input.reading import read_table
from pymc_epgig.data.input.tables import Table, listing, plain
from pymc_epgig.data.terms.schema import Schema
from pymc_epgig.families import Response, get_family
from pymc_epgig.linalg.moments import column_moments
from pymc_epgig.model.confounding import DIRECTIONS
from pymc_epgig.model.spec import VARIABLE, ModelSpec
from pymc_epgig.posterior.columns import Columns
from pymc_epgig.posterior.draws import SAMPLE_DIMS, Draws, Rows, read_variable
from pymc_epgig.posterior.importance import pooled
from pymc_epgig.posterior.layout import in_order, require_tree, require_whole_data
from pymc_epgig.posterior.pooling import Pooling


@dataclass(frozen=True, eq=False)
class Source:
    """Draws of coefficients, with what says how well the data determine them.

    Attributes
    ----------
    draws : Draws
    rows : Rows or None
        None if they are not at hand.
    foreign : bool
        Whether the model is the user's own. Its likelihood is then unknown, and the family and
        the response here are only placeholders.
    constants : mapping
        The coordinates of the result's constant data.
    confounding : ndarray of shape (feature, prediction), optional
        The directions in which the prior did not shrink, to protect the unpenalized columns.
    """

    draws: Draws
    rows: Rows | None
    foreign: bool = False
    constants: Mapping[Any, Any] = field(default_factory=dict)
    confounding: np.ndarray | None = None

    @classmethod
    def read(cls, idata: Any, var_name: str | Sequence[str] | None = None, X: Any = None) -> Self:
        """Read the coefficients of a built model, or else the variables named."""
        require_tree(idata)
        built = "constant_data" in idata.children and VARIABLE in idata["constant_data"]
        if built:
            idata = in_order(idata)
        names = [var_name] if isinstance(var_name, str) else list(var_name or ())
        if names and not (built and names == ["coef"] and X is None):
            return cls(*_read_own(idata, names, X), foreign=True)
        if not built:
            raise ValueError(
                f"idata has no constant_data.{VARIABLE}: it is not from a model made by "
                "build_model, or that group was removed. For a model of your own, pass var_name."
            )
        if X is not None:
            raise ValueError("X goes with var_name. A result of build_model brings its own.")
        draws, rows = Draws.read(idata), None
        require_whole_data(idata, draws.spec)
        with suppress(ValueError):
            X, response = draws.spec.training_data(idata, reduced=True)
            whole = len(draws.features) == X.shape[1]
            rows = Rows(X if whole else X[:, draws.features], response)
        data, directions = idata["constant_data"], None
        if DIRECTIONS in data and rows is not None:
            directions = data[DIRECTIONS].transpose("feature", ...).to_numpy()[draws.features]
        return cls(draws, rows, constants=data.coords, confounding=directions)

    def require_rows(self) -> Rows:
        """Return the rows, or raise an error that says how to supply them."""
        if self.rows is not None:
            return self.rows
        if self.foreign:
            raise ValueError("This needs X: the columns that var_name multiplies in your model.")
        raise ValueError("This needs the training data, which idata no longer holds.")

    @cached_property
    def columns(self) -> Columns:
        """The design."""
        X, response = rows = self.require_rows()
        pooling = Pooling.of(self.draws, rows) if len(response.levels) else None
        free = np.isin(self.draws.features, self.draws.spec.unpenalized)
        return Columns.of(X, response.counts, free, pooling, response.strata)

    @cached_property
    def information(self) -> float:
        """One over the squared standard error of a standardised effect that has no rival.

        All the rows get their mean curvature. With each row's own, a column that separates the
        classes would seem to say nothing.
        """
        draws, rows = self.draws, self.require_rows()
        if self.foreign:
            # No fit is more uncertain than the noise allows, and one that is not shrunk is as much.
            effects = pooled(draws, 1000)
            scores = self.columns.principal(effects - effects.mean(axis=0))[0]
            return 1 / (np.square(scores).mean(axis=(0, 1)).max(initial=0.0) or np.inf)
        return draws.curvature(rows) * draws.spec.response_sd**2


def _read_own(idata: xr.DataTree, names: list[str], X: Any) -> tuple[Draws, Rows | None]:
    """Describe some variables as the coefficients of a regression, one after the other."""
    if "posterior" not in idata.children:
        raise ValueError("idata has no posterior group. Sample the model first.")
    posterior = idata["posterior"].to_dataset()
    if unknown := [name for name in names if name not in posterior.data_vars]:
        raise ValueError(
            f"var_name has {listing(unknown)}, but idata.posterior has only "
            f"{listing(list(posterior.data_vars))}."
        )
    # The columns of X follow the order in which PyMC numbered a dimension that it had to name.
    unnamed = [f"{name}_dim_{axis}" for name in names for axis in (0, 1)]
    for dim in posterior.indexes.keys() & unnamed:
        if not posterior.indexes[dim].is_monotonic_increasing:
            posterior = posterior.sortby(dim)
    labels: list[Any] = []
    parts, classes, numbered = [], set(), False
    for name in names:
        dims = [str(dim) for dim in posterior[name].dims if dim not in SAMPLE_DIMS]
        if len(dims) > 2:
            raise ValueError(f"var_name must have at most two dimensions, but {name!r} has {dims}.")
        sizes = [posterior.sizes[dim] for dim in dims]
        if len(dims) == 2 and np.shape(X)[1:] == (sizes[1],) != (sizes[0],):
            dims.reverse()
        values = read_variable(posterior, name, *dims[::-1])
        if not np.isfinite(values).all():
            raise ValueError(f"var_name {name!r} has draws that are not finite.")
        own, *rest = [list(map(plain, posterior[dim].to_numpy())) for dim in dims] or [[name]]
        # PyMC numbers a dimension that was given no labels.
        numbered |= own == list(range(len(own)))
        parts.append(values if dims else values[..., None])
        labels += [f"{name}[{label}]" for label in own] if dims and names[1:] else own
        classes.add(tuple(rest[0]) if rest else None)
    if len(classes) > 1:
        raise ValueError("The variables in var_name must share their second dimension.")
    coef = np.concatenate(parts, axis=-1, dtype=np.float64)
    columns = None if numbered and not names[1:] else tuple(labels)
    rows, sd = None, np.ones(len(labels))
    if X is not None:
        table = _read_design(X, columns, len(labels))
        columns = (table.columns or columns) if numbered else columns
        rows = Rows(table.numbers, Response.of(np.zeros(table.shape[0])))
        sd = np.sqrt(column_moments(rows.X, rows.response.counts)[1])
    schema = Schema(len(labels), columns, classes=classes.pop())
    spec = ModelSpec(get_family("gaussian"), schema, tuple(sd))
    ones = np.ones(coef.shape[:2])
    return Draws(spec, np.arange(len(labels)), coef, 0 * ones, (ones,)), rows


def _read_design(X: Any, labels: tuple | None, count: int) -> Table:
    """Read X, matching its columns to the coefficients by name if they share names."""
    given = list(map(plain, column_names(X) or ()))
    shared = set(labels or ()) & set(given)
    # Position serves if it agrees with whatever names they do share.
    named = shared != {a for a, b in zip(labels or (), given, strict=False) if a == b}
    named |= bool(shared) and len(given) != count
    if count == 1 and not sparse.issparse(X) and np.ndim(X) == 1:
        X = np.reshape(np.asarray(X), (-1, 1))
    table = read_table(X, columns=labels if named else None)
    for j in table.labels:
        table.require_numbers(j)
    table.require_finite()
    if table.shape[1] != count:
        raise ValueError(f"X has {table.shape[1]} columns, but var_name has {count} coefficients.")
    return table
