"""Signs that an offset is on the scale of the mean, and not on that of the linear predictor."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from pymc_epgig.families.response import Response

if TYPE_CHECKING:
    from pymc_epgig.families.base import Family, Fault

#: No two exposures differ by the exponential of this, about 10¹³, and no mean count reaches it.
WIDEST = 30.0
#: The exponential of anything much greater overflows.
_LARGEST = 700.0
#: Another scale is reported if it gains this many standard errors of log likelihood.
_DECISIVE = 4.0

LOGARITHM = "must be a logarithm, so pass np.log(exposure) and not the exposure"


def exposure_fault(response: Response) -> "Fault":
    """Return the rows whose offset is too large for a logarithm, among offsets of one sign."""
    offset = response.offset
    counted = offset[response.weights > 0]
    # A very negative offset is a logarithm: that of an exposure of almost 0.
    least = counted.min(initial=np.inf)
    limit = min(least + WIDEST, _LARGEST) if least >= 0 else _LARGEST
    return (offset > limit) & (response.weights > 0), "offset", offset, LOGARITHM


def fits_better_linked(
    family: "Family",
    response: Response,
    predictor: np.ndarray,
    link: Callable[[np.ndarray], np.ndarray],
) -> bool:
    """Tell whether the link of the offset suits a fit better than the offset that it was given.

    The fit's own coefficients are kept, which favours the given offset, and the gain must pass
    Vuong's (1989) test, which holds under overdispersion too. The link must also beat no offset
    at all, since it may otherwise gain only by varying less. ``predictor`` may hold several draws.
    """
    rows = np.flatnonzero(response.counts)
    with np.errstate(divide="ignore", invalid="ignore"):
        linked = link(response.offset[rows])
    if not (np.isfinite(linked).all() and np.ptp(linked)):
        return False
    response = response.take(rows)
    fit = predictor.reshape(-1, predictor.shape[-1]).mean(axis=0)[rows]

    def densities(offset: np.ndarray) -> np.ndarray:
        shifted = response._replace(offset=fit + offset)
        return family.log_density(
            shifted, (), np.full(len(rows), family.fit_intercept(shifted, ()))
        )

    given, other, none = map(densities, (response.offset, linked, np.zeros(len(rows))))
    gains, weights = other - given, response.weights
    error = np.sqrt(np.square(gains / weights - gains.sum() / weights.sum()) @ weights)
    return bool(gains.sum() > _DECISIVE * error and other.sum() > none.sum())
