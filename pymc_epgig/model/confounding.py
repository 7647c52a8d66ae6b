"""The directions in which the prior must not shrink, lest an unpenalized column take up the loss.

Shrinking the columns that predict a treatment moves their effect on y into the treatment's own
(Hahn, Carvalho, Puelz and He 2018). So each unpenalized column is predicted from the shrunk ones,
and that prediction gets an effect of its own, with a wide prior. It is a combination of the
columns, so its effect is a part of their coefficients. Nothing here reads y.
"""

import logging
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from pymc_epgig.data import Problem
from pymc_epgig.data.input.tables import listing
from pymc_epgig.data.input.weights import are_counts
from pymc_epgig.data.products import cross_products
from pymc_epgig.data.survival import risk_strata
from pymc_epgig.data.unpenalized import orthonormal_basis
from pymc_epgig.linalg.compression import gram_root
from pymc_epgig.linalg.evidence import (
    EXACT_SIDE,
    ROUNDING,
    Fit,
    Regressors,
    fit_ridge,
    fit_sparse,
    span,
)

#: The variable of the predictions' effects, its dimension, and the data variable of the directions.
EFFECT, PREDICTION, DIRECTIONS = "confounding", "prediction", "confounding_direction"
#: The evidence that a ridge fit needs: a randomised column has as much in 2.5% of samples. A sparse
#: fit needs only more than 0, since its search is paid for, and a needless one costs little.
RIDGE_EVIDENCE = 3.84
#: An error in a prediction does harm in proportion to that prediction's effect. This is a usual
#: effect, in prior sds.
USUAL_EFFECT = 0.5
#: An error that would then move the fit by under so many standard errors is left out.
LEAST_DOUBT = 0.2
#: A column is a function of others if they leave less than this share of its variance.
DETERMINED = 1e-4

_log = logging.getLogger("pymc")


@dataclass(frozen=True, eq=False)
class Confounding:
    """Predictions of the unpenalized columns, which enter the model as unpenalized columns do.

    ``coef`` is what the rest of the prior gives, plus ``directions @ effects``. The effects are
    independent normals about 0.

    Attributes
    ----------
    directions : ndarray of shape (feature, prediction)
        What an effect of 1 adds to the coefficients, in the user's units.
    predictions : ndarray of shape (row, prediction)
        What it adds to the standardised predictor. These columns are centred, and uncorrelated with
        each other and with the unpenalized ones.
    determined : tuple of str
        The unpenalized columns that are functions of the shrunk ones, and so cannot be protected.
    """

    directions: np.ndarray
    predictions: np.ndarray
    determined: tuple[str, ...] = ()

    def __len__(self) -> int:
        return self.directions.shape[1]

    @classmethod
    def none(cls, problem: Problem) -> Self:
        """Return the adjustment that changes nothing."""
        return cls(np.empty((problem.raw.shape[1], 0)), np.empty((len(problem.y), 0)))

    @classmethod
    def find(cls, problem: Problem) -> Self:
        """Predict each unpenalized column, or factor, from the shrunk ones, given the others."""
        if problem.penalized.all() or not problem.penalized.any():
            return cls.none(problem)
        rows, varying = _weighted_rows(problem), _varies_in_strata(problem)
        shrunk = np.flatnonzero(problem.penalized & varying)
        terms = [own for own in _unpenalized_terms(problem) if varying[own].any()]
        if not (terms and len(shrunk)):
            return cls.none(problem)
        found = [_predict(problem, rows, own, shrunk) for own in terms]
        # If there is no room for all, those with the most evidence come first.
        found.sort(key=lambda each: -each.evidence)
        # Each direction costs an observation, and the outcome must keep most of them.
        room = (problem.response.counts.sum() - np.sum(~problem.penalized)) / 3
        coef = np.hstack([each.coef for each in found])[:, : int(max(room, 0))]
        coef, predictions = _decorrelate(problem, coef)
        determined = tuple(each.name for each in found if each.determined)
        return cls(problem.y_scale * problem.to_user(coef.T)[0].T, predictions, determined)

    def warn(self) -> None:
        """Name any columns that cannot be protected."""
        if self.determined:
            _log.warning(
                f"The shrunk columns determine the unpenalized {listing(self.determined)}, so only "
                "the prior tells their effects apart, and the intervals may be too narrow. Leave "
                "out any shrunk column that repeats an unpenalized one, or is nested within it."
            )


