"""The special functions on NumPy arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pymc_epgig._jit import kernel
from pymc_epgig.special import bessel

type Floats = NDArray[np.float64]


def broadcast(loop: Callable[..., None], *arguments: ArrayLike) -> Any:
    """Apply ``loop(*arguments, out)``, written for float64 vectors, as if it were a ufunc.

    numba's own ufuncs are partly recompiled in every process; a plain loop loads from disk.
    """
    with np.nditer(
        [*arguments, None],
        flags=["external_loop", "buffered", "grow_inner", "zerosize_ok"],
        op_flags=[["readonly", "contig", "aligned"]] * len(arguments)
        + [["writeonly", "allocate", "contig"]],
        op_dtypes=["float64"] * (len(arguments) + 1),
        casting="same_kind",
    ) as chunks:
        for chunk in chunks:
            loop(*chunk)
        return chunks.operands[-1][()]


@kernel
def _log_k_loop(nu: Floats, x: Floats, out: Floats) -> None:
    for i in range(out.size):
        out[i] = bessel.log_k(nu[i], x[i])


def log_bessel_k(nu: ArrayLike, x: ArrayLike) -> Floats:
    """Return the logarithm of the modified Bessel function of the second kind."""
    return broadcast(_log_k_loop, nu, x)
