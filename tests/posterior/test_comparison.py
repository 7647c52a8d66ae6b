import _thread
import threading
import time

import arviz as az
import joblib
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit

import pymc_epgig as eg
from pymc_epgig.gibbs.chain import Chain
from pymc_epgig.posterior.selection.divergences import _Squares
from pymc_epgig.posterior.validation.refits import TUNE, Refits

QUICK = {"cv": 3, "draws": 100, "n_jobs": 1, "random_seed": 0}
# From 300 draws, one of 120 Pareto k estimates is often high by chance.
few_draws = pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")


@few_draws
def test_kfold_agrees_with_psis_and_is_compared(gaussian, fit):
    X, y, _ = gaussian
    idata = fit(X, y, draws=1000, groups={"u": "junk", "v": "junk"}, unpenalized=["age"]).idata
    score, loo = eg.kfold(idata, draws=1500, n_jobs=1, random_seed=0), az.loo(idata)
    assert score.elpd == pytest.approx(loo.elpd, abs=3)
    assert score.p == pytest.approx(loo.p, abs=3)
    assert score.se == pytest.approx(loo.se, rel=0.1)
    assert xr.corr(score.elpd_i, loo.elpd_i) > 0.98
    assert "10-fold" in str(score)
    poor = fit(X[["u", "v"]], y).idata
    assert az.compare({"poor": eg.kfold(poor, **QUICK), "full": score}).index[0] == "full"
    assert az.compare({"poor": poor, "full": idata}).index[0] == "full"


def test_a_fold_is_scored_by_a_fit_to_the_other_rows(logistic, fit):
    X, y, idata = logistic
    score = eg.kfold(idata, cv=KFold(2), draws=4000, random_seed=0)
    half = fit(X.iloc[60:], y[60:], draws=2000, family="logistic").idata
    sick = eg.predict(half, X.iloc[:60]).predictions["mean"].mean(["chain", "draw"])
    np.testing.assert_allclose(
        np.exp(score.elpd_i[:60]), np.where(y[:60] == "sick", sick, 1 - sick), atol=0.06
    )


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_the_result_does_not_depend_on_the_workers(gaussian):
    def run(n_jobs):
        options = QUICK | {"n_jobs": n_jobs, "draws": 20}
        curve = eg.select(gaussian.idata, **options).curve
        return [*eg.kfold(gaussian.idata, **options).elpd_i.to_numpy(), *curve["elpd"]]

    alone = run(1)
    assert run(2) == alone
    for backend in ("loky", "multiprocessing"):
        with joblib.parallel_config(backend=backend):
            assert run(2) == alone


def test_every_kind_of_seed_repeats(gaussian):
    def run(seed):
        return eg.kfold(gaussian.idata, cv=2, draws=10, n_jobs=1, random_seed=seed).elpd

    sequence = np.random.SeedSequence(1)
    assert run(sequence) == run(sequence) == run(1) == run(np.random.default_rng(1))
    assert run(np.random.RandomState(1)) == run(np.random.RandomState(1)) != run(2)
    with pytest.raises(ValueError, match="random_seed"):
        run("one")


def test_folds_are_stratified_and_fixed(fit):
    X, y = np.random.default_rng(0).standard_normal((100, 2)), np.arange(100) < 5
    idata = fit(X, y, family="logistic").idata
    first, second = (Refits.plan(idata, 5).folds for _ in range(2))
    assert [(test.sum(), test @ y) for _, test in first] == [(20, 1)] * 5
    np.testing.assert_equal(first, second)
    assert len(Refits.plan(idata, GroupKFold(4).split(X, groups=np.arange(100) % 8)).folds) == 4
    rows = np.arange(100)
    for cv, message in [
        (1, "at least 2"),
        (ShuffleSplit(3, random_state=0), "exactly once"),
        ([(rows, rows)], "trains on rows that it holds out"),
        (KFold(2), "Fold 0 of cv has only one class"),
    ]:
        with pytest.raises(ValueError, match=message):
            eg.kfold(idata, cv=cv)


def test_copies_stay_together_and_a_fold_needs_two_values(fit):
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.normal(size=(30, 3)), (2, 1)), np.tile(rng.normal(size=30), 2)
    for _, test in Refits.plan(fit(X, y).idata, 5).folds:
        np.testing.assert_array_equal(test[:30], test[30:])
    with pytest.raises(ValueError, match="Fold 0 of cv leaves fewer than two values"):
        eg.kfold(fit(X, 1.0 * (np.arange(60) < 5)).idata, cv=KFold(2))