class _Predicted(NamedTuple):
    """An unpenalized column's predictions, as coefficients of all the problem's columns."""

    name: str
    coef: np.ndarray
    evidence: float = 0.0
    determined: bool = False


def _unpenalized_terms(problem: Problem) -> list[np.ndarray]:
    """Return the positions of each unpenalized column's features, and of each interaction's.

    Collinear columns, such as indicators of every level, go together. Given the others, nothing
    would be left of each to predict.
    """
    schema, free = problem.schema, np.flatnonzero(~problem.penalized)
    keys = np.array([schema.feature_columns, schema.feature_groups])[:, problem.kept[free]]
    codes = np.unique(keys, axis=1, return_inverse=True)[1]
    collinear = np.square(orthonormal_basis(problem)[1]).sum(axis=1) > ROUNDING
    codes[np.isin(codes, codes[collinear])] = -1
    return [free[codes == code] for code in np.unique(codes)]


def _varies_in_strata(problem: Problem) -> np.ndarray:
    """Mark the columns that no baseline hazard absorbs, as it does an indicator of a period.

    The others can neither confound nor be confounded. And to predict which rows reach a late
    period would be to predict the outcome.
    """
    if not len(strata := risk_strata(problem.response)):
        return np.ones(problem.shape[1], dtype=bool)
    L, sizes = _levels(strata, problem.shares)
    return problem.norms**2 - _level_squares(problem, L, np.ones(len(sizes))) > ROUNDING


def _groupings(problem: Problem) -> list[np.ndarray]:
    """Return the rows' codes in each grouping, and among the subjects of a Cox model.

    Beside those, any strata are one more grouping. Alone, :func:`_weighted_rows` takes them out.
    """
    response, found = problem.response, list(problem.response.levels)
    # Matched sets are their own subjects.
    if len(response.subjects) and not np.array_equal(response.subjects, response.strata):
        found.append(response.subjects)
    return [*found, strata] if found and len(strata := risk_strata(response)) else found


def _predict(problem: Problem, rows: Regressors, own: np.ndarray, shrunk: np.ndarray) -> _Predicted:
    """Predict some unpenalized features together, so that their coding does not matter."""
    schema, p = problem.schema, problem.shape[1]
    name = schema.column_name(schema.feature_columns[problem.kept[own[0]]])
    rows = _allow_for_levels(problem, rows, own)
    rows = rows.without(span(rows.dense(np.setdiff1d(np.flatnonzero(~problem.penalized), own))))
    targets, rows = span(rows.dense(own)), rows.take(shrunk)
    blocks = schema.feature_blocks[problem.kept[shrunk]]
    if not (0 < targets.shape[1] < rows.count - 2 and (fits := _best_fits(rows, targets, blocks))):
        return _Predicted(name, np.empty((p, 0)))
    if targets.shape[1] > 1:
        targets, fits = _reduce_rank(rows, targets, blocks, fits)
    # The data could not tell an exact prediction from the column itself.
    residuals = targets - rows.X @ fits[0].coef
    left, axes = np.linalg.eigh(residuals.T @ residuals)
    if determined := bool(left[0] < DETERMINED):
        fits[0] = Fit(fits[0].coef @ axes[:, left >= DETERMINED], fits[0].evidence)
    found = np.hstack([_standardized(rows, fit) for fit in fits])
    coef = np.zeros((p, found.shape[1]))
    coef[shrunk] = found
    return _Predicted(name, coef, sum(fit.evidence for fit in fits), determined)


def _reduce_rank(
    rows: Regressors, targets: np.ndarray, blocks: np.ndarray, fits: list[Fit]
) -> tuple[np.ndarray, list[Fit]]:
    """Keep the contrasts of a factor that are best predicted, if nothing predicts the rest."""
    explained = targets.T @ (rows.X @ fits[0].coef)
    ordered, rank = targets @ np.linalg.svd(explained).U, 1
    # Doubling bounds the number of fits to a factor of many levels.
    while rank < targets.shape[1] and _best_fits(rows, ordered[:, rank:], blocks):
        rank *= 2
    if rank < targets.shape[1] and (fewer := _best_fits(rows, ordered[:, :rank], blocks)):
        return ordered[:, :rank], fewer
    return targets, fits


