"""A search over penalties, and the fit to all the rows at the one that it chooses."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pymc_epgig.data.folds import Fold
from pymc_epgig.em.hyperparameters.pilot import learn_terms
from pymc_epgig.em.hyperparameters.reml import RandomFit, Variances, fit_reml
from pymc_epgig.em.path import PER_DECADE, PathResult, describe, follow, penalty_of, top_strength
from pymc_epgig.em.penalty.base import Penalty
from pymc_epgig.em.search import Grid, search
from pymc_epgig.em.selection import Surface, is_clearly_sparse, prefer_lasso, prefers_ridge
from pymc_epgig.em.solver.design import Columns
from pymc_epgig.em.solver.fits import Position
from pymc_epgig.em.solver.working_set import TIGHT, Solver
from pymc_epgig.families import Family
from pymc_epgig.priors import normal


class TunedFit(NamedTuple):
    """A fit to all the rows, with the path that leads to it.

    Attributes
    ----------
    path : PathResult
    chosen : int
        The place of the chosen fit on the path.
    surface : Surface or None
        The scores of the search, if there was one.
    position, closest : Position
        The chosen fit and the one that scored best, in the units of the problem.
    block_ratios : ndarray
        Each block's strength over the common one.
    random : RandomFit
    n_iter : int
    """

    path: PathResult
    chosen: int
    surface: Surface | None
    position: Position
    closest: Position
    block_ratios: np.ndarray
    random: RandomFit
    n_iter: int


@dataclass(eq=False)
class Tuner:
    """Searches and fits on one design and one set of folds.

    Attributes
    ----------
    design : Columns
    folds : list of Fold, or None
        Without folds, the extended BIC judges a search.
    rows : float
        The number of independent rows.
    tol, max_iter, n_jobs :
        As in the estimators.
    advance : callable
        Moves the progress bar.
    failed, total : int
        The fits so far that did not converge, and all of them.
    """

    design: Columns
    folds: list[Fold] | None
    rows: float
    tol: float
    max_iter: int
    n_jobs: int | None
    advance: Callable[[float], None]
    failed: int = 0
    total: int = 0

    def fit(
        self,
        penalties: dict[float, Penalty],
        strengths: np.ndarray | None,
        *,
        one_se: bool,
        favour_lasso: bool,
    ) -> TunedFit:
        """Choose among a penalty for each concavity, and among falling or else searched strengths.

        With ``favour_lasso``, a concavity above the first must win clearly.
        """
        first = next(iter(penalties.values()))
        terms = learn_terms(self.design, first, self.max_iter)
        if strengths is not None and len(strengths) == 1 and len(penalties) == 1:
            return self._refit(penalties, strengths, None, *terms)
        if strengths is None:
            grid = Grid.of(self.design, first, self.max_iter)
        else:
            grid = Grid.given(strengths)
        surface = self._search(penalties, grid)
        if one_se:
            if len(surface.fold_weights) < 2:
                raise ValueError(
                    "strength='1se' needs a cv of two folds or more, to estimate a standard error. "
                    "Pass more folds, or use strength='cv'."
                )
            surface = replace(surface, one_se=True)
        elif favour_lasso and self.folds:
            surface = prefer_lasso(surface, self.design.problem, self.rows)
        return self._refit(penalties, surface.strengths, surface, *terms)

    def fit_ridge_if_better(self, sparse: Surface) -> TunedFit | None:
        """Return the ridge fit, if it clearly beats the sparse ones."""
        if is_clearly_sparse(sparse) or not self.design.problem.penalized.any():
            return None
        penalties = {0.0: penalty_of(self.design, normal(), 0.0)}
        surface = self._search(penalties, Grid.for_ridge(self.design))
        if not prefers_ridge(sparse, surface, self.design.problem, self.rows):
            return None
        terms = learn_terms(self.design, penalties[0.0], self.max_iter)
        return self._refit(penalties, surface.strengths, surface, *terms)

    def _search(self, penalties: dict[float, Penalty], grid: Grid) -> Surface:
        result = search(
            self.design,
            penalties,
            grid,
            self.folds,
            tol=self.tol,
            max_iter=self.max_iter,
            n_jobs=self.n_jobs,
            advance=self.advance,
        )
        # A later search leaves out the same far rows.
        self.folds = result.folds
        self.failed += result.failed
        self.total += result.surface.scores.size
        return result.surface

    def _refit(
        self,
        penalties: dict[float, Penalty],
        strengths: np.ndarray,
        surface: Surface | None,
        block_ratios: np.ndarray,
        variances: Variances | None,
    ) -> TunedFit:
        """Follow the chosen concavity's path on all the rows, and refine the chosen fit."""
        row, index = surface.chosen if surface else (0, 0)
        concavity, penalty = list(penalties.items())[row]
        solver = Solver(self.design, penalty, self.max_iter)
        if len(strengths) == 1:
            strengths = _path_down_to(strengths[0], top_strength(solver))
            index = len(strengths) - 1
        fits = follow(solver, strengths, self.tol)
        solver.restart(penalty, fits.position(index))
        refined = solver.solve(strengths[[index]], min(self.tol, TIGHT))
        random = RandomFit({}, {}, {}, None)
        if variances:
            refined, random = fit_reml(solver, penalty, refined, variances, strengths[index])
        fits.converged[index] &= refined.converged[0]
        self.failed += int((~fits.converged).sum())
        self.total += len(strengths)

        path = describe(self.design.problem, strengths, concavity, fits)
        chosen = describe(self.design.problem, strengths[[index]], concavity, refined)
        path.coef[index], path.intercept[index] = chosen.coef[0], chosen.intercept[0]
        for name, values in (path.parameters or {}).items():
            values[index] = chosen.parameters[name][0]  # type: ignore[index]
        closest = surface.best[1] if surface and surface.one_se else index
        return TunedFit(
            path=path,
            chosen=index,
            surface=surface,
            position=refined.position(0),
            closest=fits.position(closest),
            block_ratios=block_ratios,
            random=random,
            n_iter=int(fits.iterations[index] + refined.iterations[0]),
        )


def default_concavities(family: Family) -> np.ndarray:
    """Return the concavities to search, which are in proportion to the curvature of the loss."""
    if family.labelled:
        # This is at most 1/4, or about 1/classes, and it falls as the classes come apart.
        grid = np.array([0.0, 0.03, 0.1, 0.3]) * min(3 / math.prod(family.axes), 1)
    elif family.censored:
        grid = np.array([0.0, 0.1, 0.3, 1.0]) * family.usual_information
    else:
        grid = np.array([0.0, 0.3, 1.0, 3.0]) * math.exp(family.usual_predictor)
    return np.array([float(f"{value:.2g}") for value in grid])


def _path_down_to(strength: float, top: float) -> np.ndarray:
    """Return falling strengths that end at the one given."""
    top = max(top, strength)
    count = 1 + int(np.ceil(PER_DECADE * np.log10(top / strength)))
    return np.geomspace(strength, top, min(count, 200))[::-1].copy()
