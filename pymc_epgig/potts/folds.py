"""Cross-validation of Potts models by their held-out composite likelihood."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from pymc_epgig.data.memory import require_memory
from pymc_epgig.data.progress import progress
from pymc_epgig.potts.likelihood import Likelihood, build_layout, build_likelihood, working_bytes
from pymc_epgig.potts.model import PottsModel
from pymc_epgig.potts.variables import Variables


@dataclass(frozen=True, eq=False)
class Fold:
    """A sample, and the rows of it that train a model and that test it."""

    variables: Variables
    codes: np.ndarray
    weights: np.ndarray
    train: np.ndarray
    test: np.ndarray

    def likelihood(self) -> Likelihood:
        """Return the likelihood of the training rows."""
        layout = build_layout(self.variables.sizes)
        return build_likelihood(layout, self.codes[:, self.train], self.weights[self.train])

    def score(self, data: Likelihood, couplings: np.ndarray, fields: np.ndarray) -> float:
        """Return the composite log-likelihood per test row of a model fitted to ``data``.

        Cells whose level the training rows lack are left out: every model finds them impossible.
        """
        model = PottsModel.from_packed(self.variables, data.layout, couplings, fields)
        return model.score_codes(self.codes[:, self.test], self.weights[self.test], data.single > 0)


def split(
    cv: Any, variables: Variables, codes: np.ndarray, weights: np.ndarray, random_state: Any
) -> list[Fold]:
    """Return the folds that ``cv`` describes. A number of folds shuffles the rows."""
    # A path without cross-validation does not wait for scikit-learn to load.
    from sklearn.model_selection import KFold, check_cv

    if isinstance(cv, Integral):
        rows = np.flatnonzero(weights)
        if not 2 <= int(cv) <= len(rows):
            raise ValueError(f"cv must be from 2 to the number of samples, {len(rows)}, not {cv}.")
        splits = KFold(cv, shuffle=True, random_state=random_state).split(rows)
        cv = [(rows[train], rows[test]) for train, test in splits]
    folds = [Fold(variables, codes, weights, *rows) for rows in check_cv(cv).split(codes.T)]
    if not (folds and all(weights[f.train].any() and weights[f.test].any() for f in folds)):
        raise ValueError("cv must give folds that have training and test rows of positive weight.")
    return folds


def cross_validate[T](
    scorers: Sequence[Callable[[Fold], T]], folds: list[Fold], n_jobs: int | None, progressbar: bool
) -> list[list[T]]:
    """Apply each scorer to each fold, in threads unless another joblib backend is active."""
    from joblib import Parallel, delayed, effective_n_jobs

    tasks = [delayed(score)(fold) for score in scorers for fold in folds]
    at_once = min(effective_n_jobs(n_jobs), len(tasks))
    require_memory(
        at_once * working_bytes(folds[0].variables.sizes),
        f"Fitting {at_once} folds",
        "Lower n_jobs.",
    )
    results = []
    with progress("Cross-validating", len(tasks), enabled=progressbar) as advance:
        for result in Parallel(n_jobs, prefer="threads", return_as="generator")(tasks):
            results.append(result)
            advance()
    return [results[start : start + len(folds)] for start in range(0, len(tasks), len(folds))]
