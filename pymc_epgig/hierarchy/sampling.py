"""The Gibbs sampler's own driver, which returns what ``pm.sample`` would."""

import logging
import math
import warnings
from datetime import UTC, datetime
from importlib.metadata import version
from time import perf_counter
from typing import Any

import joblib
import numpy as np
import pymc as pm
import xarray as xr

from pymc_epgig._checks import check_count, make_rng
from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.data.dask.reduction import refuse_rows
from pymc_epgig.gibbs.driver import ESS_PER_CHAIN, RHAT, Run, run_chains
from pymc_epgig.gibbs.target import Target
from pymc_epgig.hierarchy.built import gibbs_target
from pymc_epgig.linalg.moments import read_only
from pymc_epgig.model.description import Description
from pymc_epgig.model.draws import (
    MOST_POINTWISE,
    count_needed,
    count_observations,
    observation_rows,
    pointwise_log_likelihood,
    row_predictor,
    split_row,
)

#: A noise scale of this share of y's spread has collapsed.
COLLAPSED = 1e-5
_log = logging.getLogger("pymc")


def sample(
    model: pm.Model | None = None,
    *,
    draws: int = 1000,
    tune: int = 200,
    chains: int = 4,
    cores: int | None = None,
    thin: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    log_likelihood: bool | None = None,
) -> xr.DataTree:
    """Draw from the posterior of a model made by :func:`build_model`, by Gibbs sampling.

    By default it runs on until every parameter has R-hat ≤ 1.01 and a bulk ESS of 100 a chain,
    and logs a warning if it has to stop before. Ctrl-C returns the draws so far.

    Parameters
    ----------
    model : pymc.Model, optional
        By default, the model in context. It may have gained deterministics, but nothing else.
    draws : int
        How many draws each chain keeps.
    tune : int
        How many warm-up transitions each chain makes.
    chains : int
    cores : int, optional
        How many chains run at once, through joblib. It does not affect the draws. By default,
        as many as there are processors.
    thin : int, optional
        Keep one transition in this many. By default it starts at 1, and a run that has not
        converged is extended and thinned, up to 64 (less once X has a million entries). A trial of
        under 4,000 draws in all stays at 1.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool
    log_likelihood : bool, optional
        Whether to store the pointwise log likelihood, which ``az.loo`` needs. By default it is
        stored if it takes at most 160 MB, as it does for 5,000 observations. Where
        ``sample_weight`` counts rows, each copy of a row is an observation, under the row's label.

    Returns
    -------
    xarray.DataTree
        With the groups ``posterior``, ``log_likelihood``, ``observed_data`` and ``constant_data``.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from pymc_epgig import build_model
    >>> idata = sample(build_model(*load_diabetes(return_X_y=True)), random_seed=1)
    >>> idata.posterior["coef"].shape
    (4, 1000, 10)
    """
    model = pm.modelcontext(model)
    target = gibbs_target(model, alone=True)
    draws, chains = check_count("draws", draws), check_count("chains", chains)
    tune = check_count("tune", tune, least=0)
    cores = joblib.cpu_count() if cores is None else check_count("cores", cores)
    thin = None if thin is None else check_count("thin", thin)
    pointwise = chains * draws * count_observations(target.model.problem.weights)
    if target.model.problem.reduction:
        refuse_rows({"log_likelihood=True": bool(log_likelihood)})
    elif log_likelihood is None:
        log_likelihood = pointwise <= MOST_POINTWISE
    if log_likelihood:
        size = (
            8
            * pointwise
            * (2 + math.prod(target.model.family.axes) + 3 * target.model.family.censored)
        )
        require_memory(size, "The log likelihood", "Pass log_likelihood=False.")

    began = perf_counter()
    run = run_chains(
        target,
        make_rng(random_seed, "random_seed"),
        draws=draws,
        tune=tune,
        chains=chains,
        thin=thin,
        cores=cores,
        progressbar=progressbar,
    )
    _warn(run, target)
    _check_family(run, target)
    attrs = {
        "created_at": datetime.now(UTC).isoformat(),
        "inference_library": "pymc_epgig",
        "inference_library_version": version("pymc-epgig"),
        "sample_dims": ["chain", "draw"],
        "sampling_time": perf_counter() - began,
        "tuning_steps": tune,
        "thin": run.thin,
    }
    return _to_tree(model, target, run.draws, attrs, bool(log_likelihood))


