"""The clusters of a model's groupings, their joint columns, and the pattern of their factor."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pymc_epgig.data.terms.random_effects import correlated, pairs_of
from pymc_epgig.gibbs.layout import Block
from pymc_epgig.gibbs.levels.state import LevelLayout
from pymc_epgig.linalg.columns import pack
from pymc_epgig.linalg.matrices import Matrix, dense
from pymc_epgig.model.description import Description
from pymc_epgig.model.random_effects import RandomDesign, lkj_shapes

#: A shrunk column is drawn with the levels if those of a grouping explain this share of it. Apart,
#: the two would trade their common part only slowly.
ALIASED, MOST_JOINT = 0.3, 64
#: A grouping joins a cluster if at most so many of its effects are tied together, and the factor
#: then takes at most so many products for each entry of Z, or of a small Z.
MOST_TIED, MOST_PRODUCTS, SMALL = 128, 8, 2000


def lay_out(block: Block, model: Description) -> LevelLayout:
    """Return the random effects as they stand beside a block."""
    random, full = model.random, block.full
    n, width, size = len(full.shares), full.X.copies, len(random.groupings)
    # The columns of a quadratic likelihood are multiplied by the roots of the weights.
    X, ones = full.block[:n], dense(full.block[:n, [-1]])[:, 0]
    shrunk = block.prior.bounds[-1] // width
    joint = np.append(_aliased(random, X[:, :shrunk], ones), np.arange(shrunk, X.shape[1]))
    means, full_means = (np.append(block.means(design), 0.0) for design in (block.design, full))
    F = sparse.csc_array(dense(X[:, joint]) - np.outer(ones, full_means[joint]))
    Z = random.matrix(random.values * ones)

    columns, places, patterns, slots = [], [], [], []
    homes, bounds = np.empty(size, dtype=np.int64), [0]
    for cluster in _clusters(random):
        own = np.concatenate([_by_level(random, span) for span in cluster])
        homes[random.owner[own]] = bounds[-1]
        bounds.append(bounds[-1] + len(own) + len(joint))
        pattern = _bordered(_pattern(random, cluster), len(joint))
        columns += [Z[:, own], F]
        places += [own, np.full(len(joint), -1)]
        patterns.append(pattern)
        slots.append(_slots(random, own, pattern))
    shapes = np.zeros((size, size))
    shapes[pairs_of(random.groupings)] = lkj_shapes(random.groupings)
    lift, null = block.compression
    return LevelLayout(
        A=pack(sparse.hstack(columns, format="csc"), width)._replace(height=full.X.height),
        bounds=np.array(bounds),
        places=np.concatenate(places),
        pattern=pack(sparse.block_diag(patterns, format="csr").sorted_indices().T),
        slots=np.concatenate(slots),
        joint=joint,
        groups=block.prior.bounds.searchsorted(width * joint, side="right") - 1,
        counts=np.bincount(random.owner).astype(np.float64),
        homes=homes,
        shapes=shapes,
        usual_noise=model.usual_noise,
        intercept_sd=math.inf if model.family.censored else model.intercept_sd,
        X=full.X,
        base=full.response.y if full.quadratic else full.response.offset,
        means=means,
        recentring=means - full_means,
        lift=lift,
        null=null,
    )


def _aliased(random: RandomDesign, X: Matrix, ones: np.ndarray) -> np.ndarray:
    """Return the columns of which some grouping's effects explain the greatest shares."""
    Z, shares = random.matrix(random.orthogonal(random.values * ones)), np.zeros(X.shape[1])
    level = (ones @ X) ** 2 / (ones @ ones)
    total = (X**2).sum(axis=0) - level + 1e-9
    for span in correlated(random.groupings):
        own = Z[:, _by_level(random, span)]
        between = (1 / (own.power(2).sum(axis=0) + 1e-9)) @ (own.T @ X) ** 2
        shares = np.maximum(shares, (between - level) / total)
    return np.argsort(-shares, kind="stable")[: min((shares > ALIASED).sum(), MOST_JOINT)]


