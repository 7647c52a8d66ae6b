"""The M-step: the composite likelihood under a weighted norm and a ridge on each block.

It takes proximal gradient steps of Barzilai-Borwein length, in coordinates that make the problem
well conditioned even with rare levels. The indicators are centred, which uncouples the fields from
the couplings, and each parameter is scaled by the frequency of its levels.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from pymc_epgig._runtime.jit import inner, kernel
from pymc_epgig.potts.likelihood import Likelihood, evaluate, null_fields

#: Keeps the scale of a level that a fold lacks above zero.
_FLOOR = 1e-12


class Point(NamedTuple):
    """Parameters, their loss and its gradient. Solvers update the arrays in place."""

    couplings: np.ndarray
    fields: np.ndarray
    #: The gradient in the couplings of centred indicators.
    gradient: np.ndarray
    field_gradient: np.ndarray
    #: For each block, the Frobenius norms of the couplings and of their gradient.
    norms: np.ndarray
    gradient_norms: np.ndarray
    #: One number.
    loss: np.ndarray


class Weights(NamedTuple):
    """A block of norm r costs ``linear`` r + ``ridge`` r²/2. Its gradient counts in ``units``."""

    linear: np.ndarray
    ridge: np.ndarray
    units: np.ndarray


def null_point(data: Likelihood) -> Point:
    """Return the best model with no edge."""
    size, d, blocks = len(data.joint), len(data.single), len(data.layout.pairs)
    point = Point(*map(np.zeros, (size, d, size, d, blocks, blocks, 1)))
    point.fields[:] = null_fields(data)
    _measure(data, point)
    return point


@kernel
def _measure(data: Likelihood, point: Point) -> None:
    """Fill in the loss and the gradient at the point's parameters."""
    offsets, pairs, bounds, _ = data.layout
    couplings, fields, gradient, field_gradient, _, gradient_norms, loss = point
    single = data.single
    loss[0] = evaluate(data, couplings, fields, gradient, field_gradient)
    for e in range(len(pairs)):
        i, j, k, total = pairs[e, 0], pairs[e, 1], np.uint64(bounds[e]), 0.0
        for a in range(np.uint64(offsets[i]), np.uint64(offsets[i + 1])):
            for b in range(np.uint64(offsets[j]), np.uint64(offsets[j + 1])):
                gradient[k] -= field_gradient[a] * single[b] + field_gradient[b] * single[a]
                total += gradient[k] * gradient[k]
                k += np.uint64(1)
        gradient_norms[e] = sqrt(total)


@kernel
def violation(data: Likelihood, point: Point, weights: Weights) -> float:
    """Return the largest violation of the conditions for a minimum, in standardised units."""
    bounds, couplings, gradient = data.layout.bounds, point.couplings, point.gradient
    norms, gradient_norms, (linear, ridge, units) = point.norms, point.gradient_norms, weights
    worst = 0.0
    for a in range(len(point.fields)):
        worst = max(worst, abs(point.field_gradient[a]) / sqrt(data.single[a] + _FLOOR))
    for e in range(len(norms)):
        if norms[e] == 0.0:
            worst = max(worst, (gradient_norms[e] - linear[e]) / units[e])
            continue
        total, slope = 0.0, linear[e] / norms[e] + ridge[e]
        for k in range(bounds[e], bounds[e + 1]):
            total += (gradient[k] + slope * couplings[k]) ** 2
        worst = max(worst, sqrt(total) / units[e])
    return worst


@kernel
def descend(
    data: Likelihood,
    point: Point,
    trial: Point,
    weights: Weights,
    step: float,
    target: float,
    max_steps: int,
) -> tuple[bool, float, int]:
    """Lower the penalised loss until the :func:`violation` is at most ``target``.

    Return whether the result is in ``trial`` rather than ``point``, the next step's length, and
    the number of gradients taken. Single steps may climb, but never above the start.
    """
    recent, swapped = np.full(8, _objective(point, weights)), False
    for count in range(1, max_steps + 1):
        distance = _propose(data, point, weights, step, trial)
        _measure(data, trial)
        value = _objective(trial, weights)
        if not value <= recent.max() * (1 + 1e-14) - 1e-4 * distance / step:
            step /= 3
            continue
        secant = _secant_product(data, point, trial)
        step = min(distance / secant, 1e4) if secant > 0.0 else 1.0
        point, trial, swapped = trial, point, not swapped
        recent[count % 8] = value
        if violation(data, point, weights) <= target:
            return swapped, step, count
    return swapped, step, max_steps


@inner(_nrt=True)
def _objective(point: Point, weights: Weights) -> float:
    total, norms = point.loss[0], point.norms
    for e in range(len(norms)):
        if norms[e] > 0.0:
            total += norms[e] * (weights.linear[e] + weights.ridge[e] * norms[e] / 2)
    return total


