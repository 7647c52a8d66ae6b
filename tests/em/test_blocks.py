import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import Lasso

from pymc_epgig import EPGIGRegressor, priors
from pymc_epgig.em import estimator_for
from pymc_epgig.families import FAMILIES

BLOCKS = {"clinical": range(20)}


def simulate(seed=0, among=20, n=150, p=500):
    rng, coef = np.random.default_rng(seed), np.zeros(p)
    coef[rng.choice(among, 20, replace=False)] = rng.choice([-0.3, 0.3], 20)
    X = rng.standard_normal((n, p))
    return X, X @ coef + rng.standard_normal(n), coef


def test_a_useful_block_is_not_drowned():
    X, y, coef = simulate()
    plain, fit = EPGIGRegressor().fit(X, y), EPGIGRegressor(blocks=BLOCKS).fit(X, y)
    assert np.sum((fit.coef_ - coef) ** 2) < np.sum((plain.coef_ - coef) ** 2) / 2
    assert fit.block_strengths_["clinical"] < fit.block_strengths_["other"] / 3
    assert plain.block_strengths_ == {}


def test_blocks_that_do_not_differ_get_about_one_strength():
    X, y, _ = simulate(among=500)
    fit = EPGIGRegressor(blocks={"first": range(250)}).fit(X, y)
    assert_allclose(list(fit.block_strengths_.values()), fit.strength_, rtol=0.1)


@pytest.mark.parametrize("store", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("p", [40, 1500])
def test_the_fit_is_the_lasso_at_the_strengths_shown(store, p):
    X, y, _ = simulate(p=p)
    fit = EPGIGRegressor(blocks=BLOCKS, strength=0.1, concavity=0).fit(store(X), y)
    scale = X.std(axis=0) * np.repeat(list(fit.block_strengths_.values()), [20, p - 20])
    assert_allclose(fit.coef_, Lasso(1, tol=1e-12).fit(X / scale, y).coef_ / scale, atol=1e-6)


def test_a_fold_learns_from_its_own_rows_alone():
    X, y, _ = simulate()
    train, test = np.arange(100), np.arange(100, 150)
    options = {"blocks": BLOCKS, "concavity": 0, "tol": 1e-8}
    search = EPGIGRegressor(strength=[0.2, 0.1], cv=[(train, test)], **options).fit(X, y)
    alone = EPGIGRegressor(strength=0.1, **options).fit(X[train], y[train])
    error = np.mean((alone.predict(X[test]) - y[test]) ** 2)
    assert_allclose(search.surface_.scores[0, 1, 0], error, rtol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_finds_the_useful_block(family):
    X, y, _ = simulate(n=300, p=100)
    outcomes = {
        "logistic": y > 0,
        "cox": np.column_stack([np.exp(-y), np.arange(300) % 5 > 0]),
        **dict.fromkeys(["multinomial", "ordinal"], np.digitize(y, [-0.7, 0.7])),
        **dict.fromkeys(["poisson", "negative_binomial"], np.digitize(y, [-1, 0, 1, 2])),
    }
    model = estimator_for(family)(blocks=BLOCKS, strength=0.05, concavity=0)
    model.family = family
    strengths = model.fit(X, outcomes.get(family, y)).block_strengths_
    assert strengths["clinical"] < strengths["other"] / 3


def test_priors_by_block_must_agree():
    X, y, _ = simulate(p=40)
    prior, options = priors.laplace(), {"blocks": BLOCKS, "strength": 0.1}
    fit = EPGIGRegressor({"clinical": prior, "other": priors.laplace()}, **options).fit(X, y)
    assert_array_equal(fit.coef_, EPGIGRegressor(prior, **options).fit(X, y).coef_)
    assert fit.penalty == "l1"
    with pytest.raises(ValueError, match="'clinical' and 'other', which EM cannot mix"):
        EPGIGRegressor({"clinical": prior}, **options).fit(X, y)
    with pytest.raises(ValueError, match="prior refers to 'genes'"):
        EPGIGRegressor({"genes": prior}, **options).fit(X, y)
