"""The table of a column's average effects."""

import html
import math
from dataclasses import replace
from textwrap import fill
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pymc_epgig._checks import make_rng
from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.posterior.draws import SAMPLE_DIMS, Draws, Rows
from pymc_epgig.posterior.importance import interval, moments
from pymc_epgig.posterior.marginal.averages import Outcome, average_outcome, average_predictor
from pymc_epgig.posterior.marginal.population import Population
from pymc_epgig.posterior.marginal.settings import Settings, read_column
from pymc_epgig.posterior.marginal.subgroups import read_subgroups
from pymc_epgig.posterior.printing import Report
from pymc_epgig.posterior.survival import Hazards, read_baseline
from pymc_epgig.posterior.table import p_sign

SCALES = "response", "link", "ratio"


class Effects(Report):
    """The data frame that :func:`effects` returns. It keeps its ``draws``."""

    _metadata: ClassVar[list[str]] = ["draws"]
    draws: xr.DataArray

    def __repr__(self) -> str:
        return "\n".join(filter(None, [super().__repr__(), fill(self._caption(), 80)]))

    def _repr_html_(self) -> str | None:
        table = super()._repr_html_()
        return table and f"{table}<p>{html.escape(self._caption())}</p>"

    def _caption(self) -> str:
        """Say what is compared, which the names of the columns do not."""
        if "measure" not in self.attrs or "mean" not in self.columns:
            return ""
        measure = self.attrs["measure"]
        text = f"The table gives the {name_effect(self)}."
        if "baseline" in self.columns:
            text += f" The baseline is the {measure} at the reference."
        if measure == "risk":
            text += " A risk is 1 less the probability of surviving to that time."
        return text


def name_effect(table: pd.DataFrame) -> str:
    """Return what a table of :func:`effects` holds, such as "difference in risk"."""
    measure = table.attrs["measure"]
    label = f"difference in {measure}"
    if table.attrs["scale"] == "ratio":
        label = f"{measure} ratio" if measure in ("hazard", "risk") else f"ratio of {measure}"
    return f"{label} per unit" if table.attrs.get("slope") else label


class Measure(NamedTuple):
    """What is averaged over the rows.

    Attributes
    ----------
    name : str
        For the axis of a figure.
    outcome : callable or None
        None if it is the linear predictor itself.
    labels : list of pandas.Index
        Any classes or times for which it has a value.
    """

    name: str
    outcome: Outcome | None
    labels: list[pd.Index]


