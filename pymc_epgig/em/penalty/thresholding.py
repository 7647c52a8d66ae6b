"""Thresholding rules: the minimisers of ½(b - z)² plus a penalty on b."""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner, kernel


@kernel
def soft_threshold(z: float, weight: float) -> float:
    """Return the b that minimises ½(b - z)² + weight |b|. The weight may be infinite."""
    return math.copysign(abs(z) - weight, z) if abs(z) > weight else 0.0


@kernel
def log_threshold(size: float, weight: float, bend: float, start: float) -> float:
    """Descend ½(r - size)² + weight log(1 + bend r) / bend over r ≥ 0, from ``start``.

    There may be two minima. This is the one at which repeated reweighting would arrive.
    """
    excess, middle = size - weight, bend * size - 1
    discriminant = middle * middle + 4 * bend * excess
    if excess <= 0.0 and (middle <= 0.0 or discriminant <= 0.0):
        return 0.0
    root = math.sqrt(discriminant)
    if middle <= 0.0:
        return 2 * excess / (root - middle)
    hill = -2 * excess / (root + middle)
    return (middle + root) / (2 * bend) if start > hill else 0.0


@kernel
def power_threshold(z: float, weight: float, q: float) -> float:
    """Return the b that minimises ½(b - z)² + weight |b|^q / q, globally, for 0 < q ≤ 2."""
    if q == 1.0:
        return soft_threshold(z, weight)
    if q == 2.0:
        return z / (1 + weight)
    if z == 0.0 or weight == 0.0:
        return z
    # In x = b/z the equation is x + w x^(q-1) = 1.
    w = weight * abs(z) ** (q - 2)
    if q < 1.0:
        jump = 2 * (1 - q) / (2 - q)
        if w >= (1 - jump) * jump ** (1 - q):
            return 0.0
    elif w == math.inf:
        return 0.0
    # The left side is convex in log x, so Newton's method descends to the largest root.
    x = min(1.0, w ** (1 / (1 - q))) if q > 1.0 else 1.0
    change = 1.0
    while change > 1e-9 and x > 1e-300:
        slope = w * x ** (q - 1)
        change = (x + slope - 1) / (x + (q - 1) * slope)
        x *= math.exp(-change)
    return x * z


@inner(forceinline=True)
def norm(z: np.ndarray, q: float) -> float:
    """Return (Σ|z|^q)^(1/q), for any q > 0, infinity included."""
    squares = 0.0
    for value in z:
        squares += value * value
    return math.sqrt(squares) if q == 2.0 and 1e-200 < squares < 1e200 else _scaled_norm(z, q)


@kernel(_nrt=False)
def _scaled_norm(z: np.ndarray, q: float) -> float:
    """Return the norm from shares of the largest entry, whose powers cannot overflow."""
    largest = total = 0.0
    for value in z:
        largest = max(largest, abs(value))
    if largest == 0.0 or len(z) == 1 or q == math.inf:
        return largest
    for value in z:
        share = abs(value) / largest
        total += share * share if q == 2.0 else share if q == 1.0 else share**q
    return largest * (math.sqrt(total) if q == 2.0 else total ** (1 / q))


@kernel
def dual_order(q: float) -> float:
    """Return the order of the norm in which a gradient is compared with a slope in ‖b‖_q."""
    return q / (q - 1) if q > 1.0 else math.inf


@kernel(_nrt=False)
def group_threshold(z: np.ndarray, weight: float, q: float, out: np.ndarray) -> None:
    """Write the b that minimises ½‖b - z‖² + weight ‖b‖_q to ``out``, for 1 < q ≤ 2."""
    size = norm(z, dual_order(q))
    if size <= weight or q == 2.0 or len(z) == 1 or weight == 0.0:
        shrinkage = 1 - weight / size if size > weight else 0.0
        for j in range(len(z)):
            out[j] = shrinkage * z[j] + 0.0
        return
    # The answer also minimises ½‖b - z‖² + μ Σ|b|^q / q, at the μ with μ ‖b‖^(q-1) = weight.
    low = math.log(weight) - (q - 1) * math.log(norm(z, q))
    high = low + 40.0
    for _ in range(52):
        middle = (low + high) / 2
        for j in range(len(z)):
            out[j] = power_threshold(z[j], math.exp(middle), q)
        if math.exp(middle) * norm(out, q) ** (q - 1) < weight:
            low = middle
        else:
            high = middle
