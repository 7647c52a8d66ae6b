"""Monotone descent on H, and the starts from which it is run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from scipy.linalg import polar
from scipy.linalg.lapack import dgesdd

from pymc_epgig.fgspca.penalty import Penalty
from pymc_epgig.fgspca.spectrum import Spectrum, orient, unit_rows

#: Ways to approach the penalty: each stage multiplies τ, and λ₁ and λ₂, by these two factors.
_APPROACHES = (
    (),
    ((2.0, 1.0),),
    ((0.5, 0.5),),
    ((1.0, 0.1), (1.0, 0.3)),
    ((4.0, 1.0), (2.0, 1.0)),
)
#: The tolerance of fits that only lead to others.
ROUGH = 1e-4


@dataclass(frozen=True, eq=False)
class Solution:
    """Unscaled loadings, one row for each component, and H after each iteration."""

    B: np.ndarray
    trace: list[float]
    converged: bool

    @property
    def objective(self) -> float:
        """The final H."""
        return self.trace[-1]

    @property
    def n_lost(self) -> int:
        """The number of components that are all zero. Fits that lose fewer are preferred."""
        return int(np.sum(~self.B.any(axis=1)))


def _by_objective(solution: Solution) -> tuple[int, float]:
    # Rounding must not decide between runs that reach the same minimum.
    return solution.n_lost, float(f"{solution.objective:.8e}")


@dataclass(frozen=True, eq=False)
class Solver:
    """The data and the limits that all fits of one estimator share."""

    spectrum: Spectrum
    max_iter: int
    tol: float

    def descend(
        self, penalty: Penalty, B: np.ndarray, tol: float, curvature: float | None = None
    ) -> Solution:
        """Lower H from B by accelerated proximal gradient steps on its convex majoriser.

        A is always the best for the B at hand, so the signs of B do not matter. A step that would
        raise H is refused and the momentum dropped; a step without momentum cannot raise it.
        A ``curvature`` below the largest variance gives longer steps, which may end the run early.
        """
        F, variances = self.spectrum.factor, self.spectrum.variances
        roots, step, total = np.sqrt(variances), 1 / (curvature or variances[0]), variances.sum()
        # Any direction suits a zero component. This nudge picks a leading one, so it can return.
        nudge = 1e-13 * variances[0] * np.eye(len(B), len(F))
        flows = np.zeros((len(B), 0 if penalty.graph is None else len(penalty.graph.head)))

        def loss(scores: np.ndarray) -> float:
            singular = dgesdd((scores * roots).T, compute_uv=0)[1]
            return (total + np.vdot(scores, scores)) / 2 - singular.sum()

        scores = B @ F.T
        value, slope = penalty.linearize(B)
        trace, ahead, scores_ahead, run = [value + loss(scores)], B, scores, 0
        for _ in range(self.max_iter):
            left, _, right, _ = dgesdd((scores_ahead * roots + nudge).T, full_matrices=0)
            new = ahead + step * (((left @ right).T * roots - scores_ahead) @ F + slope)
            value, new_slope = penalty.linearize(new, penalty.prox(new, step, flows))
            new_scores = new @ F.T
            value += loss(new_scores)
            if value > trace[-1]:
                if run <= 1:
                    # Only rounding is left.
                    return Solution(B, trace, True)
                ahead, scores_ahead, run = B, scores, 0
                continue
            trace.append(value)
            move = new - B
            if np.vdot(move, move) <= tol**2 * np.vdot(new, new):
                return Solution(new, trace, True)
            momentum, run = run / (run + 3), run + 1
            ahead = new + momentum * move
            scores_ahead = new_scores + momentum * (new_scores - scores)
            B, scores, slope = new, new_scores, new_slope
        return Solution(B, trace, False)

    def starts(self, penalty: Penalty, n_components: int) -> Iterator[np.ndarray]:
        """Yield the minimisers of H without λ₁ and λ₂: varimax, PCA, then other rotations."""
        variances = self.spectrum.variances[:n_components, None]
        vectors = unit_rows(self.spectrum.factor[:n_components])
        ridge = 1e-12 * variances[0] + (0.0 if penalty.nonnegative else 2 * penalty.lambda3)
        shrunk = vectors * variances / (variances + ridge)
        if n_components > 1:
            rotation = _varimax(vectors)
            yield orient(rotation[np.argsort(-(rotation**2 @ variances[:, 0]))] @ shrunk)
        yield shrunk
        rng = np.random.default_rng(0)
        while n_components > 1:
            yield orient(polar(rng.standard_normal((n_components, n_components)))[0] @ shrunk)

    def best_of(
        self,
        penalty: Penalty,
        starts: Iterator[np.ndarray],
        n_starts: int,
        rank: Callable[[Solution], tuple[int, float]] = _by_objective,
    ) -> Solution:
        """Return the best of ``n_starts`` runs; each start is approached in several ways."""
        plans = islice(((B, stages) for B in starts for stages in _APPROACHES), n_starts)
        best = min((self._approach(penalty, *plan) for plan in plans), key=rank)
        if penalty.nonnegative:
            # The part of a component that is kept depends on its sign.
            for k in range(len(best.B)):
                flipped = self.directions(best.B)
                flipped[k] *= -1
                best = min(best, self._approach(penalty, flipped, ()), key=rank)
        return self.polish(penalty, best)

    def polish(self, penalty: Penalty, rough: Solution, curvature: float | None = None) -> Solution:
        """Carry a rough descent on to the full tolerance."""
        final = self.descend(penalty, rough.B, self.tol, curvature)
        return replace(final, trace=rough.trace + final.trace[1:])

    def directions(self, B: np.ndarray) -> np.ndarray:
        """Return the orthonormal A that goes with B, which has entries of both signs."""
        F = self.spectrum.factor
        return polar(B @ F.T @ F)[0]

    def _approach(
        self, penalty: Penalty, B: np.ndarray, stages: tuple[tuple[float, float], ...]
    ) -> Solution:
        for width, weight in stages:
            eased = replace(
                penalty,
                tau=width * penalty.tau,
                lambda1=weight * penalty.lambda1,
                lambda2=weight * penalty.lambda2,
            )
            B = self.descend(eased, B, ROUGH).B
        return self.descend(penalty, B, max(self.tol, ROUGH))


def _varimax(vectors: np.ndarray) -> np.ndarray:
    """Return the rotation of orthonormal rows that maximises the sum of their fourth powers."""
    rotation = np.eye(len(vectors))
    for _ in range(200):
        rotated = rotation @ vectors
        last, rotation = rotation, polar((rotated * rotated * rotated) @ vectors.T)[0]
        if abs(rotation - last).max() < 1e-6:
            break
    return rotation
