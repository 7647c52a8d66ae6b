"""Draws of the response at new rows."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from narwhals.dependencies import is_pandas_dataframe

from pymc_epgig._checks import make_rng
from pymc_epgig.data import Schema
from pymc_epgig.data.memory import require_memory
from pymc_epgig.data.response import read_numbers
from pymc_epgig.data.tables import read_table
from pymc_epgig.families import Response
from pymc_epgig.model.record import Record
from pymc_epgig.posterior.draws import SAMPLE_DIMS, Draws


def predict(
    idata: xr.DataTree,
    X_new: Any,
    *,
    offset: Any = None,
    trials: Any = None,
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
    offset : float or array-like of shape (n,), optional
        A known part of each row's linear predictor. It is required if the model had one.
    trials : int or array-like of shape (n,), optional
        The number of trials in each row of a logistic model. It is required if the model had them.
    random_seed : int, SeedSequence, Generator or RandomState, optional
        For the noise in ``y``.

    Returns
    -------
    xarray.DataTree
        Its group ``predictions`` holds ``linear`` (the linear predictor, with the offset), ``mean``
        and ``y`` over (chain, draw, observation), with the rows labelled by a pandas index. For a
        logistic model ``mean`` is the probability of the label in its attribute ``class``, and
        ``y`` holds the labels of the fit or, with ``trials``, the number of successes.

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
    family, X = draws.family, draws.record.schema.encode_features(X_new, draws.features)
    index = X_new.index if is_pandas_dataframe(X_new) else None
    response = _read_rows(draws.record, X.shape[0], index, offset=offset, trials=trials)
    labels = _class_labels(draws.record.schema)
    require_memory(
        (24 + labels.itemsize) * draws.intercept.size * X.shape[0],
        f"Predicting {X.shape[0]:,} rows with {draws.intercept.size:,} draws",
        "Predict fewer rows at a time, or thin the draws: idata.isel(draw=slice(0, None, 10)).",
    )
    linear = draws.predictor(X)
    linear += response.offset
    y = family.random(rng, draws.parameters, linear, response.trials)
    if family.labelled and trials is None:
        y = labels[y]
    # The mean may be the predictor itself, and a change to one variable must not reach another.
    mean = family.mean(draws.parameters, linear)
    values = {"linear": linear, "mean": mean.copy() if mean is linear else mean, "y": y}
    coords = {dim: idata["posterior"][dim].to_numpy() for dim in SAMPLE_DIMS}
    rows = index.to_numpy() if index is not None and index.nlevels == 1 else np.arange(X.shape[0])
    # netCDF has no type for periods, intervals or mixed labels.
    coords["observation"] = rows.astype(str) if rows.dtype == object else rows
    predictions = xr.Dataset({k: (tuple(coords), v) for k, v in values.items()}, coords)
    if family.labelled:
        predictions["mean"].attrs["class"] = str(labels[1])
    return xr.DataTree.from_dict({"predictions": predictions})


def _read_rows(record: Record, n: int, index: pd.Index | None, **given: Any) -> Response:
    """Return the checked offset and trials of new rows, in a response whose y is 0."""
    for name, neutral in (("offset", 0), ("trials", 1)):
        if given[name] is None and name in record.given:
            raise ValueError(
                f"The model was built with {name}, so the new rows need theirs. Pass {name}= with "
                f"a value for each row, or one for all, such as {name}={neutral}."
            )
    if given["trials"] is not None and not record.family.has_trials:
        raise ValueError(f"A {record.family.name} model has no trials. Leave them out.")
    # Only the rows matter here, and a submodel's X_new may have no column at all.
    blank = np.zeros((n, 1))
    table = read_table(blank if index is None else pd.DataFrame(blank, index), "X_new")
    parts = {name: read_numbers(values, name, table) for name, values in given.items()}
    response = Response.of(blank[:, 0], **parts)
    if given["trials"] is not None:
        record.family.check(response, table.describe_row)
    return response


def _class_labels(schema: Schema) -> np.ndarray:
    """Return the classes in an array, which does not turn a number into text."""
    classes = schema.classes or ()
    mixed = len({isinstance(label, str) for label in classes}) > 1
    return np.array(classes, dtype=object if mixed else None)
