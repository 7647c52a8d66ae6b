"""What ArviZ needs to check a fit against its own rows."""

import logging
import math
import warnings
from typing import Any

import numpy as np
import xarray as xr

from pymc_epgig._checks import make_rng
from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.model.baseline import replicate_times
from pymc_epgig.model.draws import (
    MOST_POINTWISE,
    count_needed,
    count_observations,
    observation_rows,
    pointwise_log_likelihood,
    repeats_rows,
)
from pymc_epgig.model.spec import THIN
from pymc_epgig.posterior.draws import SAMPLE_DIMS, Draws, Rows
from pymc_epgig.posterior.layout import in_order

_log = logging.getLogger("pymc")


def with_predictive(idata: xr.DataTree, *, random_seed: Any = None) -> xr.DataTree:
    """Return a result with what ``az.plot_ppc_*``, ``az.loo`` and ``az.loo_metrics`` need.

    That is a replicate of y from each draw, and the pointwise log likelihood. Neither PyMC nor the
    model is needed. It warns, as :func:`sample` does, if the family does not suit y.

    Parameters
    ----------
    idata : xarray.DataTree
        A posterior of a model made by :func:`build_model`, with its training data, from any
        sampler or from a file. It is not changed.
    random_seed : int, SeedSequence, Generator or RandomState, optional

    Returns
    -------
    xarray.DataTree
        With ``y`` in the groups ``posterior_predictive`` and ``log_likelihood``. Classes are coded
        from 0, as in ``observed_data``. The replicates of a Cox model are uncensored times, for
        ``az.plot_ppc_censored``. Its log likelihood replaces any that PyMC computed, and has a
        term for each subject if the model knows them. That of a table of counts replaces PyMC's
        too, and has a term for each copy of a row.

    Notes
    -----
    After ``pm.sample``, call this in place of ``pm.compute_log_likelihood``. That function also
    serves, except for a table of counts or a Cox model with subjects. But ``az.loo`` then raises
    "All tail values are the same" if a row's log likelihood is 0 in every draw, as it is for a
    weight of 0 or a class that is predicted with certainty. Where this function or :func:`sample`
    computes it, such values vary by less than 1e-290 instead, and the row's Pareto k is NaN.

    A Cox replicate that outlives the follow-up is placed just after its end.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from pymc_epgig import build_model, sample
    >>> idata = sample(build_model(*load_diabetes(return_X_y=True)), random_seed=1)
    >>> with_predictive(idata).posterior_predictive["y"].shape
    (4, 1000, 442)
    """
    idata = in_order(idata)
    draws, rng = Draws.read(idata), make_rng(random_seed, "random_seed")
    family, rows = draws.family, Rows.read(idata)
    response, observed = rows.response, idata["observed_data"]["y"]
    require_memory(
        8 * draws.size * observed.size * (4 + 3 * math.prod(family.axes) + 2 * family.censored),
        f"Replicating {observed.size:,} rows with {draws.size:,} draws",
        THIN,
    )
    result, predictor = idata.copy(), draws.at(rows)
    spec, some = draws.spec, np.s_[:, :: 1 + draws.shape[1] // 5]
    coef = draws.coef[some][..., ~np.isin(draws.features, spec.unpenalized)]
    n_unshrunk = len(spec.unpenalized) + sum(grouping.count for grouping in spec.schema.random)
    n_free = count_needed(coef, n_unshrunk, int(np.count_nonzero(response.weights)))
    if caution := family.caution(response, predictor[some], n_free):
        warnings.warn(caution, stacklevel=2)
    coords = {dim: idata["posterior"][dim] for dim in SAMPLE_DIMS} | dict(observed.coords)

    def add(group: str, values: Any, dims: Any = (*SAMPLE_DIMS, *observed.dims)) -> None:
        others = result[group].to_dataset() if group in result.children else xr.Dataset()
        own = {dim: labels for dim, labels in coords.items() if dim in dims}
        result[group] = others.assign(y=xr.DataArray(values, own, dims))

    stored = idata.children.get("log_likelihood", ())
    if len(response.subjects):
        density = pointwise_log_likelihood(family, response, (), predictor)
        own = {dim: coords[dim] for dim in SAMPLE_DIMS} | {"subject": np.arange(density.shape[-1])}
        result["log_likelihood"] = xr.DataArray(density, own, tuple(own)).to_dataset(name="y")
    elif repeats_rows(response.weights):
        _score_copies(result, draws, rows, predictor)
    elif family.censored or "y" not in stored:
        add(
            "log_likelihood",
            pointwise_log_likelihood(family, response, draws.parameters, predictor),
        )
    if family.censored:
        batches = (batch.at(rows)[0] for batch in draws.batches(observed.size))
        y = np.concatenate([replicate_times(family, response, batch, rng) for batch in batches])
        y = y.reshape(predictor.shape)
        # ArviZ looks for the events under the name of the times.
        add("constant_data", response.events, observed.dims)
    else:
        predictor += response.offsets
        y = family.random(rng, draws.parameters, predictor, response.trials)
    add("posterior_predictive", y)
    return result


def _score_copies(result: xr.DataTree, draws: Draws, rows: Rows, predictor: np.ndarray) -> None:
    """Give the result of a table of counts a log likelihood for each copy of each row."""
    if "log_likelihood" in result.children:
        labels = result["log_likelihood"].indexes.get("observation")
        if labels is not None and labels.has_duplicates:
            return
        # PyMC and release 0.2 store one term for all of a row's copies, which misleads az.loo.
        del result["log_likelihood"]
    weights = rows.response.weights
    if draws.size * count_observations(weights) > MOST_POINTWISE:
        _log.warning(
            "The result has no log_likelihood, because sample_weight counts too many observations "
            "to store one for each. Compare models with kfold, or thin the draws."
        )
        return
    density = pointwise_log_likelihood(draws.family, rows.response, draws.parameters, predictor)
    coords = {dim: result["posterior"][dim].to_numpy() for dim in SAMPLE_DIMS}
    coords["observation"] = result["observed_data"]["observation"].to_numpy()[
        observation_rows(weights)
    ]
    result["log_likelihood"] = xr.Dataset({"y": (tuple(coords), density)}, coords)
