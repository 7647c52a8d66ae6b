"""Blocked Gibbs leaves the posterior of blocks and random intercepts invariant (Geweke 2004).

The prior is drawn with NumPy and SciPy alone, in the user's units.
"""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, stats

from pymc_epgig import priors
from pymc_epgig.data import prepare
from pymc_epgig.families import Response
from pymc_epgig.gibbs import design as design_module
from pymc_epgig.gibbs.starts import start_at
from pymc_epgig.gibbs.state import Position, Scales, log_hyperprior
from pymc_epgig.gibbs.target import Target
from pymc_epgig.model.block_priors import BlockPrior
from pymc_epgig.model.description import Description
from pymc_epgig.model.draws import split_row

REPLICATES, N, LIMIT = 600, 14, 4.2


def example(family, layout):
    """Two blocks, an unpenalized column, and levels nested in two sites, of which x0 is a trait."""
    rng, subject = np.random.default_rng(0), np.arange(N) % 5
    X = rng.standard_normal((N, 5)) * (rng.random((N, 5)) < 0.7)
    X[:, 0] = subject**2
    X = layout(np.column_stack([X, subject, subject > 2]))
    terms = {"blocks": {"a": [0, 1]}, "unpenalized": [4], "random": [5, 6]}
    problem = prepare(X, np.arange(N) % (2 + (family == "multinomial")), family=family, **terms)
    own = {"a": priors.exponential_power(q=2, eta=1), "other": priors.exponential_power(q=2, eta=2)}
    model = Description(problem, *BlockPrior.read(problem.schema.block_names, own, None, None))
    # The usual prior of unpenalized columns is so wide that every y would be certain.
    vars(model)["free"] = model.free[0], np.array([0.6])
    return Target(model)


def draw_prior(rng, target):
    model, width = target.model, target.design.X.copies
    sigma = abs(rng.standard_normal()) if model.family.scaled else 1.0
    medians = [part.global_scale for part in model.parts] + [model.usual_noise] * 2
    s = sigma * stats.halfcauchy.rvs(scale=medians, random_state=rng)
    sd = np.repeat([s[0], s[1] * 2**0.5, 0.6, model.intercept_sd, *s[2:]], [2, 2, 1, 1, 5, 2])
    coef = sd.repeat(width) * rng.standard_normal(len(sd) * width)
    return Position(coef, Scales(sigma, s, np.zeros(2)), np.empty(0))


def with_outcome(block, y):
    full = block.full._replace(response=block.full.response._replace(y=y))
    if full.quadratic:
        return replace(block, full=full, levels=block.levels._replace(base=y))
    return replace(block, full=full)


@pytest.mark.parametrize(
    ("family", "layout"),
    [
        ("gaussian", np.asarray),
        ("gaussian", sparse.csr_array),
        ("logistic", np.asarray),
        ("multinomial", sparse.csr_array),
    ],
)
def test_a_transition_of_every_term(family, layout, monkeypatch):
    monkeypatch.setattr(
        design_module, "dense_limit", lambda X: 30 if sparse.issparse(X) else np.inf
    )
    rng, target = np.random.default_rng(1), example(family, layout)
    model, blocks, family = target.model, target.blocks, target.model.family
    assert 0 in blocks[0].levels.joint
    assert blocks[0].design.gram.size == 16 * family.quadratic
    X = sparse.csr_array(target.columns.matrix()).toarray() - target.columns.shift
    A = np.column_stack([X, np.ones(N), np.eye(7)[model.response.levels].sum(axis=0)])

    def predictor(coef):
        return (family.basis @ (A @ coef.reshape(len(A.T), -1)).T).reshape(*family.axes, N)

    def statistics(y, coef, sigma, s):
        response = Response.of(y, offset=np.zeros((*family.axes, N)))
        misfit = np.abs(family.log_density(response, [sigma] * family.scaled, predictor(coef)))
        sizes = np.abs(coef[:: target.design.X.copies])
        ratios = sizes[[0, 2, 6, 11]] / s
        return 1 / (1 + np.array([sigma, *s, *s / sigma, *sizes, *ratios, misfit.mean()]))

    sampler, changes, row = start_at(target, rng, draw_prior(rng, target)), [], np.empty((1, 99))
    for _ in range(REPLICATES):
        position = draw_prior(rng, target)
        sigma, s, _ = position.scales
        y = family.random(rng, [sigma], predictor(position.coef)).astype(float)
        given = tuple(with_outcome(block, y) for block in blocks)
        sampler.place(given, position)
        sampler.advance(given, row, 2)
        parts = split_row(row[0], target.position_shapes)
        scales = parts["sigma"], np.append(parts["s"], parts["level_sd"])
        after = statistics(y, row[0, : len(position.coef)], *scales)
        changes.append(after - statistics(y, position.coef, sigma, s))
    z = np.mean(changes, axis=0) / np.maximum(np.std(changes, axis=0), 1e-9)
    assert np.abs(z).max() * math.sqrt(REPLICATES) < LIMIT
    assert (np.std(changes, axis=0)[1:] > 0.01).all()


def test_sigma_answers_to_the_priors_of_the_other_terms_scales():
    prior = example("gaussian", np.asarray).blocks[0].prior
    others = prior._replace(others=np.array([[0.3, 1], [2.0, 2], [5.0, 0]]))

    def gain(sigma):
        scales = Scales(sigma, 0.5, 0.0)
        return log_hyperprior(others, scales) - log_hyperprior(prior, scales)

    def expected(sigma):
        # Of the logs of a half-Cauchy scale, and of one whose R² is uniform.
        return stats.hypsecant.logpdf(np.log(0.3 / sigma)) + stats.fisk.logpdf(2, 2, scale=sigma)

    assert gain(0.4) - gain(1.7) == pytest.approx(expected(0.4) - expected(1.7))
