"""Which terms each draw needs: what turns a continuous posterior into one over sets of effects.

No draw of a coefficient is 0, and among collinear columns all may be large and cancel. So each
draw's fit is thinned by backward elimination, until dropping any more would move it by over one
or two standard errors, even though the terms that remain make up for what they can.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse

from pymc_epgig._runtime.jit import kernel
from pymc_epgig.posterior.columns import Columns
from pymc_epgig.posterior.importance import Terms, pooled
from pymc_epgig.posterior.references import shift_to_references
from pymc_epgig.posterior.sets.borrowed import borrowed_effects, raised_thresholds
from pymc_epgig.posterior.source import Source

#: Beyond one standard error, leaving an effect out costs more accuracy than estimating it does.
#: But where little is shrunk, noise alone takes half the draws that far. So the least effect rises
#: to two standard errors as the share of the coefficients beyond one rises to this.
CROWDED = 0.2
#: A coefficient under this share of the least effect is dropped at once, which saves time.
SCREEN = 0.4
#: A column with this correlation to the dropped one takes its coefficient over.
HANDED_ON = 0.99
#: So many draws leave a probability near 0.95 a standard error of 0.005.
MOST_DRAWS = 2000
#: Draws with hundreds of effects are thinned to about so many operations, but to no fewer draws.
MOST_WORK, FEWEST_DRAWS = 2e9, 250
#: Draws are taken in batches that use no more columns than this, to keep their Gram matrix small.
MOST_COLUMNS = 2048
#: This makes exact copies invertible. The smaller coefficient of the two is then the one dropped.
RIDGE = 1e-9
#: An inverse by LU has errors of about its entries' square times 1e-16. Elimination must cancel
#: those entries to well under 1, which it cannot once they are larger than this.
LARGEST_INVERSE = 1e5
#: The coordinates along ``feature`` in which a result without its rows keeps ``p_nonzero``.
CACHED = {"feature": "p_nonzero", "group": "group_p_nonzero"}
#: This one holds it for the differences of levels from their default references.
CACHED_LEVELS = "level_p_nonzero"


class Directions(NamedTuple):
    """The fit of some draws, as coefficients of a few combinations of each term's columns.

    ``coef`` is in standard errors, shaped (draw, class, direction). ``weights`` has a row for each
    feature, and ``terms`` gives the term of each direction.
    """

    coef: np.ndarray
    weights: sparse.csc_array
    terms: np.ndarray


def p_nonzero(source: Source, terms: Terms) -> np.ndarray:
    """Return the posterior probability that the fit needs each term.

    It is NaN for an unpenalized term, which is never a candidate to leave. It is NaN for every
    term if the rows are gone and no value was kept for these terms.
    """
    if not len(terms.codes):
        return np.empty(0)
    if source.rows is None:
        shares = _read_cached(source, terms)
    else:
        shares = needed(source, terms).mean(axis=1)
        if terms.widths.max() > 1:
            # A wide group's threshold may hide an effect that one of its features shows.
            np.fmax.at(shares, terms.codes, p_nonzero(source, Terms.of(terms.draws, "feature")))
    return np.where(terms.unpenalized, np.nan, shares)


def p_nonzero_against_references(source: Source, reference: Any) -> np.ndarray:
    """Return each feature's ``p_nonzero``, with a level's being that of its difference."""
    shares = p_nonzero(source, Terms.of(source.draws, "feature"))
    draws, moved = shift_to_references(source.draws, reference)
    terms = Terms.of(draws, "feature")
    if not (moved & terms.shrunk).any():
        return shares
    if source.rows is None:
        usual = np.array_equal(draws.unit, shift_to_references(source.draws, None)[0].unit)
        return np.where(moved, _kept(source, CACHED_LEVELS) if usual else np.nan, shares)
    if source.confounding is not None:
        directions = replace(source.draws, coef=source.confounding.T[None])
        source = replace(
            source, confounding=shift_to_references(directions, reference)[0].coef[0].T
        )
    return np.where(moved, p_nonzero(source, terms), shares)


def by_class(source: Source, terms: Terms) -> list[tuple[Source, Terms]]:
    """Return each class of a ``cellwise`` source, with the same terms."""
    return [(part, replace(terms, draws=part.draws)) for part in source.parts]


def cached_inclusion(idata: xr.DataTree) -> dict[str, tuple[str, np.ndarray]]:
    """Return the coordinates from which ``p_nonzero`` is read once the rows are gone."""
    with suppress(ValueError):
        if (source := Source.read(idata)).rows is not None:
            features, groups = (Terms.of(source.draws, by) for by in CACHED)
            singly = jointly = p_nonzero(source, features)
            if groups.widths.max(initial=0) > 1:
                jointly = p_nonzero(source, groups)[groups.codes]
            coords = {CACHED["feature"]: singly, CACHED["group"]: jointly}
            if shift_to_references(source.draws, None)[1].any():
                coords[CACHED_LEVELS] = p_nonzero_against_references(source, None)
            coords["feature"] = source.draws.names.astype(str)
            return {name: ("feature", values) for name, values in coords.items()}
    return {}


def _read_cached(source: Source, terms: Terms) -> np.ndarray:
    """Return what :func:`cached_inclusion` left, or NaN if it left nothing for these terms."""
    shares = np.full(len(terms.names), np.nan)
    for by, name in CACHED.items():
        if np.array_equal(Terms.of(terms.draws, by).codes, terms.codes):
            shares[terms.codes] = _kept(source, name)
            break
    return shares


def _kept(source: Source, name: str) -> np.ndarray:
    """Return a cached coordinate for the features of the draws, or NaN if there is none."""
    if name not in source.constants:
        return np.full(len(source.draws.features), np.nan)
    kept = source.constants[name]
    # Release 0.2 left these unlabelled if X was sparse.
    labels = source.draws.names if "feature" in kept.indexes else source.draws.features
    return kept.sel(feature=labels).to_numpy()


def _freedom(terms: Terms, effects: np.ndarray) -> np.ndarray:
    """Return how many numbers each term is free to choose. Those of its classes sum to 0."""
    return terms.widths * max(effects.shape[1] - 1, 1)


def needed(source: Source, terms: Terms) -> np.ndarray:
    """Return whether each of some draws needs each shrunk term, shaped (term, draw)."""
    source.require_rows()
    if not len(terms.codes):
        return np.zeros((0, 1), dtype=bool)
    if source.cellwise:
        cells = [needed(*part) for part in by_class(source, terms)]
        # A class with very many effects was judged on fewer draws.
        count = min(holds.shape[1] for holds in cells)
        return np.any([c[:, np.arange(count) * c.shape[1] // count] for c in cells], axis=0)
    columns, effects = source.columns, pooled(terms.draws, MOST_DRAWS)
    effects *= terms.shrunk * math.sqrt(source.information)
    disputed, borrowed = borrowed_effects(source, terms, effects)
    effects -= disputed
    coef, weights, owners = _directions(terms, columns, effects)
    crowding = _crowding(terms, columns, effects)[owners]
    # The thresholds are squares. Chance adds about 2 log m to the best of m coefficients, and as
    # much again where the direction was itself chosen to fit them.
    chance = 4 * np.log(_freedom(terms, effects)[owners])
    least = np.interp(crowding, (0, CROWDED), (1, 4))
    thresholds = raised_thresholds(least, borrowed[owners], len(terms.names)) + chance

    sizes = np.einsum("dcj,dcj->dj", coef, coef) / thresholds
    active = sizes > SCREEN**2
    # Near saturation any column could replace any other.
    if (most := math.ceil(0.8 * columns.count)) < active.sum(axis=1).max():
        active &= sizes >= np.partition(sizes, -most, axis=1)[:, [-most]]
    work = np.sum(active.sum(axis=1) ** 3.0)
    step = max(min(math.ceil(work / MOST_WORK), len(coef) // FEWEST_DRAWS), 1)
    coef, active = coef[::step], active[::step]

    result = np.zeros((len(terms.names), len(coef)), dtype=bool)
    for batch, used in _batches(active, np.arange(len(coef))):
        part = columns.combine(weights[:, used])
        kept = np.ascontiguousarray(active[np.ix_(batch, used)])
        values = np.ascontiguousarray(coef[batch[0] : batch[-1] + 1][..., used])
        gram = np.ascontiguousarray(part.products(part))
        _pass_to_copies(gram, values, kept)
        _eliminate(gram, values, thresholds[used], kept)
        draw, direction = np.nonzero(kept)
        result[owners[used[direction]], batch[draw]] = True
    return result


def _crowding(terms: Terms, columns: Columns, effects: np.ndarray) -> np.ndarray:
    """Return for each term the share of its block's coefficients beyond one standard error."""
    draws = terms.draws
    # Random intercepts leave a column that is constant within subjects a far larger one.
    errors = 1.0 if draws.spreads is None else 1 / columns.norms.clip(max=1)
    beyond = np.mean(np.abs(effects) > errors, axis=(0, 1))
    blocks = draws.spec.schema.feature_blocks[draws.features] + 1
    crowding = np.zeros(len(terms.names))
    shares = np.bincount(blocks, beyond) / np.bincount(blocks, terms.shrunk).clip(1)
    np.maximum.at(crowding, terms.codes, shares[blocks])
    return crowding


