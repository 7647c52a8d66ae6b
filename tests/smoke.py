"""Use each part of the package once. ``make lowest`` runs this on the oldest dependencies."""

import pickle
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from numpy.testing import assert_allclose

import pymc_epgig as eg

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(200, 4)), columns=list("abcd"))
X["site"] = pd.Categorical(rng.choice(["east", "north", "west"], 200))
truth = 2 * X["a"]
y = truth + rng.normal(size=200)

fit = eg.EPGIGRegressor().fit(X, y)
assert pickle.loads(pickle.dumps(fit)).score(X, truth) > 0.95
assert eg.EPGIGClassifier().fit(X, y > 0).score(X, y > 0) > 0.8

idata = eg.sample(eg.build_model(X, y), draws=400, random_seed=1)
assert eg.summary(idata, em=fit).index[0] == "a"
score = eg.kfold(idata, cv=3, draws=400, random_seed=1)
assert_allclose(score.elpd, az.loo(idata).elpd, atol=10)
assert eg.select(idata, cv=3, random_seed=1).selected == ["a"]
eg.plots.plot_forest(idata, em=fit).figure.savefig(BytesIO())

with TemporaryDirectory() as folder:
    idata.to_netcdf(Path(folder, "fit.nc"))
    with az.from_netcdf(Path(folder, "fit.nc")) as saved:
        predictions = eg.predict(saved, X, random_seed=1).predictions
assert np.mean((predictions["mean"].mean(["chain", "draw"]).values - truth) ** 2) < 0.2

with pm.Model():
    eg.GIG("eta", gamma=-0.5, beta=3, alpha=3)
    prior = pm.sample(500, tune=300, chains=1, random_seed=1, progressbar=False)
assert_allclose(prior.posterior["eta"].mean(), 1, atol=0.2)

signs = pd.DataFrame({"a": X["a"] > 0, "b": X["b"] > 0, "y": y > 0})
assert len(eg.PottsGraph().fit(signs).edges_) == 1

blocks = np.repeat(rng.normal(size=(100, 2)) * [9, 0], 3, axis=1) + rng.normal(size=(100, 6))
loadings = eg.FeatureGroupingSparsePCA(1).fit(blocks).components_
assert np.flatnonzero(loadings).tolist() == [0, 1, 2]

print("The smoke test passed.")
