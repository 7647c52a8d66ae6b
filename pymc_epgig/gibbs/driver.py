"""Several chains side by side, run on until they have converged."""

import logging
import math
from dataclasses import dataclass, replace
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
AIM_PER_CHAIN = 130
#: The least and the greatest factor by which a run is extended. Checks at shorter intervals would
#: give a slow chain many chances to pass by luck.
GROWTH = 1.25, 2.0
#: After this share of its draws, a run that is so many times short of the aim starts again with
#: more tuning. The look is lenient, since one rare excursion can spoil so short an estimate.
FIRST_LOOK, HOPELESS = 0.2, 4.0
#: A run starts again if its second half alone has so many times the ESS of the whole.
SPOILT = 2.0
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
    #: The mean number of transitions from one draw to the next, rounded up.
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
    def began_badly(self) -> bool:
        """Whether the first half spoils the ESS, as when the chains began in a minor mode.

        To extend such a run would only dilute those draws, until the checks overlooked them.
        """
        late = replace(self, draws=self.draws[:, self.draws.shape[1] // 2 :])
        return self.shortfall > max(SPOILT * late.shortfall, 1)

    @property
    def agrees(self) -> bool:
        """Whether every R-hat is good."""
        return not np.any(self.rhat > RHAT)

    @property
    def suffices(self) -> bool:
        """Whether every bulk ESS is good."""
        return not np.any(self.ess < ESS_PER_CHAIN * len(self.draws))

    @property
    def shortfall(self) -> float:
        """How many times longer the run should be, to be likely to pass."""
        return AIM_PER_CHAIN * len(self.draws) / np.nanmin(self.ess, initial=np.inf)


def _advance(
    target: Target, chain: Chain, gaps: np.ndarray, tune: bool
) -> tuple[Chain, np.ndarray]:
    """Return the chain, and its position after each of ``gaps`` more transitions."""
    rows = np.zeros((len(gaps), target.row_length))
    # Threads would change the rounding, and so the draws, on a cluster's workers.
    with _libraries().limit(limits=1, user_api="blas"):
        chain.advance(target.data, rows, gaps, tune=tune)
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
    #: The mean number of transitions from one draw to the next.
    thin: float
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
                self._round(np.array([count]), tune=True)
                transitions -= count
                report(count)

    def draw_until(self, end: int) -> Run:
        """Go on until each chain has so many draws, and return them all."""
        label = "Sampling" if self.thin == 1 else f"Sampling, thinned by {self.thin:.3g}"
        with progress(label, end - self.filled, enabled=self.progressbar) as report:
            while self.filled < end:
                count = min(max(int(self.pace / self.thin), 1), end - self.filled)
                times = np.floor(self.thin * np.arange(self.filled, self.filled + count + 1))
                rows = self._round(np.diff(times).astype(np.int64), tune=False)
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
        return Run(self.target.model, self.out[:, : self.filled], math.ceil(self.thin))

    def converge(self, tune: int) -> Run:
        """Extend the run until it converges, or its thinning is at the cap."""
        (chains, draws, _), X = self.out.shape, self.target.design.X
        most = min(MOST_THINNING, MOST_WORK / (chains * draws * X.copies * len(X.values)))
        while self.thin < most:
            if not self.filled:
                shortfall = FIRST_LOOK * self.draw_until(round(FIRST_LOOK * draws)).shortfall
                if shortfall > HOPELESS:
                    # A run that proves too short can be extended, so this one aims low.
                    self._start_again(min(self.thin * min(shortfall / 2, 8), most), tune)
                    continue
            run = self.draw_until(draws)
            if run.agrees and run.suffices and not run.drifts:
                return run
            thin = min(self.thin * float(np.clip(run.shortfall, *GROWTH)), most)
            if run.drifts or run.began_badly:
                self._start_again(thin, tune)
            else:
                self._thin_in_place(thin)
        return self.draw_until(draws)

    def _start_again(self, thin: float, tune: int) -> None:
        """Count the draws so far as warm-up. A hard problem deserves more tuning too."""
        self.thin = thin
        self.warm_up(round(tune * thin / 8), "Tuning")

    def _thin_in_place(self, thin: float) -> None:
        """Make room for more draws, by dropping some evenly from the whole run so far."""
        count = math.floor(self.filled * self.thin / thin)
        kept = np.arange(1, count + 1) * self.filled // max(count, 1) - 1
        for rows in self.out:
            rows[:count] = rows[kept]
        self.thin, self.filled, self.converted = thin, count, count

    def _round(self, gaps: np.ndarray, *, tune: bool) -> list[np.ndarray]:
        if self.stop and self.stop.is_set():
            raise KeyboardInterrupt
        began, made = perf_counter(), int(gaps.sum())
        tasks = (delayed(_advance)(self.target, chain, gaps, tune) for chain in self.chains)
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

    If ``thin`` is None, a full run that has not converged is extended, and thinned so that it keeps
    its number of draws. Ctrl-C returns the draws so far, if there are any.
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
