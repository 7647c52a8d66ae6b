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
from pymc_epgig.gibbs import block, gaussian
from pymc_epgig.gibbs import design as design_module
from pymc_epgig.gibbs.block import leap, move_block
from pymc_epgig.gibbs.design import make_design
from pymc_epgig.gibbs.law import Law, Position, Scales, prior_sd
from pymc_epgig.gibbs.newton import move_newton
from pymc_epgig.gibbs.transition import Chain
from pymc_epgig.gibbs.tuning import Periods, Tuning

REPLICATES = int(os.environ.get("GEWEKE_REPLICATES", 3000))
#: With 30 statistics in each of 170 cases, a correct sampler stays below this 99.7% of the time.
LIMIT = 5.0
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

    @property
    def law(self):
        shape = (0.0, 0.0, 0.0) if self.eta else SHAPES.get(self.q, (-0.25, 1.0, 1.0))
        hyperprior = self.q is None, KNEE, SPARSITY, 0.3 if self.q else 0.8, self.learned
        bounds = np.append(0, np.cumsum(GROUPS[self.groups]))
        return Law(self.q or 2.0, *shape, self.eta, *hyperprior, bounds, np.array([0.7, 1.0]))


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
    rng, law, count = np.random.default_rng(4), case.law, REPLICATES
    size, shape = (count, len(law.bounds) - 1), np.zeros(count)
    sigma = np.abs(rng.standard_normal(count)) if scaled else np.ones(count)
    r2 = rng.random(count)
    ratio = np.sqrt(r2 / (1 - r2)) if law.adaptive else np.abs(rng.standard_cauchy(count))
    s = sigma * law.global_scale * (ratio if law.learned else 1)
    if law.adaptive:
        shape, eta = draw_adaptive(rng, size)
    elif law.eta:
        eta = np.full(size, law.eta)
    elif law.alpha == 0:
        eta = law.beta / 2 / rng.gamma(-law.gamma, size=size)
    elif law.beta == 0:
        eta = 2 / law.alpha * rng.gamma(law.gamma, size=size)
    else:
        gig = stats.geninvgauss(law.gamma, math.sqrt(law.alpha * law.beta))
        eta = math.sqrt(law.beta / law.alpha) * gig.rvs(size, random_state=rng)
    eta = eta * s[:, None] ** law.q
    width = np.repeat((2 * eta) ** (1 / law.q), np.diff(law.bounds), axis=1)
    shrunk = stats.gennorm.rvs(law.q, scale=width, random_state=rng)
    free = law.free_sd * rng.standard_normal((count, 2))
    gamma = stats.gamma(2, scale=10)
    nu = gamma.isf(rng.random(count) * gamma.sf(1))
    return np.hstack([shrunk, free]), np.column_stack([sigma, s, shape, nu]), eta


def draw_response(rng, likelihood, fit, sigma, nu):
    """Return the family, y for each replicate, and the weights, offset and trials of the rows.

    A power of a density is a density only if it is 0 or 1, or Gaussian with weights of mean 1.
    """
    n, ones = fit.shape[1], np.ones(fit.shape[1])
    offset, present = rng.normal(0, 0.5, n), np.arange(n) != 2
    if likelihood == "gaussian":
        weights = np.resize([0.4, 1.6], n)
        return "gaussian", rng.normal(fit + offset, sigma / weights**0.5), weights, offset, ones
    if likelihood == "student_t":
        y = fit + offset + sigma * rng.standard_t(nu, fit.shape)
        return "student_t", y, present, offset, ones
    if likelihood == "logistic":
        return "logistic", rng.binomial(1, special.expit(fit)), ones, 0 * offset, ones
    trials = np.resize([1, 40, 2, 0, 3], n)
    return "logistic", rng.binomial(trials, special.expit(fit + offset)), present, offset, trials


