import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV

from pymc_epgig import PottsGraph, priors

CHAIN = {(j, j + 1) for j in range(5)}


@pytest.mark.parametrize(
    ("prior", "concavity", "slope"),
    [
        (None, 0.0, lambda r, root: 0.03 * root),
        (None, 2.0, lambda r, root: 0.03 * root / (1 + 2 * r / (0.03 * root))),
        (priors.laplace(), 0.0, lambda r, root: 0.03),
        (priors.normal(), 0.0, lambda r, root: 0.003 * r),
    ],
)
def test_the_fit_is_stationary(dense, chain, prior, concavity, slope):
    chain[:, 0] = chain[:, 0] > 0
    chain[::25, 3] = 3
    fit = PottsGraph(prior, strength=0.03, concavity=concavity, tol=1e-7).fit(chain)
    model = fit.model_
    oracle = dense(chain, model.levels)
    _, gradient, field_gradient = oracle.evaluate(model.couplings(), model.fields)
    assert_allclose(field_gradient, 0, atol=1e-6)
    spread = np.bincount(oracle.owner, oracle.D.var(axis=0)) / (np.bincount(oracle.owner) - 1)
    for i, j in zip(*np.triu_indices(6, 1), strict=True):
        block, pull = model.block(i, j), gradient[np.ix_(oracle.owner == i, oracle.owner == j)]
        unit, norm = np.sqrt(2 * spread[i] * spread[j]), np.linalg.norm(block)
        weight = unit * slope(unit * norm, np.sqrt(block.size))
        if norm:
            assert_allclose(pull, -weight * block / norm, atol=1e-6)
        else:
            assert np.linalg.norm(pull) <= weight + 1e-6
    assert fit.n_iter_ > 1
    assert np.all(np.diff(fit.objective_history_) < 1e-12)


@pytest.mark.parametrize(
    "prior",
    [None, priors.generalized_t(), priors.jeffreys(), priors.exponential_power(q=0.5)],
    ids=str,
)
def test_concave_priors_recover_a_chain(chain, prior):
    assert {edge[:2] for edge in PottsGraph(prior).fit(chain).edges_} == CHAIN


@pytest.mark.parametrize("prior", [priors.group_lasso(size=9), priors.cauchy()], ids=str)
def test_other_priors_rank_the_chain_first(chain, prior):
    assert {edge[:2] for edge in PottsGraph(prior).fit(chain).edges_[:5]} == CHAIN


def test_independent_columns_get_no_edge():
    assert PottsGraph().fit(np.random.default_rng(0).integers(3, size=(300, 8))).edges_ == []


def test_a_copied_column_and_a_level_that_occurs_once(chain):
    chain[:, 5], chain[0, 0] = chain[:, 4], 7
    fit = PottsGraph().fit(chain)
    assert fit.edges_[0][:2] == (4, 5)
    assert np.isfinite(fit.score(chain))


def test_the_chosen_settings_give_the_fit_again(chain):
    fit = PottsGraph().fit(chain)
    again = PottsGraph(strength=fit.strength_, concavity=fit.concavity_).fit(chain)
    assert again.edges_ == fit.edges_
    assert again.cv_results_ is None
    partly = PottsGraph(strength=0.05).fit(chain).cv_results_
    assert partly["strength"].tolist() == [0.05] * len(set(fit.cv_results_["concavity"]))


def test_the_search_goes_on_while_the_graph_is_empty():
    rng = np.random.default_rng(0)
    # With rare levels, the first strengths let blocks through that then fall back into the pole.
    X = rng.choice(4, p=[0.85, 0.07, 0.05, 0.03], size=(600, 12))
    X[:540, 1] = X[:540, 2] = X[:540, 0]
    strongest = PottsGraph(priors.jeffreys()).fit(X).edges_[:2]
    assert {j for edge in strongest for j in edge[:2]} == {0, 1, 2}


def test_the_search_ends_at_a_concavity_that_is_clearly_worse():
    rng = np.random.default_rng(0)
    # A shared factor couples every pair weakly, which suits the convex penalty best.
    X = np.digitize(rng.normal(size=(400, 1)) + rng.normal(size=(400, 12)), [-0.6, 0.6])
    fit = PottsGraph().fit(X)
    assert 3 not in fit.cv_results_["concavity"]
    skipped = PottsGraph(concavity=3).fit(X).cv_results_
    assert skipped["mean_test_score"].max() < fit.cv_results_["mean_test_score"].max()


def test_weights_repeat_and_drop_rows(chain):
    weights = np.random.default_rng(0).integers(4, size=len(chain))
    graph = PottsGraph(strength=0.05, concavity=1, tol=1e-8)
    expected = graph.fit(chain.repeat(weights, axis=0)).model_.couplings()
    assert_allclose(graph.fit(chain, sample_weight=weights).model_.couplings(), expected, atol=1e-6)


def test_folds_give_the_same_scores_in_parallel(chain):
    expected = PottsGraph(cv=3).fit(chain).cv_results_["mean_test_score"]
    scores = PottsGraph(cv=3, n_jobs=2).fit(chain).cv_results_["mean_test_score"]
    assert_array_equal(scores, expected)


def test_it_works_in_scikit_learn_and_survives_pickling(chain):
    frame = pd.DataFrame(np.array(list("xyz"))[chain], columns=list("abcdef"))
    search = GridSearchCV(PottsGraph(concavity=1), {"strength": [5.0, 0.05]}, cv=2).fit(frame)
    fit = pickle.loads(pickle.dumps(search.best_estimator_))
    assert fit.strength_ == 0.05
    assert list(fit.sample(2)) == list(fit.feature_names_in_) == list("abcdef")
    assert_allclose(fit.conditional_proba(frame, "c").sum(axis=1), 1)


def test_one_warning_counts_the_unconverged_fits(chain):
    with pytest.warns(ConvergenceWarning, match=r"max_iter=1 .* \d\d+ cross-valid") as caught:
        PottsGraph(max_iter=1).fit(chain)
    assert len(caught) == 1


@pytest.mark.parametrize(
    "option",
    [
        {"prior": "laplace"},
        {"prior": priors.exponential_power(q=3)},
        {"strength": 0},
        {"strength": "auto"},
        {"concavity": -1},
        {"max_iter": 0},
        {"tol": 0},
    ],
    ids=str,
)
def test_bad_options_are_named(chain, option):
    graph = PottsGraph(**option)
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        graph.fit(chain)
    with pytest.raises(NotFittedError):
        graph.score(chain)
