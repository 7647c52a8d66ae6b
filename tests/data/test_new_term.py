"""A term is one file: the manual's product of two columns works everywhere once registered."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import pymc_epgig as eg
from pymc_epgig.data import prepare
from pymc_epgig.data.terms import TERMS
from pymc_epgig.em.fitting import takes_term_keywords

PRODUCT = {"products": [("a", "c")]}
REFITS = {"cv": 3, "draws": 40, "n_jobs": 1, "random_seed": 0, "progressbar": False}


@pytest.fixture(autouse=True)
def registered(monkeypatch, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/reference/terms.md").read_text("utf-8")
    source = re.search(r"## Adding a term.*?```python\n(.*?)```", manual, re.DOTALL)[1]
    (tmp_path / "new_term.py").write_text(source, "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(TERMS, "product", __import__("new_term").Product)


def simulate(seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(2, 1, (120, 3)), columns=list("abc"))
    return X, 2 * (X["a"] - 2) * (X["c"] - 2) + 0.3 * rng.standard_normal(120)


def by_hand(X, train):
    """Return the design, with the product of the columns about the means of some other rows."""
    centred = X - train.mean()
    return X.assign(**{"a:c": centred["a"] * centred["c"]})[["a", "a:c", "b", "c"]]


def test_em_fits_and_predicts_as_with_the_column_made_by_hand():
    # The package's own estimators get their fields in this way when they are imported.
    @dataclass(eq=False, repr=False, kw_only=True)
    @takes_term_keywords
    class Regressor(eg.EPGIGRegressor):
        pass

    (X, y), new, fixed = simulate(), simulate(1)[0], {"strength": 0.05, "concavity": 0.3}
    fit = clone(Regressor(**PRODUCT, **fixed)).fit(X, y)
    plain = eg.EPGIGRegressor(**fixed).fit(by_hand(X, X), y)
    assert_array_equal(fit.feature_names_, plain.feature_names_)
    assert_allclose(fit.predict(new), plain.predict(by_hand(new, X)))
    assert_allclose(eg.em_path(X, y, **PRODUCT).coef, eg.em_path(by_hand(X, X), y).coef, atol=1e-9)
    # Both inputs count as used, even if neither has an effect of its own.
    strong = Regressor(**PRODUCT, strength=1.0, concavity=0.3).fit(X, y)
    assert np.flatnonzero(strong.coef_).tolist() == [1]
    assert np.flatnonzero(strong.feature_importances_).tolist() == [0, 2]


def test_pymc_has_the_density_of_the_column_made_by_hand():
    X, y = simulate()
    model, plain = eg.build_model(X, y, **PRODUCT), eg.build_model(by_hand(X, X), y)
    rng = np.random.default_rng(0)
    point = {v.name: rng.normal(size=v.type.shape) for v in model.value_vars}
    ours, theirs = (m.compile_logp(mode="FAST_COMPILE")(point) for m in (model, plain))
    assert np.isfinite(ours) and ours == pytest.approx(theirs)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_a_fold_learns_it_from_its_own_rows_after_their_fills(kind):
    (X, y), train = simulate(), np.arange(120) < 80
    X.loc[::9, "c"] = np.nan
    problem = prepare(kind(X.to_numpy()), y, family="gaussian", missing="fill", products=[(0, 2)])
    fold = problem.reweighted(1.0 * train)
    assert fold.is_sparse == (kind is sparse.csr_array)
    X[:] = prepare(X[train], y[train], family="gaussian", missing="fill").schema.encode(X)[:, :3]
    expected = by_hand(X, X[train])
    assert_allclose(sparse.csr_array(fold.raw).toarray()[:, :4], expected, atol=1e-12)


def test_gibbs_finds_it_and_a_saved_result_keeps_it(tmp_path, monkeypatch):
    (X, y), new = simulate(), simulate(1)[0]
    idata = eg.sample(eg.build_model(X, y, **PRODUCT), draws=200, chains=2, random_seed=0)
    idata.to_netcdf(tmp_path / "fit.nc")
    saved = xr.load_datatree(tmp_path / "fit.nc")
    table = eg.summary(saved, em=True)
    assert_allclose(table.loc["a:c", ["mean", "em_estimate"]].astype(float), 2, atol=0.1)

    mean = saved["posterior"].to_dataset().mean(["chain", "draw"])
    predicted = eg.predict(eg.without_data(saved), new)["predictions"]["mean"]
    expected = by_hand(new, X) @ mean["coef"].to_numpy() + mean["intercept"].item()
    assert_allclose(predicted.mean(["chain", "draw"]), expected)

    selection = eg.select(saved, **REFITS).resize(1)
    assert (selection.features, selection.columns) == (["a:c"], ["a", "c"])
    narrow, whole = (selection.predict(rows)["predictions"] for rows in (new[["c", "a"]], new))
    assert_array_equal(narrow["mean"], whole["mean"])

    monkeypatch.delitem(TERMS, "product")
    with pytest.raises(ValueError, match="no term 'product'"):
        eg.predict(saved, new)


def test_a_keyword_of_no_term_is_refused():
    for fit in eg.build_model, eg.em_path:
        with pytest.raises(TypeError, match="unexpected keyword argument 'product'"):
            fit(*simulate(), product=[("a", "c")])
