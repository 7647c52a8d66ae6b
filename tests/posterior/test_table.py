import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pymc_epgig as eg


def against_north(coef):
    """Subtract the first level's coefficient from every level's."""
    levels = coef["feature"].str.startswith("site")
    return coef - levels * coef.sel(feature="site[n]", drop=True)


def estimates(em):
    coef = xr.DataArray(em.coef_.ravel(), {"feature": em.feature_names_.astype(str)})
    return against_north(coef).to_series()


def sizes(result):
    """Standardised effects and the noise sd on their scale, worked out from the data."""
    design = pd.get_dummies(result.X, prefix_sep="[", dtype=float)
    sd = design.std(ddof=0).rename(lambda name: name + "]" * name.startswith("site"))
    posterior = result.idata.posterior
    effect = abs(against_north(posterior["coef"])) * sd[posterior["feature"].to_numpy()].to_numpy()
    if "sigma" not in posterior:
        return effect, np.pi / np.sqrt(3)
    return effect / result.y.std(), posterior["sigma"] / result.y.std()


@pytest.mark.parametrize("options", [{}, {"ci_kind": "hdi", "ci_prob": 0.95}])
def test_it_agrees_with_arviz(gaussian, options):
    table = eg.summary(gaussian.idata, **options).drop(["constant", "site[n]"])
    coef = against_north(gaussian.idata.posterior["coef"]).sel(feature=table.index.tolist())
    theirs = az.summary(coef.to_dataset(name="coef"), round_to="none", **options)
    theirs = theirs.rename(lambda name: name[5:-1]).loc[table.index]
    shared = table.columns.intersection(theirs.columns)
    assert len(shared) == 6
    np.testing.assert_allclose(table[shared], theirs[shared].astype(float), rtol=1e-6)


def test_importance_and_probabilities_follow_their_definitions(either):
    table, (size, noise) = eg.summary(either.idata, threshold=0.2), sizes(either)
    positive = (against_north(either.idata.posterior["coef"]) > 0).mean(["chain", "draw"])
    for column, draws in {
        "importance": size,
        "p_exceeds": size > 0.2 * noise,
        "p_sign": np.maximum(positive, 1 - positive).expand_dims(["chain", "draw"]),
    }.items():
        expected = draws.mean(["chain", "draw"]).to_series()[table.index[:-2]]
        np.testing.assert_allclose(table[column].iloc[:-2], expected)
    assert table["importance"].drop("age").is_monotonic_decreasing
    assert set(table.index[:3]) == {"$x^2", "a/b", "site[s]"}


def test_a_constant_column_is_last_and_zero(gaussian):
    row = eg.summary(gaussian.idata).iloc[-1]
    assert row.name == "constant"
    assert (row[["mean", "sd", "eti89_lb", "eti89_ub", "importance", "p_nonzero"]] == 0).all()
    assert row[["p_sign", "r_hat", "ess_bulk"]].isna().all()


def test_by_group(gaussian):
    features, groups = (
        eg.summary(gaussian.idata, by=by, threshold=0.1) for by in ("feature", "group")
    )
    members = features.groupby("group")
    assert groups["n_features"].to_dict() == members.size().to_dict()
    assert groups.loc["junk", "r_hat"] == members["r_hat"].max()["junk"]
    assert groups.loc["junk", "ess_bulk"] == members["ess_bulk"].min()["junk"]
    size, noise = sizes(gaussian)
    norm = np.hypot(size.sel(feature="u"), size.sel(feature="v"))
    expected = norm.mean(), norm.quantile(0.945), (norm > 0.1 * noise).mean()
    np.testing.assert_allclose(groups.loc["junk", ["mean", "eti89_ub", "p_exceeds"]], expected)
    assert groups["mean"].iloc[:3].is_monotonic_decreasing


def test_by_labels_of_columns_or_of_features(gaussian):
    expected = eg.summary(gaussian.idata, by="group")
    labels = np.array(["$x^2", "a/b", "age", "junk", "junk", "site", "constant"])
    of_features = eg.summary(gaussian.idata)["group"]
    for by in [
        labels,
        pd.Series(labels, gaussian.X.columns).iloc[::-1],
        {"u": "junk", "v": "junk"},
        np.repeat(labels, [1, 1, 1, 1, 1, 3, 1]).tolist(),
        of_features,
    ]:
        pd.testing.assert_frame_equal(eg.summary(gaussian.idata, by=by), expected)
    with pytest.raises(ValueError, match="by refers to 'w'"):
        eg.summary(gaussian.idata, by={"w": "junk"})


def test_unpenalized_columns_follow_the_ranking(fit):
    X = np.random.default_rng(0).standard_normal((60, 4))
    table = eg.summary(fit(X[:, :3], X @ [5, 1, 0, 1], unpenalized=[0]).idata)
    assert table["unpenalized"].to_dict() == {"x1": False, "x2": False, "x0": True}
    assert table.index.tolist() == ["x1", "x2", "x0"]
    assert table["p_nonzero"].isna().tolist() == [False, False, True]
    assert "no p_nonzero" in " ".join(str(table).split())
    assert "no p_nonzero" not in " ".join(str(table.head(2)).split())


