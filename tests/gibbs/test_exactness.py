"""Each move leaves the posterior invariant: the test of Geweke (2004), with independent replicates.

Parameters drawn from the prior are an exact posterior draw for data simulated from them. A correct
move keeps them so, and then no function of parameters and data changes its mean. Each move is made
alone and several times over, so that no other move can repair its error.
``benchmarks/planted_errors.py`` checks that an error in any of them fails its test.
"""

import math
import os
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from scipy import sparse, special, stats

from pymc_epgig.families import Response, get_family
from pymc_epgig.families.multinomial import Multinomial
from pymc_epgig.families.ordinal import Ordinal
from pymc_epgig.gibbs import design as design_module
from pymc_epgig.gibbs.chain import Chain
from pymc_epgig.gibbs.design import make_design
from pymc_epgig.gibbs.moves import collapsed as block
from pymc_epgig.gibbs.moves import given_fit
from pymc_epgig.gibbs.moves import marginal as gaussian
from pymc_epgig.gibbs.moves.collapsed import jump_modes, move_block, reshape
from pymc_epgig.gibbs.schedule import HMCSettings, Periods, Schedule, Tuning
from pymc_epgig.gibbs.state import Position, Prior, Scales, prior_sd
from pymc_epgig.gibbs.workspace import Workspace

REPLICATES = int(os.environ.get("GEWEKE_REPLICATES", 3000))
#: With 35 statistics in each of 250 cases, a correct sampler stays below this 94% of the time. So
#: after a change to its draws one case may pass it by chance. An error grows with the replicates.
LIMIT = 4.5
GROUPS = {"single": [1] * 6, "grouped": [2, 1, 2, 1], "large": [34, 1, 1], "many": [1] * 45}
SHAPES = {0.5: (1.5, 0.0, 3.0), 1.0: (-0.5, 1.0, 0.3), 1.5: (-1.0, 1.0, 0.0), 2.0: (0.3, 0.1, 1.0)}
VISIBLE, KNEE, SPARSITY = 0.12, -5.0, (1.5, 2.0)


class Case(NamedTuple):
    """A hierarchy, under the adaptive prior unless it has a ``q``, and a layout of its data."""

    q: float | None = None
    groups: str = "single"
    eta: float = 0.0
    learned: bool = True
    n: int = 6
    sparse: bool = False
    compressed: bool = False
    width: int = 1

    @property
    def prior(self):
        shape = (0.0, 0.0, 0.0) if self.eta else SHAPES.get(self.q, (-0.25, 1.0, 1.0))
        hyperprior = self.q is None, KNEE, SPARSITY, 0.3 if self.q else 0.8, self.learned
        bounds = np.append(0, self.width * np.cumsum(GROUPS[self.groups]))
        free = np.repeat([0.7, 1.0], self.width)
        return Prior(self.q or 2.0, *shape, self.eta, *hyperprior, bounds, free)


class Proposed(NamedTuple):
    """Moves that are made on a surrogate, in two batches of three, and others on the data."""

    periods: Periods
    exact: Periods = Periods(1, 0, 0)


def draw_adaptive(rng, size):
    """Return shapes, and variances of mean 1 by inverting their distribution function."""
    span = np.logaddexp(0, (math.log(10) - KNEE) / 2)
    shape = KNEE + 2 * np.log(np.expm1(span * (1 - rng.beta(*SPARSITY, size[0]))))
    eta = np.empty(size)
    for row, omega in zip(eta, np.exp(shape), strict=True):
        x = np.linspace(-1, 1, 2001) * np.arccosh(1 + 30 / omega)
        density = np.exp(-0.25 * x - omega * np.cosh(x))
        cdf = np.cumsum(density) - density / 2
        row[:] = np.exp(np.interp(rng.random(size[1]) * cdf[-1], cdf, x))
        row *= special.kv(0.25, omega) / special.kv(0.75, omega)
    return shape, eta


