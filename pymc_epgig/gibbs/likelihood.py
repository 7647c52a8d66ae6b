"""The likelihood of a fit: the family's own, or the Gaussian form that its rows now have."""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner, vectorized
from pymc_epgig.families import kernels
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.state import State
from pymc_epgig.gibbs.workspace import Workspace
from pymc_epgig.linalg.passes import add_product

#: The mean square that rounding leaves in an exact fit. Without it sigma would sink to 0.
ROUNDING = 1e-16


@inner
def multiply(design: Design, coef: np.ndarray, fit: np.ndarray) -> None:
    """Write the fit of some coefficients."""
    for i in range(len(fit)):
        fit[i] = 0.0
    add_product(design.X, coef, fit)


def update_fit(design: Design, state: State, work: Workspace) -> None:
    """Compute ``work.fit`` afresh from the coefficients."""
    multiply(design, state.coef, work.fit)


@inner(forceinline=True)
def set_parameters(
    design: Design, state: State, work: Workspace, sigma: float, stretch: float
) -> None:
    """Write the family's parameters to the workspace: any noise scale, and the rest stretched."""
    if design.scaled:
        work.parameters[0] = sigma
    for k in range(len(state.parameters)):
        work.parameters[k + design.scaled] = stretch * state.parameters[k]


@inner
def set_trial(
    design: Design, work: Workspace, fit: np.ndarray, part: np.ndarray, growth: float
) -> float:
    """Write ``fit + growth * part`` as the predictor. Return the pseudo-observations' density."""
    n, (classes, width), density = len(design.response.y), design.basis.shape, 0.0
    for c in range(width):
        mine, own = fit[c * design.X.height :], part[c * design.X.height :]
        if design.pseudo_precision:
            density -= 0.5 * design.pseudo_precision * (mine[n] + growth * own[n]) ** 2
        for k in range(classes):
            trial, factor = work.trial[k * n :], design.basis[k, c]
            if c > 0 and factor == 0:
                continue
            for i in range(n):
                trial[i] = factor * (mine[i] + growth * own[i]) + (trial[i] if c else 0.0)
    return density


@vectorized
def _squares(state: State, fit: np.ndarray, part: np.ndarray, growth: float, n: int) -> float:
    """Return the weighted sum of squared residuals over the first ``n`` rows."""
    total, weights, response = 0.0, state.weights, state.response
    for i in range(n):
        total += weights[i] * (response[i] - fit[i] - growth * part[i]) ** 2
    return total


@inner
def log_likelihood(
    design: Design,
    state: State,
    work: Workspace,
    sigma: float,
    growth: float,
    exact: bool,
    stretch: float,
) -> float:
    """Return the log likelihood of ``fit + growth * per_row``: exact, or given the weights."""
    fit, part = work.fit, work.per_row
    total = -0.5 * design.n_observations * ROUNDING / sigma**2 if design.scaled else 0.0
    if exact:
        set_parameters(design, state, work, sigma, stretch)
        total += set_trial(design, work, fit, part, growth)
        return total + kernels.log_likelihood(
            design.kernels, design.response, work.parameters, work.trial
        )
    n = len(fit)
    if design.scaled:
        # A pseudo-observation is a prior, whose precision does not follow sigma.
        n = len(design.response.y)
        total -= 0.5 * design.pseudo_precision * (fit[-1] + growth * part[-1]) ** 2
        total -= design.n_observations * math.log(sigma)
    return total - 0.5 * _squares(state, fit, part, growth, n) * (state.sigma[0] / sigma) ** 2


@inner
def expand(design: Design, state: State, work: Workspace, fit: np.ndarray) -> float:
    """Return the exact log likelihood of a fit, and write the rows' ``slopes`` and ``curvatures``.

    A row's contrasts of classes all get its mean curvature.
    """
    n, (classes, width), height = len(design.response.y), design.basis.shape, design.X.height
    set_parameters(design, state, work, state.sigma[0], 1.0)
    total, gradient, bends = set_trial(design, work, fit, fit, 0.0), work.terms[0], work.terms[1]
    total += kernels.derivatives(
        design.kernels, design.response, work.parameters, work.trial, gradient, bends
    )
    for c in range(width):
        slopes, curvatures = work.slopes[c * height :], work.curvatures[c * height :]
        for k in range(classes):
            factor, own, bent = design.basis[k, c], gradient[k * n :], bends[k * n :]
            for i in range(n):
                slopes[i] = factor * own[i] + (slopes[i] if k else 0.0)
                curvatures[i] = bent[i] * (1 / width) + (curvatures[i] if k else 0.0)
        if design.pseudo_precision:
            slopes[n], curvatures[n] = (
                -design.pseudo_precision * fit[c * height + n],
                design.pseudo_precision,
            )
    return total


def draw_rows(rng: np.random.Generator, design: Design, state: State, work: Workspace) -> None:
    """Give each row a Gaussian precision and response, by drawing the family's latent variables."""
    set_parameters(design, state, work, state.sigma[0], 1.0)
    rows = work.fit, state.weights, state.response
    kernels.draw_rows(design.kernels, rng, design.response, work.parameters, *rows)
