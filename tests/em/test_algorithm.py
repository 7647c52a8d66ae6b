import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso

import pymc_epgig as eg
from benchmarks.simulations import simulate
from pymc_epgig import em_map, priors

KINKED = [
    *(priors.epgig(q=1, gamma=gamma, beta=1) for gamma in (0.5, 1.5, -0.5)),
    *(priors.epgig(q=0.5, gamma=gamma, beta=1) for gamma in (1.5, 2.5)),
    priors.generalized_t(q=1),
    priors.bridge(alpha=9),
    priors.bridge(q=1.5, alpha=9),
    priors.bridge(q=2, alpha=9),
    priors.jeffreys(),
    priors.normal_gamma(gamma=0.3),
]
SMOOTH = [
    *(priors.epgig(q=2, gamma=gamma, beta=1) for gamma in (0, 1, -1)),
    priors.cauchy(),
    priors.generalized_t(q=1.5),
]
CASES = {
    "joint": ((120, 12), {"noise_variance": "joint"}),
    "wide": ((25, 42), {"noise_variance": 2.0}),
    "logistic": ((40, 48), {"family": "logistic"}),
}


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("prior", KINKED + SMOOTH, ids=repr)
def test_em_descends_to_a_stationary_point(prior, case, size):
    shape, options = CASES[case]
    data = simulate(*shape, signals=2, group_size=size, family=options.get("family", "gaussian"))
    X, y, q, groups = data.X, data.y, prior.q, np.arange(shape[1]) // size
    result = em_map(X, y, prior, groups=groups, **options)
    assert result.converged and np.isfinite(result.objective).all()
    assert (np.diff(result.objective) <= 1e-9).all()

    b, v = result.coef, result.noise_variance or 1.0
    residual = y - (expit(X @ b) if case == "logistic" else X @ b)
    weights, moved = prior.weight(b / v ** (1 / q), groups)[groups], b != 0
    pull = weights[moved] * q / 2 * np.sign(b[moved]) * np.abs(b[moved]) ** (q - 1)
    assert_allclose((residual @ X)[moved], pull, rtol=1e-4, atol=1e-5)
    if q == 1:
        assert (np.abs(residual @ X)[~moved] <= weights[~moved] / 2 + 1e-6).all()
    if case == "joint":
        cost = residual @ residual + weights[moved] @ np.abs(b[moved]) ** q
        assert v == pytest.approx(q * cost / (q * shape[0] + 2 * shape[1]), rel=1e-6)
        assert 0.5 < v < 2
    else:
        assert moved.all() == (prior in SMOOTH)


def test_one_iteration_is_the_papers_three_steps():
    data, prior = simulate(60, 8, signals=3), priors.epgig(q=1, gamma=0.5, beta=0.2)
    X, y, start = data.X, data.y, np.linspace(-1, 1, 8)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        result = em_map(X, y, prior, noise_variance="joint", init=start, max_iter=1)
    # The weight is elementary at this order. Given init, v starts at the mean square of y.
    total = 0.2 + np.abs(start) / np.mean(y**2)
    weights = (1 + np.sqrt(total)) / total
    lasso = Lasso(alpha=1 / 120, fit_intercept=False, tol=1e-14).fit(X / weights, y)
    b = lasso.coef_ / weights
    assert_allclose(result.coef, b, atol=1e-8)
    cost = np.sum((y - X @ b) ** 2) + weights @ np.abs(b)
    assert result.noise_variance == pytest.approx(cost / (60 + 2 * 8))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("family", "q", "groups"),
    [("gaussian", 1.0, None), ("gaussian", 2.0, list("aabbbc")), ("logistic", 0.5, None)],
)
def test_the_objective_is_pymcs_negative_logp(family, q, groups):
    data, shape = simulate(30, 6, signals=2, family=family), {"gamma": 1.5, "beta": 0.3, "alpha": 2}
    with pm.Model() as model:
        v = pm.HalfFlat("v", default_transform=None)
        # Scaling b by v^(1/q) scales η by v.
        scaled = {"q": q, "gamma": 1.5, "beta": 0.3 * v, "alpha": 2 / v}
        b = (
            eg.GroupEPGIG("b", groups=groups, **scaled)
            if groups
            else eg.EPGIG("b", shape=6, **scaled)
        )
        if family == "gaussian":
            pm.Normal("y", data.X @ b, v**0.5, observed=data.y)
        else:
            pm.Bernoulli("y", logit_p=data.X @ b, observed=data.y)
    logp = model.compile_logp(mode="FAST_COMPILE")
    options = {"family": family, "noise_variance": "joint" if family == "gaussian" else None}
    fits = [
        em_map(
            data.X,
            data.y,
            priors.epgig(q=q, **shape),
            groups=groups,
            max_iter=k,
            init=np.full(6, 3),
            **options,
        )
        for k in (1, 2, 50)
    ]
    sums = [f.objective[-1] + logp({"b": f.coef, "v": f.noise_variance or 1.0}) for f in fits]
    assert_allclose(sums, sums[0], rtol=1e-11)
    assert fits[0].objective[-1] > fits[-1].objective[-1] + 1e-3


