"""A Dask table gives what the same table gives in memory, or a refusal."""

import subprocess
import sys

import arviz as az
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

import pymc_epgig as eg
from pymc_epgig.data import prepare
from pymc_epgig.data.dask.reduction import Folding

N, rng = 600, np.random.default_rng(0)
NUMBERS = rng.standard_normal((N, 5)) + np.linspace(0, 2, N)[:, None]
FRAME = pd.DataFrame(NUMBERS[:, :3], np.arange(N) * 2, list("abc")).assign(
    stamp=1_700_000_000 + np.sort(rng.integers(1000, size=N)),
    site=pd.Categorical(rng.choice(list("nsw"), N), categories=list("wxsn")),
    same=0.1,
    sex=pd.Categorical(rng.choice([7, 9], N)),
    rare=np.arange(N) == 17,
)
Y = 2 * FRAME["a"] + (FRAME["site"] == "s") + FRAME["stamp"] / 500 + rng.standard_normal(N)
# One partition has no weight at all.
WEIGHTS = rng.uniform(size=N) * (np.arange(N) >= 100)
OFFSET = rng.standard_normal(N)
ARRAY, TABLE = da.from_array(NUMBERS, (130, 2)), dd.from_pandas(FRAME.assign(y=Y), 6)
LAZY, y = TABLE.drop(columns="y"), NUMBERS[:, 0] + rng.standard_normal(N)
QUIET = {"random_seed": 1, "progressbar": False}


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def assert_same_fit(lazy, eager, tolerance=1e-6):
    assert lazy.schema_ == eager.schema_
    assert (lazy.schema_.lower, lazy.schema_.upper) == (eager.schema_.lower, eager.schema_.upper)
    assert_allclose(lazy.surface_.scores, eager.surface_.scores, rtol=tolerance, atol=1e-9)
    assert_allclose(lazy.surface_.fold_weights, eager.surface_.fold_weights)
    assert_allclose(lazy.coef_, eager.coef_, rtol=tolerance)
    assert_allclose(lazy.intercept_, eager.intercept_, rtol=tolerance)


@pytest.mark.parametrize(
    "options",
    [
        {"cv": KFold(4, shuffle=True, random_state=0)},
        {"cv": KFold(3), "unpenalized": ["site", "stamp"], "groups": {"a": 1, "b": 1}},
        {"cv": KFold(3), "blocks": {"first": ["a", "b"]}},
        {"strength": "ebic"},
    ],
    ids=["shuffled", "groups", "blocks", "ebic"],
)
def test_a_frame_gives_the_same_fit(options):
    fit = eg.EPGIGRegressor(**options).fit(LAZY, TABLE["y"], WEIGHTS, offset=da.from_array(OFFSET))
    assert_same_fit(fit, eg.EPGIGRegressor(**options).fit(FRAME, Y, WEIGHTS, offset=OFFSET))


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ({"cv": TimeSeriesSplit(3), "fit_intercept": False, "standardize": False}, {}),
        ({"cv": GroupKFold(3)}, {"groups": np.arange(N) % 7}),
    ],
)
def test_an_array_gives_the_same_fit(options, keywords):
    lazy = eg.EPGIGRegressor(**options).fit(ARRAY, da.from_array(y, 77), **keywords)
    assert_same_fit(lazy, eg.EPGIGRegressor(**options).fit(NUMBERS, y, **keywords), 1e-9)


def test_paths_of_sparse_and_empty_partitions():
    kept = NUMBERS[:, 1] > 1
    kept[:130] = False
    expected = eg.em_path(NUMBERS[kept], y[kept]).coef
    assert_allclose(eg.em_path(ARRAY[da.from_array(kept, 130)], y[kept]).coef, expected, atol=1e-9)
    blocks = da.from_array(NUMBERS[kept], (50, 5)).map_blocks(sparse.csr_array)
    assert_allclose(eg.em_path(blocks, list(y[kept])).coef, expected, atol=1e-9)


def test_the_small_difference_of_huge_columns_survives():
    start = 1.7e9 + rng.integers(10**8, size=N)
    X = np.column_stack([start, start + rng.integers(10, size=N), NUMBERS[:, 0]])
    outcome = X[:, 1] - X[:, 0] + y
    fit = eg.EPGIGRegressor(strength=1e-9, concavity=0, unpenalized=[0, 1])
    exact = np.column_stack([np.ones(N), (start - 1.7e9) / 1e8, X[:, 1] - start, X[:, 2]])
    expected = np.linalg.lstsq(exact, outcome)[0][2:]
    assert_allclose(fit.fit(da.from_array(X, 50), outcome).coef_[1:], expected, rtol=1e-6)


