"""The fits that a solver returns."""

from typing import NamedTuple, Self

import numpy as np

from pymc_epgig.em.solver.descent import Run
from pymc_epgig.em.solver.design import Columns

#: The non-zero columns of a fit, their coefficients, and its intercept.
type Position = tuple[np.ndarray, np.ndarray, np.ndarray | float]


class Fits(NamedTuple):
    """Fits to the standardised problem, along the first axis. Other columns than these are zero.

    ``coef`` has the shape (fits, *family.axes, columns), and ``intercept`` lacks the last axis.
    """

    columns: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    iterations: np.ndarray
    converged: np.ndarray
    #: The family's own, unless it is quadratic: its fit does not depend on them.
    parameters: np.ndarray

    @classmethod
    def join(cls, design: Columns, columns: np.ndarray, runs: list[Run]) -> Self:
        """Return the fits of some runs, of which the earlier had only the first columns loaded."""
        family, total = design.problem.family, sum(len(run.coef) for run in runs)
        coef: np.ndarray = np.zeros((total, len(columns) * design.n_classes))
        done = 0
        for run in runs:
            coef[done : done + len(run.coef), : run.coef.shape[1]] = run.coef
            done += len(run.coef)
        coef = coef.reshape(total, len(columns), design.n_classes).transpose(0, 2, 1)
        intercept = np.concatenate([run.intercept for run in runs])
        if not family.axes:
            coef, intercept = coef[:, 0], intercept[:, 0]
        intercept += coef @ design.offset[columns]
        if family.censored:
            intercept[:] = 0.0
        return cls(
            columns,
            coef,
            intercept,
            np.concatenate([run.iterations for run in runs]),
            np.concatenate([run.converged for run in runs]),
            np.concatenate([run.parameters for run in runs]),
        )

    def take(self, which: np.ndarray | slice) -> "Fits":
        """Return some of the fits."""
        return Fits(self.columns, *(values[which] for values in self[1:]))

    def position(self, k: int) -> Position:
        """Return one fit, as a solver's start."""
        nonzero = np.atleast_2d(self.coef[k]).any(axis=0)
        return self.columns[nonzero], self.coef[k][..., nonzero], self.intercept[k]
