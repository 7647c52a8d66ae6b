"""Save seeded draws and EM fits for each family and term, dense and sparse.

``same_results.py`` runs this with each of two packages first on the path, so it uses public names
only. EM gets its strength and concavity, since a search may choose otherwise and still be right.
"""

import itertools
import logging
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

import pymc_epgig as eg

ESTIMATORS = {
    "gaussian": eg.EPGIGRegressor,
    "student_t": eg.EPGIGRegressor,
    "poisson": eg.EPGIGRegressor,
    "negative_binomial": eg.EPGIGRegressor,
    "logistic": eg.EPGIGClassifier,
    "ordinal": eg.EPGIGClassifier,
    "multinomial": eg.EPGIGClassifier,
    "cox": eg.EPGIGSurvival,
}
#: The keywords of each case. Column 5 holds whole numbers, which can be levels.
TERMS: dict[str, dict[str, Any]] = {
    "tall": {},
    "wide": {},
    "large": {},
    "weights": {},
    "factor": {},
    "groups": {"groups": [0, 0, 1, 1, 1, 2, 3, 4], "unpenalized": [7]},
    "cauchy": {"prior": eg.priors.cauchy()},
    "pareto": {"prior": eg.priors.generalized_double_pareto()},
    "curve": {"smooth": [1]},
    "gaps": {"missing": "fill"},
    "blocks": {"blocks": {"first": [0, 3, 4]}},
    "random": {"random": [5]},
}
#: The engines take other paths for these shapes. Only a large sparse X stays sparse for Gibbs.
SHAPES = {"wide": (30, 50), "large": (1200, 2000)}
#: A sparse matrix has no categories, a large dense one would only be slow to sample, and a
#: multinomial posterior needs a prior with q = 2.
LEFT_OUT = "factor sparse|gibbs .* large dense|gibbs multinomial pareto"

type Arrays = dict[str, Any]


def simulate(family: str, term: str, layout: str) -> tuple[Any, np.ndarray, Arrays]:
    """Return X, y, and the keywords that have an entry for each row."""
    rng, (n, p) = np.random.default_rng(0), SHAPES.get(term, (90, 8))
    X = rng.standard_normal((n, p))
    X[:, 3:] *= rng.random((n, p - 3)) < (0.005 if term == "large" else 0.6)
    X[:, 5] = np.arange(n) % 6
    linear = X[:, 0] - 0.7 * X[:, 2] + np.sin(2 * X[:, 1]) + 0.5 * (X[:, 5] % 2)
    latent, rate = linear + rng.logistic(size=n), np.exp(linear / 2)
    y = {
        "gaussian": latent,
        "student_t": linear + rng.standard_t(3, n),
        "poisson": rng.poisson(rate),
        "negative_binomial": rng.poisson(3 * rate * rng.gamma(2, 0.5, n)),
        "logistic": latent > 0,
        "ordinal": np.digitize(latent, [-1, 1]),
        "multinomial": np.digitize(latent, [-1, 1]),
        "cox": np.column_stack([rng.exponential(1 / rate), rng.random(n) < 0.8]),
    }[family]
    rows = {}
    if term == "weights":
        offset = rng.normal(0, 0.3, (n, 3) if family == "multinomial" else n)
        rows = {"sample_weight": rng.integers(0, 4, n), "offset": offset}
        if family == "logistic":
            rows["trials"] = rng.integers(1, 9, n)
            y = rng.binomial(rows["trials"], rate / (1 + rate))
    if term == "gaps":
        X[::7, 0] = np.nan
    if term == "factor":
        X = pd.DataFrame(X).add_prefix("x").astype({"x5": int}).astype({"x5": "category"})
    return sparse.csr_array(X) if layout == "sparse" else X, y, rows


def gibbs(family: str, X: Any, y: np.ndarray, rows: Arrays, options: Arrays) -> Arrays:
    model = eg.build_model(X, y, family=family, **rows, **options)
    # Warm-up must be long enough to tune the surrogate, which large tables do not compress.
    tune = 60 if X.shape[0] < 1000 else 8
    idata = eg.sample(model, draws=5, tune=tune, chains=1, random_seed=0, progressbar=False)
    return dict(idata["posterior"].data_vars)


def em(family: str, X: Any, y: np.ndarray, rows: Arrays, options: Arrays) -> Arrays:
    if ESTIMATORS[family] is not eg.EPGIGSurvival:
        options = options | {"family": family}
    found = {}
    for concavity in 0.0, 0.1:
        fit = ESTIMATORS[family](strength=0.04, concavity=concavity, progressbar=False, **options)
        fit.fit(X, y, **rows)
        arrays = {"coef": fit.coef_, "path": fit.path_.coef, "intercepts": fit.path_.intercept}
        arrays |= fit.parameters_ | {"levels": list(fit.random_effects_.values())}
        found |= {f"{name} at concavity {concavity}": value for name, value in arrays.items()}
    return found


def results(pattern: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the label and the values of each array in the cases whose names match."""
    layouts = "dense", "sparse"
    for engine, family, term, layout in itertools.product((em, gibbs), ESTIMATORS, TERMS, layouts):
        case = f"{engine.__name__} {family} {term} {layout}"
        if not re.search(pattern, case) or re.search(LEFT_OUT, case):
            continue
        for name, values in engine(family, *simulate(family, term, layout), TERMS[term]).items():
            yield f"{case}: {name}", np.asarray(values, dtype=float)


if __name__ == "__main__":
    # Such short runs do not converge, and need not.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    np.savez(sys.argv[1], **dict(results(sys.argv[2])))
