"""Credible sets: which predictors matter, at a stated error rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from pymc_epgig._checks import check_number
from pymc_epgig.posterior.columns import DIRECTIONS, Columns
from pymc_epgig.posterior.importance import Terms, interval, moments
from pymc_epgig.posterior.printing import Report
from pymc_epgig.posterior.sets.inclusion import by_class, needed
from pymc_epgig.posterior.sets.packing import candidates, choose
from pymc_epgig.posterior.source import Source

#: The least correlation with its peak that a set's member may have, in a design with many rows and
#: in one with very few. A lower one would let weak, unrelated effects add up to a set.
RELATED = 0.25, 0.9
#: The correlation from which two columns are near-copies.
COPY = 0.9
#: The data cannot tell two terms apart if moving an effect from one to the other changes the fit by
#: less than this many standard errors.
INDISTINCT = 0.3


def credible_sets(
    idata: xr.DataTree,
    *,
    fdr: float = 0.05,
    by: Any = "group",
    var_name: str | Sequence[str] | None = None,
    X: Any = None,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
) -> pd.DataFrame:
    """Find the smallest disjoint sets of columns that each hold an effect.

    A column that stands out is a set by itself. Columns that the data cannot tell apart share a
    set, which says "at least one of these", and a set holds all the copies of its members. A column
    in no set may still have an effect. :doc:`/docs/methods/credible_sets` gives the method.

    Parameters
    ----------
    idata : xarray.DataTree
        A posterior of a model made by :func:`build_model`, with its training data.
    fdr : float
        The greatest expected share of the sets that hold no effect. It bounds the mean error of
        all the sets, so a selection from them may have more.
    by : {"group", "feature"}, sequence or mapping
        What a set takes whole: by default the model's groups, and the levels of a categorical
        column. In a model of your own, those are the ``groups`` of :func:`shrinkage`. A feature's
        classes count as one effect. Unpenalized columns are in no set. A smooth column has two
        groups, its line ``age`` and its curve ``age[curve]``, unless a label such as
        ``by={"age": "age"}`` takes it whole.
    var_name, X
        For a model of your own, as in :func:`summary`. Both are needed.
    ci_prob, ci_kind
        As in :func:`summary`.

    Returns
    -------
    pandas.DataFrame
        A row for each set, from the largest effect down.

        - ``features``: a tuple of names, with the likeliest first.
        - ``error``: the probability that none of them has an effect. Its mean is at most ``fdr``,
          and no set's is over 0.25, unless ``fdr`` is.
        - ``purity``: the least absolute correlation between two of them, given any unpenalized
          columns. Two groups count as their closest features.
        - ``mean``, ``sd`` and the interval: their joint effect. It is a standardised effect, of
          the combination of them that the posterior favours, with the sign of the first. For
          near-copies it is the sum of their effects, and over several classes it is a norm.
        - ``groups``: their names, if any group has several features.
        - ``classes``: for a matrix of your own, the classes or equations that are more likely than
          not to need them.

        The table prints rounded, with any long list of names below it. If a set has a group of
        several features, ``groups`` is printed in place of ``features``.

    Examples
    --------
    >>> from pymc_epgig import build_model, sample
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 20))
    >>> X[:, 8] = X[:, 7] + 0.01 * rng.standard_normal(100)
    >>> y = 2 * X[:, 7] - X[:, 3] + rng.standard_normal(100)
    >>> sets = credible_sets(sample(build_model(X, y), draws=200, random_seed=1))
    >>> [sorted(features) for features in sets["features"]]
    [['x7', 'x8'], ['x3']]
    """
    source = Source.read(idata, var_name, X)
    return tabulate(Search.run(source, Terms.of(source.draws, by), fdr), ci_prob, ci_kind)


@dataclass(frozen=True, eq=False)
class Search:
    """The sets of some draws.

    Attributes
    ----------
    source : Source
    terms : Terms
    neighbours : Neighbours
    sets : list of ndarray of int
        The terms of each, from the likeliest down.
    errors : list of float
    """

    source: Source
    terms: Terms
    neighbours: "Neighbours"
    sets: list[np.ndarray]
    errors: list[float]

    @classmethod
    def run(cls, source: Source, terms: Terms, fdr: float) -> Self:
        """Find the sets."""
        if not 0 < (fdr := check_number("fdr", fdr)) < 1:
            raise ValueError(f"fdr must lie between 0 and 1, not {fdr}.")
        holds, neighbours = needed(source, terms), Neighbours.of(source.columns, terms)
        chosen, shares = choose(candidates(holds, neighbours.related, fdr), fdr), holds.mean(axis=1)
        sets, errors, taken = [], [], set().union(*chosen)
        for found, error in chosen.items():
            # Only Monte Carlo error would decide which of some copies a set leaves out.
            least = _indistinct(source, terms, sorted(found))
            copies = neighbours.copies(np.array(sorted(found)), least) - taken
            taken |= copies
            members = np.array(sorted(found | copies, key=lambda t: (-shares[t], t)))
            missed = float(np.mean(~holds[members].any(axis=0)))
            if not neighbours.copies(members[:1], least) >= found:
                # The same draws picked the members, so the set keeps its allowance for that bias.
                missed += error - np.mean(~holds[list(found)].any(axis=0))
            sets.append(members)
            errors.append(max(missed, 0.0))
        return cls(source, terms, neighbours, sets, errors)


def _indistinct(source: Source, terms: Terms, found: list[int]) -> float:
    """Return the correlation from which a term could carry a set's effect in a member's place."""
    features = np.concatenate([terms.members[term] for term in found])
    features = features[terms.shrunk[features]]
    mean = terms.draws.coef[..., features].mean(axis=(0, 1)) * terms.draws.unit[features]
    fit = source.columns.take(features).combine(np.atleast_2d(mean).T)
    squared_size = max(source.information * fit.products(fit).trace(), 1.0)
    # However large the effect, exact copies must pass in spite of rounding.
    return math.sqrt(1 - max(INDISTINCT**2 / squared_size, 1e-12))


def _batches(terms: np.ndarray) -> list[np.ndarray]:
    """Split some terms, so that the correlations of each part with all take little memory."""
    return np.array_split(terms, 1 + len(terms) // 256)


def proxies(idata: xr.DataTree, terms: Terms, chosen: np.ndarray) -> list[set[int]]:
    """Return for each of some terms its credible set or, if it is in none, its near-copies."""
    search = Search.run(Source.read(idata), terms, 0.05)
    sets, result = {term: found for found in search.sets for term in found}, []
    for term in chosen:
        copies = np.flatnonzero(search.neighbours.closeness(np.array([term]))[0] >= COPY)
        result.append({term, *sets.get(term, copies)})
    return result


@dataclass(frozen=True, eq=False)
class Neighbours:
    """How close terms are: the greatest absolute correlation between their leading features.

    ``columns`` has those features term by term, and ``owners`` the term of each.
    """

    columns: Columns
    owners: np.ndarray

    @classmethod
    def of(cls, columns: Columns, terms: Terms) -> Self:
        """Let each term's most important features stand for it."""
        if np.array_equal(terms.codes, np.arange(len(terms.codes))):
            return cls(columns, terms.codes)
        importance = Terms.of(terms.draws, "feature").importance * terms.shrunk
        leading = np.concatenate(
            [f[np.argsort(-importance[f])[:DIRECTIONS]] for f in terms.members]
        )
        return cls(columns.take(leading), terms.codes[leading])

    def take(self, terms: np.ndarray) -> Self:
        """Return some of the terms, in their order here."""
        kept = np.flatnonzero(np.isin(self.owners, terms))
        return type(self)(self.columns.take(kept), self.owners[kept])

    def closeness(self, terms: np.ndarray) -> np.ndarray:
        """Return that of some terms to all."""
        return self._compare(terms, np.maximum)

    def copies(self, terms: np.ndarray, least: float) -> set[int]:
        """Return the terms that match every feature of one of these, to a least correlation."""
        matches = [self._compare(part, np.minimum).max(axis=0) for part in _batches(terms)]
        return set(np.flatnonzero(np.max(matches, axis=0) >= least).tolist())

    def _compare(self, terms: np.ndarray, over_own: np.ufunc) -> np.ndarray:
        """Find each feature's best match in every term, and reduce those over its own term."""
        some = self.take(terms)
        close = np.abs(some.columns.correlations(self.columns))
        close = _reduce_by_term(np.maximum, close, self.owners, axis=1)
        close = _reduce_by_term(over_own, close, some.owners, axis=0)
        # The rows are in the order of the terms' numbers, and go back to the order given.
        return close[np.argsort(np.argsort(terms))]

    def related(self, terms: np.ndarray) -> np.ndarray:
        """Return :meth:`closeness`, with 0 for what chance gives among so many columns."""
        chance = math.sqrt(2 * math.log(len(self.owners)) / self.columns.count)
        close = self.closeness(terms)
        return np.where(close >= np.clip(chance, *RELATED), close, 0.0)

    def purity(self, terms: np.ndarray) -> float:
        """Return the least closeness among some terms."""
        if len(terms) == 1:
            return 1.0
        some = self.take(terms)
        return min(some.closeness(part).min() for part in _batches(terms))