def statistics(X, y, coef, scales, eta, family, weights, offset, trials):
    """Bounded functions of each replicate, since the priors have no moments."""
    # The y of a row of weight 0 is not part of the data.
    X, y, offset, trials = X[weights > 0], *(v[..., weights > 0] for v in (y, offset, trials))
    fit, (sigma, s, shape, nu) = coef[:, :-1] @ X.T + coef[:, -1:] + offset, scales.T
    misfit = np.log1p(((y - fit) / sigma[:, None]) ** 2)
    if family == "logistic":
        misfit = y * np.logaddexp(0, -fit) + (trials - y) * np.logaddexp(0, fit)
    size = np.abs(coef[:, :-2])
    ordered = np.sort(size)
    positive = [sigma, s, s / sigma, np.exp(shape), np.exp(shape / 3), misfit.mean(axis=1)]
    positive += [*size[:, [0, 1, -1]].T, *ordered[:, [0, -2, -1]].T, *np.abs(coef[:, -2:]).T]
    positive += [np.median(size, axis=1) / s, size[:, 0] / size[:, 1], eta.max(axis=1) / 100]
    positive += [eta[:, 0], eta.max(axis=1), eta.max(axis=1) / s**2, ordered[:, -1] / s]
    positive += [nu / 10, nu * misfit.mean(axis=1) / 10]
    bounded = 1 / (1 + np.array(positive))
    # A wrong swap leaves the large coefficients on columns that follow y too well, or too badly.
    scores = np.abs((y - y.mean(axis=1, keepdims=True)) @ X[:, :-1])
    ranks = stats.rankdata(scores, axis=1)
    others = [(ranks * size).sum(axis=1) / size.sum(axis=1), np.tanh(coef[:, 0] * coef[:, 1])]
    others += [np.mean(eta > VISIBLE * multiple, axis=1) for multiple in (0.03, 0.3, 3, 30)]
    return np.array([*bounded, *others, *(bounded[:4] - 0.5) ** 2])


def worst_z(move, case, likelihood, monkeypatch):
    """Return the largest z-score among the changes that a move makes to the statistics."""
    monkeypatch.setattr(block, "LONGEST_LEAP", 3.0)
    rng, law, n = np.random.default_rng(5), case.law, case.n
    p, groups = law.bounds[-1] + 1, len(law.bounds) - 1
    # Correlated columns give the swaps and the active set work to do.
    X = (rng.standard_normal((n, p)) + rng.standard_normal((n, 1))) * (rng.random((n, p)) < 0.8)
    offset, scaled = X.mean(axis=0), likelihood in ("gaussian", "student_t")
    centred, (coef, scales, eta) = X - offset, draw_prior(case, scaled)
    fit = coef[:, :-1] @ centred.T + coef[:, -1:]
    name, y, *parts = draw_response(rng, likelihood, fit, scales[:, :1], scales[:, 3:])
    family = get_family(name)
    layout = centred, 0 * offset
    if case.sparse:
        monkeypatch.setattr(design_module, "dense_room", lambda X: 0)
        layout, law = (sparse.csc_array(X), offset), law._replace(free_sd=np.array([0.7, np.inf]))
    # Tuning must not depend on the parameters. These values put groups in every regime.
    rates = np.resize([1.0] if law.eta else [0.05, 1.0, 0.3], groups)
    periods = move if isinstance(move, Periods) else Periods()
    sweeps, exact = 8 if periods is move else 1, periods.exact * (not family.quadratic)
    tuning = Tuning(
        VISIBLE, 0.5, 0.02, rates, 1.0, sweeps, periods._replace(exact=exact), 1, groups
    )

    # A sparse design's last coefficient is the intercept of the uncentred columns.
    shift, last = np.append(offset * case.sparse, 0), np.eye(p + 1)[-1]
    row, once, chain, after = np.empty((1, p + 5)), np.zeros(1, dtype=int), None, []
    design = None
    for k in range(REPLICATES):
        if not design or design.gram.size:
            design = make_design(
                layout[0].copy(), layout[1], Response.of(y[k], *parts), family, 1.0
            )
        elif family.quadratic:
            design.response.y[:] = np.sqrt(parts[0]) * (y[k] - parts[1])
        else:
            design.response.y[:] = y[k]
        nu = scales[k, 3 : 2 + max(len(family.parameters), 1)]
        position = Position(coef[k] - last * (shift @ coef[k]), Scales(*scales[k, :3]), nu)
        chain = chain or Chain(rng, design, family, law, position)
        chain.place(position)
        chain.tuning, chain.state.heading[0] = tuning, (-1) ** k
        chain.sweep(design, once, row)
        state = chain.state
        for _ in range(0 if periods is move else 2):
            move(rng, design, law, state)
        shared = state.sigma[0], state.s[0], state.shape[0], [*state.parameters, scales[k, 3]][0]
        after.append([*(state.coef + last * (shift @ state.coef)), *shared, *state.eta])

    assert bool(design.anchor) == case.sparse
    after = np.split(np.array(after), [p + 1, p + 5], axis=1)
    # A move that stood still would pass.
    stirred = ~np.isclose(np.hstack(after[:2]), np.hstack([coef, scales]), rtol=1e-6, atol=0)
    assert stirred[:, np.r_[: p - 1, p + 1 : p + 4]].any(axis=1).mean() > 0.05 or move == Periods()
    changes = statistics(centred, y, *after, name, *parts)
    changes -= statistics(centred, y, coef, scales, eta, name, *parts)
    spread = changes.std(axis=1)
    return np.abs(changes.mean(axis=1) / np.maximum(spread, 1e-7)).max() * math.sqrt(REPLICATES)