@cache
def draw_prior(case, scaled):
    """Draw from the hierarchy with SciPy and NumPy alone."""
    rng, prior, count = np.random.default_rng(4), case.prior, REPLICATES
    size, shape = (count, len(prior.bounds) - 1), np.zeros(count)
    sigma = np.abs(rng.standard_normal(count)) if scaled else np.ones(count)
    r2 = rng.random(count)
    ratio = np.sqrt(r2 / (1 - r2)) if prior.adaptive else np.abs(rng.standard_cauchy(count))
    s = sigma * prior.global_scale * (ratio if prior.learned else 1)
    if prior.adaptive:
        shape, eta = draw_adaptive(rng, size)
    elif prior.eta:
        eta = np.full(size, prior.eta)
    elif prior.alpha == 0:
        eta = prior.beta / 2 / rng.gamma(-prior.gamma, size=size)
    elif prior.beta == 0:
        eta = 2 / prior.alpha * rng.gamma(prior.gamma, size=size)
    else:
        gig = stats.geninvgauss(prior.gamma, math.sqrt(prior.alpha * prior.beta))
        eta = math.sqrt(prior.beta / prior.alpha) * gig.rvs(size, random_state=rng)
    eta = eta * s[:, None] ** prior.q
    width = np.repeat((2 * eta) ** (1 / prior.q), np.diff(prior.bounds), axis=1)
    shrunk = stats.gennorm.rvs(prior.q, scale=width, random_state=rng)
    free = prior.free_sd * rng.standard_normal((count, len(prior.free_sd)))
    return np.hstack([shrunk, free]), np.column_stack([sigma, s, shape]), eta


def draw_response(rng, likelihood, fit, sigma):
    """Return the family, its other parameters, and a response with a y for each replicate.

    A power of a density is a density only if it is 0 or 1, or Gaussian with weights of mean 1.
    """
    (count, *_, n), own = fit.shape, np.empty((len(fit), 0))
    offset, weights = rng.normal(0, 0.5, fit.shape[1:]), np.arange(n) != 2
    family, trials, events = likelihood.split()[0], None, None
    linear = fit + offset
    if family == "gaussian":
        weights = np.resize([0.4, 1.6], n)
        y = rng.normal(linear, sigma / weights**0.5)
    elif family == "student_t":
        gamma = stats.gamma(2, scale=10)
        own = gamma.isf(rng.random((count, 1)) * gamma.sf(1))
        y = linear + sigma * rng.standard_t(own, fit.shape)
    elif family == "logistic":
        y, weights, offset = rng.binomial(1, special.expit(fit)), None, None
    elif family == "binomial":
        family, trials = "logistic", np.resize([1, 40, 2, 0, 3], n)
        y = rng.binomial(trials, special.expit(linear))
    elif family == "poisson":
        y = rng.poisson(np.exp(linear.clip(max=20)))
    elif family == "negative_binomial":
        own = rng.exponential(size=(count, 1)) ** -2
        y = rng.poisson(np.exp(linear.clip(max=20)) * rng.gamma(own, 1 / own, fit.shape))
    elif family == "ordinal":
        gaps = rng.exponential(5, (count, 3))
        family = Ordinal((-1.0, 0.0, 1.0, 2.0))
        own = np.column_stack([-gaps[:, 0], np.zeros(count), gaps[:, 1:].cumsum(axis=1)])
        y = ((linear + rng.logistic(size=fit.shape))[..., None] > own[:, None]).sum(axis=-1)
    elif family == "multinomial":
        family, y = Multinomial(3), (linear + rng.gumbel(size=fit.shape)).argmax(axis=1)
    else:
        # The partial likelihood is exact if those who are censored leave at random.
        y, events, weights = np.full(fit.shape, np.inf), np.zeros(fit.shape), None
        for time in range(n):
            utility = linear * (time % 3 != 1) + rng.gumbel(size=fit.shape)
            leaves = np.arange(count), np.where(np.isinf(y), utility, -np.inf).argmax(axis=1)
            y[leaves], events[leaves] = time, time % 3 != 1
    response = Response.of(y, weights, offset, trials)
    return get_family(family), own, response if events is None else response._replace(events=events)


def predict(X, coef, basis):
    """Return the predictor of each replicate, with an axis of classes if it has several."""
    fit = (
        basis
        @ (np.column_stack([X, np.ones(len(X))]) @ coef.reshape(len(coef), -1, len(basis.T))).mT
    )
    return fit if len(basis) > 1 else fit[:, 0]


