"""A treatment beside shrunk confounders: how often its 90% interval holds, and how wide it is."""

import argparse
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from benchmarks.confounding_designs import DESIGNS, SETTINGS, simulate
from benchmarks.tables import print_table
from pymc_epgig.data import prepare
from pymc_epgig.gibbs.convergence import diagnose
from pymc_epgig.gibbs.driver import run_chains
from pymc_epgig.gibbs.target import Target
from pymc_epgig.model.block_priors import BlockPrior
from pymc_epgig.model.description import Description

#: The method was chosen on seeds below this.
FIRST_SEED = 10_000
#: One short chain, with the short transitions of a refit, is enough for one 90% interval.
RUN = {"chains": 1, "tune": 100, "draws": 400, "thin": 1, "sweep_divisor": 4, "cores": 1}
RANDOMISED = "150 × 300, randomised"
#: What is kept of each run.
MEAN, LOW, HIGH, ESS, ADJUSTED = range(5)


def fit(design: str, setting: str, adjust: bool, seed: int) -> list[float]:
    """Sample the model that ``build_model(X, y, unpenalized=[0])`` describes, without PyMC."""
    X, y = simulate(DESIGNS[design], setting, seed)
    problem = prepare(X, y, family=SETTINGS[setting][0], unpenalized=[0])
    model = Description(problem, BlockPrior.of(), adjust_confounding=adjust)
    effect = run_chains(Target(model), np.random.default_rng(seed), **RUN).draws[..., :1]
    ess = diagnose(effect)[1].item()
    return [effect.mean(), *np.quantile(effect, [0.05, 0.95]), ess, bool(model.confounding)]


class Study:
    """The runs of each cell, which are made when they are first needed."""

    def __init__(self, runs: int, jobs: int, store: Path | None) -> None:
        self.seeds, self.store = range(FIRST_SEED, FIRST_SEED + runs), store
        self.workers, self.cell = Parallel(jobs, backend="multiprocessing"), cache(self._cell)

    def _cell(self, design: str, setting: str, adjust: bool) -> np.ndarray:
        name = f"{list(DESIGNS).index(design)}-{setting}-{adjust}-{len(self.seeds)}.txt"
        if self.store and (self.store / name).exists():
            return np.loadtxt(self.store / name, ndmin=2)
        runs, due = np.empty((len(self.seeds), 5)), np.arange(len(self.seeds))
        if not adjust:
            # Where nothing was adjusted, the same seed would give the same draws again.
            runs = self.cell(design, setting, True).copy()
            due = np.flatnonzero(runs[:, ADJUSTED])
        if len(due):
            runs[due] = self.workers(
                delayed(fit)(design, setting, adjust, self.seeds[k]) for k in due
            )
        if self.store:
            np.savetxt(self.store / name, runs)
        return runs

    def coverage(self) -> Iterator[tuple]:
        """Yield the share of the intervals that hold the truth."""
        yield "design", *SETTINGS
        for design in DESIGNS:
            yield design, *(holds(self.cell(design, setting, True)) for setting in SETTINGS)

    def price(self) -> Iterator[tuple]:
        """Compare the Gaussian setting with and without the adjustment."""
        yield "design", "holds: off", "on", "RMSE: off", "on", "width: off", "on"
        for design in DESIGNS:
            pair = [self.cell(design, "Gaussian", adjust) for adjust in (False, True)]
            yield design, *(f"{f(runs):.2f}" for f, runs in product((share, rmse, width), pair))

    def randomised(self) -> Iterator[tuple]:
        """Compare the widths in the design that needs no adjustment."""
        yield "setting", "runs adjusted", "holds: off", "on", "width: off", "on", "ratio"
        for setting in SETTINGS:
            off, on = (self.cell(RANDOMISED, setting, adjust) for adjust in (False, True))
            widths = (f"{value:.3f}" for value in (width(off), width(on), width(on) / width(off)))
            yield setting, int(on[:, ADJUSTED].sum()), holds(off), holds(on), *widths

    def mixing(self) -> Iterator[tuple]:
        """Yield the effective number of draws behind an interval."""
        yield "setting", "median ESS", "5th percentile", "least"
        for setting in SETTINGS:
            ess = [self.cell(design, setting, True)[:, ESS] for design in DESIGNS]
            yield setting, *np.quantile(ess, [0.5, 0.05, 0]).round().astype(int)


def share(runs: np.ndarray) -> float:
    return np.mean((runs[:, LOW] < 0) & (runs[:, HIGH] > 0))


def holds(runs: np.ndarray) -> str:
    return f"{share(runs):.2f}"


def rmse(runs: np.ndarray) -> float:
    return np.sqrt(np.mean(runs[:, MEAN] ** 2))


def width(runs: np.ndarray) -> float:
    return np.mean(runs[:, HIGH] - runs[:, LOW])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=2, help="the number of processes")
    parser.add_argument("--store", type=Path, help="a folder that keeps the finished cells")
    study = Study(**vars(parser.parse_args()))
    with study.workers:
        for table in study.coverage, study.price, study.randomised, study.mixing:
            print_table(table())
