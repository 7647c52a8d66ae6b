"""Standardised blocks of a dense matrix, copied in one pass and with no temporaries."""

import numpy as np

from pymc_epgig._runtime.jit import kernel
from pymc_epgig.linalg.moments import read_only


def gather(
    X: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    center: np.ndarray,
    scale: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write ``(X[rows][:, columns] - center) / scale`` to ``out``. Both must be contiguous."""
    # An axis of length 1 is contiguous whatever its stride, which may even be negative.
    source, target = (np.abs(a.strides).astype(np.uintp) // a.itemsize for a in (X, out))
    _copy(
        read_only(X.ravel("K")),
        rows.astype(np.uintp) * source[0],
        columns.astype(np.uintp) * source[1],
        center,
        1 / scale,
        out.ravel("K"),
        target,
    )


@kernel(_nrt=False)
def _copy(
    source: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    center: np.ndarray,
    factor: np.ndarray,
    target: np.ndarray,
    steps: np.ndarray,
) -> None:
    if steps[1] == 1:
        for i in range(len(rows)):
            line, origin = target[i * len(columns) : (i + 1) * len(columns)], rows[i]
            for j in range(len(columns)):
                line[j] = (source[origin + columns[j]] - center[j]) * factor[j]
        return
    # Entries that follow each other in memory are read as vectors.
    adjacent = True
    for i in range(1, len(rows)):
        adjacent &= rows[i] - rows[i - 1] == 1
    # Bands of rows keep a row-major source in the cache while it is read down its columns.
    band = len(rows) if rows[-1] - rows[0] < len(rows) else 32
    for start in range(0, len(rows), band):
        some = rows[start : start + band]
        for j in range(len(columns)):
            line = target[j * len(rows) + start : j * len(rows) + start + len(some)]
            origin, shift, multiple = columns[j], center[j], factor[j]
            if adjacent:
                run = source[origin + some[0] :]
                for i in range(len(some)):
                    line[i] = (run[i] - shift) * multiple
            else:
                for i in range(len(some)):
                    line[i] = (source[origin + some[i]] - shift) * multiple
