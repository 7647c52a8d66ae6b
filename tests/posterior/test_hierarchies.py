"""Blocks and random intercepts, in everything that follows the fit."""

import pickle
from collections import namedtuple
from dataclasses import replace

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.model_selection import GroupKFold, KFold

import pymc_epgig as eg
from pymc_epgig.posterior.draws import Draws, Rows
from pymc_epgig.posterior.selection.projection import project
from pymc_epgig.posterior.source import Source
from pymc_epgig.posterior.validation.kfold import held_out_density

Fit = namedtuple("Fit", "X y idata")
QUICK = {"cv": 3, "draws": 100, "n_jobs": 1, "random_seed": 0, "progressbar": False}
DIMS = "chain", "draw"
TERMS = {"random": ["who", "site"], "blocks": {"clinic": ["age", "dose"]}, "unpenalized": ["free"]}


@pytest.fixture(scope="module")
def fit():
    def run(X, y, **options):
        # Refits are thinned as the fit was.
        settings = {"draws": 400, "chains": 2, "cores": 1, "thin": 1, "progressbar": False}
        return Fit(X, y, eg.sample(eg.build_model(X, y, **options), random_seed=0, **settings))

    return run


@pytest.fixture(scope="module")
def table():
    """Subjects of unequal sizes, crossed with sites. Age is constant within a subject."""
    rng = np.random.default_rng(0)
    who, site = np.append(np.arange(30), rng.integers(30, size=170)), rng.integers(4, size=200)
    X = pd.DataFrame(rng.standard_normal((200, 5)), columns=["dose", "free", "g1", "g2", "g3"])
    X = X.assign(age=rng.standard_normal(30)[who], who=[f"Person {k}" for k in who], site=site)
    X["g1"] += X["dose"]
    linear = 2 * X["age"] + X["dose"] + X["g1"] + 1.5 * rng.standard_normal(30)[who] + 0.3 * site
    return X, linear.to_numpy()


@pytest.fixture(scope="module")
def mixed(table, fit):
    X, linear = table
    return fit(
        X,
        linear + np.random.default_rng(1).standard_normal(200),
        prior={"clinic": eg.priors.cauchy()},
        **TERMS,
    )


def parts_by_hand(posterior, X):
    parts = {
        name: posterior["coef"].sel(feature=name).to_numpy()[..., None] * X[name].to_numpy()
        for name in posterior["feature"].to_numpy()
    }
    for name in posterior["grouping"].to_numpy():
        labels = [f"{name}[{value}]" for value in X[name]]
        effects = posterior["random_effect"].sel(level=labels).transpose(*DIMS, ..., "level")
        parts[name] = effects.to_numpy()
    return parts


def linear_by_hand(posterior, X):
    return posterior["intercept"].to_numpy()[..., None] + sum(parts_by_hand(posterior, X).values())


def test_a_known_level_has_its_own_effect(mixed):
    X, y, idata = mixed
    rows = X.iloc[::-7, ::-1]
    predictions = eg.predict(idata, rows).predictions
    np.testing.assert_allclose(predictions["linear"], linear_by_hand(idata.posterior, rows))
    assert not predictions["new_level"].any()
    sigma = idata.posterior["sigma"].to_numpy()[..., None]
    density = stats.norm.logpdf(y, linear_by_hand(idata.posterior, X), sigma)
    np.testing.assert_allclose(idata.log_likelihood["y"], density)
    checked = eg.with_predictive(idata.drop_nodes("log_likelihood"))
    np.testing.assert_allclose(checked.log_likelihood["y"], density)


def test_the_rows_of_a_new_level_share_a_draw_from_the_population(mixed):
    X, _, idata = mixed
    rows = X.iloc[[0] * 201].assign(who=["new 0", *(f"new {k}" for k in range(200))])
    predictions = eg.predict(idata, rows, random_seed=0).predictions
    linear = predictions["linear"].to_numpy()
    np.testing.assert_array_equal(linear[..., 0], linear[..., 1])
    known = parts_by_hand(idata.posterior, X[:1])["who"] - linear_by_hand(idata.posterior, X[:1])
    sd = idata.posterior["random_sd"].sel(grouping=["who"]).to_numpy()
    assert stats.kstest(((linear[..., 1:] + known) / sd).ravel(), "norm").pvalue > 0.001
    assert predictions["new_level"].all()


def test_bad_input_is_named(mixed):
    X, _, idata = mixed
    with pytest.raises(ValueError, match="lacks the grouping column 'who'"):
        eg.predict(idata, X.drop(columns="who"))
    with pytest.raises(ValueError, match=r"who.*missing"):
        eg.predict(idata, X[:2].assign(who=["Person 1", None]))
    with pytest.raises(ValueError, match="'level' of idata must be whole"):
        eg.predict(idata.isel(level=slice(5), missing_dims="ignore"), X)
    with pytest.raises(ValueError, match="cannot go with"):
        eg.summary(idata, by="block", em=True)


