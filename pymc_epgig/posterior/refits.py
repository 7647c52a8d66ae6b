"""K-fold refits of a result's model, through joblib and without PyMC."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from pymc_epgig._checks import check_count
from pymc_epgig.data.folds import Units, read_folds
from pymc_epgig.data.progress import progress
from pymc_epgig.data.tables import Matrix
from pymc_epgig.gibbs.chains import run_chains
from pymc_epgig.gibbs.convergence import diagnose
from pymc_epgig.gibbs.target import split_row
from pymc_epgig.hierarchy.provenance import require_as_built
from pymc_epgig.hierarchy.record import Record
from pymc_epgig.posterior.draws import PROJECTED, Draws

#: The chains of a refit, and their warm-up before any thinning.
CHAINS, TUNE = 2, 200
#: A refit's chains disagree if its typical held-out prediction has an R-hat above this.
RHAT = 1.1

_log = logging.getLogger("pymc")


class Rows(NamedTuple):
    """Some rows of the encoded design, and their response."""

    X: Matrix
    y: np.ndarray

    def take(self, rows: np.ndarray) -> "Rows":
        """Return some of the rows."""
        return Rows(self.X[rows], self.y[rows])


@dataclass(frozen=True, eq=False)
class Refits:
    """A result, its training data, and the rows that each of its refits will hold out."""

    draws: Draws
    rows: Rows
    folds: list[tuple[np.ndarray, np.ndarray]]
    thin: int

    @classmethod
    def plan(cls, idata: xr.DataTree, cv: Any) -> "Refits":
        """Check a result and split its rows."""
        draws = Draws.read(idata)
        attrs = idata["posterior"].attrs
        if PROJECTED in attrs:
            raise ValueError("idata is a submodel, which cannot be refitted. Pass the full result.")
        rows = Rows(*draws.record.training_data(idata))
        require_as_built(idata)
        if draws.record.prior is None:
            _log.warning(
                "idata was drawn under the default prior of release 0.1. The refits use today's, "
                "priors.adaptive(), so sample the model again for scores that match its draws."
            )
        # The thinning that the full fit needed is the best guide to how slowly a refit mixes.
        return cls(draws, rows, _split(cv, *rows, draws.sigma is None), int(attrs.get("thin", 1)))

    def map[T](
        self,
        task: Callable[[Draws, Rows, Rows], T],
        *,
        draws: int,
        n_jobs: int | None,
        random_seed: Any,
        progressbar: bool,
    ) -> list[T]:
        """Refit each fold, and return ``task(its draws, its rows, the held-out rows)`` for each."""
        length = -(-check_count("draws", draws) // CHAINS)
        streams = np.random.default_rng(random_seed).spawn(len(self.folds))
        jobs = (
            delayed(_refit)(task, self.draws.record, self.rows, fold, rng, length, self.thin)
            for fold, rng in zip(self.folds, streams, strict=True)
        )
        results, disagree = [], 0
        bar = progress("Refitting the folds", len(self.folds), enabled=progressbar)
        # Without this outer limit, the first thread to finish would lift the others' too.
        with threadpool_limits(1, "blas"), bar as advance:
            for result, rhat in Parallel(n_jobs, prefer="threads", return_as="generator")(jobs):
                results.append(result)
                disagree += rhat > RHAT
                advance()
        if disagree:
            _log.warning(
                f"In {disagree} of {len(results)} refits the chains disagree about the held-out "
                f"rows (rhat above {RHAT}). Run longer, with draws={4 * draws} for example."
            )
        return results

    def join(self, parts: list[np.ndarray]) -> np.ndarray:
        """Put the folds' values for their held-out rows, on the last axis, in the rows' order."""
        held_out = np.concatenate([test for _, test in self.folds])
        return np.concatenate(parts, axis=-1)[..., held_out.argsort()]


def _split(
    cv: Any, X: Matrix, y: np.ndarray, logistic: bool
) -> list[tuple[np.ndarray, np.ndarray]]:
    rows, cv = np.arange(len(y)), 5 if cv is None else cv
    if isinstance(cv, Integral):
        if int(cv) < 2:
            raise ValueError(f"cv must be at least 2, not {cv}.")
        units = Units.find(X, y, np.ones(len(y)), stratified=logistic)
        # The shuffle is fixed, so that models are compared on the same folds.
        pairs = units.split(min(int(cv), len(units)), np.random.default_rng(0))
        folds = [(np.flatnonzero(train), np.flatnonzero(test)) for train, test in pairs]
    else:
        folds = read_folds(cv, rows, y, len(y))
    held_out = np.concatenate([rows[:0], *(test for _, test in folds)])
    if not np.array_equal(np.sort(held_out), rows):
        raise ValueError(f"cv must hold out each of the {len(y):,} rows exactly once.")
    for number, (train, _) in enumerate(folds):
        if len(np.unique(y[train])) < 2:
            raise ValueError(f"Fold {number} of cv leaves fewer than two values of y to train on.")
    return folds


def _refit[T](
    task: Callable[[Draws, Rows, Rows], T],
    record: Record,
    rows: Rows,
    fold: tuple[np.ndarray, np.ndarray],
    rng: np.random.Generator,
    length: int,
    thin: int,
) -> tuple[T, float]:
    train, test = (rows.take(part) for part in fold)
    # More threads would change the rounding, and so the result, from one backend to another.
    with threadpool_limits(1, "blas"):
        target = record.refit(*train)
        tune = TUNE * max(thin // 2, 1)
        values = run_chains(
            target, rng, draws=length, tune=tune, chains=CHAINS, thin=thin, cores=1
        ).draws
        if values.shape[1] < length:
            # The sampler keeps what it has at Ctrl-C, but half a refit is of no use.
            raise KeyboardInterrupt
        sd = target.problem.feature_scale
        record = replace(record, feature_sd=tuple(sd), response_sd=target.y_scale)
        coef, intercept, sigma, *_ = split_row(values).values()
        draws = Draws(
            record, np.arange(len(sd)), coef, intercept, None if target.logistic else sigma
        )
        rhat = diagnose(draws.predictor(test.X[:100]))[0]
        return task(draws, train, test), float(np.median(rhat))
