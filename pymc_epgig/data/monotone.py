"""The effects that a partial likelihood would send to infinity, which is a monotone likelihood."""

import numpy as np

from pymc_epgig.families import Response
from pymc_epgig.families.cox import Cox
from pymc_epgig.families.risk_sets import event_times, risk_set_means
from pymc_epgig.linalg.newton import newton

#: A direction is unseen if the data give less information than this on the log hazard ratio of
#: the two rows that it moves furthest apart.
_UNSEEN = 1e-5
#: The rounding error of the information, for each row.
_ROUNDING = 1e-12


def monotone_directions(Z: np.ndarray, rows: Response, has_intercept: bool) -> np.ndarray:
    """Return orthonormal coefficients of Z along which the partial likelihood has no maximum.

    Such a direction gives every event at least the hazard of all the rows at risk with it. Newton's
    method follows it until no curvature is left there. Z may begin with a column of ones, whose
    coefficient is then chosen so that the median event does not move.
    """
    # Neither weights, an offset nor the rule for ties change these directions.
    n, family, slopes = len(Z), Cox(ties="breslow"), Z[:, int(has_intercept) :]
    response = rows._replace(weights=np.ones(n), offset=np.zeros(n))
    counts, strata = event_times(response).counts, response.stratum_codes
    sums = np.column_stack([np.bincount(strata, column) for column in slopes.T])
    within = slopes - sums[strata] / np.bincount(strata)[strata, None]

    def loss(points: np.ndarray, _: object = None) -> np.ndarray:
        return -family.log_likelihood(response, (), points @ within.T)

    def expand(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        predictor = within @ point
        residuals, expected = family.derivatives(response, (), predictor)
        means = risk_set_means(response, False, predictor, within)
        return residuals @ within, (within.T * expected) @ within - (means.T * counts) @ means

    def step(points: np.ndarray, _: np.ndarray) -> np.ndarray:
        score, information = expand(points[0])
        return np.linalg.solve(information + _ROUNDING * n * np.eye(len(score)), score)[None]

    point = newton(loss, step, np.zeros((1, within.shape[1])), gain=1e-8)
    values, vectors = np.linalg.eigh(expand(point[0])[1])
    reach = np.ptp(within @ vectors, axis=0)
    unseen = vectors[:, values < _UNSEEN * reach**2 + _ROUNDING * n]
    # A far row can make a direction seem unseen. Going further along it would then do harm.
    if loss(point + point @ unseen @ unseen.T) > loss(point) + 1e-3:
        unseen = unseen[:, :0]
    if has_intercept:
        unseen = np.vstack([-np.median(slopes[response.events > 0] @ unseen, axis=0), unseen])
    return np.linalg.qr(unseen).Q
