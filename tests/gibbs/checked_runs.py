"""Short runs down each path of an engine, for a process in which numba checks every index.

``test_bounds.py`` runs this with the engine's name. Each run asserts that it took its path.
"""

import sys
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from scipy import sparse

import pymc_epgig as eg
from pymc_epgig.data import prepare
from pymc_epgig.em.solver.design import Columns, Gram
from pymc_epgig.em.solver.working_set import Solver
from pymc_epgig.families import FAMILIES
from pymc_epgig.gibbs import design
from pymc_epgig.gibbs.blocked import BlockedChain
from pymc_epgig.gibbs.driver import run_chains
from pymc_epgig.gibbs.starts import start_chains
from pymc_epgig.gibbs.target import Target
from pymc_epgig.model.block_priors import BlockPrior
from pymc_epgig.model.description import Description

GROUPS = np.repeat(np.arange(30), [34, 3, 3, 2, 2] + [1] * 25)
rng = np.random.default_rng(0)


def simulate(family, n, p=69):
    X = rng.standard_normal((n, p)) * (rng.random((n, p)) < 0.7)
    y = X[:, [0, 35, 50]] @ [3, 3, -3] + rng.standard_normal(n)
    if family == "cox":
        return X, np.column_stack([np.exp(-y / 4).round(1) + 0.1, np.arange(n) % 4 > 0])
    if family in ("poisson", "negative_binomial"):
        return X, rng.poisson(np.exp(y / 6))
    if family in ("ordinal", "multinomial"):
        return X, np.digitize(y, np.quantile(y, [0.3, 0.7]))
    return X, y > 0 if family == "logistic" else y


@contextmanager
def reaching(owner, name):
    """Assert that a method is called."""
    with mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)) as spy:
        yield spy
    assert spy.called, f"{owner.__name__}.{name} did not run."


@contextmanager
def layout(held_sparse):
    """Give the function that holds X, and keep a sparse X sparse however small it is."""
    if not held_sparse:
        yield np.asarray
        return
    with mock.patch.object(design, "dense_limit", return_value=0):
        yield sparse.csr_array


def target_of(X, y, family, prior=None, **terms):
    problem = prepare(X, y, family=family, unpenalized=[60], **terms)
    return Target(
        Description(problem, *BlockPrior.read(problem.schema.block_names, prior, None, None))
    )


def advanced(target):
    """Return a chain, or a blocked chain, after warm-up and a few draws."""
    [chain], rows = start_chains(target, [rng]), np.zeros((5, target.row_length))
    chain.advance(target.data, rows[:1], 20, tune=True)
    chain.advance(target.data, rows, 1)
    return chain


def latent_rows():
    for n, held_sparse in (12, False), (200, False), (30, True):
        for family in "gaussian", "student_t", "logistic":
            X, y = simulate(family, n)
            for prior in None, eg.priors.bridge(q=1), eg.priors.normal():
                with layout(held_sparse) as hold:
                    target = target_of(hold(X), y, family, prior, groups=GROUPS)
                    assert (
                        target.design.augmented
                        and bool(target.design.pseudo_precision) == held_sparse
                    )
                    run_chains(target, rng, draws=20, tune=20, chains=1)


def surrogate():
    for n, held_sparse in (30, False), (30, True), (300, False), (300, True):
        families = ["poisson", "negative_binomial", "ordinal", "multinomial", "cox"]
        for family in [*families, "logistic"] if n == 300 else families:
            X, y = simulate(family, n)
            with layout(held_sparse) as hold:
                target = target_of(hold(X), y, family, groups=GROUPS)
                own = advanced(target).approximation
            assert own.memory.proposals[0] > 0 and bool(own.compressed) == (n == 300)
            assert bool(target.design.pseudo_precision) == held_sparse


SLOPES = {69: [0], 70: []}


def blocked():
    for held_sparse in False, True:
        for family in FAMILIES:
            X, y = simulate(family, 90)
            X = np.column_stack([X, np.arange(90) % 7, np.arange(90) % 4])
            with layout(held_sparse) as hold:
                target = target_of(hold(X), y, family, blocks={"a": range(9)}, random=SLOPES)
                chains = advanced(target)
            assert isinstance(chains, BlockedChain) and len(chains.chains) == 2
            assert all(block.levels for block in target.blocks)
    with mock.patch("pymc_epgig.gibbs.clusters.MOST_TIED", 1):
        target = target_of(X, np.arange(90) % 5, "poisson", random=SLOPES)
        advanced(target)
    assert len(target.blocks[0].levels.bounds) == 3


def gibbs():
    latent_rows()
    surrogate()
    blocked()
    # The checks are on: a row that is too short is noticed.
    target = target_of(*simulate("gaussian", 30), "gaussian")
    with pytest.raises(IndexError):
        advanced(target).advance(target.design, np.empty((1, 5)), 1)


def follow(X, y, **options):
    path = eg.em_path(X, y, strengths=6, min_ratio=0.05, progressbar=False, **options)
    assert path.coef[-1].any() and path.n_iter.any()


def em():
    for family in FAMILIES:
        for n, hold in (40, np.asarray), (200, np.asarray), (40, sparse.csr_array):
            X, y = simulate(family, n)
            options = {"family": family, "unpenalized": [60]}
            with reaching(Gram if family == "gaussian" and hold is np.asarray else Columns, "load"):
                follow(hold(X), y, concavity=0, **options)
                follow(hold(X), y, concavity=0.1, groups=GROUPS, **options)
        X, y = simulate(family, 90)
        fit = eg.em.estimator_for(family)(strength=0.05, concavity=0, random=[69])
        fit.family = family
        assert len(fit.fit(np.column_stack([X, np.arange(90) % 7]), y).random_effects_) == 7
    X, y = simulate("gaussian", 100, 2100)
    for hold in np.asarray, sparse.csr_array:
        with reaching(Columns, "screen"):
            follow(hold(X), y)
    for prior in eg.priors.cauchy(), eg.priors.bridge(q=1), eg.priors.normal():
        follow(X[:, :69], y, prior=prior, groups=GROUPS)
    # The checks are on: a penalty for too few groups is noticed.
    with reaching(Solver, "solve") as spy:
        follow(X[:, :69], y)
    solver = spy.call_args.args[0]
    solver.penalty = solver.penalty._replace(powers=solver.penalty.powers[:1].copy())
    with pytest.raises(IndexError, match="index is out of bounds"):
        solver.solve(np.array([1e-3]), 1e-3)


if __name__ == "__main__":
    {"gibbs": gibbs, "em": em}[sys.argv[1]]()
