from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from pymc_epgig.data import prepare

X = np.array([[1, 0, 7], [2, 1, 3], [4, 1, 0], [8, 0, 2], [0, 1, 5]])
y = np.array([1.0, 3.0, 2.0, 5.0, 4.0])
frames = pytest.mark.parametrize("Frame", [pd.DataFrame, pl.DataFrame])


def gaussian(X, y=y, **options):
    return prepare(X, y, family="gaussian", **options)


FORMS = {
    "list": X.tolist(),
    "uint8": X.astype(np.uint8),
    "float16": X.astype(np.float16),
    "big-endian": X.astype(">f8"),
    "fortran": np.asfortranarray(X, dtype=float),
    "strided": np.repeat(X, 2, axis=1).astype(float)[:, ::2],
    "reversed": X[::-1].astype(float)[::-1],
    "objects": X.astype(object),
    "masked": np.ma.array(X),
    "pandas": pd.DataFrame(X),
    "nullable": pd.DataFrame(X).astype({0: "Int64", 1: "boolean", 2: "Float32"}),
    "arrow": pd.DataFrame(X).astype("int64[pyarrow]"),
    "decimals": pd.DataFrame(X.astype(object)).map(Decimal),
    "polars": pl.DataFrame(X).cast({"column_1": pl.Boolean, "column_2": pl.Decimal(5, 1)}),
    "csr": sparse.csr_matrix(X),
    "coo": sparse.coo_array(X),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_design(form):
    problem = gaussian(FORMS[form])
    design = problem.X.toarray() if problem.is_sparse else problem.X
    assert_allclose(design - problem.offset, (X - X.mean(0)) / X.std(0), atol=1e-14)


@pytest.mark.parametrize("form", [list, pd.Series, pl.Series, pd.DataFrame, np.vstack])
def test_every_form_of_response(form):
    assert_array_equal(gaussian(X, form(y)).y, y - 3)


def test_the_callers_arrays_are_neither_copied_nor_changed():
    dense = X.astype(float)
    dense.flags.writeable = False
    assert np.shares_memory(gaussian(dense).raw, dense)
    repeated = sparse.csc_array(([1.0, 2.0, 5.0], [3, 3, 0], [0, 3]), shape=(5, 1))
    assert_allclose(gaussian(repeated).center, 8 / 5)
    assert repeated.data.tolist() == [1, 2, 5]


@frames
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "2,5", "3", "4,25", "1,5"], "holds numbers as text: '1,5'"),
        (["1.5", "2", "n/a", "4", "5"], "holds numbers as text: 'n/a'"),
        (["$1,200", "$30", "$30", "$7", "$7"], "holds numbers as text"),
        (["a", "b", "a ", "b", "a"], "has both 'a' and 'a '"),
        (["a", "b", None, "b", "a"], "has a missing value .* in row 2"),
        (["a", "b", " ", "b", "a"], "has a missing value .* in row 2"),
        ([1.0, 2.0, 3.0, None, 5.0], "has a missing value .* in row 3"),
        ([1.0, np.inf, 3.0, 4.0, 5.0], "has an infinite value in row 1"),
        ([1.0, 1e200, 3.0, 4.0, 5.0], "has values too large"),
        (np.arange(5).astype("datetime64[ms]"), "holds dates"),
    ],
)
def test_a_bad_column_is_named(Frame, values, message):
    with pytest.raises(ValueError, match=f"Column 'b' of X {message}"):
        gaussian(Frame({"a": X[:, 0], "b": values}))


@frames
def test_an_identifier_is_not_expanded(Frame):
    with pytest.raises(ValueError, match="like an identifier"):
        gaussian(Frame({"id": [f"p{i}" for i in range(40)]}), np.arange(40))


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.empty((0, 3)), [], "X is empty"),
        (pd.DataFrame(index=range(5)), y, "X is empty"),
        (X[:, 0], y, "two-dimensional"),
        (X + 1j, y, "Complex"),
        (X, y[:4], "X has 5 rows but y has 4"),
        (X, np.c_[y, y], "y must be one-dimensional"),
        (X, [1, 2, np.nan, 4, 5], "y has a missing value .* in row 2"),
        (X, ["1", "2", "x", "4", "5"], "y must be numeric.*'x' in row 2"),
        (X, y * 1e200, "y has values too large"),
        (np.ma.masked_equal(X, 4), y, "Column 0 of X has a missing value .* in row 2"),
        (sparse.csr_array(np.where(X == 3, np.nan, X)), y, "Column 2 of X .* in row 1"),
        (pd.DataFrame(X).astype("Int64").mask(X == 3), y, "Column 2 of X has a missing value"),
        (pd.DataFrame(X), pd.Series(y)[::-1], "different indexes"),
        (pd.DataFrame(X, columns=["a", "b", "a"]), y, "several columns named 'a'"),
    ],
)
def test_bad_input_names_its_cause(X, y, message):
    with pytest.raises(ValueError, match=message):
        gaussian(X, y)
