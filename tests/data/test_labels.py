"""Labels go in and come out as they were given, whatever their type or library."""

import pickle
from dataclasses import replace
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import pymc_epgig as eg
from pymc_epgig.data import Schema, prepare
from pymc_epgig.data.input.reading import read_table
from pymc_epgig.data.terms.random_effects import level_codes

RNG = np.random.default_rng(0)
X = RNG.standard_normal((90, 2))
CODES = np.digitize(2 * X[:, 0] + RNG.logistic(size=90), [-1, 1])
SHOP = np.arange(90) % 3
Y = X[:, 0] + 3 * SHOP + 0.5 * RNG.standard_normal(90)
FIXED = {"strength": 0.02, "concavity": 0.0}

#: Three labels of each type, in rising order. As text, most would sort otherwise.
LABELS = {
    "text": ["a", "b", "c"],
    "integers": [-3, 2, 10],
    "long integers": [2**60, 2**60 + 1, 2**60 + 2],
    "decimals": [Decimal("0.10"), Decimal("2.00"), Decimal("10.00")],
    "dates": [date(2024, 1, day) for day in (1, 2, 31)],
    "timestamps": list(pd.date_range("2024-01-01", periods=3, freq="12h")),
    "zoned": list(pd.date_range("2024-01-01", periods=3, tz="Asia/Tokyo")),
    "durations": [timedelta(days) for days in (1, 2, 10)],
}
#: Types that only pandas and Python hold.
OBJECTS = {
    "huge integers": [-1, 2**63 + 1, 2**63 + 2],
    "intervals": list(pd.IntervalIndex.from_breaks([-5, 2, 10, 20])),
    "periods": list(pd.period_range("2024-01", periods=3, freq="M")),
}
COLUMNS = {
    "list": list,
    "objects": lambda values: np.array(values, dtype=object),
    "pandas": pd.Series,
    "categorical": pd.Categorical,
    "ArrowDtype": lambda values: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values))),
    "polars": pl.Series,
    "Arrow": pa.array,
    "Arrow dictionary": lambda values: pa.chunked_array([pa.array(values).dictionary_encode()]),
}
FORMS = [(kind, column) for kind in LABELS for column in COLUMNS]
FORMS += [(kind, column) for kind in OBJECTS for column in list(COLUMNS)[:4]]


def held(kind, column, codes):
    """Return the labels of some codes, and the same in a library's column."""
    values = [(LABELS | OBJECTS)[kind][k] for k in codes]
    return values, COLUMNS[column](values)


def frame_with(column):
    """Return a table of the column's own library, with x beside it."""
    if isinstance(column, pl.Series):
        return pl.DataFrame({"x": X[:, 0], "shop": column})
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return pa.table({"x": X[:, 0], "shop": column})
    return pd.DataFrame({"x": X[:, 0], "shop": column})


def made_up_posterior(model, **means):
    """Return one draw of a model with some given values, which needs no sampler."""
    dims = model.named_vars_to_dims
    posterior = xr.Dataset(
        {k: (("chain", "draw", *dims.get(k, ())), np.array([[v]], float)) for k, v in means.items()}
    )
    coords = {dim: list(model.coords[dim]) for dim in posterior.dims if dim in model.coords}
    stamp = {"epgig_record": list(model.coords["epgig_record"])}
    record = xr.Dataset(
        {"epgig_format": ("epgig_record", model["epgig_format"].get_value())}, stamp
    )
    posterior = posterior.assign_coords(coords | {"chain": [0], "draw": [0]})
    return xr.DataTree.from_dict({"posterior": posterior, "constant_data": record})


@pytest.mark.parametrize(("kind", "column"), FORMS)
def test_every_form_of_label_codes_the_rows_alike(kind, column):
    _, y = held(kind, column, CODES)
    problem = prepare(X, y, family="multinomial")
    assert_array_equal(problem.y, CODES)
    assert problem.schema.given_classes == tuple((LABELS | OBJECTS)[kind])
    assert Schema.from_json(problem.schema.to_json()) == problem.schema

    values, shop = held(kind, column, SHOP)
    declared = frame_with(pd.Categorical(values))
    schema = Schema.from_json(prepare(declared, Y, family="gaussian").schema.to_json())
    assert_array_equal(schema.encode(frame_with(shop))[:, 1:], np.eye(3)[SHOP])

    problem = prepare(frame_with(shop), Y, family="gaussian", random="shop")
    assert_array_equal(pd.factorize(problem.response.levels[0])[0], SHOP)
    codes = level_codes(problem.schema.random, problem.level_labels, read_table(declared))
    assert_array_equal(codes, problem.response.levels)