def test_folds_keep_subjects_whole_and_say_so(mixed):
    X, _, idata = mixed
    new, known = eg.kfold(idata, **QUICK), eg.kfold(idata, **QUICK | {"cv": KFold(3)})
    assert (new.together, known.together) == ("who", None)
    assert "each 'who' together" in repr(new)
    assert "together" not in repr(known)
    assert known.elpd > new.elpd + 30
    totals = (new.elpd_i - new.elpd_i.mean()).to_series().groupby(X["who"]).sum()
    assert new.se == pytest.approx(np.linalg.norm(totals))
    own = list(GroupKFold(2).split(X, groups=X["who"]))
    assert eg.kfold(idata, **QUICK | {"cv": own}).together == "who"
    assert az.compare({"new": new, "known": known}).index[0] == "known"


def test_a_new_level_is_integrated_out_of_a_gaussian_score(mixed):
    X, y, idata = mixed
    draws, posterior = Draws.read(idata), idata.posterior
    rows, new = Rows(*draws.spec.training_data(idata)), (X["who"] == "Person 7").to_numpy()
    held = new | (X.index > 190)
    ours = held_out_density(draws, rows.weighted(1.0 * ~held), rows.weighted(1.0 * held))
    mean = linear_by_hand(posterior, X) - new * parts_by_hand(posterior, X)["who"]
    between = posterior["random_sd"].sel(grouping=["who"]).to_numpy()
    sd = np.hypot(posterior["sigma"].to_numpy()[..., None], new * between)
    np.testing.assert_allclose(ours, np.log(stats.norm.pdf(y, mean, sd).mean(axis=(0, 1)))[held])


def covariance(idata, X):
    """That of the rows, in units of the noise, as the code under test takes the sds."""
    precision = Source.read(idata).information / Draws.read(idata).spec.response_sd ** 2 / len(X)
    sds = idata.posterior["random_sd"].median(DIMS).to_series()
    same = {name: np.equal.outer(*[X[name].to_numpy()] * 2) for name in sds.index}
    return np.eye(len(X)) + precision * sum(sds[name] ** 2 * same[name] for name in same)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_columns_have_the_information_of_generalised_least_squares(mixed, layout):
    X, _, idata = mixed
    source, inverse = Source.read(idata), np.linalg.inv(covariance(idata, X))
    columns = replace(source, rows=source.rows._replace(X=layout(source.rows.X))).columns
    Z, F = stats.zscore(source.rows.X), np.column_stack([np.ones(200), X["free"]])
    inverse -= inverse @ F @ np.linalg.solve(F.T @ inverse @ F, F.T @ inverse)
    np.testing.assert_allclose(columns.products(columns), Z.T @ inverse @ Z / 200, atol=1e-9)


def test_projection_is_generalised_least_squares(mixed):
    X, _, idata = mixed
    draws = Draws.read(idata)
    rows, kept = Rows(*draws.spec.training_data(idata)), np.array([0, 5])
    (submodel,), inverse = project(draws, rows, kept, [2]), np.linalg.inv(covariance(idata, X))
    F = np.column_stack([np.ones(200), rows.X[:, kept]])
    exact = np.linalg.solve(F.T @ inverse @ F, F.T @ inverse @ rows.X @ draws.coef[1, 7])
    np.testing.assert_allclose(submodel.coef[1, 7], exact[1:], rtol=1e-3)


def test_what_a_submodel_leaves_out_joins_the_intercepts_or_the_noise(mixed):
    X, _, idata = mixed
    draws = Draws.read(idata)
    rows = Rows(*draws.spec.training_data(idata))

    def without(name):
        kept = np.flatnonzero(draws.names != name)
        (submodel,) = project(draws, rows, kept, [len(kept)])
        missed = (submodel.at(rows.narrowed(kept)) - draws.at(rows)).std()
        noise = np.mean(submodel.parameters[0] ** 2 - draws.parameters[0] ** 2)
        return missed, noise, np.mean((submodel.spreads**2 - draws.spreads**2)[..., 0])

    np.testing.assert_allclose(without("nothing"), 0, atol=1e-4)
    missed, noise, between = without("age")
    assert max(missed, noise) < 0.2
    assert between == pytest.approx(np.mean(draws.coef[..., 5] ** 2) * X["age"].var(), rel=0.1)
    missed, noise, between = without("g1")
    assert noise == pytest.approx(1, abs=0.3)
    assert between < 0.1


