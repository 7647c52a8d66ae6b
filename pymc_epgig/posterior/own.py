"""Variables of the user's own model, described as the coefficients of a regression.

Some of a variable's dimensions run over the columns of X. Any others, such as the equations of a
vector autoregression, take the place of a multinomial model's classes.
"""

import math
from collections.abc import Mapping
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pymc_epgig.data.input.frames import column_names
from pymc_epgig.data.input.reading import read_table
from pymc_epgig.data.input.tables import Table, listing, plain
from pymc_epgig.data.terms.schema import Schema
from pymc_epgig.families import Response, get_family
from pymc_epgig.linalg.moments import column_moments
from pymc_epgig.model.spec import GROUP_CODES, GROUP_LABELS, ModelSpec
from pymc_epgig.posterior.draws import SAMPLE_DIMS, Draws, Rows, read_variable


class _Variable(NamedTuple):
    """Draws shaped (chain, draw, [class,] feature), their labels, and any groups in that shape."""

    values: np.ndarray
    features: list[Any]
    classes: tuple[Any, ...] | None
    groups: np.ndarray | None

    @property
    def numbered(self) -> bool:
        """Whether the features have no labels of their own, so that PyMC numbered them."""
        return self.features == list(range(len(self.features)))

    @property
    def feature_groups(self) -> list[Any]:
        """The group of each feature, or None if its cells are not all in one."""
        if self.groups is None:
            return [None] * len(self.features)
        return [own[0] if len(set(own)) == 1 else None for own in np.atleast_2d(self.groups).T]


def read_own(idata: xr.DataTree, names: list[str], X: Any) -> tuple[Draws, Rows | None, bool]:
    """Describe some variables, one after the other. Tell whether their cells are shrunk apart."""
    posterior = read_posterior(idata, names)
    # A table's own names may be there by chance, but those of a mapping must be known.
    outright, (X, stated) = isinstance(X, Mapping), _stated_dims(X)
    if outright and not set(stated) <= set(known := list(posterior[names].dims)):
        known = [dim for dim in known if dim not in SAMPLE_DIMS]
        raise ValueError(
            f"X names {listing(stated)}, but var_name has the dimensions {known}. Name the one "
            "that runs over the columns of X."
        )
    variables = []
    for name in names:
        dims = [str(dim) for dim in posterior[name].dims if dim not in SAMPLE_DIMS]
        along = _feature_dims(posterior, name, dims, X, stated)
        variables.append(_read(idata, posterior, name, along, [d for d in dims if d not in along]))
    if len({variable.classes for variable in variables}) > 1:
        raise ValueError(
            "The variables in var_name must share their second dimension, which lists the "
            "equations or classes. Pass them in separate calls."
        )
    labels, groups = [], []
    for name, variable in zip(names, variables, strict=True):
        prefixed = len(names) > 1 and posterior[name].ndim > len(SAMPLE_DIMS)
        labels += [f"{name}[{label}]" if prefixed else label for label in variable.features]
        own = variable.feature_groups
        groups += [f"{name}[{g}]" if prefixed and g is not None else g for g in own]

    numbered = any(variable.numbered for variable in variables)
    columns = None if numbered and len(names) == 1 else tuple(labels)
    rows, sd = None, np.ones(len(labels))
    if X is not None:
        table = _read_design(X, columns, len(labels))
        columns = (table.columns or columns) if numbered else columns
        rows = Rows(table.numbers, Response.of(np.zeros(table.shape[0])))
        sd = np.sqrt(column_moments(rows.X, rows.response.counts)[1])
    grouped, classes = [group is not None for group in groups], variables[0].classes
    column_groups = tuple(groups) if any(grouped) else None
    schema = Schema(len(labels), columns, column_groups=column_groups, classes=classes)
    coef = np.concatenate([variable.values for variable in variables], axis=-1, dtype=np.float64)
    spec, ones = ModelSpec(get_family("gaussian"), schema, tuple(sd)), np.ones(coef.shape[:2])
    draws = Draws(spec, np.arange(len(labels)), coef, 0 * ones, (ones,))
    return draws, rows, classes is not None and not all(grouped)


def read_posterior(idata: xr.DataTree, names: list[str]) -> xr.Dataset:
    """Return the posterior, if it has all these variables."""
    if "posterior" not in idata.children:
        raise ValueError("idata has no posterior group. Sample the model first.")
    posterior = idata["posterior"].to_dataset()
    if unknown := [name for name in names if name not in posterior.data_vars]:
        raise ValueError(
            f"var_name has {listing(unknown)}, but idata.posterior has only "
            f"{listing(list(posterior.data_vars))}."
        )
    # The columns of X follow the order in which PyMC numbered a dimension that it had to name.
    prefixes = tuple(f"{name}_dim_" for name in names)
    for dim, index in posterior.indexes.items():
        if str(dim).startswith(prefixes) and not index.is_monotonic_increasing:
            posterior = posterior.sortby(dim)
    return posterior


