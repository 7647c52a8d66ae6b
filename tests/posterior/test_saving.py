import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pymc_epgig as eg
from pymc_epgig.model.spec import ModelSpec
from tests.releases.outputs import REFERENCE, result_outputs
from tests.releases.test_pickles import assert_as_released

RELOAD = """
import pickle, sys
from pathlib import Path
import pandas as pd, xarray as xr, pymc_epgig as eg
X, results = pd.read_pickle("X.pickle"), {}
for path in Path().glob("*.nc"):
    idata = xr.load_datatree(path)
    results[path.stem] = eg.predict(idata, X, random_seed=0), eg.summary(idata)
assert "pymc" not in sys.modules
Path("results.pickle").write_bytes(pickle.dumps(results))
"""


def test_a_new_process_needs_only_the_file(gaussian, logistic, tmp_path):
    originals = {"gaussian": gaussian.idata, "logistic": logistic.idata}
    for name, idata in originals.items():
        idata.to_netcdf(tmp_path / f"{name}.full.nc")
        eg.without_data(idata).to_netcdf(tmp_path / f"{name}.bare.nc")
    gaussian.X.to_pickle(tmp_path / "X.pickle")
    subprocess.run([sys.executable, "-c", RELOAD], cwd=tmp_path, check=True)
    results = pickle.loads((tmp_path / "results.pickle").read_bytes())
    assert len(results) == 4
    for name, (predictions, table) in results.items():
        idata = originals[name.split(".")[0]]
        xr.testing.assert_identical(predictions, eg.predict(idata, gaussian.X, random_seed=0))
        pd.testing.assert_frame_equal(table, eg.summary(idata), check_exact=True)
        assert table.loc["site[s]", "group"] == "site"


def test_nothing_about_rows_is_left(gaussian):
    idata = gaussian.idata.copy()
    idata["posterior/fitted"] = idata.log_likelihood["y"].rename(observation="fitted_dim_0")
    idata.update(eg.predict(idata, gaussian.X))
    bare = eg.without_data(idata)
    assert {name: set(group.data_vars) for name, group in bare.children.items()} == {
        "posterior": {"coef", "intercept", "sigma", "global_scale", "sparsity", "r2", "n_effects"},
        "constant_data": {"epgig_format", "feature_group", "group_size"},
    }
    assert "X" in idata.constant_data
    for needs_rows in (eg.select, eg.kfold, lambda idata: eg.summary(idata, em=True)):
        with pytest.raises(ValueError, match="needs the training data"):
            needs_rows(bare)


def test_format_1_is_still_read(by_hand, caplog):
    """The file holds a fit to 40 rows simulated like the ``gaussian`` fixture. Never rewrite it."""
    idata = az.from_netcdf(Path(__file__).parents[1] / "reference" / "format_1.nc")
    assert idata.constant_data["epgig_format"].item() == 1
    X = pd.DataFrame({"site": ["w", "s"], "$x^2": [0, 1.0], "a/b": 500, "age": 1e4})
    X = X.assign(u=0, v=0, constant=7)
    mean = eg.predict(idata, X).predictions["mean"]
    np.testing.assert_allclose(mean, by_hand(idata, X))
    np.testing.assert_allclose(mean.mean(["chain", "draw"]), [49.5, 54.5], atol=1)
    assert eg.summary(idata, by="group").loc["junk", "n_features"] == 2
    assert {"age", "$x^2"} < set(eg.select(idata, cv=3, draws=100, random_seed=0).features)
    assert "The refits use today's" in caplog.text

    newer = idata.copy()
    newer["constant_data/epgig_format"] = idata.constant_data["epgig_format"] + 1000
    with pytest.raises(ValueError, match="format 1001"):
        eg.summary(newer)


def test_format_3_is_still_read():
    """A fit to ``rows.csv`` with every term, and what it gave. Never rewrite the files."""
    path = REFERENCE / "format_3.nc"
    idata = xr.load_datatree(path)
    assert idata.constant_data["epgig_format"].item() == 3
    assert {term.kind for term in ModelSpec.read(idata).schema.terms} == {
        *("numeric", "factor", "grouping", "fill", "curve")
    }
    assert_as_released(path, result_outputs("gaussian-terms", idata))


@pytest.mark.parametrize("name", ["format_1", "format_2", "release_0.2/cox-terms"])
def test_an_earlier_format_without_its_data_is_in_todays(name):
    idata = xr.load_datatree(REFERENCE / f"{name}.nc")
    bare = eg.without_data(idata)
    assert bare.constant_data["epgig_format"].item() == 3 > idata.constant_data["epgig_format"]
    before, after = (ModelSpec.read(result) for result in (idata, bare))
    assert before.schema.feature_names == after.schema.feature_names
    assert replace(before, schema=after.schema) == after


@pytest.mark.parametrize(
    ("known", "unknown"),
    [
        ('"response_parts": [', '"response_parts": ["left_censored"'),
        ('"options": {', '"options": {"ties": "efron"'),
        ('"kind": "grouping"', '"kind": "grouping", "slopes": [0]'),
        ('"kind": "curve"', '"kind": "wavelet"'),
    ],
)
def test_what_a_later_release_adds_is_refused_and_not_ignored(known, unknown):
    text = xr.load_datatree(REFERENCE / "format_3.nc").constant_data["epgig_record"].item()
    with pytest.raises(ValueError, match="Upgrade pymc_epgig"):
        ModelSpec.from_json(text.replace(known, unknown))


def test_format_2_is_still_read(by_hand, caplog):
    """Student's t on 40 rows, with weights, an offset and two outliers. Never rewrite the file."""
    idata = xr.load_datatree(Path(__file__).parents[1] / "reference" / "format_2.nc")
    assert idata.constant_data["epgig_format"].item() == 2
    bare = eg.without_data(idata)
    assert set(idata.constant_data) - set(bare.constant_data) >= {"X", "sample_weight", "offset"}
    X = pd.DataFrame({"site": ["w", "s"], "dose": [0, 1.0], "age": 50, "u": 0, "v": 0})
    mean = eg.predict(bare, X, offset=[0, 10]).predictions["mean"]
    np.testing.assert_allclose(mean, by_hand(idata, X) + np.array([0, 10]))
    np.testing.assert_allclose(mean.mean(["chain", "draw"]), [5, 20], atol=0.6)
    with pytest.raises(ValueError, match="built with offset"):
        eg.predict(bare, X)
    assert eg.summary(bare, by="group").loc["junk", "n_features"] == 2
    selection = eg.select(idata, cv=3, draws=100, random_seed=0)
    assert selection.features[0] == "age"
    assert set(selection.selected[:2]) == {"dose", "site"}
    assert set(selection.submodel.posterior) == {"coef", "intercept", "sigma", "nu"}
    assert "The refits use today's" not in caplog.text