def _by_level(random: RandomDesign, span: slice) -> np.ndarray:
    """Return the positions of a grouping's effects, with those of each level together."""
    own = np.flatnonzero((span.start <= random.owner) & (random.owner < span.stop))
    return own.reshape(span.stop - span.start, -1).T.ravel()


def _clusters(random: RandomDesign) -> list[list[slice]]:
    """Put each grouping, from the finest on, in the first cluster where it costs little."""
    clusters: list[list[slice]] = []
    for span in sorted(
        correlated(random.groupings), key=lambda s: -random.groupings[s.start].count
    ):
        if home := next((c for c in clusters if _is_cheap(random, [*c, span])), None):
            home.append(span)
        else:
            clusters.append([span])
    return clusters


def _is_cheap(random: RandomDesign, cluster: list[slice]) -> bool:
    """Tell whether a cluster's factor stays sparse once it has its last grouping."""
    parts = _incidence(random, cluster)
    if np.diff((_connected(parts).T @ parts[-1]).tocsr().indptr).max() > MOST_TIED:
        return False
    pattern, entries = _pattern(random, cluster), sum(part.nnz for part in parts)
    return np.diff(pattern.indptr)[pattern.indices].sum() <= MOST_PRODUCTS * max(entries, SMALL)


def _incidence(random: RandomDesign, cluster: list[slice]) -> list[sparse.csc_array]:
    """Return the columns of Z for each grouping, with ones in place of its values."""
    Z = random.matrix(np.ones(random.codes.shape))
    return [Z[:, _by_level(random, span)] for span in cluster]


def _connected(parts: list[sparse.csc_array]) -> sparse.csc_array:
    """Return indicators of the sets of rows that the levels of some groupings link together."""
    Z = sparse.hstack(parts)
    n, graph = Z.shape[0], sparse.block_array([[None, Z], [Z.T, None]])
    labels = connected_components(graph, directed=False)[1][:n]
    return sparse.csc_array((np.ones(n), (np.arange(n), labels)))


def _pattern(random: RandomDesign, cluster: list[slice]) -> sparse.csr_array:
    """Return the entries that a cluster's Cholesky factor may have.

    Eliminating an effect can tie it only to those whose rows are linked to its own by its grouping
    and the earlier ones. If groupings are nested, nothing fills in.
    """
    parts, columns, priors = _incidence(random, cluster), [], []
    for k, span in enumerate(cluster):
        linked, size = _connected(parts[: k + 1]), span.stop - span.start
        earlier = sparse.csc_array((sum(part.shape[1] for part in parts[:k]), parts[k].shape[1]))
        later = (sparse.hstack(parts[k:]).T @ linked) @ (linked.T @ parts[k])
        columns.append(sparse.vstack([earlier, later]))
        # The prior ties a level's effects, even if it has no rows.
        levels = sparse.eye_array(parts[k].shape[1] // size)
        priors.append(sparse.kron(levels, np.ones((size, size)), format="csr"))
    return sparse.tril(sparse.hstack(columns) + sparse.block_diag(priors), format="csr")


def _bordered(pattern: sparse.csr_array, count: int) -> sparse.csr_array:
    """Return a pattern with the full rows of so many joint columns below it."""
    size = pattern.shape[0]
    blocks = [[pattern, None], [sparse.csr_array(np.ones((count, size))), np.tri(count)]]
    return sparse.block_array(blocks, format="csr").sorted_indices()


def _slots(random: RandomDesign, effects: np.ndarray, pattern: sparse.csr_array) -> np.ndarray:
    """Return the position in ``LevelWork.precisions`` for each entry of a cluster's pattern."""
    size, count, owner = len(random.groupings), len(effects), random.owner[effects]
    rows, columns = np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr)), pattern.indices
    slots = np.where((rows == columns) & (rows >= count), 1 + size * size + rows - count, 0)
    # Each level begins with its intercept.
    levels = np.cumsum(np.array([grouping.slope is None for grouping in random.groupings])[owner])
    tied = np.flatnonzero(rows < count)
    tied = tied[levels[rows[tied]] == levels[columns[tied]]]
    slots[tied] = 1 + size * owner[rows[tied]] + owner[columns[tied]]
    return slots
