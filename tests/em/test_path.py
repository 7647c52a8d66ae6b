import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge, lasso_path

from benchmarks.simulations import simulate
from pymc_epgig import em_path, priors
from pymc_epgig.data import prepare
from pymc_epgig.em.penalty.scaling import scale_penalty
from pymc_epgig.em.solver.design import Gram, make_design

FAMILIES = ["gaussian", "logistic"]
#: Small, screened in single and in double precision, and a Gram matrix loaded row by row.
SHAPES = [(40, 100), (80, 3000), (300, 800), (900, 140)]


def negative_gradients(path, X, y, family, balance=1e-7):
    """The negative gradient of the mean loss in the standardised coefficients."""
    linear = path.intercept[:, None] + path.coef @ X.T
    residuals = y - (expit(linear) if family == "logistic" else linear)
    assert_allclose(residuals.mean(axis=1), 0, atol=balance)
    return residuals @ (X - X.mean(axis=0)) / len(y) / X.std(axis=0)


def assert_log_stationary(path, X, y, family, groups, tol=1e-5, balance=1e-7):
    descent, b = negative_gradients(path, X, y, family, balance), path.coef * X.std(axis=0)
    for group in np.unique(groups):
        inside = groups == group
        height = path.strengths[:, None] * np.sqrt(inside.sum())
        size = np.linalg.norm(b[:, inside], axis=1, keepdims=True)
        pull = height / (1 + path.concavity * size / height) * b[:, inside] / (size + (size == 0))
        gap = np.linalg.norm(descent[:, inside] - pull, axis=1, keepdims=True)
        assert (gap <= height * ((size == 0) + tol)).all()
        assert ((b[:, inside] != 0) == (size > 0)).all()


@pytest.mark.parametrize("shape", SHAPES)
def test_concavity_zero_is_scikit_learns_lasso(shape):
    data = simulate(*shape)
    X, y = data.X * np.linspace(0.5, 2, shape[1]), data.y
    options = {"standardize": False, "fit_intercept": False, "min_ratio": 0.1, "tol": 1e-10}
    path = em_path(X, y, strengths=12, concavity=0, **options)
    expected = lasso_path(X, y, alphas=path.strengths, tol=1e-13, max_iter=100_000)[1]
    assert_allclose(path.coef, expected.T, atol=1e-7)
    assert not path.coef[0].any() and path.coef[1].any()


def test_the_logistic_lasso_agrees_with_a_general_optimiser():
    data = simulate(200, 30, family="logistic")
    options = {"family": "logistic", "standardize": False, "fit_intercept": False, "tol": 1e-9}
    path = em_path(data.X, data.y, strengths=[0.02], concavity=0, **options)
    signed = np.hstack([data.X, -data.X])

    def objective(parts):
        linear = signed @ parts
        loss = np.mean(np.logaddexp(0, linear) - data.y * linear)
        return loss + 0.02 * parts.sum(), (expit(linear) - data.y) @ signed / 200 + 0.02

    parts = minimize(objective, np.zeros(60), jac=True, bounds=[(0, None)] * 60, tol=1e-15).x
    assert_allclose(path.coef[0], parts[:30] - parts[30:], atol=1e-5)


@pytest.mark.parametrize("shape", [(30, 200), (200, 30)])
def test_the_normal_prior_is_ridge_regression(shape):
    data = simulate(*shape)
    path = em_path(data.X, data.y, priors.normal(), strengths=[0.5], standardize=False, tol=1e-10)
    peer = Ridge(alpha=shape[0] * 0.5 / data.y.std()).fit(data.X, data.y)
    assert_allclose(path.coef[0], peer.coef_, atol=1e-8)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("concavity", [0.1, 3.0])