def statistics(X, family, response, coef, scales, own, eta):
    """Bounded functions of each replicate, since the priors have no moments."""
    fit, (sigma, s, shape), width = predict(X, coef, family.basis), scales.T, family.basis.shape[1]
    if family.censored:
        later = response.y[:, None] >= response.y[..., None]
        misfit = special.logsumexp(fit[:, None], -1, later) - fit
    else:
        density = family.log_density(response, [sigma] * family.scaled + list(own.T), fit)
        misfit = np.abs(density + family.scaled * response.weights * np.log(sigma)[:, None])
    misfit, size, first = (
        misfit.mean(axis=1),
        np.abs(coef[:, : -2 * width]),
        np.abs(own[:, :1]).sum(1),
    )
    ordered = np.sort(size)
    positive = [sigma, s, s / sigma, np.exp(shape), np.exp(shape / 3), misfit]
    positive += [*size[:, [0, 1, -1]].T, *ordered[:, [0, -2, -1]].T, *np.abs(coef[:, -2:]).T]
    positive += [np.median(size, axis=1) / s, size[:, 0] / size[:, 1], eta.max(axis=1) / 100]
    positive += [eta[:, 0], eta.max(axis=1), eta.max(axis=1) / s**2, ordered[:, -1] / s]
    positive += [first / 10, first * misfit / 10, np.abs(own).sum(axis=1) / 10, first / s]
    positive += [fit.reshape(len(fit), -1).std(axis=1), misfit**3]
    # This one sees coefficients that follow a stale scale, whose marginals are still right.
    positive += [np.log(np.mean(size**2, axis=1) / s**2) ** 2]
    bounded = 1 / (1 + np.array(positive))
    # A wrong swap leaves the large coefficients on columns that follow y too well, or too badly.
    # The y of a row of weight 0 is not part of the data.
    y, X = response.y[:, response.weights > 0], X[response.weights > 0]
    scores = np.abs((y - y.mean(axis=1, keepdims=True)) @ X[:, :-1]).repeat(width, axis=1)
    ranks = stats.rankdata(scores, axis=1)
    others = [(ranks * size).sum(axis=1) / size.sum(axis=1), np.tanh(coef[:, 0] * coef[:, 1])]
    others += [np.mean(eta > VISIBLE * multiple, axis=1) for multiple in (0.03, 0.3, 3, 30)]
    others += [np.tanh(coef[:, -1]), np.tanh(np.log(size[:, 0] / size[:, -1]) / 3)]
    return np.array([*bounded, *others, *(bounded[:4] - 0.5) ** 2])


def fixed_tuning(move, prior, family, augmented, columns):
    """Tuning must not depend on the parameters. These values put groups in every regime."""
    if isinstance(move, Proposed):
        schedule = Schedule(4, move.exact, move.periods._replace(exact=0, rows=0), 2, 3)
    elif callable(move):
        schedule = Schedule(1, Periods())
    else:
        # Few exchanges are accepted, so they get more tries.
        schedule = Schedule(24 if move == Periods(exchange=1) else 8, move)
    periods = schedule.periods._replace(
        exact=0 if family.quadratic else schedule.periods.exact,
        rows=schedule.periods.rows if augmented else 0,
        surrogate=0 if augmented else 1,
    )
    hmc = HMCSettings(0.9, 2 * VISIBLE, 5, np.resize([1.0, 0.3], columns))
    if prior.eta:
        hmc = HMCSettings(0.9, 0.0, 8, np.full(columns, 20.0))
    groups = len(prior.bounds) - 1
    return Tuning(
        visible=VISIBLE,
        crowd=0.5,
        busy=0.02,
        rates=np.resize([1.0] if prior.eta else [0.05, 1.0, 0.3], groups),
        stride=1.0,
        width=2.0,
        hmc=hmc._replace(rests=groups > 40),
        schedule=schedule._replace(periods=periods),
        longest=1 if schedule.batches else 2,
        interval=1,
        collapsed=groups,
        # Two shrunk columns and an unpenalized one.
        rare=np.array([0, 3, prior.bounds[-1]]),
    )


