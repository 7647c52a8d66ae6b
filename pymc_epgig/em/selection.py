"""The choice of strength and concavity, by cross-validation or by the extended BIC."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln

from pymc_epgig.data.folds import Fold, keep_every_class
from pymc_epgig.data.parallel import run_tasks
from pymc_epgig.em.design import Columns, Gram
from pymc_epgig.em.held_out import marginal_error
from pymc_epgig.em.losses import mean_deviance, mean_error
from pymc_epgig.em.path import PER_DECADE, SMOOTH_PACE, follow, top_strength
from pymc_epgig.em.penalty import Penalty
from pymc_epgig.em.pilot import learn_terms
from pymc_epgig.em.rotation import effective_rows
from pymc_epgig.em.solver import Fits, Solver


@dataclass(frozen=True, eq=False)
class Surface:
    """The score of every pair of concavity and strength that was tried. Lower is better.

    Attributes
    ----------
    criterion : {"cv", "ebic"}
        Under ``"cv"`` a score is the held-out mean squared error, the mean absolute error for
        Student's t, or else the log loss. That of Cox is what the held-out rows add to the
        negative log partial likelihood. With random intercepts, those of new levels are integrated
        out, and Student's t has the log loss.
    concavities : ndarray of shape (c,)
    strengths : ndarray of shape (k,)
        In falling order.
    scores : ndarray of shape (c, k, folds)
        The extended BIC has one fold, and is infinite where the model is too large to judge.
    fold_weights : ndarray of shape (folds,)
        Each fold's share of the held-out rows.
    one_se : bool
        Whether the choice follows the one-standard-error rule.
    """

    criterion: str
    concavities: np.ndarray
    strengths: np.ndarray
    scores: np.ndarray
    fold_weights: np.ndarray
    one_se: bool = False

    @property
    def mean(self) -> np.ndarray:
        """The score over all folds, of shape (c, k)."""
        return self.scores @ self.fold_weights

    @property
    def standard_error(self) -> np.ndarray:
        """The standard error of ``mean``; NaN if there is one fold."""
        if len(self.fold_weights) == 1:
            return np.full(self.mean.shape, np.nan)
        variance = (self.scores - self.mean[..., None]) ** 2 @ self.fold_weights
        return np.sqrt(variance / (len(self.fold_weights) - 1))

    @property
    def best(self) -> tuple[int, int]:
        """The row and column of the least mean score. A tie goes to the greater strength."""
        mean = self.mean.T
        column, row = np.argwhere(mean <= mean.min() + 1e-9 * abs(mean.min()))[0]
        return int(row), int(column)

    @property
    def chosen(self) -> tuple[int, int]:
        """``best`` or, under ``one_se``, the greatest strength within its standard error of it."""
        if not self.one_se:
            return self.best
        mean, best = self.mean, self.best
        column = (mean <= mean[best] + self.standard_error[best]).any(axis=0).argmax()
        return int(mean[:, column].argmin()), int(column)


def search(
    design: Columns,
    penalties: dict[float, Penalty],
    strengths: np.ndarray | None,
    folds: list[Fold] | None,
    *,
    tol: float,
    max_iter: int,
    n_jobs: int | None,
    advance: Callable[[float], None],
) -> tuple[Surface, int]:
    """Score a grid, by the extended BIC if there are no folds; count the unconverged fits too.

    Unless the strengths are given, they go on down while any concavity's score is falling.
    """
    grid, stops = strengths, [0 if strengths is None else len(strengths)]
    if grid is None:
        solver = Solver(design, next(iter(penalties.values())), max_iter)
        pace = 1 if solver.penalty.selects else SMOOTH_PACE
        grid = top_strength(solver) * 0.1 ** (pace * np.arange(6 * PER_DECADE + 1) / PER_DECADE)
        # Tall data often needs the third decade, and a Gram matrix makes it cheap.
        tall = isinstance(design, Gram) and effective_rows(design.problem) > 10 * len(design.order)
        decades = 3 if tall or pace > 1 else 2
        stops = list(range(decades * PER_DECADE + 1, len(grid) + 1, PER_DECADE // 2))
    if folds and design.problem.family.labelled:
        folds = keep_every_class(folds, design.problem.y)
    for number, (train, _) in enumerate(folds or ()):
        try:
            design.problem.family.require_outcomes(design.problem.response._replace(weights=train))
        except ValueError as error:
            raise ValueError(f"Fold {number} of cv leaves nothing to fit. In it, {error}") from None
    if folds and isinstance(design, Gram):
        design.matrix  # noqa: B018 (computed once, before the folds share it)
    tasks: list[Fold | None] = [*folds] if folds else [None]
    shares = np.array([fold[1].sum() if fold else 1.0 for fold in tasks])
    scores, failed = np.empty((len(penalties), 0, len(tasks))), 0
    positions: list[Any] = [None] * len(tasks)
    for stop in stops:
        new = grid[scores.shape[1] : stop]
        shared = list(penalties.values()), new, tol, max_iter
        work = ((design, *task, *shared) for task in zip(tasks, positions, strict=True))
        results = run_tasks(_score, work, n_jobs if folds else 1)
        blocks, positions = [], []
        for block, ends, unconverged in results:
            blocks.append(block)
            positions.append(ends)
            failed += unconverged
            advance(len(new) / stop / len(tasks))
        scores = np.concatenate([scores, np.stack(blocks, axis=-1)], axis=1)
        criterion = "cv" if folds else "ebic"
        surface = Surface(
            criterion, np.array(list(penalties)), grid[:stop], scores, shares / shares.sum()
        )
        earlier, recent = np.split(surface.mean, [max(stop - PER_DECADE // 4, 1)], axis=1)
        best = earlier.min(axis=1)
        if not (recent.min(axis=1, initial=np.inf) < best * (1 - 1e-3 * np.sign(best))).any():
            break
    return surface, failed


def _score(
    design: Columns,
    fold: Fold | None,
    earlier: tuple | None,
    penalties: list[Penalty],
    strengths: np.ndarray,
    tol: float,
    max_iter: int,
) -> tuple[np.ndarray, tuple, int]:
    """Continue one fold's paths; return their scores, their ends and how many fits failed."""
    design = design if fold is None else design.reweighted(fold[0])
    positions = None
    if earlier:
        positions, design.factors, design.ridges, design.dispersion = earlier
        # joblib hands workers read-only arrays, for which numba would compile afresh.
        design.ridges = np.array(design.ridges)
    elif fold:
        learn_terms(design, penalties[0], max_iter)
    solver, scores, ends, failed = Solver(design, penalties[0], max_iter), [], [], 0
    for k, penalty in enumerate(penalties):
        solver.restart(penalty, positions[k] if positions else None)
        fits = solver.solve(strengths, tol) if positions else follow(solver, strengths, tol)
        if fold is None:
            scores.append(_ebic(design, fits))
        elif design.problem.schema.random:
            scores.append(marginal_error(design, fits, fold[1]))
        else:
            scores.append(mean_error(design.problem, fits, fold[1]))
        ends.append(fits.position(-1))
        failed += int((~fits.converged).sum())
    return np.array(scores), (ends, design.factors, design.ridges, design.dispersion), failed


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
