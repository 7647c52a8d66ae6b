"""Several chains side by side, run on until they have converged."""

import logging
from dataclasses import dataclass
from functools import cache
from time import perf_counter

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import ThreadpoolController

from pymc_epgig.data.memory import require_memory
from pymc_epgig.data.progress import progress
from pymc_epgig.gibbs.convergence import diagnose
from pymc_epgig.gibbs.target import Target
from pymc_epgig.gibbs.transition import Chain

#: What counts as converged (Vehtari et al. 2021).
RHAT, ESS_PER_CHAIN = 1.01, 100
#: Shorter runs are trials: even independent draws may fail the check, so they do not run on.
FULL_RUN = 4000
#: Running on stops at this thinning, or at this product of transitions and stored entries of X.
MOST_THINNING, MOST_WORK = 64, 2e11
#: Chains report back about this often, in seconds, for the progress bar and for Ctrl-C.
ROUND = 0.4

_log = logging.getLogger("pymc")
_libraries = cache(ThreadpoolController)


@dataclass(frozen=True)
class Run:
    """Rows of ``Target.to_user``, shaped (chain, draw, parameter), and their diagnostics."""

    draws: np.ndarray
    thin: int
    rhat: np.ndarray
    ess: np.ndarray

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
    rows = np.empty((count if thin else 0, target.row_length))
    # Threads would change the rounding, and so the draws, on a cluster's workers.
    with _libraries().limit(limits=1, user_api="blas"):
        for i in range(count):
            for _ in range(thin or 1):
                chain.step(target.design, tune=not thin)
            if thin:
                rows[i] = target.to_user(chain.rng, chain.state.coef, chain.state.scales)
    if not np.isfinite(chain.state.coef).all():
        raise FloatingPointError(
            f"A chain overflowed under {target.prior}. Give it a lighter tail."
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
    cores: int | None = None,
    progressbar: bool = False,
) -> Run:
    """Sample a target. The draws depend on ``rng``, never on ``cores`` or on joblib's backend.

    If ``thin`` is None, a full run that has not converged drops every other draw and goes on at
    twice the thinning. Ctrl-C returns the draws so far, if there are any.
    """
    width = target.row_length
    require_memory(
        8 * chains * draws * width,
        f"Storing {chains} chains of {draws:,} draws of {width:,} parameters",
        "Ask for fewer draws, and raise thin to run as long.",
    )
    out, filled, step = np.empty((chains, draws, width)), 0, thin or 1
    runs_on = thin is None and chains * draws >= FULL_RUN
    team: list[Chain] = []
    # Unlike spawning, this also works on a generator made from a RandomState.
    streams = np.random.default_rng(rng.integers(2**63, size=2)).spawn(chains)
    workers = Parallel(min(cores or chains, chains), prefer="threads", max_nbytes=None)

    def run(start: int, stop: int, thin: int, description: str) -> None:
        nonlocal filled
        count = 1
        with progress(description, stop - start, enabled=progressbar) as advance:
            while start < stop:
                count, began = min(count, stop - start), perf_counter()
                results = workers(delayed(_advance)(target, c, count, thin) for c in team)
                team[:], start = [chain for chain, _ in results], start + count
                if thin:
                    out[:, filled:start], filled = [rows for _, rows in results], start
                advance(count)
                count = max(int(count * min(ROUND / (perf_counter() - began), 8)), 1)

    with _libraries().limit(limits=1, user_api="blas"), workers:
        team += [Chain(r, target.design, target.law, *target.disperse(r)) for r in streams]
        work = chains * draws * len(target.design.values)
        try:
            run(0, tune, 0, "Warming up")
            while True:
                run(
                    filled, draws, step, "Sampling" if step == 1 else f"Sampling, thinned by {step}"
                )
                result = Run(out, step, *diagnose(out))
                capped = 2 * step > min(MOST_THINNING, MOST_WORK / work)
                if not runs_on or capped or (result.agrees and result.suffices):
                    return result
                for kept in out:
                    kept[: draws // 2] = kept[1::2]
                filled, step = draws // 2, 2 * step
                # A hard problem deserves more tuning too.
                run(0, tune * step // 4, 0, "Tuning")
        except KeyboardInterrupt:
            if not filled:
                raise
            _log.warning("Sampling was interrupted after %d draws in each chain.", filled)
            return Run(out[:, :filled], step, *diagnose(out[:, :filled]))
