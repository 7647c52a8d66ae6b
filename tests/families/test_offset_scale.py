"""An offset on the scale of the mean is reported, and one on the predictor's scale is not."""

import numpy as np
import pytest
from scipy.special import logit

import pymc_epgig as eg

SHORT = {"draws": 50, "tune": 50, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}


def counts(low, high):
    rng = np.random.default_rng(0)
    X, exposure = rng.standard_normal((200, 3)), rng.uniform(low, high, 200)
    return X, rng.poisson(10 * exposure / high * np.exp(0.5 * X[:, 0])), exposure


def by_em(X, y, family, offset):
    kind = eg.EPGIGClassifier if family == "logistic" else eg.EPGIGRegressor
    return kind(family=family, strength=0.01, concavity=0).fit(X, y, offset=offset)


def by_gibbs(X, y, family, offset):
    return eg.sample(eg.build_model(X, y, family=family, offset=offset), **SHORT)


@pytest.mark.parametrize("engine", [by_em, by_gibbs])
@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
class TestCounts:
    @pytest.mark.parametrize("limits", [(200, 700), (200, 3000), (0, 50), (1000, 1010)])
    def test_a_large_exposure_is_refused(self, engine, family, limits):
        X, y, exposure = counts(*limits)
        with pytest.raises(ValueError, match=r"offset must be a logarithm.* in row \d"):
            engine(X, y, family, exposure)

    @pytest.mark.parametrize("limits", [(1, 5), (0.01, 1), (1, 25)])
    def test_a_small_exposure_is_reported(self, engine, family, limits):
        X, y, exposure = counts(*limits)
        with pytest.warns(UserWarning, match="offset must be a logarithm"):
            engine(X, y, family, exposure)

    @pytest.mark.parametrize("limits", [(1, 5), (1e-9, 1e-7), (1e20, 1e22)])
    def test_a_logarithm_is_taken_in_any_unit(self, engine, family, limits):
        X, y, exposure = counts(*limits)
        engine(X, y, family, np.log(exposure))


def test_an_exposure_that_runs_against_the_rate_is_taken():
    rng = np.random.default_rng(0)
    age = rng.standard_normal((300, 1))
    offset = 8 - age[:, 0] + 0.2 * rng.standard_normal(300)
    by_em(age, rng.poisson(np.exp(offset - 5 + 1.2 * age[:, 0])), "poisson", offset)


def test_a_cox_offset_is_a_logarithm_too():
    X, y, exposure = counts(200, 700)
    with pytest.raises(ValueError, match="offset must be a logarithm"):
        eg.EPGIGSurvival().fit(X, np.column_stack([y + 1, y > 0]), offset=exposure)


@pytest.mark.parametrize("engine", [by_em, by_gibbs])
def test_a_probability_is_reported(engine):
    rng = np.random.default_rng(0)
    X, risk = rng.standard_normal((600, 3)), rng.uniform(0.02, 0.98, 600)
    y = logit(risk) + X[:, 0] + rng.logistic(size=600) > 0
    with pytest.warns(UserWarning, match="offset must be log odds"):
        engine(X, y, "logistic", risk)
    engine(X, risk + X[:, 0] + rng.logistic(size=600) > 0, "logistic", risk)


def test_an_exposure_of_new_rows_is_refused():
    X, y, exposure = counts(200, 700)
    idata = by_gibbs(X, y, "poisson", np.log(exposure))
    with pytest.raises(ValueError, match=r"offset must be a logarithm.* in row 0"):
        eg.predict(idata, X[:1], offset=exposure[:1])
    # The intercept makes up for a logarithm in tiny units.
    offset = np.log(1e20 * exposure)
    mean = eg.predict(by_gibbs(X, y, "poisson", offset), X, offset=offset).predictions["mean"]
    assert mean.mean() == pytest.approx(y.mean(), rel=0.1)
