import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

from pymc_epgig.fgspca.fusion import build_graph, fuse_graph, fuse_sorted

CASES = {
    "p": st.integers(2, 12),
    "weight": st.sampled_from([0.01, 0.1, 0.4, 3.0]),
    "seed": st.integers(0, 1000),
}


def by_duality(z, edges, weight):
    differences = (np.eye(len(z))[edges[:, 0]] - np.eye(len(z))[edges[:, 1]]).T
    return z - differences @ lsq_linear(differences, z, (-weight, weight), "bvls", tol=1e-14).x


def assert_same_with_exact_ties(b, expected):
    assert_allclose(b, expected, atol=1e-9)
    gaps = abs(b[:, None] - b)
    assert not np.any((gaps > 0) & (gaps < 1e-9))


@given(**CASES)
def test_complete_graph(p, weight, seed):
    z = np.random.default_rng(seed).normal(size=p)
    expected = by_duality(z, np.transpose(np.triu_indices(p, 1)), weight)
    fuse_sorted(z, z.argsort(), weight)
    assert_same_with_exact_ties(z, expected)


@given(**CASES, density=st.sampled_from([0.2, 0.5, 1.0]))
def test_any_graph_from_cold_and_warm_flows(p, weight, seed, density):
    rng, pairs = np.random.default_rng(seed), np.transpose(np.triu_indices(p, 1))
    edges = rng.permutation(pairs)[: int(np.ceil(density * len(pairs)))]
    graph, flow = build_graph(edges, p), np.zeros(2 * len(edges))
    for z in rng.normal(size=(3, p)):
        expected = by_duality(z, edges, weight)
        fuse_graph(z, graph, weight, flow)
        assert_same_with_exact_ties(z, expected)
