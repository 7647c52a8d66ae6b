"""The default `sample` on hard tables, beside that of release 0.2."""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.mixed_models import SEEDS, cases
from benchmarks.same_results import unpack
from benchmarks.simulations import polygenic
from benchmarks.tables import print_table

ROOT, RELEASE = Path(__file__).parents[1], "d333754"
NAMES = ["gravier", "srbct", "polygenic", "leukemia", "sleepstudy", "grouseticks", "cbpp"]
#: Run in a new process, with whichever package is first on its path. It uses public names only.
JOB = """
import json, pickle, sys, warnings
from functools import partial
import numpy as np, pymc_epgig as eg
from arviz_stats.base import array_stats
from timing import timed

warnings.simplefilter("ignore")
with open(sys.argv[1], "rb") as file:
    model = eg.build_model(**pickle.load(file))
sample = partial(eg.sample, model, cores=1, progressbar=False, random_seed=int(sys.argv[2]))
sample(draws=5, tune=40, chains=1)
seconds, idata = timed(sample)
draws = [v.values.reshape(*v.shape[:2], -1) for v in idata["posterior"].data_vars.values()]
ess = array_stats.ess(np.dstack(draws), chain_axis=0, draw_axis=1)
print(json.dumps([seconds, np.nanmin(ess)]))
"""


def arguments(folder: Path, name: str) -> dict:
    """Return those of ``build_model``. The columns are shrunk, and no level has a slope."""
    if case := cases().get(name):
        trials = case.table[case.trials] if case.trials else None
        options = {"family": case.family, "random": list(case.random), "trials": trials}
        return {"X": case.X, "y": case.table[case.y], **options}
    X, y = polygenic(11) if name == "polygenic" else datasets.load(folder, name)[:2]
    return {"X": X, "y": y, "family": datasets.family_of(name)}


def run(file: Path, package: Path, seed: int) -> list[float]:
    """Return the seconds and the least ESS."""
    path = {"PYTHONPATH": os.pathsep.join([str(package), str(ROOT / "benchmarks")])}
    command = [sys.executable, "-P", "-c", JOB, file, str(seed)]
    return json.loads(subprocess.check_output(command, env=os.environ | path))


def compare(folder: Path, names: list[str]) -> Iterator[tuple]:
    yield "data", "shape", "CPU s", "least ESS", "release 0.2: CPU s", "least ESS", "speed-up"
    packages = unpack(RELEASE), ROOT
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        shapes, runs = {}, {}
        for name in names:
            given, file = arguments(folder, name), Path(scratch, name)
            file.write_bytes(pickle.dumps(given))
            shapes[name] = "{:,} × {:,}".format(*given["X"].shape)
            runs[name] = [[pool.submit(run, file, p, seed) for seed in SEEDS] for p in packages]
        for name in names:
            results = [[future.result() for future in futures] for futures in runs[name]]
            theirs, ours = np.median(results, axis=1)
            yield name, shapes[name], *ours, *theirs, theirs[0] / ours[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder of the real data sets")
    parser.add_argument("--names", nargs="+", default=NAMES)
    print_table(compare(**vars(parser.parse_args())))