def test_selection_keeps_the_intercepts_but_its_pickle_does_not(mixed):
    X, _, idata = mixed
    selection = eg.select(idata, **QUICK)
    assert sorted(selection.selected) == ["age", "dose", "g1"]
    assert "each 'who' together" in repr(selection)
    linear = selection.predict(X[selection.columns]).predictions["linear"]
    np.testing.assert_allclose(linear, linear_by_hand(selection.submodel.posterior, X))
    assert b"Person" not in pickle.dumps(selection.submodel["constant_data"].to_dataset())
    saved = pickle.dumps(selection)
    for encoding in "utf-8", "utf-32-le":
        assert "Person".encode(encoding) not in saved
    assert "random_effect" in selection.submodel.posterior
    for loaded in pickle.loads(saved), pickle.loads(saved).resize(1):
        with pytest.warns(UserWarning, match="every level is predicted as a new one"):
            assert loaded.predict(X).predictions["new_level"].all()


def test_a_submodel_of_no_features_has_an_empty_summary(mixed, fit):
    idata = fit(mixed.X[["dose", "g2"]], mixed.y).idata
    submodel = eg.select(idata, max_size=1, **QUICK).resize(0).submodel
    for by in "feature", "group":
        assert eg.summary(submodel, by=by).empty


def test_shares_of_the_variance(mixed):
    X, _, idata = mixed
    table, parts = eg.summary(idata, by="block"), parts_by_hand(idata.posterior, X)
    members = {
        "clinic": ["dose", "age"],
        "other": ["g1", "g2", "g3"],
        "unpenalized": ["free"],
        "random[who]": ["who"],
        "random[site]": ["site"],
    }
    assert table.index.tolist() == list(members)
    total = sum(parts.values())
    total -= total.mean(axis=-1, keepdims=True)
    for name, own in members.items():
        share = np.vecdot(sum(parts[k] for k in own), total) / np.vecdot(total, total)
        assert table.loc[name, "share"] == pytest.approx(share.mean())
        assert table.loc[name, "eti89_ub"] == pytest.approx(np.quantile(share, 0.945))
    assert table["n_features"].tolist() == [2, 3, 1, 0, 0]
    assert table["n_levels"].tolist() == [0, 0, 0, 30, 4]
    assert table["scale"].isna().tolist() == [False, False, True, False, False]
    assert table["sparsity"].notna().tolist() == [False, True, False, False, False]
    assert eg.summary(idata)["block"].to_dict() == {
        k: name for name in list(members)[:3] for k in members[name]
    }


@pytest.mark.parametrize("keep", [False, True])
def test_files_hold_the_levels_only_if_asked(mixed, keep, tmp_path):
    X, _, idata = mixed
    eg.without_data(idata, keep_levels=keep).to_netcdf(tmp_path / "shared.nc")
    idata.to_netcdf(tmp_path / "full.nc")
    assert (b"Person" in (tmp_path / "shared.nc").read_bytes()) == keep
    expected = eg.predict(idata, X[:5] if keep else X[:5].assign(who=list("abcde"), site=9))
    with (
        az.from_netcdf(tmp_path / "shared.nc") as saved,
        az.from_netcdf(tmp_path / "full.nc") as full,
    ):
        assert ("random_effect" in saved.posterior) == keep
        for by in "block", "feature":
            for result in saved, full:
                pd.testing.assert_frame_equal(eg.summary(result, by=by), eg.summary(idata, by=by))
        if keep:
            linear = eg.predict(saved, X[:5]).predictions["linear"]
            np.testing.assert_allclose(linear, expected.predictions["linear"])
        else:
            with pytest.warns(UserWarning, match="keep_levels") as caught:
                assert eg.predict(saved, X[:5]).predictions["new_level"].all()
            assert len(caught) == 1


