"""Effects that columns have only because they predict an unpenalized one.

The prior does not shrink along such a prediction, so all its columns share in the noise of its
effect, and in the effects of those among them that do matter. Neither is a discovery.
"""

import math

import numpy as np
from scipy.linalg import orth

from pymc_epgig.posterior.importance import Terms
from pymc_epgig.posterior.source import Source

#: An effect of so many standard errors counts whatever was borrowed, or of √(2 log p) if more.
CLEAR = 3.0


def borrowed_effects(
    source: Source, terms: Terms, effects: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Measure the part of some draws, shaped (draw, class, feature), that lies along predictions.

    Returns
    -------
    disputed : ndarray of shape (class, feature)
        As much of its mean as each feature would give back, if least squares refitted it alone.
    sizes : ndarray of shape (term,)
        Its root mean square, in each term's own standard errors.
    """
    if source.confounding is None:
        return np.zeros(effects.shape[1:]), np.zeros(len(terms.names))
    basis = orth(source.confounding * (terms.draws.unit * terms.shrunk)[:, None])
    along, norms = effects @ basis, source.columns.norms
    mean = along.mean(axis=0) @ basis.T
    disputed = np.clip(-_scores(source) / norms**2, mean.clip(max=0), mean.clip(min=0))
    moments = np.einsum("dci,dcj->ij", along, along) / len(along)
    squares = np.vecdot(basis @ moments, basis) * np.where(np.isfinite(norms), norms, 0.0) ** 2
    return disputed, np.sqrt(np.bincount(terms.codes, squares.clip(0)))


def raised_thresholds(least: np.ndarray, borrowed: np.ndarray, n_terms: int) -> np.ndarray:
    """Return squared thresholds that an effect must pass beyond what it may have borrowed."""
    clear = max(CLEAR**2, 2 * math.log(n_terms))
    return np.minimum((np.sqrt(least) + borrowed) ** 2, clear)


def _scores(source: Source) -> np.ndarray:
    """Return each feature's score at the posterior mean, in the units of ``needed``."""
    mean, rows = source.draws.averaged(), source.require_rows()
    counts = rows.response.counts
    slopes = mean.family.derivatives(rows.response, mean.parameters, mean.at(rows))[0]
    slopes = slopes.reshape(-1, len(counts))
    # This centres the columns.
    slopes = slopes - slopes.sum(axis=1, keepdims=True) * counts / counts.sum()
    unit = np.where(mean.unit > 0, mean.unit, np.inf)
    return slopes @ rows.X / (unit * math.sqrt(source.information))