def test_shuffled_folds_are_even_and_follow_the_seed():
    def read(seed):
        return prepare(ARRAY, y, family="gaussian", folding=Folding(5, seed, {}))

    problem = read(0)
    trains, tests = np.transpose(problem.reduction.folds, (1, 0, 2))
    assert_allclose(tests.sum(axis=1), N / 5)
    assert_allclose(trains + tests, np.tile(problem.weights, (5, 1)))
    assert_array_equal(read(0).raw, problem.raw)
    assert not np.allclose(read(1).raw, problem.raw)


def test_the_source_is_read_once_and_only_when_needed():
    reads = []

    def load(k, columns=None):
        reads.append(columns)
        return FRAME.assign(y=Y).iloc[200 * k : 200 * k + 200][columns or slice(None)]

    table = dd.from_map(load, range(3), meta=FRAME.assign(y=Y).iloc[:0])
    X = table[["a", "b"]]
    with pytest.raises(ValueError, match="unpenalized refers to 'c'"):
        eg.EPGIGRegressor(unpenalized="c").fit(X, table["y"])
    fit = eg.EPGIGRegressor().fit(X, table["y"])
    fit.predict(X)
    assert reads == [["a", "b", "y"]] * 3

    reads.clear()
    array = ARRAY.map_blocks(lambda block: reads.append(1) or block, meta=NUMBERS[:0])
    eg.EPGIGRegressor().fit(array, array[:, 0] + array[:, 1])
    assert len(reads) == ARRAY.npartitions


def test_files_whose_partitions_dask_would_join(tmp_path):
    frame = FRAME.assign(y=Y).drop(columns=["site", "sex"])
    dd.from_pandas(frame, 6).to_parquet(tmp_path)
    table = dd.read_parquet(tmp_path)
    table, frame = (t[t["stamp"] > 1_700_000_400] for t in (table, frame))
    eager = eg.EPGIGRegressor(cv=KFold(3)).fit(frame[["a", "b"]], frame["y"])
    for outcome in table["y"], frame["y"].to_numpy():
        assert_same_fit(eg.EPGIGRegressor(cv=KFold(3)).fit(table[["a", "b"]], outcome), eager)
    assert_allclose(eager.predict(table).compute(), eager.predict(frame))


def test_some_columns_of_a_frame_whose_levels_dask_found():
    table = TABLE.astype({"site": str, "sex": str}).categorize()
    path = eg.em_path(table.drop(columns="y")[["a", "site"]], table["y"] + 1)
    expected = eg.em_path(FRAME[["a", "site"]].astype({"site": str}), Y + 1)
    order = [path.feature_names.index(name) for name in expected.feature_names]
    assert_allclose(path.coef[:, order], expected.coef, atol=1e-6)


def test_predictions_and_scores():
    fit = eg.EPGIGRegressor().fit(LAZY, Y)
    lazy, expected = fit.predict(TABLE, offset=OFFSET), fit.predict(FRAME, offset=OFFSET)
    assert_allclose(
        fit.score(TABLE, TABLE["y"], WEIGHTS, offset=OFFSET),
        fit.score(FRAME, Y, WEIGHTS, offset=OFFSET),
    )
    fit.fit(ARRAY, y)
    assert isinstance(lazy, da.Array)
    assert_allclose(lazy.compute(), expected)
    assert fit.predict(ARRAY).shape == (N,)


@pytest.fixture(scope="module")
def models():
    options = {"sample_weight": WEIGHTS, "offset": OFFSET, "unpenalized": "stamp"}
    return eg.build_model(LAZY, TABLE["y"], **options), eg.build_model(FRAME, Y, **options)


@pytest.fixture(scope="module")
def results(models):
    return [eg.sample(model, draws=500, cores=1, **QUIET) for model in models]


def test_the_model_has_the_same_density(models):
    start = models[1].initial_point()
    point = {name: value + rng.normal(0, 0.1, value.shape) for name, value in start.items()}
    lazy, eager = (model.compile_logp(mode="FAST_COMPILE")(point) for model in models)
    assert_allclose(lazy, eager, rtol=1e-8)


