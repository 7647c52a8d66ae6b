"""Speed, memory and edge recovery of the Potts path and of PottsGraph."""

import argparse
import resource
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd

import pymc_epgig as eg
from pymc_epgig.potts import PottsModel
from pymc_epgig.potts.variables import Variables


def uniform(n: int, p: int, q: int) -> np.ndarray:
    """Draw independent columns."""
    return np.random.default_rng(0).integers(0, q, (n, p))


def chain(n: int, p: int, q: int) -> np.ndarray:
    """Draw columns that copy their left neighbour with probability 0.3."""
    rng = np.random.default_rng(1)
    X, copies = rng.integers(0, q, (n, p)), rng.random((n, p)) < 0.3
    for j in range(1, p):
        X[:, j] = np.where(copies[:, j], X[:, j - 1], X[:, j])
    return X


def alignment(folder: Path) -> np.ndarray:
    lines = (folder / "RF00167.fasta").read_text().splitlines()
    return np.array([list(line) for line in lines if not line.startswith(">")])


def seconds(job: Callable, repeats: int) -> float:
    """Return the least time of several runs."""
    times = []
    for _ in range(repeats):
        start = perf_counter()
        job()
        times.append(perf_counter() - start)
    return min(times)


def dense_step(X: np.ndarray, repeats: int) -> tuple[float, float]:
    """Time NumPy's two n × d × d products of one step, and its whole gradient."""
    blocks = [column[:, None] == np.unique(column) for column in X.T]
    D, sizes = np.hstack(blocks).astype(float), [block.shape[1] for block in blocks]
    theta, starts = np.full((D.shape[1],) * 2, 0.01), np.cumsum([0, *sizes[:-1]])
    residual = D - 0.5

    def gradient() -> np.ndarray:
        odds = np.exp(D @ theta)
        return (odds / np.add.reduceat(odds, starts, axis=1).repeat(sizes, axis=1) - D).T @ D

    return seconds(lambda: (D @ theta, residual.T @ D), repeats), seconds(gradient, repeats)