def test_the_default_path_is_stationary(family, shape, grouped, concavity):
    data, p = simulate(*shape, family=family), shape[1]
    # Groups of unequal size, scattered over the columns.
    groups = np.random.default_rng(0).integers(p // 4, size=p) if grouped else np.arange(p)
    X = 3 * data.X + 10
    options = {"family": family, "groups": groups, "concavity": concavity, "tol": 1e-7}
    path = em_path(X, data.y, strengths=15, min_ratio=0.05, **options)
    assert path.coef[-1].any()
    assert_log_stationary(path, X, data.y, family, groups)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    n=st.integers(4, 40),
    p=st.integers(1, 60),
    correlation=st.sampled_from([0.0, 0.9, 0.9999]),
    concavity=st.sampled_from([0.0, 0.3, 10.0]),
    family=st.sampled_from(FAMILIES),
    size=st.sampled_from([1, 3]),
)
def test_any_small_problem_converges(n, p, correlation, concavity, family, size):
    data = simulate(n, p, correlation=correlation, signals=1, family=family, seed=n)
    X, y = np.column_stack([data.X, data.X[:, 0]]), np.r_[0, 1, data.y[2:]]
    groups = np.arange(p + 1) // size
    path = em_path(X, y, strengths=12, concavity=concavity, groups=groups, family=family, tol=1e-7)
    assert_log_stationary(path, X, y, family, groups, tol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize(
    ("prior", "zeros"),
    [
        (priors.epgig(gamma=0.5, beta=1), True),
        (priors.epgig(q=0.5, gamma=1.5, beta=1), True),
        (priors.exponential_power(q=0.3), True),
        (priors.bridge(), True),
        (priors.bridge(q=1.5), True),
        (priors.bridge(q=2), True),
        (priors.jeffreys(), True),
        (priors.normal_gamma(gamma=0.3), True),
        (priors.cauchy(), False),
        (priors.exponential_power(q=1.5), False),
        (priors.generalized_hyperbolic(gamma=1, beta=1), False),
    ],
    ids=repr,
)
def test_every_prior_gives_a_stationary_path(prior, zeros, size, family):
    data = simulate(50, 60, signals=2, family=family, group_size=size)
    options = {"groups": data.groups, "family": family, "concavity": 0.5, "tol": 1e-8}
    path = em_path(data.X, data.y, prior, strengths=10, min_ratio=0.1, **options)
    unit = data.y.std() if family == "gaussian" else 1.0
    penalty = scale_penalty(prior, 0.5, [size] * (60 // size), unit)
    descent, b = negative_gradients(path, data.X, data.y, family), path.coef * path.scale

    def cost(coef, strength):
        return penalty.value(
            np.linalg.norm(coef.reshape(-1, size), prior.q, axis=1), strength
        ).sum()

    for k in (5, 9):
        for j in np.argsort(-np.abs(b[k]))[: min(np.count_nonzero(b[k]), 6)]:
            step = 1e-4 * b[k, j] * (np.arange(60) == j)
            rise = cost(b[k] + step, path.strengths[k]) - cost(b[k] - step, path.strengths[k])
            assert rise / (2 * step[j]) == pytest.approx(descent[k, j], rel=1e-4, abs=1e-8)
    assert b[9].any()
    assert (b[5] == 0).any() == zeros


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_sparse_input_gives_the_dense_path(family, fit_intercept):
    rng = np.random.default_rng(0)
    X = sparse.random_array((150, 2000), density=0.05, rng=rng).toarray()
    X[:, 0] = 1e7 * fit_intercept + rng.standard_normal(150)
    y = X[:, 0] - X[:, 0].mean() + 4 * X[:, 1:6].sum(axis=1)
    y = y > np.median(y) if family == "logistic" else y
    options = {"family": family, "fit_intercept": fit_intercept, "concavity": 0, "tol": 1e-9}
    options |= {"strengths": 8, "min_ratio": 0.2, "sample_weight": rng.integers(4, size=150)}
    dense, thin = em_path(X, y, **options), em_path(sparse.csr_array(X), y, **options)
    assert_allclose(thin.coef, dense.coef, atol=1e-5)
    assert_allclose(thin.intercept, dense.intercept, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_nearly_collinear_columns_take_few_passes(family):
    data = simulate(150, 200, correlation=0.9999, family=family)
    options = {"family": family, "min_ratio": 1e-4, "tol": 1e-6, "max_iter": 300}
    path = em_path(data.X, data.y, concavity=0, **options)
    assert path.converged.all()
    assert_log_stationary(path, data.X, data.y, family, np.arange(200))


def test_momentum_does_not_run_away_where_there_are_too_many_columns_for_a_factor():
    data = simulate(6600, 1100, correlation=0.9, signals=1100, smallest=0.0)
    path = em_path(data.X, data.y, concavity=0, min_ratio=1e-3, strengths=20)
    assert_log_stationary(path, data.X, data.y, "gaussian", np.arange(1100), tol=1e-2)


@pytest.mark.parametrize(
    ("shape", "family", "size"),
    [((101, 3000), "gaussian", size) for size in (1, 2, 3, 5)]
    + [((1500, 180), "logistic", 1), ((1500, 180), "logistic", 6), ((2000, 300), "gaussian", 3)],
)
def test_single_precision_keeps_the_default_tolerance(shape, family, size):
    data = simulate(*shape, family=family, group_size=size, signals=20)
    groups, counted = np.arange(shape[1]) // size, np.arange(shape[0]) > 0
    X = data.X + 1e4
    X[0] = 1e60
    path = em_path(X, data.y, family=family, groups=groups, concavity=0.05, sample_weight=counted)
    assert_log_stationary(path, X[1:], data.y[1:], family, groups, tol=1e-2, balance=1e-3)


@pytest.mark.parametrize("error", [0.0, 1e-3])
def test_a_rounded_gram_matrix_is_kept_only_if_it_is_good_enough(error, monkeypatch):
    rough, designs = Gram._rough_matrix, []

    def spoiled(design):
        designs.append(design)
        return rough(design) * (1 + error)

    monkeypatch.setattr(Gram, "_rough_matrix", spoiled)
    data, counts = simulate(2000, 300, signals=100), np.arange(2000) % 3
    path = em_path(data.X, data.y, sample_weight=counts, min_ratio=3e-3)
    (design,) = designs
    assert design.complete == bool(error)
    X, y = data.X.repeat(counts, axis=0), data.y.repeat(counts)
    assert_log_stationary(path, X, y, "gaussian", np.arange(300), tol=1e-2)


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, sparse.csc_array])
@pytest.mark.parametrize(("family", "classes"), [("gaussian", 1), ("multinomial", 3)])
@pytest.mark.parametrize("count", [1, 16])
def test_screening_bounds_each_groups_gradient_closely(layout, family, classes, count):
    rng, n, p = np.random.default_rng(0), 21, 101
    X = (2 + rng.random((n, p))) * (rng.random((n, p)) < 0.5)
    X[:, 3] = 0.0
    problem = prepare(layout(X), np.arange(n) % 3, family=family, groups=rng.integers(30, size=p))
    states = rng.standard_normal((count, classes * (n + 1))) / n
    member = problem.groups[:, None] == np.unique(problem.groups)
    weights = rng.random(member.shape[1])
    scores, greatest = make_design(problem).screen(states, 2.0, weights)

    X = np.delete(X, 3, axis=1)
    gradients = states[:, : classes * n].reshape(count, classes, n) @ ((X - X.mean(0)) / X.std(0))
    exact = np.sqrt((gradients**2).sum(axis=1) @ member)
    assert (scores > exact - 1e-14).all()
    assert_allclose(scores, exact, atol=1e-3)
    assert_allclose(greatest, (scores * weights).max(axis=1), rtol=1e-6)


def test_a_newton_step_that_overflows_leaves_no_trace():
    rng = np.random.default_rng(110)
    X = 0.03 * rng.standard_normal((60, 150)) + rng.standard_normal((60, 1))
    y = rng.random(60) < expit(X[:, :3] @ [2, -1.5, 1])
    options = {"family": "logistic", "concavity": 1, "min_ratio": 1e-3, "strengths": 25}
    path = em_path(X, y, priors.generalized_t(q=1.5), **options)
    assert np.isfinite(path.coef).all() and path.converged.all()


def test_strengths_come_back_in_the_order_given():
    data = simulate(50, 80)
    falling = em_path(data.X, data.y, strengths=[0.9, 0.5, 0.3])
    mixed = em_path(data.X, data.y, strengths=[0.3, 0.9, 0.5, 0.3])
    assert_array_equal(mixed.strengths, [0.3, 0.9, 0.5, 0.3])
    assert_array_equal(mixed.coef, falling.coef[[2, 0, 1, 2]])


def test_unconverged_fits_are_flagged():
    data = simulate(50, 80)
    with pytest.warns(ConvergenceWarning) as caught:
        path = em_path(data.X, data.y, max_iter=2)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert str(caught[0].message).startswith(f"{np.sum(~path.converged)} of 50")


@pytest.mark.parametrize(
    ("shape", "family"),
    [((200, 10000), "gaussian"), ((8000, 250), "gaussian"), ((8000, 250), "logistic")],
)
def test_a_dense_path_needs_at_most_one_more_copy(shape, family):
    data = simulate(*shape, family=family)
    em_path(data.X, data.y, family=family, strengths=2, min_ratio=0.9)
    tracemalloc.start()
    em_path(data.X, data.y, family=family, strengths=20, min_ratio=0.05)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.X.nbytes


def test_a_matrix_too_large_to_densify_is_fitted():
    X = sparse.random_array((200_000, 100_000), density=1e-5, format="csc", rng=0)
    column = np.diff(X.indptr).argmax()
    path = em_path(X, X[:, [column]].toarray()[:, 0], strengths=3, min_ratio=0.5, concavity=0)
    assert path.coef[-1, column] == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "lasso"}, "prior must be a ShrinkagePrior"),
        ({"prior": priors.exponential_power(q=3)}, "q at most 2"),
        ({"strengths": [1.0, 0.0]}, "strengths must be positive"),
        ({"strengths": []}, "strengths must hold at least one"),
        ({"strengths": 0}, "strengths must be an integer of at least 1"),
        ({"concavity": -1}, "concavity must"),
        ({"concavity": "cv"}, "concavity must be a single number"),
        ({"min_ratio": 2}, "min_ratio must be less than 1"),
        ({"tol": np.nan}, "tol must be positive"),
        ({"max_iter": 2.5}, "max_iter must be an integer of at least 1"),
        ({"family": "gamma"}, "family must be"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        em_path(np.eye(3), [1.0, 2.0, 4.0], **options)
