"""A chain's position and the user's draw are two layouts of the same numbers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import pymc_epgig as eg
from pymc_epgig.families import FAMILIES
from pymc_epgig.gibbs import design
from pymc_epgig.gibbs.state import Position, Scales
from pymc_epgig.hierarchy.built import gibbs_target
from pymc_epgig.model.draws import split_row

SEVERAL = {"blocks": {"first": [0, 3]}, "random": [6]}
SLOPES = {"random": {6: [0, 1]}}


@pytest.mark.parametrize(
    ("family", "layout", "terms"),
    [
        *((family, sparse.csr_array, {}) for family in FAMILIES),
        ("gaussian", np.asarray, {}),
        ("student_t", np.asarray, SEVERAL),
        ("multinomial", sparse.csr_array, SEVERAL),
        ("multinomial", np.asarray, SLOPES),
    ],
)
def test_a_position_survives_the_way_to_the_users_units(family, layout, terms, monkeypatch):
    monkeypatch.setattr(design, "dense_limit", lambda X: 0 if sparse.issparse(X) else np.inf)
    rng, rows = np.random.default_rng(0), np.arange(60)
    X = np.column_stack([rng.gamma(2, 3, (60, 6)) * (rng.random((60, 6)) < 0.3), rows % 7])
    y = {"logistic": rows % 2, "cox": np.column_stack([1 + rows, rows % 4 > 0])}.get(
        family, rows % 3
    )
    if family in ("gaussian", "student_t"):
        y = rng.normal(5, 3, 60)
    model = eg.build_model(layout(X), y, family=family, unpenalized=[1, 4], **terms)
    target = gibbs_target(model, alone=True)
    shapes, own = target.position_shapes, target.model.family
    coef = rng.standard_normal(sum(np.prod(shapes[n]) for n in ("coef", "intercept", "levels")))
    if own.censored:
        # A draw leaves out the level of the fit, which this likelihood ignores.
        coef = target.whole.uncentred(np.append(coef[:-1], 0.0))
    s = rng.uniform(0.5, 2, shapes["s"][0] + shapes["level_sd"][0])
    s = np.append(s, rng.uniform(-1, 1, shapes["level_partial"]))
    scales = Scales(0.7 if own.scaled else 1.0, s, rng.uniform(-2, 0, shapes["shape"]))
    row = Position(coef, scales, 1.5 * own.start()[own.scaled :]).as_row()
    assert sum(part.size for part in split_row(row, shapes).values()) == len(row)

    given = row[None].copy()
    [draw] = target.to_user(rng, given)
    assert (given == row).all() and len(row) <= len(draw) == target.row_length
    assert_allclose(target.from_user(draw).as_row(), row, atol=1e-9)
