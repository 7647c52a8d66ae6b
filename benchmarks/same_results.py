"""Check that the working tree gives the seeded draws and the EM fits of an earlier commit.

This detects change, not error: run it after moving code, which should change nothing. Rounding
differs between machines, so both sides run here and nothing is stored. The commit's package stays
in ``build/``, where only the first run has to compile it.
"""

import argparse
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from benchmarks.tables import print_table

ROOT = Path(__file__).parents[1]


def unpack(revision: str) -> Path:
    """Return a folder that holds the package as it was at a revision."""
    command = ["git", "rev-parse", "--verify", f"{revision}^{{commit}}"]
    commit = subprocess.check_output(command, cwd=ROOT, text=True).strip()
    folder = ROOT / "build" / "commits" / commit
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", commit, "pymc_epgig"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(partial := folder.with_suffix(".partial"), filter="data")
        partial.rename(folder)
    return folder


def run(package: Path, pattern: str) -> dict[str, np.ndarray]:
    """Return the arrays that the package in a folder gives, by ``case: name``."""
    settings = {"PYTHONPATH": str(package), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "results.npz")
        command = [sys.executable, "-P", ROOT / "benchmarks" / "seeded_fits.py", file, pattern]
        subprocess.run(command, env=os.environ | settings, check=True)
        with np.load(file) as arrays:
            return dict(arrays)


def differences(
    ours: Mapping[str, np.ndarray], theirs: Mapping[str, np.ndarray], tolerance: float
) -> Iterator[tuple[str, str]]:
    """Yield each of their arrays that is not also ours, and how it differs."""
    for label, old in theirs.items():
        new = ours.get(label)
        if new is None:
            yield label, "missing"
        elif new.shape != old.shape:
            yield label, f"shape {new.shape}, not {old.shape}"
        elif not np.allclose(new, old, rtol=0, atol=tolerance * _size(old), equal_nan=True):
            yield label, f"by {_size(new - old):.2g}, among values up to {_size(old):.2g}"


def _size(values: np.ndarray) -> float:
    return np.abs(values[np.isfinite(values)]).max(initial=0.0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision", nargs="?", default="HEAD")
    parser.add_argument("--cases", default="", help="a regular expression, such as 'gibbs.*cox'")
    parser.add_argument(
        "--tolerance", type=float, default=1e-9, help="as a share of an array's largest entry"
    )
    options = parser.parse_args()
    theirs, ours = run(unpack(options.revision), options.cases), run(ROOT, options.cases)
    if not theirs:
        parser.error(f"No case matches {options.cases!r}.")
    if found := list(differences(ours, theirs, options.tolerance)):
        print_table([("array", "differs"), *found])
    cases, changed = ({label.split(":")[0] for label in labels} for labels in (theirs, dict(found)))
    print(f"{len(changed)} of {len(cases)} cases differ from {options.revision}.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
