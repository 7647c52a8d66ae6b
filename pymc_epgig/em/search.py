"""The scores of a grid of strengths and concavities, by cross-validation or the extended BIC."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import gammaln

from pymc_epgig._runtime.parallel import run_tasks
from pymc_epgig.data import Problem
from pymc_epgig.data.folds import Fold, keep_every_class
from pymc_epgig.em.held_out import marginal_error
from pymc_epgig.em.hyperparameters.pilot import learn_terms
from pymc_epgig.em.losses import first_separating, mean_deviance, mean_error, without_far_rows
from pymc_epgig.em.path import PER_DECADE, SMOOTH_PACE, follow, penalty_of, top_strength
from pymc_epgig.em.penalty.base import Penalty
from pymc_epgig.em.selection import Surface
from pymc_epgig.em.solver.components import has_few_components, principal_components
from pymc_epgig.em.solver.design import Columns, Gram
from pymc_epgig.em.solver.fits import Fits, Position
from pymc_epgig.em.solver.levels import Leveled
from pymc_epgig.em.solver.rotation import effective_rows
from pymc_epgig.em.solver.working_set import Solver
from pymc_epgig.priors import normal

#: Ridge's score changes slowly, so its strengths lie this many to a factor of 10.
_RIDGE_PER_DECADE = 4


class SearchResult(NamedTuple):
    """The scores, the folds with the held-out rows that were scored, and the unconverged fits."""

    surface: Surface
    folds: list[Fold] | None
    failed: int


class Grid(NamedTuple):
    """Falling strengths, and the counts of them at which a search may stop.

    It does so once the last ``patience`` of them have brought no gain.
    """

    strengths: np.ndarray
    stops: Sequence[int]
    patience: int = PER_DECADE // 4

    @classmethod
    def given(cls, strengths: np.ndarray) -> Self:
        """Return the grid of a user's strengths, which are all tried."""
        return cls(strengths, [len(strengths)])

    @classmethod
    def of(cls, design: Columns, penalty: Penalty, max_iter: int) -> Self:
        """Return a grid that starts where a path does."""
        top, pace = top_strength(Solver(design, penalty, max_iter)), 1
        # Tall data often needs the third decade, and a Gram matrix makes it cheap.
        tall = isinstance(design, Gram) and effective_rows(design.problem) > 10 * len(design.order)
        decades = 3 if tall else 2
        if not penalty.selects:
            pace, decades = SMOOTH_PACE, 3
        # A column's far values raise the top by up to its norm, and no other column enters there.
        extra = 0
        if design.problem.usual_ranges and design.problem.standardize:
            extra = max(round(np.log10(design.problem.norms.max())), 0)
        decades += extra
        strengths = top * 0.1 ** (pace * np.arange((6 + extra) * PER_DECADE + 1) / PER_DECADE)
        return cls(strengths, range(decades * PER_DECADE + 1, len(strengths) + 1, PER_DECADE // 2))

    @classmethod
    def for_ridge(cls, design: Columns) -> Self:
        """Return a coarse grid, which starts where ridge has a third of a degree of freedom."""
        problem, step = design.problem, _RIDGE_PER_DECADE
        curvature = 1.0 if problem.family.scaled else problem.family.usual_information
        top = 3 * design.unit * curvature * np.sum(problem.norms[problem.penalized] ** 2)
        # The best strength is about p/n times the ratio of noise to signal.
        first = math.ceil(step * np.log10(10 * effective_rows(problem)))
        strengths = top * 0.1 ** (np.arange(first + 8 * step) / step)
        return cls(strengths, range(first, len(strengths) + 1, step), patience=2)


class _FoldState(NamedTuple):
    """What a fold's paths need in order to go on to weaker strengths.

    Attributes
    ----------
    ends : list of Position
        The last fit of each path.
    final_scores : dict
        The score of each path that has stopped, because it separates the training classes.
    scored : ndarray or None
        The weights of the held-out rows that count.
    factors, ridges, dispersion, axes :
        What the fold's design has learned about its blocks and random effects.
    components : Problem or None
        Its principal components, if ridge is fitted to those.
    """

    ends: list[Position]
    final_scores: dict[int, float]
    scored: np.ndarray | None
    factors: np.ndarray
    ridges: np.ndarray
    dispersion: float
    axes: np.ndarray | None
    components: Problem | None


def usable_folds(problem: Problem, folds: list[Fold]) -> list[Fold]:
    """Return folds that train on every class, and refuse one that has no outcome to fit."""
    if problem.family.labelled:
        folds = keep_every_class(folds, problem.y)
    for number, (train, _) in enumerate(folds):
        try:
            problem.family.require_outcomes(problem.response._replace(weights=train))
        except ValueError as error:
            raise ValueError(
                f"Fold {number} of cv leaves nothing to fit, so choose other folds. In it, {error}"
            ) from None
    return folds


def search(
    design: Columns,
    penalties: dict[float, Penalty],
    grid: Grid,
    folds: list[Fold] | None,
    *,
    tol: float,
    max_iter: int,
    n_jobs: int | None,
    advance: Callable[[float], None],
) -> SearchResult:
    """Score a grid, by the extended BIC if there are no folds.

    The strengths go on down while any concavity's score is falling.
    """
    if folds and isinstance(design, Gram):
        design.matrix  # noqa: B018 (computed once, before the folds share it)
    tasks: list[Fold | None] = [*folds] if folds else [None]
    scores, failed = np.empty((len(penalties), 0, len(tasks))), 0
    states: list[Any] = [None] * len(tasks)
    for stop in grid.stops:
        new = grid.strengths[scores.shape[1] : stop]
        shared = list(penalties.values()), new, tol, max_iter
        work = ((design, *task, *shared) for task in zip(tasks, states, strict=True))
        results = run_tasks(_score, work, n_jobs if folds else 1)
        blocks, states = [], []
        for block, state, unconverged in results:
            blocks.append(block)
            states.append(state)
            failed += unconverged
            advance(len(new) / stop / len(tasks))
        scores = np.concatenate([scores, np.stack(blocks, axis=-1)], axis=1)
        shares = np.array([state.scored.sum() if folds else 1.0 for state in states])
        surface = Surface(
            "cv" if folds else "ebic",
            np.array(list(penalties)),
            grid.strengths[:stop],
            scores,
            shares / shares.sum(),
        )
        earlier, recent = np.split(surface.mean, [max(stop - grid.patience, 1)], axis=1)
        best = earlier.min(axis=1)
        if not (recent.min(axis=1, initial=np.inf) < best * (1 - 1e-3 * np.sign(best))).any():
            break
    if folds:
        folds = [(train, state.scored) for (train, _), state in zip(folds, states, strict=True)]
    return SearchResult(surface, folds, failed)


def _score(
    design: Columns,
    fold: Fold | None,
    state: _FoldState | None,
    penalties: list[Penalty],
    strengths: np.ndarray,
    tol: float,
    max_iter: int,
) -> tuple[np.ndarray, _FoldState, int]:
    """Continue one fold's paths; return their scores, their ends and how many fits failed."""
    design, components = _fold_design(design, fold, state, penalties[0], max_iter)
    if components:
        ridge = penalty_of(design, normal(), 0.0)._replace(unit=penalties[0].unit)
        penalties = [ridge] * len(penalties)
    scored, final_scores = fold[1] if fold else None, {}
    if state:
        scored, final_scores = state.scored, dict(state.final_scores)

    solver = Solver(design, penalties[0], max_iter)
    scores, ends, failed = np.empty((len(penalties), len(strengths))), [], 0
    for k, penalty in enumerate(penalties):
        if state and k in final_scores:
            scores[k] = final_scores[k]
            ends.append(state.ends[k])
            continue
        solver.restart(penalty, state.ends[k] if state else None)
        fits = solver.solve(strengths, tol) if state else follow(solver, strengths, tol)
        ends.append(fits.position(-1))
        failed += int((~fits.converged).sum())
        if scored is None:
            scores[k] = _ebic(design, fits)
            continue
        if k == 0 and not state:
            scored = without_far_rows(design.problem, fits, scored)
        scores[k] = _held_out_error(design, fits, scored)
        # Weaker penalties only grow more confident, which pays until the first mistake.
        if (last := first_separating(design.problem, fits)) is not None:
            scores[k, last:] = final_scores[k] = scores[k, last]
    axes = design.problem.axes if isinstance(design.problem, Leveled) else None
    learned = design.factors, design.ridges, design.dispersion, axes, components
    return scores, _FoldState(ends, final_scores, scored, *learned), failed


def _fold_design(
    design: Columns, fold: Fold | None, state: _FoldState | None, penalty: Penalty, max_iter: int
) -> tuple[Columns, Problem | None]:
    """Return the design of a fold's training rows, and its problem if that is in components."""
    if fold is None:
        return design, None
    if state and state.components:
        return Columns(state.components), state.components
    design = design.reweighted(fold[0])
    if state:
        design.factors, design.dispersion = state.factors, state.dispersion
        # joblib hands workers read-only arrays, for which numba would compile afresh.
        design.ridges = np.array(state.ridges)
        if state.axes is not None:
            design.turn_levels(state.axes)
        return design, None
    learn_terms(design, penalty, max_iter)
    if penalty.is_ridge and (penalty.factors == 1).all() and has_few_components(design):
        components = principal_components(design.problem)
        return Columns(components), components
    return design, None


def _held_out_error(design: Columns, fits: Fits, weights: np.ndarray) -> np.ndarray:
    if design.problem.schema.random:
        return marginal_error(design, fits, weights)
    return mean_error(design.problem, fits, weights)


def _ebic(design: Columns, fits: Fits) -> np.ndarray:
    """Return the extended BIC of Chen and Chen (2008) with γ = 1, counting choices of groups."""
    problem = design.problem
    n, loss = effective_rows(problem), mean_deviance(problem, fits)
    level = fits.columns >= design.fixed.shape[1]
    if level.any():
        # With their prior, the levels count as integrated out, but for a constant.
        ridges = design.ridges[problem.groups[fits.columns[level]]]
        costs = (fits.coef[..., level] ** 2 @ ridges).reshape(len(loss), -1).sum(axis=1)
        loss = loss + costs / (1.0 if problem.family.quadratic else design.dispersion)
    deviance = n * loss
    if problem.family.quadratic:
        deviance = n * np.log(np.maximum(loss / design.unit**2, 1e-16))
    groups = len(design.sizes) - np.count_nonzero(~problem.penalized)
    labels = problem.groups[fits.columns]
    used = fits.coef.any(axis=1) if problem.family.axes else fits.coef != 0
    chosen = np.array([len(set(labels[row & (labels < groups)])) for row in used])
    choices = gammaln(groups + 1) - gammaln(chosen + 1) - gammaln(groups - chosen + 1)
    size = used[:, ~level].sum(axis=1) * max(design.n_classes - 1, 1)
    # Each spurious column explains more as the residual's degrees of freedom run out, so the
    # price rises with it, as in the corrected AIC. Without that, wide data is interpolated.
    price = (size * np.log(n) + 2 * choices) * n / np.maximum(n - size - 1, 1)
    return np.where((size > n / 2) & (chosen > 0), np.inf, deviance + price)
