"""How the explained variance divides among blocks, unpenalized columns and groupings."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_epgig.gibbs.convergence import diagnose
from pymc_epgig.model.random_effects import RandomDesign, mix_effects
from pymc_epgig.posterior.draws import SAMPLE_DIMS, Draws, Rows, read_variable
from pymc_epgig.posterior.importance import interval, moments
from pymc_epgig.posterior.layout import PROJECTED, require_labels
from pymc_epgig.posterior.source import Source

#: The draws of the shares that a result without its rows keeps, and their dimension.
SHARE, PART = "variance_share", "part"
#: The names of the parts that are in no block.
SHRUNK, UNPENALIZED = "shrunk", "unpenalized"


def feature_parts(draws: Draws) -> tuple[list[str], np.ndarray]:
    """Return the blocks and any part for the unpenalized features, and each feature's position."""
    schema, free = draws.spec.schema, np.isin(draws.features, draws.spec.unpenalized)
    codes = schema.feature_blocks[draws.features]
    if schema.block_names:
        names, free = list(schema.block_names), codes < 0
    else:
        names, codes = [] if free.all() else [SHRUNK], np.zeros_like(codes)
    codes = np.where(free, len(names), codes)
    return [*names, UNPENALIZED] if free.any() else names, codes


def _parts(draws: Draws) -> list[str]:
    """Return the names of the features' parts, and then of the groupings."""
    groupings = [f"random[{grouping.name}]" for grouping in draws.spec.schema.random]
    return feature_parts(draws)[0] + groupings


def variance_shares(draws: Draws, rows: Rows) -> xr.DataArray:
    """Return each part's covariance with the whole fit, over the variance of that fit.

    They sum to 1, since two correlated parts each get half of what they have in common.
    """
    (names, codes), (X, response) = feature_parts(draws), rows
    weights, results = response.counts / response.counts.sum(), []
    groupings = draws.spec.schema.random
    random = RandomDesign.of(groupings, response) if groupings else None
    for batch in draws.batches(sum(X.shape)):
        # Without the intercept, its rounding cannot swamp a tiny fit.
        fit = replace(batch, intercept=np.zeros_like(batch.intercept)).at(rows)
        fit = (weights * (fit - (fit @ weights)[..., None])).reshape(-1, X.shape[0])
        each = batch.coef.reshape(len(fit), len(codes)) * (fit @ X)
        parts = [each[:, codes == k].sum(axis=1) for k in range(len(names))]
        if random and batch.effects is not None:
            # An intercept's part is that at the mean of the slopes' columns.
            effects = mix_effects(random.from_user, batch.effects.reshape(len(fit), -1), groupings)
            entries = zip(random.codes, random.values, strict=True)
            parts += [np.vecdot(effects[:, levels], fit * values) for levels, values in entries]
        results.append(np.reshape(parts, (len(parts), batch.size, -1)).sum(axis=-1).T)
    products = np.concatenate(results).reshape(*draws.shape, -1)
    total = products.sum(axis=-1, keepdims=True)
    shares = products / np.where(total > 0, total, np.nan)
    return xr.DataArray(shares, {PART: _parts(draws)}, (*SAMPLE_DIMS, PART))


def block_table(
    idata: xr.DataTree, source: Source, ci_prob: float | None, ci_kind: str | None
) -> pd.DataFrame:
    """Return the table of ``summary(by="block")``."""
    draws, posterior = source.draws, idata["posterior"]
    if source.rows is None and SHARE in posterior.data_vars:
        parts, shares = _parts(draws), posterior[SHARE]
        if PART in shares.dims and set(shares[PART].to_numpy()) == set(parts):
            shares = shares.sel({PART: parts})
        require_labels(shares, PART, parts)
        shares = shares.transpose(*SAMPLE_DIMS, PART)
    elif PROJECTED in posterior.attrs:
        raise ValueError("idata is a submodel, which has no table by block. Pass the full result.")
    else:
        shares = variance_shares(draws, source.require_rows())
    values, (names, codes) = shares.to_numpy(), feature_parts(draws)
    groupings, spread = draws.spec.schema.random, moments(values)
    columns: dict[str, Any] = {"share": spread["mean"], "sd": spread["sd"]}
    columns |= interval(values, ci_prob, ci_kind)
    columns["n_features"] = np.bincount(codes, minlength=values.shape[-1])
    if groupings:
        columns["n_levels"] = [0] * len(names) + [grouping.count for grouping in groupings]
    scales = {SHRUNK: draws.spec.shrunk.global_scale} | _medians(posterior, "global_scale")
    for name, known in ("scale", scales), ("sparsity", _medians(posterior, "sparsity")):
        columns[name] = np.full(values.shape[-1], np.nan)
        columns[name][: len(names)] = [known.get(block) or np.nan for block in names]
    if draws.spreads is not None:
        columns["scale"][len(names) :] = np.median(draws.spreads, axis=(0, 1))
    columns["r_hat"], columns["ess_bulk"] = diagnose(values)
    return pd.DataFrame(columns, pd.Index(shares[PART].to_numpy().tolist(), name="block"))


def _medians(posterior: Any, name: str) -> dict[str, Any]:
    """Return those of a variable by block, if the posterior has it."""
    if name not in posterior.data_vars:
        return {}
    dims = [str(dim) for dim in posterior[name].dims if dim not in SAMPLE_DIMS]
    medians = np.ravel(np.median(read_variable(posterior, name, *dims), axis=(0, 1)))
    return dict(zip(posterior[dims[0]].to_numpy() if dims else [SHRUNK], medians, strict=True))
