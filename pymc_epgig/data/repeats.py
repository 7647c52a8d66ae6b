"""Identical rows of a table, and whether they are copies or coincide by chance."""

import numpy as np
from scipy import sparse

from pymc_epgig.linalg.matrices import Matrix

#: A table with no more distinct rows than this is coarse, whatever they hold.
_FEW = 10
#: The columns in which near misses are counted, and that are hashed at a time.
_COLUMNS = 32


def find_repeats(
    X: Matrix, y: np.ndarray | None, rows: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray | None, bool]:
    """Compare some rows of a table and its response, each of which occurs ``counts`` times.

    Returns
    -------
    keys : ndarray or None
        Equal for identical rows. ``None`` if no row occurs twice.
    coarse : bool
        Whether independent rows would repeat as these do.
    """
    p, single = X.shape[1], counts.max() == 1
    keys = np.zeros(len(rows), dtype=np.uint64) if y is None else _hash(y[rows], p)
    if sparse.issparse(X):
        entries, sums = sparse.coo_array(X), np.zeros(X.shape[0], dtype=np.uint64)
        np.add.at(sums, entries.row, _hash(entries.data, entries.col))
        keys += sums[rows]
    else:
        for start in [0, *range(1, p, _COLUMNS)]:
            columns = np.arange(start, min(start + _COLUMNS, p) if start else min(p, 1))
            keys += _hash(X[np.ix_(rows, columns)], columns).sum(axis=1)
            # Most tables are settled by their first columns.
            if single and start <= 1 and _are_distinct(keys):
                return None, False
    if single and _are_distinct(keys):
        return None, False
    distinct, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    if len(distinct) <= _FEW:
        return keys, True
    repeats = np.bincount(inverse, counts) - 1
    chance = np.minimum(_expected_twins(X, y, rows[first], distinct), 1)
    # Either the rows that repeat lie where the table is crowded, or repeats are few.
    return keys, bool(chance @ repeats >= repeats.sum() / 2 or chance.sum() >= repeats.sum())


def _expected_twins(
    X: Matrix, y: np.ndarray | None, rows: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    """Estimate how often chance would repeat each of some distinct rows.

    A row that differs in one column only is a near miss, and the odds of a match in that column
    turn it into hits. Unlike a product of frequencies, this allows for dependent columns.
    """
    p = X.shape[1]

    def hits(values: np.ndarray, column: int) -> np.ndarray | float:
        rest = keys - _hash(values, column)
        if _are_distinct(rest):
            return 0.0
        alike = _others(values)
        return _others(rest) * alike / np.maximum(len(rows) - 1 - alike, 1)

    total = np.zeros(len(rows)) + (0.0 if y is None else hits(y[rows], p))
    columns = np.linspace(0, p - 1, min(p, _COLUMNS)).round().astype(int)
    for j in columns:
        values = X[:, [j]].toarray()[rows, 0] if sparse.issparse(X) else X[rows, j]
        total += hits(values, j) * p / len(columns)
    return total


def _hash(values: np.ndarray, columns: np.ndarray | int) -> np.ndarray:
    """Return 64 bits for each entry, which are 0 for a zero, so that sparse rows sum alike."""
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)
    mixed = bits + np.atleast_1d(columns).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    # The finaliser of SplitMix64.
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed * (bits != 0)


def _are_distinct(keys: np.ndarray) -> bool:
    return bool(np.diff(np.sort(keys)).all())


def _others(values: np.ndarray) -> np.ndarray:
    """Count, for each entry, the others that equal it."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[inverse] - 1
