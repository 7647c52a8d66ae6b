"""Draws of the response at new rows."""

from typing import Any

import numpy as np
import xarray as xr
from narwhals.dependencies import is_pandas_dataframe
from scipy.special import expit

from pymc_epgig.data import Schema
from pymc_epgig.data.memory import require_memory
from pymc_epgig.posterior.draws import SAMPLE_DIMS, Draws


def predict(idata: xr.DataTree, X_new: Any, *, random_seed: Any = None) -> xr.DataTree:
    """Draw the mean response, and the response itself, at new rows.

    Parameters
    ----------
    idata : xarray.DataTree
        A posterior of a model made by :func:`build_model`, from any sampler or from a file, or
        a submodel from :func:`select`. It need not hold the training data.
    X_new : array-like, sparse matrix or data frame
        Rows in the units of the fit. A data frame's columns are matched by name, and those that
        the model does not use are ignored. A value far outside the training range draws a warning.
    random_seed : int or numpy.random.Generator, optional
        For the noise in ``y``.

    Returns
    -------
    xarray.DataTree
        Its group ``predictions`` holds ``mean`` and ``y`` over (chain, draw, observation), with
        the rows labelled by a pandas index. For a logistic model ``y`` holds the labels of the
        fit, and ``mean`` is the probability of the one in its attribute ``class``.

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
    draws, rng = Draws.read(idata), np.random.default_rng(random_seed)
    X = draws.record.schema.encode_features(X_new, draws.features)
    labels = _class_labels(draws.record.schema)
    require_memory(
        (17 + labels.itemsize * (draws.sigma is None)) * draws.intercept.size * X.shape[0],
        f"Predicting {X.shape[0]:,} rows with {draws.intercept.size:,} draws",
        "Predict fewer rows at a time, or thin the draws: idata.isel(draw=slice(0, None, 10)).",
    )
    mean = draws.predictor(X)
    if draws.sigma is None:
        expit(mean, out=mean)
        y = labels[(rng.random(mean.shape) < mean).view(np.uint8)]
    else:
        y = rng.standard_normal(mean.shape)
        y *= draws.sigma[..., None]
        y += mean
    indexed = is_pandas_dataframe(X_new) and X_new.index.nlevels == 1
    coords = {dim: idata["posterior"][dim].to_numpy() for dim in SAMPLE_DIMS}
    rows = X_new.index.to_numpy() if indexed else np.arange(X.shape[0])
    # netCDF has no type for periods, intervals or mixed labels.
    coords["observation"] = rows.astype(str) if rows.dtype == object else rows
    predictions = xr.Dataset({"mean": (tuple(coords), mean), "y": (tuple(coords), y)}, coords)
    if draws.sigma is None:
        predictions["mean"].attrs["class"] = str(labels[1])
    return xr.DataTree.from_dict({"predictions": predictions})


def _class_labels(schema: Schema) -> np.ndarray:
    """Return the classes in an array, which does not turn a number into text."""
    classes = schema.classes or ()
    mixed = len({isinstance(label, str) for label in classes}) > 1
    return np.array(classes, dtype=object if mixed else None)
