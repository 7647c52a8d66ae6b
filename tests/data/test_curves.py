import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from pymc_epgig.data import Schema, prepare
from pymc_epgig.data.input.reading import read_table
from pymc_epgig.data.terms import Request
from pymc_epgig.data.terms.splines import Curve

rng = np.random.default_rng(0)
COLUMNS = {
    "normal": rng.standard_normal(200),
    "skewed": rng.lognormal(0, 2.5, 200),
    "timestamps": 1.7e9 + rng.uniform(0, 1e4, 200),
    "tiny": 1e-100 * rng.uniform(size=200),
    "mostly zero": rng.exponential(size=200) * (rng.uniform(size=200) < 0.1),
    "outlier": np.append(rng.standard_normal(199), 1e4),
    "three values": rng.choice([0.1, 0.2, 0.7], 200),
    "near ties": rng.choice([0.3, 0.1 + 0.2, 1.0, 2.0, 3.0], 200),
}


def curve_of(x):
    weights = np.ones(len(x))
    request = Request(read_table(x[:, None]), weights, {"smooth": 0}, np.zeros(1, bool), True, ())
    return Curve.find(request)[0].fitted(x, weights)


def smooth(X, **options):
    options = {"smooth": range(X.shape[1]), "missing": "fill"} | options
    return prepare(X, np.arange(X.shape[0], dtype=float), family="gaussian", **options)


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.filterwarnings("ignore:.*far from all its others")
def test_line_indicator_and_curve_are_uncorrelated_and_ever_smaller(name):
    x, weights = COLUMNS[name].copy(), np.tile([1.0, 2, 0.5, 1], 50)
    x[:20] = np.nan
    problem = smooth(x[:, None], sample_weight=weights)
    covariance = np.cov(problem.X.T, aweights=weights, bias=True)
    np.testing.assert_allclose(covariance, np.diag(problem.schema.prior_scale**2), atol=1e-6)
    np.testing.assert_allclose(problem.norms, problem.schema.prior_scale)
    assert (np.diff(problem.norms[2:]) < 0).all()


def test_the_basis_is_that_of_natural_splines_from_smooth_to_rough():
    x = COLUMNS["normal"]
    curve = curve_of(x)
    knots, grid = np.array(curve.knots), np.linspace(-5, 5, 4001)
    basis = curve.basis(grid) / curve.prior_scale
    # Equations 5.4 and 5.5 of The Elements of Statistical Learning.
    cubes = (grid[:, None] - knots).clip(0) ** 3
    d = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    textbook = np.column_stack([grid**0, grid, d[:, :-1] - d[:, -1:]])
    np.testing.assert_allclose(textbook @ np.linalg.lstsq(textbook, basis)[0], basis, atol=1e-8)
    bends = np.diff(basis, 2, axis=0)
    assert (np.diff(np.square(bends).sum(axis=0)) > 0).all()
    assert np.abs(bends[(grid[2:] < x.min()) | (grid[:-2] > x.max())]).max() < 1e-12


def test_knots_are_round_numbers_that_no_row_has():
    for name in ("normal", "skewed", "timestamps", "outlier", "three values"):
        x = COLUMNS[name]
        knots = np.array(curve_of(x).knots)
        assert x.min() < knots[0] < knots[-1] < x.max()
        assert not np.isin(knots, x).any()
        assert curve_of(x + 1e-8 * x.std() * (x > x.min())).knots == tuple(knots)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_no_held_out_row_affects_a_knot_or_a_fill(kind):
    X = np.column_stack([COLUMNS[name] for name in ("normal", "mostly zero", "skewed")])
    X[::7, 0] = np.nan
    weights, other = np.tile([0.0, 1, 2, 1], 50), X.copy()
    other[weights == 0] = 100 * X[weights == 0] + 7
    fold, changed = (smooth(kind(Z)).reweighted(weights) for Z in (X, other))
    assert fold.schema.curves == changed.schema.curves != smooth(X).schema.curves
    one, two = (sparse.csr_array(problem.X).toarray()[weights > 0] for problem in (fold, changed))
    np.testing.assert_array_equal(one, two)
    alone = smooth(X.repeat(weights.astype(int), axis=0))
    np.testing.assert_allclose(fold.scale, alone.scale)
    encoded = Schema.from_json(alone.schema.to_json()).encode(X)
    np.testing.assert_allclose(sparse.csr_array(fold.raw).toarray(), encoded, atol=1e-7)


def test_few_values_give_a_narrow_curve_or_none():
    X = pd.DataFrame({"one": 1.0, "two": [0, 1] * 5, "rare": [0, 1] * 4 + [2, 3], "no": np.nan})
    problem = smooth(X)
    assert [curve.width for curve in problem.schema.curves] == [0, 0, 2, 0]
    for rows, constant in (9, 1), (8, 2), (1, 4):
        assert np.isinf(problem.reweighted(1.0 * (np.arange(10) < rows)).scale).sum() == constant


def test_a_curve_is_its_own_group_and_always_shrunk():
    X = pd.DataFrame({"a": [0, 1, 2] * 4, "b": [0, 1, 2, 3] * 3, "c": list("uvw") * 4})
    problem = smooth(X, smooth=["a", "b"], groups={"a": "g", "c": "g"}, unpenalized=["b"])
    schema = problem.schema
    assert schema.group_names == ("g", "a[curve]", "b", "b[curve]")
    assert schema.feature_groups.tolist() == [0, 1, 2, 3, 3, 0, 0, 0]
    assert np.flatnonzero(~problem.penalized).tolist() == [2]
    with pytest.raises(ValueError, match="'c' of X is categorical"):
        smooth(X)
    with pytest.raises(ValueError, match="smooth refers to 'z'"):
        smooth(X, smooth="z")


def test_a_mapping_gives_each_column_its_knots():
    X = pd.DataFrame({name: COLUMNS["normal"] for name in "abcd"})
    curves = smooth(X, smooth={"c": np.int64(40), "a": True, "b": False, 3: 3}).schema.curves
    assert [(curve.column, len(curve.knots)) for curve in curves] == [(0, 10), (2, 40), (3, 3)]
    for curve in curves[:2]:
        assert curve.prior_scale[0] / curve.prior_scale[-1] == pytest.approx(64)
    for knots in 2, 12.5, "many", None:
        with pytest.raises(ValueError, match=r"smooth\['a'\] must be an integer of at least 3"):
            smooth(X, smooth={"a": knots})
