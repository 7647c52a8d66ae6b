"""The joint-distribution test of Geweke (2004), with independent replicates.

Parameters drawn from the prior are an exact posterior draw for data simulated from them. A correct
transition keeps them so, and then no function of parameters and data changes its mean.
"""

import math
import os

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import expit

from pymc_epgig.gibbs import design as design_module
from pymc_epgig.gibbs import gaussian, transition
from pymc_epgig.gibbs.design import make_design
from pymc_epgig.gibbs.law import Law
from pymc_epgig.gibbs.tuning import Tuning

REPLICATES = int(os.environ.get("GEWEKE_REPLICATES", 1500))
#: With 15 statistics in each of 30 cases, a correct sampler stays below this 99.7% of the time.
LIMIT = 4.5
GROUPS = {"single": [1] * 6, "grouped": [2, 1, 2, 1], "large": [34, 1, 1]}
SHAPES = {0.5: (1.5, 0.0, 3.0), 1.0: (-0.5, 1.0, 0.3), 1.5: (-1.0, 1.0, 0.0), 2.0: (0.3, 0.1, 1.0)}


def make_law(q, sizes, *, eta=0.0, fixed_slab=False, learned=True):
    shape = (0.0, 0.0, 0.0) if eta else SHAPES[q]
    bounds = np.append(0, np.cumsum(GROUPS[sizes]))
    return Law(q, *shape, eta, fixed_slab, 0.3, learned, bounds, np.array([0.7, 1.0]))


def draw_prior(rng, law, logistic, count):
    """Draw from the hierarchy with SciPy and NumPy alone."""
    sigma = np.ones(count) if logistic else np.abs(rng.standard_normal(count))
    s = sigma * law.global_scale * (np.abs(rng.standard_cauchy(count)) if law.learned else 1)
    size, unit = (count, len(law.bounds) - 1), s[:, None] ** law.q
    if law.eta:
        eta = np.full(size, law.eta) * unit
    elif law.fixed_slab:
        eta = rng.wald(np.sqrt(law.beta * unit / law.alpha), law.beta * unit, size)
    elif law.alpha == 0:
        eta = unit * law.beta / 2 / rng.gamma(-law.gamma, size=size)
    elif law.beta == 0:
        eta = unit * 2 / law.alpha * rng.gamma(law.gamma, size=size)
    else:
        gig = stats.geninvgauss(law.gamma, math.sqrt(law.alpha * law.beta))
        eta = unit * math.sqrt(law.beta / law.alpha) * gig.rvs(size, random_state=rng)
    width = np.repeat((2 * eta) ** (1 / law.q), np.diff(law.bounds), axis=1)
    shrunk = stats.gennorm.rvs(law.q, scale=width, random_state=rng)
    free = law.free_sd * rng.standard_normal((count, 2))
    return np.hstack([shrunk, free]), np.column_stack([sigma, s])


def statistics(X, y, coef, scales, logistic):
    """Bounded functions, since the priors have no moments."""
    fit, (sigma, s) = X @ coef[:-1] + coef[-1], scales
    misfit = np.logaddexp(0, (1 - 2 * y) * fit) if logistic else ((y - fit) / sigma) ** 2
    size = np.abs(coef[:-2])
    positive = [sigma, s, s / sigma, misfit.mean(), size[0], size[-1], size.max(), size.min()]
    positive += [np.median(size) / s, size[0] / size[1], abs(coef[-1]), abs(coef[-2])]
    bounded = 1 / (1 + np.array(positive))
    others = (bounded[2] - 0.5) ** 2, np.mean(size > 0.3 * sigma), np.tanh(coef[0] * coef[1])
    return [*bounded, *others]


