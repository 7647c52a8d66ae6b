"""The exact curvature of a partial likelihood, as a weighted sum of squares.

Take the rows from the latest time back, and from each entry of a column subtract the column's mean
over the rows taken before, weighted by their hazards. By Welford's recurrence, the variance in
every risk set is a weighted sum of the squares of these differences. So in such columns Newton's
method is exact. The rows' own curvatures are far too great once a fit nearly orders the events.
"""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner
from pymc_epgig.em.solver.quadratic import Quadratic, move_predictor
from pymc_epgig.families import Response


@inner
def difference_rows(
    response: Response,
    linear: np.ndarray,
    floor: float,
    weights: np.ndarray,
    state: np.ndarray,
    new_weights: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Turn an expansion at ``linear`` into that of differenced columns, which needs no intercept.

    ``shares`` gets each row's share of the hazard among the rows taken so far.
    """
    order, risk, peak, taken = response.order, 0.0, -math.inf, 0.0
    for k in range(len(order) - 1, -1, -1):
        i = order[k]
        shares[i] = new_weights[i] = 0.0
        if response.weights[i]:
            excess = linear[i] + response.offset[i] - peak
            own, ratio = response.weights[i], math.exp(-abs(excess))
            if excess > 0.0:
                risk, peak = risk * ratio, linear[i] + response.offset[i]
            else:
                own *= ratio
            shares[i] = own / (risk + own)
            new_weights[i] = weights[i] * risk / (risk + own) + floor * response.weights[i]
            risk += own
        # The slopes sum to zero, so those still to come are the negative of those taken.
        taken += state[i]
        state[i] -= shares[i] * taken
    state[-1] = new_weights[-1] = 0.0


@inner
def difference_column(
    loss: Quadratic, j: int, order: np.ndarray, shares: np.ndarray, values: np.ndarray
) -> None:
    """Write the differenced column j to its place among dense ``values``."""
    column, mean = values[j * len(order) :], 0.0
    for i in range(len(order)):
        column[i] = 0.0
    move_predictor(loss, column, j, 1.0)
    for k in range(len(order) - 1, -1, -1):
        i = order[k]
        column[i], mean = column[i] - mean, (1 - shares[i]) * mean + shares[i] * column[i]
