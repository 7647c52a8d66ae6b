"""The tables and figures of every family, and of variables in a user's own model."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pymc_epgig as eg


@pytest.fixture(autouse=True)
def _close():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def twins():
    """Columns of which b is all but a copy of a, and a signal from a and e."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((200, 6)), columns=list("abcdef"))
    X["b"] = X["a"] + 0.01 * X["b"]
    return X, (X["a"] - 0.8 * X["e"]).to_numpy()


def found(table):
    return sorted("".join(sorted(features)) for features in table["features"])


def ticks(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def outcome(family, signal):
    rng = np.random.default_rng(1)
    utility = np.outer(signal, [-1, 0, 1]) + rng.gumbel(size=(200, 3))
    return {
        "negative_binomial": rng.poisson(np.exp(signal) * rng.gamma(4, 1 / 4, 200)),
        "ordinal": np.digitize(1.5 * signal + rng.logistic(size=200), [-1, 1]),
        "cox": np.column_stack([rng.exponential(np.exp(-signal)), rng.random(200) < 0.8]),
        "multinomial": np.array(["low", "mid", "top"])[utility.argmax(axis=1)],
    }[family]


@pytest.mark.parametrize("family", ["negative_binomial", "ordinal", "cox", "multinomial"])
def test_every_family(fit, twins, family):
    # Chance gives the columns of noise a p_nonzero of 0.65 in the ordinal model, near its bar.
    length = 1900 if family == "ordinal" else 300
    idata = fit(twins[0], outcome(family, twins[1]), draws=length, family=family).idata
    assert found(eg.credible_sets(idata)) == ["ab", "e"]
    table, coef = eg.summary(idata), idata.posterior["coef"]
    means = coef.mean(["chain", "draw"]).to_series()
    pd.testing.assert_series_equal(table["mean"], means.loc[table.index], check_names=False)
    assert len(table) == len(means)
    assert table["importance"].is_monotonic_decreasing
    assert ticks(eg.plots.plot_forest(idata)) == table.index.unique("feature").tolist()
    drawn = eg.plots.plot_forest(idata, standardize=False).collections[0].get_offsets()[:, 0]
    np.testing.assert_allclose(drawn, table["mean"])
    shares = eg.summary(idata, by=list("xxyyzy"))["p_nonzero"]
    assert shares["y"] < 0.7
    assert shares[["x", "z"]].min() > 0.95
    traces = {ax.get_title("left"): ax for ax in eg.plots.plot_traces(idata, n_worst=100)}
    name, draws = "coef[e]", coef.sel(feature="e")
    if "class" in coef.dims:
        name, draws = "coef[e, top]", draws.sel({"class": "top"})
    np.testing.assert_array_equal(traces[name].lines[0].get_ydata(), draws[0])
    assert ("hazard_ratio" in table) == (family == "cox")
    if family == "cox":
        ratios = table[["hazard_ratio", "hazard_ratio_lb", "hazard_ratio_ub"]]
        np.testing.assert_allclose(np.log(ratios), table[["mean", "eti89_lb", "eti89_ub"]])


@pytest.mark.parametrize("family", ["cox", "multinomial"])
def test_an_em_fit_is_shown_beside_its_own_class(fit, twins, family):
    X, y = twins[0].drop(columns="b"), outcome(family, twins[1])
    if family == "cox":
        em = True
    else:
        em, y = eg.EPGIGClassifier().fit(X, y), pd.Categorical(y, ["top", "low", "mid"])
    idata = fit(X, y, family=family).idata
    table = eg.summary(idata, em=em)
    np.testing.assert_allclose(table["em_estimate"], table["mean"], atol=0.25)
    crosses = eg.plots.plot_forest(idata, em=em, standardize=False).collections[3]
    np.testing.assert_allclose(crosses.get_offsets()[:, 0], table["em_estimate"])


@pytest.fixture(scope="module")
def own(fit, twins):
    """Draws under other names and with no record, of a response in units far from 1."""
    X, signal = twins
    y = 1e3 * (signal + np.random.default_rng(2).standard_normal(200))
    built = fit(X, y, draws=1000).idata
    beta = built.posterior["coef"].rename(feature="column")
    variables = {"beta": beta} | {name: beta.sel(column=name, drop=True) for name in "abcdef"}
    variables["bare"] = ("chain", "draw", "bare_dim_0"), beta.to_numpy()
    variables["first"] = ("chain", "draw", "first_dim_0"), beta.to_numpy()[..., :4]
    variables["matrix"] = ("chain", "draw", "row", "output"), beta.to_numpy()[..., None] * [1, -1]
    return built, xr.DataTree.from_dict({"posterior": xr.Dataset(variables)})


def test_a_variable_of_ones_own_is_matched_to_its_columns(own, twins):
    (built, idata), X = own, twins[0]
    expected = eg.summary(built)
    for name, design in [
        ("beta", X.iloc[:, ::-1].assign(extra="text")),
        ("beta", X.to_numpy()),
        ("bare", X),
        (list("abcdef"), X),
        (["first", "e", "f"], X),
    ]:
        assert found(eg.credible_sets(idata, var_name=name, X=design)) == ["ab", "e"]
        table = eg.summary(idata, var_name=name, X=design)
        pd.testing.assert_series_equal(table["mean"], expected["mean"])
        np.testing.assert_allclose(table["p_nonzero"], expected["p_nonzero"], atol=0.15)
        assert ticks(eg.plots.plot_forest(idata, var_name=name, X=design)) == table.index.tolist()
    assert found(eg.credible_sets(idata, var_name="matrix", X=X)) == ["ab", "e"]
    assert eg.summary(idata, var_name="matrix", X=X).loc[("e", 1), "mean"] > 0


def test_a_summary_needs_no_columns(own):
    shares = eg.summary(own[1], var_name="beta")["p_nonzero"]
    assert shares.drop("e").max() < 0.7
    assert shares["e"] > 0.95
    assert eg.plots.plot_forest(own[1], var_name="beta").get_xlabel() == "coefficient"


def test_mistakes_are_named(own, twins):
    idata, X = own[1], twins[0]
    for options, message in [
        ({}, "pass var_name"),
        ({"var_name": "gamma", "X": X}, "var_name has 'gamma'"),
        ({"var_name": "beta"}, "needs X"),
        ({"var_name": "beta", "X": X.drop(columns="c")}, "'c'"),
        ({"var_name": "bare", "X": X.drop(columns="c")}, "X has 5 columns, but var_name has 6"),
        ({"var_name": "beta", "X": X.assign(d=np.nan)}, "'d' of X has a missing value"),
        ({"var_name": "beta", "X": X.assign(d="text")}, "'d' of X must be numeric"),
    ]:
        with pytest.raises(ValueError, match=message):
            eg.credible_sets(idata, **options)
    for option in {"em": True}, {"threshold": 0.1}:
        with pytest.raises(ValueError, match=f"^{next(iter(option))} "):
            eg.summary(idata, var_name="beta", **option)
