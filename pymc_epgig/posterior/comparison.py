"""K-fold estimates of predictive accuracy, in the form that ArviZ compares."""

import math
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDDataLOOKFold

from pymc_epgig.posterior.draws import Draws, Rows
from pymc_epgig.posterior.refits import Refits


def kfold(
    idata: xr.DataTree,
    *,
    cv: Any = 10,
    draws: int = 1000,
    n_jobs: int | None = -1,
    random_seed: Any = None,
    progressbar: bool = True,
) -> ELPDDataLOOKFold:
    """Estimate the expected log predictive density by refitting the model without each fold.

    Use it where ``az.loo`` warns of large Pareto k, as it often does with more features than rows.
    A row's log density counts as often as its weight says, so integer weights score as repeated
    rows do.

    Parameters
    ----------
    idata : xarray.DataTree
        A posterior of a model made by :func:`build_model`, with its training data. Whichever
        sampler drew it, the refits use the Gibbs sampler.
    cv : int, scikit-learn splitter or iterable of (train, test) pairs
        Each row must be held out once. A number gives shuffled folds, stratified for classes, that
        are the same for every model of the same response unless rows repeat.
    draws : int
        How many draws each refit keeps, over its two chains. They are thinned as ``idata`` was.
    n_jobs : int, optional
        Folds to fit at once, through joblib: in threads, unless another backend is configured.
        It does not affect the result.
    random_seed : int, SeedSequence, Generator or RandomState, optional
    progressbar : bool

    Returns
    -------
    arviz_stats.utils.ELPDDataLOOKFold
        With ``elpd``, ``se``, ``p`` and the pointwise ``elpd_i``. ``az.compare`` takes it.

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
    """
    refits = Refits.plan(idata, cv)
    parts = refits.map(
        _held_out, draws=draws, n_jobs=n_jobs, random_seed=random_seed, progressbar=progressbar
    )
    pointwise, labels = refits.join(parts), idata["observed_data"]["y"]
    weights = refits.rows.response.weights
    optimism = weights * log_density(refits.draws, refits.rows) - pointwise
    return ELPDDataLOOKFold(
        elpd=float(pointwise.sum()),
        se=float(standard_error(pointwise, weights)),
        p=float(optimism.sum()),
        n_samples=draws,
        n_data_points=len(pointwise),
        scale="log",
        warning=False,
        good_k=None,  # type: ignore[arg-type]
        elpd_i=xr.DataArray(pointwise, labels.coords, labels.dims),
        n_folds=len(parts),
        p_kfold_i=xr.DataArray(optimism, labels.coords, labels.dims),
    )


def _held_out(draws: Draws, train: Rows, test: Rows) -> np.ndarray:
    return log_density(draws, test)


def log_density(draws: Draws, rows: Rows) -> np.ndarray:
    """Return the log of each row's density, averaged over the draws, and not yet weighted."""
    X, response = rows
    response = response._replace(weights=np.sign(response.weights))
    total = np.full(X.shape[0], -np.inf)
    for batch in draws.batches(X.shape[0]):
        density = draws.family.log_density(response, batch.parameters, batch.predictor(X))[0]
        peak = density.max(axis=0)
        density -= peak
        total = np.logaddexp(total, peak + np.log(np.exp(density, out=density).sum(axis=0)))
    return total - math.log(draws.intercept.size)


def standard_error(pointwise: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the standard error of a sum of weighted values: ArviZ's, for repeated rows."""
    values = pointwise / np.where(weights, weights, 1.0)
    mean = pointwise.sum(axis=-1, keepdims=True) / weights.sum()
    return np.sqrt(np.square(values - mean) @ weights)
