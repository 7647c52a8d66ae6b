import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy import sparse, stats
from scipy.special import expit

import pymc_epgig as eg


def mean(idata, X):
    return eg.predict(idata, X).predictions["mean"]


@pytest.mark.parametrize("rows", [110, 1])
def test_shapes_and_values(gaussian, by_hand, rows):
    X = gaussian.X.iloc[-rows:]
    predictions = eg.predict(gaussian.idata, X).predictions
    assert predictions["y"].sizes == {"chain": 2, "draw": 150, "observation": rows}
    assert predictions["observation"].to_numpy().tolist() == X.index.tolist()
    np.testing.assert_allclose(predictions["mean"], by_hand(gaussian.idata, X))


def test_noise_has_each_draws_sigma(gaussian):
    predictions = eg.predict(gaussian.idata, gaussian.X, random_seed=0).predictions
    sigma = gaussian.idata.posterior["sigma"]
    noise = predictions["y"] - predictions["mean"]
    assert stats.kstest((noise / sigma).to_numpy().ravel(), "norm").pvalue > 0.01
    assert xr.corr(noise.std("observation"), sigma) > 0.5


def test_classes_keep_their_labels(logistic, by_hand):
    predictions = eg.predict(logistic.idata, logistic.X, random_seed=0).predictions
    np.testing.assert_allclose(predictions["mean"], expit(by_hand(logistic.idata, logistic.X)))
    assert set(np.unique(predictions["y"])) == {"healthy", "sick"}
    again = eg.predict(logistic.idata, logistic.X, random_seed=1).predictions
    sick = xr.concat([predictions["y"], again["y"]], "seed") == "sick"
    error = (sick - predictions["mean"]).mean(["seed", "chain", "draw"])
    assert abs(error).max() < 4 * 0.5 / np.sqrt(300)


@pytest.mark.parametrize("labels", [(False, True), (-1, 1), (0, "yes")])
def test_labels_keep_their_type(fit, labels):
    X = np.linspace(-2, 2, 12)[:, None]
    idata = fit(X, pd.Series([labels[int(x > 0)] for x in X[:, 0]]), family="logistic").idata
    y = eg.predict(idata, X, random_seed=0).predictions["y"].to_numpy()
    assert {(type(v), v) for v in y.ravel().tolist()} == {(type(v), v) for v in labels}


def test_students_noise_lies_about_the_offset(robust, rows, by_hand):
    X, _, idata = robust
    bare, offset = eg.without_data(idata), rows["offset"]
    predictions = eg.predict(bare, X, offset=offset, random_seed=0).predictions
    np.testing.assert_allclose(predictions["linear"], by_hand(idata, X) + offset)
    np.testing.assert_array_equal(predictions["mean"], predictions["linear"])
    assert not np.shares_memory(predictions["mean"].data, predictions["linear"].data)
    noise = (predictions["y"] - predictions["mean"]) / idata.posterior["sigma"]
    ranks = stats.t.cdf(noise, idata.posterior["nu"].to_numpy()[..., None])
    assert stats.kstest(ranks.ravel(), "uniform").pvalue > 0.01


def test_successes_are_binomial(binomial, logistic, rows, by_hand):
    X, _, idata = binomial
    offset, trials = rows["offset"], rows["trials"]
    seed = np.random.RandomState(0)
    predictions = eg.predict(idata, X, offset=offset, trials=trials, random_seed=seed).predictions
    chance, y = expit(by_hand(idata, X) + offset), predictions["y"].to_numpy()
    np.testing.assert_allclose(predictions["mean"], chance)
    ranks = stats.binom.cdf(y, trials, chance)
    ranks -= np.random.default_rng(0).random(y.shape) * stats.binom.pmf(y, trials, chance)
    assert stats.kstest(ranks.ravel(), "uniform").pvalue > 0.01
    assert eg.predict(logistic.idata, X, trials=50).predictions["y"].max() == 50


