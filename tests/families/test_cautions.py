"""Responses that a family does not suit: overdispersed counts, and too many classes."""

import numpy as np
import pytest

import pymc_epgig as eg

SHORT = {"draws": 50, "tune": 100, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}


def wide_counts(n_effects, overdispersed):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 150))
    mean = np.exp(4 + 0.7 * X[:, :n_effects].sum(axis=1) / np.sqrt(n_effects))
    return X, rng.poisson(mean * rng.gamma(1, 1, 100) if overdispersed else mean)


def test_overdispersion_is_reported_on_wide_data():
    X, y = wide_counts(1, overdispersed=True)
    advice = r"overdispersed.*Use family='negative_binomial'"
    with pytest.warns(UserWarning, match=advice):
        idata = eg.sample(eg.build_model(X, y, family="poisson"), **SHORT)
    with pytest.warns(UserWarning, match=advice):
        eg.with_predictive(idata)
    with pytest.warns(UserWarning, match=advice):
        eg.EPGIGRegressor(family="poisson").fit(X, y)


@pytest.mark.parametrize("n_effects", [1, 20])
def test_true_poisson_counts_draw_no_warning(n_effects):
    X, y = wide_counts(n_effects, overdispersed=False)
    eg.with_predictive(eg.sample(eg.build_model(X, y, family="poisson"), **SHORT))


def test_an_intercept_for_each_count_may_take_up_the_excess():
    X, y = wide_counts(1, overdispersed=True)
    X = np.column_stack([X[:, :3], np.arange(100)])
    eg.with_predictive(eg.sample(eg.build_model(X, y, family="poisson", random=[3]), **SHORT))


def ranks(n_classes):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2 * n_classes, 2))
    return X, (X[:, 0] + rng.logistic(size=len(X))).argsort().argsort() // 2


def test_gibbs_refuses_hundreds_of_ordered_classes_which_em_fits():
    X, y = ranks(300)
    model = eg.build_model(X, y, family="ordinal")
    with pytest.raises(ValueError, match=r"300 classes.*at most 128.*pd\.qcut"):
        eg.sample(model)
    assert eg.EPGIGClassifier(family="ordinal").fit(X, y).coef_[0, 0] == pytest.approx(1, abs=0.25)


def test_many_unordered_classes_need_rows():
    X, y = ranks(60)
    with pytest.raises(ValueError, match=r"60 classes of 2\.0 rows"):
        eg.EPGIGClassifier().fit(X, y)
    with pytest.raises(ValueError, match=r"60 classes of 2\.0 rows"):
        eg.build_model(X, y, family="multinomial")
    eg.build_model(X, y, family="multinomial", sample_weight=3)
