"""Moves of the shape and of every ``eta`` that hold the fit, and so never need the likelihood.

With far more columns than rows, the fit pins few directions of the coefficients. Given ``eta``
it is normal, with an n × n covariance that all the classes share. Where many small effects separate
the classes, the likelihood refuses almost any change of the fit, but these moves take long steps.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.moves.latents import draw_eta
from pymc_epgig.gibbs.moves.marginal import cholesky
from pymc_epgig.gibbs.moves.shape import transport
from pymc_epgig.gibbs.state import Prior, Scales, State, prior_sd
from pymc_epgig.gibbs.workspace import Workspace
from pymc_epgig.priors.default import SHARE

#: The range of the length of the shape's step.
STEPS = 0.2, 0.8
#: Under a prior that expects fewer effects than this, the move is not worth its cost.
FEWEST_EFFECTS = 4


def row_basis(design: Design) -> np.ndarray:
    """Return orthonormal rows that span those of a dense X, which may repeat each other."""
    _, sizes, rows = np.linalg.svd(design.block, full_matrices=False)
    return np.asfortranarray(rows[sizes > 1e-13 * sizes[0]])


class _Covariance(NamedTuple):
    """The Cholesky factor of the fit's covariance under some prior sds, and the fit's density."""

    sd: np.ndarray
    factor: np.ndarray
    density: float


def fit_covariance(rows: np.ndarray, sd: np.ndarray, fit: np.ndarray) -> _Covariance | None:
    """Return the covariance under these prior sds, or None if rounding swamps it."""
    sd = sd[:: fit.shape[1]]
    factor = cholesky(blas.dsyrk(1.0, rows * sd, lower=1).T, 0.0)
    if factor is None:
        return None
    white = blas.dtrsm(1.0, factor, fit, lower=1)
    density = -fit.shape[1] * np.log(factor.diagonal()).sum() - 0.5 * np.vdot(white, white)
    return _Covariance(sd, factor, density)


def _is_dense(state: State, shape: float) -> bool:
    return SHARE * len(state.eta) * math.exp(shape / 2) > FEWEST_EFFECTS


def _step_shape(
    rng: np.random.Generator,
    rows: np.ndarray,
    fit: np.ndarray,
    prior: Prior,
    state: State,
    work: Workspace,
    current: _Covariance,
) -> _Covariance:
    """Take a step of the shape's guided walk, and return the covariance where it ends."""
    old, direction = Scales(state.sigma[0], state.s[0], state.shape[0]), state.direction[0]
    state.direction[0] = -direction
    new, ratio = transport(prior, old, direction * rng.uniform(*STEPS), state.eta, work)
    # No step back would be tried from a sparse shape, so none may lead there.
    if not (math.isfinite(ratio) and _is_dense(state, new.shape)):
        return current
    eta = work.per_group[:-1]
    proposed = fit_covariance(rows, prior_sd(prior, state._replace(eta=eta)), fit)
    if not (proposed and ratio + proposed.density > current.density - rng.standard_exponential()):
        return current
    state.eta[:], state.s[0], state.shape[0], state.direction[0] = eta, new.s, new.shape, direction
    return proposed


def move_given_fit(
    rng: np.random.Generator, rows: np.ndarray, prior: Prior, state: State, work: Workspace
) -> None:
    """Move the shape with the coefficients integrated out, and draw those and then ``eta``.

    ``rows`` is the :func:`row_basis` of the design, and the prior must be the adaptive one.
    """
    if not _is_dense(state, state.shape[0]):
        return
    coef = state.coef.reshape(rows.shape[1], -1)
    fit = rows @ coef
    if covariance := fit_covariance(rows, prior_sd(prior, state), fit):
        covariance = _step_shape(rng, rows, fit, prior, state, work, covariance)
        # A draw from the prior is moved to the nearest point that has this fit.
        sd = covariance.sd[:, None]
        unbound = sd * rng.standard_normal(coef.shape)
        multipliers = lapack.dpotrs(covariance.factor, fit - rows @ unbound, lower=1)[0]
        coef[:] = unbound + sd * sd * (rows.T @ multipliers)
    draw_eta(rng, prior, state, 0.0)
