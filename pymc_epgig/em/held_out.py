"""The score of held-out rows, with the effects of their new levels integrated out.

At effects of 0, the differences between subjects would drown those between fits. Under a link
they would also favour coefficients that are far too small.
"""

from typing import cast

import numpy as np

from pymc_epgig.em.solver.design import Columns
from pymc_epgig.em.solver.fits import Fits
from pymc_epgig.em.solver.levels import Leveled
from pymc_epgig.em.solver.rotation import effective_rows

#: The most sweeps over the groupings, and the gain in each row's log density that ends them.
_SWEEPS, _TOLERANCE = 100, 1e-7


def marginal_error(design: Columns, fits: Fits, weights: np.ndarray) -> np.ndarray:
    """Return each fit's log loss in a held-out row, by Laplace's approximation.

    For Gaussian noise it is the generalised mean square, in the units of the squared error.
    """
    problem = cast(Leveled, design.problem)
    family, n = problem.family, effective_rows(problem)
    train, weights = (w * n / problem.weights.sum() for w in (problem.weights, weights))
    # Risk sets need the training rows too.
    seen = weights + train * family.censored
    rows = np.flatnonzero(seen)
    response = problem.response.rescaled(n)._replace(weights=seen).take(rows)
    coef = fits.coef.reshape(fits.intercept.size, -1)
    intercept = fits.intercept.ravel() - coef @ problem.offset[fits.columns]
    linear = np.ascontiguousarray((problem.take(fits.columns, rows) @ coef.T + intercept).T)
    predictor, parameters = linear.reshape(*fits.intercept.shape, -1), list(fits.parameters.T)
    if family.scaled:
        parameters[:1] = [np.sqrt(design.dispersion)]

    new, grouping = np.isinf(problem.scale[problem.levels]), problem.random.owner
    precisions = design.ridges[-len(new) :] * n / design.dispersion
    effects, curvatures = np.zeros((2, len(coef), len(new)))
    Z = problem.Z[rows]
    parts = [new & (grouping == k) for k in np.unique(grouping[new])]
    # Classes that move apart meet up to twice the curvature that each does alone.
    stiffness, reach = 1 + len(family.axes), np.inf if family.scaled else 1.0
    for _ in range(_SWEEPS):
        gain = 0.0
        for part in parts:
            slopes, bends = family.derivatives(response, parameters, predictor)
            slopes = slopes.reshape(linear.shape) @ Z[:, part]
            curvatures[:, part] = bends.reshape(linear.shape) @ Z[:, part].power(2)
            slopes -= precisions[part] * effects[:, part]
            steps = (slopes / (stiffness * curvatures[:, part] + precisions[part])).clip(
                -reach, reach
            )
            effects[:, part] += steps
            linear += steps @ Z[:, part].T
            gain += (steps * slopes).sum(axis=1).max()
        if not gain > _TOLERANCE * weights.sum():
            break

    costs = (effects**2 @ precisions).reshape(len(predictor), -1).sum(axis=1)
    if family.quadratic:
        errors = family.prediction_error(response, predictor)
        return (errors + design.dispersion * costs) / weights.sum()
    costs += np.log1p(curvatures / precisions).reshape(len(predictor), -1).sum(axis=1)
    if family.censored:
        before = response._replace(weights=train[rows])
        logs = [family.log_likelihood(r, (), predictor) for r in (response, before)]
        return (costs / 2 - logs[0] + logs[1]) / weights.sum()
    return (costs / 2 - family.log_density(response, parameters, predictor).sum(-1)) / weights.sum()
