"""Every family and term through every interface, and at ten times the rows or the columns."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pandas as pd
from scipy import sparse

import pymc_epgig as eg
from benchmarks.simulations import simulate
from benchmarks.tables import print_table
from benchmarks.timing import timed
from pymc_epgig.families import FAMILIES

SHAPES = (130, 70), (1300, 70), (130, 700)
TERMS = "groups", "sparse", "blocks", "random", "smooth", "missing"
QUIET = {"random_seed": 0, "progressbar": False}


def problem(case: str, n: int, p: int) -> tuple[Any, Any, str, dict[str, Any]]:
    family = case if case in FAMILIES else "gaussian"
    data = simulate(n, p, correlation=0.8, signals=5, family=family, seed=21)
    X = pd.DataFrame(data.X).add_prefix("x")
    tables = {
        "sparse": sparse.csr_array(data.X * (abs(data.X) > 1.5)),
        "random": X.assign(subject=X.index // 5),
        "missing": X.mask(data.X > 2),
    }
    options = {
        "groups": [j // 4 for j in range(p)],
        "blocks": {"first": list(X.columns[:20])},
        "random": "subject",
        "smooth": list(X.columns[: p // 7]),
        "missing": "fill",
    }
    return tables.get(case, X), data.y, family, {case: options[case]} if case in options else {}


def steps(case: str, n: int, p: int) -> Iterator[float]:
    X, y, family, options = problem(case, n, p)
    estimators: dict[str, Callable] = {
        "cox": eg.EPGIGSurvival,
        "logistic": eg.EPGIGClassifier,
        "multinomial": eg.EPGIGClassifier,
        "ordinal": partial(eg.EPGIGClassifier, family=family),
    }
    estimator = estimators.get(family, partial(eg.EPGIGRegressor, family=family))
    yield timed(partial(estimator(**options).fit, X, y))[0]
    seconds, model = timed(partial(eg.build_model, X, y, family=family, **options))
    yield seconds
    seconds, idata = timed(partial(eg.sample, model, chains=1, draws=500, thin=1, **QUIET))
    yield seconds
    for step in eg.summary, eg.credible_sets, partial(eg.predict, X_new=X):
        yield timed(partial(step, idata))[0]
    yield timed(partial(eg.select, idata, cv=2, draws=200, n_jobs=1, **QUIET))[0]


def survey(cases: list[str]) -> Iterator[tuple]:
    names = "fit", "build_model", "sample", "summary", "credible_sets", "predict", "select"
    yield "case", "n × p", *(f"`{name}`" for name in names)
    for case in cases:
        # Loading the kernels is not timed.
        list(steps(case, 60, 28))
        for n, p in SHAPES:
            yield case, f"{n:,} × {p}", *steps(case, n, p)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    print_table(survey(sys.argv[1:] or [*FAMILIES, *TERMS]))
