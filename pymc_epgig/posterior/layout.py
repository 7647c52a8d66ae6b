"""A result as the sampler laid it out, whatever xarray has done to it since.

The spec of a model refers to features, classes, levels and rows by position, but ``sel``,
``sortby`` and ``transpose`` move them. So their labels put them back before anything is read.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_epgig.data.input.tables import listing
from pymc_epgig.data.terms.random_effects import pair_names
from pymc_epgig.model.provenance import AFFECTS, SEAL, SEAL_DIMENSION, digest
from pymc_epgig.model.spec import REDUCED, REDUCED_ROW, VARIABLE, ModelSpec, require_tree

#: The attribute that marks the posterior of a submodel, which covers only some features.
PROJECTED = "epgig_projected"

#: The groups that are about the training rows. Predictions have rows of their own.
_GROUPS = ("posterior", "constant_data", "observed_data", "log_likelihood", "posterior_predictive")
#: The axes of the variables that have several. Only a multinomial model has ``class`` among them.
_AXES = {
    "coef": ("chain", "draw", "feature", "class"),
    "random_effect": ("chain", "draw", "level", "class"),
    "X": ("observation", "feature"),
    REDUCED[0]: (REDUCED_ROW, "feature"),
}
#: For each numbered dimension of the data, the group and the name of one variable along it.
_NUMBERED = {
    "observation": ("observed_data", "y"),
    "entry": ("constant_data", "X_values"),
    REDUCED_ROW: ("constant_data", REDUCED[1]),
}


def in_order(idata: Any) -> xr.DataTree:
    """Return a result of a built model with every labelled axis in the model's own order.

    Nothing is copied unless it has to move, and ``idata`` is not changed. An axis that lacks some
    labels stays short: whoever needs it whole must check that.
    """
    require_tree(idata)
    idata = _with_marks_loaded(idata)
    orders = _orders(idata, ModelSpec.read(idata))
    groups = {name: idata[name].to_dataset() for name in _GROUPS if name in idata.children}
    scored = groups.get("log_likelihood", xr.Dataset()).indexes.get("observation")
    if scored is not None and scored.has_duplicates:
        # A table of counts has a log likelihood for each copy of a row, under the row's label.
        del groups["log_likelihood"]
    arranged = {name: _arranged(data, orders) for name, data in groups.items()}
    if moved := [name for name in groups if arranged[name] is not groups[name]]:
        idata = idata.copy()
        for name in moved:
            idata[name].dataset = arranged[name]
    return idata


def require_labels(data: Any, dim: str, labels: Sequence[Any]) -> None:
    """Refuse an ordered group or variable whose dimension has lost some of the model's labels."""
    given = data[dim].to_numpy().ravel().tolist()
    if given != list(labels):
        raise ValueError(
            f"The dimension {dim!r} of idata must be whole, with {listing(labels)}, but has "
            f"{listing(given) or 'nothing'}. Pass the whole result, and select from the output "
            "instead."
        )


def require_whole_data(idata: xr.DataTree, spec: ModelSpec) -> None:
    """Refuse an ordered result that holds only a part of the data that its draws came from."""
    constants, digests = idata["constant_data"], _digests(idata)
    variables = _numbered_variables(idata)
    for dim, variable in variables.items():
        whole = dim in variable.dims and constants.sizes.get(dim, variable.size) == variable.size
        if whole and digest(variable.to_numpy()) != digests.get(str(variable.name)):
            # Other samplers take a model whose data were replaced, and number its rows afresh.
            ours = constants.attrs.get("inference_library") == "pymc_epgig"
            whole = variable.get_index(dim).equals(pd.RangeIndex(variable.size))
            whole = whole and not (ours and digests)
        if not whole:
            raise ValueError(
                f"idata no longer has the data that it was sampled from: its dimension {dim!r} "
                "was cut or changed. Pass the whole result, and select from the output instead."
            )
    if "X" in constants or REDUCED[0] in constants:
        require_labels(constants, "feature", spec.schema.feature_names)
    if "class" in constants.coords and spec.family.axes:
        require_labels(constants, "class", spec.labels["class"])
    if "row_level" in constants:
        require_labels(constants, "grouping", [g.name for g in spec.schema.random])


