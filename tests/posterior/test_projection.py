from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, softmax

from pymc_epgig.data import Schema
from pymc_epgig.families import Response, get_family
from pymc_epgig.model.spec import ModelSpec
from pymc_epgig.posterior.draws import Draws, Rows
from pymc_epgig.posterior.importance import Terms
from pymc_epgig.posterior.selection.divergences import SEPARABLE_RIDGE, Divergence
from pymc_epgig.posterior.selection.expansion import pair_products
from pymc_epgig.posterior.selection.projection import condense, project
from pymc_epgig.posterior.selection.search import rank


def draws_about(coef, X, family="gaussian", groups=None, spread=0.1):
    rng, p, family = np.random.default_rng(0), X.shape[1], get_family(family)
    spec = ModelSpec(family, Schema(p, column_groups=groups), tuple(X.std(axis=0)))
    own = (rng.uniform(0.9, 1.1, (2, 10)), np.full((2, 10), 3.0)) if family.scaled else ()
    coef = coef + spread * rng.standard_normal((2, 10, p))
    intercept = rng.normal(0, spread, (2, 10))
    return Draws(spec, np.arange(p), coef, intercept, own[: len(family.parameters)])


def rows_of(X, **parts):
    return Rows(X, Response.of(np.zeros(X.shape[0]), **parts))


@pytest.mark.parametrize("n", [30, 60])
@pytest.mark.parametrize("family", ["gaussian", "logistic"])
def test_a_projection_minimises_the_divergence(family, n):
    X = np.random.default_rng(1).standard_normal((n, 4)) * [1, 2, 3, 1] + 1
    draws, features = draws_about([1, -1, 0.3, 1], X, family), np.array([2, 0, 3, 1])
    full = draws.predictor(X)[1, 3]

    def divergence(values):
        eta = values[0] + X[:, [2, 0]] @ values[1:3]
        if family == "logistic":
            return np.mean(np.logaddexp(0, eta) - expit(full) * eta)
        error = draws.parameters[0][1, 3] ** 2 + np.mean((eta - full) ** 2)
        return values[3] + error / (2 * np.exp(2 * values[3]))

    best = minimize(divergence, np.zeros(4), tol=1e-8).x
    part, whole = project(draws, rows_of(X), features, [2, 4])
    np.testing.assert_allclose([part.intercept[1, 3], *part.coef[1, 3]], best[:3], atol=1e-4)
    np.testing.assert_allclose(whole.coef, draws.coef[..., features], atol=1e-3)
    if family == "gaussian":
        assert part.parameters[0][1, 3] == pytest.approx(np.exp(best[3]), rel=1e-4)
        np.testing.assert_allclose(whole.parameters[0], draws.parameters[0])


@pytest.mark.parametrize("layout", [np.asarray, sparse.csc_array])
def test_tall_data_in_awkward_units_project_by_least_squares(layout):
    rng, units = np.random.default_rng(4), np.array([1e-8, 1, 1e8, 1, 1])
    Z = rng.standard_normal((400, 5)) + rng.standard_normal((400, 1))
    Z[:, 3], Z[:, 4] = Z[:, 1], 7.0
    X = (Z + 100) * units
    draws = draws_about(np.ones(5), X)
    draws = replace(draws, coef=draws.coef / units)
    assert len(condense(draws, rows_of(layout(X))).X) == 10
    (part,) = project(draws, rows_of(layout(X)), np.array([0, 2]), [2])
    full = draws.predictor(X)[0, 0]
    coef, misfit, *_ = np.linalg.lstsq(np.column_stack([np.ones(400), Z[:, [0, 2]]]), full)
    np.testing.assert_allclose(part.coef[0, 0] * units[[0, 2]], coef[1:], rtol=1e-6)
    assert part.predictor(X[:, [0, 2]])[0, 0].mean() == pytest.approx(full.mean())
    assert part.parameters[0][0, 0] ** 2 == pytest.approx(
        draws.parameters[0][0, 0] ** 2 + misfit[0] / 400
    )


def test_a_sparse_column_with_a_huge_mean_is_projected_accurately():
    X = np.random.default_rng(5).standard_normal((400, 3)) + np.array([0, 1e8, 0])
    draws = draws_about(np.ones(3), X)
    (part,), (dense,) = (
        project(draws, rows_of(A), np.array([1]), [1]) for A in (sparse.csc_array(X), X)
    )
    np.testing.assert_allclose(
        [part.coef[..., 0], part.parameters[0]], [dense.coef[..., 0], dense.parameters[0]], 1e-5
    )


