"""K-fold estimates of predictive accuracy, in the form that ArviZ compares."""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDDataLOOKFold
from scipy.stats import norm

from pymc_epgig.families import Response
from pymc_epgig.model.baseline import follow_up, warn_of_late_times
from pymc_epgig.model.draws import (
    MOST_POINTWISE,
    count_observations,
    observation_rows,
    repeats_rows,
    sum_by_subject,
)
from pymc_epgig.model.random_effects import level_matrix, values_of
from pymc_epgig.posterior.draws import Draws, Rows
from pymc_epgig.posterior.layout import in_order
from pymc_epgig.posterior.prediction import label_predictions
from pymc_epgig.posterior.survival import Hazards, bounded, find_knots, read_times
from pymc_epgig.posterior.validation.refits import Refits

_log = logging.getLogger("pymc")


@dataclass(kw_only=True, repr=False)
class KFoldResult(ELPDDataLOOKFold):
    """ArviZ's result of K-fold validation, with each row's held-out prediction."""

    predictions: xr.Dataset
    #: The grouping whose levels the folds kept whole, if any.
    together: str | None = None
    #: The fold that held each row out, unless several shared the count of some row.
    folds: np.ndarray | None = None

    def __str__(self) -> str:
        return super().__str__().rstrip("\n") + describe_folds(self.together)

    __repr__ = __str__


def describe_folds(together: str | None) -> str:
    """Return a line that says which rows the folds kept together, if they did."""
    if together is None:
        return ""
    return f"\nFolds keep the rows of each {together!r} together, so the scores are for new ones."


def kfold(
    idata: xr.DataTree,
    *,
    cv: Any = 10,
    draws: int = 1000,
    times: Any = None,
    n_jobs: int | None = -1,
    random_seed: Any = None,
    progressbar: bool = True,
) -> KFoldResult:
    """Estimate the expected log predictive density by refitting the model without each fold.

    Use it where ``az.loo`` warns of large Pareto k, as it often does with more features than rows.
    A row's log density counts as often as its weight says, so integer weights score as repeated
    rows do. That of a Cox model is what the training rows' partial likelihood gains from the row,
    or from all the rows of a subject or a matched set. :doc:`/docs/methods/posterior` gives the
    method, and says which changes to a built model prevent a refit.

    Parameters
    ----------
    idata : xarray.DataTree
        A posterior of a model made by :func:`build_model`, with its training data. Whichever
        sampler drew it, the refits use the Gibbs sampler.
    cv : int, scikit-learn splitter or iterable of (train, test) pairs
        Each row must be held out once. A number gives shuffled folds, stratified for classes, that
        are the same for every model of the same response unless rows repeat. With random
        intercepts, they keep whole each level of the coarsest grouping that has ten or more.
        They also keep whole each subject or matched set of a Cox model, and each row's trials.
    draws : int
        How many draws each refit keeps, over its two chains. Raise it to tell close models apart,
        or if a warning says that the chains disagree about the held-out rows.
    times : array-like, optional
        For the held-out survival curves of a Cox model, as in :func:`predict`.
    n_jobs : int, optional
        Folds to fit at once, through joblib: in threads, unless another backend is configured.
        The default is one for each processor, and it does not affect the result. Ctrl-C stops
        threads within a second or two, but a Dask worker finishes the fold that it has begun.
    random_seed : int, SeedSequence, Generator or RandomState, optional
    progressbar : bool

    Returns
    -------
    arviz_stats.utils.ELPDDataLOOKFold
        With ``elpd``, ``se``, ``p`` and the pointwise ``elpd_i``. ``az.compare`` takes it.
        Where ``sample_weight`` counts rows, ``elpd_i`` has an entry for each copy of a row.
        Where a Cox model has subjects or matched sets, it has one for each of those.
        Its ``predictions`` is a Dataset with each row's held-out posterior mean of what
        :func:`predict` draws: ``linear``, ``mean`` and any ``survival``. You can compute any
        metric from those. A row of weight 0 is predicted by the full fit. Its ``together`` names
        the grouping whose levels the folds kept whole, if any. Those are then the units of ``se``.
        Its ``folds`` numbers the fold that held each row out, or is None if folds share a count.

    Examples
    --------
    >>> import arviz as az
    >>> from sklearn.datasets import load_diabetes
    >>> from pymc_epgig import build_model, sample
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> models = {"all": build_model(X, y), "age and sex": build_model(X[["age", "sex"]], y)}
    >>> scores = {k: kfold(sample(m, draws=200), cv=3, draws=200) for k, m in models.items()}
    >>> az.compare(scores).index[0]
    'all'
    >>> bool(np.corrcoef(y, scores["all"].predictions["mean"])[0, 1] > 0.6)
    True
    """
    idata = in_order(idata)
    refits = Refits.plan(idata, cv)
    family, response, labels = (
        refits.draws.family,
        refits.rows.response,
        idata["observed_data"]["y"],
    )
    if family.censored:
        given, times = times, read_times(times, find_knots(response)[-1], labels.size)
        if given is not None:
            warn_of_late_times(times, follow_up(response, np.unique(response.stratum_codes)))
    elif times is not None:
        raise ValueError(f"A {family.name} model has no survival curves. Leave times out.")
    parts = refits.map(
        partial(_held_out, times=times),
        draws=draws,
        n_jobs=n_jobs,
        random_seed=random_seed,
        progressbar=progressbar,
    )
    pointwise, weights = refits.join([density for density, _ in parts]), response.weights
    optimism = weights * _fitted_density(refits.draws, refits.rows) - pointwise
    elpd_i, p_i = _by_observation(labels, response, pointwise, optimism)
    held = np.array([test > 0 for _, test in refits.folds])
    return KFoldResult(
        predictions=_join_predictions(refits, [means for _, means in parts], labels, times),
        elpd=float(pointwise.sum()),
        together=refits.together,
        folds=held.argmax(axis=0) if held.sum(axis=0).max() == 1 else None,
        se=float(elpd_error(pointwise, refits)),
        p=float(optimism.sum()),
        n_samples=draws,
        n_data_points=elpd_i.size,
        scale="log",
        warning=False,
        good_k=None,  # type: ignore[arg-type]
        elpd_i=elpd_i,
        n_folds=len(parts),
        p_kfold_i=p_i,
    )


