import json
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold

from pymc_epgig import potts_path

REFERENCE = Path(__file__).parents[1] / "reference"
SHORT = {"time_ratio": 5, "n_times": 6}
CHAIN = {(j, j + 1) for j in range(5)}


@pytest.mark.parametrize("name", ["group", "lasso", "group_tlist_nointercept"])
def test_matches_libra_read_out_on_time(name):
    case = json.loads((REFERENCE / f"potts_{name}.json").read_text())
    settings = case["settings"]
    path = potts_path(
        case["X"],
        kappa=settings["kappa"],
        step_size=settings["alpha"],
        c=settings["c"],
        times=settings["tlist"],
        n_times=settings["nt"],
        time_ratio=settings["trate"],
        group=settings["group"],
        fit_intercept=settings["intercept"],
    )
    # Libra orders levels by first appearance.
    assert path.levels == [sorted(levels) for levels in case["levels"]]
    order = np.lexsort(
        (np.concatenate(case["levels"]), [j for j, own in enumerate(path.levels) for _ in own])
    )
    assert_allclose([path.t0, path.step_size, *path.times], [case["t0"], case["alpha"], *case["t"]])
    couplings, fields = (np.array(case["on_time"][key])[..., order] for key in ("path", "a0"))
    assert_allclose([model.couplings() for model in path], couplings[:, order], 0, 1e-9)
    assert_allclose([path.fields(k) for k in range(len(path))], fields, 0, 1e-9)


def test_times_in_any_order_do_not_alter_the_path(chain):
    times = [9.0, 0.0, 4.0, 9.0, 6.5]
    path = potts_path(chain, times=times)
    assert path.times.tolist() == times
    for k, time in enumerate(times):
        assert_array_equal(path.couplings(k), potts_path(chain, times=time).couplings(0))
    assert path.edges(1) == []
    frequencies = [np.mean(chain[:, 0] == level) for level in path.levels[0]]
    assert_allclose(np.exp(path.fields(1)[:3]), frequencies)


def test_a_single_time_is_the_end_of_the_path(chain):
    path = potts_path(chain, n_times=1, time_ratio=3)
    assert path.times == pytest.approx([3 * path.t0])


def test_edges_are_ranked_and_traced(chain):
    path = potts_path(chain, **SHORT)
    edges, curves = path.edges(-1), path.strengths()
    assert {edge[:2] for edge in edges[:5]} == set(list(curves)[:5]) == CHAIN
    assert [e.strength for e in edges] == sorted((e.strength for e in edges), reverse=True)
    for i, j, strength in edges:
        assert np.linalg.norm(path[-1].block(i, j)) == pytest.approx(strength) == curves[i, j][-1]


@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, pl.DataFrame, lambda X: pd.DataFrame(X, dtype="category")],
    ids=["pandas", "polars", "category"],
)
def test_frames_of_text_give_the_path_of_their_codes(chain, convert):
    names, words = ["$x^2", "a/b", "c", "d", "e", "f"], np.array(["-", "red", "x1"])
    frame = convert({name: words[chain[:, j]].tolist() for j, name in enumerate(names)})
    path, expected = potts_path(frame, **SHORT), potts_path(chain, **SHORT)
    assert_array_equal(path.couplings(-1), expected.couplings(-1))
    assert path.levels == [words[levels].tolist() for levels in expected.levels]
    assert [e[:2] for e in path.edges(2)] == [(names[i], names[j]) for i, j, _ in expected.edges(2)]
    assert_allclose(path.score(frame[names[::-1]]), expected.score(chain))


def test_weights_repeat_and_drop_rows(chain):
    weights = np.random.default_rng(0).integers(4, size=len(chain))
    chain[weights == 0, 0] = 7
    path = potts_path(chain, sample_weight=weights, **SHORT)
    expected = potts_path(chain.repeat(weights, axis=0), **SHORT)
    assert path.levels == expected.levels
    assert_allclose(path.couplings(-1), expected.couplings(-1), atol=1e-10)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_constant_column_changes_nothing(chain, fit_intercept):
    options = SHORT | {"fit_intercept": fit_intercept}
    padded = potts_path(np.column_stack([np.ones(400), chain]), **options).couplings(-1)
    assert not padded[0].any()
    assert_allclose(padded[1:, 1:], potts_path(chain, **options).couplings(-1), atol=1e-10)


def test_max_edges_ends_the_path(chain):
    path = potts_path(chain, max_edges=7)
    assert len(path.edges(-2)) <= 7 <= len(path.edges(-1)) < 15
    assert_allclose(path.couplings(-1), potts_path(chain, times=path.times[-1]).couplings(0))


