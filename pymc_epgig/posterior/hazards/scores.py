"""The concordance, the Brier score and the calibration of held-out survival predictions."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from pymc_epgig._checks import check_count, check_nonnegative
from pymc_epgig._runtime.warnings import warn_at_call
from pymc_epgig.families import Response
from pymc_epgig.families.response import is_constant_within
from pymc_epgig.model.concordance import concordance
from pymc_epgig.posterior.hazards.kaplan_meier import KaplanMeier, are_counts, design_effect
from pymc_epgig.posterior.hazards.schoenfeld import read_cox
from pymc_epgig.posterior.importance import read_probability
from pymc_epgig.posterior.layout import in_order

#: Before most subjects have entered, a step of more than this share makes the later curve erratic.
LARGEST_EARLY_STEP = 0.1
#: Pairs are taken within folds if, on average, so many subjects share one's fold and stratum.
FEWEST_COMPARED = 3
_BRIER = ["brier", "se", "reference", "skill", "n"]
_CALIBRATION = ["predicted", "observed", "lower", "upper", "n"]


@dataclass(frozen=True, repr=False, eq=False)
class SurvivalScores:
    """The result of :func:`survival_scores`. It holds no single rows.

    Attributes
    ----------
    concordance : pandas.DataFrame
        The ``estimate`` and ``se`` of the rows ``harrell`` and ``uno``. Uno's takes each subject's
        first event up to the last time of ``brier``, and depends less on the censoring.
    brier : pandas.DataFrame
        For each time, the score ``brier`` and its ``se``. ``reference`` is the score of one
        Kaplan-Meier curve for everyone, and ``skill`` is the share of that which the model removes.
        ``n`` subjects are scored: those whose stratum has a curve then.
    calibration : pandas.DataFrame
        For each time and group, the mean ``predicted`` risk of the event by then, and the risk
        ``observed`` by Kaplan and Meier's estimate, from ``lower`` to ``upper``, in ``n`` subjects.
    ci_prob : float
        The level of those intervals.
    """

    concordance: pd.DataFrame
    brier: pd.DataFrame
    calibration: pd.DataFrame
    ci_prob: float

    @property
    def integrated_brier(self) -> float:
        """The mean Brier score from the first time that has one to the last."""
        scores = self.brier["brier"].dropna()
        if len(scores) < 2:
            return float(scores.mean())
        return float(np.trapezoid(scores, scores.index) / np.ptp(scores.index))

    def __repr__(self) -> str:
        lines = [
            f"{name.title()}'s concordance: {row['estimate']:.3f} (se {row['se']:.3f})"
            for name, row in self.concordance.iterrows()
        ]
        if (scored := self.brier.dropna(subset="brier")).empty:
            return "\n".join([*lines, "No time has both held-out curves and subjects at risk."])
        if len(scored) > 1:
            span = f"from {scored.index[0]:g} to {scored.index[-1]:g}"
            lines.append(f"Integrated Brier score {span}: {self.integrated_brier:.3f}")
        some = np.unique(np.arange(1, 7) * len(scored) // 7) if len(scored) > 6 else slice(None)
        return "\n".join([*lines, scored.iloc[some].round(3).to_string(float_format="{:g}".format)])


def survival_scores(
    idata: xr.DataTree,
    held_out: Any,
    *,
    landmark: float | None = None,
    n_groups: int = 5,
    ci_prob: float | None = None,
) -> SurvivalScores:
    """Score a Cox model's held-out predictions: concordance, Brier score and calibration.

    All allow for censoring, late entry and weights. The concordance compares rows within strata
    and folds. The others judge the curve of each subject's first row against the subject's first
    event, and assume that entry and censoring do not depend on the risk.

    Parameters
    ----------
    idata : xarray.DataTree
        A posterior of a Cox model made by :func:`build_model`, with its training data.
    held_out : result of kfold
        What :func:`kfold` returns for ``idata``. Its ``times`` are those of the scores.
    landmark : float, optional
        One of those times. Only what follows it is scored, with curves that are conditional on
        surviving it, from the row that each subject had then.
    n_groups : int
        Into how many groups of equal size the predicted risks are split for the calibration.
    ci_prob : float, optional
        Of the observed risks' intervals. By default, it follows ArviZ's ``rcParams``.

    Returns
    -------
    SurvivalScores
        :func:`~pymc_epgig.plots.plot_brier` and :func:`~pymc_epgig.plots.plot_calibration` take it.

    Examples
    --------
    >>> from pymc_epgig import build_model, kfold, sample
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 3))
    >>> times = rng.exponential(np.exp(-X[:, 0]))
    >>> y = np.column_stack([times.clip(max=2), times < 2])
    >>> idata = sample(build_model(X, y, family="cox"), draws=200, random_seed=1)
    >>> scores = survival_scores(idata, kfold(idata, cv=3, draws=200, times=[0.5, 1]))
    >>> bool(scores.concordance.loc["harrell", "estimate"] > 0.6)
    True
    """
    response = read_cox(idata, "survival_scores")[1].response
    n_groups, ci_prob = check_count("n_groups", n_groups), read_probability(ci_prob)
    linear, curves = _read_predictions(held_out, in_order(idata)["observed_data"]["y"])
    kept = response.weights > 0
    if landmark is not None:
        curves = _conditional(curves, check_nonnegative("landmark", landmark))
        kept &= response.y > landmark
        if not response.events[kept].any():
            raise ValueError(f"No event comes after landmark={landmark:g}. Choose an earlier one.")
    rows = np.flatnonzero(kept)
    curves = curves.loc[rows, curves.columns > 0]
    scored = response.take(rows)
    if (folds := getattr(held_out, "folds", None)) is not None:
        scored = _within_folds(scored, folds[rows])
    return score_predictions(scored, linear[rows], curves, n_groups, ci_prob)


def _within_folds(response: Response, folds: np.ndarray) -> Response:
    """Split the strata by fold, unless that would leave next to no pairs.

    Of two rows in different folds, each was in the fit that predicts the other. That tends to put
    them in the wrong order, most of all if their columns are alike.
    """
    cells = np.unique(response.stratum_codes * (folds.max() + 1) + folds, return_inverse=True)[1]
    subjects = response.subjects if len(response.subjects) else np.arange(len(cells))
    sizes = np.bincount(np.unique([cells, subjects], axis=1)[0])
    if np.average(sizes, weights=sizes) < FEWEST_COMPARED:
        return response
    return response.timed(strata=cells)


def _read_predictions(held_out: Any, labels: Any) -> tuple[np.ndarray, pd.DataFrame]:
    """Return each row's log hazard ratio, and its curve with a column for each time."""
    predictions = getattr(held_out, "predictions", None)
    if not isinstance(predictions, xr.Dataset) or "draw" in predictions.dims:
        raise TypeError(f"held_out must be the result of kfold, not {type(held_out).__name__}.")
    if "survival" not in predictions or not labels.get_index("observation").equals(
        predictions.get_index("observation")
    ):
        raise ValueError(
            "held_out was computed from other rows than those of idata. Pass kfold(idata)."
        )
    curves = predictions["survival"].drop_duplicates("time").sortby("time").transpose(..., "time")
    table = pd.DataFrame(curves.to_numpy(), columns=curves.get_index("time"))
    return predictions["linear"].to_numpy(), table


