import pickle
from functools import partial

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import pymc_epgig as eg
from pymc_epgig.posterior.selection.submodels import choose_size

QUICK = {"cv": 4, "draws": 100, "n_jobs": 1, "random_seed": 0}


@pytest.fixture(scope="module")
def selection(gaussian):
    return eg.select(gaussian.idata, **QUICK)


@pytest.mark.parametrize(("signal", "expected"), [(1, ["x0", "x1", "x2"]), (0, [])])
def test_three_signals_and_then_pure_noise(fit, signal, expected):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 50))
    y = signal * X[:, :3] @ [3, -2, 1.5] + rng.standard_normal(200)
    selection = eg.select(fit(X, y).idata, random_seed=0)
    assert selection.features == expected
    mean = selection.predict(X[:5]).predictions["mean"].mean(["chain", "draw"])
    np.testing.assert_allclose(mean, signal * X[:5, :3] @ [3, -2, 1.5], atol=0.4)


def test_the_search_is_inside_the_folds(fit):
    """Under a weak prior, noise that was chosen on all the rows would seem to predict them."""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((40, 80)), rng.standard_normal(40)
    idata = fit(X, y, prior=eg.priors.student_t(nu=4, lam=1), global_scale=0.2).idata
    curve = eg.select(idata, max_size=5, **QUICK).curve
    assert curve["elpd"].iloc[-1] < curve["elpd"].iloc[0]
    assert curve["stability"].mean() < 0.6


def test_by_group_with_an_unpenalized_column(selection, gaussian):
    assert (selection.by, selection.size) == ("group", 3)
    assert selection.ranking == ["$x^2", "site", "a/b", "junk"]
    assert selection.features == ["age", "$x^2", "site[n]", "site[s]", "site[w]", "a/b"]
    assert selection.resize(0).features == ["age"]
    curve = selection.curve
    np.testing.assert_allclose(curve["elpd"] - selection.elpd, curve["elpd_diff"], atol=1e-9)
    assert curve["elpd_diff"].iloc[-1] == pytest.approx(0, abs=1e-4)
    assert selection.elpd == pytest.approx(eg.kfold(gaussian.idata, **QUICK).elpd)
    assert "'a/b'" in repr(selection)
    assert selection.rule in repr(selection)


def test_a_logistic_model_by_feature(logistic, fit):
    logistic = fit(logistic.X, logistic.y, draws=1000, family="logistic")
    selection = eg.select(logistic.idata, by="feature", **QUICK | {"draws": 400})
    assert set(selection.features) == {"$x^2", "site[s]", "a/b"}
    predictions = selection.predict(logistic.X[["site", "a/b", "$x^2"]]).predictions
    full = eg.predict(logistic.idata, logistic.X).predictions
    # At the projection of a draw, no selected column is correlated with what is left.
    columns = np.column_stack([logistic.X["$x^2"], logistic.X["site"] == "s"])
    assert abs((predictions["mean"] - full["mean"]).to_numpy() @ columns).max() < 1e-3
    assert set(np.unique(predictions["y"])) == {"healthy", "sick"}
    rate = selection.resize(0).predict(logistic.X[[]]).predictions["mean"]
    np.testing.assert_allclose(rate[..., 0], full["mean"].mean("observation"), atol=1e-4)


@pytest.mark.parametrize("name", ["robust", "binomial"])
def test_outliers_weights_offsets_and_trials(request, name, rows):
    X, _, idata = request.getfixturevalue(name)
    given = {k: rows[k] for k in ("offset", "trials") if k in idata.constant_data}
    # These weights count each row's noise several times, which inflates the gains of junk.
    selection = pickle.loads(pickle.dumps(eg.select(idata, min_gain=np.inf, **QUICK)))
    assert set(selection.selected) == {"$x^2", "a/b", "site"}
    assert selection.curve["elpd_diff"].iloc[-1] == pytest.approx(0, abs=1e-2)
    assert not set(rows) & set(selection.submodel.constant_data)
    full = eg.predict(idata, X, **given).predictions["mean"]
    counts = rows["sample_weight"] * given.get("trials", 1)
    for size, columns in [(0, []), (3, selection.columns)]:
        mean = selection.resize(size).predict(X[columns], **given).predictions["mean"]
        assert abs((mean - full).to_numpy() @ counts).max() < 1e-3