@pytest.mark.parametrize(
    "family",
    ["student_t", "logistic", "poisson", "negative_binomial", "multinomial", "ordinal", "cox"],
)
def test_every_family(table, fit, family):
    (X, linear), rng = table, np.random.default_rng(2)
    latent = linear + rng.logistic(size=200)
    y = {
        "student_t": latent,
        "logistic": latent > 0,
        "multinomial": np.digitize(latent, [-1, 2]),
        "ordinal": np.digitize(latent, [-1, 2]),
        "cox": np.column_stack([rng.exponential(np.exp(-linear / 2)), rng.random(200) < 0.8]),
    }.get(family, rng.poisson(np.exp(linear / 3)))
    weights = 1.0 * (X["who"] != "Person 3")
    idata = fit(X, y, family=family, random=["who"], sample_weight=weights).idata
    checked = eg.with_predictive(idata.drop_nodes("log_likelihood"))
    np.testing.assert_allclose(checked.log_likelihood["y"], idata.log_likelihood["y"], atol=1e-9)
    # A level of no weight is drawn by the sampler from the prior that a new one should have.
    rows = X.iloc[[0] * 21].assign(who=["Person 3", *"abcdefghijklmnopqrst"])
    spread = eg.predict(idata, rows, random_seed=0).predictions["linear"].std(DIMS).to_numpy()
    assert spread[1:].mean() == pytest.approx(spread[0].mean(), rel=0.15)
    assert eg.summary(idata, by="block")["share"].sum() == pytest.approx(1)
    assert np.isfinite(eg.kfold(idata, **QUICK | {"cv": 2}).elpd)
    selection = eg.select(idata, **QUICK | {"cv": 2})
    assert {"age", "g1"} <= set(selection.selected)
    whole = selection.resize(len(selection.ranking))
    ours, full = (eg.predict(r, X[:3]).predictions["mean"] for r in (whole.submodel, idata))
    np.testing.assert_allclose(ours, full, rtol=0.02, atol=0.002)
    plt.close(eg.plots.plot_traces(idata)[0].figure)
    plt.close(eg.plots.plot_forest(idata).figure)
    if family == "cox":
        # Breslow's baseline, with each row's intercept in its risk.
        risks = np.exp(linear_by_hand(idata.posterior, X)) * weights.to_numpy()
        events = np.flatnonzero(y[:, 1] * weights * (y[:, 0] <= 1))
        hazard = (1 / (risks @ (y[:, :1] >= y[events, 0]))).sum(axis=-1)
        curves = eg.predict(idata, X[:1], times=[1], random_seed=0).predictions
        drawn = -np.log(curves["survival"][..., 0, 0]) / curves["mean"][..., 0]
        assert np.mean(drawn / hazard) == pytest.approx(1, abs=0.04)


def test_blocks_have_shares_without_any_grouping(frame, fit):
    X, signal = frame
    y = signal + np.random.default_rng(0).standard_normal(len(X))
    idata = fit(X, y, blocks={"junk": ["u", "v"]}).idata
    tables = [eg.summary(result, by="block") for result in (idata, eg.without_data(idata))]
    assert tables[0].index.tolist() == ["other", "junk"]
    assert tables[0].equals(tables[1])


def test_a_model_of_groupings_alone(mixed, fit):
    X, y, _ = mixed
    idata = fit(X[["who", "site"]], y, random=["who", "site"]).idata
    linear = eg.predict(idata, X).predictions["linear"]
    np.testing.assert_allclose(linear, linear_by_hand(idata.posterior, X))
    assert eg.summary(idata).empty
    assert eg.credible_sets(idata).empty
    assert eg.summary(eg.without_data(idata), by="block").index.tolist() == [
        "random[who]",
        "random[site]",
    ]
    assert eg.select(idata, **QUICK).elpd == pytest.approx(eg.kfold(idata, **QUICK).elpd)
    assert "who[Person" in eg.plots.plot_forest(idata).get_yticklabels()[0].get_text()
    assert eg.plots.plot_forest(eg.without_data(idata)).get_xlabel() == "random sd"
    assert len(eg.plots.plot_traces(idata)) == 5
    plt.close("all")


def test_separated_survival_does_not_overflow(fit):
    X = np.arange(30.0)[:, None]
    idata = fit(X, np.column_stack([30 - X[:, 0], np.ones(30)]), family="cox").idata.copy()
    idata["posterior"]["coef"] = 0 * idata.posterior["coef"] + 100
    idata["posterior"]["intercept"] = 0 * idata.posterior["intercept"] - 1450
    with np.errstate(over="raise"):
        predictions = eg.predict(idata, X).predictions
        eg.with_predictive(idata)
    assert np.isfinite(predictions["mean"]).all()
    assert np.isfinite(predictions["survival"]).all()


def test_a_separate_em_fit_has_the_same_terms(mixed):
    table = eg.summary(mixed.idata, em=True)
    assert (abs(table["em_estimate"] - table["mean"]) < 3 * table["sd"]).all()


def test_each_block_has_its_own_least_effect(fit):
    rng = np.random.default_rng(0)
    X = 10 * np.linalg.qr(stats.zscore(rng.standard_normal((100, 60)))).Q
    idata = fit(X, X[:, 0] + rng.standard_normal(100), blocks={"few": range(4)}).idata.copy()
    # Each effect is of 1.5 standard errors, which counts only where few are that large.
    effects = np.isin(np.arange(60), [0, 1, 2, 3, 50]) * 0.15 / X.std(axis=0)
    idata["posterior"]["coef"] = 0 * idata.posterior["coef"] + effects
    idata["posterior"]["sigma"] = 0 * idata.posterior["sigma"] + 1
    assert eg.summary(idata).query("p_nonzero > 0.5").index.tolist() == ["x50"]
