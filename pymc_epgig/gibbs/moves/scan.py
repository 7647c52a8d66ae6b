"""A pass over the groups that lets each jump between spike and slab.

A group is active, and so integrated out of every other group's update, while its ``eta`` is above
a threshold. That keeps the pass at O(npk), yet lets the k large coefficients make way for a
newcomer. The threshold decides only what is conditioned on, never the target.
"""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner
from pymc_epgig.gibbs.active import (
    Active,
    Visit,
    activate,
    deactivate,
    draw_visit,
    log_evidence,
    project,
)
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.moves.latents import draw_mixing
from pymc_epgig.gibbs.schedule import LEAST_RATE, QUIET, Tuning
from pymc_epgig.gibbs.state import Prior, State, columns_of, eta_prior, in_turn, scales_of, width_of
from pymc_epgig.gibbs.workspace import LARGEST_BLOCK, Workspace
from pymc_epgig.linalg.cholesky import solve_backward
from pymc_epgig.linalg.columns import column_add, column_clear
from pymc_epgig.special.normalizer import log_normalizer
from pymc_epgig.special.variates import draw_gig


@inner(forceinline=True)
def is_active(prior: Prior, state: State, g: int, threshold: float) -> bool:
    """Return whether group ``g`` is integrated out."""
    return state.eta[g] > threshold and prior.bounds[g + 1] - prior.bounds[g] <= LARGEST_BLOCK


@inner(forceinline=True)
def set_widths(
    prior: Prior, state: State, visit: Visit, at: int, start: int, m: int, eta: float
) -> None:
    """Give the block, from position ``at``, the variances of ``m`` columns under ``eta``."""
    width = width_of(eta, prior.q)
    for i in range(m):
        visit.sd[at + i] = width * state.mixing[start + i]


@inner
def enter(design: Design, prior: Prior, state: State, active: Active, visit: Visit, g: int) -> bool:
    """Make group ``g`` active, and tell whether it fitted. Its coefficients must be 0."""
    if active.size[0] + prior.bounds[g + 1] - prior.bounds[g] > len(active.columns):
        return False
    width = width_of(state.eta[g], prior.q)
    for j in range(prior.bounds[g], prior.bounds[g + 1]):
        activate(design, state, active, visit, j, width * state.mixing[j])
    return True


def begin(design: Design, prior: Prior, state: State, work: Workspace, threshold: float) -> bool:
    """Integrate out the unpenalized columns and the active groups, given the current ``fit``.

    Return False, with the state spoilt, if the workspace cannot hold them all.
    """
    active, visit, fit, free = work.active, work.visit, work.fit, prior.bounds[-1]
    for i in range(len(fit)):
        active.residual[i] = state.response[i] - fit[i]
    for g in range(len(prior.bounds)):
        if g == len(state.eta) or is_active(prior, state, g, threshold):
            for j in columns_of(prior, g):
                column_add(design.X, j, state.coef[j], active.residual)
                state.coef[j] = 0.0
    for j in range(free, len(state.coef)):
        activate(design, state, active, visit, j, prior.free_sd[j - free])
    for g in range(len(state.eta)):
        wanted = is_active(prior, state, g, threshold)
        if wanted and not enter(design, prior, state, active, visit, g):
            return False
    return True


def finish(rng: np.random.Generator, design: Design, state: State, work: Workspace) -> None:
    """Draw the active coefficients jointly, empty the set and write the new ``fit``."""
    active, fit = work.active, work.fit
    for i in range(active.size[0]):
        active.score[i] += rng.standard_normal()
    solve_backward(active.factor, active.size[0], active.score)
    for i in range(len(fit)):
        fit[i] = state.response[i] - active.residual[i]
    for i in range(active.size[0]):
        j = active.columns[i]
        state.coef[j] = active.score[i]
        column_add(design.X, j, state.coef[j], fit)
        column_clear(design.X, j, active.weighted[active.slots[i]])
    active.size[0] = 0


