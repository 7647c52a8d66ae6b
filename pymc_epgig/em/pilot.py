"""What is learned from y before a path is fitted, and so again in every fold.

It comes from a lasso whose strength follows its own residuals, which needs no tuning.
"""

import numpy as np

from pymc_epgig.em.blocks import find_signal
from pymc_epgig.em.design import Columns
from pymc_epgig.em.expansion import Expansion
from pymc_epgig.em.path import penalty_of
from pymc_epgig.em.penalty import Penalty
from pymc_epgig.em.rotation import effective_rows
from pymc_epgig.em.solver import Solver

#: The most fits, and the relative change in what is learned at which they end sooner.
_ROUNDS, _SETTLED = 12, 0.03
#: Correlated columns pass for dense signal at first, so thresholds fall slowly, and not far.
_PACE, _LOWEST = 0.75, 1.0


def learn_terms(design: Columns, penalty: Penalty, max_iter: int) -> np.ndarray:
    """Set a design's ``factors``; return each block's strength over the common one."""
    problem, schema = design.problem, design.problem.schema
    if len(schema.block_names) < 2:
        return np.ones(len(schema.block_names))
    n, count = effective_rows(problem), max(len(schema.block_names), 1)
    first = design.order[design.starts]
    shrunk = problem.penalized[first]
    blocks = schema.feature_blocks[problem.kept[first[shrunk]]].clip(0)
    highest = np.sqrt(2 * np.log(len(blocks) + 2))
    thresholds, last = np.full(count, highest), np.inf

    lasso = penalty_of(design, None, 0.0)
    solver = Solver(design, lasso, max_iter)
    fit = Expansion.of(design, solver.solve(np.array([solver.largest or design.force]), 1e-3))
    sizes = design.sizes[shrunk] * fit.n_contrasts
    for _ in range(_ROUNDS):
        spreads = problem.norms
        squares, noise = _statistics(fit, spreads, n)
        signal = find_signal(squares[shrunk], sizes, blocks, count)
        thresholds = signal.thresholds[:-1].clip(np.maximum(_PACE * thresholds, _LOWEST), highest)
        learned = np.log(noise * thresholds)
        if np.abs(learned - last).max() < _SETTLED:
            break
        # The norm of a group of noise is about the root of its size, give or take 1.
        design.factors = design.group_norms(spreads, 2) / np.sqrt(design.sizes * design.widths)
        design.factors[shrunk] *= np.sqrt(sizes) - 1 + thresholds[blocks]
        solver.use(lasso)
        fit, last = Expansion.of(design, solver.solve(np.array([noise]), 1e-3)), learned
        # The residuals of a larger fit say too little about the noise.
        if fit.coef[:, problem.penalized].any(axis=0).sum() > n / 2:
            break

    ratios = signal.ratios(1.0 if penalty.selects else penalty.powers.max())
    design.factors = np.ones(len(shrunk))
    design.factors[shrunk] *= ratios[blocks]
    return ratios[: len(schema.block_names)]


def _statistics(fit: Expansion, spreads: np.ndarray, n: float) -> tuple[np.ndarray, float]:
    """Return each group's squared z statistic, and the sd of a standard column's gradient."""
    design, (slopes, curvatures) = fit.design, fit.derivatives()
    problem, rows = design.problem, design.shares > 0
    variance = (slopes[:, rows] ** 2 / design.shares[rows]).sum() / fit.n_contrasts / n
    noise = max(np.sqrt(variance), 1e-10 * design.force)
    left = max(1 - fit.coef[:, : len(spreads)].any(axis=0).sum() / n, 0.1)
    curvature = left * curvatures.sum() / fit.n_contrasts
    z = (curvature * spreads * fit.coef + problem.products(slopes) / spreads) / noise
    return np.bincount(problem.groups, (z * z).sum(axis=0)), noise
