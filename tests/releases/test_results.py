"""The results that release 0.2 saved, with every term, still do all that a new result does."""

import numpy as np
import pytest
import xarray as xr

import pymc_epgig as eg
from tests.releases.outputs import REFERENCE, SAMPLES, TIMES, arguments, read_rows, result_outputs
from tests.releases.test_pickles import assert_as_released, files

REFITS = {"cv": 2, "draws": 40, "n_jobs": 1, "random_seed": 0, "progressbar": False}


def load(name):
    return xr.load_datatree(REFERENCE / "release_0.2" / f"{name}.nc")


@files("*.nc")
def test_it_predicts_and_summarises_the_same(path):
    idata = xr.load_datatree(path)
    assert idata["constant_data"]["epgig_format"].item() == 2
    assert_as_released(path, result_outputs(path.stem, idata))


@pytest.mark.parametrize("name", ["gaussian-terms", "multinomial-terms", "ordinal-factor"])
def test_its_rows_and_terms_give_the_likelihood_that_it_holds(name):
    idata = load(name)
    again = eg.with_predictive(idata.drop_nodes("log_likelihood"), random_seed=0)
    np.testing.assert_allclose(again["log_likelihood"]["y"], idata["log_likelihood"]["y"], 1e-6)


@pytest.mark.parametrize("name", ["gaussian-terms", "cox-terms"])
def test_dropping_its_rows_gives_what_the_release_gave(name):
    bare = eg.without_data(load(name), keep_levels=True)["posterior"]
    released = load(f"{name}-bare")["posterior"]
    assert set(released) <= set(bare)
    for variable in "coef", "random_effect", "variance_share":
        xr.testing.assert_allclose(bare[variable], released[variable])


def test_without_its_rows_it_shows_only_the_probabilities_that_mean_the_same_today():
    bare = load("gaussian-terms-bare")
    table, kept = eg.summary(bare), bare["constant_data"]["p_nonzero"].to_series()
    unknown = table["unpenalized"] | (table["group"] == "site")
    assert table["p_nonzero"].isna().equals(unknown)
    np.testing.assert_array_equal(table["p_nonzero"][~unknown], kept[table.index[~unknown]])
    assert eg.summary(bare, by="group")["p_nonzero"].notna()["site"]


def test_survival_from_the_rows_is_near_that_from_the_pooled_baseline():
    X = arguments("cox-terms", read_rows()[1])[0]
    exact, pooled = (
        eg.predict(load(name), X, times=TIMES, random_seed=0)["predictions"]["survival"]
        for name in ("cox-terms", "cox-terms-bare")
    )
    assert (abs(exact.mean(SAMPLES) - pooled.mean(SAMPLES)) < pooled.std(SAMPLES) + 0.01).all()


@pytest.mark.parametrize("name", ["gaussian-terms", "cox-terms"])
def test_it_is_refitted_with_its_terms(name):
    idata = load(name)
    selection = eg.select(idata, **REFITS)
    assert selection.together == "subject"
    assert set(selection.ranking) == {"dose", "dose[curve]", "junk", "gappy", "site"}
    assert eg.summary(idata, em=True)["em_estimate"].notna().all()