def _batches(active: np.ndarray, draws: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield runs of draws, each with the directions that it uses."""
    used = np.flatnonzero(active[draws].any(axis=0))
    if len(used) > max(MOST_COLUMNS, 2 * active[draws].sum(axis=1).max()):
        for half in np.array_split(draws, 2):
            yield from _batches(active, half)
    elif len(used):
        yield draws, used


def _directions(terms: Terms, columns: Columns, coef: np.ndarray) -> Directions:
    """Keep single features as they are, and put each group's main directions in its place."""
    count = len(terms.codes)
    alone = np.flatnonzero(terms.widths[terms.codes] == 1)
    identity = sparse.eye_array(count, format="csc")
    if len(alone) == count:
        return Directions(coef, identity, terms.codes)
    parts = [Directions(coef[..., alone], identity[:, alone], terms.codes[alone])]
    for term, features in enumerate(terms.members):
        if len(features) > 1:
            values, weights = columns.take(features).principal(coef[..., features])
            spread = identity[:, features] @ sparse.csc_array(weights)
            parts.append(Directions(values, spread, np.full(weights.shape[1], term)))
    values, weights, owners = zip(*parts, strict=True)
    stacked = sparse.hstack(weights, format="csc")
    return Directions(np.concatenate(values, axis=-1), stacked, np.concatenate(owners))


@kernel
def _pass_to_copies(gram: np.ndarray, coef: np.ndarray, active: np.ndarray) -> None:
    """Add each draw's inactive coefficients to those of their closest active near-copies.

    The small coefficients of many copies add up. Dropping them could lose an effect, or invent one
    out of the large coefficients that they cancel.
    """
    copies = np.empty(len(gram), dtype=np.int64)
    for j in range(len(gram)):
        count = 0
        for k in range(len(gram)):
            close = gram[j, k] ** 2 > HANDED_ON**2 * gram[j, j] * gram[k, k]
            # Of a column that the unpenalized ones explain, only rounding error is left.
            if close and k != j and gram[k, k] > RIDGE:
                copies[count] = k
                count += 1
        for draw in range(len(coef)):
            if active[draw, j]:
                continue
            closest, best = -1, 0.0
            for k in copies[:count]:
                if active[draw, k] and gram[j, k] ** 2 / gram[k, k] > best:
                    closest, best = k, gram[j, k] ** 2 / gram[k, k]
            if closest >= 0:
                slope = gram[j, closest] / gram[closest, closest]
                for c in range(coef.shape[1]):
                    coef[draw, c, closest] += slope * coef[draw, c, j]


@kernel
def _invert(gram: np.ndarray) -> np.ndarray:
    """Return an inverse from which columns can be eliminated, even if some are copies."""
    inverse = np.linalg.inv(gram).T
    for i in range(len(gram)):
        if not 0 < inverse[i, i] < LARGEST_INVERSE:
            # This is slower, but it is the inverse of one nearby positive definite matrix.
            values, vectors = np.linalg.eigh(gram)
            root = vectors / np.sqrt(np.maximum(values, RIDGE))
            return root @ root.T
    return inverse


@kernel
def _eliminate(
    gram: np.ndarray, coef: np.ndarray, thresholds: np.ndarray, active: np.ndarray
) -> None:
    """Switch off in each draw, one by one, the direction whose loss moves the fit least."""
    for draw in range(len(coef)):
        index = np.flatnonzero(active[draw])
        size, classes = len(index), coef.shape[1]
        if not size:
            continue
        block, b = np.empty((size, size)), np.empty((size, classes))
        for i in range(size):
            for j in range(size):
                block[i, j] = gram[index[i], index[j]]
            block[i, i] += RIDGE
            for c in range(classes):
                b[i, c] = coef[draw, c, index[i]]
        inverse, pivot = _invert(block), np.empty(size)
        while size:
            # Find the least Wald statistic, if any is below its threshold.
            k, least = -1, 1.0
            for i in range(size):
                loss = 0.0
                for c in range(classes):
                    loss += b[i, c] ** 2 / (inverse[i, i] * thresholds[index[i]])
                if loss < least:
                    k, least = i, loss
            if k < 0:
                break
            # Refit the others without it, by one step of the sweep operator.
            for i in range(size):
                pivot[i] = inverse[k, i]
            for i in range(size):
                if i != k:
                    ratio = pivot[i] / pivot[k]
                    for c in range(classes):
                        b[i, c] -= ratio * b[k, c]
                    for j in range(size):
                        inverse[i, j] -= ratio * pivot[j]
            # The last direction takes the place of the one that leaves.
            active[draw, index[k]] = False
            size -= 1
            index[k] = index[size]
            for c in range(classes):
                b[k, c] = b[size, c]
            for i in range(size + 1):
                inverse[k, i] = inverse[size, i]
            for i in range(size):
                inverse[i, k] = inverse[i, size]