def effects(
    idata: xr.DataTree,
    column: Any,
    *,
    scale: str = "response",
    at: Any = None,
    by: Any = None,
    X: Any = None,
    reference: Any = None,
    times: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
    random_seed: Any = 0,
) -> pd.DataFrame:
    """Estimate how much the response changes, on average, when one column does.

    In each draw, every row is predicted with the column set to one value and then to another, and
    the predictions are averaged with the rows' weights and trials. This is standardisation, or the
    g-formula. The change goes through any curves and interactions. Each row keeps its other
    columns, the fills of their gaps, its offset and its random effects. If the column has random
    slopes, its effect is that in the population of levels, unless the rows are all of one level.

    Name the column in ``unpenalized`` when you build the model, or its effect is shrunk towards 0.
    A column that you derived from it yourself, such as its square, does not change with it, so use
    ``smooth`` and ``interactions`` instead. :doc:`/docs/methods/posterior` gives the method.

    Parameters
    ----------
    idata : xarray.DataTree
        A posterior of a model made by :func:`build_model`, or a submodel from :func:`select`.
        A submodel may have dropped confounders, so read a treatment's effect from the full result.
    column : str or int
        A categorical column gets a row for each level against the reference, and a column of 0
        and 1 gets the contrast between them. Any other gets its average slope, unless ``at`` is
        given.
    scale : {"response", "link", "ratio"}
        The difference of the mean responses, such as a risk difference; that of the linear
        predictors, such as a log odds ratio; or the ratio of the mean responses, such as a risk
        ratio. The ratio of a slope is the factor for one more unit of the column. In a Cox model
        the response is the risk of the event by ``times``, and without them ``"ratio"`` is the
        hazard ratio. Its ``mean`` is the mean of the ratio's draws, and so is a little above the
        ``hazard_ratio`` of :func:`summary`, which is the exponential of the mean log ratio.
    at : sequence, optional
        The values or levels to compare with the reference.
    by : str, int, array-like or list of them, optional
        Repeats the effect among the rows of each level of a column, which may be ``column`` itself
        or any column of ``X``. It may also hold a label for each row, such as ``pd.qcut(age, 3)``.
        With the treatment itself as ``by``, the second row is the effect among the treated. Risk
        differences vary between subgroups even with no interaction, because the baseline risks do.
    X : array-like, sparse matrix or data frame, optional
        The rows to average over, which are read as by :func:`predict`. By default they are the
        training rows, so a result without its data needs X. One row gives the effect for one case.
    reference : number or label, optional
        By default the first level, or the first value in ``at``.
    times : float or array-like, optional
        When a Cox model's risks are wanted. By default, a round time by which a typical row has
        run half of its risk over the follow-up.
    sample_weight, offset, trials : array-like, optional
        Those of the rows of ``X``. The last two are required if the model had them. With
        ``offset=0``, the effects on counts are per unit of exposure.
    ci_prob : float, optional
    ci_kind : {"eti", "hdi"}, optional
        The interval's probability and kind. The defaults are ArviZ's: 0.89, with equal tails.
    random_seed : int, SeedSequence, Generator or RandomState, optional
        For a Cox model's baseline hazard, and for the effects of levels that are new in ``X``.

    Returns
    -------
    pandas.DataFrame
        The effect's ``mean``, ``sd`` and interval, and ``p_sign``, the probability that it lies on
        its likelier side of no effect. A contrast also has its ``reference``, and the mean response
        there as ``baseline``. The index holds any subgroup, then the level, the value or
        ``"slope"``, and then any class or time. In a Cox model the baseline is a risk, which is 1
        less the probability of survival. A line under the printed table says what is compared.

        Its attribute ``draws`` is an :class:`xarray.DataArray` over ``chain``, ``draw`` and the
        same labels. Subtract the draws of two subgroups to see whether their effects differ.

    Examples
    --------
    >>> from pymc_epgig import build_model, sample
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame({"arm": rng.choice(["a", "b"], 400), "age": rng.normal(50, 10, 400)})
    >>> y = rng.random(400) < np.where(X["arm"] == "b", 0.2, 0.5)
    >>> model = build_model(X, y, family="logistic", unpenalized=["arm"])
    >>> table = effects(sample(model, draws=200, random_seed=1), "arm")
    >>> bool(table.loc["b", "eti89_ub"] < 0)
    True
    """
    if scale not in SCALES:
        raise ValueError(f"scale must be 'response', 'link' or 'ratio', not {scale!r}.")
    draws, rng = _read_draws(idata), make_rng(random_seed, "random_seed")
    j = read_column(draws, column)
    if X is not None:
        population = Population.of_table(draws, X, rng, sample_weight, offset=offset, trials=trials)
    elif sample_weight is None and offset is None and trials is None:
        population = Population.of_training(idata, draws)
    else:
        raise ValueError(
            "sample_weight, offset and trials go with X, as the training rows already have their "
            "own. Pass X too, or leave them out."
        )
    settings = Settings.read(population, j, at, reference)
    subgroups = read_subgroups(by, idata, population, X)
    population, measure = _read_measure(idata, population, scale, times, rng, X)

    name = draws.spec.schema.column_name(j)
    labels = [*(index for index, _ in subgroups), pd.Index(settings.values, name=name)]
    labels = _named_apart(labels, measure.labels)
    averages, present = _averages(population, settings, subgroups, measure)
    baseline, values = averages[:, 0], _on_scale(averages, scale, settings, measure, draws)

    shape = *draws.shape, *map(len, labels)
    kept = np.broadcast_to(present[:, None], (len(present), values[0, 0].size)).ravel()
    flat = values.reshape(*draws.shape, -1)[..., kept]
    columns: dict[str, Any] = moments(flat) | interval(flat, ci_prob, ci_kind)
    columns["p_sign"] = np.where(
        np.isnan(columns["mean"]), np.nan, p_sign(flat - (scale == "ratio"))
    )
    if not settings.is_slope:
        columns["reference"] = settings.reference
        if scale != "link" and (measure.outcome or draws.family.scaled):
            columns["baseline"] = baseline.mean(axis=0).ravel()[kept]
    index = pd.MultiIndex.from_product(labels) if len(labels) > 1 else labels[0]
    table = Effects(columns, index[kept])
    coords = [idata["posterior"]["coef"].get_index(dim) for dim in SAMPLE_DIMS] + labels
    table.draws = xr.DataArray(values.reshape(shape), coords, name="effect")
    table.attrs = {
        "column": labels[len(subgroups)].name,
        "categorical": settings.categorical,
        "scale": scale,
        "slope": settings.is_slope,
        "measure": measure.name,
    }
    return table


