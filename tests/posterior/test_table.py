import arviz as az
import numpy as np
import pandas as pd
import pytest

import pymc_epgig as eg


def sizes(result):
    """Standardised effects and the noise sd on their scale, worked out from the data."""
    design = pd.get_dummies(result.X, prefix_sep="[", dtype=float)
    sd = design.std(ddof=0).rename(lambda name: name + "]" * name.startswith("site"))
    posterior = result.idata.posterior
    effect = abs(posterior["coef"]) * sd[posterior["feature"].to_numpy()].to_numpy()
    if "sigma" not in posterior:
        return effect, np.pi / np.sqrt(3)
    return effect / result.y.std(), posterior["sigma"] / result.y.std()


@pytest.mark.parametrize("options", [{}, {"ci_kind": "hdi", "ci_prob": 0.95}])
def test_it_agrees_with_arviz(gaussian, options):
    table = eg.summary(gaussian.idata, **options).drop("constant")
    theirs = az.summary(gaussian.idata, var_names="coef", round_to="none", **options)
    theirs = theirs.rename(lambda name: name[5:-1]).loc[table.index]
    shared = table.columns.intersection(theirs.columns)
    assert len(shared) == 6
    np.testing.assert_allclose(table[shared], theirs[shared].astype(float), rtol=1e-6)


def test_importance_and_probabilities_follow_their_definitions(either):
    table, (size, noise) = eg.summary(either.idata, threshold=0.2), sizes(either)
    positive = (either.idata.posterior["coef"] > 0).mean(["chain", "draw"])
    for column, draws in {
        "importance": size,
        "p_nonzero": size > 0.2 * noise,
        "p_sign": np.maximum(positive, 1 - positive).expand_dims(["chain", "draw"]),
    }.items():
        expected = draws.mean(["chain", "draw"]).to_series()[table.index[:-1]]
        np.testing.assert_allclose(table[column].iloc[:-1], expected)
    assert table["importance"].is_monotonic_decreasing
    assert set(table.index[:3]) == {"$x^2", "a/b", "site[s]"}


def test_a_constant_column_is_last_and_zero(gaussian):
    row = eg.summary(gaussian.idata).iloc[-1]
    assert row.name == "constant"
    assert (row[["mean", "sd", "eti89_lb", "eti89_ub", "importance", "p_nonzero"]] == 0).all()
    assert row[["p_sign", "r_hat", "ess_bulk"]].isna().all()


def test_by_group(gaussian):
    features, groups = (eg.summary(gaussian.idata, by=by) for by in ("feature", "group"))
    members = features.groupby("group")
    assert groups["n_features"].to_dict() == members.size().to_dict()
    assert groups.loc["junk", "r_hat"] == members["r_hat"].max()["junk"]
    assert groups.loc["site", "ess_bulk"] == members["ess_bulk"].min()["site"]
    size, noise = sizes(gaussian)
    norm = np.hypot(size.sel(feature="u"), size.sel(feature="v"))
    expected = norm.mean(), norm.quantile(0.945), (norm > 0.1 * noise).mean()
    np.testing.assert_allclose(groups.loc["junk", ["mean", "eti89_ub", "p_nonzero"]], expected)
    assert groups["mean"].is_monotonic_decreasing


def test_the_map_estimate_is_matched_by_name(gaussian, logistic):
    X, y, idata = gaussian
    em = eg.EPGIGRegressor(groups={"u": "junk", "v": "junk"}, unpenalized=["age"])
    table = eg.summary(idata, em=em.fit(X.iloc[:, ::-1], y))
    assert table["em_estimate"].to_dict() == dict(zip(em.feature_names_, em.coef_, strict=True))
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
            table["em_estimate"][em.feature_names_], em.coef_.ravel(), atol=1e-3
        )
        assert set(table.index[:3]) == {"$x^2", "a/b", "site[s]"}