def _conditional(curves: pd.DataFrame, landmark: float) -> pd.DataFrame:
    if not landmark:
        return curves
    reached = curves.iloc[:, find_time(curves.columns, landmark, "landmark")]
    later = curves.loc[:, curves.columns > reached.name]
    return later.div(reached.clip(lower=np.finfo(float).tiny), axis=0)


def find_time(times: pd.Index, time: float, argument: str) -> int:
    """Return the position of a time among those of the held-out curves."""
    if not (found := np.flatnonzero(np.isclose(times, time, rtol=1e-9, atol=0))).size:
        raise ValueError(
            f"{argument} must be one of the held-out curves' times, but {time:g} is not. "
            f"Include it in kfold(idata, times=[...])."
        )
    return int(found[0])


def score_predictions(
    response: Response, linear: np.ndarray, curves: pd.DataFrame, n_groups: int, ci_prob: float
) -> SurvivalScores:
    """Score the predictions of rows that all have some weight."""
    rows, heads = _until_first_events(response)
    first = response.take(rows)
    curve = KaplanMeier.of(first)
    _warn_of_few_early_entries(curve)
    brier, calibration = {}, {}
    for time in curves:
        cohort = _Cohort(first, 1 - curves[time].to_numpy()[heads], rows == heads)
        cohort = cohort.take(~np.isnan(cohort.risks))
        if cohort.survivors(time).any():
            brier[time] = _brier(cohort, time)
            for group, part in enumerate(cohort.split(n_groups), 1):
                calibration[time, group] = _calibration(part, time, ci_prob)
    # A pair is seen only if both of its rows are under observation.
    inverse_chances = curve.population_shares(first) * (first.y <= max(brier, default=np.inf))
    orders = {
        "harrell": _concordance(response, linear, 1.0),
        "uno": _concordance(first, linear[rows], inverse_chances**2),
    }
    groups = pd.MultiIndex.from_tuples(list(calibration), names=["time", "group"])
    return SurvivalScores(
        pd.DataFrame(orders.values(), list(orders), ["estimate", "se"]),
        pd.DataFrame(brier.values(), list(brier), _BRIER, dtype=float).reindex(curves.columns),
        pd.DataFrame(calibration.values(), groups, _CALIBRATION, dtype=float),
        ci_prob,
    )


