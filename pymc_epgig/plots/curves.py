"""The effect of each smooth column along its range."""

import math
from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from pymc_epgig._checks import check_count
from pymc_epgig.data import Schema
from pymc_epgig.data.input.tables import listing
from pymc_epgig.data.terms.splines import Curve
from pymc_epgig.em.fitting import EPGIGModel
from pymc_epgig.plots.text import LITERAL, add_legend, add_rug, interval_label, wrap
from pymc_epgig.posterior.curves import shapes
from pymc_epgig.posterior.draws import Rows
from pymc_epgig.posterior.importance import interval
from pymc_epgig.posterior.source import Source

#: The points along a curve, and the panels in a row.
POINTS, ACROSS = 100, 3
#: The title of a panel, by the shape of its effect.
TITLES = {"none": "no clear effect", "linear": "linear", "curved": "curved"}


def plot_curves(
    result: xr.DataTree | EPGIGModel,
    ax: Any = None,
    *,
    columns: Any = None,
    n_top: int = 6,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
) -> np.ndarray:
    """Draw the effect of each ``smooth`` column, line and curve together, with its band.

    An effect is on the scale of the linear predictor, and is centred on its mean over the training
    rows, whose values a rug marks. For a result without its rows, the knots stand in for them.
    :func:`plot_effects` draws a column's effect on the scale of the response.

    Parameters
    ----------
    result : xarray.DataTree or estimator
        A posterior, a submodel from :func:`select`, or a fitted estimator, which has no band.
    ax : matplotlib.axes.Axes or array of them, optional
        One for each column drawn. By default, a new figure.
    columns : sequence, optional
        Which to draw: their names or, if they had none, their positions.
    n_top : int
        Without ``columns``, so many of the largest effects are drawn.
    ci_prob : float, optional
    ci_kind : {"eti", "hdi"}, optional
        Of the pointwise band. By default, these follow ArviZ's ``rcParams``.

    Returns
    -------
    ndarray of matplotlib.axes.Axes

    Examples
    --------
    >>> from pymc_epgig import build_model, sample
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((200, 3))
    >>> y = X[:, 0] + X[:, 1] ** 2 + rng.standard_normal(200)
    >>> axes = plot_curves(sample(build_model(X, y, smooth=[0, 1]), draws=200, random_seed=1))
    """
    schema, family, coef, labels, observed = _read(result)
    curves = dict(zip(schema.smooth, schema.curves, strict=True))
    if columns is None:
        mean = coef.mean(axis=(0, 1))
        sizes = {
            key: _effect(schema, curve, mean, np.array(curve.knots), 0.0).std()
            for key, curve in curves.items()
            if curve.knots
        }
        columns = sorted(sizes, key=sizes.__getitem__, reverse=True)[: check_count("n_top", n_top)]
    elif isinstance(columns, str) or not isinstance(columns, Iterable):
        columns = [columns]
    if unknown := [key for key in columns if key not in curves or not curves[key].knots]:
        raise ValueError(
            f"columns has {listing(unknown)}, which is not smooth or is constant. Name "
            "only columns that were in smooth, or leave columns out."
        )
    if not len(columns):
        raise ValueError(
            "There is no smooth column to draw. Fit the model with smooth=[...], naming columns "
            "that are not constant."
        )
    axes = _panels(len(columns)) if ax is None else np.ravel(ax)
    if len(axes) != len(columns):
        raise ValueError(f"ax must hold {len(columns)} Axes, one for each column, not {len(axes)}.")

    ylabel = f"effect on {'y' if family.scaled else family.link}"
    for panel, key in zip(axes, columns, strict=True):
        curve, handles, band = curves[key], [], ""
        line = schema.first_features[curve.column]
        values, weights = observed.get(curve.column, (np.array(curve.knots), None))
        low, high, centre = values.min(), values.max(), np.average(values, weights=weights)
        # A skewed column bends most where its knots crowd.
        ranks = np.linspace(0, len(curve.knots) + 1, POINTS)
        x = np.interp(ranks, np.arange(len(curve.knots) + 2), [low, *curve.knots, high])
        for draws in np.moveaxis(_effect(schema, curve, coef, x, centre), 2, 0):
            handles += panel.plot(x, draws.mean(axis=(0, 1)))
            if isinstance(result, xr.DataTree):
                bounds = interval(draws, ci_prob, ci_kind)
                lower, upper = bounds.values()
                panel.fill_between(x, lower, upper, color=handles[-1].get_color(), alpha=0.2, lw=0)
                band = f",\nwith {interval_label(bounds)}"
        panel.axhline(0, color="0.6", linewidth=0.8, zorder=0)
        panel.set_xlabel(wrap(schema.feature_names[line]), **LITERAL)
        panel.set_title(TITLES[labels[key]], fontsize="medium")
        if curve.column in observed:
            add_rug(panel, values)
        # The panels of a new figure share their scale, so the first of each row names it.
        if ax is not None or panel.get_subplotspec().is_first_col():
            panel.set_ylabel(ylabel + band)
        else:
            panel.tick_params(labelleft=False)
        if family.axes and panel is axes[0]:
            add_legend(panel, handles, schema.classes or (), loc="best")
    return axes


def _read(result: Any) -> tuple[Schema, Any, np.ndarray, dict, dict]:
    """Return the schema, family, coef by (chain, draw, class, feature), shapes and any values."""
    if isinstance(result, EPGIGModel):
        check_is_fitted(result)
        coef = np.atleast_2d(result.coef_)[None, None]
        return result.schema_, result._family, coef, result.shapes_, {}
    if not isinstance(result, xr.DataTree):
        raise TypeError(f"result must be a posterior or an estimator, not {type(result).__name__}.")
    labels, source = shapes(result)["shape"].to_dict(), Source.read(result)
    draws, schema = source.draws, source.draws.spec.schema
    coef = draws.coef.reshape(*draws.shape, -1, len(draws.features))
    if len(draws.features) < len(schema.feature_columns):
        coef, some = np.zeros((*coef.shape[:-1], len(schema.feature_columns))), coef
        coef[..., draws.features] = some
        return schema, draws.family, coef, labels, {}
    return schema, draws.family, coef, labels, _observed(schema, source.rows)


def _observed(schema: Schema, rows: Rows | None) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """Return the values and weights that each curve was fitted to, by the column's position."""
    if rows is None:
        return {}
    table, weights, observed = schema.decode(rows.X), rows.response.counts, {}
    for curve in schema.curves:
        values = table.column(curve.column)
        present = (weights > 0) & ~np.isnan(values)
        observed[curve.column] = values[present], weights[present]
    return observed


def _effect(
    schema: Schema, curve: Curve, coef: np.ndarray, x: np.ndarray, centre: float
) -> np.ndarray:
    """Return what a column adds at some values, less its mean. The curve's own mean is 0."""
    basis = np.column_stack([x - centre, curve.basis(x)])
    features = np.append(schema.first_features[curve.column], schema.features_of(curve))
    return coef[..., features] @ basis.T


def _panels(count: int) -> np.ndarray:
    """Return a new figure's Axes. On their shared scale, noise looks as small as it is."""
    down = math.ceil(count / ACROSS)
    across = math.ceil(count / down)
    figure = plt.figure(figsize=(0.6 + 3.2 * across, 2.8 * down), layout="constrained")
    first = figure.add_subplot(down, across, 1)
    others = [figure.add_subplot(down, across, k, sharey=first) for k in range(2, count + 1)]
    return np.array([first, *others])
