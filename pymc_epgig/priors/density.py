"""The log densities of the family, written once for NumPy arrays and PyTensor variables.

Each describes ``m`` coefficients that share a scale, through t = Σ|b|^q. It returns two terms
whose sum is the log density: one that is free of t, and the rest.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

type Terms = tuple[Any, Any]


class Backend(NamedTuple):
    """The functions that the densities need from an array library."""

    log: Callable[..., Any]
    log1p: Callable[..., Any]
    gammaln: Callable[..., Any]
    tilted_normalizer: Callable[..., Any]


def _log_volume(backend: Backend, q: Any) -> Any:
    """Return the logarithm of ∫ exp(-|b|^q / 2) db."""
    return (1 + 1 / q) * math.log(2) + backend.gammaln(1 + 1 / q)


def fixed_terms(backend: Backend, t: Any, m: Any, q: Any, eta: Any) -> Terms:
    """Return the terms of the exponential power density."""
    return -m * (_log_volume(backend, q) + backend.log(eta) / q), -t / (2 * eta)


def mixed_terms(
    backend: Backend, t: Any, m: Any, q: Any, gamma: Any, beta: Any, alpha: Any
) -> Terms:
    """Return the terms of the EP-GIG density, a ratio of two GIG normalisers."""
    below = backend.tilted_normalizer(gamma, beta, alpha, 0.0)[0]
    above = backend.tilted_normalizer(gamma - m / q, beta, alpha, t)[0]
    return -m * _log_volume(backend, q) - below, above


def power_law_terms(backend: Backend, t: Any, m: Any, q: Any, gamma: Any, beta: Any) -> Terms:
    """Return the terms of the EP-GIG density at α = 0, where it needs no Bessel function."""
    power = m / q - gamma
    constant = fixed_terms(backend, t, m, q, beta / 2)[0]
    constant += backend.gammaln(power) - backend.gammaln(-gamma)
    return constant, -power * backend.log1p(t / beta)
