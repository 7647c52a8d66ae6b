"""A divergence to second order in the predictor, and its Hessian in some columns' coefficients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

#: The most products of pairs of columns that are kept, which take 32 MB.
MOST_PAIRS = 2**22
#: A Hessian's diagonal grows by this share, lest huge counts round the ridge away.
_ROUNDING = 1e-13


class Expansion(NamedTuple):
    """Slopes and curvatures for several draws. A row has ``width`` predictors: 1, or contrasts.

    Attributes
    ----------
    slopes : ndarray of shape (draws, width, rows)
        Downhill.
    bends : ndarray of shape (width, width, draws, rows)
    absorbed : callable, optional
        Cutpoints or a baseline hazard follow the predictor, and so take up some of its curvature.
        This maps columns (k, rows) to a root of that part, shaped (draws, k, any).
    follow : callable, optional
        Maps a change of the predictor (draws, rows) to the Newton step of any cutpoints.
    """

    slopes: np.ndarray
    bends: np.ndarray
    absorbed: Callable[[np.ndarray], np.ndarray] | None = None
    follow: Callable[[np.ndarray], np.ndarray] | None = None

    def gradient(self, Z: np.ndarray) -> np.ndarray:
        """Return the slopes in the coefficients: each column's together, for each draw."""
        draws, width, n = self.slopes.shape
        return (self.slopes.reshape(-1, n) @ Z).reshape(draws, width, -1).mT.reshape(draws, -1)

    def hessian(self, Z: np.ndarray, pairs: np.ndarray | None = None) -> np.ndarray:
        """Return each draw's. ``pairs`` are the :func:`pair_products` of Z and any more columns."""
        if pairs is None:
            columns = Z.T
            return self.between(columns, columns)
        (width, _, draws, n), k = self.bends.shape, np.arange(Z.shape[1])
        # The row of ``pairs`` for columns i ≤ j is j (j + 1) / 2 + i.
        places = k.cumsum()[np.maximum.outer(k, k)] + np.minimum.outer(k, k)
        count, size = places.max() + 1, len(k) * width
        sums = np.moveaxis(self.bends, 2, 0).reshape(-1, n) @ pairs[:count].T
        # The sums run by (draw, class, class, pair), and the Hessian by (column, class) both ways.
        index = places[:, None, :, None] + count * np.arange(width**2).reshape(width, 1, width)
        hessian = sums.reshape(draws, -1).take(index.reshape(size, size), axis=-1)
        if self.absorbed:
            root = self.absorbed(Z.T)
            hessian -= root @ root.mT
        return hessian

    def between(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return the block of the Hessian for two sets of columns, each shaped (k, rows).

        With one draw, they may be stacks of such sets.
        """
        parts = [[(left * bend[:, None]) @ right.mT for bend in row] for row in self.bends]
        block = np.transpose(parts, (2, 3, 0, 4, 1))
        block = block.reshape(len(block), left.shape[-2] * len(parts), -1)
        if self.absorbed:
            first = self._root(left)
            block -= first @ (first if right is left else self._root(right)).mT
        return block

    def _root(self, columns: np.ndarray) -> np.ndarray:
        assert self.absorbed
        root = self.absorbed(columns.reshape(-1, columns.shape[-1]))
        return root.reshape(-1, columns.shape[-2], root.shape[-1])


def ridged(hessians: np.ndarray, ridge: float) -> np.ndarray:
    """Add to the diagonal of each matrix, in place."""
    k = np.arange(hessians.shape[-1])
    hessians[..., k, k] += ridge + _ROUNDING * np.abs(hessians[..., k, k])
    return hessians


def pair_products(Z: np.ndarray) -> np.ndarray | None:
    """Return a row with the product of each pair of columns, unless there are too many.

    They give the Hessians of many draws in one matrix product, which is several times as fast.
    """
    if Z.size * (Z.shape[1] + 1) > 2 * MOST_PAIRS:
        return None
    return np.concatenate([Z.T[: k + 1] * column for k, column in enumerate(Z.T)])
