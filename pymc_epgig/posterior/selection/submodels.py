"""Projection-predictive selection: the smallest submodel that predicts as the full model does."""

import logging
import math
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from threadpoolctl import threadpool_limits

from pymc_epgig._checks import check_count
from pymc_epgig.posterior.draws import SAMPLE_DIMS, WIDTH, Draws, Rows
from pymc_epgig.posterior.importance import Terms
from pymc_epgig.posterior.layout import PROJECTED, in_order
from pymc_epgig.posterior.levels import grouping_columns
from pymc_epgig.posterior.prediction import predict
from pymc_epgig.posterior.saving import without_data
from pymc_epgig.posterior.selection.projection import project
from pymc_epgig.posterior.selection.search import Ranking, candidates, rank
from pymc_epgig.posterior.sets.credible import proxies
from pymc_epgig.posterior.survival import pooled_baseline, stratum_labels
from pymc_epgig.posterior.validation.kfold import describe_folds, elpd_error, held_out_density
from pymc_epgig.posterior.validation.refits import Refits

#: A smaller difference in elpd is of no practical weight, whatever its standard error.
NEGLIGIBLE = 4.0

_log = logging.getLogger("pymc")


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The result of :func:`select`.

    Attributes
    ----------
    by : {"feature", "group"}
        What is ranked and counted.
    size : int
        How many of them are selected. Unpenalized features are not counted.
    rule : str
        How that size was chosen.
    curve : pandas.DataFrame
        A row for each size from 0: the feature or group ``added``; the cross-validated ``elpd``
        and its ``se``; ``elpd_diff``, which is that less the full model's, and its ``dse``; the
        ``gain`` in elpd that the posterior expects of the addition; and its ``stability``, the
        share of folds whose own submodel of that size has it, or another of its credible set.
        For one that is in no set, any that is correlated with it at 0.9 or more counts.
    elpd : float
        The full model's, on the same folds.
    together : str or None
        The grouping whose levels the folds kept whole, as in :func:`kfold`.

    Notes
    -----
    A pickle holds no training rows. It holds the submodel of every size instead, so that a loaded
    selection does all that this one does. Each takes 8 bytes for every draw and feature. A pickle
    holds no levels of a grouping, nor their effects, and so predicts every level as a new one.
    """

    by: str
    size: int
    rule: str
    curve: pd.DataFrame
    elpd: float
    together: str | None = None
    _idata: xr.DataTree = field(kw_only=True)
    _ranking: Ranking = field(kw_only=True)
    #: The projected draws of each size, which take the place of the rows in a pickle.
    _posteriors: tuple[xr.Dataset, ...] = field(default=(), kw_only=True)

    @property
    def ranking(self) -> list[str]:
        """The features or groups in their order of entry, as far as the search went."""
        return self.curve["added"].iloc[1:].tolist()

    @property
    def selected(self) -> list[str]:
        """The first ``size`` of the ranking."""
        return self.ranking[: self.size]

    @property
    def features(self) -> list[str]:
        """The submodel's features: any unpenalized ones, and then those selected."""
        return Draws.read(self._idata).names[self._features].tolist()

    @property
    def columns(self) -> list[Any]:
        """The columns of X behind ``features``, then any grouping columns: names, or positions."""
        schema = Draws.read(self._idata).spec.schema
        positions = dict.fromkeys(schema.feature_columns[self._features].tolist())
        positions |= dict.fromkeys(schema.subset(self._features)[0].inputs.tolist())
        positions |= dict.fromkeys(grouping_columns(schema))
        if strata := schema.row_labels("strata"):
            positions |= dict.fromkeys(strata.columns)
        return [schema.columns[j] if schema.columns else j for j in positions]

    @property
    def _features(self) -> np.ndarray:
        return self._ranking.features[: self._ranking.widths[self.size]]

    @cached_property
    def submodel(self) -> xr.DataTree:
        """Every draw projected onto ``features``, as a result with no training data in it.

        It can be saved, and passed to :func:`predict` and :func:`summary`. Its posterior has any
        random intercepts with their labels, which :func:`without_data` takes out. It has no
        ``r2``, ``n_effects``, ``sparsity`` or ``global_scale``.
        """
        posterior = self._posteriors[self.size] if self._posteriors else self._project(self.size)[0]
        constants = without_data(self._idata)["constant_data"].to_dataset()
        return xr.DataTree.from_dict({"posterior": posterior, "constant_data": constants})

    def _project(self, *sizes: int, keep_levels: bool = True) -> tuple[xr.Dataset, ...]:
        """Return the posterior of the submodel of each of some rising sizes."""
        full, widths = Draws.read(self._idata), self._ranking.widths[list(sizes)].tolist()
        rows = Rows.read(self._idata)
        coords = {dim: self._idata["posterior"][dim].to_numpy() for dim in SAMPLE_DIMS}
        posteriors = []
        for draws in project(full, rows, self._ranking.features[: widths[-1]], widths):
            marks = {PROJECTED: 1, WIDTH: len(draws.features)}
            posterior = draws.to_dataset().assign_coords(coords).assign_attrs(marks)
            if full.family.censored:
                narrow, labels = rows.narrowed(draws.features), stratum_labels(self._idata)
                posterior = posterior.assign(pooled_baseline(draws, narrow, labels))
            posteriors.append(posterior if keep_levels else _anonymous(posterior))
        return tuple(posteriors)

    def __getstate__(self) -> dict[str, Any]:
        submodel = self.submodel.copy()
        submodel["posterior"] = _anonymous(submodel["posterior"].to_dataset())
        return vars(self) | {
            "_idata": without_data(self._idata),
            "_posteriors": self._posteriors or self._project(*self.curve.index, keep_levels=False),
            # Projected by itself, it differs by rounding from the one among all the sizes.
            "submodel": submodel,
        }

    def predict(
        self,
        X_new: Any,
        *,
        offset: Any = None,
        trials: Any = None,
        times: Any = None,
        random_seed: Any = None,
    ) -> xr.DataTree:
        """Call :func:`predict` on the submodel. A data frame needs only ``columns``."""
        return predict(
            self.submodel, X_new, offset=offset, trials=trials, times=times, random_seed=random_seed
        )

    def resize(self, size: int) -> Self:
        """Return the selection at another size on the curve, without refitting."""
        if not isinstance(size, Integral) or size not in self.curve.index:
            raise ValueError(
                f"size must be from 0 to {len(self.ranking)}, not {size!r}. For larger submodels, "
                "call select with a larger max_size."
            )
        return replace(self, size=int(size), rule="the size given to resize")

    def __repr__(self) -> str:
        shown = self.curve.iloc[: self.size + 4].to_string(float_format="{:.1f}".format, na_rep="")
        return (
            f"Selected {self.size} {self.by}{'' if self.size == 1 else 's'}: {self.selected}\n"
            f"Rule: {self.rule}.\nThe full model's elpd is {self.elpd:.1f}."
            f"{describe_folds(self.together)}\n\n{shown}"
        )