def _reduce_by_term(ufunc: np.ufunc, values: np.ndarray, terms: np.ndarray, axis: int) -> Any:
    """Reduce the adjacent entries that belong to each term."""
    starts = np.unique(terms, return_index=True)[1]
    return ufunc.reduceat(values, starts, axis) if len(starts) < len(terms) else values


def tabulate(search: Search, ci_prob: float | None, ci_kind: str | None) -> pd.DataFrame:
    """Return the table of :func:`credible_sets`."""
    terms, draws = search.terms, search.terms.draws
    features, effects = [], np.empty((*draws.shape, len(search.sets)))
    for k, found in enumerate(search.sets):
        members = np.concatenate([terms.members[term] for term in found])
        members = members[terms.shrunk[members]]
        coef = draws.coef[..., members] * draws.unit[members]
        effects[..., k] = _joint_effect(search.source.columns.take(members), coef)
        features.append(tuple(draws.names[members]))
    columns = {
        "features": pd.Series(features, dtype=object),
        "error": np.array(search.errors),
        "purity": np.array([search.neighbours.purity(found) for found in search.sets]),
    }
    columns |= moments(effects) | interval(effects, ci_prob, ci_kind)
    if terms.widths.max(initial=0) > 1:
        names = [tuple(terms.names[found]) for found in search.sets]
        columns["groups"] = pd.Series(names, dtype=object)
    if search.source.cellwise:
        columns["classes"] = pd.Series(_needing_classes(search), dtype=object)
    table = Report(columns).sort_values("mean", key=abs, ascending=False, ignore_index=True)
    return table.rename_axis("set")


def _needing_classes(search: Search) -> list[tuple]:
    """Return for each set the classes in which it more likely than not holds an effect."""
    cells = [needed(*part) for part in by_class(search.source, search.terms)]
    classes = search.terms.draws.spec.schema.classes or ()
    shares = ([holds[found].any(axis=0).mean() for holds in cells] for found in search.sets)
    return [
        tuple(c for c, share in zip(classes, own, strict=True) if share > 0.5) for own in shares
    ]


def _joint_effect(columns: Columns, coef: np.ndarray) -> np.ndarray:
    """Return each draw's fit along the mean fit, given (chain, draw, [class,] feature)."""
    flat = coef.reshape(*coef.shape[:2], -1, coef.shape[-1])
    mean = flat.mean(axis=(0, 1))
    products = columns.products(columns.combine(mean.T)).T
    # With the unpenalized columns' share put back, a lone feature gets its standardised effect.
    products += mean @ columns.explained[1:].T @ columns.explained[1:]
    # Classes rise and fall together, so their joint effect has no sign.
    sign = math.copysign(1, products[0, 0]) if len(mean) == 1 else 1.0
    return np.tensordot(flat, products, 2) * sign / (math.sqrt(np.vdot(mean, products)) or 1.0)
