"""What each release pickled still opens whole, and says what it said then. See ``write.py``."""

import dataclasses
import json
import pickle

import arviz as az
import numpy as np
import pytest
from sklearn.base import clone

import pymc_epgig as eg
from tests.releases.outputs import REFERENCE, arguments, pickle_outputs, read_rows


def files(pattern):
    paths = sorted(REFERENCE.glob(f"release_*/{pattern}"))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}/{p.stem}")


def load(path):
    return pickle.loads(path.read_bytes())


def assert_as_released(path, found):
    """Compare outputs with those stored beside a file. There may be more of them today."""
    expected = json.loads(path.with_suffix(".json").read_text("utf-8"))
    assert expected and not expected.keys() - found.keys()
    for label, value in expected.items():
        if np.asarray(value).dtype.kind == "f":
            np.testing.assert_allclose(
                found[label], value, rtol=1e-6, atol=1e-9, err_msg=label, strict=True
            )
        else:
            np.testing.assert_equal(found[label], value, err_msg=label)


def missing_fields(value):
    """Yield the fields of today's classes that an object, or any within it, has no value for."""
    parts = []
    if isinstance(value, list | tuple):
        parts = value
    elif isinstance(value, dict):
        parts = value.values()
    elif type(value).__module__.startswith("pymc_epgig"):
        parts = vars(value).values()
        for field in dataclasses.fields(value) if dataclasses.is_dataclass(value) else ():
            if not hasattr(value, field.name):
                yield f"{type(value).__name__}.{field.name}"
    for part in parts:
        yield from missing_fields(part)


@files("*.pickle")
def test_it_opens_whole_and_says_the_same(path):
    value = load(path)
    assert not list(missing_fields(value))
    assert repr(value)
    assert_as_released(path, pickle_outputs(path.stem, value))
    assert_as_released(path, pickle_outputs(path.stem, pickle.loads(pickle.dumps(value))))


@files("*-factor-fit.pickle")
def test_an_estimator_fits_again_as_a_new_one_does(path):
    old, (X, y, _) = load(path), arguments(path.stem, read_rows()[0])
    new = type(old)(**old.get_params())
    np.testing.assert_array_equal(old.fit(X, y).coef_, new.fit(X, y).coef_)
    np.testing.assert_array_equal(old.predict(X), new.predict(X))


@pytest.mark.parametrize("kind", ["fit", "graph", "pca"])
def test_an_estimator_has_every_argument_of_today(kind):
    for path in REFERENCE.glob(f"release_*/*-{kind}.pickle"):
        assert clone(load(path)).get_params().keys() == type(load(path))().get_params().keys()


@files("*-factor-fit.pickle")
def test_a_search_still_points_at_its_choice(path):
    fit = load(path)
    row, column = fit.surface_.chosen
    assert fit.surface_.concavities[row] == fit.concavity_
    assert fit.surface_.strengths[column] == fit.strength_
    assert len(fit.cv_results_["strength"]) == 6


@files("*-select.pickle")
def test_a_submodel_is_summarised(path):
    selection = load(path).resize(2)
    assert set(eg.summary(selection.submodel).index) == set(selection.features)


@files("*-kfold.pickle")
def test_a_score_is_compared(path):
    assert az.compare({"one": load(path), "same": load(path)})["elpd_diff"].eq(0).all()


@files("*-fit.pickle")
def test_an_estimator_owes_nothing_to_a_library_but_numpy(path):
    """So these files outlast changes to pandas, and draw no warning from another scikit-learn."""
    packages = set()

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            packages.add(module.split(".")[0])
            return super().find_class(module, name)

    with path.open("rb") as file:
        Spy(file).load()
    assert packages == {"pymc_epgig", "numpy"}


def test_an_estimator_that_was_pickled_without_bounds_takes_far_rows():
    fit = load(REFERENCE / "release_0.1" / "gaussian-array-fixed-fit.pickle")
    X = 1e9 * arguments("gaussian-array", read_rows()[1])[0]
    np.testing.assert_allclose(fit.predict(X), X @ fit.coef_ + fit.intercept_)