@given(st.integers(0, 10**6), st.integers(2, 30), st.integers(1, 12), st.floats(0.1, 100))
def test_newton_converges_under_separation_and_collinearity(seed, n, k, size):
    rng = np.random.default_rng(seed)
    Z = np.column_stack([np.ones(n), rng.standard_normal((n, k))[:, rng.integers(k, size=k)]])
    means = expit(size * rng.standard_normal((3, k + 1)) @ Z.T + rng.standard_normal(n))
    divergence = Divergence(get_family("logistic"), Response.of(Z[:, 0]), means, np.empty((0, 3)))
    coef = divergence.fit(Z, rng.normal(0, 3, (3, 2)))
    np.testing.assert_allclose((means - expit(coef @ Z.T)) @ Z, SEPARABLE_RIDGE * coef, atol=1e-5)


@pytest.mark.parametrize("groups", [None, (0, 1, 1, 2, 3, 3, 3, 4)])
@pytest.mark.parametrize("n", [30, 300])
def test_the_order_and_gains_are_those_of_least_squares(groups, n):
    rng = np.random.default_rng(2)
    X = rng.standard_normal((n, 8)) + rng.standard_normal((n, 1))
    draws = draws_about(rng.standard_normal(8), X, groups=groups)
    terms, mean = Terms.of(draws, "group"), draws.predictor(X).mean(axis=(0, 1))

    def error(chosen):
        Z = np.column_stack([np.ones(n), X[:, np.isin(terms.codes, chosen)]])
        return np.mean((mean - Z @ np.linalg.lstsq(Z, mean)[0]) ** 2)

    kept, order = [], []
    for _ in range(4):
        kept.append(min(set(terms.codes) - set(kept), key=lambda t: error([*kept, t])))
    while kept:
        order.insert(0, min(kept, key=lambda t: error([k for k in kept if k != t])))
        kept.remove(order[0])
    ranking = rank(terms, rows_of(X), 4)
    assert ranking.terms.tolist() == order
    variances = np.mean(draws.parameters[0] ** 2) + np.array([error(order[:k]) for k in range(5)])
    np.testing.assert_allclose(ranking.gains, -n / 2 * np.diff(np.log(variances)), rtol=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "logistic"])
def test_a_decoy_and_a_duplicate_come_last(family):
    X = np.random.default_rng(3).standard_normal((200, 5))
    X[:, 3], X[:, 4] = X[:, :3].sum(axis=1) + 0.7 * X[:, 3], X[:, 0]
    terms = Terms.of(draws_about([0.5, 1, 1, 0, 0.5], X, family, spread=0.01), "feature")
    assert rank(terms, rows_of(X), 1).terms.tolist() == [3]
    ranking = rank(terms, rows_of(X), 5)
    assert set(ranking.terms[:3]) in ({0, 1, 2}, {4, 1, 2})
    assert ranking.gains[:3].min() > 5
    assert abs(ranking.gains[3:]).max() < 0.01


@pytest.mark.parametrize("room", [0, 1000])
def test_a_binomial_projection_is_the_glm_of_the_means(monkeypatch, room):
    monkeypatch.setattr("pymc_epgig.posterior.selection.expansion.MOST_PAIRS", room)
    rng = np.random.default_rng(6)
    X, offset = rng.standard_normal((50, 3)), rng.normal(40, 1, 50)
    weights, trials = rng.uniform(0, 2, 50), rng.integers(1, 9, 50)
    draws = draws_about([1, -1, 1], X, "logistic")
    draws = replace(draws, intercept=draws.intercept - 40)
    rows = rows_of(X, weights=weights, offset=offset, trials=trials)
    (part,) = project(draws, rows, np.arange(2), [2])
    means, design = expit(draws.predictor(X)[0, 0] + offset), sm.add_constant(X[:, :2])
    peer = sm.GLM(means, design, sm.families.Binomial(), offset, var_weights=weights * trials).fit()
    np.testing.assert_allclose([part.intercept[0, 0], *part.coef[0, 0]], peer.params, atol=1e-4)


