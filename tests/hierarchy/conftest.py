import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def table():
    """Columns of many scales, a factor, a constant, and a response that follows two of them."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((40, 4)), columns=["$x^2", "a/b", "age", "noise"])
    y = 50 + 3 * X["$x^2"] + X["age"] + rng.standard_normal(40)
    X["a/b"] = 1000 * (X["a/b"] + X["$x^2"])
    X["age"] += 1e4
    return X.assign(site=rng.choice(["n", "s", "w"], 40), constant=7.0), y
