from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pymc import testing
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.utils import ParameterValueError
from pytensor.gradient import verify_grad
from scipy import special, stats

import pymc_epgig as eg

pytestmark = pytest.mark.usefixtures("python_mode")

GROUPS = ["b", "a", "b", "c", "b"]


def test_reference_rows():
    rows = np.loadtxt(
        Path(__file__).parents[1] / "reference/epgig_density.csv", delimiter=",", skiprows=1
    )
    for size in np.unique(rows[:, 4]).astype(int):
        q, gamma, beta, alpha, _, x, expected, _ = rows[rows[:, 4] == size].T[..., None]
        variable = eg.GroupEPGIG.dist(q=q, gamma=gamma, beta=beta, alpha=alpha, groups=[0] * size)
        found = pm.logp(variable, np.tile(x, size)).eval()
        assert_allclose(found, expected[:, 0], rtol=1e-12, atol=1e-12)


def test_groups_are_independent_and_have_their_own_parameters():
    x = pt.dmatrix()
    nu = np.array([3.0, 5, 3, 1, 3])
    logp = pm.logp(eg.GroupEPGIG.dist(q=2, gamma=-nu / 2, beta=nu, alpha=0, groups=GROUPS), x)
    values = np.random.default_rng(0).normal(size=(3, 5))
    expected = stats.multivariate_t(np.zeros(3), df=3).logpdf(values[:, ::2])
    expected += stats.t(5).logpdf(values[:, 1]) + stats.t(1).logpdf(values[:, 3])
    assert_allclose(logp.eval({x: values}), expected)


def test_gradients():
    def logp(x, q, gamma, beta, alpha):
        beta = beta[[1, 0, 1, 2, 1]]
        return pm.logp(
            eg.GroupEPGIG.dist(q=q, gamma=gamma, beta=beta, alpha=alpha, groups=GROUPS), x
        )

    point = [[0.1, 1, -2, -0.3, 0.5], 1.4, 0.3, [1.0, 2, 3], 0.8]
    verify_grad(logp, list(map(np.array, point)), rng=np.random.default_rng(0))


@pytest.mark.parametrize("mode", ["NUMBA", "FAST_COMPILE"])
def test_draws_share_a_scale_within_groups(mode):
    variable = eg.GroupEPGIG.dist(q=2, gamma=-1.5, beta=3, alpha=0, groups=GROUPS, size=20_000)
    draws = pm.draw(variable, random_seed=0, mode=mode)
    assert stats.kstest((draws[:, ::2] ** 2).mean(1), stats.f(3, 3).cdf).pvalue > 1e-3
    covariance = np.cov(np.log(draws.T**2))[0, 1:]
    assert_allclose(covariance, special.polygamma(1, 1.5) * np.array([0, 1, 0, 1]), atol=0.17)


def test_shapes():
    def variable(**options):
        return eg.GroupEPGIG.dist(**{"gamma": 1, "beta": 1, "groups": GROUPS} | options)

    shared = pt.as_tensor([2.0])
    for x, shape in [
        (variable(), (5,)),
        (variable(beta=shared, alpha=shared), (5,)),
        (variable(shape=(2, 5)), (2, 5)),
        (variable(size=(4, 2), beta=[[1], [2]]), (4, 2, 5)),
        (change_dist_size(variable(beta=[[1], [2]]), 3, expand=True), (3, 2, 5)),
    ]:
        draw = pm.draw(x, random_seed=0)
        assert draw.shape == x.type.shape == shape
        assert pm.logp(x, draw).eval().shape == shape[:-1]


def test_an_axis_of_length_one_broadcasts():
    x = eg.GroupEPGIG.dist(gamma=1, beta=1, groups=GROUPS, shape=(1, 5))
    draw, rows = pm.draw([x, x + np.zeros((3, 5))], random_seed=0)
    assert_allclose(rows, np.tile(draw, (3, 1)))


@pytest.mark.parametrize("name", ["q", "gamma", "beta", "alpha"])
def test_an_element_that_departs_from_its_group_has_no_draw(name):
    options = {"gamma": 1, "beta": 1, name: [1, 2, 1, 3, 4]}
    draw = pm.draw(eg.GroupEPGIG.dist(**options, groups=GROUPS), random_seed=0)
    assert np.isnan(draw).tolist() == [False, False, False, False, True]


def test_only_groups_with_a_pole_start_off_zero():
    with pm.Model() as model:
        eg.GroupEPGIG("x", q=2, gamma=1, beta=0, alpha=2, groups=GROUPS, size=2)
    testing.assert_support_point_is_expected(model, [[1, 0, 1, 0, 1]] * 2)


def test_bad_input_is_named():
    options = {"gamma": 1, "beta": 1, "groups": GROUPS}
    with pm.Model(coords={"feature": range(4)}):
        for wrong in {"dims": "feature"}, {"shape": (5, 4)}, {"observed": np.ones(4)}:
            with pytest.raises(ValueError, match="5 labels, but the last axis has length 4"):
                eg.GroupEPGIG("x", **options, **wrong)
        with pytest.raises(TypeError, match="not a PyTensor variable"):
            eg.GroupEPGIG("x", gamma=1, beta=1, groups=pm.Data("groups", [0, 0, 1]))
    with pytest.raises(ValueError, match="5 labels, but beta has length 3"):
        eg.GroupEPGIG.dist(**options | {"beta": [1, 2, 3]})
    for beta in [1, 1, 2, 1, 1], -1:
        with pytest.raises(ParameterValueError, match="equal within each group"):
            pm.logp(eg.GroupEPGIG.dist(**options | {"beta": beta}), np.ones(5)).eval()
