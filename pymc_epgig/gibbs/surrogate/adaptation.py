"""What warm-up learns about a likelihood's curvature, and the surrogate that it makes of that.

A row's weight is its mean curvature, plus damping in proportion to the curvature's spread.
"""

import math

import numpy as np
from scipy import linalg, sparse

from pymc_epgig.families import Family, Response
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.schedule import DAMPED
from pymc_epgig.gibbs.state import State
from pymc_epgig.gibbs.surrogate.metropolis import Memory, Surrogate
from pymc_epgig.gibbs.workspace import Workspace
from pymc_epgig.linalg.columns import pack
from pymc_epgig.linalg.compression import compress
from pymc_epgig.linalg.matrices import dense

#: The least spread as a share of the mean, and that if the curvature between rows is left out.
LEAST_SPREAD, UNCOUPLED_SPREAD = 0.02, 0.3
#: The least spread of a row as a share of the rows' mean. Warm-up may have missed its worst.
#: Compressed rows cover for each other, and a floor would let far rows that say nothing hold them.
FLOOR, COMPRESSED_FLOOR = 0.003, 1e-9
#: The share of proposals to refuse, if the damping is all of the weight. A slack one can do better.
REFUSALS = 0.75
#: The range of the damping, in spreads.
SLACKEST, TIGHTEST = 0.03, 1e3
#: More columns are not compressed, since that costs the cube of their number.
MOST_COMPRESSED = 2000
#: Rows are compressed anew once the revisions have grown by this factor.
GROWTH = 1.5
#: After so many revisions the mean fit is known well enough to centre a Gaussian on it.
CENTRING_REVISION = 14
#: The revision at which the moments start again.
FORGET = 8


