import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from pymc_epgig.data import Schema, prepare

X = np.random.default_rng(0).normal([0, 1e6, -5], [1, 10, 1e-6], (200, 3))


def schema_of(X, **options):
    return prepare(X, np.arange(X.shape[0]), family="gaussian", **options).schema


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False, "standardize": False}])
@pytest.mark.parametrize(("j", "side"), [(0, 1), (1, -1), (2, 1)])
def test_a_far_value_is_located(layout, options, j, side):
    schema, new = Schema.from_json(schema_of(layout(X), **options).to_json()), X[:5].copy()
    new[3, j] += side * 50 * X[:, j].std()
    schema.encode(layout(new))
    new[3, j] += side * 50 * X[:, j].std()
    with pytest.warns(UserWarning, match=f"Column {j} of X is far outside .* in row 3, ") as caught:
        schema.encode(layout(new))
    assert [warning.filename for warning in caught] == [__file__]


def test_a_skewed_column_has_far_values_too():
    column = np.random.default_rng(0).lognormal(size=(1000, 1))
    assert column.max() > column.mean() + 8 * column.std()
    with pytest.warns(UserWarning, match="X is far outside .* row 0"):
        schema_of(column).encode([[column.max() + 100 * column.std()]])


def test_many_far_values_share_one_warning():
    frame = pd.DataFrame(X, columns=list("abc"), index=range(100, 300))
    frame.insert(0, "site", ["n", "s", "w", "w"] * 50)
    new = frame.copy()
    new.loc[[102, 150, 151], ["b", "c"]] = -999
    message = r"'b' .* row 2 \(index 102\) and 2 more, with the value -999\..* columns 'c'"
    with pytest.warns(UserWarning, match=message) as caught:
        schema_of(frame).encode(new.iloc[:, ::-1])
    assert len(caught) == 1


def test_an_implicit_zero_can_be_far():
    with pytest.warns(UserWarning, match="Column 1 .* row 0"):
        schema_of(sparse.csr_array(X[:, :2])).encode(sparse.csr_array((1, 2)))


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_row_of_no_weight_is_no_part_of_the_range(layout):
    rows = np.vstack([X, X[0] + [100, 0, 0]])
    schema = schema_of(layout(rows), sample_weight=np.arange(201) < 200)
    with pytest.warns(UserWarning, match="Column 0 .* row 200"):
        schema.encode(layout(rows))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, shape: rng.lognormal(size=shape),
        lambda rng, shape: rng.standard_t(4, shape),
        lambda rng, shape: rng.random(shape) < 0.001,
        lambda rng, shape: rng.poisson(0.002, shape),
        lambda rng, shape: rng.negative_binomial(0.1, 0.05, shape),
        lambda rng, shape: sparse.random_array(shape, density=0.002, format="csr", rng=rng),
    ],
    ids=["skewed", "heavy tails", "rare indicators", "rare counts", "overdispersed", "sparse"],
)
def test_held_out_rows_are_within_bounds(draw):
    rows = draw(np.random.default_rng(0), (1250, 200))
    schema = schema_of(rows[:1000])
    assert sum(bound is not None for bound in schema.upper) > 100
    schema.encode(rows[1000:])


def test_the_bounds_do_not_give_the_extremes_away():
    flat = np.linspace(-1, 1, 200)
    spiked = np.append(flat[1:], 4.0)
    columns = np.column_stack([10 + 3 * (v - v.mean()) / v.std() for v in (flat, spiked)])
    schema = schema_of(columns)
    assert (schema.lower, schema.upper) == ((-184, -184), (204, 204))


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_column_without_bounds_must_still_be_finite(layout, value):
    rows = np.column_stack([X[:, 0], np.ones(len(X))])
    schema = schema_of(rows)
    rows[-1, 1] = value
    with pytest.raises(ValueError, match=r"Column 1 of X has .* in row 199"):
        schema.encode(layout(rows))