def worst_z(move, case, likelihood, monkeypatch):
    """Return the largest z-score among the changes that a move makes to the statistics."""
    monkeypatch.setattr(block, "LONGEST_JUMP", 3.0)
    monkeypatch.setattr(given_fit, "FEWEST_EFFECTS", 0.5)
    case = case._replace(width=1 + (likelihood == "multinomial"))
    rng, prior, n, width = np.random.default_rng(5), case.prior, case.n, case.width
    p = prior.bounds[-1] // width + 1
    # Correlated columns give the swaps and the active set work to do.
    X = (rng.standard_normal((n, p)) + rng.standard_normal((n, 1))) * (rng.random((n, p)) < 0.8)
    offset, basis = X.mean(axis=0), Multinomial(3).basis if width > 1 else np.ones((1, 1))
    centred, (coef, scales, eta) = X - offset, draw_prior(case, likelihood in SCALED)
    family, own, response = draw_response(
        rng, likelihood, predict(centred, coef, basis), scales[:, :1]
    )
    # Any choice by the data alone is fair. This one leaves counts that suit one surrogate.
    kept = response.y.max(axis=1) < (12 if family.link == "log mean" else np.inf)
    coef, scales, eta, own = coef[kept], scales[kept], eta[kept], own[kept]
    response = response._replace(y=response.y[kept])
    layout = centred, 0 * offset
    if case.sparse:
        monkeypatch.setattr(design_module, "dense_limit", lambda X: 0)
        free_sd = np.repeat([0.7, np.inf], width)
        layout, prior = (sparse.csc_array(X), offset), prior._replace(free_sd=free_sd)
    augmented = likelihood in ALL
    tuning = fixed_tuning(move, prior, family, augmented, 2 * p + 2)

    # A sparse design's last coefficients are the intercepts of the uncentred columns.
    shift = np.kron(np.outer(np.append(offset * case.sparse, 0), np.eye(p + 1)[-1]), np.eye(width))
    row, once, chain, after = np.empty((1, len(shift) + 7)), np.zeros(1, dtype=int), None, []
    design = None
    for k, y in enumerate(response.y):
        if not design or design.gram.size or family.censored:
            events = response.events[k] if family.censored else None
            rows = Response.of(y, response.weights, response.offsets, response.trials, events)
            design = make_design(layout[0].copy(), layout[1], rows, family, 1.0)
            design = design._replace(
                augmented=augmented, loose=design.loose if augmented else not case.compressed
            )
        elif family.quadratic:
            design.response.y[:] = np.sqrt(response.weights) * (y - response.offset)
        else:
            design.response.y[:] = y
        position = Position(coef[k] - coef[k] @ shift, Scales(*scales[k]), own[k])
        chain = chain or Chain(rng, design, family, prior, position)
        if not augmented:
            chain.approximation.follow = (1.0, 0.4, 0.0)[k % 3]
        chain.place(position)
        chain.tuning, chain.state.direction[0] = tuning, (-1) ** k
        chain.sweep(design, once, row)
        state = chain.state
        for _ in range(2 * callable(move)):
            with chain.gaussian(design) as rows:
                move(rng, rows, prior, state)
        shared = state.sigma[0], state.s[0], state.shape[0], *state.parameters
        after.append([*(state.coef + state.coef @ shift), *shared, *state.eta])

    assert bool(design.pseudo_precision) == case.sparse
    assert augmented or bool(chain.approximation.compressed) == case.compressed
    before = coef, scales, own, eta
    after = np.split(np.array(after), np.cumsum([part.shape[1] for part in before[:-1]]), axis=1)
    # A move that stood still would pass.
    stirred = ~np.isclose(np.hstack(after[:3]), np.hstack(before[:3]), rtol=1e-6, atol=0)
    stirred = np.delete(stirred, np.s_[prior.bounds[-1] : len(shift)], axis=1)
    assert stirred.any(axis=1).mean() > 0.1 or move == Periods()
    changes = statistics(centred, family, response, *after)
    changes -= statistics(centred, family, response, *before)
    spread = changes.std(axis=1)
    return np.abs(changes.mean(axis=1) / np.maximum(spread, 1e-7)).max() * math.sqrt(len(coef))


def block_of(count):
    return lambda *chain: move_block(*chain, count)


def reshape_of(count):
    return lambda rng, design, prior, state: reshape(
        rng, design, prior, state, count, Workspace.make(design, state, 1)
    )


def holding_the_fit(rng, design, prior, state):
    """The surrogate's test sees no change of the fit, and so always accepts."""
    rows, work = given_fit.row_basis(design), Workspace.make(design, state, 1)
    for _ in range(3):
        given_fit.move_given_fit(rng, rows, prior, state, work)


def mode_jump_of(*groups):
    return lambda *chain: jump_modes(*chain, np.array(groups), 3)


