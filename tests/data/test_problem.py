import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from pymc_epgig._runtime import progress as progress_module
from pymc_epgig.data import prepare

LAYOUTS = [np.ascontiguousarray, np.asfortranarray, sparse.csr_array]


def standardised(problem):
    return (problem.X.toarray() if problem.is_sparse else problem.X) - problem.offset


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    X=arrays(float, (6, 3), elements=st.sampled_from([0.0, 0.1, -2.0, 5.0])),
    weights=arrays(int, 6, elements=st.integers(0, 3)).filter(np.any),
    layout=st.sampled_from(LAYOUTS),
)
def test_weights_count_rows_and_constants_are_left_out(X, weights, layout):
    y, repeated = np.arange(6.0), np.repeat(X, weights, axis=0)
    problem = prepare(layout(X), y, family="gaussian", sample_weight=weights)
    assert_array_equal(problem.kept, np.flatnonzero(np.ptp(repeated, axis=0)))
    assert_allclose(problem.center, repeated.mean(axis=0)[problem.kept], atol=1e-14)
    assert_allclose(problem.scale, repeated.std(axis=0)[problem.kept])
    assert problem.y_center == pytest.approx(np.repeat(y, weights).mean())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_large_mean_costs_no_digits(layout):
    X = 1e12 + np.arange(8.0).reshape(4, 2)
    assert_allclose(prepare(layout(X), np.arange(4), family="gaussian").scale, 5**0.5, rtol=1e-14)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_the_way_back_keeps_predictions(layout, fit_intercept, standardize):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(70, 5)) * [1, 0, 30, 0.01, 1]
    options = {"fit_intercept": fit_intercept, "standardize": standardize}
    problem = prepare(layout(X), rng.normal(size=70), family="gaussian", **options)
    b = rng.normal(size=(2, 4))
    coef, intercept = problem.to_user(b, np.array([0.5, -1.0]))
    expected = standardised(problem) @ b.T + [0.5, -1.0] + problem.y_center
    assert_allclose(X @ coef.T + intercept, expected)
    assert_allclose(np.sqrt(np.mean(standardised(problem) ** 2, axis=0)), problem.norms)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_fold_is_the_problem_of_its_rows(layout):
    rng = np.random.default_rng(0)
    X, y = np.c_[rng.normal(size=(9, 2)), np.eye(9)[0]], rng.normal(size=9)
    fold = prepare(layout(X), y, family="gaussian").reweighted(1.0 * (np.arange(9) > 2))
    alone = prepare(X[3:], y[3:], family="gaussian")
    assert_allclose(standardised(fold)[3:], np.c_[alone.X, np.zeros(6)])
    assert_allclose(fold.y[3:], alone.y)


@pytest.mark.parametrize("labels", [("no", "yes"), (-1, 1), (False, True), (1.5, 2.0)])
def test_any_two_labels(labels):
    problem = prepare(np.eye(3), [labels[1], labels[0], labels[1]], family="logistic")
    assert problem.y.tolist() == [1, 0, 1] and repr(problem.schema.classes) == repr(labels)


@pytest.mark.parametrize(
    ("y", "weights", "message"),
    [
        ([1, 1, 1], None, "only one class"),
        ([0, 1, 1], [0, 1, 1], "only one class"),
        (["a", "b", "c"], None, "has 3 values: 'a', 'b', 'c'"),
        ([0, 1, 1], [1, -1, 1], "negative in row 1"),
        ([0, 1, 1], [0, 0, 0], "Every sample_weight is zero"),
    ],
)
def test_bad_classes_and_weights(y, weights, message):
    with pytest.raises(ValueError, match=message):
        prepare(np.eye(3), y, family="logistic", sample_weight=weights)


@pytest.mark.parametrize(
    ("patience", "enabled", "shown"), [(-1, True, True), (-1, False, False), (1e9, True, False)]
)
def test_only_long_work_shows_a_bar(monkeypatch, capsys, patience, enabled, shown):
    monkeypatch.setattr(progress_module, "PATIENCE", patience)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    with progress_module.progress("Fitting [x]", 2, enabled=enabled) as advance:
        advance(2)
    assert ("Fitting [x]" in capsys.readouterr().err) == shown