@pytest.mark.parametrize("omitted", [0.3, 1.0])
def test_students_projection_is_near_the_least_divergence(omitted):
    X = np.random.default_rng(7).standard_normal((40, 2)) @ [[1, 0.5], [0, 1]]
    draws = draws_about([1, omitted], X, "student_t", spread=1e-6)
    noise = stats.t(3, scale=draws.parameters[0].mean())
    draws = replace(draws, parameters=(np.full((2, 10), noise.kwds["scale"]), draws.parameters[1]))
    (part,) = project(draws, rows_of(X), np.arange(1), [1])
    errors = noise.ppf(np.arange(0.5, 400) / 400)[:, None]
    y = draws.predictor(X)[0, 0] + errors

    def divergence(values):
        fitted = stats.t.logpdf(y, 3, values[0] + values[1] * X[:, 0], abs(values[2]))
        return np.mean(noise.logpdf(errors) - fitted)

    ours = part.intercept[0, 0], part.coef[0, 0, 0], part.parameters[0][0, 0]
    assert (part.parameters[1] == 3).all()
    assert divergence(ours) < 1.05 * minimize(divergence, [0, 1, 1]).fun
    gain = rank(Terms.of(draws, "feature"), rows_of(X), 2).gains[1]
    assert gain == pytest.approx(40 * divergence(ours), rel=0.15)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n", [20, 100])
@pytest.mark.parametrize("family", ["gaussian", "student_t", "logistic"])
def test_weights_search_and_project_as_repeated_rows(family, n, layout):
    rng = np.random.default_rng(8)
    X, offset, weights = rng.normal(1, 1, (n, 5)), rng.normal(size=n), rng.integers(4, size=n)
    copies, draws = np.repeat(np.arange(n), weights), draws_about(rng.normal(size=5), X, family)
    results = []
    for rows in (
        rows_of(layout(X), weights=weights, offset=offset),
        rows_of(X[copies], offset=offset[copies]),
    ):
        ranking = rank(Terms.of(draws, "feature"), rows, 4)
        (part,) = project(draws, rows, ranking.features, [2])
        results.append([ranking.terms, ranking.gains, part.coef, part.intercept, *part.parameters])
    for weighted, repeated in zip(*results, strict=True):
        np.testing.assert_allclose(weighted, repeated, atol=1e-7)


def other_family(name, n=40, alpha=3.0, level=1.0):
    """Return draws, their rows, and SciPy's divergence of a predictor and cutpoints from one."""
    rng = np.random.default_rng(9)
    X = rng.normal(1, 1, (n, 4)) + 0.5 * rng.normal(size=(n, 1))
    weights, times, events = rng.integers(4, size=n), rng.integers(15, size=n), rng.random(n) < 0.7
    draws = draws_about([0.6, -0.5, 0.3, 0.2], X, name)
    family, own, ones = draws.family, (), np.ones((2, 10))
    draws = replace(draws, intercept=draws.intercept + level)
    if name == "multinomial":
        family, coef = replace(family, n_classes=3), rng.normal(0, 0.7, (2, 10, 3, 5))
        coef -= coef.mean(axis=2, keepdims=True)
        draws = replace(draws, coef=coef[..., 1:], intercept=coef[..., 0])
    elif name == "ordinal":
        family, own = replace(family, usual_cutpoints=(-1, 0, 1)), (-ones, ones, 1.5 * ones)
        draws = replace(draws, intercept=0 * ones)
    elif name == "negative_binomial":
        own = (alpha * ones,)
    elif name == "cox":
        family = replace(family, ties="breslow")
    draws = replace(draws, spec=replace(draws.spec, family=family), parameters=own)
    offset = rng.normal(0, 0.3, (*family.axes, n))
    y = (times, weights, offset, None, events) if name == "cox" else (0 * times, weights, offset)
    full, counts = (
        draws.predictor(X)[1, 3] + offset,
        np.arange(int(60 + 100 * np.exp(level)))[:, None],
    )

    def logs(eta, own):
        if name == "cox":
            at_risk = times >= times[events & (weights > 0), None]
            return (eta - logsumexp(eta, b=at_risk * weights, axis=1)[:, None]), at_risk
        if name == "multinomial":
            return np.log(softmax(eta, axis=0)), 1
        if name == "ordinal":
            below = expit(np.r_[-np.inf, own, np.inf][:, None] - eta)
            return np.log(np.diff(below, axis=0) + 1e-300), 1
        if name == "poisson":
            return stats.poisson.logpmf(counts, np.exp(eta)), 1
        return stats.nbinom.logpmf(counts, own[0], own[0] / (own[0] + np.exp(eta))), 1

    truth, mask = logs(full, [values[1, 3] for values in own])
    mass = np.exp(truth) * mask * weights
    if name == "cox":
        mass *= weights[events & (weights > 0), None]

    def divergence(eta, own):
        return np.sum(mass * (truth - logs(eta + offset, own)[0]))

    return draws, Rows(X, Response.of(*y)), divergence


