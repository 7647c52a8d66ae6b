"""The columns that a solver has taken from its design, in the form that the kernels take."""

import numpy as np

from pymc_epgig.em.solver.design import Columns
from pymc_epgig.em.solver.quadratic import Quadratic, compile_operations
from pymc_epgig.linalg.columns import Packed
from pymc_epgig.linalg.passes import aligned

#: The most entries in the dense copy of its columns that speeds up a partial likelihood.
_MOST_DIFFERENCED = 1 << 23
#: The most levels of random intercepts in that copy.
_MOST_LEVELS = 50


class Loaded:
    """Whole groups of columns, or their rows of the Gram matrix. None is ever unloaded.

    Attributes
    ----------
    columns : ndarray of int
        In the order of loading. Each has a coefficient for each class, side by side.
    first : ndarray of int
        The first coefficient of each group, or -1 if it is not loaded.
    """

    def __init__(self, design: Columns) -> None:
        self.design = design
        self.columns = np.empty(0, dtype=np.intp)
        self.first = np.full(len(design.sizes), -1)
        self._packed = design.storage(single=False)

    @property
    def is_single(self) -> bool:
        """Whether they are held in single precision."""
        return self._packed.values.dtype == np.float32

    @property
    def is_whole_gram(self) -> bool:
        """Whether they are all the rows of a Gram matrix."""
        return self.design.gram and len(self.columns) == len(self.design.order)

    def add(self, groups: np.ndarray, single: bool) -> None:
        """Load those of the groups that are new, and hold all in single or double precision."""
        design, groups = self.design, groups[self.first[groups] < 0]
        sizes, new = design.widths[groups], design.members(groups)
        self.first[groups] = len(self.columns) * design.n_classes + sizes.cumsum() - sizes
        self.columns = np.concatenate([self.columns, new])
        if single != self.is_single:
            self._packed, new = design.storage(single), self.columns
        if self._is_shared:
            self._packed = design.rounded
        elif len(new):
            self._packed = design.load(new, self._packed)

    def quadratic(self) -> Quadratic:
        """Return the columns as least squares, which Newton's method then reweights."""
        design, problem, (n, p) = self.design, self.design.problem, self.design.problem.shape
        if design.gram:
            weights = aligned(p)
            weights[:] = 1.0
        else:
            weights = aligned(design.n_classes * (n + 1))
            weights[:n], weights[n:] = design.shares, problem.fit_intercept
        doubles, singles = self._packed, np.empty(0, np.float32)
        if self.is_single:
            doubles, singles = self._packed._replace(values=np.empty(0)), self._packed.values
        columns = self.columns.repeat(design.n_classes)
        norms, offset = problem.norms[columns], design.offset[columns]
        return Quadratic(
            columns=doubles,
            singles=singles,
            gram=design.gram,
            n_rows=n,
            n_classes=design.n_classes,
            places=self._places(self._is_shared),
            weights=weights,
            totals=offset,
            means=offset.copy(),
            diagonal=np.where(problem.scale[columns] == np.inf, 0.0, norms**2),
            norms=norms,
            operations=compile_operations(design.gram),
        )

    def differenced(self, loss: Quadratic) -> Quadratic | None:
        """Return empty dense columns for a partial likelihood, unless they would cost too much."""
        problem, n, width = self.design.problem, loss.n_rows, len(loss.norms)
        n_levels = problem.shape[1] - self.design.fixed.shape[1]
        if not problem.family.censored or n * width > _MOST_DIFFERENCED or n_levels > _MOST_LEVELS:
            return None
        if not problem.response.risk_sets.nested:
            return None
        dense = Packed(aligned(n * width), n * np.arange(width + 1), self._packed.rows[:0], False)
        return loss._replace(
            columns=dense,
            singles=np.empty(0, np.float32),
            places=self._places(shared=False),
            weights=aligned(n + 1),
        )

    @property
    def _is_shared(self) -> bool:
        """Whether they are read where they lie, in the copy of X that screening needs anyway."""
        return self.is_single and self.design.is_wide

    def _places(self, shared: bool) -> np.ndarray:
        n, count, classes = len(self.design.shares), len(self.columns), self.design.n_classes
        places = np.empty((count, classes, 3), dtype=np.uint32)
        places[..., 0] = (self.columns if shared else np.arange(count))[:, None]
        places[..., 1:] = [(n * c, n * classes + c) for c in range(classes)]
        return places.reshape(-1, 3)
