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

from pymc_epgig.gibbs import block, gaussian
from pymc_epgig.gibbs import design as design_module
from pymc_epgig.gibbs.block import leap, move_block
from pymc_epgig.gibbs.design import make_design
from pymc_epgig.gibbs.law import Law, Scales, prior_sd
from pymc_epgig.gibbs.transition import Chain
from pymc_epgig.gibbs.tuning import Periods, Tuning

REPLICATES = int(os.environ.get("GEWEKE_REPLICATES", 3000))
#: With 30 statistics in each of 120 cases, a correct sampler stays below this 99.8% of the time.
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
def draw_prior(case, logistic):
    """Draw from the hierarchy with SciPy and NumPy alone."""
    rng, law, count = np.random.default_rng(4), case.law, REPLICATES
    size, shape = (count, len(law.bounds) - 1), np.zeros(count)
    sigma = np.ones(count) if logistic else np.abs(rng.standard_normal(count))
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
    return np.hstack([shrunk, free]), np.column_stack([sigma, s, shape]), eta


def statistics(X, y, coef, scales, eta, logistic):
    """Bounded functions of each replicate, since the priors have no moments."""
    fit, (sigma, s, shape) = coef[:, :-1] @ X.T + coef[:, -1:], scales.T
    misfit = np.logaddexp(0, (1 - 2 * y) * fit) if logistic else ((y - fit) / sigma[:, None]) ** 2
    size = np.abs(coef[:, :-2])
    ordered = np.sort(size)
    positive = [sigma, s, s / sigma, np.exp(shape), np.exp(shape / 3), misfit.mean(axis=1)]
    positive += [*size[:, [0, 1, -1]].T, *ordered[:, [0, -2, -1]].T, *np.abs(coef[:, -2:]).T]
    positive += [np.median(size, axis=1) / s, size[:, 0] / size[:, 1], eta.max(axis=1) / 100]
    positive += [eta[:, 0], eta.max(axis=1), eta.max(axis=1) / s**2, ordered[:, -1] / s]
    bounded = 1 / (1 + np.array(positive))
    # A wrong swap leaves the large coefficients on columns that follow y too well, or too badly.
    scores = np.abs((y - y.mean(axis=1, keepdims=True)) @ X[:, :-1])
    ranks = stats.rankdata(scores, axis=1)
    others = [(ranks * size).sum(axis=1) / size.sum(axis=1), np.tanh(coef[:, 0] * coef[:, 1])]
    others += [np.mean(eta > VISIBLE * multiple, axis=1) for multiple in (0.03, 0.3, 3, 30)]
    return np.array([*bounded, *others, *(bounded[:4] - 0.5) ** 2])


def worst_z(move, case, logistic, monkeypatch):
    """Return the largest z-score among the changes that a move makes to the statistics."""
    monkeypatch.setattr(block, "LONGEST_LEAP", 3.0)
    rng, law, n = np.random.default_rng(5), case.law, case.n
    p, groups = law.bounds[-1] + 1, len(law.bounds) - 1
    # Correlated columns give the swaps and the active set work to do.
    X = (rng.standard_normal((n, p)) + rng.standard_normal((n, 1))) * (rng.random((n, p)) < 0.8)
    offset = X.mean(axis=0)
    centred, (coef, scales, eta) = X - offset, draw_prior(case, logistic)
    fit = coef[:, :-1] @ centred.T + coef[:, -1:]
    y = rng.normal(fit, scales[:, :1])
    y = 1.0 * (rng.random(fit.shape) < special.expit(fit)) if logistic else y
    layout = centred, 0 * offset
    if case.sparse:
        monkeypatch.setattr(design_module, "dense_room", lambda X: 0)
        layout, law = (sparse.csc_array(X), offset), law._replace(free_sd=np.array([0.7, np.inf]))
    # Tuning must not depend on the parameters. These values put groups in every regime.
    rates = np.resize([1.0] if law.eta else [0.1, 1.0, 0.3], groups)
    periods = move if isinstance(move, Periods) else Periods()
    tuning = Tuning(VISIBLE, 0.5, rates, 1.0, 8 if periods is move else 1, periods, 1, groups)

    design = make_design(*layout, y[0], logistic=logistic, intercept_sd=1.0)
    assert bool(design.anchor) == case.sparse
    chain, after = Chain(rng, design, law, coef[0], Scales(*scales[0])), []
    row, once = np.empty((1, p + 4)), np.zeros(1, dtype=int)
    # A sparse design's last coefficient is the intercept of the uncentred columns.
    shift = np.append(offset * case.sparse, 0)
    for k in range(REPLICATES):
        if design.gram.size:
            design = make_design(*layout, y[k], logistic=logistic, intercept_sd=1.0)
        else:
            design.y[:n] = y[k]
        chain.place(coef[k] - np.eye(p + 1)[-1] * (shift @ coef[k]), Scales(*scales[k]))
        chain.tuning, chain.steps, chain.state.response[:] = tuning, 0, design.y
        chain.state.heading[0] = (-1) ** k
        chain.state.weights[: len(design.y) - case.sparse] = scales[k, 0] ** -2
        chain.sweep(design, once, row)
        state = chain.state
        for _ in range(0 if periods is move else 2):
            move(rng, design, law, state)
        moved = state.coef + np.eye(p + 1)[-1] * (shift @ state.coef)
        after.append([*moved, state.sigma[0], state.s[0], state.shape[0], *state.eta])

    after = np.split(np.array(after), [p + 1, p + 4], axis=1)
    # A move that stood still would pass.
    stirred = ~np.isclose(np.hstack(after[:2]), np.hstack([coef, scales]), rtol=1e-6, atol=0)
    assert stirred[:, np.r_[: p - 1, p + 1 : p + 4]].any(axis=1).mean() > 0.1 or move == Periods()
    changes = statistics(centred, y, *after, logistic)
    changes -= statistics(centred, y, coef, scales, eta, logistic)
    spread = changes.std(axis=1)
    return np.abs(changes.mean(axis=1) / np.maximum(spread, 1e-7)).max() * math.sqrt(REPLICATES)


