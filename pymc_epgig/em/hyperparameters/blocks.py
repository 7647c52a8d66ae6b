"""How hard to shrink each block of columns, by empirical Bayes.

Near a lasso fit, a coefficient plus its gradient behaves like the true effect plus normal noise,
as in approximate message passing. In units of that noise, a block's effects are modelled as
zeros and a share of normal ones. The block gets the soft threshold of least posterior risk.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logsumexp, ndtr, softmax

from pymc_epgig.data import Schema
from pymc_epgig.data.input.blocks import priors_by_block
from pymc_epgig.em.settings import check_prior
from pymc_epgig.priors.prior import ShrinkagePrior

#: The thresholds to choose from, and the variances that effects may have, in units of the noise.
_THRESHOLDS, _VARIANCES = np.geomspace(0.1, 5.0, 400), np.geomspace(0.5, 1e4, 15)
#: The log odds, before the data, that the blocks differ at all.
_LOG_ODDS = -1.0


class Signal(NamedTuple):
    """For each block, and then for them all as one: the best threshold, and the mean square."""

    thresholds: np.ndarray
    variances: np.ndarray

    def ratios(self, power: float) -> np.ndarray:
        """Return each block's strength over the common one, if the penalty starts as this power."""
        values = self.thresholds if power <= 1 else self.variances ** (-power / 2)
        return values[:-1] / values[-1]


def find_signal(squares: np.ndarray, sizes: np.ndarray, blocks: np.ndarray, count: int) -> Signal:
    """Judge ``count`` blocks by their groups' statistics, which for noise are χ² of ``sizes``."""
    shares = np.geomspace(0.1 / max(len(squares), 1), 1 - 1e-9, 20)[:, None]
    # Rounding leaves few distinct cases, however many columns there are.
    steps = np.rint(20 * np.sqrt(np.minimum(squares, _VARIANCES[-1] * sizes))).astype(np.intp)
    shape = count, sizes.max(initial=0) + 1, steps.max(initial=0) + 1
    keys, repeats = np.unique(
        np.ravel_multi_index((blocks, sizes, steps), shape), return_counts=True
    )
    blocks, sizes, steps = (a[:, None, None] for a in np.unravel_index(keys, shape))
    slab = ((steps / 20) ** 2 * _VARIANCES / (1 + _VARIANCES) - sizes * np.log1p(_VARIANCES)) / 2
    terms = np.logaddexp(np.log1p(-shares), np.log(shares) + slab)
    logs = np.zeros((count + 1, shares.size * _VARIANCES.size))
    np.add.at(logs, blocks.ravel(), repeats[:, None] * terms.reshape(-1, logs.shape[1]))
    logs[-1] = logs.sum(axis=0)

    evidence = logsumexp(logs, axis=1) - np.log(logs.shape[1])
    differ, posterior = expit(_LOG_ODDS + evidence[:-1].sum() - evidence[-1]), softmax(logs, axis=1)
    posterior = differ * posterior + (1 - differ) * posterior[-1]
    risks = (1 - shares[..., None]) * _risk(0.0) + shares[..., None] * _risk(_VARIANCES[:, None])
    best = (posterior @ risks.reshape(-1, len(_THRESHOLDS))).argmin(axis=1)
    return Signal(_THRESHOLDS[best], posterior @ (shares * _VARIANCES).ravel())


def _risk(variance: Any) -> np.ndarray:
    """Return the squared error of each soft threshold, for normal effects in noise of sd 1."""
    t = _THRESHOLDS / np.sqrt(1 + variance)
    kept = 2 * (1 + t * t) * ndtr(-t) - t * np.exp(-t * t / 2) * np.sqrt(2 / np.pi)
    return (1 + variance) * kept + variance * (1 - 4 * ndtr(-t))


def common_prior(prior: Any, schema: Schema) -> ShrinkagePrior | None:
    """Return the prior of every block, which may be given as a mapping from their names."""
    if isinstance(prior, Mapping):
        names = schema.block_names
        own = priors_by_block(prior, names)
        prior = own.get(names[0]) if names else None
        for name in (name for name in names if own.get(name) != prior):
            raise ValueError(
                f"prior differs between the blocks {names[0]!r} and {name!r}, which EM cannot mix. "
                "Pass one prior, under which each block learns its strength, or use build_model."
            )
    return None if prior is None else check_prior(prior)
