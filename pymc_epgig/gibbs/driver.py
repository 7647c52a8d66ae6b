"""Several chains side by side, run on until they have converged."""

import logging
import math
from dataclasses import dataclass
from functools import cache, cached_property
from threading import Event
from time import perf_counter

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import ThreadpoolController

from pymc_epgig._runtime.memory import require_memory
from pymc_epgig._runtime.progress import progress
from pymc_epgig.gibbs.chain import Chain
from pymc_epgig.gibbs.convergence import diagnose
from pymc_epgig.gibbs.starts import start_chains
from pymc_epgig.gibbs.target import Target
from pymc_epgig.model.description import Description
from pymc_epgig.model.draws import split_row

#: What counts as converged (Vehtari et al. 2021).
RHAT, ESS_PER_CHAIN = 1.01, 100
#: Shorter runs are trials: even independent draws may fail the check, so they do not run on.
FULL_RUN = 4000
#: The ESS a chain at which to aim. With less, some R-hat is likely to exceed its limit by chance.
#: The least ESS of a short run errs low, so the result tends to have half as much again.
AIM_PER_CHAIN = 170
#: After each of these shares of a run, it is given up if it is so many times short of that aim.
#: The first look is lenient, since one rare excursion can spoil so short an estimate.
LOOKS = (0.2, 4.0), (0.4, 1.25), (1.0, math.inf)
#: Running on stops at this thinning, or at this product of transitions and stored entries of X.
MOST_THINNING, MOST_WORK = 64, 2e11
#: Chains report back about this often, in seconds, for the progress bar and for Ctrl-C.
ROUND = 0.4
#: How many draws are turned into the user's units at a time, or numbers if that is more.
BATCH, BATCH_NUMBERS = 100, 2**17

_log = logging.getLogger("pymc")
_libraries = cache(ThreadpoolController)


