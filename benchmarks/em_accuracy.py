"""The default estimators against cross-validated glmnet, by their loss on held-out rows."""

import argparse
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import gmean
from sklearn.model_selection import RepeatedKFold, RepeatedStratifiedKFold

from benchmarks.accuracy import ELASTIC_NET, LASSO, PEERS, RIDGE, glmnet, held_out_loss
from benchmarks.datasets import (
    FRESH_R_TABLES,
    LOGISTIC,
    OTHERS,
    R_TABLES,
    REGRESSION,
    family_of,
    load,
)
from benchmarks.tables import print_table
from benchmarks.workers import in_parallel
from pymc_epgig.data import Problem, prepare
from pymc_epgig.em.estimators import estimator_for

PARTS = {"real": [*REGRESSION, *LOGISTIC, *OTHERS, *R_TABLES], "fresh": list(FRESH_R_TABLES)}


def outer_folds(problem: Problem) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return five folds, twice over, stratified for classes."""
    strata = problem.response.outcome if problem.family.separable else None
    splitter = RepeatedKFold if strata is None else RepeatedStratifiedKFold
    return list(splitter(n_splits=5, n_repeats=2, random_state=0).split(problem.raw, strata))


def glmnet_losses(X: np.ndarray, y: np.ndarray, family: str, folds: list) -> np.ndarray:
    """Return the total losses of the lasso, the elastic net and ridge."""
    link, nearest = PEERS.get(family, (family, family))
    problem, losses = prepare(X, y, family=nearest, fit_intercept=False), np.zeros(3)
    design = np.column_stack([np.ones(len(X)), X])
    fitted = glmnet([(X[train], y[train]) for train, _ in folds], link, LASSO, ELASTIC_NET, RIDGE)
    for (_, test), fits in zip(folds, fitted, strict=True):
        for k, fit in enumerate(fits.reshape(3, 1, *problem.family.axes, -1)):
            linear = fit @ design[:, -fit.shape[-1] :].T
            losses[k] += held_out_loss(problem.family, problem.response, test, (), linear)
    return losses


def fit_loss(fit: object, problem: Problem, test: np.ndarray) -> float:
    """Return a fitted estimator's total loss on the test rows of a problem."""
    linear = (problem.raw @ fit.coef_.T + fit.intercept_).T.reshape(1, *problem.family.axes, -1)
    named = {name: np.array([value]) for name, value in fit.parameters_.items()}
    own = problem.family.listed(named) if named else ()
    return held_out_loss(problem.family, problem.response, test, own, linear)


def score(folder: Path, name: str) -> tuple[float, np.ndarray, Counter]:
    """Return our held-out loss of a row, its ratio to each peer's, and the penalties chosen."""
    (X, y, groups), family = load(folder, name), family_of(name)
    X, y = X.to_numpy(float), y.to_numpy(float)
    problem = prepare(X, y, family=family, fit_intercept=False)
    folds, loss, kinds = outer_folds(problem), 0.0, Counter()
    for train, test in folds:
        model = estimator_for(family)(groups=groups, progressbar=False)
        model.family = family
        loss += fit_loss(model.fit(X[train], y[train]), problem, test)
        kinds[model.penalty_] += 1
    return loss / (2 * len(y)), loss / glmnet_losses(X, y, family, folds), kinds


def compare(folder: Path, names: list[str]) -> Iterator[tuple]:
    yield "data", "loss", "over the lasso's", "the elastic net's", "ridge's", "the best", "chosen"
    scores, all_ratios = in_parallel(partial(score, folder), names), []
    for name, (loss, ratios, kinds) in zip(names, scores, strict=True):
        all_ratios.append([*ratios, ratios.max()])
        chosen = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
        yield f"`{name}`", loss, *all_ratios[-1], chosen
    yield "geometric mean", "", *gmean(all_ratios), ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=list(PARTS))
    parser.add_argument("folder", type=Path, nargs="?", help="the folder of the real data sets")
    parser.add_argument("--data", nargs="+", help="only these sets")
    options = parser.parse_args()
    print_table(compare(options.folder, options.data or PARTS[options.part]))


if __name__ == "__main__":
    main()
