"""Whether each column's hazard ratio stays the same over time, and how it changes if not.

The test is of γ = 0 in β(t) = β + γ g(t), by the score of the likelihood with all the coefficients
integrated out. That score is the posterior mean of the usual one. By Louis's identity its
information is the posterior mean of the usual one, less the posterior variance of the score. Under
a flat prior this is Grambsch and Therneau's test. It needs no inverse of the information in β, so
it holds with more columns than rows.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from scipy.interpolate import CubicSpline

from pymc_epgig._checks import check_number
from pymc_epgig.posterior.hazards.kaplan_meier import are_counts, design_effect
from pymc_epgig.posterior.hazards.schoenfeld import Schoenfeld

#: A direction is not tested if its information is below this for each event: it is rounding error.
NEGLIGIBLE = 1e-9
#: The other columns are taken to leave at least this share of a trend's information. Where they
#: seem to leave less, the likelihood is far from quadratic, and the least p-values far too small.
LEAST_LEFT = 2 / 3
#: The share of a shrunk term's variance that comes from its squared residuals. A rare column that
#: is shrunk to zero expects far fewer events than it may have, so the model's variance alone is too
#: small. With this share one early event gives a chi-square of at most 3, as it does unshrunk.
EMPIRICAL = 1 / 3
#: A joint test needs so many events for each feature.
EVENTS_A_FEATURE = 5
#: The knots of the natural spline that smooths the residuals, as in R's ``plot.cox.zph``.
KNOTS = 4


def check_hazards(
    idata: xr.DataTree, *, transform: str = "km", alpha: float = 0.05, joint: bool = False
) -> pd.DataFrame:
    """Test, for each column of a Cox model, whether its effect changes with time.

    This is the score test of R's ``cox.zph``, averaged over the posterior. So it also holds for
    shrunk columns, with random effects, and with more columns than rows. It follows the model's
    ties, strata, start times and weights. :func:`~pymc_epgig.plots.plot_hazards` shows the changes.

    Parameters
    ----------
    idata : xarray.DataTree
        A posterior of a Cox model made by :func:`build_model`, with its training data.
    transform : {"km", "log", "identity"}
        The scale of time on which a trend is sought. The default is the share that has had the
        event, by Kaplan and Meier's estimate, on which a few late times have little leverage.
    alpha : float
        A column is flagged if its p-value is below this.
    joint : bool
        Whether to test all the columns at once instead, as R's row ``GLOBAL`` does.

    Returns
    -------
    pandas.DataFrame
        A row for each column, curve and interaction. It has the statistic ``chisq``, its ``df``,
        the ``p_value``, and whether that is ``flagged``. Chance alone flags a share ``alpha``, so
        among many columns read ``q_value``, Benjamini and Hochberg's false discovery rate.
        ``change`` estimates the log hazard ratio at the last event less that at the first, if the
        column has one coefficient. A filled column has two, since it is tested together with its
        indicator of missing values. A column that cannot be tested has a ``df`` of 0, and NaN.

    Examples
    --------
    >>> from pymc_epgig import build_model, sample
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame({"arm": rng.integers(2, size=200), "age": rng.normal(size=200)})
    >>> times = rng.weibull(1 + X["arm"])
    >>> y = np.column_stack([times.clip(max=2), times < 2])
    >>> idata = sample(build_model(X, y, family="cox"), draws=200, random_seed=1)
    >>> bool(check_hazards(idata).loc["arm", "flagged"])
    True
    """
    if not 0 < check_number("alpha", alpha) < 1:
        raise ValueError(f"alpha must lie between 0 and 1, not {alpha}.")
    fit = Schoenfeld.read(idata, transform, "check_hazards")
    table = trend_tests(fit, _all_together(fit) if joint else find_terms(fit))
    tested = table["p_value"].dropna()
    table.insert(3, "q_value", pd.Series(stats.false_discovery_control(tested), tested.index))
    return table.assign(flagged=table["p_value"] < alpha)


def find_terms(fit: Schoenfeld) -> dict[str, np.ndarray]:
    """Return the features that have effects in each column, curve and interaction, by its name."""
    schema = replace(fit.draws.spec.schema, column_groups=None)
    members: dict[str, list[int]] = defaultdict(list)
    for feature, group in enumerate(schema.feature_groups.tolist()):
        members[schema.group_names[group]] += [feature] if fit.sd[feature] else []
    return {name: np.array(features, dtype=np.intp) for name, features in members.items()}


def _all_together(fit: Schoenfeld) -> dict[str, np.ndarray]:
    features, weights = np.flatnonzero(fit.sd), fit.rows.response.weights[fit.dead]
    n_events = weights.sum() / design_effect(weights)
    if EVENTS_A_FEATURE * len(features) > n_events:
        raise ValueError(
            f"A joint test of {len(features):,} features needs {EVENTS_A_FEATURE} events for each, "
            f"but there are {n_events:,.0f}. Leave joint out, and look at the smallest "
            "q_value of the separate tests."
        )
    return {"all": features}


def trend_tests(fit: Schoenfeld, terms: dict[str, np.ndarray]) -> pd.DataFrame:
    """Return the test of each term, given its features."""
    members, scores = list(terms.values()), fit.scores()
    chisq, change = np.full((2, len(terms)), np.nan)
    df = np.zeros(len(terms), dtype=np.int64)
    for batch in _batches(members, fit.rows.X.shape[0]):
        features = np.array([members[k] for k in batch])
        chisq[batch], df[batch], slopes = _test(fit, features, scores[:, features])
        if features.shape[1] == 1:
            change[batch] = (slopes / fit.sd[features])[:, 0]
    chisq[df == 0] = change[df == 0] = np.nan
    columns = {"chisq": chisq, "df": df, "p_value": stats.chi2.sf(chisq, df), "change": change}
    return pd.DataFrame(columns, pd.Index(list(terms), name="column"))


def _batches(members: list[np.ndarray], n_rows: int) -> Iterator[np.ndarray]:
    """Yield the positions of terms of one size, so few at a time that their columns stay small."""
    sizes = np.array([len(features) for features in members])
    for size in np.unique(sizes[sizes > 0]):
        alike, step = np.flatnonzero(sizes == size), max(2**20 // (n_rows * size), 1)
        yield from np.split(alike, range(step, len(alike), step))


def _test(fit: Schoenfeld, features: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the chi-square, its degrees of freedom and the estimate of γ, for each term."""
    residuals, (constant, mixed, trend) = fit.moments(features)
    weights = fit.rows.response.weights[fit.dead]
    least = NEGLIGIBLE * weights.sum()

    # Take out what a constant effect explains, so that shrinking it does not look like a trend.
    root = _inverse_root(constant, least)
    overlap = mixed @ root @ root.mT
    root = _inverse_root(trend - overlap @ mixed, least)
    # From here on, the coordinates are those in which the usual information is the identity.
    scores = root.mT @ (scores[1] - overlap @ scores[0])
    residuals = (fit.clock[fit.places, None] * residuals - residuals @ overlap.mT) @ root

    score = scores.mean(axis=-1, keepdims=True)
    explained = (scores - score) @ (scores - score).mT / scores.shape[-1]
    shrunk = ~np.isin(features, fit.draws.spec.unpenalized).all(axis=1)
    share = EMPIRICAL * shrunk[:, None, None]
    usual = (1 - share) * np.eye(features.shape[1]) + share * (weights * residuals.mT) @ residuals
    variances, axes = np.linalg.eigh(usual - explained)
    step = axes @ (axes.mT @ score / variances.clip(LEAST_LEFT)[..., None])
    chisq = (score * step).sum(axis=(1, 2))
    if not are_counts(weights):
        # A sampling weight enters the variance of a sum squared.
        squares = np.square(residuals).sum(axis=-1) + np.finfo(float).eps
        chisq *= (squares @ weights) / (squares @ weights**2)
    return chisq, root.any(axis=1).sum(axis=1), (root @ step)[..., 0]


