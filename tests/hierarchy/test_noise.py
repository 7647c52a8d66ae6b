"""Data that leave the noise unidentified, or send it to 0, are refused or reported."""

import numpy as np
import pytest

import pymc_epgig as eg

SHORT = {"draws": 150, "tune": 150, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}


def linear(n, p):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    return rng, X, X[:, 0] + rng.standard_normal(n)


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
def test_one_row_for_each_level_is_refused(family):
    _, X, y = linear(40, 2)
    X[:, 1] = np.arange(40)
    with pytest.raises(ValueError, match="one row for each level"):
        eg.build_model(X, y, family=family, random=[1])
    # Rows of no weight are no repeats.
    X[:, 1] //= 2
    with pytest.raises(ValueError, match="one row for each level"):
        eg.build_model(X, y, family=family, random=[1], sample_weight=np.arange(40) % 2)


def test_student_t_refuses_heavy_rows_that_it_could_fit_exactly():
    rng, X, y = linear(60, 55)
    uneven = rng.lognormal(0, 1.5, 60)
    for columns, weights in (X, 5), (X[:, :20], uneven / uneven.mean()):
        with pytest.raises(ValueError, match=r"sample_weight.* of the 60 distinct rows hold"):
            eg.build_model(columns, y, family="student_t", sample_weight=weights)
    with pytest.raises(ValueError, match="copies"):
        eg.build_model(np.tile(X, (2, 1)), np.tile(y, 2), family="student_t")


@pytest.mark.parametrize("p", [20, 55, 100])
def test_student_t_takes_moderate_weights(p):
    rng, X, y = linear(60, p)
    weights = rng.gamma(4, 0.25, 60)
    model = eg.build_model(X, y, family="student_t", sample_weight=weights / weights.mean())
    low, high = eg.sample(model, **SHORT).posterior["sigma"].quantile([0.5, 0.99])
    assert 0.5 < low < 1.3 and high > 0.9


def test_heavy_rows_that_no_fit_passes_through_are_taken():
    """They share their X, so at most one of them can be fitted exactly."""
    _, X, y = linear(40, 8)
    X[:9] = X[0]
    eg.build_model(X, y, family="student_t", sample_weight=np.where(np.arange(40) < 9, 20, 1))


def test_a_collapse_that_was_not_foreseen_is_named(caplog):
    _, X, y = linear(60, 3)
    eg.sample(
        eg.build_model(X, np.where(np.arange(60) < 50, X[:, 0], y), family="student_t"), **SHORT
    )
    assert "sigma has sunk to almost 0" in caplog.text and "Run longer" not in caplog.text


def test_em_reports_a_student_t_fit_to_ties():
    _, X, y = linear(100, 3)
    with pytest.warns(UserWarning, match="same value in 90% of the rows"):
        eg.EPGIGRegressor(family="student_t", strength=0.1, concavity=0).fit(
            X, np.where(np.arange(100) < 90, 0, y)
        )
