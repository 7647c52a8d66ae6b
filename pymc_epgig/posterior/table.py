"""The table of effects, ranked by importance."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from pymc_epgig._checks import check_number
from pymc_epgig.gibbs.convergence import diagnose
from pymc_epgig.model.spec import ModelSpec
from pymc_epgig.posterior.draws import Draws
from pymc_epgig.posterior.importance import Terms, interval, map_estimate, moments
from pymc_epgig.posterior.printing import Report
from pymc_epgig.posterior.references import against_references, without_shifts
from pymc_epgig.posterior.sets.inclusion import by_class, p_nonzero, p_nonzero_against_references
from pymc_epgig.posterior.shares import block_table, feature_parts
from pymc_epgig.posterior.source import Source

_log = logging.getLogger("pymc")

_NEEDS_X = (
    "p_nonzero is NaN, because it is computed from the columns that var_name multiplies in your "
    "model. Pass them as X."
)
_NEEDS_ROWS = (
    "p_nonzero is NaN where it needs the training data, which this result no longer holds. Call "
    "summary on the full result. without_data stores p_nonzero only for by='feature', with the "
    "default reference levels, and for by='group'."
)


def summary(
    idata: Any,
    *,
    by: Any = "feature",
    reference: Mapping[Any, Any] | None = None,
    em: Any = False,
    threshold: float | None = None,
    var_name: str | Sequence[str] | None = None,
    X: Any = None,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
) -> pd.DataFrame:
    """Tabulate the effects, from the most important down.

    Effects are ranked by their *size*, ``|coef| * sd(x) / sd(y)``: the change in the response, in
    its standard deviations, for one standard deviation of the feature. With a link function it is
    the change on that scale, such as log odds. The size of a group, or of a feature's classes, is
    the Euclidean norm of their sizes. :doc:`/docs/methods/posterior` has the details.

    Parameters
    ----------
    idata : xarray.DataTree or estimator
        A posterior of a model made by :func:`build_model`, a submodel from :func:`select`, or a
        fitted estimator. For an estimator, the only other argument is ``reference``.
    by : {"feature", "group", "block"}, sequence or mapping
        What a row stands for. The levels of a categorical column form a group. To group in another
        way, give a label for each column or feature, or a mapping from some of them to labels.
    reference : mapping, optional
        The level with which a categorical column's others are compared, such as
        ``{"site": "north"}``. By default it is the first.
    em : bool, mapping or estimator
        Adds the column ``em_estimate``. Pass the result of :func:`find_map` to show this
        posterior's own mode. Pass a fitted estimator to show its coefficients, or True to tune one
        to the same data, family and terms. An estimator has its own penalty, so its coefficients
        are not this posterior's mode.
    threshold : float, optional
        Adds ``p_exceeds``, the probability that one standard deviation of the feature moves the
        response by more than this many noise standard deviations. Logistic noise has the
        standard deviation π/√3, so that 0.1 stands for 0.18 in log odds.
    var_name : str or sequence of str, optional
        The name of the coefficients in a PyMC or Bambi model of your own. It may be a variable of
        any shape, or a list of scalars and vectors such as ``["dose", "c(u, v, w)"]``. Dimensions
        that X does not cover, such as the equations of an autoregression, are listed as classes.
    X : array-like, sparse matrix, data frame or mapping, optional
        The numeric columns that ``var_name`` multiplies. They are matched by name if they have the
        variable's labels, and otherwise by position. Without them, sizes are in the variable's
        units, and ``p_nonzero`` is NaN.

        If the variable has several dimensions, you can name those that run over the columns, as in
        ``X={"lag": X}`` or ``X={("lag", "series"): X}``, where the last varies fastest. Otherwise
        they are found from the names of X's own dimensions or column index, then from its labels,
        and then from its number of columns.
    ci_prob : float, optional
    ci_kind : {"eti", "hdi"}, optional
        The interval's probability and kind. The defaults are ArviZ's: 0.89, with equal tails.

    Returns
    -------
    pandas.DataFrame
        A row for each feature or, in a multinomial model, for each feature and class. Unpenalized
        features follow the ranked ones. Constant columns and reference levels come last, with an
        effect of 0.

        - ``mean``, ``sd`` and the interval describe the coefficient, in the units of the data. For
          a categorical level, they describe its difference from the level in ``reference``.
        - ``hazard_ratio``, with its bounds, holds their exponentials in a Cox model.
        - ``importance`` is the posterior mean of the size.
        - ``p_sign`` is the probability of the likelier sign.
        - ``p_nonzero`` is the probability that the fit needs the effect, because the other columns
          cannot make up for it. Correlated columns share it, so see :func:`credible_sets` too. It
          is NaN for an unpenalized feature, which is always in the model, and where it needs
          training data that the result lacks. :doc:`/docs/methods/credible_sets` defines it.
        - ``r_hat`` and ``ess_bulk`` are the convergence diagnostics of ``az.summary``.
        - ``group``, ``block`` and ``unpenalized`` appear if the model has any.

        By group, ``mean``, ``sd``, the interval and ``em_estimate`` describe the group's size,
        and the diagnostics are the worst among its ``n_features``.

        By block, there are also rows for any unpenalized features and for each grouping. ``share``
        is the part's covariance with the linear predictor over that predictor's variance, so the
        shares sum to 1. ``scale`` and ``sparsity`` are posterior medians. A grouping's ``scale``
        is its ``random_sd``.

        An estimator has no intervals. Its table holds ``estimate``, any ``hazard_ratio`` and
        ``reference``, and an ``importance`` of ``|estimate| * sd(x)``.

        The table is rounded when it is printed or shown in a notebook. In print, a last line names
        any columns for which there was no room. ``to_string()`` shows everything.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from pymc_epgig import build_model, sample
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> table = summary(sample(build_model(X, y), draws=200, random_seed=1))
    >>> sorted(table.index[:2])
    ['bmi', 's5']
    """
    if hasattr(idata, "get_params"):
        others = em or None, threshold, var_name, X, ci_prob, ci_kind
        if not (isinstance(by, str) and by == "feature") or any(v is not None for v in others):
            raise ValueError(
                "An estimator has no posterior draws, so summary takes only reference with it. "
                "Leave the other arguments out, or pass the result of sample(build_model(X, y))."
            )
        return _estimator_table(idata, reference)
    source = Source.read(idata, var_name, X)
    if isinstance(by, str) and by == "block":
        if source.foreign or threshold is not None or not (em is False or em is None):
            raise ValueError(
                "by='block' cannot go with var_name, em or threshold. Leave those out, or use "
                "by='feature' or by='group'."
            )
        return Report(block_table(idata, source, ci_prob, ci_kind))
    if threshold is not None:
        if source.foreign:
            raise ValueError(
                "threshold is measured in standard deviations of the noise, which are unknown for "
                "a model of your own. Leave it out when you pass var_name."
            )
        threshold = check_number("threshold", threshold, positive=True)
    listed = Listed.of(source, by, reference, em_estimate(em, idata, source))
    terms, grouped = listed.terms, listed.grouped
    draws = terms.draws
    # Any classes come one after the other, each with all the features.
    repeats = math.prod(draws.coef.shape[2:-1])
    coef = draws.coef.reshape(*draws.shape, repeats * len(terms.codes))

    values = np.stack([terms.sizes(chain) for chain in draws.coef]) if grouped else coef
    bounds = interval(values, ci_prob, ci_kind)
    columns = moments(values) | bounds
    if draws.family.censored and not grouped:
        names = "hazard_ratio", "hazard_ratio_lb", "hazard_ratio_ub"
        with np.errstate(over="ignore"):
            columns |= dict(zip(names, np.exp([columns["mean"], *bounds.values()]), strict=True))
    if any(listed.references):
        columns["reference"] = listed.references
    if (estimate := listed.estimate) is not None:
        columns["em_estimate"] = terms.sizes(estimate) if grouped else estimate.ravel()
    if not grouped:
        columns["importance"] = terms.importance
        columns["p_sign"] = np.where(np.tile(draws.unit, repeats) > 0, p_sign(coef), np.nan)
    columns["p_nonzero"] = listed.p_nonzero
    if source.cellwise and not grouped:
        columns["p_nonzero"] = np.concatenate(
            [p_nonzero(*part) for part in by_class(source, terms)]
        )
    if np.isnan(listed.p_nonzero[~terms.unpenalized]).any():
        _log.warning(_NEEDS_X if source.foreign else _NEEDS_ROWS)
    if threshold is not None:
        columns["p_exceeds"] = terms.exceedance(threshold)
    columns["r_hat"], columns["ess_bulk"] = diagnose(coef)
    if grouped:
        for name, worst in ("r_hat", "max"), ("ess_bulk", "min"):
            members = pd.Series(columns[name]).groupby(np.tile(terms.codes, repeats))
            columns[name] = members.agg(worst).to_numpy()
    return _arranged(columns | _memberships(terms), terms, listed.order)


class Listed(NamedTuple):
    """The rows of a summary or of a forest, which the data identify.

    Attributes
    ----------
    terms : Terms
        In their draws, a level is against its reference or, in a group, against the levels' mean.
    references : ndarray of str
        The reference of each term that is a level. It is blank for the others.
    p_nonzero : ndarray
    estimate : ndarray or None
        Any coefficients from EM, in the same form as the draws.
    """

    terms: Terms
    references: np.ndarray
    p_nonzero: np.ndarray
    estimate: np.ndarray | None

    @classmethod
    def of(cls, source: Source, by: Any, reference: Any, estimate: np.ndarray | None) -> Self:
        """Take the arguments of :func:`summary`, and the result of :func:`em_estimate`."""
        given = Terms.of(source.draws, by)
        grouped = given.names.name == "group"
        if grouped and reference is not None:
            raise ValueError(
                "reference goes with by='feature', since a group's row covers all its levels. "
                "Leave out either reference or by."
            )

        def identified(draws: Draws) -> tuple[Draws, np.ndarray]:
            if grouped:
                return without_shifts(draws), np.full(len(given.names), "", dtype=object)
            return against_references(draws, reference)

        draws, references = identified(source.draws)
        terms = replace(given, draws=draws) if grouped else Terms.of(draws, by)
        shares = (
            p_nonzero(source, given) if grouped else p_nonzero_against_references(source, reference)
        )
        if estimate is not None:
            estimate = identified(replace(source.draws, coef=estimate[None, None]))[0].coef[0, 0]
        return cls(terms, references, shares, estimate)

    @property
    def grouped(self) -> bool:
        """Whether the terms are groups, and not single features."""
        return self.terms.names.name == "group"

    @property
    def order(self) -> np.ndarray:
        """The terms, from the first row down."""
        return self.terms.listed(self.p_nonzero <= 0.5)


def p_sign(values: np.ndarray) -> np.ndarray:
    """Return the probability of the likelier sign, given draws shaped (chain, draw, variable)."""
    return np.maximum((values > 0).mean(axis=(0, 1)), (values < 0).mean(axis=(0, 1)))


def _memberships(terms: Terms) -> dict[str, np.ndarray]:
    """Return the columns that say what each term holds or belongs to."""
    draws, schema, columns = terms.draws, terms.draws.spec.schema, {}
    if terms.names.name == "group":
        columns["n_features"] = terms.widths
    else:
        if schema.grouped:
            groups = Terms.of(draws, "group")
            columns["group"] = groups.names[groups.codes].to_numpy()
        if schema.block_names:
            parts, codes = feature_parts(draws)
            columns["block"] = np.array(parts, dtype=object)[codes]
    if terms.unpenalized.any():
        columns["unpenalized"] = terms.unpenalized
    return columns


def _arranged(columns: dict[str, np.ndarray], terms: Terms, order: np.ndarray) -> Report:
    """Return the table with its terms in an order, and a feature's classes one below the other."""
    index, coef = terms.names, terms.draws.coef
    if index.name == "feature" and coef.ndim > 3:
        classes = pd.Index(terms.draws.spec.schema.classes, name="class")
        columns = {name: np.resize(column, coef[0, 0].size) for name, column in columns.items()}
        order = (order[:, None] + len(index) * np.arange(len(classes))).ravel()
        index = pd.MultiIndex.from_product([classes, index]).swaplevel()
    return Report(columns, index=index).iloc[order]


