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
    layout = np.broadcast(*arguments)
    results = np.empty((outputs, *layout.shape))
    if layout.size <= 4096:
        # Copying a short input is quicker than setting up an iterator.
        inputs = np.empty((len(arguments), *layout.shape))
        for i, argument in enumerate(arguments):
            np.copyto(inputs[i, ...], argument)
        inputs.flags.writeable = False  # as the iterator's are, so that one signature serves
        rows, out = inputs.reshape(len(arguments), -1), results.reshape(outputs, -1)
        # Indexing, because iterating over an array ends in a slow IndexError.
        loop(*[rows[i] for i in range(len(rows))], *[out[i] for i in range(outputs)])
    else:
        flags: Any = [["readonly", "contig", "aligned"]] * len(arguments)
        with np.nditer(
            [*arguments, *results],
            flags=["external_loop", "buffered", "grow_inner"],
            op_flags=flags + [["writeonly", "contig"]] * outputs,
            op_dtypes=["float64"] * (len(arguments) + outputs),
            order="C",  # so that seeded draws do not depend on the layout of their parameters
            casting="same_kind",
        ) as chunks:
            for chunk in chunks:
                loop(*chunk)
    return tuple(results) if outputs > 1 else results[0]
