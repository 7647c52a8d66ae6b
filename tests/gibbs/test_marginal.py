"""Each way to draw a block of coefficients has exactly the distribution that dense algebra gives.

A draw is linear in its normal variates. Zeros in their place give its mean, and each unit vector
a column of a root of its covariance. So these tests have no Monte Carlo error.
"""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

from pymc_epgig.families import Response, get_family
from pymc_epgig.families.multinomial import Multinomial
from pymc_epgig.gibbs.design import make_design
from pymc_epgig.gibbs.moves import marginal as gaussian

LEVELS, OTHERS = 4, 3


class Variates:
    """Stands in for a generator, and hands out the given numbers as its normal variates."""

    def __init__(self, values):
        self.values, self.used = values, 0

    def standard_normal(self, size):
        self.used += size
        return self.values[self.used - size : self.used]


def moments(draw):
    """Return the exact mean and covariance of a function of a generator."""
    zeros = Variates(np.zeros(1000))
    mean = draw(zeros)
    root = np.array([draw(Variates(unit)) - mean for unit in np.eye(zeros.used)])
    return mean, root.T @ root


def example(n, classes, held_sparse):
    """Return a design that starts with indicators, its dense matrix, a state and prior sds."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.eye(LEVELS)[np.arange(n) % LEVELS], rng.normal(1, 1, (n, OTHERS))])
    family = Multinomial(3) if classes else get_family("poisson")
    response = Response.of(np.arange(n) % 3, offset=np.zeros((*family.axes, n)))
    held = sparse.csc_array(X) if held_sparse else X.copy()
    with mock.patch("pymc_epgig.gibbs.design.dense_limit", return_value=0 if held_sparse else 1e9):
        design = make_design(held, np.zeros(X.shape[1]), response, family, 2.0)
    dense = np.column_stack([X, np.ones(n)])
    if held_sparse:
        # The prior of a sparse design's intercept is its last row.
        dense = np.vstack([dense, np.eye(len(dense.T))[-1]])
    # The rows of one contrast of classes lie together, and the columns of one feature.
    dense = np.vstack([np.kron(dense, unit) for unit in np.eye(1 + classes)])
    rows, columns = dense.shape
    state = SimpleNamespace(
        weights=rng.uniform(0.3, 3, rows),
        response=rng.normal(0, 2, rows),
        coef=np.zeros(columns),
        mixing=np.ones(LEVELS * (1 + classes)),
    )
    return design, dense, state, rng.uniform(0.3, 3, columns)


def assert_is_the_posterior(draw, dense, state, sd, noise=1.0):
    weighted = dense.T * state.weights / noise**2
    expected = np.linalg.inv(weighted @ dense + np.diag(sd**-2))
    mean, covariance = moments(draw)
    assert_allclose(mean, expected @ weighted @ state.response, atol=1e-6)
    assert_allclose(covariance, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("method", "classes"),
    [
        pytest.param(method, classes, id=f"{method}|{'classes' if classes else 'one predictor'}")
        for method in ("tall", "tall by qr", "wide", "wide by qr")
        for classes in (False, True)
    ],
)
def test_a_solver_alone(method, classes, monkeypatch):
    if "qr" in method:
        monkeypatch.setattr(gaussian, "LEAST_PIVOT", 2.0)
    kind = {"tall": gaussian.Tall, "wide": gaussian.Wide}[method.split()[0]]
    n = 5 if kind is gaussian.Wide else 13
    design, dense, state, sd = example(n, classes, False)
    moving = len(state.mixing)
    solver = gaussian.choose_solver(design, state, np.arange(len(sd)), sd, moving)
    assert isinstance(solver, kind)

    errors = []
    for c, noise in (1.0, 1.0), (0.4, 1.0), (2.5, 0.6):
        marginal = solver.marginal(c, noise, np.sqrt(state.weights) * state.response)
        scaled = np.append(c * sd[:moving], sd[moving:])
        assert_is_the_posterior(marginal.draw, dense, state, scaled, noise)
        rows = np.diag(noise**2 / state.weights)
        evidence = stats.multivariate_normal(cov=rows + (dense * scaled**2) @ dense.T)
        errors.append(
            marginal.density - evidence.logpdf(state.response) - len(rows) * np.log(noise)
        )
    # The moves need the density only up to a constant.
    assert_allclose(errors, errors[0], atol=1e-9)


@pytest.mark.parametrize("classes", [False, True], ids=["one predictor", "classes"])
def test_conjugate_gradients_have_the_same_law(classes):
    design, dense, state, sd = example(13, classes, True)

    def draw(rng):
        gaussian.draw_by_conjugate_gradients(rng, design, state, sd)
        return state.coef.copy()

    assert_is_the_posterior(draw, dense, state, sd)
