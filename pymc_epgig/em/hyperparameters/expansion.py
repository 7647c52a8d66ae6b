"""The loss near one fit, row by row, in the solver's units."""

from typing import NamedTuple, Self

import numpy as np

from pymc_epgig.em.losses import predictor_of
from pymc_epgig.em.solver.design import Columns
from pymc_epgig.em.solver.fits import Fits
from pymc_epgig.families.kernels import refit


class Expansion(NamedTuple):
    """A fit, and the factor by which the solver multiplies its mean negative log likelihood.

    Attributes
    ----------
    design : Columns
    coef : ndarray of shape (classes, columns)
    predictor : ndarray of shape (classes, rows)
    parameters : ndarray
    dispersion : float
    """

    design: Columns
    coef: np.ndarray
    predictor: np.ndarray
    parameters: np.ndarray
    dispersion: float

    @classmethod
    def of(cls, design: Columns, fits: Fits) -> Self:
        """Expand the loss about the last of some fits."""
        problem, parameters, dispersion = design.problem, fits.parameters[-1].copy(), 1.0
        coef = np.zeros((design.n_classes, problem.shape[1]))
        coef[:, fits.columns] = fits.coef[-1]
        # A row that does not count may be out of range.
        predictor = np.where(design.shares > 0, predictor_of(problem, fits.position(-1)), 0.0)
        if problem.family.quadratic:
            dispersion = design.shares @ (problem.y - problem.response.offset - predictor) ** 2
            dispersion = max(dispersion, (1e-10 * design.unit) ** 2)
            parameters = np.sqrt([dispersion])
        elif len(parameters):
            model = design.likelihood()
            rows = model.kernels, model.response, parameters, predictor
            dispersion = refit(*rows, model.unit, model.work)
        return cls(design, coef, np.atleast_2d(predictor), parameters, float(dispersion))

    @property
    def n_contrasts(self) -> int:
        """The number of predictors that are free, since those of classes sum to zero."""
        return max(len(self.coef) - 1, 1)

    def derivatives(self, shift: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Return the negative slope and the curvature in each class and row, after a shift."""
        problem, shares = self.design.problem, self.design.shares
        family, response = problem.family, problem.response.rescaled()
        predictor = (self.predictor + shift).reshape(*family.axes, -1)
        slopes, curvatures = family.derivatives(response, self.parameters, predictor)
        if family.scaled:
            # Student's own curvature is that of a bound, and too great.
            curvatures = shares * family.information(self.parameters, predictor)
        return self.dispersion * np.atleast_2d(slopes), self.dispersion * np.atleast_2d(curvatures)
