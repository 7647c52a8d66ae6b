"""A draw of the largest coefficients about one step of Newton's method (Gamerman 1997).

The weight of a row that is fitted almost surely far overstates what it says, so with a rare outcome
the other moves creep. This one sees the likelihood itself. The weights must be drawn after it.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from pymc_epgig.families import Family
from pymc_epgig.gibbs.block import largest_columns, split_fit
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.gaussian import cholesky
from pymc_epgig.gibbs.law import Law, State, prior_sd

#: How many of the largest groups show whether the weights overstate the information.
PROBES = 10


class _Point(NamedTuple):
    """The log posterior at some coefficients, and the normal law that Newton's method gives."""

    coef: np.ndarray
    density: float
    mean: np.ndarray
    factor: np.ndarray

    def log_proposal(self, coef: np.ndarray) -> float:
        white = blas.dtrmv(self.factor, coef - self.mean, lower=1, trans=1)
        return np.log(self.factor.diagonal()).sum() - 0.5 * white @ white


def _expand(design: Design, family: Family, state: State, fit: np.ndarray) -> tuple:
    """Return the log likelihood, and its slope and curvature in every row of the design."""
    parameters, n = [*state.sigma[: family.scaled], *state.parameters], len(design.response.y)
    slopes, curvatures = family.derivatives(design.response, parameters, fit[:n])
    density = family.log_likelihood(design.response, parameters, fit[:n])
    return (
        density - 0.5 * design.anchor * fit[-1] ** 2,
        np.append(slopes, -design.anchor * fit[n:]),
        np.append(curvatures, state.weights[n:]),
    )


def overstatement(design: Design, family: Family, law: Law, state: State) -> float:
    """Return the most by which the weights multiply the information about a large coefficient."""
    squares = design.columns(largest_columns(law, state.eta, PROBES)) ** 2
    curvatures = _expand(design, family, state, design.matrix @ state.coef)[2]
    return float(((state.weights @ squares) / (curvatures @ squares + 1e-300)).max())


def move_newton(
    rng: np.random.Generator,
    design: Design,
    family: Family,
    law: Law,
    state: State,
    count: int,
    greedy: bool = False,
) -> None:
    """Update the ``count`` largest groups and the unpenalized columns.

    Far from the mode the way back is too improbable, so a ``greedy`` warm-up move takes any gain.
    """
    columns = largest_columns(law, state.eta, count)
    X, others = design.columns(columns), split_fit(design, state, columns)[1]
    precisions = prior_sd(law, state)[columns] ** -2.0

    def expand(coef: np.ndarray) -> _Point | None:
        density, slopes, curvatures = _expand(design, family, state, others + X @ coef)
        rows = X * np.sqrt(curvatures)[:, None]
        if (factor := cholesky(rows.T @ rows, precisions)) is None:
            return None
        step = lapack.dpotrs(factor, slopes @ X - precisions * coef, lower=1)[0]
        return _Point(coef, density - 0.5 * precisions @ coef**2, coef + step, factor)

    if not (here := expand(state.coef[columns])):
        return
    noise = blas.dtrsv(here.factor, rng.standard_normal(len(columns)), lower=1, trans=1)
    if not (there := expand(here.mean + noise)):
        return
    balance = there.log_proposal(here.coef) - here.log_proposal(there.coef)
    gain = there.density - here.density + (max(balance, 0.0) if greedy else balance)
    if gain > -rng.standard_exponential():
        state.coef[columns] = there.coef