def _until_first_events(response: Response) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows up to each subject's first event, and the subject's first row for each.

    Rows that overlap in time are scored apart: they are two eyes, say, or a matched set.
    """
    if not (len(response.subjects) and len(response.starts)):
        return np.arange(len(response.y)), np.arange(len(response.y))
    order = np.lexsort((response.starts, response.subjects))
    earlier, later = order[:-1], order[1:]
    continues = response.subjects[later] == response.subjects[earlier]
    continues &= response.starts[later] >= response.y[earlier]
    opens = np.append(True, ~continues)
    heads = np.flatnonzero(opens)[opens.cumsum() - 1]
    n_before = response.events[order].cumsum() - response.events[order]
    kept = n_before == n_before[heads]
    return order[kept], order[heads[kept]]


def _warn_of_few_early_entries(curve: KaplanMeier) -> None:
    most = curve.at_risk.max()
    early = (curve.times < curve.times[curve.at_risk.argmax()]) & (curve.at_risk < most / 2)
    if (steep := early & (curve.dying > LARGEST_EARLY_STEP * curve.at_risk)).any():
        warn_at_call(
            f"Few subjects have entered by the time {curve.times[steep][-1]:g}, so the events up "
            "to then dominate the Brier score, the calibration and Uno's concordance. Pass a later "
            "time as landmark, to score what follows it."
        )


class _Cohort(NamedTuple):
    """Rows up to first events, their subjects' predicted risks, and which rows are the first."""

    response: Response
    risks: np.ndarray
    opens: np.ndarray

    def take(self, chosen: np.ndarray) -> Self:
        if chosen.all():
            return self
        return type(self)(self.response.take(chosen), self.risks[chosen], self.opens[chosen])

    @property
    def weights(self) -> np.ndarray:
        """The weight of each subject, on its first row."""
        return self.response.weights * self.opens

    def survivors(self, time: float) -> np.ndarray:
        """Return the weight of each row that is seen to survive a time, or else 0."""
        response = self.response
        entered = response.starts < time if len(response.starts) else True
        alive = np.where(response.events, response.y > time, response.y >= time)
        return response.weights * (entered & alive)

    def split(self, n_groups: int) -> list[Self]:
        """Return groups of rising risk. Equal risks stay together, which may leave fewer."""
        levels = np.arange(1, n_groups) / n_groups
        edges = np.quantile(self.risks, levels, weights=self.weights, method="inverted_cdf")
        groups = edges.searchsorted(self.risks)
        return [self.take(groups == group) for group in np.unique(groups)]


def _concordance(response: Response, linear: np.ndarray, factors: Any) -> tuple[float, float]:
    weights, matched = response.weights, response.in_own_stratum
    # A matched set holds both rows of a pair, so its weight and its influence count only once.
    repeated = matched & is_constant_within(weights, response.stratum_codes)
    value, influence = concordance(response, linear, factors / np.where(repeated, weights, 1.0))
    return value, _standard_error(influence / (1 + matched), response)


def _brier(cohort: _Cohort, time: float) -> tuple[float, ...]:
    """Weight each known outcome by one over the chance that it is seen, as Graf et al. do."""
    response, survivors = cohort.response, cohort.survivors(time)
    curve = KaplanMeier.of(response)
    survival, died = curve.survival(time), response.events * (response.y <= time)
    # The events share the steps of the curve, and the survivors what is left of it.
    shares = died * response.weights * curve.population_shares(response)
    shares += survival * survivors / survivors.sum()
    losses = np.square(died - cohort.risks)
    score, reference = shares @ losses, survival * (1 - survival)
    error = _standard_error(shares * (losses - score), response)
    skill = 1 - score / reference if reference else np.nan
    return score, error, reference, skill, cohort.weights.sum()


def _calibration(cohort: _Cohort, time: float, ci_prob: float) -> tuple[float, ...]:
    """Return a group's predicted and observed risk, with Greenwood's log-log interval."""
    curve, tail = KaplanMeier.of(cohort.response), (1 - ci_prob) / 2
    survival, inflation = curve.survival(time), design_effect(cohort.response.weights)
    n_survivors, size = cohort.survivors(time).sum() / inflation, cohort.weights.sum()
    # If none or all had the event, there is no variance to go by, so the interval is binomial.
    if survival == 0:
        bounds = [1 - tail ** (inflation / size), 0.0]
    elif not n_survivors:
        survival, bounds = np.nan, [np.nan, np.nan]
    elif survival == 1:
        bounds = [1.0, tail ** (1 / n_survivors)]
    else:
        dying, at_risk = curve.dying[curve.times <= time], curve.at_risk[curve.times <= time]
        error = np.sqrt(inflation * np.sum(dying / at_risk / (at_risk - dying)))
        bounds = survival ** np.exp(ndtri([tail, 1 - tail]) * error / -np.log(survival))
    predicted = cohort.weights @ cohort.risks / size
    return predicted, 1 - survival, 1 - bounds[0], 1 - bounds[1], size


def _standard_error(influence: np.ndarray, response: Response) -> float:
    """Return the infinitesimal jackknife's, in which a subject's rows count as one."""
    subjects = response.subjects if len(response.subjects) else np.arange(len(influence))
    subjects = np.unique(subjects, return_inverse=True)[1]
    squares = np.square(np.bincount(subjects, influence))
    if are_counts(response.weights):
        # The copies of a subject are independent of each other.
        squares /= np.bincount(subjects, response.weights) / np.bincount(subjects)
    return float(np.sqrt(squares.sum()))