@pytest.mark.parametrize("name", ["robust", "binomial"])
def test_held_out_densities_are_scipys(request, name, rows):
    X, y, idata = request.getfixturevalue(name)
    given = {k: v for k, v in rows.items() if k in idata.constant_data}
    train, test = ({k: v[part] for k, v in given.items()} for part in (slice(60), slice(60, None)))
    family = "logistic" if "trials" in given else "student_t"
    model = eg.build_model(X[:60], y[:60], family=family, **train)
    half = eg.sample(model, draws=3000, chains=1, cores=1, random_seed=0)
    weights, posterior = test.pop("sample_weight"), half.posterior
    mean = eg.predict(half, X[60:], **test).predictions["mean"]
    if "trials" in given:
        density = stats.binom.pmf(y[60:], test["trials"], mean)
    else:
        nu, sigma = (posterior[k].to_numpy()[..., None] for k in ("nu", "sigma"))
        density = stats.t.pdf(y[60:], nu, mean, sigma)
    score = eg.kfold(idata, cv=KFold(2), draws=3000, n_jobs=1, random_seed=0)
    expected = np.log(density.mean(axis=(0, 1))).repeat(weights)
    np.testing.assert_allclose(score.elpd_i[-len(expected) :], expected, rtol=0.1, atol=0.05)


@pytest.mark.parametrize("coarse", [False, True])
def test_integer_weights_score_as_repeated_rows(fit, coarse):
    rng = np.random.default_rng(0)
    if coarse:
        table, family = np.indices((2, 2, 2)).reshape(3, 8).T, "logistic"
        X, y = table[:, :2], table[:, 2]
        weights = np.where(X[:, 0] == y, 40, 10) + np.arange(8)
    else:
        X, weights, family = rng.normal(size=(50, 2)), rng.integers(4, size=50), "gaussian"
        y = X[:, 0] + rng.normal(size=50)
    copies, options = np.repeat(np.arange(len(y)), weights), QUICK | {"draws": 600 + 3000 * coarse}
    weighted = eg.kfold(fit(X, y, family=family, sample_weight=weights).idata, **options)
    repeated = eg.kfold(fit(X[copies], y[copies], family=family).idata, **options)
    by_row = np.bincount(copies, repeated.elpd_i, len(y))
    np.testing.assert_allclose(np.bincount(copies, weighted.elpd_i, len(y)), by_row, rtol=0.05)
    assert weighted.se == pytest.approx(repeated.se, rel=0.05)
    assert weighted.p == pytest.approx(repeated.p, abs=1)


@few_draws
def test_loo_takes_rows_that_are_certain_or_weightless(fit):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(80, 1)), np.arange(80) != 1
    y = X[:, 0] + 0.5 * rng.normal(size=80) > 0
    offset, y[0] = 800.0 * (np.arange(80) == 0), True
    idata = fit(X, y, family="logistic", sample_weight=1.0 * weights, offset=offset).idata
    assert abs(idata.log_likelihood["y"][..., :2]).max() < 1e-290
    loo = az.loo(idata)
    np.testing.assert_allclose(loo.elpd_i[:2], 0, atol=1e-12)
    assert loo.elpd == pytest.approx(az.loo(idata.isel(observation=slice(2, None))).elpd)


@few_draws
@pytest.mark.filterwarnings("ignore:Comparing LOO-CV to K-fold")
@pytest.mark.parametrize("column", ["constant", "u"])
def test_a_model_with_nothing_to_shrink_is_a_baseline(either, fit, column):
    X, y, full = either
    family = "gaussian" if "sigma" in full.posterior else "logistic"
    idata = fit(X[[column]], y, draws=500, family=family, unpenalized=["u"] * (column == "u")).idata
    assert eg.summary(idata, em=True).index.tolist() == [column]
    level = np.mean(y if family == "gaussian" else y == "sick")
    assert eg.predict(idata, X).predictions["mean"].mean() == pytest.approx(level, abs=0.05)
    score = eg.kfold(idata, **QUICK)
    assert score.elpd == pytest.approx(az.loo(idata).elpd, abs=4)
    assert az.compare({"baseline": score, "full": az.loo(full)}).index[0] == "full"
    selection = eg.select(idata, **QUICK)
    assert (selection.size, selection.features) == (0, ["u"] * (column == "u"))
    assert "nothing to select" in repr(selection)
    assert selection.predict(X).predictions["mean"].mean() == pytest.approx(level, abs=0.05)


