"""The tables and figures of every family, and of variables in a user's own model."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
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


def test_without_the_columns_a_summary_has_no_p_nonzero(own, caplog):
    assert len(ticks(eg.plots.plot_forest(own[1], var_name="beta"))) == 6
    assert not caplog.records
    table = eg.summary(own[1], var_name="beta")
    assert table["p_nonzero"].isna().all()
    assert table.loc["e", "p_sign"] == 1
    assert "Pass them as X" in caplog.text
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


def test_the_same_draws_give_what_the_builder_reports(own, twins):
    ours, built = eg.summary(own[1], var_name="beta", X=twins[0]), eg.summary(own[0])
    np.testing.assert_allclose(ours["p_nonzero"], built["p_nonzero"], atol=0.04)


@pytest.fixture(scope="module")
def autoregression():
    """Draws of a matrix in which series a drives d, and of one where it does so at two lags."""
    rng, names = np.random.default_rng(0), list("abcd")
    lags = rng.standard_normal((300, 2, 4))
    draws = 0.002 * rng.standard_normal((2, 200, 4, 2, 4))
    draws[:, :, 3, 1, 0] = rng.normal(0.8, 0.06, (2, 200))
    coords = {"equation": names, "order": [1, 2], "lag": names}
    B = xr.DataArray(draws, dims=("chain", "draw", *coords), coords=coords)
    posterior = xr.Dataset({"A": B.sel(order=2, drop=True), "B": B})
    posterior["A_scale"] = ("chain", "draw"), rng.lognormal(size=(2, 200))
    lags = xr.DataArray(lags, dims=("time", "order", "lag"), coords={"order": [1, 2], "lag": names})
    return xr.DataTree.from_dict({"posterior": posterior}), lags


def test_the_axes_of_a_matrix_are_found_by_name(autoregression):
    idata, lags = autoregression
    second = lags.sel(order=2, drop=True)
    frame, flat = second.to_pandas(), lags.to_numpy().reshape(300, 8)
    turned = xr.DataTree.from_dict({"posterior": idata.posterior.to_dataset().transpose()})
    for name, X, feature in [
        ("A", second, "a"),
        ("A", frame.iloc[:, ::-1], "a"),
        ("A", {"lag": frame.to_numpy()}, "a"),
        ("B", lags.transpose("time", "lag", "order").sortby("lag", ascending=False), "a, 2"),
        ("B", {("order", "lag"): flat}, "2, a"),
    ]:
        for result in (idata, turned):
            sets = eg.credible_sets(result, var_name=name, X=X)
            assert sets[["features", "classes"]].to_numpy().tolist() == [[(feature,), ("d",)]]
        shares = eg.summary(idata, var_name=name, X=X)["p_nonzero"]
        assert shares[feature, "d"] == 1
        assert shares.drop((feature, "d")).max() < 0.2
    assert ticks(eg.plots.plot_forest(idata, var_name="B", X=lags))[0] == "2, a"
    assert len(eg.summary(idata, var_name="B")) == 32
    with pytest.raises(ValueError, match=r"'equation' or 'lag'. Say which, as in X=\{'lag': X\}"):
        eg.summary(idata, var_name="A", X=frame.rename_axis(columns=None))
    with pytest.raises(ValueError, match="X names 'lags', but var_name has the dimensions"):
        eg.summary(idata, var_name="A", X={"lags": frame})


def test_traces_of_ones_own_variables(autoregression):
    idata = autoregression[0]
    axes = eg.plots.plot_traces(idata, var_name="A", n_worst=99)
    traces = {ax.get_title("left"): ax for ax in axes}
    assert len(traces) == 17
    assert traces["A_scale"].get_yscale() == "log"
    expected = idata.posterior["A"].sel(equation="d", lag="a")[0]
    np.testing.assert_array_equal(traces["A[d, a]"].lines[0].get_ydata(), expected)
    assert len(eg.plots.plot_traces(idata, n_worst=2)) == 2


@pytest.mark.parametrize("named", [True, False])
def test_cells_that_share_a_group_are_judged_together(autoregression, named):
    idata, lags = autoregression
    with pm.Model("var", coords={"equation": list("abcd"), "lag": list("abcd")}) as model:
        axes = {"dims": ("equation", "lag")} if named else {"shape": (4, 4)}
        eg.shrinkage("A", groups=["x", "y", "z", "z"], **axes)
    draws = {"var::A": idata.posterior["A"].to_numpy()}
    data = {v.name: v.get_value() for v in model.data_vars}
    groups = {"posterior": draws, "constant_data": data}
    coords = {dim: list(labels) for dim, labels in model.coords.items()}
    result = az.from_dict(groups, coords=coords, dims=dict(model.named_vars_to_dims))
    key = "lag" if named else "var::A_dim_1"
    options = {"var_name": "var::A", "X": {key: lags.sel(order=2).to_pandas()}}
    result = result.isel({key: [3, 2, 1, 0]}, missing_dims="ignore")
    table = eg.summary(result, **options)
    assert table.loc["a", "p_nonzero"].tolist() == [1] * 4
    assert table.xs(table.index[0][1], level=1)["group"].sort_index().tolist() == list("xyzz")
    assert eg.credible_sets(result, **options)["groups"].tolist() == [("x",)]