def worst_z(law, *, logistic, n=6, interval=2, as_sparse=False, replicates=REPLICATES):
    rng = np.random.default_rng(5)
    p, groups = law.bounds[-1] + 1, len(law.bounds) - 1
    # Correlated columns give the swaps and the active set work to do.
    X = (rng.standard_normal((n, p)) + rng.standard_normal((n, 1))) * (rng.random((n, p)) < 0.8)
    offset = X.mean(axis=0)
    X_centred = X - offset
    layout = (sparse.csc_array(X), offset) if as_sparse else (X_centred, 0 * offset)
    # Tuning must not depend on the parameters. These values put groups in every regime.
    tuning = Tuning(
        0.12, 0.5, np.resize([1.0] if law.eta else [0.3, 1.0, 0.6], groups), 3, 2, interval
    )
    sampled_law = law._replace(free_sd=np.array([0.7, np.inf])) if as_sparse else law
    changes, chain = [], None
    for coef, scales in zip(*draw_prior(rng, law, logistic, replicates), strict=True):
        fit = X_centred @ coef[:-1] + coef[-1]
        y = 1.0 * (rng.random(n) < expit(fit)) if logistic else rng.normal(fit, scales[0])
        design = make_design(*layout, y, logistic=logistic, intercept_sd=1.0)
        assert bool(design.anchor) == as_sparse
        # A sparse design's last coefficient is the intercept of the uncentred columns.
        shift = np.append(0 * offset, offset @ coef[:-1] * as_sparse)
        chain = chain or transition.Chain(rng, design, sampled_law, coef, scales)
        chain.place(coef - shift, scales)
        chain.tuning, chain.state.response[:] = tuning, design.y
        for _ in range(2):
            chain.step(design)
        moved = chain.state.coef.copy()
        moved[-1] += offset @ moved[:-1] * as_sparse
        after = statistics(X_centred, y, moved, chain.state.scales, logistic)
        changes.append(np.subtract(after, statistics(X_centred, y, coef, scales, logistic)))
    changes = np.array(changes)
    spread = changes.std(axis=0)
    # A chain that stood still would pass.
    assert (spread[8:12] > 0.05).all()
    moving = spread > 1e-9
    return np.abs(changes.mean(axis=0)[moving] / spread[moving]).max() * math.sqrt(replicates)


@pytest.mark.parametrize("q", SHAPES)
@pytest.mark.parametrize("sizes", ["single", "grouped"])
@pytest.mark.parametrize("logistic", [False, True])
def test_each_family_grouping_and_order(logistic, sizes, q):
    assert worst_z(make_law(q, sizes), logistic=logistic) < LIMIT


@pytest.mark.parametrize("logistic", [False, True])
@pytest.mark.parametrize(
    ("law", "options"),
    [
        pytest.param(make_law(1.0, "single", fixed_slab=True), {"n": 14}, id="default, tall"),
        pytest.param(
            make_law(1.0, "grouped", fixed_slab=True, learned=False), {}, id="fixed scale"
        ),
        pytest.param(make_law(1.5, "grouped", eta=0.7), {}, id="fixed eta"),
        pytest.param(make_law(2.0, "large"), {}, id="large group"),
    ],
)
def test_other_hierarchies(law, options, logistic):
    assert worst_z(law, logistic=logistic, **options) < LIMIT


@pytest.mark.parametrize("logistic", [False, True])
def test_sparse_design_and_conjugate_gradients(logistic, monkeypatch):
    monkeypatch.setattr(design_module, "dense_room", lambda X: 0)
    law = make_law(1.0, "grouped", fixed_slab=True)
    assert worst_z(law, logistic=logistic, as_sparse=True, replicates=REPLICATES // 2) < LIMIT


def test_a_wrong_block_draw_is_caught(monkeypatch):
    def broken(rng, design, law, state):
        gaussian.draw_all(rng, design, law, state._replace(mixing=1.2 * state.mixing))

    monkeypatch.setattr(transition, "draw_all", broken)
    assert worst_z(make_law(1.0, "single"), logistic=False) > LIMIT


@pytest.mark.parametrize("logistic", [False, True])
def test_a_wrong_conditional_is_caught(logistic, monkeypatch):
    sweep = transition._sweep

    def broken(rng, design, law, *rest):
        sweep(rng, design, law._replace(gamma=law.gamma - 0.25), *rest)

    monkeypatch.setattr(transition, "_sweep", broken)
    assert worst_z(make_law(1.0, "single"), logistic=logistic) > LIMIT