@pytest.mark.parametrize("family", ["auto", "ordinal"])
@pytest.mark.parametrize("kind", [kind for kind in LABELS | OBJECTS if kind != "text"])
def test_a_classifier_gives_back_the_labels(kind, family):
    values, y = held(kind, "pandas", CODES)
    coded = eg.EPGIGClassifier(family=family, **FIXED).fit(X, CODES)
    fit = pickle.loads(pickle.dumps(eg.EPGIGClassifier(family=family, **FIXED).fit(X, y)))
    hits = coded.predict(X) == CODES
    assert_array_equal(fit.predict_proba(X), coded.predict_proba(X))
    assert_array_equal(y == fit.predict(X), hits)
    assert fit.score(X, y) == fit.score(X, values) == hits.mean()


@pytest.mark.parametrize("kind", ["long integers", "dates", "timestamps", "durations", "intervals"])
def test_predictions_of_a_posterior_keep_the_labels_that_a_file_can(kind, tmp_path):
    _, y = held(kind, "pandas", CODES)
    model = eg.build_model(np.eye(3)[CODES], y, family="multinomial")
    idata = made_up_posterior(model, coef=99 * np.eye(3), intercept=np.zeros(3))
    eg.predict(idata, np.eye(3)[CODES]).to_netcdf(tmp_path / "predictions.nc")
    with xr.open_datatree(tmp_path / "predictions.nc", decode_timedelta=True) as saved:
        drawn, likeliest = saved.predictions["y"], saved.predictions["mean"].idxmax("class")
        expected = y.astype({"intervals": str, "dates": "datetime64[s]"}.get(kind, y.dtype))
        assert (expected == drawn.to_numpy()[0, 0]).all()
        assert (likeliest == drawn).all()


@pytest.mark.parametrize("kind", ["long integers", "decimals", "dates", "intervals"])
def test_a_potts_model_keeps_its_levels(kind):
    values, column = held(kind, "pandas", CODES)
    data = pd.DataFrame({"a": column, "b": CODES > 0, "c": SHOP})
    model = eg.PottsGraph(strength=0.05).fit(data).model_
    assert model.levels[0] == (LABELS | OBJECTS)[kind]
    drawn = model.sample(50, sweeps=2, random_state=0)
    assert set(drawn["a"]) == set(values)
    assert drawn["b"].dtype == bool
    coded = data.assign(a=CODES)
    expected = eg.PottsGraph(strength=0.05).fit(coded).score(coded)
    assert model.score(data.astype({"a": "category"})) == pytest.approx(expected)


GRADE = pd.Categorical.from_codes(CODES, ["low", "mid", "high"], ordered=True)


@pytest.mark.parametrize(
    "y",
    [
        pa.array(GRADE),
        pa.chunked_array(
            [pa.array(GRADE[CODES != 1][:0].remove_categories("mid")), pa.array(GRADE)]
        ),
        pa.table({"y": pa.array(GRADE)}),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array(GRADE))),
        pd.arrays.ArrowExtensionArray(pa.array(GRADE)),
        pd.CategoricalIndex(GRADE),
        pl.Series(list(GRADE), dtype=pl.Enum(["low", "mid", "high"])),
    ],
)
def test_ordered_classes_keep_their_declared_order(y):
    problem = prepare(X, y, family="ordinal", declared_classes=False)
    assert problem.schema.classes == ("low", "mid", "high")
    assert_array_equal(problem.y, CODES)


def test_chunks_that_disagree_about_the_order_are_refused():
    other = GRADE[45:].reorder_categories(["high", "low", "mid"])
    y = pa.chunked_array([pa.array(GRADE[:45]), pa.array(other)])
    with pytest.raises(ValueError, match="chunks that order its levels"):
        prepare(X, y, family="ordinal")


def test_long_integers_survive_gaps_and_lists_but_not_floats():
    shops = pd.DataFrame({"x": X[:, 0], "shop": pd.Categorical(2**60 + SHOP)})
    schema = prepare(shops, Y, family="gaussian", missing="fill").schema
    new = {"x": [0.5, 0.5], "shop": [2**60 + 1, None]}
    nullable = pd.DataFrame(new | {"shop": pd.array(new["shop"])})
    for rows in nullable, pl.DataFrame(new), pa.table(new):
        assert schema.encode(rows)[:, 1:].tolist() == [[0, 1, 0], [0, 0, 0]]
    assert schema.encode([[0.5, 2**60 + 1]]).tolist() == [[0.5, 0, 1, 0]]
    with pytest.raises(ValueError, match="'shop' of X has floats that are too large"):
        schema.encode(shops.astype(float))


