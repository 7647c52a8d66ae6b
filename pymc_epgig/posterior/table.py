"""The table of effects, ranked by importance."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_epgig._checks import check_number
from pymc_epgig.gibbs.convergence import diagnose
from pymc_epgig.posterior.importance import Terms, interval, map_estimate, moments
from pymc_epgig.posterior.sets.inclusion import p_nonzero
from pymc_epgig.posterior.shares import block_table, feature_parts
from pymc_epgig.posterior.source import Source


def summary(
    idata: xr.DataTree,
    *,
    by: Any = "feature",
    em: Any = False,
    threshold: float | None = None,
    var_name: str | Sequence[str] | None = None,
    X: Any = None,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
) -> pd.DataFrame:
    """Tabulate the effects, from the most important down.

    The *size* of an effect is ``|coef| * sd(x) / sd(y)``: the change in the response, in its own
    standard deviations, for one of the feature. In a model with a link it is the change on that
    scale, such as log odds. Under Student's t, ``sd(y)`` is a robust estimate. The size of a group,
    or of a feature's classes, is the Euclidean norm of their sizes.

    Parameters
    ----------
    idata : xarray.DataTree
        A posterior of a model made by :func:`build_model`, or a submodel from :func:`select`.
    by : {"feature", "group", "block"}, sequence or mapping
        What a row stands for. The levels of a categorical column form a group. To group in another
        way, give a label for each column or feature, or a mapping from some of them to labels.
    em : bool, EPGIGRegressor, EPGIGClassifier or EPGIGSurvival
        A fitted estimator whose coefficients to show as ``em_estimate``, or True to tune one to
        the training data. That is a separate fit under its own penalty, not this posterior's mode.
    threshold : float, optional
        Adds ``p_exceeds``, the probability that one standard deviation of the feature moves the
        response by more than this many noise standard deviations. Logistic noise has the
        standard deviation π/√3, so that 0.1 stands for 0.18 in log odds.
    var_name : str or sequence of str, optional
        The coefficients, in a PyMC or Bambi model of your own. A variable may be a scalar, a
        vector, or a matrix over features and classes.
    X : array-like, sparse matrix or data frame, optional
        The columns that ``var_name`` multiplies. They are matched by name if they have the
        variable's labels, and else by position. Without them, sizes are in the variable's units,
        and ``p_nonzero`` is the probability of an effect over two of its posterior sds.
    ci_prob : float, optional
    ci_kind : {"eti", "hdi"}, optional
        The interval's probability and kind. The defaults are ArviZ's: 0.89, with equal tails.

    Returns
    -------
    pandas.DataFrame
        By feature, in the user's units: ``mean``, ``sd``, the interval and any ``em_estimate``.
        Then ``importance`` (the mean size), ``p_sign`` (the probability of the likelier sign),
        ``p_nonzero``, ``r_hat``, ``ess_bulk`` and any ``group`` and ``block``. A multinomial model
        has a row for each feature and class. A Cox model also has ``hazard_ratio``, with its
        interval.

        ``p_nonzero`` is the probability that the fit needs the feature or group: that the others
        could not make up for it to within a standard error. Near-copies share it, so see
        :func:`credible_sets` for "one of these".

        Any unpenalized features follow the ranking, marked in ``unpenalized``. A constant column
        comes last, with an effect of 0, no sign and no diagnostics.

        By group, ``mean``, ``sd``, the interval and ``em_estimate`` describe the group's size,
        and the diagnostics are the worst among its ``n_features``.

        By block, there are also rows for any unpenalized features and for each grouping. ``share``
        is the part's covariance with the linear predictor over that predictor's variance, so the
        shares sum to 1. ``scale`` and ``sparsity`` are posterior medians. A grouping's ``scale``
        is its ``random_sd``.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from pymc_epgig import build_model, sample
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> table = summary(sample(build_model(X, y), draws=200, random_seed=1))
    >>> sorted(table.index[:2])
    ['bmi', 's5']
    """
    source = Source.read(idata, var_name, X)
    if isinstance(by, str) and by == "block":
        if source.foreign or threshold is not None or not (em is False or em is None):
            raise ValueError("by='block' cannot go with var_name, em or threshold.")
        return block_table(idata, source, ci_prob, ci_kind)
    draws, terms = source.draws, Terms.of(source.draws, by)
    estimate = em_estimate(em, idata, source)
    if threshold is not None:
        if source.foreign:
            raise ValueError("threshold is in noise sds, which var_name's model does not state.")
        threshold = check_number("threshold", threshold, positive=True)
    # Any classes come one after the other, each with all the features.
    repeats, grouped = math.prod(draws.coef.shape[2:-1]), terms.names.name == "group"
    coef = draws.coef.reshape(*draws.shape, repeats * len(terms.codes))

    values = np.stack([terms.sizes(chain) for chain in draws.coef]) if grouped else coef
    bounds = interval(values, ci_prob, ci_kind)
    columns = moments(values) | bounds
    if draws.family.censored and not grouped:
        names = "hazard_ratio", "hazard_ratio_lb", "hazard_ratio_ub"
        with np.errstate(over="ignore"):
            columns |= dict(zip(names, np.exp([columns["mean"], *bounds.values()]), strict=True))
    if estimate is not None:
        columns["em_estimate"] = terms.sizes(estimate) if grouped else estimate.ravel()
    if not grouped:
        likelier = np.maximum((coef > 0).mean(axis=(0, 1)), (coef < 0).mean(axis=(0, 1)))
        columns["importance"] = terms.importance
        columns["p_sign"] = np.where(np.tile(draws.unit, repeats) > 0, likelier, np.nan)
    columns["p_nonzero"] = p_nonzero(source, terms)
    if threshold is not None:
        columns["p_exceeds"] = terms.exceedance(threshold)

    columns["r_hat"], columns["ess_bulk"] = diagnose(coef)
    schema = draws.spec.schema
    if grouped:
        for name, worst in ("r_hat", "max"), ("ess_bulk", "min"):
            members = pd.Series(columns[name]).groupby(np.tile(terms.codes, repeats))
            columns[name] = members.agg(worst).to_numpy()
        columns["n_features"] = terms.widths
    elif schema.grouped:
        groups = Terms.of(draws, "group")
        columns["group"] = groups.names[groups.codes].to_numpy()
    if schema.block_names and not grouped:
        parts, codes = feature_parts(draws)
        columns["block"] = np.array(parts, dtype=object)[codes]
    if terms.unpenalized.any():
        columns["unpenalized"] = terms.unpenalized

    order, index = terms.listed(columns["p_nonzero"] <= 0.5), terms.names
    if not grouped and draws.coef.ndim > 3:
        columns = {name: np.resize(column, coef.shape[-1]) for name, column in columns.items()}
        order = (order[:, None] + len(index) * np.arange(repeats)).ravel()
        index = pd.MultiIndex.from_product(
            [pd.Index(schema.classes, name="class"), index]
        ).swaplevel()
    return pd.DataFrame(columns, index=index).iloc[order]


def em_estimate(em: Any, idata: xr.DataTree, source: Source) -> np.ndarray | None:
    """Return the coefficients that the argument ``em`` asks for, if it does."""
    if em is False or em is None:
        return None
    if source.foreign:
        raise ValueError("em needs a model made by build_model, so it cannot go with var_name.")
    return map_estimate(em, idata, source.draws)