def observed_values(idata: xr.DataTree, column: Any, X: Any) -> np.ndarray | None:
    """Return the values of a column in the rows of :func:`effects`, or None if it has levels."""
    draws = _read_draws(idata)
    j, schema = read_column(draws, column), draws.spec.schema
    if j not in schema.numeric.inputs:
        return None
    if X is None:
        return Population.of_training(idata, draws).values(j)
    values = schema.read_inputs(X, draws.features).values(j, filled=False)
    return values[~np.isnan(values)]


def _read_draws(idata: Any) -> Draws:
    if hasattr(idata, "get_params"):
        raise TypeError(
            "effects needs a posterior for its intervals, not an estimator. Pass the result of "
            "sample(build_model(X, y)). summary lists an estimator's coefficients."
        )
    return Draws.read(idata)


def _read_measure(
    idata: xr.DataTree,
    population: Population,
    scale: str,
    times: Any,
    rng: np.random.Generator,
    X: Any,
) -> tuple[Population, Measure]:
    """Return what the scale calls for, and the population with any draws that it needs."""
    spec, family = population.draws.spec, population.draws.family
    classes = [pd.Index(spec.labels["class"], name="class")] if spec.labels else []
    if times is not None and not family.censored:
        raise ValueError(f"A {family.name} model has no survival curves. Leave times out.")
    if times is not None and scale == "link":
        raise ValueError(
            "times goes with scale='response' or 'ratio', which compare risks. For a log hazard "
            "ratio, leave times out."
        )
    if family.censored and (scale == "response" or times is not None):
        return _with_risks(idata, population, times, rng, X)
    if family.censored:
        return population, Measure("hazard" if scale == "ratio" else "log hazard", None, [])
    if family.scaled:
        return population, Measure("mean of y", None, [])
    if scale == "link":
        return population, Measure(family.link, None, classes if family.axes else [])
    name = "probability" if family.labelled else "mean of y"
    if family.labelled and not classes and "trials" not in spec.response_parts:
        name = f"probability of y = {(spec.schema.classes or ())[1]}"
    return population, Measure(name, _mean_response, classes)


def _mean_response(draws: Draws, linear: np.ndarray, _: Rows) -> np.ndarray:
    return draws.family.mean(draws.parameters, linear)