def test_an_unstable_step_is_reported_and_the_default_adapts():
    X = np.random.default_rng(0).integers(3, size=(200, 10))
    with pytest.raises(ValueError, match=r"diverged.*step size"):
        potts_path(X, c=1.9, group=False, time_ratio=10)
    X = np.random.default_rng(0).integers(4, size=(1000, 30))
    options = {"group": False, "time_ratio": 5, "n_times": 20}
    with pytest.warns(RuntimeWarning, match="loss rose"):
        fixed = potts_path(X, c=1, **options)
    path = potts_path(X, **options)
    assert path.step_size < fixed.step_size
    assert np.all(np.diff(path.score(X)) > 0)


def test_cross_validation_scores_paths_of_the_training_rows(chain):
    path = potts_path(chain, cv=KFold(3), time_ratio=20, n_times=15)
    for scores, (train, test) in zip(path.cv_scores, KFold(3).split(chain), strict=True):
        assert_allclose(scores, potts_path(chain[train], times=path.times).score(chain[test]))
    assert {edge[:2] for edge in path.best.edges()} == CHAIN
    assert path.t0 < path.best_time < path.times[-1]


def test_folds_stop_once_overfitted_unless_the_times_are_given():
    X = np.random.default_rng(0).integers(4, size=(200, 8))
    X[:100, 1] = X[:100, 0]
    path = potts_path(X, cv=3, n_times=30)
    whole = potts_path(X, cv=3, times=path.times)
    reached = path.cv_scores[0].count()
    assert path.best_index == whole.best_index < reached < len(path) == whole.cv_scores[0].count()
    assert_array_equal(path.cv_scores[:, :reached].data, whole.cv_scores[:, :reached].data)
    # Code that drops the mask must still find the best time.
    assert np.asarray(path.cv_scores).mean(axis=0).argmax() == whole.best_index


def test_a_fold_that_overfits_early_does_not_hide_the_best_time():
    X = np.random.default_rng(0).integers(3, size=(900, 3))
    X[:700, 1] = X[:700, 2] = X[:700, 0]
    # The last fold is scored on rows that lack the couplings.
    cv = [(range(400), range(400 + 50 * k, 450 + 50 * k)) for k in range(6)]
    cv.append((range(400), range(660, 760)))
    path = potts_path(X, cv=cv, n_times=30)
    assert path.best_index == potts_path(X, cv=cv, times=path.times).best_index


def test_the_folds_follow_a_seed_or_a_generator(chain):
    def scores(**options):
        return potts_path(chain, **SHORT | {"cv": 3} | options).cv_scores.data

    expected = scores(cv=KFold(3, shuffle=True, random_state=4))
    assert_array_equal(scores(random_state=4), expected)
    assert_array_equal(scores(random_state=np.random.RandomState(4)), expected)
    first, again, other = (scores(random_state=np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_cross_validation_survives_a_level_that_occurs_once(chain):
    expected = potts_path(chain, cv=4, **SHORT).cv_scores.mean(axis=0)
    chain[0, 2] = 9
    assert_allclose(potts_path(chain, cv=4, **SHORT).cv_scores.mean(axis=0), expected, atol=0.03)


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_folds_give_the_same_scores_on_any_backend(chain, backend):
    expected = potts_path(chain, cv=3, **SHORT).cv_scores
    with joblib.parallel_config(backend):
        assert_array_equal(potts_path(chain, cv=3, n_jobs=2, **SHORT).cv_scores, expected)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[0, 1], [1, np.nan], [0, 0]], "Column 1 of X has a missing value .* row 1"),
        (pd.DataFrame({"a": ["x", None], "b": [0, 1]}), "Column 'a' of X has a missing"),
        ([[0], [1]], "two columns that are not constant"),
        (np.ones((5, 3)), "two columns that are not constant"),
        ([[0, 0], [0, 1], [1, 0], [1, 1]], "exactly independent"),
        (np.arange(80.0).reshape(40, 2), "like a measurement"),
    ],
)
def test_bad_data(X, message):
    with pytest.raises(ValueError, match=message):
        potts_path(X)


@pytest.mark.parametrize(
    "option",
    [
        {"kappa": 0},
        {"step_size": -1},
        {"c": np.nan},
        {"times": []},
        {"times": [1, -1]},
        {"times": [np.inf]},
        {"n_times": 0},
        {"time_ratio": 1},
        {"max_edges": 0},
        {"cv": 1},
        {"cv": [([0, 1], [])]},
        {"cv": [([0, 1], [1, 2])]},
        {"sample_weight": -np.ones(400)},
    ],
    ids=str,
)
def test_bad_options_are_named(chain, option):
    with pytest.raises(ValueError, match=rf"\b{next(iter(option))}\b"):
        potts_path(chain, **option)


def test_best_needs_cross_validation(chain):
    with pytest.raises(ValueError, match="not cross-validated"):
        _ = potts_path(chain, **SHORT).best