def _estimator_table(fit: Any, reference: Any) -> Report:
    """Return the coefficients of a fitted estimator, from the most important down."""
    from pymc_epgig.em.fitting import EPGIGModel

    if not isinstance(fit, EPGIGModel):
        raise TypeError(
            f"idata must be a posterior or an estimator of this package, not {type(fit).__name__}. "
            "For a pipeline, pass its last step. For a search, pass its best_estimator_."
        )
    family, schema = fit._family, fit.schema_
    sd = fit.path_.scale * (schema.prior_scale if fit.standardize else 1.0)
    # The estimate is one draw of one chain.
    coef = (fit.coef_ if family.axes else fit.coef_.ravel())[None, None]
    spec = ModelSpec(family, schema, tuple(sd.tolist()))
    draws = Draws(spec, np.arange(len(sd)), coef, np.zeros(coef.shape[:-1]), ())
    references = np.zeros(0)
    # With no intercept to undo a shift, each level's own coefficient has a meaning.
    if fit.fit_intercept or reference is not None:
        draws, references = against_references(draws, reference)
    terms, columns = Terms.of(draws, "feature"), {"estimate": draws.coef.ravel()}
    if family.censored:
        with np.errstate(over="ignore"):
            columns["hazard_ratio"] = np.exp(columns["estimate"])
    if any(references):
        columns["reference"] = references
    return _arranged(columns | {"importance": terms.importance}, terms, terms.listed())


def em_estimate(em: Any, idata: xr.DataTree, source: Source) -> np.ndarray | None:
    """Return the coefficients that the argument ``em`` asks for, if it does."""
    if em is False or em is None:
        return None
    if source.foreign:
        raise ValueError(
            "em needs a model made by build_model, so it cannot go with var_name. Leave em out."
        )
    return map_estimate(em, idata, source.draws)