def _with_marks_loaded(idata: xr.DataTree) -> xr.DataTree:
    """Load the few numbers that describe a result that was opened with ``chunks``."""
    if "constant_data" not in idata.children or not idata["constant_data"].dataset.chunksizes:
        return idata
    idata, constants = idata.copy(), idata["constant_data"].to_dataset()
    marks = [name for name in constants if name == VARIABLE or str(name).startswith(AFFECTS)]
    idata["constant_data"].dataset = constants.assign(constants[marks].compute())
    return idata


def _arranged(data: xr.Dataset, orders: dict[str, Any]) -> xr.Dataset:
    """Return a group with its labels and axes in order, or the group itself if they are."""
    indexes = data.indexes
    # A submodel lists its features in their order of entry, and is read by name.
    exempt = {"feature"} if PROJECTED in data.attrs else set()
    for dim in (orders.keys() & indexes.keys()) - exempt:
        if (positions := _positions(indexes[dim], orders[dim])) is not None:
            data = data.isel({dim: positions})
    for name in _AXES.keys() & data.variables.keys():
        variable = data.variables[name]
        axes = tuple(dim for dim in _AXES[name] if dim in variable.dims)
        if variable.dims[: len(axes)] != axes:
            data = data.assign({name: variable.transpose(*axes, ...)})
    return data


def _orders(idata: xr.DataTree, spec: ModelSpec) -> dict[str, Any]:
    """Return the labels of each dimension, in the model's order."""
    schema = spec.schema
    groupings = [grouping.name for grouping in schema.random]
    orders: dict[str, Any] = spec.labels | {
        "feature": schema.feature_names,
        "block": schema.block_names,
        "adaptive_block": schema.block_names,
        "grouping": groupings,
        "pair": pair_names(schema.random),
    }
    if schema.grouped:
        orders["group"] = schema.group_names
    posterior = idata["posterior"].indexes if "posterior" in idata.children else {}
    if groupings and "level" in posterior:
        orders["level"] = _level_order(posterior["level"].unique().tolist(), groupings)
    if "knot" in posterior:
        orders["knot"] = posterior["knot"].unique().sort_values()
    for dim, variable in _numbered_variables(idata).items():
        if dim in variable.indexes and variable.indexes[dim].is_unique:
            orders[dim] = _row_order(variable, dim, _digests(idata).get(str(variable.name)))
    return orders


def _level_order(levels: list[Any], groupings: list[str]) -> list[Any]:
    """Sort levels as the builder does. The spec holds no labels, which may identify people."""
    # The name of one grouping may begin with that of another.
    longest_first = sorted(enumerate(groupings), key=lambda pair: -len(pair[1]))

    def key(level: Any) -> tuple[int, int, str]:
        text = str(level)
        owner = next((k for k, name in longest_first if text.startswith(f"{name}[")), -1)
        return owner, len(text), text

    keys = {level: key(level) for level in levels}
    if any(owner < 0 for owner, _, _ in keys.values()):
        return levels
    return sorted(levels, key=keys.__getitem__)


def _row_order(variable: xr.DataArray, dim: str, sealed: str | None) -> pd.Index:
    """Return the rows' labels in the order of the fit, which numbers them from 0."""
    labels, numbers = variable.indexes[dim], pd.RangeIndex(variable.sizes[dim])
    if labels.equals(numbers) or not numbers.isin(labels).all():
        return labels
    # Rows that are still in order may have been given the index of a shuffled table.
    relabelled = digest(variable.to_numpy()) == sealed != digest(variable.sortby(dim).to_numpy())
    return labels if relabelled else numbers


def _positions(labels: pd.Index, order: Any) -> np.ndarray | None:
    """Return what puts labels in an order, once each, or None if none move or some are unknown."""
    order = pd.Index(order)
    if labels.equals(order) or not order.is_unique:
        return None
    ranks = order.get_indexer(labels)
    if (ranks < 0).any():
        return None
    return np.unique(ranks, return_index=True)[1]


def _numbered_variables(idata: xr.DataTree) -> dict[str, xr.DataArray]:
    """Return a variable along each numbered dimension of the data that a result holds."""
    return {
        dim: idata[group].data_vars[name]
        for dim, (group, name) in _NUMBERED.items()
        if group in idata.children and name in idata[group].data_vars
    }


def _digests(idata: xr.DataTree) -> dict[str, str | None]:
    """Return those of the data as they were built. Format 1 has none."""
    constants = idata["constant_data"]
    return json.loads(constants[SEAL_DIMENSION].item()) if SEAL in constants else {}
