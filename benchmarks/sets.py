"""Credible sets and ``p_nonzero`` against known effects and beside susieR, and their cost."""

import argparse
import logging
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from joblib import Parallel, delayed

import pymc_epgig as eg
from benchmarks.sets_designs import STUDIES, posterior, short_posterior, simulate
from benchmarks.simulations import ar1_design
from benchmarks.tables import medians, print_table
from benchmarks.timing import timed

#: The method's constants were chosen on seeds below this.
FIRST_SEED = 1000

# An alias made by `type` cannot be pickled for the workers.
Sets = list[set[int]]


def ours(folder: Path, study: str, seed: int, store: Path | None) -> tuple[Sets, set[int]]:
    """Return the sets, and the columns with ``p_nonzero`` over 0.9."""
    # These short runs do not meet the sampler's own standard of convergence.
    logging.getLogger("pymc").disabled = True
    idata = short_posterior(folder, study, seed, store)
    sets, sure = eg.credible_sets(idata)["features"], eg.summary(idata).query("p_nonzero > 0.9")
    positions = [{int(name[1:]) for name in names} for names in (*sets, sure.index)]
    return positions[:-1], positions[-1]


def susie(X: np.ndarray, responses: list[np.ndarray]) -> list[Sets]:
    with TemporaryDirectory() as folder:
        np.savetxt(design := f"{folder}/X", X)
        np.savetxt(outcomes := f"{folder}/y", responses)
        command = ["Rscript", Path(__file__).with_name("sets_susie.R"), design, outcomes]
        lines = subprocess.check_output(command, text=True).splitlines()
    return [[set(map(int, s.split())) for s in line.split(";") if s.strip()] for line in lines]


def score(runs: list[Sets], truths: list[set[int]]) -> tuple:
    pairs = [(found, truth) for sets, truth in zip(runs, truths, strict=True) for found in sets]
    hits, sizes = np.reshape([(len(s & truth), len(s)) for s, truth in pairs], (-1, 2)).T
    shown = f"{np.mean(list(map(bool, runs))):.1%}", len(pairs)
    if not pairs:
        return *shown, "", 0, 0, ""
    return (
        *shown,
        f"{np.mean(hits == 0):.1%}",
        hits.sum(),
        f"{np.sum(hits / sizes):.1f}",
        np.median(sizes),
    )


def accuracy(
    folder: Path, studies: list[str], count: int, store: Path | None, jobs: int
) -> Iterator[tuple]:
    yield (
        *("design", "method", "effects", "runs with a set", "sets", "false sets", "effects found"),
        *("each over its set's size", "median size", "`p_nonzero` over 0.9", "of which true"),
    )
    seeds = range(FIRST_SEED, FIRST_SEED + count)
    for study in studies:
        designs, responses, effects = zip(*(simulate(folder, study, s) for s in seeds), strict=True)
        truths = [set(truth.tolist()) for truth in effects]
        results = Parallel(jobs)(delayed(ours)(folder, study, seed, store) for seed in seeds)
        runs, sure = map(list, zip(*results, strict=True))
        true = [j in truth for some, truth in zip(sure, truths, strict=True) for j in some]
        total, share = sum(map(len, truths)), f"{np.mean(true):.1%}" if true else ""
        yield study, "`credible_sets`", total, *score(runs, truths), len(true), share
        if total and STUDIES[study][1] == "gaussian":
            yield study, "susieR", total, *score(susie(designs[0], list(responses)), truths), "", ""


def time_sets(folder: Path, study: str, seed: int) -> Iterator[tuple]:
    if study in STUDIES:
        X, y, _ = simulate(folder, study, FIRST_SEED + seed)
    else:
        rng = np.random.default_rng(FIRST_SEED + seed)
        X = ar1_design(200, 20_000, 0.95, rng)
        y = X[:, 2000::4000].sum(axis=1) + rng.standard_normal(200)
    sampling, idata = timed(partial(posterior, X, y, "gaussian", seed, thin=1))
    sets = timed(partial(eg.credible_sets, idata))[0]
    yield study, "{:,} × {:,}".format(*X.shape), sampling, sets, 100 * sets / sampling


def speed(folder: Path) -> Iterator[tuple]:
    # Neither time should include loading the compiled code.
    X, y, _ = simulate(folder, "independent", FIRST_SEED + 2)
    eg.credible_sets(posterior(X, y, "gaussian", 0, draws=100, chains=1))
    yield "design", "shape", "`sample`, seconds", "`credible_sets`, seconds", "share, %"
    for study in *list(STUDIES)[:4], "AR(1), wide":
        yield from medians(partial(time_sets, folder, study))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["accuracy", "speed"])
    parser.add_argument("folder", type=Path, help="the folder of the real data sets")
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--responses", type=int, default=200)
    parser.add_argument("--store", type=Path, help="a folder in which to keep and find the draws")
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    if args.part == "speed":
        print_table(speed(args.folder))
    else:
        print_table(accuracy(args.folder, args.studies, args.responses, args.store, args.jobs))
