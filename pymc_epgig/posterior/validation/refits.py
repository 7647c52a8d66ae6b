"""K-fold refits of a result's model, through joblib and without PyMC."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from threading import Event
from typing import Any

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from pymc_epgig._checks import check_count, make_rng
from pymc_epgig._runtime.parallel import run_tasks
from pymc_epgig._runtime.progress import progress
from pymc_epgig.data.folds import Fold, Units, kept_together, make_folds
from pymc_epgig.families import Family
from pymc_epgig.gibbs.convergence import diagnose
from pymc_epgig.gibbs.driver import run_chains
from pymc_epgig.gibbs.target import Target
from pymc_epgig.model.draws import split_row
from pymc_epgig.model.noise import require_noise
from pymc_epgig.model.provenance import require_as_built
from pymc_epgig.model.spec import ModelSpec
from pymc_epgig.posterior.draws import Draws, Rows
from pymc_epgig.posterior.layout import PROJECTED
from pymc_epgig.posterior.levels import with_levels

#: The chains of a refit, and their warm-up before any thinning.
CHAINS, TUNE = 2, 140
#: A refit's transitions are this many times shorter than those of ``sample``, whose length suits
#: the slowest parameter. Predictions mix faster, and their errors average over the rows.
SWEEP_DIVISOR = 4
#: A refit's chains disagree if its typical held-out prediction has an R-hat above this.
RHAT = 1.1
#: A refit has all but interpolated its rows if its noise scale is this share of the full fit's.
COLLAPSED = 0.01

_log = logging.getLogger("pymc")


class _Stop(Event):
    """Ends the refits that run in threads. Another process gets a new one: joblib ends those."""

    def __init__(self) -> None:
        super().__init__()
        self._finished: list[Event] = []

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Run a refit, for which :meth:`close` waits."""
        self._finished.append(finished := Event())
        try:
            if self.is_set():
                raise KeyboardInterrupt
            yield
        finally:
            finished.set()

    def close(self) -> None:
        """Stop the refits and wait, lest a late one put its limit on BLAS back for good."""
        self.set()
        for finished in self._finished:
            finished.wait()


@dataclass(frozen=True, eq=False)
class Refits:
    """A result, its training data, and the weights on which each refit is trained and tested.

    If the folds keep subjects whole, ``together`` names their grouping and ``subjects`` holds
    each row's level in it.
    """

    draws: Draws
    rows: Rows
    folds: list[Fold]
    thin: int
    together: str | None = None
    subjects: np.ndarray | None = None

    @classmethod
    def plan(cls, idata: xr.DataTree, cv: Any) -> "Refits":
        """Check a result and split its rows."""
        draws = Draws.read(idata)
        attrs = idata["posterior"].attrs
        if PROJECTED in attrs:
            raise ValueError("idata is a submodel, which cannot be refitted. Pass the full result.")
        rows = Rows.read(idata)
        require_as_built(idata)
        if draws.spec.shrunk.prior is None:
            _log.warning(
                "idata was drawn under the default prior of release 0.1. The refits use today's, "
                "priors.adaptive(), so sample the model again for scores that match its draws."
            )
        name, codes = kept_together(draws.spec.schema, rows.response)
        folds = _split(cv, rows, draws.family, codes)
        if codes is not None and any(np.isin(codes[a > 0], codes[b > 0]).any() for a, b in folds):
            name = codes = None
        # The thinning that the full fit needed is the best guide to how slowly a refit mixes.
        return cls(draws, rows, folds, int(attrs.get("thin", 1)), name, codes)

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
        # Unlike spawning, this works on any generator, and leaves a SeedSequence as it was.
        entropy = make_rng(random_seed, "random_seed").integers(2**63, size=2)
        streams, stop = np.random.default_rng(entropy).spawn(len(self.folds)), _Stop()
        jobs = (
            (task, self.draws.spec, self.rows, number, fold, rng, length, self.thin, stop)
            for number, (fold, rng) in enumerate(zip(self.folds, streams, strict=True))
        )
        results, disagree, noises = [], 0, []
        bar = progress("Refitting the folds", len(self.folds), enabled=progressbar)
        # Without this outer limit, the first thread to finish would lift the others' too.
        with threadpool_limits(1, "blas"), closing(stop), bar as advance:
            for result, rhat, noise in run_tasks(_refit, jobs, n_jobs):
                results.append(result)
                noises.append(noise)
                disagree += rhat > RHAT
                advance()
        if disagree:
            _log.warning(
                f"In {disagree} of {len(results)} refits the chains disagree about the held-out "
                f"rows (rhat above {RHAT}). Run longer, with draws={4 * draws} for example."
            )
        usual = _noise(self.draws)
        if self.draws.family.scaled and min(noises) < COLLAPSED * usual:
            _log.warning(
                f"Without fold {np.argmin(noises)} of cv, sigma sinks from {usual:.3g} to "
                f"{min(noises):.3g}, so that fold dominates the score. Look for an outlier in it, "
                "or for columns that fit the other rows exactly."
            )
        return results

    def join(self, parts: list[np.ndarray]) -> np.ndarray:
        """Weight the folds' values for their held-out rows, on the last axis, and sum by row."""
        total = np.zeros((*parts[0].shape[:-1], self.rows.X.shape[0]))
        for part, (_, test) in zip(parts, self.folds, strict=True):
            total[..., test > 0] += part * test[test > 0]
        return total