@inner(_nrt=True)
def _secant_product(data: Likelihood, old: Point, new: Point) -> float:
    """Return the product of a move and the change that it made to the gradient."""
    offsets, pairs, bounds, _ = data.layout
    single, change, total = data.single, new.field_gradient - old.field_gradient, 0.0
    for a in range(len(single)):
        total += (new.fields[a] - old.fields[a]) * change[a]
    for e in range(len(pairs)):
        if old.norms[e] > 0.0 or new.norms[e] > 0.0:
            k = bounds[e]
            for a in range(offsets[pairs[e, 0]], offsets[pairs[e, 0] + 1]):
                for b in range(offsets[pairs[e, 1]], offsets[pairs[e, 1] + 1]):
                    uncentred = change[a] * single[b] + change[b] * single[a]
                    move = new.couplings[k] - old.couplings[k]
                    total += move * (new.gradient[k] - old.gradient[k] + uncentred)
                    k += 1
    return total


@inner(_nrt=True)
def _propose(data: Likelihood, old: Point, weights: Weights, step: float, new: Point) -> float:
    """Write one step's parameters and norms to ``new``; return its squared, scaled length."""
    offsets, pairs, bounds, _ = data.layout
    single, joint, before, after = data.single, data.joint, old.couplings, new.couplings
    fields, distance, largest = new.fields, 0.0, 0
    for j in range(len(offsets) - 1):
        largest = max(largest, offsets[j + 1] - offsets[j])
    for a in range(len(single)):
        move = -step * old.field_gradient[a] / (single[a] + _FLOOR)
        fields[a] = old.fields[a] + move
        distance -= step * move * old.field_gradient[a]
    curvature, means = np.empty(largest * largest), np.empty(largest)

    for e in range(len(pairs)):
        if old.norms[e] == 0.0 and old.gradient_norms[e] <= weights.linear[e]:
            if new.norms[e] > 0.0:
                after[bounds[e] : bounds[e + 1]], new.norms[e] = 0.0, 0.0
            continue
        start, top, left = bounds[e], offsets[pairs[e, 0]], offsets[pairs[e, 1]]
        height, width = offsets[pairs[e, 0] + 1] - top, offsets[pairs[e, 1] + 1] - left
        block = after[start : bounds[e + 1]]
        for a in range(height):
            for b in range(width):
                k = a * width + b
                scale = (single[top + a] * single[left + b] + joint[start + k] + _FLOOR) / step
                block[k] = scale * before[start + k] - old.gradient[start + k]
                curvature[k] = scale + weights.ridge[e]
        _threshold(block, curvature, weights.linear[e])
        for k in range(len(block)):
            move = block[k] - before[start + k]
            distance += step * (curvature[k] - weights.ridge[e]) * move**2
        new.norms[e] = _centre(block, height, width, means)
        for a in range(height):
            for b in range(width):
                move = block[a * width + b] - before[start + a * width + b]
                fields[top + a] -= move * single[left + b]
                fields[left + b] -= move * single[top + a]
    return distance


@inner(_nrt=True)
def _threshold(target: np.ndarray, curvature: np.ndarray, weight: float) -> None:
    """Replace ``target`` by the x that minimises Σ (curvature x²/2 - target x) + weight ‖x‖."""
    total = greatest = 0.0
    for k in range(len(target)):
        total, greatest = total + target[k] * target[k], max(greatest, curvature[k])
    if sqrt(total) <= weight:
        target[:] = 0.0
        return
    # Newton's method climbs to r = ‖x‖ from below, since 1/‖x(r)/r‖ is concave.
    radius = change = (sqrt(total) - weight) / greatest
    while change > 1e-9 * radius:
        total = slope = 0.0
        for k in range(len(target)):
            inverse = 1 / (curvature[k] * radius + weight)
            square = (target[k] * inverse) ** 2
            total, slope = total + square, slope + square * curvature[k] * inverse
        change = (sqrt(total) - 1) * total / slope
        radius += change
    for k in range(len(target)):
        target[k] /= curvature[k] + weight / radius


@inner(_nrt=True)
def _centre(block: np.ndarray, height: int, width: int, means: np.ndarray) -> float:
    """Make a block's rows and columns sum to zero, and return its norm.

    Of the blocks that give the same loss, this one has the least norm.
    """
    means[:] = 0.0
    for a in range(height):
        mean = 0.0
        for b in range(width):
            mean += block[a * width + b] / width
        for b in range(width):
            block[a * width + b] -= mean
            means[b] += block[a * width + b] / height
    total = 0.0
    for a in range(height):
        for b in range(width):
            block[a * width + b] -= means[b]
            total += block[a * width + b] ** 2
    return sqrt(total)