def block_of(count):
    return lambda *chain: move_block(*chain, count)


def leap_of(*groups):
    return lambda *chain: leap(*chain, np.array(groups), 3)


def conjugate_gradients(rng, design, law, state):
    gaussian.draw_by_conjugate_gradients(rng, design, state, prior_sd(law, state))


ADAPTIVE, GROUPED, FIXED = Case(), Case(groups="grouped"), Case(learned=False)
NAMED, FIXED_ETA = Case(1.0), Case(1.5, "grouped", eta=0.7)
SPARSE = Case(groups="grouped", sparse=True)
BOTH, GAUSSIAN, LOGISTIC = (False, True), (False,), (True,)
#: For each move: how to make it alone, the likelihoods that it serves, and the cases to try.
MOVES = {
    "latents": (Periods(), BOTH, [ADAPTIVE, Case(0.5, "grouped")]),
    "sigma": (Periods(sigma=1), GAUSSIAN, [ADAPTIVE, NAMED, Case(n=14)]),
    "size": (Periods(size=1), BOTH, [ADAPTIVE, Case(0.5, "grouped"), FIXED_ETA]),
    "whole": (Periods(whole=1), BOTH, [ADAPTIVE, NAMED, FIXED_ETA]),
    "size with sigma": (Periods(size=1, whole=1), GAUSSIAN, [FIXED, Case(1.0, learned=False)]),
    "spike": (Periods(spike=1), BOTH, [ADAPTIVE, FIXED]),
    "slab": (Periods(slab=1), BOTH, [ADAPTIVE]),
    "shape": (Periods(shape=1), BOTH, [ADAPTIVE, GROUPED, FIXED, Case(groups="many")]),
    "given the rows": (Periods(8, 2, size=1, spike=1, shape=1), LOGISTIC, [ADAPTIVE]),
    "large group": (Periods(groups=1), BOTH, [Case(2.0, "large")]),
    "strong group": (Periods(groups=1), LOGISTIC, [ADAPTIVE, Case(1.0, "grouped")]),
    "exchange": (Periods(exchange=1), LOGISTIC, [ADAPTIVE, Case(1.0, "grouped"), SPARSE]),
    "scan": (Periods(scan=1), BOTH, [ADAPTIVE, Case(1.0, "grouped"), Case(groups="many")]),
    "relocate": (Periods(relocate=1), BOTH, [ADAPTIVE, NAMED, Case(1.5, "grouped")]),
    "refresh": (Periods(refresh=1), BOTH, [ADAPTIVE, GROUPED, NAMED]),
    "block": (block_of(6), BOTH, [ADAPTIVE, Case(1.0, n=14), Case(1.0, learned=False)]),
    "partial block": (block_of(2), BOTH, [ADAPTIVE, SPARSE]),
    "leap": (leap_of(0, 1), BOTH, [ADAPTIVE, Case(1.5)]),
    "conjugate gradients": (conjugate_gradients, BOTH, [SPARSE]),
}


def label(case):
    changed = zip(case._fields, case, Case(), strict=True)
    return ",".join(f"{name}={value}" for name, value, usual in changed if value != usual)


@pytest.mark.parametrize(
    ("move", "case", "logistic"),
    [
        pytest.param(move, case, logistic, id=f"{name}|{label(case)}|{logistic=}")
        for name, (move, likelihoods, cases) in MOVES.items()
        for case in cases
        for logistic in likelihoods
    ],
)
def test_a_move_alone(move, case, logistic, monkeypatch):
    assert worst_z(move, case, logistic, monkeypatch) < LIMIT


@pytest.mark.parametrize("case", [Case(n=4), Case(n=14)], ids=["wide", "tall"])
def test_the_block_by_qr(case, monkeypatch):
    monkeypatch.setattr(gaussian, "LEAST_PIVOT", 2.0)
    assert worst_z(block_of(6), case, False, monkeypatch) < LIMIT


@pytest.mark.parametrize("logistic", BOTH)
@pytest.mark.parametrize(
    ("case", "period"),
    [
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
    ],
    ids=lambda value: label(value) if isinstance(value, Case) else str(value),
)
def test_all_the_moves_of_a_sweep_together(case, period, logistic, monkeypatch):
    adaptive, mixed = int(case.q is None), period * (not case.eta)
    periods = Periods(
        exact=2 * period - 1 if logistic else 1,
        rows=period,
        sigma=int(not logistic),
        size=1,
        whole=period,
        spike=adaptive,
        slab=adaptive,
        shape=adaptive,
        groups=mixed,
        exchange=mixed * logistic,
        scan=period,
        relocate=mixed,
        refresh=int(mixed > 0),
    )
    assert worst_z(periods, case, logistic, monkeypatch) < LIMIT
