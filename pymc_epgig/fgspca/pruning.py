"""Moves that let a few features replace many, which descent cannot make.

Beyond τ a loading costs the same at any size. So no gradient shows that part of a group of
correlated features could go to zero, if the rest grew to take its place.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pymc_epgig.fgspca.penalty import Penalty
from pymc_epgig.fgspca.solver import ROUGH, Solution, Solver

#: The share of H that a move must save. Rough descents differ by less without having moved.
_LEAST_GAIN = 1e-5
#: Each step adds one feature, and one more for every so many that are in. Wide data need few steps.
_BATCH = 8
#: The iterations in which a move must pay. Later ones mostly creep along correlated features.
_PROBE = 30
#: The most features in a component for which it matters which of several near-copies are in.
_MOST_SWAPS = 16


def prune(solver: Solver, penalty: Penalty, solution: Solution) -> Solution:
    """Rebuild one component after another from a subset of the features, while that lowers H."""
    best, n_components, k, failures = solution, len(solution.B), 0, 0
    probe = replace(solver, max_iter=min(solver.max_iter, _PROBE))
    while failures < n_components:
        failures += 1
        for start in _rebuilt(solver, penalty, best.B, k):
            moved = probe.descend(penalty, start, max(solver.tol, ROUGH))
            if moved.n_lost <= best.n_lost and moved.objective < (1 - _LEAST_GAIN) * best.objective:
                best, failures = replace(moved, trace=[*best.trace, moved.objective]), 0
        k = (k + 1) % n_components
    if best is solution:
        return solution
    # The features that are left vary far less than all of them, which allows longer steps.
    curvature = np.linalg.norm(solver.spectrum.factor[:, best.B.any(axis=0)], 2) ** 2
    return solver.polish(penalty, solver.polish(penalty, best, curvature))


def _rebuilt(solver: Solver, penalty: Penalty, B: np.ndarray, k: int) -> Iterator[np.ndarray]:
    """Yield B with row k on other features: a part of its loadings, or loadings of one size."""
    F = solver.spectrum.factor
    covariances = solver.directions(B)[k] @ F.T @ F
    own, signs = replace(penalty, lambda1=penalty.lambda1[[k]]), np.sign(covariances)
    # A non-negative component can follow either side of its direction.
    levels = (signs.clip(0), (-signs).clip(0)) if penalty.nonnegative else (signs,)

    def cost(b: np.ndarray) -> float:
        # With A held, but for a sign, this is all of H that depends on row k.
        return np.sum((F @ b) ** 2) / 2 - abs(covariances @ b) + own.linearize(b[None])[0]

    rows = [B[k]]
    # The last shape leaves out the present features, to reach sets that no single swap does.
    for shape in (B[k], *levels, levels[0] * (B[k] == 0)):
        target = covariances * np.sign(covariances @ shape)
        parts = _grow(F, target, own, shape, int(np.count_nonzero(B[k])) + 1)
        others = (b for b in parts if not np.array_equal(b != 0, B[k] != 0))
        if (b := min(others, key=cost, default=None)) is not None:
            rows.append(b)
    tried = {(B[k] != 0).tobytes()}
    for b in rows:
        # An early choice of forward selection may be a poor partner for the later ones.
        if np.count_nonzero(b) <= _MOST_SWAPS:
            for i in np.flatnonzero(b).tolist():
                b = min(b, _swap(F, covariances, b, i), key=cost)
        if (support := (b != 0).tobytes()) not in tried:
            tried.add(support)
            yield np.vstack([B[:k], b, B[k + 1 :]])


def _swap(F: np.ndarray, covariances: np.ndarray, b: np.ndarray, i: int) -> np.ndarray:
    """Hand loading i to the free feature that fits best with the others, and rescale them all."""
    new = b.copy()
    new[i] = 0.0
    score = F @ new
    slopes = abs(covariances @ new + b[i] * covariances)
    squares = score @ score + 2 * b[i] * (score @ F) + b[i] ** 2 * np.einsum("ij,ij->j", F, F)
    scales = np.divide(slopes, squares, out=np.zeros(len(b)), where=(b == 0) & (squares > 0))
    j = np.argmax(scales * slopes)
    new[j] = b[i]
    return new * scales[j] if scales[j] else b


def _grow(
    F: np.ndarray, covariances: np.ndarray, penalty: Penalty, shape: np.ndarray, most: int
) -> Iterator[np.ndarray]:
    """Yield ever larger parts of ``shape`` by forward selection, each at its best scale.

    ``covariances`` are those of the features with the score that the part should reproduce.
    """
    ridge = 0.0 if penalty.nonnegative else 2 * penalty.lambda3
    slopes = covariances * shape - (0.0 if penalty.truncated else penalty.lambda1 * abs(shape))
    squares = (np.einsum("ij,ij->j", F, F) + ridge) * shape**2
    part, left, size = np.zeros(len(shape)), np.flatnonzero((slopes > 0) & (squares > 0)), 0
    slope, square, overlaps = 0.0, 0.0, np.zeros(len(shape))
    while len(left) and size < most:
        curvatures = square + 2 * overlaps[left] + squares[left]
        gains = (slope + slopes[left]) ** 2 / (2 * curvatures)
        if (graph := penalty.graph) is not None:
            # Joining a neighbour mends an edge, and any other edge is cut.
            cuts = np.r_[0, np.cumsum(np.where(part[graph.head], -1, 1))]
            gains -= penalty.lambda2 * np.diff(cuts[graph.start])[left]
        added, left = np.split(left[np.argsort(-gains, kind="stable")], [1 + size // _BATCH])
        part[added], size = shape[added], size + len(added)
        score = F @ part
        slope, square = slope + slopes[added].sum(), score @ score + ridge * part @ part
        overlaps = score @ F * shape
        yield part * (slope / square)
