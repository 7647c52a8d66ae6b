from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import expit

import pymc_epgig as eg


class Fit(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    idata: xr.DataTree


def _fit(X, y, draws=150, **options):
    model = eg.build_model(X, y, **options)
    return Fit(X, y, eg.sample(model, draws=draws, tune=100, chains=2, cores=1, random_seed=0))


@pytest.fixture(scope="session")
def fit():
    return _fit


@pytest.fixture(scope="session")
def frame():
    """Columns of many scales, a factor and a constant, and a signal from three of them."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((120, 5)), columns=["$x^2", "a/b", "age", "u", "v"])
    site = rng.choice(["n", "s", "w"], 120)
    signal = 2 * X["$x^2"] - X["a/b"] + 3 * (site == "s")
    X["a/b"] *= 1000
    X["age"] += 1e4
    return X.assign(site=site, constant=7.0).set_axis(range(100, 220)), signal.to_numpy()


@pytest.fixture(scope="session")
def gaussian(frame):
    X, signal = frame
    y = 50 + signal + np.random.default_rng(3).standard_normal(120)
    return _fit(X, y, groups={"u": "junk", "v": "junk"}, unpenalized=["age"])


@pytest.fixture(scope="session")
def logistic(frame):
    X, signal = frame
    sick = np.random.default_rng(2).random(120) < expit(1.5 * (signal - 1))
    return _fit(X, np.where(sick, "sick", "healthy"), family="logistic")


@pytest.fixture(scope="session")
def rows():
    """What else is known of each row of the frame."""
    rng = np.random.default_rng(4)
    return {
        "sample_weight": rng.integers(4, size=120),
        "offset": rng.normal(5, 2, 120),
        "trials": rng.integers(1, 9, 120),
    }


@pytest.fixture(scope="session")
def robust(frame, rows):
    X, signal = frame
    y = signal + rows["offset"] + np.random.default_rng(5).standard_t(3, 120)
    y[:3] += 200
    return _fit(X, y, family="student_t", **{k: rows[k] for k in ("sample_weight", "offset")})


@pytest.fixture(scope="session")
def binomial(frame, rows):
    X, signal = frame
    y = np.random.default_rng(6).binomial(rows["trials"], expit(signal + rows["offset"] - 6))
    return _fit(X, y, family="logistic", **rows)


@pytest.fixture(scope="session", params=["gaussian", "logistic"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def by_hand():
    """The linear predictor of a result at the rows of a frame, from the features' names alone."""

    def predictor(idata, X):
        total = idata.posterior["intercept"].to_numpy()[..., None]
        for name in idata.posterior["feature"].to_numpy():
            column = X["site"] == name[5] if name.startswith("site[") else X[name]
            coef = idata.posterior["coef"].sel(feature=name).to_numpy()
            total = total + coef[..., None] * column.to_numpy()
        return total

    return predictor
