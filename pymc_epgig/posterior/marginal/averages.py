"""The average over rows of an outcome, and of its change between two settings, in every draw."""

from collections.abc import Callable

import numpy as np

from pymc_epgig.model.random_effects import level_matrix, values_of
from pymc_epgig.posterior.draws import Draws, Rows

#: Given draws, their whole linear predictor and the rows, an outcome (chain, draw, ..., row).
type Outcome = Callable[[Draws, np.ndarray, Rows], np.ndarray]

#: Up to so many pairs of a draw and a row, every row is predicted in every draw.
MOST_EXACT = 2**22
#: Beyond that, each try calibrates a sample of so many rows on so many draws.
TRIES = (256, 32), (512, 64), (1024, 128), (2048, 256), (4096, 512)
#: A try is accepted if its errors are under this share of the posterior sd. That is about the
#: Monte Carlo error of the mean of 2,500 independent draws.
TOLERANCE = 0.02


def average_predictor(draws: Draws, low: Rows, high: Rows) -> np.ndarray:
    """Return what :func:`average_outcome` does, for the predictor itself: that of the mean row."""
    shares, means = _shares(low), []
    for X, response in low, high:
        mean = draws.predictor((shares @ X)[None])[..., 0] + response.offsets @ shares
        if draws.effects is not None:
            Z = level_matrix(response.levels, draws.effects.shape[-1], values_of(response))
            mean += draws.effects @ (shares @ Z)
        means.append(mean.reshape(draws.size, -1))
    return np.stack([means[0], means[1] - means[0]], axis=1)


def average_outcome(draws: Draws, outcome: Outcome, low: Rows, high: Rows) -> np.ndarray:
    """Return the mean outcome at ``low``, and its change to ``high``: (draw, 2, component).

    With many rows the posterior is narrow, so the rows' outcomes move together from draw to draw.
    A few hundred rows then stand for all, if they are weighted to give the exact averages in some
    of the draws. That is the calibration estimator of survey sampling.
    """
    shares = _shares(low)
    cost = len(shares) * draws.size
    for n_rows, n_pilots in TRIES if cost > MOST_EXACT else ():
        if n_rows * draws.size + n_pilots * len(shares) > cost / 2:
            break
        # A fixed seed makes the result repeatable, and the check holds for any sample.
        sample = np.random.default_rng(0).choice(len(shares), n_rows, p=shares)
        pilots, few = draws.spaced(n_pilots), (low.take(sample), high.take(sample))
        exact = _weighted_sums(pilots, outcome, low, high, shares)
        weights, errors = _calibrate(np.stack(_outcomes(pilots, outcome, *few), axis=1), exact)
        if (errors <= TOLERANCE * exact.std(axis=0)).all():
            return _weighted_sums(draws, outcome, *few, weights)
    return _weighted_sums(draws, outcome, low, high, shares)


def _calibrate(values: np.ndarray, exact: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights nearest to equal ones that turn values (draw, ..., row) into ``exact``.

    The second result is the root mean square error in a draw that the weights were not fitted to.
    """
    values, exact = np.moveaxis(values, 0, -2), np.moveaxis(exact, 0, -1)
    size = np.abs(values).max(axis=(-2, -1), keepdims=True)
    size = np.where(size > 0, size, 1.0)
    scaled = values / size
    # The ridge only keeps the matrix invertible where the draws span few directions.
    ridge = 1e-11 * values.shape[-1] * np.eye(values.shape[-2])
    inverse = np.linalg.inv(scaled @ scaled.mT + ridge)
    multipliers = inverse @ (exact - values.mean(axis=-1))[..., None]
    weights = 1 / values.shape[-1] + (multipliers * scaled / size).sum(axis=-2)
    # These are the leave-one-out residuals of kernel ridge regression.
    left_out = multipliers[..., 0] / np.diagonal(inverse, axis1=-2, axis2=-1)
    return weights, np.sqrt(np.mean(left_out**2, axis=-1))


def _weighted_sums(
    draws: Draws, outcome: Outcome, low: Rows, high: Rows, weights: np.ndarray
) -> np.ndarray:
    """Sum over the rows, a few draws at a time. The weights broadcast to (2, component, row)."""
    pair, sums = weights if weights.ndim > 1 else (weights, weights), []
    # Counting each row several times keeps a batch's arrays within the processor's cache.
    for batch in draws.batches(8 * low.X.shape[0]):
        parts = map(np.vecdot, _outcomes(batch, outcome, low, high), pair)
        sums.append(np.stack(list(parts), axis=1))
    return np.concatenate(sums)


def _outcomes(draws: Draws, outcome: Outcome, low: Rows, high: Rows) -> tuple[np.ndarray, ...]:
    """Return the outcomes at ``low`` and their changes, each shaped (draw, component, row)."""
    values = []
    for rows in low, high:
        linear = draws.at(rows)
        if rows.response.offset.any():
            linear += rows.response.offsets
        values.append(outcome(draws, linear, rows).reshape(draws.size, -1, linear.shape[-1]))
    return values[0], np.subtract(values[1], values[0], out=values[1])


def _shares(rows: Rows) -> np.ndarray:
    counts = rows.response.counts
    return counts / counts.sum()