@pytest.mark.parametrize("size", [0, 3])
def test_the_submodel_is_a_result_of_its_own(selection, gaussian, by_hand, tmp_path, size):
    selection = selection.resize(size)
    selection.submodel.to_netcdf(tmp_path / "submodel.nc")
    saved = az.from_netcdf(tmp_path / "submodel.nc")
    X = gaussian.X[["a/b", "site", "age", "$x^2"]]
    predictions = eg.predict(saved, X, random_seed=0)
    xr.testing.assert_identical(predictions, selection.predict(gaussian.X, random_seed=0))
    np.testing.assert_allclose(predictions.predictions["mean"], by_hand(saved, X))
    assert set(eg.summary(saved).index) == set(selection.features)
    assert set(eg.summary(saved, by="group").index) == {"age", *selection.selected}
    assert (saved.posterior["sigma"] > gaussian.idata.posterior["sigma"]).all()
    assert "X" not in saved.constant_data
    with pytest.raises(ValueError, match="age"):
        selection.predict(X.drop(columns="age"))
    with pytest.raises(ValueError, match="submodel"):
        eg.select(saved)


def test_sparse_input_with_a_column_that_a_fold_never_sees(fit):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, 3)) * (rng.random((40, 3)) < 0.5)
    X[:, 2] = np.arange(40) == 0
    y = 3 * X[:, 1] + rng.standard_normal(40)
    dense, thin = (eg.select(fit(A, y).idata, **QUICK) for A in (X, sparse.csr_array(X)))
    assert dense.features == thin.features == ["x1"]
    assert len(thin.curve) == 4
    np.testing.assert_allclose(dense.curve["elpd"], thin.curve["elpd"], atol=2)
    assert thin.predict(sparse.csr_array(X)).predictions["y"].shape == (2, 150, 40)


@pytest.mark.parametrize(
    ("differences", "errors", "gains", "expected"),
    [
        ([-50, -9, -6, 0], [9, 8, 7, 1], [40, 1, 1], 2),
        ([-50, -3, 0, 0], [9, 1, 1, 1], [40, 1, 1], 1),
        ([-50, -3, 0, 0], [9, 1, 1, 1], [40, 3, 1], 2),
        ([-50, -3, -9, 0], [9, 1, 1, 1], [40, 3, 1], 3),
        ([-0.1, 0, 0, 0], [0.01, 0, 0, 0], [0.1, 0, 0], 0),
        ([-50, -30, -20, -25], [9, 5, 5, 5], [40, 1, 1], 2),
    ],
)
def test_the_size_rule(differences, errors, gains, expected, caplog):
    curve = pd.DataFrame({"elpd_diff": differences, "dse": errors, "gain": [np.nan, *gains]})
    size, rule = choose_size(curve.assign(elpd=differences), 2.0)
    assert size == expected
    assert ("none up to 3" in rule) == ("larger max_size" in caplog.text) == (max(differences) < 0)


def test_bad_options_are_named(gaussian, selection):
    for option in [{"by": "row"}, {"max_size": 0}, {"min_gain": -1}, {"draws": 0}, {"cv": 1}]:
        with pytest.raises(ValueError, match=next(iter(option))):
            eg.select(gaussian.idata, **option)
    with pytest.raises(ValueError, match="size must be from 0 to 4"):
        selection.resize(5)


def test_every_way_to_predict_warns_once_of_a_far_row(gaussian, selection):
    X, y, idata = gaussian
    new = X[:4].copy()
    new.loc[102, "a/b"] = X["a/b"].max() + 100 * X["a/b"].std()
    estimator = eg.EPGIGRegressor(strength=0.1, concavity=0).fit(X, y)
    for predict in (
        estimator.predict,
        selection.predict,
        partial(eg.predict, eg.without_data(idata)),
    ):
        for rows, column in [(new, "'a/b'"), (new.to_numpy(), "1")]:
            with pytest.warns(UserWarning, match=f"Column {column} of X is far .* row 2") as caught:
                predict(rows)
            assert [warning.filename for warning in caught] == [__file__]
    # A column that the submodel leaves out cannot spoil its predictions.
    selection.resize(1).predict(new)
    selection.resize(1).predict(new.to_numpy())


def test_a_pickle_holds_no_rows_and_loses_nothing(either):
    X, _, idata = either
    selection = eg.select(idata, max_size=3, **QUICK)
    saved = pickle.dumps(selection)
    for value in (X["u"].iloc[7], X["$x^2"].iloc[7], idata.log_likelihood["y"][0, 0, 7]):
        assert np.float64(value).tobytes() in pickle.dumps(idata)
        assert np.float64(value).tobytes() not in saved
    loaded = pickle.loads(saved)
    assert (repr(loaded), loaded.columns) == (repr(selection), selection.columns)
    xr.testing.assert_identical(*(s.predict(X, random_seed=0) for s in (loaded, selection)))
    for size in selection.curve.index:
        again = pickle.loads(pickle.dumps(loaded.resize(size)))
        posteriors = (s.submodel.posterior.to_dataset() for s in (again, selection.resize(size)))
        xr.testing.assert_allclose(*posteriors, atol=1e-5)
