"""A family that goes by another name elsewhere, or a y meant for another, gets its remedy."""

import numpy as np
import pytest

import pymc_epgig as eg

X = np.arange(12.0).reshape(6, 2)


@pytest.mark.parametrize(
    "fit",
    [eg.build_model, lambda X, y, **options: eg.EPGIGClassifier(**options).fit(X, y)],
    ids=["build_model", "estimator"],
)
def test_the_remedy_is_named(fit):
    with pytest.raises(ValueError, match="Use family='logistic', with trials="):
        fit(X, [0, 1] * 3, family="binomial")
    with pytest.raises(ValueError, match=r"use family='cox' .* their sum as trials="):
        fit(X, np.column_stack([np.arange(1, 7), [0, 1] * 3]))
