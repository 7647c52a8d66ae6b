"""Standardised effects of features or groups: their size, their rank and their intervals."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.data.input.arguments import read_groups
from pymc_epgig.data.input.tables import Table, listing
from pymc_epgig.data.terms.schema import Schema
from pymc_epgig.model.spec import THIN
from pymc_epgig.posterior.draws import Draws, Rows
from pymc_epgig.priors import ShrinkagePrior

_SAME_FIT = "Fit the estimator to the same X and y, or pass em=True to have that done."


@dataclass(frozen=True, eq=False)
class Terms:
    """The features of some draws, one by one or in groups. A feature's classes go together.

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
    def of(cls, draws: Draws, by: Any) -> Self:
        """Take the features singly, in the model's groups, or by labels."""
        schema = draws.spec.schema
        if not isinstance(by, str) and isinstance(by, Iterable):
            schema = _relabelled(schema, by)
        elif by == "feature":
            return cls(draws, pd.Index(draws.names, name=by), np.arange(len(draws.features)))
        elif by != "group":
            raise ValueError(
                f"by must be 'feature', 'group' or labels for the columns, not {by!r}."
                + " Only summary takes 'block'." * (by == "block")
            )
        present, codes = np.unique(schema.feature_groups[draws.features], return_inverse=True)
        return cls(draws, pd.Index(schema.group_names, name="group")[present], codes)

    @cached_property
    def widths(self) -> np.ndarray:
        """How many features each term has."""
        return np.bincount(self.codes)

    @cached_property
    def members(self) -> list[np.ndarray]:
        """The features of each term."""
        return np.split(np.argsort(self.codes, kind="stable"), self.widths.cumsum()[:-1])

    @cached_property
    def shrunk(self) -> np.ndarray:
        """Whether each feature both varies and is penalized."""
        return (self.draws.unit > 0) & ~np.isin(self.draws.features, self.draws.spec.unpenalized)

    @cached_property
    def unpenalized(self) -> np.ndarray:
        """Whether each term has features that vary, but none that is shrunk."""
        return self.any(self.draws.unit > 0) & ~self.any(self.shrunk)

    def any(self, flags: np.ndarray) -> np.ndarray:
        """Return whether each term has a flagged feature."""
        return np.bincount(self.codes, flags) > 0

    @cached_property
    def _weights(self) -> sparse.csr_array:
        shape = len(self.codes), len(self.names)
        return sparse.csr_array((self.draws.unit**2, (np.arange(shape[0]), self.codes)), shape)

    def sizes(self, coef: np.ndarray) -> np.ndarray:
        """Return each term's norm of standardised effects, given (..., [class,] feature)."""
        if self.draws.coef.ndim > 3:
            coef = np.linalg.norm(coef, axis=-2)
        if np.array_equal(self.codes, np.arange(len(self.codes))):
            return np.abs(coef) * self.draws.unit
        flat = np.square(coef.reshape(-1, len(self.codes))) @ self._weights
        return np.sqrt(flat, out=flat).reshape(*coef.shape[:-1], -1)

    def _average(self, statistic: Callable[[Draws], np.ndarray]) -> np.ndarray:
        """Return the posterior mean of a function that has a value for each draw and term."""
        parts = self.draws.batches(len(self.codes))
        return (
            np.sum([statistic(part).sum(axis=(0, 1)) for part in parts], axis=0) / self.draws.size
        )

    @cached_property
    def importance(self) -> np.ndarray:
        """The posterior mean of each term's size."""
        return self._average(lambda part: self.sizes(part.coef))

    @property
    def ranking(self) -> np.ndarray:
        """The terms, from the most important down."""
        return np.argsort(-self.importance, kind="stable")

    def exceedance(self, threshold: float) -> np.ndarray:
        """Return the probability that each term's size is above so many noise sds."""
        return self._average(lambda part: self.sizes(part.coef) > threshold * part.noise[..., None])

    def listed(self, doubtful: Any = False) -> np.ndarray:
        """Return the order of a table: shrunk terms by rank, unpenalized ones, and constants.

        Noise alone gives a wide group a large norm, so one that is ``doubtful`` is ranked by its
        size for each feature.
        """
        rank = self.importance / np.where(doubtful, self.widths, 1)
        return np.lexsort([-rank, self.unpenalized, ~self.any(self.draws.unit > 0)])


def _relabelled(schema: Schema, labels: Any) -> Schema:
    """Return a schema whose groups are some labels of the columns, or of the features."""
    features = schema.feature_names
    if isinstance(labels, Mapping | pd.Series):
        keys = set(labels.keys())
        of_features = keys <= set(features) and not keys <= set(schema.columns or ())
        of_features |= len(keys) == len(features) > schema.n_columns
    else:
        labels = labels if isinstance(labels, np.ndarray) else list(labels)
        of_features = len(labels) == len(features) > schema.n_columns
    if of_features:
        schema = Schema(len(features), features)
    try:
        groups = read_groups(labels, Table("X", schema.columns, np.empty((0, schema.n_columns))))
    except (TypeError, ValueError) as error:
        raise type(error)(str(error).replace("groups", "by", 1)) from None
    schema = replace(schema, column_groups=groups)
    if not (groups and schema.always_shrunk.any()):
        return schema
    # A label takes its column whole, curve and all.
    pairs = zip(schema.feature_columns, schema.feature_groups, strict=True)
    whole = tuple(schema.group_names[g] if groups[j] is None else groups[j] for j, g in pairs)
    return Schema(len(features), features, column_groups=whole)