def test_bad_offsets_and_trials_are_named(binomial, gaussian):
    X = binomial.X[:3]
    for given, message in [
        ({"trials": 1}, "built with offset"),
        ({"offset": 0}, "built with trials"),
        ({"offset": [0, np.nan, 0], "trials": 1}, "offset.*row 1"),
        ({"offset": [0, 0], "trials": 1}, "X_new has 3 rows but offset has 2"),
        ({"offset": pd.Series([0, 0, 0]), "trials": 1}, "offset have different indexes"),
        ({"offset": 0, "trials": [1, 1, 2.5]}, r"trials must be a count.*row 2 \(index 102"),
        ({"offset": 0, "trials": -1}, "trials must be a count"),
    ]:
        with pytest.raises(ValueError, match=message):
            eg.predict(binomial.idata, X, **given)
    with pytest.raises(ValueError, match="has no trials"):
        eg.predict(gaussian.idata, X, trials=2)


def test_columns_are_matched_by_name(either):
    X, expected = either.X, mean(either.idata, either.X).to_numpy()
    shuffled = X.iloc[:, ::-1].assign(extra="text")
    recoded = X.astype({"site": pd.CategoricalDtype(["w", "x", "s", "n"])})
    nested = X.set_index([X.index, X.index])
    for same in (shuffled, recoded, nested, pl.from_pandas(shuffled)):
        np.testing.assert_allclose(mean(either.idata, same), expected)


def test_a_constant_column_has_no_effect(gaussian):
    moved = gaussian.X.assign(constant=1e20)
    xr.testing.assert_equal(mean(gaussian.idata, moved), mean(gaussian.idata, gaussian.X))


def test_bad_rows_are_named(gaussian):
    X = gaussian.X
    for bad, name in [
        (X.drop(columns="a/b"), "a/b"),
        (X.assign(site="moon"), "moon"),
        (X.assign(age=np.nan), "age"),
    ]:
        with pytest.raises(ValueError, match=name):
            eg.predict(gaussian.idata, bad)


def test_too_many_rows_are_refused(fit):
    X = sparse.random_array((30, 4), density=0.5, rng=0, format="csr")
    idata = fit(X, X @ np.arange(4.0) + np.sin(np.arange(30))).idata
    np.testing.assert_allclose(mean(idata, X), mean(idata, X.toarray()))
    many = idata.isel(draw=np.zeros(200_000, int))
    with pytest.raises(MemoryError, match="1,000,000 rows"):
        eg.predict(many, sparse.csc_array((10**6, 4)))


def test_subsets_of_draws_and_reordered_features(gaussian):
    idata, X = gaussian.idata, gaussian.X
    part = {"chain": [1], "draw": slice(0, None, 10)}
    xr.testing.assert_allclose(mean(idata.sel(part), X), mean(idata, X).sel(part))
    turned = idata.copy()
    turned["posterior"] = idata.posterior.to_dataset().sortby("feature").transpose()
    xr.testing.assert_allclose(mean(turned, X), mean(idata, X))


@pytest.mark.parametrize(
    "use",
    [lambda idata: eg.predict(idata, [[1.0]]), eg.summary, eg.select, eg.kfold],
    ids=["predict", "summary", "select", "kfold"],
)
def test_wrong_results_get_clear_errors(gaussian, use):
    idata, posterior = gaussian.idata, gaussian.idata.posterior.to_dataset()

    def having(posterior):
        return xr.DataTree.from_dict(idata.to_dict() | {"/posterior": posterior})

    # Only summary takes an estimator.
    with pytest.raises(TypeError, match="DataTree"):
        use(gaussian.X if use is eg.summary else eg.EPGIGRegressor())
    for bad, message in [
        (xr.DataTree.from_dict({"posterior": posterior}), "not from a model made by build_model"),
        (idata.drop_nodes("posterior"), "no posterior group"),
        (having(posterior.drop_vars("sigma")), "no 'sigma'"),
        (having(posterior.isel(chain=0)), "select with a list"),
        (having(posterior.isel(draw=[])), "no draws"),
        (having(posterior.drop_sel(feature="a/b")), "lacks the features 'a/b'"),
        (having(posterior.assign_coords(feature=list("abcdefghi"))), "different models"),
    ]:
        with pytest.raises(ValueError, match=message):
            use(bad)
