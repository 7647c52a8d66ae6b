"""What a pickled object or a saved result says, as plain data.

``write.py`` runs this under a release, and the tests run it under today's code. So it uses public
names only, and must keep working under every release.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import pymc_epgig as eg

REFERENCE = Path(__file__).parents[1] / "reference"
SAMPLES = ["chain", "draw"]
NUMBERS, ITEMS = ["age", "dose", "u", "v"], ["site", "ordinal", "logistic"]
#: The columns of X, by the word after the family in a file's name.
COLUMNS = {
    "factor": [*NUMBERS, "site"],
    "offset": NUMBERS,
    "terms": [*NUMBERS, "gappy", "site", "subject"],
}
TIMES = [0.2, 0.7, 1.5]
#: The rest of a schema is the package's own affair.
SCHEMA = "columns", "classes", "feature_names", "group_names", "block_names"


def read_rows():
    """Return the training rows and the new ones. NumPy may change what a seed draws."""
    rows = pd.read_csv(REFERENCE / "rows.csv")
    return rows[:60], rows[60:]


def arguments(name, rows):
    """Return X, y and the keywords for the rows, for a name such as ``poisson-offset-fit``."""
    family, layout = name.split("-")[:2]
    X = rows[NUMBERS].to_numpy() if layout == "array" else rows[COLUMNS[layout]]
    y = rows[["time", "event"]].to_numpy() if family == "cox" else rows[family].to_numpy()
    return X, y, {"offset": rows["offset"].to_numpy()} if layout == "offset" else {}


def flatten(value, label=""):
    """Yield the label and the value of each public part of an object, as JSON can hold it."""
    if isinstance(value, xr.DataTree):
        parts = {"posterior": value["posterior"].to_dataset()}
    elif isinstance(value, dict | xr.Dataset):
        parts = dict(value)
    elif isinstance(value, pd.DataFrame):
        parts = {"index": value.index, **value}
    elif type(value).__module__.startswith(("pymc_epgig", "arviz")):
        parts = attributes(value)
    elif isinstance(value, list | tuple) and not all(map(np.isscalar, value)):
        parts = dict(enumerate(value))
    else:
        yield label, np.asarray(value.toarray() if hasattr(value, "toarray") else value).tolist()
        return
    for key, part in parts.items():
        yield from flatten(part, f"{label}.{key}" if label else str(key))


def attributes(value):
    """Return the public attributes that an object has, with its properties and no methods."""
    if hasattr(value, "group_names"):
        return {name: getattr(value, name) for name in SCHEMA if hasattr(value, name)}
    found = {}
    for name in dir(type(value)) + list(getattr(value, "__dict__", ())):
        # Some properties apply only to some fits.
        with suppress(AttributeError, ValueError):
            if not name.startswith("_") and not callable(part := getattr(value, name)):
                found[name] = part
    return found


def estimator_outputs(name, fit, new):
    X, y, given = arguments(name, new)
    if "subject" in getattr(X, "columns", ()):
        X = X.assign(subject=["stranger", *X["subject"][1:]])
    found = {"score()": fit.score(X, y, **given)}
    for method in "predict", "predict_proba", "decision_function":
        if hasattr(fit, method):
            found[f"{method}()"] = getattr(fit, method)(X, **given)
    if given:
        found["predict() with no offset"] = fit.predict(X)
    if hasattr(fit, "predict_survival"):
        found["predict_survival()"] = np.asarray(fit.predict_survival(X, TIMES, **given))
    return found


def selection_outputs(name, selection, new):
    found = {f"resize({size})": selection.resize(size).submodel for size in (0, 1)}
    X, _, given = arguments(name, new)
    # A pickle holds no levels, and the effect of a new one is a random draw.
    if "terms" not in name:
        found["predict()"] = selection.predict(X, **given)["predictions"]["mean"].mean(SAMPLES)
    return found


def potts_outputs(model, new):
    chances = model.conditional_proba(new[ITEMS], "site")
    return {"score()": model.score(new[ITEMS]), "conditional_proba()": np.asarray(chances)}


def pickle_outputs(name, value):
    """Return the attributes of a pickled object, and what its methods make of the new rows."""
    new, kind = read_rows()[1], name.split("-")[-1]
    if kind == "fit":
        calls = estimator_outputs(name, value, new)
    elif kind == "select":
        calls = selection_outputs(name, value, new)
    elif kind == "graph":
        calls = potts_outputs(value, new)
    elif kind == "bregman":
        calls = potts_outputs(value.best, new)
    elif kind == "pca":
        scores = value.transform(new[NUMBERS])
        calls = {"transform()": scores, "inverse_transform()": value.inverse_transform(scores)}
    elif kind == "priors":
        calls = {"penalty()": {key: prior.penalty([0.3, -2.0]) for key, prior in value.items()}}
    else:
        calls = {}
    return dict(flatten(value)) | dict(flatten(calls))


def coefficients(idata):
    """Return the summary with each level's own coefficient, as releases 0.1 and 0.2 listed it."""
    table, coef = eg.summary(idata).sort_index(), idata["posterior"]["coef"]
    if "reference" in table:
        levels = table.index[table["reference"] != ""]
        table.loc[levels, "mean"] = coef.mean(SAMPLES).to_series()
        table.loc[levels, "sd"] = coef.std(SAMPLES, ddof=1).to_series()
    return table.filter(["mean", "sd", "group"])


def result_outputs(name, idata):
    """Return what follows from the draws of a saved result without drawing any more."""
    X, _, given = arguments(name, read_rows()[1])
    predictions = eg.predict(idata, X, **given)["predictions"]
    found = {
        "linear": predictions["linear"].mean(SAMPLES),
        "summary": coefficients(idata),
    }
    if "cox" not in name:
        found["mean"] = predictions["mean"].mean(SAMPLES)
    elif "baseline_hazard" in idata["posterior"]:
        found["survival"] = eg.predict(idata, X, times=TIMES)["predictions"]["survival"].mean(
            SAMPLES
        )
    if "terms" in name:
        found["shapes"] = eg.shapes(idata)["shape"]
    if "terms" in name and "submodel" not in name:
        found["blocks"] = eg.summary(idata, by="block")[["share", "scale"]]
    return dict(flatten(found))
