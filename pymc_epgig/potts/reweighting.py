"""EM for a Potts model under a prior on its blocks, along a path of strengths."""

import numpy as np

from pymc_epgig.em.penalty.base import Penalty
from pymc_epgig.potts.likelihood import Likelihood
from pymc_epgig.potts.proximal import Weights, descend, null_point, violation

#: The most gradients in one M-step. Fresh weights are cheap, and let Ctrl-C through.
_BATCH = 30
#: An M-step ends at this share of its first violation. Solving for stale weights is wasted work.
_SHARE = 0.8


class Reweighting:
    """A fit that moves from one strength to the next, starting from the empty graph.

    The penalty sees a block's Frobenius norm times its ``units``, √(2 v_i v_j), where
    v = Σ f(1 - f) / (q - 1) over a variable's q frequencies. The loss then curves by about 1.
    """

    def __init__(self, data: Likelihood) -> None:
        offsets, pairs = data.layout.offsets, data.layout.pairs
        spread = np.add.reduceat(data.single * (1 - data.single), offsets[:-1])
        spread /= np.maximum(np.diff(offsets) - 1, 1)
        self.data, self.units = data, np.sqrt(2 * spread.clip(1e-12)[pairs].prod(axis=1))
        self.point, self._trial, self._step = null_point(data), null_point(data), 1.0
        self._null_gradients = self.point.gradient_norms / self.units

    def strengths(self, penalty: Penalty) -> np.ndarray:
        """Return a falling grid, from the strength that leaves the graph (nearly) empty."""
        gradients, selected = self._null_gradients.clip(1e-12), penalty.thresholds > 0
        if penalty.selects:
            return (gradients[selected] / penalty.thresholds[selected]).max() * 0.85 ** np.arange(
                50
            )
        return (gradients / penalty.slope(gradients / 8, 1.0)).max() * 0.7 ** np.arange(50)

    def objective(self, penalty: Penalty, strength: float) -> float:
        """Return the loss plus the penalty."""
        return self.point.loss[0] + penalty.value(self.point.norms * self.units, strength).sum()

    def solve(
        self, penalty: Penalty, strength: float, tol: float, max_iter: int, rough: bool = False
    ) -> tuple[list[float], bool]:
        """Iterate EM; return the objective after each M-step, and whether it converged.

        A ``rough`` fit is only scored, or leads to another. At the default ``tol`` it is held to a
        tenth of the strength, within bounds.
        """
        top = max(self._null_gradients.max(), 1e-6)
        tol *= min(max(1000 * strength, 10 * top), 40 * top) if rough else top
        sizes, gradients = self.point.norms * self.units, self.point.gradient_norms / self.units
        # EM never leaves a cusp or a pole. A block past its threshold is first weighted as if
        # it stood at its unpenalised size.
        jumps = (sizes == 0) & (penalty.powers < 1) & (gradients > strength * penalty.thresholds)
        weights = self._weights(penalty, strength, np.where(jumps, gradients, sizes))
        history, share = [], 0.01 if jumps.any() else _SHARE
        while (gap := violation(self.data, self.point, weights)) > tol and max_iter > 0:
            target, limit = max(share * gap, tol / 2), min(max_iter, _BATCH)
            swapped, self._step, used = descend(
                self.data, self.point, self._trial, weights, self._step, target, limit
            )
            if swapped:
                self.point, self._trial = self._trial, self.point
            max_iter, share = max_iter - used, _SHARE
            history.append(self.objective(penalty, strength))
            weights = self._weights(penalty, strength, self.point.norms * self.units)
        return history or [self.objective(penalty, strength)], gap <= tol

    def _weights(self, penalty: Penalty, strength: float, sizes: np.ndarray) -> Weights:
        """Majorise each block's penalty: by a norm if it has a kink, and else by a square."""
        smooth = penalty.powers > 1
        sizes = np.where(smooth, sizes.clip(1e-8), sizes)
        slopes = penalty.slope(sizes, strength) * self.units
        ridge = np.divide(slopes * self.units, sizes, out=np.zeros(len(sizes)), where=smooth)
        return Weights(np.where(smooth, 0.0, slopes), ridge, self.units)