def visit_groups(
    rng: np.random.Generator,
    design: Design,
    prior: Prior,
    state: State,
    work: Workspace,
    threshold: float,
    busy: float,
    tuning: Tuning,
    forward: bool,
) -> bool:
    """Update each group's ``eta`` with its coefficients integrated out, then draw them.

    Return False, as :func:`begin` does, if the workspace is too small.
    """
    gamma, beta, alpha = eta_prior(prior, scales_of(state))
    gig = gamma, beta, alpha, 0.0 if prior.eta else log_normalizer(gamma, beta, alpha)
    active, visit, quiet = work.active, work.visit, QUIET * tuning.visible
    for g in in_turn(0, len(state.eta), 1, forward):
        # Births must keep pace with deaths.
        rate = min(max(0.5 * busy, LEAST_RATE) + tuning.rates[g], 1.0)
        if state.eta[g] <= quiet and rng.random() > rate:
            continue
        first, stop = prior.bounds[g], prior.bounds[g + 1]
        if is_active(prior, state, g, threshold):
            for j in range(first, stop):
                deactivate(design, active, j)
        elif forward and not prior.eta:
            draw_mixing(rng, prior, state, g)
        # A large group is visited a column at a time, and its eta cannot jump.
        m = stop - first if stop - first <= LARGEST_BLOCK else 1
        for start in in_turn(first, stop, m, forward):
            for i in range(m):
                visit.columns[i] = start + i
            project(design, state, active, visit, m)
            set_widths(prior, state, visit, 0, start, m, state.eta[g])
            evidence = log_evidence(visit, m)
            if m == stop - first and not prior.eta:
                _jump(rng, prior, state, visit, g, evidence, gig, quiet, rate)
            enters = is_active(prior, state, g, threshold)
            draw_visit(rng, design, state, active, visit, m, 0 if enters else m)
            if enters and not enter(design, prior, state, active, visit, g):
                return False
        if not (forward or prior.eta or is_active(prior, state, g, threshold)):
            draw_mixing(rng, prior, state, g)
    return True


@inner(inline="always")
def _jump(
    rng: np.random.Generator,
    prior: Prior,
    state: State,
    visit: Visit,
    g: int,
    evidence: float,
    gig: tuple[float, float, float, float],
    quiet: float,
    rate: float,
) -> None:
    """Move ``eta[g]`` by Metropolis, and leave the block factorised at the result."""
    gamma, beta, alpha, log_z = gig
    start, m = prior.bounds[g], prior.bounds[g + 1] - prior.bounds[g]
    signal = squares = noise = 0.0
    for i in range(m):
        signal += visit.score[i] ** 2 / visit.precision[i, i]
        squares += visit.score[i] ** 2
        noise += (visit.precision[i, i] * state.mixing[start + i]) ** 2
    # The prior is a good proposal unless the data speak for the group. Then it is mixed with a
    # logistic for log eta, centred where the variance matches the least-squares estimate.
    # A group that is seldom visited while quiet gets such a logistic just above that range, and a
    # penalty for going back that balances the odds of a visit.
    informed = m + 2 * math.sqrt(m) < signal < math.inf
    centre = (
        0.5 * prior.q * math.log(squares / noise) if informed else math.log(quiet) + 1.5 * prior.q
    )
    spread, eta, accepted = (0.6 if informed else 1.2) * prior.q, state.eta[g], True
    mixed, penalty = informed or rate < 1, -math.log(rate)

    def log_excess(eta: float) -> float:
        """Return the log of the mixed proposal's density over the prior's, up to a constant."""
        distance = abs(math.log(eta) - centre) / spread
        logistic = -distance - 2 * math.log1p(math.exp(-distance)) - math.log(spread)
        gap = logistic - (gamma * math.log(eta) - 0.5 * (alpha * eta + beta / eta) - log_z)
        return max(gap, 0.0) + math.log1p(math.exp(-abs(gap))) + (penalty if eta <= quiet else 0.0)

    current = evidence - log_excess(eta) if mixed else evidence
    for _ in range(4 if informed else 2 if mixed else 1):
        if mixed and rng.random() < 0.5:
            uniform = rng.random()
            proposal = math.exp(centre + spread * math.log(uniform / (1 - uniform)))
        else:
            proposal = draw_gig(rng, gamma, beta, alpha)
        set_widths(prior, state, visit, 0, start, m, proposal)
        value = log_evidence(visit, m) - (log_excess(proposal) if mixed else 0.0)
        accepted = value >= current or current - value < rng.standard_exponential()
        if accepted:
            eta, current = proposal, value
    state.eta[g] = eta
    if not accepted:
        set_widths(prior, state, visit, 0, start, m, eta)
        log_evidence(visit, m)
