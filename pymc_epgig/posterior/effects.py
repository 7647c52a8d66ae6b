"""Standardised effects of features or groups: their size, their rank and their intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_epgig.data.tables import listing
from pymc_epgig.posterior.draws import Draws
from pymc_epgig.priors import ShrinkagePrior


@dataclass(frozen=True, eq=False)
class Terms:
    """The features of some draws, one by one or in their groups.

    Attributes
    ----------
    draws : Draws
    names : pandas.Index
        Of the terms. The index itself is named ``"feature"`` or ``"group"``.
    codes : ndarray of int
        The term of each feature.
    """

    draws: Draws
    names: pd.Index
    codes: np.ndarray

    @classmethod
    def of(cls, draws: Draws, by: str) -> Self:
        """Take the features singly or by group."""
        if by == "feature":
            return cls(draws, pd.Index(draws.names, name=by), np.arange(len(draws.features)))
        if by != "group":
            raise ValueError(f"by must be 'feature' or 'group', not {by!r}.")
        schema = draws.record.schema
        present, codes = np.unique(schema.feature_groups[draws.features], return_inverse=True)
        return cls(draws, pd.Index(schema.group_names, name=by)[present], codes)

    @cached_property
    def _weights(self) -> sparse.csr_array:
        shape = len(self.codes), len(self.names)
        return sparse.csr_array((self.draws.unit**2, (np.arange(shape[0]), self.codes)), shape)

    def sizes(self, coef: np.ndarray) -> np.ndarray:
        """Return each term's norm of standardised effects, given features on the last axis."""
        if np.array_equal(self.codes, np.arange(len(self.codes))):
            return np.abs(coef) * self.draws.unit
        flat = np.square(coef.reshape(-1, len(self.codes))) @ self._weights
        return np.sqrt(flat, out=flat).reshape(*coef.shape[:-1], -1)

    def _average(self, statistic: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """Return the posterior mean of a function of the sizes and the noise sd."""
        total = np.zeros(len(self.names))
        for batch in self.draws.batches(len(self.codes)):
            total += statistic(self.sizes(batch.coef), batch.noise[..., None]).sum(axis=(0, 1))
        return total / self.draws.intercept.size

    @cached_property
    def importance(self) -> np.ndarray:
        """The posterior mean of each term's size."""
        return self._average(lambda size, _: size)

    @property
    def ranking(self) -> np.ndarray:
        """The terms, from the most important down."""
        return np.argsort(-self.importance, kind="stable")

    def exceedance(self, threshold: float) -> np.ndarray:
        """Return the probability that each term's size is above so many noise sds."""
        return self._average(lambda size, noise: size > threshold * noise)


def interval(values: np.ndarray, prob: float | None, kind: str | None) -> dict[str, np.ndarray]:
    """Return the bounds of draws shaped (chain, draw, variable), under ArviZ's column names."""
    from arviz_base import rcParams
    from arviz_stats.base import array_stats

    prob = rcParams["stats.ci_prob"] if prob is None else prob
    kind = rcParams["stats.ci_kind"] if kind is None else kind
    if kind not in ("eti", "hdi"):
        raise ValueError(f"ci_kind must be 'eti' or 'hdi', not {kind!r}.")
    if not 0 < prob < 1:
        raise ValueError(f"ci_prob must lie between 0 and 1, not {prob}.")
    bounds, pooled = np.empty((values.shape[-1], 2)), values.shape[0] * values.shape[1]
    for start in range(0, len(bounds), 128):
        # Sorted, contiguous rows make the order statistics several times faster.
        block = np.array(values[..., start : start + 128].reshape(pooled, -1).T, order="C")
        block.sort()
        bounds[start : start + 128] = getattr(array_stats, kind)(block, prob)
    return {f"{kind}{100 * prob:g}_{end}": bounds[:, k] for k, end in enumerate(("lb", "ub"))}


def map_estimate(em: Any, idata: Any, draws: Draws) -> np.ndarray:
    """Return an estimator's coefficients in the order of some draws; fit one if ``em`` is True."""
    from sklearn.utils.validation import check_is_fitted

    from pymc_epgig.em import EPGIGClassifier, EPGIGRegressor

    record, schema = draws.record, draws.record.schema
    kind = EPGIGClassifier if record.family.labelled else EPGIGRegressor
    if em is True:
        prior = record.shrunk.prior if isinstance(record.shrunk.prior, ShrinkagePrior) else None
        em = kind(prior, groups=schema.feature_groups, unpenalized=record.unpenalized)
        em.family = record.family.name
        X, response = record.training_data(idata)
        return em.fit(X, response).coef_.ravel()[draws.features]
    if not isinstance(em, kind):
        raise TypeError(f"em must be True or a fitted {kind.__name__}, not {type(em).__name__}.")
    check_is_fitted(em)
    if set(em.schema_.classes or ()) != set(schema.classes or ()):
        raise ValueError(f"em has the classes {em.schema_.classes}, but idata {schema.classes}.")
    names = pd.Index(em.feature_names_)
    if odd := names.symmetric_difference(schema.feature_names).tolist():
        raise ValueError(
            f"em and idata must have the same features, but only one has {listing(odd)}."
        )
    # The estimator ignores a categorical response's own order, which the builder follows.
    sign = 1 if em.schema_.classes == schema.classes else -1
    return sign * em.coef_.ravel()[names.get_indexer(draws.names)] + 0.0
