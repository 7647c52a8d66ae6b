"""The table of effects, ranked by importance."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_epgig._checks import check_number
from pymc_epgig.gibbs.convergence import diagnose
from pymc_epgig.posterior.draws import Draws
from pymc_epgig.posterior.effects import Terms, interval, map_estimate


def summary(
    idata: xr.DataTree,
    *,
    by: str = "feature",
    em: Any = False,
    threshold: float = 0.1,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
) -> pd.DataFrame:
    """Tabulate the effects, from the most important down.

    The *size* of an effect is ``|coef| * sd(x) / sd(y)``: the change in the response, in its own
    standard deviations, for one of the feature. In a logistic model it is the change in log odds.
    Under Student's t, ``sd(y)`` is a robust estimate and the noise sd stands for ``sigma``.
    The size of a group is the Euclidean norm of its features' sizes.

    Parameters
    ----------
    idata : xarray.DataTree
        A posterior of a model made by :func:`build_model`, or a submodel from :func:`select`.
    by : {"feature", "group"}
        What a row stands for. The levels of a categorical column form a group.
    em : bool, EPGIGRegressor or EPGIGClassifier
        A fitted estimator whose coefficients to show as ``em_estimate``, or True to tune one to
        the training data. That is a separate fit under its own penalty, not this posterior's mode.
    threshold : float
        An effect is practically non-zero if one standard deviation of the feature moves the
        response by more than this many noise standard deviations. Logistic noise has the
        standard deviation π/√3, so that 0.1 stands for 0.18 in log odds.
    ci_prob : float, optional
    ci_kind : {"eti", "hdi"}, optional
        The interval's probability and kind. The defaults are ArviZ's: 0.89, with equal tails.

    Returns
    -------
    pandas.DataFrame
        By feature, in the user's units: ``mean``, ``sd``, the interval and any ``em_estimate``.
        Then ``importance`` (the mean size), ``p_sign`` (the probability of the likelier sign),
        ``p_nonzero`` (of a practically non-zero effect), ``r_hat``, ``ess_bulk`` and any ``group``.
        A constant column has an effect of 0, with no sign and no diagnostics.

        By group, ``mean``, ``sd``, the interval and ``em_estimate`` describe the group's size,
        and the diagnostics are the worst among its ``n_features``.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from pymc_epgig import build_model, sample
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> table = summary(sample(build_model(X, y), draws=200, random_seed=1))
    >>> sorted(table.index[table["p_nonzero"] > 0.95])
    ['bmi', 'bp', 's5']
    """
    threshold = check_number("threshold", threshold, positive=True)
    draws = Draws.read(idata)
    terms, coef = Terms.of(draws, by), draws.coef
    values = coef if by == "feature" else np.stack([terms.sizes(chain) for chain in coef])
    mean = values.mean(axis=(0, 1))
    squares = sum(np.square(chain - mean).sum(axis=0) for chain in values)
    columns = {"mean": mean, "sd": np.sqrt(squares / max(draws.intercept.size - 1, 1))}
    columns |= interval(values, ci_prob, ci_kind)
    if em is not False and em is not None:
        estimate = map_estimate(em, idata, draws)
        columns["em_estimate"] = estimate if by == "feature" else terms.sizes(estimate)
    if by == "feature":
        likelier = np.maximum((coef > 0).mean(axis=(0, 1)), (coef < 0).mean(axis=(0, 1)))
        columns["importance"] = terms.importance
        columns["p_sign"] = np.where(draws.unit > 0, likelier, np.nan)
    columns["p_nonzero"] = terms.exceedance(threshold)

    rhat, ess = (pd.Series(statistic).groupby(terms.codes) for statistic in diagnose(coef))
    columns |= {"r_hat": rhat.max().to_numpy(), "ess_bulk": ess.min().to_numpy()}
    schema = draws.record.schema
    if by == "group":
        columns["n_features"] = np.bincount(terms.codes)
    elif schema.column_groups is not None or schema.factors:
        groups = Terms.of(draws, "group")
        columns["group"] = groups.names[groups.codes]
    return pd.DataFrame(columns, index=terms.names).iloc[terms.ranking]
