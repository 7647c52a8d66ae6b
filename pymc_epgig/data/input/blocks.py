"""Blocks of columns, each of which is shrunk by its own amount."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pymc_epgig.data.input.arguments import positions_of
from pymc_epgig.data.input.tables import Table

#: The block of the shrunk columns that the user put in none.
OTHER = "other"


def read_blocks(blocks: Any, table: Table, free: np.ndarray) -> tuple[str | None, ...] | None:
    """Return the block of each column: None for those that are ``free`` of shrinkage."""
    if blocks is None:
        return None
    if not isinstance(blocks, Mapping):
        raise TypeError(
            f"blocks must map each block's name to its columns, got {blocks!r}. An example is "
            "blocks=dict(clinical=['age', 'stage'])."
        )
    names: dict[int, str] = {}
    for name, columns in blocks.items():
        several = isinstance(columns, Iterable) and not isinstance(columns, str)
        positions = positions_of(list(columns) if several else [columns], table, "blocks")
        if not positions or free[positions].all():
            raise ValueError(
                f"Block {name!r} has no column to shrink, because it is empty or all its columns "
                "are unpenalized or label rows. Leave it out of blocks."
            )
        for j in positions:
            if names.setdefault(j, str(name)) != str(name):
                raise ValueError(
                    f"{table.describe(j)} is in the blocks {names[j]!r} and {name!r}. Keep it in "
                    "one of them."
                )
    return tuple(None if free[j] else names.get(j, OTHER) for j in range(len(free)))


def priors_by_block(priors: Mapping[Any, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """Return a mapping from blocks to priors, with its keys checked against the blocks' names."""
    own = {str(name): prior for name, prior in priors.items()}
    if unknown := [name for name in own if name not in names]:
        raise ValueError(
            f"prior refers to {unknown[0]!r}, but the blocks are {list(names)}. The keys of prior "
            "must be names in blocks."
        )
    return own