class Approximation:
    """Running moments of the rows' curvature in one chain, and the surrogate's weights."""

    def __init__(self, design: Design, family: Family, state: State) -> None:
        self.family, self.tightness, self._count, self._due = family, 1.0, 0, 0.0
        self._cutpoints = family.start() if family.ordered else np.empty(0)
        self.memory = Memory(
            carried=np.empty((2, 0)),
            saved=np.zeros(3 * len(state.coef) + 3 + design.n_rows),
            log_likelihood=np.zeros(1),
            excess=np.zeros(1),
            gain=np.ones(1),
            sums=np.zeros((4, design.n_rows)),
            cutpoints=np.zeros(len(self._cutpoints)),
            visits=np.zeros(1),
            proposals=np.zeros(1),
            acceptances=np.zeros(1),
        )
        self.compressed: Design | None = None
        self.lift = self.profile = self.cutpoint_pulls = np.empty((0, 0))
        self.damping_fraction = self.follow = 1.0
        self.permit(design, greedy=False)
        # A row that the intercept fits badly may come to have as much curvature as it has slope.
        response, parameters, width = design.response, family.start(), design.X.copies
        level = np.add.outer(family.fit_intercept(response, parameters), np.zeros(len(response.y)))
        slopes, curvatures = family.derivatives(response, parameters, level)
        usual = (curvatures + abs(slopes)).reshape(-1, len(response.y)).sum(axis=0) / width
        fit = design.basis.T @ level.reshape(len(design.basis), -1)
        self._moments = np.zeros((4, width, design.X.height))
        self._moments[:3, :, : len(usual)] = np.broadcast_arrays(usual, 2 * usual**2, fit)
        size, entries = len(state.coef), width * len(design.X.values)
        small = size <= MOST_COMPRESSED and size**2 <= 4 * entries + 2**14
        self._axes = (
            _whiten(design) if small and 2 * size <= design.n_rows and not design.loose else None
        )
        # With few rows a dispersion is uncertain, and the curvature varies with it many times over.
        self._follows = self._axes is None and bool(family.parameters) and not family.ordered
        if self._follows:
            self.memory.gain[0] = gain = usual.sum()
            self._moments[0] /= gain
            self._moments[1] /= gain**2

    def surrogate(self, design: Design, work: Workspace) -> Surrogate:
        """Return the surrogate for the kernels, given the design and the workspace of its rows."""
        rows = self.lift, self.damping, self.pulls, self.cutpoint_pulls, self.profile
        return Surrogate(design, work, *rows, self.follow, self._decisive, self.memory)

    def permit(self, design: Design, *, greedy: bool) -> None:
        """Say whether warm-up is on, in which a proposal of a decisive gain is taken unseen."""
        freedom = min(design.n_rows, design.n_columns)
        self._decisive = 5 + 3 * math.sqrt(freedom) if greedy else math.inf

    def revise(self, design: Design, state: State, alone: bool) -> np.ndarray:
        """Take in the proposals since the last revision. Return the weights, and set the rest.

        Unless the term is ``alone`` in its model, the likelihood of its fit keeps shifting.
        """
        if self.memory.visits[0]:
            self._learn(self.memory)
        if self._axes is None:
            least = UNCOUPLED_SPREAD if self.family.coupled else LEAST_SPREAD
            mean, spread = (part.ravel() for part in self._rows(design, least, FLOOR))
        else:
            if self._count >= self._due:
                self._compress(design, state, *self._axes)
                self._due = GROWTH * self._count
            mean, spread = 1 - self._shares, self._shares
        self.damping, weights = self.tightness * spread, mean + self.tightness * spread
        self.damping_fraction, self.follow = self.damping.sum() / weights.sum(), 1.0
        self.pulls = np.zeros(len(weights))
        if self._follows:
            units = np.array([weights, self.damping]) / self.memory.gain[0]
            self.profile = np.vstack([self._moments[2], units])
        if self._axes is not None:
            weights = self._absorb(design, weights, self._axes[1], alone)
        if self.memory.carried.shape[1] != len(weights):
            self.memory = self.memory._replace(carried=np.zeros((2, len(weights))))
        return weights

    def _learn(self, memory: Memory) -> None:
        """Move the moments and the damping towards what the kernels saw, and clear their sums."""
        self._count += 1
        seen = memory.sums.reshape(self._moments.shape) / memory.visits[0]
        # The start is forgotten whole, since a far row's curvature there may dwarf its usual.
        age = self._count if self._count < FORGET else self._count - FORGET
        weight = 4 / (age + 4)
        self._moments += weight * (seen - self._moments)
        self._cutpoints = (1 - weight) * self._cutpoints + weight * (
            memory.cutpoints / memory.visits[0]
        )
        refused = 1 - memory.acceptances[0] / memory.proposals[0]
        excess = refused - REFUSALS * self.damping_fraction
        change = 4 * math.sqrt(4 / (self._count + 4)) * excess
        self.tightness = min(max(self.tightness * math.exp(change), SLACKEST), TIGHTEST)
        memory.sums[:] = memory.cutpoints[:] = 0.0
        memory.visits[0] = memory.proposals[0] = memory.acceptances[0] = 0.0

    def _absorb(
        self, design: Design, weights: np.ndarray, axes: np.ndarray, alone: bool
    ) -> np.ndarray:
        """Take the weights into the compressed rows, so that the moves can use a Gram matrix."""
        roots, padding = np.sqrt(weights)[:, None], ((0, design.n_columns - len(weights)), (0, 0))
        rows = np.pad(self._root * roots, padding)
        self.lift = np.ascontiguousarray(np.pad(self._lift / roots, padding))
        self.damping, gram = np.pad(self.damping / weights, padding[0]), rows.T @ rows
        fit, slopes = (self._moments[2:] * _counted(design)).reshape(2, -1)
        centre = axes @ (axes.T @ design.scores(fit).reshape(len(axes), -1))
        self.pulls = self.lift @ design.scores(slopes) + (1 - self.damping) * (
            rows @ centre.ravel()
        )
        if len(self._cutpoints):
            self.cutpoint_pulls = self._cutpoint_scores(design) @ self.lift.T
            self.pulls -= self._cutpoints @ self.cutpoint_pulls
        # The true slope brings noise even in the directions where the prior holds the fit still.
        # Without any of it, a proposal also reads the data once and not twice.
        if self._count >= CENTRING_REVISION and alone:
            self.follow = self.damping_fraction**2 if self.damping_fraction > DAMPED else 0.0
        self.compressed = design._replace(
            X=pack(rows),
            gram=gram,
            response=Response.of(np.zeros(len(rows))),
            basis=np.ones((1, 1)),
            n_observations=float(np.median(gram.diagonal())),
            quadratic=True,
            pseudo_precision=0.0,
        )
        return np.ones(len(rows))

    def _cutpoint_scores(self, design: Design) -> np.ndarray:
        """Return how each cutpoint changes the slope in each coefficient, at the mean fit."""
        response, usual = design.response, self._cutpoints
        n, step = len(response.y), 0.25 * np.diff(usual).min(initial=0.01)
        fit, changes = self._moments[2, 0, :n], np.zeros(design.n_rows)
        slopes, scores = self.family.derivatives(response, usual, fit)[0], []
        for moved in usual + step * np.eye(len(usual)):
            changes[:n] = (self.family.derivatives(response, moved, fit)[0] - slopes) / step
            scores.append(design.scores(changes))
        return np.array(scores)

    def _rows(self, design: Design, least: float, floor: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean curvature and its spread, with a row for each contrast of classes."""
        gain, counts = self.memory.gain[0], design.response.counts
        mean, squares = gain * self._moments[0], gain**2 * self._moments[1]
        spread = np.sqrt(np.maximum(squares - mean**2, 0.0))
        spread += mean * least
        n = len(counts)
        spread[:, :n] += floor * counts * min(mean[0, :n].sum() / counts.sum(), 1.0)
        mean[:, n:], spread[:, n:] = design.pseudo_precision, 0.0
        return mean, spread

    def _compress(self, design: Design, state: State, root: np.ndarray, axes: np.ndarray) -> None:
        """Find rows, one for each column, in which the curvature and its spread are diagonal."""
        X, basis = design.block, design.basis
        mean, spread = self._rows(design, LEAST_SPREAD, COMPRESSED_FLOOR)
        n, width = len(design.response.y), basis.shape[1]
        rank, response, family = len(root), design.response, self.family
        bent, varied = np.zeros((2, rank, width, rank, width))
        fit = (basis @ self._moments[2, :, :n]).reshape(*family.axes, n)
        if family.coupled:
            # The whole curvature is known at the mean fit. Each row adds what it lacks of its mean.
            there = family.derivatives(response, state.parameters, fit)[1].reshape(-1, n)
            mean[:, :n] = np.maximum(mean[:, :n] - there.sum(axis=0) / width, 0.0)
        for band in np.array_split(np.arange(rank), 1 + rank * design.n_rows // 2**21):
            columns = (X @ axes[:, band]).T
            for out, weights in (bent, mean[0]), (varied, spread[0]):
                out[band] = np.einsum("ij,cd->icjd", (columns * weights) @ X @ axes, np.eye(width))
            if not family.coupled:
                continue
            for c in range(width):
                moves = (basis[:, c, None] * columns[:, None, :n]).reshape(-1, *fit.shape)
                pulls = family.bend(response, state.parameters, fit, moves)
                pulls = (basis.T @ pulls.reshape(len(band), -1, n)).reshape(-1, n) @ X[:n] @ axes
                bent[band, c] += pulls.reshape(len(band), width, rank).mT
        bent, varied = (part.reshape(rank * width, -1) for part in (bent, varied))
        total = (bent + bent.T) / 2 + varied
        total += 1e-12 * total.diagonal().max() * np.eye(len(total))
        shares, vectors = linalg.eigh(varied, total)
        self._shares = shares.clip(1e-3 * LEAST_SPREAD, 1.0)
        self._root = vectors.T @ total @ np.kron(root, np.eye(width))
        self._lift = vectors.T @ np.kron(axes.T, np.eye(width))


def _counted(design: Design) -> np.ndarray:
    """Return 1 for each row that is data or a pseudo-observation, and 0 for one of no weight."""
    counted = np.sign(design.response.counts)
    return np.append(counted, 1.0) if design.pseudo_precision else counted


def _whiten(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """Return a root of the columns' inner products, and the mixtures of them that are orthonormal.

    In those the curvature keeps its digits, however collinear the columns are.
    """
    X, counted = design.block, _counted(design)
    X = X if counted.all() else X * counted[:, None]
    X = X.tocsr() if sparse.issparse(X) else X
    last = dense(X[:, [-1]])
    _, sizes, axes = np.linalg.svd(compress(X[:, :-1], np.zeros(X.shape[1] - 1), last))
    kept = sizes > 1e-11 * sizes[0]
    return sizes[kept, None] * axes[kept], axes[kept].T / sizes[kept]
