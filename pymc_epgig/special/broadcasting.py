"""NumPy's broadcasting for compiled loops."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.float64]

_CHUNK = 2**14


def broadcast(
    loop: Callable[[Floats], None],
    *arguments: ArrayLike,
    outputs: int = 1,
    shape: tuple[int, ...] | None = None,
) -> Any:
    """Apply a compiled loop as if it were a ufunc, with results of a given ``shape`` if any.

    The loop takes one float64 matrix: a row for each argument, then a row to fill for each output.
    numba's own ufuncs are partly recompiled in every process; a plain loop loads from disk.
    """
    shape = np.broadcast(*arguments).shape if shape is None else shape
    size, inputs = math.prod(shape), len(arguments)
    if size <= _CHUNK:
        rows = np.empty((inputs + outputs, *shape))
        for i, argument in enumerate(arguments):
            np.copyto(rows[i, ...], argument)
        loop(rows.reshape(len(rows), size))
        results = rows[inputs:].copy()
    else:
        results = np.empty((outputs, *shape))
        vectors = [array.reshape(size) for array in np.broadcast_arrays(results[0], *arguments)[1:]]
        for start in range(0, size, _CHUNK):
            part = slice(start, start + _CHUNK)
            chunks = [vector[part] for vector in vectors]
            results.reshape(outputs, size)[:, part] = broadcast(loop, *chunks, outputs=outputs)
    # Indexing, because iterating over an array ends in a slow IndexError.
    return tuple([results[i] for i in range(outputs)]) if outputs > 1 else results[0]