def _standardized(rows: Regressors, fit: Fit) -> np.ndarray:
    """Return the coefficients of predictions of variance up to 1, and of any doubt that matters."""
    if not fit.coef.size:
        return fit.coef
    size = np.linalg.norm(rows.X @ fit.coef, 2)
    if fit.doubt is not None:
        doubt = USUAL_EFFECT * fit.doubt / size
        if np.linalg.norm(rows.X @ doubt, 2) * rows.count**0.5 > LEAST_DOUBT:
            return np.hstack([fit.coef / size, doubt])
    return fit.coef / size


def _best_fits(rows: Regressors, targets: np.ndarray, blocks: np.ndarray) -> list[Fit]:
    """Return a ridge fit, or a sparse one and any ridge fit to its residuals, or none."""
    ridge = _ridge_if_evident(rows, targets, blocks)
    few, chosen = fit_sparse(rows, targets)
    if few.evidence <= 0:
        return ridge
    # The two stay apart, since the few strong predictors may confound while the many weak do not.
    residuals, both = targets - chosen @ (chosen.T @ targets), [few]
    if (residuals := span(residuals)).shape == targets.shape:
        both += _ridge_if_evident(rows.without(chosen), residuals, blocks)
    return max(both, ridge, key=lambda fits: sum(fit.evidence for fit in fits))


def _ridge_if_evident(rows: Regressors, targets: np.ndarray, blocks: np.ndarray) -> list[Fit]:
    """Return the best ridge fit, on all the columns or on one block, if it has enough evidence."""
    best, codes = fit_ridge(rows, targets), np.unique(blocks)
    for code in codes if len(codes) > 1 else ():
        columns = np.flatnonzero(blocks == code)
        fit = fit_ridge(rows.take(columns), targets)
        # The choice among the blocks is paid for.
        evidence = fit.evidence - 2 * np.log(len(codes))
        if evidence > max(best.evidence, RIDGE_EVIDENCE):
            picks = sparse.eye_array(len(blocks), format="csc")[:, columns]
            best = Fit(picks @ fit.coef, evidence, picks @ fit.doubt)
    return [best] if best.evidence > RIDGE_EVIDENCE else []


def _weighted_rows(problem: Problem) -> Regressors:
    """Return the centred columns, with few rows if they are tall and no grouping needs them."""
    (n, p), shares = problem.shape, problem.shares
    strata, grouped = risk_strata(problem.response), bool(_groupings(problem))
    if 2 * p < n and p <= EXACT_SIDE and not (grouped or len(strata)):
        X = aslinearoperator(gram_root(cross_products(problem, shares, np.arange(p))))
    else:
        X = aslinearoperator(problem.take(np.arange(p)))
        X -= aslinearoperator(np.ones((n, 1))) @ aslinearoperator(problem.offset[None])
        X = aslinearoperator(sparse.diags_array(np.sqrt(shares))) @ X
    if len(strata) and not grouped:
        # Rows are compared only within strata, so only what confounds there matters.
        L, sizes = _levels(strata, shares)
        squares = problem.norms**2 - _level_squares(problem, L, np.ones(len(sizes)))
        X -= aslinearoperator(L) @ aslinearoperator(L.T) @ X
        return Regressors(X, squares.clip(0), _count(problem) - len(sizes))
    return Regressors(X, problem.norms**2, _count(problem) - 1)


def _count(problem: Problem) -> float:
    """Return the number of observations. Weights that are no counts have Kish's effective size."""
    counts, reduction = problem.response.counts, problem.reduction
    if reduction is None:
        return counts.sum() if are_counts(counts) else counts.sum() ** 2 / (counts @ counts)
    # Weights that are no counts have been given a mean of 1.
    rescaled = np.isclose(counts.sum(), reduction.counts.sum())
    return reduction.effective_size if rescaled else counts.sum()


