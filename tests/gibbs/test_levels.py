"""The move of the random effects samples their posterior.

The oracle is importance sampling from the prior, which is drawn with NumPy and SciPy.
"""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, stats

from pymc_epgig import priors
from pymc_epgig.data import prepare
from pymc_epgig.gibbs import clusters
from pymc_epgig.gibbs import design as design_module
from pymc_epgig.gibbs.levels import factor
from pymc_epgig.gibbs.levels.state import CURVATURE
from pymc_epgig.gibbs.starts import start_chains
from pymc_epgig.gibbs.target import Target
from pymc_epgig.model.block_priors import BlockPrior
from pymc_epgig.model.description import Description
from pymc_epgig.model.draws import split_row

N, FREE_SD, PRIOR_DRAWS, BATCHES, LIMIT = 12, 0.6, 100_000, 40, 4.5
ROWS = np.arange(N)
#: A trait of the subject, two columns with slopes, the subject, its site, and a crossed item.
TABLE = np.column_stack(
    [ROWS // 4 == 1, 5 + 2 * (ROWS % 4), np.cos(ROWS), ROWS // 4, ROWS > 7, ROWS % 2]
).astype(float)
COUNTS = np.array([0, 0, 1, 0, 2, 1, 2, 2, 0, 1, 0, 2])
OUTCOMES = {
    "gaussian": COUNTS + np.sin(3 * ROWS),
    "poisson": COUNTS,
    "multinomial": COUNTS,
    "cox": np.column_stack([[9, 12, 5, 8, 2, 6, 1, 3, 11, 7, 10, 4], ROWS % 5 > 0]),
}


def example(family, hold):
    terms = {"random": {3: [1, 2], 4: [], 5: []}, "unpenalized": [1, 2]}
    problem = prepare(hold(TABLE), OUTCOMES[family], family=family, **terms)
    # With whole rows, or the usual priors, few draws from the prior would fit y.
    problem = problem.reweighted(0.2 + 0.15 * (ROWS % 3))
    model = Description(problem, *BlockPrior.read((), priors.cauchy(), None, None))
    vars(model)["free"] = model.free[0], np.full(2, FREE_SD)
    vars(model)["_bulk"] = np.zeros(3), np.ones(3)
    vars(model)["_reach"] = 0.7 / model.family.intercept_sd
    return model


def draw_prior(rng, model, size):
    """Return draws on the standardised scale, by name, and their predictor."""
    family, shares = model.family, model.problem.shares
    width = family.basis.shape[1]
    sigma = abs(rng.standard_normal((size, 1))) if family.scaled else np.ones((size, 1))
    scales = sigma * model.usual_noise * abs(rng.standard_cauchy((size, 5)))
    # The correlations of a Wishart matrix with one more degree of freedom than rows are uniform.
    root = rng.standard_normal((size, 3, 4))
    root /= np.linalg.norm(root, axis=-1, keepdims=True)
    own = scales[:, None, :3, None] * (root[:, None] @ rng.standard_normal((size, width, 4, 3)))
    others = scales[:, None, [3, 3, 4, 4]] * rng.standard_normal((size, width, 4))
    effects = np.dstack([own.reshape(size, width, 9), others])
    shrunk = sigma * abs(rng.standard_cauchy((size, 1)) / rng.standard_normal((size, 1)))
    coef = rng.standard_normal((size, width, 3))
    coef[..., 0] *= model.parts[0].global_scale * shrunk
    coef[..., 1:] = FREE_SD * coef[..., 1:] @ model.free[0].T
    X = TABLE[:, :3] - shares @ TABLE[:, :3]
    X /= np.sqrt(shares @ X**2)
    subject, site, item = (TABLE[:, [j]] == np.unique(TABLE[:, j]) for j in (3, 4, 5))
    Z = np.hstack([subject, subject * X[:, [1]], subject * X[:, [2]], site, item])
    fit = model.intercept_sd * rng.standard_normal((size, width, 1)) + coef @ X.T + effects @ Z.T
    correlations = (root @ root.mT)[:, [1, 2, 2], [0, 0, 1]]
    predictor = (family.basis @ fit).reshape(size, *family.axes, N)
    return (sigma, scales, correlations, coef[:, 0], effects[:, 0]), predictor


def sample(rng, target, size):
    [chain], rows = start_chains(target, [rng]), np.zeros((size, target.row_length))
    chain.advance(target.data, rows[:1], 200, tune=True)
    if not target.model.family.quadratic:
        # Tuned trajectories are so accurate that an error in their test would hardly show.
        state = chain._levels[0][0]
        state.steps[:] = np.pi
        state.surrogate[CURVATURE] *= 2.5
        state.gram[:] *= 2.5
    chain.advance(target.data, rows, 1)
    return target.to_user(rng, rows)


def standardised(model, draws):
    """Return the same parts of a chain's draws, which are in the user's units."""
    values, unit, first = split_row(draws, model.shapes), model.problem.y_scale, model.family.basis
    size, shares = len(draws), model.problem.shares
    center = shares @ TABLE[:, :3]
    sd = np.sqrt(shares @ (TABLE[:, :3] - center) ** 2)
    coef = (values["coef"].reshape(size, 3, -1) @ first)[..., 0] * sd / unit
    effects = (values["random_effect"].reshape(size, 13, -1) @ first)[..., 0] / unit
    change = np.array([[1, *center[1:]], [0, sd[1], 0], [0, 0, sd[2]]])
    effects[:, :9] = (change @ effects[:, :9].reshape(size, 3, 3)).reshape(size, 9)
    sds, covariance = values["random_sd"] / unit, np.ones((size, 3, 3))
    covariance[:, [1, 2, 2, 0, 0, 1], [0, 0, 1, 1, 2, 2]] = np.tile(values["random_corr"], 2)
    covariance = change @ (covariance * sds[:, :3, None] * sds[:, None, :3]) @ change.T
    sds[:, :3] = np.sqrt(covariance.diagonal(0, 1, 2))
    correlations = (covariance / sds[:, :3, None] / sds[:, None, :3])[:, [1, 2, 2], [0, 0, 1]]
    sigma = values["sigma"][:, None] / unit if model.family.scaled else np.ones((size, 1))
    return sigma, sds, correlations, coef, effects


def statistics(sigma, sds, correlations, coef, effects):
    ratios = effects / sds.repeat([3, 3, 3, 2, 2], axis=1)
    sizes = np.hstack([sigma, sds, correlations, coef, effects[:, ::3]])
    agreement = correlations * ratios[:, [0, 0, 3]] * ratios[:, [3, 6, 6]]
    squares = np.square(ratios).mean(axis=1, keepdims=True)
    return np.hstack([np.tanh(sizes), 1 / (1 + sizes**2), np.tanh(agreement), squares])


@pytest.mark.parametrize(
    ("family", "hold", "most_tied"),
    [
        ("gaussian", np.asarray, 1),
        ("gaussian", sparse.csr_array, 128),
        ("poisson", sparse.csr_array, 1),
        ("multinomial", np.asarray, 128),
        ("cox", np.asarray, 1),
    ],
)
def test_the_chain_has_the_posterior_of_slopes(family, hold, most_tied, monkeypatch):
    monkeypatch.setattr(clusters, "MOST_TIED", most_tied)
    monkeypatch.setattr(design_module, "dense_limit", lambda X: 10 if sparse.issparse(X) else 1e9)
    rng, model = np.random.default_rng(0), example(family, hold)
    target = Target(model)
    levels = target.blocks[0].levels
    assert len(levels.bounds) == (3 if most_tied == 1 else 2) and len(levels.joint) == 4

    parts, predictor = draw_prior(rng, model, PRIOR_DRAWS)
    parameters = [parts[0][:, 0]] * model.family.scaled
    logs = np.nan_to_num(
        model.family.log_likelihood(model.response, parameters, predictor), nan=-1e9
    )
    weights, values = np.exp(logs - logs.max()), statistics(*parts)
    weights /= weights.sum()
    expected = weights @ values
    variance = weights**2 @ (values - expected) ** 2

    draws = sample(rng, target, 6000)
    means = statistics(*standardised(model, draws)).reshape(BATCHES, -1, len(expected)).mean(axis=1)
    errors = np.sqrt(variance + stats.sem(means) ** 2 + 1e-12)
    assert (np.abs(means.mean(axis=0) - expected) < LIMIT * errors).all()
    assert np.median(errors) < 0.02


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(2, 9), min_size=1, max_size=3), st.integers(0, 2**16))
def test_the_sparse_factor_is_the_dense_one(counts, seed):
    """The levels are crossed at random, so the pattern must allow for any fill."""
    rng, n = np.random.default_rng(seed), 20
    groupings = [rng.permutation(np.arange(n) % count) for count in counts]
    X = np.column_stack([rng.standard_normal(n), *groupings])
    random = {j + 1: [0] if j % 2 == 0 else [] for j in range(len(counts))}
    problem = prepare(X, rng.standard_normal(n), family="gaussian", random=random, unpenalized=[0])
    levels = Target(Description(problem, BlockPrior.of())).blocks[0].levels
    size = len(levels.places)
    assert levels.bounds.tolist() == [0, size]

    A = sparse.csc_array((levels.A.values, levels.A.rows, levels.A.starts)).toarray()
    matrix = A.T @ A + np.eye(size)
    rows, columns = np.arange(size).repeat(np.diff(levels.pattern.starts)), levels.pattern.rows
    L = levels.pattern._replace(values=matrix[rows, columns])
    expected, vector = np.linalg.cholesky(matrix), rng.standard_normal(size)
    assert_allclose(factor.factorize(L, 0, size, np.zeros(size)), np.log(expected.diagonal()).sum())
    for multiply, dense in [
        (factor.solve_lower, np.linalg.inv(expected)),
        (factor.solve_upper, np.linalg.inv(expected.T)),
        (factor.times_upper, expected.T),
    ]:
        multiply(L, 0, size, result := vector.copy())
        assert_allclose(result, dense @ vector, atol=1e-10)