def test_the_posterior_is_the_same(results):
    lazy, eager = (
        az.summary(r, var_names=["coef", "intercept", "sigma", "r2"], round_to="none")
        for r in results
    )
    for name in "mean", "sd":
        error = np.hypot(lazy[f"mcse_{name}"], eager[f"mcse_{name}"])
        assert ((lazy[name] - eager[name]).abs() < 5 * error).all()


def test_what_follows_needs_no_rows(results, tmp_path):
    results[0].to_netcdf(tmp_path / "result.nc")
    lazy = xr.load_datatree(tmp_path / "result.nc")
    assert set(lazy.children) == {"posterior", "constant_data"}
    # The same draws, beside the true rows.
    eager = results[1].copy()
    eager["posterior"] = lazy["posterior"]
    for read in eg.summary, eg.credible_sets, lambda r: eg.summary(eg.without_data(r)):
        # The standard error behind p_nonzero is averaged over fewer draws if there are more rows.
        pd.testing.assert_frame_equal(read(lazy), read(eager), atol=0.02)
    assert "reduced_X" not in eg.without_data(lazy)["constant_data"]
    with pytest.raises(ValueError, match="built with offset"):
        eg.predict(lazy, FRAME)


def test_what_needs_the_rows_is_refused(models, results):
    for call in eg.kfold, eg.select, eg.with_predictive, lambda r: eg.summary(r, em=True):
        with pytest.raises(ValueError, match="needs the rows of X, but a Dask table"):
            call(results[0])
    with pytest.raises(ValueError, match="log_likelihood=True needs the rows"):
        eg.sample(models[0], log_likelihood=True)


def test_no_refusal_computes_the_table(results):
    X = ARRAY.map_blocks(lambda block: pytest.fail("X was computed"), meta=NUMBERS[:0])
    for name, value in {"family": "poisson", "random": 0, "smooth": [0], "missing": "fill"}.items():
        for call in eg.build_model, lambda X, y, **own: eg.EPGIGRegressor(**own).fit(X, y):
            with pytest.raises(ValueError, match=f"({name}|poisson).* needs the rows of X"):
                call(X, y, **{name: value})
    for call in (
        lambda: eg.EPGIGClassifier().fit(X, y > 0),
        lambda: eg.predict(results[0], X, offset=0),
        lambda: eg.potts_path(X),
    ):
        with pytest.raises(TypeError, match="X is a Dask collection"):
            call()


def spoil(values, row, value):
    values = np.array(values, dtype=float)
    values[row] = value
    return values


@pytest.mark.parametrize(
    ("X", "outcome", "weights", "message"),
    [
        (da.from_array(spoil(NUMBERS, (407, 3), np.inf), 100), y, 1, "3 of X .*infinite.* row 407"),
        (ARRAY, spoil(y, 407, np.nan), 1, "y has a missing value .* in row 407"),
        (ARRAY, y, spoil(WEIGHTS, 407, -1), "sample_weight is negative in row 407"),
        (ARRAY, y, 0, "Every sample_weight is zero"),
        (ARRAY[:0], y[:0], 1, "X is empty"),
        (ARRAY, y[1:], 1, "X has 600 rows but y has 599"),
        (ARRAY * 1e200, y, 1, "Column 0 of X has values too large"),
        (
            LAZY.assign(b=LAZY["b"].where(LAZY["stamp"] < 0)),
            TABLE["y"],
            1,
            "'b' of X has a missing value .* in row .* of partition",
        ),
        (LAZY, Y[::-1], 1, "different indexes"),
        (LAZY, TABLE["y"].repartition(npartitions=2), 1, "y is not in the 6 partitions"),
        (LAZY.astype({"site": str}), Y, 1, "'site' of X .* levels are unknown"),
        (LAZY.astype({"stamp": "category"}), Y, 1, "'stamp' of X .* levels are unknown"),
        (LAZY.astype({"stamp": "M8[s]"}), Y, 1, "'stamp' of X holds dates"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_located(X, outcome, weights, message):
    with pytest.raises(ValueError, match=message):
        eg.em_path(X, outcome, sample_weight=weights)


def test_dask_is_not_imported_for_other_input():
    program = (
        "import sys; from pymc_epgig.data import prepare; import pymc_epgig.em.estimators;"
        "prepare([[1], [2]], [1, 3], family='gaussian'); assert 'dask' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
