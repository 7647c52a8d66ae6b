"""Refusals of data that leave a family's noise scale unidentified, or send it to 0."""

import numpy as np
from scipy.linalg import qr

from pymc_epgig.data import Problem
from pymc_epgig.data.terms.random_effects import correlated
from pymc_epgig.linalg.matrices import dense

#: The priors outweigh so many repeats of rows that are fitted exactly.
_REPEATS = 3
#: A design with more entries is not searched for exact fits, to bound the cost.
_MOST_ENTRIES = 2**24


def require_repeats(problem: Problem) -> None:
    """Refuse a grouping that could not be told from the noise."""
    rows, groupings = problem.weights > 0, problem.schema.random
    for span in correlated(groupings) if problem.family.scaled else ():
        name, most = (
            groupings[span.start].name,
            np.bincount(problem.response.levels[span.start, rows]).max(),
        )
        if most == 1:
            raise ValueError(
                f"random has {name!r}, with one row for each level, so its random intercepts "
                "cannot be distinguished from the noise. Leave it out of random."
            )
        if most <= len(groupings[span]):
            raise ValueError(
                f"random gives each level of {name!r} {len(groupings[span])} effects, but none has "
                f"over {most} rows, so the effects cannot be distinguished from the noise. Name "
                "fewer slopes."
            )


def require_noise(problem: Problem) -> None:
    """Refuse rows that can be fitted exactly, if they weigh enough to say that sigma is 0."""
    if not problem.family.scaled:
        return
    _require_noise_within_levels(problem)
    if problem.shape[0] * problem.shape[1] <= _MOST_ENTRIES:
        _require_noise_among_copies(problem)
        if problem.family.least_tail_index < np.inf:
            _require_noise_in_heavy_rows(problem)


def _require_noise_within_levels(problem: Problem) -> None:
    rows, total = np.flatnonzero(problem.weights), problem.weights.sum()
    y = (problem.y - problem.response.offset)[rows]
    for grouping, codes in zip(problem.schema.random, problem.response.levels, strict=True):
        pairs = np.unique([codes[rows], y], axis=1)
        if pairs.shape[1] == len(set(pairs[0])) <= total - _REPEATS:
            raise ValueError(
                f"y is the same within every level of {grouping.name!r}, so sigma would sink "
                "to 0. Keep one row of each level, and leave it out of random."
            )


def _require_noise_among_copies(problem: Problem) -> None:
    total = problem.weights.sum()
    most = min(problem.shape[1] + 1, total - _REPEATS)
    if len(set(problem.y[problem.weights > 0])) > most:
        return
    X = _distinct_rows(problem)[0]
    if len(X) <= most and np.linalg.matrix_rank(X) == len(X):
        raise ValueError(
            f"The {total:g} observations are copies of {len(X)} rows, which the columns can "
            "fit exactly, so sigma would sink to 0. Drop the repeated rows, or scale "
            "sample_weight to a mean of 1."
        )


def _require_noise_in_heavy_rows(problem: Problem) -> None:
    """Refuse rows so heavy that it pays to fit them exactly and take all others for outliers."""
    weights, width = problem.weights, problem.shape[1] + 1
    # Rows of one y weigh at least as much as the copies among them, which take longer to find.
    alike = np.bincount(np.unique(problem.y, return_inverse=True)[1], weights)
    if not _outweighing(problem, np.sort(alike)[::-1][:width]):
        return
    X, merged = _distinct_rows(problem)
    heaviest = np.argsort(-merged, kind="stable")[:width]
    if not _outweighing(problem, merged[heaviest]):
        return
    # Whatever its y, a row can be fitted exactly if it is independent of the heavier ones.
    X = X[heaviest]
    independent = np.abs(qr(X.T, mode="r")[0].diagonal()) > 1e-8 * np.linalg.norm(X, axis=1)
    fitted = merged[heaviest[independent]]
    if count := _outweighing(problem, fitted):
        raise ValueError(
            f"By sample_weight or by their copies, {count} of the {len(merged)} distinct rows hold "
            f"{fitted[:count].sum() / weights.sum():.0%} of the weight, and the columns can fit "
            f"them exactly. A {problem.family.name} model would take the rest for outliers, and "
            "sigma would sink to 0. Use family='gaussian', fewer columns, or weights that are "
            "more even and have a mean of 1."
        )


def _outweighing(problem: Problem, falling: np.ndarray) -> int:
    """Return how many of these weights' rows make the posterior improper if fitted exactly, or 0.

    As sigma falls, a row that is fitted exactly multiplies the density by sigma^-weight, and the
    coefficient that it pins down by sigma. Any other row gives sigma^(tail index * weight).
    """
    fitted = falling.cumsum()
    others = problem.family.least_tail_index * (problem.weights.sum() - fitted)
    powers = fitted - np.arange(1, len(falling) + 1) - others
    return int(powers.argmax()) + 1 if powers.max() >= _REPEATS else 0


def _distinct_rows(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Return the design, with a constant, of the rows that differ in X or y, and their weights."""
    rows = np.flatnonzero(problem.weights)
    X = dense(problem.take(np.arange(problem.shape[1]), rows))
    y = (problem.y - problem.response.offset)[rows]
    table = np.column_stack([np.ones(len(rows)), X, y])
    distinct, codes = np.unique(table, axis=0, return_inverse=True)
    return distinct[:, :-1], np.bincount(codes, problem.weights[rows])
