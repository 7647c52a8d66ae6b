"""Moves of the shared scales with many coefficients integrated out, then a draw of those.

This is what mixes when many correlated coefficients matter at once.
"""

import math

import numpy as np

from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.likelihood import ROUNDING
from pymc_epgig.gibbs.moves.marginal import Marginal, choose_solver
from pymc_epgig.gibbs.moves.shape import transport
from pymc_epgig.gibbs.schedule import MOST_ACTIVE
from pymc_epgig.gibbs.state import Prior, Scales, State, eta_prior, log_hyperprior, prior_sd
from pymc_epgig.gibbs.workspace import Workspace
from pymc_epgig.priors.default import unit_parameters
from pymc_epgig.special.normalizer import log_normalizer

#: The least and the greatest sd of steps in log s and log sigma. Random lengths need no tuning.
STEPS = np.array([[0.05, 0.0], [0.8, 0.3]])
#: How many steps of the shape are proposed, and the range of the log of their length.
SHAPE_TRIES, SHAPE_STEPS = 2, (-0.7, 1.4)
#: The longest jump in the log of a prior sd: from the size of the data to that of their rounding.
LONGEST_JUMP = 25.0


def _columns(prior: Prior, groups: np.ndarray, *, free: bool) -> np.ndarray:
    """Return the columns of some groups, and perhaps the unpenalized ones."""
    chosen = np.zeros(len(prior.bounds), dtype=bool)
    chosen[groups], chosen[-1] = True, free
    return np.flatnonzero(np.repeat(chosen, prior.sizes))


