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
#: How many draws are turned into the user's units at a time.
BATCH = 100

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


def _advance(target: Target, chain: Chain, count: int, thin: int) -> tuple[Chain, np.ndarray]:
    """Return the chain and ``count`` more draws, or make warm-up steps if ``thin`` is 0."""
    rows = np.zeros((count if thin else 1, target.row_length))
    # Threads would change the rounding, and so the draws, on a cluster's workers.
    with _libraries().limit(limits=1, user_api="blas"):
        chain.advance(target.data, rows, thin or count, tune=not thin)
    if not np.isfinite(rows).all():
        raise FloatingPointError(
            f"A chain overflowed under {target.model.prior}. Give it a lighter tail."
        )
    return chain, rows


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
    out, filled, converted, step = np.empty((chains, draws, width)), 0, 0, thin or 1
    # Unlike spawning, this also works on a generator made from a RandomState.
    streams = np.random.default_rng(rng.integers(2**63, size=2)).spawn(2 * chains)
    # How many transitions make a round.
    pace = 8.0
    workers = Parallel(min(cores or chains, chains), prefer="threads", max_nbytes=None)

    def run(start: int, end: int, thin: int, description: str) -> None:
        nonlocal filled, pace
        with progress(description, end - start, enabled=progressbar) as advance:
            while start < end:
                if stop and stop.is_set():
                    raise KeyboardInterrupt
                count, began = min(max(int(pace / (thin or 1)), 1), end - start), perf_counter()
                results = workers(delayed(_advance)(target, c, count, thin) for c in samplers)
                samplers[:], start = [chain for chain, _ in results], start + count
                if thin:
                    out[:, filled:start], filled = [rows for _, rows in results], start
                advance(count)
                made = count * (thin or 1)
                pace = min(made * ROUND / (perf_counter() - began), 32 * max(made, pace))

    def result() -> Run:
        nonlocal converted
        for start in range(converted, filled, BATCH):
            converted = min(start + BATCH, filled)
            for noise, rows in zip(streams[1::2], out[:, start:converted], strict=True):
                target.to_user(noise, rows)
        return Run(target.model, out[:, :filled], step)

    with _libraries().limit(limits=1, user_api="blas"), workers:
        samplers = start_chains(target, streams[::2])
        for each in samplers:
            for chain in each.chains if target.model.several else [each]:
                chain.sweep_divisor = sweep_divisor
        entries = target.design.X.copies * len(target.design.X.values)
        most = min(MOST_THINNING, int(MOST_WORK / (chains * draws * entries)))
        try:
            run(0, tune, 0, "Warming up")
            while True:
                label = "Sampling" if step == 1 else f"Sampling, thinned by {step}"
                may_go_on = thin is None and chains * draws >= FULL_RUN and step < most
                # A look at the first part spares the rest of a run that is bound to fail.
                for share, hopeless in LOOKS if may_go_on else LOOKS[-1:]:
                    run(filled, end := round(share * draws), step, label)
                    last = result()
                    if not may_go_on:
                        return last
                    aim = AIM_PER_CHAIN * chains * end / draws
                    shortfall = aim / np.nanmin(last.ess, initial=np.inf)
                    if shortfall > hopeless:
                        break
                else:
                    if last.agrees and last.suffices and not last.drifts:
                        return last
                filled = converted = 0
                step = min(math.ceil(step * min(max(shortfall, 1.5), 8)), most)
                # A hard problem deserves more tuning too.
                run(0, tune * step // 8, 0, "Tuning")
        except KeyboardInterrupt:
            if not filled:
                raise
            _log.warning("Sampling was interrupted after %d draws in each chain.", filled)
            return result()
