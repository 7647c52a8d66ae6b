"""NumPy's broadcasting for compiled loops."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.float64]


def broadcast(loop: Callable[..., None], *arguments: ArrayLike, outputs: int = 1) -> Any:
    """Apply ``loop(*arguments, *outputs)``, written for float64 vectors, as if it were a ufunc.

    numba's own ufuncs are partly recompiled in every process; a plain loop loads from disk.
    """
    flags: Any = [["readonly", "contig", "aligned"]] * len(arguments)
    flags += [["writeonly", "allocate", "contig"]] * outputs
    with np.nditer(
        [*arguments, *[None] * outputs],
        flags=["external_loop", "buffered", "grow_inner", "zerosize_ok"],
        op_flags=flags,
        op_dtypes=["float64"] * len(flags),
        order="C",  # so that seeded draws do not depend on the layout of their parameters
        casting="same_kind",
    ) as chunks:
        for chunk in chunks:
            loop(*chunk)
        results = tuple(result[()] for result in chunks.operands[len(arguments) :])
    return results if outputs > 1 else results[0]