def test_the_map_estimate_is_matched_by_name(gaussian, logistic):
    X, y, idata = gaussian
    em = eg.EPGIGRegressor(groups={"u": "junk", "v": "junk"}, unpenalized=["age"])
    table = eg.summary(idata, em=em.fit(X.iloc[:, ::-1], y))
    assert table["em_estimate"].to_dict() == estimates(em).to_dict()
    np.testing.assert_allclose(
        eg.summary(idata, em=True)["em_estimate"], table["em_estimate"], atol=1e-3
    )
    size = eg.summary(idata, by="group", em=em).loc["a/b", "em_estimate"]
    assert size == pytest.approx(-table.loc["a/b", "em_estimate"] * X["a/b"].std(ddof=0) / y.std())

    with pytest.raises(TypeError, match="EPGIGClassifier"):
        eg.summary(logistic.idata, em=em)
    with pytest.raises(ValueError, match="only one has 'a/b'"):
        eg.summary(idata, em=em.fit(X.drop(columns="a/b"), y))
    with pytest.raises(ValueError, match="not fitted"):
        eg.summary(idata, em=eg.EPGIGRegressor())


@pytest.mark.parametrize(
    "option", [{"by": "row"}, {"threshold": 0}, {"ci_prob": 95}, {"ci_kind": "widest"}]
)
def test_bad_options_are_named(gaussian, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        eg.summary(gaussian.idata, **option)


def test_em_fits_the_same_family_and_rows(robust, binomial, rows):
    given = {name: rows[name] for name in ("sample_weight", "offset")}
    for result, em in [
        (robust, eg.EPGIGRegressor(family="student_t").fit(robust.X, robust.y, **given)),
        (binomial, eg.EPGIGClassifier().fit(binomial.X, binomial.y, **rows)),
    ]:
        table = eg.summary(result.idata, em=True)
        np.testing.assert_allclose(
            table["em_estimate"][em.feature_names_], estimates(em), atol=1e-3
        )
        assert set(table.index[:3]) == {"$x^2", "a/b", "site[s]"}


def test_a_shift_of_all_levels_changes_no_row(gaussian):
    shifted = gaussian.idata.copy(deep=True)
    coef = shifted.posterior["coef"]
    coef += coef["feature"].str.startswith("site") * 10 * shifted.posterior["sigma"]
    for by in "feature", "group":
        before, after = (eg.summary(idata, by=by) for idata in (gaussian.idata, shifted))
        shown = before.columns[:4]
        np.testing.assert_allclose(after.loc[before.index, shown], before[shown], atol=1e-9)


def test_levels_are_against_the_reference_that_is_named(gaussian):
    table, coef = eg.summary(gaussian.idata, reference={"site": "s"}), gaussian.idata.posterior.coef
    difference = coef.sel(feature="site[w]") - coef.sel(feature="site[s]")
    assert table.loc["site[w]", "mean"] == pytest.approx(difference.mean())
    assert table.loc["site[w]", "sd"] == pytest.approx(difference.std(ddof=1))
    assert table.loc[["site[w]", "site[s]", "u"], "reference"].tolist() == ["s", "s", ""]
    assert table.loc[["site[n]", "site[w]", "site[s]"], "p_nonzero"].tolist() == [1, 1, 0]
    for options, message in [
        ({"reference": {"site": "east"}}, "'east', which is no level of 'site'"),
        ({"reference": {"u": 0}}, "'u', which is not a categorical"),
        ({"reference": {"place": "s"}}, "reference refers to 'place'"),
        ({"reference": {"site": "s"}, "by": "group"}, "goes with by='feature'"),
        ({"reference": "s"}, "must map columns to levels"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            eg.summary(gaussian.idata, **options)


def test_an_estimator_has_a_table_whose_reference_may_be_any_level(gaussian):
    X, y = gaussian.X[["site", "$x^2"]], gaussian.y
    fit = eg.EPGIGRegressor(unpenalized=list(X), strength=1, concavity=0).fit(X, y)
    design = np.column_stack([X["site"] == "n", X["site"] == "s", X["$x^2"], np.ones(len(X))])
    table = eg.summary(fit, reference={"site": "w"})
    expected = np.linalg.lstsq(design, y)[0][:3]
    np.testing.assert_allclose(
        table.loc[["site[n]", "site[s]", "$x^2"], "estimate"], expected, 1e-4
    )
    with pytest.raises(ValueError, match="only reference"):
        eg.summary(fit, ci_prob=0.9)
    with pytest.raises(ValueError, match="not fitted"):
        eg.summary(eg.EPGIGClassifier())


@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifier_has_a_table(gaussian, classes):
    X, y = gaussian.X.drop(columns="site"), pd.qcut(gaussian.y, classes, labels=False)
    fit = eg.EPGIGClassifier(strength=3, concavity=0).fit(X, y)
    table = eg.summary(fit)
    assert table.index.get_level_values("feature")[0] == "$x^2"
    np.testing.assert_array_equal(np.ravel(table.loc["$x^2", "estimate"]), fit.coef_[:, 0])


def test_the_interval_is_printed_at_80_columns(gaussian, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    table = eg.summary(gaussian.idata).head(3)
    header, _, *rows = str(table).splitlines()
    assert max(map(len, [header, *rows])) <= 80
    assert {"mean", "sd", "eti89_lb", "eti89_ub", "p_nonzero"} <= set(header.split())
    assert rows[3].startswith("Not shown:")
    assert f"(at most {table['r_hat'].max():.2f})" in " ".join(rows)
    # The smallest effect keeps its digits.
    printed = next(row for row in rows if row.startswith("a/b")).split()[1]
    assert float(printed) == pytest.approx(table.loc["a/b", "mean"], rel=0.01)
    for other in table.T, table.describe(), table.iloc[:0], table[["group"]], table.isna():
        assert str(other)
