"""Floors on the least ESS for each draw, with no thinning.

By default ``sample`` thins until it converges, which hides a move that has become slower. Each
floor is about half of what several seeds give on average.
"""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from pymc_epgig.data import prepare
from pymc_epgig.gibbs.driver import run_chains
from pymc_epgig.gibbs.target import Target
from pymc_epgig.model.block_priors import BlockPrior
from pymc_epgig.model.description import Description

TALL, WIDE = (200, 10), (50, 60)


def target_of(family, shape, blocks=None, levels=0):
    rng, (n, p) = np.random.default_rng(0), shape
    X = rng.standard_normal((n, p)) + 0.7 * rng.standard_normal((n, 1))
    linear, random = X[:, :3] @ [0.8, -0.7, 0.5], None
    if levels:
        subject, random = np.arange(n) % levels, [p]
        # The first column is nearly a trait of the subject, and so competes with its intercept.
        X[:, 0] = 0.3 * X[:, 0] + rng.standard_normal(levels)[subject]
        linear = X[:, :3] @ [0.8, -0.7, 0.5] + rng.normal(0, 0.7, levels)[subject]
        X = np.column_stack([X, subject])
    classes = np.digitize(linear + rng.logistic(size=n), [-0.7, 0.7])
    y = {
        "gaussian": linear + rng.standard_normal(n),
        "logistic": rng.random(n) < expit(linear),
        "poisson": rng.poisson(np.exp(linear)),
        "negative_binomial": rng.poisson(np.exp(linear) * rng.gamma(2, 0.5, n)),
        "ordinal": classes,
        "multinomial": classes,
        "cox": np.column_stack([rng.exponential(np.exp(-linear)), rng.random(n) < 0.8]),
    }[family]
    problem = prepare(X, y, family=family, blocks=blocks, random=random)
    return Target(
        Description(problem, *BlockPrior.read(problem.schema.block_names, None, None, None))
    )


def least_ess_per_draw(target, draws):
    run = run_chains(target, np.random.default_rng(0), draws=draws, tune=100, chains=1, thin=1)
    return np.nanmin(run.ess) / draws


SURROGATE = [
    ("logistic", TALL, 0.17),
    ("poisson", TALL, 0.25),
    ("negative_binomial", TALL, 0.18),
    ("ordinal", TALL, 0.14),
    ("multinomial", TALL, 0.16),
    ("cox", TALL, 0.1),
    ("poisson", WIDE, 0.03),
    ("negative_binomial", WIDE, 0.05),
    ("ordinal", WIDE, 0.16),
    ("multinomial", WIDE, 0.14),
    ("cox", WIDE, 0.06),
]
BLOCKED = [
    ("gaussian", {"blocks": {"first": [0, 3, 4]}}, 0.18),
    ("poisson", {"blocks": {"first": [0, 3, 4]}}, 0.2),
    ("gaussian", {"levels": 20}, 0.17),
    ("logistic", {"levels": 20}, 0.12),
    ("poisson", {"levels": 20}, 0.08),
]


@pytest.mark.parametrize(("family", "shape", "floor"), SURROGATE, ids=str)
def test_the_surrogate_mixes(family, shape, floor):
    target = target_of(family, shape)
    assert not target.design.augmented and target.design.loose == (shape == WIDE)
    assert least_ess_per_draw(target, 800) > floor


@pytest.mark.parametrize(("family", "terms", "floor"), BLOCKED, ids=str)
def test_the_blocked_sampler_mixes(family, terms, floor):
    target = target_of(family, TALL, **terms)
    assert len(target.blocks) == 1 + ("blocks" in terms)
    assert least_ess_per_draw(target, 600) > floor


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_a_rare_level_whose_rows_share_an_outcome_mixes(family):
    rng = np.random.default_rng(0)
    x, level = rng.standard_normal(1000), rng.integers(3, size=1000)
    y = rng.binomial(1, expit(x + level - 1))
    level[np.flatnonzero(y == 0)[:3]] = 3
    problem = prepare(pd.DataFrame({"x": x, "level": pd.Categorical(level)}), y, family=family)
    target = Target(Description(problem, BlockPrior.of()))
    assert least_ess_per_draw(target, 4000) > 0.1