def _by_observation(labels: Any, response: Response, *totals: np.ndarray) -> list[xr.DataArray]:
    """Label the rows' weighted scores, and share that of a counted row among its copies."""
    if len(response.subjects):
        coords = {"subject": np.arange(response.subjects.max() + 1)}
        return [xr.DataArray(sum_by_subject(total, response), coords) for total in totals]
    weights = response.weights
    scores = [xr.DataArray(total, labels.coords, labels.dims) for total in totals]
    if not repeats_rows(weights):
        return scores
    if count_observations(weights) > MOST_POINTWISE:
        _log.warning(
            "sample_weight counts too many observations to keep a score for each, so elpd_i has "
            "one for each row. Compare models by elpd and se, which are still right, and ignore "
            "the dse and the weight of az.compare."
        )
        return scores
    rows = observation_rows(weights)
    return [score[rows] / weights[rows] for score in scores]


def _held_out(
    draws: Draws, train: Rows, test: Rows, *, times: np.ndarray | None
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    return held_out_density(draws, train, test), _predict_means(draws, train, test, times)


def _predict_means(
    draws: Draws, train: Rows, test: Rows, times: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Return the posterior means of the predictions, with the rows on the last axis."""
    means: dict[str, np.ndarray] = {}
    # The baseline's noise is averaged out, so any stream will do.
    rng, depth = np.random.default_rng(0), draws.family.n_classes if times is None else len(times)
    for batch in draws.batches(test.X.shape[0] * (1 + depth)):
        linear = batch.at(test) + test.response.offsets
        mean = draws.family.mean(batch.parameters, bounded(draws.family, linear))
        values = {"linear": linear, "mean": mean}
        if times is not None:
            # The rows that were followed longest may be held out.
            strata = test.response.stratum_codes
            hazards = Hazards.draw(batch, train, times, strata, rng, extended=True)
            values["survival"] = hazards.survival(linear).mT
        means = {k: means.get(k, 0) + v.sum(axis=(0, 1)) / draws.size for k, v in values.items()}
    return means


def _join_predictions(
    refits: Refits, parts: list[dict], labels: Any, times: np.ndarray | None
) -> xr.Dataset:
    """Put the folds' predictions in order. A row whose weight they share gets their average."""
    rows, weights = refits.rows, refits.rows.response.weights
    means = {
        name: refits.join([part[name] for part in parts]) / np.where(weights, weights, 1.0)
        for name in parts[0]
    }
    if not weights.all():
        # A row of no weight is in no fold, but the full fit has not seen it either.
        unseen = _predict_means(refits.draws, rows, rows.weighted(1.0 * (weights == 0)), times)
        for name, values in unseen.items():
            means[name][..., weights == 0] = values
    curves = means.pop("survival", None)
    predictions = label_predictions(refits.draws.spec, means, labels.dims, labels.coords)
    if times is None or curves is None:
        return predictions
    ends = follow_up(rows.response, rows.response.stratum_codes)
    curves = np.where(times > ends[:, None], np.nan, curves.T)
    return predictions.assign(survival=((*labels.dims, "time"), curves)).assign_coords(time=times)


def held_out_density(draws: Draws, train: Rows, test: Rows) -> np.ndarray:
    """Return the log of each test row's density, averaged over the draws, and not yet weighted."""
    if draws.spreads is None or not draws.family.quadratic:
        return _mean_density(draws, train, test)
    # A new level's effects are just more normal noise. Few draws of them would come near a row, if
    # levels differ by many noise sds.
    response, values = test.response, values_of(test.response)
    seen = np.isin(response.levels, train.response.levels)
    known = Rows(test.X, response._replace(level_values=values * seen))

    def log_density(batch: Draws) -> np.ndarray:
        unknown = np.square(batch.random_root.mT @ (values * ~seen)).sum(axis=-2)
        sd = np.sqrt(batch.parameters[0][..., None] ** 2 + unknown)
        return norm.logpdf(response.y, batch.at(known) + response.offset, sd)[0]

    return _log_mean(map(log_density, draws.batches(values.size)))


def _mean_density(draws: Draws, train: Rows, test: Rows) -> np.ndarray:
    if draws.family.censored:
        return _mean_by_subject(_partial_gains(draws, train, test), test.response)
    return _log_mean(
        draws.family.log_predictive(test.response, batch.parameters, batch.at(test))[0]
        for batch in draws.batches(test.X.shape[0])
    )


def _partial_gains(draws: Draws, train: Rows, test: Rows) -> Iterator[np.ndarray]:
    """Yield batches of what the training rows' log partial likelihood gains from each test row."""
    held, n = test.response, test.X.shape[0]
    joined = held._replace(weights=np.zeros(n)).followed_by(train.response)
    # An event is less likely among more rows. This puts it on the scale of the whole table.
    shift = held.events * math.log1p(held.weights.sum() / train.response.weights.sum())
    # A stratum that is held out whole, as a matched set is, can be judged only against itself.
    apart = np.flatnonzero(~np.isin(held.stratum_codes, train.response.stratum_codes))
    alone = held.take(apart)
    for batch in draws.batches(len(joined.y)):
        predictor = np.concatenate([batch.at(test), batch.at(train)], axis=-1)[0]
        gains = draws.family.log_predictive(joined, (), predictor)[:, :n] - shift
        if len(apart):
            own = draws.family.log_density(alone, (), predictor[:, apart])
            gains[:, apart] = own / alone.weights
        yield gains


def _fitted_density(draws: Draws, rows: Rows) -> np.ndarray:
    """Return the same for the rows that the draws were fitted to."""
    X, response = rows
    weights = np.where(response.weights, response.weights, 1.0)
    batches = (
        draws.family.log_density(response, batch.parameters, batch.at(rows))[0] / weights
        for batch in draws.batches(X.shape[0])
    )
    return _mean_by_subject(batches, response)


def _subject_weights(response: Response) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean weight of each subject's rows, and how many have any, or else 0 and 1."""
    n_rows = np.maximum(sum_by_subject(np.sign(response.weights), response), 1)
    return sum_by_subject(response.weights, response) / n_rows, n_rows


def _mean_by_subject(batches: Iterable[np.ndarray], response: Response) -> np.ndarray:
    """Return :func:`_log_mean`. Any subject's rows are one observation, and share its score."""
    if not len(response.subjects):
        return _log_mean(batches)
    weights, n_rows = _subject_weights(response)
    shares = response.weights / np.where(weights, weights, 1.0)[response.subjects]
    scores = _log_mean(sum_by_subject(shares * logs, response) for logs in batches)
    return (scores / n_rows)[response.subjects]


def _log_mean(batches: Iterable[np.ndarray]) -> np.ndarray:
    """Return the log of the mean exponential over all the first axes, overwriting the batches."""
    total: Any = -np.inf
    count = 0
    for logs in batches:
        # A count far from every draw's mean may have no density at all in floating point.
        peak = logs.max(axis=0).clip(np.finfo(float).min)
        logs -= peak
        with np.errstate(divide="ignore"):
            total = np.logaddexp(total, peak + np.log(np.exp(logs, out=logs).sum(axis=0)))
        count += len(logs)
    return total - math.log(count)


def elpd_error(pointwise: np.ndarray, refits: Refits) -> np.ndarray:
    """Return the standard error of the sum of the rows' weighted scores, along the last axis."""
    response, together = refits.rows.response, refits.subjects
    if not len(response.subjects):
        return standard_error(pointwise, response.weights, together)
    if together is not None:
        together = together[np.unique(response.subjects, return_index=True)[1]]
    weights = _subject_weights(response)[0]
    return standard_error(sum_by_subject(pointwise, response), weights, together)


def standard_error(
    pointwise: np.ndarray, weights: np.ndarray, subjects: np.ndarray | None = None
) -> np.ndarray:
    """Return the standard error of a sum of weighted values: ArviZ's, for repeated rows.

    The rows of one of the ``subjects`` rise and fall together, so they count as one value.
    """
    values = pointwise / np.where(weights, weights, 1.0)
    mean = pointwise.sum(axis=-1, keepdims=True) / weights.sum()
    if subjects is not None:
        totals = (pointwise - mean * weights) @ level_matrix(subjects[None], subjects.max() + 1)
        return np.linalg.norm(totals, axis=-1)
    return np.sqrt(np.square(values - mean) @ weights)
