"""The response of a compressed design, once other terms have taken their part of y."""

import math

import numpy as np

from pymc_epgig._runtime.jit import kernel, vectorized
from pymc_epgig.linalg.columns import Packed
from pymc_epgig.linalg.passes import all_dots


@vectorized
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel(_nrt=False)
def compress_response(
    X: Packed,
    lift: np.ndarray,
    null: np.ndarray,
    y: np.ndarray,
    scores: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write a response that has the same ``scores`` and length as y, on the compressed rows of X.

    ``lift`` turns scores into such a response, and ``null`` is the direction of its residual.
    """
    all_dots(X, y, scores)
    for i in range(len(out)):
        out[i] = _dot(lift[i], scores)
    residual = math.sqrt(max(_dot(y, y) - _dot(out, out), 0.0))
    for i in range(len(out)):
        out[i] += residual * null[i]
