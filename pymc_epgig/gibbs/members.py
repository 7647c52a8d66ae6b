"""The terms of a model, laid out for a blocked chain."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from pymc_epgig.data.terms.random_effects import grouping_of, indicators
from pymc_epgig.gibbs.blocked import Block
from pymc_epgig.gibbs.design import make_design
from pymc_epgig.gibbs.state import Prior

if TYPE_CHECKING:
    from pymc_epgig.gibbs.target import Target

#: Another term's column is drawn with a grouping's levels if they explain this share of it. Apart,
#: the two would trade their common part only slowly.
ALIASED, MOST_JOINT = 0.3, 64


def shrunk_block(whole: "Target", part: "Target") -> Block:
    """Return the block for a block of shrunk columns."""
    order, design = np.argsort(whole.features), part.design
    places = order[whole.features[order].searchsorted(part.features)]
    columns = _contrasts(np.append(places, len(order)), design.X.copies)
    full = part.lay_out(compressed=False) if design.gram.size else design
    return Block(
        design,
        full,
        part.prior,
        columns,
        part.shift * bool(design.pseudo_precision),
        part.shift * bool(full.pseudo_precision),
    )


def level_blocks(whole: "Target") -> list[Block]:
    """Return a block for each grouping of the rows."""
    model, problem = whole.model, whole.model.problem
    if not problem.schema.random:
        return []
    grouping, width = grouping_of(problem.schema.random), model.family.basis.shape[1]
    X, Z = whole.matrix(), indicators(model.response.levels, len(grouping))
    p, shrunk, blocks = X.shape[1], X.shape[1] - len(model.free[1]), []
    for k in range(len(problem.schema.random)):
        own = np.flatnonzero(grouping == k)
        shares = np.append(_explained(Z[:, own], X[:, :shrunk]), np.zeros(p + 1 - shrunk))
        shares = np.append(shares, _explained(Z[:, own], Z) * (grouping != k))
        joint = np.argsort(-shares, kind="stable")[: min((shares > ALIASED).sum(), MOST_JOINT)]
        plain, levels = joint[joint < p], joint[joint > p]
        fixed = np.append(plain, np.arange(shrunk, p))
        centred = sparse.csc_array(X[:, fixed]).toarray() - whole.shift[fixed]
        matrix = sparse.hstack([Z[:, own], Z[:, levels - p - 1], centred], format="csc")
        shift = np.zeros(matrix.shape[1])
        data = matrix, shift, model.response, model.family, model.intercept_sd
        design = make_design(*data, levels=len(own))
        free_sd = np.concatenate([np.ones(len(joint)), model.free[1], [np.inf]]).repeat(width)
        bounds = width * np.arange(len(own) + 1)
        prior = Prior(
            q=2.0,
            gamma=0.0,
            beta=0.0,
            alpha=0.0,
            eta=1.0,
            adaptive=False,
            knee=0.0,
            sparsity_prior=(1.0, 1.0),
            global_scale=model.usual_noise,
            learned=True,
            bounds=bounds,
            free_sd=free_sd,
        )
        columns = _contrasts(np.concatenate([p + 1 + own, levels, fixed, [p]]), width)
        blocks.append(Block(design, design, prior, columns, shift, shift, width * len(joint)))
    return blocks


def _contrasts(columns: np.ndarray, width: int) -> np.ndarray:
    return (width * columns[:, None] + np.arange(width)).ravel()


def _explained(Z: sparse.csc_array, X: np.ndarray | sparse.csc_array) -> np.ndarray:
    """Return the share of each column's variance that lies between the levels of a grouping."""
    n, counts = X.shape[0], Z.sum(axis=0)
    level = X.sum(axis=0) ** 2 / n
    between = (1 / np.maximum(counts, 1)) @ (Z.T @ X) ** 2
    return (between - level) / ((X**2).sum(axis=0) - level + 1e-9)
