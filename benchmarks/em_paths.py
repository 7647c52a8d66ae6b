"""Time ``em_path`` against glmnet, adelie, skglm, celer, scikit-learn and scikit-survival.

Paths have 50 strengths. Each peer runs in its own process, on data that is already standardised and
in its layout. Times and ratios are medians over the seeds.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import gammaln, logsumexp

from benchmarks.em_peers import BUDGET
from benchmarks.simulations import simulate
from benchmarks.tables import print_table
from benchmarks.timing import timed
from pymc_epgig import em_path

SHAPES = ((200, 5000), (1000, 20000), (20000, 500))
TALL_SHAPES = ((5000, 500), (20000, 1000))
FAMILY_SHAPES = ((200, 5000), (500, 10000), (10000, 200))
#: The shapes and the peers of each case.
CASES = {
    "log-sum": (SHAPES, ("skglm",)),
    "gaussian": (SHAPES, ("glmnet", "adelie", "celer", "sklearn")),
    "logistic": (SHAPES, ("glmnet", "adelie", "skglm")),
    "grouped": (SHAPES, ("adelie",)),
    "sparse": (SHAPES, ("glmnet", "adelie", "skglm")),
    "few": (TALL_SHAPES, ("glmnet", "adelie", "sklearn")),
    "all": (TALL_SHAPES, ("glmnet", "adelie", "sklearn")),
    "correlated": (TALL_SHAPES, ("glmnet", "adelie", "sklearn")),
    "poisson": (FAMILY_SHAPES, ("glmnet", "adelie", "skglm")),
    "cox": (FAMILY_SHAPES, ("glmnet", "adelie", "skglm", "sksurv")),
    "multinomial": (FAMILY_SHAPES, ("glmnet", "adelie")),
}
N_CLASSES = 4

type Row = tuple[str, int, int, float, tuple[str, ...]]


def sparse_problem(n: int, p: int, density: float, seed: int = 0) -> tuple[Any, np.ndarray]:
    """Simulate uniform entries, with signals and noise on the scale of the dense problems."""
    rng, signals = np.random.default_rng(seed), 8
    X = sparse.random_array((n, p), density=density, format="csc", rng=rng)
    coef = np.zeros(p)
    coef[rng.choice(p, signals, replace=False)] = rng.uniform(0.5, 1.5, signals)
    return X, X @ (coef * rng.choice([-1, 1], p)) / np.sqrt(density / 3) + rng.standard_normal(n)


def draw_response(family: str, X: np.ndarray, coef: np.ndarray, seed: int) -> np.ndarray:
    """Simulate counts of mean 4 or so, four classes, or times of which a third are censored."""
    rng = np.random.default_rng([1, seed])
    if family == "poisson":
        return 1.0 * rng.poisson(np.exp(1 + 0.3 * X @ coef))
    if family == "multinomial":
        utilities = X @ (coef[:, None] * rng.standard_normal((len(coef), N_CLASSES)))
        return 1.0 * (utilities + rng.gumbel(size=utilities.shape)).argmax(axis=1)
    time, end = rng.exponential(np.exp(-0.5 * X @ coef)), rng.exponential(3, len(X))
    return np.column_stack([np.minimum(time, end), time < end])


def make(case: str, n: int, p: int, seed: int) -> tuple[Any, np.ndarray, str, int]:
    """Return standardised X, y, the family and the size of a group."""
    if case == "sparse":
        X, y = sparse_problem(n, p, density=0.05, seed=seed)
        deviations = np.sqrt((X * X).mean(axis=0) - X.mean(axis=0) ** 2)
        X.data /= np.repeat(deviations, np.diff(X.indptr))
        return X, y - y.mean(), "gaussian", 1
    family, size = "logistic" if case == "logistic" else "gaussian", 5 if case == "grouped" else 1
    options: dict[str, Any] = {"correlation": 0.9 if case == "correlated" else 0.5, "seed": seed}
    if case in ("all", "correlated"):
        options |= {"signals": p, "smallest": 0.0}
    data = simulate(n, p, family=family, group_size=size, **options)
    X = np.asfortranarray((data.X - data.X.mean(axis=0)) / data.X.std(axis=0))
    if case in ("poisson", "cox", "multinomial"):
        return X, draw_response(case, X, data.coef, seed), case, 1
    return X, data.y - (data.y.mean() if family == "gaussian" else 0.0), family, size


def row_losses(family: str, y: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """Return each row's loss under each fit. None is negative, so that ratios make sense."""
    if family == "logistic":
        return np.logaddexp(0, linear) - y * linear
    if family == "poisson":
        return np.exp(linear) - y * linear + gammaln(y + 1)
    if family == "multinomial":
        linear = linear.reshape(-1, N_CLASSES, len(y))
        return logsumexp(linear, axis=1) - linear[:, y.astype(int), np.arange(len(y))]
    if family == "cox":
        order = np.argsort(-y[:, 0])
        return y[order, 1] * (np.logaddexp.accumulate(linear[:, order], axis=1) - linear[:, order])
    return (y - linear) ** 2 / 2