def _largest(eta: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(-eta, count)[:count] if count < len(eta) else np.arange(len(eta))


def largest_columns(prior: Prior, eta: np.ndarray, count: int) -> np.ndarray:
    """Return the columns of the ``count`` largest groups, and the unpenalized ones."""
    if count >= len(eta):
        return np.arange(prior.bounds[-1] + len(prior.free_sd))
    return _columns(prior, _largest(eta, count), free=True)


def split_fit(design: Design, state: State, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients of all the other columns, and their fit."""
    rest = state.coef.copy()
    rest[columns] = 0.0
    return rest, design.times(rest) if rest.any() else np.zeros(design.n_rows)


def move_block(
    rng: np.random.Generator,
    design: Design,
    prior: Prior,
    state: State,
    count: int,
    steps: np.ndarray = STEPS,
) -> None:
    """Update ``sigma`` and ``s``, the ``count`` largest groups and the unpenalized columns.

    The other coefficients keep their ratio to ``s``. So do the ``eta``, which keeps the same groups
    the largest.
    """
    columns = largest_columns(prior, state.eta, count)
    moving = len(columns) - len(prior.free_sd)
    solved = choose_solver(design, state, columns, prior_sd(prior, state)[columns], moving)
    (rest, fit), root = split_fit(design, state, columns), np.sqrt(state.weights)
    sigma, s, shape = state.sigma[0], state.s[0], state.shape[0]

    def evaluate(c: float, noise: float) -> tuple[float, Marginal]:
        marginal = solved.marginal(c, noise, root * (state.response - c * fit))
        density = marginal.density + log_hyperprior(prior, Scales(sigma * noise, s * c, shape))
        if design.scaled:
            floor = 0.5 * ROUNDING / (sigma * noise) ** 2
            density -= design.n_observations * (math.log(noise) + floor)
        return density, marginal

    # A sparse design's last row is a prior, whose precision must not follow sigma.
    noisy = design.scaled and not design.pseudo_precision
    c = noise = 1.0
    density, marginal = evaluate(c, noise)
    tries = 2 if prior.learned or noisy else 0
    for _ in range(tries):
        growth, louder = np.exp(rng.standard_normal(2) * rng.uniform(*steps))
        if not noisy:
            louder = 1.0
        trial = c * (growth if prior.learned else louder), noise * louder
        proposal = evaluate(*trial)
        if proposal[0] > density - rng.standard_exponential():
            (density, marginal), (c, noise) = proposal, trial
    state.coef[:] = c * rest
    state.coef[columns] = marginal.draw(rng)
    state.eta[:] *= c**prior.q
    state.weights[:] /= noise * noise
    state.sigma[0], state.s[0] = sigma * noise, s * c


def reshape(
    rng: np.random.Generator,
    design: Design,
    prior: Prior,
    state: State,
    count: int,
    work: Workspace,
) -> None:
    """Update the shape, and the same coefficients as :func:`move_block`.

    Every ``eta`` keeps its quantile, and the other coefficients their ratio to their prior sd.
    """
    columns, root = largest_columns(prior, state.eta, count), np.sqrt(state.weights)
    solver = choose_solver(design, state, columns, prior_sd(prior, state)[columns], 0)
    rest, fit = split_fit(design, state, columns)
    marginal = solver.marginal(1.0, 1.0, root * (state.response - fit))
    for _ in range(SHAPE_TRIES):
        step = math.copysign(math.exp(rng.uniform(*SHAPE_STEPS)), rng.random() - 0.5)
        old = Scales(state.sigma[0], state.s[0], state.shape[0])
        new, ratio = transport(prior, old, step, state.eta, work)
        if not math.isfinite(ratio):
            continue
        eta, moved = work.per_group[:-1], rest.copy()
        moved[: prior.bounds[-1]] *= np.sqrt(eta / state.eta).repeat(prior.sizes[:-1])
        fit = design.times(moved) if moved.any() else fit
        sd = prior_sd(prior, state._replace(eta=eta))
        proposed = solver.under(sd[columns]).marginal(1.0, 1.0, root * (state.response - fit))
        if ratio + proposed.density > marginal.density - rng.standard_exponential():
            marginal, rest, state.eta[:] = proposed, moved, eta
            state.s[0], state.shape[0] = new.s, new.shape
    state.coef[:] = rest
    state.coef[columns] = marginal.draw(rng)


def jump_modes(
    rng: np.random.Generator,
    design: Design,
    prior: Prior,
    state: State,
    contrast: np.ndarray,
    most: int,
) -> None:
    """Propose a jump between the mode near zero and one where the ``contrast`` groups are huge.

    The valley between them is too deep for small steps. A light tail reaches the far mode only as
    the whole prior grows. Under a heavy one these groups grow alone, or with the slab.
    """
    if prior.eta or rng.random() < 0.5:
        steps = np.array([[1.0, 0.0], [LONGEST_JUMP / 3, 0.0]])
        return move_block(rng, design, prior, state, min(most, len(state.eta)), steps)
    eta, c = state.eta.copy(), math.exp(rng.uniform(-LONGEST_JUMP, LONGEST_JUMP))
    eta[contrast] = 0.0
    others = np.setdiff1d(_largest(eta, min(most, MOST_ACTIVE)), contrast)
    eta[contrast] = state.eta[contrast] * c**prior.q
    new = old = Scales(state.sigma[0], state.s[0], state.shape[0])
    if prior.adaptive and prior.learned:
        new = old._replace(shape=old.shape - math.log(c))
        new = new._replace(
            s=old.s * math.sqrt(unit_parameters(old.shape)[0] / unit_parameters(new.shape)[0])
        )
    ratio = _log_prior(prior, new, eta) - _log_prior(prior, old, state.eta)
    if not math.isfinite(ratio):
        return None
    moving = _columns(prior, contrast, free=False)
    columns = np.append(moving, _columns(prior, others, free=True))
    solver = choose_solver(design, state, columns, prior_sd(prior, state)[columns], len(moving))
    y = np.sqrt(state.weights) * (state.response - split_fit(design, state, columns)[1])
    current, proposed = solver.marginal(1.0, 1.0, y), solver.marginal(c, 1.0, y)
    if ratio + proposed.density > current.density - rng.standard_exponential():
        state.eta[:], state.s[0], state.shape[0] = eta, new.s, new.shape
        state.coef[columns] = proposed.draw(rng)
    return None


def _log_prior(prior: Prior, scales: Scales, eta: np.ndarray) -> float:
    """Return the log density of the shared scales and of log eta."""
    if (density := log_hyperprior(prior, scales)) == -math.inf:
        return density
    gamma, beta, alpha = eta_prior(prior, scales)
    density += (gamma * np.log(eta) - 0.5 * (alpha * eta + beta / eta)).sum()
    return density - len(eta) * log_normalizer(gamma, beta, alpha)