@pytest.mark.parametrize(
    ("run", "owner", "name"), [(eg.kfold, Chain, "advance"), (eg.select, _Squares, "fit")]
)
def test_ctrl_c_stops_the_threads(gaussian, monkeypatch, run, owner, name):
    original, calls, first = getattr(owner, name), [], threading.Lock()

    def slow(*args, **options):
        if first.acquire(blocking=False):
            _thread.interrupt_main()
        time.sleep(0.1)
        calls.append(name)
        return original(*args, **options)

    monkeypatch.setattr(owner, name, slow)
    with pytest.raises(KeyboardInterrupt):
        run(gaussian.idata, **QUICK | {"n_jobs": 2})
    ended = len(calls)
    time.sleep(0.3)
    assert len(calls) == ended <= 6


def test_a_fold_cannot_collapse_sigma_unseen(fit, caplog):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(24, 18)), rng.normal(size=24)
    with pytest.raises(ValueError, match=r"outside fold 0 of cv.*sigma would sink to 0"):
        eg.kfold(fit(X, y, sample_weight=np.full(24, 3)).idata, **QUICK)
    y = X[:, 0] + 1e-5 * y + (np.arange(24) == 9)
    eg.kfold(fit(X[:, :2], y).idata, **QUICK | {"cv": KFold(3)})
    assert "Without fold 1 of cv, sigma sinks" in caplog.text


def test_held_out_predictions_are_those_of_the_other_rows(robust, fit, rows):
    X, y, idata = robust
    predictions = eg.kfold(idata, **QUICK | {"cv": KFold(2), "draws": 3000}).predictions
    weights, offset = rows["sample_weight"], rows["offset"]
    given = {"sample_weight": weights[:60], "offset": offset[:60]}
    half = fit(X[:60], y[:60], draws=1500, family="student_t", **given)
    other, own = (
        eg.predict(i, X, offset=offset).predictions["mean"].mean(["chain", "draw"]).to_numpy()
        for i in (half.idata, idata)
    )
    held = (np.arange(120) >= 60) & (weights > 0)
    assert np.abs(predictions["mean"] - other)[held].mean() < np.abs(own - other)[held].mean() / 4
    np.testing.assert_allclose(predictions["mean"][weights == 0], own[weights == 0])


def test_refits_that_disagree_are_reported(gaussian, monkeypatch, caplog):
    eg.kfold(gaussian.idata, **QUICK)
    assert "disagree" not in caplog.text

    def stay(self, design, rows, thin, tune):
        rows[:] = 1.0
        noise = self.rng.normal(0, 1e-4, (len(rows), 1))
        rows[:, : len(self.state.coef)] = self.state.coef + noise

    monkeypatch.setattr(Chain, "advance", stay)
    eg.kfold(gaussian.idata, **QUICK)
    assert "In 3 of 3 refits the chains disagree" in caplog.text


def test_an_interrupted_refit_is_not_used(gaussian, monkeypatch):
    advance = Chain.advance

    def interrupted(self, design, rows, thin, tune):
        if self.steps > TUNE:
            raise KeyboardInterrupt
        advance(self, design, rows, thin, tune=tune)

    monkeypatch.setattr("pymc_epgig.gibbs.driver.ROUND", 0.0)
    monkeypatch.setattr(Chain, "advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        eg.kfold(gaussian.idata, **QUICK)


@few_draws
def test_a_result_of_pm_sample_works_throughout(gaussian, tmp_path):
    X, y, gibbs = gaussian
    with eg.build_model(X, y, groups={"u": "junk", "v": "junk"}, unpenalized=["age"]):
        idata = pm.sample(150, tune=200, chains=2, cores=1, random_seed=0, progressbar=False)
        pm.compute_log_likelihood(idata, progressbar=False)
    assert idata.posterior.attrs["inference_library"] == "nutpie"
    assert abs(az.compare({"nuts": idata, "gibbs": gibbs})["elpd_diff"]).max() < 2
    assert set(eg.select(idata, **QUICK).selected) == {"$x^2", "a/b", "site"}
    assert "global_scale" in [
        ax.get_title("left") for ax in eg.plots.plot_traces(idata, n_worst=20)
    ]
    eg.without_data(idata).to_netcdf(tmp_path / "nuts.nc")
    saved = az.from_netcdf(tmp_path / "nuts.nc")
    assert eg.summary(saved).index[0] == "$x^2"
    ours, theirs = (
        eg.predict(i, X).predictions["mean"].mean(["chain", "draw"]) for i in (saved, gibbs)
    )
    np.testing.assert_allclose(ours, theirs, atol=0.15)