def objective(data: tuple, strengths: np.ndarray, concavity: float, path: np.ndarray) -> np.ndarray:
    """Return the objective of each fit, given each class's intercept and coefficients in turn."""
    X, y, family, size = data
    rows = path.reshape(-1, X.shape[1] + 1)
    linear, classes = rows[:, :1] + rows[:, 1:] @ X.T, len(rows) // len(strengths)
    loss = row_losses(family, y, linear)
    squares = np.square(rows[:, 1:]).reshape(len(strengths), classes, -1, size)
    norms, height = np.sqrt(squares.sum(axis=(1, 3))), strengths[:, None] * np.sqrt(size * classes)
    if concavity:
        norms = height / concavity * np.log1p(concavity * norms / height)
    return loss.mean(axis=1) + (height * norms).sum(axis=1)


class Peers(ExitStack):
    """The peers' processes. Each starts once, and waits idle between its problems."""

    def __init__(self, programs: argparse.Namespace) -> None:
        super().__init__()
        self.programs, self.started = programs, {}

    def run(
        self, names: list[str], data: tuple, strengths: np.ndarray, concavity: float
    ) -> Iterator[tuple[float, np.ndarray]]:
        """Yield each peer's time and the objectives that it reached."""
        X, y, family, size = data
        arrays = {"X": X.T, "y": y.T, "strengths": strengths}
        if sparse.issparse(X):
            arrays |= {"X": X.data, "indices": np.int32(X.indices), "indptr": np.int32(X.indptr)}
        with TemporaryDirectory() as folder:
            for part, values in arrays.items():
                values.tofile(Path(folder, part))
            Path(folder, "settings").write_text(f"{family} {size} {concavity}\n")
            for name in names:
                process = self._process(name)
                print(folder, file=process.stdin, flush=True)
                if "done\n" not in process.stdout:
                    raise RuntimeError(f"{name} failed.")
                result = np.fromfile(Path(folder, "result"))
                yield result[0], objective(data, strengths, concavity, result[1:])

    def _process(self, name: str) -> subprocess.Popen:
        if name not in self.started:
            command = [
                getattr(self.programs, name, sys.executable),
                "-m",
                "benchmarks.em_peers",
                name,
            ]
            if name == "glmnet":
                command[1:] = [Path(__file__).with_name("em_glmnet.R")]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self.started[name] = self.enter_context(subprocess.Popen(command, **pipes))
        return self.started[name]


def run_ours(data: tuple, ratio: float, concavity: float) -> tuple[float, np.ndarray, np.ndarray]:
    """Return our time, the strengths and the objectives."""
    X, y, family, size = data
    groups = np.arange(X.shape[1]) // size if size > 1 else None
    options = {"concavity": concavity, "groups": groups, "family": family, "progressbar": False}
    seconds, path = timed(partial(em_path, X, y, min_ratio=ratio, **options), BUDGET)
    rows = np.concatenate([path.intercept[..., None], path.coef], axis=-1)
    return seconds, path.strengths, objective(data, path.strengths, concavity, rows)


def measure(row: Row, args: argparse.Namespace, peers: Peers) -> tuple:
    """Return a row of the table."""
    case, n, p, ratio, rivals = row
    concavity = 0.3 / 4 if case in ("logistic", "multinomial", "cox") else 0.3
    shared = concavity if case == "log-sum" else 0.0
    names = [name for name in rivals if shared or name not in args.without]
    times, excess = [], []
    for seed in args.seeds:
        data = make(case, n, p, seed)
        matched, strengths, reached = run_ours(data, ratio, shared)
        seconds = matched if shared else run_ours(data, ratio, concavity)[0]
        theirs, objectives = zip(*peers.run(names, data, strengths, shared), strict=True)
        times.append([seconds, matched, *theirs])
        excess.append(reached / objectives[np.argmin(theirs)] - 1)
    times = np.array(times)
    seconds, matched, *theirs = np.median(times, axis=0)
    gains = np.median(times[:, 2:].min(axis=1, keepdims=True) / times[:, :2], axis=0)
    return (
        case,
        f"{n:,} × {p:,}",
        seconds,
        "" if shared else matched,
        ", ".join(f"{name} {time:.3g}" for name, time in zip(names, theirs, strict=True)),
        f"{gains[0]:.1f}×",
        "" if shared else f"{gains[1]:.1f}×",
        f"{np.max(excess):.0e}, {np.mean(excess):.0e}",
    )


def compare(rows: Sequence[Row], args: argparse.Namespace) -> Iterator[tuple]:
    header = "case", "n × p", "ours, s", "ours at c = 0, s", "peers, s", "speed-up", "at c = 0"
    yield *header, "objective over the peer's: worst, mean"
    with Peers(args) as peers:
        for row in rows:
            yield measure(row, args, peers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratio", type=float, help="the last strength over the first")
    parser.add_argument("cases", nargs="+", choices=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--glmnet", default="Rscript", metavar="RSCRIPT")
    for name in ("skglm", "celer", "adelie", "sksurv"):
        parser.add_argument(f"--{name}", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--without", nargs="+", default=[], metavar="PEER")
    args = parser.parse_args()
    rows: list[Row] = []
    for case in args.cases:
        shapes, rivals = CASES[case]
        rows += [(case, n, p, args.ratio, rivals) for n, p in shapes]
    # Compilation is not timed: a call is repeated only if it was quick.
    for case, n, p, ratio, _ in rows:
        run_ours(make(case, n, p, 0), ratio, 0.3 / 4)
    print_table(compare(rows, args))


if __name__ == "__main__":
    main()
