"""The design and the covariance of the random effects, which all three engines share.

A grouping's intercepts and each of its slopes are one entry of ``schema.random``, with a row of
``Response.levels`` and a run of the effects. The engines centre and scale a slope's column, so that
its origin and its unit do not matter. Results are for the column as it was given.

A covariance has a row and a column for each entry. It is 0 between different groupings. Functions
with an argument ``xp`` work on PyTensor variables too.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from pymc_epgig.data.terms.random_effects import Grouping, correlated, grouping_of, pairs_of
from pymc_epgig.families import Response


@dataclass(frozen=True, eq=False)
class RandomDesign:
    """The sparse matrix Z of some rows, with standardised slopes.

    Attributes
    ----------
    groupings : tuple of Grouping
    codes, values : ndarray of shape (groupings, rows)
        The columns and the values of each row's entries. An intercept's value is 1.
    to_user : ndarray
        The matrix that turns a level's standardised effects into those of the columns as given.
    moments : ndarray
        The mean products of the values.
    """

    groupings: tuple[Grouping, ...]
    codes: np.ndarray
    values: np.ndarray
    to_user: np.ndarray
    moments: np.ndarray

    @classmethod
    def of(cls, groupings: tuple[Grouping, ...], response: Response) -> Self:
        """Standardise the slopes' columns on the rows that have any weight."""
        shares = response.counts / response.counts.sum()
        values, to_user = np.array(values_of(response)), np.eye(len(groupings))
        for span in correlated(groupings):
            for k in range(span.start + 1, span.stop):
                center = shares @ values[k]
                values[k] -= center
                # The column may be constant in a fold.
                varies = np.ptp(values[k, shares > 0]) > 0
                sd = math.sqrt(shares @ values[k] ** 2) if varies else 1.0
                values[k] /= sd
                to_user[span.start, k], to_user[k, k] = -center / sd, 1 / sd
        return cls(groupings, response.levels, values, to_user, (values * shares) @ values.T)

    @cached_property
    def from_user(self) -> np.ndarray:
        """The inverse of ``to_user``."""
        return np.linalg.inv(self.to_user)

    @cached_property
    def owner(self) -> np.ndarray:
        """The entry of ``groupings`` that each column of Z belongs to."""
        return grouping_of(self.groupings)

    def matrix(self, values: np.ndarray | None = None) -> sparse.csc_array:
        """Return Z, or the matrix with other values in its places."""
        return level_matrix(self.codes, len(self.owner), self.values if values is None else values)

    def orthogonal(self, values: np.ndarray) -> np.ndarray:
        """Rotate each level's values, so that the columns of one grouping are orthogonal.

        That changes neither their span nor ZZᵀ.
        """
        rotated = values.copy()
        for span in correlated(self.groupings):
            own, codes = values[span].T, self.codes[span.start]
            products = np.zeros((len(self.owner), own.shape[1], own.shape[1]))
            np.add.at(products, codes, own[:, :, None] * own[:, None, :])
            rotated[span] = np.einsum("ia,iab->bi", own, np.linalg.eigh(products)[1][codes])
        return rotated

    def variance(self, root: Any) -> Any:
        """Return that of a row's random part, on average, given a root of the covariance."""
        return (root * (self.moments @ root)).sum(axis=(-2, -1))


def values_of(response: Response) -> np.ndarray:
    """Return what multiplies each of the rows' effects, in the shape of ``response.levels``."""
    if len(response.level_values):
        return response.level_values
    return np.broadcast_to(1.0, response.levels.shape)


def level_matrix(codes: np.ndarray, count: int, values: Any = 1.0) -> sparse.csc_array:
    """Return the matrix that adds up each row's effects, out of so many, times their values."""
    rows = np.tile(np.arange(codes.shape[1]), len(codes))
    entries = np.broadcast_to(values, codes.shape).ravel()
    return sparse.csc_array((entries, (rows, codes.ravel())), (codes.shape[1], count))


def mix_effects(matrix: Any, effects: Any, groupings: Sequence[Grouping], xp: Any = np) -> Any:
    """Multiply each level's intercept and slopes by a matrix. The effects are on the last axis."""
    parts, start, leading = [], 0, tuple(effects.shape)[:-1]
    for span in correlated(groupings):
        size, count = span.stop - span.start, groupings[span.start].count
        own = effects[..., start : start + size * count].reshape((*leading, size, count))
        parts.append((matrix[..., span, span] @ own).reshape((*leading, size * count)))
        start += size * count
    return xp.concatenate(parts, axis=-1)


def lkj_shapes(groupings: Sequence[Grouping]) -> np.ndarray:
    """Return the shape of each partial correlation's symmetric beta prior.

    With these, all correlation matrices are equally likely (Lewandowski, Kurowicka and Joe 2009).
    """
    ends = np.array([span.stop for span in correlated(groupings) for _ in groupings[span]])
    earlier = pairs_of(groupings)[1]
    return (ends[earlier] - earlier) / 2


def cholesky_of(scales: Any, partials: Any, groupings: Sequence[Grouping], xp: Any = np) -> Any:
    """Return the lower factor of the covariance with these sds and partial correlations."""
    size = len(groupings)
    lower = _below_diagonal(partials, groupings)
    # The share of each sd that the entries before each column leave unexplained.
    left = xp.exp(0.5 * xp.log1p(-(lower**2)) @ np.triu(np.ones((size, size)), 1))
    return scales[..., None] * (lower + np.eye(size)) * left


def sds_and_correlations(root: Any, groupings: Sequence[Grouping]) -> tuple[Any, Any]:
    """Return those of the covariance ``root @ root.T``, with a correlation for each pair."""
    sds, (later, earlier) = (root**2).sum(axis=-1) ** 0.5, pairs_of(groupings)
    unit = root / sds[..., None]
    return sds, (unit[..., later, :] * unit[..., earlier, :]).sum(axis=-1)


def root_of(sds: np.ndarray, correlations: np.ndarray, groupings: Sequence[Grouping]) -> np.ndarray:
    """Invert :func:`sds_and_correlations`. The covariance may be singular."""
    lower = _below_diagonal(correlations, groupings)
    values, axes = np.linalg.eigh(lower + lower.mT + np.eye(len(groupings)))
    return sds[..., None] * (axes * np.sqrt(values.clip(0))[..., None, :]) @ axes.mT


def _below_diagonal(values: Any, groupings: Sequence[Grouping]) -> Any:
    """Return matrices with each pair's value below the diagonal, and 0 elsewhere."""
    size, (later, earlier) = len(groupings), pairs_of(groupings)
    places = 1.0 * (np.arange(size * size) == (size * later + earlier)[:, None])
    return (values @ places).reshape((*tuple(values.shape)[:-1], size, size))