def _allow_for_levels(problem: Problem, rows: Regressors, features: np.ndarray) -> Regressors:
    """Return rows in which some features are about independent, in spite of any grouping.

    A treatment that is given to whole subjects has one observation for each of them. If it varies
    within them, the rows are whitened for the random intercepts that explain most of it, and it is
    predicted given the sizes of the levels.
    """
    if not (groupings := [_levels(codes, problem.shares) for codes in _groupings(problem)]):
        return rows
    targets = span(rows.dense(features))
    between = [np.square(L.T @ targets).sum() / targets.shape[1] for L, _ in groupings]
    if whole := [g for g, share in zip(groupings, between, strict=True) if share > 1 - ROUNDING]:
        L, sizes = min(whole, key=lambda grouping: len(grouping[1]))
        means = aslinearoperator((L / np.sqrt(sizes * len(sizes))).T)
        X, squares = means @ rows.X, _level_squares(problem, L, 1 / (sizes * len(sizes)))
        constant = np.full((len(sizes), 1), len(sizes) ** -0.5)
        return Regressors(X, squares, len(sizes)).without(constant)
    ratios = [_variance_ratio(b, g[1], rows.count) for g, b in zip(groupings, between, strict=True)]
    L, sizes = groupings[np.argmax(ratios)]
    # This much of each level's mean is left in its rows.
    left = (1 + rows.count * sizes * max(ratios)) ** -0.5
    removed = aslinearoperator(L * (1 - left)) @ aslinearoperator(L.T)
    squares = rows.squares - _level_squares(problem, L, 1 - left**2)
    rows = replace(rows, X=rows.X - removed @ rows.X, squares=squares)
    # A Cox model's rows are split where a treatment changes, so their number follows from it.
    if problem.family.censored:
        return rows
    trends = np.hstack([_size_trends(*grouping) for grouping in groupings])
    return rows.without(span(trends - removed @ trends))


def _size_trends(L: sparse.csc_array, sizes: np.ndarray) -> np.ndarray:
    """Return a centred quadratic in the log size of each row's level, which is 0 if all are equal.

    Subjects who drop out have few rows and early times. Whatever predicts the outcome would then
    predict time too, and the prior would be a copy of the outcome's own noise.
    """
    logs = np.log(sizes) - sizes @ np.log(sizes)
    trends = np.column_stack([logs, logs**2 - sizes @ logs**2])
    return L @ (np.sqrt(sizes)[:, None] * trends)


def _level_squares(problem: Problem, L: sparse.csc_array, weights: np.ndarray) -> np.ndarray:
    """Return the weighted sum of each centred column's squared products with some indicators."""
    L = L.T * np.sqrt(problem.shares)
    sums, totals = L @ problem.take(np.arange(problem.shape[1])), L.sum(axis=1)
    # A sparse design is centred only now, so that it stays sparse.
    cross, offset = (weights * totals) @ sums, problem.offset
    return weights @ sums**2 - 2 * offset * cross + offset**2 * (weights @ totals**2)


def _levels(codes: np.ndarray, shares: np.ndarray) -> tuple[sparse.csc_array, np.ndarray]:
    """Return orthonormal indicators of the levels that have a weight, and their shares of it."""
    rows = np.flatnonzero(shares)
    codes = np.unique(codes[rows], return_inverse=True)[1]
    sizes = np.bincount(codes, shares[rows])
    entries = np.sqrt(shares[rows] / sizes[codes]), (rows, codes)
    return sparse.csc_array(entries, (len(shares), len(sizes))), sizes


def _variance_ratio(between: float, sizes: np.ndarray, count: float) -> float:
    """Return the levels' variance over the rows', by ANOVA, given the share between levels."""
    if not 1 < len(sizes) < count:
        return 0.0
    within = (1 - between) / (count + 1 - len(sizes))
    return max(between - (len(sizes) - 1) * within, 0) / (1 - sizes @ sizes) / (count * within)


def _decorrelate(problem: Problem, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients and values of predictions that the samplers can move one by one.

    A rotation leaves their isotropic prior as it is. And the unpenalized columns, whose own prior
    is all but flat, take over what they explain of them.
    """
    shares, free = problem.shares[:, None], ~problem.penalized
    values = problem.predictor(coef.T).T
    sizes, axes = np.linalg.eigh(values.T @ (shares * values))
    coef, values = (array @ axes[:, sizes > ROUNDING] for array in (coef, values))
    basis = orthonormal_basis(problem)[0]
    coef[free] = -basis @ (basis.T @ problem.products((shares * values).T)[:, free].T)
    values = problem.predictor(coef.T).T
    axes = np.linalg.eigh(values.T @ (shares * values))[1][:, ::-1]
    # An eigenvector's sign is left to rounding, which must not change seeded draws.
    turned = coef @ axes
    axes = axes * np.sign(turned[np.abs(turned).argmax(axis=0), np.arange(len(axes))])
    return coef @ axes, values @ axes