@pytest.mark.parametrize("missing", ["error", "fill"])
def test_a_blank_category_is_known_as_text(missing):
    text = frame_with(np.array(["a", "b", ""])[SHOP])
    declared = text.astype({"shop": "category"})
    for terms in {}, {"random": "shop"}:
        fit = eg.EPGIGRegressor(missing=missing, **terms, **FIXED).fit(declared, Y)
        assert_array_equal(fit.predict(text), fit.predict(declared))
        assert fit.score(text, Y) > 0.9
    fit = eg.EPGIGClassifier(**FIXED).fit(X, declared["shop"])
    assert fit.score(X, text["shop"]) == fit.score(X, declared["shop"])


def test_a_blank_that_the_fit_did_not_learn_is_a_gap():
    known, blank = (frame_with(np.array(["a", "b", last])[SHOP]) for last in ("c", " "))
    for terms in {}, {"random": "shop"}:
        with pytest.raises(ValueError, match=r"'shop' of X .*missing"):
            eg.EPGIGRegressor(**terms, **FIXED).fit(known, Y).predict(blank)
    schema = prepare(blank, Y, family="gaussian", missing="fill").schema
    assert_array_equal(schema.encode(blank.astype({"shop": "category"}))[:, 1:], np.eye(3)[SHOP])


@pytest.mark.parametrize("kind", ["decimals", "timestamps"])
def test_levels_are_known_by_the_names_that_earlier_releases_saved(kind):
    rows = frame_with(held(kind, "categorical", SHOP)[1])
    texts = tuple(map(str, LABELS[kind]))
    schema = prepare(rows, Y, family="gaussian").schema
    old = replace(schema, terms=(schema.numeric, replace(schema.factors[0], levels=texts)))
    assert_array_equal(old.encode(rows)[:, 1:], np.eye(3)[SHOP])
    groupings = prepare(rows, Y, family="gaussian", random="shop").schema.random
    codes = level_codes(groupings, [f"shop[{text}]" for text in texts], read_table(rows))
    assert_array_equal(codes[0], SHOP)


def test_booleans_label_the_same_subjects_as_zeros_and_ones():
    flags = frame_with(SHOP > 0)
    problem = prepare(flags, Y, family="gaussian", random="shop")
    groupings, numbers = problem.schema.random, read_table(flags.astype(float))
    assert_array_equal(level_codes(groupings, problem.level_labels, numbers)[0], SHOP > 0)
    saved = ["shop[True]", "shop[False]"]
    assert_array_equal(level_codes(groupings, saved, read_table(flags))[0], SHOP == 0)


@pytest.fixture(params=["EM", "posterior"])
def predictor(request):
    """Returns a function that fits some three subjects, and returns how to predict new rows."""

    def fit(labels):
        rows = frame_with(labels[SHOP])
        if request.param == "EM":
            model = eg.EPGIGRegressor(random="shop", **FIXED).fit(rows, Y)
            return lambda new: model.predict(frame_with(new[SHOP]))
        model = eg.build_model(rows, Y, random="shop")
        draw = {"coef": [1], "intercept": 0, "sigma": 1, "random_sd": [1e-9]}
        idata = made_up_posterior(model, random_effect=[-3, 0, 3], **draw)
        return lambda new: eg.predict(idata, frame_with(new[SHOP])).predictions["mean"][0, 0]

    return fit


def test_a_respelt_subject_is_shown_its_match(predictor):
    predict = predictor(np.array(["S01", "S02", "007"]))
    for respelt in "s02", "S02 ":
        for column in np.array, pd.Categorical:
            with pytest.raises(ValueError, match=rf"\[{respelt}\]' in row 1.*knew 'shop\[S02\]'"):
                predict(column(["S01", respelt, "007"]))
    for new, match in ([1, 2, 7], r"\[7\].*\[007\]"), (["S1", "S2", "x"], r"\[S1\].*\[S01\]"):
        with pytest.warns(UserWarning, match=match):
            predict(np.array(new))
    # These are new subjects: the last because its dtype has both spellings.
    new = pd.Categorical(["S03", "70", "s01"], ["S03", "70", "s01", "S01"])
    assert np.ptp(np.asarray(predict(new)) - X[:, 0]) < 0.5


def test_a_near_match_is_shown_for_a_factor_and_for_a_class():
    codes = pd.Categorical.from_codes(SHOP, ["007", "008", "009"])
    with pytest.raises(ValueError, match=r"unseen level 7 .* stands for '007'"):
        prepare(frame_with(codes), Y, family="gaussian").schema.encode(frame_with(7 + SHOP))
    y = np.array(["a", "b", "c"])[CODES]
    fit = eg.EPGIGClassifier(**FIXED).fit(X, y)
    with pytest.raises(ValueError, match=r"'B' .* stands for 'b'"):
        fit.score(X, np.char.upper(y))
    with pytest.raises(ValueError, match="y has the unseen level 0"):
        fit.score(X, CODES)
    assert fit.score(X, np.where(y == "c", "d", y)) == np.mean((fit.predict(X) == y) & (y != "c"))


