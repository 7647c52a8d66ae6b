"""The largest effects of a posterior, with their intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from pymc_epgig._checks import check_count
from pymc_epgig.data.terms.missing import Fill
from pymc_epgig.plots.text import add_legend, enlarge_figure, interval_label, label_ticks
from pymc_epgig.posterior.importance import interval
from pymc_epgig.posterior.source import Source
from pymc_epgig.posterior.table import Listed, em_estimate

#: By default at most so many ranked effects are shown, and so many unpenalized ones below them.
RANKED, UNPENALIZED = 20, 10
#: Of more than ``FEW`` effects, those with a lower ``p_nonzero`` are left out, but for the first.
FEW, LEAST_P_NONZERO, FIRST = 10, 0.2, 3
#: An indicator of gaps is drawn if it has this ``p_nonzero``.
NEEDED_GAPS = 0.9


def plot_forest(
    idata: xr.DataTree,
    ax: Axes | None = None,
    *,
    n_top: int | None = None,
    by: Any = "feature",
    reference: Mapping[Any, Any] | None = None,
    em: Any = False,
    var_name: str | Sequence[str] | None = None,
    X: Any = None,
    standardize: bool = True,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
) -> Axes:
    """Draw the means and intervals of the most important effects, and any estimates from EM.

    A level of a categorical column is drawn against its reference. Of a smooth column only the line
    is drawn, marked "linear part" if the effect is probably curved; :func:`plot_curves` draws the
    whole effect. An indicator of missing values is drawn only if its ``p_nonzero`` is at least 0.9.
    A model of groupings alone shows its random intercepts, as ``var_name="random_effect"`` does.

    Parameters
    ----------
    idata : xarray.DataTree
        A posterior of a model made by :func:`~pymc_epgig.build_model`, or any with ``var_name``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    n_top : int, optional
        How many features or groups to show. By default, all are shown if there are at most 10.
        Otherwise the first three are, with any whose ``p_nonzero`` is at least 0.2, up to 20. Up to
        10 unpenalized ones follow on a grey band.
    standardize : bool
        Whether to put the features on one scale, rather than in their own units. Groups always are.
        A level keeps its whole difference from the reference.
    by, reference, em, var_name, X, ci_prob, ci_kind
        As in :func:`~pymc_epgig.summary`, whose rows these are.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from pymc_epgig import build_model, sample
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> ax = plot_forest(sample(build_model(X, y), draws=200, random_seed=1), em=True)
    """
    source = Source.read(idata, var_name, X)
    if not source.draws.unit.any() and source.draws.spreads is not None:
        dim, name = ("level", "effect") if source.draws.levels else ("grouping", "sd")
        ax = plot_forest(
            idata, ax, n_top=n_top, var_name=f"random_{name}", ci_prob=ci_prob, ci_kind=ci_kind
        )
        ax.set(xlabel=f"random {name}", ylabel=ax.get_ylabel().replace("feature", dim))
        return ax
    if not source.draws.unit.any():
        raise ValueError(
            "idata has no feature that varies, so there is nothing to draw. To see the intercept, "
            "use az.summary or plot_traces."
        )
    listed = Listed.of(source, by, reference, em_estimate(em, idata, source))
    terms, grouped, estimate = listed.terms, listed.grouped, listed.estimate
    draws, (top, total) = terms.draws, _choose_rows(listed, n_top)
    schema = draws.spec.schema
    indicators = [schema.features_of(factor) for factor in schema.factors]
    levels = (listed.references[top] != "") & _is_among(draws.features[top], indicators)
    classes = () if grouped or draws.coef.ndim < 4 else draws.spec.schema.classes or ()

    def shown(coef: np.ndarray) -> np.ndarray:
        if grouped:
            return terms.sizes(coef)[..., top]
        unit = np.where(levels, 1 / draws.spec.response_sd, draws.unit[top])
        coef = coef[..., top] * (unit if standardize else 1.0)
        return coef.swapaxes(-1, -2).reshape(*coef.shape[:-2], -1) if classes else coef

    values = np.stack([shown(chain) for chain in draws.coef])
    wide, narrow = interval(values, ci_prob, ci_kind), interval(values, 0.5, ci_kind)
    # A feature's classes lie side by side at its tick, each in its colour.
    lanes = len(classes) or 1
    rows = np.add.outer(np.arange(len(top)), (np.arange(lanes) - (lanes - 1) / 2) / (lanes + 1))
    rows, colours = rows.ravel(), [f"C{k}" for k in range(lanes)] * len(top)

    new, height = ax is None, 1.5 + 0.11 * (lanes + 1) * min(len(top), 60)
    ax = ax or plt.subplots(figsize=(6.4, height), layout="constrained")[1]
    ax.axvline(0, color="0.6", linewidth=0.8)
    (lower, upper), (first, third) = wide.values(), narrow.values()
    entries: dict[str, Any] = {
        "mean": ax.scatter(values.mean(axis=(0, 1)), rows, 22, "white", ec=colours, zorder=3),
        "50%": ax.hlines(rows, first, third, colours, linewidth=3.5),
        interval_label(wide): ax.hlines(rows, lower, upper, colours, lw=1.2),
    }
    if estimate is not None:
        colour = "k" if classes else "C1"
        entries["posterior mode" if isinstance(em, Mapping) else "separate EM fit"] = ax.scatter(
            shown(estimate), rows, 28, colour, marker="x", zorder=4
        )
    if len(apart := np.flatnonzero(terms.unpenalized[top])):
        entries["unpenalized"] = ax.axhspan(apart[0] - 0.5, apart[-1] + 0.5, color="0.92", zorder=0)
    handles = [*entries.values(), *(Patch(color=f"C{k}") for k in range(len(classes)))]
    style = {"loc": "lower right", "bbox_to_anchor": (1, 1), "frameon": False}
    ncols = 4 if max((len(str(label)) for label in classes), default=0) < 10 else 2
    add_legend(ax, handles, [*entries, *classes], ncols=ncols, **style)

    label_ticks(ax.yaxis, _row_labels(listed, top), most=60)
    xlabel = _axis_label(source, grouped, standardize, levels.any())
    ax.set(xlabel=xlabel, ylim=(len(top) - 0.4, -0.6))
    if len(top) < total:
        ax.set_ylabel(f"{len(top)} of {total:,} {terms.names.name}s")
    if new:
        enlarge_figure(ax, ax.yaxis, 5.6)
    return ax


def _choose_rows(listed: Listed, n_top: int | None) -> tuple[np.ndarray, int]:
    """Return the terms to draw, and how many there were to choose from."""
    terms, shares = listed.terms, listed.p_nonzero
    eligible = np.ones(len(terms.names), dtype=bool)
    if not listed.grouped:
        schema, features = terms.draws.spec.schema, terms.draws.features
        bends = _is_among(features, [schema.features_of(curve) for curve in schema.curves])
        gaps = _is_among(features, [schema.features_of(fill) for fill in schema.terms_of(Fill)])
        references = (listed.references != "") & (terms.draws.unit == 0)
        eligible = ~(bends | references | (gaps & (shares < NEEDED_GAPS)))
        # A column whose effect is all in its curve must not seem to have none.
        shares = np.where(_is_curved(listed), 1.0, shares)
    # A submodel may hold nothing but a curve.
    order = listed.order[eligible[listed.order]] if eligible.any() else listed.order
    if n_top is not None:
        return order[: check_count("n_top", n_top)], len(order)
    ranked, free = order[~terms.unpenalized[order]], order[terms.unpenalized[order]]
    # An effect whose p_nonzero is unknown is shown.
    shown = (len(ranked) <= FEW) | ~(shares[ranked] < LEAST_P_NONZERO)
    shown[:FIRST] = True
    chosen = np.append(ranked[shown][:RANKED], free[:UNPENALIZED])
    return order[np.isin(order, chosen)], len(order)


def _is_among(features: np.ndarray, parts: list[np.ndarray]) -> np.ndarray:
    return np.isin(features, np.concatenate([[], *parts]))


def _is_curved(listed: Listed) -> np.ndarray:
    """Tell for each single feature whether it is the line of a curve that the fit likely needs."""
    schema, features = listed.terms.draws.spec.schema, listed.terms.draws.features
    shares = np.zeros(len(schema.feature_columns))
    shares[features] = listed.p_nonzero
    lines = schema.first_features[[curve.column for curve in schema.curves]]
    return np.isin(features, lines[schema.parts(shares)[1] > 0.5])


def _row_labels(listed: Listed, top: np.ndarray) -> list[str]:
    """Name the rows, with a level's reference, and with a warning for the line of a curve."""
    labels = listed.terms.names[top].tolist()
    if not listed.grouped:
        curved = _is_curved(listed)
        for k, term in enumerate(top):
            if listed.references[term]:
                labels[k] += f" vs {listed.references[term]}"
            elif curved[term]:
                labels[k] += " (linear part)"
    return labels


def _axis_label(source: Source, grouped: bool, standardize: bool, has_levels: bool) -> str:
    if source.foreign and source.rows is None:
        return "norm of the group's coefficients" if grouped else "coefficient"
    family = source.draws.family
    response = "sd of y" if family.scaled and not source.foreign else family.link
    if grouped:
        return f"norm of the group's standardised effects ({response})"
    if not standardize:
        return "coefficient"
    return f"{response} per sd of the feature" + ", or between levels" * bool(has_levels)