def block_of(count):
    return lambda *chain: move_block(*chain, count)


def leap_of(*groups):
    return lambda *chain: leap(*chain, np.array(groups), 3)


def newton(rng, design, law, state):
    move_newton(rng, design, get_family("logistic"), law, state, 3)


def conjugate_gradients(rng, design, law, state):
    gaussian.draw_by_conjugate_gradients(rng, design, state, prior_sd(law, state))


ADAPTIVE, GROUPED, FIXED = Case(), Case(groups="grouped"), Case(learned=False)
NAMED, FIXED_ETA = Case(1.0), Case(1.5, "grouped", eta=0.7)
SPARSE = Case(groups="grouped", sparse=True)
ALL = "gaussian", "logistic", "student_t", "binomial"
SCALED, CLASSES = ALL[::2], ALL[1::2]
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
    "strong group": (Periods(groups=1), CLASSES, [ADAPTIVE, Case(1.0, "grouped")]),
    "exchange": (Periods(exchange=1), CLASSES, [ADAPTIVE, Case(1.0, "grouped"), SPARSE]),
    "scan": (Periods(scan=1), ALL, [ADAPTIVE, Case(1.0, "grouped"), Case(groups="many")]),
    "relocate": (Periods(relocate=1), ALL, [ADAPTIVE, NAMED, Case(1.5, "grouped")]),
    "refresh": (Periods(refresh=1), ALL, [ADAPTIVE, GROUPED, NAMED]),
    "block": (block_of(6), ALL, [ADAPTIVE, Case(1.0, n=14), Case(1.0, learned=False)]),
    "partial block": (block_of(2), ALL, [ADAPTIVE, SPARSE]),
    "newton": (newton, CLASSES, [ADAPTIVE, SPARSE]),
    "leap": (leap_of(0, 1), ALL, [ADAPTIVE, Case(1.5)]),
    "conjugate gradients": (conjugate_gradients, ALL, [SPARSE]),
}


def label(case):
    changed = zip(case._fields, case, Case(), strict=True)
    return ",".join(f"{name}={value}" for name, value, usual in changed if value != usual)


@pytest.mark.parametrize(
    ("move", "case", "likelihood"),
    [
        pytest.param(move, case, likelihood, id=f"{name}|{label(case)}|{likelihood}")
        for name, (move, likelihoods, cases) in MOVES.items()
        for case in cases
        for likelihood in likelihoods
        # These two differ from the others only in their rows, so one case is enough.
        if likelihood in ALL[:2] or case is cases[0]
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
