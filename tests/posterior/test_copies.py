"""Credible sets among columns that the data cannot tell apart."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import pymc_epgig as eg

N, OTHERS = 100, 5


def with_draws(X, coef):
    """A result with these draws and a noise sd of 1, so that a standard error is about 0.1."""
    model = eg.build_model(X, np.arange(N, dtype=float))
    idata = eg.sample(model, draws=1, tune=0, chains=1, thin=1, cores=1, progressbar=False)
    ones, dims = np.ones((1, len(coef))), ("chain", "draw")
    draws = {"coef": ((*dims, "feature"), coef[None]), "sigma": (dims, ones)}
    coords = {"feature": idata.posterior["feature"].to_numpy()}
    idata["posterior"] = xr.Dataset(draws | {"intercept": (dims, ones)}, coords)
    return idata


def copied(count, noise, total):
    """Return copies in many units, beside other columns, and draws that share out a total."""
    rng = np.random.default_rng(0)
    units = rng.choice([-3, 0.1, 1], count)
    copies = (rng.standard_normal((N, 1)) + noise * rng.standard_normal((N, count)) + 5) * units
    shares = rng.standard_t(2, (60, count)) / 20
    shares += (total - shares.sum(axis=1, keepdims=True)) / count
    X = np.hstack([copies, rng.standard_normal((N, OTHERS))])
    return X, np.hstack([shares / units, np.zeros((60, OTHERS))])


@pytest.mark.parametrize(
    ("count", "noise", "store"),
    [
        (10, 0, np.asarray),
        (150, 0, np.asarray),
        (50, 0, sparse.csr_array),
        (50, 1e-6, np.asarray),
        (150, 0.005, np.asarray),
    ],
)
def test_copies_with_an_effect_are_one_set(count, noise, store):
    X, coef = copied(count, noise, total=1.5)
    idata = with_draws(store(X), coef)
    table = eg.credible_sets(idata)
    assert [set(names) for names in table["features"]] == [{f"x{j}" for j in range(count)}]
    assert table["error"][0] == pytest.approx(0, abs=1 / 60)
    assert abs(table["mean"][0]) * np.arange(N).std() == pytest.approx(
        1.5 * X[:, 0].std() / abs(np.round(X[:, 0].mean() / 5, 1)), rel=0.05
    )
    assert eg.summary(idata)["p_nonzero"].sum() == pytest.approx(1)


@pytest.mark.parametrize(("count", "noise"), [(10, 0), (150, 0), (150, 0.005)])
def test_copies_whose_coefficients_cancel_have_no_effect(count, noise):
    idata = with_draws(*copied(count, noise, total=0))
    assert eg.credible_sets(idata).empty
    assert eg.summary(idata)["p_nonzero"].sum() < 0.05


def test_copies_are_found_behind_hundreds_of_likelier_columns():
    rng, draws = np.random.default_rng(0), np.arange(150)
    X = rng.standard_normal((N, 1500))
    X[:, :150], coef = X[:, :1], np.zeros((150, 1500))
    # Each copy is needed in one draw, and each other column in two.
    coef[draws, draws] = 1.0
    coef[draws[:, None], 150 + draws[:, None] % 75 * 18 + np.arange(18)] = 1.0
    sets = eg.credible_sets(with_draws(X, coef))["features"]
    assert {f"x{j}" for j in range(150)} in map(set, sets)


def test_a_factor_that_shares_one_level_is_no_copy():
    site, rng = np.arange(N) % 4, np.random.default_rng(0)
    other = np.where(site == 0, 0, rng.integers(1, 4, N))
    X = pd.DataFrame({"site": site, "same": site, "other": other}).astype("category")
    coef = np.zeros((40, 12))
    coef[:, :4] = [0, 2, -2, 0]
    assert eg.credible_sets(with_draws(X, coef))["groups"].tolist() == [("site", "same")]


def test_the_sampler_and_the_sets_agree_on_fifty_copies(fit):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((N, OTHERS))
    X = np.hstack([X, np.tile(X[:, :2], 50)])
    (names,) = eg.credible_sets(fit(X, X[:, 0] + rng.standard_normal(N)).idata)["features"]
    assert set(names) == {"x0", *(f"x{j}" for j in range(OTHERS, OTHERS + 100, 2))}
