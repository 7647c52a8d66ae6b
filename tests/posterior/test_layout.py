"""What xarray does to a result either changes nothing that is read from it, or is refused."""

import pickle
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import pymc_epgig as eg

QUICK = {"cv": 2, "draws": 100, "n_jobs": 1, "random_seed": 0, "progressbar": False}
N = 60


def _sample(X, y, **options):
    settings = {"draws": 40, "tune": 40, "chains": 2, "cores": 1, "thin": 1, "progressbar": False}
    return eg.sample(eg.build_model(X, y, **options), random_seed=0, **settings)


@pytest.fixture(scope="module")
def results():
    """New rows, their arguments and a result, for models that between them have every axis."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((N, 4)), columns=list("abcd"))
    X["b"] = X["a"] + 0.02 * X["b"]
    signal = 3 * X["a"].to_numpy()
    y = signal + rng.standard_normal(N)
    grades = np.digitize(signal + rng.logistic(size=N), [-2, 0, 2])
    visits = X.assign(who=np.arange(N) % 12, site=rng.choice(["n", "s", "w"], N))
    terms = {"random": ["who", "site"], "blocks": {"near": ["a", "b"]}, "smooth": ["c"]}
    offset, wide = rng.normal(0, 0.5, (N, 4)), sparse.csr_array(X.where(X > -0.5, 0).to_numpy())
    times = np.column_stack([rng.exponential(np.exp(-signal / 3)), np.arange(N) % 4 > 0])
    return {
        "plain": (X, {}, _sample(X, y, sample_weight=rng.integers(1, 3, N))),
        "terms": (visits, {}, _sample(visits, y, **terms)),
        "sparse": (wide, {}, _sample(wide, y)),
        "ordinal": (X, {}, _sample(X, grades, family="ordinal")),
        "classes": (X, {"offset": offset}, _sample(X, grades, family="multinomial", offset=offset)),
        "cox": (X, {"times": [0.1, 1]}, _sample(X, times, family="cox")),
    }


def shuffled(idata, groups=None):
    """Permute every axis but those of the draws, in another way in each group, and transpose."""
    rng, result = np.random.default_rng(1), idata.copy()
    for name in groups or idata.children:
        data = idata[name].to_dataset()
        dims = sorted(set(data.dims) - {"chain", "draw"})
        result[name] = data.isel({d: rng.permutation(data.sizes[d]) for d in dims}).transpose()
    return result


def read(idata, X, given):
    """Return what needs no rows."""
    return [
        eg.summary(idata),
        eg.summary(idata, by="group"),
        eg.predict(idata, X, random_seed=0, **given).predictions.to_dataset(),
    ]


def read_with_rows(idata, X, given):
    shared = eg.without_data(idata, keep_levels=True)
    return [
        *read(idata, X, given),
        *read(shared, X, given),
        eg.credible_sets(idata),
        eg.summary(idata, by="block"),
        eg.with_predictive(idata, random_seed=0).posterior_predictive.to_dataset(),
    ]


def assert_same(actual, expected):
    for left, right in zip(actual, expected, strict=True):
        if isinstance(right, pd.DataFrame):
            pd.testing.assert_frame_equal(left, right, rtol=1e-8)
        else:
            xr.testing.assert_allclose(left, right, rtol=1e-8)


@pytest.mark.parametrize("kind", ["plain", "terms", "sparse", "ordinal", "classes", "cox"])
def test_the_order_of_no_axis_matters(results, kind):
    X, given, idata = results[kind]
    moved = shuffled(idata)
    before = moved.copy(deep=True)
    assert_same(read_with_rows(moved, X, given), read_with_rows(idata, X, given))
    xr.testing.assert_identical(moved, before)


@pytest.mark.parametrize("kind", ["terms", "cox"])
def test_nor_does_it_once_the_rows_are_gone(results, kind):
    X, given, idata = results[kind]
    shared = eg.without_data(idata, keep_levels=True)
    assert_same(read(shuffled(shared), X, given), read(shared, X, given))
    if kind == "terms":
        assert_same([eg.summary(shuffled(shared), by="block")], [eg.summary(idata, by="block")])
        with pytest.raises(ValueError, match="'part' of idata must be whole"):
            eg.summary(shared.isel(part=[1, 2], missing_dims="ignore"), by="block")


def test_reversed_features_keep_their_effects_and_their_set(results):
    _, _, idata = results["plain"]
    moved = idata.sel(feature=list("dcba"))
    assert sorted(eg.credible_sets(moved)["features"][0]) == ["a", "b"]
    assert eg.summary(moved, em=True).loc[["a", "b"], "em_estimate"].sum() > 2.5
    replicates = eg.with_predictive(moved, random_seed=0).posterior_predictive["y"]
    assert xr.corr(replicates.mean(["chain", "draw"]), idata.observed_data["y"]) > 0.9


def test_refits_and_submodels_do_not_depend_on_the_order(results):
    X, _, idata = results["plain"]
    moved = shuffled(idata)
    assert_same([eg.kfold(moved, **QUICK).elpd_i], [eg.kfold(idata, **QUICK).elpd_i])
    selection, expected = eg.select(moved, **QUICK), eg.select(idata, **QUICK)
    assert_same([selection.curve], [expected.curve])
    submodel = selection.resize(2).submodel
    backwards = submodel.sel(feature=submodel.posterior["feature"].to_numpy()[::-1])
    # R-hat ranks the two draws beside the median by rounding error, so compare the draws instead.
    assert_same([submodel.posterior.dataset], [expected.resize(2).submodel.posterior.dataset])
    assert_same(read(backwards, X, {}), read(submodel, X, {}))
    with pytest.raises(ValueError, match=r"selection\.resize"):
        eg.predict(submodel.sel(feature=selection.ranking[:1]), X)


@pytest.mark.parametrize("plot", ["plot_forest", "plot_sets", "plot_curves", "plot_traces"])
def test_plots_do_not_depend_on_the_order(results, plot):
    def drawn(idata):
        axes = np.ravel(getattr(eg.plots, plot)(idata))
        plt.close("all")
        points = [line.get_xydata() for ax in axes for line in ax.lines]
        points += [marks.get_offsets() for ax in axes for marks in ax.collections]
        return np.concatenate(points), [ax.get_title("left") for ax in axes]

    idata = results["terms"][2]
    (points, titles), expected = drawn(shuffled(idata)), drawn(idata)
    np.testing.assert_allclose(points, expected[0], atol=1e-9)
    assert titles == expected[1]


def test_rows_may_take_the_labels_of_a_shuffled_table(results):
    X, given, idata = results["sparse"]
    labelled, index = idata.copy(), np.random.default_rng(2).permutation(N)
    for name in "observed_data", "log_likelihood":
        labelled[name] = idata[name].to_dataset().assign_coords(observation=index)
    assert_same(read(labelled, X, given), read(idata, X, given))


def test_an_older_result_may_be_reordered():
    with xr.open_datatree(Path(__file__).parents[1] / "reference" / "format_1.nc") as old:
        assert_same([eg.summary(shuffled(old.load()))], [eg.summary(old)])


def test_a_numbered_axis_of_ones_own_keeps_to_the_columns(results):
    X, _, idata = results["plain"]
    beta = xr.DataArray(idata.posterior["coef"].to_numpy(), dims=("chain", "draw", "beta_dim_0"))
    own = xr.DataTree.from_dict({"posterior": beta.to_dataset(name="beta")})
    own["posterior"] = own["posterior"].to_dataset().assign_coords(beta_dim_0=range(4))
    tables = [eg.summary(r, var_name="beta", X=X) for r in (own.sel(beta_dim_0=[3, 2, 1, 0]), own)]
    assert_same(tables[:1], tables[1:])


def test_an_arrow_table_is_matched_to_ones_own_variable_by_name(results):
    X, _, idata = results["plain"]
    backwards = pytest.importorskip("pyarrow").table(X[list("dcba")])
    assert_same(*([eg.summary(idata, var_name="coef", X=table)] for table in (backwards, X)))


@pytest.mark.parametrize(
    ("kind", "dim", "kept"),
    [
        ("plain", "observation", slice(30)),
        ("plain", "observation", slice(None, None, 2)),
        ("plain", "observation", 3),
        ("plain", "feature", [0, 1]),
        ("sparse", "entry", slice(30)),
        ("terms", "grouping", [1]),
        ("terms", "level", slice(5)),
        ("ordinal", "cutpoint", [1, 2]),
        ("classes", "class", [0, 1]),
    ],
)
def test_a_part_of_an_axis_is_refused(results, kind, dim, kept):
    part = results[kind][2].isel({dim: kept}, missing_dims="ignore")
    for use in eg.summary, eg.credible_sets, eg.with_predictive, eg.kfold:
        with pytest.raises(ValueError, match=dim):
            use(part)


def test_some_of_the_rows_serve_where_none_are_read(results):
    for kind in "plain", "cox":
        X, given, idata = results[kind]
        part = idata.isel(observation=slice(30), missing_dims="ignore")
        if kind == "cox":
            with pytest.raises(ValueError, match="'observation' was cut"):
                eg.predict(part, X, **given)
        else:
            xr.testing.assert_equal(*(eg.predict(r, X, random_seed=0) for r in (part, idata)))


def test_a_result_may_be_opened_in_chunks(results, tmp_path):
    pytest.importorskip("dask")
    X, given, idata = results["plain"]
    idata.to_netcdf(tmp_path / "result.nc")
    with xr.open_datatree(tmp_path / "result.nc", chunks={}) as lazy:
        assert_same(read(lazy, X, given), read(idata, X, given))
        assert eg.with_predictive(lazy).posterior_predictive["y"].shape == (2, 40, N)
        saved = pickle.dumps(eg.select(lazy, **QUICK))
        assert lazy["constant_data"]["epgig_format"].chunks
    (tmp_path / "result.nc").unlink()
    assert len(eg.summary(pickle.loads(saved).resize(2).submodel)) == 2


def test_the_draws_alone_are_refused_with_a_remedy_that_works(results):
    X, _, idata = results["plain"]
    stacked = idata.copy()
    stacked["posterior"] = az.extract(idata)
    for alone in az.thin(idata, factor=2), az.extract(idata), stacked:
        for use in eg.summary, eg.with_predictive, eg.select, lambda r: eg.predict(r, X):
            with pytest.raises((TypeError, ValueError), match=r"idata\.isel\(draw=slice"):
                use(alone)
    thinned = idata.isel(draw=slice(None, None, 10), missing_dims="ignore")
    means = [eg.predict(r, X).predictions["mean"] for r in (thinned, idata)]
    xr.testing.assert_allclose(means[0], means[1].sel(draw=[0, 10, 20, 30]))
    assert eg.with_predictive(thinned).posterior_predictive["y"].shape == (2, 4, N)
    assert len(eg.summary(idata.sel(draw=[3, 1, 2, 8, 9]))) == 4
