"""Folds, refits and chains give the same result on a Dask cluster as in this process."""

import dask.array as da
import joblib
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster, get_task_stream
from numpy.testing import assert_allclose, assert_array_equal

import pymc_epgig as eg

rng = np.random.default_rng(0)
TALL, WIDE = rng.standard_normal((60, 6)), rng.standard_normal((60, 80))
NOISE = rng.standard_normal(60)
OPTIONS = {"random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module")
def client():
    address = {"host": "127.0.0.1", "dashboard_address": None}
    # Even with no dashboard the scheduler serves HTTP, on a fixed port unless told otherwise.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=scheduler, **address) as c,
        Client(c) as client,
    ):
        yield client


@pytest.fixture
def here_and_there(client):
    def run(job, task):
        """Return the job's result without Dask and with it, if workers ran tasks of that name."""
        here = job()
        with get_task_stream(client) as stream, joblib.parallel_config(backend="dask"):
            there = job()
        assert any(task in str(record["key"]) for record in stream.data)
        return here, there

    return run


@pytest.fixture(scope="module")
def model():
    return eg.build_model(TALL, 2 * TALL[:, 0] + NOISE)


@pytest.mark.parametrize("X", [TALL, WIDE], ids=["tall", "wide"])
@pytest.mark.parametrize("estimator", [eg.EPGIGRegressor, eg.EPGIGClassifier])
def test_cross_validation(here_and_there, estimator, X):
    y = 2 * X[:, 0] + NOISE
    y = y > 0 if estimator is eg.EPGIGClassifier else y
    here, there = here_and_there(lambda: estimator(n_jobs=-1).fit(X, y), "_score")
    assert_array_equal(there.surface_.scores, here.surface_.scores)
    assert_array_equal(there.coef_, here.coef_)


def test_a_dask_table_is_reduced_by_the_workers(client):
    X, y = da.from_array(TALL, (7, 6)), 2 * TALL[:, 0] + NOISE
    with get_task_stream(client) as stream:
        fit = eg.EPGIGRegressor(strength="ebic").fit(X, y)
    assert sum("read_partition" in str(record["key"]) for record in stream.data) == X.npartitions
    expected = eg.EPGIGRegressor(strength="ebic").fit(TALL, y).predict(TALL)
    assert_allclose(fit.predict(X).compute(), expected)


def test_potts_cross_validation(here_and_there):
    X = WIDE[:, :4].cumsum(axis=1) > 0
    here, there = here_and_there(lambda: eg.potts_path(X, cv=3, n_jobs=-1), "batch")
    assert_array_equal(there.cv_scores, here.cv_scores)


def test_chains(here_and_there, model):
    here, there = here_and_there(
        lambda: eg.sample(model, draws=100, tune=50, cores=4, **OPTIONS), "_advance"
    )
    xr.testing.assert_equal(there.posterior, here.posterior)


def test_refits(here_and_there, model):
    idata = eg.sample(model, draws=100, tune=50, **OPTIONS)
    here, there = here_and_there(lambda: eg.kfold(idata, cv=3, draws=100, **OPTIONS), "_refit")
    assert_array_equal(there.elpd_i, here.elpd_i)
    here, there = here_and_there(lambda: eg.select(idata, cv=3, draws=100, **OPTIONS), "_refit")
    assert there.curve.equals(here.curve)