def _warn(run: Run, target: Target) -> None:
    names = np.empty(target.row_length, dtype=object)
    for name, part in split_row(names, run.model.shapes).items():
        part[...] = name
    features = [f"coef[{name}]" for name in target.model.problem.schema.feature_names]
    split_row(names, run.model.shapes)["coef"].T[:] = features
    if _has_collapsed(run, target):
        _log.warning(
            "sigma has sunk to almost 0, since the model can fit exactly the rows that hold most "
            "of the weight. A longer run will not help. Look for a column that gives y away, for "
            "repeated rows, or for a very uneven sample_weight."
        )
        return
    if run.draws.shape[1] < 100:
        _log.warning(
            "The number of samples is too small to check convergence reliably. "
            "Pass draws=100 or more."
        )
        return
    advice = f"Run longer, with thin={4 * run.thin} for example."
    if not run.agrees:
        worst = np.nanargmax(run.rhat)
        _log.warning(
            f"The rhat statistic is larger than {RHAT} for some parameters: {run.rhat[worst]:.3f} "
            f"for {names[worst]}. {advice}"
        )
    if run.drifts:
        _log.warning(f"A chain had not settled when its draws began. Raise tune. {advice}")
    if not run.suffices:
        worst = np.nanargmin(run.ess)
        _log.warning(
            f"The effective sample size per chain is smaller than {ESS_PER_CHAIN} for some "
            f"parameters: {run.ess[worst] / len(run.draws):.0f} for {names[worst]}. {advice}"
        )


def _has_collapsed(run: Run, target: Target) -> bool:
    """Tell whether the noise scale of any chain is all but 0."""
    problem = target.model.problem
    if not problem.family.scaled:
        return False
    sigma = problem.family.listed(split_row(run.draws, target.model.shapes))[0]
    return bool(np.median(sigma, axis=1).min() < COLLAPSED * problem.y_scale)


def _expand(draws: np.ndarray, model: Description) -> tuple[tuple, np.ndarray]:
    """Return the family's parameters, and the predictor of the training rows, for some draws."""
    problem, values = model.problem, split_row(draws, model.shapes)
    coef, intercept = np.moveaxis(values["coef"], 2, -1), values["intercept"] - problem.y_center
    effects = np.moveaxis(values["random_effect"], 2, -1) if problem.schema.random else None
    predictor = row_predictor(problem.raw, problem.response, coef, intercept, effects)
    return problem.family.listed(values), predictor


def _check_family(run: Run, target: Target) -> None:
    problem, some = target.model.problem, run.draws[:, :: 1 + run.draws.shape[1] // 5]
    coef = split_row(some, target.model.shapes)["coef"][:, :, problem.kept[problem.penalized]]
    n_unshrunk = int(np.sum(~problem.penalized)) + len(problem.level_labels)
    n_free = count_needed(coef, n_unshrunk, problem.n_counted)
    if caution := problem.family.caution(problem.response, _expand(some, target.model)[1], n_free):
        warnings.warn(caution, stacklevel=3)


def _to_tree(
    model: pm.Model, target: Target, draws: np.ndarray, attrs: dict[str, Any], pointwise: bool
) -> xr.DataTree:
    """Lay out the draws and the data as PyMC does."""
    sample_dims, problem = ("chain", "draw"), target.model.problem

    def dataset(arrays: dict[str, np.ndarray], leading: tuple[str, ...] = ()) -> xr.Dataset:
        variables = {}
        for name, array in arrays.items():
            dims = model.named_vars_to_dims.get(name, [None] * (array.ndim - len(leading)))
            named = (dim or f"{name}_dim_{axis}" for axis, dim in enumerate(dims))
            variables[name] = (*leading, *named), array
        data = xr.Dataset(variables, attrs=attrs)
        labels = {dim: model.coords.get(dim) or range(size) for dim, size in data.sizes.items()}
        return data.assign_coords({dim: list(values) for dim, values in labels.items()})

    drawn = {variable.name for variable in model.free_RVs} | set(target.model.derived)
    drawn |= set() if problem.family.ordered else {"intercept"}
    values = {
        name: part if name in ("coef", "random_effect") else part.copy()
        for name, part in split_row(draws, target.model.shapes).items()
        if name in drawn
    }
    if target.model.blocks and "sparsity" in values:
        values["sparsity"] = values["sparsity"][..., [p.adaptive for p in target.model.parts]]
    posterior = dataset(values, sample_dims)
    if added := [v.name for v in model.deterministics if v.name not in drawn]:
        # PyMC would otherwise simulate y for a deterministic that reads it.
        observed = {"givens": {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}}
        extra = pm.compute_deterministics(
            posterior, var_names=added, model=model, progressbar=False, compile_kwargs=observed
        )
        posterior = posterior.assign(extra)
    groups = {"posterior": posterior}
    if not problem.reduction:
        groups["observed_data"] = dataset({"y": model.rvs_to_values[model["y"]].data.copy()})
    # Results share the model's data, which pm.set_data replaces and does not overwrite.
    constants = {data.name: read_only(data.get_value(borrow=True)) for data in model.data_vars}
    groups["constant_data"] = dataset(constants)
    if pointwise:
        density = pointwise_log_likelihood(
            problem.family, problem.response, *_expand(draws, target.model)
        )
        scores = dataset({"y": density}, sample_dims)
        if len(problem.response.subjects):
            scores = scores.assign_coords(observation=np.arange(density.shape[-1]))
            groups["log_likelihood"] = scores.rename(observation="subject")
        else:
            labels = groups["observed_data"]["observation"][observation_rows(problem.weights)]
            groups["log_likelihood"] = scores.assign_coords(observation=labels.to_numpy())
    return xr.DataTree.from_dict(groups)
