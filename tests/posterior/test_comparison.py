import arviz as az
import joblib
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit

import pymc_epgig as eg
from pymc_epgig.gibbs.transition import Chain
from pymc_epgig.posterior.refits import Refits

QUICK = {"cv": 3, "draws": 100, "n_jobs": 1, "random_seed": 0}
# From 300 draws, one of 120 Pareto k estimates is often high by chance.
few_draws = pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")


@few_draws
def test_kfold_agrees_with_psis_and_is_compared(gaussian, fit):
    X, y, idata = gaussian
    score, loo = eg.kfold(idata, draws=200, n_jobs=1, random_seed=0), az.loo(idata)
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
    score = eg.kfold(idata, cv=KFold(2), draws=600, random_seed=0)
    half = fit(X.iloc[60:], y[60:], family="logistic").idata
    sick = eg.predict(half, X.iloc[:60]).predictions["mean"].mean(["chain", "draw"])
    np.testing.assert_allclose(
        np.exp(score.elpd_i[:60]), np.where(y[:60] == "sick", sick, 1 - sick), atol=0.06
    )


def test_the_result_does_not_depend_on_the_workers(gaussian):
    def run(n_jobs):
        options = QUICK | {"n_jobs": n_jobs, "draws": 20}
        curve = eg.select(gaussian.idata, **options).curve
        return [*eg.kfold(gaussian.idata, **options).elpd_i.to_numpy(), *curve["elpd"]]

    alone = run(1)
    assert run(2) == alone
    with joblib.parallel_config(backend="loky"):
        assert run(2) == alone


def test_folds_are_stratified_and_fixed(fit):
    X, y = np.random.default_rng(0).standard_normal((100, 2)), np.arange(100) < 5
    idata = fit(X, y, family="logistic").idata
    first, second = (Refits.plan(idata, 5).folds for _ in range(2))
    assert [(len(test), y[test].sum()) for _, test in first] == [(20, 1)] * 5
    np.testing.assert_equal(first, second)
    assert len(Refits.plan(idata, 1000).folds) == 100
    assert len(Refits.plan(idata, GroupKFold(4).split(X, groups=np.arange(100) % 8)).folds) == 4
    rows = np.arange(100)
    for cv, message in [
        (1, "at least 2"),
        (ShuffleSplit(3, random_state=0), "exactly once"),
        ([(rows, rows)], "trains on rows that it holds out"),
        (KFold(2), "Fold 0 of cv leaves fewer than two values"),
    ]:
        with pytest.raises(ValueError, match=message):
            eg.kfold(idata, cv=cv)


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
        if self.steps > 200:
            raise KeyboardInterrupt
        advance(self, design, rows, thin, tune=tune)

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