def speed(folder: Path) -> None:
    letters = alignment(folder)
    cases = [
        ("U(200, 10, 3)", uniform(200, 10, 3), 10, 100),
        ("U(1000, 30, 4)", uniform(1000, 30, 4), 10, 100),
        ("U(2000, 50, 5)", uniform(2000, 50, 5), 10, 100),
        ("C(1000, 30, 4)", chain(1000, 30, 4), 10, 100),
        ("C(2000, 50, 5)", chain(2000, 50, 5), 10, 100),
        ("C(2000, 50, 5)", chain(2000, 50, 5), 4, 2),
        ("RF00167, letters", letters, 3, 2),
        ("RF00167, integers", letters.view(np.uint32), 3, 2),
        ("C(20000, 50, 5)", chain(20000, 50, 5), 4, 2),
        ("C(500, 300, 2)", chain(500, 300, 2), 2, 100),
    ]
    print("| data | time ratio | steps | edges | seconds | vs two products | vs NumPy gradient |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, X, ratio, n_times in cases:
        job = partial(eg.potts_path, X, time_ratio=ratio, n_times=n_times)
        path, small = job(), X.size < 10**4
        ours = seconds(job, 30 if small else 2)
        products, gradient = path.n_steps * np.array(dense_step(X, 300 if small else 4)) / ours
        row = f"{path.n_steps} | {len(path[-1].pairs)} | {ours:.3g} | {products:.1f}×"
        print(f"| {name} | {ratio} | {row} | {gradient:.1f}× |")


def memory(folder: Path) -> None:
    X, start = chain(5000, 150, 21), perf_counter()
    path = eg.potts_path(X, max_edges=150)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print("| steps | edges | seconds | peak GB |\n|--:|--:|--:|--:|")
    print(f"| {path.n_steps} | {len(path[-1].pairs)} | {perf_counter() - start:.1f} | {peak:.2f} |")


def contacts(folder: Path) -> None:
    table = pd.read_csv(folder / "RF00167_contacts.csv", index_col=["i", "j"])
    X = alignment(folder)
    fits = {f"path at {r} t₀": partial(eg.potts_path, time_ratio=r, n_times=1) for r in (5, 10)}
    fits["PottsGraph, strength 0.1, concavity 0"] = lambda X: [
        eg.PottsGraph(strength=0.1, concavity=0).fit(X).model_
    ]
    print("| model | edges | stem pairs in the top 21 | under 4 Å |\n|---|--:|--:|--:|")
    for name, fit in fits.items():
        edges = fit(X)[-1].edges()
        top = table.loc[[(i, j) for i, j, _ in edges if j - i > 4][:21]]
        print(f"| {name} | {len(edges)} | {top.stem_pair.sum()} | {sum(top.min_distance < 4)} |")


def random_model(sizes: np.ndarray, n_edges: int, skew: float, seed: int) -> PottsModel:
    """Draw a graph with normal fields and blocks whose root mean square is from 0.2 to 0.5."""
    rng = np.random.default_rng(seed)
    pairs = np.transpose(np.triu_indices(len(sizes), 1))
    pairs, blocks = pairs[np.sort(rng.choice(len(pairs), n_edges, replace=False))], []
    for shape in sizes[pairs]:
        block = rng.standard_normal(shape)
        block -= block.mean(axis=0)
        block -= block.mean(axis=1, keepdims=True)
        blocks.append(block.ravel() * rng.uniform(0.2, 0.5) / block.std())
    variables = Variables(None, [list(range(size)) for size in sizes])
    return PottsModel(variables, rng.normal(0, skew, sizes.sum()), pairs, np.concatenate(blocks))


def recovery(folder: Path) -> None:
    cases = {
        "n 200, p 15, 3 levels, 15 edges": (200, np.full(15, 3), 15, 0.3),
        "n 1000, p 20, 4 levels, 30 edges": (1000, np.full(20, 4), 30, 0.3),
        "n 500, p 20, 2 to 5 skewed levels, 20 edges": (500, 2 + np.arange(20) % 4, 20, 1.0),
        "n 300, p 40, 2 levels, 40 edges": (300, np.full(40, 2), 40, 0.3),
    }
    methods = {
        "path": lambda X: eg.potts_path(X, cv=5, time_ratio=20, n_times=40).best,
        "PottsGraph": lambda X: eg.PottsGraph().fit(X).model_,
    }
    print("| graph | method | F1 | recall | precision | top-k hits | excess loss |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name, (n, sizes, k, skew) in cases.items():
        rows = {method: [] for method in methods}
        for seed in range(8):
            truth = random_model(sizes, k, skew, seed)
            X, new = np.split(truth.sample(n + 1000, sweeps=50, random_state=seed), [n])
            new = new[np.all([np.isin(a, b) for a, b in zip(new.T, X.T, strict=True)], axis=0)]
            true = {edge[:2] for edge in truth.edges()}
            for method, fit in methods.items():
                model = fit(X)
                hits = [edge[:2] in true for edge in model.edges()]
                shares = sum(hits) / np.array([(k + len(hits)) / 2, k, max(len(hits), 1)])
                rows[method].append(
                    [*shares, sum(hits[:k]) / k, truth.score(new) - model.score(new)]
                )
        for method, values in rows.items():
            print(f"| {name} | {method} |", *(f"{v:.2f} |" for v in np.mean(values, axis=0)))


def tuning(folder: Path) -> None:
    eg.PottsGraph().fit(chain(50, 3, 2))
    print("| data | `potts_path(X, cv=5)` | `PottsGraph().fit(X)` |\n|---|--:|--:|")
    for shape in (200, 10, 3), (1000, 30, 4):
        jobs = (
            partial(eg.potts_path, chain(*shape), cv=5),
            partial(eg.PottsGraph().fit, chain(*shape)),
        )
        print(f"| C{shape} |", *(f"{seconds(job, 1):.2f} s |" for job in jobs))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, memory, contacts, recovery, tuning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path, nargs="?", help="holds the RF00167 files")
    arguments = parser.parse_args()
    parts[arguments.part](arguments.folder)
