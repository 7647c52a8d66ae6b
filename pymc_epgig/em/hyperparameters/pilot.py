"""What is learned from y before a path is fitted, and so again in every fold.

It comes from a lasso whose strength follows its own residuals, which needs no tuning.
"""

import numpy as np

from pymc_epgig.em.hyperparameters.blocks import find_signal
from pymc_epgig.em.hyperparameters.expansion import Expansion
from pymc_epgig.em.hyperparameters.reml import Variances
from pymc_epgig.em.path import penalty_of
from pymc_epgig.em.penalty.base import Penalty
from pymc_epgig.em.solver.design import Columns
from pymc_epgig.em.solver.rotation import effective_rows
from pymc_epgig.em.solver.working_set import Solver

#: The most fits, and the relative change in what is learned at which they end sooner.
_ROUNDS, _TOLERANCE = 12, 0.03
#: Correlated columns pass for dense signal at first, so thresholds fall slowly, and not far.
_PACE, _LOWEST = 0.75, 1.0
#: The strengths are learned from these fits, so their rounding must not show the columns' order.
_TOLERANCE = 1e-5
#: What the levels leave of each column is measured again once a ridge has changed by this share.
_STALE = 0.2


def learn_terms(
    design: Columns, penalty: Penalty, max_iter: int
) -> tuple[np.ndarray, Variances | None]:
    """Set a design's ``factors``, and the ``ridges`` of its levels.

    Return each block's strength over the common one, and the variances of any groupings.
    """
    problem, schema = design.problem, design.problem.schema
    if len(schema.block_names) < 2 and not schema.random:
        return np.ones(len(schema.block_names)), None
    design.factors = np.ones(len(design.sizes))
    variances = Variances(design) if schema.random else None
    n, count = effective_rows(problem), max(len(schema.block_names), 1)
    first = design.order[design.starts]
    shrunk = problem.penalized[first]
    blocks = schema.feature_blocks[problem.kept[first[shrunk]]].clip(0)
    highest = np.sqrt(2 * np.log(len(blocks) + 2))
    thresholds, last = np.full(count, highest), np.array(np.inf)

    lasso = penalty_of(design, None, 0.0)
    solver = Solver(design, lasso, max_iter)
    fit = Expansion.of(
        design, solver.solve(np.array([solver.largest or design.gradient_scale]), _TOLERANCE)
    )
    sizes = design.sizes[shrunk] * fit.n_contrasts
    left, logs = np.ones(problem.shape[1]), np.full(len(schema.random), np.inf)
    for _ in range(_ROUNDS):
        if variances:
            variances.move(variances.steps(fit))
            if np.abs(variances.logs - logs).max() > _STALE:
                left, logs = variances.spreads(fit), variances.logs
        spreads = problem.norms * left
        squares, noise = _statistics(fit, spreads, n - (variances.freedom if variances else 0))
        signal = find_signal(squares[shrunk], sizes, blocks, count)
        thresholds = signal.thresholds[:-1].clip(np.maximum(_PACE * thresholds, _LOWEST), highest)
        learned = np.append(np.log(noise * thresholds), variances.logs if variances else [])
        if np.abs(learned - last).max() < _TOLERANCE:
            break
        # The norm of a group of noise is about the root of its size, give or take 1.
        design.factors = design.group_norms(spreads, 2) / np.sqrt(design.sizes * design.widths)
        design.factors[shrunk] *= np.sqrt(sizes) - 1 + thresholds[blocks]
        if variances:
            solver = variances.follow(solver, lasso, fit)
        else:
            solver.use(lasso)
        fit, last = Expansion.of(design, solver.solve(np.array([noise]), _TOLERANCE)), learned
        # The residuals of a larger fit say too little about the noise.
        if fit.coef[:, problem.penalized].any(axis=0).sum() > n / 2:
            break

    ratios = signal.ratios(1.0 if penalty.selects else penalty.powers.max())
    design.factors = np.ones(len(shrunk))
    if penalty.selects and problem.standardize:
        design.factors = np.sqrt(np.bincount(problem.groups, left**2) / design.sizes)
    design.factors[shrunk] *= ratios[blocks]
    return ratios[: len(schema.block_names)], variances


def _statistics(fit: Expansion, spreads: np.ndarray, n: float) -> tuple[np.ndarray, float]:
    """Return each group's squared z statistic, and the sd of a standard column's gradient.

    ``n`` is the number of rows, less the degrees of freedom of the levels.
    """
    design, (slopes, curvatures) = fit.design, fit.derivatives()
    problem, rows = design.problem, design.shares > 0
    variance = (slopes[:, rows] ** 2 / design.shares[rows]).sum() / fit.n_contrasts / max(n, 1)
    noise = max(np.sqrt(variance), 1e-10 * design.gradient_scale)
    left = max(1 - fit.coef[:, : design.fixed.shape[1]].any(axis=0).sum() / max(n, 1), 0.1)
    curvature = left * curvatures.sum() / fit.n_contrasts
    z = (curvature * spreads * fit.coef + problem.products(slopes) / spreads) / noise
    return np.bincount(problem.groups, (z * z).sum(axis=0)), noise