def test_the_group_lasso_drops_whole_groups_and_q_one_need_not():
    data = simulate(80, 40, signals=2, group_size=4)
    options = {"noise_variance": 1.0, "groups": data.groups}
    b = em_map(data.X, data.y, priors.group_lasso(size=4, alpha=900), **options).coef
    assert ((b != 0) == (data.coef != 0)).all()
    descents = ((data.y - data.X @ b) @ data.X).reshape(-1, 4)
    sizes, active = np.linalg.norm(descents, axis=1), b[::4] != 0
    assert_allclose(sizes[active], 30)
    assert (sizes[~active] < 30).all()
    counts = (
        (em_map(data.X, data.y, priors.generalized_t(), **options).coef != 0).reshape(-1, 4).sum(1)
    )
    assert ((counts > 0) & (counts < 4)).any()


def test_an_infinite_weight_holds_a_zero():
    data = simulate(80, 5, signals=5)
    result = em_map(data.X, data.y, priors.bridge(), noise_variance=1, init=[0, 1, 1, 1, 1])
    assert (result.coef != 0).tolist() == [False, True, True, True, True]


@pytest.mark.parametrize("family", ["gaussian", "logistic"])
def test_ridge_in_n_dimensions_agrees_with_the_iterative_solver(family):
    data = simulate(20, 50, family=family)
    weights = np.random.default_rng(0).integers(4, size=20)
    options = {"family": family, "noise_variance": 1.0 if family == "gaussian" else None}
    options |= {"unpenalized": [3], "fit_intercept": True, "sample_weight": weights}
    direct = em_map(data.X + 1, data.y, priors.student_t(nu=5), **options)
    iterative = em_map(sparse.csc_array(data.X + 1), data.y, priors.student_t(nu=5), **options)
    assert_allclose(direct.coef, iterative.coef, atol=1e-6)
    assert direct.intercept == pytest.approx(iterative.intercept, abs=1e-5)


def test_a_collapse_of_the_joint_variance_is_reported():
    X = np.random.default_rng(0).standard_normal((10, 30))
    with pytest.warns(ConvergenceWarning, match="fell to 0"):
        result = em_map(X, X[:, 0], priors.generalized_t(), noise_variance="joint")
    assert not result.converged and np.isfinite(result.coef).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs noise_variance"),
        ({"noise_variance": "auto"}, "needs noise_variance"),
        ({"noise_variance": 0}, "noise_variance must be positive"),
        ({"noise_variance": 1, "family": "logistic"}, "has no noise_variance"),
        ({"noise_variance": 1, "init": [1.0]}, "init must hold 3"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        em_map(np.eye(3), [0, 1, 1], priors.laplace(), **options)
