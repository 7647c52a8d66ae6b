import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pymc_epgig import fgspca_objective

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/fgspca_objective.json").read_text())
MATRICES = [REFERENCE[name] for name in ("x", "A", "B")]


@pytest.mark.parametrize("case", REFERENCE["cases"])
@pytest.mark.parametrize("edges", [None, list(combinations(range(len(REFERENCE["B"])), 2))])
def test_matches_r(case, edges):
    settings = {name: case[name] for name in ("tau", "lambda1", "lambda2", "lambda3")}
    flags = {"nonnegative": case["nnConstraint"], "truncated": case["sparseTruncated"]}
    value = fgspca_objective(*MATRICES, **settings, **flags, edges=edges)
    assert value == pytest.approx(case["J"], rel=0, abs=1e-12)


@given(st.lists(st.integers(-20, 20), min_size=1, max_size=30), st.sampled_from([0.1, 0.35, 9]))
def test_sorting_counts_every_pair(tenths, tau):
    b = np.array(tenths)[:, None] / 10
    value = fgspca_objective(0 * b.T, b, b, tau=tau, lambda1=0, lambda2=1, lambda3=0)
    assert value == pytest.approx(np.minimum(abs(b - b.T) / tau, 1).sum() / 2)


def test_edges_by_name_count_once():
    x, b = pd.DataFrame(np.zeros((1, 3)), columns=list("abc")), [[0.0], [0.01], [1.0]]
    options = {"tau": 0.1, "lambda1": 0, "lambda2": 1, "lambda3": 0}
    edges = [("a", "b"), ("b", "a"), (1, 2)]
    assert fgspca_objective(x, b, b, edges=edges, **options) == pytest.approx(1.1)
    assert fgspca_objective(x, b, b, edges=[], **options) == 0


@pytest.mark.parametrize(
    "option",
    [
        {"tau": 0},
        {"lambda1": [1] * 7},
        {"lambda2": -1},
        {"lambda3": np.inf},
        {"edges": [(0, 99)]},
        {"edges": [(1, 1)]},
        {"edges": [(0, 1, 2)]},
    ],
    ids=str,
)
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        fgspca_objective(*MATRICES, **option)


def test_shapes_must_agree():
    with pytest.raises(ValueError, match="A and B must have the same shape"):
        fgspca_objective(*MATRICES[:2], MATRICES[2][1:])