def least(divergence, draws, Z):
    """Return the least divergence over a design's coefficients and the family's parameters."""
    size = Z.shape[1] * max(draws.family.axes, default=1)

    def loss(v):
        eta = v[:size].reshape(*draws.family.axes, -1) @ Z.T
        return divergence(eta, np.exp(v[size:]).cumsum())

    return minimize(loss, np.zeros(size + len(draws.parameters)), tol=1e-7).fun


@pytest.mark.parametrize("room", [0, 1000])
@pytest.mark.parametrize("name", ["poisson", "multinomial", "ordinal", "cox"])
def test_every_family_is_projected_to_the_least_divergence(name, room, monkeypatch):
    monkeypatch.setattr("pymc_epgig.posterior.selection.expansion.MOST_PAIRS", room)
    draws, rows, divergence = other_family(name)
    X, features = rows.X, np.array([2, 0, 3, 1])
    part, whole = project(draws, rows._replace(X=sparse.csr_array(X)), features, [2, 4])
    ours = divergence(part.predictor(X[:, [2, 0]])[1, 3], [v[1, 3] for v in part.parameters])
    assert ours > 1
    (rough,) = project(draws, rows, features, [2], rough=True)
    np.testing.assert_allclose(rough.coef, part.coef, atol=0.01)
    assert ours == pytest.approx(least(divergence, draws, sm.add_constant(X[:, [2, 0]])), abs=1e-5)
    np.testing.assert_allclose(whole.coef, draws.coef[..., features], atol=5e-3)
    np.testing.assert_allclose(whole.parameters, draws.parameters, atol=1e-3)


@pytest.mark.parametrize(("alpha", "level"), [(1, 0), (3, -2), (3, 1.5), (1e4, 0), (1e4, 2)])
def test_what_a_submodel_misses_joins_the_dispersion(alpha, level):
    draws, rows, divergence = other_family("negative_binomial", alpha=alpha, level=level)
    part, whole = project(draws, rows, np.arange(4), [1, 4])
    ours = divergence(part.predictor(rows.X[:, :1])[1, 3], [part.parameters[0][1, 3]])
    assert ours < 1.05 * least(divergence, draws, sm.add_constant(rows.X[:, :1]))
    np.testing.assert_allclose(whole.parameters[0], alpha, rtol=1e-4)
    _, rough = project(draws, rows, np.arange(4), [0, 1], rough=True)
    assert (
        divergence(rough.predictor(rows.X[:, :1])[1, 3], [rough.parameters[0][1, 3]]) < 1.02 * ours
    )


@pytest.mark.parametrize("name", ["poisson", "negative_binomial", "multinomial", "ordinal", "cox"])
def test_an_expansion_has_the_derivatives_of_its_divergence(name):
    draws, rows, _ = other_family(name)
    rows = condense(draws, rows)
    divergence, Z = Divergence.of(draws, rows), sm.add_constant(rows.X)[:, :3]
    points, own = divergence.fit(Z), divergence.n_cutpoints
    hessian = sm.tools.numdiff.approx_hess(points[0], lambda v: divergence.loss(v[None], Z, [0])[0])
    # The cutpoints follow the coefficients.
    cross = hessian[:own, own:]
    hessian = hessian[own:, own:] - cross.T @ np.linalg.solve(hessian[:own, :own], cross)
    for pairs in (None, pair_products(Z)):
        ours = divergence.expand(points, Z).hessian(Z, pairs)[0]
        np.testing.assert_allclose(ours, hessian, rtol=1e-3, atol=2e-2)


@pytest.mark.parametrize("name", ["poisson", "multinomial", "ordinal", "cox"])
def test_gains_are_falls_in_the_divergence(name):
    draws, rows, divergence = other_family(name)
    one = np.s_[1:, 3:4]
    own = tuple(values[one] for values in draws.parameters)
    draws = replace(draws, coef=draws.coef[one], intercept=draws.intercept[one], parameters=own)
    ranking = rank(Terms.of(draws, "feature"), rows, 4)
    Z = sm.add_constant(rows.X[:, ranking.features])
    falls = -np.diff([least(divergence, draws, Z[:, : k + 1]) for k in range(5)])
    np.testing.assert_allclose(ranking.gains, falls, atol=1e-4)