@dataclass(frozen=True)
class Run:
    """Rows of ``Target.to_user``, shaped (chain, draw, parameter), and their diagnostics."""

    model: Description
    draws: np.ndarray
    thin: int

    @cached_property
    def _diagnostics(self) -> tuple[np.ndarray, np.ndarray]:
        return diagnose(self.draws)

    @property
    def rhat(self) -> np.ndarray:
        """The R-hat of each parameter."""
        return self._diagnostics[0]

    @property
    def ess(self) -> np.ndarray:
        """The bulk ESS of each parameter."""
        return self._diagnostics[1]

    @property
    def drifts(self) -> bool:
        """Whether a chain started far outside the range in which all of them ended.

        R-hat works on ranks, and so overlooks a few early draws however far out they are.
        """
        values = split_row(self.draws, self.model.shapes)
        scales = [p.name for p in self.model.family.parameters if p.in_y_units] + ["global_scale"]
        logs = np.log(np.dstack([values[name] for name in scales]))
        late = logs[:, logs.shape[1] // 2 :]
        low, high = late.min(axis=(0, 1)), late.max(axis=(0, 1))
        return bool((abs(logs[:, 0] - (low + high) / 2) > 1.5 * (high - low) + 1e-9).any())

    @property
    def agrees(self) -> bool:
        """Whether every R-hat is good."""
        return not np.any(self.rhat > RHAT)

    @property
    def suffices(self) -> bool:
        """Whether every bulk ESS is good."""
        return not np.any(self.ess < ESS_PER_CHAIN * len(self.draws))


def _advance(
    target: Target, chain: Chain, count: int, thin: int, tune: bool
) -> tuple[Chain, np.ndarray]:
    """Return the chain and ``count`` more positions. Warm-up keeps only its last."""
    rows = np.zeros((1 if tune else count, target.row_length))
    # Threads would change the rounding, and so the draws, on a cluster's workers.
    with _libraries().limit(limits=1, user_api="blas"):
        chain.advance(target.data, rows, count if tune else thin, tune=tune)
    if not np.isfinite(rows).all():
        raise FloatingPointError(
            f"A chain overflowed under {target.model.prior}. Give it a lighter tail."
        )
    return chain, rows


@dataclass(eq=False)
class _Sampler:
    """Chains that advance in short rounds, and the draws that they have made."""

    target: Target
    chains: list[Chain]
    #: For each chain, the generator that ``to_user`` gets.
    noise: list[np.random.Generator]
    out: np.ndarray
    thin: int
    workers: Parallel
    progressbar: bool
    stop: Event | None
    #: How many of the rows of ``out`` are filled, and how many of those are in the user's units.
    filled: int = 0
    converted: int = 0
    #: How many transitions make a round.
    pace: float = 8.0

    def warm_up(self, transitions: int, label: str) -> None:
        """Tune the chains, and drop the draws so far."""
        self.filled = self.converted = 0
        with progress(label, transitions, enabled=self.progressbar) as report:
            while transitions:
                count = min(max(int(self.pace), 1), transitions)
                self._round(count, 1, tune=True)
                transitions -= count
                report(count)

    def draw_until(self, end: int) -> Run:
        """Go on until each chain has so many draws, and return them all."""
        label = "Sampling" if self.thin == 1 else f"Sampling, thinned by {self.thin}"
        with progress(label, end - self.filled, enabled=self.progressbar) as report:
            while self.filled < end:
                count = min(max(int(self.pace / self.thin), 1), end - self.filled)
                rows = self._round(count, self.thin, tune=False)
                self.out[:, self.filled : self.filled + count] = rows
                self.filled += count
                report(count)
        return self.result()

    def result(self) -> Run:
        """Return the draws so far."""
        batch = max(BATCH, BATCH_NUMBERS // self.out.shape[2])
        for start in range(self.converted, self.filled, batch):
            self.converted = min(start + batch, self.filled)
            for noise, rows in zip(self.noise, self.out[:, start : self.converted], strict=True):
                rows[:] = self.target.to_user(noise, rows)
        return Run(self.target.model, self.out[:, : self.filled], self.thin)

    def converge(self, tune: int) -> Run:
        """Start again with more thinning until a run converges, or the thinning is at its cap."""
        (chains, draws, _), X = self.out.shape, self.target.design.X
        most = min(MOST_THINNING, int(MOST_WORK / (chains * draws * X.copies * len(X.values))))
        while self.thin < most:
            # A look at the first part spares the rest of a run that is bound to fail.
            for share, hopeless in LOOKS:
                run = self.draw_until(round(share * draws))
                aim = AIM_PER_CHAIN * chains * self.filled / draws
                shortfall = aim / np.nanmin(run.ess, initial=np.inf)
                if shortfall > hopeless:
                    break
            if self.filled == draws and run.agrees and run.suffices and not run.drifts:
                return run
            self.thin = min(math.ceil(self.thin * min(max(shortfall, 1.5), 8)), most)
            # A hard problem deserves more tuning too.
            self.warm_up(tune * self.thin // 8, "Tuning")
        return self.draw_until(draws)

    def _round(self, count: int, thin: int, *, tune: bool) -> list[np.ndarray]:
        if self.stop and self.stop.is_set():
            raise KeyboardInterrupt
        began, made = perf_counter(), count * thin
        tasks = (delayed(_advance)(self.target, c, count, thin, tune) for c in self.chains)
        results = self.workers(tasks)
        self.chains = [chain for chain, _ in results]
        self.pace = min(made * ROUND / (perf_counter() - began), 32 * max(made, self.pace))
        return [rows for _, rows in results]


def run_chains(
    target: Target,
    rng: np.random.Generator,
    *,
    draws: int = 1000,
    tune: int = 200,
    chains: int = 4,
    thin: int | None = None,
    sweep_divisor: int = 1,
    cores: int | None = None,
    progressbar: bool = False,
    stop: Event | None = None,
) -> Run:
    """Sample a target. The draws depend on ``rng``, never on ``cores`` or on joblib's backend.

    If ``thin`` is None, a full run that has not converged becomes warm-up for another, with as much
    more thinning as it seems to need. Ctrl-C returns the draws so far, if there are any.
    Setting ``stop`` does the same for a run in another thread. Transitions are shortened by
    ``sweep_divisor``, where they can be.
    """
    width = target.row_length
    require_memory(
        8 * chains * draws * width,
        f"Storing {chains} chains of {draws:,} draws of {width:,} parameters",
        "Ask for fewer draws, and raise thin to run as long.",
    )
    out = np.empty((chains, draws, width))
    # Unlike spawning, this also works on a generator made from a RandomState.
    streams = np.random.default_rng(rng.integers(2**63, size=2)).spawn(2 * chains)
    workers = Parallel(min(cores or chains, chains), prefer="threads", max_nbytes=None)
    with _libraries().limit(limits=1, user_api="blas"), workers:
        started = start_chains(target, streams[::2])
        for each in started:
            for chain in each.chains if target.model.several else [each]:
                chain.sweep_divisor = sweep_divisor
        sampler = _Sampler(
            target, started, streams[1::2], out, thin or 1, workers, progressbar, stop
        )
        try:
            sampler.warm_up(tune, "Warming up")
            if thin is None and chains * draws >= FULL_RUN:
                return sampler.converge(tune)
            return sampler.draw_until(draws)
        except KeyboardInterrupt:
            if not sampler.filled:
                raise
            _log.warning("Sampling was interrupted after %d draws in each chain.", sampler.filled)
            return sampler.result()