def _stated_dims(X: Any) -> tuple[Any, list[Any]]:
    """Return X as a table, and the names that it gives to the dimensions of its columns."""
    if isinstance(X, xr.DataArray) and X.ndim > 1:
        X = (X.stack(_column=X.dims[1:]) if X.ndim > 2 else X).to_pandas()
    if not isinstance(X, Mapping):
        if not isinstance(X, pd.DataFrame):
            return X, []
        stated = [name for name in X.columns.names if name is not None]
        if isinstance(X.columns, pd.MultiIndex):
            X = X.set_axis([_joined(labels) for labels in X.columns], axis=1)
        return X, stated
    if len(X) != 1:
        raise ValueError('X as a mapping must have one entry, such as {"lag": X}.')
    [(key, table)] = X.items()
    return _stated_dims(table)[0], list(key) if isinstance(key, tuple) else [key]


def _feature_dims(
    posterior: xr.Dataset, name: str, dims: list[str], X: Any, stated: list[Any]
) -> list[str]:
    """Return the dimensions of a variable that run over the columns of X."""
    if stated and set(stated) <= set(dims):
        return stated
    if X is None or len(dims) < 2:
        return dims[:1]
    given, width = set(map(plain, column_names(X) or ())), np.shape(X)[1:]
    subsets = [list(some) for k in range(len(dims)) for some in combinations(dims, k + 1)]
    sizes = [math.prod(posterior.sizes[dim] for dim in some) for some in subsets]
    sized = [some for some, size in zip(subsets, sizes, strict=True) if (size,) == width]
    same = [some for some in sized if set(_labels(posterior, some)) == given]
    among = [[dim] for dim in dims if not dim.startswith(f"{name}_dim_")]
    among = [some for some in among if set(_labels(posterior, some)) <= given]
    # Where nothing fits, the reading of X says what is wrong with it.
    fitting = same or among or sized or [dims[:1]]
    # A dimension of length 1 fits with any other.
    fitting = [some for some in fitting if not any(set(other) < set(some) for other in fitting)]
    if len(fitting) > 1:
        keys = [some[0] if len(some) == 1 else tuple(some) for some in fitting]
        raise ValueError(
            f"The columns of X fit {name!r} along {' or '.join(map(repr, keys))}. Say which, as "
            f"in X={{{keys[-1]!r}: X}}."
        )
    return fitting[0]


def _joined(labels: tuple[Any, ...]) -> Any:
    return plain(labels[0]) if len(labels) == 1 else ", ".join(str(plain(k)) for k in labels)


def _labels(posterior: xr.Dataset, dims: list[str]) -> list[Any]:
    """Return a label for each combination of some dimensions, of which the last moves fastest."""
    return [_joined(labels) for labels in product(*(posterior[dim].to_numpy() for dim in dims))]


def _read(
    idata: xr.DataTree, posterior: xr.Dataset, name: str, along: list[str], across: list[str]
) -> _Variable:
    """Return a variable whose features run ``along`` some dimensions."""
    values = read_variable(posterior, name, *across, *along)
    if not np.isfinite(values).all():
        raise ValueError(
            f"var_name {name!r} has draws that are not finite. Check that variable's "
            "definition and the sampler's warnings."
        )
    features = _labels(posterior, along) if along else [name]
    classes = tuple(_labels(posterior, across)) if across else None
    shape = (len(classes), len(features)) if classes else (len(features),)
    groups = _read_groups(idata, posterior[name], [*across, *along])
    groups = None if groups is None else groups.reshape(shape)
    return _Variable(values.reshape(*values.shape[:2], *shape), features, classes, groups)


def _read_groups(idata: xr.DataTree, draws: xr.DataArray, dims: list[str]) -> np.ndarray | None:
    """Return the label of each cell's group, if ``shrinkage`` left them in the result."""
    constants = idata["constant_data"] if "constant_data" in idata.children else xr.DataTree()
    key, label = GROUP_CODES.format(draws.name), GROUP_LABELS.format(draws.name)
    if key not in constants.data_vars:
        return None
    codes = constants[key]
    # PyMC names the dimensions that have no name after each variable.
    codes = codes.rename({dim: str(dim).replace(key, str(draws.name), 1) for dim in codes.dims})
    places = {dim: draws[dim] for dim in codes.dims if dim in draws.coords}
    cells = codes.sel(places).transpose(*dims).to_numpy()
    return constants[label].to_numpy().astype(object)[cells.astype(np.intp)]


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
        raise ValueError(
            f"X has {table.shape[1]} columns, but var_name has {count} coefficients. Pass "
            "just the columns that it multiplies, with none for the intercept."
        )
    return table
