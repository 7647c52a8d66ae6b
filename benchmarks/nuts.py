"""The speed of a sampler, and nutpie as its peer."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import nutpie
import pymc as pm
import xarray as xr

from benchmarks.timing import timed
from pymc_epgig.gibbs.convergence import diagnose

CHAINS = 2
#: The low-rank adaptation is stopped once it has taken this many times as long as the diagonal one.
PATIENCE = 3


class Speed(NamedTuple):
    """The least bulk ESS for each processor second, and that ESS."""

    per_second: float
    least_ess: float


def speed(seconds: float, draws: np.ndarray) -> Speed:
    least = np.nanmin(diagnose(draws)[1])
    return Speed(least / seconds, least)


def draws_of(idata: xr.DataTree, names: list[str]) -> np.ndarray:
    """Return the draws of some variables, side by side on the last axis."""
    parts = (idata["posterior"][name].to_numpy() for name in names)
    return np.dstack([part.reshape(*part.shape[:2], -1) for part in parts])


class Nutpie:
    """nutpie, which tries both its adaptations in its first run, and then keeps to the better.

    ``judged`` returns those draws of a result whose ESS counts.
    """

    def __init__(self, draws: int, judged: Callable[[xr.DataTree], np.ndarray]) -> None:
        self.draws, self.judged = draws, judged
        self.adaptation: str | None = None

    def speed(self, compiled: Any, seed: int) -> Speed:
        """Sample a compiled model."""
        if self.adaptation:
            return speed(*self._run(compiled, seed, self.adaptation))
        seconds, draws = self._run(compiled, seed, "diag")
        speeds = {"diag": speed(seconds, draws)}
        with suppress(TimeoutError):
            speeds["low_rank"] = speed(*self._run(compiled, seed, "low_rank", PATIENCE * seconds))
        self.adaptation = max(speeds, key=speeds.__getitem__)
        return speeds[self.adaptation]

    def _run(
        self, compiled: Any, seed: int, adaptation: str, limit: float | None = None
    ) -> tuple[float, np.ndarray]:
        options = {"chains": CHAINS, "cores": 1, "progress_bar": False, "blocking": False}

        def run() -> xr.DataTree:
            sampler = nutpie.sample(
                compiled, draws=self.draws, seed=seed, adaptation=adaptation, **options
            )
            try:
                return sampler.wait(timeout=limit)
            except TimeoutError:
                sampler.cancel()
                raise

        seconds, idata = timed(run)
        return seconds, self.judged(idata)


def free_names(model: pm.Model) -> list[str]:
    return [variable.name for variable in model.free_RVs]