def conjugate_gradients(rng, design, prior, state):
    gaussian.draw_by_conjugate_gradients(rng, design, state, prior_sd(prior, state))


ADAPTIVE, GROUPED, FIXED = Case(), Case(groups="grouped"), Case(learned=False)
NAMED, FIXED_ETA = Case(1.0), Case(1.5, "grouped", eta=0.7)
SPARSE = Case(groups="grouped", sparse=True)
ALL = "gaussian", "logistic", "student_t", "binomial"
SCALED, CLASSES = ALL[::2], ALL[1::2]
#: Those that are sampled through a surrogate.
OTHERS = "poisson", "multinomial", "negative_binomial", "ordinal", "cox", "binomial tall"
TALL, TALL_SPARSE = Case(n=18, compressed=True), SPARSE._replace(n=18, compressed=True)
SHARED = Periods(size=1, whole=2, spike=1, slab=1, shape=1)
#: For each move: how to make it alone, the likelihoods that it serves, and the cases to try.
MOVES = {
    "latents": (Periods(), ALL, [ADAPTIVE, Case(0.5, "grouped")]),
    "sigma": (Periods(sigma=1), SCALED, [ADAPTIVE, NAMED, Case(n=14)]),
    "size": (Periods(size=1), ALL, [ADAPTIVE, Case(0.5, "grouped"), FIXED_ETA]),
    "whole": (Periods(whole=1), ALL, [ADAPTIVE, NAMED, FIXED_ETA]),
    "size with sigma": (Periods(size=1, whole=1), SCALED, [FIXED, Case(1.0, learned=False)]),
    "spike": (Periods(spike=1), ALL, [ADAPTIVE, FIXED]),
    "slab": (Periods(slab=1), ALL, [ADAPTIVE]),
    "shape": (Periods(shape=1), ALL, [ADAPTIVE, GROUPED, FIXED, Case(groups="many")]),
    "given the rows": (Periods(8, 2, size=1, spike=1, shape=1), ALL[1:], [ADAPTIVE]),
    "large group": (Periods(groups=1), ALL, [Case(2.0, "large")]),
    "strong group": (Periods(groups=1), ALL[1:2], [ADAPTIVE, Case(1.0, "grouped")]),
    "exchange": (Periods(exchange=1), CLASSES, [ADAPTIVE, Case(1.0, "grouped"), SPARSE]),
    "scan": (Periods(scan=1), ALL, [ADAPTIVE, Case(1.0, "grouped"), Case(groups="many")]),
    "relocate": (Periods(relocate=1), ALL, [ADAPTIVE, NAMED, Case(1.5, "grouped")]),
    "refresh": (Periods(refresh=1), ALL, [ADAPTIVE, SPARSE, NAMED, Case(1.0, "many")]),
    "block": (block_of(6), ALL, [ADAPTIVE, Case(1.0, n=14), Case(1.0, learned=False)]),
    "partial block": (block_of(2), ALL, [ADAPTIVE, SPARSE]),
    "reshape": (reshape_of(3), ALL[:2], [ADAPTIVE, SPARSE, FIXED._replace(n=14)]),
    "given the fit": (holding_the_fit, OTHERS[1:2], [Case(n=3), GROUPED._replace(n=4)]),
    "mode jump": (mode_jump_of(0, 1), ALL, [ADAPTIVE, Case(1.5)]),
    "conjugate gradients": (conjugate_gradients, ALL + OTHERS[1:2], [SPARSE]),
    "parameters": (Periods(parameters=1), (ALL[2], *OTHERS[2:4]), [ADAPTIVE]),
    "everything": (
        Periods(everything=1),
        (ALL[1], *OTHERS[1:5]),
        [ADAPTIVE, Case(2.0, sparse=True)],
    ),
    "hamiltonian": (
        Periods(hamiltonian=1),
        CLASSES + OTHERS[:5],
        [ADAPTIVE, Case(1.0, sparse=True)],
    ),
    "resting hamiltonian": (Periods(shape=1, hamiltonian=1), ALL[1:2], [Case(groups="many")]),
    "hamiltonian after size": (Periods(size=1, hamiltonian=1), OTHERS[:1], [Case(2.0, eta=0.7)]),
    "rare": (
        Periods(rare=1),
        (ALL[1], *OTHERS[:5]),
        [ADAPTIVE, Case(1.0, "grouped", sparse=True)],
    ),
    "rare after size": (Periods(size=1, rare=1), OTHERS[:1], [Case(2.0, eta=0.7)]),
    "exchange of classes": (Periods(exchange=1), OTHERS[1:2], [ADAPTIVE, GROUPED]),
    "surrogate scan": (Proposed(Periods(scan=1)), OTHERS, [ADAPTIVE, Case(1.0, "grouped"), SPARSE]),
    "surrogate refresh": (Proposed(Periods(refresh=1)), OTHERS[:2], [ADAPTIVE, GROUPED, TALL]),
    "surrogate with parameters": (
        Proposed(Periods(scan=1), Periods(1, 0, parameters=1)),
        OTHERS[2:3],
        [ADAPTIVE],
    ),
    "surrogate scales": (Proposed(SHARED), OTHERS[:2], [TALL, ADAPTIVE]),
    "surrogate sweep": (
        Proposed(SHARED._replace(scan=1, relocate=1, refresh=1), Periods(1, 0, parameters=1)),
        OTHERS,
        [TALL, TALL_SPARSE],
    ),
    "surrogate sweep of fixed eta": (
        Proposed(Periods(size=1, whole=2, scan=1)),
        OTHERS[:1],
        [FIXED_ETA._replace(n=18, compressed=True)],
    ),
    "surrogate block": (block_of(6), OTHERS[:2], [ADAPTIVE, TALL]),
    "surrogate reshape": (reshape_of(6), OTHERS[:1], [TALL]),
    "surrogate mode jump": (mode_jump_of(0, 1), OTHERS[:1], [ADAPTIVE, TALL]),
}


