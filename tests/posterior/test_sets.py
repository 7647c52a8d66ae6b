"""Credible sets and ``p_nonzero``, mostly on draws whose truth is known by construction."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import pymc_epgig as eg
from pymc_epgig.posterior.sets import inclusion, packing

N = 100


def smooth(n, p, r, seed=0):
    X = np.random.default_rng(seed).standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = r * X[:, j - 1] + np.sqrt(1 - r**2) * X[:, j]
    return (X - X.mean(axis=0)) / X.std(axis=0)


def planted(X, coef, **options):
    """A result with these draws, and a noise sd of 1: a standard error is 0.1 in 100 rows."""
    model = eg.build_model(X, np.arange(X.shape[0], dtype=float), **options)
    idata = eg.sample(model, draws=1, tune=0, chains=1, thin=1, cores=1, progressbar=False)
    ones, dims = np.ones((1, len(coef))), ("chain", "draw")
    draws = {"coef": ((*dims, "feature"), coef[None]), "sigma": (dims, ones)}
    coords = {"feature": idata.posterior["feature"].to_numpy()}
    idata["posterior"] = xr.Dataset(draws | {"intercept": (dims, ones)}, coords)
    return idata


def one_effect(positions, p):
    return np.eye(p)[positions]


def as_sets(table):
    return [{int(name[1:]) for name in features} for features in table["features"]]


def test_elimination_agrees_with_refitting_by_least_squares():
    X, rng = smooth(N, 12, 0.9), np.random.default_rng(1)
    coef, bars = rng.normal(0, 2, (40, 2, 12)), rng.uniform(1, 5, 12)
    active = rng.random((40, 12)) < 0.8
    expected = active.copy()
    for b, kept in zip(coef, expected, strict=True):
        fit = X @ (b * kept).T / np.sqrt(N)

        def lost(columns, fit=fit):
            return np.square(fit - X[:, columns] @ np.linalg.lstsq(X[:, columns], fit)[0]).sum()

        while kept.any():
            index = np.flatnonzero(kept)
            losses = [(lost(index[index != j]) - lost(index)) / bars[j] for j in index]
            if min(losses) >= 1:
                break
            kept[index[np.argmin(losses)]] = False
    assert 0 < expected.sum() < 0.7 * active.sum()
    inclusion._eliminate(X.T @ X / N, coef, bars, active)
    np.testing.assert_array_equal(active, expected)


@pytest.mark.parametrize("seed", range(5))
def test_the_choice_agrees_with_trying_every_one(seed):
    rng = np.random.default_rng(seed)
    found = {
        frozenset(rng.choice(9, rng.integers(1, 4), replace=False).tolist()): rng.exponential(0.06)
        for _ in range(12)
    }

    def value(sets):
        return sum((1 - found[s]) / len(s) for s in sets)

    allowed = [
        sets
        for k in range(8)
        for sets in itertools.combinations(found, k)
        if sum(map(len, sets)) == len(set().union(*sets)) and sum(map(found.get, sets)) <= 0.05 * k
    ]
    assert value(packing.choose(found, 0.05)) == pytest.approx(max(map(value, allowed)))


def test_errors_purity_and_effects_follow_their_definitions():
    X = smooth(N, 8, 0)
    X[:, 1:3] = X[:, :1] * [-1, 1] + 0.05 * X[:, 1:3]
    X /= X.std(axis=0)
    coef = one_effect(np.tile(np.repeat([1, 0, 2], [60, 37, 3]), 4), 8) * [2, -2, 2, 0, 0, 0, 0, 0]
    coef[:, 5] = np.linspace(0.5, 1.5, 400)
    idata = planted(X, coef)
    table, unit = eg.credible_sets(idata, ci_prob=0.5), np.arange(N).std()
    assert table["features"].tolist() == [("x1", "x0"), ("x5",)]
    np.testing.assert_allclose(table["error"], [0.03, 0], atol=1e-12)
    np.testing.assert_allclose(table["purity"], [-np.corrcoef(X[:, :2].T)[0, 1], 1])
    effects = table[["mean", "eti50_lb", "eti50_ub"]] * unit
    np.testing.assert_allclose(effects, [[-1.94, -2, -2], [1, 0.75, 1.25]], atol=0.005)
    assert as_sets(eg.credible_sets(idata, fdr=0.01)) == [{0, 1, 2}, {5}]
    assert as_sets(eg.credible_sets(idata, fdr=0.45)) == [{1}, {5}]
    shares = eg.summary(idata)["p_nonzero"].sort_index()
    np.testing.assert_allclose(shares, [0.37, 0.6, 0.03, 0, 0, 1, 0, 0])


def test_a_level_is_needed_where_it_differs_from_the_reference():
    X = pd.DataFrame({"site": np.repeat(list("abcd"), N // 4)})
    # In 30 draws only a stands apart. In the rest a and b do, by the same amount.
    idata = planted(X, np.repeat([[3.0, 0, 0, 0], [3, 3, 0, 0]], [30, 70], axis=0))
    for level, expected in ("a", [0, 0.3, 1, 1]), ("d", [1, 0.7, 0, 0]):
        shares = eg.summary(idata, reference={"site": level})["p_nonzero"].sort_index()
        np.testing.assert_allclose(shares, expected)


def test_an_unpenalized_line_is_always_in_the_shape(fit):
    X = np.random.default_rng(0).standard_normal((150, 3))
    table = eg.shapes(fit(X[:, :2], X[:, 2], smooth=[0, 1], unpenalized=[0]).idata)
    assert table["shape"].tolist() == ["linear", "none"]
    assert table["p_line"].isna().tolist() == [True, False]


def test_large_coefficients_that_cancel_are_no_effects():
    X = smooth(N, 6, 0)
    X[:, 1], X[:, 3] = X[:, 0] + 1e-4 * X[:, 1], X[:, 2] + 1e-2 * X[:, 3]
    idata = planted(X, np.tile([100.0, -100, 100, -100, 0, 0], (20, 1)))
    assert sorted(map(min, as_sets(eg.credible_sets(idata)))) == [2, 3]
    assert eg.summary(idata)["p_nonzero"].sort_index().tolist() == [0, 0, 1, 1, 0, 0]


def test_a_band_keeps_the_columns_that_the_draws_happened_to_miss():
    positions = np.random.default_rng(0).integers(200, 600, 400)
    table = eg.credible_sets(planted(smooth(N, 800, 0.9999), one_effect(positions, 800)))
    (band,) = as_sets(table)
    assert len(set(positions)) < 270
    assert len(band & set(range(200, 600))) > 360
    assert len(band) < 500


def test_weak_effects_of_unrelated_columns_do_not_add_up_to_a_set():
    table = eg.credible_sets(planted(smooth(400, 5, 0), one_effect(np.arange(100) % 5, 5)))
    assert table.empty
    assert {"features", "error", "purity", "mean"} < set(table)


def test_batches_and_sparse_columns_change_nothing(monkeypatch):
    rng = np.random.default_rng(0)
    X = smooth(N, 60, 0.9).clip(0)
    coef = rng.normal(0, 0.04, (200, 60)) + one_effect(rng.integers(20, 24, 200), 60)
    options = {
        "unpenalized": [30],
        "sample_weight": rng.integers(3, size=N),
        "groups": {1: 0, 2: 0},
    }
    dense, thin = (planted(design, coef, **options) for design in (X, sparse.csr_array(X)))
    expected = eg.credible_sets(dense), eg.summary(dense)
    assert as_sets(expected[0]) == [{20, 21, 22, 23}]
    monkeypatch.setattr(inclusion, "MOST_COLUMNS", 4)
    pd.testing.assert_frame_equal(eg.credible_sets(thin), expected[0])
    pd.testing.assert_frame_equal(eg.summary(thin), expected[1])


def test_a_copy_of_an_unpenalized_column_is_not_needed():
    X = smooth(N, 3, 0)
    X[:, 1] = X[:, 0] + 1e-3 * X[:, 1]
    coef = np.tile([0.0, 1, 1], (20, 1))
    assert as_sets(eg.credible_sets(planted(X, coef, unpenalized=[0]))) == [{2}]


def test_20000_columns_need_no_square_matrix():
    X, coef = smooth(50, 20_000, 0.9), np.zeros((100, 20_000))
    coef[np.arange(100), 7000 + np.arange(100) % 2] = 1
    idata = planted(X, coef)
    eg.credible_sets(idata)
    tracemalloc.start()
    table = eg.credible_sets(idata)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert as_sets(table) == [{7000, 7001}]
    assert peak < 1e8


def test_a_fit_names_its_effects_and_keeps_groups_whole(either):
    table = eg.credible_sets(either.idata)
    assert sorted(table["groups"])[:3] == [("$x^2",), ("a/b",), ("site",)]
    assert ("site[n]", "site[s]", "site[w]") in table["features"].tolist()
    assert "groups" not in eg.credible_sets(either.idata, by="feature")


@pytest.mark.parametrize("size", [20, 200, 1000])
def test_a_group_of_noise_ranks_last_at_any_size(fit, size):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 21 + size))
    y = 0.4 * X[:, 0] + 0.15 * X[:, 1:21].sum(axis=1) + rng.standard_normal(200)
    idata = fit(X, y, draws=400, groups=["one"] + ["spread"] * 20 + ["noise"] * size).idata
    table = eg.summary(idata, by="group")
    assert table.index[-1] == "noise"
    assert table["p_nonzero"].iloc[-1] < 0.5
    assert table["p_nonzero"].iloc[:2].min() > 0.95
    assert eg.credible_sets(idata)["groups"].tolist() == [("spread",), ("one",)]


def test_the_rows_may_go_once_p_nonzero_is_known(gaussian, caplog):
    bare = eg.without_data(gaussian.idata)
    for by in "feature", "group":
        pd.testing.assert_frame_equal(eg.summary(bare, by=by), eg.summary(gaussian.idata, by=by))
    assert not caplog.records
    assert eg.summary(bare, by={"u": "noise", "constant": "noise"})["p_nonzero"].isna().all()
    assert "Call summary on the full result" in caplog.text
    shares = eg.summary(bare, reference={"site": "w"})["p_nonzero"]
    assert set(shares.index[shares.isna()]) == {"age", "site[n]", "site[s]", "site[w]"}
    with pytest.raises(ValueError, match="needs the training data"):
        eg.credible_sets(bare)


@pytest.mark.parametrize(
    "option", [{"fdr": 0}, {"fdr": 5}, {"fdr": np.nan}, {"by": [1, 2]}, {"X": [[1.0]]}]
)
def test_bad_options_are_named(gaussian, option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} "):
        eg.credible_sets(gaussian.idata, **option)


def test_stability_counts_any_member_of_a_set(fit):
    X = smooth(N, 30, 0.9999)
    idata = fit(X, 2 * X[:, 15] + np.random.default_rng(1).standard_normal(N)).idata
    selection = eg.select(idata, cv=5, draws=100, max_size=1, random_seed=0)
    assert selection.curve.loc[1, "stability"] >= 0.8
