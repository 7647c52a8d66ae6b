"""Time ``em_path`` against glmnet, adelie, skglm, celer, scikit-learn and scikit-survival.

Paths have 50 strengths. Each peer runs in its own process, on data that is already standardised and
in its layout.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import gammaln, logsumexp

from benchmarks.em_peers import best_time
from benchmarks.simulations import simulate
from benchmarks.tables import print_table
from pymc_epgig import em_path

SHAPES = ((200, 5000), (1000, 20000), (20000, 500))
PEERS = {
    "gaussian": ("glmnet", "celer", "sklearn"),
    "logistic": ("glmnet", "adelie", "skglm"),
    "grouped": ("adelie", "skglm"),
    "sparse": ("glmnet", "adelie", "skglm"),
}
#: These families are run only on request, and on shapes at which the slowest peer takes seconds.
FAMILY_SHAPES = ((200, 5000), (500, 10000), (10000, 200))
FAMILY_PEERS = {
    "poisson": ("glmnet", "adelie", "skglm"),
    "cox": ("glmnet", "adelie", "skglm", "sksurv"),
    "multinomial": ("glmnet", "adelie"),
}
N_CLASSES = 4


def sparse_problem(n: int, p: int, density: float, signals: int = 8) -> tuple[Any, np.ndarray]:
    """Simulate uniform entries, with signals and noise on the scale of the dense problems."""
    rng = np.random.default_rng(0)
    X = sparse.random_array((n, p), density=density, format="csc", rng=rng)
    coef = np.zeros(p)
    coef[rng.choice(p, signals, replace=False)] = rng.uniform(0.5, 1.5, signals)
    return X, X @ (coef * rng.choice([-1, 1], p)) / np.sqrt(density / 3) + rng.standard_normal(n)


def draw_response(family: str, X: np.ndarray, coef: np.ndarray) -> np.ndarray:
    """Simulate counts of mean 4 or so, four classes, or times of which a third are censored."""
    rng = np.random.default_rng(1)
    if family == "poisson":
        return 1.0 * rng.poisson(np.exp(1 + 0.3 * X @ coef))
    if family == "multinomial":
        utilities = X @ (coef[:, None] * rng.standard_normal((len(coef), N_CLASSES)))
        return 1.0 * (utilities + rng.gumbel(size=utilities.shape)).argmax(axis=1)
    time, end = rng.exponential(np.exp(-0.5 * X @ coef)), rng.exponential(3, len(X))
    return np.column_stack([np.minimum(time, end), time < end])


def make(case: str, n: int, p: int) -> tuple[Any, np.ndarray, str, int]:
    """Return standardised X, y, the family and the size of a group."""
    if case == "sparse":
        X, y = sparse_problem(n, p, density=0.05)
        deviations = np.sqrt((X * X).mean(axis=0) - X.mean(axis=0) ** 2)
        X.data /= np.repeat(deviations, np.diff(X.indptr))
        return X, y - y.mean(), "gaussian", 1
    family, size = "logistic" if case == "logistic" else "gaussian", 5 if case == "grouped" else 1
    data = simulate(n, p, family=family, group_size=size)
    X = np.asfortranarray((data.X - data.X.mean(axis=0)) / data.X.std(axis=0))
    if case in FAMILY_PEERS:
        return X, draw_response(case, X, data.coef), case, 1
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


def run_peer(
    name: str, data: tuple, strengths: np.ndarray, concavity: float, programs: argparse.Namespace
) -> tuple[float, np.ndarray]:
    """Return a peer's time and the objectives that it reached."""
    X, y, family, size = data
    arrays = {"X": X.T, "y": y.T, "strengths": strengths}
    if sparse.issparse(X):
        arrays |= {"X": X.data, "indices": np.int32(X.indices), "indptr": np.int32(X.indptr)}
    here = Path(__file__).parent
    command = [getattr(programs, name, sys.executable), here / "em_peers.py"]
    if name == "glmnet":
        command[1] = here / "em_glmnet.R"
    with TemporaryDirectory() as folder:
        for part, values in arrays.items():
            values.tofile(Path(folder, part))
        subprocess.run([*command, folder, family, name, str(size), str(concavity)], check=True)
        result = np.fromfile(Path(folder, "result"))
    return result[0], objective(data, strengths, concavity, result[1:])


def run_ours(data: tuple, ratio: float, concavity: float) -> tuple[float, np.ndarray, np.ndarray]:
    """Return our time, the strengths and the objectives."""
    X, y, family, size = data
    groups = np.arange(X.shape[1]) // size if size > 1 else None
    options = {"concavity": concavity, "groups": groups, "family": family, "progressbar": False}
    seconds, path = best_time(partial(em_path, X, y, min_ratio=ratio, **options))
    rows = np.concatenate([path.intercept[..., None], path.coef], axis=-1)
    return seconds, path.strengths, objective(data, path.strengths, concavity, rows)


def compare(ratio: float, args: argparse.Namespace) -> Iterator[tuple]:
    header = "case", "n × p", "ours, s", "ours at c = 0, s", "peers, s", "speed-up", "at c = 0"
    yield *header, "objective over the peer's: worst, mean"
    for case in args.cases or ["log-sum", *PEERS]:
        for n, p in FAMILY_SHAPES if case in FAMILY_PEERS else SHAPES:
            data = make(case, n, p)
            concavity = 0.3 / 4 if case in ("logistic", "multinomial", "cox") else 0.3
            shared = concavity if case == "log-sum" else 0.0
            seconds, strengths, _ = run_ours(data, ratio, concavity)
            matched, _, reached = run_ours(data, ratio, shared)
            peers = {
                name: run_peer(name, data, strengths, shared, args)
                for name in (PEERS | FAMILY_PEERS).get(case, ["skglm"])
                if case == "log-sum" or name not in args.without
            }
            fastest, theirs = min(peers.values(), key=lambda peer: peer[0])
            excess = reached / theirs - 1
            yield (
                case,
                f"{n:,} × {p:,}",
                seconds,
                "" if shared else matched,
                ", ".join(f"{name} {peer[0]:.3g}" for name, peer in peers.items()),
                f"{fastest / seconds:.1f}×",
                "" if shared else f"{fastest / matched:.1f}×",
                f"{excess.max():.0e}, {excess.mean():.0e}",
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratio", type=float, help="the last strength over the first")
    parser.add_argument(
        "--cases",
        nargs="+",
        choices=["log-sum", *PEERS, *FAMILY_PEERS],
        help="default: the first five",
    )
    parser.add_argument("--glmnet", default="Rscript", metavar="RSCRIPT")
    for name in ("skglm", "celer", "adelie", "sksurv"):
        parser.add_argument(f"--{name}", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--without", nargs="+", default=[], metavar="PEER")
    args = parser.parse_args()
    # Compilation is not timed.
    for case in ("gaussian", "sparse", *FAMILY_PEERS.keys() & set(args.cases or ())):
        run_ours(make(case, 200, 2000), 0.5, 0.3)
    print_table(compare(args.ratio, args))


if __name__ == "__main__":
    main()