def label(case):
    changed = zip(case._fields, case, Case(), strict=True)
    return ",".join(f"{name}={value}" for name, value, usual in changed if value != usual)


@pytest.mark.parametrize(
    ("move", "case", "likelihood"),
    [
        pytest.param(
            move,
            case,
            likelihood,
            id=f"{name}|{label(case)}|{likelihood}",
            # The quick tests still make every move under every likelihood that it serves.
            marks=() if case is cases[0] else pytest.mark.slow,
        )
        for name, (move, likelihoods, cases) in MOVES.items()
        for case in cases
        for likelihood in likelihoods
        # The rest differ from these only in their rows, so one case is enough.
        if likelihood in ALL[:2] + OTHERS[:2] or case is cases[0]
    ],
)
def test_a_move_alone(move, case, likelihood, monkeypatch):
    assert worst_z(move, case, likelihood, monkeypatch) < LIMIT


@pytest.mark.parametrize("case", [Case(n=4), Case(n=14)], ids=["wide", "tall"])
def test_the_block_by_qr(case, monkeypatch):
    monkeypatch.setattr(gaussian, "LEAST_PIVOT", 2.0)
    assert worst_z(block_of(6), case, "gaussian", monkeypatch) < LIMIT


@pytest.mark.parametrize(
    ("case", "period", "likelihood"),
    [
        (case, period, likelihood)
        for case, period in [
            *((ADAPTIVE, period) for period in (1, 2)),
            *(
                (Case(q, groups), 1 + (groups == "grouped"))
                for q in SHAPES
                for groups in list(GROUPS)[:2]
            ),
            (Case(n=14), 2),
            (SPARSE, 1),
            (FIXED_ETA, 1),
            (Case(2.0, "large"), 1),
        ]
        for likelihood in ALL
        if likelihood in ALL[:2] or case.q is None
    ],
    ids=lambda value: label(value) if isinstance(value, Case) else str(value),
)
def test_all_the_moves_of_a_sweep_together(case, period, likelihood, monkeypatch):
    adaptive, mixed = int(case.q is None), period * (not case.eta)
    periods = Periods(
        exact=2 * period - 1,
        rows=period,
        parameters=period * (likelihood == "student_t"),
        sigma=int(likelihood in SCALED),
        size=1,
        whole=period,
        spike=adaptive,
        slab=adaptive,
        shape=adaptive,
        groups=mixed,
        exchange=mixed * (likelihood in CLASSES),
        scan=period,
        relocate=mixed,
        refresh=int(mixed > 0),
    )
    assert worst_z(periods, case, likelihood, monkeypatch) < LIMIT