def pooled(draws: Draws, most: int) -> np.ndarray:
    """Return up to so many evenly spaced standardised effects, shaped (draw, class, feature)."""
    size = 32 * min(most, draws.size) * draws.coef[0, 0].size
    require_memory(size, "Copying the draws", THIN)
    kept = np.linspace(0, draws.size - 1, min(most, draws.size)).round().astype(np.intp)
    effects = draws.coef[np.unravel_index(kept, draws.shape)].astype(np.float64, copy=False)
    effects *= draws.unit
    return effects.reshape(len(kept), -1, len(draws.features))


def moments(values: np.ndarray) -> dict[str, np.ndarray]:
    """Return the mean and the sd of draws shaped (chain, draw, variable)."""
    mean, count = values.mean(axis=(0, 1)), values.shape[0] * values.shape[1]
    squares = sum(np.square(chain - mean).sum(axis=0) for chain in values)
    return {"mean": mean, "sd": np.sqrt(squares / max(count - 1, 1))}


def read_probability(prob: float | None) -> float:
    """Return the ``ci_prob`` of an interval, which by default is ArviZ's."""
    from arviz_base import rcParams

    prob = rcParams["stats.ci_prob"] if prob is None else prob
    if not 0 < prob < 1:
        raise ValueError(f"ci_prob must lie between 0 and 1, not {prob}.")
    return prob


def interval(values: np.ndarray, prob: float | None, kind: str | None) -> dict[str, np.ndarray]:
    """Return the bounds of draws shaped (chain, draw, variable), under ArviZ's column names."""
    from arviz_base import rcParams
    from arviz_stats.base import array_stats

    prob = read_probability(prob)
    kind = rcParams["stats.ci_kind"] if kind is None else kind
    if kind not in ("eti", "hdi"):
        raise ValueError(f"ci_kind must be 'eti' or 'hdi', not {kind!r}.")
    bounds, count = np.empty((values.shape[-1], 2)), values.shape[0] * values.shape[1]
    for start in range(0, len(bounds), 128):
        # Sorted, contiguous rows make the order statistics several times faster.
        block = np.array(values[..., start : start + 128].reshape(count, -1).T, order="C")
        block.sort()
        bounds[start : start + 128] = getattr(array_stats, kind)(block, prob)
    return {f"{kind}{100 * prob:g}_{end}": bounds[:, k] for k, end in enumerate(("lb", "ub"))}


def map_estimate(em: Any, idata: Any, draws: Draws) -> np.ndarray:
    """Return the coefficients of a point or a fit, in the order of some draws.

    If ``em`` is True, an estimator is fitted to the training rows.
    """
    from sklearn.utils.validation import check_is_fitted

    from pymc_epgig.em import estimator_for
    from pymc_epgig.em.algorithm import MAPResult

    spec, schema = draws.spec, draws.spec.schema
    kind = estimator_for(spec.family)
    shape = *spec.family.axes, len(schema.feature_names)
    if em is True:
        prior = spec.shrunk.prior if isinstance(spec.shrunk.prior, ShrinkagePrior) else None
        em = kind(prior)
        em._fit_problem(spec.bind(Rows.read(idata)).problem)
        return em.coef_.reshape(shape)[..., draws.features]
    if isinstance(em, Mapping):
        if np.shape(em.get("coef", ())) != shape[::-1]:
            raise ValueError(
                f"em must be a point of idata's model, with a 'coef' of shape {shape[::-1]}. "
                "Pass em=find_map(idata)."
            )
        return np.transpose(em["coef"])[..., draws.features]
    if isinstance(em, MAPResult):
        coef, own = em.coef, em.schema
    elif isinstance(em, kind):
        check_is_fitted(em)
        coef, own = em.coef_, em.schema_
    else:
        raise TypeError(
            f"em must be True or a fitted {kind.__name__}, or else come from find_map or em_map, "
            f"not {type(em).__name__}."
        )
    if set(own.classes or ()) != set(schema.classes or ()):
        raise ValueError(
            f"em has the classes {own.classes}, but idata has {schema.classes}. {_SAME_FIT}"
        )
    names = pd.Index(own.feature_names)
    if odd := names.symmetric_difference(schema.feature_names).tolist():
        raise ValueError(
            f"em and idata must have the same features, but only one has {listing(odd)}. "
            + _SAME_FIT
        )
    if coef.size != np.prod(shape):
        raise ValueError(
            f"em must be a fit of the same family as idata, {spec.family.name}. {_SAME_FIT}"
        )
    coef, classes = coef.reshape(shape)[..., names.get_indexer(draws.names)], own.classes
    # The estimator ignores a categorical response's own order, which the builder follows.
    if not classes or classes == schema.classes:
        return coef
    if spec.family.axes:
        return coef[[classes.index(label) for label in schema.classes or ()]]
    if classes[::-1] != schema.classes:
        raise ValueError(
            f"em orders the classes as {classes}, but idata as {schema.classes}. {_SAME_FIT}"
        )
    return 0.0 - coef
