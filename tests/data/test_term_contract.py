"""What every term must do. A new kind needs a column in ``table`` and a row in ``TERMS``."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pymc_epgig as eg
from pymc_epgig.data import prepare
from pymc_epgig.data.terms.schema import Schema
from pymc_epgig.model.block_priors import BlockPrior
from pymc_epgig.model.description import Description
from pymc_epgig.model.spec import ModelSpec
from tests.hierarchy.test_sampling import QUIET, assert_same_posterior

#: For each term, the keywords that make it of the column of its name, and a name that it yields.
TERMS = {
    "number": ({}, "number"),
    "factor": ({}, "factor[b]"),
    "curve": ({"smooth": ["curve"]}, "curve[curve 1]"),
    "interaction": ({"interactions": [("interaction", "number")]}, "interaction[v]:number"),
    "fill": ({"missing": "fill"}, "fill[missing]"),
    "block": ({"blocks": {"first": ["block"]}}, "first"),
    "grouping": ({"random": ["grouping"]}, "grouping[s3]"),
}
every_term = pytest.mark.parametrize("term", TERMS)
N = 60


def table(seed):
    """Return a column for each term, one to leave unpenalized, and a response."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        rng.normal(seed, 1 + seed, (N, 4)), columns=["free", "number", "fill", "block"]
    )
    X["curve"] = rng.choice(np.array([0.0, 1, 2, 4, 5]) + seed, N)
    X["factor"] = rng.permutation(np.resize(list("abc"), N))
    X["grouping"] = rng.permutation([f"s{k % 6}" for k in range(N)])
    y = X["free"] + 0.5 * X["block"] + 0.3 * X["fill"] + np.sin(X["curve"]) + (X["factor"] == "b")
    y += 0.8 * (X["grouping"] < "s3") + rng.standard_normal(N)
    X["fill"] = X["fill"].mask(rng.random(N) < 0.2)
    X["curve"] += rng.uniform(-0.4, 0.4, N)
    X["interaction"] = rng.permutation(np.resize(list("uv"), N))
    return X, y


def problem_of(term, X, y):
    X = X[list(dict.fromkeys(["free", "number", term]))]
    return prepare(X, y, family="gaussian", unpenalized=["free"], **TERMS[term][0])


@every_term
def test_it_survives_json(term):
    X, y = table(0)
    problem = problem_of(term, X, y)
    schema, new = problem.schema, X.sample(frac=1, random_state=0)
    assert TERMS[term][1] in schema.feature_names + schema.block_names + problem.level_labels
    loaded = Schema.from_json(schema.to_json())
    assert loaded == schema and loaded.to_json() == schema.to_json()
    for name in "feature_names", "group_names", "block_names", "feature_groups", "feature_blocks":
        assert_array_equal(getattr(loaded, name), getattr(schema, name))
    assert_array_equal(loaded.encode(new), schema.encode(new))
    assert_allclose(loaded.encode(new), problem.raw[new.index])


@every_term
def test_held_out_rows_do_not_reach_a_fold(term):
    (X, y), (other, noise), train = table(0), table(3), np.arange(N) < 45
    changed = pd.concat([X[train], other[~train]]), pd.concat([y[train], noise[~train]])
    alone = problem_of(term, X[train], y[train])
    for rows in (X, y), changed:
        fold = problem_of(term, *rows).reweighted(train.astype(float))
        assert fold.schema.feature_names == alone.schema.feature_names
        assert_allclose(fold.X[train], alone.X, atol=1e-9)
        assert_allclose(fold.y[train], alone.y, atol=1e-9)
        assert_allclose(fold.schema.encode(X), alone.schema.encode(X), atol=1e-9)


@every_term
def test_a_specification_binds_to_the_problem_that_it_came_from(term):
    problem = problem_of(term, *table(0))
    priors = BlockPrior.read(problem.schema.block_names, eg.priors.cauchy(), None, None)
    spec = ModelSpec.of(Description(problem, *priors), ())
    assert ModelSpec.from_json(spec.to_json()) == spec
    bound = spec.bind((problem.raw, problem.response._replace(y=problem.y + problem.y_center)))
    assert (bound.shrunk, bound.blocks) == priors
    for name in "X", "y", "groups", "penalized", "norms":
        assert_allclose(getattr(bound.problem, name), getattr(problem, name), atol=1e-12)


def test_a_numeric_table_is_one_term_and_is_never_copied():
    X = np.random.default_rng(0).standard_normal((10, 2000))
    problem = prepare(X, X[:, 0], family="gaussian")
    assert len(problem.schema.terms) == 1
    for design in problem.raw, problem.schema.encode(X), problem.reweighted(np.arange(10.0)).raw:
        assert np.shares_memory(design, X)


@pytest.mark.slow
def test_gibbs_and_nuts_agree_on_every_term():
    """One model has them all, since NUTS takes longer to compile than to run."""
    options = {key: value for keywords, _ in TERMS.values() for key, value in keywords.items()}
    (X, y), prior = table(0), {"first": eg.priors.normal()}
    # Five values make a curve of three features, which keeps the run short.
    X["curve"] = X["curve"].round()
    with eg.build_model(X, y, unpenalized=["free"], prior=prior, **options):
        gibbs = eg.sample(draws=800, chains=2, cores=1, random_seed=1)
        nuts = pm.sample(1000, chains=2, cores=1, target_accept=0.9, **QUIET)
    labels = {label for coord in nuts["posterior"].coords.values() for label in coord.values}
    assert labels >= {name for _, name in TERMS.values()}
    assert nuts["posterior"]["adaptive_block"].values.tolist() == ["other"]
    assert_same_posterior(gibbs, nuts, list(nuts["posterior"].data_vars))
