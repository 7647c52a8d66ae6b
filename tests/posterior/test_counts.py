"""ArviZ compares models of a table of counts as it does those of the table's rows."""

import arviz as az
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import pymc_epgig as eg
from pymc_epgig.posterior import checks
from pymc_epgig.posterior.validation import kfold as comparison

#: Two columns, of which the first predicts the third. The last row is never seen.
TABLE = np.vstack([np.indices((2, 2, 2)).reshape(3, 8).T, [0, 0, 0]])
COUNTS = np.where(TABLE[:, 0] == TABLE[:, 2], 60, 25) + np.array([0, 3, 5, 1, 2, 0, 4, 2, -60])
ROWS = np.arange(9).repeat(COUNTS)


@pytest.fixture(scope="module")
def results(fit):
    def both(table, **options):
        return {
            name: fit(table[:, [j]], table[:, 2], 500, family="logistic", **options).idata
            for j, name in enumerate("ab")
        }

    return both(TABLE, sample_weight=COUNTS), both(TABLE[ROWS])


def test_each_copy_has_its_own_log_likelihood(results):
    idata = results[0]["a"]
    slope, level = (idata.posterior[k].to_numpy().reshape(2, -1, 1) for k in ("coef", "intercept"))
    expected = stats.bernoulli.logpmf(TABLE[ROWS, 2], expit(level + slope * TABLE[ROWS, 0]))
    assert_allclose(idata.log_likelihood["y"], expected)
    assert idata.log_likelihood["observation"].values.tolist() == ROWS.tolist()


@pytest.mark.parametrize(
    "score",
    [lambda idata: idata, lambda idata: eg.kfold(idata, cv=4, draws=300, n_jobs=1, random_seed=0)],
    ids=["loo", "kfold"],
)
def test_counts_compare_as_their_rows(results, score):
    counted, repeated = (
        az.compare({k: score(v) for k, v in fits.items()}, round_to="none") for fits in results
    )
    assert counted.loc["a", "weight"] > 0.9
    assert_allclose(counted["weight"], repeated["weight"], atol=0.05)
    assert_allclose(counted["elpd"], repeated["elpd"], atol=1)
    assert_allclose(counted[["se", "dse"]], repeated[["se", "dse"]], atol=0.5)


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")
def test_with_predictive_replaces_terms_of_whole_rows(results, monkeypatch, caplog, tmp_path):
    idata = results[0]["a"]
    old = idata.copy()
    old["log_likelihood"] = idata.log_likelihood.to_dataset().groupby("observation").sum()
    checked = eg.with_predictive(old)
    assert_allclose(checked.log_likelihood["y"], idata.log_likelihood["y"])
    assert old.log_likelihood.sizes["observation"] == 8
    checked.to_netcdf(tmp_path / "counts.nc")
    # These pair the log likelihood with observed_data, and must not do so by position.
    for check in az.loo_metrics, az.loo_pit:
        with pytest.raises(ValueError):
            check(checked)
    monkeypatch.setattr(checks, "MOST_POINTWISE", 100)
    assert "log_likelihood" not in eg.with_predictive(old).children
    assert "Compare models with kfold" in caplog.text


def test_kfold_says_when_the_copies_are_too_many(results, monkeypatch, caplog):
    monkeypatch.setattr(comparison, "MOST_POINTWISE", 100)
    assert eg.kfold(results[0]["a"], cv=2, draws=100, n_jobs=1).elpd_i.size == 9
    assert "ignore the dse and the weight of az.compare" in caplog.text