def _split(cv: Any, rows: Rows, family: Family, together: np.ndarray | None) -> list[Fold]:
    response, y, weights = rows.response, rows.response.y, rows.response.weights
    # Rows of different levels are no copies of each other.
    X = with_levels(rows.X, response.levels)
    units = Units.find(X, y, weights, stratified=family.fold_labels(response), together=together)
    # The shuffle is fixed, so that models are compared on the same folds.
    folds = make_folds(cv, X, y, units, np.random.default_rng(0))
    if not np.allclose(sum(test for _, test in folds), weights, atol=0):
        raise ValueError(
            f"cv must hold out each of the {len(y):,} rows exactly once. Use a number of "
            "folds, or a splitter such as KFold or GroupKFold."
        )
    parts = np.vstack([y, response.outcome, response.offsets, response.trials])
    for number, (train, _) in enumerate(folds):
        if not np.ptp(parts[:, train > 0], axis=1).any():
            raise ValueError(
                f"Fold {number} of cv leaves fewer than two values of y to train on. Use a number "
                "of folds, or a splitter such as StratifiedKFold."
            )
    return folds


def _noise(draws: Draws) -> float:
    return float(np.median(draws.family.latent_sd(draws.parameters)))


def _refit[T](
    task: Callable[[Draws, Rows, Rows], T],
    spec: ModelSpec,
    rows: Rows,
    number: int,
    fold: Fold,
    rng: np.random.Generator,
    length: int,
    thin: int,
    stop: _Stop,
) -> tuple[T, float, float]:
    # More threads would change the rounding, and so the result, from one backend to another.
    with stop.watching(), threadpool_limits(1, "blas"):
        schema, X = spec.schema.relearn(rows.X, fold[0] * rows.response.trials)
        spec, rows = replace(spec, schema=schema), rows._replace(X=X)
        train, test = (rows.weighted(weights) for weights in fold)
        try:
            model = spec.bind(train)
            require_noise(model.problem)
            model.require_few_classes()
        except ValueError as error:
            raise ValueError(
                f"The model cannot be fitted to the rows outside fold {number} of cv. {error}"
            ) from None
        tune = TUNE * max(thin // 2, 1)
        run = run_chains(
            Target(model),
            rng,
            draws=length,
            tune=tune,
            chains=CHAINS,
            thin=thin,
            sweep_divisor=SWEEP_DIVISOR,
            cores=1,
            stop=stop,
        )
        if run.draws.shape[1] < length:
            # The sampler keeps what it has at Ctrl-C, but half a refit is of no use.
            raise KeyboardInterrupt
        sd, values = model.problem.feature_sd, split_row(run.draws, model.shapes)
        spec = replace(spec, feature_sd=tuple(sd), response_sd=model.problem.y_scale)
        coef, own = np.moveaxis(values["coef"], 2, -1), spec.family.listed(values)
        draws = Draws(spec, np.arange(len(sd)), coef, values["intercept"], own, stop)
        if spec.schema.random:
            effects = np.moveaxis(values["random_effect"], 2, -1)
            spreads, correlations = values["random_sd"], values.get("random_corr")
            draws = replace(draws, spreads=spreads, effects=effects, correlations=correlations)
        some = Rows(test.X[:100], test.response.take(slice(100)))
        rhat = diagnose(draws.at(some).reshape(*draws.shape, -1))[0]
        return task(draws, train, test), float(np.median(rhat)), _noise(draws)
