"""Draws of the response at new rows."""

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from narwhals.dependencies import is_pandas_dataframe

from pymc_epgig._checks import make_rng
from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.data import Schema
from pymc_epgig.data.input.labels import as_vector
from pymc_epgig.data.input.reading import read_table, require_aligned
from pymc_epgig.data.input.response import read_numbers, read_offset
from pymc_epgig.families import Response
from pymc_epgig.model.spec import THIN, ModelSpec
from pymc_epgig.posterior.draws import SAMPLE_DIMS, Draws, Rows
from pymc_epgig.posterior.gaps import add_doubt
from pymc_epgig.posterior.levels import predict_levels, read_levels, warn_of_absent_levels
from pymc_epgig.posterior.survival import bounded, read_baseline


def predict(
    idata: xr.DataTree,
    X_new: Any,
    *,
    offset: Any = None,
    trials: Any = None,
    times: Any = None,
    random_seed: Any = None,
) -> xr.DataTree:
    """Draw the mean response, and the response itself, at new rows.

    Parameters
    ----------
    idata : xarray.DataTree
        A posterior of a model made by :func:`build_model`, from any sampler or from a file, or
        a submodel from :func:`select`. It need not hold the training data.
    X_new : array-like, sparse matrix or data frame
        Rows in the units of the fit. A data frame's columns are matched by name, and those that
        the model does not use are ignored. A value far outside the training range draws a warning.
        It needs any grouping columns. A known level gets its own random effects, and a new one
        a draw from the population, which all its rows share. With ``missing="fill"``, a missing
        number is drawn given the rest of its row, which widens that row's intervals.
    offset : float or array-like of shape (n,), optional
        A known part of each row's linear predictor. It is required if the model had one.
        That of a multinomial model has a column for each class: in a data frame by name, and else
        in the order of the coordinate ``class``.
    trials : int or array-like of shape (n,), optional
        The number of trials in each row of a logistic model. It is required if the model had them.
    times : array-like, optional
        Where a Cox model's survival curves are wanted. By default, up to 50 round steps over the
        follow-up. After it nothing is known, so survival is NaN, with a warning. With strata,
        each row needs its own, unless ``times=[]`` asks for hazard ratios alone.
    random_seed : int, SeedSequence, Generator or RandomState, optional
        For the noise in ``y`` or in a baseline hazard, for new levels, and for missing numbers.

    Returns
    -------
    xarray.DataTree
        Its group ``predictions`` holds ``linear`` (the linear predictor, with the offset), ``mean``
        and ``y`` over (chain, draw, observation), with the rows labelled by a pandas index. For a
        logistic model ``mean`` is the probability of the label in its attribute ``class``, and
        ``y`` holds the labels of the fit or, with ``trials``, the number of successes. Labels of
        types that netCDF lacks are floats or integers if they were decimals, and else text.

        A multinomial or ordinal ``mean`` holds probabilities over a further dimension, ``class``,
        which a multinomial ``linear`` has too. A Cox ``mean`` is the hazard ratio to the mean
        training row, limited to exp(±300), and ``survival``, over ``time``, takes the place of
        ``y``.

        With random effects, the coordinate ``new_level`` marks the rows that have a new one.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from pymc_epgig import build_model, sample
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> idata = sample(build_model(X[:400], y[:400]), draws=200, random_seed=1)
    >>> predictions = predict(idata, X[400:]).predictions
    >>> predictions["y"].quantile([0.05, 0.95], ["chain", "draw"]).shape
    (2, 42)
    """
    draws, rng = Draws.read(idata), make_rng(random_seed, "random_seed")
    levels, level_values = read_levels(draws, X_new)
    inputs = draws.spec.schema.read_inputs(X_new, draws.features)
    family, X = draws.family, draws.spec.schema.design_of(inputs, draws.features)
    warn_of_absent_levels(draws, X_new)
    index = X_new.index if is_pandas_dataframe(X_new) else None
    response = read_new_rows(draws.spec, X.shape[0], index, offset=offset, trials=trials)
    labels, n = _class_labels(draws.spec.schema), X.shape[0]
    coords = {dim: idata["posterior"][dim].to_numpy() for dim in SAMPLE_DIMS}
    rows = index.to_numpy() if index is not None and index.nlevels == 1 else np.arange(n)
    # netCDF has no type for periods, intervals or mixed labels.
    coords["observation"] = rows.astype(str) if rows.dtype == object else rows
    dims, size = tuple(coords), 24 * len(draws.spec.labels.get("class", [0])) + labels.itemsize
    if len(levels):
        coords["new_level"] = "observation", (levels >= len(draws.levels)).any(axis=0)
        size += 16 * len(levels) * math.prod(family.axes)
    if family.censored:
        hazards = read_baseline(idata, draws, times, n, rng, X_new)
        coords["time"] = hazards.times
        size += 8 * len(coords["time"])
    elif times is not None:
        raise ValueError(f"A {family.name} model has no survival curves. Leave times out.")
    require_memory(
        size * draws.size * n,
        f"Predicting {n:,} rows with {draws.size:,} draws",
        f"Predict fewer rows at a time. {THIN}",
    )
    draws, levels = predict_levels(draws, levels, rng)
    linear = draws.at(Rows(X, response._replace(levels=levels, level_values=level_values)))
    add_doubt(linear, draws, inputs, rng)
    linear += response.offsets
    if offset is not None:
        family.check_offset(response.offsets, linear, "row {}".format)
    # The mean may be the predictor itself, and a change to one variable must not reach another.
    mean = family.mean(draws.parameters, bounded(family, linear))
    values = {"linear": linear, "mean": mean.copy() if mean is linear else mean}
    predictions = label_predictions(draws.spec, values, dims, coords)
    if family.censored:
        predictions["survival"] = (*dims, "time"), hazards.survival(linear)
    else:
        y = family.random(rng, draws.parameters, linear, response.trials)
        predictions["y"] = dims, labels[y] if family.labelled and trials is None else y
    return xr.DataTree.from_dict({"predictions": predictions})


