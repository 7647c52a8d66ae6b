import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import linprog

from pymc_epgig.data import prepare
from pymc_epgig.data.unpenalized import orthonormal_basis, separation

STORAGES = [np.asarray, sparse.csc_array]


def free_problem(X, y, family="gaussian", **options):
    return prepare(X, y, family=family, unpenalized=np.ones(X.shape[1], bool), **options)


def columns_of(problem):
    return (problem.X.toarray() if problem.is_sparse else problem.X) - problem.offset


@pytest.mark.parametrize("store", STORAGES)
@pytest.mark.parametrize("n", [50, 30_000])
def test_only_exact_collinearity_loses_rank(store, n):
    rng = np.random.default_rng(0)
    year, parts = rng.uniform(2010, 2020, n), rng.normal(1e9, 1, (n, 2))
    dummies = np.eye(4)[np.arange(n) % 4]
    cases = [
        (year[:, None] ** [1, 2, 3, 4], 4),
        (np.c_[year, year**2, year / 3], 2),
        (dummies, 3),
        (dummies[:, 1:], 3),
        (np.c_[parts, parts.sum(axis=1)], 2),
    ]
    weights = rng.integers(0, 4, n)
    for X, rank in cases:
        problem = free_problem(store(X), year, sample_weight=weights)
        basis, null = orthonormal_basis(problem)
        Z = columns_of(problem)
        products = (Z @ basis).T * weights @ (Z @ basis) / weights.sum()
        np.testing.assert_allclose(products, np.eye(rank), atol=1e-3)
        np.testing.assert_allclose(null.T @ null, np.eye(X.shape[1] - rank), atol=1e-12)
        np.testing.assert_allclose(Z @ null, 0, atol=1e-5)


@pytest.mark.parametrize("store", STORAGES)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_separation_is_found_just_when_a_linear_program_finds_it(store, fit_intercept):
    rng, found = np.random.default_rng(0), []
    for _ in range(40):
        X = np.c_[rng.normal(size=(20, 2)), rng.random(20) < 0.15]
        y = 2 * X[:, 0] + rng.logistic(size=20) > 0
        signed = np.c_[X, np.full(20, fit_intercept)] * (2 * y - 1)[:, None]
        best = linprog(-signed.sum(axis=0), -signed, np.zeros(20), bounds=(-1, 1))
        problem = free_problem(store(X), y, "logistic", fit_intercept=fit_intercept)
        found.append(len(separation(problem).penalty) > 0)
        assert found[-1] == (best.fun < -1e-7)
    assert 5 < sum(found) < 35


@pytest.mark.parametrize("rare", ["a", "z"])
@pytest.mark.parametrize("count", [1, 30])
def test_a_level_of_one_class_gets_one_prior_whatever_its_count_and_place(rare, count):
    rng = np.random.default_rng(0)
    level = np.r_[[rare] * count, rng.choice(["m", "n"], 200)]
    year = rng.uniform(2010, 2020, len(level))
    X = pd.DataFrame({"g": level, "year": year, "year2": year**2})
    problem = free_problem(X, (level == rare) | (rng.random(len(X)) < 0.4), "logistic")
    found = separation(problem)
    relative = problem.X[level == rare].mean(axis=0) / 2.5
    np.testing.assert_allclose(found.penalty.T @ found.penalty, np.outer(relative, relative), 1e-6)
    with pytest.warns(UserWarning, match=rf"unpenalized 'g\[{rare}\]', so"):
        found.warn()


def test_rows_of_no_weight_do_not_hide_a_separating_column():
    X = np.c_[[0, 0, 0, 0, 1, 1], [1, 2, 2, 1, 3, 1]]
    y = [0, 0, 1, 1, 1, 0]
    assert not separation(free_problem(X[:, :1], y, "logistic")).names
    problem = free_problem(X, y, "logistic", sample_weight=[1, 1, 1, 1, 1, 0])
    assert separation(problem).names == ("x0",)
