"""A result without its training data, for sharing or for storage."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import xarray as xr

from pymc_epgig._migrations import FORMAT
from pymc_epgig.model.spec import DIMENSION, VARIABLE, ModelSpec
from pymc_epgig.posterior.draws import SAMPLE_DIMS, Draws, Rows
from pymc_epgig.posterior.layout import in_order, require_whole_data
from pymc_epgig.posterior.sets.inclusion import cached_inclusion
from pymc_epgig.posterior.shares import PART, SHARE, variance_shares
from pymc_epgig.posterior.source import Source
from pymc_epgig.posterior.survival import KNOT, pooled_baseline, stratum_labels

_GROUPS = ("posterior", "sample_stats", "prior", "constant_data")
# Listing what stays, rather than what goes, also catches what a user has added about the rows.
_DIMENSIONS = {
    *SAMPLE_DIMS,
    "feature",
    "group",
    "block",
    "adaptive_block",
    "grouping",
    "pair",
    PART,
    DIMENSION,
}


def without_data(idata: xr.DataTree, *, keep_levels: bool = False) -> xr.DataTree:
    """Return a result with nothing in it about single rows.

    X, y, weights, offsets, trials, the pointwise log likelihood, predictions and any other variable
    over the rows are left out. The draws remain, with the names, category levels, standard
    deviations, coarse bounds and any fills and knots. That is enough for :func:`predict` and
    :func:`summary`, but not for cross-validation. So that :func:`summary` needs no rows, the result
    stores ``p_nonzero`` and, if the model has blocks or groupings, the draws of ``variance_share``.
    :doc:`/docs/reference/saving` says what the result can still reveal.

    A Cox posterior gains ``baseline_hazard``, the cumulative hazard at a few dozen times. Each
    is the mean of five rows' times, and each step between them pools at least five events. A
    stratum keeps its label and its baseline only if five of its subjects had events.

    Parameters
    ----------
    idata : xarray.DataTree
        A posterior of a model made by :func:`build_model`. It is not changed.
    keep_levels : bool
        Whether to keep ``random_effect``: the label and the effects of each level, which may be
        a person. Without them :func:`predict` treats every level as a new one, with a warning.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from pymc_epgig import build_model, sample
    >>> idata = sample(build_model(*load_diabetes(return_X_y=True)), draws=200, random_seed=1)
    >>> list(without_data(idata).children)
    ['posterior', 'constant_data']
    """
    idata = in_order(idata)
    spec = ModelSpec.read(idata)
    require_whole_data(idata, spec)
    groups = {name: idata[name].to_dataset() for name in _GROUPS if name in idata.children}
    constants = groups["constant_data"].assign_coords(cached_inclusion(idata))
    groups["constant_data"] = _restamped(constants, spec)
    kept = _DIMENSIONS | set(spec.labels) | ({"level"} if keep_levels else set())
    if (spec.blocks or spec.schema.random) and (source := _with_rows(idata)):
        groups["posterior"][SHARE] = variance_shares(source.draws, source.require_rows())
    if spec.family.censored and "posterior" in groups:
        kept.add(KNOT)
        if "observed_data" in idata.children:
            baseline = pooled_baseline(Draws.read(idata), Rows.read(idata), stratum_labels(idata))
            posterior = groups["posterior"].drop_dims(KNOT, errors="ignore")
            groups["posterior"] = posterior.assign(baseline)
    # A lazy variable would still point to the file, which has the rows.
    return xr.DataTree.from_dict(
        {name: data.drop_dims(set(data.dims) - kept).compute() for name, data in groups.items()}
    )


def _restamped(constants: xr.Dataset, spec: ModelSpec) -> xr.Dataset:
    """Leave out what the terms learned of constant columns, which is some row's own value."""
    schema, numeric = spec.schema, spec.schema.numeric
    # A column that labels rows has no feature, and counts as constant too.
    constant = np.ones(schema.n_columns, dtype=bool)
    constant[numeric.inputs] = np.take(spec.feature_sd, schema.features_of(numeric)) == 0
    terms = tuple(term.without_constants(constant) for term in schema.terms)
    text = replace(spec, schema=replace(schema, terms=terms)).to_json()
    version = constants[VARIABLE].copy(data=[FORMAT])
    return constants.assign({VARIABLE: version}).assign_coords({DIMENSION: [text]})


def _with_rows(idata: xr.DataTree) -> Source | None:
    """Return the draws and their rows, unless the result lacks either."""
    with suppress(ValueError):
        source = Source.read(idata)
        if source.rows and (source.draws.spreads is None or source.draws.effects is not None):
            return source
    return None