def _with_risks(
    idata: xr.DataTree, population: Population, times: Any, rng: np.random.Generator, X: Any
) -> tuple[Population, Measure]:
    """Return the risk of the event by some times, with the baseline hazard as a parameter."""
    schema, response = population.draws.spec.schema, population.response
    strata, subject = schema.row_labels("strata"), schema.row_labels("subject")
    if strata and subject and strata.columns == subject.columns:
        raise ValueError(
            f"Each {strata.name!r} has its own baseline hazard, as in a matched study, so the fit "
            "gives no risks. Use scale='ratio' or 'link', without times."
        )
    n_rows = len(response.y) if strata else 1
    found, hazard, codes = read_baseline(idata, Draws.read(idata), times, n_rows, rng, X)
    if times is None:
        risks = -np.expm1(-np.median(hazard, axis=(0, 1))).mean(axis=0)
        middle = [int(np.argmax(risks >= np.nan_to_num(risks).max() / 2))]
        found, hazard = found[middle], hazard[..., middle]

    def risk(draws: Draws, linear: np.ndarray, rows: Rows) -> np.ndarray:
        hazards = Hazards(found, draws.parameters[0], rows.response.stratum_codes)
        return 1 - hazards.survival(linear).mT

    draws = replace(population.draws, parameters=(hazard,))
    population = replace(
        population, draws=draws, response=response._replace(strata=codes) if strata else response
    )
    return population, Measure("risk", risk, [pd.Index(found, name="time")])


def _averages(
    population: Population, settings: Settings, subgroups: list, measure: Measure
) -> tuple[np.ndarray, np.ndarray]:
    """Return averages shaped (draw, 2, subgroup, setting, component), and which subgroups occur.

    Along the second axis are the outcome at the reference, and its change.
    """
    draws, counts = population.draws, population.response.counts
    sizes, codes = [len(index) for index, _ in subgroups], np.zeros(len(counts), dtype=np.intp)
    if subgroups:
        codes = np.ravel_multi_index([own for _, own in subgroups], sizes)
    shape = math.prod(sizes), len(settings.values), math.prod(map(len, measure.labels))
    require_memory(
        48 * draws.size * math.prod(shape),
        f"Keeping {draws.size:,} draws of {math.prod(shape):,} effects",
        "Ask for fewer subgroups, values or times.",
    )
    counted = np.flatnonzero(counts > 0)
    if not len(counted):
        raise ValueError(
            "No row of X has both a weight and a trial, so there is none to average. Give some row "
            "a sample_weight and a number of trials above 0."
        )
    members = {
        k: counted[own] for k, own in pd.Series(counted).groupby(codes[counted]).indices.items()
    }
    averages = np.full((draws.size, 2, *shape), np.nan)
    for setting, pair in enumerate(settings.pairs(population)):
        for k, rows in members.items():
            low, high = pair if len(rows) == len(counts) else (side.take(rows) for side in pair)
            own = population.draws_for(settings.column, rows)
            if measure.outcome is None:
                averages[:, :, k, setting] = average_predictor(own, low, high)
            else:
                averages[:, :, k, setting] = average_outcome(own, measure.outcome, low, high)
    return averages, np.isin(np.arange(shape[0]), list(members))


def _on_scale(
    averages: np.ndarray, scale: str, settings: Settings, measure: Measure, draws: Draws
) -> np.ndarray:
    """Turn the outcome at the reference, and its change, into a difference or a ratio."""
    baseline, change = averages[:, 0], averages[:, 1]
    if scale != "ratio":
        return change / settings.step
    if measure.outcome is None and draws.family.censored:
        return np.exp(change / settings.step)
    if (baseline <= 0).any() or (baseline + change < 0).any():
        raise ValueError(
            f"scale='ratio' needs a positive {measure.name}, but it is 0 or less in some draws. "
            "Use scale='response'."
        )
    return (1 + change / baseline) ** (1 / settings.step)


def _named_apart(labels: list[pd.Index], own: list[pd.Index]) -> list[pd.Index]:
    """Return the axes of the columns and then the outcome's, with no name twice."""
    taken = {*SAMPLE_DIMS, *(index.name for index in own)}
    renamed: list[pd.Index] = []
    # The column whose effect it is comes last, and has the first claim to its name.
    for index in reversed(labels):
        name = str(index.name)
        while name in taken:
            name = f"observed {name}" if renamed else f"{name} (column)"
        taken.add(name)
        renamed.append(index.rename(name))
    return [*reversed(renamed), *own]