def label_predictions(
    spec: ModelSpec, values: dict[str, np.ndarray], dims: tuple, coords: Any
) -> xr.Dataset:
    """Name the axes of ``linear`` and ``mean``. One of classes moves from before the rows."""
    variables = {
        name: (dims, array) if array.ndim == len(dims) else ((*dims, "class"), array.mT)
        for name, array in values.items()
    }
    predictions = xr.Dataset(variables, coords)
    if "class" in predictions.dims:
        times = spec.schema.class_dtype is not None
        classes = _class_labels(spec.schema) if times else spec.labels["class"]
        return predictions.assign_coords({"class": classes})
    if spec.family.labelled:
        predictions["mean"].attrs["class"] = str((spec.schema.classes or ())[1])
    return predictions


def read_new_rows(spec: ModelSpec, n: int, index: pd.Index | None, **given: Any) -> Response:
    """Return the checked offset and trials of new rows, in a response whose y is 0."""
    for name, neutral in (("offset", 0), ("trials", 1)):
        if given[name] is None and name in spec.response_parts:
            raise ValueError(
                f"The model was built with {name}, so the new rows need theirs. Pass {name}= with "
                f"a value for each row, or one for all, such as {name}={neutral}."
            )
    if given["trials"] is not None and not spec.family.has_trials:
        raise ValueError(f"A {spec.family.name} model has no trials. Leave them out.")
    # Only the rows matter here, and a submodel's X_new may have no column at all.
    blank = np.zeros((n, 1))
    table = read_table(blank if index is None else pd.DataFrame(blank, index), "X_new")
    require_aligned(X_new=table, **given)
    classes = spec.schema.classes if spec.family.axes else None
    offset = read_offset(given["offset"], table, classes)
    response = Response.of(
        blank[:, 0], None, offset, read_numbers(given["trials"], "trials", table)
    )
    if given["trials"] is not None:
        spec.family.check(response, table.describe_row)
    return response


def _class_labels(schema: Schema) -> np.ndarray:
    """Return the classes in an array, in which numbers, dates and durations keep their values."""
    classes = schema.classes or ()
    if schema.class_dtype:
        return np.array([pd.Series([k]).astype(schema.class_dtype).to_numpy()[0] for k in classes])
    if all(isinstance(label, str) for label in classes):
        return np.array(classes)
    return as_vector(classes)