def _inverse_root(matrices: np.ndarray, least: float) -> np.ndarray:
    """Return R such that R Rᵀ is the pseudo-inverse. Its columns for the null space are 0."""
    values, axes = np.linalg.eigh(matrices)
    return axes / np.sqrt(np.where(values > least, values, np.inf))[..., None, :]


class Course(NamedTuple):
    """A feature's log hazard ratio over time.

    Attributes
    ----------
    name : str
    fitted : float
        The posterior mean of the constant that the model assumes.
    residuals : ndarray
        The scaled Schoenfeld residual of each event, whose mean is the log hazard ratio then.
    mean, sd : ndarray
        Their smooth at some points of the clock, and its standard error.
    """

    name: str
    fitted: float
    residuals: np.ndarray
    mean: np.ndarray
    sd: np.ndarray


def find_courses(fit: Schoenfeld, features: np.ndarray, points: np.ndarray) -> Iterator[Course]:
    """Yield the course of each feature of one term."""
    residuals, information = fit.moments(features[None])
    weights, clock = fit.rows.response.weights[fit.dead], fit.clock[fit.places]
    root = _inverse_root(information[0, 0], NEGLIGIBLE * weights.sum())
    sd, coef = fit.sd[features], fit.contrasts.coef[..., features]
    scaled = fit.centre[features] + weights.sum() * residuals[0] @ root @ root.T / sd
    alone = np.square(root).sum(axis=1) / sd**2
    # The other columns make the level of the curve less certain than it would be alone.
    excess = (coef.var(axis=(0, 1)) - alone).clip(0)

    knots = np.unique(np.quantile(np.unique(clock), np.linspace(0, 1, KNOTS), method="nearest"))
    basis = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    weighted = basis(clock).T * weights / weights.sum()
    smoother = basis(points) @ np.linalg.pinv(weighted @ basis(clock))
    means, leverage = smoother @ (weighted @ scaled), (smoother * basis(points)).sum(axis=1)
    errors = np.sqrt(design_effect(weights) * (np.outer(leverage, alone) + excess))
    for k, name in enumerate(fit.contrasts.names[features]):
        yield Course(name, coef[..., k].mean(), scaled[:, k], means[:, k], errors[:, k])