def _anonymous(posterior: xr.Dataset) -> xr.Dataset:
    return posterior.drop_dims("level", errors="ignore")


def select(
    idata: xr.DataTree,
    *,
    by: str | None = None,
    max_size: int | None = None,
    min_gain: float = 2.0,
    cv: Any = 10,
    draws: int = 400,
    n_jobs: int | None = -1,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Selection:
    """Find a small submodel that predicts as well as the full model.

    Features are ranked by how well they reproduce the posterior's predictions, and the draws are
    projected onto the first few. To score each size, the fit, the search and the projection are
    all repeated without each fold.

    The size chosen is the smallest whose cross-validated elpd is within one standard error, or
    within 4, of the full model's, and which leaves out no addition that gains over ``min_gain``.
    If no size up to ``max_size`` is that close, the best one is chosen and a warning is logged.
    :doc:`/docs/methods/posterior` gives the method.

    Parameters
    ----------
    idata : xarray.DataTree
        A posterior of a model made by :func:`build_model`, with its training data.
    by : {"feature", "group"}, optional
        By default, by group if some group or categorical column has several features.
    max_size : int, optional
        Where the search stops. By default at twice the number of effects that the posterior
        expects, or 20 if that is more, but before the features outnumber two thirds of the rows.
    min_gain : float
        The elpd that makes an addition worth having, as the posterior from all the rows expects
        it. This keeps weak effects that cross-validation is too noisy to see. Infinity leaves the
        choice to cross-validation, which gives the same size or a smaller one. A whole-number
        weight counts as that many independent rows, so divide whole survey weights by their mean.
    cv, draws, n_jobs, random_seed, progressbar
        As in :func:`kfold`.

    Returns
    -------
    Selection
        Of size 0, if the model has nothing to shrink.

    References
    ----------
    Piironen, Paasiniemi and Vehtari (2020), Projective inference in high-dimensional problems:
    prediction and feature selection, Electronic Journal of Statistics 14.

    Examples
    --------
    >>> from pymc_epgig import build_model, sample
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 20))
    >>> y = 3 * X[:, 7] - 2 * X[:, 9] + rng.standard_normal(100)
    >>> idata = sample(build_model(X, y), draws=200, random_seed=1)
    >>> select(idata, cv=5, random_seed=1).features
    ['x7', 'x9']
    """
    if not min_gain > 0:
        raise ValueError(f"min_gain must be positive, not {min_gain}.")
    idata = in_order(idata)
    refits = Refits.plan(idata, cv)
    if by is None:
        group_sizes = np.bincount(refits.draws.spec.schema.feature_groups)
        by = "group" if group_sizes.max(initial=0) > 1 else "feature"
    terms = Terms.of(refits.draws, by)
    limit = _default_size(terms, refits) if max_size is None else check_count("max_size", max_size)
    with threadpool_limits(1, "blas"):
        ranking = rank(terms, refits.rows, limit)
    limit = len(ranking.terms)
    parts = refits.map(
        partial(_score_sizes, by=by, limit=limit),
        draws=draws,
        n_jobs=n_jobs,
        random_seed=random_seed,
        progressbar=progressbar,
    )
    pointwise = refits.join([scores for scores, _ in parts])
    scores, differences = pointwise[:-1], pointwise[:-1] - pointwise[-1]
    stability = [
        np.mean([not alike.isdisjoint(order[:size]) for _, order in parts])
        for size, alike in enumerate(proxies(idata, terms, ranking.terms), 1)
    ]
    curve = pd.DataFrame(
        {
            "added": [None, *terms.names[ranking.terms]],
            "elpd": scores.sum(axis=1),
            "se": elpd_error(scores, refits),
            "elpd_diff": differences.sum(axis=1),
            "dse": elpd_error(differences, refits),
            "gain": [np.nan, *ranking.gains],
            "stability": [np.nan, *stability],
        }
    ).rename_axis("size")
    size, rule = choose_size(curve, min_gain)
    elpd = float(pointwise[-1].sum())
    return Selection(
        by, size, rule, curve, elpd, refits.together, _idata=idata.copy(), _ranking=ranking
    )


def choose_size(curve: pd.DataFrame, min_gain: float) -> tuple[int, str]:
    """Apply the size rule to a curve, and say what it was."""
    if len(curve) == 1:
        return 0, "there is nothing to select, as no feature is both penalized and varying"
    least = np.flatnonzero(curve["gain"] > min_gain).max(initial=0)
    allowed = curve.iloc[least:]
    close = allowed["elpd_diff"] >= -np.maximum(allowed["dse"], NEGLIGIBLE)
    margin = f"within one standard error, or {NEGLIGIBLE:g}, of the full model's elpd"
    gains = f" that leaves out no gain above {min_gain:g}" if math.isfinite(min_gain) else ""
    if close.any():
        return int(close.idxmax()), f"the smallest size {margin}{gains}"
    rule = f"the best size{gains}, as none up to {curve.index[-1]} is {margin}"
    _log.warning(f"select chose {rule}. A larger max_size may do better.")
    return int(allowed["elpd"].idxmax()), rule


def _default_size(terms: Terms, refits: Refits) -> int:
    free, members = candidates(terms)
    widths = len(free) + np.cumsum([len(features) for features in members.values()])
    response = refits.rows.response
    fewest = min(max(np.count_nonzero(train), train @ response.trials) for train, _ in refits.folds)
    affordable = np.count_nonzero(widths <= 2 / 3 * fewest)
    # The count is of effects beyond two standard errors.
    expected = terms.exceedance(2 / math.sqrt(response.counts.sum())).sum()
    return max(min(max(math.ceil(2 * expected), 20), int(affordable)), 1)


def _score_sizes(
    draws: Draws, train: Rows, test: Rows, *, by: str, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a fold's held-out densities, by size and then in full, and its own ranking."""
    ranking = rank(Terms.of(draws, by), train, limit, gains=False)
    scores = [
        held_out_density(submodel, *(rows.narrowed(submodel.features) for rows in (train, test)))
        for submodel in project(draws, train, ranking.features, ranking.widths.tolist(), rough=True)
    ]
    # A column that is constant in this fold shortens its search.
    scores += scores[-1:] * (limit + 1 - len(scores))
    return np.array([*scores, held_out_density(draws, train, test)]), ranking.terms