def test_a_posterior_warns_of_a_level_that_was_only_declared():
    rows = frame_with(pd.Categorical.from_codes(SHOP, list("abcz")))
    idata = made_up_posterior(eg.build_model(rows, Y), coef=np.ones(4), intercept=0, sigma=1)
    eg.predict(idata, rows)
    with pytest.warns(UserWarning, match="'shop' of X_new has the level 'z' in row 0"):
        eg.predict(idata, rows.assign(shop="z"))


def test_columns_of_unusual_layouts_and_widths_fit_as_their_copies_do():
    column = 1.0 * SHOP[:, None]
    expected = eg.EPGIGRegressor().fit(column, Y).coef_
    wide = pl.DataFrame({"shop": pl.Series(SHOP).cast(pl.Int128)})
    for rows in column[:, ::-1], column[::-1, 0].copy()[::-1, None], wide:
        assert_allclose(eg.EPGIGRegressor().fit(rows, Y).coef_, expected)
    mixed = pl.DataFrame({"a": SHOP, "b": CODES.astype(np.uint64)})
    assert_array_equal(read_table(mixed).numbers, np.c_[SHOP, CODES])


words = st.lists(st.text("abcxyz", min_size=1, max_size=3), min_size=3, max_size=3, unique=True)
relabellings = st.one_of(
    st.tuples(words, st.sampled_from(list(COLUMNS))),
    st.sampled_from(FORMS).flatmap(
        lambda form: st.tuples(st.permutations((LABELS | OBJECTS)[form[0]]), st.just(form[1]))
    ),
)


@st.composite
def rewritten(draw):
    """Draw the same table with other labels and columns in another order, and its classes."""
    (classes, column), (levels, _), (subjects, kind) = (draw(relabellings) for _ in range(3))
    subject = [subjects[k] for k in np.arange(90) // 30]
    columns = {
        "x": X[:, 0],
        "z": X[:, 1],
        "shop": pd.Categorical([levels[k] for k in SHOP], draw(st.permutations(levels))),
        "subject": pd.Categorical(subject) if kind == "categorical" else subject,
    }
    table = pd.DataFrame(columns)[draw(st.permutations(list(columns)))]
    return table, COLUMNS[column]([classes[k] for k in CODES]), classes


PLAIN = pd.DataFrame(X, columns=["x", "z"]).assign(
    shop=pd.Categorical(SHOP), subject=np.arange(90) // 30
)


def fit_by_em(table, y):
    """Return the classes, their probabilities, and the predictions of a mixed model of Y."""
    fixed, backwards = table.drop(columns="subject"), table.iloc[:, ::-1]
    fit = eg.EPGIGClassifier(**FIXED).fit(fixed, y)
    mixed = eg.EPGIGRegressor(random="subject", **FIXED).fit(table, Y + 2 * PLAIN["subject"])
    return fit.classes_, fit.predict_proba(backwards), mixed.predict(backwards)


@settings(max_examples=15)
@given(rewritten())
def test_labels_and_the_order_of_columns_do_not_change_an_em_fit(data):
    table, y, classes = data
    found, probabilities, predictions = fit_by_em(table, y)
    _, *expected = fit_by_em(PLAIN, CODES)
    order = pd.Index(found).get_indexer(pd.Index(classes))
    assert_allclose(probabilities[:, order], expected[0], atol=1e-4)
    assert_allclose(predictions, expected[1], atol=1e-4)


@settings(max_examples=15)
@given(rewritten())
def test_labels_and_the_order_of_columns_do_not_change_a_model(data):
    table, y, _ = data
    model = eg.build_model(table, y, family="multinomial", random="subject")
    design, features = model["X"].get_value(), list(model.coords["feature"])
    assert_array_equal(design[:, [features.index("x"), features.index("z")]], X)
    shops = design[:, [name.startswith("shop[") for name in features]]
    # The same rows share a level or a class, whichever number it has.
    assert_array_equal(shops @ shops.T, SHOP[:, None] == SHOP)
    observed, subjects = model.rvs_to_values[model["y"]].data, model["row_level"].get_value()
    assert_array_equal(pd.factorize(observed)[0], pd.factorize(CODES)[0])
    assert_array_equal(pd.factorize(subjects.ravel())[0], PLAIN["subject"])
